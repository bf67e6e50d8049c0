"""The small Newton system of a subspace step, which has one block of unknowns for each class.

Blocks have shape (fits, classes, slots, slots), and vectors (fits, classes, slots, 1).
"""

from collections.abc import Callable

import numpy as np

from klrbench.compute.arrays import FloatArray

MAX_CG_ITERATIONS = 8
CG_TOL = 1e-2
# In machine epsilons. The directions can be nearly linearly dependent, and an undamped combination
# would amplify their rounding errors at every step.
RIDGE_FACTOR = 30


def make_positive_definite(hessians: FloatArray, ridge: FloatArray) -> FloatArray:
    """Add `ridge` to the diagonals of `hessians`, increasing it while any block is indefinite."""
    damping = np.where(ridge > 1e-40, ridge, 1)[..., None] * np.eye(ridge.shape[2])
    for _ in range(20):
        try:
            np.linalg.cholesky(hessians + damping / 10)
        except np.linalg.LinAlgError:
            damping *= 10
        else:
            break
    return hessians + damping


def run_conjugate_gradient(
    multiply_by_hessian: Callable[[FloatArray], FloatArray],
    preconditioner: FloatArray,
    right_hand_side: FloatArray,
) -> FloatArray:
    """Solve `H x = right_hand_side` approximately for each fit, by preconditioned CG."""

    def compute_dot(left: FloatArray, right: FloatArray) -> FloatArray:
        return left.reshape(len(left), 1, 1, -1) @ right.reshape(len(right), 1, -1, 1)

    def divide_or_zero(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
        return np.maximum(numerator, 0) / np.where(denominator > 0, denominator, np.inf)

    solution, residual = np.zeros(right_hand_side.shape), right_hand_side
    direction = preconditioner @ residual
    squared_norm = initial_squared_norm = compute_dot(residual, direction)
    for _ in range(MAX_CG_ITERATIONS):
        product = multiply_by_hessian(direction)
        length = divide_or_zero(squared_norm, compute_dot(direction, product))
        solution += length * direction
        residual = residual - length * product
        preconditioned = preconditioner @ residual
        squared_norm, previous_squared_norm = compute_dot(residual, preconditioned), squared_norm
        if (squared_norm <= CG_TOL * initial_squared_norm).all():
            break
        direction = preconditioned + divide_or_zero(squared_norm, previous_squared_norm) * direction
    return solution
