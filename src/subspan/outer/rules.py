"""The outer rules that need no data. In the formulas, Δ is the workers' moves, merged."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from subspan.cluster.group import Group
from subspan.outer.objective import Samples
from subspan.outer.region import Region, as_rows
from subspan.outer.settings import OuterSettings
from subspan.runs.settings import Table


class Average:
    """The step is Δ: local SGD."""

    def __init__(
        self, parameters: Mapping[str, nn.Parameter], settings: OuterSettings, group: Group
    ) -> None:
        self.parameters = parameters
        self.settings = settings
        self.group = group
        self._velocity: dict[str, Tensor] = {}

    def step(
        self,
        region: Region,
        start: Mapping[str, Tensor],
        move: Tensor,
        number: int,
        samples: Samples,
    ) -> tuple[Tensor, Table]:
        """Return the step from `start` for round `number`, given this worker's move, and what to log of it.

        The model's weights hold nothing of use when this is called, and may be left anywhere.
        """
        return self.merge(region, move), {}

    @property
    def weights(self) -> dict[str, Tensor]:
        """The parameters' numbers. They are looked up each time, since a model may give a parameter new memory."""
        return {name: as_rows(parameter) for name, parameter in self.parameters.items()}

    def merge(self, region: Region, move: Tensor) -> Tensor:
        """Return Δ, given this worker's move, which is overwritten.

        Workers that share an epoch each learn a part of what a rare entity needs, and all of what a relation needs.
        So a mean starves the one, and a sum overshoots the other. `adaptive` scales each row's sum S by
        Σ|move|² / |S|², at most 1, after Adasum (Maleki et al. 2021).
        """
        if self.settings.merge == "mean":
            return self.group.sum(move).div_(self.group.size)
        apart = self.group.sum(region.squares(move))
        total = self.group.sum(move)
        factors = (apart / region.squares(total)).nan_to_num_(1).clamp_(max=1)
        for (_, rows), own in zip(
            region.split(total).values(), factors.split(region.counts), strict=True
        ):
            rows.view(len(own), -1).mul_(own[:, None])
        return total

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
        self._velocity = {
            name: v.to(self.weights[name], copy=True) for name, v in state["velocity"].items()
        }


class Nesterov(Average):
    """v = μv + Δ, and the step is lr·(Δ + μv): DiLoCo (Douillard et al. 2023), or SNOO with one worker."""

    def step(
        self,
        region: Region,
        start: Mapping[str, Tensor],
        move: Tensor,
        number: int,
        samples: Samples,
    ) -> tuple[Tensor, Table]:
        mean = self.merge(region, move)
        momentum = 0.9 if self.settings.momentum is None else self.settings.momentum
        return mean.add_(self.accelerate(region, mean, momentum), alpha=momentum).mul_(
            self.settings.lr
        ), {}
