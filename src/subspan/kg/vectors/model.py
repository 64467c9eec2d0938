"""What all models share: tables of rows, inverse relations, and the path from ids to scores."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.compiled.rows import aligned_zeros
from subspan.kg.vectors import metrics
from subspan.kg.vectors.settings import GraphSettings


class Model(nn.Module):
    """score(h, r, t) = metric(query(P(h), r), P(t)). A model defines `query`, `metric` and perhaps P, `project`.

    Relation r + R is the inverse of r. Its row is either its own, or r's times `inverse_signs`.
    """

    is_complex = False
    inverse_signs: Tensor

    def __init__(self, settings: GraphSettings, entities: int, relations: int) -> None:
        super().__init__()
        self.settings = settings
        self.relation_count = relations
        rows = relations * (1 if settings.inverses == "tied" else 2)
        entity_width, relation_width, projection_width = self.widths(settings)
        self.entities = _table(entities, entity_width)
        self.relations = _table(rows, relation_width)
        self.projections = _table(rows, projection_width) if projection_width else None
        signs = torch.tensor(self.signs()).repeat(relation_width)[:relation_width]
        self.register_buffer("inverse_signs", signs, persistent=False)

    @classmethod
    def widths(cls, settings: GraphSettings) -> tuple[int, int, int]:
        """Return the real numbers in a row of `entities`, of `relations` and of `projections`."""
        width = settings.dim * (2 if cls.is_complex else 1)
        return width, width, 0

    def signs(self) -> list[float]:
        """Return the repeating pattern that turns a relation's row into its tied inverse's."""
        return [1.0, -1.0] if self.is_complex else [1.0]

    @torch.no_grad()
    def initialize(self, generator: torch.Generator) -> None:
        """Draw the starting weights."""
        for table in self.parameters():
            table.normal_(0, self.settings.init_scale, generator=generator)

    def project(self, entities: Tensor, own: Tensor) -> Tensor:
        """Return the points of entities [..., n, width] under one relation's projection row [..., 1, width]."""
        raise NotImplementedError

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """Return the point that good tails are near to."""
        raise NotImplementedError

    @property
    def metric(self) -> metrics.Metric:
        """How near a candidate is to a query."""
        raise NotImplementedError

    def entity_points(
        self, ids: Tensor, relation: Tensor, dtype: torch.dtype | None = None
    ) -> Tensor:
        """Return the points [..., n, d] of entities [..., n], as seen under one relation [..., 1]."""
        points = _rows(self.entities, ids, dtype)
        if self.projections is not None:
            points = self.project(
                points, _rows(self.projections, relation % len(self.projections), dtype)
            )
        return self._normalized(points)

    def relation_points(self, ids: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Return the points of relations, which may be inverses."""
        points = _rows(self.relations, ids % len(self.relations), dtype)
        if self.settings.inverses == "tied":
            points = torch.where(
                (ids >= len(self.relations)).unsqueeze(-1), points * self.inverse_signs, points
            )
        return self._normalized(points)

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """Return the scores of facts, given as ids of one shape. Higher is more plausible."""
        head, relation, tail = (ids.unsqueeze(-1) for ids in (head, relation, tail))
        query = self.query(self.entity_points(head, relation), self.relation_points(relation))
        return self.metric(query, self.entity_points(tail, relation))[..., 0, 0]

    def _normalized(self, points: Tensor) -> Tensor:
        return functional.normalize(points, dim=-1) if self.settings.normalize else points


def _table(rows: int, width: int) -> nn.Parameter:
    # Unlike torch, NumPy asks Linux for huge pages, which makes random rows much quicker to reach.
    return nn.Parameter(torch.from_numpy(aligned_zeros(rows, width)))


def _rows(table: Tensor, ids: Tensor, dtype: torch.dtype | None) -> Tensor:
    return functional.embedding(ids, table, sparse=True).to(dtype or table.dtype)
