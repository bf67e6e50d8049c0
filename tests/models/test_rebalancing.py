"""Class-weighted and logit-adjusted kernel logistic regression."""

import numpy as np
import pytest
from helpers import (
    compute_gaussian_kernel,
    make_blobs,
    parametrize_devices,
)
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from klrbench.compute.devices import Device
from klrbench.data.schema import make_numeric_schema
from klrbench.kernel.search.trials import SearchSpace
from klrbench.models.logistic import LogisticLearner
from klrbench.models.training_set import TrainingSet


@parametrize_devices
@pytest.mark.parametrize("rebalancing", ["weights", "logits"])
def test_rebalanced_fit_matches_lbfgs_on_explicit_kernel_features(rebalancing, device):
    X, y = make_blobs(90, 3, class_prior=[0.75, 0.2, 0.05])
    prior, one_hot, C = np.bincount(y) / 90, np.eye(3)[y], 5
    weights = 1 / (3 * prior[y]) if rebalancing == "weights" else np.ones(90)
    offsets = np.log(prior) if rebalancing == "logits" else 0
    values, vectors = np.linalg.eigh(compute_gaussian_kernel(X, X, 0.3))
    features = vectors * np.sqrt(np.maximum(values, 0))

    def compute_objective(flat):
        logs = log_softmax(features @ flat.reshape(90, 3) + offsets, axis=1)
        gradient = C * features.T @ (weights[:, None] * (np.exp(logs) - one_hot))
        return flat @ flat / 2 - C * weights @ (logs * one_hot).sum(axis=1), gradient.ravel() + flat

    best = minimize(compute_objective, np.zeros(270), jac=True, method="L-BFGS-B", tol=1e-14).x
    space = SearchSpace("certified", (C,), (0.3,))
    learner = LogisticLearner(space, None, calibrate=False, tol=1e-10, rebalancing=rebalancing)
    model = learner.fit(
        TrainingSet(X, make_numeric_schema(4), 3, np.arange(90), y, device=Device(device))
    )
    expected = softmax(features @ best.reshape(90, 3), axis=1)
    np.testing.assert_allclose(softmax(model.predict_scores(X), axis=1), expected, atol=1e-4)
