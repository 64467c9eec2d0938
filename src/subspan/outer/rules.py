"""The outer rules that need no data. In the formulas, Δ is the workers' moves, merged."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from subspan.cluster.group import Group
from subspan.outer.objective import Samples
from subspan.outer.region import Region, as_rows
from subspan.outer.settings import OuterSettings
from subspan.runs.settings import Table


class Round(NamedTuple):
    """What an outer rule is told of a round whose steps have been taken."""

    number: int
    region: Region
    start: Mapping[str, Tensor]
    """The weights from which every worker began."""
    move: Tensor
    """How far this worker has come from there, as a vector over the region."""
    samples: Samples
    examples: int
    """That all workers have stepped on in the round. Only counted for `outer.share`."""


@dataclass
class Average:
    """The step is Δ: local SGD."""

    parameters: Mapping[str, nn.Parameter]
    settings: OuterSettings
    group: Group

    def __post_init__(self) -> None:
        self._velocity: dict[str, Tensor] = {}

    def step(self, ended: Round) -> tuple[Tensor, Table]:
        """Return the step to take from the round's start, and what to log of it.

        The model's weights hold nothing of use when this is called, and may be left anywhere.
        """
        return self.merge(ended.region, ended.move), {}  # sync

    @property
    def weights(self) -> dict[str, Tensor]:
        """The parameters' numbers, looked up afresh since a model may give them new memory."""
        return {name: as_rows(parameter) for name, parameter in self.parameters.items()}

    @property
    def momentum(self) -> float:
        """Nesterov's μ."""
        return 0.9 if self.settings.momentum is None else self.settings.momentum

    def merge(self, region: Region, move: Tensor) -> Tensor:
        """Return Δ, given this worker's move, which is overwritten.

        Workers that split an epoch each learn a part of what a rare entity needs, and all of what a
        relation needs. So a mean starves the one, and a sum overshoots the other. `adaptive` scales
        each row's sum S by Σ|move|² / |S|², at most 1, after Adasum (Maleki et al. 2021).
        """
        if self.settings.merge == "mean":
            return self.group.sum(move).div_(self.group.size)  # sync
        apart = self.group.sum(region.squares(move))  # sync
        total = self.group.sum(move)  # sync
        factors = (apart / region.squares(total)).nan_to_num_(1).clamp_(max=1)
        parts = [values.view(len(rows), -1) for rows, values in region.split(total).values()]
        for part, row_factors in zip(parts, factors.split(list(map(len, parts))), strict=True):
            part.mul_(row_factors[:, None])
        return total

    def accelerate(self, region: Region, step: Tensor, momentum: float) -> Tensor:
        """Set v = momentum·v + step and return it. As in a lazy optimizer, other rows stay put."""
        for name in region.rows.keys() - self._velocity.keys():
            self._velocity[name] = torch.zeros_like(self.weights[name])
        velocity = region.take(self._velocity).mul_(momentum).add_(step)
        region.put(self._velocity, velocity)
        return velocity

    def nesterov(self, region: Region, delta: Tensor) -> Tensor:
        """Return Nesterov's step for Δ, which is overwritten."""
        velocity = self.accelerate(region, delta, self.momentum)
        return delta.add_(velocity, alpha=self.momentum).mul_(self.settings.lr)

    def state_dict(self) -> dict[str, Any]:
        """Return what the rule remembers of earlier rounds."""
        return {"velocity": dict(self._velocity)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self._velocity = {
            name: v.to(self.weights[name], copy=True) for name, v in state["velocity"].items()
        }


class Nesterov(Average):
    """Nesterov momentum on Δ: v = μv + Δ, and the step is lr·(Δ + μv).

    This is DiLoCo (Douillard et al. 2023), or with one worker SNOO.
    """

    def step(self, ended: Round) -> tuple[Tensor, Table]:
        return self.nesterov(ended.region, self.merge(ended.region, ended.move)), {}  # sync
