"""Entry points that fit kernel logistic regression, with or without a hyperparameter search."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.threads import use_thread_pool
from klrbench.kernel.calibration import Calibration
from klrbench.kernel.feature_transform import FeatureTransform, is_whitening_feasible
from klrbench.kernel.refit import refit_from_fold_solutions, refit_with_folds
from klrbench.kernel.search.dispatch import run_search
from klrbench.kernel.search.grid import GridSearch
from klrbench.kernel.search.subsample import choose_subsample_size
from klrbench.kernel.search.trials import SearchSpace, Trial
from klrbench.kernel.sorted_sample import FitResult, SolverSettings, SortedSample, WeightedSample


class FoldWeights(NamedTuple):
    """Row weights in each fold's training loss and held-out loss, both of shape (folds, rows)."""

    training: FloatArray
    held_out: FloatArray


@dataclass(frozen=True)
class SearchResult:
    """The final fit and the trials of the search that selected it.

    `kind` is the search that actually ran, and `on_subsample` is True if it used a subsample.
    `held_out_scores` are the calibrated out-of-fold scores of the first `fold_count` folds, ordered
    by fold and then by row.
    """

    fit: FitResult
    feature_map: FeatureTransform
    best_trial: Trial
    trials: list[Trial]
    kind: str
    on_subsample: bool
    calibration: Calibration
    held_out_scores: FloatArray
    fold_count: int = 0


@use_thread_pool()
def fit_without_search(
    sample: WeightedSample, space: SearchSpace, settings: SolverSettings
) -> SearchResult:
    """Fit all rows of `sample`. `space` must contain exactly one C and one gamma."""
    trial, class_count = space.get_single_trial(), sample.loss.class_count
    sorted_sample = SortedSample(sample, np.zeros(len(sample.X), int), settings)
    matrices = sorted_sample.create_matrices_factory()(trial.transform_params)
    return SearchResult(
        fit=sorted_sample.fit_all_rows(matrices, trial.C, trial.kernel, None),
        feature_map=sorted_sample.get_transform(trial.transform_params),
        best_trial=trial,
        trials=[trial],
        kind="none",
        on_subsample=False,
        calibration=Calibration.create_identity(class_count),
        held_out_scores=np.empty((0, class_count)),
    )


@use_thread_pool()
def search_and_fit(
    sample: WeightedSample,
    folds: FoldWeights,
    space: SearchSpace,
    settings: SolverSettings,
    calibrate: bool,
) -> SearchResult:
    """Select the trial of `space` with the lowest held-out loss, then refit it on all rows."""
    sorted_sample = SortedSample(sample, folds.held_out.argmax(axis=0), settings)
    training_weights = folds.training[:, sorted_sample.order]
    if calibrate and space.kind == "adaptive":
        # Scores grow with the total weight, especially at a small C. Each fold is rescaled to the
        # total weight of the sample, so that its calibration transfers to the final fit.
        fold_totals = training_weights.sum(axis=1, keepdims=True)
        training_weights = training_weights * (sample.weights.sum() / fold_totals)
    problem = sorted_sample.build_problem(training_weights)
    held_out_weights = folds.held_out[:, sorted_sample.order]
    if space.is_kernel_searched and space.whiten is None and not is_whitening_feasible(sample.X):
        space = replace(space, whiten=False)
    max_rows = choose_subsample_size(space.kind, problem.shape, sorted_sample.centres is not None)
    search, get_matrices = run_search(sorted_sample, problem, held_out_weights, space, max_rows)
    best_trial, trials, kind = search.best_trial, search.trials, search.kind
    has_fold_solutions = isinstance(search, GridSearch)
    # Release the search's arrays before the refit allocates its own.
    del search

    if has_fold_solutions:
        matrices = get_matrices(best_trial.transform_params)
        refit = refit_from_fold_solutions(
            sorted_sample, problem, held_out_weights, matrices, best_trial
        )
    else:
        refit = refit_with_folds(
            sorted_sample,
            problem,
            held_out_weights,
            get_matrices,
            best_trial,
            trials,
            try_larger_C=bool(max_rows) and kind == "adaptive",
        )
    scores, scorer = refit.held_out_scores, refit.scorer
    if calibrate:
        calibration = scorer.calibrator(scores)
    else:
        calibration = Calibration.create_identity(sample.loss.class_count)
    fold_indices, row_indices = scorer.held_out_indices
    output_order = np.lexsort((sorted_sample.order[row_indices], fold_indices))
    return SearchResult(
        fit=refit.fit,
        feature_map=sorted_sample.get_transform(refit.trial.transform_params),
        best_trial=refit.trial,
        trials=trials,
        kind=kind,
        on_subsample=bool(max_rows),
        calibration=calibration,
        held_out_scores=calibration(scores[output_order]),
        fold_count=scorer.fold_count,
    )
