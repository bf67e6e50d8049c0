"""Reader of text delimited by commas, semicolons, tabs, vertical bars or spaces."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from klrbench.data.columns import fold_case
from klrbench.data.formats.header import Header, find_header
from klrbench.data.formats.text import (
    HEAD_LINE_COUNT,
    get_codec_name,
    iter_text_chunks,
    make_row_width_error,
    open_file,
    read_head_lines,
)
from klrbench.data.raw_table import Dialect, RawTable

CHUNK_BYTES = 2**23
# In order of preference: a comma is the most likely to occur inside values.
DELIMITERS = "\t;|,"
# As a delimiter, this matches one or more consecutive spaces.
SPACE = " "


def read_delimited(path: Path, known_names: set[str], dialect: Dialect) -> Iterator[RawTable]:
    """Yield the rows of `path` in chunks of string columns."""
    head_lines = read_head_lines(path, dialect)
    delimiter = dialect.delimiter or _detect_delimiter(head_lines, known_names, dialect)
    head_records = list(_parse_records(head_lines, delimiter))
    header = find_header([cells for _, cells in head_records], known_names, dialect)
    # A quoted line break makes a record span several lines.
    end_line_numbers = [0, *(line_number for line_number, _ in head_records)]
    skipped_line_count = end_line_numbers[header.skipped_row_count]
    if len(head_lines) == skipped_line_count < HEAD_LINE_COUNT:
        return
    if delimiter == SPACE:
        chunks = _read_space_separated(path, header.names, skipped_line_count, dialect)
    else:
        chunks = _read_with_arrow(path, header, skipped_line_count, delimiter, dialect)
    for chunk in chunks:
        yield replace(
            chunk, default_label=header.default_label, headerless_width=header.headerless_width
        )


def _parse_records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Parse `lines` as CSV, and yield each record's last line number and its fields."""
    if delimiter == SPACE:
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def _detect_delimiter(head_lines: list[str], known_names: set[str], dialect: Dialect) -> str:
    """Return the delimiter that splits the most records into the same number of cells.

    `csv.Sniffer` is not used, because it fails on title lines and on ragged rows.
    """

    def compute_width_consistency(delimiter: str) -> float:
        try:
            widths = [len(cells) for _, cells in _parse_records(lines, delimiter)]
        except csv.Error:  # a long line is over the field size limit if it is not split
            return 0
        counts = Counter(width for width in widths if width > 1)
        return max(counts.values(), default=0) / max(1, len(widths))

    lines = [line for line in head_lines if line.strip()]
    delimiter = max(DELIMITERS, key=compute_width_consistency)
    consistency = compute_width_consistency(delimiter)
    is_single_column = bool(lines) and fold_case(lines[0]) in known_names
    if is_single_column or (consistency > 0.5 and delimiter != dialect.decimal):
        return delimiter
    # Spaces are common inside values, so they delimit only if nothing else does.
    space_consistency = compute_width_consistency(SPACE)
    return SPACE if space_consistency > 0.5 and space_consistency >= consistency else delimiter


def _read_space_separated(
    path: Path, names: list[str], skipped_line_count: int, dialect: Dialect
) -> Iterator[RawTable]:
    """Read `path` with the `csv` module, because Arrow cannot collapse consecutive spaces."""
    with open_file(path, dialect) as file:
        rows = (
            (line_number, cells)
            for line_number, cells in _parse_records(file, SPACE)
            if line_number > skipped_line_count and cells
        )
        yield from iter_text_chunks(rows, names, dialect)


def _read_with_arrow(
    path: Path, header: Header, skipped_line_count: int, delimiter: str, dialect: Dialect
) -> Iterator[RawTable]:
    names, ragged_rows, first_row_number = header.names, [], header.skipped_row_count + 1

    def record_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(delimiter + " \t"):
            ragged_rows.append(row)
        return "skip"

    unique_names = [str(index) for index in range(len(names))]
    with open_file(path) as file:
        batches = pyarrow.csv.open_csv(
            file,
            # Arrow reports row numbers only when it reads on one thread.
            pyarrow.csv.ReadOptions(
                block_size=CHUNK_BYTES,
                use_threads=False,
                skip_rows=skipped_line_count,
                column_names=unique_names,
                encoding=get_codec_name(dialect),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=record_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(unique_names, pa.string())),
        )
        for batch in batches:
            if ragged_rows:
                break
            table = pa.Table.from_batches([batch]).rename_columns(names)
            yield RawTable(table, first_row_number + np.arange(len(table)), dialect)
            first_row_number += len(table)
    if ragged_rows:
        raise make_row_width_error(ragged_rows[0].number, ragged_rows[0].actual_columns, len(names))
