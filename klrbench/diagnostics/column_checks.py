"""Detection of target columns that no mixture of the training classes explains.

One mixture of the classes' histograms is fitted to all columns at once. A column has changed if
its histogram differs from the mixture's. It is invalid only if it also has invalid values:
missing values, unseen categories, or numbers that are rescaled or out of range.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.data.schema import UNSEEN_CODE, Schema
from klrbench.diagnostics import thresholds
from klrbench.diagnostics.label_shift_test import fit_mixture
from klrbench.shift.groups import Groups

# The edges are the minimum, the octiles and the maximum. Each edge has a bin for the values that
# equal it, and there is one bin between each two.
EDGE_COUNT = 9
BELOW_BIN, ABOVE_BIN, MISSING_BIN = 0, 2 * EDGE_COUNT, 2 * EDGE_COUNT + 1
BIN_COUNT, MAX_ROUNDS = MISSING_BIN + 1, 12

ChangeKind = Literal["missing", "unseen", "scale", "range", "moved"]


class ColumnChange(NamedTuple):
    """A changed column, with the `observed` and `expected` fractions of its invalid values.

    For the kind "scale" the two are medians. The kind "moved" has no invalid values.
    """

    column: int
    kind: ChangeKind
    observed: float = 0.0
    expected: float = 0.0
    is_invalid: bool = False


def find_changed_columns(
    source: FloatArray,
    labels: IntArray,
    source_groups: Groups,
    target: FloatArray,
    groups: Groups,
    schema: Schema,
    limits: FloatArray,
) -> Iterator[ColumnChange]:
    """Yield the changed columns of `target`. `limits` holds the training minima and maxima."""
    from scipy.special import chdtri, rel_entr

    edges = np.r_[limits[:1], _compute_octiles(source), limits[1:]]
    histograms = _compute_histograms(source, labels, edges)
    observed = _compute_histograms(target, np.zeros(len(target), int), edges)[0]
    class_sizes, target_size = np.bincount(labels), groups.effective_sample_size
    significance_level = thresholds.COLUMN_SIGNIFICANCE_LEVEL / 2 / len(observed)
    critical_values = chdtri(np.arange(1, BIN_COUNT), significance_level)

    def run_g_test(first: FloatArray, second: FloatArray, source_size: FloatArray) -> FloatArray:
        """Return each column's G statistic over its critical value; 0 for a small distance."""
        pooled = (target_size * first + source_size * second) / (target_size + source_size)
        statistic = target_size * rel_entr(first, pooled) + source_size * rel_entr(second, pooled)
        freedom = np.maximum(np.count_nonzero(pooled > 1e-9, axis=1) - 1, 1)
        noise = 0.4 * np.sqrt(pooled * (1 - pooled) * (1 / target_size + 1 / source_size)).sum(1)
        distance = np.abs(first - second).sum(axis=1) / 2
        is_large = distance >= np.maximum(thresholds.MIN_COLUMN_DISTANCE, noise)
        return np.where(is_large, 2 * statistic.sum(axis=1) / critical_values[freedom - 1], 0)

    # A column that is entirely missing, and never was in training, needs no test.
    is_blank = np.isnan(target).all(axis=0) & ~np.isnan(source).any(axis=0)
    is_excluded = np.array(is_blank)
    # A changed column biases the mixture, so it is refitted without the largest statistics.
    for _ in range(MAX_ROUNDS):
        is_fitted = is_excluded if is_excluded.all() else ~is_excluded
        prior = _fit_histogram_mixture(histograms[:, is_fitted], observed[is_fitted], class_sizes)
        both = observed, np.tensordot(prior, histograms, 1)
        # A column's effective source size is that of its bin with the largest row weights.
        row_weights = np.tensordot(prior**2 / class_sizes, histograms, 1) / (both[1] + 1e-12)
        source_size = 1 / row_weights.max(axis=1, keepdims=True) / source_groups.mean_size
        # The second test finds a few invalid values, which the noise of all bins would mask.
        faulty = [fractions[:, [BELOW_BIN, ABOVE_BIN, MISSING_BIN]].sum(1) for fractions in both]
        first, second = (np.c_[fraction, np.maximum(1 - fraction, 0)] for fraction in faulty)
        evidence = run_g_test(*both, source_size)
        evidence = np.maximum(evidence, run_g_test(first, second, source_size))
        if (worst := float(evidence[~is_excluded].max(initial=0))) <= 1:
            break
        is_excluded |= evidence > max(1, worst / 2)
    weights = (prior / class_sizes)[labels]
    for index in map(int, np.flatnonzero(is_blank | (evidence > 1))):
        own_limits = None if schema[index].categories else limits[:, index]
        yield _classify_change(index, source[:, index], weights, target[:, index], own_limits)


