"""Estimators with `fit(X, candidates)` as methods of `klrbench run`."""

from pathlib import Path

import pytest
from helpers import read_csv, write_config

USER_CODE = """
import numpy as np
from sklearn.base import BaseEstimator

class Means:
    def __init__(self, sign=1):
        self.sign = sign

    def fit(self, X, candidates):
        self.weights = self.sign * X.T @ (candidates - candidates.mean(axis=0)) / len(X)
        X[:], candidates[:] = 0, 0

    def predict(self, X):
        return (X @ self.weights).argmax(axis=1)

class Scores(Means, BaseEstimator):
    def decision_function(self, X):
        return X @ self.weights

class Probabilities(Means):
    def predict_proba(self, X):
        scores = np.exp(X @ self.weights)
        return scores / scores.sum(axis=1, keepdims=True)

class WithMatrix(Probabilities):
    transition = random_state = None

    def fit(self, X, candidates):
        assert self.transition.shape == (4, 4)
        assert isinstance(self.random_state, int)
        super().fit(X, candidates)

class OneColumn(Means):
    def predict_proba(self, X):
        return np.ones((len(X), 1))

instance = Means()
"""
SCENARIO = {"kind": "complementary", "n_source": 300, "n_test": 200, "n_ruled_out": 2}


def run_methods(cli, methods, *options):
    Path("my.py").write_text(USER_CODE)
    config = write_config(scenario=SCENARIO, seeds={"sources": 1, "targets": 1}, methods=methods)
    return cli("run", config, "--jobs", 1, *options)


def test_grid_is_selected_without_true_labels_for_every_kind_of_estimator(cli):
    methods = [
        {"name": name, "model": {"estimator": f"my.py:{name}", "grid": {"sign": [-1, 1]}}}
        for name in ("Means", "Scores", "Probabilities", "WithMatrix", "instance")
    ]
    status, _, messages = run_methods(cli, ["plknn", *methods])
    assert status == 0, messages
    rows = read_csv("results/a/repeats.csv")
    assert [row["parameters"] for row in rows if row["method"] != "plknn"] == ['{"sign": 1}'] * 5
    assert min(float(row["accuracy"]) for row in rows) > 0.6


def test_cached_model_is_restored_with_equal_scores(cli):
    methods = ["plknn", {"name": "mine", "model": {"estimator": "my.py:Probabilities"}}]
    run_methods(cli, methods)
    expected = read_csv("results/a/repeats.csv")
    assert run_methods(cli, methods, "--set", "seeds.targets=2")[0] == 0
    assert [row for row in read_csv("results/a/repeats.csv") if row["target"] == "0"] == expected


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"estimator": "sklearn.ensemble:RandomForestClassifier"}, "needs true labels"),
        ({"estimator": "my.py:Means", "grid": {"size": [1]}}, "'size'"),
        ({"estimator": "my.py:instance", "params": {"size": 1}}, "no parameter 'size'"),
        ({"estimator": "my.py:OneColumn"}, "predict_proba returned the shape (200, 1)"),
    ],
)
def test_invalid_estimator_is_reported(cli, model, message):
    status, _, messages = run_methods(cli, [{"name": "mine", "model": model}])
    assert status != 0
    assert message in messages
