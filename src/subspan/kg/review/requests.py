"""What each route takes, within its limits. A route that calls a verb takes that verb's options."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, create_model, model_validator

from subspan.kg.options import options_of

MAX_QUERIES = 1000
MAX_TOP = 10_000
MAX_ANSWERS = 20_000
MAX_EXPLAINED = 1000

Name = Annotated[str, Field(max_length=2000)]
Names = Annotated[list[Name] | None, Field(max_length=10_000)]
Rows = Field(min_length=1, max_length=MAX_QUERIES)
Facts = Annotated[list[tuple[Name, Name, Name]], Rows]
Share = Annotated[float, Field(ge=0, le=1)]
_TYPES: dict[str, Any] = {
    "bool": bool,
    "int": Annotated[int, Field(ge=0, le=10**9)],
    "float": Share,
    "str | Sequence[str]": Names,
    "Literal['all', 'train']": Literal["all", "train"],
}
_SERVERS_OWN = ("threads", "device", "on_progress")


class Request(BaseModel):
    """Refuses a misspelt parameter, which would otherwise be ignored."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _allow_hyphens(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key.replace("-", "_"): value for key, value in given.items()}


def _derived(name: str, verb: str, base: type[Request]) -> Any:
    """Add a verb's options to a route's own. A request may never name a file on the server."""
    fields: dict[str, Any] = {}
    for option in options_of(verb).values():
        if not (option.is_file or option.name in (*_SERVERS_OWN, *base.model_fields)):
            kind = _TYPES[option.type]
            # Names may be None already, and FastAPI 0.115 sees no list inside a second union.
            is_optional = option.default is None and kind is not Names
            fields[option.name] = kind | None if is_optional else kind, option.default
    return create_model(name, __base__=base, **fields)


class Page(Request):
    """A part of a long list."""

    top: int = Field(100, ge=1, le=MAX_TOP)
    offset: int = Field(0, ge=0, le=MAX_TOP)


class Findings(Page):
    """A page of the latest audit."""

    relation: Names = None
    max_probability: Share = 1


class Duplicates(Page):
    """A page of pairs. `uncertain` puts those nearest to 0.5 first.

    By default `min_probability` is 0.5, or 0 with `uncertain`.
    """

    order: Literal["likeliest", "uncertain"] = "likeliest"
    min_probability: Share | None = None


class Groups(Request):
    """The groups among some relations' suggestions."""

    relation: Names = None


class Fact(Request):
    """One fact, by names or labels."""

    head: Name
    relation: Name
    tail: Name


class _Predict(Request):
    candidates: Names = None


class _PredictMany(_Predict):
    queries: Annotated[list[tuple[Name | None, Name | None, Name | None]], Rows]
    assume: Facts | None = None


class _ScoreMany(Request):
    queries: Facts
    assume: Facts | None = None


Suggest = _derived("Suggest", "suggest", Page)
Explain = _derived("Explain", "explain", Fact)
Predict = _derived("Predict", "predict", _Predict)
PredictMany = _derived("PredictMany", "predict", _PredictMany)
ScoreMany = _derived("ScoreMany", "score", _ScoreMany)


class Decision(Fact):
    """`undo` takes back the fact's decision. Facts that are decided as one share a `group` id.

    `expected` is the `version` of the decision that must stand, or null if none may.
    """

    decision: Literal["accept", "reject", "undo"]
    expected: Name | None = None
    reviewer: Name | None = None
    group: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")] | None = None


class CheckedDecision(Decision):
    """A decision that must say what it expects."""

    expected: Name | None = Field()


class Transaction(Request):
    """Decisions that are recorded all together, or not at all."""

    decisions: Annotated[list[CheckedDecision], Rows]


def _form_of(body: Any) -> str:
    return "several" if isinstance(body, dict) and "decisions" in body else "one"


Decisions = Annotated[
    Annotated[Decision, Tag("one")] | Annotated[Transaction, Tag("several")],
    Discriminator(_form_of),
]


class Download(Request):
    """By default all. Names must be ids."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None
    decision: Literal["accept", "reject"] | None = None


class Entity(Request):
    """By its name or label. `offset` skips that many of its facts."""

    name: Name
    offset: int = Field(0, ge=0, le=10**9)


class Comparison(Request):
    """Two entities, by their names or labels."""

    left: Name
    right: Name


class Lookup(Request):
    """`q` is a part of a name, a label or an alias."""

    q: Name = ""
    top: int = Field(20, ge=1, le=1000)
