"""The learner of kernel logistic regression, from true labels or from candidate sets."""

import logging
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import translate_gpu_memory_error
from klrbench.kernel.fit import FoldWeights, fit_without_search, search_and_fit
from klrbench.kernel.losses import DEFAULT_NOISE_FLOOR, CandidateSetLoss, CrossEntropyLoss, Loss
from klrbench.kernel.search.trials import SearchSpace
from klrbench.kernel.solver.descent import DEFAULT_MAX_ITER, DEFAULT_TOL
from klrbench.kernel.sorted_sample import SolverSettings, WeightedSample
from klrbench.models import cost
from klrbench.models.approximation import is_active_set_expected
from klrbench.models.base import Cost, DataShape, SearchSummary
from klrbench.models.kernel_model import KernelLearner, KernelModel
from klrbench.models.training_set import DEFAULT_FOLD_COUNT, Splits, TrainingSet

logger = logging.getLogger(__name__)

ADAPTIVE_SPACE = SearchSpace("adaptive")

Rebalancing = Literal["weights", "logits"]


@dataclass(frozen=True)
class LogisticLearner(KernelLearner):
    """The learner of kernel logistic regression. Its defaults are the `tuned` preset.

    With `folds` set to None there is no search, and `space` must hold one C and one gamma.
    `rebalancing` trains for a uniform class prior: "weights" weights the rows, and "logits" adds
    the log prior to the logits within the loss (Menon et al., 2021).
    `fallback_centres` is the number of Nyström centres if the active-set solver does not apply.
    docs/reference/configs.md describes the other settings.
    """

    space: SearchSpace = ADAPTIVE_SPACE
    folds: int | None = DEFAULT_FOLD_COUNT
    calibrate: bool = True
    reference_class: bool = False
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    noise_floor: float = DEFAULT_NOISE_FLOOR
    rebalancing: Rebalancing | None = None
    fallback_centres: int | None = None
    # Whether the likelihood of candidate sets uses the training set's transition matrix.
    uses_transition: bool = True

    def estimate_cost(self, shape: DataShape) -> Cost:
        centres, has_tight_tolerance = self.centres or self.fallback_centres, self.tol < DEFAULT_TOL
        dense = cost.estimate_logistic_cost(
            shape, self.space, self.folds or 1, centres, self.calibrate, has_tight_tolerance
        )
        if not (self._allows_active_set and is_active_set_expected(shape, centres)):
            return dense
        # Overlapping classes fall back to the dense solver, so its memory must be available too.
        active_set = cost.estimate_active_set_cost(shape)
        return Cost(max(dense.bytes, active_set.bytes), active_set.flops)

    @property
    def _allows_active_set(self) -> bool:
        """Whether the fit is early-stopped, with neither `centres` nor `reference_class` set."""
        is_early_stopped = self.space.kind == "adaptive" and self.tol >= DEFAULT_TOL
        return is_early_stopped and not (self.centres or self.reference_class)

    @translate_gpu_memory_error()
    def fit(self, training: TrainingSet) -> KernelModel:
        if self.rebalancing == "weights":
            class_sizes = _count_class_rows(training)
            mean_size = training.row_count / np.count_nonzero(class_sizes)
            training = replace(training, weights=mean_size / class_sizes[training.labels])
        encoder, X, origin = self._encode_distinct_rows(training)
        sample = WeightedSample(X, self._build_loss(training), training.distinct.weights, origin)
        centres, fallback_centres = self.centres or self.fallback_centres, None
        if self._allows_active_set:
            centres, fallback_centres = None, self.fallback_centres
        settings = SolverSettings(
            self.tol,
            self.max_iter,
            self.reference_class,
            centres,
            training.device,
            self._allows_active_set,
            fallback_centres,
        )
        out_of_fold_scores = out_of_fold_rows = None
        if self.folds is None:
            result = fit_without_search(sample, self.space, settings)
        else:
            splits = training.make_splits(self.folds)
            fold_weights = _compute_fold_weights(training, splits)
            result = search_and_fit(sample, fold_weights, self.space, settings, self.calibrate)
            out_of_fold_rows, score_indices = _index_out_of_fold_scores(
                training, splits[: result.fold_count], fold_weights
            )
            out_of_fold_scores = result.held_out_scores[score_indices]
            if self.prefers_float32:
                out_of_fold_scores = out_of_fold_scores.astype(np.float32, copy=False)

        final_fit, best_trial = result.fit, result.best_trial
        hyperparameters = best_trial.get_hyperparameters()
        if final_fit.centres is not None:
            hyperparameters["centres"] = len(final_fit.centres)
            if not self.centres:
                logger.warning(
                    "The fit is approximate: it uses %d Nyström centres, since the exact kernel "
                    "is too large for the dense solver and the active-set solver does not apply.",
                    len(final_fit.centres),
                )
        has_unconverged_trial = any(trial.status == "unconverged" for trial in result.trials)
        search = SearchSummary(
            result.kind,
            hyperparameters,
            [trial.to_record() | {"chosen": trial is best_trial} for trial in result.trials],
            converged=final_fit.converged and not has_unconverged_trial,
            on_subsample=result.on_subsample,
            calibrated=result.calibration.is_fitted,
        )
        coef = final_fit.coef
        if not isinstance(coef, np.ndarray):
            # Sparse coefficients are scored in float32, which is enough for standardised rows too.
            X = X.astype(np.float32) if self.scaling == "standard" else X
        elif not self.prefers_float32:
            coef = coef.astype(np.result_type(coef, X), copy=False)
        return KernelModel(
            search,
            out_of_fold_scores,
            out_of_fold_rows,
            encoder,
            result.feature_map,
            best_trial.kernel,
            X if final_fit.centres is None else X[final_fit.centres],
            coef,
            final_fit.centres,
            result.calibration,
            training.device,
            final_fit.iteration_count,
            final_fit.relative_gap,
        )

    def _build_loss(self, training: TrainingSet) -> Loss:
        """Return the loss of the distinct rows' labels or candidate sets."""
        rows = training.distinct.rows
        if training.candidates is not None:
            transition = training.transition if self.uses_transition else None
            candidates = training.candidates[rows]
            return CandidateSetLoss.from_candidates(candidates, self.noise_floor, transition)
        assert training.labels is not None
        offsets = None
        if self.rebalancing == "logits":
            offsets = np.log(np.maximum(_count_class_rows(training), 1) / training.row_count)
        return CrossEntropyLoss(training.labels[rows], training.class_count, offsets)


