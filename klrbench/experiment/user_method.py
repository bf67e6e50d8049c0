"""Methods that a config defines with a prior-estimator function, a `model` block, or both."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from klrbench.compute.arrays import FloatArray
from klrbench.experiment.methods import MethodInputs
from klrbench.experiment.model_settings import ModelSettings
from klrbench.experiment.user_code.objects import ObjectReference
from klrbench.experiment.user_code.references import CodeReference, get_object_name, load_object
from klrbench.fields import ConfigModel, JsonParameters
from klrbench.shift.weighting import compute_prior_ratio

# Numerical solvers can return a prior with slightly negative entries.
NEGATIVE_PRIOR_TOLERANCE = 1e-6


class UserMethod(ConfigModel):
    """An entry of `methods` that is not built in.

    `weights` names the built-in method whose weighting rule is applied to `model`.
    """

    name: Annotated[str, Field(min_length=1, pattern=r"^\S(.*\S)?$")]
    function: CodeReference | None = None
    params: JsonParameters = Field(default_factory=dict)
    model: ModelSettings | None = None
    weights: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_object_reference(cls, data: Any) -> Any:
        """Expand an estimator or a function object to a method that is named after it."""
        if not isinstance(data, ObjectReference):
            return data
        key = "model" if hasattr(data.value, "fit") else "function"
        return {"name": get_object_name(data), key: data}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not (self.function or self.model):
            raise ValueError(f"method {self.name!r} requires the key 'function' or 'model'")
        if self.function and self.weights:
            raise ValueError(f"method {self.name!r}: function and weights are mutually exclusive")
        if self.params and not self.function:
            raise ValueError(
                f"method {self.name!r} has params but no function; put an estimator's "
                "parameters under "
                "model.params"
            )
        return self


@dataclass(frozen=True)
class UserWeightFunction:
    """A weighting rule that calls the user's estimator of the target prior, `reference`."""

    reference: str
    params: dict[str, Any]

    @cached_property
    def _function(self) -> Any:
        return load_object(self.reference)

    def __call__(self, inputs: MethodInputs) -> FloatArray:
        data, params = inputs.data, dict(self.params)
        parameter_names = signature(self._function).parameters
        if "source_features" in parameter_names:
            params["source_features"] = inputs.get_source_features()
        if "target_features" in parameter_names:
            params["target_features"] = inputs.get_target_features()
        if "auxiliary_labels" in parameter_names:
            labels = inputs.auxiliary_labels
            params["auxiliary_labels"] = None if labels is None else labels.copy()
        # The function may modify its arguments, and standard output is reserved for tables.
        arguments = [array.copy() for array in (*data.get_source()[:2], data.target_proba)]
        with redirect_stdout(sys.stderr):
            prior = np.asarray(self._function(*arguments, **params), float)
        if prior.shape != data.source_prior.shape:
            raise ValueError(
                f"{get_object_name(self.reference)} returned a prior of shape {prior.shape} "
                f"for {len(data.source_prior)} classes; expected {data.source_prior.shape}"
            )
        is_non_negative = prior.min() >= -NEGATIVE_PRIOR_TOLERANCE
        if not (np.isfinite(prior).all() and is_non_negative and prior.max() > 0):
            raise ValueError(
                f"{get_object_name(self.reference)} returned a prior that is negative, all zero "
                f"or not finite: minimum {prior.min():g}, maximum {prior.max():g}"
            )
        return compute_prior_ratio(np.maximum(prior, 0) / prior.sum(), data.source_prior)
