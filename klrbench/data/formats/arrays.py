"""Reader of NumPy's .npy and .npz files and of MATLAB's .mat files."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from klrbench.data.raw_table import Dialect, RawTable, make_numbered_names
from klrbench.errors import InputError, format_list

FEATURE_ARRAY_NAMES = ("x", "data", "fea", "features", "embeddings", "logits", "probabilities")
LABEL_ARRAY_NAMES = ("y", "target", "gnd", "labels", "label", "class")
CANDIDATE_ARRAY_NAME = "partial_target"
MAX_COLUMN_COUNT, MAX_CELL_COUNT = 100_000, 1_000_000_000


def check_matrix_size(shape: tuple[int, ...]) -> None:
    """Raise `InputError` if a dense matrix of `shape` exceeds the column or cell limit."""
    if shape[1] > MAX_COLUMN_COUNT or math.prod(shape) > MAX_CELL_COUNT:
        raise InputError(
            f"matrix shape {shape} exceeds the limit of {MAX_COLUMN_COUNT} columns or "
            f"{MAX_CELL_COUNT} cells"
        )


def convert_matrix_to_table(
    X: Any, labels: Any, label_name: str, dialect: Dialect, first_number: int = 1
) -> RawTable:
    """Return `X` with columns numbered from `first_number`, followed by `labels` unless None."""
    columns = list(np.ascontiguousarray(X.T, float))
    names, row_numbers = make_numbered_names(X.shape[1], first_number), 1 + np.arange(len(X))
    if labels is None:
        return RawTable(pa.table(columns, names), row_numbers, dialect)
    table = pa.table([*columns, labels], [*names, label_name])
    return RawTable(table, row_numbers, dialect, default_label=label_name)


def read_arrays(path: Path, known_names: set[str], dialect: Dialect) -> Iterator[RawTable]:
    """Yield the feature array of `path` as a table, with the label array if there is one."""
    arrays = load_arrays(path)
    feature_name = _find_array_name(arrays, FEATURE_ARRAY_NAMES)
    requested_names = sorted(known_names - set(FEATURE_ARRAY_NAMES))
    label_name = _find_array_name(arrays, [*requested_names, *LABEL_ARRAY_NAMES])
    if feature_name is None:
        raise InputError(f"expected an array named X, got the arrays {format_list([*arrays])}")
    X, labels = _convert_to_dense(arrays[feature_name]), None
    if X.ndim == 1:
        X = X[:, None]
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise InputError(
            f"{feature_name} must be a numeric matrix, but has dtype {X.dtype} and shape {X.shape}"
        )
    if label_name:
        first_class = int(path.suffix.lower() == ".mat")
        labels = convert_labels(arrays[label_name], label_name, X.shape, first_class)
        X = X if len(X) == len(labels) else X.T
    check_matrix_size(X.shape)
    yield convert_matrix_to_table(X, labels, str(label_name), dialect)


def read_embedded_candidates(path: Path, row_count: int, dialect: Dialect) -> RawTable | None:
    """Return the candidate matrix of a partial-label .mat file, or None for any other file."""
    if path.suffix.lower() != ".mat":
        return None
    if (array := load_arrays(path, [CANDIDATE_ARRAY_NAME]).get(CANDIDATE_ARRAY_NAME)) is None:
        return None
    matrix = np.atleast_2d(_convert_to_dense(array))
    matrix = matrix.T if matrix.shape[1] == row_count else matrix
    return convert_matrix_to_table(matrix, None, "", dialect)


def load_arrays(path: Path, matlab_names: list[str] | None = None) -> dict[str, Any]:
    """Return the arrays of `path` by name, without unpickling. A .npy file's array is named X."""
    try:
        if path.suffix.lower() == ".mat":
            from scipy.io import loadmat

            variables = loadmat(path, variable_names=matlab_names, squeeze_me=True, spmatrix=False)
            return {name: array for name, array in variables.items() if not name.startswith("__")}
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            return {"X": content} if isinstance(content, np.ndarray) else dict(content)
    except NotImplementedError as error:
        raise InputError("MAT-file version 7.3 is not supported; save it with -v7") from error
    except MemoryError:
        raise
    except Exception as error:  # a corrupt file can raise any parser's exception
        cause = "pickled Python objects or corrupt data" if "pickle" in str(error) else error
        raise InputError(f"not a readable {path.suffix} file: {cause}") from error


def _find_array_name(arrays: dict[str, Any], preferred_names: Sequence[str]) -> str | None:
    """Return the key of `arrays` that matches the earliest of `preferred_names`, ignoring case."""
    names = (
        name for preferred in preferred_names for name in arrays if name.casefold() == preferred
    )
    return next(names, None)


def _convert_to_dense(array: Any) -> Any:
    if not hasattr(array, "toarray"):
        return np.asarray(array)
    check_matrix_size(tuple(sorted(array.shape, reverse=True)))
    return array.toarray()


def convert_labels(array: Any, name: str, shape: tuple[int, ...], first_class: int = 0) -> Any:
    """Convert the vector or one-hot matrix `array` to one label per row.

    The row count must be in `shape`; MATLAB files often store the transposed matrices. One-hot
    classes are numbered from `first_class`.
    """
    array = np.squeeze(_convert_to_dense(array))
    if array.ndim == 2 and array.dtype.kind in "biuf" and np.isin(array, (0, 1)).all():
        for matrix in (array, array.T):
            if len(matrix) in shape and (matrix.sum(axis=1) == 1).all():
                return first_class + matrix.argmax(axis=1)
    if array.ndim != 1 or len(array) not in shape:
        raise InputError(
            f"{name} has shape {array.shape}; expected one label per row of data of shape {shape}"
        )
    if array.dtype.kind in "biuf":
        return array.astype(float if array.dtype.kind == "f" else np.int64)
    return np.char.decode(array) if array.dtype.kind == "S" else array.astype(str)
