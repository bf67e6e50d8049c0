"""The scikit-learn interface of the estimators."""

import numpy as np
import pytest
from helpers import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from klrbench import KernelLogisticRegression, KernelLogisticRegressionCV, LabelShiftClassifier


@parametrize_with_checks(
    [
        KernelLogisticRegression(),
        KernelLogisticRegressionCV(),
        LabelShiftClassifier(),
        LabelShiftClassifier(LogisticRegression()),
    ]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_accepts_string_labels():
    X, y = make_blobs(300, 3, separation=3)
    names = np.array(["ant", "bee", "cat"])[y]
    model = make_pipeline(StandardScaler(), KernelLogisticRegressionCV()).fit(X[:200], names[:200])
    assert model.score(X[200:], names[200:]) > 0.9


def test_mutating_training_array_after_fit_does_not_change_predictions():
    X, y = make_blobs(100, 3)
    model, rows = KernelLogisticRegression().fit(X, y), X.copy()
    expected = model.predict_proba(rows)
    X[:] = 0
    np.testing.assert_array_equal(model.predict_proba(rows), expected)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (KernelLogisticRegression(C=0), "'C'"),
        (KernelLogisticRegression(gamma="auto"), "'gamma'"),
        (KernelLogisticRegressionCV(Cs=[]), "Cs"),
        (KernelLogisticRegressionCV(gammas=[1, np.nan]), "gammas"),
        (KernelLogisticRegressionCV(search="fast"), "'search'"),
        (KernelLogisticRegressionCV(cv=[]), "cv"),
    ],
)
def test_invalid_parameter_error_names_the_parameter(model, name):
    with pytest.raises(ValueError, match=name):
        model.fit(*make_blobs(50, 2))
