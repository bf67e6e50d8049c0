"""Inference of a schema from a training table, and schema-based feature extraction."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import get_args

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.data.duplicates import compute_row_ids
from klrbench.data.inference import dates, numbers
from klrbench.data.inference.categories import (
    encode_categories,
    find_categories,
    has_categorical_type,
    is_categorical,
)
from klrbench.data.inference.identifiers import is_row_identifier, is_text_identifier
from klrbench.data.raw_table import RawTable
from klrbench.data.schema import Column, DateFormat, DatePart, Schema
from klrbench.errors import InputError, format_list, suggest_match

# The names that pandas and R give to a saved index.
UNNAMED_PATTERN = r"(Unnamed: \d+)?"
# Among fewer distinct rows, an ordinary column can be unique by chance.
MIN_DISTINCT_ROW_COUNT = 50

# Row counts by column name and by category that does not occur in the training table.
UnseenCounts = Counter[tuple[str, str]]


@dataclass(frozen=True)
class InferredFeatures:
    """A feature matrix, its schema, `warnings` on dropped columns and `notes` on inferred types."""

    X: FloatArray
    schema: Schema
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class _ParsedColumn:
    """Input column `index` with its `features`, and their `values` of shape (features, rows)."""

    index: int
    features: Sequence[Column]
    values: FloatArray
    drop_reason: str | None = None
    warning: str | None = None
    is_inferred_categorical: bool = False

    @property
    def name(self) -> str:
        return self.features[0].name


def infer_features(
    raw_table: RawTable,
    excluded_indices: Collection[int] = (),
    categorical_indices: Collection[int] = (),
    included_indices: Collection[int] = (),
) -> InferredFeatures:
    """Infer the type of each column of the training table `raw_table`, and read its features.

    Columns in `excluded_indices` are not features. Row numbers, unique identifiers, dates and empty
    columns are dropped, unless they are in `included_indices` or `categorical_indices`.
    """
    parsed_columns, name_counts = [], Counter[str]()
    for index, name in enumerate(raw_table.names):
        column = Column(name, None, name_counts[name], headerless_width=raw_table.headerless_width)
        name_counts[name] += 1
        is_saved_index = (
            index == 0 and re.fullmatch(UNNAMED_PATTERN, name) and index not in included_indices
        )
        if index in excluded_indices or is_saved_index:
            continue
        parsed = _parse_column(
            raw_table, index, column, index in categorical_indices, index in included_indices
        )
        if name in raw_table.index_columns:
            parsed.drop_reason = "is a saved index"
        # An empty column without a name comes from a delimiter at the end of every line.
        if name or not np.isnan(parsed.values).all():
            parsed_columns.append(parsed)
    if not parsed_columns:
        raise InputError(
            f"the table has no feature columns; its columns are {format_list(raw_table.names)}"
        )
    _set_drop_reasons(parsed_columns)

    used, warnings = [], []
    # The only column of a table is used as a feature, even if it is detected as a row number.
    is_single_number = len(parsed_columns) == 1 and parsed_columns[0].features[0].categories is None
    forced = {*included_indices, *categorical_indices}
    keep_setting = raw_table.dialect.format_setting_name("keep")
    for parsed in parsed_columns:
        if parsed.drop_reason and parsed.index not in forced and not is_single_number:
            warnings.append(
                f"column {parsed.name!r} {parsed.drop_reason} and is dropped; list it in "
                f"{keep_setting} to use it"
            )
        else:
            used.append(parsed)
            warnings += filter(None, [parsed.warning])
    if not used:
        raise InputError(
            f"the table has no feature columns after type inference: {format_list(warnings)}"
        )
    X = _stack_features([parsed.values for parsed in used])
    schema = tuple(feature for parsed in used for feature in parsed.features)
    return InferredFeatures(X, schema, warnings, _describe_inferred_types(used))


def _describe_inferred_types(parsed_columns: Sequence[_ParsedColumn]) -> list[str]:
    names_by_type = {
        "categories": [
            f"{parsed.name!r} ({len(parsed.features[0].categories or ())})"
            for parsed in parsed_columns
            if parsed.is_inferred_categorical
        ],
        "numbers": [
            f"{parsed.name!r} ({unit or 'thousands separators'})"
            for parsed in parsed_columns
            if (unit := parsed.features[0].unit) is not None
        ],
    }
    return [
        f"text columns read as {type_name}: {format_list(names)}"
        for type_name, names in names_by_type.items()
        if names
    ]


def _parse_column(
    raw_table: RawTable, index: int, column: Column, is_forced_categorical: bool, is_included: bool
) -> _ParsedColumn:
    """Infer the type of input column `index` and parse it, using `column` as the template."""
    values, dialect = raw_table.table.column(index), raw_table.dialect
    if is_forced_categorical:
        return _parse_categories(raw_table, index, column, is_declared=True)
    if numbers.is_numeric_list(values):
        matrix = numbers.read_numeric_lists(raw_table, index).T
        column = replace(column, element_count=len(matrix))
        elements = [replace(column, element_index=element) for element in range(len(matrix))]
        return _ParsedColumn(index, elements, matrix)
    if not raw_table.is_scalar_column(index):
        raise InputError(
            f"column {column.name!r} has the unsupported type {values.type}; remove or ignore it"
        )
    is_declared = has_categorical_type(values)
    cast_numbers = None if is_declared else numbers.try_cast_numbers(values, dialect)
    if cast_numbers is None:
        if dates.is_date_text(values):
            return _parse_dates(raw_table, index, column, None, is_included)
        column = replace(column, unit=None if is_declared else numbers.infer_unit(raw_table, index))
        if is_declared or (column.unit is None and is_categorical(values)):
            return _parse_categories(raw_table, index, column, is_declared)
    floats = numbers.read_numbers(raw_table, index, column.unit, cast_numbers)
    if not column.unit and (date_format := dates.infer_numeric_date_format(column.name, floats)):
        return _parse_dates(raw_table, index, column, date_format, is_included)
    return _ParsedColumn(index, [column], floats[None])


def _parse_categories(
    raw_table: RawTable, index: int, column: Column, is_declared: bool
) -> _ParsedColumn:
    values = raw_table.table.column(index)
    categories = find_categories(values, is_declared)
    features = [replace(column, categories=categories)]
    codes = encode_categories(values, categories)
    return _ParsedColumn(index, features, codes[0][None], is_inferred_categorical=not is_declared)


def _parse_dates(
    raw_table: RawTable,
    index: int,
    column: Column,
    date_format: DateFormat | None,
    is_included: bool,
) -> _ParsedColumn:
    """Extract the non-constant date parts of column `index`. Infer `date_format` if it is None."""
    try:
        date_format = date_format or dates.infer_text_date_format(raw_table, index)
        timestamps = dates.read_timestamps(raw_table, index, date_format)
    except InputError as error:
        parsed = _parse_categories(raw_table, index, column, is_declared=False)
        warning = f"{error}. The column is read as categories"
        return replace(parsed, drop_reason="contains dates", warning=warning)
    parts = {part: timestamps.extract_part(part) for part in get_args(DatePart)}
    parts = {
        part: values
        for part, values in parts.items()
        if part == "days" or (is_included and np.fmin.reduce(values) < np.fmax.reduce(values))
    }
    column = replace(column, is_date=True, date_format=date_format)
    features = [replace(column, date_part=part) for part in parts]
    swap_warning = (
        dates.format_date_swap_warning(raw_table, index, date_format) if is_included else None
    )
    return _ParsedColumn(
        index, features, np.array([*parts.values()]), "contains dates", swap_warning
    )


def _set_drop_reasons(parsed_columns: Sequence[_ParsedColumn]) -> None:
    """Set `drop_reason` for the empty columns, row numbers and unique identifiers.

    Duplicate rows share their identifier, so a column that is unique among the distinct rows is
    also flagged if at least 90% of those rows remain distinct without it.
    """

    def find_distinct_rows(columns: Sequence[_ParsedColumn]) -> np.ndarray:
        row_ids = compute_row_ids(_stack_features([parsed.values for parsed in columns]))
        return np.sort(np.unique(row_ids, return_index=True)[1])

    def is_identifier(parsed: _ParsedColumn, values: FloatArray) -> bool:
        if parsed.features[0].categories is not None:
            return is_text_identifier(values)
        is_plain = len(parsed.features) == 1 and not parsed.features[0].unit
        return is_plain and is_row_identifier(parsed.name, values)

    row_count = parsed_columns[0].values.shape[1]
    # The first columns of a wide table usually show, at far less cost, that it has no duplicates.
    distinct_rows = find_distinct_rows(parsed_columns[:10])
    if len(distinct_rows) < row_count:
        distinct_rows = find_distinct_rows(parsed_columns)
    has_duplicates = MIN_DISTINCT_ROW_COUNT <= len(distinct_rows) < row_count
    for parsed in parsed_columns:
        if parsed.drop_reason:
            continue
        if np.isnan(parsed.values).all():
            parsed.drop_reason = "is empty"
        elif is_identifier(parsed, parsed.values[0]) or (
            has_duplicates
            and is_identifier(parsed, parsed.values[0, distinct_rows])
            and (others := [other for other in parsed_columns if other is not parsed])
            and len(find_distinct_rows(others)) >= 0.9 * len(distinct_rows)
        ):
            parsed.drop_reason = "is a row number or unique identifier"


def read_features(raw_table: RawTable, schema: Schema) -> tuple[FloatArray, UnseenCounts]:
    """Read the features of `schema` from `raw_table` by column name, ignoring other columns."""
    blocks, unseen_counts = [], UnseenCounts()
    name_counts = Counter(name for name, _ in {(c.name, c.occurrence) for c in schema})
    for (name, occurrence), group in groupby(schema, lambda c: (c.name, c.occurrence)):
        features, indices = list(group), raw_table.find_columns(name)
        if len(indices) <= occurrence:
            hint = suggest_match(name, raw_table.names)
            raise InputError(f"the training column {name!r} is missing; {hint}")
        if name and len(indices) > max(name_counts[name], occurrence + 1):
            raise InputError(f"{len(indices)} columns are named {name!r}")
        index, column = indices[occurrence], features[0]
        if column.categories is not None:
            codes, unseen = encode_categories(raw_table.table.column(index), column.categories)
            blocks.append(codes[None])
            unseen_counts.update({(name, value): count for value, count in unseen.items()})
        elif column.is_date:
            timestamps = dates.read_timestamps(raw_table, index, column.date_format or "ymd")
            blocks += [timestamps.extract_part(part.date_part or "days")[None] for part in features]
        elif column.element_count:
            matrix = numbers.read_numeric_lists(raw_table, index, column.element_count)
            blocks.append(matrix.T[[element.element_index or 0 for element in features]])
        else:
            values = numbers.read_numbers(raw_table, index, column.unit)[None]
            constant = column.subtracted_from
            blocks.append(values if constant is None else constant - values)
    return _stack_features(blocks), unseen_counts


def format_unseen_warnings(unseen_counts: UnseenCounts, row_count: int) -> list[str]:
    """Return one warning per column that has categories unseen in training."""
    counts_by_column: dict[str, dict[str, int]] = {}
    for (name, value), count in unseen_counts.items():
        counts_by_column.setdefault(name, {})[repr(value)] = count
    return [
        f"column {name!r} has categories unseen in training, which are encoded as "
        f"unknown: {format_list([*counts])} ({sum(counts.values())} of {row_count} rows)"
        for name, counts in counts_by_column.items()
    ]


def _stack_features(blocks: Sequence[FloatArray]) -> FloatArray:
    """Stack `blocks` of shape (features, rows) into a C-contiguous (rows, features) matrix."""
    return np.ascontiguousarray(np.concatenate(blocks, dtype=np.float64).T)
