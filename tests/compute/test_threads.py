"""Determinism of the thread pool, and its effect on the BLAS thread limit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from helpers import (
    make_blobs,
)

from klrbench import KernelLogisticRegression
from klrbench.compute.threads import get_blas_thread_count, use_thread_pool


def test_fit_is_bitwise_identical_across_thread_counts():
    X, y = make_blobs(1700, 6)
    fits = []
    for thread_count in (1, 3):
        with use_thread_pool(thread_count):
            fits.append(KernelLogisticRegression().fit(X, y).dual_coef_)
    np.testing.assert_array_equal(*fits)


def test_concurrent_fits_restore_blas_thread_count():
    X, y = make_blobs(500, 3)
    before = get_blas_thread_count()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: KernelLogisticRegression().fit(X, y).dual_coef_, range(8)))
    assert get_blas_thread_count() == before
    assert all(np.allclose(coef, fits[0], atol=1e-3) for coef in fits)
