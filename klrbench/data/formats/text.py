"""Decompression, decoding and chunking for the text format readers."""

import bz2
import gzip
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
# The format, the delimiter and the header are detected from this many lines.
HEAD_LINE_COUNT = 50
CHUNK_CELL_COUNT = 500_000


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a compression suffix."""
    return (Path(path.stem) if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def get_codec_name(dialect: Dialect) -> str:
    """Return the codec for `dialect.encoding`: utf-8-sig for UTF-8, to skip a byte-order mark."""
    # With any name other than utf-8, Arrow decodes with Python's codec.
    return "utf-8-sig" if dialect.encoding == "utf-8" else dialect.encoding


def open_file(path: Path, dialect: Dialect | None = None) -> IO[Any]:
    """Open and decompress `path`, in text mode, or in binary mode if `dialect` is None."""
    opener = DECOMPRESSORS.get(path.suffix.lower(), open)
    return opener(path, "rt", encoding=get_codec_name(dialect)) if dialect else opener(path, "rb")


def read_head_lines(path: Path, dialect: Dialect) -> list[str]:
    """Return the first `HEAD_LINE_COUNT` lines of `path`."""
    with open_file(path, dialect) as file:
        return list(islice(file, HEAD_LINE_COUNT))


def make_row_width_error(row_number: int, cell_count: int, column_count: int) -> InputError:
    """Return the `InputError` for a row whose `cell_count` differs from `column_count`."""
    return InputError(f"row {row_number} has {cell_count} cells, expected {column_count}")


def iter_text_chunks(
    rows: Iterable[tuple[int, list[str]]], names: list[str], dialect: Dialect
) -> Iterator[RawTable]:
    """Collect `rows`, each a row number and its cells, into chunks of string columns."""
    remaining_rows = iter(rows)
    while chunk := list(islice(remaining_rows, max(100, CHUNK_CELL_COUNT // len(names)))):
        for row_number, cells in chunk:
            if len(cells) != len(names):
                raise make_row_width_error(row_number, len(cells), len(names))
        row_numbers, cell_lists = zip(*chunk, strict=True)
        columns = [pa.array(values, pa.string()) for values in zip(*cell_lists, strict=True)]
        yield RawTable(pa.table(columns, names), np.array(row_numbers), dialect)
