"""Unsupervised feature transforms (warping and whitening), applied before computing distances."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray

Warp = Literal["none", "soft", "log"]

# The `log` warp is linear within this fraction of a column's mean absolute value.
LOG_WARP_RELATIVE_WIDTH = 0.1
# Added to the eigenvalues of the covariance matrix, as a fraction of their mean.
WHITENING_RIDGE = 0.01
MAX_WHITENED_FEATURES = 1000
MIN_ROWS_PER_WHITENED_DIMENSION = 6


class FeatureTransformParams(NamedTuple):
    """The hyperparameters of a `FeatureTransform`.

    `warp="soft"` compresses outliers towards the mean, and `warp="log"` makes distances depend on
    ratios of values. `whiten` multiplies by the covariance matrix to the power -1/4, so that a
    factor common to many columns does not dominate the distances.
    """

    warp: Warp = "none"
    whiten: bool = False


@dataclass(frozen=True)
class FeatureTransform:
    """Maps x to `scale * asinh((x - centre) / width)` if `is_warped`, and then to `x @ mixing`."""

    is_warped: bool = False
    centre: FloatArray | float = 0.0
    width: FloatArray | float = 1.0
    scale: FloatArray | float = 1.0
    mixing: FloatArray | None = None

    @classmethod
    def fit(
        cls, X: FloatArray, params: FeatureTransformParams, origin: FloatArray | float = 0.0
    ) -> "FeatureTransform":
        """Fit the transform on `X`. `origin` is the image of the unscaled features' zero vector."""
        warp = cls()
        if params.warp == "soft":
            # A single width preserves the relative scales of the columns.
            width = X.std(axis=0, dtype=np.float64).max() / 2 or 1
            warp = cls(True, X.mean(axis=0, dtype=np.float64), width, width)
        elif params.warp == "log":
            magnitude = np.abs(X - origin).mean(axis=0, dtype=np.float64)
            widths = np.where(magnitude > 0, LOG_WARP_RELATIVE_WIDTH * magnitude, 1)
            warp = cls(True, origin, widths)
            # Rescale to preserve the standard deviation of each column.
            std, warped_std = (values.std(axis=0, dtype=np.float64) for values in (X, warp(X)))
            warp = replace(warp, scale=std / np.where(warped_std > 0, warped_std, np.inf))
        return replace(warp, mixing=compute_half_whitening(warp(X))) if params.whiten else warp

    def __call__(self, X: FloatArray) -> FloatArray:
        if self.is_warped:
            X = self.scale * np.arcsinh((X - self.centre) / self.width)
        return X if self.mixing is None else X @ self.mixing


def is_whitening_feasible(X: FloatArray) -> bool:
    """Return whether `X` has sufficient rows to estimate its covariance matrix.

    With too few rows, distances between whitened training rows are smaller than distances to new
    rows. The estimate includes the held-out rows, so their loss and calibration would be biased.
    """
    row_count, feature_count = X.shape
    if not 1 < feature_count <= min(row_count, MAX_WHITENED_FEATURES):
        return False
    if row_count >= MIN_ROWS_PER_WHITENED_DIMENSION * feature_count:
        return True
    eigenvalues = np.maximum(np.linalg.eigvalsh(np.cov(X, rowvar=False)), 1e-300)
    effective_dimension = (eigenvalues / (eigenvalues + WHITENING_RIDGE * eigenvalues.mean())).sum()
    return bool(row_count >= MIN_ROWS_PER_WHITENED_DIMENSION * effective_dimension)


def compute_half_whitening(X: FloatArray, ridge: float = WHITENING_RIDGE) -> FloatArray:
    """Return the matrix that scales each principal component of `X` by its variance to the -1/4.

    `ridge` is added to the variances as a fraction of their mean. The total variance is preserved.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(X, rowvar=False)))
    eigenvalues = np.maximum(eigenvalues, 1e-300)
    factors = (eigenvalues / eigenvalues.mean() + ridge) ** -0.25
    return eigenvectors * factors * np.sqrt(eigenvalues.sum() / (eigenvalues @ factors**2))
