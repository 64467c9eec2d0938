"""The settings that a run of `blend` or `rules` adds to those of ComplEx."""

from typing import Any

from pydantic import Field, field_validator

from subspan.kg.members.embeddings.settings import BLENDS, GraphSettings
from subspan.kg.members.embeddings.specs import SPECS, ModelSpec
from subspan.kg.members.settings import LEAD_MODEL, MemberSettings
from subspan.runtime.errors import InputError, suggest

PRESETS = ("fast", "best")


class BlendTaskSettings(GraphSettings):
    """A `task` section that names `blend` or `rules`. Its other keys are those of ComplEx."""

    @field_validator("model", "preset")
    @classmethod
    def _check_name(cls, name: str, field: Any) -> str:
        valid = BLENDS if field.field_name == "model" else PRESETS
        if name.lower() not in valid:
            raise InputError(f"A blend has no {field.field_name} {name!r}. {suggest(name, valid)}")
        return name.lower()

    @property
    def spec(self) -> ModelSpec:
        return SPECS[LEAD_MODEL]


class BlendSettings(MemberSettings):
    """What the members propose, and how the reranker is trained."""

    folds: int = Field(0, ge=0, le=100)
    """How many times all members are trained again without a tenth of the training facts. The
    reranker learns from those held-out facts, as it does from the validation facts."""
    queries: int = Field(20_000, ge=1)
    """The reranker learns from at most this many queries with a held-out answer, in each fold."""
    networks: int = Field(2, ge=1, le=5)
    """The reranker is the mean of this many networks. Each is validated on another fifth of
    the queries, and trained on the rest."""
    width: int = Field(64, ge=2, le=1024)
    """The width of a network's first layer. The second is half as wide. Both are rounded up to a
    multiple of 32."""
    steps: int = Field(1000, ge=0)
    """The reranker's training steps, at most. With 0 it stays a fixed formula."""

    @field_validator("members")
    @classmethod
    def _check_members(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        valid = [name for name in SPECS if name != LEAD_MODEL]
        for name in names:
            if name not in valid:
                raise InputError(f"blend.members cannot have {name!r}. {suggest(name, valid)}")
        return tuple(dict.fromkeys(names))
