"""Disjointness, nesting and distribution of the sampled rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from klrbench.compute.devices import CPU
from klrbench.data.dataset import Dataset
from klrbench.data.schema import make_numeric_schema
from klrbench.errors import InputError
from klrbench.experiment.methods import MethodInputs
from klrbench.experiment.scenarios import SCENARIOS
from klrbench.shift.data import ShiftData
from klrbench.shift.groups import Groups

LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(5), [3, 20, 77, 300, 600]))


DATASET = Dataset(
    "", "", np.arange(len(LABELS))[:, None] * 1.0, make_numeric_schema(1), LABELS, tuple("abcde")
)


def make_sampler(kind, base_seed=0, **settings):
    return (
        SCENARIOS[kind](kind=kind, **settings)
        .resolve_defaults(DATASET)
        .make_sampler(DATASET, base_seed)
    )


@given(
    st.sampled_from(["long_tail", "label_shift", "transfer"]),
    st.integers(0, 10**6),
    st.sampled_from([0.01, 1, 50]),
)
def test_source_test_and_adaptation_sets_are_disjoint(kind, base_seed, alpha):
    sampler = make_sampler(kind, base_seed, source_alpha=alpha)
    source = sampler.draw_source(0)
    target = sampler.draw_target(source, 0, 1)
    samples = [source.rows, target.test_rows, target.adaptation_rows]
    assert [len(rows) for rows in samples] == [500, 250, 0 if kind == "long_tail" else 250]
    assert len(set(np.concatenate(samples))) == sum(len(set(rows)) for rows in samples)
    np.testing.assert_array_equal(np.bincount(LABELS[source.rows]), source.class_counts)
    assert source.class_counts.min() >= 1
    # Rows repeat only once the class's 80% is used up.
    distinct = np.bincount(LABELS[np.unique(source.rows)])
    np.testing.assert_array_equal(distinct, np.minimum(source.class_counts, [1, 16, 61, 240, 480]))


def test_long_tail_and_transfer_draw_identical_source_and_test_rows():
    first, second = make_sampler("long_tail"), make_sampler("transfer")
    source = first.draw_source(3)
    np.testing.assert_array_equal(source.rows, second.draw_source(3).rows)
    np.testing.assert_array_equal(
        first.draw_target(source, 3, 1).test_rows, second.draw_target(source, 3, 1).test_rows
    )
    assert not np.array_equal(source.rows, first.draw_source(4).rows)
    assert not np.array_equal(
        source.rows, make_sampler("long_tail", base_seed=1).draw_source(3).rows
    )


def test_samples_are_nested_across_sizes():
    small, large = (make_sampler("label_shift", n_source=n).draw_source(0) for n in (100, 400))
    assert set(small.rows) < set(large.rows)
    few, many = (
        make_sampler("label_shift", n_unlabelled=n).draw_target(large, 0, 0) for n in (30, 200)
    )
    assert set(few.adaptation_rows) < set(many.adaptation_rows)
    np.testing.assert_array_equal(few.test_rows, many.test_rows)


def test_label_frequencies_follow_dirichlet_priors():
    sampler = make_sampler("label_shift", source_alpha=1)
    sources = [sampler.draw_source(index) for index in range(400)]
    targets = [sampler.draw_target(sources[0], 0, index) for index in range(400)]
    for draws, shares in [
        (sources, [draw.class_counts / 500 for draw in sources]),
        (targets, [np.bincount(LABELS[draw.test_rows], minlength=5) / 250 for draw in targets]),
        (
            targets,
            [np.bincount(LABELS[draw.adaptation_rows], minlength=5) / 250 for draw in targets],
        ),
    ]:
        priors = np.array([draw.prior for draw in draws])
        # Dirichlet(1) on five classes has the variance 4 / 150.
        assert priors.var() == pytest.approx(4 / 150, rel=0.12)
        assert np.abs(shares - priors).mean() < 0.025


def test_target_classes_limits_support_of_target_prior():
    sampler = make_sampler("label_shift", target_classes=2)
    target = sampler.draw_target(sampler.draw_source(0), 0, 0)
    assert np.count_nonzero(target.prior) == 2
    assert set(LABELS[target.test_rows]) <= set(np.flatnonzero(target.prior))


@pytest.mark.parametrize("kind", ["transfer", "label_shift"])
def test_ccp_does_not_read_inputs_that_its_scenario_hides(kind):
    rng = np.random.default_rng(0)
    prior, proba = rng.dirichlet(np.ones(5)), rng.dirichlet(np.ones(5), 60)
    groups, labels = Groups.from_ids(np.arange(60)), np.arange(60) % 5
    visible = MethodInputs(ShiftData(prior, proba, groups), labels, None, None, None)
    hidden = {
        "transfer": MethodInputs(ShiftData(None, proba, groups), labels, None, None, None),
        "label_shift": MethodInputs(visible.data, None, None, None, None),
    }[kind]
    (ccp,) = (method for method in SCENARIOS[kind].methods if method.name == "ccp")
    np.testing.assert_array_equal(ccp.compute_weights(hidden), ccp.compute_weights(visible))


def test_folds_are_stratified_and_keep_repeated_rows_together():
    source = make_sampler("label_shift").draw_source(0)
    rows, folds = source.rows, source.build_training_set(DATASET, False, CPU).make_splits(5)
    assert len(set(rows)) < len(rows)
    assert all(sorted([*train, *test]) == list(range(len(rows))) for train, test in folds)
    assert not any(set(rows[train]) & set(rows[test]) for train, test in folds)
    counts = [np.bincount(LABELS[np.unique(rows[test])], minlength=5) for _, test in folds]
    assert np.ptp(counts, axis=0).max() <= 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_source": 900}, "1000 rows"),
        ({"n_source": 4}, "min_per_class"),
        ({"target_classes": 6}, "5 classes"),
    ],
)
def test_infeasible_sample_sizes_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        make_sampler("label_shift", **settings)


@given(st.sampled_from(["label_shift", "transfer", "complementary"]), st.integers(0, 10**6))
def test_group_is_not_split_across_samples_or_folds(kind, base_seed):
    rng = np.random.default_rng(base_seed)
    # Sites have all classes, and patients one.
    groups = rng.integers(12, size=600) if base_seed % 2 else np.arange(600) // 6
    labels = rng.integers(3, size=600) if base_seed % 2 else groups % 3
    dataset = Dataset(
        "", "", rng.random((600, 1)), make_numeric_schema(1), labels, tuple("abc"), groups=groups
    )
    sampler = SCENARIOS[kind](kind=kind).resolve_defaults(dataset).make_sampler(dataset, base_seed)
    source = sampler.draw_source(0)
    target = sampler.draw_target(source, 0, 0)
    samples = [
        set(groups[rows]) for rows in (source.rows, target.test_rows, target.adaptation_rows)
    ]
    assert len(set.union(*samples)) == sum(map(len, samples))
    np.testing.assert_array_equal(
        np.bincount(labels[source.rows], minlength=3), source.class_counts
    )
    for train, test in source.build_training_set(dataset, False, CPU).make_splits(5):
        assert not set(groups[source.rows[train]]) & set(groups[source.rows[test]])
