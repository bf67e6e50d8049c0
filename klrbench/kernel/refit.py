"""The final fit on all rows after a search, and the out-of-fold scores that calibrate it."""

from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.devices import CPU, to_numpy
from klrbench.kernel.active_set.policy import has_sparse_coefficients, is_active_set_preferred
from klrbench.kernel.active_set.search import select_and_fit_trial, shortlist_trials
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.kernel.search.early_stopping import (
    FINAL_PLATEAU_SLOPE,
    FINAL_TOL,
    SEARCH_PLATEAU_SLOPE,
    SEARCH_TOL,
    solve_with_early_stopping,
)
from klrbench.kernel.search.subsample import choose_calibration_fold_count
from klrbench.kernel.search.trials import Trial
from klrbench.kernel.search.validation import ValidationScorer
from klrbench.kernel.solver.descent import DEFAULT_TOL, Descent
from klrbench.kernel.solver.forms import Matrices
from klrbench.kernel.solver.problem import Problem
from klrbench.kernel.sorted_sample import FitResult, MatricesFactory, SortedSample

# A trial is nearly tied with the best trial if the ratio of their losses is below this.
NEAR_TIE_LOSS_RATIO = 1.01


class RefitResult(NamedTuple):
    """The fit of `trial` on all rows, and its uncalibrated out-of-fold scores.

    The rows of `held_out_scores` correspond to `scorer.held_out_indices`.
    """

    trial: Trial
    fit: FitResult
    held_out_scores: FloatArray
    scorer: ValidationScorer


def refit_from_fold_solutions(
    sample: SortedSample,
    problem: Problem,
    held_out_weights: FloatArray,
    matrices: Matrices,
    trial: Trial,
) -> RefitResult:
    """Fit all rows to the tolerance, warm-started from the fold solutions in `trial.iterate`.

    `trial.iterate` is released.
    """
    fold_count, _, row_count = problem.shape
    scorer = ValidationScorer.from_folds(
        sample.loss, sample.weights, held_out_weights, problem.weights
    )
    iterates, trial.iterate = trial.iterate, None
    assert iterates is not None
    scores = scorer.select_held_out_scores(to_numpy(iterates[..., -row_count:]))
    # The mean of the fold solutions is close to the optimum, and its scores are already known.
    mean_iterate = sum(iterates[1:], iterates[0]) / fold_count
    del iterates
    fit = sample.fit_all_rows(matrices, trial.C, trial.kernel, mean_iterate[None])
    return RefitResult(trial, fit, scores, scorer)


def refit_with_folds(
    sample: SortedSample,
    problem: Problem,
    held_out_weights: FloatArray,
    get_matrices: MatricesFactory,
    best_trial: Trial,
    trials: list[Trial],
    *,
    try_larger_C: bool,
) -> RefitResult:
    """Fit all rows and the calibration folds, by the active-set solver or else the dense one.

    The folds start from zero, so none depends on its held-out rows. The active-set solver compares
    several of `trials`. With `try_larger_C`, the dense solver compares a nearly tied trial at the
    next larger C. The one with the lowest loss is returned. `best_trial.iterate` is released.
    """
    fold_count = _choose_fold_count(problem)
    scorer = ValidationScorer.from_folds(
        sample.loss, sample.weights, held_out_weights[:fold_count], problem.weights
    )
    fold_weights = problem.weights[:fold_count]
    uses_active_set = _is_active_set_applicable(sample, best_trial)
    best_trial.iterate = None
    if uses_active_set:
        shortlist = shortlist_trials(best_trial, trials)
        if result := select_and_fit_trial(sample, fold_weights, shortlist, scorer):
            selected, fit = result
            return RefitResult(selected.trial, fit, selected.held_out_scores, scorer)

    if sample.settings.fallback_centres:
        sample = sample.add_centres(sample.settings.fallback_centres)
        get_matrices = sample.create_matrices_factory()
    contenders = _find_near_tied_larger_C(best_trial, trials) if try_larger_C else []
    is_convex = isinstance(problem.loss, CrossEntropyLoss)
    warm_start_Cs = [] if is_convex else _find_warm_start_path(best_trial, trials)
    matrices = get_matrices(best_trial.transform_params)
    results = _fit_dense(
        sample, fold_weights, [best_trial, *contenders], scorer, matrices, warm_start_Cs
    )
    if len(results) == 1:
        return results[0]
    return min(results, key=lambda result: scorer.compute_held_out_loss(result.held_out_scores))


