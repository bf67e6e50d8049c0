"""Validation of the output paths of `predict`, and chunked writing of CSV and Parquet tables."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from klrbench.errors import InputError
from klrbench.io.atomic import check_replaceable, open_atomic
from klrbench.io.spreadsheet import format_csv, is_formula

logger = logging.getLogger(__name__)

PARQUET_SUFFIXES = (".parquet", ".pq")
# CSV content in a file with one of these suffixes would be parsed as another format.
UNSUPPORTED_SUFFIXES = {
    ".arff",
    ".bz2",
    ".gz",
    ".klr",
    ".mat",
    ".npz",
    ".ods",
    ".tsv",
    ".xls",
    ".xlsx",
}
# The header line of every CSV file that `predict` writes contains one of these.
OUTPUT_HEADER_MARKERS = (b",probability_", b',"probability_', b"class,share,low,high")


def check_output_paths(output_paths: Sequence[Path], input_paths: Sequence[Path]) -> None:
    """Raise `InputError` if writing to `output_paths` would overwrite anything but an output table.

    The output paths must also differ from each other and from `input_paths`.
    """
    for index, path in enumerate(output_paths):
        if path.is_dir():
            raise InputError(f"output path {path} is a directory; expected a file path")
        for role, other_paths in (("input", input_paths), ("output", output_paths[:index])):
            for other_path in other_paths:
                if _is_same_file(path, other_path):
                    raise InputError(
                        f"output path {path} is the same file as the {role} {other_path}; "
                        "choose a different path"
                    )
        check_replaceable(path)
        resolved_suffix = path.resolve().suffix.lower()
        if unsupported := UNSUPPORTED_SUFFIXES & {resolved_suffix, path.suffix.lower()}:
            raise InputError(
                f"output path {path} has the unsupported extension {min(unsupported)}; "
                "expected .csv or .parquet"
            )
        is_same_format = resolved_suffix in (PARQUET_SUFFIXES if _is_parquet(path) else (".csv",))
        if path.exists() and not is_same_format and not _is_empty_or_previous_output(path):
            raise InputError(
                f"output path {path} is an existing file of a different type and is not "
                "overwritten; choose a different path, ending in .csv or .parquet"
            )


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _is_empty_or_previous_output(path: Path) -> bool:
    with path.open("rb") as file:
        first_line = file.readline(10_000)
    return not first_line or any(marker in first_line for marker in OUTPUT_HEADER_MARKERS)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES


def write_table(path: Path, chunks: Iterable[pa.Table]) -> None:
    """Write `chunks`, which share one schema, to `path` atomically, as Parquet or CSV by suffix."""
    with open_atomic(path) as file:
        if _is_parquet(path):
            _write_parquet(file, chunks)
        elif escaped_count := _write_csv(file, chunks):
            logger.info(
                f"{path}: {escaped_count} cells would be evaluated as spreadsheet formulas, so "
                "they are prefixed with an apostrophe. A .parquet file keeps the text unchanged"
            )


def _write_parquet(file: BinaryIO, chunks: Iterable[pa.Table]) -> None:
    import pyarrow.parquet

    remaining_chunks = iter(chunks)
    first_chunk = next(remaining_chunks)
    with pyarrow.parquet.ParquetWriter(file, first_chunk.schema) as writer:
        for chunk in itertools.chain([first_chunk], remaining_chunks):
            writer.write_table(chunk)


def _write_csv(file: BinaryIO, chunks: Iterable[pa.Table]) -> int:
    """Write `chunks` as CSV, and return the number of cells that were escaped as formulas."""
    escaped_count = 0
    for index, chunk in enumerate(chunks):
        if index == 0:
            file.write(format_csv([chunk.column_names]).encode())
            escaped_count += sum(map(is_formula, chunk.column_names))
        columns = [column.to_pylist() for column in chunk.columns]
        file.write(format_csv(zip(*columns, strict=True)).encode())
        escaped_count += sum(
            sum(map(is_formula, values)) for values in columns if isinstance(values[0], str)
        )
    return escaped_count
