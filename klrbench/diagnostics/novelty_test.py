"""A test for more rows with high novelty scores than any mixture of the classes explains."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.diagnostics import thresholds
from klrbench.shift.groups import Groups

POSTERIOR_SAMPLE_COUNT = 4000


class NoveltyScores(NamedTuple):
    """Each row's novelty score, and the class of its nearest training row."""

    values: FloatArray
    nearest_class: IntArray


@dataclass(frozen=True)
class ReferenceScores:
    """Leave-one-group-out novelty scores of training rows. `prior` is the source prior."""

    scores: NoveltyScores
    labels: IntArray
    groups: Groups
    prior: FloatArray

    def compute_p_values(self, values: FloatArray) -> FloatArray:
        """Return the conformal p-value of each novelty score in `values`."""
        order, count = np.argsort(self.scores.values), len(self.labels)
        weights = self._compute_row_weights(self.prior)[self.labels]
        tails = np.r_[weights[order][::-1].cumsum()[::-1] / weights.sum(), 0]
        fractions = tails[np.searchsorted(self.scores.values[order], values)]
        return np.minimum((count * fractions + 1) / (count + 1), 1)

    def estimate_novel_fraction(
        self, target: NoveltyScores, groups: Groups, prior: FloatArray
    ) -> tuple[float, BoolArray]:
        """Return a lower confidence bound on the novel fraction, and a mask of the novel rows."""
        class_weights = self._compute_row_weights(prior + 1e-9)
        weights, rng = class_weights[self.labels], np.random.default_rng(0)
        # As in weighted conformal prediction, one more group may lie in the tail, and it has the
        # largest weight. A class with few rows that has grown therefore explains many high scores.
        extra_weight = float(class_weights.max()) * self.groups.mean_size
        target_size, bound = groups.effective_sample_size, 0.0

        def sample_total_weight(is_selected: BoolArray, extra: float) -> FloatArray:
            """Sample the Bayesian-bootstrap weight of the selected rows, as a gamma variable."""
            group_weights = np.r_[np.bincount(self.groups.ids, weights * is_selected), extra]
            scale = group_weights @ group_weights / group_weights.sum()
            return rng.gamma(group_weights.sum() / scale, scale, POSTERIOR_SAMPLE_COUNT)

        for tail in thresholds.NOVELTY_TAILS:
            threshold = self._compute_threshold(weights, tail)
            if observed := np.mean(target.values > threshold):
                is_above = self.scores.values > threshold
                above, below = (
                    sample_total_weight(is_above, extra_weight),
                    sample_total_weight(~is_above, 0),
                )
                rate = rng.beta(
                    observed * target_size, (1 - observed) * target_size + 1, len(above)
                )
                novel_fraction = rate - (1 - rate) * above / below
                level = thresholds.NOVELTY_SIGNIFICANCE_LEVEL / len(thresholds.NOVELTY_TAILS)
                bound = max(bound, float(np.quantile(novel_fraction, level)))
        is_novel = np.zeros(len(target.values), bool)
        is_novel[np.argsort(-target.values)[: int(np.ceil(bound * len(is_novel)))]] = True
        # A new class lies next to a few known ones, so the excess is also counted next to each.
        for label in np.unique(target.nearest_class) if bound else ():
            rows = np.flatnonzero(target.nearest_class == label)
            is_near = self.scores.nearest_class == label
            count = self._count_excess_scores(
                target.values[rows], weights * (is_near | ~is_near.any())
            )
            is_novel[rows[np.argsort(-target.values[rows])[:count]]] = True
        return bound, is_novel

    def _count_excess_scores(self, values: FloatArray, weights: FloatArray) -> int:
        """Return the excess count of `values` in the reference tails, or 0 if insignificant."""
        counts = [0]
        for tail in thresholds.NOVELTY_TAILS:
            threshold = self._compute_threshold(weights, tail)
            rate = weights @ (self.scores.values > threshold) / weights.sum()
            excess = np.count_nonzero(values > threshold) - rate * len(values)
            if excess > thresholds.MIN_CLASS_EXCESS * np.sqrt(1 + rate * len(values)):
                counts.append(round(excess / (1 - rate)))
        return max(counts)

    def _compute_row_weights(self, prior: FloatArray) -> FloatArray:
        """Return the weight of one reference row of each class, in a sample with class `prior`."""
        return prior / np.maximum(np.bincount(self.labels, minlength=len(prior)), 1)

    def _compute_threshold(self, weights: FloatArray, tail: float) -> float:
        values = self.scores.values
        return float(np.quantile(values, 1 - tail, weights=weights, method="inverted_cdf"))
