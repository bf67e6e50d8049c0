"""Kernel classifiers for long-tailed, shifted, biased and complementary labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from klrbench.api.experiments import iter_splits, run_experiment
    from klrbench.api.results import load_results
    from klrbench.estimators.complementary import (
        ComplementaryKernelLogisticRegressionCV,
        ComplementaryKernelRidge,
        ComplementaryKernelRidgeCV,
    )
    from klrbench.estimators.label_shift import LabelShiftClassifier, LabelShiftWarning, load
    from klrbench.estimators.logistic import KernelLogisticRegression, KernelLogisticRegressionCV
    from klrbench.estimators.partial_label_mlp import PartialLabelMLP
    from klrbench.shift.priors import estimate_target_prior
    from klrbench.shift.stationary import estimate_source_prior
    from klrbench.shift.weighting import reweight

__version__ = "0.5.0"
__all__ = [
    "ComplementaryKernelLogisticRegressionCV",
    "ComplementaryKernelRidge",
    "ComplementaryKernelRidgeCV",
    "KernelLogisticRegression",
    "KernelLogisticRegressionCV",
    "LabelShiftClassifier",
    "LabelShiftWarning",
    "PartialLabelMLP",
    "estimate_source_prior",
    "estimate_target_prior",
    "iter_splits",
    "load",
    "load_results",
    "reweight",
    "run_experiment",
]

# Public names are imported lazily. Importing scikit-learn takes about a second, and neither the
# array functions nor the CLI needs it.
_MODULE_BY_NAME = {
    "ComplementaryKernelLogisticRegressionCV": "estimators.complementary",
    "ComplementaryKernelRidge": "estimators.complementary",
    "ComplementaryKernelRidgeCV": "estimators.complementary",
    "KernelLogisticRegression": "estimators.logistic",
    "KernelLogisticRegressionCV": "estimators.logistic",
    "LabelShiftClassifier": "estimators.label_shift",
    "LabelShiftWarning": "estimators.label_shift",
    "PartialLabelMLP": "estimators.partial_label_mlp",
    "estimate_source_prior": "shift.stationary",
    "estimate_target_prior": "shift.priors",
    "iter_splits": "api.experiments",
    "load": "estimators.label_shift",
    "load_results": "api.results",
    "reweight": "shift.weighting",
    "run_experiment": "api.experiments",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'klrbench' has no attribute {name!r}")
    return getattr(import_module(f"klrbench.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
