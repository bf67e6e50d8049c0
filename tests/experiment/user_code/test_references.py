"""Invalidation of cache keys and loaded modules after edits to imported user files."""

import sys
from pathlib import Path

import pytest

from klrbench.experiment.user_code.references import (
    compute_code_digest,
    load_object,
    resolve_reference,
)

ENTRY_POINTS = {
    "subdirectory": "from lib.net import get_value",
    "submodule": "from lib import net\nget_value = net.get_value",
    "relative": "from lib.wrapper import get_value",
    "deferred": "def get_value():\n    import lib.net\n    return lib.net.get_value()",
    "dynamic": "import importlib\nget_value = importlib.import_module('lib.net').get_value",
    "sys_path": "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/lib')\n"
    "from net import get_value",
}


@pytest.fixture(autouse=True)
def isolated_import_state(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("net", "my"):
        sys.modules.pop(name, None)


def write_project(directory, entry_point, value):
    """Write a project whose `get_value()` returns `value`, and return the function's reference."""
    Path(directory, "lib").mkdir(parents=True, exist_ok=True)
    Path(directory, "my.py").write_text(entry_point)
    Path(directory, "lib/wrapper.py").write_text("from .net import get_value")
    Path(directory, "lib/net.py").write_text(f"def get_value(): return {value}")
    return resolve_reference("my.py:get_value", Path(directory))


@pytest.mark.parametrize("style", ENTRY_POINTS)
def test_edited_import_is_reloaded_and_changes_digest(style):
    digests = []
    for value in (1, 2, 1):
        reference = write_project(".", ENTRY_POINTS[style], value)
        assert load_object(reference)() == value
        digests.append(compute_code_digest(reference))
    assert digests[0] != digests[1]
    assert digests[0] == digests[2]


def test_file_that_is_not_imported_does_not_change_digest():
    reference = write_project(".", ENTRY_POINTS["subdirectory"], 1)
    load_object(reference)
    digest = compute_code_digest(reference)
    Path("metrics.py").write_text("def compute_mcc(labels, proba): return 0")
    assert compute_code_digest(reference) == digest


SHARED_FILE = """
from math import floor
def round_value(value): return floor(value)
def get_value(): return round_value(1.5)
"""


@pytest.mark.parametrize(
    ("old", "new", "changes_digest"),
    [
        ("floor\n", "floor, pi\nimport scipy\ndef compute_metric(): return scipy, pi\n", False),
        ("floor\n", "floor  # A comment.\n", False),
        ("floor(value)", "floor(value + 1)", True),
        ("import floor", "import ceil as floor", True),
        ("floor\n", "floor\nimport scipy\n", True),
        ("floor\n", "floor\n@staticmethod\ndef register(): pass\n", True),
    ],
)
def test_digest_includes_only_reachable_code_of_entry_file(old, new, changes_digest):
    sources = SHARED_FILE, SHARED_FILE.replace(old, new)
    before, after = (compute_code_digest(write_project(".", source, 1)) for source in sources)
    assert (before != after) == changes_digest


@pytest.mark.parametrize(
    "entry_point",
    [
        "def get_value(): return globals()['get_' + 'other']()",
        "from lib.net import get_value",
    ],
    ids=["reflection", "circular import"],
)
def test_digest_includes_indirectly_reachable_function(entry_point):
    digests = set()
    for value in (1, 2):
        source = f"{entry_point}\ndef get_other(): return {value}"
        reference = write_project(".", source, 0)
        Path("lib/net.py").write_text("def get_value():\n    import my\n    return my.get_other()")
        assert load_object(reference)() == value
        digests.add(compute_code_digest(reference))
    assert len(digests) == 2


@pytest.mark.parametrize("style", ["subdirectory", "submodule"])
def test_identically_named_modules_are_isolated_per_project(style):
    references = {value: write_project(f"p{value}", ENTRY_POINTS[style], value) for value in (1, 2)}
    assert [load_object(references[value])() for value in (1, 2, 1)] == [1, 2, 1]


def test_module_reference_is_reloaded_after_edit(monkeypatch):
    monkeypatch.syspath_prepend(Path("lib").resolve())
    digests = set()
    for value in (1, 2):
        write_project(".", "", value)
        assert load_object("net.get_value")() == value
        digests.add(compute_code_digest("net.get_value"))
    assert len(digests) == 2
