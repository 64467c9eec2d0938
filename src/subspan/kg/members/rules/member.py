"""Rules at work on a graph: the candidates that they propose, and the paths that they follow."""

import functools
import threading

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.adjacency import Adjacency
from subspan.kg.graph.facts import Facts, Ids, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.members.rules.mine import count
from subspan.kg.members.rules.rules import Rules, with_beginnings
from subspan.kg.members.rules.walk import BEST, SQUARES, SUMMARIES, Walk, apply_rules, new_walk
from subspan.kg.predictor import Path
from subspan.kg.ranking.ranker import Ranker

_PROPOSALS = 128
_STRONG = 0.3
_STRONG_FLOOR = 0.05


class RuleRanker(Ranker):
    """Walks rules over the training facts of a graph.

    On its own, with no weigher, it ranks its best candidates by the sum of the squared confidences
    of the rules that reach them. The others tie.
    """

    mixes_relations = False

    def __init__(self, rules: Rules, graph: Graph, adjacency: Adjacency) -> None:
        super().__init__(graph, 128)
        self.rules = rules
        self._adjacency = adjacency
        self._facts = graph.directed_train
        self._weighted = functools.lru_cache(8)(rules.weighted)
        self._scratch = threading.local()

    def _walk(self) -> Walk:
        if not hasattr(self._scratch, "walk"):
            self._scratch.walk = new_walk(len(self.everyone), self.rules.floor)
        walk: Walk = self._scratch.walk
        return walk

    def propose(self, heads: Ids, relation: int, given: Ids, more: int) -> tuple[Ids, Floats]:
        """Add `more` candidates to those `given` for each head, and return all with summaries."""
        return self._apply(heads, relation, given, more, self._walk(), 0)

    def strongest(self, heads: Ids, relation: int) -> Floats:
        """Return quickly each head's best confidence in a new answer, if that is a high one."""
        walk = self._walk()._replace(floor=np.float32(_STRONG_FLOOR))
        _, summaries = self._apply(heads, relation, heads[:, None][:, :0], 1, walk, _STRONG)
        return summaries[:, 0, BEST]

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

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        none = heads[:, None][:, :0]
        proposed, summaries = self.propose(heads, int(relations[0]), none, _PROPOSALS)
        scores = np.zeros((len(heads), len(candidates)), np.float32)
        columns, is_there = locate(proposed, candidates)
        scores[np.nonzero(is_there)[0], columns[is_there]] = summaries[is_there, SQUARES]
        return scores

    def paths(self, fact: Facts, most: int) -> list[Path]:
        """Return a path for each of the best rules that lead from a fact's head to its tail."""
        relation = int(fact.relation[0])
        rules = self.rules
        span = rules.span(relation)
        hits, _ = count(self._adjacency, rules.bodies[span], relation, fact, self._walk())
        firing = span.start + np.flatnonzero(hits.any(1) & (rules.support[span] > 0))
        paths: list[Path] = []
        for rule in firing[np.argsort(-rules.merit[firing], kind="stable")]:
            steps = rules.steps(rule)
            stops = self._route(fact, rule)
            if not stops:
                continue
            facts = fact.like(np.array(stops[:-1]), np.array(steps), np.array(stops[1:]))
            if relation >= fact.relations:  # the walk began at the tail
                facts = facts[::-1]
            text = rules.text(rule, relation, self.graph.relations)
            figures = float(rules.confidence[rule]), int(rules.support[rule])
            paths.append(Path(text, *figures, facts.forward()))
            if len(paths) == most:
                break
        return paths

    def _route(self, fact: Facts, rule: int) -> list[int]:
        """Return the entities along a rule's body from head to tail, if none need be met twice."""
        walk = self._walk()
        steps = self.rules.steps(rule)
        bodies = with_beginnings(self.rules.bodies[rule, None], self.rules.relations)
        count(self._adjacency, bodies, int(fact.relation[0]), fact, walk)  # to see where it leads

        def go_back(stops: list[int]) -> list[int]:
            length = len(steps) - len(stops)
            if length < 0:
                return stops
            likeliest = np.argsort(-walk.chances[length, : walk.sizes[length]], kind="stable")
            reached = walk.reached[length, likeliest].astype(np.int64)
            options = reached[self._facts.holds(fact.like(reached, steps[length], stops[0]))]
            routes = (go_back([stop, *stops]) for stop in options[:4].tolist() if stop not in stops)
            return next(filter(None, routes), [])

        return go_back(fact.tail.tolist())
