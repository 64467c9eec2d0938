"""Hold out validation and test facts from a single list, and cut one into batches.

Each choice is a hash of the keys and a seed, so it does not change with the order of a file or a library's version.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from subspan.kg.graph.graph import Graph, Ids, unpack

_MOST = 10_000  # more than this would measure no better, and would be lost to training
_BLOCK = 2**22


def hold_out(
    graph: Graph,
    keys: Ids,
    seed: int = 0,
    shares: tuple[float | None, float | None] = (None, None),
    targets: Collection[int] = (),
    trained_on: Ids | None = None,
) -> tuple[Ids, Ids, Ids]:
    """Split sorted keys into train, valid and test, so that each of their names is in training, or in `trained_on`.

    By default each held-out part is 5% of the facts, up to 10% of a small graph. Given `targets`, only
    those relations' facts count, and only they are held out.
    """
    order = _scramble(keys, seed)
    count = len(keys)
    if targets:
        is_target = np.isin(graph.relations_of(keys), list(targets))
        order = order >> np.uint64(1) | (~is_target).astype(np.uint64) << np.uint64(63)
        count = int(is_target.sum())
    usual = min(max(count // 20, min(count // 10, 200)), _MOST)
    valid, test = (usual if share is None else round(share * count) for share in shares)

    # The last fact of each entity and relation, in the scrambled order, stays in training.
    size = len(graph.entities)
    last = np.zeros(size + len(graph.relations), np.uint64)
    for start in range(0, len(keys), _BLOCK):
        for names in _names_of(keys[start : start + _BLOCK], size):
            np.maximum.at(last, names, order[start : start + _BLOCK])
    for start in range(0, 0 if trained_on is None else len(trained_on), _BLOCK):
        last[np.concatenate(_names_of(trained_on[start : start + _BLOCK], size))] = 0  # type: ignore[index]
    pinned = np.unique(last)
    count = min(count, valid + test + len(pinned))
    candidates = np.argpartition(order, count - 1)[:count]
    candidates = candidates[~np.isin(order[candidates], pinned)]
    held = candidates[np.argsort(order[candidates])[: valid + test]]
    is_valid = (
        np.diff(-(-np.arange(len(held) + 1) * valid // max(valid + test, 1))) > 0
    )  # in turn, so both get some
    return np.delete(keys, held), np.sort(keys[held[is_valid]]), np.sort(keys[held[~is_valid]])


def cut(keys: Ids, parts: int, seed: int) -> list[Ids]:
    """Deal keys at random into sorted parts of equal size."""
    return [
        np.sort(part) for part in np.array_split(keys[np.argsort(_scramble(keys, ~seed))], parts)
    ]


def _names_of(keys: Ids, entities: int) -> tuple[Ids, Ids, Ids]:
    """Return the names in facts, with relations numbered after entities."""
    head, relation, tail = unpack(keys, entities)
    return head, relation + entities, tail


def _scramble(keys: Ids, seed: int) -> NDArray[np.uint64]:
    """SplitMix64's finaliser, which is one to one."""
    mixed = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15 * (2 * seed + 1) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed
