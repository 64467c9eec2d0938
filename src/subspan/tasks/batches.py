"""Batches: tensors, or tuples and dicts of them, whose values may also be lists."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

Batch = Any
TARGET_KEYS = ("target", "targets", "label", "labels", "y")
_NESTED = (Tensor, Mapping, tuple, list)


def map_tensors(function: Callable[[Tensor], Tensor], batch: Batch) -> Batch:
    """Apply `function` to every tensor of a batch. NumPy arrays of numbers become tensors first."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "biufc":
        tensor = torch.from_numpy(np.require(batch, requirements=["C", "W"]))
        if batch.dtype == np.float64:
            tensor = tensor.to(torch.get_default_dtype())
        return function(tensor)
    if isinstance(batch, Mapping):
        return {key: map_tensors(function, value) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        values = [map_tensors(function, value) for value in batch]
        return type(batch)(*values) if hasattr(batch, "_fields") else type(batch)(values)
    return batch


def as_tensors(batch: Batch) -> Batch:
    """Return a batch with tensors in place of its NumPy arrays of numbers."""
    return map_tensors(lambda tensor: tensor, batch)


def leaves(batch: Batch, name: str = "batch") -> Iterator[tuple[str, Any]]:
    """Yield each value of a batch with its path. A list of plain values counts as one value."""
    if isinstance(batch, Mapping):
        for key, value in batch.items():
            yield from leaves(value, f"{name}[{key!r}]")
    elif isinstance(batch, tuple | list) and any(isinstance(value, _NESTED) for value in batch):
        for i, value in enumerate(batch):
            yield from leaves(value, f"{name}[{i}]")
    else:
        yield name, batch


def size_of(batch: Batch) -> int:
    """Return the number of examples in a batch, going by a tuple's first tensor or list.

    A dict goes by its target, or else by the commonest length, so its keys' order does not matter.
    """
    if isinstance(batch, Mapping):
        sized = {key: value for key, value in batch.items() if _has_length(value)}
        values = [sized[key] for key in TARGET_KEYS if key in sized][:1] or list(sized.values())
        sizes = [size_of((value,)) for value in values]
        # Among lengths that are as common, inputs have more axes than something like class weights.
        odds = [
            (sizes.count(n), getattr(v, "ndim", 1), n) for n, v in zip(sizes, values, strict=True)
        ]
        return max(odds)[-1] if odds else 1
    if not isinstance(batch, tuple | list):
        return len(batch) if getattr(batch, "shape", None) else 1
    if batch and isinstance(batch[0], _NESTED):
        return len(batch[0]) if isinstance(batch[0], list) else size_of(batch[0])
    return len(batch)


def _has_length(value: Any) -> bool:
    return bool(value.ndim if isinstance(value, Tensor) else isinstance(value, _NESTED) and value)


def describe(batch: Batch) -> str:
    """Return a line for each value of a batch, with its shape and type."""
    lines = []
    for name, value in leaves(batch):
        if isinstance(value, Tensor):
            lines.append(f"{name}: shape {list(value.shape)}, {value.dtype}, {value.device}")
        else:
            length = f" of {len(value)}" if isinstance(value, list | tuple) else ""
            lines.append(f"{name}: {type(value).__name__}{length}")
    return "\n".join(lines)
