"""The validated settings of one experiment, which is one sweep point of a config."""

from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from klrbench.data.dataset import DatasetSettings, SyntheticSettings, expand_dataset_shorthand
from klrbench.data.outputs import OutputKind
from klrbench.errors import suggest_match
from klrbench.experiment.methods import SUPERVISED_FACTORY, Method
from klrbench.experiment.model_settings import ModelSettings
from klrbench.experiment.scenarios import SCENARIOS, get_scenario_class
from klrbench.experiment.scenarios.base import Scenario
from klrbench.experiment.user_code.objects import ObjectReference
from klrbench.experiment.user_method import UserMethod, UserWeightFunction
from klrbench.experiment.user_metric import UserMetric
from klrbench.fields import ConfigModel, FiniteFloat, NonNegativeInt, PositiveInt, wrap_in_list
from klrbench.results.metrics import METRICS

MAX_DRAWS = 1000


class SeedSettings(ConfigModel):
    """The `seeds` block: the base seed, and the numbers of source and target draws."""

    base: NonNegativeInt = 0
    sources: Annotated[PositiveInt, Field(le=MAX_DRAWS)] = 10
    targets: Annotated[PositiveInt, Field(le=MAX_DRAWS)] = 10


def _parse_method(data: Any) -> Any:
    is_user_method = isinstance(data, dict | ObjectReference)
    return UserMethod.model_validate(data) if is_user_method else str(data)


class _ScenarioBlock(NamedTuple):
    """An unvalidated `scenario` block of a known kind, and the class that validates it."""

    scenario_class: type[Scenario]
    keys: dict[str, Any]


def _get_model_key(block: Any, key: str) -> Any:
    """Return `block["model"][key]` of an unvalidated config or method, or None if it is absent."""
    model = block.get("model") if isinstance(block, dict) else None
    return model.get(key) if isinstance(model, dict) else None


def _check_unique_names(key: str, names: list[str]) -> None:
    if repeated_names := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{key}: {repeated_names[0]!r} is listed twice; names must be unique")


