"""Reading of a fixed test set: a second file with the columns of the training file."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from klrbench.compute.arrays import IntArray
from klrbench.data.columns import factorize_column, read_groups
from klrbench.data.dataset import Dataset, DatasetSettings
from klrbench.data.inference.categories import encode_categories
from klrbench.data.inference.features import format_unseen_warnings, read_features
from klrbench.data.labelled_table import make_dialect, read_labelled_table, resolve_label_name
from klrbench.data.raw_table import RawTable
from klrbench.errors import InputError, format_list, prefix_errors

logger = logging.getLogger(__name__)


def append_test_file(dataset: Dataset, path: Path, settings: DatasetSettings) -> Dataset:
    """Append the rows at `path` to `dataset` as its test set, using the schema of `dataset`."""
    with prefix_errors(path):
        names = [column.name for column in dataset.schema]
        raw_table = read_labelled_table(path, settings, make_dialect(settings), names)
        width, training_width = raw_table.headerless_width, dataset.schema[0].headerless_width
        if width and training_width and width != training_width:
            raise InputError(
                f"dataset.test has {width} columns and no header, but the training file has "
                f"{training_width}"
            )
        X, unseen_counts = read_features(raw_table, dataset.schema)
        labels = _read_test_labels(raw_table, settings, dataset.classes)
        groups = _append_groups(raw_table, settings.group, dataset) if settings.group else None
    for message in format_unseen_warnings(unseen_counts, len(X)):
        logger.info("%s: %s", path.name, message)
    return replace(
        dataset,
        origin=f"{dataset.origin}, with the test rows of {path.name}",
        X=np.concatenate([dataset.X, X]),
        labels=np.concatenate([dataset.labels, labels]),
        groups=groups,
        is_test=np.repeat([False, True], [len(dataset.X), len(X)]),
        file_rows=np.concatenate([dataset.get_file_rows(), np.arange(len(X))]),
    )


def _read_test_labels(
    raw_table: RawTable, settings: DatasetSettings, classes: tuple[str, ...]
) -> IntArray:
    """Return the labels as indices into `classes`. Every test row must have a known class."""
    index = raw_table.find_column(resolve_label_name(raw_table, settings.label), "label")
    labels, unseen_counts = encode_categories(raw_table.table.column(index), classes)
    if unseen_counts:
        names = format_list([*map(repr, unseen_counts)])
        raise InputError(f"dataset.test has classes that the training file lacks: {names}")
    if (is_missing := np.isnan(labels)).any():
        row_number = raw_table.row_numbers[is_missing.argmax()]
        raise InputError(f"row {row_number} has no label in column {raw_table.names[index]!r}")
    return labels.astype(int)


def _append_groups(raw_table: RawTable, group_column: str, dataset: Dataset) -> IntArray:
    """Return the group IDs of `dataset`, followed by new IDs for the rows of `raw_table`."""
    assert dataset.groups is not None
    column = raw_table.table.column(raw_table.find_column(group_column, "group"))
    if shared_names := sorted(set(factorize_column(column)[1]) & set(dataset.group_names)):
        raise InputError(
            f"dataset.test and the training file must have disjoint groups in {group_column!r}, "
            "but share " + format_list([*map(repr, shared_names)])
        )
    return np.concatenate([dataset.groups, dataset.groups.max() + 1 + read_groups(column)])
