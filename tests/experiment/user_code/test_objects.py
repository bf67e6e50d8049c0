"""The digest of a Python object depends on its code and state, not on its source location."""

import pickle
import sys
from pathlib import Path

import pytest

from klrbench.experiment.user_code.objects import ObjectReference

CELL = """
import numpy as np
from sklearn.naive_bayes import GaussianNB

TABLE = np.arange(3)

def make_scaler(factor):
    return lambda X: X * factor

scale = make_scaler(2)

def transform(X, offset=10):
    return scale(X) + offset + TABLE[2]

class Base(GaussianNB):
    exponent = 1

class Model(Base):
    def fit(self, X, y):
        return super().fit(transform(X) ** self.exponent, y)

model = Model(var_smoothing=0.5)
"""


def make_reference(source, file_name="cell", name="model"):
    """Execute `source` in a `__main__` namespace, and return a reference to its variable `name`."""
    namespace = {"__name__": "__main__"}
    exec(compile(source, file_name, "exec"), namespace)
    return ObjectReference.from_object(namespace[name])


def test_digest_ignores_file_name_line_numbers_and_unused_code():
    moved = "def unused(): pass\n\n" + CELL.replace("class Base", "# A comment.\nclass Base")
    assert make_reference(moved, "other_cell") == make_reference(CELL)


def test_digest_is_stable_across_references_to_same_object():
    reference = make_reference(CELL)
    assert ObjectReference.from_object(reference.value) == reference


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("var_smoothing=0.5", "var_smoothing=0.6"),
        ("** self", "* self"),
        ("exponent = 1", "exponent = 2"),
        ("offset=10", "offset=11"),
        ("TABLE[2]", "TABLE[1]"),
        ("arange(3)", "arange(1, 4)"),
        ("make_scaler(2)", "make_scaler(3)"),
        ("X * factor", "X / factor"),
    ],
)
def test_digest_changes_with_any_reachable_code_or_value(old, new):
    assert make_reference(CELL.replace(old, new)) != make_reference(CELL)


def test_lazily_imported_module_is_reloaded_and_hashed(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    source = "def get_value():\n    from deferred_settings import VALUE\n    return VALUE"
    references = set()
    for value in (1, 2):
        Path("deferred_settings.py").write_text(f"VALUE = {value}")
        references.add(reference := make_reference(source, name="get_value"))
        assert reference.value() == value
    assert len(references) == 2
    del sys.modules["deferred_settings"]


def test_pickled_reference_includes_state_of_user_module(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("loaded_settings.py").write_text("VALUE = 1")
    source = "import loaded_settings\ndef get_value(): return loaded_settings.VALUE"
    first = make_reference(source, name="get_value")
    sys.modules["loaded_settings"].VALUE = 2
    second = make_reference(source, name="get_value")
    del sys.modules["loaded_settings"]
    assert first != second
    assert [pickle.loads(pickle.dumps(r)).value() for r in (first, second)] == [1, 2]
