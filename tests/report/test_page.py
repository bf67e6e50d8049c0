"""`klrbench report`, and the escaping of user text from a run to every output."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import compile_latex, read_csv, write_config

from klrbench.report.page import PageHooks, build_sections
from klrbench.results.reading import read_runs

MARKUP_NAMES = ["<b>a&b_c%</b>", "a|b", "=1+1", "$x^$ \\é"]
STORED_RUN = Path(__file__).parents[1] / "formats" / "version-3"


@pytest.fixture
def markup_run(cli):
    """A stored sweep whose classes and methods have names that contain markup."""
    Path("mine.py").write_text("def estimate(source, labels, target): return target.mean(axis=0)")
    user_methods = [{"name": name, "function": "mine.py:estimate"} for name in MARKUP_NAMES]
    config = write_config(
        scenario={"kind": "label_shift"},
        methods=["baseline", "ccp", *user_methods],
        sweep={"scenario.n_unlabelled": [20, 100]},
        seeds={"sources": 2},
    )
    data = Path("data.csv").read_text()
    for index, name in enumerate(MARKUP_NAMES):
        data = data.replace(f"c{index}", name)
    Path("data.csv").write_text(data, "utf-8")
    assert cli("run", config, "--jobs=1")[0] == 0
    shutil.rmtree("results/.cache")
    Path("data.csv").unlink()
    return "results/a"


def test_markup_in_names_is_escaped_and_latex_compiles(cli, markup_run):
    assert "'=1+1" in {row["class"] for row in read_csv("results/a/classes.csv")}
    assert "'=1+1 mean" in cli("table", markup_run, "--columns=method", "--format=csv")[1]
    assert r"\<b\>a\&b_c%\</b\>" in cli("table", markup_run)[1]
    assert "| =1+1 " in cli("table", markup_run, "--rows=class")[1]
    layouts = ["--notes=full", "--columns=method", "--rows=class", "--columns=method,metric"]
    compile_latex("\n".join(cli("table", markup_run, "--format=tex", x)[1] for x in layouts))


@pytest.mark.slow
def test_page_loads_offline_without_errors_at_wide_and_narrow_viewports(cli, markup_run):
    assert cli("report", markup_run, "--out=a.html", "--figures=figures")[0] == 0
    assert Path("figures/a-curves.pdf").read_bytes().startswith(b"%PDF")
    assert Path("figures/a-curves.png").read_bytes().startswith(b"\x89PNG")
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    from playwright.sync_api import sync_playwright

    errors, requested_urls, page_url = [], [], Path("a.html").resolve().as_uri()
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=chromium, args=arguments).new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(page_url)
        is_loaded = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert is_loaded == [True] * 5
        assert set(MARKUP_NAMES) <= set(page.locator("td").all_inner_texts())
        assert page.locator("b").count() == 0
        for width in (1400, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert errors == []
    assert [url for url in requested_urls if not url.startswith("data:")] == [page_url]


def test_heat_map_marks_skipped_trials_and_selection_on_grid_boundary(cli):
    cli("run", write_config(model={"preset": "paper", "C": [1e-6, 1]}), "--jobs=1")
    cli("report", "results/a", "--out=a.html")
    page = Path("a.html").read_text("utf-8")
    assert page.count('class="skipped">×') == 2
    assert "chosen on the edge in 3 of 3 draws" in page


def test_incomplete_run_is_marked_as_partial(cli):
    repeats = shutil.copytree(STORED_RUN, Path("run")) / "repeats.csv"
    repeats.write_bytes(repeats.read_bytes()[:-30])
    Path("run/search.csv").unlink()
    assert cli("report", "run", "--out=a.html")[0] == 0
    page = Path("a.html").read_text("utf-8")
    for text in ("is partial", "Only 4 of 5 source draws", "search.csv is missing", "4 × 3"):
        assert text in page
    assert cli("report", "run", "--out", repeats)[0] == 2


def test_method_color_is_consistent_across_page_sections():
    (run,) = read_runs(STORED_RUN)
    run_groups = [[run], [replace(run, methods=["oracle", "ccp"])]]
    sections = build_sections(run_groups, PageHooks(lambda runs: [], lambda runs: []))
    series = [line for section in sections for chart in section.charts for line in chart.series]
    colors = {(line.label, line.color_index) for line in series}
    assert colors == {("baseline", 0), ("ccp", 1), ("oracle", 2)}
