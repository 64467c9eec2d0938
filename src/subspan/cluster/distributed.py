"""A group of several workers, on torch.distributed. Nothing that passes between them is pickled."""

import itertools
import json
import math
import socket
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch import distributed as dist

from subspan.cluster.group import Group, T
from subspan.runs import storage
from subspan.runtime.errors import KINDS, RunError, WorkerLost, kind_of

_ALIGNMENT = 16  # bytes
_RELAYED = {kind.__name__: kind for kind in KINDS}


class DistributedGroup(Group):
    """Within its block, the workers that this process has joined through `init_process_group`."""

    def __init__(self, timeout: float, device: torch.device) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self._timeout = timeout
        self._device = device
        self._counters = itertools.count()
        self._wire = torch.device("cpu")  # where tensors are while they travel

    def __enter__(self) -> Self:
        wait = timedelta(seconds=self._timeout)
        with self._reaching():
            self._control = self._bulk = dist.new_group(backend="gloo", timeout=wait)
        gpu = None
        if self._device.type == "cuda":
            gpu = str(torch.cuda.get_device_properties(self._device).uuid)
        try:
            own = [socket.gethostname(), gpu, uuid.uuid4().hex]
            hosts, gpus, names = zip(*self.gather(own), strict=True)
            # torchrun's store outlives a restart, so each group's counters have a new name.
            self._name = names[0]
            self.neighbours = hosts.count(socket.gethostname())
            # NCCL needs a separate GPU for each worker.
            if len(set(gpus) - {None}) == self.size and dist.is_nccl_available():
                self._bulk = dist.new_group(backend="nccl", timeout=wait)
                self._wire = self._device
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for channel in {self._bulk, self._control}:
            dist.destroy_process_group(channel)
        # Their sockets close now, so that nobody waits for this worker.
        del self._bulk, self._control

    def gather(self, value: Any) -> list[Any]:
        message = np.frombuffer(json.dumps(value).encode(), np.uint8)
        return [json.loads(received.tobytes()) for received in self._gather_rows(message)]

    def gather_arrays(self, state: dict[str, Any]) -> list[dict[str, Any]]:
        outline, arrays = storage.take_apart(state, "numpy")
        shapes = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
        states = []
        # One after another, because `all_gather` would pad all to the size of the largest.
        for rank, (layout, contents) in enumerate(self.gather([outline, shapes])):
            is_own = rank == self.rank
            message, views = _empty_message(contents)
            if is_own:
                for name, array in arrays.items():
                    views[name][...] = array
            if len(message):
                with self._reaching():
                    dist.broadcast(torch.from_numpy(message), rank, self._control)
            states.append(storage.put_together(layout, arrays if is_own else views))
        return states

    def claim(self, pieces: Sequence[T]) -> Iterator[T]:
        if self.neighbours < self.size:  # a store's `add` has no timeout, so a cut link would hang
            return iter(self.share(pieces))
        store = self._control.get_group_store()
        key = f"{self._name}/{next(self._counters)}"

        def next_place() -> int:
            with self._reaching():
                return int(store.add(key, 1)) - 1

        return _Claims(pieces, next_place)

    def agree(self, work: Callable[[], T]) -> list[T]:
        try:
            value = work()
        except Exception as error:
            kind = kind_of(error)
            message = (
                f"{error} (worker {self.rank})" if kind else f"Worker {self.rank} failed: {error!r}"
            )
            self.gather({"failure": [(kind or RunError).__name__, message]})
            raise
        outcomes = self.gather({"value": value})
        for outcome in outcomes:
            if "failure" in outcome:
                name, message = outcome["failure"]
                raise _RELAYED[name](message)
        return [outcome["value"] for outcome in outcomes]

    def sum(self, tensor: Tensor) -> Tensor:
        self.bytes_sent += 2 * tensor.nbytes * (self.size - 1) // self.size
        total = tensor.to(self._wire)
        with self._reaching():
            dist.all_reduce(total, group=self._bulk)
        return total.to(tensor.device)

    def stack(self, tensor: Tensor) -> Tensor:
        self.bytes_sent += tensor.nbytes * (self.size - 1)
        stacked = tensor.new_empty(self.size, *tensor.shape, device=self._wire)
        with self._reaching():
            dist.all_gather(list(stacked), tensor.to(self._wire), group=self._bulk)
        return stacked.to(tensor.device)

    def concatenate(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(self._gather_rows(array))

    def copy_from_leader(self, tensors: Iterable[Any]) -> None:
        for value in tensors:
            if isinstance(value, Tensor | np.ndarray) and value.nbytes:
                tensor = torch.as_tensor(value).detach()
                carried = tensor.to(self._wire).contiguous()
                with self._reaching():
                    dist.broadcast(carried.view(-1).view(torch.uint8), 0, group=self._bulk)
                tensor.copy_(carried)

    def collect(self, state: dict[str, Any]) -> list[dict[str, Any]]:
        if self.leads:
            return [self._receive(rank) for rank in range(1, self.size)]
        self._send(state, 0)
        return []

    def deal(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        if not self.leads:
            return self._receive(0)
        for rank in range(1, self.size):
            self._send(states[rank], rank)
        return states[0]

    def _send(self, state: dict[str, Any], rank: int) -> None:
        outline, tensors = storage.take_apart(state, "torch")
        tensors["$outline"] = np.frombuffer(outline.encode(), np.uint8)
        message = bytearray(safetensors.serialize(storage.specs_of(tensors)))
        with self._reaching():
            dist.send(torch.tensor([len(message)]), rank, self._control)
            dist.send(torch.frombuffer(message, dtype=torch.uint8), rank, self._control)

    def _receive(self, rank: int) -> dict[str, Any]:
        length = torch.tensor([0])
        with self._reaching():
            dist.recv(length, rank, self._control)
            message = torch.empty(int(length), dtype=torch.uint8)
            dist.recv(message, rank, self._control)
        tensors = safetensors.torch.load(message.numpy().tobytes())
        return storage.put_together(tensors["$outline"].numpy().tobytes().decode(), tensors)

    def _gather_rows(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        """gloo gathers only tensors of one size, so the lengths go first and rows are padded."""
        lengths = torch.empty(self.size, 1, dtype=torch.int64)
        with self._reaching():
            dist.all_gather(list(lengths), torch.tensor([len(array)]), group=self._control)
            padded = np.zeros((self.size + 1, int(lengths.max()), *array.shape[1:]), array.dtype)
            padded[-1, : len(array)] = array
            *received, sent = torch.from_numpy(padded)
            if sent.numel():
                dist.all_gather(received, sent, group=self._control)
        return [rows[: int(length)] for rows, length in zip(padded, lengths, strict=False)]

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = "has ended"
            if all(word in str(error).lower() for word in ("time", "out")):
                cause = f"did not answer within train.timeout, {self._timeout:g} s"
            raise WorkerLost(
                f"Worker {self.rank} of {self.size} lost touch with another, which {cause}. "
                "Run the same command again to continue from the last checkpoint."
            ) from error


class _Claims(Iterator[T]):
    """The pieces at the places that a counter gives. Unlike a generator, threads can share it."""

    def __init__(self, pieces: Sequence[T], next_place: Callable[[], int]) -> None:
        self._pieces = pieces
        self._next_place = next_place

    def __next__(self) -> T:
        place = self._next_place()
        if place >= len(self._pieces):
            raise StopIteration
        return self._pieces[place]


def _empty_message(shapes: list[Any]) -> tuple[NDArray[np.uint8], dict[str, NDArray[Any]]]:
    """Return a buffer of bytes, and a view of it for each name, dtype and shape.

    Arrays are sent and received in place there. safetensors would copy each several times.
    """
    sizes = [np.dtype(dtype).itemsize * math.prod(shape) for _, dtype, shape in shapes]
    starts = [0, *itertools.accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]
    message = np.zeros(starts.pop(), np.uint8)
    views = {
        name: np.ndarray(shape, dtype, message, start)
        for (name, dtype, shape), start in zip(shapes, starts, strict=True)
    }
    return message, views
