"""The search's last stage: its best trials are compared on all classes by the active-set solver."""

from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.kernel.active_set.solver import ActiveSetSolver
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.kernel.search.trials import Trial
from klrbench.kernel.search.validation import ValidationScorer
from klrbench.kernel.sorted_sample import FitResult, SortedSample

# A subsample has too few held-out rows to rank trials whose losses differ by less than this
# fraction of the best loss plus this constant.
RELATIVE_LOSS_MARGIN, ABSOLUTE_LOSS_MARGIN = 0.15, 0.01
MAX_SHORTLIST_LENGTH = 4


class ValidatedTrial(NamedTuple):
    """A trial with its out-of-fold scores on all classes, and their calibrated loss."""

    trial: Trial
    held_out_scores: FloatArray
    loss: float


def shortlist_trials(best_trial: Trial, trials: list[Trial]) -> list[Trial]:
    """Return `best_trial`, followed by the other `trials` to compare on all classes.

    The best trial of each kernel function and feature transform precedes the remaining trials.
    """
    max_loss = (1 + RELATIVE_LOSS_MARGIN) * best_trial.loss + ABSOLUTE_LOSS_MARGIN
    close = [trial for trial in trials if trial is not best_trial and trial.loss < max_loss]
    ranked = [best_trial, *sorted(close, key=lambda trial: trial.loss)]
    best_by_family = {(t.kernel.name, t.transform_params): t for t in reversed(ranked)}
    ranked.sort(key=lambda trial: trial not in best_by_family.values())
    return ranked[:MAX_SHORTLIST_LENGTH]


def select_and_fit_trial(
    sample: SortedSample, fold_weights: FloatArray, trials: list[Trial], scorer: ValidationScorer
) -> tuple[ValidatedTrial, FitResult] | None:
    """Return the trial with the lowest held-out loss, and its fit on all rows.

    The first of `trials` determines the active set on which the folds of all are fitted. Return
    None if its solution is not sparse.
    """
    assert isinstance(sample.loss, CrossEntropyLoss)
    first, (fold_indices, row_indices) = trials[0], scorer.held_out_indices
    X = sample.transform_rows(first.transform_params)
    solver = ActiveSetSolver(X, sample.loss, sample.weights, first.kernel, sample.settings.max_iter)
    if (solution := solver.solve(first.C)) is None:
        return None

    def validate_trial(trial: Trial) -> ValidatedTrial:
        if trial is not first:
            solver.set_kernel(sample.transform_rows(trial.transform_params), trial.kernel)
        fold_scores = [
            solver.score_fold(trial.C, weights, row_indices[fold_indices == fold])
            for fold, weights in enumerate(fold_weights)
        ]
        scores = np.concatenate(fold_scores)
        return ValidatedTrial(trial, scores, scorer.compute_held_out_loss(scores))

    selected = validate_trial(first)
    best = min(map(validate_trial, trials[1:]), key=lambda other: other.loss, default=selected)
    if best.loss < selected.loss:
        solver.set_kernel(sample.transform_rows(best.trial.transform_params), best.trial.kernel)
        if (best_solution := solver.solve(best.trial.C)) is not None:
            selected, solution = best, best_solution
    coef = solution.coef[sample.order.argsort()]
    return selected, FitResult(
        coef, None, solution.relative_gap, solver.iteration_count, solution.converged
    )
