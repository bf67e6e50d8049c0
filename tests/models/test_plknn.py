"""The PL-KNN baseline."""

import numpy as np
from helpers import make_blobs
from scipy.spatial.distance import cdist

from klrbench.models.plknn import PartialLabelKNN


def test_votes_match_brute_force():
    X = make_blobs(60, 3)[0]
    candidates = np.random.default_rng(0).integers(0, 2, (40, 3))
    expected = []
    for distances in cdist(X, X[:40]):
        nearest = distances.argsort()[:7]
        expected.append((1 - distances[nearest] / distances[nearest].sum()) @ candidates[nearest])
    votes = PartialLabelKNN(7).fit(X[:40], candidates).decision_function(X)
    np.testing.assert_allclose(votes, expected, atol=1e-6)


def test_equal_rows_vote_with_equal_weights():
    model = PartialLabelKNN(10).fit(np.zeros((3, 2)), np.array([[1, 0], [1, 1], [1, 0]]))
    np.testing.assert_array_equal(model.decision_function(np.zeros((1, 2))), [[3, 1]])
