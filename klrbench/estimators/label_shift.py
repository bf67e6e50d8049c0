"""`LabelShiftClassifier`, the scikit-learn interface of `FittedPipeline`, and its loader."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from klrbench.compute.arrays import BoolArray, FloatArray
from klrbench.compute.devices import Device
from klrbench.data.columns import sort_naturally
from klrbench.data.duplicates import DUPLICATES_MODES, DuplicatesMode
from klrbench.data.frames import is_frame, select_columns
from klrbench.data.row_sample import RowSample
from klrbench.data.schema import DEFAULT_LABEL
from klrbench.diagnostics.messages import format_warnings
from klrbench.diagnostics.thresholds import MIN_INVALID_ROWS
from klrbench.estimators.parameters import make_choice_constraint, validate_parameters
from klrbench.estimators.preset_model import PresetModel
from klrbench.estimators.tables import (
    TableReader,
    convert_input_errors,
    encode_groups,
    read_training_table,
)
from klrbench.estimators.validation import convert_tensor, encode_labels, make_cv_splits
from klrbench.models.external import EstimatorCloner, EstimatorLearner, EstimatorModel
from klrbench.models.presets import ModelSpec, Preset
from klrbench.models.training_set import DEFAULT_FOLD_COUNT, Splits, TrainingSet, select_rows
from klrbench.prediction.model_file import ModelFile, load_model, save_model
from klrbench.prediction.pipeline import Batch, FittedPipeline
from klrbench.shift.priors import PRIOR_ESTIMATORS
from klrbench.shift.weighting import reweight

# The attributes that `fit` and `adapt` set and that a model file stores under these names.
STORED_ATTRIBUTES = (
    *("weights_", "target_prior_", "target_prior_interval_", "merged_row_count_"),
    *("assumption_holds_", "assumption_p_value_", "novel_share_"),
)


class LabelShiftWarning(UserWarning):
    """The warning category for target rows that fail a check in `LabelShiftClassifier`.

    Examples
    --------
    >>> import warnings
    >>> from klrbench import LabelShiftWarning
    >>> with warnings.catch_warnings(action="error", category=LabelShiftWarning):
    ...     pass  # in this block, a failed check raises an exception
    """


class LabelShiftClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that adapts its predictions to the class prior of unlabelled rows.

    Call `fit(X, y)` and then `adapt(X_target)`. The results equal those of `klrbench predict`.

    Parameters
    ----------
    estimator : classifier, default=None
        Any classifier with `predict_proba` or `decision_function`. None uses the `preset`, which
        scales its input and accepts data frames with categories and missing values.
    method : {"bayes", "cpm", "ccp", "em", "mapls", "bbse", "rlls", "kdey"}, default="bayes"
        The estimator of the target's class prior, as in `estimate_target_prior`. Its weights are
        shrunk towards 1 when the evidence of a shift is weak.
    preset : {"blend", "tuned"}, default="blend"
        "tuned" is kernel logistic regression, and "blend" adds gradient-boosted trees to it.
    cv : int, splitter or iterable of (train, test), default=5
        The folds of the out-of-fold probabilities, which must hold out every row once. An integer
        gives stratified folds with a fixed seed.
    calibrate : bool, default=True
        Whether to fit a temperature and class biases on the out-of-fold scores.
    keep : list of str or int, default=None
        The names or indices of columns that are never dropped as identifiers, dates or invalid.
    duplicates : {"auto", "keep", "drop"}, default="auto"
        "auto" merges equal training rows only if their counts show that the table was oversampled
        or appended to itself. "keep" never merges them, and "drop" always does.
    centres : int, default=None
        The number of Nyström centres for an approximate fit of the preset. With None the fit is
        approximate, with a warning, only if the exact one is too large.
    device : str, default="cpu"
        The device of the preset: "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the probability columns.
    estimator_ : classifier
        The fitted `estimator`, or the preset's whole unadapted model. The latter has `predict`,
        `predict_proba` and the fitted attributes of `KernelLogisticRegressionCV`.
    tree_weight_ : float
        The weight of the trees in a blend, from 0 to 1. It is 0 for any other model.
    merged_row_count_ : int
        The number of training rows that were merged as duplicates.
    source_prior_ : ndarray of shape (n_classes,)
        The class proportions in training, to which the unadapted probabilities are calibrated.
    cv_accuracy_ : float
        The out-of-fold accuracy on the classes of more than one row, or NaN if there are none.
    weights_ : ndarray of shape (n_classes,)
        The factors by which the probabilities are reweighted.
    target_prior_, target_prior_interval_ : ndarray or None
        The estimated class proportions, and their 95% intervals of shape (n_classes, 2). They are
        None before `adapt`, and after one whose check failed.
    assumption_holds_ : bool
        Whether the rows of the last `adapt` passed the checks of the label-shift assumption.
    assumption_p_value_ : float
        The p-value of the label-shift test on those rows.
    changed_columns_ : list of str
        The columns that were invalid in the last `adapt`, and that the model does not use.
    novel_share_ : float
        A 95% lower bound on the fraction of novel rows in the last `adapt`, or 0.

    References
    ----------
    Wen, Betken and Hang, "Optimal learning of kernel logistic regression for complex
    classification scenarios".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from klrbench import LabelShiftClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LabelShiftClassifier().fit(X[::2], y[::2])
    >>> X_target = X[1::2][y[1::2] == 2]
    >>> int(model.adapt(X_target).target_prior_.argmax())
    2
    """

    _reader: TableReader | None
    weights_: FloatArray
    target_prior_: FloatArray | None
    target_prior_interval_: FloatArray | None

    def __init__(
        self,
        estimator: Any = None,
        method: str = "bayes",
        *,
        preset: Preset = "blend",
        cv: Any = DEFAULT_FOLD_COUNT,
        calibrate: bool = True,
        keep: Sequence[str | int] | None = None,
        duplicates: DuplicatesMode = "auto",
        centres: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.estimator, self.method, self.cv, self.calibrate = estimator, method, cv, calibrate
        self.preset, self.keep, self.centres, self.device = preset, keep, centres, device
        self.duplicates = duplicates

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        if self.estimator is not None:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit and calibrate the model.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_features)
            A pandas, polars or Arrow frame may have text, categories and missing values. With an
            `estimator`, `X` is any input that it accepts.
        y : array-like of shape (n_rows,)
            The classes.
        groups : array-like of shape (n_rows,), default=None
            Group labels, such as patient IDs. A group is kept in one fold, and counts as one
            observation in the checks and the intervals.

        Returns
        -------
        self
        """
        choices = {
            "method": PRIOR_ESTIMATORS,
            "preset": get_args(Preset),
            "duplicates": DUPLICATES_MODES,
        }
        validate_parameters(self, **{key: make_choice_constraint(*choices[key]) for key in choices})
        if self.estimator is not None and (self.centres or self.device != "cpu"):
            raise ValueError(
                f"centres={self.centres!r} and device={self.device!r} apply to the preset only, "
                f"but estimator is a {type(self.estimator).__name__}"
            )
        label_name = str(getattr(y, "name", None) or DEFAULT_LABEL)
        X, y = convert_tensor(X), convert_tensor(y)
        validate_data(self, X, y, skip_check_array=True)
        X, y = indexable(X, column_or_1d(y, warn=True))
        self._reader, features, kept = self._read_training_table(X)
        self.classes_, codes = encode_labels(y)
        # The model orders the classes as it does a file's, so both give identical results.
        names = tuple(sort_naturally([str(label) for label in self.classes_]))
        self._map_class_indices(names)
        training = TrainingSet(
            features,
            self._reader.schema if self._reader else (),
            len(names),
            labels=self._model_indices[codes],
            splits=self._make_splits(X, y, groups),
            groups=encode_groups(groups, len(codes)),
            device=Device(self.device).check_available(),
        )
        spec, raw = self._build_spec(), None if self.estimator is None else X
        pipeline = FittedPipeline(spec, training, names, label_name, kept, self.duplicates, raw)
        with convert_input_errors():
            self._pipeline, rows, messages = pipeline.prepare_training("groups=")
        self.merged_row_count_ = len(codes) - len(rows)
        if self._pipeline.approximation and not self.centres:
            messages.append(self._pipeline.approximation)
        self._select_model(dropped=())
        # A frozen estimator may have been trained on other classes.
        trained = set(np.asarray(self.estimator_.classes_).tolist())
        given = set(self.classes_.tolist())
        if missing := given - trained:
            raise ValueError(f"y has the class {missing.pop()!r}, but estimator.classes_ does not")
        if extra := trained - given:
            messages.append(
                f"y has no row of the estimator's class {extra.pop()!r}, so it is never predicted"
            )
        for message in messages:
            warnings.warn(message, stacklevel=2)
        return self

    def adapt(self, X: Any, groups: ArrayLike | None = None, *, force: bool = False) -> Self:
        """Check unlabelled rows and adapt to their class prior, replacing any earlier adaptation.

        The model is refitted without an invalid column, and novel rows are excluded from the
        estimate. If the rows are not a mixture of the training classes, nothing is adapted. Each
        of these findings raises a `LabelShiftWarning`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_features)
            The rows to be classified. A frame's columns are matched by name.
        groups : array-like of shape (n_rows,), default=None
            As in `fit`. If only `fit` had groups, their mean size is assumed for these rows.
        force : bool, default=False
            Whether to adapt even if the check fails.

        Returns
        -------
        self
        """
        batch = self._read_batch(X, groups)
        rows = np.arange(0 if batch.X is None else len(batch.X))
        if len(rows) > self._pipeline.max_target_rows:
            (sample := RowSample(self._pipeline.max_target_rows)).add_rows(rows)
            rows = sample.get_arrays()[0]
            batch = Batch(*(None if part is None else select_rows(part, rows) for part in batch))
        with convert_input_errors():
            diagnosis, estimate = self._pipeline.adapt(batch, self.method, force or None)
        self._select_model(diagnosis.dropped_columns)
        self.novel_share_ = diagnosis.novelty.fraction if diagnosis.novelty else 0.0
        self.assumption_holds_ = diagnosis.assumption_holds
        self.assumption_p_value_ = diagnosis.test.p_value if diagnosis.test else np.nan
        if estimate:
            reordered = (values[self._model_indices] for values in estimate)
            self.weights_, self.target_prior_, self.target_prior_interval_ = reordered
        consequence = "target_prior_ is unreliable"
        if not estimate:
            consequence = "Without force=True, nothing is adapted"
        for message in format_warnings(
            diagnosis, self._pipeline.training.schema, rows, "keep", consequence
        ):
            warnings.warn(message, LabelShiftWarning, 2)
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the class probabilities, adapted to the prior of the last `adapt` if there is one.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        batch, training = self._read_batch(X), self._pipeline.training
        if batch.X is not None and len(batch.X) >= MIN_INVALID_ROWS:
            for index in np.flatnonzero(np.isnan(batch.X).all(axis=0)):
                if index not in self._dropped and not np.isnan(training.X[:, index]).any():
                    message = f"column {training.schema[index].name!r} has only missing values"
                    warnings.warn(f"{message}; adapt(X) drops this column", LabelShiftWarning, 2)
        proba = self._pipeline.predict_proba(batch, self._dropped)
        return reweight(proba[:, self._model_indices], self.weights_)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def predict_set(self, X: Any, coverage: float = 0.9) -> BoolArray:
        """Return conformal prediction sets, calibrated on the out-of-fold probabilities.

        Call `adapt(X)` first if the class prior of `X` may differ from that of training.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_features)
        coverage : float, default=0.9
            The expected fraction of rows whose set contains their true class.

        Returns
        -------
        ndarray of bool of shape (n_rows, n_classes)
            Whether each class is in each row's set. A set is empty if no class is probable enough.
        """
        batch, order = self._read_batch(X), self._model_indices.argsort()
        if self._pipeline.training.labels is None:
            raise ValueError("predict_set requires true training labels, not complementary labels")
        prior, interval = self._pipeline.source_prior, None
        if self.target_prior_ is not None and self.target_prior_interval_ is not None:
            prior, interval = self.target_prior_[order], self.target_prior_interval_[order]
        with convert_input_errors():
            make_sets = self._pipeline.calibrate_sets(self._dropped, prior, interval, coverage)
        return make_sets(self._pipeline.predict_proba(batch, self._dropped))[:, self._model_indices]

    def novelty_p_values(self, X: Any) -> FloatArray:
        """Return, for each row, the fraction of training rows with at least its novelty score.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            Small for a row that is far from all training rows.
        """
        if (batch := self._read_batch(X)).X is None:
            raise ValueError(
                "novelty_p_values requires a model that was fitted on a 2-D array or a data frame"
            )
        return self._pipeline.compute_novelty_p_values(batch, self._dropped)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file, which contains the training rows and the last adaptation.

        Parameters
        ----------
        path : str or path
            The file, by convention ending in .klr, for `klrbench.load` or `klrbench predict`.
        """
        check_is_fitted(self)
        if not (self._reader and isinstance(self._pipeline.spec, ModelSpec)):
            raise ValueError(
                f"a wrapped estimator ({type(self.estimator).__name__}) cannot be saved without "
                "pickle. Use joblib or skops, or save its outputs for predict --outputs"
            )
        keep = [name if isinstance(name, str) else int(name) for name in self._protected_columns]
        state = {
            "method": self.method,
            "keep": keep or None,
            "names": self._reader.names,
            "was_frame": self._reader.was_frame,
            "classes": np.array(self.classes_.tolist())
            if self.classes_.dtype == object
            else self.classes_,
            "has_feature_names": hasattr(self, "feature_names_in_"),
            "adapted": {
                key: value for key, value in vars(self).items() if key in STORED_ATTRIBUTES
            },
        }
        with convert_input_errors():
            save_model(Path(path), ModelFile(self._pipeline, {}, state, self._dropped))

    def _restore_state(self, model_file: ModelFile) -> Self:
        """Set the fitted attributes. A `klrbench fit` file is treated as fitted on a frame."""
        self._pipeline, state = model_file.pipeline, model_file.estimator_state
        schema, class_names = self._pipeline.training.schema, self._pipeline.class_names
        names = state.get("names", [*dict.fromkeys(column.name for column in schema)])
        self._reader = TableReader(schema, names, state.get("was_frame", True))
        self.n_features_in_ = len(names)
        if state.get("has_feature_names", True):
            self.feature_names_in_ = np.array(names, object)
        are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in class_names)
        parsed = np.sort(np.array(class_names).astype(int if are_integers else str))
        self.classes_ = state.get("classes", parsed)
        self._map_class_indices(class_names)
        self._select_model(model_file.dropped_columns)
        stored = state.get("adapted", {})
        self.__dict__.update({key: stored[key] for key in STORED_ATTRIBUTES if key in stored})
        return self

    def _map_class_indices(self, names: Sequence[str]) -> None:
        """Map `classes_` to and from the model's class order `names`."""
        indices = {name: index for index, name in enumerate(names)}
        self._model_indices = np.array([indices[str(label)] for label in self.classes_])
        self._model_classes = self.classes_[self._model_indices.argsort()]

    def _select_model(self, dropped: tuple[int, ...]) -> None:
        """Set the attributes of the unadapted model without the `dropped` columns."""
        pipeline, self._dropped = self._pipeline, dropped
        with convert_input_errors():
            model = pipeline.get_model(dropped)
        self.estimator_ = model.estimator if isinstance(model, EstimatorModel) else PresetModel()
        if self._reader and isinstance(self.estimator_, PresetModel):
            self.estimator_.set_model(model, self._reader, dropped, self._model_classes)
        self.tree_weight_ = model.search.choice.get("tree_weight", 0.0)
        self.changed_columns_ = [*dict.fromkeys(pipeline.training.schema[i].name for i in dropped)]
        if pipeline.training.labels is not None:
            self.source_prior_ = pipeline.source_prior[self._model_indices]
            self.cv_accuracy_ = pipeline.compute_cv_accuracy(pipeline.training.labels, dropped)[0]
        self.weights_ = np.ones(len(self.classes_))
        self.target_prior_ = self.target_prior_interval_ = None

    @property
    def _protected_columns(self) -> Sequence[str | int]:
        return [self.keep] if isinstance(self.keep, str | int) else self.keep or ()

    def _build_spec(self) -> ModelSpec | EstimatorLearner:
        folds = int(self.cv) if isinstance(self.cv, Integral) else DEFAULT_FOLD_COUNT
        if self.estimator is None:
            return ModelSpec(self.preset, folds, self.calibrate, self.centres)
        cloner, is_pairwise = EstimatorCloner(self.estimator), get_tags(self).input_tags.pairwise
        return EstimatorLearner(
            cloner, {}, folds, self.calibrate, None, self._model_classes, is_pairwise
        )

    def _read_training_table(
        self, X: Any
    ) -> tuple[TableReader | None, FloatArray | None, list[int]]:
        """Call `read_training_table`, or return None for non-tabular `X`, such as text."""
        if self.estimator is None:
            return read_training_table(X, self._protected_columns, include_all_columns=False)
        if not get_tags(self).input_tags.pairwise:
            with suppress(ValueError, TypeError):
                return read_training_table(X, self._protected_columns, include_all_columns=True)
        return None, None, []

    def _make_splits(self, X: Any, y: Any, groups: ArrayLike | None) -> Splits | None:
        if self.cv is None or isinstance(self.cv, Integral):
            return None
        splits = make_cv_splits(self.cv, X, y, groups)
        if not np.array_equal(np.sort(np.concatenate([test for _, test in splits])), range(len(y))):
            raise ValueError(f"cv must hold out each of the {len(y)} rows exactly once")
        return splits

    def _read_batch(self, X: Any, groups: ArrayLike | None = None) -> Batch:
        check_is_fitted(self, "weights_")
        X, reader = convert_tensor(X), self._reader
        if reader is None:
            return Batch(None, X, encode_groups(groups, None))
        features, raw = reader.read_features(X), None if self._pipeline.raw is None else X
        if raw is not None and is_frame(X) and reader.was_frame:
            raw = select_columns(X, reader.names)  # a wrapped estimator may read columns by index
        return Batch(features, raw, encode_groups(groups, len(features)))


def load(path: str | PathLike[str], device: str = "cpu") -> LabelShiftClassifier:
    """Read a model file of `LabelShiftClassifier.save` or `klrbench fit`; no code is executed.

    Parameters
    ----------
    path : str or path
        A corrupt file, or one with a newer format version, raises a ValueError.
    device : str, default="cpu"
        The device of the model: "cpu", "cuda" or "cuda:N".

    Returns
    -------
    LabelShiftClassifier

    Examples
    --------
    >>> import klrbench
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> klrbench.LabelShiftClassifier().fit(X, y).save("iris.klr")
    >>> klrbench.load("iris.klr").predict(X[:2])
    array([0, 0])
    """
    with convert_input_errors():
        model_file = load_model(Path(path), Device(device).check_available())
    spec, state = model_file.pipeline.spec, model_file.estimator_state
    assert isinstance(spec, ModelSpec)
    return LabelShiftClassifier(
        method=state.get("method", "bayes"),
        preset=spec.preset,
        cv=spec.folds,
        calibrate=spec.calibrate,
        keep=state.get("keep"),
        duplicates=model_file.pipeline.duplicates,
        centres=spec.centres,
        device=device,
    )._restore_state(model_file)
