"""The audit's answer: which facts a model doubts, and what it would put in their place."""

import numpy as np
import polars as pl

from subspan.kg.answers.search import Search, best_tails
from subspan.kg.graph.facts import Facts, Flags
from subspan.kg.predictor.calibration import Numbers
from subspan.kg.predictor.predictor import Predictor
from subspan.runtime.progress import OnProgress


def doubtful_facts(
    predictor: Predictor,
    facts: Facts,
    search: Search,
    base_rate: float | None,
    on_progress: OnProgress | None,
) -> pl.DataFrame:
    """Return the least likely of some facts that the predictor never trained on."""
    graph = predictor.graph
    scores, odds = predictor.assess(facts, on_progress)
    # A fact about a name that is in no other cannot be checked, so it is as likely as any.
    is_checked = graph.is_seen(facts)
    odds[~is_checked] = np.median(odds[is_checked]) if is_checked.any() else 0
    worst = search.best(-odds)
    to_beat = np.where(is_checked, odds, np.inf)[worst]
    base_rate = base_rate or predictor.calibration.base_rate  # the facts are a list to be checked
    better, better_odds, exists = _replacements(predictor, facts[worst], to_beat)
    probabilities = predictor.calibration.probabilities
    replacements = graph.labelled(better).drop("^relation.*$")
    replacements = replacements.with_columns(probability=probabilities(better_odds, base_rate))
    return graph.labelled(facts[worst]).with_columns(
        score=scores[worst],
        probability=probabilities(odds[worst], base_rate),
        known=np.ones(len(worst), np.bool_),
        checked=is_checked[worst],
        **{f"replacement_{c.name}": pl.when(pl.Series(exists)).then(c) for c in replacements},
    )


def _replacements(
    predictor: Predictor, facts: Facts, to_beat: Numbers
) -> tuple[Facts, Numbers, Flags]:
    """Return for each fact one with another head or tail, its log-odds, and if it is likelier.

    The end with fewer possible values is replaced, unless only the other gives a fact that passes.
    That corrects a wrong birthplace, where the other would only name someone else born there.
    """
    graph = predictor.graph
    count = len(facts)
    given, relation, old = (facts + facts.inverses()).ids()
    new = old.copy()
    for query, found in enumerate(best_tails(predictor, given, relation, Search(top=2))):
        new[query] = next((entity for entity in found if entity != given[query]), old[query])
    directed = graph.facts_of(given, relation, new)
    options = directed[:count] + directed[count:].inverses()

    odds = predictor.assess(options).odds
    is_likelier = (odds > np.tile(to_beat, 2)) & (new != old)
    values = graph.types.sizes[relation]
    has_fewer = values <= np.roll(values, count)
    passes = predictor.calibration.verdicts(options, odds, predictor.calibration.base_rate)
    merit = is_likelier * (1 + 2 * passes + has_fewer)
    chosen = merit.reshape(2, -1).argmax(0) * count + np.arange(count)
    return options[chosen], odds[chosen], is_likelier[chosen]
