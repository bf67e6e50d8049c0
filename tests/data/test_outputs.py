"""Matching of saved model outputs to classes."""

import numpy as np
import pandas as pd
import pytest

from klrbench.data.dataset import Dataset
from klrbench.data.frames import convert_frame_to_table
from klrbench.data.inference.features import read_features
from klrbench.data.outputs import convert_to_outputs
from klrbench.data.schema import Column
from klrbench.errors import InputError

ANIMALS = ("bird", "cat", "dog")


def convert_output_row(names, values, classes, kind="probabilities"):
    """Return one row of outputs as converted for training, and as read from a target table."""
    schema, X = tuple(map(Column, names)), np.array([values])
    dataset = convert_to_outputs(Dataset("", "", X, schema, np.array([0]), classes), kind)
    target = convert_frame_to_table(pd.DataFrame(X, columns=names))
    return np.r_[dataset.X, read_features(target, dataset.schema)[0]]


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (["dog_prob", "bird_prob", "cat_prob"], ANIMALS, [0.3, 0.2, 0.5]),
        (["P(Dog)", "P(Bird)", "P(Cat)"], ANIMALS, [0.3, 0.2, 0.5]),
        (["dogScore", "p_bird", "cat"], ANIMALS, [0.3, 0.2, 0.5]),
        (["p_1", "p_10", "p_2"], ("1", "2", "10"), [0.5, 0.2, 0.3]),
        (["1", "2", "3"], ("0", "1", "2"), [0.5, 0.3, 0.2]),
        (["p0", "p1", "p2"], ("a", "b", "p"), [0.5, 0.3, 0.2]),
    ],
)
def test_columns_are_matched_by_name_or_else_by_index(names, classes, expected):
    np.testing.assert_array_equal(
        convert_output_row(names, [0.5, 0.3, 0.2], classes), [expected] * 2
    )


@pytest.mark.parametrize(
    ("name", "classes", "kind", "expected"),
    [
        ("p_fraud", ("fraud", "legit"), "probabilities", 0.75),
        ("fraud_logit", ("fraud", "legit"), "logits", -0.25),
        ("p_legit", ("fraud", "legit"), "probabilities", 0.25),
        ("p_not_fraud", ("fraud", "not fraud"), "probabilities", 0.25),
        ("score", ("fraud", "legit"), "probabilities", 0.25),
        ("1", ("1", "2"), "probabilities", 0.25),
    ],
)
def test_single_column_is_converted_to_second_class(name, classes, kind, expected):
    np.testing.assert_array_equal(
        convert_output_row([name], [0.25], classes, kind), [[expected]] * 2
    )


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["dog_prob", "brd_prob", "cat_prob"], ANIMALS),
        (["p_not_fraud"], ("fraud", "legit")),
        (["output_0"], ("0", "1")),
    ],
)
def test_ambiguous_column_names_are_rejected(names, classes):
    with pytest.raises(InputError, match=f"output column '{names[0]}'"):
        convert_output_row(names, [1 / len(names)] * len(names), classes)
