"""The decision table, which combines the checks of a target.

| finding                                    | columns used | class prior                  |
|--------------------------------------------|--------------|------------------------------|
| none                                       | all          | estimated                    |
| an invalid column                          | the others   | estimated                    |
| novel rows, and the other rows pass        | all          | estimated without those rows |
| another changed column, or a rejected test | all          | not estimated                |
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.data.schema import UNSEEN_CODE, Schema
from klrbench.diagnostics import thresholds
from klrbench.diagnostics.column_checks import ColumnChange, find_changed_columns
from klrbench.diagnostics.label_shift_test import LabelShiftTest, run_label_shift_test
from klrbench.diagnostics.novelty import NoveltyDetector, NoveltyResult
from klrbench.models.encoding import FeatureEncoder, is_informative
from klrbench.shift.groups import Groups, subsample_by_class

Columns = tuple[int, ...]
Changes = Sequence[ColumnChange]


@dataclass(frozen=True)
class Diagnosis:
    """The results of the checks on one target.

    The model is refitted without the `dropped` columns, and uses the other `changed` ones.
    `test` is None for complementary labels.
    """

    dropped: Changes
    changed: Changes
    test: LabelShiftTest | None
    novelty: NoveltyResult | None = None

    @property
    def dropped_columns(self) -> Columns:
        return tuple(change.column for change in self.dropped)

    @property
    def assumption_holds(self) -> bool:
        has_drifted = self.novelty and self.novelty.cause == "drift"
        return not (self.changed or has_drifted or (self.test and self.test.is_rejected()))

    @property
    def has_passed_all_checks(self) -> bool:
        return self.assumption_holds and not self.dropped and not self.novelty


class TargetChecker:
    """Checks targets against the training rows `X`. `labels` is None for complementary labels.

    `protected_columns` are never dropped. If `check_columns` is False, as for class probabilities,
    the per-column tests are skipped.
    """

    def __init__(
        self,
        X: FloatArray,
        schema: Schema,
        labels: IntArray | None,
        groups: Groups,
        protected_columns: Collection[int] = (),
        check_columns: bool = True,
    ) -> None:
        self._X, self._schema, self._groups = X, schema, groups
        self._protected_columns, self._has_labels = protected_columns, labels is not None
        self._labels = np.zeros(len(X), int) if labels is None else labels
        self._detectors: dict[Columns, NoveltyDetector] = {}
        # The model ignores a column that is constant in training.
        self._columns = np.flatnonzero(is_informative(X) & check_columns)
        rows = subsample_by_class(self._labels, thresholds.MAX_TEST_ROWS, np.random.default_rng(0))
        self._sample_labels_and_groups = self._labels[rows], groups[rows]
        # A category of one group is unseen when that group is held out. Coding it so gives the
        # sample the rate of unseen categories that a target will have (Good-Turing).
        self._sample, self._limits = X[rows], np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
        self._rare_codes: dict[int, IntArray] = {}
        for index, column in enumerate(schema):
            if column.categories:
                codes = np.nan_to_num(X[:, index], nan=len(column.categories)).astype(int)
                counts = groups.count_by_class(codes, len(column.categories) + 1)[:-1]
                is_singleton = np.isin(self._sample[:, index], np.flatnonzero(counts == 1))
                self._sample[is_singleton, index] = UNSEEN_CODE
                self._rare_codes[index] = np.flatnonzero(counts < thresholds.MIN_CATEGORY_COUNT)

    def diagnose(self, X: FloatArray, groups: Groups, detect_novelty: bool = True) -> Diagnosis:
        """Apply the decision table to the target rows `X`."""
        changes = self._check_columns(X, groups)
        # If most columns changed, numbers outside the range are drift and not invalid values.
        has_drifted = len(changes) > thresholds.MAX_CHANGED_FRACTION * len(self._columns)
        dropped = tuple(
            change
            for change in changes
            if change.is_invalid
            and change.column not in self._protected_columns
            and not (has_drifted and change.kind in ("scale", "range"))
        )
        dropped = dropped if len(dropped) < len(self._columns) else ()
        whole = self._diagnose_rows(X, groups, dropped, changes)
        novelty = self._find_novel_rows(X, groups, whole) if detect_novelty else None
        if not novelty:
            return whole
        known = np.delete(np.arange(len(X)), novelty.rows)
        if len(novelty.rows) <= thresholds.MAX_NOVEL_FRACTION * len(X):
            changes = self._check_columns(X[known], groups[known])
            rest = self._diagnose_rows(X[known], groups[known], whole.dropped, changes)
            if rest.assumption_holds:
                return replace(rest, novelty=novelty)
            if whole.assumption_holds:
                return replace(whole, novelty=novelty)
        return replace(whole, novelty=novelty._replace(cause="drift"))

    def compute_novelty_p_values(self, X: FloatArray, dropped: Columns) -> FloatArray:
        return self._get_detector(dropped).compute_p_values(self._select_features(X, dropped)[0])

    def _check_columns(self, X: FloatArray, groups: Groups) -> Changes:
        if not len(columns := self._columns):
            return []
        rows = _subsample_target(len(X))
        changes = find_changed_columns(
            self._sample[:, columns],
            *self._sample_labels_and_groups,
            X[rows][:, columns],
            groups[rows],
            tuple(self._schema[index] for index in columns),
            self._limits[:, columns],
        )
        return [
            change._replace(column=int(columns[change.column]))
            for change in changes
            # Without true labels, label shift could explain any change except new invalid values.
            if self._has_labels
            or (change.is_invalid and not (change.kind == "missing" and change.expected))
        ]

    def _diagnose_rows(
        self, X: FloatArray, groups: Groups, dropped: Changes, changes: Changes
    ) -> Diagnosis:
        columns = tuple(change.column for change in dropped)
        changed = tuple(change for change in changes if change.column not in columns)
        return Diagnosis(dropped, changed, self._test_label_shift(X, groups, columns))

    def _test_label_shift(
        self, X: FloatArray, groups: Groups, dropped: Columns
    ) -> LabelShiftTest | None:
        if not self._has_labels:
            return None
        source, schema = self._select_features(self._sample, dropped)
        rows = _subsample_target(len(X))
        encode = FeatureEncoder.from_training_data(source, schema)
        target = encode(self._select_features(X[rows], dropped)[0])
        labels, source_groups = self._sample_labels_and_groups
        return run_label_shift_test(encode(source), labels, source_groups, target, groups[rows])

    def _find_novel_rows(
        self, X: FloatArray, groups: Groups, whole: Diagnosis
    ) -> NoveltyResult | None:
        dropped, prior = whole.dropped_columns, whole.test.prior if whole.test else np.ones(1)
        detector = self._get_detector(dropped)
        novelty = detector.find_novel_rows(self._select_features(X, dropped)[0], groups, prior)
        # Near-duplicates in training, as from augmentation, give inliers high scores. Those
        # rows are still a mixture of the classes.
        test = novelty and self._test_label_shift(X[novelty.rows], groups[novelty.rows], dropped)
        limits = thresholds.NOVELTY_SIGNIFICANCE_LEVEL, thresholds.MIN_NOVELTY_DISTANCE
        return None if test and not test.is_rejected(*limits) else novelty

    def _get_detector(self, dropped: Columns) -> NoveltyDetector:
        """Return the detector without the `dropped` columns. Only the latest is cached."""
        if dropped not in self._detectors:
            X, schema = self._select_features(self._X, dropped)
            self._detectors = {dropped: NoveltyDetector(X, schema, self._labels, self._groups)}
        return self._detectors[dropped]

    def _select_features(self, X: FloatArray, dropped: Columns) -> tuple[FloatArray, Schema]:
        """Drop columns, and code rare categories as unseen so that distances ignore them."""
        X = X.copy()
        for index, codes in self._rare_codes.items():
            X[np.isin(X[:, index], codes), index] = UNSEEN_CODE
        schema = tuple(column for index, column in enumerate(self._schema) if index not in dropped)
        return np.delete(X, dropped, axis=1), schema


def _subsample_target(row_count: int) -> IntArray:
    return np.random.default_rng(0).permutation(row_count)[: thresholds.MAX_TEST_ROWS]
