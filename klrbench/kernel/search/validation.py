"""The validation loss of stacked cross-validation fits, with or without calibration."""

from dataclasses import dataclass

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.kernel.calibration import Calibrator
from klrbench.kernel.losses import Loss


@dataclass(frozen=True)
class ValidationScorer:
    """Computes the held-out loss of scores of shape (fits, classes, rows).

    The first `fold_count` fits are the folds. `held_out_indices` holds the fold index and the row
    index of each held-out score, and `weights` holds its weight.
    """

    loss: Loss
    calibrator: Calibrator
    fold_count: int
    held_out_indices: tuple[IntArray, ...]
    weights: FloatArray

    @classmethod
    def from_folds(
        cls,
        loss: Loss,
        weights: FloatArray,
        held_out_weights: FloatArray,
        training_weights: FloatArray,
    ) -> "ValidationScorer":
        """Build a scorer for the folds in `held_out_weights`. `training_weights` has all folds."""
        indices = np.nonzero(held_out_weights)
        calibrator = Calibrator(loss, weights, indices[1], training_weights)
        return cls(loss, calibrator, len(held_out_weights), indices, held_out_weights[indices])

    def select_held_out_scores(self, scores: FloatArray) -> FloatArray:
        """Return the out-of-fold entries of the stacked `scores`, of shape (rows, classes)."""
        folds, rows = self.held_out_indices
        return scores[folds, :, rows]

    def compute_raw_loss(self, scores: FloatArray) -> float:
        """Return the uncalibrated held-out loss of the stacked `scores`."""
        return self._compute_mean_loss(self.select_held_out_scores(scores))

    def compute_calibrated_loss(self, scores: FloatArray) -> float:
        """Return the calibrated held-out loss of the stacked `scores`."""
        return self.compute_held_out_loss(self.select_held_out_scores(scores))

    def compute_held_out_loss(self, held_out_scores: FloatArray) -> float:
        """Return the calibrated loss of `held_out_scores`, or the raw loss if rows are too few."""
        if not self.calibrator.has_minimum_rows:
            return self._compute_mean_loss(held_out_scores)
        return self.calibrator(held_out_scores, class_biases=False).loss

    def _compute_mean_loss(self, held_out_scores: FloatArray) -> float:
        scores = held_out_scores.T
        row_loss = self.loss[self.held_out_indices[1]].evaluate(scores, out=np.empty_like(scores))
        return float(np.average(row_loss, weights=self.weights))
