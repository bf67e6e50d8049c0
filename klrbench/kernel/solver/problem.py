"""Fits that share a kernel matrix, stacked so that one matrix product serves all of them.

Scores and probabilities have shape (fits, classes, rows).
"""

from collections.abc import Callable
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import CPU, Device, get_namespace, to_numpy
from klrbench.compute.threads import run_in_parallel, split_into_blocks
from klrbench.kernel.losses import Loss

# From this class count, products with K are compute-bound and most curvatures are near zero.
LARGE_CLASS_COUNT = 48
# Up to this C, the solver converges in a few iterations without a preconditioner.
MAX_WELL_CONDITIONED_C = 1.0
# BLAS kernels process eight rows at a time, and are slow on a remainder.
BLAS_ROW_MULTIPLE = 8
# From this many scores per fit, element-wise work outweighs the cost of dispatching it to a thread.
MIN_PARALLEL_ENTRIES = 40_000
# A larger fit is split by rows, so that a block stays in the cache across several passes.
MAX_BLOCK_ENTRIES = 2**19
MIN_BLOCK_ROWS = 1024


def find_constant_slices(values: IntArray) -> list[slice]:
    """Return the slices of the maximal runs of equal consecutive `values`."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def compute_inner_products(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the Euclidean inner product for each fit, summed over the classes in float64."""
    return to_numpy(get_namespace(left).vecdot(left, right)).sum(axis=1, dtype=np.float64)


def flatten_and_pad(stacked: FloatArray) -> FloatArray:
    """Merge the fit and class axes, and zero-pad the rows to a multiple of `BLAS_ROW_MULTIPLE`."""
    flat, xp = stacked.reshape(-1, stacked.shape[2]), get_namespace(stacked)
    if len(flat) == 1 or not len(flat) % BLAS_ROW_MULTIPLE:
        return flat
    shape = (-len(flat) % BLAS_ROW_MULTIPLE, flat.shape[1])
    return xp.concat([flat, xp.zeros(shape, dtype=flat.dtype, device=flat.device)])


def estimate_iteration_flops(shape: tuple[int, int, int], coef_count: int) -> float:
    """Return the cost of an iteration on `shape` (fits, classes, rows), in float32 matrix flops."""
    fit_count, class_count, row_count = shape
    column_count, pass_count = fit_count * (class_count - 1), 1 if coef_count == row_count else 2
    # The constant term models memory traffic, which dominates a product with few columns.
    flops_per_entry = 1.8 * column_count + (36 if column_count > 1 else 14)
    product_flops = pass_count * row_count * coef_count * flops_per_entry
    # The other terms are the element-wise work and the interpreter overhead.
    return product_flops + 7000 * row_count * fit_count * class_count + 1e8


class Block(NamedTuple):
    """The `fits` and `rows` of one thread's element-wise task, and the `loss` of those rows."""

    fits: slice
    rows: slice
    loss: Loss

    def get_view(self, stacked: FloatArray) -> FloatArray:
        """Return this block of the array `stacked`, of shape (fits, ..., rows)."""
        return stacked[self.fits, ..., self.rows]


class Problem:
    """Stacked fits, where fit b has the loss `sum_i weights[b, i] * loss_i(scores[b, :, i])`.

    A weight is summed over the row's duplicates, and is 0 if the fit holds the row out.
    `uses_early_stopping` is True if the fits will stop long before the optimum.
    """

    def __init__(
        self,
        loss: Loss,
        weights: FloatArray,
        reference_class: bool = False,
        device: Device = CPU,
        uses_early_stopping: bool = False,
    ) -> None:
        self.uses_early_stopping = uses_early_stopping
        self.loss, self.weights, self.reference_class = loss, weights, reference_class
        self.device, self.device_loss = device, loss.to_device(device)
        self.squared_weight_sums = np.vecdot(weights, weights)
        self.shape = (len(weights), loss.class_count, weights.shape[1])
        fit_count, class_count, row_count = self.shape
        fits_per_block = 1 if class_count * row_count >= MIN_PARALLEL_ENTRIES else fit_count
        self._fit_blocks = split_into_blocks(fit_count, fits_per_block)
        row_blocks = [(rows, loss[rows].to_device(device)) for rows in self._split_rows(row_count)]
        self.blocks = [Block(fits, *block) for fits in self._fit_blocks for block in row_blocks]

    def _split_rows(self, length: int) -> list[slice]:
        block_size = max(MIN_BLOCK_ROWS, MAX_BLOCK_ENTRIES // self.shape[1])
        return self.device.split_into_blocks(length, block_size)

    def apply_blockwise(self, function: Callable[..., object], *arrays: FloatArray) -> None:
        """Call `function` in parallel on matching blocks of `arrays`, each with all classes."""
        if len(self.blocks) == 1:
            function(*arrays)
            return
        indices = product(self._fit_blocks, [slice(None)], self._split_rows(arrays[0].shape[2]))
        run_in_parallel(lambda index: function(*(array[index] for array in arrays)), list(indices))

    def fill_last_class(self, stacked: FloatArray) -> None:
        """Set the last class of `stacked` to 0 if `reference_class`, else to minus the others."""
        stacked[:, -1] = 0 if self.reference_class else -stacked[:, :-1].sum(axis=1)

    def centre_classes(self, stacked: FloatArray) -> None:
        """Subtract the mean over the classes from `stacked`, unless there is a reference class.

        This leaves the loss unchanged and reduces the norm.
        """
        if not self.reference_class:
            stacked -= stacked.sum(axis=1, keepdims=True) / self.shape[1]
