"""Validation of configs, overrides and sweeps, and the `init` command."""

from pathlib import Path

import pytest

from klrbench.experiment.config import list_shipped_configs, load_config
from klrbench.experiment.model_settings import PRESETS
from klrbench.papers.published import TABLE_1

MINIMAL = "dataset: digits\nscenario: {kind: long_tail}\n"
COMPLEMENTARY = "dataset: digits\nscenario: {kind: complementary, %s}"
ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)
)


def load_experiment(text, *overrides):
    Path("a.yaml").write_bytes(text.encode())
    return load_config(Path("a.yaml"), overrides).points[0].experiment


def test_minimal_config_uses_default_settings():
    experiment = load_experiment(MINIMAL)
    assert experiment.methods == ("baseline", "ccp")
    assert experiment.model.preset == "blend"
    assert experiment.model.search == "adaptive"
    assert experiment.seeds.sources == 10
    assert experiment.seeds.targets == 10


def test_keys_override_preset_and_numbers_parse_as_decimal():
    experiment = load_experiment(
        "\ufeff" + MINIMAL + "model: {preset: paper, C: 1e-6}\nseeds: {base: 010}\r\n"
    )
    assert experiment.model.C == (1e-06,)
    assert experiment.model.gamma == PRESETS["paper"]["gamma"]
    assert experiment.seeds.base == 10


def test_overrides_set_nested_keys():
    experiment = load_experiment(
        MINIMAL, "seeds.sources=2", "model.C=[1e2, 1]", "dataset.first_classes=3"
    )
    assert experiment.seeds.sources == 2
    assert experiment.model.C == (1, 100)
    assert experiment.dataset.name == "digits"
    assert experiment.dataset.first_classes == 3


@pytest.mark.parametrize("name", list_shipped_configs())
def test_shipped_config_is_valid_and_matches_table1_protocol(name):
    experiment = load_config(list_shipped_configs()[name]).points[0].experiment
    for entry in TABLE_1:
        if entry.config_name == name:
            assert experiment.scenario.model_dump() == entry.build_scenario_config()
            assert experiment.model == load_experiment(MINIMAL + "model: {preset: paper}").model


INVALID_CONFIGS = {
    "line 3: duplicate key 'dataset'": MINIMAL + "dataset: satimage",
    "seeds: unknown key 'source'; did you mean 'sources'": MINIMAL + "seeds: {source: 1}",
    "scenario: unknown key 'n_auxiliary'": MINIMAL.replace("}", ", n_auxiliary: 5}"),
    "scenario.n_test: should be greater than or equal to 1": MINIMAL.replace("}", ", n_test: 0}"),
    "did you mean 'long_tail'": MINIMAL.replace("long_tail", "longtail"),
    "scenario: is required": "dataset: digits",
    "model.C: should be a finite number": MINIMAL + "model: {C: [1, nan]}",
    "model.gamma: expected a number, got the boolean True": MINIMAL + "model: {gamma: [true]}",
    "model.C: should have at least 1": MINIMAL + "model: {C: []}",
    "seeds.sources: should be less than or equal to 1000": MINIMAL + "seeds: {sources: 1000000}",
    "methods: long_tail has no method 'krr'": MINIMAL + "methods: [krr]",
    "methods: long_tail has no method 'em'": MINIMAL + "methods: [em]",
    "scenario.kind complementary does not support": MINIMAL.replace("long_tail", "complementary")
    + "methods: [{name: mine, function: a.py:f}]",
    "requires the key 'function' or 'model'": MINIMAL + "methods: [{name: mine}]",
    "expect.ccp: unknown metric": MINIMAL + "expect: {ccp: {acuracy: [0, 1]}}",
    "has no class or function 'SVD'": MINIMAL + "model: {estimator: sklearn.svm.SVD}",
    "not a scikit-learn classifier": MINIMAL + "model: {estimator: sklearn.svm.SVR}",
    "no parameter 'gama'": MINIMAL + "model: {estimator: sklearn.svm.SVC, grid: {gama: [1]}}",
    "'C' parameter of SVC": MINIMAL + "model: {estimator: sklearn.svm.SVC, grid: {C: [1, -1]}}",
    "put an estimator's parameters under params or grid": MINIMAL
    + "model: {estimator: sklearn.svm.SVC, C: [1]}",
    "did you mean 'n_source'": MINIMAL + "sweep: {scenario.n_sourc: [1, 2]}",
    "non-empty list of distinct values": MINIMAL + "sweep: {seeds.base: [1, 1]}",
    "points exceed the limit": MINIMAL + f"sweep: {{seeds.base: {[*range(600)]}}}",
    "more than the dataset's": MINIMAL + "sweep: {scenario.n_source: [100, 9000]}",
    "at most 100000 bytes": MINIMAL + "#" * 100_000,
    "or 20 levels": MINIMAL + "seeds: " + "[" * 5000 + "]" * 5000,
    "row 2 sums to 0.9": COMPLEMENTARY % "transition: [[0, 1], [0.9, 0]]",
    "row 1 has a negative": COMPLEMENTARY % "transition: [[-1, 2], [1, 0]]",
    "has 2 rows, but the dataset has 10": COMPLEMENTARY % "transition: [[0, 1], [1, 0]]",
    "n_ruled_out must be less than": COMPLEMENTARY % "n_ruled_out: 10",
    "dataset: exactly one of the keys": MINIMAL.replace("digits", "{openml: 1, path: a.csv}"),
    "did you mean 'satimage'": MINIMAL.replace("digits", "satimag"),
    "nowhere.csv: no such file": MINIMAL.replace("digits", "{path: nowhere.csv}"),
    "model.truncation must be less than 1/20": MINIMAL + "model: {truncation: 0.05}",
    "line 3: not valid YAML": MINIMAL + "\tseeds: 1",
    "not valid YAML: could not determine": MINIMAL + "seeds: !!python/name:os.getcwd",
    "exceeds the limit of 5000 values": ALIAS_BOMB,
    "is reserved for a built-in column": MINIMAL + "metrics: [{name: accuracy, function: a.py:f}]",
    "metrics: 'm' is listed twice": MINIMAL + "metrics: [&m {name: m, function: a.py:f}, *m]",
    "metrics: m: cannot load": MINIMAL + "metrics: [{name: m, function: missing.py:f}]",
    "got the estimator": MINIMAL + "methods: [{name: m, function: sklearn.svm.SVC}]",
    "name: must have 1 to 100 letters": MINIMAL + "name: ../elsewhere",
    "save_predictions needs about": "dataset: {synthetic: {}}\nsave_predictions: true\n"
    "scenario: {kind: long_tail, n_test: 90000}\nseeds: {sources: 1000, targets: 1000}",
    "expected a mapping with the keys": "",
}


