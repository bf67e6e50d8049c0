"""The input of every prior estimator, shared by experiments and `FittedPipeline`."""

from dataclasses import dataclass, replace
from typing import Self

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.shift.groups import Groups


@dataclass(frozen=True)
class ShiftData:
    """A source model's class probabilities on target rows and on labelled source rows.

    The `source_proba`, `source_labels` and `source_groups` of the out-of-fold rows are given
    together. Without them, `source_counts` may give the number of training rows per class.
    """

    source_prior: FloatArray
    target_proba: FloatArray
    target_groups: Groups
    source_proba: FloatArray | None = None
    source_labels: IntArray | None = None
    source_groups: Groups | None = None
    source_counts: IntArray | None = None

    @property
    def class_sizes(self) -> IntArray | None:
        """The number of independent source rows per class, or None if it is unknown."""
        if self.source_groups is None or self.source_labels is None:
            return self.source_counts
        return self.source_groups.count_by_class(self.source_labels, len(self.source_prior))

    def get_source(self) -> tuple[FloatArray, IntArray, Groups]:
        """Return the probabilities, labels and groups of the out-of-fold rows."""
        assert self.source_proba is not None and self.source_labels is not None
        assert self.source_groups is not None
        return self.source_proba, self.source_labels, self.source_groups

    def select_target_rows(self, rows: IntArray) -> Self:
        return replace(
            self, target_proba=self.target_proba[rows], target_groups=self.target_groups[rows]
        )

    def select_classes(self, is_selected: BoolArray) -> Self:
        """Return the data of the selected classes, to which every source row must belong."""
        proba, labels, counts = self.source_proba, self.source_labels, self.source_counts
        return replace(
            self,
            source_prior=self.source_prior[is_selected],
            target_proba=self.target_proba[:, is_selected],
            source_proba=None if proba is None else proba[:, is_selected],
            source_labels=None if labels is None else (is_selected.cumsum() - 1)[labels],
            source_counts=None if counts is None else counts[is_selected],
        )
