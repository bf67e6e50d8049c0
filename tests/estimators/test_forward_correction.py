"""The parameter `transition` of `ComplementaryKernelLogisticRegressionCV`."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_biased_data

from klrbench import ComplementaryKernelLogisticRegressionCV


def fit_model(X, candidates, transition=None):
    model = ComplementaryKernelLogisticRegressionCV([1, 10], [0.02], transition=transition)
    return model.fit(X, candidates)


def test_fit_warns_without_transition_matrix_and_is_accurate_with_it():
    X, y, candidates, transition = make_biased_data(300)
    with pytest.warns(UserWarning, match="unidentifiable.*parameter transition"):
        uncorrected = fit_model(X, candidates)
    corrected = fit_model(X, candidates, transition)
    assert not uncorrected.assumption_holds_
    assert corrected.assumption_holds_
    assert uncorrected.score(X, y) < 0.7
    assert corrected.score(X, y) > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("request_value", [None, "estimate"])
def test_matrix_is_estimated_from_a_few_true_labels(request_value):
    X, y, candidates, transition = make_biased_data(400, true_labels_per_class=3)
    model = fit_model(X, candidates, request_value)
    np.testing.assert_allclose(model.transition_, transition, atol=0.15)
    assert model.score(X, y) > 0.9


@pytest.mark.filterwarnings("error")
def test_uniform_matrix_equals_uncorrected_model():
    X, _, candidates, _ = make_biased_data(200)
    np.testing.assert_array_equal(
        fit_model(X, candidates, (1 - np.eye(5)) / 4).predict_proba(X),
        fit_model(X, candidates, "uniform").predict_proba(X),
    )


def test_data_frame_matrix_is_aligned_by_class_names():
    X, _, candidates, transition = make_biased_data(60)
    names = list("abcde")
    frame = pd.DataFrame(transition, names, names).loc[list("cadbe"), list("edcba")]
    model = fit_model(X, pd.DataFrame(candidates, columns=names), frame)
    np.testing.assert_array_equal(model.transition_, transition)


@pytest.mark.parametrize(
    ("transition", "message"),
    [("given", "'transition' parameter"), (np.eye(4), "5 classes"), ("estimate", "true labels")],
)
def test_invalid_transition_raises_value_error(transition, message):
    X, _, candidates, _ = make_biased_data(60)
    with pytest.raises(ValueError, match=message):
        fit_model(X, candidates, transition)
