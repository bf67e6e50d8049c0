"""Triangular storage of a symmetric matrix."""

import numpy as np
import pytest
from helpers import (
    compute_gaussian_kernel,
    make_blobs,
    parametrize_devices,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from klrbench.compute.devices import Device, to_numpy
from klrbench.kernel import symmetric
from klrbench.kernel.kernels import Kernel, KernelMatrices


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), vector_count=st.sampled_from([1, 3]))
@parametrize_devices
def test_triangular_storage_products_match_full_matrix(seed, vector_count, device):
    rng, backend = np.random.default_rng(seed), Device(device)
    X = make_blobs(row_count := int(rng.integers(150, 700)), 2, seed=seed)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(symmetric, "MAX_FULL_STORAGE_ROWS", 100)
        patch.setattr(symmetric, "COLUMN_BLOCK_SIZE", 64 if device == "cpu" else 4)
        matrix = KernelMatrices(X, backend).get_matrix(Kernel("gaussian", 0.2), np.float64)
    assert sum(np.prod(panel.shape) for panel in matrix.panels) < 0.8 * row_count**2
    full_matrix, left = (
        compute_gaussian_kernel(X, X, 0.2),
        rng.normal(size=(vector_count, row_count)),
    )
    row_slice = slice(*sorted(rng.choice(row_count, 2, replace=False).tolist()))
    for columns in matrix.column_blocks:
        product = matrix.multiply_block(backend.put_array(left[:, row_slice]), row_slice, columns)
        np.testing.assert_allclose(
            to_numpy(product), left[:, row_slice] @ full_matrix[row_slice, columns], atol=1e-9
        )
    for rows in (row_slice, np.sort(rng.choice(row_count, 40, replace=False))):
        product = matrix.multiply_principal_submatrix(backend.put_array(left[:, rows]), rows)
        np.testing.assert_allclose(
            to_numpy(product), left[:, rows] @ full_matrix[rows][:, rows], atol=1e-9
        )
