"""What the weigher learns from: evidence for queries, and which candidates were held out."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.cluster.group import Group
from subspan.compiled.rows import Floats
from subspan.compiled.threads import for_each
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, Numbers
from subspan.kg.graph.query_prior import choose_queries
from subspan.runtime.progress import OnProgress, Progress

PARTS = 5
_LEAST_PRIOR = 0.002  # so that absurd queries are sampled too, and learn to have no answer
_FEWEST_OTHERS = 3000
_BLOCKS_PER_EXCHANGE = 32


class Examples(NamedTuple):
    """A row for each query."""

    heads: Ids
    relations: Ids
    candidates: Ids
    features: NDArray[np.float16]
    is_answer: Flags
    weights: Floats
    """How many of the graph's queries this one stands for."""
    held_out: Floats
    """How many facts were held out beside this query's."""

    def parts(self) -> Ids:
        """Deal the queries into fifths by a hash, so that one which recurs stays in its part."""
        mixed = (self.heads * 2654435761 + self.relations * 40503) % 2**32
        parts: Ids = (mixed ^ mixed >> 15) * 1597334677 % 2**32 * PARTS >> 32
        return parts

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        """Return the rows of all parts."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def gather_examples(
    blend: BlendPredictor, random: np.random.Generator, group: Group, on_progress: OnProgress | None
) -> Examples:
    """Describe the queries of the blend's validation facts, and a sample of all the others."""
    held_out = blend.graph.valid
    queries, weights = _sample(blend, held_out.with_inverses(), random)
    heads, relations, _ = queries.ids()
    candidates, features = _describe_together(blend, queries, group, on_progress)  # sync
    facts = queries.like(heads[:, None], relations[:, None], candidates)
    is_answer = held_out.with_inverses().holds(facts) & (candidates >= 0)
    count = np.full(len(queries), len(held_out), np.float32)
    return Examples(heads, relations, candidates, features, is_answer, weights, count)


def _sample(
    blend: BlendPredictor, held_out: FactIndex, random: np.random.Generator
) -> tuple[Facts, Floats]:
    """Return queries in the order of an index, and their weights."""
    heads, relations, _ = held_out.ids()
    answered = held_out.like(heads, relations, 0).index()
    most = blend.members.settings.queries
    taken = answered[random.permutation(len(answered))[:most]]
    seed = int(random.integers(2**62))

    # Priority sampling (Duffield et al. 2007) draws the promising queries more often, without bias.
    def priority(relation: int) -> Numbers:
        draws = np.random.default_rng([seed, relation])
        query_prior = blend.query_prior(relation) + _LEAST_PRIOR
        query_prior[answered.of_relations(relation).ids()[0]] = 0
        return query_prior / (1 - draws.random(len(query_prior)))

    directed = range(2 * held_out.relations)
    others, bar, _ = choose_queries(
        blend.graph, directed, priority, max(len(taken) // 2, _FEWEST_OTHERS)
    )
    query_prior = [blend.query_prior(r)[others.of_relations(r).ids()[0]] for r in directed]
    other_weights = np.maximum(1, bar / (np.concatenate(query_prior) + _LEAST_PRIOR))
    weights = np.append(np.full(len(taken), len(answered) / max(len(taken), 1)), other_weights)
    order = (taken + others).order()
    return (taken + others)[order], weights[order].astype(np.float32)


def _describe_together(
    blend: BlendPredictor, queries: Facts, group: Group, on_progress: OnProgress | None
) -> tuple[Ids, NDArray[np.float16]]:
    """Return the queries' candidates and their features. The workers divide each portion."""
    heads, relations, _ = queries.ids()
    shape = blend.members.shape
    candidates = np.empty((len(queries), shape[0]), np.int64)
    features = np.empty((len(queries), *shape), np.float16)

    def work(block: slice) -> None:
        evidence = blend.members.evidence(heads[block], int(relations[block.start]))
        candidates[block] = evidence.candidates
        features[block] = evidence.features.clip(-1e4, 1e4)

    blocks = blend.blocks(relations)
    for first in range(0, len(blocks), _BLOCKS_PER_EXCHANGE):
        portion = blocks[first : first + _BLOCKS_PER_EXCHANGE]
        mine = portion[group.part(len(portion))]
        group.agree(partial(for_each, work, mine, len(mine)))  # sync
        done = slice(mine[0].start, mine[-1].stop) if mine else slice(0)
        whole = slice(portion[0].start, portion[-1].stop)
        candidates[whole] = group.concatenate(candidates[done])  # sync
        features[whole] = group.concatenate(features[done])  # sync
        if on_progress:
            on_progress(Progress("Gathering evidence", whole.stop, len(queries)))
    return candidates, features
