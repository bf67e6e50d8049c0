"""Detection of date columns, and extraction of their days, month, weekday and hour."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klrbench.compute.arrays import FloatArray
from klrbench.data.columns import cast_to_nullable_text
from klrbench.data.inference.numbers import get_numeric_field, parse_clock_hours
from klrbench.data.raw_table import RawTable
from klrbench.data.schema import DateFormat, DatePart
from klrbench.errors import InputError

MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = rf"({'|'.join(MONTH_NAMES)})[a-z]*\.?"
_YEAR = r"((?:19|20)?\d\d)"
# Substitutions that rewrite each unambiguous format in lower case as year-month-day.
REWRITE_RULES = (
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    (r"^((?:19|20)\d\d)[-/](\d\d)$", r"\1-\2-1"),
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)z?$", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5"),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
    (rf"^(\d\d?)(?:st|nd|rd|th|\.)?[- /]?{_MONTH_NAME},?[- /]?{_YEAR}\b", r"\3-\2-\1"),
    (rf"^{_MONTH_NAME} (\d\d?)(?:st|nd|rd|th)?,? (\d{{4}})", r"\3-\1-\2"),
    (r"^(\d\d?)\.(\d\d?)\.((?:19|20)\d\d)", r"\3-\2-\1"),
)
# The formats in which the order of day and month varies by country.
AMBIGUOUS_PATTERNS = (r"^(\d\d?)-(\d\d?)-((?:19|20)\d\d)", rf"^(\d\d?)/(\d\d?)/{_YEAR}\b")
# Marks a rewritten value, so that a code such as 12-10-11 is not taken for a date.
_REWRITTEN = "@"
CANONICAL_PATTERN = (
    rf"^(?:{_REWRITTEN}(?P<rewritten_year>\d+)|(?P<year>\d{{4}}))-"
    r"(?:(?P<month>\d\d?)|(?P<month_name>[a-z]{3}))-(?P<day>\d\d?)"
    r"(?:(?:t|,? +)(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]\.?m\b)?).*)?$"
)
# A date column may have a few placeholders, such as 0000-00-00.
MIN_VALID_FRACTION = 0.9
DETECTION_ROW_COUNT = 1000

# Seconds since 1970, from 2001 to 2039.
UNIX_TIME_RANGE = (1e9, 2.2e9)
TIMESTAMP_NAME_PATTERN = (
    r"(?i)time|date|epoch|unix|created|updated|modified|(^|[^a-z])(ts|dt|at|utc|day)($|[^a-z])"
)
MIN_UNIX_TIME_COUNT = 20
SECONDS_PER_DAY = 86400


class Timestamps(NamedTuple):
    """Days since 1970-01-01 and hours since midnight. Both are NaN for missing or invalid dates."""

    days: FloatArray
    hours: FloatArray

    def extract_part(self, part: DatePart) -> FloatArray:
        """Return `part`: days since the epoch, month (1-12), weekday (Monday = 0) or hour."""
        if part == "month":
            months = np.nan_to_num(self.days).astype("int64").astype("M8[D]").astype("M8[M]")
            return np.where(np.isnan(self.days), np.nan, months.astype("int64") % 12 + 1)
        return {"days": self.days, "weekday": (self.days + 3) % 7, "hour": self.hours}[part]


def is_date_text(column: pa.ChunkedArray) -> bool:
    """Return whether the values of the non-numeric `column` are dates in a supported format."""
    step = max(1, len(column) // DETECTION_ROW_COUNT)
    text = pc.drop_null(cast_to_nullable_text(column.take(np.arange(0, len(column), step))))
    has_digit = pc.match_substring_regex(text, r"\d[^\d].*\d").to_numpy()
    if not len(text) or has_digit.mean() < MIN_VALID_FRACTION:
        return False
    days = np.fmin(_parse_date_strings(text, "dmy").days, _parse_date_strings(text, "mdy").days)
    return bool(np.isfinite(days).mean() >= MIN_VALID_FRACTION)


def infer_numeric_date_format(name: str, values: FloatArray) -> DateFormat | None:
    """Return the date format of the numeric column `name`, or None if no dates are detected.

    The format is "ymd" if all `values` are valid yyyymmdd dates. It is "unix" if they are within
    `UNIX_TIME_RANGE`, and either `name` matches `TIMESTAMP_NAME_PATTERN` or all are whole minutes.
    """
    if not np.fmin.reduce(values) >= 1e7:
        return None
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 3:
        return None
    years = distinct[[0, -1]] // 10 ** (np.floor(np.log10(distinct[[0, -1]])) - 3)
    if 1900 <= years.min() <= years.max() <= 2100:
        text = cast_to_nullable_text(pa.chunked_array([distinct]))
        if np.isfinite(_parse_date_strings(text, "ymd").days).all():
            return "ymd"
    seconds = _convert_to_seconds(distinct)
    if not UNIX_TIME_RANGE[0] < seconds.min() <= seconds.max() < UNIX_TIME_RANGE[1]:
        return None
    are_whole_minutes = len(distinct) >= MIN_UNIX_TIME_COUNT and not (seconds % 60).any()
    return "unix" if are_whole_minutes or re.search(TIMESTAMP_NAME_PATTERN, name) else None


def infer_text_date_format(raw_table: RawTable, index: int) -> DateFormat:
    """Return the field order of date column `index`.

    Raise `InputError` if the order of day and month is ambiguous for the column.
    """
    text = cast_to_nullable_text(raw_table.table.column(index))
    day_first, month_first = (_parse_date_strings(text, order).days for order in ("dmy", "mdy"))
    day_first_count, month_first_count = (
        np.isfinite(day_first).sum(),
        np.isfinite(month_first).sum(),
    )
    differs = np.nan_to_num(day_first) != np.nan_to_num(month_first)
    if differs.any() and day_first_count == month_first_count:
        row_index = int(differs.argmax())
        raise InputError(
            f"{raw_table.format_location(row_index, index)}: the order of day and month in "
            f"{text[row_index].as_py()!r} is ambiguous; write dates as yyyy-mm-dd"
        )
    order: DateFormat = "dmy" if day_first_count > month_first_count else "mdy"
    return order if differs.any() else "ymd"


def format_date_swap_warning(
    raw_table: RawTable, index: int, date_format: DateFormat
) -> str | None:
    """Return a warning if day and month may be swapped in some rows of column `index`, else None.

    A spreadsheet with the opposite locale order misparses the dates whose day is at most 12. The
    column then mixes yyyy-mm-dd values whose day is at most 12 with values in `date_format`.
    """
    if date_format not in ("dmy", "mdy"):
        return None
    text = cast_to_nullable_text(raw_table.table.column(index))
    converted = text.filter(pc.match_substring_regex(text, r"^\d{4}-"))
    if not pc.all(pc.match_substring_regex(converted, r"^\d{4}-\d\d-(0\d|1[0-2])")).as_py():
        return None
    return (
        f"column {raw_table.names[index]!r} mixes two date formats, and a spreadsheet may have "
        f"swapped day and month in values such as {converted[0].as_py()!r}. They are not corrected"
    )


def read_timestamps(raw_table: RawTable, index: int, date_format: DateFormat) -> Timestamps:
    """Parse date column `index`. Raise `InputError` for the first value that is not a date.

    Unambiguous formats are accepted for every `date_format`. Time zone offsets are ignored, so
    hours are in local time.
    """
    text = cast_to_nullable_text(raw_table.table.column(index))
    timestamps = _parse_date_strings(text, date_format)
    if date_format == "unix":
        numbers = get_numeric_field(pc.extract_regex(text, r"^(?P<n>\d[\d.]*(?:e\+\d+)?)$"), "n")
        days, seconds = np.divmod(_convert_to_seconds(numbers), SECONDS_PER_DAY)
        timestamps = Timestamps(*np.where(np.isnan(numbers), timestamps, [days, seconds / 3600]))
    if (is_invalid := np.isnan(timestamps.days) & pc.is_valid(text).to_numpy()).any():
        row_index = int(is_invalid.argmax())
        example = {"dmy": "31/12/2024 or ", "mdy": "12/31/2024 or "}.get(date_format, "")
        raise InputError(
            f"{raw_table.format_location(row_index, index)}: {text[row_index].as_py()!r} is not a "
            f"date such as {example}2024-12-31"
        )
    return timestamps


def _convert_to_seconds(unix_times: FloatArray) -> FloatArray:
    """Convert Unix times in seconds, milliseconds, microseconds or nanoseconds to seconds."""
    return unix_times / 1000.0 ** np.digitize(unix_times, [1e11, 1e14, 1e17])


def _parse_date_strings(text: pa.ChunkedArray, date_format: DateFormat) -> Timestamps:
    """Parse `text` with the day and month order of `date_format`. Invalid dates become NaN."""
    rules = list(REWRITE_RULES)
    if replacement := {"dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2"}.get(date_format):
        rules += [(pattern, replacement) for pattern in AMBIGUOUS_PATTERNS]
    text = pc.utf8_lower(text)
    for pattern, replacement in rules:
        text = pc.replace_substring_regex(text, pattern, replacement and _REWRITTEN + replacement)
    fields = pc.extract_regex(text, CANONICAL_PATTERN)
    year, rewritten_year, month, day = (
        get_numeric_field(fields, key) for key in ("year", "rewritten_year", "month", "day")
    )
    year = np.fmin(year, rewritten_year)
    # Two-digit years follow strptime: 69 to 99 are in the 20th century.
    year = np.where(year < 100, (year - 69) % 100 + 1969, year)
    month_indices = pc.index_in(pc.struct_field(fields, "month_name"), pa.array(MONTH_NAMES))
    month = np.fmin(month, month_indices.to_numpy() + 1.0)
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype("int64")
    month_start, next_start = (
        np.array([months, months + 1], "M8[M]").astype("M8[D]").astype("int64")
    )
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_start - month_start)
    hours = np.nan_to_num(parse_clock_hours(pc.struct_field(fields, "clock")))
    return Timestamps(*np.where(is_valid, [month_start + day - 1, hours], np.nan))
