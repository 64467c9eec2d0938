"""The `rules` section of a run."""

from pydantic import Field

from subspan.runs.settings import Section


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
