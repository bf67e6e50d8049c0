"""A test of the label-shift assumption: that the target is a mixture of the source classes.

The statistic is the maximum mean discrepancy (MMD) in random Fourier features of the rows, so it
does not depend on a classifier.
"""

from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.diagnostics import thresholds
from klrbench.shift.estimators.nonnegative import solve_nonnegative_step
from klrbench.shift.groups import MIN_DEGREES_OF_FREEDOM, Groups
from klrbench.shift.weighting import compute_class_means

FREQUENCY_COUNT, BOOTSTRAP_COUNT = 256, 499


class LabelShiftTest(NamedTuple):
    """The p-value, and the nearest mixture's unbiased squared MMD and class prior.

    The first two are NaN for a test that could not be computed, which counts as rejected.
    """

    p_value: float
    distance: float
    prior: FloatArray

    def is_rejected(
        self,
        significance_level: float = thresholds.SHIFT_SIGNIFICANCE_LEVEL,
        min_distance: float = thresholds.MIN_SHIFT_DISTANCE,
    ) -> bool:
        return not (self.p_value >= significance_level or self.distance <= min_distance)


def run_label_shift_test(
    source: FloatArray, labels: IntArray, source_groups: Groups, target: FloatArray, groups: Groups
) -> LabelShiftTest:
    """Test scaled `target` rows against `source`, whose `labels` must include every class."""
    if not (np.isfinite(source).all() and np.isfinite(target).all()):
        return LabelShiftTest(np.nan, np.nan, np.bincount(labels) / len(labels))
    rng, class_count = np.random.default_rng(0), int(labels.max()) + 1
    source, target = _compute_fourier_features(source, target, class_count, rng)
    means = compute_class_means(source, labels, class_count)
    offsets = means - target.mean(axis=0)
    prior = fit_mixture(offsets @ offsets.T)
    observed = float(np.sum((prior @ offsets) ** 2))

    # Each group's term in the error of the mixture's mean. A class of one group has no variance
    # of its own, so it takes that of all rows.
    class_groups = source_groups.count_by_class(labels, class_count)
    correction = np.sqrt(class_groups / np.maximum(class_groups - 1, 1))
    residuals = source - np.where(class_groups[:, None] > 1, means, source.mean(axis=0))[labels]
    residuals *= (correction * prior / np.bincount(labels))[labels, None]
    source_terms = source_groups.sum_by_group(residuals)
    # Likewise for the target's mean. The source supplies the variance if it has too few groups.
    scale = 1.0
    if not groups.is_variance_estimable:
        scale = source_groups.effective_sample_size / groups.effective_sample_size
        target, groups = source, source_groups
    scale *= len(groups.sizes) / max(len(groups.sizes) - 1, 1)
    target_terms = groups.sum_by_group(target - target.mean(axis=0)) * scale**0.5 / len(target)

    # A wild bootstrap. A class's terms share a Student factor, since its variance is estimated.
    terms = np.concatenate([source_terms, target_terms], dtype=np.float32)
    multipliers = rng.standard_normal((BOOTSTRAP_COUNT, len(terms)), np.float32)
    freedom = np.maximum(class_groups - 1, MIN_DEGREES_OF_FREEDOM)
    factors = np.sqrt(freedom / rng.chisquare(freedom, (BOOTSTRAP_COUNT, class_count)))
    first_rows = np.unique(source_groups.ids, return_index=True)[1]
    multipliers[:, : len(source_terms)] *= factors[:, labels[first_rows]]
    null_statistics = np.sum((multipliers @ terms) ** 2, axis=1)
    p_value = (1 + np.sum(null_statistics >= observed)) / (BOOTSTRAP_COUNT + 1)
    return LabelShiftTest(float(p_value), observed - float(np.sum(terms**2)), prior)


def fit_mixture(gram: FloatArray) -> FloatArray:
    """Return the class prior q that minimises q' `gram` q."""
    # The penalty holds the sum near 1, and rescaling then makes it exact.
    penalty, zeros = 10 * gram.diagonal().max() + 1, np.zeros(len(gram))
    prior = solve_nonnegative_step(gram + penalty, zeros - penalty, zeros)
    return prior / prior.sum()


def _compute_fourier_features(
    source: FloatArray, target: FloatArray, class_count: int, rng: np.random.Generator
) -> list[FloatArray]:
    """Return both samples' random Fourier features for a median-bandwidth Gaussian kernel."""
    shuffled = source[rng.permutation(len(source))[:1000]]
    count = max(FREQUENCY_COUNT, 2 * class_count)
    distances = np.sum(np.diff(shuffled, axis=0) ** 2, axis=1)
    median_distance = np.median(distances[distances > 0]) if distances.any() else 1
    frequencies = rng.normal(scale=np.sqrt(2 / median_distance), size=(source.shape[1], count))
    phases = np.clip((np.r_[source, target] - shuffled[0]) @ frequencies, -1e30, 1e30).astype("f4")
    return np.split(np.c_[np.cos(phases), np.sin(phases)] / count**0.5, [len(source)])
