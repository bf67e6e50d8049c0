"""Other classifiers on ALOI with 1000 classes and 30,000 rows, within the default fit's time.

Each peer's settings are chosen by validation accuracy on a subsample of the classes. That search
is not timed, so the whole time limit is left for the peer's final fit.
"""

import argparse
import time
import warnings
from unittest.mock import patch

import lightgbm
import numpy as np
from harness import SEED, measure_in_subprocess, time_call
from many_classes import fit_default_model, load_split
from markdown_table import format_seconds, print_header, print_row
from peer_logistic import SCIPY_BLAS, make_logistic_regression
from scipy.optimize import minimize
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import ParameterGrid, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

SEARCH_CLASS_FRACTION = 0.2
# ALOI's features are histogram counts, for which a square root is the usual transform.
TRANSFORMS = {
    "raw": lambda: StandardScaler(with_std=False),
    "standard": StandardScaler,
    "sqrt": lambda: make_pipeline(FunctionTransformer(np.sqrt), StandardScaler(with_std=False)),
}


def _fit_neighbours(X, y, deadline, **settings):
    return KNeighborsClassifier(weights="distance", n_jobs=-1, **settings).fit(X, y).predict


def _fit_linear(X, y, deadline, C):
    """Fit logistic regression by L-BFGS until it converges or `deadline` has passed."""

    def stop_at_deadline(_):
        if time.perf_counter() > deadline:
            raise StopIteration

    def minimize_until_deadline(*arguments, **options):
        return minimize(*arguments, **options | {"callback": stop_at_deadline})

    model = make_logistic_regression().set_params(alpha=1 / C, fit_intercept=True)
    with patch("scipy.optimize.minimize", minimize_until_deadline), SCIPY_BLAS.limit(limits=1):
        return model.fit(X, y).predict


def _fit_nystroem(X, y, deadline, C, decay, n_components):
    """Fit `_fit_linear` on centred Nyström features. Gamma is `decay` over the mean distance."""
    nystroem = Nystroem(
        gamma=decay / (2 * X.var(axis=0).sum()), n_components=n_components, random_state=SEED
    )
    transformer = make_pipeline(nystroem, StandardScaler(with_std=False))
    predict = _fit_linear(transformer.fit_transform(X), y, deadline, C)
    return lambda X_test: predict(transformer.transform(X_test))


def _fit_lightgbm(X, y, deadline, **settings):
    """Add boosting rounds until `deadline` has passed."""
    parameters = {
        "objective": "multiclass",
        "num_class": y.max() + 1,
        "min_data_in_leaf": 5,
        "max_bin": 15,
        "verbose": -1,
        "seed": SEED,
    }
    booster = lightgbm.Booster(parameters | settings, lightgbm.Dataset(X, y, params=parameters))
    while not booster.update() and time.perf_counter() < deadline:
        pass
    return lambda X_test: booster.predict(X_test).argmax(axis=1)


PEERS = {
    "k-NN": (
        _fit_neighbours,
        {"transform": list(TRANSFORMS), "n_neighbors": [1, 3, 5], "p": [1, 2]},
    ),
    "logistic regression": (_fit_linear, {"transform": list(TRANSFORMS), "C": [1, 10, 100]}),
    "Nystroem + logistic regression": (
        _fit_nystroem,
        {"transform": ["sqrt"], "C": [100, 1e4], "decay": [1, 3], "n_components": [500, 1500]},
    ),
    "LightGBM": (
        _fit_lightgbm,
        {
            "transform": ["raw"],
            "learning_rate": [0.2, 0.5],
            "num_leaves": [4, 12],
            "lambda_l2": [0.1, 1],
            "feature_fraction": [0.3],
        },
    ),
}


def _measure_peer(fit, settings, time_limit, X, X_test, y, y_test):
    """Return the seconds of the fit and of the prediction, and the accuracy on `X_test`."""
    settings, deadline = dict(settings), time.perf_counter() + time_limit
    transformer = TRANSFORMS[settings.pop("transform")]()
    X = transformer.fit_transform(X.astype(np.float32))
    X_test = transformer.transform(X_test.astype(np.float32))
    with warnings.catch_warnings(action="ignore"):
        fit_seconds, predict = time_call(lambda: fit(X, y, deadline, **settings))
    prediction_seconds, predicted = time_call(predict, X_test)
    return fit_seconds, prediction_seconds, np.mean(predicted == y_test)


def _choose_settings(fit, grid, time_limit, X, y):
    """Return the settings in `grid` with the best validation accuracy on a subsample of classes.

    An iteration's time is about proportional to rows times classes, so `time_limit` is scaled to
    allow as many iterations as the final fit will have.
    """
    is_kept = y < SEARCH_CLASS_FRACTION * (y.max() + 1)
    split = train_test_split(X[is_kept], y[is_kept], stratify=y[is_kept], random_state=SEED)
    time_limit *= SEARCH_CLASS_FRACTION * len(split[0]) / len(X)
    return max(ParameterGrid(grid), key=lambda s: _measure_peer(fit, s, time_limit, *split)[-1])


def benchmark_many_class_peers(time_limit=None):
    """Print each peer's time and accuracy. `time_limit` defaults to the default fit's seconds."""
    print_header(
        "Peers on ALOI: 1000 classes, n = 30000",
        *["model", "fit", "predicting the test rows", "accuracy", "settings"],
    )
    if time_limit is None:
        (_, time_limit, _, accuracy, _, _), _ = measure_in_subprocess(fit_default_model, "30k")
        print_row("klrbench", format_seconds(time_limit), "", f"{accuracy:.2%}", "default")
    X, y, X_test, y_test = load_split("30k")
    for name, (fit, grid) in PEERS.items():
        settings = _choose_settings(fit, grid, time_limit, X, y)
        *durations, accuracy = _measure_peer(fit, settings, time_limit, X, X_test, y, y_test)
        description = ", ".join(f"{key} = {value}" for key, value in settings.items())
        print_row(name, *map(format_seconds, durations), f"{accuracy:.2%}", description)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time-limit", type=float, help="Seconds that each peer's fit may take.")
    benchmark_many_class_peers(parser.parse_args().time_limit)
