"""Minimise a smooth function of a few coordinates, from zero, within a fixed number of evaluations.

A search can afford about ten, and workers must take the same path. torch's L-BFGS overruns its
limit within a line search, and the three methods differ only in their direction, so they are
written here round one line search. Formulas are from Nocedal and Wright, Numerical Optimization,
chapters 5 and 7.
"""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from subspan.outer.objective import Objective, Sample
from subspan.outer.settings import OuterSettings

log = logging.getLogger(__name__)
_FIRST_STEP = 0.1  # in units of the longest direction


class Point(NamedTuple):
    """A place that has been evaluated."""

    at: Tensor
    loss: float
    gradient: Tensor


def minimise(objective: Objective, sample: Sample, settings: OuterSettings) -> tuple[Point, Point]:
    """Return the start, and the lowest point that the solver finds. This is a collective call."""
    if settings.solver == "gauss_newton":
        if found := _gauss_newton(objective, sample, settings.damping):  # sync
            return found
        _warn_of_flatness()
        settings = settings.model_copy(update={"solver": "lbfgs"})
    functions = partial(objective.loss_and_gradient, sample), partial(objective.curvature, sample)
    return Search(*functions, settings).run(objective.basis.size)  # sync


def work_of_search(settings: OuterSettings, coefficients: int) -> float:
    """Return a search's work, in gradients of one example. A forward pass is a third of one."""
    passes = {"gauss_newton": coefficients + 2, "natural_gradient": 6 * settings.evaluations}
    checks = 2
    return (
        settings.batch_size * (passes.get(settings.solver, 3 * settings.evaluations) + checks) / 3
    )


@cache
def _warn_of_flatness() -> None:
    log.warning(
        "gauss_newton finds no curvature in the loss, as with L1, with NLL or with a loss that the "
        "model computes. L-BFGS searches in its place; outer.solver=lbfgs would spare the attempts."
    )


def _gauss_newton(
    objective: Objective, sample: Sample, damping: float
) -> tuple[Point, Point] | None:
    """Solve (G + λI)α = −g once, or return None if G says nothing.

    On a squared error of a linear model, that is the minimum.
    """
    loss, gradient, curvature = objective.quadratic(sample)  # sync
    start = Point(torch.zeros_like(gradient), loss, gradient)
    if not (curvature.isfinite().all() and curvature.trace() > 0):
        return None if gradient.any() else (start, start)
    ridge = (damping + 1e-9) * curvature.diagonal().mean() * torch.eye(len(gradient))
    step = -torch.linalg.solve(curvature + ridge, gradient)
    for at in (step, step / 3, step / 9):  # far from a minimum, the whole step overshoots
        there = Point(at, objective.loss(sample, at), gradient + curvature @ at)  # sync
        if there.loss < loss:
            return start, there
    return start, start


class _Done(Exception):
    """The evaluations are spent, or no lower point can be found."""


