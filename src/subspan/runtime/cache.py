"""A cache of arrays that is bounded by their bytes."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")
_BYTES = 2**26
_RECENT = 4


def bounded_cache(function: Callable[[int], Value]) -> Callable[[int], Value]:
    """Cache a function whose results are arrays, or tuples of them.

    The first results are kept until the cache is full, and after that only the latest few. Callers
    go round all relations again and again, so a plain LRU cache would miss every time.
    """
    recent = functools.lru_cache(_RECENT)(function)
    kept: dict[int, Value] = {}
    room = _BYTES

    def look_up(key: int) -> Value:
        nonlocal room
        if key in kept:
            return kept[key]
        value = recent(key)
        if (size := _bytes_of(value)) <= room:
            kept[key] = value
            room -= size
        return value

    return look_up


def _bytes_of(value: Any) -> int:
    return sum(map(_bytes_of, value)) if isinstance(value, tuple) else int(value.nbytes)
