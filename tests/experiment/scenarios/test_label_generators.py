"""The distributions of generated complementary labels."""

from math import comb

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

from klrbench.experiment.scenarios.label_generators import LabelGenerator

TRANSITION = np.array([[0, 0.7, 0.3], [0.2, 0, 0.8], [0.45, 0.45, 0.1]])


def generate_candidates(generator, row_count=60_000, features=None):
    labels = np.arange(row_count) % generator.class_count
    return labels, generator.generate_candidates(labels, features, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("generator", "diagonal", "off_diagonal"),
    [
        (LabelGenerator("uniform", 2), 0, 1),
        (LabelGenerator("uniform", 6, 3), 0, 3 / 5),
        (LabelGenerator("uniform", 6, 2, wrong_share=0.2), 0.2, 1.8 / 5),
        (LabelGenerator("uniform", 5, full_share=0.3, empty_share=0.1), 0.1, 0.1 + 0.6 / 4),
        (LabelGenerator("random_size", 5), 0, 2.5 / 4),
        (LabelGenerator("biased", 3, transition=TRANSITION), TRANSITION, TRANSITION),
    ],
)
def test_rule_out_frequencies_match_generator_probabilities(generator, diagonal, off_diagonal):
    labels, candidates = generate_candidates(generator)
    expected = np.where(np.eye(generator.class_count), diagonal, off_diagonal)
    measured = [1 - candidates[labels == m].mean(axis=0) for m in range(generator.class_count)]
    np.testing.assert_allclose(measured, expected, atol=0.015)
    np.testing.assert_allclose(generator.compute_rule_out_probabilities(), expected)


def test_uniform_candidate_sets_are_equally_likely():
    labels, candidates = generate_candidates(LabelGenerator("uniform", 6, 2))
    sets, counts = np.unique(candidates[labels == 0], axis=0, return_counts=True)
    assert len(sets) == comb(5, 2)
    assert set(sets.sum(axis=1)) == {4}
    assert chisquare(counts).pvalue > 0.01


def test_random_set_sizes_are_binomial_for_any_class_count():
    sizes = (~generate_candidates(LabelGenerator("random_size", 6))[1]).sum(axis=1)
    expected = [60_000 * comb(6, s) / 62 for s in range(1, 6)]
    assert chisquare(np.bincount(sizes)[1:], expected).pvalue > 0.01
    assert (
        ~generate_candidates(LabelGenerator("random_size", 2000), 200)[1]
    ).mean() == pytest.approx(0.5, abs=0.01)


def test_feature_dependent_labels_match_conditional_probabilities():
    generator, x = (
        LabelGenerator("dependent", 3, projection=np.array([[0, 1, -0.5]])),
        np.repeat([[-1], [1]], 30_000, 0),
    )
    labels, candidates = generate_candidates(generator, features=x)
    assert candidates[np.arange(60_000), labels].all()
    for value in (-1, 1):
        measured = 1 - candidates[(labels == 0) & (x[:, 0] == value), 1:].mean(axis=0)
        np.testing.assert_allclose(measured, softmax(2 * np.tanh([value, -value / 2])), atol=0.015)
