"""Detection of changed target columns, and dropping of invalid ones."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, run_predict

from klrbench import LabelShiftClassifier, LabelShiftWarning


def make_frame(counts, seed):
    """Return a table with an informative normal, log-normal and categorical column."""
    frame, y = make_table(counts, seed=seed)
    noise = np.random.default_rng([seed, 1]).normal(size=(3, len(y)))
    band = pd.Series((3 * y + noise[2]) // 2).map("band {:.0f}".format)
    return frame.assign(level=100 + 3 * y + noise[0], amount=np.exp(y + noise[1]), band=band), y


@pytest.fixture(scope="module")
def model():
    return LabelShiftClassifier(preset="tuned").fit(*make_frame([150] * 3, 1))


def predict_unadapted(model, target):
    """Return the probabilities of `target` after its checks, without the class weights."""
    with warnings.catch_warnings(action="ignore"):
        return model.adapt(target).estimator_.predict_proba(target)


@pytest.mark.parametrize(
    ("column", "corrupt", "message"),
    [
        ("level", lambda values: values * np.nan, "has missing values in 100%"),
        ("level", lambda values: values.mask(values.index % 3 == 0), "has missing values in 33%"),
        ("level", lambda values: values * 1000, "has a different scale"),
        ("level", lambda values: values / 2.54, "has a different scale"),
        ("amount", lambda values: values / 1000, "has a different scale"),
        ("level", lambda values: values + 40, "has a different scale"),
        ("amount", lambda values: values + 35, "has a different scale"),
        ("level", lambda values: values.mask(values.index % 3 == 0, -999), "is out of its"),
        ("band", lambda values: values + " (new)", "has unseen categories in 100%"),
    ],
)
def test_invalid_column_is_dropped_and_prior_is_estimated(model, column, corrupt, message):
    target = make_frame([210, 60, 30], 2)[0]
    with pytest.warns(LabelShiftWarning, match=f"column '{column}' {message}"):
        model.adapt(target.assign(**{column: corrupt(target[column])}))
    assert model.changed_columns_ == [column]
    np.testing.assert_allclose(model.target_prior_, [0.7, 0.2, 0.1], atol=0.05)


def test_dropped_column_equals_fit_without_it_and_keep_option_prevents_drop(cli):
    (train, y), (target, _) = make_frame([70] * 3, 1), make_frame([140, 40, 20], 2)
    expected = run_predict(cli, train.drop(columns="level"), y, target)
    target["level"] *= 1000
    actual = run_predict(cli, train, y, target)
    pd.testing.assert_frame_equal(actual[0], expected[0])
    assert actual[1] == expected[1]
    with pytest.warns(LabelShiftWarning):
        model = LabelShiftClassifier().fit(train, y).adapt(target)
    np.testing.assert_allclose(model.predict_proba(target), actual[0].iloc[:, 1:-1], atol=1e-6)
    _, output, messages = run_predict(cli, train, y, target, "--keep=level")
    assert "estimated" not in output
    assert "column 'level' has a different scale" in messages


@pytest.mark.parametrize(
    "query",
    ["x0 > 1", "amount > 12", "amount > 30", "x1 < -3.5", "amount < 0.5", "band == 'band 1'"],
)
def test_subpopulation_target_drops_no_column_and_is_not_adapted(model, query):
    with pytest.warns(LabelShiftWarning, match="nothing is adapted"):
        model.adapt(make_frame([3000] * 3, 2)[0].query(query))
    assert model.changed_columns_ == []
    assert model.target_prior_ is None


@pytest.mark.parametrize("value", [np.nan, 111.0, 1e5])
@pytest.mark.parametrize("row_count", [1, 2, 5, 20])
def test_unadapted_probabilities_do_not_depend_on_the_batch(model, value, row_count):
    target = make_frame([70] * 3, 2)[0]
    target.loc[0, "level"] = value
    expected = predict_unadapted(model, target)[0]
    np.testing.assert_allclose(predict_unadapted(model, target[:row_count])[0], expected, atol=1e-4)


def test_unseen_categories_at_the_training_rate_are_valid():
    def make_supplier_table(seed, prefix="supplier"):
        frame, y = make_table([300, 300], 2, seed=seed)
        codes = np.random.default_rng(seed).zipf(1.3, len(y)) % 5000
        return frame.assign(supplier=[f"{prefix} {code}" for code in codes]), y

    model = LabelShiftClassifier(preset="tuned").fit(*make_supplier_table(0))
    with pytest.warns(UserWarning, match="supplier"):
        model.adapt(make_supplier_table(1)[0])
    assert model.changed_columns_ == []
    assert model.assumption_holds_
    with pytest.warns(UserWarning, match="supplier"):
        model.adapt(make_supplier_table(1, "vendor")[0])
    assert model.changed_columns_ == ["supplier"]


def test_missing_values_that_label_shift_explains_are_valid():
    def make_table_with_missing_values(counts, seed):
        frame, y = make_table(counts, separation=2, seed=seed)
        return frame.assign(x0=frame.x0.mask(y == 1)), y

    model = LabelShiftClassifier(preset="tuned").fit(*make_table_with_missing_values([200, 30], 0))
    assert model.adapt(make_table_with_missing_values([0, 200], 1)[0]).changed_columns_ == []


@pytest.mark.parametrize(("row_count", "options"), [(10, []), (150, ["--no-adapt"])])
def test_label_leaking_column_is_dropped_when_missing_in_target(cli, row_count, options):
    (train, y), target = make_table([50] * 3, seed=1), make_table([50] * 3, seed=2)[0][:row_count]
    expected = run_predict(cli, train, y, target, *options)[0]
    actual = run_predict(cli, train.assign(code=y), y, target.assign(code=""), *options)[0]
    pd.testing.assert_frame_equal(actual, expected)


def test_missing_value_in_single_row_target_warns_and_drops_no_column(model):
    with pytest.warns(LabelShiftWarning, match="column 'level' has missing values"):
        model.adapt(make_frame([1, 0, 0], 2)[0].assign(level=np.nan))
    assert model.changed_columns_ == []


def test_predict_warns_of_all_missing_column_and_adapt_on_valid_target_restores_it(model):
    target = make_frame([100] * 3, 2)[0]
    expected, blank = model.adapt(target).predict_proba(target), target.assign(x0=np.nan)
    with pytest.warns(LabelShiftWarning, match="drops this column"):
        model.predict(blank)
    with pytest.warns(LabelShiftWarning, match="fitted without it"):
        model.adapt(blank)
    np.testing.assert_array_equal(model.adapt(target).predict_proba(target), expected)


def test_label_shift_drops_no_column():
    model = LabelShiftClassifier(preset="tuned").fit(*make_table([200, 100, 30, 8], 10, 2))
    for seed in range(40):
        rng = np.random.default_rng(seed)
        counts = rng.multinomial([20, 500][seed % 2], rng.dirichlet(np.full(4, 0.3)))
        with warnings.catch_warnings(action="ignore"):
            assert model.adapt(make_table(counts, 10, 2, seed + 1)[0]).changed_columns_ == []
