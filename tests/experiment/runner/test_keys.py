"""Invalidation of cache keys by changes to source code and settings."""

import shutil
from pathlib import Path

import pytest

from klrbench.experiment.runner import keys
from klrbench.experiment.scenarios import SCENARIOS


@pytest.mark.parametrize(
    ("file", "edit", "refits", "rescores"),
    [
        ("kernel/fit.py", lambda text: text + "\n\n# A comment.\n", False, False),
        ("kernel/fit.py", lambda text: text.replace('"""Fit ', '"""Now fit '), False, False),
        ("models/cost.py", lambda text: text + "X = 1\n", True, True),
        ("report/new.py", lambda text: "X = 1\n", False, False),
        ("results/metrics.py", lambda text: text + "X = 1\n", False, True),
        ("shift/priors.py", lambda text: text + "X = 1\n", False, True),
        ("kernel/fit.py", lambda text: text + "X = 1\n", True, True),
        ("new/thing.py", lambda text: "X = 1\n", True, True),
    ],
)
def test_only_numerical_code_changes_cache_keys(
    file, edit, refits, rescores, tmp_path, monkeypatch
):
    before = keys.hash_fitting_code(), keys.hash_scoring_code()
    shutil.copytree(keys.PACKAGE_DIRECTORY, "copy")
    path = Path("copy", file)
    text = path.read_text("utf-8") if path.exists() else ""
    assert edit(text) != text
    path.parent.mkdir(exist_ok=True)
    path.write_text(edit(text), "utf-8")
    monkeypatch.setattr(keys, "PACKAGE_DIRECTORY", tmp_path / "copy")
    assert (keys.hash_fitting_code() != before[0]) == refits
    assert (keys.hash_scoring_code() != before[1]) == rescores


@pytest.mark.parametrize("kind", SCENARIOS)
@pytest.mark.parametrize("uses_candidates", [False, True])
def test_new_scenario_setting_changes_model_key_by_default(kind, uses_candidates):
    class Extended(SCENARIOS[kind]):
        new_setting: int = 0

    first, second = (Extended(kind=kind, new_setting=value) for value in (0, 1))
    assert first.get_source_settings(uses_candidates) != second.get_source_settings(uses_candidates)
