"""Class counts under each kind of prior, with and without a fixed test file."""

import numpy as np
import pytest
from helpers import (
    make_table,
    read_csv,
    write_config,
)
from hypothesis import given
from hypothesis import strategies as st

from klrbench.data.dataset import Dataset
from klrbench.data.schema import make_numeric_schema
from klrbench.experiment.scenarios import SCENARIOS
from klrbench.experiment.scenarios.class_priors import ROUND_DOWN, ROUND_NEAREST, ClassDistribution


def draw_samples(sizes, kind="long_tail", is_test=None, groups=None, source_index=0, **keys):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    classes = tuple(map(str, range(len(sizes))))
    data = Dataset(
        "d",
        "",
        labels[:, None],
        make_numeric_schema(1),
        labels,
        classes,
        groups=groups,
        is_test=is_test,
    )
    sampler = SCENARIOS[kind](kind=kind, **keys).resolve_defaults(data).make_sampler(data, 0)
    source = sampler.draw_source(source_index)
    target = sampler.draw_target(source, source_index, 0)
    return source, target, np.bincount(labels[target.test_rows], minlength=len(sizes))


def test_exponential_prior_gives_permuted_cifar10_lt_counts():
    counts = [
        draw_samples([7000] * 10, n_source=12406, imbalance_ratio=100, source_index=n)[
            0
        ].class_counts
        for n in (0, 1)
    ]
    assert sorted(counts[0])[::-1] == [int(5000 * 100 ** (-k / 9)) for k in range(10)]
    assert sorted(counts[0]) == sorted(counts[1])
    assert list(counts[0]) != list(counts[1])


def test_default_source_size_samples_head_class_without_replacement():
    source = draw_samples([500] * 4, imbalance_ratio=50)[0]
    assert len(set(source.rows)) == len(source.rows)
    assert source.class_counts.max() >= 397


@given(
    st.lists(st.floats(0.001, 1), min_size=2, max_size=9),
    st.integers(40, 5000),
    st.integers(0, 4),
    st.sampled_from([ROUND_DOWN, ROUND_NEAREST]),
)
def test_rounded_counts_preserve_total_minimum_and_order(weights, size, min_count, rounding):
    shares = np.array(weights) / sum(weights)
    counts = ClassDistribution(shares, rounding).draw_counts(
        np.random.default_rng(0), size, min_count
    )
    assert counts.sum() == size
    assert counts.min() >= min_count
    assert (np.diff(counts[np.lexsort((counts, shares))]) >= 0).all()


@pytest.mark.parametrize("kind", ["long_tail", "label_shift", "transfer"])
@pytest.mark.parametrize(("ratio", "expected"), [(4, [400, 200, 100]), (0.25, [100, 200, 400])])
def test_target_ratio_follows_source_class_order(kind, ratio, expected):
    source, _, test = draw_samples(
        [2000] * 3, kind, imbalance_ratio=10, target_ratio=ratio, n_test=700
    )
    assert list(test[np.argsort(-source.class_counts)]) == expected


def test_tweak_one_natural_and_explicit_priors_give_exact_counts():
    assert sorted(draw_samples([900] * 3, "label_shift", tweak_one=0.9, n_test=200)[2]) == [
        10,
        10,
        180,
    ]
    source, _, test = draw_samples(
        [600, 300, 100], source_prior="natural", target_prior=[0, 1, 3], n_source=100, n_test=40
    )
    assert list(source.class_counts) == [60, 30, 10]
    assert list(test) == [0, 10, 30]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"imbalance_ratio": 10, "source_alpha": 1},
            "source_alpha and imbalance_ratio are mutually exclusive",
        ),
        (
            {"tweak_one": 0.5, "target_ratio": 2},
            "target_ratio and tweak_one are mutually exclusive",
        ),
        (
            {"tweak_one": 0.5, "target_classes": 2},
            "target_classes and tweak_one are mutually exclusive",
        ),
        ({"target_prior": [1, 2]}, "has 2 values, but the dataset has 4 classes"),
        ({"source_prior": "uniform"}, "'natural' or a list"),
    ],
)
def test_invalid_prior_settings_are_rejected(cli, keys, message):
    status, _, messages = cli("run", write_config(scenario=keys))
    assert status == 2
    assert message in messages


@pytest.mark.parametrize("kind", SCENARIOS)
@pytest.mark.parametrize("groups", [None, np.arange(600) // 5])
def test_training_and_test_files_supply_disjoint_samples(kind, groups):
    # The last class has no test row.
    is_test = (np.arange(600) // 5 % 3 == 0) & (np.arange(600) < 400)
    source, target, test = draw_samples([200] * 3, kind, is_test, groups)
    assert not is_test[source.rows].any()
    assert is_test[target.test_rows].all()
    assert test[2] == 0
    assert (is_test[target.adaptation_rows] == (kind == "label_shift")).all()
    assert not {*target.adaptation_rows} & {*target.test_rows, *source.rows}


def test_test_file_columns_match_by_name_and_all_rows_are_used(cli):
    (train, y), (test, y_target) = make_table([90, 60, 30]), make_table([20, 20, 20], seed=1)
    train.assign(**{"class": y}).to_csv("train.csv", index=False)
    test.assign(**{"class": y_target}).iloc[:, ::-1].to_csv("test.csv", index=False)
    dataset = {"path": "train.csv", "test": "test.csv"}
    assert cli("run", write_config(dataset=dataset, scenario={"n_test": None}), "--jobs=1")[0] == 0
    rows = read_csv("results/a/repeats.csv")
    assert {row["repeated_test_share"] for row in rows} == {"0"}
    assert np.mean([float(row["accuracy"]) for row in rows]) > 0.7
    test.assign(**{"class": y_target + 1}).to_csv("test.csv", index=False)
    assert "classes that the training file lacks: '3'" in cli("run", "a.yaml")[2]
