"""Construction and validation of a config's estimator with `fit(X, candidates)`."""

import copy
from dataclasses import dataclass
from typing import Any

from klrbench.errors import InputError
from klrbench.experiment.user_code.references import load_object
from klrbench.experiment.user_estimator import MAX_GRID_SIZE, EstimatorFactory
from klrbench.models.candidate_estimator import OUTPUT_METHODS


@dataclass(frozen=True)
class CandidateEstimatorFactory:
    """A factory of the estimator `reference`, which need not follow scikit-learn's conventions."""

    reference: str
    params: dict[str, Any]

    def __call__(self, seed: int, parameters: dict[str, Any]) -> Any:
        """Return an unfitted estimator with `parameters`; `random_state` defaults to `seed`."""
        template = load_object(self.reference)
        if hasattr(template, "set_params"):
            return EstimatorFactory(self.reference, self.params)(seed).set_params(**parameters)
        arguments = copy.deepcopy(self.params | parameters)
        if isinstance(template, type) or not hasattr(template, "fit"):
            estimator = template(**arguments)
        else:
            estimator = copy.deepcopy(template)
            if unknown_names := arguments.keys() - vars(estimator).keys():
                raise TypeError(
                    f"{type(estimator).__name__} has no parameter {min(unknown_names)!r}"
                )
            vars(estimator).update(arguments)
        if getattr(estimator, "random_state", False) is None:
            estimator.random_state = seed
        return estimator

    def validate_grid(self, grid: dict[str, list[Any]]) -> None:
        """Raise `InputError` unless each combination in `grid` gives a valid estimator."""
        from sklearn.model_selection import ParameterGrid

        load_object(self.reference)
        try:
            if (grid_size := len(ParameterGrid(grid))) > MAX_GRID_SIZE:
                raise ValueError(f"grid has {grid_size} combinations; the limit is {MAX_GRID_SIZE}")
            for parameters in ParameterGrid(grid):
                _validate_estimator(self(0, parameters))
        except Exception as error:  # the user's class may raise anything
            raise InputError(f"{self.reference}: {error}") from error


def _validate_estimator(estimator: Any) -> None:
    if not hasattr(estimator, "fit"):
        raise TypeError(f"estimator {type(estimator).__name__} has no method fit(X, candidates)")
    if not any(hasattr(estimator, name) for name in OUTPUT_METHODS):
        raise TypeError(
            f"{type(estimator).__name__} must implement one of {', '.join(OUTPUT_METHODS)}"
        )
    # Some scikit-learn classifiers would accept the candidate matrix, as multi-label targets.
    final_step = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if final_step.fit.__module__.startswith("sklearn."):
        raise TypeError(
            f"scikit-learn's {type(final_step).__name__} needs true labels; use an estimator with "
            "fit(X, candidates), or add `weights: supervised` to train it on the true labels"
        )
