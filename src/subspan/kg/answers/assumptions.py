"""What probabilities rest on: the negatives and the base rate. Every answer says which."""

import logging

from subspan.kg.answers.load import TrainedModel
from subspan.kg.answers.rows import keys_in
from subspan.kg.graph.graph import Ids, is_among
from subspan.kg.graph.triples import Triples, is_path
from subspan.kg.vectors.calibration import Calibration
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)


def check_base_rate(base_rate: float | None) -> None:
    """Refuse a base rate that is no share."""
    if base_rate is not None and not 0 < base_rate < 1:
        raise InputError(
            f"The base rate is {base_rate}. Give the share of true facts, between 0 and 1, such as 0.05."
        )


def read_negatives(trained: TrainedModel, source: Triples | None) -> Ids | None:
    """Return the user's false facts, if there are any, less those that the graph holds to be true."""
    if source is None:
        return None
    keys = keys_in(trained, source)
    is_known = is_among(keys, trained.graph.known)
    if is_known.all():
        raise InputError(
            f"All of {name_of(source)} are facts of the graph. Give facts that are false."
        )
    if is_known.any():
        log.warning(
            "%s of %s are facts of the graph, and are left out.",
            f"{is_known.sum():,}",
            name_of(source),
        )
    return keys[~is_known]


def name_of(negatives: Triples | None) -> str | None:
    """Name the user's negatives, if there are any."""
    if negatives is None:
        return None
    return f"the negatives in {negatives}" if is_path(negatives) else "the given negatives"


def describe(calibration: Calibration, given: str | None) -> str:
    """Name the negatives of a calibration, of which the user's are called `given`."""
    if given is None:
        return "typed corruptions"
    made = calibration.negatives - calibration.given
    return given + f", with {made:,} typed corruptions for the relations that they lack" * bool(
        made
    )


def announce(calibration: Calibration, negatives: Triples | None, base_rate: float | None) -> None:
    """Say what the probabilities assume."""
    log.info(
        "Probabilities assume that %.3g%% of such facts are true (--base-rate), and the rest like %s (--negatives).",
        100 * (base_rate or calibration.base_rate),
        describe(calibration, name_of(negatives)),
    )


def warn_of_untrained(trained: TrainedModel, keys: Ids) -> None:
    """Say so if some answers rest on vectors that never learned anything."""
    if count := int((~trained.graph.is_seen(keys)).sum()):
        log.warning(
            "%s answer(s) have a name that is in no training fact, so they mean little.",
            f"{count:,}",
        )
