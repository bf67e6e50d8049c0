"""The standard classifiers for frozen embeddings: a linear probe and the nearest class mean.

Both work on rows that are scaled to unit length. `Model.predict_uncalibrated` gives their
predictions as the literature defines them.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.models.external import EstimatorLearner
from klrbench.models.training_set import DEFAULT_FOLD_COUNT

# The regularisation strengths 1 / C. Unit-length rows need a much larger C than standardised ones.
LINEAR_PROBE_ALPHAS = (10.0, 1.0, 0.1, 0.01, 1e-3, 1e-4)
LINEAR_PROBE_MAX_ITER = 2000
# Unit-length rows have small gradients, so scikit-learn's default tolerance stops too early.
LINEAR_PROBE_TOL = 1e-6


@dataclass(frozen=True)
class LinearProbeFactory:
    """A factory of multinomial logistic regressions, which are deterministic and need no seed."""

    def __call__(self, seed: int) -> Any:
        # Importing scikit-learn takes a second, which the kernel models avoid.
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(max_iter=LINEAR_PROBE_MAX_ITER, tol=LINEAR_PROBE_TOL)


class NearestClassMean:
    """A classifier whose score is minus the squared distance to each class's mean row."""

    def __init__(self, seed: int) -> None:
        """Accept and ignore `seed`, so that the class is an estimator factory."""

    def fit(self, X: FloatArray, y: IntArray) -> Self:
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == label].mean(axis=0) for label in self.classes_])
        return self

    def decision_function(self, X: FloatArray) -> FloatArray:
        """Return minus the squared distances, up to a constant in each row."""
        scores: FloatArray = 2 * X @ self.means_.T - (self.means_**2).sum(axis=1)
        return scores


def build_linear_probe_learner(folds: int = DEFAULT_FOLD_COUNT) -> EstimatorLearner:
    """Return the learner of a linear probe, whose C minimises the cross-validated log loss."""
    grid = {"alpha": list(LINEAR_PROBE_ALPHAS)}
    return EstimatorLearner(LinearProbeFactory(), grid, folds, calibrate=False, scaling="l2")


def build_nearest_class_mean_learner(folds: int = DEFAULT_FOLD_COUNT) -> EstimatorLearner:
    """Return the learner of the nearest class mean. The folds only calibrate its probabilities."""
    return EstimatorLearner(NearestClassMean, folds=folds, scaling="l2")
