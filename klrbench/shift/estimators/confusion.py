"""Importance weights from the confusion matrix of out-of-fold predictions: BBSE and RLLS.

Both estimators solve for d = w - 1, the change in the weights w that explains the change in the
distribution of predicted classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.shift.estimators.nonnegative import solve_nonnegative_step

# The RLLS penalty is PENALTY_FRACTION times a bound on the confusion matrix's estimation error.
# The bound holds with probability 1 - FAILURE_PROBABILITY.
PENALTY_FRACTION = 0.01
FAILURE_PROBABILITY = 0.05
BISECTION_STEPS = 32


@dataclass(frozen=True)
class ConfusionStatistics:
    """The statistics of hard predictions that BBSE and RLLS use.

    `joint_matrix[k, y]` is the source probability of true class y and predicted class k.
    `prediction_shift[k]` is the target's minus the source's fraction of rows predicted as k.
    """

    joint_matrix: FloatArray
    prediction_shift: FloatArray
    source_size: int

    @classmethod
    def from_predictions(
        cls,
        out_of_fold_proba: FloatArray,
        labels: IntArray,
        target_proba: FloatArray,
        source_prior: FloatArray,
    ) -> Self:
        """Count the predicted classes, and scale the matrix's column sums to `source_prior`."""
        class_count = len(source_prior)
        joint_matrix = np.zeros((class_count, class_count))
        np.add.at(joint_matrix, (out_of_fold_proba.argmax(axis=1), labels), 1)
        joint_matrix *= source_prior / np.maximum(joint_matrix.sum(axis=0), 1)
        target_counts = np.bincount(target_proba.argmax(axis=1), minlength=class_count)
        prediction_shift = target_counts / len(target_proba) - joint_matrix.sum(axis=1)
        return cls(joint_matrix, prediction_shift, len(labels))


def estimate_bbse_weights(statistics: ConfusionStatistics) -> FloatArray:
    """Return the weights of black box shift estimation (Lipton, Wang and Smola, 2018).

    If the confusion matrix is singular, the minimum-norm change d is used.
    """
    change = np.linalg.lstsq(statistics.joint_matrix, statistics.prediction_shift, rcond=1e-10)[0]
    return _replace_degenerate_weights(np.maximum(1 + change, 0))


def estimate_rlls_weights(statistics: ConfusionStatistics) -> FloatArray:
    """Return the weights of regularised learning under label shift (Azizzadenesheli et al., 2019).

    RLLS minimises |joint_matrix d - prediction_shift| + penalty |d| subject to d >= -1. The minimum
    is the ridge solution with ridge = penalty |residual| / |d|, which is found by bisection.
    """
    matrix, shift = statistics.joint_matrix, statistics.prediction_shift
    log_term = 2 * np.log(2 * len(matrix) / FAILURE_PROBABILITY) / statistics.source_size
    penalty = PENALTY_FRACTION * 3 * (log_term / 3 + np.sqrt(log_term))
    gram, right_side = matrix.T @ matrix, matrix.T @ shift
    weights = np.ones(len(matrix))
    low, high = -14.0, 6.0
    for _ in range(BISECTION_STEPS):
        log_ridge = (low + high) / 2
        ridge = 10**log_ridge
        hessian = gram + ridge * np.eye(len(gram))
        gradient = hessian @ (weights - 1) - right_side
        weights = weights + solve_nonnegative_step(hessian, gradient, weights)
        residual_norm = np.linalg.norm(matrix @ (weights - 1) - shift)
        is_too_large = ridge * np.linalg.norm(weights - 1) > penalty * residual_norm
        low, high = (low, log_ridge) if is_too_large else (log_ridge, high)
    return _replace_degenerate_weights(weights)


def _replace_degenerate_weights(weights: FloatArray) -> FloatArray:
    """Return `weights`, or ones if all are at most 1e-6.

    That happens if every target row is predicted as a class that no source row is predicted as.
    """
    return weights if weights.max() > 1e-6 else np.ones(len(weights))
