"""The base class of the torch models: their tables, inverse relations and scoring."""

import pkgutil
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.compiled.rows import aligned_zeros
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings import metrics
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.embeddings.store import EntityStore
from subspan.kg.members.embeddings.vectors import Vectors


class Model(nn.Module):
    """A model in plain torch. It runs on GPUs, and is the reference for testing the kernels.

    score(h, r, t) = metric(query(P(h), r), P(t)). A subclass defines `query`, `metric`, and
    optionally the projection P as `project`. An inverse relation has its own row. If inverses are
    tied, it uses its relation's row times `inverse_signs`.
    """

    inverse_signs: Tensor

    def __init__(self, settings: GraphSettings, entities: int, relations: int) -> None:
        super().__init__()
        self.settings = settings
        shapes = settings.shapes(entities, relations)
        self.entities = _table(shapes["entities"])
        self.relations = _table(shapes["relations"])
        self.projections = _table(shapes["projections"]) if settings.spec.projects else None
        self.store = EntityStore(entities, self.entities)
        signs = torch.from_numpy(settings.inverse_signs)
        self.register_buffer("inverse_signs", signs, persistent=False)

    @torch.no_grad()
    def initialize(self, generator: torch.Generator) -> None:
        """Draw the starting weights."""
        for table in self.parameters():
            table.normal_(0, self.settings.init_scale, generator=generator)

    def project(self, entities: Tensor, projection: Tensor) -> Tensor:
        """Return the points of entities [..., n, width] under a relation row [..., 1, width]."""
        raise NotImplementedError

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """Return the query point. The closer a tail is to it, the higher the score."""
        raise NotImplementedError

    @property
    def metric(self) -> metrics.Metric:
        """The function that scores candidates against queries."""
        raise NotImplementedError

    def entity_points(
        self, ids: Tensor, relation: Tensor, dtype: torch.dtype | None = None
    ) -> Tensor:
        """Return the points [..., n, d] of entities [..., n] under one relation [..., 1]."""
        points = _rows(self.entities, self.store.rows(ids), dtype)
        if self.projections is not None:
            projection = _rows(self.projections, relation % len(self.projections), dtype)
            points = self.project(points, projection)
        return self._normalized(points)

    def relation_points(self, ids: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Return the points of relations, which may be inverses."""
        points = _rows(self.relations, ids % len(self.relations), dtype)
        if self.settings.inverses == "tied":
            is_inverse = (ids >= len(self.relations)).unsqueeze(-1)
            points = torch.where(is_inverse, points * self.inverse_signs, points)
        return self._normalized(points)

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """Return the scores of facts, given as ids of one shape. Higher is more plausible."""
        head, relation, tail = (ids.unsqueeze(-1) for ids in (head, relation, tail))
        query = self.query(self.entity_points(head, relation), self.relation_points(relation))
        return self.metric(query, self.entity_points(tail, relation))[..., 0, 0]

    def vectors(self) -> Vectors:
        """Return the weights as NumPy arrays. On the CPU they share the model's memory."""
        tables = {name: table.detach().cpu().numpy() for name, table in self.named_parameters()}
        return Vectors(self.settings, replace(self.store, table=tables.pop("entities")), **tables)

    def _normalized(self, points: Tensor) -> Tensor:
        return functional.normalize(points, dim=-1) if self.settings.normalize else points


def new_model(settings: GraphSettings, graph: Graph, rows: int = 0) -> Model:
    """Create the model that the settings name, with tables of zeros sized for the graph.

    `rows` overrides the number of rows in the entity table.
    """
    definition: type[Model] = pkgutil.resolve_name(settings.spec.definition)
    return definition(settings, rows or len(graph.entities), len(graph.relations))


def _table(shape: tuple[int, int]) -> nn.Parameter:
    # Unlike torch, NumPy asks Linux for huge pages, which speed up random access to rows.
    return nn.Parameter(torch.from_numpy(aligned_zeros(*shape)))


def _rows(table: Tensor, ids: Tensor, dtype: torch.dtype | None) -> Tensor:
    return functional.embedding(ids, table, sparse=True).to(dtype or table.dtype)
