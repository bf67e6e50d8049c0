"""Boosted trees as arrays, against LightGBM."""

import lightgbm
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from klrbench.models.forest import Forest
from klrbench.models.serialization import deserialize_forest, serialize_forest


@given(
    st.integers(0, 999),
    st.sampled_from([2, 3]),
    st.sampled_from([2, 9, 48]),
    st.booleans(),
    st.sampled_from([1, 50]),
)
def test_forest_matches_lightgbm(seed, class_count, leaf_count, with_categories, code_spacing):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(500, 2)), rng.integers(3, size=500), rng.integers(70, size=500)]
    y = (X[:, 3] + (X[:, 0] > 0) + (rng.random(500) < 0.2) * X[:, 2]).astype(int) % class_count
    X[rng.random(500) < 0.2, 0] = np.nan
    X[:, 3] *= code_spacing
    X[450:, 3] = rng.choice([-1, 71, 5000], 50)
    outputs = 1 if class_count == 2 else class_count
    parameters = {"objective": "binary" if class_count == 2 else "multiclass", "num_class": outputs}
    parameters |= {"num_leaves": leaf_count, "verbose": -1, "num_threads": 1, "min_data_in_leaf": 2}
    parameters |= {"min_data_per_group": 2, "cat_smooth": 1}
    categorical = [2, 3] if with_categories else []
    boosters = [
        lightgbm.train(
            parameters, lightgbm.Dataset(X[:n], y[:n], categorical_feature=categorical), 4
        )
        for n in (450, 300, 3)
    ]
    factors = rng.random((3, outputs))
    texts = [booster.model_to_string().partition("end of trees")[0] for booster in boosters]
    raw = [b.predict(X, raw_score=True, num_threads=1).reshape(500, -1) for b in boosters]
    expected = sum(scores * factor for scores, factor in zip(raw, factors, strict=True))
    forest = Forest.from_lightgbm(texts, factors)
    np.testing.assert_allclose(forest(X), expected, atol=1e-4)
    np.testing.assert_array_equal(deserialize_forest(serialize_forest(forest))(X), forest(X))


def test_stored_size_is_independent_of_category_code_range():
    codes = np.arange(400) % 20
    stored_bytes = []
    for code_spacing in (20, 5000):
        dataset = lightgbm.Dataset(
            code_spacing * codes[:, None], codes % 2, categorical_feature=[0]
        )
        parameters = {"verbose": -1, "num_threads": 1, "min_data_per_group": 2}
        text = lightgbm.train(parameters, dataset, 3).model_to_string().partition("end of trees")[0]
        forest = Forest.from_lightgbm([text], np.ones((1, 1)))
        assert len(forest.left_categories) > 0
        stored_bytes.append(sum(np.asarray(v).nbytes for v in serialize_forest(forest).values()))
    assert stored_bytes[0] == stored_bytes[1]
