"""The filters that exclude rows of a dataset before an experiment samples from it.

Neither filter removes a row of a fixed test file.
"""

from dataclasses import replace

import numpy as np

from klrbench.data.dataset import Dataset
from klrbench.errors import InputError, format_list

# One row each for the source, adaptation and test sets.
MIN_CLASS_ROWS = 3


def drop_duplicate_rows(dataset: Dataset, uses_labels: bool) -> tuple[Dataset, list[str]]:
    """Return `dataset` with duplicates merged according to `dataset.duplicates`, and notes.

    Duplicates that come from resampling would otherwise leak from the source into the test set.
    """
    merged, message = dataset.merge_duplicates(uses_labels)
    return merged, [message] if message else []


def drop_small_classes(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """Return `dataset` without classes below `MIN_CLASS_ROWS`, and a note that lists them.

    A dataset with a fixed test file is already split, so it keeps all classes.
    """
    if dataset.is_test is not None:
        return dataset, []
    labels, counted = dataset.labels, "distinct rows"
    if dataset.groups is not None:
        labels, counted = np.unique(np.c_[labels, dataset.groups], axis=0)[:, 0], "groups"
    is_large = np.bincount(labels, minlength=len(dataset.classes)) >= MIN_CLASS_ROWS
    if is_large.all():
        return dataset, []
    requirement = (
        f"the {MIN_CLASS_ROWS} {counted} required for the source, adaptation and test sets"
    )
    if is_large.sum() < 2:
        raise InputError(f"{dataset.title}: fewer than two classes have {requirement}")
    names = format_list([repr(dataset.classes[label]) for label in np.flatnonzero(~is_large)])
    filtered = dataset.select_classes(is_large)
    excluded_row_count = dataset.excluded_row_count + len(dataset.X) - len(filtered.X)
    return replace(filtered, excluded_row_count=excluded_row_count), [
        f"These classes of {dataset.title} lack {requirement}, and are excluded: {names}."
    ]
