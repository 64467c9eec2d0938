"""Hold out validation and test facts from a single list."""

import numpy as np

from subspan.kg.graph.graph import Ids, unpack

_MOST = 10_000  # more than this would measure no better, and would be lost to training


def hold_out(keys: Ids, entities: int, relations: int) -> tuple[Ids, Ids, Ids]:
    """Split sorted keys into train, valid and test, with every entity and relation left in training.

    Each held-out part is 5% of the facts, up to 10% of a small graph. The choice is a hash of the
    keys, so it does not change with the seed, the order of the file or a library's version.
    """
    wanted = min(max(len(keys) // 20, min(len(keys) // 10, 200)), _MOST)
    order = _scramble(keys)
    # The last fact of each entity and relation, in the scrambled order, stays in training.
    last_of_entity, last_of_relation = np.zeros(entities, np.uint64), np.zeros(relations, np.uint64)
    for start in range(0, len(keys), 2**22):
        head, relation, tail = unpack(keys[start : start + 2**22], entities)
        for last, ids in ((last_of_entity, head), (last_of_entity, tail), (last_of_relation, relation)):
            np.maximum.at(last, ids, order[start : start + 2**22])
    pinned = np.unique(np.concatenate([last_of_entity, last_of_relation]))
    count = min(len(keys), 2 * wanted + len(pinned))
    candidates = np.argpartition(order, count - 1)[:count]
    candidates = candidates[~np.isin(order[candidates], pinned)]
    held = candidates[np.argsort(order[candidates])[: 2 * wanted]]
    return np.delete(keys, held), np.sort(keys[held[::2]]), np.sort(keys[held[1::2]])


def _scramble(keys: Ids) -> np.typing.NDArray[np.uint64]:
    """SplitMix64's finaliser, which is one to one."""
    mixed = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed
