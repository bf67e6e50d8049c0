"""Parsing of numeric columns: plain numbers, amounts, percentages, clock times and lists."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klrbench.compute.arrays import FloatArray
from klrbench.data.columns import NUMBER_PATTERN, cast_to_nullable_text
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError

MAX_ABSOLUTE_VALUE = 1e100
CLOCK_UNIT = "clock"
CLOCK_PATTERN = (
    r"(?i)^(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?:(?P<period>[ap])\.?m\.?)?$"
)
UNIT_PATTERN = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|%"
# These match after `_normalize_separators`, which makes "," the thousands separator.
GROUPED_PATTERN = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
# A second separator implies that the first one is not a decimal separator.
UNAMBIGUOUSLY_GROUPED_PATTERN = r"^[+-]?[1-9]\d{0,2},\d{3}((,\d{3})+(\.\d*)?|\.\d*)$"
# Without exactly three digits after it, a separator can only be a decimal separator.
UNAMBIGUOUS_DECIMAL_PATTERN = r"^[+-]?[\d,]+\.(\d\d?|\d{4,})$"
EVIDENCE_ROW_COUNT = 1000


def try_cast_numbers(column: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray | None:
    """Cast `column` to float64 in one Arrow call. Return None if the cast fails."""
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    if is_text and dialect.decimal == ",":
        return None
    try:
        return column.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        return None


def infer_unit(raw_table: RawTable, index: int) -> str | None:
    """Return the `Column.unit` if all values of column `index` share one number format.

    Otherwise return None. The comma in "1,200" is ambiguous. It is parsed as a thousands separator
    only if a value has a second separator, the unit is $ or £, or the table has a decimal value.
    """
    dialect = raw_table.dialect
    values = pc.unique(pc.drop_null(cast_to_nullable_text(raw_table.table.column(index))))
    if not len(values):
        return None
    if _has_only_matches(values, CLOCK_PATTERN):
        # A mixture such as 59:30 and 1:02:03 has no single scale.
        return CLOCK_UNIT if len(pc.unique(pc.count_substring(values, ":"))) == 1 else None
    match = re.search(UNIT_PATTERN, values[0].as_py())
    unit = match[0] if match else ""
    if unit and not _has_only_matches(values, re.escape(unit)):
        return None
    numbers = _strip_unit(values, unit, dialect)
    if not _has_only_matches(numbers, f"{NUMBER_PATTERN}|{GROUPED_PATTERN}"):
        return None
    if not _has_any_match(numbers, ","):
        return unit or None
    head_columns = raw_table.table.slice(0, EVIDENCE_ROW_COUNT).columns
    is_unambiguous = (
        _has_any_match(numbers, UNAMBIGUOUSLY_GROUPED_PATTERN)
        or (unit in ("$", "£") and dialect.decimal == ".")
        or any(
            _has_any_match(_normalize_separators(column, dialect), UNAMBIGUOUS_DECIMAL_PATTERN)
            for column in head_columns
            if pa.types.is_string(column.type)
        )
    )
    return unit if is_unambiguous else None


def read_numbers(
    raw_table: RawTable,
    index: int,
    unit: str | None = None,
    cast_numbers: pa.ChunkedArray | None = None,
) -> FloatArray:
    """Return column `index` as numbers in `unit`, with NaN for missing values.

    Clock times are converted to hours, and percentages to fractions. `cast_numbers` is the result
    of `try_cast_numbers`, if the caller has it.
    """
    column = raw_table.table.column(index)
    if unit == CLOCK_UNIT:
        text = cast_to_nullable_text(column)
        _check_value_pattern(raw_table, index, text, CLOCK_PATTERN, "a clock time such as 17:30")
        return parse_clock_hours(text)
    # A workbook stores a percentage as a fraction. In text, 5 could mean 5% or 500%.
    if unit == "%" and not pa.types.is_floating(column.type):
        text = cast_to_nullable_text(column)
        _check_value_pattern(raw_table, index, text, "%", "a percentage such as 5%")
        return _convert_to_numpy(_parse_numbers(raw_table, index, unit)) / 100
    numbers = cast_numbers or try_cast_numbers(column, raw_table.dialect)
    values = _convert_to_numpy(numbers or _parse_numbers(raw_table, index, unit))
    _check_value_range(raw_table, index, values)
    return values


def is_numeric_list(column: pa.ChunkedArray) -> bool:
    """Return whether each value of `column` is a list of numbers, such as an embedding."""
    if not isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    element_type = column.type.value_type
    return bool(pa.types.is_floating(element_type) or pa.types.is_integer(element_type))


def read_numeric_lists(raw_table: RawTable, index: int, length: int | None = None) -> FloatArray:
    """Return list column `index` as a (rows, `length`) matrix, with NaN for a null list.

    `length` defaults to the length of the first list.
    """
    column = raw_table.table.column(index)
    if not is_numeric_list(column):
        name = raw_table.names[index]
        raise InputError(f"column {name!r} must contain numeric lists, got type {column.type}")
    lengths = pc.fill_null(pc.list_value_length(column), -1).to_numpy()
    is_present = lengths >= 0
    length = length or max(1, int(lengths[is_present.argmax()]))
    if (is_wrong := is_present & (lengths != length)).any():
        row_index = int(is_wrong.argmax())
        raise InputError(
            f"{raw_table.format_location(row_index, index)}: the list has {lengths[row_index]} "
            f"elements, expected {length}"
        )
    matrix = np.full((len(column), length), np.nan)
    elements = pc.list_flatten(column).cast(pa.float64(), safe=False)
    matrix[is_present] = _convert_to_numpy(elements).reshape(-1, length)
    _check_value_range(raw_table, index, np.fmax.reduce(np.abs(matrix), axis=1))
    return matrix


def parse_clock_hours(text: pa.ChunkedArray) -> FloatArray:
    """Convert clock times to hours since midnight. Values that are not clock times give NaN."""
    fields = pc.extract_regex(text, CLOCK_PATTERN)
    hour, minute, second = (get_numeric_field(fields, key) for key in ("hour", "minute", "second"))
    period = pc.fill_null(pc.utf8_lower(pc.struct_field(fields, "period")), "").to_numpy()
    hour = np.where(period == "", hour, hour % 12 + 12 * (period == "p"))
    return hour + minute / 60 + np.nan_to_num(second) / 3600


def get_numeric_field(fields: pa.ChunkedArray, key: str) -> FloatArray:
    """Return the regex group `key` of `fields` as numbers, with NaN where it did not match."""
    text = pc.struct_field(fields, key)
    return _convert_to_numpy(pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64()))


def _convert_to_numpy(numbers: pa.ChunkedArray) -> FloatArray:
    return (pc.fill_null(numbers, np.nan) if numbers.null_count else numbers).to_numpy()


def _has_only_matches(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


def _has_any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _normalize_separators(text: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray:
    """Rewrite `text` with an ASCII minus, "." for decimals and "," for thousands."""
    text = pc.replace_substring(text, "−", "-")
    if dialect.decimal == ",":
        for old, new in ((".", "\0"), (",", "."), ("\0", ",")):
            text = pc.replace_substring(text, old, new)
    # Spaces and apostrophes separate thousands in French and Swiss notation.
    return pc.replace_substring_regex(text, r"[\pZ'\x{2019}](\d{3})\b", r"\1")


def _strip_unit(text: pa.ChunkedArray, unit: str | None, dialect: Dialect) -> pa.ChunkedArray:
    """Remove `unit` from `text`, and normalize signs and separators."""
    if unit:
        # Accounting formats put negative amounts in parentheses.
        text = pc.replace_substring_regex(text, r"^([^\d(]*)\((.*)\)$", r"-\1\2")
        text = pc.replace_substring_regex(text, rf"\pZ*{re.escape(unit)}\pZ*", "")
    return _normalize_separators(text, dialect)


def _parse_numbers(raw_table: RawTable, index: int, unit: str | None) -> pa.ChunkedArray:
    """Parse the text of column `index`. Raise `InputError` for the first invalid value."""
    original, dialect = cast_to_nullable_text(raw_table.table.column(index)), raw_table.dialect
    text = _strip_unit(original, unit, dialect)
    grouped_pattern = UNAMBIGUOUSLY_GROUPED_PATTERN if unit is None else GROUPED_PATTERN
    is_grouped = pc.match_substring_regex(text, grouped_pattern)
    text = pc.if_else(is_grouped, pc.replace_substring(text, ",", ""), text)
    row_index = pc.index(pc.match_substring_regex(text, NUMBER_PATTERN), False).as_py()
    if row_index < 0:
        return text.cast(pa.float64())
    value, format_setting = original[row_index].as_py(), dialect.format_setting_name
    if dialect.interface == "python":
        hint = "correct it, drop the column, or cast it to a categorical dtype"
    elif dialect.decimal == "." and re.fullmatch(r"\D{0,4}[\d. ]*,\d+([eE].?\d+)?\D{0,4}", value):
        hint = (
            f'if the comma is a decimal separator, set {format_setting("decimal")} to ","; if it '
            "separates thousands, remove it"
        )
    else:
        settings = f"{format_setting('ignore')} or {format_setting('categorical')}"
        hint = f"correct it, or list the column in {settings}"
    location = raw_table.format_location(row_index, index)
    raise InputError(f"{location}: {value!r} is not a number; {hint}")


def _check_value_pattern(
    raw_table: RawTable, index: int, text: pa.ChunkedArray, pattern: str, expected: str
) -> None:
    if (row_index := pc.index(pc.match_substring_regex(text, pattern), False).as_py()) >= 0:
        raise InputError(
            f"{raw_table.format_location(row_index, index)}: expected {expected} (the training "
            f"column's format), got {text[row_index].as_py()!r}"
        )


def _check_value_range(raw_table: RawTable, index: int, values: FloatArray) -> None:
    if (is_too_large := np.abs(values) > MAX_ABSOLUTE_VALUE).any():
        row_index = int(is_too_large.argmax())
        raise InputError(
            f"{raw_table.format_location(row_index, index)}: the value {values[row_index]} is out "
            f"of range; its absolute value must be at most {MAX_ABSOLUTE_VALUE:g}"
        )