def _classify_change(
    index: int,
    source: FloatArray,
    weights: FloatArray,
    target: FloatArray,
    limits: FloatArray | None,
) -> ColumnChange:
    """Return the kind of change of column `index`. `limits` is None if it is categorical."""
    faults = [ColumnChange(index, "missing", np.isnan(target).mean(), weights @ np.isnan(source))]
    if limits is None:
        rates = np.mean(target == UNSEEN_CODE), weights @ (source == UNSEEN_CODE)
        faults.append(ColumnChange(index, "unseen", *rates))
    else:
        distance = np.maximum(limits[0] - target, target - limits[1])
        outside = float(np.mean(distance > 0))
        if medians := _find_rescaling(source, weights, target, outside):
            return ColumnChange(index, "scale", *medians, is_invalid=True)
        if outside < thresholds.MIN_OUT_OF_RANGE_FRACTION:
            outside = np.mean(distance > thresholds.MIN_INVALID_RANGES * np.ptp(limits))
        faults.append(ColumnChange(index, "range", outside))
    fault = max(faults, key=lambda fault: fault.observed - fault.expected)
    if (excess := fault.observed - fault.expected + 1e-9) < thresholds.MIN_COLUMN_DISTANCE:
        return ColumnChange(index, "moved")
    minimum = max(thresholds.MIN_INVALID_FRACTION, thresholds.MIN_INVALID_ROWS / len(target))
    return fault._replace(is_invalid=excess >= minimum)


def _find_rescaling(
    source: FloatArray, weights: FloatArray, target: FloatArray, outside: float
) -> tuple[float, float] | None:
    """Return the medians of `target` and `source` if they differ by a factor or an offset."""
    from scipy.stats import ks_2samp

    def compute_quantiles(values: FloatArray, weights: FloatArray | None = None) -> FloatArray:
        """Return four central quantiles, median first, and both tails; NaN for too few values."""
        is_used = ~np.isnan(values) & (True if weights is None else weights > 0)
        levels = [0.5, 0.2, 0.8, 0.95, thresholds.OFFSET_TAIL, 1 - thresholds.OFFSET_TAIL]
        if is_used.sum() < thresholds.MIN_INVALID_ROWS:
            return np.full(len(levels), np.nan)
        weights = None if weights is None else weights[is_used]
        return np.quantile(values[is_used], levels, weights=weights, method="inverted_cdf")

    after, before = compute_quantiles(target), compute_quantiles(source, weights)
    target_logs, source_logs = (np.log(abs(np.where(x, x, np.nan))) for x in (target, source))
    factors = (compute_quantiles(target_logs) - compute_quantiles(source_logs, weights))[:4]
    is_outside, ratio = outside >= thresholds.MIN_RESCALED_FRACTION, thresholds.MAX_SCALE_RATIO
    min_factor = thresholds.MODERATE_SCALE_FACTOR if is_outside else thresholds.LARGE_SCALE_FACTOR
    has_factor = abs(factors).min() >= np.log(min_factor) and np.ptp(factors) <= np.log(ratio)
    spreads = np.ptp(after[:4]), np.ptp(before[:4])
    is_in_tail = after[1] > before[5] or after[2] < before[4]
    if not (has_factor or (is_in_tail and max(spreads) <= ratio * min(spreads))):
        return None
    # A subgroup has the distribution of the training values that it spans. No factor changes 0.
    if not len(values := target[abs(target) > 0]):
        return None
    spanned = source[(source >= values.min()) & (source <= values.max()) & (source != 0)]
    p_value = ks_2samp(spanned, values).pvalue if len(spanned) > 2 else 0
    return None if p_value >= thresholds.SUBGROUP_SIGNIFICANCE_LEVEL else (after[0], before[0])


def _compute_octiles(source: FloatArray) -> FloatArray:
    """Return each column's octiles, as midpoints so that only a repeated value can equal one."""
    ordered, last = np.sort(source, axis=0), np.maximum((~np.isnan(source)).sum(axis=0) - 1, 0)
    below = (np.linspace(0, 1, EDGE_COUNT)[1:-1, None] * last).astype(int)
    above = np.minimum(below + 1, last)
    return (np.take_along_axis(ordered, below, 0) + np.take_along_axis(ordered, above, 0)) / 2


def _compute_histograms(X: FloatArray, labels: IntArray, edges: FloatArray) -> FloatArray:
    """Return the normalised per-class histograms of `X`, of shape (classes, columns, bins)."""
    bins = sum((edge < X).astype(np.int8) + (edge <= X) for edge in edges)
    bins = np.where(np.isnan(X), MISSING_BIN, bins)
    class_sizes, column_count = np.bincount(labels), X.shape[1]
    indices = (labels[:, None] * column_count + np.arange(column_count)) * BIN_COUNT + bins
    counts = np.bincount(indices.ravel(), minlength=len(class_sizes) * column_count * BIN_COUNT)
    return counts.reshape(-1, column_count, BIN_COUNT) / class_sizes[:, None, None]


def _fit_histogram_mixture(
    histograms: FloatArray, observed: FloatArray, class_sizes: IntArray
) -> FloatArray:
    """Return the class prior whose mixture minimises the chi-squared distance to `observed`."""
    scale = 1 / (histograms.mean(axis=0) + observed + 0.01)
    offsets = ((histograms - observed) * np.sqrt(scale)).reshape(len(histograms), -1)
    # Each histogram's sampling variance would bias the prior towards uniform, so it is subtracted.
    variance = (histograms * (1 - histograms) * scale).sum(axis=(1, 2))
    gram = offsets @ offsets.T - np.diag(variance / np.maximum(class_sizes - 1, 1))
    values, vectors = np.linalg.eigh(gram)
    values = np.maximum(values, 1e-3 * variance.mean() / class_sizes.max())
    return fit_mixture(vectors * values @ vectors.T)
