"""A table as read from a file or a frame, before its column types are inferred."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa

from klrbench.compute.arrays import IntArray
from klrbench.data.columns import fold_case
from klrbench.errors import InputError, suggest_match

Interface = Literal["config", "command", "python"]


@dataclass(frozen=True)
class Dialect:
    """Parsing options of a text table. `interface` selects the option names in error messages.

    `header` is whether the file has a header row. If None, a header is required, and is rejected
    if it is detected as a data row. If `delimiter` is None, it is detected.
    """

    decimal: str = "."
    encoding: str = "utf-8"
    interface: Interface = "config"
    header: bool | None = None
    delimiter: str | None = None

    def format_setting_name(self, key: str) -> str:
        """Return the dataset setting `key` as a config key, CLI option or keyword argument."""
        option = "--" + key.replace("_", "-")
        return {"config": f"dataset.{key}", "command": option, "python": f"{key}="}[self.interface]


@dataclass(frozen=True)
class RawTable:
    """An Arrow table with the metadata of its file.

    Attributes
    ----------
    row_numbers
        Each row's number in the source file, for error messages.
    default_label
        The name of the column that the file format marks as the label.
    index_columns
        The names of the columns that were a data frame's index.
    headerless_width
        The number of columns, if the file has no header.
    """

    table: pa.Table
    row_numbers: IntArray
    dialect: Dialect
    default_label: str | None = None
    index_columns: tuple[str, ...] = ()
    headerless_width: int | None = None

    @cached_property
    def names(self) -> list[str]:
        """The column names, stripped and with line breaks replaced by spaces."""
        return [re.sub(r"\s*[\r\n]\s*", " ", name.strip()) for name in self.table.column_names]

    @cached_property
    def _indices_by_folded_name(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[fold_case(name)].append(index)
        return indices

    def is_scalar_column(self, index: int) -> bool:
        """Return whether column `index` has a scalar type, rather than a list or struct type."""
        return not pa.types.is_nested(self.table.column(index).type)

    def find_columns(self, name: str) -> list[int]:
        """Return the indices of the columns named `name`, ignoring case if none matches exactly."""
        indices = self._indices_by_folded_name.get(fold_case(name), [])
        return [index for index in indices if self.names[index] == name] or indices

    def find_column(self, name: str, setting: str) -> int:
        """Return the index of the only column named `name`, which is the value of `setting`."""
        indices, setting_name = self.find_columns(name), self.dialect.format_setting_name(setting)
        if not indices:
            hint = suggest_match(name, self.names)
            raise InputError(f"no column {name!r} ({setting_name}); {hint}")
        if len(indices) > 1:
            raise InputError(f"{len(indices)} columns are named {name!r} ({setting_name})")
        return indices[0]

    def select_rows(self, indices: IntArray) -> "RawTable":
        """Return the table restricted to the ascending row `indices`."""
        if len(indices) == self.table.num_rows:
            return self
        return replace(self, table=self.table.take(indices), row_numbers=self.row_numbers[indices])

    def format_location(self, row_index: int, column_index: int) -> str:
        """Return the row number and the column name of a cell, for error messages."""
        return f"row {self.row_numbers[row_index]}, column {self.names[column_index]!r}"


def make_numbered_names(column_count: int, first_number: int = 1) -> list[str]:
    """Return the names of `column_count` columns that are numbered from `first_number`."""
    return [str(first_number + index) for index in range(column_count)]
