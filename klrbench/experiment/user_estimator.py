"""Construction and validation of the scikit-learn classifier in a config's `model.estimator`."""

import copy
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from klrbench.errors import InputError, suggest_match
from klrbench.experiment.user_code.references import load_object

MAX_GRID_SIZE = 1000


def _construct_estimator(template: Any, params: dict[str, Any]) -> Any:
    """Return an unfitted estimator from a class, a factory function or an estimator instance."""
    from sklearn.base import clone

    params = copy.deepcopy(params)
    if isinstance(template, type) or not hasattr(template, "fit"):
        return template(**params)
    return clone(template).set_params(**params)


@dataclass(frozen=True)
class EstimatorFactory:
    """A factory of the classifier `reference` with the parameters `params`."""

    reference: str
    params: dict[str, Any]

    @cached_property
    def _template(self) -> Any:
        return load_object(self.reference)

    def __call__(self, seed: int) -> Any:
        """Return an unfitted classifier in which each unset `random_state` is `seed`."""
        estimator = _construct_estimator(self._template, self.params)
        unset_names = [
            name
            for name, value in estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unset_names, seed))

    def validate_grid(self, grid: dict[str, list[Any]]) -> None:
        """Raise `InputError` unless the classifier accepts every combination in `grid`."""
        from sklearn.base import clone, is_classifier
        from sklearn.model_selection import ParameterGrid

        template = load_object(self.reference)
        try:
            estimator = _construct_estimator(template, self.params)
            if not is_classifier(estimator):
                raise TypeError(f"{type(estimator).__name__} is not a scikit-learn classifier")
            valid_names = estimator.get_params()
            for name in grid:
                if name not in valid_names:
                    hint = suggest_match(name, valid_names)
                    raise TypeError(f"{type(estimator).__name__} has no parameter {name!r}; {hint}")
            if (grid_size := len(ParameterGrid(grid))) > MAX_GRID_SIZE:
                raise ValueError(f"grid has {grid_size} combinations; the limit is {MAX_GRID_SIZE}")
            for parameters in ParameterGrid(grid):
                _validate_estimator(clone(estimator).set_params(**parameters))
        except Exception as error:  # the user's class may raise anything
            raise InputError(f"{self.reference}: {error}") from error


def _validate_estimator(estimator: Any) -> None:
    if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
        raise TypeError(
            f"estimator {type(estimator).__name__} must implement predict_proba or "
            "decision_function"
        )
    if not estimator.fit.__module__.startswith("sklearn."):
        return
    # scikit-learn's `fit` validates the parameters before the data. Only its error for an invalid
    # parameter is both a ValueError and a TypeError.
    try:
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(None, None)
    except Exception as error:
        if isinstance(error, ValueError) and isinstance(error, TypeError):
            raise
