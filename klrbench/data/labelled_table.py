"""Conversion of a labelled table and its settings to a `Dataset`."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from klrbench.compute.arrays import IntArray
from klrbench.data.candidates import read_candidate_matrix, read_ruled_out_lists
from klrbench.data.columns import factorize_column, read_groups, read_labels
from klrbench.data.dataset import Dataset, DatasetSettings
from klrbench.data.files import read_table
from klrbench.data.formats.arrays import read_embedded_candidates
from klrbench.data.formats.label_file import read_label_file
from klrbench.data.inference.features import infer_features
from klrbench.data.raw_table import Dialect, Interface, RawTable
from klrbench.data.schema import DEFAULT_LABEL
from klrbench.errors import InputError, prefix_errors

logger = logging.getLogger(__name__)

# Classes such as "A" and "a" are taken to be intended if their sizes are closer than this ratio.
MAX_MISSPELLED_RATIO = 0.2


def make_dialect(settings: DatasetSettings, interface: Interface = "config") -> Dialect:
    """Return the parsing options of `settings`, with `interface` for error messages."""
    return Dialect(
        settings.decimal, settings.encoding, interface, settings.header, settings.delimiter
    )


def read_dataset(
    path: Path,
    settings: DatasetSettings,
    default_label: str | None = None,
    labels_path: Path | None = None,
) -> Dataset:
    """Read the dataset at `path`, with the labels in the separate file `labels_path`, if any.

    `default_label` is the label column's name in the dataset's catalogue entry.
    """
    dialect = make_dialect(settings)
    with prefix_errors(path):
        raw_table = read_labelled_table(path, settings, dialect)
        if default_label and raw_table.find_columns(default_label):
            raw_table = replace(raw_table, default_label=default_label)
        if labels_path and raw_table.find_columns(DEFAULT_LABEL):
            raise InputError(f"dataset.labels is set, but the file has a column {DEFAULT_LABEL!r}")
    if labels_path:
        with prefix_errors(labels_path):
            labels = read_label_file(labels_path, raw_table.table.num_rows, dialect)
        raw_table = replace(raw_table, table=raw_table.table.append_column(DEFAULT_LABEL, labels))
    with prefix_errors(path):
        return build_dataset(raw_table, settings, path.name, f"local file {path.name}")


def read_labelled_table(
    path: Path, settings: DatasetSettings, dialect: Dialect, feature_names: Sequence[str] = ()
) -> RawTable:
    """Read the table at `path`, locating its header by the label and by `feature_names`."""
    known_names = [settings.label or DEFAULT_LABEL, settings.ruled_out, *feature_names]
    return read_table(path, list(filter(None, known_names)), dialect)


def resolve_label_name(raw_table: RawTable, label: str | None) -> str:
    """Return `label` if it is set; otherwise `class`, or else the file format's label column."""
    if label in (None, DEFAULT_LABEL) and not raw_table.find_columns(DEFAULT_LABEL):
        return raw_table.default_label or DEFAULT_LABEL
    return label or DEFAULT_LABEL


def build_dataset(
    raw_table: RawTable,
    settings: DatasetSettings,
    title: str,
    origin: str,
    excluded_names: Sequence[str] = (),
) -> Dataset:
    """Build a `Dataset` from `raw_table` with the column roles in `settings`, inferring types.

    Columns in `excluded_names` are ignored if they exist. Rows without a label are skipped.
    """
    label = resolve_label_name(raw_table, settings.label)
    skipped = {raw_table.find_column(name, "ignore") for name in settings.ignore}
    skipped.update(index for name in excluded_names for index in raw_table.find_columns(name))
    labels, candidates, file_rows = np.full(raw_table.table.num_rows, -1), None, None
    classes: tuple[str, ...] = ()
    # True labels are optional with complementary labels.
    is_complementary = settings.candidates or settings.ruled_out
    if raw_table.find_columns(label) or not is_complementary:
        index = raw_table.find_column(label, "label")
        skipped.add(index)
        if label != (settings.label or DEFAULT_LABEL):
            logger.info("%s: the label is column %r", title, label)
        labels, classes = read_labels(raw_table.table.column(index), raw_table.names[index])
        _log_misspelled_label_warnings(labels, classes, title)
        if (is_missing := labels < 0).any():
            location = raw_table.format_location(int(is_missing.argmax()), index)
            if is_complementary:
                raise InputError(
                    f"{location}: missing label. With complementary labels, the label column must "
                    "be either complete or absent"
                )
            message = "%s: skipped %d of %d rows that have no label; the first is %s"
            logger.warning(message, title, is_missing.sum(), len(labels), location)
            file_rows = np.flatnonzero(~is_missing)
            raw_table, labels = raw_table.select_rows(file_rows), labels[file_rows]
    if settings.ruled_out:
        index = raw_table.find_column(settings.ruled_out, "ruled_out")
        skipped.add(index)
        candidates, classes = read_ruled_out_lists(raw_table, index, classes)
    categorical = {raw_table.find_column(name, "categorical") for name in settings.categorical}
    groups = None
    group_names: tuple[str, ...] = ()
    if settings.group:
        index = raw_table.find_column(settings.group, "group")
        skipped.add(index)
        column = raw_table.table.column(index)
        groups, group_names = read_groups(column), factorize_column(column)[1]
    kept = {raw_table.find_column(name, "keep") for name in settings.keep}
    if conflicts := kept & skipped:
        raise InputError(
            f"column {raw_table.names[conflicts.pop()]!r} is in "
            f"{raw_table.dialect.format_setting_name('keep')}, but is also an ignored, label, "
            "group, ID or ruled_out column"
        )
    features = infer_features(raw_table, skipped, categorical, kept)
    for message in (*features.warnings, *features.notes):
        logger.info("%s: %s", title, message)
    return Dataset(
        title,
        origin,
        features.X,
        features.schema,
        labels,
        classes,
        candidates,
        groups=groups,
        group_names=group_names,
        duplicates=settings.duplicates,
        file_rows=file_rows,
    )


def _log_misspelled_label_warnings(labels: IntArray, classes: Sequence[str], title: str) -> None:
    """Log a warning per rare class whose normalized name equals that of a frequent class."""
    counts = np.bincount(labels[labels >= 0])
    most_frequent_by_key: dict[str, int] = {}
    for index in np.argsort(-counts, kind="stable").tolist():
        key = unicodedata.normalize("NFKC", classes[index]).casefold().rstrip(".")
        other = most_frequent_by_key.setdefault(key, index)
        if counts[index] < MAX_MISSPELLED_RATIO * counts[other]:
            logger.warning(
                "%s: label %r (%d rows) is a separate class, but may be a misspelling of %r",
                *(title, classes[index], counts[index], classes[other]),
            )


def attach_candidates(dataset: Dataset, path: Path, dialect: Dialect) -> Dataset:
    """Add the candidate sets of the 0/1 matrix at `path`, whose header may add classes."""
    with prefix_errors(path):
        raw_table = read_embedded_candidates(path, len(dataset.X), dialect)
        # The header holds class names, which may be numbers. The delimiter may be another one.
        raw_table = raw_table or read_table(path, (), replace(dialect, header=True, delimiter=None))
        candidates, classes = read_candidate_matrix(raw_table, len(dataset.X), dataset.classes)
    # An unknown label is -1, which selects the trailing -1.
    labels = np.array([*map(classes.index, dataset.classes), -1])[dataset.labels]
    return replace(dataset, labels=labels, classes=classes, candidates=candidates)
