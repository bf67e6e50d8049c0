"""The base class of a config's `scenario` block."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from klrbench.compute.arrays import FloatArray
from klrbench.data.dataset import Dataset
from klrbench.errors import InputError
from klrbench.experiment.methods import Method
from klrbench.experiment.scenarios.draws import Sampler, TargetDraw
from klrbench.fields import ConfigModel, PositiveInt

DEFAULT_TARGET_ROWS = 2000


class Scenario(ConfigModel):
    """A sampling protocol and its methods. `resolve_defaults` fills in the sizes that are None."""

    methods: ClassVar[tuple[Method, ...]]
    # The first default method is the reference that tables compare the other methods with.
    default_methods: ClassVar[tuple[str, ...]]
    # The built-in method that scores a user's model if the config gives no `weights`.
    unweighted_method: ClassVar[str]
    # Whether a user's prior estimator can be a method.
    supports_user_functions: ClassVar[bool] = False
    # The config key of the adaptation set's size, or None if the scenario has no adaptation set.
    adaptation_size_key: ClassVar[str | None] = None
    # Whether the adaptation set consists of unlabelled target rows.
    adapts_on_target: ClassVar[bool] = False
    # Whether the model is given by its saved outputs, and no source row is sampled.
    is_source_free: ClassVar[bool] = False

    kind: str
    n_source: PositiveInt | None = None
    n_test: PositiveInt | None = None

    @classmethod
    def list_default_methods(cls, block: dict[str, Any]) -> tuple[str, ...]:
        """Return the methods of a config that lists none and has this `scenario` block."""
        return cls.default_methods

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ")

    @abstractmethod
    def select_usable_rows(self, dataset: Dataset) -> tuple[Dataset, list[str]]:
        """Return the rows of `dataset` to sample from, and notes on the excluded rows."""

    @abstractmethod
    def resolve_defaults(self, dataset: Dataset) -> Self:
        """Return a copy with every default filled in, after validating it against `dataset`."""

    @abstractmethod
    def make_sampler(self, dataset: Dataset, base_seed: int) -> Sampler:
        """Return the sampler of source and target draws from `dataset`."""

    @abstractmethod
    def get_source_settings(self, uses_candidates: bool) -> dict[str, Any]:
        """Return all settings except those known not to affect a learner's training set."""

    @abstractmethod
    def compute_ground_truth(
        self, dataset: Dataset, base_seed: int, target: TargetDraw
    ) -> tuple[FloatArray | None, FloatArray | None]:
        """Return the test rows' true p(y|x) and expected candidate sets, each None if unknown."""

    def list_warnings(self, dataset: Dataset, base_seed: int) -> list[str]:
        """Return warnings about these settings, which are logged and stored with the results."""
        return []

    def list_notes(self, dataset: Dataset, base_seed: int) -> list[str]:
        """Return descriptions of these settings, which are only stored with the results."""
        return []

    def has_identical_target_draws(self, dataset: Dataset) -> bool:
        """Return whether further target draws would only repeat the first one's test rows."""
        return False

    def get_size(self, key: str | None) -> int:
        """Return the resolved value of the size setting `key`, or 0 if `key` is None."""
        return int(getattr(self, key)) if key else 0

    def _resolve_sizes(
        self, defaults: dict[str, int], row_count: int, origin: str = "the dataset"
    ) -> Self:
        """Fill in the sizes in `defaults`, whose sum may not exceed `origin`'s `row_count`."""
        sizes = {key: getattr(self, key) or max(1, default) for key, default in defaults.items()}
        if sum(sizes.values()) > row_count:
            requested = " + ".join(f"scenario.{key} {size}" for key, size in sizes.items())
            raise InputError(f"{requested} is more than {origin}'s {row_count} rows")
        return self.model_copy(update=sizes)
