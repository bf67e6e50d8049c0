"""Column alignment between a headerless file and the training file."""

from collections.abc import Iterable
from dataclasses import replace

from klrbench.data.raw_table import RawTable, make_numbered_names
from klrbench.data.schema import Schema
from klrbench.errors import InputError, format_list


def align_headerless_columns(
    raw_table: RawTable, schema: Schema, label: str, other_used_names: Iterable[str | None] = ()
) -> RawTable:
    """Rename the columns of a headerless `raw_table` to their training file column numbers.

    The file may have all of the training file's columns, all but a final `label` column, or only
    the used columns: the features of `schema`, and `other_used_names` such as an ID column. If the
    used columns come first, any number of trailing unused columns may be omitted. Any other column
    count is ambiguous and raises `InputError`.
    """
    width, training_width = raw_table.headerless_width, schema[0].headerless_width
    if width is None or training_width is None or width == training_width:
        return raw_table
    all_names = make_numbered_names(training_width)
    used = {*(column.name for column in schema), *other_used_names}
    used_names = [name for name in all_names if name in used]
    used_count = len(used_names)
    if width == training_width - 1 and label == all_names[-1]:
        names = all_names[:-1]
    elif width == used_count or (
        used_count < width < training_width and used_names == all_names[:used_count]
    ):
        names = used_names
    else:
        raise InputError(
            f"the file has {width} columns and no header, but the training file has "
            f"{training_width}. Supply all {training_width} columns, with empty values where "
            f"unknown, or only the {used_count} used columns: {format_list(used_names)}"
        )
    return replace(raw_table, table=raw_table.table.select(range(len(names))).rename_columns(names))
