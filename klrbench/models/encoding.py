"""Encoding of a feature matrix as the scaled numeric features that distances are computed on."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.data.schema import Column, Schema

Scaling = Literal["standard", "minmax", "l2", "none"]

# Codes of the outputs that are not a category's indicator: a numeric value, or a missing-value
# indicator.
NUMERIC_CODE, MISSING_CODE = -2, -3
# Smaller relative differences are the rounding errors of float64 and of float32.
FLOAT64_TOLERANCE, FLOAT32_TOLERANCE = 1e-13, 3e-7
# A categorical column has at most MAX_INDICATORS outputs. Each less frequent category is hashed to
# one output in each of HASH_BLOCK_COUNT blocks. Stored models depend on these values.
HASH_BLOCK_COUNT, HASH_BLOCK_SIZE = 8, 125
MAX_INDICATORS = HASH_BLOCK_COUNT * HASH_BLOCK_SIZE


def count_encoded_features(schema: Schema) -> int:
    """Return the number of an encoder's outputs, without the missing-value indicators."""
    return sum(min(len(column.categories or ()), MAX_INDICATORS) or 1 for column in schema)


@dataclass(frozen=True)
class FeatureEncoder:
    """One-hot encoding, imputation and scaling, fitted on the training rows only.

    Category indicators are not scaled, because rare categories would then dominate the distances.
    Beyond the `MAX_INDICATORS` most frequent categories of a column, each category is a hashed unit
    vector on the same outputs, nearly orthogonal to the others. A column with missing values in
    training gets a missing-value indicator. Unknown outputs are imputed with the training mean.

    Attributes
    ----------
    input_column
        For each output, its column in the feature matrix.
    code
        For each output, the category that it indicates, or `NUMERIC_CODE` or `MISSING_CODE`.
    mean, factor
        For each output, its training mean and its scale factor.
    is_centred
        Whether `mean` is subtracted. If so, outputs that are constant in training are set to 0.
    is_normalized
        Whether each encoded row is divided by its Euclidean norm.
    """

    input_column: IntArray
    code: IntArray
    mean: FloatArray
    factor: FloatArray
    is_centred: bool = True
    is_normalized: bool = False

    @classmethod
    def from_training_data(
        cls, X: FloatArray, schema: Schema, scaling: Scaling = "standard", *, centre: bool = True
    ) -> Self:
        """Fit the encoder on `X`.

        With `scaling` "none" and `centre` False, numeric values are unchanged. "l2" scales each
        uncentred row to unit norm. "standard" and "minmax" always centre.
        """
        codes = [
            _select_output_codes(values, column) for values, column in zip(X.T, schema, strict=True)
        ]
        input_column = np.repeat(np.arange(len(schema)), list(map(len, codes)))
        code = np.concatenate(codes)
        outputs = _expand_columns(X, input_column, code)
        is_centred = scaling != "l2" and (centre or scaling != "none")
        is_used = is_varying(outputs) if is_centred else ~np.isnan(outputs).all(axis=0)
        mean = np.zeros(len(code))
        mean[is_used] = np.nanmean(outputs[:, is_used], axis=0)
        if not is_centred:
            return cls(input_column, code, mean, np.ones(len(code)), False, scaling == "l2")
        factor, is_scaled = is_used.astype(float), is_used & (code == NUMERIC_CODE)
        numbers = outputs[:, is_scaled]
        value_range = np.fmax.reduce(numbers) - np.fmin.reduce(numbers)
        if scaling == "standard":
            deviation = np.nanstd(numbers, axis=0)
            # The deviation is 0 if the squares of tiny values underflow.
            factor[is_scaled] = 1 / np.where(deviation > 0, deviation, value_range / 4)
        elif scaling == "minmax":
            # The kernels are shift-invariant, so only the factor matters.
            factor[is_scaled] = 1 / value_range
        # This puts a missing value as far from a number as two categories are from each other.
        is_numeric_column = np.isin(input_column, input_column[code == NUMERIC_CODE])
        factor[(code == MISSING_CODE) & is_numeric_column] *= 2**0.5
        return cls(input_column, code, mean, factor)

    @property
    def origin(self) -> FloatArray:
        """The encoded value of an unscaled 0, for each output."""
        return -self.mean * self.factor if self.is_centred else np.zeros_like(self.mean)

    def __call__(self, X: FloatArray) -> FloatArray:
        """Return the encoded rows of `X` as a new array."""
        outputs = _expand_columns(X, self.input_column, self.code)
        encoded: FloatArray
        if self.is_centred:
            encoded = (outputs - self.mean) * self.factor
            encoded[np.isnan(encoded)] = 0
        else:
            encoded = np.where(np.isnan(outputs), self.mean, outputs)
        if self.is_normalized:
            norms = np.linalg.norm(encoded, axis=1, keepdims=True)
            encoded /= np.where(norms > 0, norms, 1)
        return encoded


