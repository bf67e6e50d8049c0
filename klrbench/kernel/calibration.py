"""Calibration on out-of-fold scores: temperature scaling with regularised class biases."""

from dataclasses import dataclass

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.threads import split_into_blocks, sum_terms_in_parallel
from klrbench.kernel.losses import CrossEntropyLoss, Loss

# Precisions of the Gaussian priors on log(factor), on the slope and on each class bias.
PRIOR_PRECISIONS = (3.0, 3.0, 3.0)
MIN_USABLE_ROWS = 10
# More scores than this are split by rows into blocks, which are evaluated in parallel.
MAX_BLOCK_ENTRIES = 2**20


@dataclass(frozen=True)
class Calibration:
    """The affine map `scores * factor + bias`.

    `loss` is the mean loss of the held-out rows that it was fitted on, or NaN if it was not fitted.
    """

    factor: float
    bias: FloatArray
    loss: float = np.nan

    @classmethod
    def create_identity(cls, class_count: int) -> "Calibration":
        """Return the unfitted calibration, which leaves the scores unchanged."""
        return cls(1.0, np.zeros(class_count))

    @property
    def is_fitted(self) -> bool:
        return not np.isnan(self.loss)

    def __call__(self, scores: FloatArray) -> FloatArray:
        return scores * self.factor + self.bias.astype(scores.dtype)


def _find_classes_in_every_fold(loss: CrossEntropyLoss, training_weights: FloatArray) -> BoolArray:
    """Return a mask of the classes with positive weight in each row of `training_weights`."""
    counts = [np.bincount(loss.codes, weights, loss.class_count) for weights in training_weights]
    return np.min(counts, axis=0) > 0


def _evaluate_block(
    logits: FloatArray, loss: Loss, weights: FloatArray, factor: float, bias: FloatArray
) -> FloatArray:
    """Return the loss of `factor * logits + bias`, then its derivatives in `factor` and `bias`."""
    buffer = logits * factor
    buffer += bias[:, None]
    total_loss = loss.evaluate(buffer, out=buffer) @ weights
    loss.compute_gradient(buffer, weights, out=buffer)
    return np.r_[total_loss, np.vdot(buffer, logits), buffer.sum(axis=1)]


class Calibrator:
    """Fits `factor * scores + slope * log(class size) + class bias` on `held_out_rows`.

    The slope pools information across small classes. `training_weights` has shape (folds, rows).
    A class with no training weight in some fold is excluded, because that fold's model has never
    seen the class whereas the final model has.
    """

    def __init__(
        self, loss: Loss, weights: FloatArray, held_out_rows: IntArray, training_weights: FloatArray
    ) -> None:
        class_count = loss.class_count
        self._log_class_sizes = np.zeros(class_count)
        self._classes, self._usable_rows = np.arange(class_count), np.arange(len(held_out_rows))
        self._loss = loss[held_out_rows]
        if isinstance(loss, CrossEntropyLoss):
            class_sizes = np.bincount(loss.codes, weights, class_count)
            self._log_class_sizes = np.log(np.maximum(class_sizes, 1))
            self._log_class_sizes -= self._log_class_sizes.mean()
            is_in_every_fold = _find_classes_in_every_fold(loss, training_weights)
            self._classes = np.flatnonzero(is_in_every_fold)
            self._usable_rows = np.flatnonzero(is_in_every_fold[loss.codes[held_out_rows]])
            self._loss = loss[held_out_rows[self._usable_rows]].select_classes(self._classes)
        self._weights = weights[held_out_rows[self._usable_rows]]

    @property
    def has_minimum_rows(self) -> bool:
        """Whether there are at least two usable classes and `MIN_USABLE_ROWS` usable rows."""
        return len(self._classes) > 1 and len(self._usable_rows) >= MIN_USABLE_ROWS

    def _select_usable_scores(self, scores: FloatArray) -> FloatArray:
        """Return a float64 copy of `scores` with shape (usable classes, usable rows)."""
        return np.array(scores[np.ix_(self._usable_rows, self._classes)].T, np.float64, order="C")

    def compute_loss(self, scores: FloatArray) -> float:
        """Return the mean loss of `scores` on the usable rows, or 0 if there are none."""
        usable = self._select_usable_scores(scores)
        if not usable.size:
            return 0.0
        return float(np.average(self._loss.evaluate(usable, out=usable), weights=self._weights))

    def __call__(
        self,
        scores: FloatArray,
        *,
        class_biases: bool = True,
        prior_precisions: tuple[float, float, float] = PRIOR_PRECISIONS,
    ) -> Calibration:
        """Fit a calibration to `scores`, of shape (held-out rows, classes).

        Return the identity if `has_minimum_rows` is False.
        """
        from scipy.optimize import minimize

        if not self.has_minimum_rows:
            return Calibration.create_identity(scores.shape[1])
        logits = self._select_usable_scores(scores)
        logits -= logits.max(axis=0)
        # Scaling small scores (as at a tiny C) up to unit standard deviation is not penalised.
        free_log_factor = -np.log(min(float(logits.std()) or 1, 1))
        log_sizes = self._log_class_sizes[self._classes]
        bias_count = len(self._classes) if class_biases else 0
        precision = np.repeat(prior_precisions, (1, 1, bias_count))
        # The parameters are [log(factor), slope, *biases], scaled by their approximate curvature.
        row_curvature = np.r_[2, log_sizes.var(), np.full(bias_count, 1 / len(log_sizes))]
        scale = np.sqrt(precision + self._weights.sum() / 10 * row_curvature)
        row_blocks = split_into_blocks(logits.shape[1], max(1, MAX_BLOCK_ENTRIES // len(logits)))
        blocks = [
            (np.ascontiguousarray(logits[:, rows]), self._loss[rows], self._weights[rows])
            for rows in row_blocks
        ]
        del logits

        def subtract_prior_mode(params: FloatArray) -> FloatArray:
            return np.r_[params[0] - np.clip(params[0], 0, free_log_factor), params[1:]]

        def evaluate_objective(scaled_params: FloatArray) -> tuple[float, FloatArray]:
            params = scaled_params / scale
            factor = np.exp(params[0])
            bias = params[1] * log_sizes + (params[2:] if bias_count else 0)
            sums = sum_terms_in_parallel(
                lambda block: _evaluate_block(*block, factor, bias), blocks
            )
            total_loss, class_sums = sums[0], sums[2:]
            gradient = np.r_[factor * sums[1], class_sums @ log_sizes, class_sums[:bias_count]]
            deviations = subtract_prior_mode(params)
            penalty = precision @ deviations**2 / 2
            return total_loss + penalty, (gradient + precision * deviations) / scale

        factor_bounds = (-15 * scale[0], (15 + free_log_factor) * scale[0])
        result = minimize(
            evaluate_objective,
            np.r_[free_log_factor * scale[0], np.zeros(1 + bias_count)],
            jac=True,
            bounds=[factor_bounds, *[(None, None)] * (1 + bias_count)],
            options={"gtol": 1e-2},
        )
        params = result.x / scale
        bias = params[1] * self._log_class_sizes
        bias[self._classes[:bias_count]] += params[2:]
        loss = (result.fun - precision @ subtract_prior_mode(params) ** 2 / 2) / self._weights.sum()
        return Calibration(float(np.exp(params[0])), bias, float(loss))
