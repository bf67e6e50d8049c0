"""Scores of sparse coefficients against the kernel's definition."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from klrbench.kernel import sparse_expansion
from klrbench.kernel.kernels import Kernel


@pytest.mark.parametrize(("name", "power"), [("gaussian", 2), ("laplace", 1)])
@pytest.mark.parametrize(("scale", "cluster_offset"), [(1, 0), (1, 1e4), (1e20, 0), (1e-20, 0)])
def test_sparse_expansion_scores_match_kernel_formula(
    monkeypatch, name, power, scale, cluster_offset
):
    monkeypatch.setattr(sparse_expansion, "TILE_HEIGHT", 64)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    # A distant cluster makes float32 distances cancel, as do queries that equal a training row.
    X[::3] += cluster_offset
    queries = np.vstack([X[:100], X[100:200] + rng.normal(size=(100, 5)), np.full((1, 5), 1e25)])
    coef = sparse.random_array((300, 20), density=0.1, format="csr", dtype=np.float32, rng=rng)
    kernel = Kernel(name, 0.3 / scale**power)
    scores = sparse_expansion.SparseKernelExpansion(X * scale, kernel, coef)(queries * scale)
    expected = np.exp(-0.3 * cdist(queries, X) ** power) @ coef
    np.testing.assert_allclose(scores, expected, atol=1e-4)
