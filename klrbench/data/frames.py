"""Conversion of pandas, polars and Arrow frames to `RawTable` for type inference."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from klrbench.data.inference.numbers import is_numeric_list
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError

PYTHON_DIALECT = Dialect(interface="python")


def is_frame(X: Any) -> bool:
    """Return whether `X` is a data frame of a library that narwhals supports."""
    return nw.dependencies.is_into_dataframe(X)


def convert_frame_to_table(X: Any) -> RawTable:
    """Return the data frame `X` as a `RawTable`."""
    try:
        frame = nw.from_native(X, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"the column names of X must be unique: {error}") from error
    columns = [_convert_series(series) for series in frame.iter_columns()]
    return _make_table(columns, [str(name) for name in frame.columns])


def convert_array_to_table(X: Any, names: Sequence[str]) -> RawTable:
    """Return the 2-D array `X`, of any dtype, as a `RawTable` with the column `names`."""
    convert_column = pa.array if X.dtype.kind == "f" else _convert_to_text
    return _make_table([convert_column(column) for column in X.T], names)


def _make_table(columns: Sequence[Any], names: Sequence[str]) -> RawTable:
    table = pa.table(columns, list(names))
    if not table.num_rows:
        raise InputError(f"X must have at least 1 row and 1 column, got shape {table.shape}")
    return RawTable(table, np.arange(table.num_rows), PYTHON_DIALECT)


def _convert_series(series: Any) -> Any:
    try:
        values = series.to_arrow()
        if not is_numeric_list(values):
            # Type inference needs values that Arrow can cast to text.
            values[:1].cast(pa.large_string())
    except (pa.ArrowException, TypeError):
        # Mixed objects, intervals and sparse columns.
        return _convert_to_text(series.to_list())
    # Arrow would cast the storage of an extension type, such as the bytes of a UUID.
    is_extension = isinstance(values.type, pa.BaseExtensionType)
    return _convert_to_text(series.to_list()) if is_extension else values


def _convert_to_text(values: Sequence[Any]) -> Any:
    return pa.array(
        ["" if str(value) in ("<NA>", "NaT", "None", "nan") else str(value) for value in values]
    )


def select_columns(X: Any, names: Sequence[str]) -> Any:
    """Return the columns `names` of the data frame `X`, in that order."""
    raw_table, frame = convert_frame_to_table(X[:1]), nw.from_native(X, eager_only=True)
    return frame[:, [raw_table.find_columns(name)[0] for name in names]].to_native()


def replace_columns_with_constants(X: Any, names: Sequence[str], reference_X: Any) -> Any:
    """Return `X` with each column in `names` set to a constant from `reference_X`.

    `reference_X` has the type and the columns of `X`. For an array, `names` are column indices.
    """
    if not is_frame(X):
        X, reference_array = np.array(X), np.asarray(reference_X)
        for index in map(int, names):
            X[:, index] = np.sort(reference_array[:, index])[0]
        return X
    frame, reference_frame = (nw.from_native(table, eager_only=True) for table in (X, reference_X))
    columns = [
        reference_frame[name] for name in reference_frame.columns if str(name).strip() in names
    ]
    # Indexing preserves the column's dtype: categories, nullability and time zone.
    constants = [column.drop_nulls()[[0] * len(frame)] for column in columns]
    return frame.with_columns(constants).to_native()
