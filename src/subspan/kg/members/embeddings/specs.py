"""What is specific to each embedding model, apart from its torch definition.

Every model scores a fact as metric(query(P(h), r), P(t)). The projection P maps an entity to a
point. The query combines the head's point with the relation. The metric compares that with the
tail's point.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Numbers
from subspan.kg.members.embeddings.kernels import metrics, projections, quantizers, queries

SPECS: dict[str, "ModelSpec"] = {}
"""Each model by its name. Defining a subclass of ModelSpec adds it."""
ENTITIES = "ent_embeddings"
RELATIONS = "rel_embeddings"
_E = f"{ENTITIES}[e]"
_R = f"{RELATIONS}[r]"
_DEFINITIONS = "subspan.kg.members.embeddings.definitions"


class MetricSpec(NamedTuple):
    """A function that scores a candidate against a query."""

    name: str
    kernel: metrics.Metric
    quantizer: quantizers.Quantizer
    formula: str
    between: Callable[[Numbers, Numbers], Numbers]
    """The metric in NumPy, between one point and many."""


DOT = MetricSpec(
    "inner_product", metrics.Dot(), quantizers.Dot(), "query @ point(t)", lambda a, b: b @ a
)
L1 = MetricSpec(
    "l1",
    metrics.L1(),
    quantizers.L1(),
    "-abs(query - point(t)).sum()",
    lambda a, b: -abs(a - b).sum(1),
)
L2 = MetricSpec(
    "l2",
    metrics.L2(),
    quantizers.L2(),
    "-np.linalg.norm(query - point(t))",
    lambda a, b: -np.linalg.norm(a - b, axis=1),
)
MODULUS = MetricSpec(
    "complex_l1",
    metrics.Modulus(),
    quantizers.Modulus(),
    "-abs((query - point(t)).view(complex)).sum()",
    lambda a, b: -abs((a - b).view(complex)).sum(1),
)


class ModelSpec:
    """One embedding model. A new one is a subclass of this, and a subclass of `Model`."""

    name: ClassVar[str]
    definition: ClassVar[str]
    """The import path of the torch definition. It is a string so that answering needs no torch."""
    options: tuple[str, ...] = ()
    """The model-specific `task` settings that it accepts."""

    # Its parts, for the kernels.
    projection: projections.Projection = projections.Identity()
    query: queries.Query
    metrics: tuple[MetricSpec, ...]
    """One metric for each value of `task.norm`."""
    is_complex = False
    """Whether a row is read as (real, imaginary) pairs."""
    inverse_signs: tuple[float, ...] = (1,)
    """The repeating pattern that turns a relation's row into its tied inverse's."""

    # NumPy expressions over the exported tables. `{dim}` and `{width}` are filled in.
    point_formula = _E
    query_formula: str

    # Hints for presets and updates.
    effort = 3
    """For a distance model: its epochs on a dense graph, as a multiple of TransE's."""
    best_width = 512
    projection_rate = 1.0
    """Scales the learning rate of the projections, because each one affects every entity."""
    changes_space = False
    """Whether the projection is a matrix product, which is slow and maps to another space."""

    def __init_subclass__(cls) -> None:
        SPECS[cls.name] = cls()

    @property
    def is_bilinear(self) -> bool:
        """Whether the score is a product, and not a distance."""
        return self.metrics == (DOT,)

    @property
    def is_translation(self) -> bool:
        """Whether the relation is added to the head."""
        return isinstance(self.query, queries.Translation)

    @property
    def projects(self) -> bool:
        """Whether an entity's point depends on the relation."""
        return not isinstance(self.projection, projections.Identity)

    def widths(self, dim: int, relation_dim: int) -> tuple[int, int, int]:
        """Return the real numbers in a row of `entities`, of `relations` and of `projections`."""
        width = 2 * dim if self.is_complex else dim
        return width, width, 0

    def entity_tables(self, entities: Floats) -> dict[str, Floats]:
        """Return the entities' rows under OpenKE's names."""
        return {ENTITIES: entities}

    def relation_tables(self, relations: Floats, projections: Floats) -> dict[str, Floats]:
        """Return the relations' rows under OpenKE's names, normalized as the formulas expect."""
        return {RELATIONS: relations}


