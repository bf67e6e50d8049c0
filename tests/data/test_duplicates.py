"""Tests of duplicate row detection in natural, tiled and oversampled tables."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_table
from hypothesis import given
from hypothesis import strategies as st

from klrbench.data.dataset import DatasetSettings
from klrbench.data.duplicates import deduplicate_rows
from klrbench.data.load import load_dataset
from klrbench.data.sources.catalogue import CATALOGUE

SEEDS = st.integers(0, 10**6)
IID_TABLE_KINDS = ["flags", "one-hot", "ages", "catalogue", "zeros", "counts", "discrete class"]


def make_iid_table(kind, seed, row_count=800):
    """Return `row_count` i.i.d. rows of `kind` with many duplicates, and their labels."""
    rng = np.random.default_rng(seed)
    y, codes = rng.integers(2, size=row_count), rng.integers(5, size=(row_count, 4))
    measurements = rng.random((row_count, 4))
    X = {
        "flags": rng.integers(2, size=(row_count, 3 + seed % 7)),
        "one-hot": np.eye(5)[codes[:, :3]].reshape(row_count, -1),
        "ages": rng.normal(40, 2 + 30 * y).round(1)[:, None],
        "catalogue": rng.random((230, 4))[rng.integers(30 + seed % 200, size=row_count)],
        "zeros": measurements * (y * codes[:, 0] < 2)[:, None],
        "counts": rng.poisson(rng.lognormal(4 * y, 1)[:, None] * [1, 0.1, 0.1, 0.05]),
        "discrete class": codes % 4 + y[:, None] * measurements,
    }[kind]
    return X.astype(float), y


@pytest.mark.parametrize("kind", IID_TABLE_KINDS)
@given(SEEDS, st.sampled_from([40, 200, 800]))
def test_duplicates_in_iid_table_are_not_merged(kind, seed, row_count):
    result = deduplicate_rows(*make_iid_table(kind, seed, row_count))
    np.testing.assert_array_equal(result.kept_indices, np.arange(row_count))
    assert result.message is None


@given(SEEDS, st.sampled_from(IID_TABLE_KINDS[1:]), st.integers(2, 4))
def test_tiled_table_is_deduplicated_to_original_rows(seed, kind, factor):
    X, y = make_iid_table(kind, seed)
    indices = np.tile(np.arange(800), factor)
    result = deduplicate_rows(X[indices], y[indices])
    np.testing.assert_array_equal(result.representative_indices, indices)
    assert result.message.startswith(f"{len(indices) - 800} of {len(indices)} rows")


@pytest.mark.parametrize(
    ("class_counts", "added_counts"),
    [([270, 30], [0, 240]), ([100, 100, 100], [0, 0, 200]), ([300, 40, 4], [0, 260, 296])],
    ids=["minority", "one of balanced classes", "with a tiny class"],
)
@pytest.mark.parametrize("is_random", [True, False])
def test_oversampled_classes_are_deduplicated(class_counts, added_counts, is_random):
    frame, y = make_table(class_counts)
    resample = np.random.default_rng(0).choice if is_random else np.resize
    added = [resample(np.flatnonzero(y == k), count) for k, count in enumerate(added_counts)]
    indices = np.concatenate([np.arange(len(y)), *added])
    result = deduplicate_rows(frame.to_numpy()[indices], y[indices])
    np.testing.assert_array_equal(result.representative_indices, indices)


@pytest.mark.parametrize("class_counts", [[420, 180], [150] * 4, [400, 150, 40, 3]])
def test_table_with_every_class_oversampled_is_deduplicated(class_counts):
    frame, y = make_table(class_counts)
    weights = 1 / np.bincount(y)[y]
    added = np.random.default_rng(0).choice(len(y), len(y), p=weights / weights.sum())
    indices = np.r_[np.arange(len(y)), added]
    result = deduplicate_rows(frame.to_numpy()[indices], y[indices])
    np.testing.assert_array_equal(result.representative_indices, indices)


@given(SEEDS, st.sampled_from(["geometric", "frequent"]))
def test_geometric_or_high_duplicate_counts_are_not_merged(seed, kind):
    rng, (frame, y) = np.random.default_rng(seed), make_table([400, 200])
    counts = rng.geometric(0.5, len(y)) if kind == "geometric" else 1 + rng.poisson(6, len(y))
    assert deduplicate_rows(frame.to_numpy().repeat(counts, 0), y.repeat(counts)).message is None


def test_rows_with_different_groups_or_candidate_sets_are_not_duplicates():
    X, halves = np.tile(make_table([30])[0], (2, 1)), np.repeat([0, 1], 30)
    assert len(deduplicate_rows(X).kept_indices) == 30
    assert deduplicate_rows(X, groups=halves).message is None
    assert deduplicate_rows(X, np.eye(2, dtype=bool)[halves]).message is None


def test_drop_mode_keeps_first_of_equal_rows():
    X, y = np.array([[0.0], [-0.0], [np.nan], [-np.nan], [0.0]]), np.array([0, 0, 0, 0, 1])
    assert deduplicate_rows(X, y, mode="drop").kept_indices.tolist() == [0, 2, 4]
    with pytest.raises(ValueError, match="got 'merge'"):
        deduplicate_rows(X, y, mode="merge")


@pytest.fixture
def tiled_csv_path():
    frame, y = make_table([20, 20])
    frame.assign(**{"class": y}).iloc[np.tile(np.arange(40), 2)].to_csv("cmc.csv", index=False)
    return "cmc.csv"


@pytest.mark.parametrize(("mode", "training_count"), [("auto", 40), ("drop", 40), ("keep", 80)])
def test_fixed_test_rows_are_never_merged(tiled_csv_path, mode, training_count):
    settings = DatasetSettings(path=tiled_csv_path, test=tiled_csv_path, duplicates=mode)
    dataset = load_dataset(settings).merge_duplicates()[0]
    np.testing.assert_array_equal(dataset.get_file_rows()[dataset.is_test], np.arange(80))
    assert (~dataset.is_test).sum() == training_count
    assert dataset.excluded_row_count == 80 - training_count


@pytest.mark.parametrize(("mode", "row_count"), [("auto", 80), ("drop", 40)])
def test_catalogue_dataset_is_deduplicated_only_in_drop_mode(
    tiled_csv_path, monkeypatch, mode, row_count
):
    monkeypatch.setenv("KLRBENCH_DATA_DIR", ".")
    monkeypatch.setitem(CATALOGUE, "cmc", replace(CATALOGUE["cmc"], shape=None))
    dataset = load_dataset(DatasetSettings(name="cmc", duplicates=mode))
    assert len(dataset.merge_duplicates()[0].X) == row_count
