"""Conversion of data frames and arrays to feature matrices, with the type inference for files."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.data.columns import read_groups
from klrbench.data.frames import convert_array_to_table, convert_frame_to_table, is_frame
from klrbench.data.inference.features import format_unseen_warnings, infer_features, read_features
from klrbench.data.raw_table import RawTable
from klrbench.data.schema import Schema
from klrbench.errors import InputError
from klrbench.estimators.validation import convert_tensor


@contextmanager
def convert_input_errors() -> Iterator[None]:
    """Re-raise `InputError` as `ValueError`, following scikit-learn's convention."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from error


@dataclass(frozen=True)
class TableReader:
    """Reads the training columns `names`, by name from data frames and by index from arrays."""

    schema: Schema
    names: Sequence[str]
    was_frame: bool

    def read_features(self, X: Any) -> FloatArray:
        with convert_input_errors():
            if is_frame(X) and self.was_frame:
                table = convert_frame_to_table(X)
            else:
                has_text = any(column.categories or column.is_date for column in self.schema)
                allow_text = self.was_frame and (has_text or len(self.schema) < len(self.names))
                table = _convert_array(X, self.names, allow_text)
            features, unseen = read_features(table, self.schema)
        for message in format_unseen_warnings(unseen, len(features)):
            warnings.warn(message, stacklevel=4)
        return features


def read_training_table(
    X: Any, protected_columns: Sequence[Any], include_all_columns: bool
) -> tuple[TableReader, FloatArray, list[int]]:
    """Infer the schema of `X`. Return its reader, feature matrix and protected column indices."""
    with convert_input_errors():
        table = convert_frame_to_table(X) if is_frame(X) else _convert_array(X)
        kept = {table.find_column(str(name), "keep") for name in protected_columns}
        features = infer_features(
            table, included_indices=range(len(table.names)) if include_all_columns else kept
        )
    for message in features.warnings:
        warnings.warn(message, stacklevel=4)
    kept_names = {table.names[index] for index in kept}
    indices = [index for index, column in enumerate(features.schema) if column.name in kept_names]
    return TableReader(features.schema, table.names, is_frame(X)), features.X, indices


def _convert_array(X: Any, names: Sequence[str] = (), allow_text: bool = False) -> RawTable:
    dtype = None if allow_text else np.float64
    matrix = check_array(X, dtype=dtype, ensure_all_finite=False if allow_text else "allow-nan")
    if names and matrix.shape[1] != len(names):
        raise ValueError(
            f"X has {matrix.shape[1]} features, but LabelShiftClassifier is expecting {len(names)} "
            "features as input."
        )
    return convert_array_to_table(matrix, names or [*map(str, range(matrix.shape[1]))])


def encode_groups(groups: Any, row_count: int | None) -> IntArray | None:
    """Return an integer id for each value of `groups`. A missing value is a group of its own."""
    if groups is None:
        return None
    values = np.asarray(convert_tensor(groups))
    if values.ndim != 1 or row_count not in (None, len(values)):
        raise ValueError(f"groups has the shape {values.shape}, but X has {row_count} rows")
    return read_groups(convert_array_to_table(values[:, None], ["groups"]).table.column(0))
