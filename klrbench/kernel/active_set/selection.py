"""Selection of the active set: the (class, row) pairs that may have a nonzero coefficient."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.threads import run_in_parallel, split_into_blocks
from klrbench.kernel.kernels import estimate_column_medians

# Bounds on the number of a class's active rows that have another label. A class with more rows
# than MAX_NEGATIVE_ROWS may have as many negative rows as it has rows.
MIN_NEGATIVE_ROWS, MAX_NEGATIVE_ROWS = 32, 700
# The first active set pairs each row with its nearest classes, and each class with random rows.
NEAREST_CLASS_COUNT, RANDOM_ROW_COUNT, MAX_PROTOTYPE_COUNT = 4, 150, 16
# It is above 1 so that these pairs stay active in a class that exceeds MAX_NEGATIVE_ROWS.
NEAREST_CLASS_IMPORTANCE = 10
# A class may exceed its bound by these factors, if the total of the kernel blocks allows it.
SIZE_FACTORS = (6, 4, 3, 2, 1.5, 1.25, 1)
MAX_BATCH_CLASSES, MAX_BATCH_ENTRIES = 16, 2**21
ROW_BATCH_SIZE = 256
GOLDEN_RATIO = (1 + 5**0.5) / 2


class ClassBatch(NamedTuple):
    """Classes that have `row_count` active rows each, so that one batched product serves them."""

    classes: IntArray
    row_count: int
    pairs: slice

    def get_view[Scalar: np.generic](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the batch's part of (..., pairs) `values` as a (..., classes, row_count) view."""
        return values[..., self.pairs].reshape(*values.shape[:-1], -1, self.row_count)


@dataclass(frozen=True)
class ActiveSet:
    """The active (class, row) pairs, stored class by class.

    Attributes
    ----------
    classes, rows
        The class and the row of each pair.
    log_weights
        Minus the logarithm of each pair's inclusion probability. Adding it to the scores makes a
        row's sum of exponentials over its active classes estimate the sum over all classes.
    label_pairs
        For each row, the index of the pair with its label.
    """

    batches: list[ClassBatch]
    classes: IntArray
    rows: IntArray
    log_weights: FloatArray
    label_pairs: IntArray
    class_count: int

    def build_matrix(self, values: FloatArray) -> sparse.csc_array:
        """Return the (classes, rows) matrix that has `values` at the pairs."""
        shape = self.class_count, len(self.label_pairs)
        indices = self.classes.astype(np.int32), self.rows.astype(np.int32)
        matrix = sparse.csc_array((values, indices), shape)
        matrix.eliminate_zeros()
        return matrix


def compute_max_sizes(class_sizes: IntArray) -> IntArray:
    """Return each class's number of active rows if all classes reach their bound."""
    return np.minimum(class_sizes + np.maximum(class_sizes, MAX_NEGATIVE_ROWS), class_sizes.sum())


def estimate_initial_importance(X: FloatArray, labels: IntArray, class_count: int) -> FloatArray:
    """Return a (classes, rows) importance for `sample_active_set` from each row's nearest classes.

    The distance to a class is that to the nearest of its prototypes, which are evenly spaced rows.
    """
    class_sizes = np.bincount(labels, minlength=class_count)
    prototype_count = min(math.ceil(len(X) / class_count), MAX_PROTOTYPE_COUNT)
    ranks = np.arange(prototype_count)[:, None] * class_sizes // prototype_count
    positions = np.minimum(class_sizes.cumsum() - class_sizes + ranks, len(X) - 1)
    # Centring and scaling keep the float32 distances accurate enough to rank.
    X = X - estimate_column_medians(X)
    X = (X / (np.abs(X).max() or 1)).astype(np.float32)
    prototypes = X[labels.argsort(kind="stable")[positions]]
    squared_norms = np.where(class_sizes > 0, np.vecdot(prototypes, prototypes), np.inf)
    importance = np.full((class_count, len(X)), RANDOM_ROW_COUNT / len(X), np.float32)
    nearest_count = min(NEAREST_CLASS_COUNT, class_count - 1)

    def mark_nearest_classes(block: slice) -> None:
        rows = np.arange(len(X))[block]
        distances = (-2 * X[rows] @ prototypes.mT + squared_norms[:, None]).min(axis=0)
        distances[np.arange(len(rows)), labels[rows]] = np.inf
        nearest = distances.argpartition(nearest_count, axis=1)[:, :nearest_count]
        importance[nearest.T, rows] = NEAREST_CLASS_IMPORTANCE

    run_in_parallel(mark_nearest_classes, split_into_blocks(len(X), ROW_BATCH_SIZE))
    return importance


