"""pandas, polars and Arrow frames as the input of `LabelShiftClassifier`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import make_table
from sklearn.linear_model import LogisticRegression

from klrbench import LabelShiftClassifier

(TRAIN, Y), (TARGET, TARGET_Y) = (make_table([100] * 3, separation=2, seed=seed) for seed in (1, 2))


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas])
def test_frame_columns_are_matched_by_name(convert, estimator):
    train, target = TRAIN, TARGET
    if estimator is None:
        train, target = (f.assign(sign=np.where(f.x0 > 0, "up", None)) for f in (TRAIN, TARGET))
    expected = LabelShiftClassifier(estimator).fit(train, Y).predict_proba(target)
    model = LabelShiftClassifier(estimator).fit(convert(train), Y)
    np.testing.assert_allclose(
        model.predict_proba(convert(target.iloc[:, ::-1])), expected, atol=1e-6
    )
    with pytest.raises(ValueError, match="'x1' is missing"):
        model.predict(convert(target.drop(columns="x1")))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make_fit_column", "make_predict_column"),
    [
        (lambda f: f.x0 > 0, lambda f: (f.x0 > 0).astype(object).mask(f.index == 4)),
        (lambda f: pd.cut(f.x0, [-99, 0, 99]),) * 2,
        (lambda f: (f.x0 > 0).astype(pd.SparseDtype(bool)),) * 2,
        (lambda f: np.nan, lambda f: "words"),
        (lambda f: pd.to_datetime(f.index, unit="D"),) * 2,
        (lambda f: f.x0.round().astype("Int64").mask(f.index == 4),) * 2,
    ],
    ids=["flags", "intervals", "sparse", "empty", "dates", "nullable"],
)
def test_pandas_column_dtypes_are_supported(make_fit_column, make_predict_column):
    model = LabelShiftClassifier().fit(TRAIN.assign(z=make_fit_column), Y)
    assert model.score(TARGET.assign(z=make_predict_column), TARGET_Y) > 0.9


def test_array_is_accepted_after_fit_on_frame_with_dropped_id_column():
    with pytest.warns(UserWarning, match="'id' is a row number"):
        model = LabelShiftClassifier().fit(TRAIN.assign(id=range(300)).iloc[:, ::-1], Y)
    assert model.score(TARGET.assign(id=0).iloc[:, ::-1].to_numpy(), TARGET_Y) > 0.9


def test_missing_label_error_includes_row_index():
    with pytest.raises(ValueError, match="no label in row 4"):
        LabelShiftClassifier().fit(TRAIN, pd.Series(Y.astype(str)).mask(TRAIN.index == 4))
