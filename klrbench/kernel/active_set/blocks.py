"""The kernel among each class's active rows.

A function is a (2, pairs) array: its coefficients, and its scores at the active pairs.
"""

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.progress import advance_progress
from klrbench.compute.threads import run_in_parallel, split_into_blocks
from klrbench.kernel.active_set.selection import ActiveSet
from klrbench.kernel.kernels import (
    TILE_SIZE,
    Kernel,
    build_left_factor,
    build_right_factor,
    compute_jitter,
    estimate_column_medians,
    estimate_kernel_flops,
)

# The time of one entry of a memory-bound matrix-vector product, in float32 matrix flops.
PRODUCT_FLOPS_PER_ENTRY = 20


class KernelBlocks:
    """The block-diagonal matrix that maps the pairs' coefficients to their scores."""

    def __init__(self, active_set: ActiveSet, X: FloatArray, kernel: Kernel) -> None:
        self.active_set = active_set
        self.blocks = [
            np.empty((len(batch.classes), batch.row_count, batch.row_count), np.float32)
            for batch in active_set.batches
        ]
        self._entry_count = sum(blocks.size for blocks in self.blocks)
        left = build_left_factor(X, estimate_column_medians(X))

        def compute_kernel_blocks(index: int) -> None:
            rows_by_class = active_set.batches[index].get_view(active_set.rows)
            for block, rows in zip(self.blocks[index], rows_by_class, strict=True):
                block_left = left[rows]
                block_right = build_right_factor(block_left)
                for band in split_into_blocks(len(rows), TILE_SIZE // 3):
                    upper = slice(band.start, None)
                    tile = kernel.evaluate(block_left[band] @ block_right[upper].T, np.float32)
                    block[upper, band], block[band, upper] = tile.T, tile
                np.fill_diagonal(block, 1 + compute_jitter(len(rows), np.float32))

        run_in_parallel(compute_kernel_blocks, range(len(self.blocks)))
        advance_progress(estimate_kernel_flops(self._entry_count / 2, X.shape[1]))

    def build_function(self, coef: FloatArray) -> FloatArray:
        """Return `coef` stacked with its scores."""
        function = np.stack([coef, coef], dtype=np.float32)

        def multiply_batch(index: int) -> None:
            batch_coef, scores = self.active_set.batches[index].get_view(function)
            np.matmul(self.blocks[index], batch_coef[..., None], out=scores[..., None])

        run_in_parallel(multiply_batch, range(len(self.blocks)))
        advance_progress(PRODUCT_FLOPS_PER_ENTRY * self._entry_count)
        return function
