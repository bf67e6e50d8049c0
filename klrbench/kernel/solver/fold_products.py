"""Cheaper products with the kernel for large stacked fits that are compute-bound.

They need NumPy arrays, many classes, a triangular kernel, and rows that are sorted by fold.
"""

from collections.abc import Sequence

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.threads import run_in_parallel, split_into_blocks
from klrbench.kernel.solver.problem import Problem
from klrbench.kernel.symmetric import SymmetricMatrix

# Class sums take this many rows per product, since a class has too few in one fold for BLAS.
CLASS_SUM_ROWS = 64


class TriangularProduct:
    """The product `coef @ K` in two stages, of which the first already gives <coef, coef K>.

    By symmetry that inner product needs only K's upper triangle, so a fit that has converged skips
    the second stage. `row_slices_by_fit` are the training rows of each fit.
    """

    def __init__(self, problem: Problem, row_slices_by_fit: Sequence[Sequence[slice]]) -> None:
        self._problem, self._row_slices_by_fit = problem, row_slices_by_fit

    def multiply_upper_triangle(
        self, matrix: SymmetricMatrix, coef: FloatArray, out: FloatArray
    ) -> FloatArray:
        """Return each fit's squared norm. `out` is complete only on the rows that it holds out."""
        squared_norms = np.zeros((len(matrix.column_blocks), len(coef)))

        def multiply_block(index: int) -> None:
            columns = matrix.column_blocks[index]
            for fit in range(len(coef)):
                above = self._multiply_training_rows(
                    matrix, coef, fit, slice(0, columns.start), columns
                )
                result = above + self._multiply_training_rows(matrix, coef, fit, columns, columns)
                products = np.vecdot(coef[fit, :, columns], above + result)
                squared_norms[index, fit] = products.sum(dtype=np.float64)
                if not self._problem.weights[fit, columns].all():
                    below = slice(columns.stop, matrix.row_count)
                    result += self._multiply_training_rows(matrix, coef, fit, below, columns)
                out[fit, :, columns] = result

        # The last blocks have the most work, so they go first.
        run_in_parallel(multiply_block, range(len(matrix.column_blocks))[::-1])
        return squared_norms.sum(axis=0)

    def add_lower_triangle(
        self, matrix: SymmetricMatrix, coef: FloatArray, out: FloatArray
    ) -> None:
        """Add the terms that `multiply_upper_triangle` omitted to `out`."""

        def multiply_block(columns: slice) -> None:
            below = slice(columns.stop, matrix.row_count)
            for fit in np.flatnonzero(self._problem.weights[:, columns].all(axis=1)).tolist():
                out[fit, :, columns] += self._multiply_training_rows(
                    matrix, coef, fit, below, columns
                )

        run_in_parallel(multiply_block, matrix.column_blocks)

    def _multiply_training_rows(
        self, matrix: SymmetricMatrix, coef: FloatArray, fit: int, rows: slice, columns: slice
    ) -> FloatArray:
        """Return `coef[fit, :, rows] @ matrix[rows, columns]`, skipping the held-out rows."""
        result = np.zeros((coef.shape[1], columns.stop - columns.start), coef.dtype)
        for training_rows in self._row_slices_by_fit[fit]:
            used = slice(max(training_rows.start, rows.start), min(training_rows.stop, rows.stop))
            if used.stop > used.start:
                result[:-1] += matrix.multiply_block(coef[fit, :-1, used], used, columns)
        self._problem.fill_last_class(result[None])
        return result


class ClassSums:
    """Sums of the kernel's rows by class, with (fits, rows) `weights`."""

    def __init__(self, labels: IntArray, weights: FloatArray, class_count: int) -> None:
        self._shape, self._dtype = (len(weights), class_count), weights.dtype
        self._blocks = []
        for rows in split_into_blocks(len(labels), CLASS_SUM_ROWS):
            classes = np.unique(labels[rows])
            indicators = weights[:, None, rows] * (labels[rows] == classes[:, None])
            self._blocks.append((rows, classes, indicators.reshape(-1, indicators.shape[2])))

    def compute_sums(self, matrix: SymmetricMatrix, columns: slice) -> FloatArray:
        """Return the (fits, classes, columns) sums."""
        sums = np.zeros((*self._shape, columns.stop - columns.start), self._dtype)
        for rows, classes, indicators in self._blocks:
            product = matrix.multiply_block(indicators, rows, columns)
            sums[:, classes] += product.reshape(len(sums), len(classes), -1)
        return sums


def compute_shared_direction(
    problem: Problem,
    matrix: SymmetricMatrix,
    labels: IntArray,
    row_segments: list[tuple[IntArray, slice]],
    gradient: FloatArray,
    out: FloatArray,
    corrects_labels: bool,
) -> None:
    """Write an approximation of each fold's `gradient`, followed by its exact scores, to `out`.

    It is the mean of the folds' gradients on the fold's training rows, so the folds share one
    product. `corrects_labels` adds the fold's own difference at each row's label, which costs only
    class sums. `row_segments` lists the fits that train on each slice of rows.
    """
    _, class_count, row_count = problem.shape
    is_training_row, row_indices = problem.weights > 0, np.arange(row_count)
    mean = gradient.sum(axis=0) / np.maximum(is_training_row.sum(axis=0), 1, dtype=gradient.dtype)
    differences = (gradient[:, labels, row_indices] - mean[labels, row_indices]) * is_training_row
    class_sums = ClassSums(labels, differences, class_count) if corrects_labels else None

    def compute_direction_block(columns: slice) -> None:
        coef = mean[:, columns] * is_training_row[:, None, columns]
        scores = np.zeros_like(coef)
        if class_sums:
            coef[:, labels[columns], np.arange(coef.shape[2])] += differences[:, columns]
            scores = class_sums.compute_sums(matrix, columns)
        for fits, rows in row_segments:
            product = matrix.multiply_block(mean[:, rows], rows, columns)
            for fit in fits:
                scores[fit] += product
        for values, target in ((coef, out[..., :row_count]), (scores, out[..., row_count:])):
            problem.centre_classes(values)
            problem.fill_last_class(values)
            target[..., columns] = values

    run_in_parallel(compute_direction_block, matrix.column_blocks)
