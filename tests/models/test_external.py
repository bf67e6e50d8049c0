"""External scikit-learn classifiers, in a run and in `LabelShiftClassifier`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, read_csv, write_config
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

from klrbench import LabelShiftClassifier, LabelShiftWarning
from klrbench.compute.devices import CPU
from klrbench.data.frames import replace_columns_with_constants
from klrbench.data.schema import make_numeric_schema
from klrbench.experiment.config import load_config
from klrbench.experiment.runner.local import LocalExecutor
from klrbench.experiment.runner.plan import Planner
from klrbench.models.external import EstimatorCloner, EstimatorLearner
from klrbench.models.training_set import TrainingSet

(TRAIN, Y), (TARGET, TARGET_Y) = (make_table([100] * 3, separation=2, seed=seed) for seed in (1, 2))


def make_balanced_logistic():
    return LogisticRegression(class_weight="balanced")


def make_balanced_ridge():
    return RidgeClassifier(class_weight="balanced")


def make_low_threshold_logistic():
    return FixedThresholdClassifier(LogisticRegression(), threshold=0.1)


@pytest.mark.parametrize(
    "make_estimator", [make_balanced_logistic, make_balanced_ridge, make_low_threshold_logistic]
)
def test_baseline_accuracy_equals_classifier_accuracy(cli, make_estimator):
    model = {"C": None, "gamma": None, "estimator": f"{Path(__file__)}:{make_estimator.__name__}"}
    config = write_config(n_classes=2, model=model, scenario={"min_per_class": 10})
    assert cli("run", config, "--jobs=1", "--set=methods=[baseline]")[0] == 0
    plan = Planner(Path("results"), LocalExecutor(CPU)).plan_run(load_config(config)).points[0]
    X, y = plan.dataset.X, plan.dataset.labels
    sampler = plan.experiment.scenario.make_sampler(plan.dataset, 0)
    for row in read_csv("results/a/repeats.csv"):
        source = sampler.draw_source(int(row["source"]))
        test = sampler.draw_target(source, int(row["source"]), int(row["target"])).test_rows
        scaled = (X - X[source.rows].mean(0)) / X[source.rows].std(0)
        expected = (
            make_estimator().fit(scaled[source.rows], y[source.rows]).score(scaled[test], y[test])
        )
        assert float(row["accuracy"]) == pytest.approx(expected)


class ScaledRidgeClassifier(RidgeClassifier):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def decision_function(self, X):
        return self.scale * super().decision_function(X)


@pytest.mark.parametrize("scale", [1e-9, 1e3, 1e9])
def test_probabilities_are_invariant_to_decision_score_scale(scale):
    (train, y), (target, target_y) = (
        make_table([150, 150], separation=0.6),
        make_table([200, 50], 4, 0.6, 1),
    )
    unscaled, scaled = (
        LabelShiftClassifier(ScaledRidgeClassifier(s)).fit(train, y) for s in (1, scale)
    )
    proba = scaled.predict_proba(target)
    np.testing.assert_allclose(proba, unscaled.predict_proba(target), atol=1e-6)
    expected = roc_auc_score(target_y, scaled.estimator_.decision_function(target))
    assert roc_auc_score(target_y, proba[:, 1]) == pytest.approx(expected)


@pytest.mark.parametrize("class_count", [3, 4])
def test_pairwise_decision_scores_are_rejected(class_count):
    with pytest.raises(ValueError, match="decision_function_shape"):
        LabelShiftClassifier(SVC(decision_function_shape="ovo")).fit(
            *make_table([50] * class_count)
        )


def test_precomputed_kernel_is_split_by_rows_and_columns():
    model = LabelShiftClassifier(SVC(kernel="precomputed")).fit((TRAIN @ TRAIN.T).to_numpy(), Y)
    target_kernel = (TARGET @ TRAIN.T).to_numpy()
    assert model.adapt(target_kernel).score(target_kernel, TARGET_Y) > 0.9


@pytest.mark.parametrize("absent_class", [0, 2])
def test_frozen_estimator_classes_are_matched_by_label(absent_class):
    frozen, is_kept = FrozenEstimator(LogisticRegression().fit(TRAIN, Y)), absent_class != TARGET_Y
    with pytest.warns(UserWarning, match=f"class {absent_class}"):
        model = LabelShiftClassifier(frozen).fit(TARGET[is_kept], TARGET_Y[is_kept])
    assert model.score(TRAIN[absent_class != Y], Y[absent_class != Y]) > 0.9
    with pytest.raises(ValueError, match="7"):
        LabelShiftClassifier(frozen).fit(TARGET, np.where(is_kept, TARGET_Y, 7))


def test_pipeline_is_refitted_without_changed_column():
    encoder = make_column_transformer((OneHotEncoder(), ["code"]), remainder="passthrough")
    model = LabelShiftClassifier(make_pipeline(encoder, LogisticRegression()))
    model.fit(TRAIN.assign(code=[f"c{label}" for label in Y]), Y)
    target = TARGET.assign(code="unknown")
    with pytest.warns(UserWarning) as caught:
        assert model.adapt(target).score(target, TARGET_Y) > 0.9
    messages = [str(item.message) for item in caught if item.category is LabelShiftWarning]
    assert any("'code'" in message for message in messages)


def test_classifier_without_predict_method_is_supported(cli):
    Path("my.py").write_text(
        "from sklearn.base import BaseEstimator, ClassifierMixin\n"
        "from sklearn.linear_model import RidgeClassifier\n"
        "class Scores(ClassifierMixin, BaseEstimator):\n"
        "    def fit(self, X, y):\n"
        "        self.inner_ = RidgeClassifier().fit(X, y)\n"
        "        self.classes_ = self.inner_.classes_\n"
        "        return self\n"
        "    def decision_function(self, X):\n"
        "        return self.inner_.decision_function(X)\n"
    )
    model = {"C": None, "gamma": None, "estimator": "my.py:Scores"}
    assert cli("run", write_config(n_classes=3, model=model), "--jobs=1")[0] == 0


class ContiguousLabelClassifier(LogisticRegression):
    """Requires the labels 0, ..., K - 1, as XGBoost does."""

    def fit(self, X, y):
        if len(np.unique(y)) != y.max() + 1:
            raise ValueError("the labels are not contiguous")
        return super().fit(X, y)


def fit_estimator(estimator, X, y, groups=None, **settings):
    X = np.asarray(X, float)
    schema = make_numeric_schema(X.shape[1])
    training = TrainingSet(X, schema, y.max() + 1, labels=y, groups=groups)
    return EstimatorLearner(EstimatorCloner(estimator), **settings).fit(training)


@pytest.mark.parametrize(
    "estimator", [ContiguousLabelClassifier(), GaussianNB(priors=[0.4, 0.2, 0.4])]
)
@pytest.mark.parametrize("group_size", [1, 6])
def test_class_confined_to_one_fold_does_not_leak_into_out_of_fold_scores(estimator, group_size):
    X, y = make_table([50, group_size, 50], separation=4)
    groups = np.where(y == 1, len(y), np.arange(len(y)))
    model = fit_estimator(estimator, X, y, groups)
    predicted = model.out_of_fold_scores.argmax(axis=1)
    assert (predicted[y == 1] != 1).all()
    assert (predicted == y)[y != 1].mean() > 0.9


@pytest.mark.parametrize("estimator", [ContiguousLabelClassifier(), LogisticRegression()])
def test_class_without_training_rows_keeps_other_class_indices(estimator):
    X, y = make_table([50, 0, 50], separation=4)
    model = fit_estimator(estimator, X, y)
    np.testing.assert_array_equal(model.predict_scores(X.to_numpy()).argmax(axis=1), y)
    np.testing.assert_array_equal(model.predict_uncalibrated(X.to_numpy())[1], y)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([None, "b", "a"], ["a", "b", "c"], ordered=True),
        pd.array([None, 2, 3], "Int8"),
        np.array([1, 2, 3], np.float32),
        pd.date_range("2020-01-01", periods=3, tz="UTC"),
    ],
    ids=["categorical", "nullable", "float32", "time_zone"],
)
def test_constant_column_has_training_dtype(column):
    training = pd.DataFrame({"x": column})
    target = pd.DataFrame({"x": list("vwxyz")}, index=[9, 7, 5, 3, 1])
    constant = replace_columns_with_constants(target, ["x"], training)["x"]
    assert constant.dtype == training["x"].dtype
    assert constant.tolist() == [training["x"].dropna().iloc[0]] * 5


def test_scaling_none_passes_values_unchanged():
    y = np.arange(90) % 3
    X = np.c_[np.random.default_rng(0).poisson(1 + 3 * np.eye(3)[y]), np.full(90, 7.0)]
    model = fit_estimator(MultinomialNB(), X, y, scaling="none")
    np.testing.assert_array_equal(model.refit_arguments["X"], X)
    # These rows are more extreme than any training row, so a fitted min_score would clip them.
    proba = softmax(model.predict_uncalibrated(4 * X)[0], axis=1)
    np.testing.assert_allclose(proba, MultinomialNB().fit(X, y).predict_proba(4 * X))
