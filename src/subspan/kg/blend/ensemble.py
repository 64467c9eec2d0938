"""A blend's members together: their candidates for a query, and one table of their features."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Features, Member, Queries
from subspan.kg.members.registry import MEMBERS
from subspan.kg.members.rules.member import RuleMember
from subspan.kg.members.scorer import Scorer
from subspan.runs.settings import Table
from subspan.runtime.errors import InputError

GUESS = "guess"
"""The first feature: a fixed formula's rough logit, which the reranker corrects."""


class Candidates(NamedTuple):
    """The candidates for one block of queries. None of them makes a fact of the evidence."""

    ids: Ids
    """[query, candidate]. An empty place holds −1."""
    features: Floats
    """[query, candidate, feature]."""
    cutoff: Floats
    """For each query, the lead's score for the last of its proposals."""


class Ensemble:
    """Members that draw on the same evidence. Each proposes what those before it have not."""

    def __init__(self, evidence: Evidence, members: Sequence[Member]) -> None:
        self.evidence = evidence
        self.members = members
        self.scorers = [member for member in members if isinstance(member, Scorer)]
        self.lead = self.scorers[0]
        (self.rules,) = (member for member in members if isinstance(member, RuleMember))

    def with_evidence(self, evidence: Evidence) -> Self:
        """Return the same members, drawing on other facts."""
        return type(self)(evidence, [member.with_evidence(evidence) for member in self.members])

    def to_state(self) -> list[Table]:
        """Return each member's class and state."""
        return [{"kind": type(each).name, "state": each.to_state()} for each in self.members]

    @classmethod
    def from_state(cls, state: Sequence[Mapping[str, Any]], evidence: Evidence) -> Self:
        """Return the members that `to_state` described."""
        kinds = {kind.name: kind for kind in MEMBERS}
        if unknown := [each["kind"] for each in state if each["kind"] not in kinds]:
            raise InputError(
                f"This run needs the member {unknown[0]!r}, which this version of subspan lacks. "
                "Open it with the version that trained it."
            )
        members = [kinds[each["kind"]].from_state(each["state"], evidence) for each in state]
        return cls(evidence, members)

    @cached_property
    def layout(self) -> tuple[int, list[str]]:
        """How many candidates a query has, and the names of all their features."""
        queries = Queries(np.zeros(1, np.int64), 0)
        candidates = self._propose(queries)
        return candidates.shape[1], list(self._features(queries, candidates))

    def candidates(self, heads: Ids, relation: int, names: Sequence[str]) -> Candidates:
        """Propose candidates for one block of queries, and compute the features of those names."""
        # The copy is contiguous and writable, so that one compiled kernel serves every caller.
        queries = Queries(heads.copy(), relation)
        ids = self._propose(queries)
        features = self._features(queries, ids)
        table = np.empty((*ids.shape, len(names)), np.float32)
        for column, name in enumerate(names):
            table[..., column] = features[name]
        return Candidates(ids, table, self.lead.totals(queries).cutoff)

    def _propose(self, queries: Queries) -> Ids:
        candidates = queries.no_candidates
        for member in self.members:
            candidates = np.hstack([candidates, member.propose(queries, candidates)])
        return candidates

    def _features(self, queries: Queries, candidates: Ids) -> Features:
        features: Features = {}
        chance = np.float32(1e-4)
        for member in self.members:
            own = member.features(queries, candidates)
            chance = chance + own.get("chance", 0)
            features |= {f"{member.name}.{name}": values for name, values in own.items()}
        prior = self.evidence.query_prior(queries.relation).of(queries.heads[:, None])
        return {GUESS: np.log(chance) + np.log(prior + 1e-3)} | features