class Experiment(ConfigModel):
    """All blocks of a config except `name` and `sweep`."""

    dataset: Annotated[DatasetSettings, BeforeValidator(expand_dataset_shorthand)]
    scenario: SerializeAsAny[Scenario]
    seeds: SeedSettings = Field(default_factory=SeedSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    methods: Annotated[
        tuple[Annotated[str | UserMethod, BeforeValidator(_parse_method)], ...],
        BeforeValidator(wrap_in_list),
        Field(min_length=1),
    ] = ()
    metrics: Annotated[tuple[UserMetric, ...], BeforeValidator(wrap_in_list)] = ()
    save_predictions: bool = False
    display_names: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    expect: dict[str, dict[str, tuple[FiniteFloat, FiniteFloat]]] = Field(default_factory=dict)

    @property
    def method_names(self) -> list[str]:
        return [method if isinstance(method, str) else method.name for method in self.methods]

    @property
    def user_methods(self) -> list[UserMethod]:
        return [method for method in self.methods if isinstance(method, UserMethod)]

    @property
    def method_models(self) -> dict[str, ModelSettings]:
        """The `model` block of each method that has its own, by method name."""
        return {method.name: method.model for method in self.user_methods if method.model}

    @property
    def output_kind(self) -> OutputKind | None:
        """The kind of saved outputs in the dataset's columns, or None if no model sets one."""
        models = [self.model, *self.method_models.values()]
        return next((model.outputs for model in models if model.outputs), None)

    @property
    def resolved_methods(self) -> list[Method]:
        return [
            self._get_builtin_method(method)
            if isinstance(method, str)
            else self._resolve_user_method(method)
            for method in self.methods
        ]

    def _get_builtin_method(self, name: str) -> Method:
        methods = {method.name: method for method in self.scenario.methods}
        if name not in methods:
            hint = suggest_match(name, methods)
            scope = self.scenario.kind + " with model.outputs" * bool(self.output_kind)
            raise ValueError(f"methods: {scope} has no method {name!r}; {hint}")
        return methods[name]

    def _resolve_user_method(self, settings: UserMethod) -> Method:
        builtin = self._get_builtin_method(settings.weights or self.scenario.unweighted_method)
        method = replace(builtin, name=settings.name)
        if settings.function:
            function = UserWeightFunction(settings.function, settings.params)
            method = replace(method, compute_weights=function, uses_uncalibrated_predictions=False)
        if settings.model:
            factory = replace(method.learner_factory, name=settings.name, preset=None)
            method = replace(method, learner_factory=factory)
        return method

    @field_validator("scenario", mode="before")
    @classmethod
    def _parse_scenario(cls, data: Any) -> Scenario:
        if isinstance(data, _ScenarioBlock):
            return data.scenario_class.model_validate(data.keys)
        kind = data.get("kind") if isinstance(data, dict) else None
        if kind is None:
            raise ValueError(f"the key 'kind' is required; expected one of {', '.join(SCENARIOS)}")
        raise ValueError(f"unknown kind {kind!r}; {suggest_match(str(kind), SCENARIOS)}")

    @model_validator(mode="before")
    @classmethod
    def _set_default_schedule_exponents(cls, data: Any) -> Any:
        """Default `model.schedule`'s alpha and beta to those of a synthetic dataset."""
        try:
            synthetic, model = SyntheticSettings(**data["dataset"]["synthetic"]), data["model"]
            schedule = {"alpha": synthetic.alpha, "beta": synthetic.beta} | model["schedule"]
        except (LookupError, TypeError, ValueError):
            return data
        return data | {"model": model | {"schedule": schedule}}

    @model_validator(mode="before")
    @classmethod
    def _select_scenario_class(cls, data: Any) -> Any:
        """Select the scenario's class, which depends on the models, and its default methods."""
        keys = data.get("scenario") if isinstance(data, dict) else None
        if not isinstance(keys, dict) or str(keys.get("kind")) not in SCENARIOS:
            return data
        blocks = [data, *(wrap_in_list(data.get("methods")) or ())]
        scenario_class = get_scenario_class(
            keys["kind"],
            has_outputs=any(_get_model_key(block, "outputs") for block in blocks),
            has_train_counts=_get_model_key(data, "train_counts") is not None,
        )
        defaults = {"methods": scenario_class.list_default_methods(keys)}
        return defaults | data | {"scenario": _ScenarioBlock(scenario_class, keys)}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.scenario.is_source_free:
            self._check_source_free_methods()
        else:
            self._check_external_models()
        self._check_user_methods()
        _check_unique_names("methods", self.method_names)
        _check_unique_names("metrics", [metric.name for metric in self.metrics])
        self._check_expected_ranges()
        return self

    def _check_source_free_methods(self) -> None:
        for method in self.resolved_methods:
            if not self.method_models.get(method.name, self.model).outputs:
                raise ValueError(
                    f"methods: {method.name} needs model.outputs, because {self.scenario.kind} on "
                    "saved outputs samples no source rows to fit a model on"
                )
            if method.requires_train_counts and self.model.train_counts is None:
                raise ValueError(
                    f"methods: {method.name} needs the class counts that the saved model was "
                    "trained on; set model.train_counts, or remove the method"
                )

    def _check_external_models(self) -> None:
        for method in self.resolved_methods:
            model = self.method_models.get(method.name, self.model)
            key = model.external_key
            if model.outputs and method.learner_factory.preset:
                raise ValueError(
                    f"methods: {method.name} is fitted on embeddings and cannot be combined with "
                    "model.outputs"
                )
            takes_candidates = (
                method.learner_factory.build is ModelSettings.build_candidate_classifier
            )
            if takes_candidates and model.estimator and method.name in self.method_models:
                continue
            if model.is_external and method.learner_factory.uses_candidates:
                raise ValueError(
                    f"model.{key} needs true labels, but method {method.name} uses candidate sets"
                )
            builds_classifier = method.learner_factory.build is ModelSettings.build_classifier
            if model.is_external and not builds_classifier:
                hint = "; for post-hoc logit adjustment, set model.train_counts in long_tail"
                raise ValueError(
                    f"methods: {method.name} fits a kernel model and cannot be combined with "
                    f"model.{key}{hint if key == 'outputs' else ''}"
                )

    def _check_user_methods(self) -> None:
        scenario = self.scenario
        # Tables treat these names specially. A user's method may take any other built-in name.
        reserved_names = {*scenario.default_methods[:2], "oracle", SUPERVISED_FACTORY.name}
        for method in self.user_methods:
            if method.function and not scenario.supports_user_functions:
                raise ValueError(
                    f"methods: {method.name!r} has a function, which scenario.kind "
                    f"{scenario.kind} does not support"
                )
            if method.name in reserved_names:
                raise ValueError(f"methods: the name {method.name!r} is built in; choose another")
            for key in ("truncation", "train_counts"):
                if method.model and getattr(method.model, key) is not None:
                    raise ValueError(
                        f"methods: {method.name!r} sets {key}; set the top-level model.{key}, "
                        "which applies to all methods"
                    )

    def _check_expected_ranges(self) -> None:
        method_names = {*(method.name for method in self.scenario.methods), *self.method_names}
        metric_names = [*METRICS, *(metric.name for metric in self.metrics)]
        for method, ranges in self.expect.items():
            if method not in method_names:
                hint = suggest_match(method, sorted(method_names))
                raise ValueError(f"expect: unknown method {method!r}; {hint}")
            for metric, (low, high) in ranges.items():
                if metric not in metric_names:
                    hint = suggest_match(metric, metric_names)
                    raise ValueError(f"expect.{method}: unknown metric {metric!r}; {hint}")
                if low > high:
                    raise ValueError(
                        f"expect.{method}.{metric}: the lower bound {low} exceeds the upper "
                        f"bound {high}"
                    )
