"""The config keys that define the source and target class priors, and their distributions."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.errors import InputError, format_list
from klrbench.fields import ConfigModel, FiniteFloat, PositiveInt, UnitIntervalFloat

# Dirichlet draws underflow for an alpha below 1e-3.
DirichletAlpha = Annotated[FiniteFloat, Field(ge=1e-3, le=1e9)]
ImbalanceRatio = Annotated[FiniteFloat, Field(ge=1e-9, le=1e9)]
# The offsets that are added to exact class counts before they are truncated to integers.
ROUND_DOWN, ROUND_NEAREST = 0.0, 0.5
BISECTION_STEPS = 60


def _validate_prior(value: Any) -> Any:
    if value == "natural":
        return value
    try:
        prior = TypeAdapter(tuple[FiniteFloat, ...]).validate_python(value)
    except ValueError as error:
        raise ValueError("must be 'natural' or a list of class proportions") from error
    if not prior or min(prior) < 0 or max(prior) == 0:
        raise ValueError(f"must be non-negative and not all zero, got {list(prior)}")
    return prior


ExplicitPrior = Annotated[Literal["natural"] | tuple[float, ...], BeforeValidator(_validate_prior)]


class ClassDistribution(NamedTuple):
    """The distribution of a sample's class counts.

    If `rounding` is None, labels are sampled independently from `prior`. Otherwise the counts are
    proportional to `prior`, with `rounding` as the rounding offset.
    """

    prior: FloatArray
    rounding: float | None = None

    def restrict_classes(self, is_allowed: BoolArray) -> "ClassDistribution":
        """Return the distribution conditioned on the classes where `is_allowed` is True."""
        if is_allowed.all():
            return self
        prior = self.prior * is_allowed
        if not prior.any():
            raise InputError(
                "with this dataset.test, no rows are available for any class that has a positive "
                "target or auxiliary prior"
            )
        return ClassDistribution(prior / prior.sum(), self.rounding)

    def draw_counts(self, rng: np.random.Generator, size: int, min_count: int = 0) -> IntArray:
        """Return class counts that sum to `size`, each at least `min_count`."""
        class_count = len(self.prior)
        if (rounding := self.rounding) is None:
            # Sampling one label at a time makes the counts nested across sizes.
            labels = rng.choice(class_count, size - min_count * class_count, p=self.prior)
            return min_count + np.bincount(labels, minlength=class_count)

        def round_counts(scale: float) -> IntArray:
            return np.maximum(scale * self.prior + rounding, min_count).astype(int)

        low, high = 0.0, 2.0 * (size + class_count)
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            low, high = (middle, high) if round_counts(middle).sum() <= size else (low, middle)
        counts = round_counts(low)
        tied_classes = np.flatnonzero(round_counts(high) > counts)
        counts[rng.permutation(tied_classes)[: size - counts.sum()]] += 1
        return counts

    def compute_expected_prior(self, counts: IntArray, min_count: int) -> FloatArray:
        """Return the expected class proportions of the `draw_counts` call that gave `counts`."""
        size = counts.sum()
        if self.rounding is None:
            return (min_count + (size - min_count * len(counts)) * self.prior) / size
        return counts / size


def draw_dirichlet_prior(
    rng: np.random.Generator, class_count: int, alpha: float | None
) -> FloatArray:
    """Return a prior sampled from Dirichlet(`alpha`), or the uniform prior if `alpha` is None."""
    if alpha is None:
        return np.full(class_count, 1 / class_count)
    return rng.dirichlet(np.full(class_count, alpha))


def compute_exponential_prior(ranks: IntArray, ratio: float) -> FloatArray:
    """Return a prior in which the class of rank 0 is `ratio` times as probable as the last."""
    prior = ratio ** (-ranks / (len(ranks) - 1))
    return prior / prior.sum()


def _make_explicit_distribution(
    prior: ExplicitPrior, available_counts: IntArray
) -> ClassDistribution:
    values = np.array(available_counts if prior == "natural" else prior, float)
    values /= values.max()
    return ClassDistribution(values / values.sum(), ROUND_NEAREST)


def _select_distribution(data: Any, alpha_key: str, other_keys: tuple[str, ...]) -> Any:
    """Check that `data` sets at most one of the keys, and unset the default of `alpha_key`."""
    if not isinstance(data, dict):
        return data
    set_keys = [key for key in (alpha_key, *other_keys) if data.get(key) is not None]
    if len(set_keys) > 1:
        raise ValueError(f"{set_keys[0]} and {set_keys[1]} are mutually exclusive; set one to null")
    return {alpha_key: None} | data if set_keys else data


class PriorSettings(ConfigModel):
    """The class-prior keys of a scenario. Changing one of `target_keys` refits no model."""

    target_distribution_keys: ClassVar = ("target_ratio", "tweak_one", "target_prior")
    target_keys: ClassVar[tuple[str, ...]] = (
        "target_alpha",
        "target_classes",
        *target_distribution_keys,
    )

    source_alpha: DirichletAlpha | None = 1.0
    imbalance_ratio: Annotated[ImbalanceRatio, Field(ge=1)] | None = None
    source_prior: ExplicitPrior | None = None
    target_alpha: DirichletAlpha | None = None
    target_classes: PositiveInt | None = None
    target_ratio: ImbalanceRatio | None = None
    tweak_one: UnitIntervalFloat | None = None
    target_prior: ExplicitPrior | None = None

    @model_validator(mode="before")
    @classmethod
    def _select_distributions(cls, data: Any) -> Any:
        data = _select_distribution(data, "source_alpha", ("imbalance_ratio", "source_prior"))
        return _select_distribution(data, "target_alpha", cls.target_distribution_keys)

    @model_validator(mode="after")
    def _check_target_classes(self) -> Self:
        for key in self.target_distribution_keys:
            if self.target_classes and getattr(self, key) is not None:
                raise ValueError(
                    f"target_classes and {key} are mutually exclusive; set one to null"
                )
        return self

    def check_priors(self, classes: tuple[str, ...]) -> None:
        """Raise `InputError` if a prior setting does not match the number of `classes`."""
        mismatch = f"but the dataset has {len(classes)} classes"
        if (self.target_classes or 0) > len(classes):
            raise InputError(f"scenario.target_classes is {self.target_classes}, {mismatch}")
        for key in ("source_prior", "target_prior"):
            if isinstance(prior := getattr(self, key), tuple) and len(prior) != len(classes):
                raise InputError(
                    f"scenario.{key} has {len(prior)} values, {mismatch}: {format_list(classes)}"
                )

    def draw_source_distribution(
        self, rng: np.random.Generator, available_counts: IntArray, ranks: IntArray
    ) -> ClassDistribution:
        """Return the source's class distribution.

        `available_counts` is the number of dataset rows in each class. `ranks` is each class's
        rank in an exponential prior, with 0 for the head class.
        """
        if self.imbalance_ratio:
            prior = compute_exponential_prior(ranks, self.imbalance_ratio)
            return ClassDistribution(prior, ROUND_DOWN)
        if self.source_prior:
            return _make_explicit_distribution(self.source_prior, available_counts)
        return ClassDistribution(draw_dirichlet_prior(rng, len(ranks), self.source_alpha))

    def draw_target_distribution(
        self, rng: np.random.Generator, available_counts: IntArray, ranks: IntArray
    ) -> ClassDistribution:
        """Return the target's class distribution, over the classes with `available_counts` > 0."""
        is_available = available_counts > 0
        if self.target_prior:
            distribution = _make_explicit_distribution(self.target_prior, available_counts)
            return distribution.restrict_classes(is_available)
        if self.target_ratio:
            prior = compute_exponential_prior(ranks, self.target_ratio)
            return ClassDistribution(prior, ROUND_NEAREST).restrict_classes(is_available)
        classes = rng.permutation(len(ranks))
        classes = classes[is_available[classes]][: self.target_classes]
        prior = np.zeros(len(ranks))
        if self.tweak_one is None or len(classes) == 1:
            prior[classes] = draw_dirichlet_prior(rng, len(classes), self.target_alpha)
            return ClassDistribution(prior)
        prior[classes] = (1 - self.tweak_one) / (len(classes) - 1)
        prior[classes[0]] = self.tweak_one
        return ClassDistribution(prior, ROUND_NEAREST)

    def draw_adaptation_distribution(
        self, rng: np.random.Generator, target: ClassDistribution
    ) -> ClassDistribution:
        """Return the adaptation set's class distribution, which by default is `target`."""
        return target
