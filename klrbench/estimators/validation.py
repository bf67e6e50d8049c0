"""Validation of the estimators' arguments, and their conversion to a learner's input."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold, check_cv
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.devices import to_numpy
from klrbench.kernel.kernels import Kernel, KernelName
from klrbench.models.replicates import find_replicated_rows
from klrbench.models.training_set import Splits, TrainingSet

FLOAT_DTYPES = [np.float64, np.float32]


def convert_tensor(values: Any) -> Any:
    """Return a tensor as a NumPy array, because scikit-learn cannot validate GPU tensors."""
    torch = sys.modules.get("torch")
    return to_numpy(values) if torch and isinstance(values, torch.Tensor) else values


def encode_labels(y: ArrayLike) -> tuple[NDArray[Any], IntArray]:
    """Return the sorted classes of `y`, and the class index of each row."""
    values = np.asarray(y)
    if values.dtype == object:
        is_missing = [
            not isinstance(value, str) and str(value) in ("None", "nan", "<NA>") for value in values
        ]
        if any(is_missing):
            raise ValueError(f"y has no label in row {is_missing.index(True)}")
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y must have at least two classes, but has one class or none: {classes}")
    return classes, labels


def validate_candidates(candidates: ArrayLike, row_count: int) -> BoolArray:
    """Return `candidates` as a boolean matrix with `row_count` rows."""
    matrix = np.asarray(convert_tensor(candidates))
    if matrix.ndim != 2 or len(matrix) != row_count or matrix.shape[1] < 2:
        raise ValueError(
            f"candidates must be a 0/1 matrix with {row_count} rows and at least two columns, but "
            f"has the shape {matrix.shape}"
        )
    if len(invalid_indices := np.argwhere((matrix != 0) & (matrix != 1))):
        row, column = invalid_indices[0]
        raise ValueError(
            f"candidates[{row}, {column}] must be 0 or 1, but is {matrix[row, column]}"
        )
    return np.asarray(matrix == 1)


def validate_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> FloatArray:
    """Return `sample_weight` as a new array of `row_count` non-negative weights."""
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(row_count, 1.0 if sample_weight is None else sample_weight)
    weights: FloatArray = check_array(
        convert_tensor(sample_weight),
        dtype=np.float64,
        ensure_2d=False,
        copy=True,
        input_name="sample_weight",
    )
    if weights.shape != (row_count,):
        raise ValueError(
            f"sample_weight must have the shape ({row_count},), but has the shape {weights.shape}"
        )
    if weights.min() < 0:
        raise ValueError(f"sample_weight must be non-negative, but contains {weights.min():g}")
    if not weights.any():
        raise ValueError("sample_weight must contain a positive value, but every weight is zero")
    return weights


def compute_class_factors(
    class_weight: str | dict[Any, float] | None,
    classes: NDArray[Any],
    labels: IntArray,
    weights: FloatArray,
) -> FloatArray:
    """Return the factor that `class_weight` gives each class, for rows with these `weights`."""
    factors = np.ones(len(classes))
    if class_weight == "balanced":
        labels, weights = labels[weights > 0], weights[weights > 0]
        present = np.unique(labels)
        factors[present] = compute_class_weight(
            "balanced", classes=present, y=labels, sample_weight=weights
        )
    elif isinstance(class_weight, dict):
        names = classes.tolist()
        # A fold may lack a class that has a weight, so an unknown key is an error only if some
        # class also lacks its weight.
        if (unknown := set(class_weight) - set(names)) and set(names) - set(class_weight):
            raise ValueError(
                f"class_weight has the key {unknown.pop()!r}, but the classes are {names}"
            )
        factors[:] = [class_weight.get(name, 1) for name in names]
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors[labels] @ weights):
            raise ValueError(
                "class_weight must have finite, non-negative values that are not all zero, but is "
                f"{class_weight}"
            )
    return factors


def resolve_gamma(kernel_name: KernelName, gamma: float | str, training: TrainingSet) -> float:
    """Return `gamma` as a number.

    With "scale", the kernel is 1/e at the squared distance n_features * X.var().
    """
    if gamma != "scale":
        return float(gamma)
    X, weights = training.X[training.distinct.rows], training.distinct.weights
    mean = np.average(X.mean(axis=1, dtype=np.float64), weights=weights)
    centred = np.subtract(X, mean, dtype=np.float64)
    total_variance = np.average(np.einsum("ij,ij->i", centred, centred), weights=weights)
    return Kernel.from_decay(kernel_name, 1, float(total_variance or 1)).gamma


def convert_grid(values: ArrayLike | None) -> list[float] | None:
    """Return a grid of hyperparameter values as a list of floats."""
    return None if values is None else np.asarray(values, float).tolist()


def make_cv_splits(cv: Any, X: Any, y: NDArray[Any], groups: ArrayLike | None = None) -> Splits:
    """Return the splits of a scikit-learn `cv` argument as arrays of row indices."""
    rows, splitter = np.arange(len(y)), check_cv(cv, y, classifier=True)
    splits = [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
    return validate_splits(splits)


def make_default_splits(
    splitter: Any, X: FloatArray, labels: IntArray, groups: ArrayLike | None, weights: FloatArray
) -> Splits:
    """Return the splits for an integer `cv`, which keep each group in one fold.

    Without `groups`, `splitter` divides the rows of positive weight, and replicates are assigned
    to their row's fold. An integer weight thus gives the same folds as that many replicates.
    """
    fold_count = splitter.get_n_splits()
    if groups is not None:
        return make_cv_splits(StratifiedGroupKFold(fold_count), X, labels, convert_tensor(groups))
    rows = np.flatnonzero(weights)
    original_rows, inverse_indices = np.unique(
        rows[find_replicated_rows(X[rows], labels[rows])], return_inverse=True
    )
    original_labels = labels[original_rows]
    if len(original_rows) < len(X) and np.bincount(original_labels).max() < fold_count:
        # A stratified splitter needs a class with at least `fold_count` rows.
        ranks = np.argsort(original_labels, kind="stable").argsort()
        splitter = PredefinedSplit(ranks % fold_count)
    return [
        (rows[np.isin(inverse_indices, train)], rows[np.isin(inverse_indices, test)])
        for train, test in make_cv_splits(splitter, X[original_rows], original_labels)
    ]


def validate_splits(splits: Splits) -> Splits:
    """Return `splits`, or raise `ValueError` if it, a training set or a test set is empty."""
    if not splits or not all(len(rows) for split in splits for rows in split):
        sizes = [(len(train), len(test)) for train, test in splits]
        raise ValueError(f"cv must give at least one split, with no empty set, got sizes {sizes}")
    return splits
