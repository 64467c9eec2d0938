"""Update a partitioned run, with only the affected entities in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from subspan.cluster.group import Group
from subspan.kg.graph.change import Change
from subspan.kg.graph.facts import FactIndex, Facts, Ids, distinct
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.evaluation import EvaluatedTask, UpdateRunSettings
from subspan.kg.members.embeddings.partitions.buffer import ShardFiles, entity_tables
from subspan.kg.members.embeddings.partitions.memory import checked_device
from subspan.kg.members.embeddings.partitions.schedule import Layout
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.store import EntityStore, Overlay, Shards
from subspan.kg.members.embeddings.tiled import TiledPredictor
from subspan.kg.members.embeddings.update.task import UpdateTask
from subspan.kg.members.embeddings.vectors import OPTIMIZER, Vectors
from subspan.optim.updater import Updater
from subspan.runs import array_files
from subspan.runs.folder import RunFolder
from subspan.runtime import progress
from subspan.runtime.progress import OnProgress

_ADVICE = "Update with fewer facts at a time, or lower update.replay"
_FEWEST_ROWS = 2**16  # this many entities are assumed to fit in memory


class PartitionedUpdate(UpdateTask):
    """Trains a small graph in memory: the changed facts, and a sample of old facts.

    To evaluate and to save, its rows are overlaid on the earlier run's shards.
    """

    def __init__(
        self,
        folder: RunFolder,
        earlier: VectorPredictor,
        change: Change,
        settings: UpdateRunSettings,
        group: Group,
        on_progress: OnProgress | None = None,
    ) -> None:
        graph = change.graph
        self._layout = Layout.of(len(graph.entities), settings.task.partitions)
        pool = _pool(change, settings, max(2 * self._layout.size, _FEWEST_ROWS))
        new = np.arange(len(earlier.graph.entities), len(graph.entities))
        self._held = distinct(np.append(_ends(pool + change.train + change.retracted), new))
        old = self._held[: len(self._held) - len(new)]
        train = self._local(pool + change.train)
        none = train.sample(0)
        added = self._local(change.train)
        retracted = self._local(change.retracted)
        small = Change(Graph.unnamed(graph.relations, train), added, none, none, retracted, 0)
        rows = EntityStore(len(old), earlier.vectors.entities(old))
        no_facts = Facts.of(old[:0], 0, 0, len(old), len(earlier.graph.relations)).index()
        before = Graph.unnamed(earlier.graph.relations, no_facts)
        # `before` has no facts to compute it.
        vars(before)["is_trained"] = earlier.graph.is_trained[old]
        part = VectorPredictor(earlier.vectors._replace(store=rows), before)
        whole = settings.task.model_copy(update={"partitions": 1})
        in_memory = settings.model_copy(update={"task": whole})
        device = checked_device(small.graph, in_memory, group, _ADVICE)  # sync
        super().__init__(folder, part, small, settings, device, group, on_progress)

        # Training uses the small graph. Evaluation and the report use the whole graph.
        EvaluatedTask.__init__(self, graph, settings, group, on_progress)
        self._report_on(earlier, change, settings)
        self.predictor = TiledPredictor(self.vectors(), graph)
        self._files = ShardFiles(self._layout, group)  # sync
        self._written: tuple[int, dict[str, Any]] | None = None

    def _local(self, facts: Facts) -> FactIndex:
        head, relation, tail = facts.ids()
        ids = self._held.searchsorted(head), relation, self._held.searchsorted(tail)
        return Facts.of(*ids, len(self._held), facts.relations).index()

    def connect(self, updater: Updater, folder: RunFolder) -> None:
        self._run = folder.path
        self._updater = updater
        self._tables = entity_tables(self.model, updater)
        count = self._earlier.vectors.store.count
        self._earlier_stores = {"entities": self._earlier.vectors.store}
        inherited = self._folder.served_weights("numpy")[OPTIMIZER] if self._inherits else {}
        for name, table in self._tables.items():
            if name in inherited:
                array_files.verify(inherited[name])
                self._earlier_stores[name] = Shards.of(count, inherited[name])
            elif name != "entities":  # every row gets the optimizer's initial state
                start = np.broadcast_to(table[0].copy(), (count, table.shape[1]))
                self._earlier_stores[name] = EntityStore(count, start)

    def start(self, updater: Updater) -> None:
        self._files.require_disk(self._tables, len(self.graph.entities))
        old = self._held[self._held < self._earlier.vectors.store.count]
        for name, table in self._tables.items():
            table[: len(old)] = self._earlier_stores[name].take(old)
        super().start(updater)

    def vectors(self) -> Vectors:
        vectors = self.model.vectors()
        store = Overlay.of(self._earlier.vectors.store, self._held, vectors.store.table)
        return vectors._replace(store=store)

    def weights(self) -> Mapping[str, Any]:
        if not self._written or self._written[0] != self._updater.updates:
            self.group.lead(self._write_shards)  # sync
            saved = self._files.sync_save(list(self._tables), self._run)
            self._written = self._updater.updates, saved
        return self.model.state_dict() | self._written[1]

    def _write_shards(self) -> None:
        stores = {
            name: Overlay.of(self._earlier_stores[name], self._held, table)
            for name, table in self._tables.items()
        }
        for shard in range(self._layout.shards):
            progress.announce("Saving", shard, self._layout.shards)
            entities = self._layout.entities_of(shard).clip(max=len(self.graph.entities) - 1)
            self._files.write(shard, {name: each.take(entities) for name, each in stores.items()})

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        shards = Shards.of(len(self.graph.entities), weights["entities"])
        self._tables["entities"][:] = shards.take(self._held)
        others = {name: rows for name, rows in weights.items() if isinstance(rows, torch.Tensor)}
        self.model.load_state_dict(others, strict=False)

    def state_dict(self) -> dict[str, Any]:
        """Return this worker's optimizer state, because the shards hold only the first worker's."""
        names = self._tables.keys() - {"entities"}
        return {name: torch.from_numpy(self._tables[name]) for name in sorted(names)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, rows in state.items():
            self._tables[name][:] = rows.numpy()


def _pool(change: Change, settings: UpdateRunSettings, room: int) -> FactIndex:
    """Return evenly spaced old facts to replay, whose entities fit in `room` rows if possible."""
    train = change.graph.train
    changed = len(change.train), len(change.retracted)
    count = settings.update.replayed(*changed, settings.train.batch_size)
    size = max(count * settings.train.epochs, 1)
    if room >= train.entities:  # all entities fit, so keep more facts for filtering negatives
        size = max(size, room)
    pool = train.sample(size)
    while len(pool) > count and len(_ends(pool)) > room:
        pool = train.sample(max(len(pool) * 3 // 4, count, 1))
    return pool


def _ends(facts: Facts) -> Ids:
    return distinct(np.concatenate(facts.ids()[::2]))
