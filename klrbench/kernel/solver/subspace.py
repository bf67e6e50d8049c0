"""Newton steps in the span of a few directions whose scores are already known.

Each class has its own coefficient for each direction. This removes the one large eigenvalue that
every class adds to the Hessian, which a step length shared by all classes cannot do.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from klrbench.compute.arrays import FloatArray, FloatType
from klrbench.compute.devices import convert_like, get_namespace, multiply_into, to_numpy
from klrbench.compute.threads import run_in_parallel, split_into_blocks
from klrbench.kernel.losses import Curvature
from klrbench.kernel.solver.forms import Form
from klrbench.kernel.solver.newton_system import (
    RIDGE_FACTOR,
    make_positive_definite,
    run_conjugate_gradient,
)
from klrbench.kernel.solver.problem import LARGE_CLASS_COUNT, Problem, compute_inner_products

GRADIENT_SLOT, LABELS_SLOT, ITERATE_SLOT, FIRST_STEP_SLOT = range(4)
MAX_HISTORY_BYTES = 300e6
BLOCK_ENTRIES = 2**18
# The limit on a score's increase in one step, from LARGE_CLASS_COUNT classes. Without it, one class
# could force a short step length on all classes.
MAX_SCORE_INCREASE = 5.0


def choose_history_length(shape: tuple[int, int, int], coef_count: int, itemsize: int) -> int:
    """Return the number of previous steps to store, for `shape` (fits, classes, rows).

    A longer history saves iterations, until reading it costs as much as the product with K or it
    exceeds the memory budget.
    """
    fit_count, class_count, row_count = shape
    preferred_length = min(32, max(12, coef_count // (50 * class_count)))
    budget_bytes = MAX_HISTORY_BYTES
    if coef_count != row_count:
        # The history may slightly exceed the Nyström features, so memory stays linear in the rows.
        budget_bytes = max(MAX_HISTORY_BYTES, 6.5 * coef_count * row_count)
    step_bytes = itemsize * fit_count * class_count * (coef_count + row_count)
    return max(1, min(preferred_length, int(budget_bytes / step_bytes)))


class Subspace:
    """The search directions: gradient, centred labels, iterate, and a ring buffer of recent steps.

    A preconditioned gradient may replace the labels in `LABELS_SLOT`. `directions[slot]` has shape
    (fits, classes, coefficients + rows): the coefficients followed by their scores.

    `gradient` is computed without a product with K. In the dual form it holds the coefficients of
    the RKHS gradient. In the primal form it holds the partial derivatives of the objective, with
    the coefficients and the scores treated as independent variables.
    """

    def __init__(self, problem: Problem, form: Form, dtype: FloatType) -> None:
        self._problem, self._form, self._dtype = problem, form, dtype
        fit_count, class_count, row_count = problem.shape
        shape, device = (fit_count, class_count, form.coef_count + row_count), problem.device
        itemsize = np.dtype(dtype).itemsize
        self._history_length = choose_history_length(problem.shape, form.coef_count, itemsize)
        slot_count = FIRST_STEP_SLOT + self._history_length
        self.directions = device.allocate_array((slot_count, *shape), dtype)
        self._direction = device.allocate_array(shape, dtype)
        if form.is_dual:
            self.gradient = self.directions[GRADIENT_SLOT, ..., :row_count]
        else:
            self.gradient = device.allocate_array(shape, dtype)
        # The magnitude of the terms summed to form each direction, which sets its rounding error.
        self._error_scales = np.zeros((fit_count, class_count, slot_count))
        self._step_error_scale = np.zeros((fit_count, class_count))
        self._step_count = 0

    def clear_history(self) -> None:
        """Discard the stored steps."""
        self._error_scales[...] = 0
        self._step_count = 0

    @contextmanager
    def detach_gradient(self) -> Iterator[None]:
        """Store the dual `gradient` separately, which frees GRADIENT_SLOT for another direction."""
        view, self.gradient = self.gradient, self.gradient.copy()
        yield
        view[...] = self.gradient
        self.gradient = view

    def compute_slope(self, direction: FloatArray, has_gradient_scores: bool = False) -> FloatArray:
        """Return each fit's directional derivative of the objective along `direction`.

        `has_gradient_scores` is whether `GRADIENT_SLOT` is up to date.
        """
        columns, gradient = self._get_slope_operands(has_gradient_scores)
        return compute_inner_products(gradient, direction[..., columns])

    def _get_slope_operands(self, has_gradient_scores: bool) -> tuple[slice, FloatArray]:
        """Return `columns` and `gradient` such that the slope is <gradient, direction[columns]>."""
        coef_count = self._form.coef_count
        if self._form.is_dual:
            return slice(coef_count, None), self.gradient
        if has_gradient_scores:
            # Unlike `gradient`, this vanishes at the optimum, so rounding errors cause no steps.
            return slice(coef_count), self.directions[GRADIENT_SLOT, ..., :coef_count]
        return slice(None), self.gradient

    def apply_step(self, direction: FloatArray) -> None:
        """Add `direction` to the iterate with step length 1, and store it in the ring buffer."""
        slot = FIRST_STEP_SLOT + self._step_count % self._history_length

        def update_block(step: FloatArray, iterate: FloatArray, stored_step: FloatArray) -> None:
            self._problem.centre_classes(step)
            iterate += step
            stored_step[...] = step

        self._problem.apply_blockwise(
            update_block, direction, self.directions[ITERATE_SLOT], self.directions[slot]
        )
        scales = self._error_scales
        scales[..., slot] = self._step_error_scale
        scales[..., ITERATE_SLOT] = np.hypot(scales[..., ITERATE_SLOT], self._step_error_scale)
        self._step_count += 1

    def compute_newton_direction(
        self, curvature: Curvature, has_gradient_scores: bool
    ) -> FloatArray:
        """Return the Newton step in the subspace. The next call overwrites the result.

        Without `has_gradient_scores`, `GRADIENT_SLOT` is excluded from the subspace.
        """
        stored_step_count = min(self._step_count, self._history_length)
        slots = slice(0 if has_gradient_scores else 1, FIRST_STEP_SLOT + stored_step_count)
        # Shape (fits, classes, slots, coefficients + rows).
        basis = self.directions[slots].swapaxes(0, 1).swapaxes(1, 2)
        scores, row_blocks = basis[..., self._form.coef_count :], self._problem.blocks
        class_blocks = self._split_classes(basis.shape[2])
        hessians, slopes = self._build_block_diagonal_system(
            basis, curvature, class_blocks, has_gradient_scores
        )
        norms = np.sqrt(np.abs(hessians.diagonal(axis1=2, axis2=3)))
        error_scales = np.maximum(norms, self._error_scales[..., slots])
        ridge = RIDGE_FACTOR * float(np.finfo(self._dtype).eps) * norms * error_scales
        hessians = make_positive_definite(hessians, ridge)

        def multiply_by_hessian(vector: FloatArray) -> FloatArray:
            """Multiply `vector` by the diagonal blocks and add the coupling between classes."""
            result, device_vector, couplings = hessians @ vector, convert_like(vector.mT, basis), {}

            def compute_coupling(index: int) -> None:
                fits, rows, _ = row_blocks[index]
                block_scores = scores[fits, ..., rows]
                score_change = device_vector[fits] @ block_scores
                curvature.apply_off_diagonal(score_change[:, :, 0], fits, rows)
                couplings[index] = block_scores @ score_change.mT

            run_in_parallel(compute_coupling, range(len(row_blocks)))
            for index, block in enumerate(row_blocks):
                result[block.fits] += to_numpy(couplings[index])
            return result

        def combine_directions(block: tuple[slice, slice]) -> None:
            multiply_into(
                self._direction[block][:, :, None], device_coefficients[block], basis[block]
            )

        coefficients = run_conjugate_gradient(multiply_by_hessian, np.linalg.inv(hessians), -slopes)
        squared_coefficients = coefficients[..., 0] ** 2
        squared_errors = np.vecdot(squared_coefficients, error_scales**2)
        self._step_error_scale = np.sqrt(squared_errors)
        device_coefficients = convert_like(coefficients.mT, basis)
        run_in_parallel(combine_directions, class_blocks)
        if scores.shape[1] >= LARGE_CLASS_COUNT:
            self._clip_class_steps((coefficients * slopes).sum(axis=(2, 3)))
        return self._direction

    def _clip_class_steps(self, slopes: FloatArray) -> None:
        """Limit each class's step to `MAX_SCORE_INCREASE`, if the result still descends."""
        direction = self._direction
        scores = direction[..., self._form.coef_count :]
        increases = to_numpy(get_namespace(direction).max(scores, axis=2))
        lengths = MAX_SCORE_INCREASE / np.maximum(increases, MAX_SCORE_INCREASE)
        lengths[np.vecdot(lengths, slopes) >= 0] = 1
        if lengths.min() < 1:
            direction *= convert_like(lengths[..., None], direction)
            self._step_error_scale *= lengths

    def _split_classes(self, slot_count: int) -> list[tuple[slice, slice]]:
        """Return (fits, classes) blocks whose `slot_count` directions fit in the cache together."""
        fit_count, class_count, row_count = self._problem.shape
        block_entries = self._problem.device.scale_block_size(BLOCK_ENTRIES)
        classes_per_block = max(1, block_entries // (slot_count * row_count))
        fit_blocks = split_into_blocks(fit_count, max(1, classes_per_block // class_count))
        class_blocks = split_into_blocks(class_count, classes_per_block)
        return [(fits, classes) for fits in fit_blocks for classes in class_blocks]

    def _build_block_diagonal_system(
        self,
        basis: FloatArray,
        curvature: Curvature,
        class_blocks: list[tuple[slice, slice]],
        has_gradient_scores: bool,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the Hessian and the gradient in `basis` for each class, with the others fixed."""
        coef_count, shape, device = self._form.coef_count, basis.shape[:3], self._problem.device
        hessians = device.allocate_array((*shape, shape[2]), np.float64)
        slopes = device.allocate_array((*shape, 1), np.float64)
        columns, gradient = self._get_slope_operands(has_gradient_scores)

        def compute_block_hessians(block: tuple[slice, slice]) -> None:
            directions = basis[block]
            coef, scores = directions[..., :coef_count], directions[..., coef_count:]
            weighted_scores = scores * curvature.compute_diagonal(*block)[:, :, None]
            if self._form.is_dual:
                weighted_scores += coef
                hessians[block] = weighted_scores @ scores.mT
            else:
                hessians[block] = weighted_scores @ scores.mT + coef @ coef.mT
            slopes[block] = directions[..., columns] @ gradient[block][..., None]

        run_in_parallel(compute_block_hessians, class_blocks)
        return to_numpy(hessians + hessians.mT) / 2, to_numpy(slopes)
