"""Keep a few numbers for each of any number of keys, in bounded memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subspan.compiled.jit import kernel
from subspan.stream.detectors.detector import Numbers

Keys = NDArray[np.uint64]
_REACH = 16  # places in which a key may lie
_FIRST_SIZE = 1024


class Sketch:
    """A hash table that grows to `most` keys. Then a new key replaces the least counted near it.

    So it is exact while there is room, and afterwards forgets rare keys and keeps common ones. A
    count-min sketch would instead come to believe that it had seen everything. The first of a key's
    numbers is its count.
    """

    def __init__(self, width: int, most: int) -> None:
        self._most = most
        self._keys = np.zeros(min(_FIRST_SIZE, most), np.uint64)  # 0 is an empty place
        self._values = np.zeros((len(self._keys), width), np.float32)
        self._used = 0

    def get(self, keys: Keys) -> Numbers:
        """Return each key's numbers along a last axis, or zeros for a key that is not there."""
        found = np.zeros((keys.size, self._values.shape[1]), np.float32)
        _get(self._keys, self._values, keys.flatten(), found)
        return found.reshape(*keys.shape, found.shape[1]).astype(np.float64)

    def put(self, keys: Keys, values: Numbers) -> None:
        """Set the numbers of some keys."""
        size = min(4 * (self._used + len(keys)), self._most)
        if len(self._keys) < size:
            is_used = self._keys > 0
            earlier = self._keys[is_used], self._values[is_used]
            self._keys = np.zeros(min(2 * size, self._most), np.uint64)
            self._values = np.zeros((len(self._keys), self._values.shape[1]), np.float32)
            self._used = _put(self._keys, self._values, *earlier)
        self._used += _put(self._keys, self._values, keys, values.astype(np.float32, order="C"))

    def count(self, keys: Keys) -> None:
        """Add one to a key's count each time that it is given."""
        distinct, counts = np.unique(keys, return_counts=True)
        values = self.get(distinct)
        values[:, 0] += counts
        self.put(distinct, values)

    def state_dict(self) -> dict[str, Any]:
        """Return the table."""
        return {"keys": self._keys.view(np.int64), "values": self._values}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self._keys = state["keys"].view(np.uint64)
        self._values = state["values"]
        self._used = int(np.count_nonzero(self._keys))


def keys_of(*parts: Any) -> Keys:
    """Return a hash, never 0, of arrays of whole numbers that broadcast. NaN is taken for 0."""
    key = np.zeros(1, np.uint64)
    for part in parts:
        key = (key + np.nan_to_num(part).astype(np.uint64) + np.uint64(1)) * np.uint64(
            0x9E3779B97F4A7C15
        )
        key ^= key >> np.uint64(29)
    return key | np.uint64(1)


def repeats(keys: Keys) -> Numbers:
    """Return for each key of [row, column] how often it is in the rows above."""
    order = np.argsort(keys.ravel(), kind="stable")
    ordered = keys.ravel()[order]
    places = np.arange(len(order))
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    counts = np.empty(len(order))
    counts[order] = places - np.maximum.accumulate(places * is_first)
    return counts.reshape(keys.shape)


@kernel("looks up counts")
def _get(table: Keys, values: Numbers, keys: Keys, found: Numbers) -> None:
    for i in range(len(keys)):
        home = np.int64(keys[i] >> np.uint64(8)) % len(table)
        for step in range(_REACH):
            place = (home + step) % len(table)
            if table[place] == keys[i]:
                for k in range(values.shape[1]):
                    found[i, k] = values[place, k]
            if table[place] == keys[i] or table[place] == 0:
                break


@kernel("stores counts")
def _put(table: Keys, values: Numbers, keys: Keys, given: Numbers) -> int:
    """Return how many empty places were filled."""
    filled = 0
    for i in range(len(keys)):
        home = np.int64(keys[i] >> np.uint64(8)) % len(table)
        chosen = home
        for step in range(_REACH):
            place = (home + step) % len(table)
            if table[place] == keys[i] or table[place] == 0:
                chosen = place
                break
            if values[place, 0] < values[chosen, 0]:
                chosen = place
        filled += int(table[chosen] == 0)
        table[chosen] = keys[i]
        for k in range(values.shape[1]):
            values[chosen, k] = given[i, k]
    return filled
