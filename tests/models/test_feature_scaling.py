"""Scaling of numeric and categorical columns by `FeatureEncoder`."""

import numpy as np
import pytest

from klrbench.data.schema import Column, make_numeric_schema
from klrbench.models.encoding import FeatureEncoder


@pytest.mark.parametrize(("scaling", "value_range"), [("standard", 2), ("minmax", 1), ("none", 4)])
def test_scaling_zeroes_constant_columns_and_adds_missing_indicators(scaling, value_range):
    source = np.array([[1, 0.1, np.nan], [5, 0.1, np.nan], [np.nan, 0.1, np.nan]])
    scaled = FeatureEncoder.from_training_data(source, make_numeric_schema(3), scaling)(
        np.array([[1, 9, 9], [5, 0, np.nan], [np.nan, 0, 0]])
    )
    np.testing.assert_allclose(scaled[:, 0], [-value_range / 2, value_range / 2, 0])
    np.testing.assert_allclose(scaled[:, 1], 2**0.5 * np.array([-1, -1, 2]) / 3)
    assert not scaled[:, 2:].any()


def test_one_hot_indicators_are_not_standardised():
    source, schema = np.eye(50)[:, :2], (Column("a", ("u", "v")), Column("b"))
    assert np.ptp(
        FeatureEncoder.from_training_data(source, schema)(source), axis=0
    ) == pytest.approx([1, 1, 1 / 0.14])
