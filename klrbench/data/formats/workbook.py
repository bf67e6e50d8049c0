"""Reader of Excel workbooks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from klrbench.data.formats.header import Header, find_header, has_known_column
from klrbench.data.formats.text import HEAD_LINE_COUNT
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError

# Captures a formula cell's column letters, its row number and its cached value.
FORMULA_PATTERN = re.compile(
    rb'<c r="([A-Z]+)(\d+)"[^>]*><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*))?'
)

Rows = list[list[Any]]
# The 0-based row and column of the top-left and the bottom-right cell.
CellRange = tuple[tuple[int, int], tuple[int, int]]


def read_workbook(path: Path, known_names: set[str], dialect: Dialect) -> Iterator[RawTable]:
    """Yield the first visible sheet with a column in `known_names`, or else the first sheet."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_path(path)
        sheets = [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=True)
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
        uncomputed_cells = _find_uncomputed_formulas(path)
    except (CalamineError, BadZipFile, KeyError) as error:
        raise InputError(f"not a readable .xlsx file: {error}") from error
    if not sheets:
        raise InputError("expected at least 1 visible worksheet in the .xlsx file, found 0")
    contents = [sheet.to_python(skip_empty_area=False) for sheet in sheets]
    heads = [[list(map(_format_cell, row)) for row in rows[:HEAD_LINE_COUNT]] for rows in contents]
    has_known = [any(has_known_column(row, known_names) for row in head) for head in heads]
    sheet_index = int(np.argmax(has_known))
    rows, header = contents[sheet_index], find_header(heads[sheet_index], known_names, dialect)
    _reject_uncomputed_formulas(uncomputed_cells, rows, header)
    header = _expand_merged_cells(rows, header, sheets[sheet_index].merged_cell_ranges or [])
    columns = [
        pa.array(values)
        if all(isinstance(value, float) for value in values)
        else pa.array([_format_cell(value, dialect.decimal) for value in values], pa.string())
        for values in zip(*rows[header.skipped_row_count :], strict=True)
    ]
    table = pa.table(columns, header.names[: len(columns)])
    # Unnamed columns are margins or a saved index.
    table = table.select([index for index, name in enumerate(table.column_names) if name])
    row_numbers = header.skipped_row_count + 1 + np.arange(len(table))
    yield RawTable(
        table, row_numbers, dialect, header.default_label, headerless_width=header.headerless_width
    )


def _format_cell(value: object, decimal: str = ".") -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return str(value)


def _expand_merged_cells(rows: Rows, header: Header, merged_ranges: list[CellRange]) -> Header:
    """Copy the value of each merged range below `header` to all its cells, in place.

    Return the header, extended to the last row of its vertically merged cells.
    """
    header_index, names = header.skipped_row_count - 1, header.names
    last_index = max(
        [header_index, *(end[0] for start, end in merged_ranges if start[0] == header_index)]
    )
    # In a header of several rows, the lowest non-empty cell names the column.
    for row in rows[header_index + 1 : last_index + 1]:
        names = [_format_cell(cell).strip() or name for cell, name in zip(row, names, strict=True)]
    for (top, left), (bottom, right) in merged_ranges:
        # A range as wide as the table is a section title or a footnote.
        is_title = right - left + 1 >= max(2, sum(map(bool, names)))
        if last_index < top < len(rows) and left < len(names) and not is_title:
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
    return header._replace(names=names, skipped_row_count=last_index + 1)


def _find_uncomputed_formulas(path: Path) -> list[tuple[str, int]]:
    """Return the column letters and row numbers of the formulas, if none has a cached value.

    Libraries that write formulas without evaluating them cache either no value or 0.
    """
    with ZipFile(path) as archive:
        needs_recalculation = b"fullCalcOnLoad" in archive.read("xl/workbook.xml")
        placeholders = {b"", b"0"} if needs_recalculation else {b""}
        formulas = [
            match
            for name in archive.namelist()
            if name.startswith("xl/worksheets/sheet")
            for match in FORMULA_PATTERN.findall(archive.read(name))
        ]
    if any(value not in placeholders for *_, value in formulas):
        return []
    return [(letters.decode(), int(row_number)) for letters, row_number, _ in formulas]


def _reject_uncomputed_formulas(cells: list[tuple[str, int]], rows: Rows, header: Header) -> None:
    """Raise `InputError` if one of the uncomputed `cells` is inside the table."""
    for letters, row_number in cells:
        digits = (ord(letter) - ord("@") for letter in reversed(letters))
        index = sum(digit * 26**power for power, digit in enumerate(digits)) - 1
        is_named = index < len(header.names) and header.names[index]
        is_in_table = is_named and header.skipped_row_count < row_number <= len(rows)
        if is_in_table and rows[row_number - 1][index] in ("", 0):
            raise InputError(
                f"cell {letters}{row_number} has a formula with no cached value; recalculate and "
                "save the workbook in a spreadsheet application"
            )
