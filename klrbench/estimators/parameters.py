"""Constraints on the estimators' parameters, which are validated when `fit` is called."""

import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Constraint(NamedTuple):
    """A predicate on a parameter. `description` completes the sentence "it must be ..."."""

    description: str
    is_satisfied_by: Callable[[Any], bool]

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            f"{self.description}, or {other.description}",
            lambda value: self.is_satisfied_by(value) or other.is_satisfied_by(value),
        )


def make_choice_constraint(*names: str) -> Constraint:
    """Return the constraint that a value is one of the strings `names`."""
    return Constraint(
        " or ".join(map(repr, names)), lambda value: isinstance(value, str) and value in names
    )


def make_range_constraint(low: float, high: float) -> Constraint:
    """Return the constraint that a value is a number in [`low`, `high`)."""
    return Constraint(
        f"a number in the range [{low:g}, {high:g})",
        lambda value: isinstance(value, Real) and low <= float(value) < high,
    )


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


def _is_grid(values: Any) -> bool:
    return np.ndim(values) == 1 and len(values) > 0 and all(map(_is_positive, values))


def _is_cv(value: Any) -> bool:
    if isinstance(value, Integral):
        return int(value) >= 2
    return not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable))


def _is_classifier(value: Any) -> bool:
    has_scores = hasattr(value, "predict_proba") or hasattr(value, "decision_function")
    return hasattr(value, "fit") and has_scores


NONE = Constraint("None", lambda value: value is None)
BOOLEAN = Constraint("True or False", lambda value: isinstance(value, bool | np.bool_))
POSITIVE = Constraint("a positive number", _is_positive)
POSITIVE_INTEGER = Constraint(
    "a positive integer", lambda value: isinstance(value, Integral) and int(value) > 0
)
NONEMPTY_GRID = Constraint("a non-empty list of positive numbers", _is_grid)
GRID = NONEMPTY_GRID | NONE
KERNEL = make_choice_constraint("gaussian", "laplace")

# These apply to every estimator, unless it overrides one in its `validate_parameters` call.
PARAMETER_CONSTRAINTS = {
    "C": POSITIVE,
    "Cs": GRID,
    "alpha": POSITIVE,
    "alphas": GRID,
    "calibrate": BOOLEAN,
    "centres": POSITIVE_INTEGER | NONE,
    "class_weight": make_choice_constraint("balanced")
    | Constraint("a dict", lambda value: isinstance(value, dict))
    | NONE,
    "cv": Constraint("an integer of at least 2, a splitter or a list of splits", _is_cv) | NONE,
    "device": Constraint("'cpu', 'cuda' or 'cuda:N'", lambda value: isinstance(value, str)),
    "estimator": Constraint("a classifier with predict_proba or decision_function", _is_classifier)
    | NONE,
    "gamma": POSITIVE | make_choice_constraint("scale"),
    "gammas": GRID,
    "kernel": KERNEL,
    "max_iter": POSITIVE_INTEGER,
    "noise_floor": make_range_constraint(1e-6, 1),
    "reference_class": BOOLEAN,
    "tol": POSITIVE,
    "warp": make_choice_constraint("none", "soft", "log") | NONE,
    "whiten": BOOLEAN | NONE,
}


def validate_parameters(estimator: Any, **overrides: Constraint) -> None:
    """Raise `ValueError` for the first parameter of `estimator` that violates its constraint."""
    constraints = PARAMETER_CONSTRAINTS | overrides
    for name, value in estimator.get_params(deep=False).items():
        # A user's subclass may add parameters.
        if name in constraints and not constraints[name].is_satisfied_by(value):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be "
                f"{constraints[name].description}. Got {value!r} instead."
            )