@dataclass
class Search:
    """One minimisation of `function`, which returns the loss and its gradient at a point.

    `curvature(at, v)` returns the product of v with the curvature matrix at that point.
    """

    function: Callable[[Tensor], tuple[float, Tensor]]
    curvature: Callable[[Tensor, Tensor], Tensor]
    settings: OuterSettings

    def run(self, size: int) -> tuple[Point, Point]:
        """Search over that many coordinates. Return the starting point and the lowest one found."""
        self._left = self.settings.evaluations - 1
        zero = torch.zeros(size, dtype=torch.float64)
        self._best = start = Point(zero, *self.function(zero))
        solvers = {
            "lbfgs": self._lbfgs,
            "cg": self._conjugate_gradients,
            "natural_gradient": self._natural_gradient,
        }
        with suppress(_Done):
            solvers[self.settings.solver](start)
        return start, self._best

    def _lbfgs(self, here: Point) -> None:
        pairs: list[tuple[Tensor, Tensor]] = []  # of a step, and the gradient's change over it
        direction = _downhill(here)
        while True:
            there = self._line_search(here, direction, flatness=0.9)
            step = there.at - here.at
            change = there.gradient - here.gradient
            if step @ change > 0:
                pairs = [*pairs[-31:], (step, change)]
            here = there
            direction = (
                -_inverse_hessian_times(there.gradient, pairs) if pairs else _downhill(there)
            )

    def _conjugate_gradients(self, here: Point) -> None:
        """Polak-Ribière, restarted where that would not lead down."""
        direction = -here.gradient
        scale = _FIRST_STEP / here.gradient.norm()
        while True:
            there = self._line_search(here, scale * direction, flatness=0.1)
            beta = (
                there.gradient @ (there.gradient - here.gradient) / (here.gradient @ here.gradient)
            )
            direction = beta.clamp(min=0) * direction - there.gradient
            if direction @ there.gradient >= 0:
                direction = -there.gradient
            scale = here.gradient @ (there.at - here.at) / (there.gradient @ direction)
            here = there

    def _natural_gradient(self, here: Point) -> None:
        while True:
            here = self._line_search(here, self._natural_direction(here), flatness=0.9)

    def _natural_direction(self, here: Point) -> Tensor:
        """Solve (G + λI)d = −g by conjugate gradients. Two evaluations are left for the step."""
        solution = torch.zeros_like(here.at)
        residual = -here.gradient
        damping = None
        direction = residual
        while self._left > 2 and residual.norm() > 1e-6 * here.gradient.norm():
            self._left -= 1
            product = self.curvature(here.at, direction)
            if damping is None:
                damping = self.settings.damping * (direction @ product) / (direction @ direction)
            product = product + damping * direction
            if not direction @ product > 0:
                break
            length = (residual @ residual) / (direction @ product)
            solution = solution + length * direction
            before = residual
            residual = residual - length * product
            direction = residual + (residual @ residual) / (before @ before) * direction
        return solution if solution.any() else _downhill(here)

    def _line_search(self, here: Point, direction: Tensor, flatness: float) -> Point:
        """Return a lower point, at best one where the slope is down to `flatness` of the first.

        Each trial after the first is where a straight line through two slopes meets zero, which is
        exact on a quadratic.
        """
        first = float(here.gradient @ direction)
        if not first < 0:
            raise _Done
        best = here
        step = 1.0
        low = (0.0, first)  # a step and its slope, like `high`; the minimum lies between them
        high = None
        for _ in range(10):
            there = self._evaluate(here.at + step * direction)
            slope = float(there.gradient @ direction)
            is_lower = there.loss < best.loss
            if is_lower and abs(slope) <= -flatness * first:
                return there
            if is_lower:
                best = there
            if is_lower and slope < 0:
                low = (step, slope)
            else:
                high = (step, slope)
            if high is None:
                step *= min(first / (first - slope), 10) if slope > first else 10
            else:
                share = low[1] / (low[1] - high[1]) if 0 < high[1] < math.inf else 0.25
                step = low[0] + max(share, 0.01) * (high[0] - low[0])
        if best is here:
            raise _Done
        return best

    def _evaluate(self, at: Tensor) -> Point:
        if not self._left:
            raise _Done
        self._left -= 1
        point = Point(at, *self.function(at))
        if point.loss < self._best.loss:
            self._best = point
        return point


def _downhill(point: Point) -> Tensor:
    direction: Tensor = -_FIRST_STEP * point.gradient / point.gradient.norm()
    return direction


def _inverse_hessian_times(vector: Tensor, pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion."""
    weights = []
    for step, change in reversed(pairs):
        weights.append(step @ vector / (step @ change))
        vector = vector - weights[-1] * change
    step, change = pairs[-1]
    vector = vector * (step @ change) / (change @ change)
    for (step, change), weight in zip(pairs, reversed(weights), strict=True):
        vector = vector + (weight - change @ vector / (step @ change)) * step
    return vector