def _is_active_set_applicable(sample: SortedSample, best_trial: Trial) -> bool:
    """Return whether the settings, the sizes and the search's solution all suit the active set."""
    loss, settings = sample.loss, sample.settings
    if not (
        settings.allows_active_set and settings.device == CPU and isinstance(loss, CrossEntropyLoss)
    ):
        return False
    class_sizes = np.bincount(loss.codes, minlength=loss.class_count)
    if not is_active_set_preferred(class_sizes, sample.feature_count, settings.fallback_centres):
        return False
    assert best_trial.iterate is not None
    first_fold_coef, _ = np.hsplit(best_trial.iterate[0], 2)
    return has_sparse_coefficients(first_fold_coef)


def _fit_dense(
    sample: SortedSample,
    fold_weights: FloatArray,
    trials: list[Trial],
    scorer: ValidationScorer,
    matrices: Matrices,
    warm_start_Cs: list[float],
) -> list[RefitResult]:
    """Fit each of `trials` stacked with the folds, until their held-out loss plateaus.

    All fits stop at the same iteration, so the folds' calibration transfers to the final fit.
    """
    settings = sample.settings
    # A tolerance below the default requests the exact optimum, which disables early stopping.
    uses_early_stopping = settings.tol >= DEFAULT_TOL
    tol = max(settings.tol, FINAL_TOL) if uses_early_stopping else settings.tol
    plateau_slope = FINAL_PLATEAU_SLOPE if uses_early_stopping else 0.0
    stacked_weights = np.vstack([fold_weights, sample.weights])
    stacked_problem = sample.build_problem(stacked_weights, uses_early_stopping)
    descent = Descent(stacked_problem, matrices, trials[0].kernel)
    compute_loss, max_iter = scorer.compute_calibrated_loss, settings.max_iter
    for C in warm_start_Cs:
        solve_with_early_stopping(
            descent, C, compute_loss, SEARCH_TOL, max_iter, SEARCH_PLATEAU_SLOPE
        )
    results = []
    for trial in trials:
        converged = solve_with_early_stopping(
            descent, trial.C, compute_loss, tol, max_iter, plateau_slope
        )
        scores = scorer.select_held_out_scores(to_numpy(descent.scores))
        fit = sample.extract_final_fit(descent, converged)
        results.append(RefitResult(trial, fit, scores, scorer))
    return results


def _choose_fold_count(problem: Problem) -> int:
    """Return the number of folds of `problem` to fit for calibration."""
    fold_count, class_count, row_count = problem.shape
    min_class_size = row_count / class_count
    if isinstance(problem.loss, CrossEntropyLoss):
        min_class_size = np.bincount(problem.loss.codes).min()
    return choose_calibration_fold_count(fold_count, row_count, class_count, min_class_size)


def _find_near_tied_larger_C(best_trial: Trial, trials: list[Trial]) -> list[Trial]:
    """Return the trial at the next larger C if it is nearly tied with `best_trial`, else [].

    The full sample often favours a larger C than the search subsample does.
    """
    larger = [t for t in trials if t.has_same_kernel(best_trial) and t.C > best_trial.C]
    next_larger = sorted(larger, key=lambda trial: trial.C)[:1]
    return [trial for trial in next_larger if trial.loss < NEAR_TIE_LOSS_RATIO * best_trial.loss]


def _find_warm_start_path(best_trial: Trial, trials: list[Trial]) -> list[float]:
    """Return the increasing values of C whose solutions warm-started `best_trial`.

    A non-convex loss has many local minima, and another path could reach one that the search never
    validated.
    """
    earlier_trials = trials[: trials.index(best_trial)]
    Cs = [trial.C for trial in earlier_trials if trial.has_same_kernel(best_trial)]
    # After a larger C, the search restarted from zero.
    return Cs if all(C < best_trial.C for C in Cs) else []
