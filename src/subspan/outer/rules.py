"""The outer rules that need no data. In the formulas, Δ is the mean of the workers' moves."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from subspan.cluster.group import Group
from subspan.outer.objective import Samples
from subspan.outer.region import Region, as_rows
from subspan.outer.settings import OuterSettings
from subspan.settings import Table


class Average:
    """The step is Δ: local SGD."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], settings: OuterSettings, group: Group) -> None:
        self.parameters, self.settings, self.group = parameters, settings, group
        self.weights = {name: as_rows(parameter) for name, parameter in parameters.items()}
        self._velocity: dict[str, Tensor] = {}

    def step(self, region: Region, start: Tensor, move: Tensor, number: int, samples: Samples) -> tuple[Tensor, Table]:
        """Return the step from `start` for round `number`, given this worker's move, and what to log of it."""
        return self.group.sum(move).div_(self.group.size), {}

    def accelerate(self, region: Region, step: Tensor, momentum: float) -> Tensor:
        """Set v = momentum·v + step and return it. Like a lazy optimizer's, v changes only in rows that moved."""
        for name in region.rows.keys() - self._velocity.keys():
            self._velocity[name] = torch.zeros_like(self.weights[name])
        velocity = region.take(self._velocity).mul_(momentum).add_(step)
        region.put(self._velocity, velocity)
        return velocity

    def state_dict(self) -> dict[str, Any]:
        """Return what the rule remembers of earlier rounds."""
        return {"velocity": dict(self._velocity)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self._velocity = {name: v.to(self.weights[name], copy=True) for name, v in state["velocity"].items()}


class Nesterov(Average):
    """v = μv + Δ, and the step is lr·(Δ + μv): DiLoCo (Douillard et al. 2023), or SNOO with one worker."""

    def step(self, region: Region, start: Tensor, move: Tensor, number: int, samples: Samples) -> tuple[Tensor, Table]:
        mean, _ = super().step(region, start, move, number, samples)
        momentum = 0.9 if self.settings.momentum is None else self.settings.momentum
        return mean.add_(self.accelerate(region, mean, momentum), alpha=momentum).mul_(self.settings.lr), {}
