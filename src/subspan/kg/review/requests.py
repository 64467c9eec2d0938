"""What each route takes, within its limits. The names are those of the commands' options."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_QUERIES = 1000
MAX_TOP = 10_000
MAX_ANSWERS = 20_000
MAX_EXPLAINED = 1000

Name = Annotated[str, Field(max_length=2000)]
Names = Annotated[list[Name], Field(max_length=10_000)]
Facts = Annotated[list[tuple[Name, Name, Name]], Field(min_length=1, max_length=MAX_QUERIES)]
Evidence = Literal["all", "train"]
Share = Annotated[float, Field(ge=0, le=1)]


class Question(BaseModel):
    """A misspelt parameter is refused, since it would otherwise be ignored. No value is a path."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _allow_hyphens(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key.replace("-", "_"): value for key, value in given.items()}


class Page(Question):
    """A stretch of a list."""

    top: int = Field(100, ge=1, le=MAX_TOP)
    offset: int = Field(0, ge=0, le=MAX_TOP)
    relation: Names = []


class Suggest(Page):
    """As for `kg suggest`."""

    head: Name | None = None
    tail: Name | None = None
    min_probability: Share = 0
    max_queries: int | None = Field(None, ge=0, le=10**9)
    evidence: Evidence = "all"


class Findings(Page):
    """Of the latest `kg audit`."""

    max_probability: Share = 1


class Scoring(Question):
    """As for `kg score`."""

    base_rate: float | None = None
    evidence: Evidence = "all"


class Ranking(Scoring):
    """As for `kg predict`."""

    top: int = Field(10, ge=0, le=MAX_ANSWERS)
    keep_known: bool = False
    any_type: bool = False
    explain: bool = False
    type: Names = []
    candidates: Names = []


class Predict(Ranking):
    """One query."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None


class PredictMany(Ranking):
    """Each query has `?` or null in one place."""

    queries: list[tuple[Name | None, Name | None, Name | None]] = Field(
        min_length=1, max_length=MAX_QUERIES
    )
    assume: Facts | None = None


class ScoreMany(Scoring):
    """Each query is a whole fact."""

    queries: Facts
    assume: Facts | None = None


class Fact(Question):
    """By names or labels."""

    head: Name
    relation: Name
    tail: Name


class Explain(Fact):
    """As for `kg explain`."""

    evidence: Evidence = "all"


class Decision(Fact):
    """`undo` takes back the fact's decision."""

    decision: Literal["accept", "reject", "undo"]


class Download(Question):
    """By default all. Names must be ids."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None
    decision: Literal["accept", "reject"] | None = None


class Entity(Question):
    """By its name or label."""

    name: Name


class Lookup(Question):
    """`q` is a part of a name or a label."""

    q: Name = ""
    top: int = Field(20, ge=1, le=1000)
