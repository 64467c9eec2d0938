"""Allocate the memory of the CPU gradient kernels, and run them on all threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32 as f32

from subspan.compiled.rows import Ids, aligned_zeros
from subspan.compiled.threads import run_on_threads
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.kernels import Known, known_of
from subspan.kg.members.embeddings.kernels import chunk
from subspan.kg.members.embeddings.kernels.entity_term import (
    entity_gradients,
    new_work,
    slot_counts,
)
from subspan.kg.members.embeddings.kernels.losses import LOSSES
from subspan.kg.members.embeddings.kernels.relation_terms import (
    negative_gradients,
    new_negative_work,
    new_prediction_work,
    prediction_gradients,
)
from subspan.kg.members.embeddings.sampling import Batch, BatchShape
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.optim.gradients import Gradients, RowGradient


class _Term(NamedTuple):
    """One term of the loss."""

    kernel: Callable[..., None]
    new_work: Callable[..., Any]
    negatives: int
    slots: tuple[int, int, int]  # gradient rows that one chunk needs in each table


class CompiledGradients:
    """Like `AutogradGradients`, but with kernels. Each call overwrites the previous result."""

    def __init__(self, vectors: Vectors, graph: Graph, shape: BatchShape) -> None:
        settings = vectors.settings
        self._parts = vectors.parts()
        self._store = vectors.store
        self._filters = settings.filter_negatives
        self._chunk = size = shape.chunk
        self._settings = chunk.LossSettings(
            LOSSES.index(settings.loss),
            f32(settings.margin),
            f32(settings.sharpness),
            settings.is_complete,
            settings.adds_self,
            f32(1 / settings.thinning if settings.thinning else 0),
            settings.quantize,
            f32(settings.n3),
            f32(settings.relation_prediction),
            settings.spec.is_complex,
            settings.filter_negatives,
            self._known_of(graph),
        )
        slots = slot_counts(self._parts, size, shape.negatives)
        self._terms = [_Term(entity_gradients, new_work, shape.negatives, slots)]
        if count := settings.relation_negatives:
            slots = (2 * size * (count + 1), size * (count + 1), count + 1)
            self._terms.append(_Term(negative_gradients, new_negative_work, count, slots))
        if settings.relation_prediction:
            count = 2 * len(graph.relations)
            slots = (2 * size, count, 0)
            self._terms.append(_Term(prediction_gradients, new_prediction_work, count, slots))
        self._work: dict[tuple[int, int], Any] = {}  # by term and thread
        self._losses = np.zeros((len(self._terms), shape.chunks), f32)

        # A slot is one row of a sparse gradient. Each term gets a range of each table's slots.
        counts = shape.chunks * np.array([term.slots for term in self._terms])
        self._slots = [
            chunk.Slots(np.full(total, -1), aligned_zeros(total, width))
            for total, width in zip(counts.sum(0), settings.widths, strict=True)
        ]
        self._outs = [
            chunk.Gradients(*map(chunk.cut, self._slots, starts, sizes))
            for starts, sizes in zip(counts.cumsum(0) - counts, counts, strict=True)
        ]
        self._gradients: Gradients = {
            name: RowGradient(*map(torch.from_numpy, table))
            for name, table in zip(chunk.Gradients._fields, self._slots, strict=True)
            if table.values.size
        }

    def filter_by(self, graph: Graph) -> None:
        """From now on, filter out negatives that form a training fact of this graph."""
        self._settings = self._settings._replace(known=self._known_of(graph))

    def _known_of(self, graph: Graph) -> Known:
        return known_of(graph.directed_train if self._filters else graph.train.sample(0))

    def __call__(self, batch: Batch) -> tuple[float, Gradients]:
        facts, sizes, negatives, relations = (ids.numpy() for ids in batch[:-1])
        fact_rows = facts.copy()
        fact_rows[..., ::2] = self._store.rows(facts[..., ::2])
        negative_rows = self._store.rows(negatives)
        step = chunk.Step(facts, sizes, negatives, relations, batch.salt, fact_rows, negative_rows)
        # A short batch leaves unused slots.
        if facts.shape[:2] != (self._losses.shape[1], self._chunk):
            self._losses[:] = 0
            for slots in self._slots:
                slots.ids[:] = -1
        for number in range(len(self._terms)):
            self._run(number, step)
        return float(self._losses.sum()), self._gradients

    def _run(self, number: int, step: chunk.Step) -> None:
        term = self._terms[number]
        out = self._outs[number]

        def job(thread: int, counter: Ids) -> None:
            if (number, thread) not in self._work:
                self._work[number, thread] = term.new_work(self._parts, self._chunk, term.negatives)
            work = self._work[number, thread]
            term.kernel(self._parts, self._settings, work, out, step, self._losses[number], counter)

        run_on_threads(job, len(step.sizes))
