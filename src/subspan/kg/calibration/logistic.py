"""Logistic regression in which each group has its own weights, drawn towards common ones."""

import numpy as np

from subspan.kg.graph.facts import Flags, Ids, Numbers, groups

# The deviations of the Gaussian priors, for standardised features.
_COMMON = 2.0
_GROUP_OFFSET = 1.0


def sigmoid(logits: Numbers) -> Numbers:
    """Return the probabilities of logits, without overflow."""
    probabilities: Numbers = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def fit_logistic(
    inputs: Numbers,
    truth: Flags,
    group: Ids,
    count: int,
    *,
    counts: Numbers | None = None,
    offsets: Numbers | None = None,
    group_slope: float = 0.5,
) -> Numbers:
    """Return an offset and slopes for each of `count` groups: common weights plus its deviation.

    Each example counts `counts` times, and `offsets` are added to its logit. `group_slope` is the
    deviation of the prior on a group's slopes.

    This is Newton's method. Groups meet only in the common weights, so each step needs to solve
    only a small system for each group, and one more for all.
    """
    inputs = inputs.astype(np.float64)
    mean = inputs.mean(0)
    scale = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(0), 1)
    x = np.column_stack([np.ones(len(inputs)), (inputs - mean) / scale])
    counts = np.ones(len(x)) if counts is None else counts
    offsets = np.zeros(len(x)) if offsets is None else offsets
    examples = {number: (x[rows], rows) for number, rows in groups(group).items()}
    width = x.shape[1]
    group_prior = np.diag([_GROUP_OFFSET**-2] + [group_slope**-2] * (width - 1))
    common_prior = np.eye(width) / _COMMON**2

    def loss(common: Numbers, deviations: Numbers) -> float:
        logits = offsets + np.einsum("ij,ij->i", x, (common + deviations)[group])
        priors = common @ common_prior @ common + (deviations @ group_prior * deviations).sum()
        return float(
            (counts * np.logaddexp(0, np.where(truth, -logits, logits))).sum() + priors / 2
        )

    common = np.zeros(width)
    deviations = np.zeros((count, width))
    gradient = np.zeros((count, width))
    hessian = np.zeros((count, width, width))
    after = loss(common, deviations)
    for _ in range(100):
        for number, (own, rows) in examples.items():
            chance = sigmoid(offsets[rows] + own @ (common + deviations[number]))
            gradient[number] = (counts[rows] * (chance - truth[rows])) @ own
            hessian[number] = own.T * (counts[rows] * chance * (1 - chance)) @ own
        pull = (gradient + deviations @ group_prior)[..., None]
        alone = np.linalg.solve(hessian + group_prior, pull)
        coupling = np.linalg.solve(hessian + group_prior, hessian)
        step = np.linalg.solve(
            common_prior + (hessian - hessian @ coupling).sum(0),
            common @ common_prior + (gradient - (hessian @ alone)[..., 0]).sum(0),
        )
        group_steps = alone[..., 0] - coupling @ step
        before = after
        for length in 0.5 ** np.arange(21):
            moved = common - length * step, deviations - length * group_steps
            after = loss(*moved)
            if after <= before:
                break
        common, deviations = moved
        if before - after < 1e-6:
            break
    weights = common + deviations
    slopes = weights[:, 1:] / scale
    return np.column_stack([weights[:, 0] - slopes @ mean, slopes])
