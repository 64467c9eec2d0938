"""What workers do together. Every worker must make the same calls in the same order."""

import json
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch import distributed as dist

from subspan.runtime.errors import KINDS, RunError, WorkerLost, kind_of

T = TypeVar("T")
_RELAYED = {kind.__name__: kind for kind in KINDS}


class Group:
    """The workers of one job, as one of them sees it. `Group()` is a worker on its own, and exchanges nothing.

    Nothing that passes between workers is pickled.
    """

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self.neighbours = 1
        """The workers on this machine."""
        self.bytes_sent = 0
        """By this worker in `sum` and `stack`, if they pass data round a ring."""

    @classmethod
    @contextmanager
    def of_process(cls, timeout: float, device: torch.device) -> Iterator["Group"]:
        """Yield the group that this process has joined through `init_process_group`."""
        group, wait = cls(), timedelta(seconds=timeout)
        group.rank, group.size, group._timeout = dist.get_rank(), dist.get_world_size(), timeout
        with group._reaching():
            group._control = group._bulk = dist.new_group(backend="gloo", timeout=wait)
            group._wire = torch.device("cpu")
        try:
            group.neighbours = group.share(socket.gethostname()).count(socket.gethostname())
            gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
            if len(set(group.share(gpu)) - {None}) == group.size and dist.is_nccl_available():  # it cannot share one
                group._bulk, group._wire = dist.new_group(backend="nccl", timeout=wait), device
            yield group
        finally:
            for own in {group._bulk, group._control}:
                dist.destroy_process_group(own)
            del own, group._bulk, group._control  # their sockets close now, so that nobody waits for this worker

    _control: Any
    _bulk: Any
    _wire: torch.device
    _timeout: float

    @property
    def leads(self) -> bool:
        """Whether this is the first worker, which alone writes files and reports progress."""
        return self.rank == 0

    def part(self, count: int) -> slice:
        """Return this worker's share of that many things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def share(self, value: Any) -> list[Any]:
        """Return every worker's value, which must be fit for JSON."""
        if self.size == 1:
            return [value]
        return [json.loads(own.tobytes()) for own in self._gather(np.frombuffer(json.dumps(value).encode(), np.uint8))]

    def most(self, *values: Any) -> list[Any]:
        """Return, for each of the values, the greatest among all workers."""
        return [max(column) for column in zip(*self.share(values), strict=True)]

    def agree(self, work: Callable[[], T]) -> list[T]:
        """Share what `work` returns. If it fails for one worker, it fails for all. It must not use the group."""
        if self.size == 1:
            return [work()]
        try:
            value = work()
        except Exception as error:
            kind = kind_of(error)
            message = f"{error} (worker {self.rank})" if kind else f"Worker {self.rank} failed: {error!r}"
            self.share({"failure": [(kind or RunError).__name__, message]})
            raise
        outcomes = self.share({"value": value})
        for kind, message in (outcome["failure"] for outcome in outcomes if "failure" in outcome):
            raise _RELAYED[kind](message)
        return [outcome["value"] for outcome in outcomes]

    def lead(self, work: Callable[[], T]) -> T:
        """Like `agree`, for work that the first worker does on behalf of all."""
        outcome: Any = self.agree(work if self.leads else lambda: None)[0]
        return outcome  # type: ignore[no-any-return]

    def sum(self, tensor: Tensor) -> Tensor:
        """Return the sum over workers, the same bits for each. The argument may be overwritten."""
        if self.size == 1:
            return tensor
        self.bytes_sent += 2 * tensor.nbytes * (self.size - 1) // self.size
        total = tensor.to(self._wire)
        with self._reaching():
            dist.all_reduce(total, group=self._bulk)
        return total.to(tensor.device)

    def stack(self, tensor: Tensor) -> Tensor:
        """Return every worker's tensor, all of one shape, along a new first axis."""
        if self.size == 1:
            return tensor[None]
        self.bytes_sent += tensor.nbytes * (self.size - 1)
        own, stacked = tensor.to(self._wire), tensor.new_empty(self.size, *tensor.shape, device=self._wire)
        with self._reaching():
            dist.all_gather(list(stacked), own, group=self._bulk)
        return stacked.to(tensor.device)

    def concatenate(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return every worker's rows, one worker's after another's."""
        return array if self.size == 1 else np.concatenate(self._gather(array))

    def copy_from_leader(self, tensors: Sequence[Any]) -> None:
        """Overwrite tensors with the first worker's. Anything else among them is passed over."""
        for tensor in tensors if self.size > 1 else ():
            if isinstance(tensor, Tensor) and tensor.numel():
                carried = tensor.detach().to(self._wire).contiguous()
                with self._reaching():
                    dist.broadcast(carried.view(-1).view(torch.uint8), 0, group=self._bulk)
                tensor.detach().copy_(carried)

    def send(self, message: bytes, rank: int) -> None:
        """Give bytes to one worker, which calls `receive`."""
        with self._reaching():
            dist.send(torch.tensor([len(message)]), rank, self._control)
            dist.send(torch.frombuffer(bytearray(message), dtype=torch.uint8), rank, self._control)

    def receive(self, rank: int) -> bytes:
        """Return the bytes that one worker gives with `send`."""
        with self._reaching():
            dist.recv(length := torch.tensor([0]), rank, self._control)
            dist.recv(message := torch.empty(int(length), dtype=torch.uint8), rank, self._control)
        return message.numpy().tobytes()

    def _gather(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        """gloo gathers only tensors of one size, so the lengths go first and the rows are padded."""
        lengths = torch.empty(self.size, 1, dtype=torch.int64)
        with self._reaching():
            dist.all_gather(list(lengths), torch.tensor([len(array)]), group=self._control)
            padded = np.zeros((self.size + 1, int(lengths.max()), *array.shape[1:]), array.dtype)
            padded[-1, : len(array)] = array
            *rooms, own = torch.from_numpy(padded)
            if own.numel():
                dist.all_gather(rooms, own, group=self._control)
        return [rows[: int(length)] for rows, length in zip(padded, lengths, strict=False)]

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            waited = "time" in str(error).lower() and "out" in str(error).lower()
            cause = f"did not answer within train.timeout, {self._timeout:g} s" if waited else "has ended"
            raise WorkerLost(
                f"Worker {self.rank} of {self.size} lost touch with another, which {cause}. "
                "Run the same command again to continue from the last checkpoint."
            ) from error
