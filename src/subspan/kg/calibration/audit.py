"""The audit's probabilities, which are about facts that the graph holds."""

import numpy as np

from subspan.kg.calibration.logistic import fit_logistic
from subspan.kg.graph.facts import Flags, Ids, Numbers

_ADDED = 0.01  # the share of all facts that are taken to be added errors
_PRIOR_FACTS = 1000
_PARTS = 4
_SUSPECT = -3.5  # the log of a likelihood ratio


def estimate_rates(plain: Numbers) -> Numbers:
    """Return the share of all facts that each kind of error has.

    The share of replaced facts is found by expectation-maximisation. That finds about a third of
    planted errors, so it is tripled. Added facts look too much like true ones to be counted.
    """
    rates = np.array([_ADDED])
    for _ in range(200):
        rates = (chances(plain[None], rates).sum(1) + 2) / (len(plain) + 100)
    return np.array([min(3 * rates[0], 0.5), _ADDED])


def chances(ratios: Numbers, rates: Numbers) -> Numbers:
    """Return the chance [kind, fact] of being an error of each kind."""
    odds = np.exp(-ratios) * rates[:, None] / (1 - rates.sum())
    found: Numbers = odds / (1 + odds.sum(0))
    return found


def robust_log_ratios(inputs: Numbers, is_true: Flags, is_false: Flags, groups: Ids) -> Numbers:
    """Like `log_ratios`, but fitted without the probable errors, which it would memorise.

    Those are found by cross-validation, with one fit for all groups.
    """
    parts = np.random.default_rng(0).integers(_PARTS, size=len(inputs))
    as_one = np.zeros_like(groups)
    unseen = np.empty(len(inputs))
    for part in range(_PARTS):
        is_out = parts == part
        unseen[is_out] = log_ratios(inputs, is_true & ~is_out, is_false, as_one)[is_out]
    # The mean of two ratios is low only if both are, so no quirk of one group's fit tops the list.
    fits = (
        log_ratios(inputs, is_true & (unseen > _SUSPECT), is_false, each)
        for each in (groups, as_one)
    )
    # With few facts, these fits memorise the other errors, so they may not overrule the first.
    ratios: Numbers = np.minimum(np.logaddexp(*fits) - np.log(2), unseen.clip(_SUSPECT))
    return ratios


def log_ratios(inputs: Numbers, is_true: Flags, is_false: Flags, groups: Ids) -> Numbers:
    """Return the log of how much likelier each case is among true facts than among errors."""
    if not (is_true.any() and is_false.any()):
        return np.zeros(len(inputs))
    count = int(groups.max()) + 1
    is_used = is_true | is_false
    weights = fit_logistic(inputs[is_used], is_true[is_used], groups[is_used], count)[groups]
    true, false = (np.bincount(groups[rows], minlength=count) + 1 for rows in (is_true, is_false))
    ratios: Numbers = (
        weights[:, 0] + (weights[:, 1:] * inputs).sum(1) - np.log(true / false)[groups]
    )
    return ratios


def fit_rates(ratios: Numbers, relation: Ids, priors: Numbers, is_counted: Flags) -> Numbers:
    """Return the odds [kind, fact] of an error of each kind, before its fact is looked at.

    They begin at the `priors` [kind, fact]. In each relation, they rise with the number of errors
    that the log `ratios` show among the facts that `is_counted` marks.
    """
    sizes = np.bincount(relation)
    rates = priors
    likelihoods = np.exp(ratios[:, is_counted].clip(max=30))
    for _ in range(10):
        odds = likelihoods * rates[:, is_counted]
        chances = odds / (1 + odds.sum(0))
        found = np.array([np.bincount(relation[is_counted], each, len(sizes)) for each in chances])
        pooled = found.sum(1, keepdims=True) / (len(relation) + _PRIOR_FACTS)
        rates = priors + ((found + _PRIOR_FACTS * pooled) / (sizes + _PRIOR_FACTS))[:, relation]
    return rates