@pytest.mark.parametrize("message", INVALID_CONFIGS)
def test_invalid_config_fails_with_one_message_before_any_fit(cli, message):
    Path("a.yaml").write_text(INVALID_CONFIGS[message])
    status, output, messages = cli("run", "smoke", "a.yaml")
    assert status == 2
    assert output == ""
    assert messages.count("\n") == 1
    assert message in messages
    assert not Path("results").exists()


@pytest.mark.parametrize("override", ["seeds.base", "seeds.base=[1", "methods.first=ccp"])
def test_invalid_override_error_names_the_override(cli, override):
    status, _, messages = cli("run", "smoke", "--set", override)
    assert status == 2
    assert f"--set {override}:" in messages


def test_duplicate_config_names_are_rejected(cli):
    Path("smoke.yaml").write_text(MINIMAL)
    status, _, messages = cli("run", "smoke", "smoke.yaml")
    assert status == 2
    assert "2 configs are named 'smoke'" in messages


def test_init_lists_and_copies_configs_without_overwriting(cli):
    listed = cli("init")[1]
    assert "digits_longtail" in listed
    assert "dionis_longtail" not in listed
    assert cli("init", "dionis_longtail")[0] == 0
    assert cli("init", "mine")[0] == 0
    assert load_config(Path("mine.yaml")).points[0].experiment.scenario.kind == "long_tail"
    Path("mine.yaml").write_text("edited")
    assert cli("init", "mine")[0] == 2
    assert Path("mine.yaml").read_text() == "edited"


def test_override_under_swept_key_applies_to_every_sweep_point():
    Path("a.yaml").write_text(
        MINIMAL + "sweep: {dataset: [digits, {name: letter}], model: [{preset: paper}, {}]}"
    )
    points = load_config(Path("a.yaml"), ["dataset.first_classes=3", "model.folds=4"]).points
    settings = [(p.experiment.dataset.first_classes, p.experiment.model.folds) for p in points]
    assert settings == [(3, 4)] * 4


def test_label_shift_default_methods_include_bayes():
    assert load_experiment(MINIMAL.replace("long_tail", "label_shift")).methods == (
        "baseline",
        "ccp",
        "bayes",
    )
