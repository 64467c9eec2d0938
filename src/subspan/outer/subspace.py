"""The subspace search, after SEBOOST (Richardson et al., NeurIPS 2016).

The directions in which training has lately moved tend to stay useful, but the optimizer seldom goes
the best distance along each. There are only a few of them, so the best combination can be found
with a handful of gradients on one batch, however large the model.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from subspan.optim.gradients import RowGradient
from subspan.outer.allowance import Allowance
from subspan.outer.objective import Basis, Objective
from subspan.outer.region import Region
from subspan.outer.rules import Average, Round
from subspan.outer.solvers import minimise, work_of_search
from subspan.runs.settings import Table
from subspan.runtime import clock

_CARRY = 2  # over later rounds, the velocity repeats a correction at most this many times


class Subspace(Average):
    """The step is that of the `base` rule plus Dα, where α minimises the loss on one batch.

    The columns of D are the round's moves, the latest outer steps, their momentum, and the way
    from each anchor and each moving average. Dα is kept only if it lowers the loss on a second
    batch too.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        # The latest step comes first.
        self._history: deque[dict[str, RowGradient]] = deque(maxlen=self.settings.history)
        self._anchors: dict[int, dict[str, Tensor]] = {}  # by their period
        self._averages: list[dict[str, Tensor]] = [{} for _ in self.settings.averages]
        self._allowance = Allowance(self.settings.share)

    def step(self, ended: Round) -> tuple[Tensor, Table]:
        region = ended.region
        self._allowance.earn(ended.examples)
        spans = list(region.spans.values()) if self.settings.per_tensor else [slice(None)]
        cost = work_of_search(self.settings, len(spans) * self._count_directions())
        is_searched = self._allowance.covers(cost)
        step, moves = self._base_step(ended, is_searched)  # sync
        record: Table = {}
        if is_searched:
            correction, record = self._search(step, moves, spans, ended)  # sync
            self._allowance.spend(cost, record["accepted"])
            if record["accepted"]:
                step += correction
                self._steer(region, correction)
        self._remember(region, step, ended.number)
        return step, record

    def _base_step(self, ended: Round, is_searched: bool) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the `base` rule's step, and the moves that a search takes as directions."""
        if self.settings.base == "nesterov":
            move = self.merge(ended.region, ended.move)  # sync
            return self.nesterov(ended.region, move.clone()), {"move": move}
        if not is_searched:
            return self.merge(ended.region, ended.move), {}  # sync
        moves = self.group.stack(ended.move)  # sync
        is_mean = self.settings.merge == "mean"
        step = moves.mean(0) if is_mean else self.merge(ended.region, ended.move.clone())  # sync
        return step, {f"worker {rank}": move for rank, move in enumerate(moves)}

    def _count_directions(self) -> int:
        earlier = len(self._history) + len(self._anchors) + len(self._averages)
        if self.settings.base == "nesterov":
            return 2 + earlier
        return self.group.size + bool(self._velocity) + earlier

    def _steer(self, region: Region, correction: Tensor) -> None:
        """Add part of a correction to Nesterov's velocity, which would otherwise soon undo it."""
        if self.settings.base == "nesterov":
            share = _CARRY * (1 - self.momentum) / self.settings.lr
            self.accelerate(region, share * correction, 1)

    def _search(
        self, step: Tensor, moves: dict[str, Tensor], spans: list[slice], ended: Round
    ) -> tuple[Tensor, Table]:
        """Search from where a step leads. Return the correction, and what to log."""
        began = clock.now()
        region = ended.region
        directions = moves | self._earlier(region)
        basis = Basis(torch.stack(list(directions.values())), spans)
        for name, weights in self.weights.items():
            weights.copy_(ended.start[name])
        origin = region.take(ended.start).add_(step)
        objective = Objective(self.parameters, region, origin, basis, self.group)

        searched, unseen = ended.samples(ended.number, self.settings.batch_size)
        with torch.enable_grad():
            first, best = minimise(objective, searched, self.settings)  # sync
        check = [objective.loss(unseen, point.at) for point in (first, best)]  # sync
        alphas = [[float(f"{alpha:.4g}") for alpha in row] for row in basis.coefficients(best.at).T]
        return basis.expand(best.at), {
            "alpha": dict(zip(directions, alphas, strict=True)),
            "search_loss": [first.loss, best.loss],
            "check_loss": check,
            "accepted": check[1] < check[0],
            "search_seconds": clock.now() - began,
        }

    def _earlier(self, region: Region) -> dict[str, Tensor]:
        steps = {f"history {age}": step for age, step in enumerate(self._history, 1)}
        momentum = {"momentum": self._velocity} if self._velocity else {}
        ways = {f"anchor {period}": way for period, way in self._anchors.items()}
        spans = zip(self.settings.averages, self._averages, strict=True)
        ways |= {f"average {rounds:g}": way for rounds, way in spans}
        return {name: region.take(tensors) for name, tensors in (steps | momentum | ways).items()}

    def _remember(self, region: Region, step: Tensor, number: int) -> None:
        self._history.appendleft(region.split(step))
        if self.settings.momentum and self.settings.base == "average":
            self.accelerate(region, step, self.settings.momentum)
        # The average follows the weights by a share of the way to them, and what is left is kept.
        for rounds, way in zip(self.settings.averages, self._averages, strict=True):
            for name in region.rows.keys() - way.keys():
                way[name] = torch.zeros_like(self.weights[name])
            region.put(way, region.take(way).add_(step).mul_(1 - 1 / (rounds + 1)))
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
        added = {"averages": self._averages, "allowance": self._allowance.state_dict()}
        return super().state_dict() | {"history": history, "anchors": anchors, **added}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        def placed(name: str, tensor: Tensor) -> Tensor:
            return tensor.to(self.parameters[name].device, copy=True)

        super().load_state_dict(state)
        self._history.clear()
        for step in state["history"]:
            self._history.append(
                {n: RowGradient(placed(n, rows), placed(n, v)) for n, (rows, v) in step.items()}
            )
        self._averages = [{n: placed(n, v) for n, v in way.items()} for way in state["averages"]]
        self._allowance.load_state_dict(state["allowance"])
        self._anchors = {
            int(r): {n: placed(n, v) for n, v in way.items()} for r, way in state["anchors"].items()
        }
