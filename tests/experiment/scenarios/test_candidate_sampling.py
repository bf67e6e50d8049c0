"""The generators and samplers of the complementary-label scenario."""

import numpy as np
import pytest
from scipy.stats import binom, chisquare

from klrbench.data.dataset import DatasetSettings
from klrbench.data.load import load_dataset
from klrbench.experiment.scenarios.complementary import ComplementaryScenario
from klrbench.experiment.scenarios.label_generators import LabelGenerator


@pytest.fixture(scope="module")
def digits():
    return load_dataset(DatasetSettings(name="digits"))


def draw_samples(dataset, **settings):
    scenario = ComplementaryScenario(kind="complementary", **settings).resolve_defaults(dataset)
    sampler = scenario.make_sampler(dataset, 0)
    source = sampler.draw_source(0)
    return source, sampler.draw_target(source, 0, 0)


def test_flipped_classes_are_independent_candidates():
    labels, generator = np.zeros(20_000, int), LabelGenerator("flip", 5, flip_probability=0.3)
    candidates = generator.generate_candidates(labels, None, np.random.default_rng(0))
    np.testing.assert_allclose(candidates.mean(axis=0), [1, 0.3, 0.3, 0.3, 0.3], atol=0.01)
    expected = 20_000 * binom.pmf(range(5), 4, 0.3)
    assert chisquare(np.bincount(candidates.sum(axis=1))[1:], expected).pvalue > 0.01


def test_rule_out_probabilities_of_noisy_flipped_labels_match_frequencies():
    generator = LabelGenerator("flip", 3, wrong_share=0.3, flip_probability=0.8)
    candidates = generator.generate_candidates(
        np.zeros(40_000, int), None, np.random.default_rng(0)
    )
    expected = generator.compute_rule_out_probabilities()[0]
    np.testing.assert_allclose(1 - candidates.mean(axis=0), expected, atol=0.01)


def test_source_draw_stores_its_sparse_transition_matrix(digits):
    source, _ = draw_samples(digits, transition_support=3)
    assert set((source.transition > 0).sum(axis=1)) == {3}
    assert not source.transition.diagonal().any()
    assert source.transition[digits.labels[source.rows], source.candidates.argmin(axis=1)].all()


def test_true_label_fraction_changes_only_the_revealed_source_rows(digits):
    plain, plain_target = draw_samples(digits, n_source=400)
    source, target = draw_samples(digits, n_source=400, true_label_fraction=0.05)
    is_revealed = (source.candidates != plain.candidates).any(axis=1)
    expected = np.eye(10, dtype=bool)[digits.labels[source.rows[is_revealed]]]
    assert is_revealed.sum() == 20
    np.testing.assert_array_equal(source.candidates[is_revealed], expected)
    np.testing.assert_array_equal(target.candidates, plain_target.candidates)


def test_true_labels_per_class_reveals_that_many_rows(digits):
    source, _ = draw_samples(digits, true_labels_per_class=5)
    assert source.candidates[source.candidates.sum(axis=1) == 1].sum(axis=0).tolist() == [5] * 10


def test_long_tailed_source_is_shuffled_and_repeats_rows_with_their_candidates(digits):
    source, target = draw_samples(digits, imbalance_ratio=10, n_source=1000, n_test=500)
    labels = digits.labels[source.rows]
    counts, distinct_count = np.bincount(labels), len(np.unique(source.rows))
    assert counts.max() / counts.min() == pytest.approx(10, rel=0.1)
    assert (np.diff(labels) == 0).mean() < 0.3
    assert source.candidates[np.arange(1000), labels].all()
    assert distinct_count < 1000
    assert len(np.unique(np.c_[source.rows, source.candidates], axis=0)) == distinct_count
    assert not np.isin(target.test_rows, source.rows).any()
    np.testing.assert_allclose(target.prior, 0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": "uniform", "flip_probability": 0.3}, "requires labels: flip"),
        ({"flip_probability": 0.3, "n_ruled_out": 2}, "n_ruled_out 2 requires"),
        ({"transition_alpha": 1, "transition": [[0, 1], [1, 0]]}, "mutually exclusive"),
        ({"true_label_fraction": 0.1, "true_labels_per_class": 1}, "mutually exclusive"),
    ],
)
def test_conflicting_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        ComplementaryScenario(kind="complementary", **settings)
