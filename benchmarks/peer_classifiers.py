"""Third-party classifiers, wrapped as scikit-learn estimators."""

import io
from contextlib import redirect_stderr, redirect_stdout

import joblib
import numpy as np
import pandas as pd
from harness import SEED
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

# One booster for each fold.
MAX_CACHED_BOOSTERS = 5


def to_categorical_frame(X, categorical_columns):
    """Return `X` as a frame with integer `categorical_columns`, in which a missing code is 0."""
    frame = pd.DataFrame(X)
    for column in categorical_columns:
        frame[column] = (frame[column] + 1).fillna(0).astype(int)
    return frame


def _choose_column_fraction(frame):
    """Return the fraction of the columns to sample: about 20 columns, and from 5% to 80%."""
    return float(np.clip(20 / frame.shape[1], 0.05, 0.8))


class _ProbabilisticClassifier(ClassifierMixin, BaseEstimator):
    """Base class that derives `predict` from `predict_proba`."""

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class _BoostedTrees(_ProbabilisticClassifier):
    """Boosted trees with native categories, which predict with their first `round_count` rounds.

    Trials that differ only in `round_count` share one booster for each fold, so a grid over the
    rounds costs no more than early stopping. `booster_settings` are the library's own parameters.
    """

    _boosters = {}  # noqa: RUF012

    def __init__(self, categorical_columns=(), booster_settings=None, round_count=0):
        self.categorical_columns, self.booster_settings = categorical_columns, booster_settings
        self.round_count = round_count

    def fit(self, X, y):
        key = joblib.hash((type(self).__name__, self.booster_settings, X, y))
        if key not in self._boosters:
            if len(self._boosters) == MAX_CACHED_BOOSTERS:
                del self._boosters[next(iter(self._boosters))]
            self._boosters[key] = self._train_booster(self._to_frame(X), y)
        self.model_ = self._boosters[key]
        self.classes_ = self.model_.classes_
        return self

    def _to_frame(self, X):
        return to_categorical_frame(X, self.categorical_columns)


class CatBoost(_BoostedTrees):
    """CatBoost, which chooses each split among a sample of the columns."""

    def _train_booster(self, frame, y):
        from catboost import CatBoostClassifier

        return CatBoostClassifier(
            **self.booster_settings,
            rsm=_choose_column_fraction(frame),
            cat_features=list(self.categorical_columns),
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
        ).fit(frame, y)

    def predict_proba(self, X):
        frame = self._to_frame(X)
        return self.model_.predict_proba(frame, ntree_end=self.round_count, thread_count=1)


class LightGBM(_BoostedTrees):
    """LightGBM, which builds each tree on a sample of the columns."""

    def _train_booster(self, frame, y):
        from lightgbm import LGBMClassifier

        model = LGBMClassifier(
            **self.booster_settings,
            colsample_bytree=_choose_column_fraction(frame),
            n_jobs=1,
            verbose=-1,
        )
        return model.fit(frame, y, categorical_feature=list(self.categorical_columns))

    def predict_proba(self, X):
        return self.model_.predict_proba(self._to_frame(X), num_iteration=self.round_count)


class ExtraTrees(_ProbabilisticClassifier):
    """150 extra trees, with native categories or, if `is_one_hot`, one-hot encoded ones."""

    def __init__(
        self, categorical_columns=(), is_one_hot=False, max_features="sqrt", min_samples_leaf=1
    ):
        self.categorical_columns, self.is_one_hot = categorical_columns, is_one_hot
        self.max_features, self.min_samples_leaf = max_features, min_samples_leaf

    def fit(self, X, y):
        columns = list(self.categorical_columns)
        self.model_ = ExtraTreesClassifier(
            150,
            max_features=self.max_features,
            min_samples_leaf=self.min_samples_leaf,
            categorical_features=columns if columns and not self.is_one_hot else None,
            random_state=SEED,
        )
        if self.is_one_hot:
            encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
            transformer = make_column_transformer((encoder, columns), remainder="passthrough")
            self.model_ = make_pipeline(transformer, self.model_)
        self.classes_ = self.model_.fit(X, y).classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


class XRFM(_ProbabilisticClassifier):
    """xRFM with its default settings. Every fifth row of each class is a validation row."""

    def fit(self, X, y):
        import torch
        from xrfm import xRFM

        torch.set_num_threads(1)
        self.classes_, first_rows, codes = np.unique(y, return_index=True, return_inverse=True)
        X, is_validation = X.astype(np.float32), np.zeros(len(y), bool)
        is_validation[np.argsort(codes, kind="stable")[2::5]] = True
        is_validation[first_rows] = False
        self.model_ = xRFM(device="cpu", tuning_metric="brier", random_state=0, verbose=False)
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            self.model_.fit(
                X[~is_validation], codes[~is_validation], X[is_validation], codes[is_validation]
            )
        return self

    def predict_proba(self, X):
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            return np.asarray(self.model_.predict_proba(X.astype(np.float32)), float)


class RelativeSVC(ClassifierMixin, BaseEstimator):
    """An RBF support vector classifier whose gamma is `decay` divided by the feature count."""

    def __init__(self, C=1.0, decay=1.0):
        self.C, self.decay = C, decay

    def fit(self, X, y):
        self.model_ = SVC(C=self.C, gamma=self.decay / X.shape[1], decision_function_shape="ovo")
        self.classes_ = self.model_.fit(X, y).classes_
        return self

    def decision_function(self, X):
        """Return each class's smallest one-vs-one margin, since SVC's own scores count votes."""
        class_count, margins = len(self.classes_), self.model_.decision_function(X)
        if class_count == 2:
            return margins
        pairs = np.full((len(X), class_count, class_count), np.inf)
        first, second = np.triu_indices(class_count, 1)
        pairs[:, first, second], pairs[:, second, first] = margins, -margins
        return pairs.min(axis=2)