def unit(rows: Floats) -> Floats:
    """Scale each row to length 1."""
    scaled: Floats = rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-12)
    return scaled


class TransE(ModelSpec):
    """−|h + r − t| (Bordes et al. 2013)."""

    name = "transe"
    definition = f"{_DEFINITIONS}:TransE"
    options: tuple[str, ...] = ("norm", "normalize")
    query = queries.Translation()
    metrics = (L1, L2)
    inverse_signs = (-1,)
    query_formula = f"point(h) + {_R}"
    effort = 1


class TransH(TransE):
    """TransE on a hyperplane for each relation: P(e) = e − (e·n) n (Wang et al. 2014)."""

    name = "transh"
    definition = f"{_DEFINITIONS}:TransH"
    projection = projections.Hyperplane()
    point_formula = f"{_E} - ({_E} @ normal_vectors[r]) * normal_vectors[r]"
    effort = 3
    projection_rate = 0.1

    def widths(self, dim: int, relation_dim: int) -> tuple[int, int, int]:
        return dim, dim, dim

    def relation_tables(self, relations: Floats, projections: Floats) -> dict[str, Floats]:
        return {RELATIONS: relations, "normal_vectors": unit(projections)}


class TransR(TransE):
    """TransE in a separate space for each relation: P(e) = e·M (Lin et al. 2015)."""

    name = "transr"
    definition = f"{_DEFINITIONS}:TransR"
    options = (*TransE.options, "relation_dim")
    projection = projections.Matrix()
    point_formula = f"{_E} @ transfer_matrix[r].reshape({{dim}}, {{width}})"
    effort = 7
    best_width = 256
    projection_rate = 0.015
    changes_space = True

    def widths(self, dim: int, relation_dim: int) -> tuple[int, int, int]:
        return dim, relation_dim, dim * relation_dim

    def relation_tables(self, relations: Floats, projections: Floats) -> dict[str, Floats]:
        return {RELATIONS: relations, "transfer_matrix": projections}


class TransD(TransE):
    """P(e) = e + (e·e_p) r_p, with e cut or padded to fit (Ji et al. 2015)."""

    name = "transd"
    definition = f"{_DEFINITIONS}:TransD"
    options = TransR.options
    projection = projections.Transfer()
    point_formula = (
        f"np.pad({_E}, (0, {{width}}))[:{{width}}] + ({_E} @ ent_transfer[e]) * rel_transfer[r]"
    )
    effort = 3
    projection_rate = 0.25

    def widths(self, dim: int, relation_dim: int) -> tuple[int, int, int]:
        return 2 * dim, relation_dim, relation_dim  # an entity's row is e, then e_p

    def entity_tables(self, entities: Floats) -> dict[str, Floats]:
        return dict(zip((ENTITIES, "ent_transfer"), np.hsplit(entities, 2), strict=True))

    def relation_tables(self, relations: Floats, projections: Floats) -> dict[str, Floats]:
        return {RELATIONS: relations, "rel_transfer": projections}


class DistMult(ModelSpec):
    """Σ h·r·t (Yang et al. 2015)."""

    name = "distmult"
    definition = f"{_DEFINITIONS}:DistMult"
    options = ("relation_prediction",)
    query: queries.Query = queries.Product()
    metrics = (DOT,)
    query_formula = f"point(h) * {_R}"


class ComplEx(DistMult):
    """Re Σ h·r·conj(t) (Trouillon et al. 2016)."""

    name = "complex"
    definition = f"{_DEFINITIONS}:ComplEx"
    query = queries.ComplexProduct()
    is_complex = True
    inverse_signs = (1, -1)
    query_formula = f"(point(h).view(complex) * {_R}.view(complex)).view(float)"


class RotatE(ModelSpec):
    """−Σ |h·r − t|, where each number of r is scaled to modulus 1 (Sun et al. 2019)."""

    name = "rotate"
    definition = f"{_DEFINITIONS}:RotatE"
    query = queries.Rotation()
    metrics = (MODULUS,)
    is_complex = True
    inverse_signs = (1, -1)
    query_formula = ComplEx.query_formula

    def relation_tables(self, relations: Floats, projections: Floats) -> dict[str, Floats]:
        return {RELATIONS: unit(relations.reshape(-1, 2)).reshape(relations.shape)}
