"""The loss on a fixed batch, as a function of a few coordinates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import grad

from subspan.cluster.group import Group
from subspan.optim.gradients import from_torch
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
"""Draws two disjoint samples, to search on and to check on, given a round's number and a size."""
_NUDGE = 0.02  # of an axis: far enough for float32, and near enough to be straight
_Measured = tuple[int, Tensor]  # a batch's number of examples, and a mean over them


class Basis:
    """Coordinates for the span of `directions` [k, n], separately within each of `spans`.

    Successive moves point much the same way, which would leave a solver in a narrow valley. So the
    axes are the eigenvectors of the directions' Gram matrix, less those that add nothing, stretched
    half the way to equal length. Stretched all the way, the shortest are mostly noise, and a short
    search does worse.
    """

    def __init__(self, directions: Tensor, spans: Iterable[slice]) -> None:
        self._parts = [directions[:, span] for span in spans]
        self._axes = [_axes((part @ part.T).cpu().double()) for part in self._parts]
        self.size = len(directions) * len(self._parts)

    def coefficients(self, point: Tensor) -> Tensor:
        """Return α [span, direction]."""
        pieces = point.view(len(self._axes), -1)
        return torch.stack([axes @ piece for axes, piece in zip(self._axes, pieces, strict=True)])

    def expand(self, point: Tensor) -> Tensor:
        """Return Dα."""
        alphas = self.coefficients(point).to(self._parts[0])
        return torch.cat([alpha @ part for alpha, part in zip(alphas, self._parts, strict=True)])

    def project(self, gradient: Tensor) -> Tensor:
        """Turn a gradient of the weights into one of the coordinates."""
        pieces = gradient.split([part.shape[1] for part in self._parts])
        products = [part @ piece for part, piece in zip(self._parts, pieces, strict=True)]
        slopes = torch.stack(products).cpu().double()
        return torch.cat([slope @ axes for slope, axes in zip(slopes, self._axes, strict=True)])


def _axes(gram: Tensor) -> Tensor:
    if not gram.isfinite().all():
        return torch.zeros_like(gram)
    squares, vectors = torch.linalg.eigh(gram)
    stretch = torch.where(squares > 1e-6 * squares[-1], (squares[-1] / squares) ** 0.25, 0)
    return torch.mul(vectors, stretch)


