"""The input of a learner: features, labels or candidate sets, and cross-validation folds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.devices import CPU, Device
from klrbench.data.schema import Schema
from klrbench.errors import InputError

DEFAULT_FOLD_COUNT = 5

# The training row indices and the validation row indices of each fold.
Splits = Sequence[tuple[IntArray, IntArray]]


class DistinctRows(NamedTuple):
    """Training rows merged by row id, which gives the same fit on a smaller kernel matrix."""

    # The index of one training row for each distinct row.
    rows: IntArray
    # The index of each training row among the distinct rows.
    inverse_indices: IntArray
    # The number of training rows in each distinct row, and the sum of their weights.
    counts: IntArray
    weights: FloatArray


@dataclass(frozen=True)
class TrainingSet:
    """The rows that a learner is fitted on. Each array has one entry per row.

    Attributes
    ----------
    X, schema
        The feature matrix and its column types. A learner without scaling uses `X` unchanged and
        needs no schema, so `X` may be any input that an external estimator accepts, such as text.
    row_ids
        Equal for rows that are one case sampled several times. Distinct rows are fitted, and
        assigned to folds round-robin, in the order of their ids. None treats every row as an
        independent case, whatever its values, and stratifies the folds with a fixed seed.
    labels, candidates
        Either class indices from 0, or a boolean (rows, classes) matrix of possible classes.
    weights
        Positive factors on the rows' losses. None means 1.
    splits
        Predefined folds. With None, `make_splits` creates them.
    groups
        Equal for rows that must share a fold, such as the rows of one patient.
    seed
        The seed of a learner that draws random numbers.
    single_threaded
        Limit other libraries to one thread, because their rounding depends on the thread count.
    transition
        With `candidates`: the probability that class k is ruled out for true class y, at [y, k].
        None if it is unknown.
    """

    X: Any
    schema: Schema
    class_count: int
    row_ids: IntArray | None = None
    labels: IntArray | None = None
    candidates: BoolArray | None = None
    weights: FloatArray | None = None
    splits: Splits | None = None
    groups: IntArray | None = None
    seed: int = 0
    device: Device = CPU
    single_threaded: bool = False
    transition: FloatArray | None = None

    @property
    def strata(self) -> IntArray:
        """The labels, or zeros if the rows have candidate sets."""
        if self.labels is not None:
            return self.labels
        assert self.candidates is not None
        return np.zeros(len(self.candidates), int)

    @property
    def row_count(self) -> int:
        return len(self.strata)

    @cached_property
    def distinct(self) -> DistinctRows:
        """The rows merged by `row_ids`, in the order of their ids."""
        row_ids = make_stratified_row_ids(self.strata) if self.row_ids is None else self.row_ids
        _, rows, inverse_indices, counts = np.unique(
            row_ids, return_index=True, return_inverse=True, return_counts=True
        )
        weights = np.bincount(inverse_indices, self.weights).astype(float)
        return DistinctRows(rows, inverse_indices, counts, weights)

    def take_rows(self, indices: IntArray) -> Self:
        """Return the rows at the unique `indices`, dropping splits with no validation rows."""
        new_indices = np.full(self.row_count, -1)
        new_indices[indices] = np.arange(len(indices))

        def map_indices(rows: IntArray) -> IntArray:
            return new_indices[rows][new_indices[rows] >= 0]

        def select_values(values: Any) -> Any:
            return None if values is None else values[indices]

        splits = [(map_indices(train), map_indices(test)) for train, test in self.splits or ()]
        return replace(
            self,
            X=None if self.X is None else select_rows(self.X, indices),
            row_ids=select_values(self.row_ids),
            labels=select_values(self.labels),
            candidates=select_values(self.candidates),
            weights=select_values(self.weights),
            groups=select_values(self.groups),
            splits=[(train, test) for train, test in splits if len(test)] or None,
        )

    def drop_columns(self, indices: Collection[int]) -> Self:
        """Return the training set without the columns of the feature matrix at `indices`."""
        if not indices:
            return self
        schema = tuple(column for index, column in enumerate(self.schema) if index not in indices)
        return replace(self, X=np.delete(self.X, list(indices), axis=1), schema=schema)

    def subsample(self, row_count: int) -> Self:
        """Return a stratified sample of about `row_count` rows, with every class and no splits."""
        assert self.labels is not None
        row_ids = self.distinct.inverse_indices
        order = np.lexsort((row_ids, self.labels))
        evenly_spaced = order[np.linspace(0, len(order) - 1, row_count).astype(int)]
        rows = np.union1d(evenly_spaced, np.unique(self.labels, return_index=True)[1])
        return replace(self, row_ids=row_ids, splits=None).take_rows(rows)

    def make_splits(self, fold_count: int) -> Splits:
        """Return `splits`, or assign groups or distinct rows to `fold_count` folds round-robin."""
        if self.splits is not None:
            return self.splits
        if self.groups is None:
            ranks, noun = self.distinct.inverse_indices, "distinct rows"
        else:
            ranks, noun = _rank_groups(self.groups, self.labels), "groups"
        if ranks.max() == 0:
            raise InputError(f"cross-validation needs at least two {noun} in training, but got 1")
        folds = ranks % fold_count
        return [
            (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
            for fold in np.unique(folds)
        ]


def select_rows(X: Any, indices: IntArray) -> Any:
    """Return the rows at `indices` of an array, a data frame, a sparse matrix or a list."""
    if isinstance(X, np.ndarray):
        return X[indices]
    # Importing scikit-learn takes a second, which the kernel models avoid.
    from sklearn.utils import _safe_indexing

    return _safe_indexing(X, indices)


def rank_groups_by_rarest_class(groups: IntArray, labels: IntArray) -> IntArray:
    """Return, for each group index, the rank by ascending size of the group's rarest class."""
    class_ranks = np.bincount(labels).argsort(kind="stable").argsort()
    group_ranks = np.full(groups.max() + 1, len(class_ranks))
    np.minimum.at(group_ranks, groups, class_ranks[labels])
    return group_ranks


def _rank_groups(groups: IntArray, labels: IntArray | None) -> IntArray:
    """Return the rank of each row's group by rarest class and size, which balances the folds."""
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    strata: IntArray = np.zeros_like(sizes)
    if labels is not None:
        strata = rank_groups_by_rarest_class(group_indices, labels)
    tie_breakers = np.random.default_rng(0).permutation(len(sizes))
    return np.lexsort((tie_breakers, -sizes, strata)).argsort()[group_indices]


def make_ordered_row_ids(rows: IntArray) -> IntArray:
    """Return row ids that order the row indices `rows` by their first occurrence."""
    _, first_indices, inverse_indices = np.unique(rows, return_index=True, return_inverse=True)
    return first_indices[inverse_indices]


def make_stratified_row_ids(labels: IntArray) -> IntArray:
    """Return row ids that are shuffled within each class, so round-robin folds are stratified."""
    permutation = np.random.default_rng(0).permutation(len(labels))
    return permutation[np.argsort(labels[permutation], kind="stable")].argsort()
