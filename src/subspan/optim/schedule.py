"""How the learning rate changes over a run."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from subspan.runs.settings import Duration, Section
from subspan.runtime.errors import InputError

_USES = {
    "constant": (),
    "exponential": ("factor", "every"),
    "milestones": ("factor", "milestones"),
    "linear": ("steps", "seconds", "final"),
    "cosine": ("steps", "seconds", "final"),
    "plateau": ("factor", "patience", "final"),
}
ScheduleName = Literal["constant", "exponential", "milestones", "linear", "cosine", "plateau"]


class ScheduleSettings(Section):
    """A factor on the learning rate. Steps here are updates, so accumulated batches count once."""

    name: ScheduleName = "constant"
    """`constant`, `exponential` (in stairs), `milestones`, `linear`, `cosine` or `plateau`."""
    warmup: int = Field(0, ge=0)
    """Rise linearly over this many steps first."""
    factor: float | None = Field(None, gt=0, le=1)
    """What each cut multiplies by: 0.99 for `exponential`, and 0.1 for `milestones` and `plateau`,
    by default."""
    every: int = Field(20, ge=1)
    """`exponential` cuts after each this many steps."""
    milestones: tuple[int, ...] = ()
    """`milestones` cuts after each of these steps."""
    steps: int | None = Field(None, ge=1)
    """The length of `linear` and `cosine`, warm-up included. By default the run's, as it was first
    started."""
    seconds: Duration | None = Field(None, gt=0)
    """`linear` and `cosine` keep pace with the clock too, and end by this time. Set it to the run's
    budget."""
    final: float = Field(0, ge=0, le=1)
    """The factor at which `linear` and `cosine` end, and below which `plateau` does not cut."""
    patience: int = Field(2, ge=1)
    """`plateau` cuts after this many validations in a row without a new best."""

    @model_validator(mode="before")
    @classmethod
    def _from_name_alone(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key, field in type(self).model_fields.items():
            users = " or ".join(name for name, keys in _USES.items() if key in keys)
            if users and key not in _USES[self.name] and getattr(self, key) != field.default:
                raise InputError(
                    f"schedule.{key} has no effect on {self.name!r}. Set schedule.name to {users}."
                )
        if self.name == "milestones" and not self.milestones:
            raise InputError(
                "The milestones schedule needs steps, such as schedule.milestones = [1000, 2000]."
            )
        return self

    @property
    def spans_run(self) -> bool:
        """Whether the schedule takes its length from the run's epochs."""
        return "steps" in _USES[self.name] and self.steps is None


class Schedule:
    """Gives the factor on the learning rate for each step.

    Its length is saved as state, so that changing a run's epochs does not bend it.
    """

    def __init__(self, settings: ScheduleSettings, steps: int | None) -> None:
        self.settings = settings
        self._steps = settings.steps or steps or 0
        self._cut = settings.factor or (0.99 if settings.name == "exponential" else 0.1)
        self._plateaus = self._stale = 0
        if settings.spans_run and not steps:
            raise InputError(
                f"The {settings.name} schedule needs the run's length, which is unknown. "
                "Set schedule.steps."
            )

    def factor(self, step: int, elapsed: float = 0) -> float:
        """Return the factor for the update after `step` earlier ones, at `elapsed` seconds."""
        settings = self.settings
        warm = min(1, (step + 1) / settings.warmup) if settings.warmup else 1
        match settings.name:
            case "constant":
                return warm
            case "exponential":
                return warm * self._cut ** (step // settings.every)
            case "milestones":
                cuts = sum(step >= milestone for milestone in settings.milestones)
                return warm * self._cut**cuts
            case "plateau":
                return warm * max(self._cut**self._plateaus, settings.final)
        done = min(1, max(0, step - settings.warmup) / max(1, self._steps - settings.warmup))
        done = max(done, min(1, elapsed / (settings.seconds or math.inf)))
        left = 1 - done if settings.name == "linear" else (1 + math.cos(math.pi * done)) / 2
        return warm * (settings.final + (1 - settings.final) * left)

    def observe(self, improved: bool) -> None:
        """Hear whether a validation set a new best."""
        self._stale = 0 if improved else self._stale + 1
        if self._stale >= self.settings.patience:
            self._plateaus += 1
            self._stale = 0

    def state_dict(self) -> dict[str, Any]:
        """Return the length and the count of plateaus."""
        return {"steps": self._steps, "plateaus": self._plateaus, "stale": self._stale}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self._steps = state["steps"]
        self._plateaus = state["plateaus"]
        self._stale = state["stale"]
