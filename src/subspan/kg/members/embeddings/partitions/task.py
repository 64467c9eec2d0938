"""Train embeddings on a partitioned graph. Each worker holds only a few partitions."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import nn

from subspan.cluster.group import Group
from subspan.engine.task import Metrics, Split
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.autograd import AutogradGradients
from subspan.kg.members.embeddings.evaluation import EvaluatedTask, GraphRunSettings
from subspan.kg.members.embeddings.gradients import CompiledGradients
from subspan.kg.members.embeddings.model import new_model
from subspan.kg.members.embeddings.partitions.buckets import Buckets
from subspan.kg.members.embeddings.partitions.buffer import (
    BucketStore,
    Buffer,
    ShardFiles,
    entity_tables,
)
from subspan.kg.members.embeddings.partitions.schedule import EpochPlan, Layout, Pair, Visit
from subspan.kg.members.embeddings.sampling import Batch, BatchShape, Sampler, Selection
from subspan.kg.members.embeddings.store import Shards
from subspan.kg.members.embeddings.tiled import TiledPredictor
from subspan.kg.members.embeddings.vectors import OPTIMIZER, Vectors
from subspan.optim.gradients import Gradients, RowGradient
from subspan.optim.updater import Updater
from subspan.runs.folder import RunFolder
from subspan.runtime import clock, progress, seeds
from subspan.runtime.progress import OnProgress

_SAMPLED_BUCKETS = 8


@dataclass
class _Cursor:
    """One worker's position in training. Workers differ, so the Trainer's count is not enough."""

    epoch: int = 0
    phase: int = 0
    visit: int = 0
    batch: int = 0


class PartitionedTask(EvaluatedTask):
    """Trains one bucket at a time, as a small graph. Every worker must construct the task.

    The model's entity table is the buffer. No two workers hold the same partition, so only the
    relations are merged between workers.
    """

    def __init__(
        self,
        graph: Graph,
        settings: GraphRunSettings,
        group: Group,
        on_progress: OnProgress | None = None,
    ) -> None:
        super().__init__(graph, settings, group, on_progress)
        self._settings = settings
        task = settings.task
        self._layout = layout = Layout.of(len(graph.entities), task.partitions)
        self._buckets = Buckets(graph, layout)
        self._files = ShardFiles(layout, group)  # sync
        self._cursor = _Cursor()

        self.model = new_model(task, graph, layout.resident)
        self._store = self.model.store = BucketStore(2 * layout.size, self.model.entities, [0, 1])
        tables = dict(self.model.named_parameters())
        del tables["entities"]
        self._shared = nn.ParameterDict(tables)

        visits = len(graph.train) * task.ends
        self._batch_size = settings.train.size_of_batch(visits)
        self.steps_per_epoch = self._count_steps()
        self._usual_facts = visits / self.steps_per_epoch
        empty = self._buckets.empty()
        self._gradients: CompiledGradients | AutogradGradients
        if task.kernels:
            shape = BatchShape(task, self._batch_size, len(empty.entities))
            self._gradients = CompiledGradients(self.model.vectors(), empty, shape)
        else:
            self._gradients = AutogradGradients(self.model, empty)

    @property
    def shared(self) -> nn.Module:
        return self._shared

    def connect(self, updater: Updater, folder: RunFolder) -> None:
        self._run = folder.path
        self._tables = entity_tables(self.model, updater)
        self._buffer = Buffer(self._tables, self._layout, self._files)

    def close(self) -> None:
        self._buffer.forget()

    def start(self, updater: Updater) -> None:
        layout = self._layout
        seed = self._settings.train.seed
        self._files.require_disk(self._tables, layout.shards * layout.rows)
        first = new_model(self._settings.task, self.graph, 1)
        first.initialize(seeds.generator(seed, "weights"))
        self._load_shared(first.state_dict())
        drawn = type(first)(self._settings.task, layout.rows, 1)
        rows = {name: table[: layout.rows] for name, table in self._tables.items()}
        rows["entities"] = drawn.entities.detach().numpy()
        mine = range(layout.shards)[self.group.part(layout.shards)]
        with clock.paused():  # initializing and saving do not count as training time
            for done, shard in enumerate(mine):
                progress.announce("Preparing the model", done, len(mine))
                drawn.initialize(seeds.generator(seed, "weights", shard))
                self._files.write(shard, rows)

    def _plan(self, epoch: int, workers: int) -> EpochPlan:
        random = np.random.default_rng(seeds.derive(self._settings.train.seed, "deal", epoch))
        return EpochPlan(self._layout, self._buckets.counts, workers, random)

    def _bucket(self, plan: EpochPlan, pair: Pair, epoch: int) -> tuple[Graph, Sampler]:
        """Return the graph of two partitions, and a sampler of equal batches from their bucket."""
        graph, facts = self._buckets.among(plan.shards_of(pair), plan.cells(pair))
        task = self._settings.task
        steps = -(-len(facts) * task.ends // self._batch_size)
        seed = seeds.derive(self._settings.train.seed, "bucket", epoch, *pair)
        train = self._settings.train.model_copy(update={"seed": seed, "batches": steps})
        return graph, Sampler(graph, task, train, self.device, Selection(lambda _: facts))

    def _count_steps(self) -> int:
        """Count the first epoch's steps. Chunks by relation add steps, so sample a few buckets."""
        plan = self._plan(0, 1)
        ends = self._settings.task.ends
        pairs = itertools.combinations(range(self._layout.partitions), 2)
        steps = {pair: -(-plan.size_of(pair) * ends // self._batch_size) for pair in pairs}
        some = [pair for pair, count in steps.items() if count][:_SAMPLED_BUCKETS]
        taken = sum(self._bucket(plan, pair, 0)[1].steps_per_epoch for pair in some)
        return round(sum(steps.values()) * taken / sum(map(steps.__getitem__, some)))

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Batch]:
        if self._cursor.epoch != epoch:
            self._cursor = _Cursor(epoch)
        cursor = self._cursor
        self._epoch_plan = plan = self._plan(epoch, self.group.size)
        visits = plan.visits(cursor.phase, self.group.rank)
        while cursor.visit < len(visits):
            visit = visits[cursor.visit]
            self._fetch(plan, visit)
            graph, sampler = self._bucket(plan, visit.partitions, epoch)
            self._gradients.filter_by(graph)
            self._buffer.wait()
            self._store.slots[:] = visit.slots
            if cursor.visit + 1 < len(visits):
                self._fetch(plan, visits[cursor.visit + 1], busy=visit.slots)
            for batch in sampler.batches(0, cursor.batch):
                cursor.batch += 1
                yield batch
            cursor.visit += 1
            cursor.batch = 0

    def _fetch(self, plan: EpochPlan, visit: Visit, busy: tuple[int, ...] = ()) -> None:
        for partition, slot in zip(*visit, strict=True):
            if slot not in busy:
                self._buffer.fetch(slot, plan.shards[partition].tolist())

    def gradients(self, batch: Batch) -> tuple[float, Gradients]:
        self._buffer.changed.update(self._store.slots)
        loss, gradients = self._gradients(batch)
        # The loss is a mean, so scale down a tiny batch, or each fact would get a huge gradient.
        weight = 2 * int(batch.sizes.sum()) / self._usual_facts
        if weight < 1:
            for gradient in gradients.values():
                (gradient.values if isinstance(gradient, RowGradient) else gradient).mul_(weight)
        return loss, gradients

    def next_phase(self) -> bool:
        self._sync_flush()
        self._buffer.forget()
        self._cursor = _Cursor(self._cursor.epoch, self._cursor.phase + 1)
        return self._cursor.phase < self._epoch_plan.phases

    def _sync_flush(self) -> None:
        self.group.agree(self._buffer.flush)
        self._files.sync()

    def vectors(self) -> Vectors:
        store = Shards.of(len(self.graph.entities), self._files.paths("entities"))
        return self.model.vectors()._replace(store=store)

    def evaluate(self, split: Split) -> Metrics:
        self._sync_flush()
        self.predictor = TiledPredictor(self.vectors(), self.graph)
        return super().evaluate(split)  # sync

    def weights(self) -> Mapping[str, Any]:
        self._sync_flush()
        return self.shared.state_dict() | self._files.sync_save(list(self._tables), self._run)

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        self._buffer.forget()
        self._files.restore({"entities": weights["entities"], **weights[OPTIMIZER]})
        self._load_shared(weights)

    def _load_shared(self, weights: Mapping[str, Any]) -> None:
        self.shared.load_state_dict({name: weights[name] for name in self._shared})

    def copy_weights_from_leader(self) -> None:
        super().copy_weights_from_leader()  # sync
        self._buffer.forget()
        self._files.sync_from_leader()

    def state_dict(self) -> dict[str, Any]:
        return {"cursor": asdict(self._cursor), "workers": self.group.size}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        cursor = _Cursor(**state["cursor"])
        is_same = state["workers"] == self.group.size  # otherwise the epoch starts again
        self._cursor = cursor if is_same else _Cursor(cursor.epoch)
