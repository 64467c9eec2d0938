"""What workers do together. Every worker must make the same calls in the same order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


class Group:
    """The workers of one job, as one of them sees it.

    This class is a lone worker, which exchanges nothing and needs no torch. `DistributedGroup` is
    one of several. Every method but `part` and `share` is a collective call, which waits for all.
    """

    rank = 0
    size = 1
    neighbours = 1
    """The workers on this machine."""
    bytes_sent = 0
    """By this worker in `sum` and `stack`, if they pass data round a ring."""

    @property
    def leads(self) -> bool:
        """Whether this is the first worker, which alone writes files and reports progress."""
        return self.rank == 0

    def part(self, count: int) -> slice:
        """Return this worker's part of that many things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def share(self, pieces: Sequence[T]) -> list[T]:
        """Return this worker's pieces, in order. They are dealt back and forth: 0, 1, 1, 0, 0, ...

        Neighbouring pieces tend to cost alike, so this is more even than `part`.
        """
        turns = self.rank, 2 * self.size - 1 - self.rank
        return [piece for place, piece in enumerate(pieces) if place % (2 * self.size) in turns]

    def claim(self, pieces: Sequence[T]) -> Iterator[T]:
        """Yield this worker's pieces, in order.

        On one machine, each piece goes to the worker that asks first.
        """
        return iter(pieces)

    def gather(self, value: Any) -> list[Any]:
        """Return every worker's value, which must be fit for JSON."""
        return [value]

    def gather_arrays(self, state: dict[str, Any]) -> list[dict[str, Any]]:
        """Return every worker's state, which is a tree of NumPy arrays and plain values."""
        return [state]

    def agree(self, work: Callable[[], T]) -> list[T]:
        """Gather what `work` returns. If it fails for one worker, it fails for all.

        `work` itself must not use the group.
        """
        return [work()]

    def lead(self, work: Callable[[], T]) -> T:
        """Like `agree`, for work that the first worker does on behalf of all."""
        return self.agree(work if self.leads else lambda: None)[0]  # type: ignore[return-value]

    def sum(self, tensor: "Tensor") -> "Tensor":
        """Return the sum over workers, the same bits for each. The argument may be overwritten."""
        return tensor

    def stack(self, tensor: "Tensor") -> "Tensor":
        """Return every worker's tensor, all of one shape, along a new first axis."""
        return tensor[None]

    def concatenate(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return every worker's rows, one worker's after another's."""
        return array

    def copy_from_leader(self, tensors: Iterable[Any]) -> None:
        """Overwrite tensors and arrays with the first worker's. Other values are skipped."""

    def collect(self, state: dict[str, Any]) -> list[dict[str, Any]]:
        """Give the first worker the others' states, which are trees of tensors and plain values."""
        return []

    def deal(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        """Return this worker's state, of those that the first worker has for each."""
        return states[0]


ALONE = Group()
