"""Encoding of columns that are constant up to rounding."""

import numpy as np
import pytest

from klrbench.data.schema import make_numeric_schema
from klrbench.models.encoding import FeatureEncoder


@pytest.mark.parametrize(
    ("values", "varies"),
    [
        ([0.3, 0.1 + 0.2], False),
        ([0.3, 0.30000001], False),
        ([0, 0.1 + 0.2 - 0.3], False),
        ([1e9, 1e9 + 1], True),
        ([1e-80, 2e-80], True),
        ([1e-200, 2e-200], True),
    ],
)
def test_column_constant_up_to_rounding_is_encoded_as_constant(values, varies):
    X = np.array(values * 5)[:, None]
    assert (
        1 < np.ptp(FeatureEncoder.from_training_data(X, make_numeric_schema(1))(X)) < 5
    ) == varies
