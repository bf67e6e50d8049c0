"""The base class of the scenarios whose source and target differ in their class priors."""

from typing import Any, ClassVar, Self

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.data.dataset import Dataset
from klrbench.errors import InputError
from klrbench.experiment.row_filters import drop_duplicate_rows, drop_small_classes
from klrbench.experiment.scenarios.base import DEFAULT_TARGET_ROWS, Scenario
from klrbench.experiment.scenarios.class_priors import PriorSettings, compute_exponential_prior
from klrbench.experiment.scenarios.draws import TargetDraw
from klrbench.experiment.scenarios.sampling import SOURCE_FRACTION, StratifiedSampler
from klrbench.fields import NonNegativeInt
from klrbench.shift.weighting import reweight

DEFAULT_SOURCE_ROWS = 4000
MIN_HEAD_ROWS = 50


class ShiftedScenario(PriorSettings, Scenario):
    """A scenario whose methods reweight the class probabilities of a source model."""

    default_methods: ClassVar[tuple[str, ...]] = ("baseline", "ccp")
    unweighted_method = "baseline"
    supports_user_functions = True

    min_per_class: NonNegativeInt = 1

    def make_sampler(self, dataset: Dataset, base_seed: int) -> StratifiedSampler:
        return StratifiedSampler(
            dataset.labels,
            len(dataset.classes),
            scenario=self,
            priors=self,
            min_per_class=self.min_per_class,
            base_seed=base_seed,
            groups=dataset.groups,
            is_test=dataset.is_test,
        )

    def compute_ground_truth(
        self, dataset: Dataset, base_seed: int, target: TargetDraw
    ) -> tuple[FloatArray | None, None]:
        if dataset.posterior is None:
            return None, None
        weights = target.prior / dataset.posterior.mean(axis=0)
        return reweight(dataset.posterior[target.test_rows], weights), None

    def get_source_settings(self, uses_candidates: bool) -> dict[str, Any]:
        return self.model_dump(exclude={"kind", "n_test", *self.target_keys})

    def select_usable_rows(self, dataset: Dataset) -> tuple[Dataset, list[str]]:
        if not dataset.has_labels:
            raise InputError(
                f"scenario.kind {self.kind} needs true labels; set dataset.label to their column"
            )
        dataset, duplicate_notes = drop_duplicate_rows(dataset, uses_labels=True)
        dataset, class_notes = drop_small_classes(dataset)
        return dataset, duplicate_notes + class_notes

    def resolve_defaults(self, dataset: Dataset) -> Self:
        self.check_priors(dataset.classes)
        class_count = len(dataset.classes)
        adaptation_keys = [self.adaptation_size_key] if self.adaptation_size_key else []
        max_source_size = max(DEFAULT_SOURCE_ROWS, 10 * class_count)
        # An exhausted class is sampled with replacement, so sizes that were chosen for the whole
        # file remain valid after rows are excluded.
        excluded_count = dataset.excluded_row_count
        if dataset.is_test is None:
            row_count = len(dataset.X)
            source_size = self._choose_source_size(
                dataset.labels, min(row_count // 2, max_source_size)
            )
            target_size = min(row_count // 4, DEFAULT_TARGET_ROWS)
            target_sizes = dict.fromkeys(["n_test", *adaptation_keys], target_size)
            resolved = self._resolve_sizes(
                {"n_source": source_size} | target_sizes, row_count + excluded_count
            )
        else:
            labels, test_row_count = dataset.labels[~dataset.is_test], int(dataset.is_test.sum())
            auxiliary_keys = [] if self.adapts_on_target else adaptation_keys
            test_file_keys = ["n_test", *adaptation_keys] if self.adapts_on_target else ["n_test"]
            auxiliary_size = min(len(labels) // 5, DEFAULT_TARGET_ROWS) if auxiliary_keys else 0
            source_size = self._choose_source_size(
                labels, min(len(labels) - auxiliary_size, max_source_size)
            )
            resolved = self._resolve_sizes(
                {"n_source": source_size} | dict.fromkeys(auxiliary_keys, auxiliary_size),
                len(labels) + excluded_count,
            )._resolve_sizes(
                dict.fromkeys(test_file_keys, test_row_count // len(test_file_keys)),
                test_row_count + excluded_count,
                "dataset.test",
            )
        if (min_source_size := self.min_per_class * class_count) > resolved.get_size("n_source"):
            raise InputError(
                f"scenario.n_source is {resolved.n_source}, but {class_count} classes with "
                f"scenario.min_per_class {self.min_per_class} need at least {min_source_size}"
            )
        return resolved

    def _choose_source_size(self, labels: IntArray, max_size: int) -> int:
        """Return the default `n_source`, at most `max_size`.

        Any class can be the head of an exponential prior, so the head's count is limited to the
        rows of the smallest class, but is at least `imbalance_ratio` and `MIN_HEAD_ROWS`.
        """
        if not self.imbalance_ratio:
            return max_size
        counts = np.bincount(labels)
        head_fraction = compute_exponential_prior(np.arange(len(counts)), self.imbalance_ratio)[0]
        available_count = int(SOURCE_FRACTION * counts.min()) - 2
        head_count = max(available_count, self.imbalance_ratio, MIN_HEAD_ROWS)
        return min(max_size, int(head_count / head_fraction))
