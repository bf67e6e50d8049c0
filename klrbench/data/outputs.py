"""Validation of a table whose columns are a trained model's logits or probabilities."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.data.columns import NUMBER_PATTERN, fold_case
from klrbench.errors import InputError, format_list

if TYPE_CHECKING:
    from klrbench.data.dataset import Dataset

OutputKind = Literal["logits", "probabilities"]
# The row sums of rounded or top-k probabilities differ from 1 by less than this.
PROBABILITY_SUM_TOLERANCE = 0.25
# Logits are rejected as probabilities if all their row sums are within this of 1.
LOGIT_SUM_TOLERANCE = 0.05
NEGATION_TOKENS = {"no", "non", "not"}


def convert_to_outputs(dataset: "Dataset", kind: OutputKind) -> "Dataset":
    """Validate the features of `dataset` as model outputs, and sort them by class.

    Columns are matched to classes by name if their names contain the class names, and otherwise by
    index. With two classes, a single column is converted to the second class's output.
    """
    names, classes = [column.name for column in dataset.schema], dataset.classes
    if categorical := [repr(column.name) for column in dataset.schema if column.categories]:
        raise InputError(
            f"output columns must be numeric, but these are categorical: {format_list(categorical)}"
        )
    if len(names) != len(classes) and (len(names), len(classes)) != (1, 2):
        raise InputError(
            f"expected {len(classes)} output columns, one per class, got {len(names)}: "
            f"{format_list(names)}. Ignore other columns, and include at least one row per class"
        )
    check_output_values(dataset.X, kind)
    if len(names) == 1:
        if not _is_first_class_output(names[0], classes):
            return dataset
        constant = float(kind == "probabilities")
        column = replace(dataset.schema[0], subtracted_from=constant)
        return replace(dataset, X=constant - dataset.X, schema=(column,))
    if kind == "logits" and _is_probability_matrix(dataset.X, LOGIT_SUM_TOLERANCE):
        raise InputError(
            "outputs is 'logits', but every row sums to 1; set outputs to 'probabilities'"
        )
    order = _match_columns_to_classes(names, classes)
    if order != sorted(order):
        schema = tuple(dataset.schema[index] for index in order)
        dataset = replace(dataset, X=dataset.X[:, order], schema=schema)
    return replace(dataset, has_outputs=True)


def _tokenize_name(name: str) -> str:
    """Split `name` into lower-case words and numbers, each delimited by spaces on both sides."""
    words = fold_case(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return f" {' '.join(re.findall(r'[^\W\d_]+|\d+', words))} "


def _find_named_class(name: str, class_tokens: Sequence[str]) -> int | None:
    """Return the index of the longest class name contained in `name`, or None if not unique."""
    tokens = _tokenize_name(name)
    contained = [index for index, words in enumerate(class_tokens) if words in tokens]
    longest = [
        index
        for index in contained
        if not any(class_tokens[index] in class_tokens[i] for i in contained if i != index)
    ]
    return longest[0] if len(longest) == 1 else None


def _match_columns_to_classes(names: list[str], classes: tuple[str, ...]) -> list[int]:
    """Return the index in `names` of each class's column."""
    folded_classes = [fold_case(name) for name in classes]
    min_length = min(map(len, names))
    # Each affix length for which all names agree, as in p_dog and p_cat, or dog_prob and cat_prob.
    prefix_lengths = [n for n in range(min_length) if len({name[:n] for name in names}) == 1]
    suffix_lengths = [n for n in range(min_length) if len({name[::-1][:n] for name in names}) == 1]
    for start in prefix_lengths:
        for suffix_length in suffix_lengths:
            stems = [fold_case(name[start : len(name) - suffix_length]) for name in names]
            if sorted(stems) == sorted(set(folded_classes)) and len(stems) == len(classes):
                return [stems.index(name) for name in folded_classes]
    class_tokens = [_tokenize_name(name) for name in classes]
    named = [_find_named_class(name, class_tokens) for name in names]
    if set(named) == set(range(len(classes))):
        return [named.index(index) for index in range(len(classes))]
    for index, class_index in enumerate(named):
        # Numbers in column names may be indices, and a word in several names is an affix.
        if class_index is None or class_index == index or named.count(class_index) > 1:
            continue
        if not re.match(NUMBER_PATTERN, classes[class_index]):
            raise InputError(
                f"output column {names[index]!r} is named after class {classes[class_index]!r}, "
                f"but not all columns are. Name each column after its class: {format_list(classes)}"
            )
    return list(range(len(classes)))


def _is_first_class_output(name: str, classes: tuple[str, ...]) -> bool:
    """Return whether the single output column `name` is named after the first of two `classes`."""
    class_tokens = [_tokenize_name(class_name) for class_name in classes]
    class_index = None if name.isdecimal() else _find_named_class(name, class_tokens)
    if class_index is None:
        return False
    other_tokens = set(_tokenize_name(name).split()) - set(class_tokens[class_index].split())
    # In output_0, the number may be an index instead of a class.
    may_be_index = class_index == 0 and re.match(NUMBER_PATTERN, classes[0])
    if other_tokens & NEGATION_TOKENS or may_be_index:
        raise InputError(
            f"output column {name!r} could belong to class {classes[0]!r} or {classes[1]!r}. "
            f"Supply the output of class {classes[1]!r} in a column named 'score_{classes[1]}', or "
            "one column per class"
        )
    return class_index == 0


def _is_probability_matrix(X: FloatArray, tolerance: float) -> bool:
    """Return whether `X` is within [0, 1] and its rows sum to 1 within `tolerance`."""
    is_in_range = X.min() >= 0 and X.max() <= 1 + 1e-3
    return bool(is_in_range and (X.shape[1] == 1 or np.abs(X.sum(axis=1) - 1).max() <= tolerance))


def check_output_values(X: FloatArray, kind: OutputKind) -> None:
    """Raise `InputError` if `X` has missing values, or is not valid as outputs of `kind`."""
    if (has_missing := np.isnan(X).any(axis=1)).any():
        raise InputError(
            f"model outputs have missing values in {has_missing.sum()} of {len(X)} rows"
        )
    if kind == "probabilities" and not _is_probability_matrix(X, PROBABILITY_SUM_TOLERANCE):
        raise InputError(
            "outputs is 'probabilities', but the values are not in [0, 1] with row sums of 1 "
            f"(minimum {X.min():g}, maximum {X.max():g}). For logits, set outputs to 'logits'"
        )
