"""The confidence that users see: the share of the pairs that a body connects which have the fact.

The reranker uses other confidences, which `walk.py` counts during training.
"""

import functools
from typing import NamedTuple

import numpy as np

from subspan.compiled.jit import kernel
from subspan.kg.graph.adjacency import Adjacency, answers, find_query
from subspan.kg.graph.facts import Flags, Ids
from subspan.kg.members.evidence import Evidence
from subspan.runtime.cache import bounded_cache

_STEPS_FOR_ALL_RULES = 10**9
_STEPS_FOR_A_RULE = 50_000, 2_000_000  # at least and at most
_FEWEST_HEADS = 16  # in a sample


def is_strong(confidence: float, support: int) -> bool:
    """Say whether a rule is right more often than not, and not by one or two examples."""
    return confidence >= 0.5 and support >= 3


class Count(NamedTuple):
    """How many pairs a rule's body connects, and how many of those have the fact."""

    pairs: int
    support: int

    @property
    def confidence(self) -> float:
        """The share of the pairs that have the fact."""
        return self.support / max(self.pairs, 1)

    @property
    def merit(self) -> float:
        """The confidence, lowered if it rests on few pairs."""
        return self.support / (self.pairs + 5)


class _Scratch(NamedTuple):
    """The state of a depth-first search."""

    stops: Ids  # the entities on the path so far
    places: Ids  # for each of those, its next answer's offset in `Adjacency.tails`
    ends: Ids
    is_on_path: Flags
    reached_from: Ids  # for each entity, the latest head that led to it, plus one
    answer_of: Ids  # for each entity, the latest head that has it as an answer, plus one


class PairCounter:
    """Counts rules in some evidence when asked. The more rules there are, the smaller a sample."""

    def __init__(self, evidence: Evidence, rules: int) -> None:
        self._graph = evidence.graph
        self._adjacency = evidence.adjacency
        self._budget = int(np.clip(_STEPS_FOR_ALL_RULES // max(rules, 1), *_STEPS_FOR_A_RULE))
        self._heads = bounded_cache(self._shuffled_heads)
        self.count = functools.cache(self._count)

    def _shuffled_heads(self, step: int) -> Ids:
        heads = self._graph.training_types.tails(self._graph.inverse(step))
        return np.random.default_rng(0).permutation(heads).astype(np.int64)

    def _count(self, relation: int, steps: tuple[int, ...]) -> Count:
        graph = self._graph
        if relation >= len(graph.relations):  # so that both ends give the same sample
            return self.count(graph.inverse(relation), tuple(map(graph.inverse, steps[::-1])))
        heads = self._heads(steps[0])
        stops, places, ends = np.zeros((3, len(steps)), np.int64)
        reached_from, answer_of = np.zeros((2, len(graph.entities)), np.int64)
        is_on_path = np.zeros(len(graph.entities), np.bool_)
        scratch = _Scratch(stops, places, ends, is_on_path, reached_from, answer_of)
        body = np.array(steps, np.int64)
        done, *counts = count_pairs(self._adjacency, relation, body, heads, self._budget, scratch)
        return Count(*(round(count * len(heads) / max(done, 1)) for count in counts))


@kernel("counts the pairs of a rule")
def count_pairs(
    graph: Adjacency, relation: int, steps: Ids, heads: Ids, budget: int, scratch: _Scratch
) -> tuple[int, int, int]:
    """Follow a body from each head in turn, until about `budget` steps are taken.

    A path visits no entity twice, because otherwise a fact could support itself.

    Returns:
        The number of heads done, of their pairs, and of the pairs that have the fact.
    """
    stops, places, ends, is_on_path, reached_from, answer_of = scratch
    done = 0
    pairs = 0
    support = 0
    taken = 0
    while done < len(heads) and (taken < budget or done < _FEWEST_HEADS):
        entity = heads[done]
        done += 1
        for answer in answers(graph, entity, relation):
            answer_of[answer] = done
        limit = taken + budget // 4  # so that no hub takes all the time
        depth = -1
        while True:
            if entity >= 0:
                query = find_query(graph, entity, steps[depth + 1])
                if query >= 0:
                    depth += 1
                    stops[depth] = entity
                    is_on_path[entity] = True
                    places[depth] = graph.first_answer[query]
                    ends[depth] = graph.first_answer[query + 1]
            if depth == len(steps) - 1:
                for tail in graph.tails[places[depth] : ends[depth]]:
                    if reached_from[tail] != done and not is_on_path[tail]:
                        reached_from[tail] = done
                        pairs += 1
                        support += answer_of[tail] == done
                taken += ends[depth] - places[depth]
                places[depth] = ends[depth]
            while depth >= 0 and (places[depth] == ends[depth] or taken > limit):
                is_on_path[stops[depth]] = False
                depth -= 1
            if depth < 0:
                break
            entity = np.int64(graph.tails[places[depth]])
            if is_on_path[entity]:
                entity = -1
            places[depth] += 1
            taken += 1
    return done, pairs, support
