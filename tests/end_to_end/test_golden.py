"""Regression test of each scenario's scores against the values in tests/golden.

After an intended numerical change, `make golden` stores the new values, and the reference results
must be recomputed. The tolerances allow for the solver's tolerance on another processor.
"""

from pathlib import Path

import pytest
from helpers import read_csv

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.mark.parametrize("config", sorted(GOLDEN.glob("*.yaml")), ids=lambda path: path.stem)
def test_scores_match_golden_values(cli, config):
    assert cli("run", config, "--jobs=1")[0] == 0
    actual_rows, golden_rows = (
        read_csv(f"results/{config.stem}/repeats.csv"),
        read_csv(config.with_suffix(".csv")),
    )
    for actual, golden in zip(actual_rows, golden_rows, strict=True):
        for column in ("method", "rows_digest", "C", "gamma", "kernel", "warp", "whiten"):
            assert actual[column] == golden[column]
        assert float(actual["accuracy"]) == pytest.approx(float(golden["accuracy"]), abs=0.004)
        loss, golden_loss = (float(row["cross_entropy"] or 0) for row in (actual, golden))
        assert loss == pytest.approx(golden_loss, rel=0.01)
