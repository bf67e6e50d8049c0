"""Reading of a transition matrix."""

from pathlib import Path

import numpy as np
import pytest

from klrbench.data.raw_table import Dialect
from klrbench.data.transition import read_transition
from klrbench.errors import InputError

EXPECTED = [[0, 0.25, 0.75], [1, 0, 0], [0.4, 0.6, 0]]


def read_transition_text(text, classes):
    Path("matrix.csv").write_text(text.replace("/", "\n") + "\n")
    return read_transition(Path("matrix.csv"), classes, Dialect())


@pytest.mark.parametrize("classes", ["abc", "012"])
@pytest.mark.parametrize(
    "template",
    [
        "0,0.25,0.75/1,0,0/0.4,0.6,0",
        "{2},{0},{1}/0,0.4,0.6/0.75,0,0.25/0,1,0",
        "{2},0,0.4,0.6/{0},0.75,0,0.25/{1},0,1,0",
        ",{2},{0},{1}/{1},0,1,0/{0},0.75,0,0.25/{2},0,0.4,0.6",
        "true class,{0},{1},{2}/{0},0,0.25,0.75/{1},1,0,0/{2},0.4,0.6,0",
    ],
)
def test_every_layout_is_read_in_class_order(template, classes):
    matrix, names = read_transition_text(template.format(*classes), tuple(classes))
    np.testing.assert_array_equal(matrix, EXPECTED)
    assert names == tuple(classes)


def test_additional_class_in_matrix_header_is_appended():
    matrix, names = read_transition_text("c,a,b/0,0.4,0.6/0.75,0,0.25/0,1,0", ("a", "b"))
    np.testing.assert_array_equal(matrix, EXPECTED)
    assert names == ("a", "b", "c")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1/1,0", "3 classes: a, b, c"),
        ("a,b,x/0,1,0/1,0,0/1,0,0", "class 'c'"),
        ("a,b,c/0,1,0/1,,0/1,0,0", "row 3, column 'b': missing transition probability"),
    ],
)
def test_invalid_transition_file_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        read_transition_text(text, ("a", "b", "c"))