def sample_active_set(importance: FloatArray, labels: IntArray) -> ActiveSet:
    """Sample each class's rows with probabilities of about `min(importance, 1)`.

    `importance` is a positive (classes, rows) array. A row is always active for its label. This is
    priority sampling (Duffield, Lund and Thorup, 2007): a class takes the rows with the largest
    ratio of importance to a uniform number. The uniform numbers are a fixed low-discrepancy
    sequence, so similar importances give similar sets.
    """
    class_count, row_count = importance.shape
    class_sizes = np.bincount(labels, minlength=class_count)
    expected_counts = np.array([np.minimum(values, 1).sum() for values in importance])
    sizes = class_sizes + np.maximum(expected_counts.astype(int), MIN_NEGATIVE_ROWS)
    batches = _group_classes_by_size(_limit_sizes(sizes, class_sizes))
    rows = np.empty(batches[-1].pairs.stop, np.intp)
    log_weights = np.zeros(len(rows), np.float32)
    sequence = (np.arange(row_count) * GOLDEN_RATIO % 1).astype(np.float32)
    phases = np.asarray(np.random.default_rng(0).random(class_count, np.float32))

    def sample_batch_rows(batch: ClassBatch) -> None:
        if batch.row_count == row_count:
            batch.get_view(rows)[...] = np.arange(row_count)
            return
        uniform = sequence + phases[batch.classes, None]
        priorities = importance[batch.classes] / (uniform - np.floor(uniform) + 1e-7)
        priorities[labels == batch.classes[:, None]] = np.inf
        ranked = priorities.argpartition(-batch.row_count - 1, axis=1)
        chosen = np.sort(ranked[:, -batch.row_count :], axis=1)
        batch.get_view(rows)[...] = chosen
        # The largest priority that was not chosen is the importance at which inclusion is certain.
        thresholds = np.take_along_axis(priorities, ranked[:, -batch.row_count - 1, None], axis=1)
        ratios = thresholds / importance[batch.classes[:, None], chosen]
        batch.get_view(log_weights)[...] = np.log(np.maximum(ratios, 1))

    run_in_parallel(sample_batch_rows, batches)
    classes = np.concatenate([batch.classes.repeat(batch.row_count) for batch in batches])
    label_pairs = np.flatnonzero(labels[rows] == classes)
    log_weights[label_pairs] = 0
    label_pairs = label_pairs[rows[label_pairs].argsort()]
    return ActiveSet(batches, classes, rows, log_weights, label_pairs, class_count)


def _limit_sizes(sizes: IntArray, class_sizes: IntArray) -> IntArray:
    """Return `sizes`, limited so that the kernel blocks fit in those of `compute_max_sizes`.

    The entries that most classes leave unused go to the few classes that overlap many others.
    """
    max_sizes, sizes = compute_max_sizes(class_sizes), np.minimum(sizes, class_sizes.sum())
    candidates = (np.minimum(sizes, factor * max_sizes).astype(int) for factor in SIZE_FACTORS)
    return next(limited for limited in candidates if limited @ limited <= max_sizes @ max_sizes)


def _group_classes_by_size(sizes: IntArray) -> list[ClassBatch]:
    """Batch classes of similar `sizes`. Each class of a batch gets the batch's largest size."""
    remaining, batches, start = np.argsort(-sizes, kind="stable"), [], 0
    while len(remaining):
        row_count = int(sizes[remaining[0]])
        class_count = np.clip(MAX_BATCH_ENTRIES // row_count**2, 1, MAX_BATCH_CLASSES)
        classes, remaining = remaining[:class_count], remaining[class_count:]
        pairs = slice(start, start + len(classes) * row_count)
        batches.append(ClassBatch(classes, row_count, pairs))
        start = pairs.stop
    return batches
