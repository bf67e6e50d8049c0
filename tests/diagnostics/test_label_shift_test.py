"""The MMD test of the label-shift assumption."""

import numpy as np
import pytest
from helpers import CLASS_MEANS, UNIFORM, make_table, sample_gaussians

from klrbench.diagnostics.label_shift_test import run_label_shift_test
from klrbench.shift.groups import Groups


@pytest.mark.parametrize("source_prior", [UNIFORM, [0.02, 0.03, 0.05, 0.9]])
def test_false_positive_rate_is_controlled_under_label_shift(source_prior):
    p_values = []
    for seed in range(40):
        X, y = sample_gaussians(200, source_prior, seed)
        y[:4], X[:4] = np.arange(4), CLASS_MEANS + np.random.default_rng(seed).normal(size=(4, 3))
        target = sample_gaussians(
            60, np.random.default_rng(seed).dirichlet(np.ones(4)), 100 + seed
        )[0]
        repeated_rows = np.repeat(np.arange(60), 3)
        result = run_label_shift_test(
            X, y, Groups(np.arange(200)), target[repeated_rows], Groups(repeated_rows)
        )
        p_values.append(result.p_value)
    assert np.mean(np.array(p_values) < 0.05) <= 0.1


def test_non_finite_statistic_is_rejected():
    (X, y), groups = sample_gaussians(100, UNIFORM, 0), Groups(np.arange(100))
    result = run_label_shift_test(X, y, groups, X + np.array([np.inf, 0, 0]), groups)
    assert np.isnan(result.p_value)
    assert result.is_rejected()
    assert run_label_shift_test(X, y, groups, X + np.array([1e90, 0, 0]), groups).is_rejected()


def test_false_positive_rate_is_low_for_target_of_one_minority_class():
    rejected_count = 0
    for seed in range(60):
        X, y = make_table([300, 5], 2, separation=3, seed=seed)
        target = make_table([0, 300], 2, separation=3, seed=100 + seed)[0]
        groups = Groups.from_row_count(305), Groups.from_row_count(300)
        result = run_label_shift_test(X.to_numpy(), y, groups[0], target.to_numpy(), groups[1])
        rejected_count += result.is_rejected()
    assert rejected_count <= 2
