"""The loss on a fixed batch, as a function of a few coordinates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from subspan.cluster.group import Group
from subspan.optim.gradients import Gradient, from_torch
from subspan.outer.region import Region, as_rows
from subspan.runtime.errors import InputError


class Probe(NamedTuple):
    """One forward pass, with dropout off and batch statistics frozen."""

    loss: Tensor
    """The mean over `examples`."""
    examples: int
    outputs: Sequence[Tensor]
    """What the model gave, of which the loss is a convex function. Natural gradient needs them."""


Sample = Sequence[Callable[[], Probe]]
"""This worker's part of a fixed batch. Each call must give the same at the same weights."""
Samples = Callable[[int, int], tuple[Sample, Sample]]
"""From a round's number and a size to two samples that share no example: to search on, and to check on."""


class Basis:
    """Coordinates for the span of `directions` [k, n], separately within each of `spans`.

    Successive moves point much the same way, which would leave a solver in a narrow valley. So the axes are the
    eigenvectors of the directions' Gram matrix, less those that add nothing, and stretched half the way to equal
    length. Stretched all the way, the shortest are mostly noise, and a short search does worse.
    """

    def __init__(self, directions: Tensor, spans: Iterable[slice]) -> None:
        self._parts = [directions[:, span] for span in spans]
        self._axes = [_axes((part @ part.T).cpu().double()) for part in self._parts]
        self.size = len(directions) * len(self._parts)

    def coefficients(self, point: Tensor) -> Tensor:
        """Return α [span, direction]."""
        return torch.stack(
            [
                axes @ own
                for axes, own in zip(self._axes, point.view(len(self._axes), -1), strict=True)
            ]
        )

    def expand(self, point: Tensor) -> Tensor:
        """Return Dα."""
        alphas = self.coefficients(point).to(self._parts[0])
        return torch.cat([alpha @ part for alpha, part in zip(alphas, self._parts, strict=True)])

    def project(self, gradient: Tensor) -> Tensor:
        """Turn a gradient of the weights into one of the coordinates."""
        pieces = gradient.split([part.shape[1] for part in self._parts])
        slopes = (
            torch.stack([part @ piece for part, piece in zip(self._parts, pieces, strict=True)])
            .cpu()
            .double()
        )
        return torch.cat([slope @ axes for slope, axes in zip(slopes, self._axes, strict=True)])


def _axes(gram: Tensor) -> Tensor:
    if not gram.isfinite().all():
        return torch.zeros_like(gram)
    squares, vectors = torch.linalg.eigh(gram)
    axes: Tensor = vectors * torch.where(
        squares > 1e-6 * squares[-1], (squares[-1] / squares) ** 0.25, 0
    )
    return axes


class Objective:
    """The mean loss of all workers' samples at `origin` + Dα. It leaves the weights wherever it last looked."""

    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        region: Region,
        origin: Tensor,
        basis: Basis,
        group: Group,
    ) -> None:
        self._parameters = {
            name: parameters[name] for name in region.rows if parameters[name].requires_grad
        }
        self._weights = {name: as_rows(parameters[name]) for name in region.rows}
        self._region = region
        self._origin = origin
        self._basis = basis
        self._group = group

    def loss(self, sample: Sample, point: Tensor) -> float:
        """Return the loss."""
        self._go_to(point)
        with torch.no_grad():
            return float(
                self._mean(sample, lambda run: (probe := run(), probe.loss.cpu().double()[None]), 1)
            )

    def loss_and_gradient(self, sample: Sample, point: Tensor) -> tuple[float, Tensor]:
        """Return the loss, and its gradient in the coordinates."""

        def measure(run: Callable[[], Probe]) -> tuple[Probe, Tensor]:
            probe = run()
            gradient = self._pull_back([probe.loss], [torch.ones_like(probe.loss)])
            return probe, torch.cat([probe.loss.detach().cpu().double()[None], gradient])

        self._go_to(point)
        both = self._mean(sample, measure, 1 + len(point))
        return float(both[0]), both[1:]

    def curvature(self, sample: Sample, point: Tensor, vector: Tensor) -> Tensor:
        """Return JᵀHJ·vector, where J is the Jacobian of the outputs and H the loss's Hessian in them.

        That is the Gauss-Newton matrix, and for cross-entropy the Fisher matrix too. J·vector is a central
        difference, since torch's forward mode lacks many operations, sparse embeddings among them.
        """
        nudge = torch.finfo(self._origin.dtype).eps ** (1 / 3) / float(vector.norm())

        def measure(run: Callable[[], Probe]) -> tuple[Probe, Tensor]:
            sides = []
            for sign in (1, -1):
                self._go_to(point + sign * nudge * vector)
                with torch.no_grad():
                    sides.append([output.clone() for output in run().outputs])
            self._go_to(point)
            probe = run()
            pairs = [
                (z, (a - b) / (2 * nudge))
                for z, a, b in zip(probe.outputs, *sides, strict=True)
                if z.grad_fn
            ]
            if not pairs:
                raise InputError(
                    "natural_gradient needs a loss that calls model(...). Choose another outer.solver."
                )
            outputs, changes = zip(*pairs, strict=True)
            slopes = torch.autograd.grad(
                probe.loss, outputs, create_graph=True, materialize_grads=True
            )
            rise = torch.stack(
                [(slope * change).sum() for slope, change in zip(slopes, changes, strict=True)]
            ).sum()
            if not rise.requires_grad:  # the loss is linear in the outputs
                return probe, torch.zeros_like(point)
            bends = torch.autograd.grad(rise, outputs, retain_graph=True, materialize_grads=True)
            return probe, self._pull_back(outputs, bends)

        return self._mean(sample, measure, len(point))

    def _go_to(self, point: Tensor) -> None:
        self._region.put(self._weights, self._basis.expand(point).add_(self._origin))

    def _pull_back(self, outputs: Sequence[Tensor], slopes: Sequence[Tensor]) -> Tensor:
        found = torch.autograd.grad(
            outputs, list(self._parameters.values()), slopes, allow_unused=True
        )
        gradients: dict[str, Gradient] = {
            name: from_torch(g) if g.is_sparse else as_rows(g)
            for name, g in zip(self._parameters, found, strict=True)
            if g is not None
        }
        return self._basis.project(self._region.take(gradients))

    def _mean(
        self,
        sample: Sample,
        measure: Callable[[Callable[[], Probe]], tuple[Probe, Tensor]],
        size: int,
    ) -> Tensor:
        total = torch.zeros(size + 1, dtype=torch.float64)
        for run in sample:
            probe, values = measure(run)
            total += probe.examples * torch.cat([values, values.new_ones(1)])
        total = self._group.sum(total)
        return total[:-1] / total[-1]
