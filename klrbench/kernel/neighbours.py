"""Brute-force nearest-neighbour search in cache-sized blocks."""

from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.threads import run_in_parallel, split_into_blocks, use_thread_pool

BLOCK_ENTRIES = 2**18


class Neighbours(NamedTuple):
    """The result of a nearest-neighbour query. A distance is infinite if no such row exists.

    `indices` and `squared_distances` have shape (queries, neighbours), nearest first.
    `other_class_squared_distances` refers to the nearest row whose class differs from that of the
    nearest neighbour.
    """

    indices: IntArray
    squared_distances: FloatArray
    other_class_squared_distances: FloatArray

    def select_rows(self, rows: IntArray) -> "Neighbours":
        """Return the results of the queries with indices `rows`."""
        return Neighbours(
            self.indices[rows],
            self.squared_distances[rows],
            self.other_class_squared_distances[rows],
        )


class NeighbourIndex:
    """The reference rows `X` of a nearest-neighbour search, with their `labels` and `group_ids`."""

    def __init__(self, X: FloatArray, labels: IntArray, group_ids: IntArray) -> None:
        self.X, self.labels, self.group_ids = X, labels, group_ids
        # |q - x|^2 = q @ (-2 x) + |x|^2 + a constant of the query q.
        self._linear_terms = (-2 * X.T).astype(np.float32)
        self._squared_norms = np.vecdot(X, X).astype(np.float32)
        self._compact_labels = labels.astype(np.min_scalar_type(labels.max()))

    @use_thread_pool()
    def find_nearest(
        self, X: FloatArray, neighbour_count: int, group_ids: IntArray | None = None
    ) -> Neighbours:
        """Return the `neighbour_count` nearest reference rows of each row of `X`.

        If the `group_ids` of `X` are given, reference rows in a query's own group are excluded.
        """
        # The last column is for the nearest row of another class.
        shape, labels = (len(X), neighbour_count + 1), self._compact_labels
        indices, squared_distances = np.zeros(shape, int), np.zeros(shape)

        def search_block(block: slice) -> None:
            sort_keys = X[block].astype(np.float32) @ self._linear_terms
            sort_keys += self._squared_norms
            if group_ids is not None:
                np.putmask(sort_keys, group_ids[block, None] == self.group_ids, np.inf)
            queries, masked = np.arange(len(sort_keys)), list[tuple[IntArray, FloatArray]]()
            for rank in range(neighbour_count + 1):
                if rank == neighbour_count:
                    for nearest, keys in reversed(masked):
                        sort_keys[queries, nearest] = keys
                    np.putmask(sort_keys, labels[indices[block, :1]] == labels, np.inf)
                nearest = indices[block, rank] = sort_keys.argmin(axis=1)
                masked.append((nearest, keys := sort_keys[queries, nearest]))
                # The float32 keys only rank. Distances are recomputed so that ties compare equal.
                exact = np.square(X[block] - self.X[nearest]).sum(axis=1).round(9)
                squared_distances[block, rank] = np.where(np.isfinite(keys), exact, np.inf)
                sort_keys[queries, nearest] = np.inf

        block_size = max(64, BLOCK_ENTRIES // len(self.X))
        run_in_parallel(search_block, split_into_blocks(len(X), block_size))
        return Neighbours(indices[:, :-1], squared_distances[:, :-1], squared_distances[:, -1])
