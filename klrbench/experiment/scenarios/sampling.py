"""Stratified sampling of the rows in the long-tail, label-shift and transfer scenarios."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from klrbench.compute.arrays import BoolArray, IntArray
from klrbench.errors import InputError
from klrbench.experiment.scenarios.base import Scenario
from klrbench.experiment.scenarios.class_priors import (
    ROUND_NEAREST,
    ClassDistribution,
    PriorSettings,
)
from klrbench.experiment.scenarios.draws import (
    SourceDraw,
    StreamId,
    TargetDraw,
    derive_model_seed,
    make_rng,
)
from klrbench.models.training_set import rank_groups_by_rarest_class

# The largest fraction of a class's rows that the source may use if other samples need rows too.
SOURCE_FRACTION = 0.8
MAX_GROUP_SPLIT_ATTEMPTS = 200

# For each class, the row indices that a sample may use, in sampling order.
RowsByClass = list[IntArray]


@dataclass(frozen=True)
class StratifiedSampler:
    """A sampler that draws class counts first, and then that many rows of each class.

    `scenario` gives the sample sizes and `priors` the class distributions. If `is_test` is given,
    target rows come from the rows that it marks, and source and auxiliary rows from the others.
    """

    labels: IntArray
    class_count: int
    scenario: Scenario
    priors: PriorSettings
    min_per_class: int
    base_seed: int
    groups: IntArray | None = None
    is_test: BoolArray | None = None

    def draw_source(self, source_index: int) -> SourceDraw:
        distribution = self.priors.draw_source_distribution(
            self._make_rng(StreamId.SOURCE_PRIOR, source_index),
            self._count_classes(self._source_rows),
            self._draw_class_ranks(source_index),
        )
        counts = distribution.draw_counts(
            self._make_rng(StreamId.SOURCE_LABELS, source_index),
            self.scenario.get_size("n_source"),
            self.min_per_class,
        )
        available = self._list_source_rows(self._make_rng(StreamId.SOURCE_SHUFFLE, source_index))
        return SourceDraw(
            _take_rows(available, counts),
            counts,
            distribution.compute_expected_prior(counts, self.min_per_class),
            derive_model_seed(self.base_seed, source_index),
        )

    def draw_target(self, source: SourceDraw, source_index: int, target_index: int) -> TargetDraw:
        scenario, indices = self.scenario, (source_index, target_index)
        ranks = np.lexsort((self._draw_class_ranks(source_index), -source.prior)).argsort()
        test_distribution = self.priors.draw_target_distribution(
            self._make_rng(StreamId.TARGET_PRIOR, *indices),
            self._count_classes(self._target_rows),
            ranks,
        )
        if self.is_test is not None and self.priors.target_alpha is None:
            # Exact counts use every row of a balanced test file once.
            test_distribution = ClassDistribution(test_distribution.prior, ROUND_NEAREST)
        test_rows_by_class, adaptation_rows_by_class = self._list_target_rows(
            self._make_rng(StreamId.TARGET_SHUFFLE, *indices), source.rows
        )
        adaptation_distribution = self.priors.draw_adaptation_distribution(
            self._make_rng(StreamId.ADAPTATION_PRIOR, *indices), test_distribution
        )
        if self._has_auxiliary_set:
            # With a fixed test file, the source may have used a class's only training row.
            has_rows = np.array([len(rows) > 0 for rows in adaptation_rows_by_class])
            adaptation_distribution = adaptation_distribution.restrict_classes(has_rows)
        test_counts = test_distribution.draw_counts(
            self._make_rng(StreamId.TEST_LABELS, *indices), scenario.get_size("n_test")
        )
        adaptation_counts = adaptation_distribution.draw_counts(
            self._make_rng(StreamId.ADAPTATION_LABELS, *indices),
            scenario.get_size(scenario.adaptation_size_key),
        )
        return TargetDraw(
            _take_rows(test_rows_by_class, test_counts),
            _take_rows(adaptation_rows_by_class, adaptation_counts),
            test_distribution.prior,
        )

    def _draw_class_ranks(self, source_index: int) -> IntArray:
        """Return a random order of the classes, since a dataset defines no head class."""
        return self._make_rng(StreamId.CLASS_ORDER, source_index).permutation(self.class_count)

    @property
    def _has_auxiliary_set(self) -> bool:
        return bool(self.scenario.adaptation_size_key) and not self.scenario.adapts_on_target

    @cached_property
    def _source_rows(self) -> IntArray:
        rows = np.arange(len(self.labels))
        return rows if self.is_test is None else rows[~self.is_test]

    @cached_property
    def _target_rows(self) -> IntArray:
        if self.is_test is None:
            return self._source_rows
        rows = np.flatnonzero(self.is_test)
        if self.scenario.adapts_on_target:
            # A class with a single row cannot supply both a test row and an unlabelled row.
            rows = rows[self._count_classes(rows)[self.labels[rows]] > 1]
        if not len(rows):
            raise InputError(
                "dataset.test needs a class with at least 2 rows: one test row and one "
                "unlabelled row"
            )
        return rows

    def _count_classes(self, rows: IntArray) -> IntArray:
        return np.bincount(self.labels[rows], minlength=self.class_count)

    def _list_source_rows(self, rng: np.random.Generator) -> RowsByClass:
        """Return the rows available to the source.

        If another sample is drawn from the same rows, two rows or groups of each class are
        reserved for it, provided that one row remains for the source.
        """
        rows = self._source_rows
        if self.is_test is not None and not self._has_auxiliary_set:
            return self._group_by_class(rng.permutation(rows))
        if self.groups is not None:
            return self._split_groups(rng, rows, SOURCE_FRACTION, 2)[0]
        return [
            class_rows[: max(1, min(int(SOURCE_FRACTION * len(class_rows)), len(class_rows) - 2))]
            for class_rows in self._group_by_class(rng.permutation(rows))
        ]

    def _list_target_rows(
        self, rng: np.random.Generator, source_rows: IntArray
    ) -> tuple[RowsByClass, RowsByClass]:
        """Return the rows available to the test set and to the adaptation set.

        The two are disjoint, and contain no row or group of `source_rows`.
        """
        groups = np.arange(len(self.labels)) if self.groups is None else self.groups
        is_unused = ~np.isin(groups, groups[source_rows])
        if self.is_test is not None and not self.scenario.adapts_on_target:
            test_rows = rng.permutation(self._target_rows)
            auxiliary_rows = rng.permutation(np.flatnonzero(is_unused & ~self.is_test))
            return self._group_by_class(test_rows), self._group_by_class(auxiliary_rows)
        if self.groups is not None:
            return self._split_groups(rng, self._target_rows[is_unused[self._target_rows]], 0.5, 1)
        shuffled = rng.permutation(self._target_rows)
        unused_by_class = self._group_by_class(shuffled[is_unused[shuffled]])
        # The two halves start from opposite ends, so that they change little as n_source grows.
        return (
            [rows[: (len(rows) + 1) // 2] for rows in unused_by_class],
            [rows[::-1][: len(rows) // 2] for rows in unused_by_class],
        )

    def _split_groups(
        self, rng: np.random.Generator, rows: IntArray, fraction: float, reserved_count: int
    ) -> tuple[RowsByClass, RowsByClass]:
        """Split `rows` by group into two partitions, with about `fraction` of them in the first.

        Each class occurs in the first partition, and in at least `reserved_count` groups of the
        second. Within a class, the rows of a group are adjacent.
        """
        assert self.groups is not None
        groups, labels = np.unique(self.groups[rows], return_inverse=True)[1], self.labels[rows]
        strata = rank_groups_by_rarest_class(groups, labels)
        stratum_sizes = np.bincount(strata)
        stratum_offsets = stratum_sizes.cumsum() - stratum_sizes
        first_sizes = np.minimum(np.ceil(fraction * stratum_sizes), stratum_sizes - reserved_count)
        pair_groups, pair_labels = np.unique(np.c_[groups, labels], axis=0).T
        classes = np.unique(labels)
        for _ in range(MAX_GROUP_SPLIT_ATTEMPTS):
            group_ranks = rng.permutation(len(strata))
            index_in_stratum = np.lexsort((group_ranks, strata)).argsort() - stratum_offsets[strata]
            is_first_group = index_in_stratum < first_sizes[strata]
            first_counts, second_counts = (
                np.bincount(pair_labels[mask[pair_groups]], minlength=self.class_count)[classes]
                for mask in (is_first_group, ~is_first_group)
            )
            if first_counts.min() >= 1 and second_counts.min() >= reserved_count:
                order = np.lexsort((rng.permutation(len(rows)), group_ranks[groups]))
                is_first = is_first_group[groups[order]]
                return (
                    self._group_by_class(rows[order[is_first]]),
                    self._group_by_class(rows[order[~is_first]]),
                )
        raise InputError(
            "dataset.group: a class occurs in too few groups to be present in the source, "
            "adaptation and test sets without splitting a group"
        )

    def _make_rng(self, stream_id: StreamId, *draw_indices: int) -> np.random.Generator:
        return make_rng(self.base_seed, stream_id, *draw_indices)

    def _group_by_class(self, rows: IntArray) -> RowsByClass:
        labels = self.labels[rows].astype(np.min_scalar_type(self.class_count))
        end_offsets = np.cumsum(np.bincount(labels, minlength=self.class_count))
        return np.split(rows[np.argsort(labels, kind="stable")], end_offsets[:-1])


def _take_rows(rows_by_class: RowsByClass, counts: IntArray) -> IntArray:
    """Return the first `counts` rows of each class, cycling through a class that has fewer."""
    return np.concatenate(
        [np.resize(rows, count) for rows, count in zip(rows_by_class, counts, strict=True)]
    )
