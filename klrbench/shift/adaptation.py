"""Class weights for a target, and its estimated class prior with confidence intervals."""

from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.shift.data import ShiftData
from klrbench.shift.groups import MIN_DEGREES_OF_FREEDOM
from klrbench.shift.priors import PRIOR_ESTIMATORS, estimate_prior
from klrbench.shift.weighting import compute_class_means, compute_prior_ratio, reweight

# The shrunken weights stay at 1 until "no shift" is rejected at this level.
SIGNIFICANCE_LEVEL = 0.05


class PriorEstimate(NamedTuple):
    """Class `weights`, the target's `prior`, and its 95% `interval` of shape (classes, 2)."""

    weights: FloatArray
    prior: FloatArray
    interval: FloatArray


def estimate_adaptation(data: ShiftData, method: str) -> PriorEstimate:
    """Estimate the target's prior by `method`, and weights that are shrunk towards 1."""
    estimator = PRIOR_ESTIMATORS[method]
    if estimator.has_shrinkage:
        weights = estimator.estimate_weights(data)
        weights = weights / (weights @ data.source_prior)
        # The weights are shrunken, so the mean adapted probability is the better estimate.
        prior = reweight(data.target_proba, weights).mean(axis=0)
    else:
        prior = estimate_prior(data, method)
        weights = _shrink_weights(data, prior)
    return PriorEstimate(weights, prior, _compute_prior_interval(data, prior))


def estimate_shrunken_weights(data: ShiftData, method: str) -> FloatArray:
    """Return the weights of `estimate_adaptation` for a `method` without its own shrinkage."""
    return _shrink_weights(data, estimate_prior(data, method))


def _shrink_weights(data: ShiftData, prior: FloatArray) -> FloatArray:
    """Shrink `prior` / source prior towards 1, by the likelihood ratio against no shift."""
    from scipy.special import chdtri

    weights = compute_prior_ratio(prior, data.source_prior)
    mean_statistic = 2 * np.log(np.maximum(data.target_proba @ weights, 1e-300)).mean()
    # The source prior is estimated from a sample too, so both sample sizes count.
    both_groups = data.get_source()[2], data.target_groups
    statistic = mean_statistic / sum(1 / groups.effective_sample_size for groups in both_groups)
    threshold = chdtri(max(1, np.count_nonzero(data.source_prior) - 1), SIGNIFICANCE_LEVEL)
    shrinkage_factor = 1 - threshold / max(statistic, threshold)
    return shrinkage_factor * weights + 1 - shrinkage_factor


def _compute_prior_interval(data: ShiftData, prior: FloatArray) -> FloatArray:
    """Return 95% intervals that include the sampling error of both the target and the source.

    The target's mean adapted probabilities are a mixture of each class's. Solving for that
    mixture gives a second estimate, which needs no calibration; the interval covers both.
    """
    from scipy.special import stdtrit

    (source_proba, labels, source_groups), groups = data.get_source(), data.target_groups
    row_count, class_count = data.target_proba.shape
    identity = np.eye(class_count)
    class_rows = np.maximum(np.bincount(labels, minlength=class_count), 1)
    class_groups = np.maximum(source_groups.count_by_class(labels, class_count), 1)
    # Positive weights keep a class that is absent from the target identifiable.
    weights = (prior + 0.1 / class_count) / data.source_prior
    out_of_fold = reweight(source_proba, weights)
    # The model that held out a class's only group lacked the class, but the final model has it.
    is_singleton = class_groups == 1
    out_of_fold[is_singleton[labels]] = identity[labels[is_singleton[labels]]]
    means = compute_class_means(out_of_fold, labels, class_count)
    means[is_singleton] = identity[is_singleton]
    unmixing = np.linalg.inv(means + 1e-9 * identity)
    unmixed = reweight(data.target_proba, weights) @ unmixing

    if groups.is_variance_estimable:
        variance = (groups.sum_by_group(unmixed - unmixed.mean(0)) ** 2).sum(0) / row_count**2
    else:
        variance = np.maximum(unmixed.var(0), prior * (1 - prior)) / groups.effective_sample_size
    variance += 2 / groups.effective_sample_size**2 + prior[is_singleton].sum() ** 2
    estimates = np.array([prior, unmixed.mean(axis=0)])

    # The error of a class's mean counts in proportion to its true prevalence, which a class with
    # few rows can hide. So, as in Fieller's interval, its largest plausible prevalence is used.
    correction = np.sqrt(class_groups / np.maximum(class_groups - 1, 1)) / class_rows
    errors = (out_of_fold - means[labels]) @ unmixing * correction[labels, None]
    own_variance = (source_groups.sum_by_group(errors * identity[labels]) ** 2).sum(axis=0)
    quantiles = stdtrit(np.maximum(class_groups - 1, MIN_DEGREES_OF_FREEDOM), 0.975)
    denominators = np.maximum(1 - quantiles * np.sqrt(own_variance), 1e-9)
    prevalence = np.minimum((estimates.max(axis=0) + 2 * np.sqrt(variance)) / denominators, 1)
    errors *= (prevalence * quantiles)[labels, None]
    # A class with no observed error may still have some, at about one row's rate.
    variance += (estimates.max(axis=0) / class_groups) ** 2
    half_width = np.sqrt(1.96**2 * variance + (source_groups.sum_by_group(errors) ** 2).sum(axis=0))
    return np.clip(np.c_[estimates.min(0) - half_width, estimates.max(0) + half_width], 0, 1)
