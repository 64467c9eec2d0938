"""The `task` section of a graph run."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ByteSize, Field, field_validator, model_validator

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import FactIndex
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.specs import SPECS, MetricSpec, ModelSpec
from subspan.runs.settings import ZERO_IS_NONE, Section
from subspan.runtime.errors import InputError, suggest

PRESETS = ("fast", "best", "openke")
BLENDS = ("blend", "rules")
"""The models that have settings of their own beside these."""
MOST_PARTITIONS = 256


class GraphSettings(Section):
    """The model, its loss and its negatives. The preset fills in whatever is not given."""

    model: str = "transe"
    """`transe`, `transh`, `transr`, `transd`, `distmult`, `complex` or `rotate`; `auto`, to choose
    among those by trials; or `blend` or `rules`."""
    preset: str = "fast"
    """`fast`, `best` or `openke`."""
    dim: int = Field(128, ge=1, le=2**14)
    """The width of an entity's embedding. For ComplEx and RotatE it counts complex numbers."""
    relation_dim: Annotated[int | None, Field(ge=1, le=2**14), ZERO_IS_NONE] = None
    """TransR and TransD: the width of relations and of projected entities. By default, or if it is
    0, `dim`."""
    norm: Literal[1, 2] = 1
    """Translational models: the L1 or the L2 distance."""
    normalize: bool = False
    """Translational models: scale head, relation and tail to unit length first."""
    inverses: Literal["own", "tied"] = "own"
    """A relation's inverse has its `own` parameters, or is `tied` as its negative or conjugate."""
    init_scale: float = Field(0.01, ge=0)
    """The deviation of the initial embeddings."""

    loss: Literal["softmax", "margin", "self_adversarial"] = "softmax"
    """How answers are set against negatives: `softmax`, `margin` or `self_adversarial`."""
    margin: float = 1
    """γ of the `margin` and `self_adversarial` losses."""
    sharpness: float = Field(1, ge=0)
    """The factor on scores within the softmax of `softmax` and `self_adversarial`."""
    n3: float = Field(0, ge=0)
    """The weight of Σ |x|³ over each fact's head, relation and tail."""
    relation_prediction: float = Field(0, ge=0)
    """DistMult and ComplEx: the weight of a second softmax, over all relations between a fact's
    entities."""

    negatives: int | Literal["all"] = 64
    """Random entities that each fact is set against, or `all`."""
    self_negative: bool = False
    """Also set each fact against its own given entity, a strong competitor that sampling hardly
    ever draws."""
    relation_negatives: int = Field(0, ge=0, le=1024)
    """Random relations that each fact is also set against, under the same loss."""
    chunk: int = Field(32, ge=1)
    """This many facts share their negatives. 1 is independent sampling."""
    group: int = Field(1, ge=1, le=2**20)
    """Up to this many answers of one query stay together, and so are scored once."""
    sides: Literal["both", "even", "bernoulli"] = "both"
    """An epoch asks for `both` ends of each fact, or one: at `even` odds, or `bernoulli`, favouring
    fewer answers."""
    filter_negatives: bool = False
    """Leave out negatives that make a training fact."""
    typed_negatives: float = Field(0, ge=0, le=1)
    """The share of negatives drawn from the entities that fill that side of the relation in
    training."""
    thinning: int = Field(0, ge=0, le=2**20)
    """Kernels differentiate about this many negatives of a fact at most, drawn by weight without
    bias. 0 is all."""
    quantize: bool = False
    """The CPU's kernels weigh the negatives by scores that they estimate in 8 or 16 bits."""

    valid_facts: int = Field(1000, ge=1)
    """Validation during training ranks a fixed sample of this many facts, from both ends."""
    test_facts: int = Field(0, ge=0)
    """The test at the end of training ranks an even sample of this many facts. 0 ranks all."""
    partitions: int = Field(1, ge=1, le=MOST_PARTITIONS)
    """Keep the graph and the entities' vectors on disk, and train on two of this many parts at a
    time. By default 1, or as many as `memory` takes."""
    memory: ByteSize | None = Field(None, gt=0)
    """What each worker may use, such as `2GB`, if `partitions` is not given. By default what is
    free."""
    kernels: bool = True
    """Use the compiled kernels on a CPU. If false, or on another device, the torch definitions
    run."""
    triton: bool = False
    """On an NVIDIA GPU, train and rank with Triton kernels in place of the torch definitions. They
    are untested on a GPU."""

    @field_validator("model", "preset")
    @classmethod
    def _check_name(cls, name: str, field: Any) -> str:
        valid = list(SPECS) if field.field_name == "model" else PRESETS
        if name.lower() not in valid:
            offered = [*valid, *BLENDS] if field.field_name == "model" else valid
            raise InputError(f"Unknown {field.field_name} {name!r}. {suggest(name, offered)}")
        return name.lower()

    @field_validator("negatives", mode="before")
    @classmethod
    def _check_negatives(cls, value: Any) -> Any:
        if value != "all" and not (type(value) is int and 1 <= value <= 2**20):
            raise InputError(
                f"Bad value {value!r} for task.negatives: give a number from 1 to {2**20:,}, "
                "or all."
            )
        return value

    @field_validator("memory")
    @classmethod
    def _check_memory(cls, size: ByteSize | None) -> ByteSize | None:
        if size is not None and size < 10**6:
            raise InputError(f"`memory` is {size:d} bytes. Give it with a unit, such as 2GB.")
        return size

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        for key, field in type(self).model_fields.items():
            takers = [name for name, spec in SPECS.items() if key in spec.options]
            if takers and self.spec.name not in takers and getattr(self, key) != field.default:
                raise InputError(
                    f"task.{key} has no effect on {self.model}. It is for {', '.join(takers)}."
                )
        if self.negatives == "all" and self.typed_negatives:
            raise InputError(
                "task.typed_negatives needs sampled negatives. "
                "Set it to 0, or task.negatives to a number."
            )
        return self

    @property
    def spec(self) -> ModelSpec:
        """The model's spec."""
        return SPECS[self.model]

    @property
    def metric(self) -> MetricSpec:
        """The model's metric."""
        return self.spec.metrics[self.norm - 1]

    @property
    def widths(self) -> tuple[int, int, int]:
        """The real numbers in a row of `entities`, of `relations` and of `projections`."""
        return self.spec.widths(self.dim, self.relation_dim or self.dim)

    @property
    def inverse_signs(self) -> Floats:
        """The factors that turn a relation's row into its tied inverse's."""
        return np.resize(np.array(self.spec.inverse_signs, np.float32), self.widths[1])

    def shapes(self, entities: int, relations: int) -> dict[str, tuple[int, int]]:
        """Return the shape of each of the model's tables, for a graph of that size."""
        entity, relation, projection = self.widths
        rows = relations if self.inverses == "tied" else 2 * relations
        shapes = {"entities": (entities, entity), "relations": (rows, relation)}
        return shapes | {"projections": (rows, projection)} if projection else shapes

    @property
    def is_partitioned(self) -> bool:
        """Whether the graph and the entities' vectors are on disk."""
        return self.partitions > 1

    @property
    def ends(self) -> int:
        """How many times an epoch visits each fact."""
        return 2 if self.sides == "both" else 1

    @property
    def adds_self(self) -> bool:
        """Whether the given entity is added to the negatives. Among `all` it is there already."""
        return self.self_negative and self.negatives != "all"

    @property
    def is_complete(self) -> bool:
        """Whether a fact's own answer is among its negatives, which makes the softmax exact."""
        return self.negatives == "all" and not self.filter_negatives


class UpdateSettings(Section):
    """How `kg update` keeps what was learned."""

    replay: float = Field(1, ge=0, le=1e6)
    """Old facts that are trained on again, for each new or retracted one. 0 trains on new facts
    alone."""
    test_facts: int = Field(1000, ge=0)
    """The report ranks an even sample of this many test facts, and some more of the new ones. 0
    ranks all."""

    def tested(self, graph: Graph) -> FactIndex:
        """Return that sample."""
        return graph.test.sample(self.test_facts or len(graph.test))

    def replayed(self, new: int, retracted: int, batch_size: int) -> int:
        """Return the old facts in an epoch. A small update gets more, to fill its steps."""
        return max(round(self.replay * (new + retracted)), batch_size - new) if self.replay else 0
