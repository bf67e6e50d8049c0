"""`model.train_counts`: the class counts of the training set of the model with saved outputs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter

from klrbench.compute.arrays import IntArray
from klrbench.data.columns import NUMBER_PATTERN
from klrbench.data.formats.arrays import load_arrays
from klrbench.data.formats.text import open_file
from klrbench.data.prior import read_class_values
from klrbench.data.raw_table import Dialect
from klrbench.errors import InputError, format_list, prefix_errors
from klrbench.fields import PositiveInt

MAX_COUNT = 10**12


def _validate_counts(values: Any) -> tuple[int, ...]:
    try:
        counts = TypeAdapter(tuple[Annotated[PositiveInt, Field(le=MAX_COUNT)], ...])
        return counts.validate_python(values)
    except ValueError as error:
        is_list = isinstance(values, list | tuple)
        shown = format_list([*map(repr, values)]) if is_list else repr(values)
        raise InputError(
            f"expected one integer from 1 to {MAX_COUNT:g} per class, got {shown}"
        ) from error


def _validate_setting(value: Any) -> Any:
    try:
        return value if isinstance(value, str) else _validate_counts(value)
    except InputError as error:
        raise ValueError(str(error)) from error


TrainCounts = Annotated[tuple[int, ...] | str, BeforeValidator(_validate_setting)]


def load_train_counts(
    setting: tuple[int, ...] | str, classes: Sequence[str], base_directory: Path
) -> IntArray:
    """Return the count of each of `classes`, from a list or a path relative to `base_directory`."""
    with prefix_errors("model.train_counts"):
        if isinstance(setting, str):
            with prefix_errors(setting):
                path = base_directory / Path(setting).expanduser()
                setting = _validate_counts(_read_counts(path, classes))
        if len(setting) != len(classes):
            raise InputError(
                f"got {len(setting)} counts, but the dataset has {len(classes)} classes: "
                f"{format_list(classes)}"
            )
    return np.array(setting)


def _read_counts(path: Path, classes: Sequence[str]) -> list[Any]:
    """Read class counts from `path`: a .npy file, delimited numbers, or a class-count table."""
    if not path.is_file():
        raise InputError("expected a file of class counts, but the path does not exist")
    if path.suffix.lower() == ".npy":
        return list(np.atleast_1d(load_arrays(path)["X"].squeeze()).tolist())
    try:
        with open_file(path, Dialect()) as file:
            tokens = re.findall(r"[^\s,;\[\]]+", file.read())
    except (UnicodeError, OSError, EOFError) as error:
        raise InputError(f"expected a .npy file or UTF-8 text: {error}") from error
    # One word before exactly one number per class is the header of a single column.
    has_header = len(tokens) == len(classes) + 1 and not re.match(NUMBER_PATTERN, tokens[0])
    if all(re.match(NUMBER_PATTERN, token) for token in tokens[has_header:]):
        return [float(token) for token in tokens[has_header:]]
    return list(read_class_values(path, classes, "count").tolist())
