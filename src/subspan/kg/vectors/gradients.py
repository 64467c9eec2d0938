"""Drive the gradient kernels: own their memory, and run them on all threads."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32 as f32

from subspan.compiled.rows import Ids, aligned_zeros
from subspan.compiled.threads import run_on_threads
from subspan.kg.graph.graph import Graph
from subspan.kg.vectors.kernels import chunk, entity_term, relation_terms
from subspan.kg.vectors.kernels.losses import LOSSES
from subspan.kg.vectors.model import Model
from subspan.kg.vectors.sampling import Batch, Sampler
from subspan.kg.vectors.specs import parts_of
from subspan.optim.gradients import Gradients, RowGradient


class _Term(NamedTuple):
    """One term of the objective."""

    kernel: Callable[..., None]
    new_work: Callable[..., Any]
    rivals: int
    slots: tuple[int, int, int]  # of each table, for each chunk


class CompiledGradients:
    """Computes what `AutogradGradients` does, with the kernels. The gradients are overwritten by the next call."""

    def __init__(self, model: Model, graph: Graph, sampler: Sampler) -> None:
        settings = model.settings
        self._parts = parts_of(model)
        self._chunk = sampler.chunk
        self._recipe = chunk.Recipe(
            LOSSES.index(settings.loss),
            f32(settings.margin),
            f32(settings.sharpness),
            settings.is_complete,
            settings.adds_self,
            f32(1 / settings.thinning if settings.thinning else 0),
            f32(settings.n3),
            f32(settings.relation_prediction),
            model.is_complex,
            graph.directed_train if settings.filter_negatives else np.empty(0, np.int64),
        )
        size = sampler.chunk
        n = sampler.negatives
        m = settings.relation_negatives
        self._terms = [
            _Term(entity_term.gradients, entity_term.new_work, n, chunk.slot_counts(size, n))
        ]
        if m:
            slots = (2 * size * (m + 1), size * (m + 1), m + 1)
            self._terms.append(
                _Term(relation_terms.negative_gradients, relation_terms.new_negative_work, m, slots)
            )
        if settings.relation_prediction:
            count = 2 * len(graph.relations)
            slots = (2 * size, count, 0)
            self._terms.append(
                _Term(
                    relation_terms.prediction_gradients,
                    relation_terms.new_prediction_work,
                    count,
                    slots,
                )
            )
        self._work: dict[tuple[int, int], Any] = {}  # by term and thread
        self._losses = np.zeros((len(self._terms), sampler.chunks), f32)

        # Each table has one array of slots, of which each term has a range.
        ends = (
            np.cumsum([(0, 0, 0), *(term.slots for term in self._terms)], axis=0) * sampler.chunks
        )
        tables = self._parts.entities, self._parts.relations, self._parts.projections
        self._slots = [
            chunk.Slots(np.full(count, -1), aligned_zeros(count, table.shape[1]))
            for count, table in zip(ends[-1], tables, strict=True)
        ]
        self._outs = [
            chunk.Gradients(
                *(chunk.cut(s, a, b - a) for s, a, b in zip(self._slots, start, end, strict=True))
            )
            for start, end in itertools.pairwise(ends)
        ]
        self._gradients: Gradients = {
            name: RowGradient(torch.from_numpy(slots.ids), torch.from_numpy(slots.values))
            for name, slots in zip(chunk.Gradients._fields, self._slots, strict=True)
            if slots.values.size
        }

    def __call__(self, batch: Batch) -> tuple[float, Gradients]:
        ids = chunk.Step(
            batch.facts.numpy(),
            batch.sizes.numpy(),
            batch.negatives.numpy(),
            batch.relation_negatives.numpy(),
            batch.salt,
        )
        if len(ids.sizes) < self._losses.shape[1]:  # the short last batch of an epoch
            self._losses[:] = 0
            for slots in self._slots:
                slots.ids[:] = -1
        for term in range(len(self._terms)):
            self._run(term, ids)
        return float(self._losses.sum()), self._gradients

    def _run(self, number: int, ids: chunk.Step) -> None:
        term = self._terms[number]
        out = self._outs[number]
        losses = self._losses[number]

        def job(thread: int, counter: Ids) -> None:
            if (number, thread) not in self._work:
                self._work[number, thread] = term.new_work(self._parts, self._chunk, term.rivals)
            term.kernel(
                self._parts, self._recipe, self._work[number, thread], out, ids, losses, counter
            )

        run_on_threads(job, len(ids.sizes))
