"""Split facts into train, validation and test, or into batches.

A hash of each fact and a seed decides. So a split depends on neither the order of a file nor the
version of a library.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from subspan.kg.graph.facts import FactIndex, Facts, Ids
from subspan.runtime import progress

Splits = tuple[FactIndex, FactIndex, FactIndex]
"""Train, valid and test."""
_MAX_HELD_OUT = 10_000  # more would hardly improve the estimate, and would take facts from training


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
    count = sum(len(facts.of_relations(each)) for each in set(targets)) if targets else len(facts)
    usual = min(max(count // 20, min(count // 10, 200)), _MAX_HELD_OUT)
    valid, test = (usual if share is None else round(share * count) for share in shares)

    def order_of(block: Facts) -> NDArray[np.uint64]:
        order = _hash(block, seed)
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


def hold_out_false(false: FactIndex, most: int, seed: int = 0) -> FactIndex:
    """Choose half of the false facts for the test, but no more than `most`."""
    return false[np.argsort(_hash(false, seed))[: min(most, len(false) // 2)]].index()


def cut(facts: Facts, parts: int, seed: int) -> list[FactIndex]:
    """Divide facts at random into parts of equal size."""
    order = np.argsort(_hash(facts, ~seed))
    return [facts[places].index() for places in np.array_split(order, parts)]


def _names_of(facts: Facts) -> tuple[Ids, Ids, Ids]:
    """Return the names in facts, with relations numbered after entities."""
    head, relation, tail = facts.ids()
    return head, relation + facts.entities, tail


def _hash(facts: Facts, seed: int) -> NDArray[np.uint64]:
    """Hash each fact with SplitMix64's finalizer, which has no collisions."""
    mixed = facts.serials()
    mixed += np.uint64(0x9E3779B97F4A7C15 * (2 * seed + 1) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed
