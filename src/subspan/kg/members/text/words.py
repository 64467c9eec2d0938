"""Text as bags of words, weighted by TF-IDF. It needs no model, and knows no language."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids, distinct
from subspan.kg.graph.graph import Graph
from subspan.kg.members.member import Features, Training
from subspan.kg.members.similarity.member import SimilarityMember
from subspan.kg.members.similarity.spaces import BagSpace
from subspan.runtime import progress

# Scripts that put no blanks between words are read a character at a time.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = rf"[{UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--[{UNSPACED}]]+"
_TITLE = r"^((?:[^\s,;:(]+\s+){0,5}[^\s,;:(]+)(?:\s*[,;:(]|\.?$)"
_STEMS = (4, 7)  # a word's first letters stand for it, so that `plans` meets `planning`
_MOST_WORDS = 64
_ALIKE = 0.2  # a cosine, for a reason


class Words(NamedTuple):
    """Each entity's whole text, and its title alone, over the same terms."""

    whole: BagSpace
    titles: BagSpace
    texts: pl.DataFrame


def texts_of(graph: Graph) -> pl.DataFrame:
    """Return the `title` and whole `text` of each entity that has any, and its id as `place`.

    The title is its label, or else a few words that open its text and end at a comma or the like.
    """
    attributes = graph.attributes
    labels = attributes.labels.rename({"value": "label"})
    rows = graph.entities.matched(labels.join(attributes.text, on="id", how="full", coalesce=True))
    is_repeated = pl.col("value").str.starts_with(pl.col("label"))
    return rows.select(
        "place",
        title=pl.coalesce("label", pl.col("value").str.extract(_TITLE), pl.lit("")),
        text=pl.when(is_repeated)
        .then("value")
        .otherwise(pl.concat_str("label", "value", separator=", ", ignore_nulls=True)),
    )


def words_of(graph: Graph) -> Words:
    """Cut the entities' texts into terms, and weigh those."""
    texts = texts_of(graph)
    word = pl.Categorical(pl.Categories.random())
    uses = pl.concat(
        [_uses(texts.clear(), word), *(_uses(some, word) for some in texts.iter_slices(2**16))]
    )
    stems, count = _stems_by_code(uses["word"])
    codes = uses["word"].to_physical().to_numpy()
    # Of each entity's uses of a term, the earliest counts. The title's words come first.
    is_body = (~uses["is_title"]).to_numpy()
    order = 2 * uses["position"].to_numpy().astype(np.int64) + is_body
    first = uses["place"].to_numpy() * count
    keys = distinct((first + stems[:, codes]) * 2 * _MOST_WORDS + order)
    pairs, order = np.divmod(keys, 2 * _MOST_WORDS)
    is_first = np.diff(pairs, prepend=-1) > 0
    entities, terms = np.divmod(pairs[is_first], count)
    position, is_body = np.divmod(order[is_first].astype(np.float32), np.float32(2))

    rarity = np.log(
        (len(texts) + 1) / (np.bincount(terms, minlength=count) + 0.5), dtype=np.float32
    )
    weights = rarity[terms]
    shape = len(graph.entities), count
    in_title = is_body == 0
    titles = BagSpace(entities[in_title], terms[in_title], weights[in_title], shape)
    # A description says early what kind of thing it is about.
    weights *= np.where(in_title, np.float32(1.5), (1 + position / 8) ** -0.5)
    return Words(BagSpace(entities, terms, weights, shape), titles, texts)


def _uses(texts: pl.DataFrame, word: pl.DataType) -> pl.DataFrame:
    """Return a row for each use of a word."""
    words = pl.col("text").str.to_lowercase().str.extract_all(_WORD).list.head(_MOST_WORDS)
    rows = texts.select("place", word=words, title=pl.col("title").str.count_matches(_WORD))
    rows = rows.with_columns(position=pl.int_ranges(pl.col("word").list.len(), dtype=pl.Int16))
    return (
        rows.explode("word", "position")
        .drop_nulls()
        .select(
            "place",
            "position",
            pl.col("word").cast(word),
            is_title=pl.col("position") < pl.col("title"),
        )
    )


def _stems_by_code(words: pl.Series) -> tuple[Ids, int]:
    """Return the terms [length, code] of categorical words, and how many terms there are."""
    words = words.unique()
    bare = words.cast(pl.String).str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f]", "")
    stems = pl.concat(bare.str.head(length) for length in _STEMS)
    terms = stems.rank("dense").to_numpy().astype(np.int64) - 1
    codes = words.to_physical().to_numpy()
    table = np.zeros((len(_STEMS), int(codes.max(initial=0)) + 1), np.int64)
    table[:, codes] = terms.reshape(len(_STEMS), -1)
    return table, int(terms.max(initial=0)) + 1


class WordMember(SimilarityMember[Words]):
    """Compares entities by their words, and notes when one's text mentions the other's title."""

    name = "words"
    subject = "The words of the labels and text"
    compared = "its text"

    @classmethod
    def initial_state(cls, training: Training) -> Mapping[str, Any] | None:
        attributes = training.graph.attributes
        has_text = attributes.labels.height or attributes.text.height
        return {} if has_text and texts_of(training.graph).height else None

    @classmethod
    def index_of(cls, graph: Graph, state: Mapping[str, Any]) -> Words:
        progress.announce("Indexing the text")
        return words_of(graph)

    @property
    def space(self) -> BagSpace:
        return self.index.whole

    def matches(self, heads: Ids, relation: int, candidates: Ids) -> Features:
        whole, titles, _ = self.index
        return {
            "match": whole.cosines(heads, candidates),
            "text_with_title": whole.cosines(heads, candidates, titles),
            "title_with_text": titles.cosines(heads, candidates, whole),
            "title_with_title": titles.cosines(heads, candidates),
        }

    def reason(self, head: int, relation: int, tail: int) -> str | None:
        label = self.graph.entities.label
        rows = self.index.texts.filter(pl.col("place").is_in([head, tail]))
        texts = {place: (title, text.casefold()) for place, title, text in rows.iter_rows()}
        if len(texts) < 2:
            return super().reason(head, relation, tail)
        for one, other in ((head, tail), (tail, head)):
            title = texts[other][0]
            if title and re.search(rf"(?<!\w){re.escape(title.casefold())}(?!\w)", texts[one][1]):
                return f'the text of {label(one)} mentions "{title}"'
        if self.space.cosines(np.array([head]), np.array([[tail]]))[0, 0] < _ALIKE:
            return super().reason(head, relation, tail)
        ours, theirs = (_by_stem(texts[end][1]) for end in (head, tail))
        stems = sorted(ours.keys() & theirs.keys(), key=lambda stem: (-len(ours[stem]), stem))
        words = ("/".join(dict.fromkeys([ours[stem], theirs[stem]])) for stem in stems[:3])
        return f"the texts of {label(head)} and {label(tail)} share {', '.join(words) or 'words'}"


def _by_stem(text: str) -> dict[str, str]:
    return {word[: _STEMS[0]]: word for word in reversed(re.findall(r"\w+", text))}
