"""Choose the pairs that are worth comparing, in time that grows linearly with the graph.

Entities that share a key, such as a rare word, form a block. Each is paired only with the next few
in its block's order, so a huge block costs no more for each entity than a small one.
"""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import Indel

from subspan.kg.graph.facts import Flags, Ids, Numbers, distinct, spans
from subspan.kg.matching.names import Spellings
from subspan.kg.members.similarity.spaces import BagSpace
from subspan.runtime import machine

_WINDOW = 4
_KEYS = 3  # an entity's rarest words, of its name and of its neighbours' names
_KEPT = 4  # partners of each entity
_LEAST = 0.5  # similarity
_BLOCK = 2**18


def packed(left: Ids, right: Ids, count: int) -> Ids:
    """Return one number for each unordered pair of that many entities."""
    keys: Ids = np.minimum(left, right) * count + np.maximum(left, right)
    return keys


def candidates(
    spellings: Spellings, nearby: tuple[Ids, Ids], may_pair: Callable[[Ids, Ids], Flags]
) -> Ids:
    """Return the `packed` pairs that are most alike.

    `nearby` has a row for each entity and each term that stands for its neighbours.
    """
    count = len(spellings.text)
    is_named = ~spellings.is_opaque
    rows = is_named[spellings.entities]
    own = spellings.entities[rows], spellings.words[rows]
    spaces = [_space(*bags, count) for bags in (own, nearby)]

    def similarity(left: Ids, right: Ids) -> Numbers:
        by_words, by_neighbours = (space.cosines(left, right[:, None])[:, 0] for space in spaces)
        names = (spellings.text[ids].to_list() for ids in (left, right))
        by_letters = process.cpdist(
            *names, scorer=Indel.normalized_similarity, workers=machine.thread_count()
        )
        # Unrelated names share about half of their letters.
        by_name = np.maximum(by_words, 2 * by_letters - 1)
        are_named = is_named[left] & is_named[right]
        return np.where(are_named, by_name + by_neighbours / 2, by_neighbours * 1.5)

    best = np.zeros((count, _KEPT), np.float32)
    partners = np.full((count, _KEPT), -1)
    squeezed = spellings.text.str.replace_all(" ", "")
    for left, right in _pairs_in_blocks(spellings, squeezed, own, nearby):
        is_wanted = may_pair(left, right) & (partners[left] != right[:, None]).all(1)
        left, right = left[is_wanted], right[is_wanted]
        found = similarity(left, right)
        is_alike = found >= _LEAST
        for ours, theirs in ((left, right), (right, left)):
            _keep(best, partners, ours[is_alike], theirs[is_alike], found[is_alike])
    entities, places = np.nonzero(partners >= 0)
    kept = packed(entities, partners[entities, places], count)
    return np.append(kept, packed(*_acronyms(spellings, squeezed), count))


def _keep(best: Numbers, partners: Ids, ours: Ids, theirs: Ids, found: Numbers) -> None:
    """Put each new partner in the place of an entity's worst. `ours` are distinct."""
    worst = best[ours].argmin(1)
    is_better = (found > best[ours, worst]) & (partners[ours] != theirs[:, None]).all(1)
    places = ours[is_better], worst[is_better]
    best[places] = found[is_better]
    partners[places] = theirs[is_better]


def _space(entities: Ids, terms: Ids, count: int) -> BagSpace:
    weights = np.log1p(count / np.bincount(terms).clip(1), dtype=np.float32)
    return BagSpace(entities, terms, weights[terms], (count, len(weights)))


def _pairs_in_blocks(
    spellings: Spellings, squeezed: pl.Series, own: tuple[Ids, Ids], nearby: tuple[Ids, Ids]
) -> Iterator[tuple[Ids, Ids]]:
    """Yield batches of pairs. Within a batch, no entity is twice on one side."""
    # A typing error leaves one end of a name whole, so names are sorted from both ends.
    forward, backward = (
        each.rank("ordinal").to_numpy() for each in (squeezed, squeezed.str.reverse())
    )
    everyone = np.flatnonzero(~spellings.is_opaque | squeezed.is_duplicated().to_numpy())
    first = np.zeros(len(everyone), np.int64)
    passes = [
        (everyone, first, first, (forward, backward)),
        (*_rarest(*own), (forward, backward)),
        (*_rarest(*nearby), (forward,)),
    ]
    for entities, keys, turns, orders in passes:
        for order in orders:
            rows = np.lexsort((order[entities], keys))
            for left, right in _windows(keys[rows]):
                left, right = rows[left], rows[right]
                turn = turns[left] * _KEYS + turns[right]
                for each in distinct(turn):
                    yield entities[left[turn == each]], entities[right[turn == each]]


def _windows(keys: Ids) -> Iterator[tuple[Ids, Ids]]:
    for distance in range(1, _WINDOW + 1):
        left = np.flatnonzero(keys[:-distance] == keys[distance:])
        for start in range(0, len(left), _BLOCK):
            yield left[start : start + _BLOCK], left[start : start + _BLOCK] + distance


def _rarest(entities: Ids, terms: Ids) -> tuple[Ids, Ids, Ids]:
    """Return each entity's rarest terms that another has too, and their ranks."""
    uses = np.bincount(terms)
    order = np.argsort(uses, kind="stable")
    count = max(len(uses), 1)
    is_shared = (uses > 1)[terms]
    keys = entities[is_shared].astype(np.int64) * count + np.argsort(order)[terms[is_shared]]
    keys.sort()
    firsts = keys.searchsorted(distinct(entities).astype(np.int64) * count)
    bounds = distinct(np.append(firsts, len(keys)))
    row, places = spans(bounds[:-1], np.minimum(bounds[:-1] + _KEYS, bounds[1:]))
    return keys[places] // count, order[keys[places] % count], places - bounds[row]


def _acronyms(spellings: Spellings, squeezed: pl.Series) -> tuple[Ids, Ids]:
    """Pair a name such as IBM with those that have these initials, if they are few."""
    names = pl.DataFrame({"text": spellings.text, "key": squeezed}).with_row_index("entity")
    names = names.filter(~spellings.is_opaque)
    text = pl.col("text")
    words = text.str.replace_all(r"\b(?:the|of|and) ", "")
    long = names.filter(text.str.contains(" ")).with_columns(
        key=words.str.replace_all(r"(\S)\S* ?", "$1")
    )
    few = (each.filter(pl.len().over("key") <= _WINDOW) for each in (names, long))
    pairs = next(few).join(next(few), on="key").select("entity", "entity_right")
    left, right = pairs.to_numpy().astype(np.int64).T
    return left, right
