"""The metrics that are computed from per-class counts."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from klrbench.results.metrics import compute_metrics
from klrbench.results.outcome import Outcome


def test_macro_f1_shot_accuracies_and_prevalence_errors_match_definitions():
    labels, decisions = np.array([0, 0, 1, 1, 2, 2, 3, 3]), np.array([0, 0, 1, 0, 4, 4, 3, 3])
    shares = {"estimated_prior": np.full(5, 0.2), "batch_counts": np.array([5, 5, 0, 0, 0])}
    counts, proba = np.array([101, 100, 20, 19, 5]), np.full((8, 5), 0.2)
    metrics = compute_metrics(
        Outcome(counts, np.ones(5) / 5, 0, proba, decisions=decisions, labels=labels, **shares)
    )
    assert metrics["macro_f1"] == pytest.approx(f1_score(labels, decisions, average="macro"))
    assert [metrics[f"{part}_accuracy"] for part in ("many", "medium", "few")] == [1, 0.25, 1]
    assert metrics["share_error"] == pytest.approx((2 * 0.3 + 3 * 0.2) / 5)
    assert metrics["relative_share_error"] == pytest.approx((2 * 0.3 / 0.55 + 3 * 0.2 / 0.05) / 5)
