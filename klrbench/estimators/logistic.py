"""Multinomial kernel logistic regression."""

from numbers import Integral
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.validation import validate_data

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.estimators.base import BaseLogisticClassifier
from klrbench.estimators.parameters import (
    BOOLEAN,
    KERNEL,
    NONE,
    make_choice_constraint,
    validate_parameters,
)
from klrbench.estimators.validation import (
    FLOAT_DTYPES,
    compute_class_factors,
    convert_grid,
    convert_tensor,
    encode_labels,
    make_cv_splits,
    make_default_splits,
    resolve_gamma,
    validate_sample_weight,
)
from klrbench.kernel.feature_transform import Warp
from klrbench.kernel.kernels import KernelName
from klrbench.kernel.search.trials import SearchKind, SearchSpace
from klrbench.kernel.solver.descent import DEFAULT_MAX_ITER, DEFAULT_TOL
from klrbench.models.logistic import LogisticLearner
from klrbench.models.training_set import DEFAULT_FOLD_COUNT, TrainingSet

ClassWeight = dict[Any, float] | str | None


class _LabelClassifier(BaseLogisticClassifier):
    class_weight: ClassWeight

    def _validate_training_data(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[FloatArray, IntArray, FloatArray]:
        """Set `classes_`, and return the features, class indices and combined row weights."""
        rows, y = validate_data(
            self, convert_tensor(X), convert_tensor(y), dtype=FLOAT_DTYPES, copy=True
        )
        self.classes_, labels = encode_labels(y)
        weights = validate_sample_weight(sample_weight, len(rows))
        factors = compute_class_factors(self.class_weight, self.classes_, labels, weights)
        return rows, labels, weights * factors[labels]


class KernelLogisticRegression(_LabelClassifier):
    """Multinomial kernel logistic regression, solved exactly.

    The model minimises `C sum_i w_i CE(y_i, softmax f(x_i)) + 1/2 |f|^2`, where CE is the
    cross-entropy and f is in the kernel's reproducing kernel Hilbert space. There is no intercept.
    The row weights w are 1 by default. The features are used as given, so scale them first.

    Parameters
    ----------
    C : float, default=1.0
        The inverse regularisation strength. A larger C fits the training rows more closely.
    gamma : float or "scale", default="scale"
        The kernel coefficient. "scale" means `1 / (n_features * X.var())` as in `SVC`, or the
        square root of that value for the Laplace kernel.
    kernel : {"gaussian", "laplace"}, default="gaussian"
        The Gaussian kernel is `exp(-gamma |x - z|^2)`, and the Laplace kernel is `exp(-gamma |x -
        z|)`.
    tol : float, default=1e-4
        The stopping tolerance. A fit stops when its relative duality gap is below this value.
    max_iter : int, default=2000
        The maximum number of iterations of one fit. Each iteration is one product with the kernel
        matrix.
    reference_class : bool, default=False
        Whether to fix the score of the last class at 0, as Wen, Betken and Hang do. By default, the
        scores of all classes are fitted.
    class_weight : dict or "balanced", default=None
        The weight of each class, which is multiplied by `sample_weight`. A dict maps classes to
        weights, and a class that is not in it has the weight 1. "balanced" gives all classes the
        same total weight.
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
    n_iter_ : int
        The number of iterations of the final fit.
    duality_gap_ : float
        The relative duality gap that the final fit reached.

    See Also
    --------
    KernelLogisticRegressionCV : The same model, with C and gamma selected by cross-validation.

    References
    ----------
    Wen, Betken and Hang, "Optimal learning of kernel logistic regression for complex
    classification scenarios".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from klrbench import KernelLogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> model = KernelLogisticRegression(C=10).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        C: float = 1.0,
        gamma: float | str = "scale",
        *,
        kernel: KernelName = "gaussian",
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        reference_class: bool = False,
        class_weight: ClassWeight = None,
        centres: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.C, self.gamma, self.kernel = C, gamma, kernel
        self.tol, self.max_iter, self.reference_class = tol, max_iter, reference_class
        self.class_weight, self.centres, self.device = class_weight, centres, device

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training features. They must be numeric, with no missing values.
        y : array-like of shape (n_rows,)
            The class label of each row.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row's loss. A weight of 2 is equivalent to giving the row twice.

        Returns
        -------
        self
            The fitted estimator.
        """

        def build_learner(training: TrainingSet) -> LogisticLearner:
            gamma = resolve_gamma(self.kernel, self.gamma, training)
            space = SearchSpace("exhaustive", [float(self.C)], [gamma], self.kernel)
            return self._build_learner(space, folds=None)

        validate_parameters(self)
        self._fit(build_learner, *self._validate_training_data(X, y, sample_weight))
        return self


class KernelLogisticRegressionCV(_LabelClassifier):
    """Kernel logistic regression with C and gamma selected by cross-validated cross-entropy.

    The model is then refitted on all rows with the selected hyperparameters. Sample and class
    weights apply to the validation loss and to the calibration as they do to the training loss.

    Parameters
    ----------
    Cs : list of float, default=None
        The values of C to try. With None, a grid search tries 0.1, 1, 10, 100 and 1000.
    gammas : list of float, default=None
        The values of gamma to try. With None, a grid search tries six powers of two, from about 1/2
        to 16 divided by the median squared distance between rows.
    cv : int, splitter or iterable of (train, test), default=5
        The cross-validation splits, as in scikit-learn. Every fold's model has a score for each
        class. An integer is the number of stratified folds. Rows with equal `groups` share a fold.
        Equal rows are independent cases and may be in different folds, unless they are replicates:
        the table was oversampled or appended to itself, or its other rows are too varied for equal
        rows to be a coincidence. Replicates share a fold, and no row is dropped.
    search : {"certified", "exhaustive", "adaptive"}, default="certified"
        The search strategy. "certified" and "exhaustive" select the same grid point, but
        "certified" stops a trial as soon as a bound proves that it cannot be the best. "adaptive"
        is the local search of the `tuned` preset, which is not limited to the default grid. It also
        selects `kernel`, `warp` and `whiten`, unless they or `gammas` are given.
    kernel : {"gaussian", "laplace"}, default=None
        The kernel. With None, an adaptive search selects it, and otherwise it is "gaussian".
    warp : {"none", "soft", "log"}, default=None
        A transform that is applied to each feature. "soft" compresses outliers. "log" compares
        values by their ratios, and needs features that are scaled but not centred. With None, an
        adaptive search selects it, and otherwise it is "none".
    whiten : bool, default=None
        Whether to whiten the features partially, so that their covariance matrix becomes about its
        square root. With None, an adaptive search selects it, and otherwise it is False.
    calibrate : bool, default=None
        Whether to fit a temperature and class biases on the out-of-fold scores. None means True for
        an adaptive search and False otherwise.
    tol : float, default=1e-4
        The stopping tolerance. A fit stops when its relative duality gap is below this value.
    max_iter : int, default=2000
        The maximum number of iterations of one fit. Each iteration is one product with the kernel
        matrix.
    reference_class : bool, default=False
        Whether to fix the score of the last class at 0, as Wen, Betken and Hang do. By default, the
        scores of all classes are fitted.
    class_weight : dict or "balanced", default=None
        The weight of each class, which is multiplied by `sample_weight`. A dict maps classes to
        weights, and a class that is not in it has the weight 1. "balanced" gives all classes the
        same total weight.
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

    See Also
    --------
    LabelShiftClassifier : Also scales features, accepts data frames and adapts to label shift.

    References
    ----------
    Wen, Betken and Hang, "Optimal learning of kernel logistic regression for complex
    classification scenarios".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from klrbench import KernelLogisticRegressionCV
    >>> X, y = load_iris(return_X_y=True)
    >>> KernelLogisticRegressionCV(Cs=[0.01, 1, 100], gammas=[0.1]).fit(X, y).C_
    100.0
    """

    def __init__(
        self,
        Cs: ArrayLike | None = None,
        gammas: ArrayLike | None = None,
        cv: Any = DEFAULT_FOLD_COUNT,
        search: SearchKind = "certified",
        *,
        kernel: KernelName | None = None,
        warp: Warp | None = None,
        whiten: bool | None = None,
        calibrate: bool | None = None,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        reference_class: bool = False,
        class_weight: ClassWeight = None,
        centres: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.Cs, self.gammas, self.cv, self.search = Cs, gammas, cv, search
        self.kernel, self.warp, self.whiten, self.calibrate = kernel, warp, whiten, calibrate
        self.tol, self.max_iter, self.reference_class = tol, max_iter, reference_class
        self.class_weight, self.centres, self.device = class_weight, centres, device

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Select the hyperparameters by cross-validation, and fit the model on all rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training features. They must be numeric, with no missing values.
        y : array-like of shape (n_rows,)
            The class label of each row.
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
        searches = make_choice_constraint("certified", "exhaustive", "adaptive")
        validate_parameters(self, search=searches, kernel=KERNEL | NONE, calibrate=BOOLEAN | NONE)
        rows, labels, weights = self._validate_training_data(X, y, sample_weight)
        if self.cv is None or isinstance(self.cv, Integral):
            splits = make_default_splits(
                StratifiedKFold(self.cv or DEFAULT_FOLD_COUNT), rows, labels, groups, weights
            )
        else:
            splits = make_cv_splits(self.cv, rows, self.classes_[labels], groups)
        space = SearchSpace(
            self.search,
            convert_grid(self.Cs),
            convert_grid(self.gammas),
            self.kernel,
            self.warp,
            self.whiten,
        )
        calibrate = self.search == "adaptive" if self.calibrate is None else self.calibrate
        learner = self._build_learner(space, calibrate=calibrate)
        self._fit(lambda _: learner, rows, labels, weights, splits)
        return self
