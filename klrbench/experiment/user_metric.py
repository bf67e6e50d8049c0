"""Metrics that a config defines with a function of the labels and the probabilities."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from klrbench.errors import InputError
from klrbench.experiment.user_code.objects import ObjectReference
from klrbench.experiment.user_code.references import (
    CodeReference,
    describe_exception,
    get_object_name,
    load_object,
)
from klrbench.fields import ConfigModel, JsonParameters
from klrbench.results.metrics import RESERVED_COLUMNS, Metric
from klrbench.results.outcome import Outcome


class MetricError(InputError, ValueError):
    """An error in a user's metric. The jackknife suppresses it, as it does any `ValueError`."""


class UserMetric(ConfigModel):
    """An entry of `metrics`: the column `name` is `function(labels, proba, **params)`."""

    name: Annotated[str, Field(pattern=r"^\w[\w-]*$")]
    function: CodeReference
    params: JsonParameters = Field(default_factory=dict)
    better: Literal["higher", "lower"] = "higher"

    @model_validator(mode="before")
    @classmethod
    def _expand_object_reference(cls, data: Any) -> Any:
        """Expand a function object to a metric that is named after it."""
        if isinstance(data, ObjectReference):
            return {"name": get_object_name(data), "function": data}
        return data

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name in RESERVED_COLUMNS:
            raise ValueError("this metric name is reserved for a built-in column of repeats.csv")
        return name

    def load_metric(self) -> Metric:
        """Load `function`, and return a metric that reports its failures as `MetricError`."""
        function = partial(load_object(self.function), **self.params)
        metric = Metric.from_function(self.name, function, self.better)

        def compute_value(outcome: Outcome) -> Any:
            assert metric.compute
            try:
                with redirect_stdout(sys.stderr):
                    return metric.compute(outcome)
            except (Exception, SystemExit) as error:  # the user's function may raise anything
                message = f"metrics: {self.name!r} failed: {describe_exception(error)}"
                raise MetricError(message) from error

        return replace(metric, compute=compute_value)
