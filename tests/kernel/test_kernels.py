"""Kernel matrices and kernel expansions."""

import tracemalloc

import numpy as np
import pytest
from helpers import (
    compute_gaussian_kernel,
    make_blobs,
    parametrize_devices,
)
from scipy.spatial.distance import cdist

from klrbench import KernelLogisticRegression, KernelLogisticRegressionCV
from klrbench.compute.devices import Device, to_numpy
from klrbench.compute.threads import use_thread_pool
from klrbench.kernel.kernels import Kernel, KernelExpansion, KernelMatrices


@pytest.mark.parametrize("cache_distances", [False, True])
@parametrize_devices
def test_tiled_kernel_matches_scipy(cache_distances, device):
    X, _ = make_blobs(900, 2)
    matrices = KernelMatrices(X, Device(device), cache_distances=cache_distances)
    for gamma, dtype, error in [
        (0.1, np.float32, 5e-6),
        (2, np.float32, 5e-6),
        (2, np.float64, 1e-12),
    ]:
        matrix = matrices.get_matrix(Kernel("gaussian", gamma), dtype)
        np.testing.assert_allclose(
            to_numpy(matrix.panels[0]), compute_gaussian_kernel(X, X, gamma), atol=error
        )
        matrix = matrices.get_matrix(Kernel("laplace", gamma), dtype)
        np.testing.assert_allclose(
            to_numpy(matrix.panels[0]), np.exp(-gamma * cdist(X, X)), atol=error
        )


def test_prediction_working_memory_is_independent_of_row_count():
    X, y = make_blobs(1000, 3)
    expansion = KernelExpansion(X, Kernel("gaussian", 0.3), np.eye(3)[y])

    def measure_working_bytes(row_count):
        rows = np.zeros((row_count, 4))
        tracemalloc.start()
        with use_thread_pool(1):
            scores = expansion(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - scores.nbytes

    assert measure_working_bytes(40_000) < 1.3 * measure_working_bytes(2000)


@pytest.mark.parametrize("kernel", ["gaussian", "laplace"])
@pytest.mark.parametrize("scale", [1e-30, 1e-20, 1e20, 1e30])
def test_float32_predictions_are_invariant_to_feature_scale(kernel, scale):
    X, y = make_blobs(200, 3)
    for model in (KernelLogisticRegression(kernel=kernel), KernelLogisticRegressionCV([1])):
        expected = model.fit(X, y).predict(X)
        scaled = (X * scale).astype(np.float32)
        assert (model.fit(scaled, y).predict(scaled) == expected).mean() > 0.97
