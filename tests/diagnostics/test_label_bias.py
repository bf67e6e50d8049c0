"""The test for biased complementary labels."""

import numpy as np
import pytest
from helpers import make_biased_data, make_blobs

from klrbench.diagnostics.label_bias import compute_bias_p_value, diagnose_label_bias
from klrbench.experiment.scenarios.label_generators import LabelGenerator


@pytest.mark.parametrize(
    ("true_labels_per_class", "expected"), [(0, "unidentified"), (2, "estimable")]
)
def test_bias_with_uniform_marginals_is_detected(true_labels_per_class, expected):
    X, _, candidates, _ = make_biased_data(300, true_labels_per_class)
    assert diagnose_label_bias(X, (), candidates) == expected


@pytest.mark.parametrize(
    "generator",
    [
        LabelGenerator("uniform", 3),
        LabelGenerator("uniform", 8, 3),
        LabelGenerator("uniform", 5, wrong_share=0.15, full_share=0.1, empty_share=0.1),
        LabelGenerator("flip", 6, flip_probability=0.7),
    ],
)
def test_p_value_is_valid_for_uniform_labels_with_skewed_classes(generator):
    p_values = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        prior = rng.dirichlet(np.full(generator.class_count, 0.3))
        X, y = make_blobs(300, generator.class_count, seed=seed, class_prior=prior)
        p_values.append(compute_bias_p_value(X, (), generator.generate_candidates(y, X, rng)))
    assert min(p_values) > 0.05


@pytest.mark.parametrize("is_grouped", [False, True])
def test_duplicate_and_grouped_rows_cause_no_false_positive(is_grouped):
    rng = np.random.default_rng(0)
    X, y = make_blobs(60, 5)
    rows = np.repeat(np.arange(60), 15)
    candidates = LabelGenerator("uniform", 5).generate_candidates(y, X, rng)[rows]
    noisy_X = X[rows] + rng.normal(scale=1e-3, size=(900, 4))
    assert diagnose_label_bias(noisy_X, (), candidates) == "unidentified"
    arguments = (noisy_X, (), candidates, rows) if is_grouped else (X[rows], (), candidates)
    assert diagnose_label_bias(*arguments) == "none"


@pytest.mark.parametrize("candidates", [np.ones((50, 4), bool), np.eye(2, dtype=bool)[[0] * 50]])
def test_p_value_is_one_for_full_sets_and_binary_labels(candidates):
    assert compute_bias_p_value(make_blobs(50, 2)[0], (), candidates) == 1