def is_varying(X: FloatArray) -> BoolArray:
    """Return, for each column of `X`, whether its values differ by more than rounding errors."""
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    value_range, magnitude = high - low, np.maximum(np.abs(low), np.abs(high))
    varies = value_range > FLOAT64_TOLERANCE * magnitude
    is_ambiguous = (value_range < FLOAT32_TOLERANCE * magnitude) | (magnitude < FLOAT64_TOLERANCE)
    for column in np.flatnonzero(varies & is_ambiguous):
        values = np.unique(X[~np.isnan(X[:, column]), column])
        if magnitude[column] < FLOAT64_TOLERANCE:
            # The residue of a cancellation of numbers near 1 is a multiple of 2**-62.
            varies[column] = (values * 2.0**62 % 1).any()
        else:
            varies[column] = len(values) > 5 or not (values % 1).any()
    return varies


def is_informative(X: FloatArray) -> BoolArray:
    """Return, for each column of `X`, whether it varies or is missing in only some rows."""
    is_missing = np.isnan(X)
    return is_varying(X) | (is_missing.any(axis=0) & ~is_missing.all(axis=0))


def _select_output_codes(values: FloatArray, column: Column) -> list[int]:
    """Return the output codes of a `column` with these training `values`."""
    codes = [NUMERIC_CODE]
    if column.categories:
        counts = np.bincount(values[values >= 0].astype(int), minlength=len(column.categories))
        codes = sorted(np.argsort(-counts, kind="stable")[:MAX_INDICATORS].tolist())
    return [*codes, MISSING_CODE] if np.isnan(values).any() else codes


def _expand_columns(X: FloatArray, input_column: IntArray, code: IntArray) -> FloatArray:
    """Return the unscaled outputs for `X`, with NaN where they are unknown."""
    if (code == NUMERIC_CODE).all():
        return X
    outputs = np.take(X, input_column, axis=1)
    is_indicator = code != NUMERIC_CODE
    values, indicator_codes = outputs[:, is_indicator], code[is_indicator]
    is_missing = np.isnan(values)
    indicators = np.where(indicator_codes == MISSING_CODE, is_missing, values == indicator_codes)
    # A missing value has no indicator in a column that had none in training.
    has_missing_indicator = np.isin(input_column[is_indicator], input_column[code == MISSING_CODE])
    outputs[:, is_indicator] = np.where(is_missing & ~has_missing_indicator, np.nan, indicators)
    for column in np.flatnonzero(np.bincount(input_column[code >= 0]) == MAX_INDICATORS):
        output_indices = np.flatnonzero((input_column == column) & (code >= 0))
        categories = X[:, column]
        rows = np.flatnonzero((categories >= 0) & ~np.isin(categories, code[output_indices]))
        hashed_indices = output_indices[_hash_categories(categories[rows])]
        outputs[rows[:, None], hashed_indices] = HASH_BLOCK_COUNT**-0.5
    return outputs


def _hash_categories(categories: FloatArray) -> IntArray:
    """Return, for each category code, one index per hash block. The hash is SplitMix64."""
    hashes = (categories.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(multiplier)
    blocks = np.arange(HASH_BLOCK_COUNT)
    digits = hashes[:, None] // (HASH_BLOCK_SIZE**blocks).astype(np.uint64) % HASH_BLOCK_SIZE
    return HASH_BLOCK_SIZE * blocks + digits.astype(int)
