"""From a predictor to the probabilities of any facts, and notes on what they mean."""

import logging
from typing import NamedTuple

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.calibration.claims import Calibration
from subspan.kg.calibration.logistic import sigmoid
from subspan.kg.graph.facts import FactIndex, Facts, Flags, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.io.rows import facts_in
from subspan.kg.io.triples import Triples, is_path
from subspan.kg.predictor import Predictor
from subspan.kg.run import Run
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)


def check_base_rate(base_rate: float | None) -> None:
    """Refuse a base rate that is not between 0 and 1."""
    if base_rate is not None and not 0 < base_rate < 1:
        raise InputError(
            f"The base rate is {base_rate}. "
            "Give the share of true facts, between 0 and 1, such as 0.05."
        )


def read_negatives(graph: Graph, source: Triples | None) -> FactIndex | None:
    """Return the user's false facts, if there are any, less those that the graph holds."""
    if source is None:
        return None
    stated, marked = facts_in(graph, source)
    given = marked or stated  # where it marks some rows as false, it means those
    negatives = given.without(graph.known)
    name = _name_of(source)
    if not negatives:
        raise InputError(f"All of {name} are facts of the graph. Give facts that are false.")
    if known := len(given) - len(negatives):
        log.warning("%s of %s are facts of the graph, and are left out.", f"{known:,}", name)
    return negatives


def _name_of(negatives: Triples) -> str:
    return f"the negatives in {negatives}" if is_path(negatives) else "the given negatives"


def describe_negatives(calibration: Calibration, given: Triples | None) -> str:
    """Name the negatives of a calibration, of which the user's came from `given`."""
    if given is None and calibration.known:
        made = calibration.negatives - calibration.known
        known = f"{calibration.known:,} fact(s) known to be false"
        return f"{known} and {made:,} typed corruptions" if made else known
    if given is None:
        return "typed corruptions"
    if made := calibration.negatives - calibration.given:
        return (
            f"{_name_of(given)}, with {made:,} typed corruptions for the relations that they lack"
        )
    return _name_of(given)


class Judgement(NamedTuple):
    """A row for each of some facts."""

    score: Floats
    probability: Numbers
    verdict: Flags


class Question(NamedTuple):
    """What `probability` means in one call.

    By default it is the chance that a fact is true, given that the graph lacks it. With a base rate
    or negatives, the facts are a list of claims, of which that share are true.
    """

    base_rate: float | None = None
    negatives: Triples | None = None

    @property
    def is_about_claims(self) -> bool:
        """Whether the user has asked the second question."""
        return self.base_rate is not None or self.negatives is not None

    def judge(
        self, run: Run, predictor: Predictor, facts: Facts, on_progress: OnProgress | None = None
    ) -> Judgement:
        """Judge facts without inverses. A false fact gets 0, and a decision overrules the model."""
        graph = predictor.graph
        if self.is_about_claims:
            calibration = run.calibration(read_negatives(run.graph, self.negatives), on_progress)
            scores, logits = predictor.assess_claims(facts, calibration, on_progress)
            probability = calibration.probabilities(logits, self.base_rate)
            verdict = calibration.verdicts(facts, logits, self.base_rate)
            is_true = np.zeros(len(facts), np.bool_)
            log.info(
                "Probabilities assume that %.3g%% of such facts are true (`base_rate`), "
                "and the rest like %s (`negatives`).",
                100 * (self.base_rate or calibration.base_rate),
                describe_negatives(calibration, self.negatives),
            )
        else:
            scores, logits = predictor.assess(facts, on_progress)
            probability = sigmoid(logits)
            verdict = logits > 0
            is_true = predictor.evidence.holds(facts)
            announce_assumption(run.graph)
        accepted = graph.facts_of(*run.reviewed().decided.accepted.ids()).index()
        is_false = graph.denied.holds(facts)
        is_true = (is_true | accepted.holds(facts)) & ~is_false
        probability = np.select([is_true, is_false], [1.0, 0.0], probability)
        return Judgement(scores, probability, (verdict | is_true) & ~is_false)


def announce_assumption(graph: Graph) -> None:
    """Say what the usual probabilities assume."""
    like = ", like the held-out ones" if graph.test or graph.valid else ""
    message = "Probabilities assume that the graph lacks about %s fact(s)%s."
    log.info(message, f"{graph.lacking:,}", like)


def warn_of_untrained(graph: Graph, facts: Facts) -> None:
    """Say so if some answers involve a name that training never saw."""
    if count := int((~graph.is_seen(facts)).sum()):
        verdict = "rest on its attributes at best" if graph.attributes else "mean little"
        message = "%s answer(s) have a name that is in no training fact, so they %s."
        log.warning(message, f"{count:,}", verdict)
