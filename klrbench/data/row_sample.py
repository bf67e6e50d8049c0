"""Reservoir sampling of a table's rows, with a result that is independent of the chunk sizes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class RowSample:
    """Reservoir sample of the `max_row_count` rows with the smallest random keys."""

    def __init__(self, max_row_count: int) -> None:
        self._max_row_count, self._rng = max_row_count, np.random.default_rng(0)
        # For each chunk: its keys, followed by its arrays.
        self._chunks: list[list[NDArray[Any]]] = []
        self.row_count = 0

    def add_rows(self, *arrays: NDArray[Any]) -> None:
        """Add the next chunk. Each of `arrays` has one entry per row."""
        self.row_count += len(arrays[0])
        self._chunks.append([self._rng.random(len(arrays[0])), *arrays])
        if sum(len(chunk[0]) for chunk in self._chunks) > 2 * self._max_row_count:
            self._discard_excess_rows()

    def get_arrays(self) -> list[NDArray[Any]]:
        """Return the sampled rows of each array, in their original order."""
        self._discard_excess_rows()
        return self._chunks[0][1:]

    def _discard_excess_rows(self) -> None:
        arrays = [np.concatenate(chunks) for chunks in zip(*self._chunks, strict=True)]
        kept_indices = np.sort(np.argsort(arrays[0])[: self._max_row_count])
        self._chunks = [[array[kept_indices] for array in arrays]]
