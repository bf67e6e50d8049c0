"""The solver for non-negative quadratic programs."""

import numpy as np
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from klrbench.shift.estimators.nonnegative import solve_nonnegative_step


@given(seeds, st.integers(1, 25))
def test_nonnegative_step_matches_scipy(seed, size):
    rng = np.random.default_rng(seed)
    matrix, right_side = rng.normal(size=(size + 3, size)), rng.normal(size=size + 3)
    start = np.maximum(rng.normal(size=size), 0)
    step = solve_nonnegative_step(
        matrix.T @ matrix, matrix.T @ (matrix @ start - right_side), start
    )
    np.testing.assert_allclose(start + step, nnls(matrix, right_side)[0], atol=1e-8)
