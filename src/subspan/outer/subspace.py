"""SEBOOST (Richardson et al., NeurIPS 2016): search the span of recent moves for a better point."""

from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from subspan.cluster.group import Group
from subspan.optim.gradients import RowGradient
from subspan.outer.objective import Basis, Objective, Samples
from subspan.outer.region import Region
from subspan.outer.rules import Average
from subspan.outer.settings import OuterSettings
from subspan.outer.solvers import Search
from subspan.runs.settings import Table
from subspan.runtime import clock


class Subspace(Average):
    """The step is Δ + Dα, where α minimises the loss on one batch. Dα is kept only if a second batch gains too.

    The columns of D are each worker's move, the latest outer steps, their momentum, and the way from each anchor.
    """

    def __init__(
        self, parameters: Mapping[str, nn.Parameter], settings: OuterSettings, group: Group
    ) -> None:
        super().__init__(parameters, settings, group)
        self._history: deque[dict[str, RowGradient]] = deque(
            maxlen=settings.history
        )  # the latest first
        self._anchors: dict[int, dict[str, Tensor]] = {}  # by their period

    def step(
        self,
        region: Region,
        start: Mapping[str, Tensor],
        move: Tensor,
        number: int,
        samples: Samples,
    ) -> tuple[Tensor, Table]:
        moves = self.group.stack(move)
        began = clock.now()
        step = moves.mean(0) if self.settings.merge == "mean" else self.merge(region, move.clone())
        directions = {f"worker {rank}": own for rank, own in enumerate(moves)} | self._earlier(
            region
        )
        spans = region.spans if self.settings.per_tensor else {"": slice(None)}
        basis = Basis(torch.stack(list(directions.values())), spans.values())
        for name, weights in self.weights.items():
            weights.copy_(start[name])
        objective = Objective(
            self.parameters, region, region.take(start).add_(step), basis, self.group
        )
        searched, unseen = samples(number, self.settings.batch_size)
        with torch.enable_grad():
            functions = (
                partial(objective.loss_and_gradient, searched),
                partial(objective.curvature, searched),
            )
            first, best = Search(*functions, self.settings).run(basis.size)
        check = [objective.loss(unseen, point.at) for point in (first, best)]
        if accepted := check[1] < check[0]:
            step += basis.expand(best.at)
        self._remember(region, step, number)
        alphas = [[float(f"{alpha:.4g}") for alpha in own] for own in basis.coefficients(best.at).T]
        return step, {
            "alpha": dict(zip(directions, alphas, strict=True)),
            "search_loss": [first.loss, best.loss],
            "check_loss": check,
            "accepted": accepted,
            "search_seconds": clock.now() - began,
        }

    def _earlier(self, region: Region) -> dict[str, Tensor]:
        directions = {
            f"history {age}": region.take(step) for age, step in enumerate(self._history, 1)
        }
        if self._velocity:
            directions["momentum"] = region.take(self._velocity)
        return directions | {
            f"anchor {period}": region.take(way) for period, way in self._anchors.items()
        }

    def _remember(self, region: Region, step: Tensor, number: int) -> None:
        self._history.appendleft(region.split(step))
        if self.settings.momentum:
            self.accelerate(region, step, self.settings.momentum)
        for period in (
            self.settings.anchors
        ):  # the way from an anchor is the sum of the steps since it was set
            if number % period == 0:
                self._anchors[period] = {
                    name: torch.zeros_like(weights) for name, weights in self.weights.items()
                }
            region.put(self._anchors[period], region.take(self._anchors[period]).add_(step))

    def state_dict(self) -> dict[str, Any]:
        anchors = {str(period): way for period, way in self._anchors.items()}
        history = [{name: list(rows) for name, rows in step.items()} for step in self._history]
        return super().state_dict() | {"history": history, "anchors": anchors}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        def placed(name: str, tensor: Tensor) -> Tensor:
            return tensor.to(self.weights[name].device, copy=True)

        super().load_state_dict(state)
        self._history.clear()
        for step in state["history"]:
            self._history.append(
                {n: RowGradient(placed(n, rows), placed(n, v)) for n, (rows, v) in step.items()}
            )
        self._anchors = {
            int(r): {n: placed(n, v) for n, v in way.items()} for r, way in state["anchors"].items()
        }
