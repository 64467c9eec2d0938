"""The subspace search, after SEBOOST (Richardson et al., NeurIPS 2016).

The directions in which training has lately moved tend to stay useful, but the optimizer seldom goes
the best distance along each. There are only a few of them, so the best combination can be found
with a handful of gradients on one batch, however large the model.
"""

from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from subspan.optim.gradients import RowGradient
from subspan.outer.objective import Basis, Objective
from subspan.outer.region import Region
from subspan.outer.rules import Average, Round
from subspan.outer.solvers import Search
from subspan.runs.settings import Table
from subspan.runtime import clock


class Subspace(Average):
    """The step is Δ + Dα, where α minimises the loss on one batch.

    The columns of D are each worker's move, the latest outer steps, their momentum, and the way
    from each anchor. Dα is kept only if it lowers the loss on a second batch too.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        # The latest step comes first.
        self._history: deque[dict[str, RowGradient]] = deque(maxlen=self.settings.history)
        self._anchors: dict[int, dict[str, Tensor]] = {}  # by their period

    def step(self, ended: Round) -> tuple[Tensor, Table]:
        number, region, start, move, samples = ended
        moves = self.group.stack(move)  # sync
        began = clock.now()
        is_mean = self.settings.merge == "mean"
        step = moves.mean(0) if is_mean else self.merge(region, move.clone())  # sync

        directions = {f"worker {rank}": direction for rank, direction in enumerate(moves)}
        directions |= self._earlier(region)
        spans = region.spans.values() if self.settings.per_tensor else [slice(None)]
        basis = Basis(torch.stack(list(directions.values())), spans)
        for name, weights in self.weights.items():
            weights.copy_(start[name])
        origin = region.take(start).add_(step)
        objective = Objective(self.parameters, region, origin, basis, self.group)

        searched, unseen = samples(number, self.settings.batch_size)
        search = Search(
            partial(objective.loss_and_gradient, searched),
            partial(objective.curvature, searched),
            self.settings,
        )
        with torch.enable_grad():
            first, best = search.run(basis.size)  # sync
        check = [objective.loss(unseen, point.at) for point in (first, best)]  # sync
        accepted = check[1] < check[0]
        if accepted:
            step += basis.expand(best.at)

        self._remember(region, step, number)
        alphas = [[float(f"{alpha:.4g}") for alpha in row] for row in basis.coefficients(best.at).T]
        return step, {
            "alpha": dict(zip(directions, alphas, strict=True)),
            "search_loss": [first.loss, best.loss],
            "check_loss": check,
            "accepted": accepted,
            "search_seconds": clock.now() - began,
        }

    def _earlier(self, region: Region) -> dict[str, Tensor]:
        steps = {f"history {age}": step for age, step in enumerate(self._history, 1)}
        momentum = {"momentum": self._velocity} if self._velocity else {}
        ways = {f"anchor {period}": way for period, way in self._anchors.items()}
        return {name: region.take(tensors) for name, tensors in (steps | momentum | ways).items()}

    def _remember(self, region: Region, step: Tensor, number: int) -> None:
        self._history.appendleft(region.split(step))
        if self.settings.momentum:
            self.accelerate(region, step, self.settings.momentum)
        # The way from an anchor is the sum of the steps since it was set.
        for period in self.settings.anchors:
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
            return tensor.to(self.parameters[name].device, copy=True)

        super().load_state_dict(state)
        self._history.clear()
        for step in state["history"]:
            self._history.append(
                {n: RowGradient(placed(n, rows), placed(n, v)) for n, (rows, v) in step.items()}
            )
        self._anchors = {
            int(r): {n: placed(n, v) for n, v in way.items()} for r, way in state["anchors"].items()
        }
