"""Groups of dependent rows, such as one patient's. Tests and intervals count groups, not rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.shift.weighting import compute_class_means

# The variance between groups is estimated only from at least this many groups.
MIN_GROUP_COUNT = 10
# Lower bound for a class's variance estimate. Without it, one tiny class removes a test's power.
MIN_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class Groups:
    """The group of each row, as `ids` numbered from 0.

    `assumed_size` is above 1 if the rows are assumed to belong to groups of that size without IDs.
    """

    ids: IntArray
    assumed_size: float = 1.0

    @classmethod
    def from_ids(cls, ids: IntArray, assumed_size: float = 1.0) -> Self:
        return cls(np.unique(ids, return_inverse=True)[1], assumed_size)

    @classmethod
    def from_row_count(cls, row_count: int) -> Self:
        """Return `row_count` singleton groups."""
        return cls(np.arange(row_count))

    def __getitem__(self, rows: IntArray) -> Self:
        return self.from_ids(self.ids[rows], self.assumed_size)

    @cached_property
    def sizes(self) -> IntArray:
        return np.bincount(self.ids)

    @property
    def mean_size(self) -> float:
        """The expected size of a random row's group."""
        size = float(self.sizes @ self.sizes) / len(self.ids) * self.assumed_size
        return min(size, len(self.ids))

    @property
    def effective_sample_size(self) -> float:
        """The equivalent number of independent rows, if a group's rows are fully correlated."""
        return len(self.ids) / self.mean_size

    @property
    def is_variance_estimable(self) -> bool:
        return self.assumed_size == 1 and len(self.sizes) >= MIN_GROUP_COUNT

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        return compute_class_means(values, self.ids, len(self.sizes)) * self.sizes[:, None]

    def count_by_class(self, labels: IntArray, class_count: int) -> IntArray:
        """Return, per class, the number of groups that contain a row of that class."""
        pairs = np.unique(self.ids * class_count + labels)
        return np.bincount(pairs % class_count, minlength=class_count)


def subsample_by_class(labels: IntArray, row_count: int, rng: np.random.Generator) -> IntArray:
    """Return random row indices: at most max(100, `row_count` / classes) per class."""
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    rank_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[rank_in_class < max(100, row_count // (int(labels.max()) + 1))]
