"""PL-KNN, the nearest-neighbour baseline for partial labels (Hüllermeier and Beringer, 2006)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray

# The usual value is 10. Rows with few ruled-out classes need many more neighbours.
NEIGHBOUR_GRID = {"n_neighbors": [5, 10, 20, 40, 80, 160, 320]}


class PartialLabelKNN:
    """A k-NN classifier that weights candidate sets by 1 - distance / sum of distances."""

    def __init__(self, n_neighbors: int) -> None:
        self.n_neighbors = n_neighbors

    def fit(self, X: FloatArray, candidates: IntArray) -> Self:
        from sklearn.neighbors import NearestNeighbors

        neighbour_count = min(self.n_neighbors, len(X))
        self._index = NearestNeighbors(n_neighbors=neighbour_count, algorithm="brute").fit(X)
        self._candidates = candidates
        return self

    def decision_function(self, X: FloatArray) -> FloatArray:
        """Return the weighted votes for each class."""
        graph = self._index.kneighbors_graph(X, mode="distance")
        distances = graph.data.reshape(len(X), -1)
        totals = distances.sum(axis=1, keepdims=True)
        graph.data = (1 - distances / np.where(totals > 0, totals, 1)).ravel()
        return np.asarray(graph @ self._candidates)


@dataclass(frozen=True)
class PartialLabelKNNFactory:
    """A factory of `PartialLabelKNN`. Its `repr` is deterministic, as the cache key requires."""

    def __call__(self, seed: int, parameters: dict[str, Any]) -> PartialLabelKNN:
        return PartialLabelKNN(**parameters)
