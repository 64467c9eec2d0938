"""The reranker's training data: candidates, their features, and which of them were held out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.cluster.divide import length, sync_map
from subspan.cluster.group import Group
from subspan.compiled.rows import Floats
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.graph.facts import Facts, Flags, Ids
from subspan.kg.graph.query_prior import sample_queries
from subspan.runtime.progress import OnProgress, Progress

PARTS = 5


class Examples(NamedTuple):
    """A row for each query."""

    heads: Ids
    relations: Ids
    candidates: Ids
    features: NDArray[np.float16]
    is_answer: Flags
    weights: Floats
    """How many of the graph's queries this one represents."""
    held_out: Floats
    """How many facts were held out beside this query's."""

    def parts(self) -> Ids:
        """Assign each query to one of five parts by a hash, which is the same in all folds."""
        mixed = (self.heads * 2654435761 + self.relations * 40503) % 2**32
        parts: Ids = (mixed ^ mixed >> 15) * 1597334677 % 2**32 * PARTS >> 32
        return parts

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        """Return the rows of all parts."""
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


def gather_examples(
    blend: BlendPredictor,
    most: int,
    fewest_others: int,
    random: np.random.Generator,
    group: Group,
    on_progress: OnProgress | None,
) -> Examples:
    """Return examples for `most` queries of the validation facts, and a sample of other queries."""
    held_out = blend.graph.valid
    directed = range(2 * held_out.relations)
    answers = held_out.with_inverses()
    queries, weights = sample_queries(
        blend.graph, directed, blend.query_prior, answers, most, fewest_others, random, group
    )  # sync
    heads, relations, _ = queries.ids()
    candidates, features = _sync_features(blend, queries, group, on_progress)  # sync
    facts = queries.like(heads[:, None], relations[:, None], candidates)
    is_answer = answers.holds(facts) & (candidates >= 0)
    count = np.full(len(queries), len(held_out), np.float32)
    return Examples(heads, relations, candidates, features, is_answer, weights, count)


def _sync_features(
    blend: BlendPredictor, queries: Facts, group: Group, on_progress: OnProgress | None
) -> tuple[Ids, NDArray[np.float16]]:
    """Return the queries' candidates and their features."""
    heads, relations, _ = queries.ids()
    width, names = blend.ensemble.layout
    candidates = np.empty((len(queries), width), np.int64)
    features = np.empty((len(queries), width, len(names)), np.float16)

    def work(block: slice) -> tuple[Ids, NDArray[np.float16]]:
        found = blend.ensemble.candidates(heads[block], int(relations[block.start]), names)
        return found.ids, found.features.clip(-1e4, 1e4).astype(np.float16)

    blocks = blend.blocks(relations)
    if on_progress:  # results come in batches, so a rate needs this start
        on_progress(Progress("Computing features", 0, len(queries)))
    for block, found in zip(blocks, sync_map(work, blocks, group, cost=length), strict=True):
        candidates[block], features[block] = found
        if on_progress:
            on_progress(Progress("Computing features", block.stop, len(queries)))
    return candidates, features
