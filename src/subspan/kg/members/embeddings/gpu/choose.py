"""Use the Triton kernels if they are requested and pass their checks. Otherwise use torch.

This module imports without Triton. The others of its package are imported only when needed.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.device import TorchPredictor, stored_model
from subspan.kg.members.embeddings.model import Model
from subspan.kg.members.embeddings.sampling import Batch, Sampler
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.optim.catalogue import OptimizerSettings
from subspan.optim.gradients import Gradients
from subspan.optim.rule import RowKernel
from subspan.runtime import clock

log = logging.getLogger(__name__)
_MODELS = ("transe", "rotate", "distmult", "complex")
# The settings that have no kernel.
_NOT_IN_RANKING = ("normalize",)
_NOT_IN_TRAINING = (*_NOT_IN_RANKING, "relation_negatives", "relation_prediction")


class Step(NamedTuple):
    """The two halves of a step. `update` is None if the optimizer has no kernel."""

    gradients: Callable[[Batch], tuple[Tensor, Gradients]]
    update: RowKernel | None


class Unsupported(Exception):
    """The kernels do not cover the settings or the device."""


def triton_step(
    model: Model, graph: Graph, sampler: Sampler, optimizer: OptimizerSettings
) -> Step | None:
    """Return the training step in Triton, or None to use the torch definitions."""
    if model.settings.triton and sampler.steps_per_epoch:
        with _or_warn("Training"):
            _require_support(model.settings, model.entities.device, _NOT_IN_TRAINING)
            from subspan.kg.members.embeddings.gpu.checks import checked_gradients, checked_update

            gradients = checked_gradients(model, graph, next(sampler.batches(0, 0)))
            return Step(gradients, checked_update(model, optimizer))
    return None


def device_predictor(model: Model, graph: Graph) -> TorchPredictor:
    """Return a predictor that uses the model's live weights, in Triton or else in torch."""
    if model.settings.triton:
        with _or_warn("Ranking"):
            _require_support(model.settings, model.entities.device, _NOT_IN_RANKING)
            from subspan.kg.members.embeddings.gpu.checks import checked_predictor

            return checked_predictor(model, graph)
    return TorchPredictor(model, graph)


def stored_predictor(vectors: Vectors, graph: Graph, device: str | None) -> TorchPredictor:
    """Like `device_predictor`, for stored embeddings."""
    return device_predictor(stored_model(vectors, graph, device), graph)


def _require_support(
    settings: GraphSettings, device: torch.device, uncovered: tuple[str, ...]
) -> None:
    if settings.model not in _MODELS:
        raise Unsupported(f"there are no kernels for {settings.model}")
    for key in uncovered:
        if getattr(settings, key):
            raise Unsupported(f"there are no kernels for task.{key}")
    try:
        import triton
    except ImportError:
        raise Unsupported("Triton is not installed") from None
    is_interpreted = device.type == "cpu" and triton.knobs.runtime.interpret
    if device.type != "cuda" and not is_interpreted:
        raise Unsupported('the kernels need `device="cuda"`')


@contextmanager
def _or_warn(work: str) -> Iterator[None]:
    """Turn a failure into a warning. The block compiles kernels, so the clock is paused."""
    try:
        with clock.paused():
            yield
    except Exception as error:  # the compiler, its toolchain and the driver raise different types
        # A compiler's message quotes the source first, and ends with the cause.
        cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
        log.warning("%s uses the torch definitions in spite of task.triton: %s", work, cause)
        log.debug("The whole error:", exc_info=True)
