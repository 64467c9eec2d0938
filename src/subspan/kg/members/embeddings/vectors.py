"""A model's weights as NumPy arrays, for the kernels and for export."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.kernels.points import Parts
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.embeddings.specs import ENTITIES, unit
from subspan.kg.members.embeddings.store import EntityStore, Shards
from subspan.runs import array_files, arrays
from subspan.runtime.errors import DamagedFile

OPTIMIZER = "optimizer"
"""In a partitioned run's weights, the key of the shards of the entities' optimizer state."""
_NUMBERS_PER_BLOCK = 2**22


class Vectors(NamedTuple):
    """The tables of one model. Inverse relations' rows follow the others, unless they are tied."""

    settings: GraphSettings
    store: EntityStore
    relations: Floats
    projections: Floats | None = None

    @classmethod
    def of(cls, settings: GraphSettings, weights: Mapping[str, Any], graph: Graph) -> Self:
        """Undo `weights`. Validate the shapes, because kernels do not check bounds."""
        shapes = settings.shapes(len(graph.entities), len(graph.relations))
        store = _store_of(weights.get("entities"), len(graph.entities))
        tables = {name: table for name, table in weights.items() if name != OPTIMIZER}
        tables["entities"] = store.table
        if not store.is_whole:
            shapes["entities"] = 0, settings.widths[0]
        found = {name: (table.shape, table.dtype.name) for name, table in tables.items()}
        if found != {name: (shape, "float32") for name, shape in shapes.items()}:
            raise DamagedFile("The run's weights do not fit its run.json. Restore that file.")
        return cls(settings, store, weights["relations"], weights.get("projections"))

    def whole(self) -> Self:
        """Return the embeddings with one entity table. Shards are copied into one mapped file."""
        if self.store.is_whole:
            return self
        table = arrays.joined(self._all_entities(), on_disk=True)
        table.flags.writeable = False  # as in a loaded run, so the kernels need no recompiling
        return self._replace(store=EntityStore(len(table), table))

    def weights(self) -> dict[str, Any]:
        """Return the tables, or their files, under the names that a run folder stores."""
        store = self.store
        entities = store.files if isinstance(store, Shards) else arrays.stored(store.table)
        tables = {"entities": entities, "relations": self.relations}
        return tables if self.projections is None else tables | {"projections": self.projections}

    def parts(self) -> Parts:
        """Return the model as the kernels see it. They share its memory, and so see updates."""
        spec = self.settings.spec
        no_projections = self.relations[:, :0].copy()
        return Parts(
            spec.projection,
            spec.query,
            self.settings.metric.kernel,
            self.settings.metric.quantizer,
            self.store.table,
            self.relations,
            no_projections if self.projections is None else self.projections,
            self.settings.inverse_signs,
            self.settings.normalize,
        )

    def entities(self, ids: Any) -> Floats:
        """Return a copy of some entities' rows."""
        return self.store.take(np.asarray(ids))

    def entity_blocks(self, ids: Any) -> list[Any]:
        """Split ids into blocks whose rows take little memory."""
        size = max(1, _NUMBERS_PER_BLOCK // self.store.table.shape[1])
        return np.split(ids, range(size, len(ids), size))

    def _all_entities(self) -> Iterator[Floats]:
        return map(self.entities, self.entity_blocks(np.arange(self.store.count)))

    def similarities(self, entity: int, others: Any) -> Numbers:
        """Return each other entity's similarity: its cosine, or else minus its distance."""
        spec = self.settings.spec

        def points(ids: Any) -> Any:
            rows: Any = spec.entity_tables(self.entities(ids))[ENTITIES].astype(np.float64)
            return unit(rows) if spec.is_bilinear or self.settings.normalize else rows

        (point,) = points([entity])
        between = self.settings.metric.between
        return np.concatenate([between(point, points(ids)) for ids in self.entity_blocks(others)])

    def movement_from(self, old: "Vectors", unused: Ids) -> dict[str, float]:
        """Return how far the old entities have moved, as shares of their mean length.

        The `unused` ids are left out.
        """
        lengths = []
        distances = []
        used = np.delete(np.arange(old.store.count), unused[unused < old.store.count])
        for ids in old.entity_blocks(used):
            before = old.entities(ids)
            lengths.append(np.linalg.norm(before, axis=1))
            distances.append(np.linalg.norm(self.entities(ids) - before, axis=1))
        mean_length = np.concatenate(lengths, dtype=np.float64).mean()
        shares = np.sort(np.concatenate(distances, dtype=np.float64)) / max(mean_length, 1e-30)
        median = shares[(len(shares) - 1) // 2]
        return {"mean": float(shares.mean()), "median": float(median), "max": float(shares[-1])}

    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        """Return the tables under OpenKE's names, and NumPy expressions that score (h, r, t).

        Where possible, rows that the model normalizes on every use are normalized here instead.
        """
        settings = self.settings
        spec = settings.spec
        *_, relations, projections, signs, _ = self.parts()
        if settings.inverses == "tied":
            relations = np.concatenate([relations, relations * signs])
            projections = np.concatenate([projections, projections])
        tables = {name: self._exported(name) for name in spec.entity_tables(self.entities([0]))}
        point = spec.point_formula.format(dim=settings.dim, width=relations.shape[1])
        if settings.normalize:
            relations = unit(relations)
            if spec.projects:
                point = f"(p := {point}) / np.linalg.norm(p)"
        for name, rows in spec.relation_tables(relations, projections).items():
            tables[name], tables[f"inverse_{name}"] = np.split(rows, 2)
        recipe = {
            "model": settings.model,
            "width": relations.shape[1],
            "metric": settings.metric.name,
            "index": "one for each relation" if spec.projects else "one for all relations",
            "point": point,
            "query": spec.query_formula,
            "score": settings.metric.formula,
            "note": "NumPy, on tables read as float64; h, r, t and e are row numbers. "
            "Index point(e) of each entity e. "
            "To find heads, swap h and t, and use the inverse_ tables.",
        }
        return {name: np.ascontiguousarray(table) for name, table in tables.items()}, recipe

    def _exported(self, name: str) -> Floats:
        """Return one exported entity table. It is on disk if the embeddings are."""
        spec = self.settings.spec
        is_scaled = self.settings.normalize and not spec.projects
        rows = (spec.entity_tables(block)[name] for block in self._all_entities())
        on_disk = not self.store.is_whole or arrays.is_mapped(self.store.table)
        return arrays.joined(map(unit, rows) if is_scaled else rows, on_disk)


def _store_of(stored: Any, count: int) -> EntityStore:
    """Open the stored entity table, which is an array, a file, or a list of shard files."""
    if isinstance(stored, list):
        array_files.verify(stored)
        return Shards.of(count, stored)
    if isinstance(stored, Path):
        array_files.verify([stored])
    return EntityStore(count, np.empty(0) if stored is None else arrays.opened(stored))
