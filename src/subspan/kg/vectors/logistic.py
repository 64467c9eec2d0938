"""Logistic regression in which each group of examples has its own weights, drawn towards common ones."""

import numpy as np

from subspan.kg.graph.graph import Ids
from subspan.kg.vectors.evidence import Flags, Numbers

# The priors' deviations, for standardised features: of the common weights, and of a relation's own offset and slopes.
_COMMON = 2.0
_OWN_OFFSET = 1.0
_OWN_SLOPE = 0.5


def fit_logistic(inputs: Numbers, truth: Flags, group: Ids, groups: int) -> Numbers:
    """Return each group's offset and slopes, which are common weights plus its own, under Gaussian priors.

    This is Newton's method. Groups meet only in the common weights, so each step needs small systems alone.
    """
    inputs = inputs.astype(np.float64)
    mean = inputs.mean(0)
    scale = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(0), 1)
    x = np.column_stack([np.ones(len(inputs)), (inputs - mean) / scale])
    width = x.shape[1]
    own_prior = np.diag([_OWN_OFFSET**-2] + [_OWN_SLOPE**-2] * (width - 1))
    common_prior = np.eye(width) / _COMMON**2
    common = np.zeros(width)
    own = np.zeros((groups, width))

    def by_group(columns: Numbers) -> Numbers:
        return np.stack([np.bincount(group, column, groups) for column in columns.T], 1)

    def loss(common: Numbers, own: Numbers) -> float:
        odds = (x * (common + own)[group]).sum(1)
        priors = common @ common_prior @ common + (own @ own_prior * own).sum()
        return float(np.logaddexp(0, np.where(truth, -odds, odds)).sum() + priors / 2)

    for _ in range(100):
        chance = (1 + np.tanh((x * (common + own)[group]).sum(1) / 2)) / 2
        slope = by_group(x * (chance - truth)[:, None])
        weighted = x * (chance * (1 - chance))[:, None]
        curve = np.stack([by_group(weighted * x[:, [i]]) for i in range(width)], 1)
        alone = np.linalg.solve(curve + own_prior, (slope + own @ own_prior)[..., None])[..., 0]
        coupling = np.linalg.solve(curve + own_prior, curve)
        step = np.linalg.solve(
            common_prior + (curve - curve @ coupling).sum(0),
            common @ common_prior + (slope - (curve @ alone[..., None])[..., 0]).sum(0),
        )
        own_step = alone - coupling @ step
        before = loss(common, own)
        length = 1.0
        while (
            after := loss(common - length * step, own - length * own_step)
        ) > before and length > 1e-6:
            length /= 2
        common = common - length * step
        own = own - length * own_step
        if before - after < 1e-6:
            break
    weights = common + own
    slopes = weights[:, 1:] / scale
    return np.column_stack([weights[:, 0] - slopes @ mean, slopes])
