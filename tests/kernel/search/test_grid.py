"""The certified and the exhaustive grid search."""

import numpy as np
import pytest
from helpers import make_blobs, parametrize_devices
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from klrbench import KernelLogisticRegression, KernelLogisticRegressionCV
from klrbench.compute.threads import use_thread_pool
from klrbench.experiment.model_settings import PRESETS
from klrbench.kernel.search import grid


def sample_log_uniform_lists(low, high):
    return st.lists(st.floats(low, high).map(lambda x: 10 ** round(x, 1)), min_size=2, max_size=4)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    class_count=st.sampled_from([2, 4, 12, 50]),
    concentration=st.sampled_from([0.2, 1, 100]),
    separation=st.sampled_from([0.5, 1.5, 4]),
    Cs=sample_log_uniform_lists(-6, 3),
    gammas=sample_log_uniform_lists(-3, 1),
    reference_class=st.booleans(),
)
@parametrize_devices
@pytest.mark.slow
def test_bounds_contain_exact_loss_and_both_searches_select_optimum(
    seed, class_count, concentration, separation, Cs, gammas, reference_class, device
):
    class_prior = np.random.default_rng(seed).dirichlet(np.full(class_count, concentration))
    X, y = make_blobs(70 + seed % 100, class_count, 3, seed, separation, class_prior)

    def run_search(kind, tol):
        cv = KFold(3, shuffle=True, random_state=seed)
        model = KernelLogisticRegressionCV(
            Cs, gammas, cv, kind, tol=tol, reference_class=reference_class, device=device
        )
        return model.fit(X, y).cv_results_

    exact_losses = run_search("exhaustive", 1e-11)["loss"]
    for kind in ("certified", "exhaustive"):
        results = run_search(kind, 1e-4)
        assert (results["lower_bound"] <= exact_losses).all()
        assert (exact_losses <= results["upper_bound"]).all()
        assert exact_losses[np.nanargmin(results["loss"])] <= exact_losses.min() + 1e-5


@pytest.mark.parametrize("class_count", [3, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "cv", [KFold(4), ShuffleSplit(3, test_size=0.3, random_state=0), TimeSeriesSplit(2)]
)
@parametrize_devices
def test_losses_match_scikit_learn_grid_search(cv, class_count, device):
    X, y = make_blobs(60 + 20 * class_count, class_count, seed=1)
    grid = {"gamma": [0.1, 0.5], "C": [0.1, 10]}

    def score_log_likelihood(model, X, y):
        return model.predict_log_proba(X)[np.arange(len(y)), y].mean()

    reference_model = GridSearchCV(
        KernelLogisticRegression(tol=1e-9, device=device), grid, cv=cv, scoring=score_log_likelihood
    ).fit(X, y)
    model = KernelLogisticRegressionCV(
        grid["C"], grid["gamma"], cv, "exhaustive", tol=1e-9, device=device
    ).fit(X, y)
    expected = -reference_model.cv_results_["mean_test_score"].reshape(2, 2).T.ravel()
    np.testing.assert_allclose(model.cv_results_["loss"], expected, rtol=1e-4)
    assert {"C": model.C_, "gamma": model.gamma_} == reference_model.best_params_
    np.testing.assert_allclose(model.predict_proba(X), reference_model.predict_proba(X), atol=1e-3)


@parametrize_devices
def test_certified_search_prunes_most_of_paper_grid(device):
    X, y = make_blobs(600, 6, 20, separation=0.7)
    grid = PRESETS["paper"]["C"], PRESETS["paper"]["gamma"]
    certified = KernelLogisticRegressionCV(*grid, device=device).fit(X, y)
    exhaustive = KernelLogisticRegressionCV(*grid, search="exhaustive", device=device).fit(X, y)
    assert (certified.C_, certified.gamma_) == (exhaustive.C_, exhaustive.gamma_)
    assert set(exhaustive.cv_results_["status"]) == {"solved"}
    pruned = certified.cv_results_["status"] == "pruned"
    assert pruned.sum() > 40
    assert (certified.cv_results_["lower_bound"][pruned] > certified.best_loss_).all()
    assert (
        certified.cv_results_["iterations"].sum() < exhaustive.cv_results_["iterations"].sum() / 2
    )


@parametrize_devices
def test_class_missing_from_training_fold_has_output_column(device):
    X, y = make_blobs(90, 3)
    y[-1] = 3
    model = KernelLogisticRegressionCV([1, 10], [0.3], KFold(3), "exhaustive", device=device).fit(
        X, y
    )
    assert np.isfinite(model.cv_results_["loss"]).all()
    assert model.predict_proba(X).shape == (90, 4)


def test_search_is_bitwise_identical_across_thread_counts():
    X, y = make_blobs(1500, 30)
    results = []
    for thread_count in (1, 3):
        with use_thread_pool(thread_count):
            results.append(KernelLogisticRegressionCV([1], [0.3]).fit(X, y).dual_coef_)
    np.testing.assert_array_equal(*results)


def test_groups_are_passed_to_cv_splitter():
    X, y = make_blobs(90, 3)
    groups = np.arange(90) // 10
    by_groups = KernelLogisticRegressionCV([1], [0.3], GroupKFold(3)).fit(X, y, groups)
    by_splits = KernelLogisticRegressionCV([1], [0.3], GroupKFold(3).split(X, y, groups)).fit(X, y)
    assert by_groups.best_loss_ == by_splits.best_loss_


def test_grid_search_caches_most_expensive_iterate_under_memory_limit(monkeypatch):
    X, y = make_blobs(300, 4, 3, 0, 4)
    model = KernelLogisticRegressionCV([10, 100, 1000, 10_000], [0.01, 0.1, 1], tol=1e-2)
    expected_params = model.fit(X, y).C_, model.gamma_
    resolve_ties, recorded = grid.GridSearch._resolve_ties, []

    def record_contenders(search):
        recorded.extend(
            (trial.iteration_count, trial.iterate is not None)
            for trial in search._list_contenders()
        )
        resolve_ties(search)

    monkeypatch.setattr(grid, "ITERATE_CACHE_BYTES", 0)
    monkeypatch.setattr(grid.GridSearch, "_resolve_ties", record_contenders)
    assert (model.fit(X, y).C_, model.gamma_) == expected_params
    _, *contenders = recorded
    assert len(contenders) > 2
    assert [cost for cost, is_cached in contenders if is_cached] == [max(contenders)[0]]
