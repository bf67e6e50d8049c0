"""Detection of the header among the first rows of a table."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from klrbench.data.columns import MISSING_MARKERS, NUMBER_PATTERN, fold_case
from klrbench.data.raw_table import Dialect, make_numbered_names
from klrbench.errors import InputError

Row = list[str]


class Header(NamedTuple):
    """The column names, and the number of rows that precede the data.

    `headerless_width` is set if the table has no header. It excludes an empty last column, which
    results from a trailing delimiter on every line.
    """

    names: list[str]
    skipped_row_count: int
    headerless_width: int | None = None

    @property
    def default_label(self) -> str | None:
        """The name of the last column, if the table has no header."""
        return str(self.headerless_width) if self.headerless_width else None


def has_known_column(cells: Row, known_names: set[str]) -> bool:
    """Return whether the row `cells` has several values, and one is among `known_names`."""
    values = [fold_case(cell) for cell in cells if cell.strip()]
    return len(values) > 1 and not known_names.isdisjoint(values)


def find_header(head_rows: Sequence[Row], known_names: set[str], dialect: Dialect) -> Header:
    """Return the header: the first of `head_rows` matching `known_names`, or the widest row."""
    rows = {number: [cell.strip() for cell in cells] for number, cells in enumerate(head_rows, 1)}
    rows = {number: cells for number, cells in rows.items() if any(cells)}
    if not rows:
        raise InputError("expected a header or a data row, but the file is empty")
    if dialect.header is False:
        width = len(rows[min(rows)])
        has_last_column = any(cells[-1] for cells in rows.values())
        return Header(make_numbered_names(width), min(rows) - 1, width - (not has_last_column))
    # A saved index has no name, so the first cell does not count.
    widest = max(rows, key=lambda number: sum(map(bool, rows[number][1:])))
    header_number = next((n for n in rows if has_known_column(rows[n], known_names)), widest)
    if dialect.header is None and _is_data_row(header_number, rows, known_names):
        setting = "--no-header" if dialect.interface == "command" else "dataset.header: false"
        raise InputError(
            f"no header detected: row {header_number} contains data values; set {setting}. Columns "
            "are then numbered from 1, and the last column is the label unless "
            f"{dialect.format_setting_name('label')} is set"
        )
    data_rows = [cells for number, cells in rows.items() if number > header_number]
    return Header(_pad_header_names(rows[header_number], data_rows), header_number)


def _pad_header_names(names: Row, data_rows: list[Row]) -> Row:
    """Pad `names` with "" if all `data_rows` have one cell more than `names`.

    The extra cell is either empty and last, or a unique row name, as R's write.table writes it.
    """
    if not data_rows or any(len(cells) != len(names) + 1 for cells in data_rows):
        return names
    if not any(cells[-1] for cells in data_rows):
        return [*names, ""]
    first_cells = {cells[0] for cells in data_rows}
    has_decimals = any(re.fullmatch(r"[+-]?\d*[.,]\d+", cell) for cell in first_cells)
    return ["", *names] if len(first_cells) == len(data_rows) and not has_decimals else names


def _compute_numeric_mask(cells: Row) -> list[bool]:
    return [bool(re.match(NUMBER_PATTERN, cell.replace(",", "."))) for cell in cells]


def _is_data_row(row_number: int, rows: dict[int, Row], known_names: set[str]) -> bool:
    """Return whether the header candidate `rows[row_number]` is detected as a data row."""
    cells = rows[row_number]
    values = [cell for cell in cells if cell]
    # pandas names the columns of a matrix 0, 1, 2, ...
    is_range = values in (make_numbered_names(len(values), first) for first in (0, 1))
    has_all_known_names = len(known_names) > 1 and known_names <= set(map(fold_case, cells))
    if (row_number == min(rows) and is_range) or has_all_known_names:
        return False
    number_mask = _compute_numeric_mask(cells)
    earlier_rows = (row for number, row in rows.items() if number < row_number)
    if any(number_mask) and any(_compute_numeric_mask(row) == number_mask for row in earlier_rows):
        return True
    # Concatenated files repeat their whole header, which is no evidence of data.
    later_rows = [
        row
        for number, row in rows.items()
        if number > row_number and len(row) == len(cells) and row != cells
    ]
    recurs = [any(row[index] == cell for row in later_rows) for index, cell in enumerate(cells)]
    recurring_names = {fold_case(cell) for index, cell in enumerate(cells) if recurs[index]}
    if any(number_mask) and recurring_names & known_names:
        return True
    return all(
        number_mask[index] or recurs[index] or cell.lower() in MISSING_MARKERS
        for index, cell in enumerate(cells)
    )
