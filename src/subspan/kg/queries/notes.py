"""The negatives and the base rate that probabilities assume, and the notes that state them."""

import logging

from subspan.kg.calibration.probabilities import Calibration
from subspan.kg.graph.facts import FactIndex, Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.io.rows import facts_in
from subspan.kg.io.triples import Triples, is_path
from subspan.kg.predictor import Predictor
from subspan.runtime.errors import InputError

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


def announce(predictor: Predictor, negatives: Triples | None, base_rate: float | None) -> None:
    """Say what the probabilities assume."""
    calibration = predictor.calibration
    if not calibration.is_for_lists(base_rate):
        log.info(
            "Probabilities assume that the graph lacks about %s fact(s), at random. "
            "Real graphs lack more, so they are cautious.",
            f"{predictor.graph.lacking:,}",
        )
        return
    log.info(
        "Probabilities assume that %.3g%% of such facts are true (`base_rate`), "
        "and the rest like %s (`negatives`).",
        100 * (base_rate or calibration.base_rate),
        describe_negatives(calibration, negatives),
    )


def warn_of_untrained(graph: Graph, facts: Facts) -> None:
    """Say so if some answers involve a name that training never saw."""
    if count := int((~graph.is_seen(facts)).sum()):
        verdict = "rest on its attributes at best" if graph.attributes else "mean little"
        message = "%s answer(s) have a name that is in no training fact, so they %s."
        log.warning(message, f"{count:,}", verdict)
