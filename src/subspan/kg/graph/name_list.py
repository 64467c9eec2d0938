"""A list of names as a run folder stores it: the bytes of a JSON list, which may stay on disk."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from subspan.runs import arrays
from subspan.runs.arrays import Array

_BLOCK = 2**16  # names
_BETWEEN = ", "


def portions(names: Iterable[str]) -> Iterator[list[str]]:
    """Yield names a few at a time."""
    names = iter(names)
    while portion := list(itertools.islice(names, _BLOCK)):
        yield portion


class NameList(Sequence[str]):
    """Names that are decoded from a mapped file as they are asked for."""

    def __init__(self, text: Array, starts: Array) -> None:
        self.text = text
        self.starts = starts
        """Where each name begins in the text, and where one more would."""

    @classmethod
    def written(cls, names: Iterable[str]) -> "NameList":
        """Write names to scratch files."""
        sizes = [np.ones(1, np.int32)]

        def pieces() -> Iterator[bytes]:
            yield b"["
            for portion in portions(names):
                quoted = list(map(json.encoder.encode_basestring_ascii, portion))
                yield (_BETWEEN * (len(sizes) > 1) + _BETWEEN.join(quoted)).encode()
                sizes.append(np.array(list(map(len, quoted)), np.int32) + len(_BETWEEN))
            yield b"]"

        text = arrays.joined((np.frombuffer(piece, np.uint8) for piece in pieces()), on_disk=True)
        return cls(text, arrays.joined([np.concatenate(sizes).cumsum()], on_disk=True))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, place: Any) -> Any:
        wanted = range(len(self))[place]
        if isinstance(wanted, int):
            return self._between(wanted, wanted + 1)[0]
        return [self[number] for number in wanted]

    def __iter__(self) -> Iterator[str]:
        starts = range(0, len(self), _BLOCK)
        blocks = (self._between(start, min(start + _BLOCK, len(self))) for start in starts)
        return itertools.chain.from_iterable(blocks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def _between(self, first: int, end: int) -> list[str]:
        text = self.text[self.starts[first] : self.starts[end] - len(_BETWEEN)].tobytes()
        if end - first > 1:
            arrays.release()
        names: list[str] = json.loads(b"[" + text + b"]")
        return names
