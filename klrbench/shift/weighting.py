"""Reweighting and truncation of class probabilities: Eqs. (3) and (8) of Wen, Betken and Hang."""

import numpy as np
from numpy.typing import ArrayLike

from klrbench.compute.arrays import FloatArray, IntArray


def validate_proba_and_vector(
    proba: ArrayLike, class_values: ArrayLike, names: tuple[str, str]
) -> tuple[FloatArray, FloatArray]:
    """Return the (rows, classes) matrix `proba` and the vector `class_values` as float64 arrays.

    Raise `ValueError` unless both are finite, non-negative and not all zero. `names` are the two
    parameter names to use in error messages.
    """
    matrix, vector = np.asarray(proba, np.float64), np.asarray(class_values, np.float64)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"{names[0]} must be a non-empty array of shape (rows, classes), "
            f"got shape {matrix.shape}"
        )
    if vector.shape != matrix.shape[1:]:
        raise ValueError(
            f"{names[1]} must have one value per class ({matrix.shape[1]} classes), "
            f"got shape {vector.shape}"
        )
    for name, values in zip(names, (matrix, vector), strict=True):
        if not (values.min() >= 0 and 0 < values.max() < np.inf):
            raise ValueError(
                f"{name} must be finite, non-negative and not all zero, "
                f"got values from {values.min():g} to {values.max():g}"
            )
    return matrix, vector


def validate_labels(labels: ArrayLike, shape: tuple[int, ...], name: str) -> IntArray:
    """Return `labels` as column indices of a probability matrix of the given `shape`.

    `name` is the parameter name to use in error messages.
    """
    values = np.asarray(labels)
    requirement = f"{name} must contain {shape[0]} column indices from 0 to {shape[1] - 1}"
    if values.shape != shape[:1]:
        raise ValueError(f"{requirement}, got shape {values.shape}")
    if invalid_values := values[~np.isin(values, np.arange(shape[1]))].tolist():
        raise ValueError(f"{requirement}, got {invalid_values[0]!r}")
    return values.astype(int)


def compute_softmax(scores: FloatArray) -> FloatArray:
    """Return the row-wise softmax in float64, since float32 is too coarse for a small C."""
    proba: FloatArray = np.subtract(scores, scores.max(axis=1, keepdims=True), dtype=np.float64)
    np.exp(proba, out=proba)
    proba /= proba.sum(axis=1, keepdims=True)
    return proba


def reweight(proba: ArrayLike, weights: ArrayLike) -> FloatArray:
    """Adapt probabilities to another class prior: q(y|x) is proportional to w(y) p(y|x).

    Parameters
    ----------
    proba : array-like of shape (n_rows, n_classes)
        The class probabilities p(y|x) under the source prior.
    weights : array-like of shape (n_classes,)
        The importance weights w(y): the target prior divided by the source prior, up to a
        constant factor.

    Returns
    -------
    ndarray of shape (n_rows, n_classes)
        The probabilities q(y|x); each row sums to 1. A row whose probability mass is entirely on
        classes of weight zero is set to the normalised `weights`.

    References
    ----------
    Wen, Betken and Hang, "Optimal learning of kernel logistic regression for complex
    classification scenarios", Eq. (3).

    Examples
    --------
    >>> from klrbench import reweight
    >>> reweight([[0.5, 0.5]], [1, 3])
    array([[0.25, 0.75]])
    """
    proba, weights = validate_proba_and_vector(proba, weights, ("proba", "weights"))
    weights = weights / weights.max()
    weighted_proba = proba * weights
    row_sums = weighted_proba.sum(axis=1, keepdims=True)
    is_zero_row = row_sums[:, 0] == 0
    weighted_proba[is_zero_row], row_sums[is_zero_row] = weights, weights.sum()
    weighted_proba /= row_sums
    return weighted_proba


def truncate_probabilities(proba: FloatArray, min_probability: float) -> FloatArray:
    """Raise the entries of `proba` to at least `min_probability`, as in Eq. (8).

    The other entries' excess over `min_probability` is scaled down, so each row still sums to 1.
    """
    excess = np.maximum(proba - min_probability, 0)
    excess *= (1 - proba.shape[1] * min_probability) / excess.sum(axis=1, keepdims=True)
    excess += min_probability
    return excess


def compute_default_min_probability(source_size: int, class_count: int) -> float:
    """Return the default truncation level for n = `source_size` rows and M = `class_count` classes.

    The convergence theorems require a power of n that is at most 1/n and below 1/(2M).
    """
    return min(1 / source_size**2, 1 / (4 * class_count))


def compute_balancing_weights(source_prior: FloatArray) -> FloatArray:
    """Return 1 / (M p(y)), the weights for a uniform target over M classes; 0 where p(y) is 0."""
    return compute_prior_ratio(np.full(len(source_prior), 1 / len(source_prior)), source_prior)


def compute_class_means(values: FloatArray, labels: IntArray, class_count: int) -> FloatArray:
    """Return the matrix whose row m is the mean of `values` over class m, or 0 if it is empty."""
    present_classes, class_counts = np.unique(labels, return_counts=True)
    sums = np.add.reduceat(
        values[np.argsort(labels, kind="stable")], np.cumsum(class_counts) - class_counts
    )
    means = np.zeros((class_count, values.shape[1]))
    means[present_classes] = sums / class_counts[:, None]
    return means


def compute_prior_ratio(target_prior: FloatArray, source_prior: FloatArray) -> FloatArray:
    """Return `target_prior / source_prior`, with 0 where `source_prior` is 0."""
    return np.divide(
        target_prior, source_prior, out=np.zeros(len(source_prior)), where=source_prior > 0
    )
