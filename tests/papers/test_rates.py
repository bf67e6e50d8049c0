"""Convergence rates on synthetic data."""

from pathlib import Path

import pytest
import yaml
from helpers import read_csv

from klrbench.papers.rates import iter_rates
from klrbench.report.statistics import estimate_log_slope
from klrbench.results.reading import read_runs


def test_schedule_sets_bandwidth_and_excess_risk_decreases(cli):
    config = {
        "dataset": {"synthetic": {"dimension": 2, "alpha": 0.5, "beta": 0.5, "rows": 20_000}},
        "scenario": {"kind": "long_tail", "source_alpha": 10},
        "model": {"C": 1, "schedule": {}, "scaling": "none", "reference_class": True},
        "sweep": {"scenario.n_source": [100, 300, 900]},
        "seeds": {"sources": 3, "targets": 1},
    }
    Path("a.yaml").write_text(yaml.safe_dump(config))
    assert cli("run", "a.yaml", "--jobs", 1)[0] == 0
    bandwidth = 100 ** (-1 / (1.5 * 0.5 + 2))
    assert float(read_csv("results/a/repeats.csv")[0]["gamma"]) == pytest.approx(bandwidth**-2)
    entropy_rate, error_rate = iter_rates(read_runs(Path("results/a")))
    assert entropy_rate.exponent == pytest.approx(-0.75 / 2.75)
    assert error_rate.exponent == pytest.approx(-0.75 / 5.5)
    assert estimate_log_slope(entropy_rate.sizes, entropy_rate.excess).mean < -0.15
