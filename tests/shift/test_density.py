"""KDEy against independent implementations."""

import numpy as np
import pytest
from helpers import make_logits
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KernelDensity

from klrbench import estimate_target_prior


def estimate_kdey_prior():
    """Return the source probabilities and labels, the target probabilities and the estimate."""
    (source, y), (target, _) = make_logits(600, 0), make_logits(400, 1, [0.7, 0.2, 0.1])
    source, target = softmax(source / 3, axis=1), softmax(target / 3, axis=1)
    prior = estimate_target_prior(
        target, np.bincount(y), "kdey", source_proba=source, source_labels=y
    )
    return source, y, target, prior


def test_kdey_maximises_likelihood_of_class_density_mixture():
    source, y, target, prior = estimate_kdey_prior()
    logs = np.array(
        [KernelDensity(bandwidth=0.1).fit(source[y == c]).score_samples(target) for c in range(3)]
    )
    best = minimize(lambda v: -np.log(softmax(v) @ np.exp(logs)).sum(), np.zeros(3)).x
    np.testing.assert_allclose(prior, softmax(best), atol=1e-4)


def test_kdey_matches_quapy():
    aggregative = pytest.importorskip("quapy.method.aggregative", reason="needs the 'bench' extra")
    source, y, target, prior = estimate_kdey_prior()
    peer = aggregative.KDEyML(
        LogisticRegression().fit(source, y), fit_classifier=False, bandwidth=0.1
    )
    peer.aggregation_fit(source, y)
    np.testing.assert_allclose(prior, peer.aggregate(target), atol=1e-3)
