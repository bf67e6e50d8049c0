"""The scenarios of a pre-trained model's saved outputs, in which no source row is sampled."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from klrbench.compute.arrays import IntArray
from klrbench.data.dataset import Dataset
from klrbench.errors import format_list
from klrbench.experiment.methods import SOURCE_FREE_LONG_TAIL_METHODS, SOURCE_FREE_TRANSFER_METHODS
from klrbench.experiment.scenarios.base import DEFAULT_TARGET_ROWS
from klrbench.experiment.scenarios.draws import SourceDraw, derive_model_seed
from klrbench.experiment.scenarios.sampling import StratifiedSampler
from klrbench.experiment.scenarios.shifted import ShiftedScenario
from klrbench.experiment.scenarios.transfer import TransferScenario

SOURCE_KEYS = ("n_source", "source_alpha", "imbalance_ratio", "source_prior", "min_per_class")


@dataclass(frozen=True)
class SourceFreeSampler(StratifiedSampler):
    """A sampler whose source draws have no rows, and the class counts `train_counts`.

    If `train_counts` is None, the counts are 0 and the source prior is taken to be uniform.
    """

    train_counts: IntArray | None = None

    def draw_source(self, source_index: int) -> SourceDraw:
        counts = np.zeros(self.class_count, int)
        prior = np.full(self.class_count, 1 / self.class_count)
        if self.train_counts is not None:
            counts, prior = self.train_counts, self.train_counts / self.train_counts.sum()
        seed = derive_model_seed(self.base_seed, source_index)
        return SourceDraw(np.empty(0, int), counts, prior, seed)


class SourceFreeScenario(ShiftedScenario):
    """A scenario with a pre-trained model and without its source data."""

    is_source_free = True

    def make_sampler(self, dataset: Dataset, base_seed: int) -> SourceFreeSampler:
        sampler = super().make_sampler(dataset, base_seed)
        return SourceFreeSampler(**vars(sampler), train_counts=dataset.train_counts)

    def resolve_defaults(self, dataset: Dataset) -> Self:
        self.check_priors(dataset.classes)
        auxiliary_keys = [self.adaptation_size_key] if self.adaptation_size_key else []
        row_count, excluded_count = len(dataset.X), dataset.excluded_row_count
        if dataset.is_test is None:
            size = min(row_count // 4, DEFAULT_TARGET_ROWS)
            sizes = dict.fromkeys(["n_test", *auxiliary_keys], size)
            return self._resolve_sizes(sizes, row_count + excluded_count)
        test_count = int(dataset.is_test.sum())
        auxiliary_size = min((row_count - test_count) // 2, DEFAULT_TARGET_ROWS)
        return self._resolve_sizes(
            dict.fromkeys(auxiliary_keys, auxiliary_size), row_count - test_count + excluded_count
        )._resolve_sizes({"n_test": test_count}, test_count, "the test set")

    def list_warnings(self, dataset: Dataset, base_seed: int) -> list[str]:
        keys = [
            f"scenario.{key}"
            for key in SOURCE_KEYS
            if getattr(self, key) not in (None, type(self).model_fields[key].default)
        ]
        reason = f"{self.kind} on these saved outputs samples no source rows"
        return [f"Ignoring {format_list(keys)}, because {reason}."] if keys else []

    def get_size(self, key: str | None) -> int:
        return 0 if key == "n_source" else super().get_size(key)


class SourceFreeTransferScenario(SourceFreeScenario, TransferScenario):
    """Section 2.3 of Wen, Betken and Hang: saved outputs, and labels for auxiliary rows only."""

    methods = SOURCE_FREE_TRANSFER_METHODS
    default_methods: ClassVar[tuple[str, ...]] = ("baseline", "ccp", "calibrated")


class SourceFreeLongTailScenario(SourceFreeScenario):
    """Post-hoc logit adjustment of saved outputs by the model's training counts."""

    methods = SOURCE_FREE_LONG_TAIL_METHODS

    def select_usable_rows(self, dataset: Dataset) -> tuple[Dataset, list[str]]:
        """Return `dataset` with all rows as test rows, unless it has a test file."""
        if dataset.is_test is None:
            dataset = replace(dataset, is_test=np.ones(len(dataset.X), bool))
        return super().select_usable_rows(dataset)
