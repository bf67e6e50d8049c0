"""Base classes of the kernel estimators, which fit a learner and expose its model's attributes."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import Device
from klrbench.data.duplicates import compute_row_ids
from klrbench.estimators.validation import FLOAT_DTYPES, convert_tensor, validate_splits
from klrbench.kernel.search.trials import SearchSpace
from klrbench.models.kernel_model import KernelModel
from klrbench.models.logistic import LogisticLearner
from klrbench.models.training_set import Splits, TrainingSet
from klrbench.shift.weighting import compute_softmax


class BaseKernelClassifier(ClassifierMixin, BaseEstimator):
    """The base class of estimators that predict with a `KernelModel`."""

    centres: int | None
    device: str
    classes_: NDArray[Any]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the class with the highest score.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted class labels.
        """
        class_indices = self._predict_scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _predict_scores(self, X: ArrayLike) -> FloatArray:
        check_is_fitted(self, "X_fit_")
        return self._model.predict_scores(
            validate_data(self, convert_tensor(X), dtype=FLOAT_DTYPES, reset=False)
        )

    def _set_model_attributes(self, model: KernelModel) -> None:
        """Store `model`, and set the fitted attributes from it."""
        self._model, (self.kernel_, self.gamma_) = model, model.kernel
        self.X_fit_, self.centres_ = model.rows, model.centres
        self.__dict__.pop("dual_coef_", None)

    @cached_property
    def dual_coef_(self) -> FloatArray:
        """The coefficients as a dense array, which is built on first use if they are sparse."""
        return self._model.dense_coef

    def _set_search_attributes(
        self, model: KernelModel, result_keys: dict[str, str] | None = None
    ) -> None:
        """Set `cv_results_` and `best_loss_`. `result_keys` selects and renames trial fields."""
        trials = model.search.trials
        result_keys = result_keys or {field: field for field in trials[0] if field != "chosen"}
        self.cv_results_ = {
            name: np.array([trial[field] for trial in trials])
            for field, name in result_keys.items()
        }
        self.best_loss_ = next(trial["loss"] for trial in trials if trial["chosen"])


class BaseLogisticClassifier(BaseKernelClassifier):
    """The base class of estimators that are fitted by a `LogisticLearner`."""

    tol: float
    max_iter: int
    reference_class: bool

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return the scores whose softmax is `predict_proba`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The score of each class. For two classes, the result has the shape (n_rows,) and is the
            log-odds of the second class.
        """
        scores = self._predict_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return each class's probability, in the order of `classes_`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities. Each row sums to 1.
        """
        return compute_softmax(self._predict_scores(X))

    def predict_log_proba(self, X: ArrayLike) -> FloatArray:
        """Return the logarithm of `predict_proba`, without underflow.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The log-probabilities, in the order of `classes_`.
        """
        return log_softmax(self._predict_scores(X).astype(np.float64), axis=1)

    def _build_learner(self, space: SearchSpace, **settings: Any) -> LogisticLearner:
        return LogisticLearner(
            space,
            scaling=None,
            centres=self.centres,
            reference_class=self.reference_class,
            tol=self.tol,
            max_iter=self.max_iter,
            **settings,
        )

    def _fit(
        self,
        build_learner: Callable[[TrainingSet], LogisticLearner],
        X: FloatArray,
        targets: NDArray[Any],
        weights: FloatArray,
        splits: Splits | None = None,
    ) -> None:
        """Fit the rows of positive weight. `targets` holds labels or a candidate matrix."""
        used_rows = np.flatnonzero(weights)
        if splits is not None:
            new_indices = np.cumsum(weights > 0) - 1
            reindexed = [
                [new_indices[rows[weights[rows] > 0]] for rows in split] for split in splits
            ]
            splits = validate_splits([(train, test) for train, test in reindexed])
        training = self._build_training_set(
            X[used_rows], targets[used_rows], weights[used_rows], splits
        )
        model = build_learner(training).fit(training)
        self._set_model_attributes(model)
        self._warn_if_unconverged(model)

        if model.out_of_fold_rows is not None:
            self.held_out_rows_: IntArray = used_rows[model.out_of_fold_rows]
        distinct, coef = training.distinct, self.dual_coef_
        if model.centres is not None:
            rows = used_rows[distinct.rows[model.centres]]
            order = np.argsort(rows)
            self.centres_, self.dual_coef_ = rows[order], coef[order]
            self.X_fit_ = model.rows[order]
        else:
            # At the optimum, merged rows share their coefficient in proportion to their weights.
            fractions = weights[used_rows] / distinct.weights[distinct.inverse_indices]
            self.dual_coef_ = np.zeros((len(X), len(self.classes_)), coef.dtype)
            self.dual_coef_[used_rows] = coef[distinct.inverse_indices] * fractions[:, None]
            self.X_fit_ = X

    def _build_training_set(
        self, X: FloatArray, targets: NDArray[Any], weights: FloatArray, splits: Splits | None
    ) -> TrainingSet:
        """Return a training set whose row ids depend only on features, targets and folds.

        Rows that agree in all three are fitted as one weighted row, so a weight of 2 and two equal
        rows in one fold give bitwise identical results.
        """
        memberships = [
            np.bincount(rows, minlength=len(X)) for split in splits or () for rows in split
        ]
        return TrainingSet(
            X,
            (),
            len(self.classes_),
            compute_row_ids(
                np.column_stack([compute_row_ids(X), targets, *memberships]).astype(float)
            ),
            labels=targets if targets.ndim == 1 else None,
            candidates=targets if targets.ndim == 2 else None,
            weights=weights,
            splits=splits,
            device=Device(self.device).check_available(),
        )

    def _set_model_attributes(self, model: KernelModel) -> None:
        super()._set_model_attributes(model)
        choice = model.search.choice
        self.warp_, self.whiten_ = choice["warp"], choice["whiten"]
        self.calibration_ = model.calibration
        self.n_iter_, self.duality_gap_ = model.n_iter, model.duality_gap
        if model.out_of_fold_scores is not None and model.out_of_fold_rows is not None:
            self.C_, self.held_out_scores_ = choice["C"], model.out_of_fold_scores
            self.held_out_rows_ = model.out_of_fold_rows
            self._set_search_attributes(model)

    def _warn_if_unconverged(self, model: KernelModel) -> None:
        if model.search.converged:
            return
        trials = model.search.trials
        problem = f"the fit stopped at a relative duality gap of {model.duality_gap:.1e}"
        if unconverged_count := sum(trial["status"] == "unconverged" for trial in trials):
            problem = f"{unconverged_count} of {len(trials)} trials stopped"
        hint = "increase max_iter or tol, decrease C, or scale the features"
        warnings.warn(f"{problem} before reaching tol={self.tol:g}; {hint}", ConvergenceWarning, 4)