@dataclass
class Objective:
    """The mean loss of all workers' samples at `origin` + Dα.

    Each public method is a collective call, and leaves the weights wherever it last looked.
    """

    parameters: Mapping[str, nn.Parameter]
    region: Region
    origin: Tensor
    basis: Basis
    group: Group

    def __post_init__(self) -> None:
        moved = {name: self.parameters[name] for name in self.region.rows}
        self._trainable = {name: p for name, p in moved.items() if p.requires_grad}
        self._weights = {name: as_rows(p) for name, p in moved.items()}

    def loss(self, sample: Sample, point: Tensor) -> float:
        """Return the loss."""
        self._go_to(point)
        with torch.no_grad():
            return float(self._mean((_measure_loss(run()) for run in sample), 1))  # sync

    def loss_and_gradient(self, sample: Sample, point: Tensor) -> tuple[float, Tensor]:
        """Return the loss, and its gradient in the coordinates."""
        self._go_to(point)
        both = self._mean((self._differentiate(run()) for run in sample), 1 + len(point))  # sync
        return float(both[0]), both[1:]

    def curvature(self, sample: Sample, point: Tensor, vector: Tensor) -> Tensor:
        """Return JᵀHJ·vector, with J the outputs' Jacobian and H the loss's Hessian in the outputs.

        That is the Gauss-Newton matrix, and for cross-entropy the Fisher matrix too. J·vector is a
        central difference, since torch's forward mode lacks many operations, sparse embeddings
        among them.
        """
        products = (self._gauss_newton(run, point, vector) for run in sample)
        return self._mean(products, len(point))  # sync

    def quadratic(self, sample: Sample) -> tuple[float, Tensor, Tensor]:
        """Return the loss at the origin, its gradient, and the whole of JᵀHJ.

        Each column of J is a difference of outputs, so no gradient passes through the model.
        """
        size = self.basis.size
        found = self._mean(map(self._linearise, sample), 1 + size + size**2)  # sync
        return float(found[0]), found[1 : 1 + size], found[1 + size :].view(size, size)

    def _linearise(self, run: Callable[[], Probe]) -> _Measured:
        zero = torch.zeros(self.basis.size, dtype=torch.float64)
        self._go_to(zero)
        probe = run()
        places = [i for i, output in enumerate(probe.outputs) if output.grad_fn]
        outputs = [probe.outputs[i] for i in places]
        _require_outputs(outputs)
        # An output may feed another, as a hidden layer does, and must not be counted twice.
        for node in filter(None, (output.grad_fn for output in outputs)):
            node.register_prehook(lambda slopes: (None,) * len(slopes))
        slopes = grad(probe.loss, outputs, create_graph=True, materialize_grads=True)
        slope = _joined(slopes)
        here = _joined(outputs).detach()
        columns = here.new_empty(self.basis.size, len(here))
        with torch.no_grad():
            for column, point in zip(columns, _NUDGE * torch.eye(len(zero)).to(zero), strict=True):
                self._go_to(point)
                there = run().outputs
                torch.sub(_joined([there[i] for i in places]), here, out=column)
        columns /= _NUDGE
        columns[:, ~here.isfinite()] = 0  # a masked logit stays at -inf
        bends = torch.zeros_like(columns)
        if slope.requires_grad:  # or else the loss is linear in the outputs
            for bend, column in zip(bends, columns, strict=True):
                found = grad(slope, outputs, column, retain_graph=True, materialize_grads=True)
                bend += _joined(found)
        gradient = _double(columns) @ _double(slope.detach())
        curvature = _double(columns) @ _double(bends).T
        examples, loss = _measure_loss(probe)
        return examples, torch.cat([loss, gradient.cpu(), curvature.flatten().cpu()])

    def _differentiate(self, probe: Probe) -> _Measured:
        gradient = self._pull_back([probe.loss], [torch.ones_like(probe.loss)])
        examples, loss = _measure_loss(probe)
        return examples, torch.cat([loss, gradient])

    def _gauss_newton(self, run: Callable[[], Probe], point: Tensor, vector: Tensor) -> _Measured:
        nudge = torch.finfo(self.origin.dtype).eps ** (1 / 3) / float(vector.norm())
        sides = []
        for sign in (1, -1):
            self._go_to(point + sign * nudge * vector)
            with torch.no_grad():
                sides.append([output.clone() for output in run().outputs])
        self._go_to(point)
        probe = run()
        pairs = [
            (output, (ahead - behind) / (2 * nudge))
            for output, ahead, behind in zip(probe.outputs, *sides, strict=True)
            if output.grad_fn
        ]
        _require_outputs(pairs)
        outputs, changes = zip(*pairs, strict=True)
        slopes = grad(probe.loss, outputs, create_graph=True, materialize_grads=True)
        rises = [(slope * change).sum() for slope, change in zip(slopes, changes, strict=True)]
        rise = torch.stack(rises).sum()
        if not rise.requires_grad:  # the loss is linear in the outputs
            return probe.examples, torch.zeros_like(point)
        bends = grad(rise, outputs, retain_graph=True, materialize_grads=True)
        return probe.examples, self._pull_back(outputs, bends)

    def _go_to(self, point: Tensor) -> None:
        self.region.put(self._weights, self.basis.expand(point).add_(self.origin))

    def _pull_back(self, outputs: Sequence[Tensor], slopes: Sequence[Tensor]) -> Tensor:
        """Turn a gradient in the outputs into one in the coordinates."""
        found = grad(outputs, list(self._trainable.values()), slopes, allow_unused=True)
        gradients = {
            name: from_torch(g) if g.is_sparse else as_rows(g)
            for name, g in zip(self._trainable, found, strict=True)
            if g is not None
        }
        return self.basis.project(self.region.take(gradients))

    def _mean(self, batches: Iterable[_Measured], size: int) -> Tensor:
        """Average vectors of that size over the examples of all workers."""
        total = torch.zeros(size + 1, dtype=torch.float64)  # the last counts the examples
        for examples, values in batches:
            total += examples * torch.cat([values, values.new_ones(1)])
        total = self.group.sum(total)  # sync
        return total[:-1] / total[-1]


def _require_outputs(outputs: Sequence[object]) -> None:
    if not outputs:
        raise InputError(
            "natural_gradient and gauss_newton need a loss that calls model(...), and a model that "
            "returns tensors, alone or in a tuple or dict. Choose another outer.solver."
        )


def _double(tensor: Tensor) -> Tensor:
    """Apple's GPUs have no float64, so their tensors move to the CPU."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _measure_loss(probe: Probe) -> _Measured:
    return probe.examples, probe.loss.detach().cpu().double()[None]
