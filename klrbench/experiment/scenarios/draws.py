"""Source and target draws, and the random streams that they are sampled from.

Each random choice has its own stream, identified by the base seed, a `StreamId` and the draw
indices. A stream never depends on the scenario or on a sample size, so scenarios share their
source draws and a smaller sample is a subset of a larger one.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.devices import Device
from klrbench.data.dataset import Dataset
from klrbench.models.training_set import TrainingSet, make_ordered_row_ids


class StreamId(IntEnum):
    """The identifier of a random stream. Changing a value changes the sampled rows."""

    SOURCE_SHUFFLE = 0
    SOURCE_PRIOR = 1
    SOURCE_LABELS = 2
    TARGET_SHUFFLE = 3
    TARGET_PRIOR = 4
    TEST_LABELS = 5
    ADAPTATION_PRIOR = 6
    ADAPTATION_LABELS = 7
    LABEL_GENERATOR = 8
    CANDIDATES = 9
    ESTIMATOR = 10
    CLASS_ORDER = 11
    TRUE_LABEL_ROWS = 20


def make_rng(base_seed: int, stream_id: StreamId, *draw_indices: int) -> np.random.Generator:
    """Return the random generator of the stream `stream_id` for the draw `draw_indices`."""
    seed = np.random.SeedSequence(base_seed, spawn_key=(stream_id, *draw_indices))
    return np.random.default_rng(seed)


def derive_model_seed(base_seed: int, source_index: int) -> int:
    """Return the seed of a randomised learner on the source draw `source_index`."""
    return int(make_rng(base_seed, StreamId.ESTIMATOR, source_index).integers(2**31))


@dataclass(frozen=True)
class SourceDraw:
    """One sampled training set.

    Attributes
    ----------
    rows
        Dataset row indices. A row that was sampled with replacement appears more than once.
    class_counts
        The number of `rows` in each class. In a source-free scenario there are no `rows`, and these
        are the model's training counts, or zeros if they are unknown.
    prior
        The expected class proportions of the draw.
    seed
        The seed for a randomised learner.
    candidates
        The (rows, classes) candidate sets, in the complementary scenario.
    transition
        The transition matrix of `candidates`, if it is known.
    """

    rows: IntArray
    class_counts: IntArray
    prior: FloatArray
    seed: int
    candidates: BoolArray | None = None
    transition: FloatArray | None = None

    def build_training_set(
        self, dataset: Dataset, uses_candidates: bool, device: Device
    ) -> TrainingSet:
        """Return the training set. `rows` is shuffled, so folds are assigned in its order."""
        return TrainingSet(
            dataset.X[self.rows],
            dataset.schema,
            len(dataset.classes),
            make_ordered_row_ids(self.rows),
            labels=None if uses_candidates else dataset.labels[self.rows],
            candidates=self.candidates if uses_candidates else None,
            groups=None if dataset.groups is None else dataset.groups[self.rows],
            seed=self.seed,
            device=device,
            single_threaded=True,
            transition=self.transition if uses_candidates else None,
        )


@dataclass(frozen=True)
class TargetDraw:
    """One sampled test set and its adaptation set.

    Attributes
    ----------
    test_rows, adaptation_rows
        Dataset row indices. The adaptation set is the unlabelled rows in label shift, the
        auxiliary rows in transfer, and empty otherwise.
    prior
        The class prior that the test labels were sampled from.
    candidates
        The test rows' candidate sets, in the complementary scenario.
    """

    test_rows: IntArray
    adaptation_rows: IntArray
    prior: FloatArray
    candidates: BoolArray | None = None


class Sampler(Protocol):
    """A deterministic map from draw indices to source and target draws."""

    def draw_source(self, source_index: int) -> SourceDraw:
        """Return the source draw `source_index`."""

    def draw_target(self, source: SourceDraw, source_index: int, target_index: int) -> TargetDraw:
        """Return the target draw `target_index`, which has no row or group of `source`."""
