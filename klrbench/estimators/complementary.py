"""Classifiers that learn from complementary labels, which name classes that a row is not in."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import KFold
from sklearn.utils.validation import validate_data

from klrbench.compute.arrays import BoolArray, FloatArray
from klrbench.compute.devices import Device
from klrbench.diagnostics.label_bias import diagnose_label_bias, format_bias_warning
from klrbench.estimators.base import BaseKernelClassifier, BaseLogisticClassifier
from klrbench.estimators.parameters import (
    KERNEL,
    NONE,
    Constraint,
    make_choice_constraint,
    validate_parameters,
)
from klrbench.estimators.validation import (
    FLOAT_DTYPES,
    convert_grid,
    convert_tensor,
    make_cv_splits,
    make_default_splits,
    resolve_gamma,
    validate_candidates,
    validate_sample_weight,
)
from klrbench.kernel.kernels import KernelName
from klrbench.kernel.losses import DEFAULT_NOISE_FLOOR
from klrbench.kernel.search.trials import SearchKind, SearchSpace
from klrbench.kernel.solver.descent import DEFAULT_MAX_ITER, DEFAULT_TOL
from klrbench.kernel.transition import validate_transition
from klrbench.models.forward import estimate_transition
from klrbench.models.logistic import LogisticLearner
from klrbench.models.ridge import RidgeLearner
from klrbench.models.training_set import DEFAULT_FOLD_COUNT, Splits, TrainingSet

# A certified search needs the bounds of a convex logistic loss.
SEARCHES = make_choice_constraint("adaptive", "exhaustive")
TRANSITION = (
    Constraint("a matrix", lambda value: not isinstance(value, str))
    | make_choice_constraint("estimate", "uniform")
    | NONE
)


class BaseCandidateClassifier(ClassifierMixin, BaseEstimator):
    """The base class of estimators with `fit(X, candidates)`."""

    classes_: NDArray[Any]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy, or the fraction of predictions that are among the candidates.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to classify.
        y : array-like of shape (n_rows,) or (n_rows, n_classes)
            The true labels, or a candidate matrix.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row.

        Returns
        -------
        float
            The weighted fraction, from 0 to 1.
        """
        y = convert_tensor(y)
        if np.ndim(y) == 1:
            return float(super().score(X, y, sample_weight))
        is_predicted = self.predict(X)[:, None] == self.classes_
        is_candidate = (validate_candidates(y, len(is_predicted)) & is_predicted).any(axis=1)
        return float(
            np.average(
                is_candidate, weights=validate_sample_weight(sample_weight, len(is_predicted))
            )
        )

    def _validate_training_data(
        self, X: ArrayLike, candidates: ArrayLike
    ) -> tuple[FloatArray, BoolArray]:
        rows = validate_data(self, convert_tensor(X), dtype=FLOAT_DTYPES, copy=True)
        matrix = validate_candidates(candidates, len(rows))
        self.classes_ = np.array(list(getattr(candidates, "columns", range(matrix.shape[1]))))
        return rows, matrix

    def _convert_transition(self, transition: Any) -> FloatArray:
        """Return the validated matrix. A data frame is aligned by its class names."""
        if hasattr(transition, "loc") and set(transition.columns) == set(self.classes_):
            has_row_names = set(transition.index) == set(self.classes_)
            named = transition if has_row_names else transition.set_axis(transition.columns)
            transition = named.loc[self.classes_, self.classes_]
        return validate_transition(convert_tensor(transition), len(self.classes_))


