"""Path rules as a member of a blend: the candidates that they reach, and the paths to them."""

import functools
import threading
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import polars as pl

from subspan.compiled.rows import Floats
from subspan.compiled.threads import for_each
from subspan.kg.graph.facts import Facts, Ids, locate
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import (
    Features,
    Member,
    Queries,
    Training,
    block_size,
    gap_to_best,
    named,
)
from subspan.kg.members.rules.confidence import Count, PairCounter, is_strong
from subspan.kg.members.rules.mine import count, mine_rules
from subspan.kg.members.rules.rules import Rules, with_beginnings
from subspan.kg.members.rules.walk import (
    BEST,
    BY_CHANCE,
    COUNT,
    SQUARES,
    SUMMARIES,
    SUMMARY_NAMES,
    Walk,
    apply_rules,
    new_walk,
)
from subspan.kg.predictor import Path
from subspan.kg.ranking.ranker import Ranker
from subspan.runs.settings import Table
from subspan.runtime.errors import DamagedFile

_PROPOSALS_ALONE = 128
_HEADS_AT_ONCE = 2**16
_STRONG = 0.3
_STRONG_FLOOR = 0.05
# Added before a log is taken. Each is about the least value of its feature that means anything.
_LEAST = np.full(SUMMARIES, 1e-4, np.float32)
_LEAST[[COUNT, SQUARES, BY_CHANCE]] = 1, 1e-7, 1e-7


