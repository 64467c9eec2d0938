"""The settings that a run of `blend` or `rules` adds to those of its vectors."""

from typing import Any

from pydantic import Field, field_validator

from subspan.kg.members.embeddings.settings import BLENDS, GraphSettings
from subspan.kg.members.embeddings.specs import SPECS, ModelSpec
from subspan.runs.settings import Section
from subspan.runtime.errors import InputError, suggest

PRESETS = ("fast", "best")
FIRST_MEMBER = "complex"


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
        return SPECS[FIRST_MEMBER]


class BlendSettings(Section):
    """Who proposes and gives evidence, and how the weigher learns."""

    members: tuple[str, ...] = ()
    """Models that are trained beside ComplEx, by their preset `fast`. Each adds 16 candidates, and
    its evidence on all."""
    text_model: str | None = None
    """A sentence encoder for the entities' text, as `--text-model` names it."""
    proposals: int = Field(64, ge=1, le=1024)
    """Candidates that ComplEx proposes for a query. Without vectors, the commonest answers."""
    rule_proposals: int = Field(32, ge=1, le=1024)
    """Candidates that the rules add."""
    text_proposals: int = Field(32, ge=1, le=1024)
    """Candidates that the words of the entities' text add, and as many again for an encoder."""
    peers: int = Field(128, ge=8, le=4096)
    """Rules with a constant are weighed on at most this many entities that share it."""
    folds: int = Field(0, ge=0, le=100)
    """This many times, all members are trained again without a tenth of the training facts, which
    then teach the weigher as validation facts do."""
    queries: int = Field(20_000, ge=1)
    """The weigher learns from at most this many queries with a held-out answer, in each fold."""
    networks: int = Field(2, ge=1, le=5)
    """The weigher is the mean of this many networks. Each does without another fifth of the
    queries, on which it is validated."""
    width: int = Field(64, ge=2, le=1024)
    """Of a network's first layer. The second is half as wide."""
    steps: int = Field(1000, ge=0)
    """The weigher's training steps, at most. With 0 it stays a fixed formula."""

    @field_validator("members")
    @classmethod
    def _check_members(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        valid = [name for name in SPECS if name != FIRST_MEMBER]
        for name in names:
            if name not in valid:
                raise InputError(f"blend.members cannot have {name!r}. {suggest(name, valid)}")
        return tuple(dict.fromkeys(names))
