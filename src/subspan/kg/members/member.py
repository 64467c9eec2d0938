"""The interface of a blend's members. docs/architecture.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from subspan.cluster.group import ALONE, Group
from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.settings import RuleSettings
from subspan.kg.predictor import Path
from subspan.kg.ranking.ranker import Ranker
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress

Features = dict[str, Any]
"""Arrays by name. Each has the shape [query, candidate], or broadcasts to it."""


@dataclass(frozen=True)
class Queries:
    """A block of at most 128 queries (head, relation, ?). The relation may be an inverse."""

    heads: Ids
    relation: int
    cache: dict[str, Any] = field(default_factory=dict)
    """Under its own name, a member may keep here what `propose` computed and `features` needs."""

    @property
    def no_candidates(self) -> Ids:
        """An empty row of candidates for each query."""
        return np.empty((len(self.heads), 0), np.int64)


class Training(NamedTuple):
    """What a member can use while it is fitted, besides the evidence."""

    graph: Graph
    """The evidence as its training facts, and the held-out facts as its validation facts."""
    seed: int
    rules: RuleSettings
    embedding_models: Sequence[str]
    train_embeddings: Callable[[str], Any]
    """Train one of those models as a resumable stage of the run, and return its `Vectors`."""
    encodings: Table | None
    """The sentence encoder's output, if the run has an encoder."""
    on_progress: OnProgress | None
    group: Group = ALONE
    """The workers. All of them fit each member, and may divide that work."""
    stage: Callable[[str, Callable[[], Table]], Table] = lambda name, compute: compute()
    """Compute arrays as a named stage, which a resumed run skips. This is a collective call."""


class Member(ABC):
    """Proposes candidate answers to queries, and computes features of all members' candidates.

    The reranker learns from the features how likely each candidate is. A subclass needs only `name`
    and `features`. If it learns anything, it also needs `fit`, `to_state` and `from_state`.

    Candidates are ids in an array [query, candidate], where −1 marks an empty place. Threads share
    a member, and a query's results must not depend on the other queries of its block.
    """

    name: str
    """A run stores the member under the class's name, and prefixes its features with this one."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.graph = evidence.graph

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> list[Self]:
        """Return the members of this class that the blend should have: usually one, or none."""
        return [cls(evidence)]

    def refit(self, evidence: Evidence, training: Training) -> Self:
        """Return this member, fitted again on a fold of the same graph."""
        (member,) = self.fit(evidence, training)
        return member

    def to_state(self) -> Table:
        """Return what was learned, as NumPy arrays and plain values."""
        return {}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], evidence: Evidence) -> Self:
        """Return the member that `to_state` described."""
        return cls(evidence)

    def with_evidence(self, evidence: Evidence) -> Self:
        """Return this member with other facts, which may bring new entities. Nothing is fitted."""
        return self.from_state(self.to_state(), evidence)

    def propose(self, queries: Queries, given: Ids) -> Ids:
        """Return a fixed number of further candidates, which are neither `given` nor known."""
        return queries.no_candidates

    @abstractmethod
    def features(self, queries: Queries, candidates: Ids) -> Features:
        """Return finite features of the candidates. Values in empty places are ignored.

        A feature named `chance` is a rough probability of being the answer. The reranker starts
        from the sum of those. Stored runs rely on each name, so a changed feature needs a new name.
        """

    def paths(self, fact: Facts, most: int) -> list[Path]:
        """Return the best chains of known facts that support a fact."""
        return []

    def reason(self, head: int, relation: int, tail: int) -> str | None:
        """Return one line on what else supports a fact, if anything clearly does."""
        return None

    def ranker(self) -> Ranker | None:
        """Return this member as a model of its own, if the test should report it alone too."""
        return None


def block_size(graph: Graph) -> int:
    """Return how many queries to take at once, so that their scores take about 64 MB."""
    return min(max(2**24 // len(graph.entities), 8), 128)


def named(names: Sequence[str], columns: Floats) -> Features:
    """Return the features in an array [query, candidate, feature] by name."""
    return dict(zip(names, np.moveaxis(columns, -1, 0), strict=True))


def gap_to_best(values: Floats, candidates: Ids) -> Floats:
    """Return how far each value is below the highest among its query's candidates."""
    gaps: Floats = values - values.max(1, keepdims=True, where=candidates >= 0, initial=-99)
    return gaps


def filled(queries: Queries, candidates: Ids) -> Ids:
    """Return the candidates with the head in each empty place, so that all are valid ids."""
    return np.where(candidates >= 0, candidates, queries.heads[:, None])
