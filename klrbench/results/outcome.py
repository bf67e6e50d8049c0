"""The predictions of one method on one test sample, with the ground truth of its rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray

CALIBRATION_BIN_COUNT = 15
# The fields of `Outcome` whose first axis is the test rows.
ROW_FIELDS = (
    "proba",
    "fitted_candidates",
    "decisions",
    "labels",
    "candidates",
    "posterior",
    "expected_candidates",
    "prediction_sets",
)


@dataclass(frozen=True)
class Outcome:
    """The input of every metric. Unknown arrays are None; matrices are (test rows, classes).

    Attributes
    ----------
    source_counts
        The number of training rows of each class, which may be unknown for saved outputs.
    target_prior
        The class prior that the test labels were sampled from.
    min_probability
        The value at which predicted probabilities are clipped from below.
    proba, fitted_candidates
        Exactly one is set: class probabilities, or the outputs of ridge regression.
    decisions
        The predicted class indices, if they are not the arg max of the scores.
    estimated_prior
        The target prior that the method's class weights imply.
    batch_counts
        The class counts of the batch that `estimated_prior` was estimated on.
    labels, candidates
        The true class indices and the candidate sets of the test rows.
    posterior, expected_candidates
        For synthetic data, the conditional expectations of `labels` and `candidates` given x.
    prediction_sets
        The conformal prediction sets, as booleans.
    """

    source_counts: IntArray | None
    target_prior: FloatArray
    min_probability: float
    proba: Any = None
    fitted_candidates: Any = None
    decisions: Any = None
    estimated_prior: Any = None
    batch_counts: Any = None
    labels: Any = None
    candidates: Any = None
    posterior: Any = None
    expected_candidates: Any = None
    prediction_sets: Any = None

    @property
    def scores(self) -> FloatArray:
        """`proba`, or `fitted_candidates` for a model without probabilities."""
        return self.fitted_candidates if self.proba is None else self.proba

    @cached_property
    def predicted(self) -> IntArray:
        """The predicted class index of each row."""
        return self.scores.argmax(axis=1) if self.decisions is None else self.decisions

    @cached_property
    def is_correct(self) -> BoolArray:
        return self.predicted == self.labels

    @cached_property
    def true_class_scores(self) -> FloatArray:
        """The score of each row's true class."""
        return self.select_true_class_entries(self.scores)

    def select_true_class_entries(self, matrix: FloatArray) -> FloatArray:
        """Return `matrix[i, labels[i]]` for each row i."""
        return matrix[np.arange(len(matrix)), self.labels]

    def select_predicted_entries(self, matrix: FloatArray) -> FloatArray:
        """Return `matrix[i, predicted[i]]` for each row i."""
        return matrix[np.arange(len(matrix)), self.predicted]

    def select_rows(self, mask: BoolArray) -> Self:
        """Return the outcome restricted to the test rows where `mask` is True."""
        arrays = {name: getattr(self, name) for name in ROW_FIELDS}
        return replace(
            self, **{name: array[mask] for name, array in arrays.items() if array is not None}
        )

    @cached_property
    def class_counts(self) -> list[Any]:
        """The number of test rows, and of correctly classified test rows, in each class."""
        class_count = len(self.target_prior)
        return [
            np.bincount(self.labels, weights, class_count) for weights in (None, self.is_correct)
        ]

    @cached_property
    def confidence_bins(self) -> list[Any]:
        """The row count, the correct row count and the summed confidence of each confidence bin."""
        confidence = self.select_predicted_entries(self.proba)
        bin_count = CALIBRATION_BIN_COUNT
        bin_indices = np.minimum((confidence * bin_count).astype(int), bin_count - 1)
        return [
            np.bincount(bin_indices, weights, bin_count)
            for weights in (None, self.is_correct, confidence)
        ]
