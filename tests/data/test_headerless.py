"""Alignment of a headerless target file to its training file."""

from pathlib import Path

import numpy as np
import pytest

from klrbench.data.dataset import DatasetSettings
from klrbench.data.load import load_dataset
from klrbench.data.raw_table import Dialect
from klrbench.data.target import TargetFile
from klrbench.errors import InputError


def load_training_file(**settings):
    Path("train.csv").write_text("1,2,3,4\n5,6,7,8\n")
    return load_dataset(DatasetSettings(path="train.csv", header=False, **settings))


def read_target_row(row, label, ignore):
    schema = load_training_file(label=label, ignore=ignore).schema
    Path("target.csv").write_text(row)
    target = TargetFile(Path("target.csv"), schema, Dialect(header=False), None, None, label, False)
    return next(target.iter_chunks())


@pytest.mark.parametrize(
    ("label", "ignore", "row", "expected", "has_labels"),
    [
        ("1", ["4"], "1,2,3,4", [2, 3], True),
        ("1", ["4"], "2,3", [2, 3], False),
        ("1", [], "2,3,4,", [2, 3, 4], False),
        ("4", ["1"], "1,2,3", [2, 3], False),
        ("3", ["4"], "1,2,4", [1, 2], False),
    ],
)
def test_target_columns_are_aligned_when_width_is_unambiguous(
    label, ignore, row, expected, has_labels
):
    chunk = read_target_row(row, label, ignore)
    np.testing.assert_array_equal(chunk.X, [expected])
    assert (chunk.labels is not None) == has_labels


@pytest.mark.parametrize(
    ("label", "ignore", "row"), [("1", ["4"], "2,3,4"), ("4", [], "0,1,2,3,4")]
)
def test_target_with_ambiguous_column_count_is_rejected(label, ignore, row):
    with pytest.raises(InputError, match="the training file has 4"):
        read_target_row(row, label, ignore)


def test_fixed_test_file_with_different_column_count_is_rejected():
    Path("test.csv").write_text("0,1,2,3,4\n")
    with pytest.raises(InputError, match="5 columns and no header, but the training file has 4"):
        load_training_file(test="test.csv")
