"""Conversion of an external classifier's probabilities or decision scores to class scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.errors import InputError, format_list
from klrbench.models.training_set import select_rows

MIN_PROBABILITY = 1e-15
# Decision scores are rescaled to this mean distance below their row's maximum.
MEAN_DECISION_MARGIN = 2.0
PAIRWISE_SCORES_MESSAGE = (
    "{}.decision_function does not return one score per class. If it returns one-vs-one scores, "
    "set decision_function_shape='ovr'"
)


def find_class_indices(labels: Any, classes: NDArray[Any]) -> IntArray:
    """Return the index of each of `labels` in `classes`, or -1 for an unknown label."""
    indices = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([indices.get(label, -1) for label in np.ravel(labels).tolist()])


def predict_raw_scores(estimator: Any, X: Any, classes: NDArray[Any]) -> FloatArray:
    """Return log-probabilities, or else decision scores, with one column per entry of `classes`.

    The maximum of each row is 0. A class that `estimator` was not trained on has the score -inf.
    """
    if hasattr(estimator, "predict_proba"):
        with np.errstate(divide="ignore"):
            outputs = np.log(estimator.predict_proba(X))
    else:
        outputs = estimator.decision_function(X)
        outputs = np.c_[-outputs, outputs] / 2 if outputs.ndim == 1 else outputs
    columns = find_class_indices(estimator.classes_, classes)
    if outputs.shape[1] != len(columns):
        raise InputError(PAIRWISE_SCORES_MESSAGE.format(type(estimator).__name__))
    if np.isnan(outputs).any():
        raise ValueError(f"{type(estimator).__name__} returned NaN probabilities or scores")
    scores = np.full((len(outputs), len(classes)), -np.inf)
    scores[:, columns[columns >= 0]] = outputs[:, columns >= 0]
    row_maxima = scores.max(axis=1, keepdims=True)
    return scores - np.where(np.isfinite(row_maxima), row_maxima, 0)


def validate_outputs(estimator: Any, X: Any, classes: NDArray[Any]) -> None:
    """Raise `InputError` unless `estimator`, fitted on `X`, returns one score per class."""
    fitted_classes = np.asarray(estimator.classes_)
    missing_classes = classes[find_class_indices(classes, fitted_classes) < 0]
    # A class may have no row in a source sample. That is an error only if the estimator has other
    # classes instead, as a frozen model with different labels does.
    if len(missing_classes) and (find_class_indices(fitted_classes, classes) < 0).any():
        raise InputError(
            f"{type(estimator).__name__}.classes_ has "
            f"{format_list([*map(repr, fitted_classes.tolist())])}, "
            f"and does not include {format_list([*map(repr, missing_classes.tolist())])}"
        )
    # Three classes form three pairs, so only the predictions reveal pairwise scores.
    has_decision_scores = hasattr(estimator, "predict") and not hasattr(estimator, "predict_proba")
    if len(fitted_classes) == 3 and has_decision_scores:
        row_count = X.shape[0] if hasattr(X, "shape") else len(X)
        rows = select_rows(X, np.unique(np.linspace(0, row_count - 1, 300).astype(int)))
        predicted = find_class_indices(estimator.predict(rows), fitted_classes)
        agrees = estimator.decision_function(rows).argmax(axis=1) == predicted
        if min(agrees[predicted == label].mean() for label in np.unique(predicted)) < 0.3:
            raise InputError(PAIRWISE_SCORES_MESSAGE.format(type(estimator).__name__))


@dataclass(frozen=True)
class ScoreNormalizer:
    """Clips raw scores from below at `min_score`, and multiplies them by `scale`."""

    min_score: float
    scale: float

    @classmethod
    def from_scores(
        cls, raw_scores: FloatArray, are_probabilities: bool, allow_rescaling: bool
    ) -> Self:
        """Fit the normalizer on out-of-fold `raw_scores`. Only decision scores are rescaled."""
        finite = raw_scores[np.isfinite(raw_scores)]
        if are_probabilities:
            # A probability of 0 counts as half the smallest positive one.
            return cls(float(max(finite.min() - np.log(2), np.log(MIN_PROBABILITY))), 1.0)
        mean_margin = float(-finite.mean()) or 1.0
        scale = MEAN_DECISION_MARGIN / mean_margin if allow_rescaling else 1.0
        return cls(2 * float(finite.min()) - mean_margin, scale)

    def __call__(self, raw_scores: FloatArray) -> FloatArray:
        return np.maximum(raw_scores, self.min_score) * self.scale
