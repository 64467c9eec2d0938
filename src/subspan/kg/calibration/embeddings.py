"""The probabilities of embeddings alone: a logistic regression over `features`, and a `Scaling`.

It learns which of a query's best answers are validation facts. Most queries have none, so the
regression also sees a weighted sample of the others.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from subspan.kg.calibration import features
from subspan.kg.calibration.blend import Scaling
from subspan.kg.calibration.logistic import fit_logistic
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers, distinct, evenly, locate
from subspan.kg.graph.query_prior import Prior, sample_queries
from subspan.kg.ranking.ranker import Ranker
from subspan.kg.ranking.ranks import for_each_block
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress

_ANSWERS = 8  # of each query
_MOST_QUERIES = 4000  # with a validation fact, and as many without
_FEWEST_QUERIES = 400
_MOST_SCORES = 2 * 10**9  # some seconds' work
_MOST_PRIORS = 2 * 10**8  # entities times relations
_FEWEST_FOUND = 30  # validation facts among the best answers, for anything to be fitted
_GROUP_SLOPE = 0.1
# Few logits of embeddings reach the scaling's bend, which corrects a list's top. This moves it.
_SHIFT = 1
_SELF_LINK_PENALTY = 8  # on the logit, in a relation that has none


class Regression(NamedTuple):
    """Turns a fact's features into the logit that it is true, given that the graph lacks it."""

    weights: Numbers
    """For each relation an offset, and the slopes of the features from each end."""
    scaling: Scaling

    def to_state(self) -> Table:
        """Return it as plain values."""
        return {"weights": self.weights.tolist(), "scaling": list(self.scaling)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Undo `to_state`."""
        return cls(np.array(state["weights"]), Scaling(*state["scaling"]))


def fit_regression(ranker: Ranker, prior: Prior, on_progress: OnProgress | None) -> Regression:
    """Fit to the validation facts. `prior` gives a relation's query prior for each head."""
    graph = ranker.graph
    relations = len(graph.relations)
    # The fit corrects a guess: the mean, over both ends, of the query's prior times the share.
    guess = np.zeros(len(features.NAMES))
    guess[[features.NAMES.index(name) for name in ("open_share", "query_prior")]] = 0.5
    weights = np.tile(np.concatenate([[0], guess, guess]), (relations, 1))
    scaling = Scaling()

    facts, counts = _examples(ranker, prior, on_progress)
    counts = counts * graph.can_be_held_out[np.array(facts.ids()[::2])].all(0)
    is_held_out = graph.valid.holds(facts)
    if is_held_out.sum() >= _FEWEST_FOUND:
        _, inputs = features.scores_and_features(
            ranker, graph.directed_train, facts, prior, on_progress
        )
        guessed = features.logits_of(weights, facts, inputs)

        def corrected(rows: Any) -> Numbers:
            examples = inputs[rows], is_held_out[rows], facts[rows].relation, relations
            change = fit_logistic(
                *examples, counts=counts[rows], offsets=guessed[rows], group_slope=_GROUP_SLOPE
            )
            total: Numbers = weights + change
            return total

        # The scaling must see logits of examples that the regression was not fitted to.
        half = facts.ids()[0] % 2
        logits = np.empty(len(facts))
        for part in (0, 1):
            rows = half == part
            logits[rows] = features.logits_of(corrected(~rows), facts[rows], inputs[rows])
        ratio = len(graph.valid) / graph.lacking
        offset = -np.log(ratio) - _SHIFT
        scaling = Scaling.fit(logits + _SHIFT, is_held_out, counts, np.array(ratio), offset)
        if not graph.test:  # then nothing shows how many facts the graph lacks
            scaling = scaling._replace(others=0.0)
        weights = corrected(slice(None))
        weights[:, 0] += _SHIFT

    # No example is absurd, so the fit cannot learn to reject such facts.
    weights[:, features.columns_of("is_incompatible")] -= features.INCOMPATIBLE_PENALTY
    lacks_loops = ~graph.has_loops[:relations, None]
    weights[:, features.columns_of("is_self_link")] -= lacks_loops * _SELF_LINK_PENALTY / 2
    return Regression(weights, scaling)


def _examples(
    ranker: Ranker, prior: Prior, on_progress: OnProgress | None
) -> tuple[Facts, Numbers]:
    """Return the best answers to a sample of queries, and how many answers each represents."""
    graph = ranker.graph
    if not graph.valid:
        return graph.valid, np.empty(0)
    # A very large graph can afford the priors of only a sample of its relations.
    affordable = max(_MOST_PRIORS // (2 * len(graph.entities)), 1)
    chosen = np.arange(len(graph.relations))
    if affordable < len(chosen):
        chosen = distinct(graph.valid.sample(affordable).relation)
    valid = graph.valid.select(np.isin(graph.valid.relation, chosen)).with_inverses()
    sizes = graph.types.sizes[valid.relation].clip(1, ranker.most_competitors)
    most = int(
        np.clip(_MOST_SCORES / (2 * (1 + _ANSWERS) * sizes.mean()), _FEWEST_QUERIES, _MOST_QUERIES)
    )
    directed = np.append(chosen, graph.inverse(chosen)).tolist()
    random = np.random.default_rng(0)
    queries, weights = sample_queries(graph, directed, prior, valid, most, most, random)
    heads, relations, _ = queries.ids()
    found = {}

    def work(block: slice) -> None:
        row, facts, counts = _best_answers(ranker, heads[block], int(relations[block.start]), valid)
        found[block.start] = facts, counts * weights[block][row]

    size = max(ranker.block, ranker.scores_per_block // ranker.most_competitors)
    for_each_block(ranker, work, ranker.blocks(relations, size=size), "Calibrating", on_progress)
    facts, counts = zip(*(found[start] for start in sorted(found)), strict=True)
    # Each fact could be drawn from either end.
    return Facts.join(facts).forward(), np.concatenate(counts) / 2


def _best_answers(
    ranker: Ranker, heads: Ids, relation: int, valid: FactIndex
) -> tuple[Ids, Facts, Numbers]:
    """Return the best new answers to one block of queries, with their rows and their weights."""
    graph = ranker.graph
    allowed = graph.types.tails(relation)
    sample = evenly(allowed, ranker.most_competitors)
    _, answers = valid.answers(heads, relation)
    candidates = np.union1d(sample, answers[locate(answers, allowed)[1]])
    if not len(candidates):
        return heads[:0], valid[:0], np.empty(0)
    scores = ranker.scores(heads, np.full(len(heads), relation), candidates)
    scores[graph.directed_train.cells(heads, relation, candidates)] = -np.inf
    is_sampled = locate(candidates, sample)[1]
    last = min(_ANSWERS, len(sample))
    cutoff = np.partition(scores[:, is_sampled], -last, axis=1)[:, -last, None]
    row, column = np.nonzero((scores >= cutoff) & (scores > -np.inf))
    facts = graph.facts_of(heads[row], relation, candidates[column])
    # Every validation fact is seen, and the sample represents all other answers.
    counts = np.where(valid.holds(facts), 1, is_sampled[column] * len(allowed) / len(sample))
    return row, facts, counts