class _RidgeClassifier(BaseCandidateClassifier, BaseKernelClassifier):
    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return the regression values `k(X, X_fit_) (K + alpha I)^-1 candidates`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The score of each class. The scores are not probabilities.
        """
        return self._predict_scores(X)

    def _build_training_set(self, X: ArrayLike, candidates: ArrayLike) -> TrainingSet:
        rows, matrix = self._validate_training_data(X, candidates)
        device, row_ids = Device(self.device).check_available(), np.arange(len(rows))
        return TrainingSet(rows, (), matrix.shape[1], row_ids, candidates=matrix, device=device)


class ComplementaryKernelRidge(_RidgeClassifier):
    """Kernel ridge regression on a candidate matrix. It predicts the highest-scoring class.

    Parameters
    ----------
    alpha : float, default=1.0
        The regularisation strength. It equals m times lambda in the notation of Nie, Wang and Xie,
        for m training rows.
    gamma : float or "scale", default="scale"
        The kernel coefficient. "scale" means `1 / (n_features * X.var())` as in `SVC`, or the
        square root of that value for the Laplace kernel.
    kernel : {"gaussian", "laplace"}, default="gaussian"
        The Gaussian kernel is `exp(-gamma |x - z|^2)`, and the Laplace kernel is `exp(-gamma |x -
        z|)`.
    centres : int, default=None
        The number of Nyström centres for an approximate fit, whose memory use is linear in the
        number of rows. The fit is exact if this is None or at least the number of rows.
    device : str, default="cpu"
        The compute device: "cpu", "cuda" or "cuda:N". Results are NumPy arrays on every device.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, in the order of the score columns.
    X_fit_ : ndarray of shape (n_rows, n_features)
        The training rows, or only the Nyström centres for an approximate fit.
    dual_coef_ : ndarray of shape (n_rows, n_classes)
        The coefficients of the kernel expansion `f(x) = k(x, X_fit_) @ dual_coef_`.
    centres_ : ndarray of shape (centres,) or None
        The indices of the training rows that are Nyström centres, or None for an exact fit.
    gamma_ : float
        The kernel coefficient of the fitted model.
    n_features_in_ : int
        The number of features seen in `fit`.

    See Also
    --------
    ComplementaryKernelRidgeCV : The same model, with alpha and gamma selected automatically.

    References
    ----------
    Nie, Wang and Xie, "Convergence analysis for complementary-label learning with kernel ridge
    regression".

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ruled_out = (y + np.random.default_rng(0).integers(1, 3, len(y))) % 3
    >>> candidates = 1 - np.eye(3)[ruled_out]
    >>> from klrbench import ComplementaryKernelRidge
    >>> ComplementaryKernelRidge().fit(X, candidates).score(X, y) > 0.8
    True
    """

    def __init__(
        self,
        alpha: float = 1.0,
        gamma: float | str = "scale",
        *,
        kernel: KernelName = "gaussian",
        centres: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.alpha, self.gamma, self.kernel = alpha, gamma, kernel
        self.centres, self.device = centres, device

    def fit(self, X: ArrayLike, candidates: ArrayLike) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training features. They must be numeric, with no missing values.
        candidates : array-like of shape (n_rows, n_classes)
            The candidate matrix. An entry is 0 if the class was ruled out for the row, and 1 if it
            may be the true class. The class labels are the column names of a data frame, or
            otherwise 0, 1, ...

        Returns
        -------
        self
            The fitted estimator.
        """
        validate_parameters(self)
        training = self._build_training_set(X, candidates)
        gamma = resolve_gamma(self.kernel, self.gamma, training)
        space = SearchSpace("exhaustive", [float(self.alpha)], [gamma], self.kernel)
        self._set_model_attributes(
            RidgeLearner(space, None, self.centres, has_search=False).fit(training)
        )
        return self


