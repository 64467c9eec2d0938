"""Compare the Triton kernels with the torch definitions, on the run's device and sizes.

Each check returns the object that it checked, or raises `Mismatch`. No check changes the model or
a global random generator.
"""

import copy

import numpy as np
import torch
from torch import Tensor

from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.autograd import AutogradGradients
from subspan.kg.members.embeddings.device import TorchPredictor
from subspan.kg.members.embeddings.gpu.gradients import TritonGradients
from subspan.kg.members.embeddings.gpu.predictor import TritonPredictor
from subspan.kg.members.embeddings.gpu.update import update_rows
from subspan.kg.members.embeddings.model import Model
from subspan.kg.members.embeddings.sampling import Batch
from subspan.kg.members.embeddings.specs import DOT, L2
from subspan.kg.ranking.kernels import RankCounts
from subspan.optim.catalogue import OptimizerSettings
from subspan.optim.gradients import RowGradient
from subspan.optim.rule import RowKernel, Rule, kernel_name
from subspan.runtime import seeds

# Relative to a tensor's norm. Rounding alone can move a score across the loss's margin.
_TOLERANCE = 5e-3
_RANKED = 8


class Mismatch(Exception):
    """A kernel's result differs from that of the torch definitions."""


def checked_gradients(model: Model, graph: Graph, batch: Batch) -> TritonGradients:
    """Check one batch's loss and gradients."""
    # Use new random weights, so that the result is the same when the run resumes.
    trial = copy.deepcopy(model)
    width = trial.entities.shape[1]
    # With this standard deviation, scores are about 1, so no term of the loss vanishes.
    power = {DOT.name: -1 / 6, L2.name: -1 / 2}.get(model.settings.metric.name, -1)
    random = seeds.generator(0, "check", device=trial.entities.device)
    for table in trial.parameters():
        table.detach().normal_(0, width**power, generator=random)

    loss, gradients = TritonGradients(trial, graph)(batch)
    with torch.enable_grad():
        expected_loss, expected = AutogradGradients(trial, graph)(batch)
    _require_close("the loss", loss, loss.new_tensor(expected_loss))
    for name, gradient in gradients.items():
        wanted = expected[name]
        assert isinstance(gradient, RowGradient) and isinstance(wanted, RowGradient)
        rows, values = gradient.summed()
        wanted = wanted.summed()
        if not torch.equal(rows, wanted.rows):
            raise Mismatch(f"the gradient of the {name} is of other rows than torch's")
        _require_close(f"the gradient of the {name}", values, wanted.values)
    return TritonGradients(model, graph)


def checked_update(model: Model, optimizer: OptimizerSettings) -> RowKernel | None:
    """Check two updates of a small table. Return None for an optimizer that has no kernel."""
    name = kernel_name(optimizer)
    if not name:
        return None
    device = model.entities.device
    width = model.entities.shape[1]
    random = seeds.generator(0, "check", device=device)
    found = torch.zeros(4, width, dtype=torch.float32, device=device)
    expected = found.clone()
    by_kernel = Rule({"table": found}, OptimizerSettings(name=name))
    by_kernel.row_kernel = update_rows
    by_torch = Rule({"table": expected}, OptimizerSettings(name=name))
    for _ in range(2):
        rows = torch.randint(-1, len(found), (80,), generator=random, device=device)
        # Integers sum exactly in any order. Adagrad's first step depends on the sum's sign.
        values = torch.randint(-9, 10, (len(rows), width), generator=random, device=device)
        gradient = RowGradient(rows, values.float())
        by_kernel.apply({"table": gradient}, 0.1)
        by_torch.apply({"table": gradient.dense(expected)}, 0.1)
    _require_close("the update", found, expected)
    return update_rows


def checked_predictor(model: Model, graph: Graph) -> TritonPredictor:
    """Check the scores and the rank counts of a few facts."""
    predictor = TritonPredictor(model, graph)
    facts = graph.train.sample(min(_RANKED, predictor.block))
    heads, relations, _ = facts.ids()
    queries = heads, relations, predictor.everyone
    expected_scores = TorchPredictor.device_scores(predictor, *queries)
    _require_close("a block of scores", predictor.device_scores(*queries), expected_scores)

    # Both count the kernel's scores, so they must agree exactly.
    found = RankCounts.blank(len(facts), with_competitors=True)
    expected = RankCounts.blank(len(facts), with_competitors=True)
    predictor.rank(facts, found)
    TorchPredictor.rank(predictor, facts, expected)
    if not all(map(np.array_equal, found, expected)):
        raise Mismatch("the ranks differ from torch's")
    return predictor


def _require_close(what: str, found: Tensor, expected: Tensor) -> None:
    error = float((found - expected).norm())
    size = float(expected.norm())
    if not error <= _TOLERANCE * size:  # NaN fails too
        raise Mismatch(f"{what} differs from torch's by {error:.2g}, where its norm is {size:.2g}")
