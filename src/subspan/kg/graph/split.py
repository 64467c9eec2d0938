"""Split facts into train, validation and test, or into batches.

The facts' dates decide, or else a hash of each fact and a seed. So a split depends on neither the
order of a file nor the version of a library.
"""

import logging
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from subspan.kg.graph.dates import Dates
from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids
from subspan.runtime import progress

log = logging.getLogger(__name__)
Splits = tuple[FactIndex, FactIndex, FactIndex]
"""Train, valid and test."""
_MAX_HELD_OUT = 10_000  # more would hardly improve the estimate, and would take facts from training
_LEAST_BY_TIME = 0.1  # of the wanted facts; with fewer, a random split says more


def hold_out(
    facts: FactIndex,
    seed: int = 0,
    shares: tuple[float | None, float | None] = (None, None),
    targets: Collection[int] = (),
    trained_on: Facts | None = None,
) -> Splits:
    """Split facts so that every entity and relation is in training, or in `trained_on`.

    By default each held-out split has 5% of the facts, or up to 10% in a small graph. With
    `targets`, only facts of those relations are counted and held out.
    """
    progress.announce("Splitting")
    valid, test = _sizes(facts, shares, targets)

    def order_of(block: Facts) -> NDArray[np.uint64]:
        order = block.hashes(seed)
        if not targets:
            return order
        is_other = ~np.isin(block.relation, list(targets))  # those come last
        return order >> np.uint64(1) | is_other.astype(np.uint64) << np.uint64(63)

    # For each entity and relation, the fact with the highest hash stays in training.
    last = np.zeros(facts.entities + facts.relations, np.uint64)
    for block in facts.blocks():
        order = order_of(block)
        for names in _names_of(block):
            np.maximum.at(last, names, order)
    if trained_on:
        for block in trained_on.blocks():
            last[np.concatenate(_names_of(block))] = 0

    held: Facts = facts.sample(0)  # of the other facts, those with the lowest hashes so far
    threshold = 2**63 - 1 if targets else 2**64 - 1
    for block in facts.blocks():
        block = block[order_of(block) <= threshold]
        order = order_of(block)
        held += block[np.all([last[names] != order for names in _names_of(block)], axis=0)]
        held = held[np.argsort(order_of(held))[: valid + test]]
        if 0 < len(held) == valid + test:
            threshold = int(order_of(held[-1:])[0])
    # Interleave the two splits, so that both get some facts even if there are too few.
    is_valid = np.diff(-(-np.arange(len(held) + 1) * valid // max(valid + test, 1))) > 0
    return facts.without(held.index()), held[is_valid].index(), held[~is_valid].index()


def hold_out_latest(
    facts: FactIndex,
    dates: Dates,
    seed: int = 0,
    shares: tuple[float | None, float | None] = (None, None),
    targets: Collection[int] = (),
    trained_on: Facts | None = None,
) -> Splits | None:
    """Like `hold_out`, but the test has the latest facts, and validation the next latest.

    Warn and return None if too few facts can be held out in that way.
    """
    progress.announce("Splitting")
    valid, test = _sizes(facts, shares, targets)
    _, held, new = latest(facts, dates, valid + test, seed, targets, trained_on)
    if len(held) < _LEAST_BY_TIME * (valid + test):
        log.warning(
            "Only %s fact(s) are later than the first date of each of their names, too few to "
            "split by `time`. Facts are held out at random instead.",
            f"{len(held):,}",
        )
        return None
    if new:
        message = "%s of the latest facts stay in training, because each has a name that is new."
        log.info(message, f"{len(new):,}")
    valid = len(held) * valid // max(valid + test, 1)
    return facts.without(held.index()), held[:valid].index(), held[valid:].index()


def latest(
    facts: Facts,
    dates: Dates,
    count: int,
    seed: int,
    targets: Collection[int] = (),
    trained_on: Facts | None = None,
) -> tuple[Facts, Facts, Facts]:
    """Cut facts in time, so that `count` later facts have only old names, or as many as can.

    A name is old if it is in `trained_on`, or has a date before that of the cut. To hold out some
    facts of a new name would teach that an entity with few facts lacks many.

    Returns:
        The facts before the cut, the later ones with only old names, and the later ones with a new
        name. Each is in order of time. With `targets`, the later ones have only those relations.
    """
    facts = _in_time_order(facts, dates, seed)
    seconds = dates.of(facts)
    names = np.stack(_names_of(facts))
    first_cut = np.full(facts.entities + facts.relations, len(facts))  # at which a name is old
    next_date = seconds.searchsorted(seconds, "right")
    for ids in names:
        np.minimum.at(first_cut, ids, next_date)
    if trained_on:
        for block in trained_on.blocks():
            first_cut[np.concatenate(_names_of(block))] = 0

    # A fact is held out by every cut from `first` up to its own place.
    first = first_cut[names].max(0)
    places = np.arange(len(facts))
    is_wanted: Flags = np.isin(facts.relation, list(targets)) | (not targets)
    can_be_held = is_wanted & (first <= places)
    changes = np.bincount(first[can_be_held], minlength=len(facts) + 1)
    changes[1:] -= can_be_held
    counts = changes.cumsum()
    start = np.flatnonzero(counts == min(count, counts.max()))[-1]
    is_later = is_wanted & (places >= start)
    return facts[:start], facts[is_later & (first <= start)], facts[is_later & (first > start)]


def hold_out_false(false: FactIndex, most: int, seed: int = 0) -> FactIndex:
    """Choose half of the false facts for the test, but no more than `most`."""
    return false[np.argsort(false.hashes(seed))[: min(most, len(false) // 2)]].index()


def cut(facts: Facts, parts: int, seed: int, dates: Dates | None = None) -> list[FactIndex]:
    """Divide facts into parts of equal size, in order of their `dates` or else at random."""
    facts = _in_time_order(facts, dates, ~seed) if dates else facts[np.argsort(facts.hashes(~seed))]
    return [facts[places].index() for places in np.array_split(np.arange(len(facts)), parts)]


def _sizes(
    facts: FactIndex, shares: tuple[float | None, float | None], targets: Collection[int]
) -> list[int]:
    """Return how many facts to hold out for validation, and for the test."""
    count = sum(len(facts.of_relations(each)) for each in set(targets)) if targets else len(facts)
    usual = min(max(count // 20, min(count // 10, 200)), _MAX_HELD_OUT)
    return [usual if share is None else round(share * count) for share in shares]


def _in_time_order(facts: Facts, dates: Dates, seed: int) -> Facts:
    return facts[np.lexsort((facts.hashes(seed), dates.of(facts)))]


def _names_of(facts: Facts) -> tuple[Ids, Ids, Ids]:
    """Return the names in facts, with relations numbered after entities."""
    head, relation, tail = facts.ids()
    return head, relation + facts.entities, tail