class RuleMember(Member):
    """Follows each rule's body from the head. Its features summarise the rules that arrive."""

    name = "rules"

    def __init__(self, evidence: Evidence, rules: Rules) -> None:
        super().__init__(evidence)
        self.rules = rules
        self._adjacency = evidence.adjacency
        self._weighted = functools.lru_cache(8)(rules.weighted)
        self._scratch = threading.local()
        self._counter = PairCounter(evidence, len(rules.bodies))
        self._cached_sort_key = functools.cache(self._sort_key)

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> list[Self]:
        def mine() -> Table:
            asked = evidence.facts, evidence.adjacency, training.rules, training.seed
            rules = mine_rules(*asked, training.on_progress, training.group)  # sync
            return cls(evidence, rules).to_state()

        return [cls.from_state(training.stage(cls.name, mine), evidence)]  # sync

    def to_state(self) -> Table:
        return {name: getattr(self.rules, name) for name in Rules.__annotations__}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], evidence: Evidence) -> Self:
        rules = Rules(**state)
        if not rules.is_sound(len(evidence.graph.relations)):
            raise DamagedFile("The run's rules do not fit its graph. Restore its files.")
        return cls(evidence, rules)

    def _walk(self) -> Walk:
        if not hasattr(self._scratch, "walk"):
            self._scratch.walk = new_walk(len(self.graph.entities), self.rules.floor)
        walk: Walk = self._scratch.walk
        return walk

    def propose(self, queries: Queries, given: Ids) -> Ids:
        more = self.evidence.settings.rule_proposals
        candidates, summaries = self.walk_from(queries.heads, queries.relation, given, more)
        queries.cache[self.name] = candidates, summaries
        return candidates[:, -more:]

    def features(self, queries: Queries, candidates: Ids) -> Features:
        walked, summaries = queries.cache.get(self.name, (None, None))
        if not np.array_equal(walked, candidates):
            # The kernel always proposes, so its one proposal is dropped.
            _, summaries = self.walk_from(queries.heads, queries.relation, candidates, 1)
            summaries = summaries[:, :-1]
        features = named(SUMMARY_NAMES, np.log(summaries + _LEAST))
        for name in ("best", "sum", "squares"):
            features[f"{name}_gap"] = gap_to_best(features[name], candidates)
        return features | {"chance": summaries[..., BEST]}

    def ranker(self) -> Ranker:
        return _RulesAlone(self)

    def walk_from(self, heads: Ids, relation: int, given: Ids, more: int) -> tuple[Ids, Floats]:
        """Add `more` candidates to those `given` for each head, and return all with summaries."""
        return self._apply(heads, relation, given, more, self._walk(), 0)

    def strongest(self, heads: Ids, relation: int) -> Floats:
        """Return each head's best confidence in a new answer. For speed, weak rules are skipped."""
        best = np.zeros(len(heads), np.float32)
        if not len(self._weighted(relation, _STRONG).trie.steps):
            return best
        walk = self._walk()._replace(floor=np.float32(_STRONG_FLOOR), wandered=0)
        for start in range(0, len(heads), _HEADS_AT_ONCE):
            some = heads[start : start + _HEADS_AT_ONCE]
            _, summaries = self._apply(some, relation, some[:, None][:, :0], 1, walk, _STRONG)
            best[start : start + len(some)] = summaries[:, 0, BEST]
        return best

    def _apply(
        self, heads: Ids, relation: int, given: Ids, more: int, walk: Walk, least: float
    ) -> tuple[Ids, Floats]:
        candidates = np.hstack([given, np.full((len(heads), more), -1)])
        summaries = np.zeros((*candidates.shape, SUMMARIES), np.float32)
        rules = self._weighted(relation, least)
        room = np.empty(more, np.float32)
        graph = self._adjacency
        apply_rules(graph, rules, relation, heads.copy(), candidates, room, walk, summaries)
        return candidates, summaries

    def share_counts(self, other: "RuleMember") -> None:
        """Show the confidences of the same rules in another's evidence, and share its caches."""
        self.rules = other.rules
        self._weighted = other._weighted
        self._counter = other._counter
        self._cached_sort_key = other._cached_sort_key

    def _count(self, relation: int, rule: int) -> Count:
        return self._counter.count(relation, tuple(self.rules.steps(rule)))

    def _sort_key(self, rule: tuple[int, int]) -> tuple[bool, float, int]:
        """Order pairs of a relation and its rule, the strongest first."""
        found = self._count(*rule)
        # Among equals the shorter body wins, and it has the smaller number.
        body = int(self.rules.bodies[rule[1]])
        return not is_strong(found.confidence, found.support), -found.merit, body

    def _strongest_first(self, rules: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Sort pairs of a relation and its rule. The slow counting is done on all threads."""

        def prepare(rule: tuple[int, int]) -> None:
            self._cached_sort_key(rule)

        for_each(prepare, rules, len(rules))
        return sorted(rules, key=self._cached_sort_key)

    def table(self, relations: Ids, top: int = 0) -> pl.DataFrame:
        """Return the `top` rules of these relations, or all."""
        rules = self.rules
        names = self.graph.relations
        owners = np.repeat(np.arange(rules.relations), np.diff(rules.starts))
        places = np.flatnonzero(np.isin(owners, relations) & (rules.support > 0))
        wanted = list(zip(owners[places].tolist(), places.tolist(), strict=True))
        rows = []
        for relation, rule in self._strongest_first(wanted)[: top or None]:
            found = self._count(relation, rule)
            text = rules.text(rule, relation, names)
            rows.append((names[relation % len(names)], text, found.confidence, found.support))
        schema = {"relation": str, "rule": str, "confidence": float, "support": int}
        return pl.DataFrame(rows, schema, orient="row").filter(pl.col("support") > 0)

    def paths(self, fact: Facts, most: int) -> list[Path]:
        """Return a path for each of the best rules that lead from a fact's head to its tail."""
        relation = int(fact.relation[0])
        rules = self.rules
        span = rules.span(relation)
        hits, _ = count(self._adjacency, rules.bodies[span], relation, fact, self._walk())
        firing = span.start + np.flatnonzero(hits.any(1) & (rules.support[span] > 0))
        paths: list[Path] = []
        wanted = [(relation, rule) for rule in firing.tolist()]
        for _, rule in self._strongest_first(wanted):
            found = self._count(relation, rule)
            if not found.support:
                break
            steps = rules.steps(rule)
            stops = self._route(fact, rule)
            if not stops:
                continue
            facts = fact.like(np.array(stops[:-1]), np.array(steps), np.array(stops[1:]))
            if relation >= fact.relations:  # the walk began at the tail
                facts = facts[::-1]
            text = rules.text(rule, relation, self.graph.relations)
            paths.append(Path(text, found.confidence, found.support, facts.forward()))
            if len(paths) == most:
                break
        return paths

    def _route(self, fact: Facts, rule: int) -> list[int]:
        """Return the entities on a rule's path from head to tail, or [] if one would repeat."""
        walk = self._walk()
        steps = self.rules.steps(rule)
        bodies = with_beginnings(self.rules.bodies[rule, None], self.rules.relations)
        count(self._adjacency, bodies, int(fact.relation[0]), fact, walk)  # this fills `walk`

        def go_back(stops: list[int]) -> list[int]:
            length = len(steps) - len(stops)
            if length < 0:
                return stops
            likeliest = np.argsort(-walk.chances[length, : walk.sizes[length]], kind="stable")
            reached = walk.reached[length, likeliest].astype(np.int64)
            options = reached[
                self.evidence.facts.holds(fact.like(reached, steps[length], stops[0]))
            ]
            routes = (go_back([stop, *stops]) for stop in options[:4].tolist() if stop not in stops)
            return next(filter(None, routes), [])

        return go_back(fact.tail.tolist())


class _RulesAlone(Ranker):
    """Ranks by the sum of the squared confidences of the rules. Beyond the best 128, all tie."""

    mixes_relations = False

    def __init__(self, member: RuleMember) -> None:
        super().__init__(member.graph, block_size(member.graph))
        self._member = member

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        none = heads[:, None][:, :0]
        found, summaries = self._member.walk_from(heads, int(relations[0]), none, _PROPOSALS_ALONE)
        scores = np.zeros((len(heads), len(candidates)), np.float32)
        columns, is_there = locate(found, candidates)
        scores[np.nonzero(is_there)[0], columns[is_there]] = summaries[is_there, SQUARES]
        return scores
