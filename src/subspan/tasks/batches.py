"""Batches: tensors, or tuples and dicts of them, whose values may also be lists."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

Batch = Any


def map_tensors(function: Callable[[Tensor], Tensor], batch: Batch) -> Batch:
    """Apply `function` to every tensor of a batch. NumPy arrays of numbers become tensors first."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "biufc":
        tensor = torch.from_numpy(np.require(batch, requirements=["C", "W"]))
        return function(
            tensor.to(torch.get_default_dtype()) if batch.dtype == np.float64 else tensor
        )
    if isinstance(batch, Mapping):
        return {key: map_tensors(function, value) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        values = [map_tensors(function, value) for value in batch]
        return type(batch)(*values) if hasattr(batch, "_fields") else type(batch)(values)
    return batch


def leaves(batch: Batch, name: str = "batch") -> Iterator[tuple[str, Any]]:
    """Yield each value of a batch with its path. A list that holds no tensors or tables is one value."""
    if isinstance(batch, Mapping):
        for key, value in batch.items():
            yield from leaves(value, f"{name}[{key!r}]")
    elif isinstance(batch, tuple | list) and any(
        isinstance(v, Tensor | Mapping | tuple | list) for v in batch
    ):
        for i, value in enumerate(batch):
            yield from leaves(value, f"{name}[{i}]")
    else:
        yield name, batch


def size_of(batch: Batch) -> int:
    """Return the number of examples in a batch, going by its first tensor or list."""
    if isinstance(batch, Mapping):
        batch = tuple(batch.values())
    if (
        isinstance(batch, tuple | list)
        and batch
        and isinstance(batch[0], Tensor | Mapping | tuple | list)
    ):
        return len(batch[0]) if isinstance(batch[0], list) else size_of(batch[0])
    return len(batch) if isinstance(batch, tuple | list) or getattr(batch, "shape", None) else 1


def describe(batch: Batch) -> str:
    """Return a line for each value of a batch, with its shape and type."""
    lines = []
    for name, value in leaves(batch):
        if isinstance(value, Tensor):
            lines.append(f"{name}: shape {list(value.shape)}, {value.dtype}, {value.device}")
        else:
            lines.append(
                f"{name}: {type(value).__name__}"
                + (f" of {len(value)}" if isinstance(value, list | tuple) else "")
            )
    return "\n".join(lines)
