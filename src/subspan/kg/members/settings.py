"""The settings that members read."""

import math

from pydantic import Field

from subspan.runs.settings import Section

LEAD_MODEL = "complex"
"""The embedding model that every blend has, and that proposes first."""


class MemberSettings(Section):
    """The part of the `blend` section that is about members."""

    members: tuple[str, ...] = ()
    """Embedding models that are trained beside ComplEx, with their preset `fast`. Each adds 16
    candidates, and features for all candidates."""
    text_model: str | None = None
    """A sentence encoder for the entities' text, as `--text-model` names it."""
    proposals: int = Field(64, ge=1, le=1024)
    """Candidates that ComplEx proposes for a query. For `rules`, the most frequent answers."""
    rule_proposals: int = Field(32, ge=1, le=1024)
    """Candidates that the rules add."""
    common_proposals: int = Field(0, ge=0, le=1024)
    """How many of the relation's commonest answers are added. The presets do so for huge graphs."""
    text_proposals: int = Field(32, ge=1, le=1024)
    """Candidates that the words of the entities' text add, and as many again for an encoder."""
    peers: int = Field(128, ge=8, le=4096)
    """A rule with a constant is counted on at most this many entities that share the constant."""


class RuleSettings(Section):
    """How path rules are mined. Samples grow with the square root of a relation's size."""

    longest: int = Field(3, ge=1, le=8)
    """Steps in a rule's body, at most."""
    bodies: int = Field(100, ge=1, le=10**5)
    """Bodies that are tried for each relation and for its inverse."""
    mined: int = Field(40, ge=1)
    """Facts of a relation between whose ends bodies are sought, if it has 500."""
    paths: int = Field(300, ge=1, le=10**6)
    """Paths of each length that are followed from each end of such a fact."""
    counted: int = Field(200, ge=1)
    """Facts of a relation on which confidences are counted, if it has 500."""
    floor: float = Field(0.002, ge=0, le=1)
    """A walk takes only those steps that it would take with a higher probability than this."""


def sample_scale(facts: int) -> float:
    """Return the factor for `mined` and `counted`, for a relation with that many facts."""
    return math.sqrt(max(1, facts / 500))
