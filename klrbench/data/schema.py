"""The description of a feature matrix's columns.

A feature matrix is float64. Numbers are stored unscaled, categories as indices into
`Column.categories`, and missing values as NaN. Most input columns map to one feature; a date maps
to one feature per date part, and a numeric list to one per element.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

# The code of a category that does not occur in the training table.
UNSEEN_CODE = -1
# The default name of the label column.
DEFAULT_LABEL = "class"

DateFormat = Literal["ymd", "dmy", "mdy", "unix"]
DatePart = Literal["days", "month", "weekday", "hour"]

# JSON key and field name of the optional fields. The keys are part of the model file format.
_OPTIONAL_FIELDS = {
    "date_format": "date_format",
    "date_part": "date_part",
    "unit": "unit",
    "element": "element_index",
    "element_count": "element_count",
    "subtracted_from": "subtracted_from",
    "table_width": "headerless_width",
}


@dataclass(frozen=True)
class Column:
    """The type and parsing options of one feature, derived from the input column `name`.

    Attributes
    ----------
    categories
        The values of a categorical column. None for a numeric one.
    occurrence
        The number of earlier input columns with the same name.
    is_date, date_format, date_part
        Whether the input is a date, its field order, and the part that this feature holds. The
        defaults are "ymd" and "days", the days since 1970-01-01.
    unit
        For formatted numbers: a currency symbol, "%", "clock" for times of day, or "" for numbers
        that only have thousands separators.
    element_index, element_count
        For a column of lists: the element that this feature holds, and the length of the lists.
    subtracted_from
        If set, the feature is this constant minus the input value.
    headerless_width
        The number of columns of the training file, if it had no header, so that `name` is a
        1-based column number.
    """

    name: str
    categories: tuple[str, ...] | None = None
    occurrence: int = 0
    is_date: bool = False
    date_format: DateFormat | None = None
    date_part: DatePart | None = None
    unit: str | None = None
    element_index: int | None = None
    element_count: int | None = None
    subtracted_from: float | None = None
    headerless_width: int | None = None


Schema = tuple[Column, ...]


def make_numeric_schema(column_count: int) -> Schema:
    """Return the schema of a numeric array, whose columns are named by their 0-based index."""
    return tuple(Column(str(index)) for index in range(column_count))


def serialize_schema(schema: Schema) -> list[dict[str, Any]]:
    """Return one JSON record per column. The keys are part of the model file format."""
    return [
        {
            "name": column.name,
            "categories": column.categories,
            "twin": column.occurrence,
            "is_date": column.is_date,
        }
        | {
            key: value
            for key, field_name in _OPTIONAL_FIELDS.items()
            if (value := getattr(column, field_name)) is not None
        }
        for column in schema
    ]


def deserialize_schema(records: Iterable[dict[str, Any]]) -> Schema:
    """Rebuild a schema from the JSON `records` of `serialize_schema`."""
    return tuple(
        Column(
            name=record["name"],
            categories=None if record["categories"] is None else tuple(record["categories"]),
            occurrence=record["twin"],
            is_date=record["is_date"],
            **{field_name: record.get(key) for key, field_name in _OPTIONAL_FIELDS.items()},
        )
        for record in records
    )