class ComplementaryKernelRidgeCV(_RidgeClassifier):
    """Kernel ridge regression on a candidate matrix, tuned by leave-one-out cross-validation.

    The leave-one-out error is computed exactly, on the candidate matrix with each row centred.
    Replicates of a row, such as those of an oversampled table, are left out together. Float32 input
    makes the search twice as fast.

    Parameters
    ----------
    alphas : list of float, default=None
        The values of alpha to try. With None, an exhaustive search tries 0.01, 0.1, ..., 1000.
    gammas : list of float, default=None
        The values of gamma to try. With None, an exhaustive search tries six powers of two, from
        about 1/2 to 16 divided by the median squared distance between rows.
    search : {"adaptive", "exhaustive"}, default=None
        The search strategy. "adaptive" is a local search that is not limited to the default grid.
        None means "exhaustive" if both `alphas` and `gammas` are given, and "adaptive" otherwise.
    kernel : {"gaussian", "laplace"}, default="gaussian"
        The Gaussian kernel is `exp(-gamma |x - z|^2)`, and the Laplace kernel is `exp(-gamma |x -
        z|)`.
    centres : int, default=None
        The number of Nyström centres for an approximate fit, whose memory use is linear in the
        number of rows. The fit is exact if this is None or at least the number of rows.
    device : str, default="cpu"
        The compute device: "cpu", "cuda" or "cuda:N". Results are NumPy arrays on every device.

    Attributes
    ----------
    alpha_ : float
        The selected regularisation strength.
    best_loss_ : float
        The leave-one-out error of the selected alpha and gamma.
    cv_results_ : dict of ndarray
        Arrays with one entry for each trial. The keys are alpha, gamma and loss.
    classes_ : ndarray of shape (n_classes,)
        The class labels, in the order of the score columns.
    X_fit_ : ndarray of shape (n_rows, n_features)
        The training rows, or only the Nyström centres for an approximate fit.
    dual_coef_ : ndarray of shape (n_rows, n_classes)
        The coefficients of the kernel expansion `f(x) = k(x, X_fit_) @ dual_coef_`.
    centres_ : ndarray of shape (centres,) or None
        The indices of the training rows that are Nyström centres, or None for an exact fit.
    gamma_ : float
        The kernel coefficient of the fitted model.
    n_features_in_ : int
        The number of features seen in `fit`.

    References
    ----------
    Nie, Wang and Xie, "Convergence analysis for complementary-label learning with kernel ridge
    regression".

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ruled_out = (y + np.random.default_rng(0).integers(1, 3, len(y))) % 3
    >>> candidates = 1 - np.eye(3)[ruled_out]
    >>> from klrbench import ComplementaryKernelRidgeCV
    >>> ComplementaryKernelRidgeCV().fit(X, candidates).score(X, y) > 0.8
    True
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        gammas: ArrayLike | None = None,
        search: SearchKind | None = None,
        *,
        kernel: KernelName = "gaussian",
        centres: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.alphas, self.gammas, self.search, self.kernel = alphas, gammas, search, kernel
        self.centres, self.device = centres, device

    def fit(self, X: ArrayLike, candidates: ArrayLike) -> Self:
        """Select alpha and gamma by leave-one-out error, and fit the model on all rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training features. They must be numeric, with no missing values.
        candidates : array-like of shape (n_rows, n_classes)
            The candidate matrix. An entry is 0 if the class was ruled out for the row, and 1 if it
            may be the true class. The class labels are the column names of a data frame, or
            otherwise 0, 1, ...

        Returns
        -------
        self
            The fitted estimator.
        """
        validate_parameters(self, search=SEARCHES | NONE)
        alphas, gammas = convert_grid(self.alphas), convert_grid(self.gammas)
        kind = self.search or ("exhaustive" if alphas and gammas else "adaptive")
        learner = RidgeLearner(SearchSpace(kind, alphas, gammas, self.kernel), None, self.centres)
        model = learner.fit(self._build_training_set(X, candidates))
        self._set_model_attributes(model)
        self._set_search_attributes(model, {"ridge": "alpha", "gamma": "gamma", "loss": "loss"})
        self.alpha_ = model.search.choice["ridge"]
        return self


class ComplementaryKernelLogisticRegressionCV(BaseCandidateClassifier, BaseLogisticClassifier):
    """Kernel logistic regression that maximises the likelihood of each row's candidate set.

    The hyperparameters and the calibration are fitted by the same likelihood on out-of-fold scores.
    The loss is not convex, so a fit ends at a stationary point, and `duality_gap_` measures only
    its distance from stationarity.

    Parameters
    ----------
    Cs : list of float, default=None
        The values of C to try. With None, an exhaustive search tries 0.1, 1, 10, 100 and 1000.
    gammas : list of float, default=None
        The values of gamma to try. With None, an exhaustive search tries six powers of two, from
        about 1/2 to 16 divided by the median squared distance between rows.
    cv : int, splitter or iterable of (train, test), default=5
        The cross-validation splits, as in scikit-learn. An integer is the number of folds, which
        are shuffled with a fixed seed. Rows with equal `groups` share a fold. Equal rows are
        independent cases and may be in different folds, unless they are replicates: the table was
        oversampled or appended to itself, or its other rows are too varied for equal rows to be a
        coincidence. Replicates share a fold, and no row is dropped.
    search : {"adaptive", "exhaustive"}, default="adaptive"
        The search strategy. "adaptive" is a local search that is not limited to the default grid.
        It also selects the kernel and a feature transform, unless `gammas` is given.
    kernel : {"gaussian", "laplace"}, default=None
        The kernel. With None, an adaptive search selects it, and otherwise it is "gaussian".
    transition : array-like of shape (n_classes, n_classes), "estimate" or "uniform", default=None
        `transition[y][k]` is the probability that class k is ruled out for a row of true class y.
        With it, the likelihood is the forward correction of Yu et al. (2018). "estimate" estimates
        the matrix using the rows that have exactly one candidate, which is their true
        label. None tests the labels for bias. If they are biased, the matrix is estimated when
        every class has such a row, and otherwise `fit` warns. "uniform" skips the test.
    noise_floor : float, default=0.01
        The likelihood of a ruled-out class, relative to 1 for a candidate. It makes the model
        tolerate wrong complementary labels.
    tol : float, default=1e-4
        The stopping tolerance. A fit stops when its relative duality gap is below this value.
    max_iter : int, default=2000
        The maximum number of iterations of one fit. Each iteration is one product with the kernel
        matrix.
    centres : int, default=None
        The number of Nyström centres for an approximate fit, whose memory use is linear in the
        number of rows. The fit is exact if this is None or at least the number of rows.
    device : str, default="cpu"
        The compute device: "cpu", "cuda" or "cuda:N". Results are NumPy arrays on every device.

    Attributes
    ----------
    C_, kernel_, warp_, whiten_ : float, str, str, bool
        The selected hyperparameters, together with `gamma_`. The kernel is applied to the features
        after warping and whitening.
    transition_ : ndarray of shape (n_classes, n_classes) or None
        The given or estimated transition matrix, or None if the labels were taken to be uniform.
    assumption_holds_ : bool
        False if the labels are biased and no matrix was used. The predictions are then unreliable.
    best_loss_ : float
        The validation loss of the selected hyperparameters.
    cv_results_ : dict of ndarray
        Arrays with one entry for each trial. The keys are C, gamma, kernel, warp, whiten, status,
        loss, lower_bound, upper_bound and iterations. The loss of a skipped trial is NaN.
    held_out_scores_ : ndarray of shape (n_held_out, n_classes)
        The out-of-fold scores of the selected hyperparameters, for the rows in `held_out_rows_`.
    held_out_rows_ : ndarray of shape (n_held_out,)
        The indices of the training rows that have out-of-fold scores. Rows of weight zero are
        excluded. With over 2500 rows, an adaptive search fits only the folds that its calibration
        needs.
    calibration_ : object
        The fitted calibration. The scores are `calibration_.factor * f(x) + calibration_.bias`.
    classes_ : ndarray of shape (n_classes,)
        The class labels, in the order of the score columns.
    X_fit_ : ndarray of shape (n_rows, n_features)
        The training rows, or only the Nyström centres for an approximate fit.
    dual_coef_ : ndarray of shape (n_rows, n_classes)
        The coefficients of the kernel expansion `f(x) = k(x, X_fit_) @ dual_coef_`.
    centres_ : ndarray of shape (centres,) or None
        The indices of the training rows that are Nyström centres, or None for an exact fit.
    gamma_ : float
        The kernel coefficient of the fitted model.
    n_features_in_ : int
        The number of features seen in `fit`.
    n_iter_ : int
        The number of iterations of the final fit.
    duality_gap_ : float
        The relative duality gap that the final fit reached.

    References
    ----------
    Nie, Wang and Xie, "Convergence analysis for complementary-label learning with kernel ridge
    regression". The paper defines the problem, but does not contain this method.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ruled_out = (y + np.random.default_rng(0).integers(1, 3, len(y))) % 3
    >>> candidates = 1 - np.eye(3)[ruled_out]
    >>> from klrbench import ComplementaryKernelLogisticRegressionCV
    >>> ComplementaryKernelLogisticRegressionCV().fit(X, candidates).score(X, y) > 0.85
    True
    """

    reference_class = False

    def __init__(
        self,
        Cs: ArrayLike | None = None,
        gammas: ArrayLike | None = None,
        cv: Any = DEFAULT_FOLD_COUNT,
        search: SearchKind = "adaptive",
        *,
        kernel: KernelName | None = None,
        transition: ArrayLike | str | None = None,
        noise_floor: float = DEFAULT_NOISE_FLOOR,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        centres: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.Cs, self.gammas, self.cv, self.search = Cs, gammas, cv, search
        self.kernel, self.noise_floor, self.tol, self.max_iter = kernel, noise_floor, tol, max_iter
        self.transition, self.centres, self.device = transition, centres, device

    def fit(
        self,
        X: ArrayLike,
        candidates: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Select the hyperparameters by cross-validation, and fit the model on all rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training features. They must be numeric, with no missing values.
        candidates : array-like of shape (n_rows, n_classes)
            The candidate matrix. An entry is 0 if the class was ruled out for the row, and 1 if it
            may be the true class. The class labels are the column names of a data frame, or
            otherwise 0, 1, ...
        groups : array-like of shape (n_rows,), default=None
            The group of each row. Rows of one group share a fold. If `cv` is a splitter, the groups
            are passed to it.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row's loss. A weighted row is one case and stays in one fold, so a
            weight of 2 gives the same model as two replicates of the row.

        Returns
        -------
        self
            The fitted estimator.
        """
        validate_parameters(self, search=SEARCHES, kernel=KERNEL | NONE, transition=TRANSITION)
        rows, matrix = self._validate_training_data(X, candidates)
        weights = validate_sample_weight(sample_weight, len(rows))
        strata = np.zeros(len(rows), int)
        if self.cv is None or isinstance(self.cv, Integral):
            splitter = KFold(self.cv or DEFAULT_FOLD_COUNT, shuffle=True, random_state=0)
            splits = make_default_splits(splitter, rows, strata, groups, weights)
        else:
            splits = make_cv_splits(self.cv, rows, strata, groups)
        self._choose_transition(rows, matrix, groups, weights > 0)
        self._fit(lambda _: self._build_candidate_learner(), rows, matrix, weights, splits)
        return self

    def _build_candidate_learner(self) -> LogisticLearner:
        Cs, gammas = convert_grid(self.Cs), convert_grid(self.gammas)
        space = SearchSpace(self.search, Cs, gammas, self.kernel)
        return self._build_learner(space, noise_floor=self.noise_floor)

    def _choose_transition(
        self, X: FloatArray, candidates: BoolArray, groups: ArrayLike | None, is_used: BoolArray
    ) -> None:
        """Set `assumption_holds_`, and set `transition_` unless it is to be estimated."""
        self.transition_: FloatArray | None = None
        self._estimates_transition, self.assumption_holds_ = False, True
        if isinstance(self.transition, str):
            self._estimates_transition = self.transition == "estimate"
        elif self.transition is not None:
            self.transition_ = self._convert_transition(self.transition)
        else:
            group_ids = None if groups is None else np.asarray(convert_tensor(groups))[is_used]
            bias = diagnose_label_bias(X[is_used], (), candidates[is_used], group_ids)
            self._estimates_transition = bias == "estimable"
            if bias == "unidentified":
                self.assumption_holds_ = False
                warnings.warn(format_bias_warning("the parameter transition"), stacklevel=3)

    def _build_training_set(
        self, X: FloatArray, targets: NDArray[Any], weights: FloatArray, splits: Splits | None
    ) -> TrainingSet:
        training = super()._build_training_set(X, targets, weights, splits)
        if self._estimates_transition:
            self.transition_ = estimate_transition(self._build_candidate_learner(), training)
        return replace(training, transition=self.transition_)
