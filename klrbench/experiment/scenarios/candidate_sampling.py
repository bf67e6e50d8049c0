"""The samplers of the complementary-label scenario: its rows, and their candidate sets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.data.dataset import Dataset
from klrbench.errors import InputError
from klrbench.experiment.scenarios.base import Scenario
from klrbench.experiment.scenarios.draws import (
    Sampler,
    SourceDraw,
    StreamId,
    TargetDraw,
    derive_model_seed,
    make_rng,
)
from klrbench.experiment.scenarios.label_generators import (
    LabelGenerator,
)
from klrbench.kernel.transition import validate_transition
from klrbench.models.encoding import FeatureEncoder
from klrbench.models.training_set import make_ordered_row_ids

if TYPE_CHECKING:
    from klrbench.experiment.scenarios.complementary import ComplementaryScenario


@dataclass(frozen=True)
class RandomSplitSampler:
    """A sampler of unstratified random splits, which cannot leak true labels to a learner."""

    dataset: Dataset
    scenario: Scenario
    base_seed: int

    def draw_source(self, source_index: int) -> SourceDraw:
        rng = make_rng(self.base_seed, StreamId.SOURCE_SHUFFLE, source_index)
        shuffled = rng.permutation(len(self.dataset.X))
        if self.dataset.is_test is not None:
            shuffled = shuffled[~self.dataset.is_test[shuffled]]
        if (groups := self.dataset.groups) is not None:
            shuffled = shuffled[np.argsort(make_ordered_row_ids(groups[shuffled]), kind="stable")]
        rows = shuffled[: self.scenario.get_size("n_source")]
        return SourceDraw(
            rows,
            self._count_classes(rows),
            self._prior,
            derive_model_seed(self.base_seed, source_index),
        )

    def draw_target(self, source: SourceDraw, source_index: int, target_index: int) -> TargetDraw:
        rng = make_rng(self.base_seed, StreamId.TARGET_SHUFFLE, source_index, target_index)
        shuffled = rng.permutation(len(self.dataset.X))
        groups = np.arange(len(shuffled)) if self.dataset.groups is None else self.dataset.groups
        unused_rows = shuffled[~np.isin(groups[shuffled], groups[source.rows])]
        if self.dataset.is_test is not None:
            unused_rows = unused_rows[self.dataset.is_test[unused_rows]]
        if not len(unused_rows):
            raise InputError(
                f"scenario.n_source {len(source.rows)} uses rows of every group and leaves no "
                "test rows; lower scenario.n_source"
            )
        test_rows = unused_rows[: self.scenario.get_size("n_test")]
        return TargetDraw(test_rows, test_rows[:0], self._prior)

    def _count_classes(self, rows: IntArray | slice) -> IntArray:
        labels = self.dataset.labels[rows]
        return np.bincount(labels[labels >= 0], minlength=len(self.dataset.classes))

    @cached_property
    def _prior(self) -> FloatArray:
        return self._count_classes(slice(None)) / len(self.dataset.X)


@dataclass(frozen=True)
class CandidateSampler:
    """A sampler that adds candidate sets to the draws of `row_sampler`."""

    row_sampler: Sampler
    dataset: Dataset
    scenario: "ComplementaryScenario"
    base_seed: int

    def draw_source(self, source_index: int) -> SourceDraw:
        source = self.row_sampler.draw_source(source_index)
        rows, rng = source.rows, make_rng(self.base_seed, StreamId.TRUE_LABEL_ROWS, source_index)
        if self.scenario.imbalance_ratio:
            # These rows are sorted by class, which would reveal the true labels to a learner.
            rows = rng.permutation(rows)
        # A row that was sampled with replacement has the candidate set of its first occurrence.
        first_indices = make_ordered_row_ids(rows)
        candidates = self._generate_candidates(rows, source_index)
        self._assign_true_labels(candidates, rows, rng.permutation(np.unique(first_indices)))
        return replace(
            source, rows=rows, candidates=candidates[first_indices], transition=self._transition
        )

    def draw_target(self, source: SourceDraw, source_index: int, target_index: int) -> TargetDraw:
        target = self.row_sampler.draw_target(source, source_index, target_index)
        candidates = self._generate_candidates(target.test_rows, source_index, target_index)
        return replace(target, candidates=candidates)

    def _assign_true_labels(self, candidates: BoolArray, rows: IntArray, order: IntArray) -> None:
        """Set the rows of `candidates` at the first indices of `order` to their one-hot labels."""
        labels, class_count = self.dataset.labels[rows], candidates.shape[1]
        revealed = order[: round(self.scenario.true_label_fraction * len(order))]
        if count := self.scenario.true_labels_per_class:
            revealed = np.concatenate(
                [order[labels[order] == label][:count] for label in range(class_count)]
            )
        candidates[revealed] = labels[revealed, None] == np.arange(class_count)

    @cached_property
    def _generator(self) -> LabelGenerator | None:
        return self.scenario.make_dataset_label_generator(self.dataset, self.base_seed)

    @property
    def _transition(self) -> FloatArray | None:
        if self._generator is not None:
            return self._generator.compute_transition()
        given = self.scenario.transition
        return None if given is None else validate_transition(given, len(given))

    @cached_property
    def _encoder(self) -> FeatureEncoder:
        return FeatureEncoder.from_training_data(self.dataset.X, self.dataset.schema)

    def _generate_candidates(self, rows: IntArray, *draw_indices: int) -> BoolArray:
        dataset, generator = self.dataset, self._generator
        if generator is None:
            assert dataset.candidates is not None
            return dataset.candidates[rows]
        features = dataset.X[rows]
        if generator.projection is not None:
            features = self._encoder(features)
        rng = make_rng(self.base_seed, StreamId.CANDIDATES, *draw_indices)
        return generator.generate_candidates(dataset.labels[rows], features, rng)
