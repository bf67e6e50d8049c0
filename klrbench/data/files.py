"""Reading of a table file in any supported format. The format readers are in `formats/`."""

import csv
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klrbench.compute.arrays import IntArray
from klrbench.data.columns import cast_to_text, fold_case
from klrbench.data.formats.arff import is_arff, read_arff
from klrbench.data.formats.arrays import read_arrays
from klrbench.data.formats.delimited import read_delimited
from klrbench.data.formats.libsvm import is_libsvm, read_libsvm
from klrbench.data.formats.parquet import read_parquet, read_parquet_directory
from klrbench.data.formats.text import get_format_suffix, read_head_lines
from klrbench.data.formats.workbook import read_workbook
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError

# The suffixes that are tried, in order, when a dataset is looked up by name.
DATASET_SUFFIXES = (
    *(".parquet", ".csv", ".csv.gz", ".tsv", ".tsv.gz"),
    *(".arff", ".arff.gz", ".xlsx", ".npz", ".mat"),
)
READERS = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".xlsx": read_workbook,
    ".npy": read_arrays,
    ".npz": read_arrays,
    ".mat": read_arrays,
    ".arff": read_arff,
    ".csv": read_delimited,
    ".tsv": read_delimited,
}
# Text files whose format is detected from their content.
GENERIC_SUFFIXES = (
    *("", ".txt", ".dat", ".data", ".train", ".test", ".trn", ".tst", ".tra", ".tes", ".tr", ".t"),
    *(".val", ".scale", ".libsvm", ".svm", ".svmlight"),
)


def read_table(path: Path, known_names: Collection[str], dialect: Dialect) -> RawTable:
    """Read the table at `path` into memory. The header row is located by `known_names`."""
    return concatenate_chunks(read_chunks(path, known_names, dialect))


def concatenate_chunks(chunks: Iterable[RawTable]) -> RawTable:
    """Concatenate the `chunks` of one file into a single table."""
    chunks = list(chunks)
    table = pa.concat_tables(chunk.table for chunk in chunks)
    row_numbers = np.concatenate([chunk.row_numbers for chunk in chunks])
    return replace(chunks[0], table=table, row_numbers=row_numbers)


def read_chunks(path: Path, known_names: Collection[str], dialect: Dialect) -> Iterator[RawTable]:
    """Yield the non-blank rows at `path` in chunks. CSV, ARFF and Parquet files are streamed."""
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"no such file or directory in {path.resolve().parent}")
    has_rows = False
    for chunk in _dispatch_reader(path, set(map(fold_case, known_names)), dialect):
        if len(indices := _find_nonblank_rows(chunk.table)):
            has_rows = True
            yield chunk.select_rows(indices)
    if not has_rows:
        raise InputError("expected at least 1 data row, but the table has no rows")


def _dispatch_reader(path: Path, known_names: set[str], dialect: Dialect) -> Iterator[RawTable]:
    """Run the reader of the file's format, and convert its parse errors to `InputError`."""
    suffix = get_format_suffix(path)
    try:
        if path.is_dir():
            yield from read_parquet_directory(path, dialect)
        elif suffix in READERS:
            yield from READERS[suffix](path, known_names, dialect)
        elif suffix not in GENERIC_SUFFIXES:
            suffixes = ", ".join([*READERS, ".txt"])
            raise InputError(f"unsupported file type {suffix}; save the table as one of {suffixes}")
        elif is_arff(head_lines := read_head_lines(path, dialect)):
            yield from read_arff(path, known_names, dialect)
        elif is_libsvm(head_lines) and not dialect.delimiter:
            yield from read_libsvm(path, known_names, dialect)
        else:
            yield from read_delimited(path, known_names, dialect)
    except UnicodeError as error:
        hint = f"set {dialect.format_setting_name('encoding')}, for example to cp1252 or utf-16"
        raise InputError(f"cannot decode the file as {dialect.encoding}; {hint}") from error
    except (pa.ArrowException, OSError, EOFError, zlib.error, csv.Error) as error:
        file_type = "directory of Parquet files" if path.is_dir() else f"{suffix or 'text'} file"
        raise InputError(f"not a readable {file_type}: {error}") from error


def _find_nonblank_rows(table: pa.Table) -> IntArray:
    """Return the indices of the rows of `table` that have at least one non-blank value."""
    blank_indices = np.arange(table.num_rows)
    for column in table.columns:
        if len(blank_indices):
            values = column.take(blank_indices)
            is_nested = pa.types.is_nested(column.type)
            is_blank = pc.is_null(values) if is_nested else pc.equal(cast_to_text(values), "")
            blank_indices = blank_indices[is_blank.to_numpy()]
    return np.delete(np.arange(table.num_rows), blank_indices)
