"""Conformal prediction sets under label shift (Podkopaev and Ramdas, 2021)."""

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray


def compute_set_threshold(
    calibration_proba: FloatArray, labels: IntArray, target_prior: FloatArray, coverage: float
) -> float:
    """Return the minimum probability at which a class is included in a prediction set.

    `calibration_proba` holds out-of-fold probabilities, adapted as the target's are. Their rows
    are weighted to `target_prior`, so that a set contains the true class of a target row with the
    probability `coverage`. With too few rows for that, it is 0 and every set has all classes.
    """
    true_proba = calibration_proba[np.arange(len(labels)), labels]
    weights = target_prior[labels] / np.bincount(labels)[labels]
    if not weights.any():
        return 0.0
    weights /= weights.sum()
    # The target row counts as one more row, at probability 0, with a target row's mean weight.
    return float(
        np.quantile(
            np.r_[0, true_proba],
            1 - coverage,
            weights=np.r_[weights @ weights, weights],
            method="inverted_cdf",
        )
    )


def regularize_prior(prior: FloatArray, interval: FloatArray) -> FloatArray:
    """Shrink an estimated `prior` towards uniform, in proportion to each interval's variance.

    A class whose prevalence cannot be estimated then keeps its coverage if it is in fact frequent.
    """
    shrinkage = np.ptp(interval, axis=1) ** 2
    prior = (1 - shrinkage) * prior + shrinkage / len(prior)
    return prior / prior.sum()
