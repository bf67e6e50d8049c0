"""Tests of the manual's examples, links and coverage, and of the `reproduce` targets."""

import doctest
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pandas as pd
import pytest
import typer
from helpers import make_blobs, read_csv

import klrbench
from klrbench.cli.app import ReproduceTarget, app
from klrbench.data.dataset import DatasetSettings
from klrbench.data.sources import download
from klrbench.data.sources.catalogue import CATALOGUE, CatalogueEntry
from klrbench.experiment.config import find_config, load_config
from klrbench.experiment.model_settings import ModelSettings
from klrbench.experiment.scenarios import SCENARIOS
from klrbench.experiment.settings import Experiment
from klrbench.papers import reproduce
from klrbench.papers.published import TABLE_1
from klrbench.results.metrics import METRICS

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))
}
SMALL_SAMPLE_SIZE = 100


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S)


def find_code_words(*pages):
    """Return the identifiers and options that `pages` show as code."""
    code = " ".join(re.findall(r"`+([^`]+)`+", "".join(PAGES[page] for page in pages)))
    return set(re.findall(r"[\w-]+", code))


PYTHON_EXAMPLES = [
    pytest.param(code, id=f"{Path(page).stem}-{index}")
    for page in PAGES
    for index, code in enumerate(find_code_blocks(page, "python"))
    if "dask_jobqueue" not in code
]


@pytest.mark.parametrize("code", PYTHON_EXAMPLES)
def test_python_example_runs_and_prints(code, capsys):
    exec(code, {"__name__": "example"})
    assert capsys.readouterr().out


def test_slurm_example_passes_scheduler_address_to_shipped_config(monkeypatch):
    (code,) = find_code_blocks("docs/how-to/scale-up.md", "python")
    jobqueue, commands = MagicMock(), []
    monkeypatch.setitem(sys.modules, "dask_jobqueue", jobqueue)
    monkeypatch.setattr(subprocess, "run", commands.append)
    exec(code, {})
    ((_, command, config, option, address),) = commands
    assert (command, option) == ("run", "--scheduler")
    assert address is jobqueue.SLURMCluster().__enter__().scheduler_address
    assert find_config(config).exists()


@pytest.mark.slow
def test_tutorial_commands_succeed(cli):
    page = "docs/tutorial.md"
    (config,) = find_code_blocks(page, "yaml")
    Path("first.yaml").write_text(config, "utf-8")
    for command in re.findall(r"^klrbench (.*)", "".join(find_code_blocks(page, "sh")), re.M):
        options = ["--jobs=1"] if command.startswith("run") else []
        exit_code, _, messages = cli(*shlex.split(command), *options)
        assert exit_code == 0, messages
    assert "bbse" in Path("first.html").read_text("utf-8")


@pytest.mark.parametrize("name", klrbench.__all__)
def test_public_name_has_passing_doctest(name):
    if name == "PartialLabelMLP":
        pytest.importorskip("torch")
    (test,) = doctest.DocTestFinder(recurse=False).find(getattr(klrbench, name), name, globs={})
    results = doctest.DocTestRunner().run(test)
    assert results.attempted > 0
    assert results.failed == 0


def test_api_reference_matches_docstrings():
    build_page = runpy.run_path(str(ROOT / "docs" / "build_api_reference.py"))["build_page"]
    assert PAGES["docs/reference/python-api.md"] == build_page(), "run `make docs`"


def test_reference_lists_every_command_and_option():
    commands = typer.main.get_command(app).commands
    options = {
        option
        for command in commands.values()
        for parameter in command.params
        for option in (*parameter.opts, *parameter.secondary_opts)
        if option.startswith("--")
    }
    documented = find_code_words("docs/reference/commands.md", "docs/reference/reports.md")
    assert (options | set(commands)) - documented == set()


def test_reference_lists_every_config_key():
    sections = (Experiment, DatasetSettings, ModelSettings, *SCENARIOS.values())
    keys = {key for section in sections for key in section.model_fields}
    assert keys - find_code_words("docs/reference/configs.md", "docs/reference/data.md") == set()


def test_manual_defines_every_method_and_metric():
    methods = {method.name for scenario in SCENARIOS.values() for method in scenario.methods}
    assert methods - find_code_words("docs/concepts.md") == set()
    assert set(METRICS) - find_code_words("docs/reference/output.md") == set()


@pytest.mark.slow
def test_benchmarks_named_in_manual_exist():
    code = "import run; print(*run.BENCHMARKS)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "benchmarks")
    arguments = re.findall(r'bench ONLY="?([\w ]+)', "".join(PAGES.values()))
    assert arguments
    assert set(" ".join(arguments).split()) <= set(output.decode().split())


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.fixture
def small_studies(monkeypatch):
    """Shrink the shipped configs and Table 1's sizes, and replace Satimage and ALOI by blobs."""
    X, y = make_blobs(900, 6, separation=2)
    Path("data").mkdir()
    for name in ("satimage", "aloi"):
        pd.DataFrame(X).assign(**{"class": y}).to_csv(f"data/{name}.csv", index=False)
        monkeypatch.setitem(CATALOGUE, name, CatalogueEntry(CATALOGUE[name].title, 1, (900, 4, 6)))
    for row in TABLE_1:
        monkeypatch.setitem(vars(row), "sizes", (SMALL_SAMPLE_SIZE,) * len(row.sizes))
    monkeypatch.setenv("KLRBENCH_DATA_DIR", "data")
    monkeypatch.setattr(download, "MAX_ATTEMPTS", 1)

    def load_small_config(path, overrides):
        point = load_config(path).points[0]
        dataset, scenario = point.experiment.dataset, point.experiment.scenario
        # A run is compared with Table 1 only if it has the paper's number of target draws.
        size_overrides = [] if dataset.name == "satimage" else ["seeds.targets=1"]
        if dataset.first_classes:
            size_overrides.append("dataset.first_classes=6")
        if "dataset" in point.values and not dataset.synthetic:
            size_overrides.append("sweep.dataset=[satimage]")
        for size_key in filter(None, ("n_source", "n_test", scenario.adaptation_size_key)):
            key = f"scenario.{size_key}"
            is_swept = key in point.values
            size_overrides.append(
                f"sweep.{key}=[40, 80, 160]" if is_swept else f"{key}={SMALL_SAMPLE_SIZE}"
            )
        return load_config(path, [*overrides, *size_overrides])

    monkeypatch.setattr(reproduce, "load_config", load_small_config)


@pytest.mark.slow
@pytest.mark.parametrize("target", ReproduceTarget)
def test_reproduce_target_writes_tables_and_figure(cli, small_studies, target):
    exit_code, output, messages = cli("reproduce", target, "--sources=2", "--jobs=1")
    needs_dionis = target not in ("rates", "complementary")
    assert exit_code == (1 if needs_dionis else 0), messages
    assert ("dionis could not be run: could not get OpenML dataset" in messages) == needs_dionis
    assert output
    assert read_csv(f"results/{target}.csv")
    assert Path(f"results/{target}.md").exists()
    assert Path(f"results/{target}.tex").exists()
    expected_figures = {"figure1": ["figure1-aloi"], "complementary": []}.get(target, [target])
    assert [path.stem for path in Path("results").glob("*.png")] == expected_figures
