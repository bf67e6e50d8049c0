"""A warm-started solver for the small non-negative quadratic programs of prior estimation."""

import numpy as np

from klrbench.compute.arrays import FloatArray

RELATIVE_RIDGE = 1e-12
MAX_PIVOTS = 200
# Block pivots allowed without a decrease in the number of infeasible variables.
MAX_STALLED_PIVOTS = 3


def solve_nonnegative_step(
    hessian: FloatArray, gradient: FloatArray, start: FloatArray
) -> FloatArray:
    """Return the step d that minimises gradient'd + d'(hessian)d / 2 subject to start + d >= 0.

    Uses block principal pivoting (Judice and Pires, 1994), with the zeros of `start` as the initial
    active set. SciPy's `nnls` starts with no free variable and frees one per iteration, which
    dominates the run time for hundreds of classes.
    """
    ridge = RELATIVE_RIDGE * hessian.diagonal() + RELATIVE_RIDGE**2 * hessian.max()
    hessian = hessian + np.diag(ridge)
    is_free = start > 0
    min_infeasible_count, stalled_pivots = len(start) + 1, 0
    for _ in range(MAX_PIVOTS):
        step = np.where(is_free, 0, -start)
        free_gradient = (gradient + hessian @ step)[is_free]
        step[is_free] = -np.linalg.solve(hessian[is_free][:, is_free], free_gradient)
        infeasible = np.flatnonzero(np.where(is_free, start + step, gradient + hessian @ step) < 0)
        if not len(infeasible):
            break
        if len(infeasible) < min_infeasible_count:
            min_infeasible_count, stalled_pivots = len(infeasible), 0
        else:
            stalled_pivots += 1
        # Pivoting on all infeasible variables can cycle; pivoting on only the last one cannot.
        is_free[infeasible if stalled_pivots <= MAX_STALLED_PIVOTS else infeasible[-1]] ^= True
    return np.maximum(step, -start)
