"""What happens to gradients before the rule sees them. The order of the stages is fixed."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from subspan.optim.gradients import Gradient, Gradients, RowGradient
from subspan.runs.settings import Section
from subspan.runtime import seeds

_HUGE = 1e15


class GradientSettings(Section):
    """The gradient pipeline, in the order that its stages run. Each is off by default."""

    accumulate: int = Field(1, ge=1)
    """Update once every this many batches, with the mean of their gradients."""
    replace_nonfinite: bool = False
    """Replace NaN by 0 and ±inf by ±1e15."""
    noise: float = Field(0, ge=0)
    """Add Gaussian noise of this deviation."""
    clip_value: float | None = Field(None, gt=0)
    """Clip each number to ± this."""
    clip_norm: float | None = Field(None, gt=0)
    """Scale all gradients down together until their Euclidean norm is at most this."""


class Pipeline:
    """Runs the stages. A row-sparse gradient is summed by row first, and stays sparse."""

    def __init__(self, settings: GradientSettings, seed: int) -> None:
        self.settings = settings
        self.seed = seed
        self.is_idle = settings == GradientSettings()
        self._sums: Gradients = {}
        self._batches = 0

    def process(self, gradients: Gradients, update: int) -> Gradients | None:
        """Return the gradients for that update, or None while batches are being accumulated."""
        if self.is_idle:
            return gradients
        settings = self.settings
        for name, gradient in gradients.items():
            self._sums[name] = _add(self._sums.get(name), gradient)
        self._batches += 1
        if self._batches < settings.accumulate:
            return None
        result = self._sums
        self.discard()
        for name, gradient in result.items():
            values = _values(gradient)
            if settings.accumulate > 1:
                values.div_(settings.accumulate)
            if settings.replace_nonfinite:
                huge = min(_HUGE, torch.finfo(values.dtype).max)
                values.nan_to_num_(0, huge, -huge)
            if settings.noise:
                generator = seeds.generator(
                    self.seed, f"noise {name}", update, device=values.device
                )
                values.add_(
                    torch.empty_like(values).normal_(0, settings.noise, generator=generator)
                )
            if settings.clip_value:
                values.clamp_(-settings.clip_value, settings.clip_value)
        if settings.clip_norm:
            _clip_norm([_values(gradient) for gradient in result.values()], settings.clip_norm)
        return result

    def discard(self) -> None:
        """Forget the gradients that have been accumulated."""
        self._sums = {}
        self._batches = 0

    def state_dict(self) -> dict[str, Any]:
        """Return the gradients accumulated so far."""
        sums = {
            name: list(g) if isinstance(g, RowGradient) else g for name, g in self._sums.items()
        }
        return {"sums": sums, "batches": self._batches}

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device) -> None:
        """Restore what `state_dict` returned."""
        self._batches = state["batches"]
        self._sums = {
            name: RowGradient(*(part.to(device) for part in g))
            if isinstance(g, list)
            else g.to(device)
            for name, g in state["sums"].items()
        }


def norm(gradients: Gradients) -> float:
    """Return the Euclidean norm of all gradients together."""
    return _norm(g.summed().values if isinstance(g, RowGradient) else g for g in gradients.values())


def norm_on_device(gradients: Gradients) -> Tensor:
    """Like `norm`, but without waiting for the gradients' device, where the result stays."""
    tables = (g.padded_sums() if isinstance(g, RowGradient) else g for g in gradients.values())
    norms = [torch.linalg.vector_norm(table, dtype=torch.float64) for table in tables]
    total: Tensor = torch.linalg.vector_norm(torch.stack(norms))
    return total


def _clip_norm(tensors: list[Tensor], limit: float) -> None:
    size = _norm(tensors)
    if size > limit:
        root = (limit / size) ** 0.5  # applied twice, since the whole factor can underflow
        for tensor in tensors:
            tensor.mul_(root).mul_(root)


def _norm(tensors: Iterable[Tensor]) -> float:
    total = 0.0
    for tensor in tensors:
        size = float(torch.linalg.vector_norm(tensor))
        if size == math.inf:  # perhaps only the squares overflowed
            largest = float(tensor.abs().max())
            if largest < size:
                size = largest * float(torch.linalg.vector_norm((tensor / largest).float()))
        total = math.hypot(total, size)
    return total


def _values(gradient: Gradient) -> Tensor:
    values = gradient.values if isinstance(gradient, RowGradient) else gradient
    return torch.view_as_real(values) if values.is_complex() else values


def _add(total: Gradient | None, gradient: Gradient) -> Gradient:
    """Return a sum that the pipeline owns, and so may change in place."""
    if total is None:
        return gradient.summed() if isinstance(gradient, RowGradient) else gradient.clone()
    if isinstance(total, RowGradient):
        if isinstance(gradient, RowGradient):
            return RowGradient(*map(torch.cat, zip(total, gradient, strict=True))).summed()
        total = total.dense(gradient)
    return total.add_(gradient.dense(total) if isinstance(gradient, RowGradient) else gradient)
