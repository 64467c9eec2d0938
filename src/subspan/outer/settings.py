"""The `outer` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator

from subspan.runs.settings import Section


class OuterSettings(Section):
    """What happens after each round of steps, in which each worker has moved from the point that all shared."""  # noqa: E501

    rule: Literal["none", "average", "nesterov", "subspace"] = "none"
    """`none`, `average`, `nesterov` or `subspace`. For several workers, `none` means `average`."""
    every: int | None = Field(None, ge=1)
    """The steps of each worker in a round. An epoch's end also ends one, and by default only that
    does."""
    whole_epochs: bool = False
    """Each worker takes a whole epoch's steps, in an order of its own. Otherwise they share the
    epoch's batches."""
    scaling: float = Field(0, ge=-1, le=1)
    """With N workers, multiply the learning rate by N to this power."""
    growth: float | None = Field(None, ge=0, le=1)
    """`subspace`: with N workers, multiply `batch_size`, and gradually the learning rate, by N to
    this power. By default 0.75 if `base` is `nesterov`, else 0."""
    merge: Literal["mean", "adaptive"] = "mean"
    """`mean` of the workers' moves; or `adaptive`: by row, their mean if they agree and their sum
    if unrelated."""
    lr: float = Field(0.7, gt=0)
    """`nesterov`, as the rule or as its `base`: the outer rate."""
    momentum: float | None = Field(None, ge=0, lt=1)
    """`nesterov`: 0.9 by default. `subspace`: if given, a momentum of the outer steps is one more
    direction."""
    base: Literal["average", "nesterov"] = "average"
    """`subspace`: the rule whose step the search corrects. With `nesterov`, its velocity and the
    merged move are directions, in place of each worker's move."""
    share: float | None = Field(None, gt=0, lt=1)
    """`subspace`: search only as often as keeps it to this share of the work, and less often after
    a correction is refused. By default every round is searched."""
    averages: tuple[Annotated[float, Field(ge=1)], ...] = ()
    """`subspace`: for each number r, the displacement from a moving average of the weights over
    about r rounds is a direction."""
    history: int = Field(8, ge=0, le=64)
    """`subspace`: this many earlier outer steps are directions, beside each worker's move."""
    anchors: tuple[PositiveInt, ...] = ()
    """`subspace`: for each number r, the displacement from a point that is reset every r rounds
    is a direction."""
    per_tensor: bool = False
    """`subspace`: give each direction a coefficient for each tensor, in place of one for the whole
    model."""
    solver: Literal["lbfgs", "cg", "natural_gradient", "gauss_newton"] = "lbfgs"
    """`subspace`: `lbfgs`; `cg`, nonlinear conjugate gradients; `natural_gradient`, iterated
    Gauss-Newton; or `gauss_newton`, one exact solve, at a forward pass for each coefficient."""
    batch_size: int = Field(1024, ge=1)
    """`subspace`: the examples that a search minimises the loss on. As many others check its
    result."""
    evaluations: int = Field(10, ge=2, le=10_000)
    """`subspace`: the gradients, or products with the curvature, that a search may compute."""
    damping: float = Field(0.01, ge=0)
    """Added to the curvature: for `natural_gradient` as a share of that along the gradient, and for
    `gauss_newton` as a share of its mean."""

    @field_validator("rule", "solver", mode="before")
    @classmethod
    def _fold_case(cls, name: Any) -> Any:
        return name.lower().replace("l-bfgs", "lbfgs") if isinstance(name, str) else name

    @property
    def growth_power(self) -> float:
        """`growth`, or its default."""
        if self.rule != "subspace":
            return 0
        default = 0.75 if self.base == "nesterov" else 0
        return default if self.growth is None else self.growth

    def for_workers(self, workers: int) -> Self:
        """Return these settings with the search's batch grown for that many workers."""
        size = round(self.batch_size * workers**self.growth_power)
        return self.model_copy(update={"batch_size": size})

    def is_needed(self, workers: int) -> bool:
        """Say whether rounds change anything. One worker needs an earlier direction to search."""
        has_directions = any([self.history, self.momentum, self.anchors, self.averages])
        has_directions |= self.base == "nesterov"
        return (
            workers > 1 or self.rule == "nesterov" or (self.rule == "subspace" and has_directions)
        )
