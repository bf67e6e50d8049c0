"""Tests of column type inference, and of parsing a target table with the inferred schema."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import make_table

from klrbench.data.dataset import DatasetSettings
from klrbench.data.frames import convert_frame_to_table
from klrbench.data.inference.features import infer_features, read_features
from klrbench.data.load import load_dataset
from klrbench.data.schema import deserialize_schema, serialize_schema
from klrbench.errors import InputError

RNG = np.random.default_rng(0)
TIMES = pd.Timestamp("2024-11-01") + pd.to_timedelta(RNG.integers(0, 90 * 1440, 200), "min")
UNIX_SECONDS = TIMES.as_unit("s").astype("int64").to_numpy()


def load_with_column(values, name="extra", **settings):
    """Load a table of two numeric features, followed by the column `name`."""
    frame, y = make_table([len(values) // 2, (len(values) + 1) // 2], 2)
    frame.assign(**{name: values, "class": y}).to_csv("d.csv", index=False)
    return load_dataset(DatasetSettings(path="d.csv", **settings))


def read_target_column(values, dataset):
    """Read `values` as the column "extra" of a target table, with the schema of `dataset`."""
    schema = deserialize_schema(json.loads(json.dumps(serialize_schema(dataset.schema[2:]))))
    return read_features(convert_frame_to_table(pd.DataFrame({"extra": values})), schema)[0]


@pytest.mark.parametrize(
    ("first", "second"), [("x", ""), ("1", ""), ("mild", "none"), ("EU", "NA"), ("none", "")]
)
def test_constant_value_and_missing_marker_are_encoded_differently(first, second):
    dataset = load_with_column([first, second] * 20)
    values = np.nan_to_num(dataset.X[:, 2], nan=-9)
    assert values[0] != values[1]
    np.testing.assert_array_equal(read_target_column([first, second], dataset), dataset.X[:2, 2:])


DROPPED_COLUMNS = {
    "row number": ("extra", np.arange(200) + 301),
    "shuffled subset of row numbers": ("extra", RNG.permutation(400)[:200]),
    "steps of ten": ("extra", 10 * RNG.permutation(200)),
    "sparse integers with an id's name": ("orderId", RNG.integers(1, 5000, 200).cumsum()),
    "unique text": ("extra", [f"p{index}" for index in range(200)]),
    "yyyymmdd": ("extra", TIMES.strftime("%Y%m%d")),
    "ISO": ("extra", TIMES.strftime("%Y-%m-%d %H:%M")),
    "day first": ("extra", TIMES.strftime("%d.%m.%Y")),
    "month name": ("extra", TIMES.strftime("%d %b %Y")),
    "dates with a placeholder": ("extra", ["0000-00-00", *TIMES[1:].strftime("%Y-%m-%d")]),
    "Unix times with a time's name": ("created_at", 1.7e9 + RNG.integers(10**7, size=200)),
    "Unix times in whole minutes": ("extra", UNIX_SECONDS),
}


@pytest.mark.parametrize("case", DROPPED_COLUMNS)
def test_identifier_or_date_column_is_dropped_unless_listed_in_keep(case, caplog):
    caplog.set_level("INFO", "klrbench")
    name, values = DROPPED_COLUMNS[case]
    assert len(load_with_column(values, name).schema) == 2
    assert "is dropped; list it in dataset.keep" in caplog.text
    assert load_with_column(values, name, keep=name).schema[2].name == name


MEASUREMENTS = {
    "unique incomes": RNG.choice(10**6, 200, replace=False),
    "sorted incomes": np.sort(RNG.choice(10**6, 200, replace=False)),
    "sorted decimals": np.sort(RNG.normal(size=200)),
    "sorted ages": np.sort(RNG.integers(18, 90, 200)),
    "grid of decimals": np.arange(200) / 50,
    "years": RNG.integers(1990, 2020, 200),
    "eight digits": RNG.integers(19_000_000, 21_000_000, 200),
    "frequencies near 1.5e9": RNG.uniform(1.1e9, 2.1e9, 200),
    "byte counts near 1.5e9": RNG.integers(1.1e9, 2.1e9, 200),
}


@pytest.mark.parametrize("case", MEASUREMENTS)
def test_numeric_feature_is_not_dropped(case):
    np.testing.assert_array_equal(load_with_column(MEASUREMENTS[case]).X[:, 2], MEASUREMENTS[case])


def test_high_cardinality_categorical_column_is_not_dropped():
    values = [f"city {min(index, 150)}" for index in range(200)]
    assert len(load_with_column(values).schema[2].categories) == 151


def test_row_number_is_detected_among_duplicate_rows():
    frame = make_table([100, 100], 2)[0].assign(patient=np.arange(200))
    assert len(infer_features(convert_frame_to_table(pd.concat([frame, frame[:80]]))).schema) == 2


def test_column_with_functionally_dependent_columns_is_not_an_identifier():
    codes = RNG.integers(100, size=600)
    frame = pd.DataFrame({"city": [f"c{code}" for code in codes], "a": codes % 5, "b": codes % 2})
    assert len(infer_features(convert_frame_to_table(frame)).schema) == 3


@pytest.mark.parametrize(
    "values",
    [
        ["<100", ">=1000", "100<=X<500", "<0"],
        ["2", "3", "4", "5more"],
        ["1", "2.0", "2", "more"],
        ["10-11-12", "12-10-11", "1.2.10", "1.2.11"],
        ["59:30", "1:02:03"],
    ],
)
def test_intervals_and_codes_are_inferred_as_categorical(values):
    assert set(load_with_column(values * 50).schema[2].categories) == set(values) - {"2.0"}


@pytest.mark.parametrize("values", [RNG.normal(size=199).round(2), RNG.integers(4, size=199)])
def test_invalid_value_in_numeric_column_raises_input_error(values):
    with pytest.raises(InputError, match="row 201, column 'extra': '1o' is not a number"):
        load_with_column([*values, "1o"])


def test_float_codes_match_integer_categories():
    dataset = load_with_column([1, 2, 3] * 4, categorical="extra")
    np.testing.assert_array_equal(
        read_target_column([np.nan, 3.0, 1.0], dataset), [[np.nan], [2], [0]]
    )


@pytest.mark.parametrize(
    ("values", "decimal", "expected"),
    [
        (["$1,200.50", "-$3.00", "($4.25)", ""], ".", [1200.5, -3, -4.25, np.nan]),
        (["$1,200", "$ 35"], ".", [1200, 35]),
        (["1.200,50 €", "-3,00\u00a0€", "2.000 €"], ",", [1200.5, -3, 2000]),
        (["1 200,5", "3"], ",", [1200.5, 3]),
        (["1,200.5", "2,000", "7"], ".", [1200.5, 2000, 7]),
        (["5%", "12.5 %"], ".", [0.05, 0.125]),
        (["08:30:00", "23:00:36"], ".", [8.5, 23.01]),
        (["12:15 AM", "12:30 pm", "1:00 PM"], ".", [0.25, 12.5, 13]),
    ],
)
def test_consistently_formatted_numbers_are_parsed(values, decimal, expected):
    frame = pd.DataFrame({"x": values, "class": ["a", "b", "a", "b"][: len(values)]})
    frame.to_csv("d.csv", sep=";", index=False)
    dataset = load_dataset(DatasetSettings(path="d.csv", test="d.csv", decimal=decimal))
    np.testing.assert_allclose(dataset.X[:, 0], expected * 2)


@pytest.mark.parametrize("values", [["$3", "€4"], ["1,200 €", "3,400 €"], ["1,20", "1,200.5"]])
def test_mixed_or_ambiguous_number_formats_are_rejected(values):
    with pytest.raises(InputError, match="row 0, column 'extra'"):
        infer_features(convert_frame_to_table(pd.DataFrame({"extra": values})))


@pytest.mark.parametrize(
    ("training_values", "value"),
    [(["5%", "6%"], "5"), (["$5", "$6"], "€5"), (["08:30", "09:30"], "8.5")],
)
def test_target_unit_mismatch_is_rejected(training_values, value):
    with pytest.raises(InputError, match=f"column 'extra'.*'{value}'"):
        read_target_column([value], load_with_column(training_values))


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f+02:00", "%Y/%m/%d %H:%M", "%Y%m%d%H%M"),
        *("%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%m-%d-%Y %H:%M"),
        *("%d-%b-%y %H:%M", "%A, %B %d, %Y %H:%M", "unix"),
    ],
)
def test_included_date_column_expands_to_days_month_weekday_and_hour(date_format):
    values = 1000 * UNIX_SECONDS if date_format == "unix" else TIMES.strftime(date_format)
    days = (TIMES - pd.Timestamp("1970-01-01")).days
    expected = np.c_[days, TIMES.month, TIMES.day_of_week, TIMES.hour + TIMES.minute / 60]
    dataset = load_with_column(values, keep="extra")
    np.testing.assert_allclose(dataset.X[:, 2:], expected)
    # A row alone may be ambiguous, and must be read in the training table's order.
    index = np.flatnonzero((TIMES.day <= 12) & (TIMES.day != TIMES.month))[0]
    np.testing.assert_allclose(read_target_column([values[index]], dataset)[0], expected[index])


def test_ambiguous_date_order_is_logged_and_parsed_as_categorical(caplog):
    caplog.set_level("INFO", "klrbench")
    dataset = load_with_column(["01/02/2024", "01/03/2024"] * 3, keep="extra")
    assert "day and month in '01/02/2024' is ambiguous" in caplog.text
    assert dataset.schema[2].categories == ("01/02/2024", "01/03/2024")


@pytest.mark.parametrize(
    ("value", "is_reported"), [("2024-12-01", True), ("2024-01-14", False), ("12/01/2024", False)]
)
def test_possible_day_month_swap_produces_warning(value, is_reported):
    table = convert_frame_to_table(pd.DataFrame({"date": [value, "13/01/2024"]}))
    warnings = infer_features(table, included_indices=[0]).warnings
    assert any("swapped day and month" in warning for warning in warnings) == is_reported


def test_target_date_order_mismatch_is_rejected():
    dataset = load_with_column(["13/02/2024", "01/03/2024"], keep="extra")
    with pytest.raises(InputError, match="'02/13/2024' is not a date such as 31/12/2024"):
        read_target_column(["02/13/2024"], dataset)


@pytest.mark.parametrize(
    "make_frame",
    [
        lambda X: pd.DataFrame({"embedding": list(X)}),
        lambda X: pd.DataFrame({"embedding": X.tolist()}),
        lambda X: pl.DataFrame({"embedding": X.astype(np.float32)}),
    ],
    ids=["arrays", "lists", "polars"],
)
def test_list_column_expands_to_one_feature_per_element(make_frame):
    X = RNG.normal(size=(6, 3)).astype(np.float16)
    features = infer_features(convert_frame_to_table(make_frame(X)))
    np.testing.assert_array_equal(features.X, X)
    target_table = convert_frame_to_table(make_frame(X[:2]))
    np.testing.assert_array_equal(read_features(target_table, features.schema)[0], X[:2])
    with pytest.raises(InputError, match="the list has 2 elements, expected 3"):
        read_features(convert_frame_to_table(make_frame(X[:, :2])), features.schema)


@pytest.mark.slow
def test_real_datasets_load_without_dropped_rows_or_columns(real_data):
    for path in Path(os.environ["KLRBENCH_DATA_DIR"]).glob("*.csv.gz"):
        if "candidates" not in path.name and path.stat().st_size < 600_000:
            dataset = load_dataset(DatasetSettings(path=str(path)))
            assert dataset.shape[1] == pd.read_csv(path, nrows=1).shape[1] - 1, path.name
            assert dataset.merge_duplicates()[1] is None, path.name
