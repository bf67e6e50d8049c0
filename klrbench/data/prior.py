"""Reading of the target class prior that `--prior` specifies."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.data.columns import cast_to_text, normalize_text
from klrbench.data.files import read_table
from klrbench.data.inference.numbers import infer_unit, read_numbers
from klrbench.data.raw_table import Dialect
from klrbench.errors import InputError, format_list, prefix_errors, suggest_match


def read_prior(option_value: str, classes: Sequence[str]) -> FloatArray:
    """Return the normalized prior over `classes`.

    `option_value` is "uniform", or the path of a table of classes with their proportions, counts
    or percentages.
    """
    if option_value.lower() == "uniform":
        return np.full(len(classes), 1 / len(classes))
    with prefix_errors(f"--prior {option_value}"):
        prior = read_class_values(Path(option_value), classes, "share")
        if not prior.any():
            raise InputError("all values of the share column are 0; at least one must be positive")
    return prior / prior.sum()


def read_class_values(path: Path, classes: Sequence[str], value_name: str) -> FloatArray:
    """Return the non-negative value of each of `classes` in the table `path`.

    The columns are those named "class" and `value_name`, or else the first two.
    """
    raw_table = read_table(path, ["class", value_name], Dialect(interface="command"))
    if len(raw_table.names) < 2 or normalize_text(raw_table.names[0]) in classes:
        raise InputError(
            f"expected a header such as class,{value_name}, got {format_list(raw_table.names)}"
        )
    class_index = (raw_table.find_columns("class") or [0])[0]
    value_index = (raw_table.find_columns(value_name) or [1])[0]
    unit = infer_unit(raw_table, value_index)
    values = read_numbers(raw_table, value_index, unit)
    class_values = np.full(len(classes), np.nan)
    names = map(normalize_text, cast_to_text(raw_table.table.column(class_index)).to_pylist())
    for row_number, name, value in zip(raw_table.row_numbers, names, values, strict=True):
        # `--shares` escapes a name that looks like a formula with a leading apostrophe.
        name = name if name in classes else name.removeprefix("'")
        if name not in classes:
            hint = suggest_match(name, classes)
            raise InputError(f"row {row_number}: unknown class {name!r}; {hint}")
        if not value >= 0 or not np.isnan(class_values[classes.index(name)]):
            raise InputError(
                f"row {row_number}: class {name!r} must occur once, with {value_name} >= 0, "
                f"got {value:g}"
            )
        class_values[classes.index(name)] = value
    if np.isnan(class_values).any():
        name = classes[int(np.isnan(class_values).argmax())]
        raise InputError(f"class {name!r} has no {value_name}; expected one row per class")
    return class_values
