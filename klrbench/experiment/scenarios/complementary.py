"""The complementary-label scenario of Nie, Wang and Xie."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from klrbench.compute.arrays import FloatArray
from klrbench.data.dataset import Dataset
from klrbench.diagnostics.label_bias import diagnose_label_bias, format_bias_warning
from klrbench.errors import InputError, format_list
from klrbench.experiment.methods import COMPLEMENTARY_METHODS
from klrbench.experiment.row_filters import MIN_CLASS_ROWS, drop_duplicate_rows, drop_small_classes
from klrbench.experiment.scenarios.base import DEFAULT_TARGET_ROWS, Scenario
from klrbench.experiment.scenarios.candidate_sampling import CandidateSampler, RandomSplitSampler
from klrbench.experiment.scenarios.class_priors import ImbalanceRatio
from klrbench.experiment.scenarios.draws import (
    Sampler,
    StreamId,
    TargetDraw,
    make_rng,
)
from klrbench.experiment.scenarios.label_generators import (
    DEFAULT_FLIP_PROBABILITY,
    LabelGenerator,
    LabelGeneratorName,
    draw_transition,
)
from klrbench.experiment.scenarios.long_tail import LongTailScenario
from klrbench.fields import (
    FiniteFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    UnitIntervalFloat,
)
from klrbench.kernel.transition import validate_transition
from klrbench.models.encoding import count_encoded_features

DEFAULT_SOURCE_ROWS = 3000
DEFAULT_TRANSITION_ALPHA = 2.0
# The value of `labels` that each of these keys requires, and implies if `labels` is not set.
GENERATOR_BY_KEY = {
    "flip_probability": "flip",
    "transition_alpha": "biased",
    "transition_support": "biased",
}
LABEL_GENERATOR_KEYS = (
    "labels",
    "n_ruled_out",
    "transition",
    "wrong_share",
    "full_share",
    "empty_share",
    "true_label_fraction",
    "true_labels_per_class",
    *GENERATOR_BY_KEY,
)


class ComplementaryScenario(Scenario):
    """A scenario whose training rows are labelled only with classes that they do not belong to."""

    methods = COMPLEMENTARY_METHODS
    default_methods = ("krr", "klr")
    unweighted_method = "klr"

    labels: LabelGeneratorName | Literal["given"] | None = None
    n_ruled_out: PositiveInt = 1
    transition: tuple[tuple[FiniteFloat, ...], ...] | None = None
    wrong_share: UnitIntervalFloat = 0.0
    full_share: UnitIntervalFloat = 0.0
    empty_share: UnitIntervalFloat = 0.0
    flip_probability: Annotated[UnitIntervalFloat, Field(lt=1)] | None = None
    transition_alpha: PositiveFloat | None = None
    transition_support: PositiveInt | None = None
    true_label_fraction: UnitIntervalFloat = 0.0
    true_labels_per_class: NonNegativeInt = 0
    imbalance_ratio: Annotated[ImbalanceRatio, Field(ge=1)] | None = None

    @classmethod
    def list_default_methods(cls, block: dict[str, Any]) -> tuple[str, ...]:
        has_matrix = any(map(block.get, ("transition", "transition_alpha", "transition_support")))
        is_biased = has_matrix or block.get("labels") == "biased"
        return (*cls.default_methods, "forward") if is_biased else cls.default_methods

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        labels = self._implied_labels
        for key, required in GENERATOR_BY_KEY.items():
            if getattr(self, key) is not None and labels != required:
                raise ValueError(f"{key} requires labels: {required}, got labels: {labels}")
            if getattr(self, key) is not None and self.transition is not None:
                raise ValueError(f"{key} and transition are mutually exclusive")
        if self.transition is not None and self.labels not in (None, "biased", "given"):
            raise ValueError(
                f"transition requires labels: biased or labels: given, got labels: {self.labels}"
            )
        if self.n_ruled_out > 1 and labels in ("random_size", "flip", "biased"):
            raise ValueError(
                f"n_ruled_out {self.n_ruled_out} requires labels: uniform or labels: dependent, "
                f"got {labels!r}"
            )
        if (total := self.full_share + self.empty_share) > 1:
            raise ValueError(f"full_share + empty_share must be at most 1, got {total:g}")
        if self.true_label_fraction and self.true_labels_per_class:
            raise ValueError("true_label_fraction and true_labels_per_class are mutually exclusive")
        for row_number, row in enumerate(self.transition or (), 1):
            if len(row) != len(self.transition or ()):
                raise ValueError(
                    f"transition must be square, but row {row_number} has {len(row)} values"
                )
        if self.transition:
            validate_transition(self.transition, len(self.transition))
        return self

    @property
    def _implied_labels(self) -> str | None:
        """The value of `labels`, or else the generator implied by another key."""
        implied = [name for key, name in GENERATOR_BY_KEY.items() if getattr(self, key) is not None]
        return self.labels or next(iter(implied), "biased" if self.transition else None)

    @property
    def _long_tail_scenario(self) -> LongTailScenario | None:
        """The scenario that samples the rows if `imbalance_ratio` is set."""
        if self.imbalance_ratio is None:
            return None
        settings = self.model_dump(include={"imbalance_ratio", "n_source", "n_test"})
        return LongTailScenario(kind="long_tail", **settings)

    def get_source_settings(self, uses_candidates: bool) -> dict[str, Any]:
        unused_keys = () if uses_candidates else LABEL_GENERATOR_KEYS
        return self.model_dump(exclude={"n_test", *unused_keys})

    def select_usable_rows(self, dataset: Dataset) -> tuple[Dataset, list[str]]:
        return drop_duplicate_rows(dataset, uses_labels=False)

    def resolve_defaults(self, dataset: Dataset) -> Self:
        default_labels = "uniform" if dataset.candidates is None else "given"
        labels = self._implied_labels or default_labels
        if self.transition and not (self.labels or dataset.has_labels):
            # Nothing can be generated, so the matrix describes the dataset's own labels.
            labels = "given"
        resolved = self.model_copy(update={"labels": labels})
        resolved._check_labels(dataset)
        if long_tail := self._long_tail_scenario:
            sizes = long_tail.resolve_defaults(dataset).model_dump(include={"n_source", "n_test"})
            return resolved.model_copy(update=sizes)
        row_count = len(dataset.X)
        if dataset.is_test is not None:
            test_row_count = int(dataset.is_test.sum())
            train_row_count = row_count - test_row_count
            return resolved._resolve_sizes(
                {"n_source": min(train_row_count, DEFAULT_SOURCE_ROWS)}, train_row_count
            )._resolve_sizes({"n_test": test_row_count}, test_row_count, "dataset.test")
        source_size = self.n_source or min(row_count * 4 // 5, DEFAULT_SOURCE_ROWS)
        if self.n_test and not self.n_source:
            source_size = min(source_size, row_count - self.n_test)
        test_size = min(row_count - source_size, DEFAULT_TARGET_ROWS)
        return resolved._resolve_sizes({"n_source": source_size, "n_test": test_size}, row_count)

    def _check_labels(self, dataset: Dataset) -> None:
        """Raise `InputError` if `dataset` cannot supply the requested complementary labels."""
        class_count = len(dataset.classes)
        has_noise = self.wrong_share or self.full_share or self.empty_share
        if self.labels == "given" and dataset.candidates is None:
            raise InputError("scenario.labels: given needs dataset.candidates or dataset.ruled_out")
        if self.labels == "given" and (has_noise or self.n_ruled_out > 1):
            raise InputError(
                "scenario.n_ruled_out, wrong_share, full_share and empty_share do not apply to the "
                "dataset's own labels; set scenario.labels to a generator, such as uniform"
            )
        if self.labels != "given" and not dataset.has_labels:
            raise InputError(
                f"scenario.labels: {self.labels} needs true labels; set dataset.label to their "
                "column"
            )
        for key in ("true_label_fraction", "true_labels_per_class", "imbalance_ratio"):
            if getattr(self, key) and not dataset.has_labels:
                raise InputError(
                    f"scenario.{key} needs true labels; set dataset.label to their column"
                )
        for key in ("n_ruled_out", "transition_support"):
            if (getattr(self, key) or 0) >= class_count:
                raise InputError(
                    f"scenario.{key} must be less than the number of classes, {class_count}, "
                    f"got {getattr(self, key)}"
                )
        if self.imbalance_ratio and drop_small_classes(dataset)[1]:
            raise InputError(
                f"scenario.imbalance_ratio needs at least {MIN_CLASS_ROWS} rows or groups of each "
                f"class, and some class of {dataset.title} has fewer"
            )
        if self.transition is not None and len(self.transition) != class_count:
            raise InputError(
                f"scenario.transition has {len(self.transition)} rows, but the dataset has "
                f"{class_count} classes: {format_list(dataset.classes)}"
            )

    def has_identical_target_draws(self, dataset: Dataset) -> bool:
        """Return whether `n_test` covers all rows that the source leaves for testing."""
        if long_tail := self._long_tail_scenario:
            return long_tail.has_identical_target_draws(dataset)
        if dataset.is_test is not None:
            return self.get_size("n_test") >= int(dataset.is_test.sum())
        return self.get_size("n_source") + self.get_size("n_test") >= len(dataset.X)

    def make_label_generator(
        self, feature_count: int, class_count: int, base_seed: int
    ) -> LabelGenerator | None:
        """Return the label generator, or None for `labels: given`.

        Its random parameters depend only on `base_seed`, so all draws share them.
        """
        if self.labels is None or self.labels == "given":
            return None
        rng, transition, projection = make_rng(base_seed, StreamId.LABEL_GENERATOR), None, None
        if self.transition is not None:
            transition = validate_transition(self.transition, class_count)
        elif self.labels == "biased":
            alpha = self.transition_alpha or DEFAULT_TRANSITION_ALPHA
            transition = draw_transition(rng, class_count, alpha, self.transition_support)
        elif self.labels == "dependent":
            projection = rng.normal(size=(feature_count, class_count)) / np.sqrt(feature_count)
        flip = DEFAULT_FLIP_PROBABILITY if self.flip_probability is None else self.flip_probability
        return LabelGenerator(
            self.labels,
            class_count,
            self.n_ruled_out,
            transition,
            projection,
            self.wrong_share,
            self.full_share,
            self.empty_share,
            flip,
        )

    def make_dataset_label_generator(
        self, dataset: Dataset, base_seed: int
    ) -> LabelGenerator | None:
        """Return `make_label_generator`'s result for the features and classes of `dataset`."""
        feature_count = count_encoded_features(dataset.schema)
        return self.make_label_generator(feature_count, len(dataset.classes), base_seed)

    def make_sampler(self, dataset: Dataset, base_seed: int) -> CandidateSampler:
        row_sampler: Sampler = RandomSplitSampler(dataset, self, base_seed)
        if long_tail := self._long_tail_scenario:
            row_sampler = long_tail.make_sampler(dataset, base_seed)
        return CandidateSampler(row_sampler, dataset, self, base_seed)

    def compute_ground_truth(
        self, dataset: Dataset, base_seed: int, target: TargetDraw
    ) -> tuple[FloatArray | None, FloatArray | None]:
        if dataset.posterior is None:
            return None, None
        generator = self.make_dataset_label_generator(dataset, base_seed)
        posterior = dataset.posterior[target.test_rows]
        if long_tail := self._long_tail_scenario:
            posterior = np.asarray(long_tail.compute_ground_truth(dataset, base_seed, target)[0])
        rule_out = generator.compute_rule_out_probabilities() if generator else None
        return posterior, None if rule_out is None else 1 - posterior @ rule_out

    def list_warnings(self, dataset: Dataset, base_seed: int) -> list[str]:
        generator = self.make_dataset_label_generator(dataset, base_seed)
        if generator is None:
            return self._list_bias_warnings(dataset)
        if not (pairs := generator.find_ambiguous_pairs()):
            return []
        names = dataset.classes
        listed_pairs = format_list([f"{names[y]!r} and {names[k]!r}" for y, k in pairs])
        return [
            "These labels violate Assumption 1 of Nie, Wang and Xie, so predictions need not "
            "converge to the true class. In rows of the first class of each pair, that class is "
            f"ruled out at least as often as the second: {listed_pairs}."
        ]

    def _list_bias_warnings(self, dataset: Dataset) -> list[str]:
        """Return a warning if the dataset's own labels are biased and have no `transition`."""
        assert dataset.candidates is not None
        if self.transition is not None:
            return []
        bias = diagnose_label_bias(dataset.X, dataset.schema, dataset.candidates, dataset.groups)
        if bias == "none":
            return []
        if bias == "estimable" or self.true_label_fraction or self.true_labels_per_class:
            return [
                f"The complementary labels of {dataset.title} are biased, so methods that assume "
                "uniform labels, such as krr and klr, are unreliable. The method forward estimates "
                "the transition matrix from the rows that have a true label."
            ]
        option = "scenario.transition and scenario.labels: given"
        return [f"In {dataset.title}, {format_bias_warning(option)}. Then use the method forward."]

    def list_notes(self, dataset: Dataset, base_seed: int) -> list[str]:
        generator = self.make_dataset_label_generator(dataset, base_seed)
        margins = generator.compute_margins() if generator else None
        if generator is None or margins is None or generator.find_ambiguous_pairs():
            return []
        scope = "" if generator.transition is None else " wherever x determines the class"
        return [
            f"Each wrong class is ruled out with a probability at least {margins.min():.3g} higher "
            "than the true class, so Assumption 2 of Nie, Wang and Xie holds with the constant "
            f"{1 / margins.min():.3g}{scope}."
        ]
