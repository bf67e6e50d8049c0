"""Feature warping and whitening."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from klrbench.kernel.feature_transform import FeatureTransform, FeatureTransformParams


def test_half_whitening_takes_square_root_of_condition_number_and_preserves_variance():
    X = np.random.default_rng(0).normal(size=(5000, 2)) * [4, 1] @ [[0.6, 0.8], [-0.8, 0.6]]
    mapped = FeatureTransform.fit(X, FeatureTransformParams("none", True))(X)
    low, high = np.linalg.eigvalsh(np.cov(mapped.T))
    assert high / low == pytest.approx(4, rel=0.1)
    assert mapped.var(axis=0).sum() == pytest.approx(X.var(axis=0).sum())


def test_log_warp_is_invariant_to_translation_of_origin():
    X = np.random.default_rng(0).lognormal(size=(50, 3))
    baseline, shifted = (
        FeatureTransform.fit(X - offset, FeatureTransformParams("log"), -offset)(X - offset)
        for offset in (0.0, 5.0)
    )
    np.testing.assert_allclose(pdist(baseline), pdist(shifted))