def _count_class_rows(training: TrainingSet) -> IntArray:
    assert training.labels is not None
    assert training.weights is None
    return np.bincount(training.labels, minlength=training.class_count)


def _compute_fold_weights(training: TrainingSet, splits: Splits) -> FoldWeights:
    """Return the training and validation weight of each distinct row in each fold."""
    distinct = training.distinct

    def sum_weights(rows: IntArray) -> FloatArray:
        weights = None if training.weights is None else training.weights[rows]
        sums = np.bincount(distinct.inverse_indices[rows], weights, len(distinct.rows))
        return sums.astype(float)

    return FoldWeights(
        np.array([sum_weights(train) for train, _ in splits]),
        np.array([sum_weights(test) for _, test in splits]),
    )


def _index_out_of_fold_scores(
    training: TrainingSet, splits: Splits, fold_weights: FoldWeights
) -> tuple[IntArray, IntArray]:
    """Return the sorted validation rows of `splits`, and their indices in the search's scores."""
    is_held_out = fold_weights.held_out > 0
    index_table = (is_held_out.cumsum() - 1).reshape(is_held_out.shape)
    inverse_indices = training.distinct.inverse_indices
    score_indices = np.concatenate(
        [index_table[fold, inverse_indices[test]] for fold, (_, test) in enumerate(splits)]
    )
    rows = np.concatenate([test for _, test in splits])
    order = np.argsort(rows, kind="stable")
    return rows[order], score_indices[order]
