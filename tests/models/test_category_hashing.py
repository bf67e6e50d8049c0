"""The encoding of columns with more categories than indicators."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from klrbench.data.schema import UNSEEN_CODE, Column
from klrbench.models.encoding import FeatureEncoder, count_encoded_features
from klrbench.models.serialization import deserialize_rows, serialize_rows


def fit_encoder(codes):
    schema = (Column("supplier", tuple(map(str, range(max(codes) + 1)))),)
    X = np.array(codes, float)[:, None]
    encoder = FeatureEncoder.from_training_data(X, schema, "none", centre=False)
    assert len(encoder.code) == count_encoded_features(schema)
    return encoder


def test_thousand_categories_are_one_hot_encoded():
    np.testing.assert_array_equal(fit_encoder(range(1000))(np.c_[0.0:1000]), np.eye(1000))


@pytest.mark.parametrize("category_count", [1050, 1500])
def test_hashed_categories_are_nearly_orthogonal_unit_vectors(category_count):
    encoded = fit_encoder(range(category_count))(np.c_[0.0:category_count])
    assert encoded.shape == (category_count, 1000)
    np.testing.assert_allclose(np.linalg.norm(encoded, axis=1), 1)
    squared_distances = pdist(encoded[-600:], "sqeuclidean")
    assert squared_distances.mean() > 1.75
    assert squared_distances.min() > 0.3


def test_frequent_category_has_indicator_and_unseen_category_has_none():
    encoded = fit_encoder([*range(1300), 1250, 1250])(np.array([[1250.0], [UNSEEN_CODE]]))
    assert np.count_nonzero(encoded, axis=1).tolist() == [1, 0]


def test_hash_is_splitmix64():
    """Compare with the 1201st SplitMix64 output for seed 0. Stored models depend on the hash."""
    value = 1201 * 0x9E3779B97F4A7C15 % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    expected = [125 * block + (value ^ value >> 31) // 125**block % 125 for block in range(8)]
    assert np.flatnonzero(fit_encoder(range(1300))(np.array([[1200.0]]))).tolist() == expected


def test_stored_encoder_with_all_indicators_does_not_hash():
    encoder = FeatureEncoder(np.zeros(300, int), np.arange(300), np.zeros(300), np.ones(300))
    np.testing.assert_array_equal(encoder(np.c_[0.0:300]), np.eye(300))


def test_one_hot_rows_are_stored_sparsely_and_restored_exactly():
    rows = np.c_[np.eye(50) - 0.02, np.arange(50) - 7.0]
    state = serialize_rows(rows)
    assert len(state["exceptions"]["data"]) == 99
    np.testing.assert_array_equal(deserialize_rows(state), rows)
