"""Progress reporting on a terminal and in a log."""

import re
import sys

import pytest
from helpers import make_blobs

from klrbench import KernelLogisticRegression
from klrbench.compute import progress, progress_log


def simulate_terminal(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


def read_percentages(capsys):
    return [int(value) for value in re.findall(r"fitting: +(\d+)%", capsys.readouterr().err)]


@pytest.fixture
def unthrottled_log(monkeypatch):
    monkeypatch.setattr(progress_log, "LOG_INTERVAL_SECONDS", 0)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_is_hidden_before_delay(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 3600)
    if is_terminal:
        simulate_terminal(monkeypatch)
    with progress.track_progress("fitting", 10):
        progress.advance_progress(5)
    assert capsys.readouterr().err == ""


def test_progress_bar_is_redrawn_on_terminal(monkeypatch, capsys):
    simulate_terminal(monkeypatch)
    with progress.create_progress_bar("fitting", 10) as bar:
        bar.update(4)
        bar.refresh()
    assert "\rfitting:  40%|" in capsys.readouterr().err


def test_log_receives_one_plain_line_per_interval(monkeypatch, capsys):
    timestamps = iter(range(0, 1000, 20))
    monkeypatch.setattr(progress_log, "monotonic", lambda: next(timestamps))
    with progress.create_progress_bar("", 10) as bar:
        bar.set_description_str("fitting")
        for _ in range(8):
            bar.update(1)
            bar.refresh()
            bar.clear()
    assert capsys.readouterr().err == (
        "fitting: 30%, 01:00 elapsed, 02:20 left\nfitting: 60%, 02:00 elapsed, 01:20 left\n"
    )


def test_progress_is_proportional_to_flops_up_to_maximum_fraction(unthrottled_log, capsys):
    with progress.track_progress("fitting", expected_flops=100):
        for _ in range(6):
            progress.advance_progress(20)
    assert read_percentages(capsys) == [20, 40, 60, 80, 85, 85]


def test_fit_advances_progress_at_every_iteration(unthrottled_log, capsys):
    with progress.track_progress("fitting", expected_flops=3e9):
        model = KernelLogisticRegression().fit(*make_blobs(200, 3))
    percentages = read_percentages(capsys)
    assert percentages == sorted(percentages)
    assert len(set(percentages)) >= model.n_iter_
