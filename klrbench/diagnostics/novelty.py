"""Novelty detection: the distance of rows from the training rows, and the cause of an excess."""

from typing import Literal, NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.threads import split_into_blocks
from klrbench.data.schema import Schema
from klrbench.diagnostics import thresholds
from klrbench.diagnostics.novelty_test import NoveltyScores, ReferenceScores
from klrbench.kernel.feature_transform import MAX_WHITENED_FEATURES, compute_half_whitening
from klrbench.kernel.neighbours import NeighbourIndex, Neighbours
from klrbench.models.encoding import FeatureEncoder, count_encoded_features
from klrbench.shift.groups import Groups, subsample_by_class
from klrbench.shift.weighting import compute_class_means

NEIGHBOUR_COUNT, SPACING_NEIGHBOUR_COUNT = 3, 5
MIN_RIDGE, MIN_RELATIVE_SPACING = 0.02, 0.02
# In standard deviations. A wider feature is scaled down, or its rare values would dominate.
MAX_FEATURE_RANGE = 4
# Features are clipped to this magnitude, so that their squares cannot overflow.
MAX_FEATURE_MAGNITUDE = 1e9
# The bounds on the training rows in the neighbour index, which has fewer if they are wide.
INDEX_ROW_BOUNDS, INDEX_ENTRY_COUNT = (3000, 10_000), 1_000_000
MAX_REFERENCE_ROWS, MAX_EXPLAINED_ROWS, MAX_BLOCK_ENTRIES = 3000, 1000, 2**21


class NoveltyResult(NamedTuple):
    """A lower bound on the novel `fraction`, the `rows` by descending score, and their `cause`."""

    fraction: float
    rows: IntArray
    cause: Literal["class", "column", "scattered", "drift"]
    column_name: str | None = None


class NoveltyDetector:
    """Scores a row by its neighbour distances, scaled by local spacing and class margin.

    The features are whitened within the classes, on a third of the training rows. The other rows
    give the reference scores, since they are held out from the whitening, as target rows are.
    """

    def __init__(self, X: FloatArray, schema: Schema, labels: IntArray, groups: Groups) -> None:
        rng, self._schema, width = np.random.default_rng(0), schema, count_encoded_features(schema)
        limit = int(np.clip(INDEX_ENTRY_COUNT // width, *INDEX_ROW_BOUNDS))
        prior = np.bincount(labels) / len(labels)
        rows = np.arange(len(X)) if len(X) <= limit else subsample_by_class(labels, limit, rng)
        self._X, labels, groups = X[rows], labels[rows], groups[rows]
        self._encoder = FeatureEncoder.from_training_data(self._X, schema)
        self._divisor = np.maximum(np.ptp(self._encoder(self._X), axis=0) / MAX_FEATURE_RANGE, 1)
        self._whitening: FloatArray | None = None
        is_for_whitening = rng.permutation(len(groups.sizes))[groups.ids] % 3 == 2
        if 1 < width <= MAX_WHITENED_FEATURES and is_for_whitening.sum() > 2 * len(prior):
            sample, classes = self._embed_rows(self._X[is_for_whitening]), labels[is_for_whitening]
            residuals = sample - compute_class_means(sample, classes, len(prior))[classes]
            self._whitening = compute_half_whitening(residuals, max(MIN_RIDGE, width / len(sample)))
        self._index = NeighbourIndex(self._embed_rows(self._X), labels, groups.ids)
        self._spacing = self._index.find_nearest(
            self._index.X, SPACING_NEIGHBOUR_COUNT + 1, groups.ids
        )
        # This offset keeps the score finite where training rows are equal.
        mean_spacing = np.nan_to_num(self._spacing.squared_distances, posinf=0).mean()
        self._offset = MIN_RELATIVE_SPACING * (mean_spacing or 1)
        rows = np.flatnonzero(~is_for_whitening)
        rows = rows[subsample_by_class(labels[rows], MAX_REFERENCE_ROWS, rng)]
        scores = self._score_rows(self._spacing.select_rows(rows), groups.ids[rows])
        self._reference = ReferenceScores(scores, labels[rows], groups[rows], prior)

    def compute_p_values(self, X: FloatArray) -> FloatArray:
        return self._reference.compute_p_values(self._score_rows(self._find_neighbours(X)).values)

    def find_novel_rows(
        self, X: FloatArray, groups: Groups, prior: FloatArray
    ) -> NoveltyResult | None:
        """Return the novel rows of `X`, or None if their number is insignificant under `prior`."""
        scores = self._score_rows(neighbours := self._find_neighbours(X))
        fraction, is_novel = self._reference.estimate_novel_fraction(scores, groups, prior)
        if not fraction:
            return None
        rows = np.flatnonzero(is_novel)[np.argsort(-scores.values[is_novel])]
        sample = rows[:: 1 + len(rows) // MAX_EXPLAINED_ROWS]
        nearest = self._X[neighbours.indices[sample, 0]]
        squares = (self._encoder(X[sample]) - self._encoder(nearest)) ** 2
        starts = np.unique(self._encoder.input_column, return_index=True)[1]
        totals = np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
        contributions = np.median(np.add.reduceat(squares, starts, axis=1) / totals, axis=0)
        # Among three columns or fewer, one always dominates.
        if len(contributions) > 3 and contributions.max() > thresholds.MIN_COLUMN_CONTRIBUTION:
            return NoveltyResult(
                fraction, rows, "column", self._schema[contributions.argmax()].name
            )
        novel = NeighbourIndex(self._embed_rows(X[sample]), 0 * sample, groups.ids[sample])
        mutual = novel.find_nearest(novel.X, 1, novel.group_ids).squared_distances[:, 0]
        clustered = np.mean(mutual < neighbours.squared_distances[sample].mean(axis=1))
        is_class = clustered > thresholds.MIN_CLUSTERED_FRACTION
        return NoveltyResult(fraction, rows, "class" if is_class else "scattered")

    def _embed_rows(self, X: FloatArray) -> FloatArray:
        scaled = np.clip(
            self._encoder(X) / self._divisor, -MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE
        )
        return scaled if self._whitening is None else scaled @ self._whitening

    def _find_neighbours(self, X: FloatArray) -> Neighbours:
        blocks = split_into_blocks(len(X), max(1000, MAX_BLOCK_ENTRIES // self._index.X.shape[1]))
        found = (self._index.find_nearest(self._embed_rows(X[b]), NEIGHBOUR_COUNT) for b in blocks)
        return Neighbours(*map(np.concatenate, zip(*found, strict=True)))

    def _score_rows(
        self, neighbours: Neighbours, group_ids: IntArray | None = None
    ) -> NoveltyScores:
        """Compute novelty scores. A training row's own group is excluded from every spacing."""
        rows = neighbours.indices[:, :NEIGHBOUR_COUNT]
        spacings, spare = np.split(self._spacing.squared_distances[rows], [-1], axis=2)
        if group_ids is not None:
            spacing_groups = self._index.group_ids[self._spacing.indices[rows, :-1]]
            spacings = np.where(spacing_groups == group_ids[:, None, None], spare, spacings)
        # A neighbour that does not exist has an infinite distance, and contributes no scale.
        spacing = np.nan_to_num(spacings, posinf=0).mean(axis=(1, 2))
        margin = np.nan_to_num(neighbours.other_class_squared_distances, posinf=0)
        scale = np.cbrt((spacing + self._offset) * (margin + self._offset))
        values = neighbours.squared_distances[:, :NEIGHBOUR_COUNT].mean(axis=1) / scale
        return NoveltyScores(values, self._index.labels[rows[:, 0]])
