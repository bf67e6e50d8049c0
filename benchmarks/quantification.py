"""The error of estimated class prevalences on KDEy's protocol, against QuaPy's tuned methods."""

import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from harness import SEED, sample_shifted_batch
from input_data import load_table
from markdown_table import print_header, print_row
from peer_quantifiers import fit_quantifier
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split

from klrbench import LabelShiftClassifier, estimate_target_prior
from klrbench.models.encoding import FeatureEncoder
from klrbench.models.training_set import DEFAULT_FOLD_COUNT, TrainingSet
from klrbench.shift.estimators.density import estimate_class_densities

TABLES = [
    "abalone",
    "cmc",
    "dry-bean",
    "kropt",
    "letter",
    "optdigits",
    "pendigits",
    "satimage",
    "wine-quality",
    "yeast",
]
PEERS = ("EMQ", "PACC", "KDEy-ML")
BATCH_ROWS, TEST_BATCHES, VALIDATION_BATCHES = 500, 50, 25
MIN_CLASS_ROWS, MAX_TRAINING_ROWS = 100, 6000
# The (C, class_weight) pairs of the peers' logistic regression.
CLASSIFIER_SETTINGS = list(product(10.0 ** np.arange(-2, 4), [None, "balanced"]))
BANDWIDTHS = [0.01, 0.03, 0.06, 0.1, 0.15, 0.2]


def _sample_batches(y, batch_count, rng):
    """Return (row indices, class prevalences) of batches whose prior is uniform on the simplex."""
    batches = [
        sample_shifted_batch(y, 1, BATCH_ROWS, rng, replace="if_exhausted")
        for _ in range(batch_count)
    ]
    return [(rows, np.bincount(y[rows], minlength=y.max() + 1) / BATCH_ROWS) for rows in batches]


def _compute_mean_error(estimate, inputs, batches):
    """Return the mean absolute error of `estimate`, called on each batch's rows of `inputs`."""
    return np.mean(
        [
            np.abs(estimate(inputs.take(rows, axis=0)) - prevalences).mean()
            for rows, prevalences in batches
        ]
    )


def _make_logistic_regression(C, class_weight):
    return LogisticRegression(alpha=1 / C, class_weight=class_weight, solver="newton-cholesky")


def _tune_peers(out_of_fold_by_setting, y):
    """Return each peer's (classifier setting, bandwidth) with the lowest validation error.

    The quantifiers are fitted on 60% of the out-of-fold probabilities, and the validation batches
    are sampled from the rest. KDEy-ML is tuned with klrbench's faster code for the same estimate.
    """
    train, valid = train_test_split(np.arange(len(y)), test_size=0.4, stratify=y, random_state=SEED)
    batches = _sample_batches(y[valid], VALIDATION_BATCHES, np.random.default_rng(SEED))
    prior = np.bincount(y[train]) / len(train)
    estimate_by_em = partial(estimate_target_prior, source_prior=prior, method="em")
    errors = {name: {} for name in PEERS}
    for setting, proba in out_of_fold_by_setting.items():
        for name in ("EMQ", "PACC"):
            estimate = fit_quantifier(name, proba[train], y[train])
            errors[name][setting, None] = _compute_mean_error(estimate, proba[valid], batches)
        for bandwidth in BANDWIDTHS:
            densities = estimate_class_densities(proba[valid], proba[train], y[train], bandwidth)
            errors["KDEy-ML"][setting, bandwidth] = _compute_mean_error(
                estimate_by_em, densities * prior, batches
            )
    return {name: min(by_setting, key=by_setting.get) for name, by_setting in errors.items()}


def _evaluate_peers(out_of_fold_by_setting, y, predict_test_proba, batches):
    """Return the error of each of `PEERS`, with its best key of `out_of_fold_by_setting`."""
    return [
        _compute_mean_error(
            fit_quantifier(name, out_of_fold_by_setting[setting], y, bandwidth),
            predict_test_proba(setting),
            batches,
        )
        for name, (setting, bandwidth) in _tune_peers(out_of_fold_by_setting, y).items()
    ]


def _to_frame(X, schema):
    dtypes = {index: "category" for index, column in enumerate(schema) if column.categories}
    return pd.DataFrame(X).astype(dtypes)


def _evaluate_table(name):
    """Return our mean absolute error, and those of `PEERS` on our and on a linear classifier."""
    warnings.simplefilter("ignore")
    dataset, rng = load_table(name), np.random.default_rng(SEED)
    dataset = dataset.select_classes(np.bincount(dataset.labels) >= MIN_CLASS_ROWS)
    X, X_test, y, y_test = train_test_split(
        dataset.X,
        dataset.labels,
        train_size=min(int(0.7 * len(dataset.X)), MAX_TRAINING_ROWS),
        stratify=dataset.labels,
        random_state=SEED,
    )
    batches = _sample_batches(y_test, TEST_BATCHES, rng)
    model = LabelShiftClassifier().fit(_to_frame(X, dataset.schema), y)
    test_frame = _to_frame(X_test, dataset.schema)
    test_proba, fitted = model.predict_proba(test_frame), model._pipeline.get_model()
    our_error = _compute_mean_error(
        lambda batch: model.adapt(batch, force=True).target_prior_, test_frame, batches
    )
    out_of_fold = {"blend": softmax(fitted.out_of_fold_scores.astype(float), axis=1)}
    errors_on_blend = _evaluate_peers(
        out_of_fold, y[fitted.out_of_fold_rows], lambda _: test_proba, batches
    )

    folds = TrainingSet(X, dataset.schema, y.max() + 1, labels=y).make_splits(DEFAULT_FOLD_COUNT)
    encode = FeatureEncoder.from_training_data(X, dataset.schema)
    X, X_test = encode(X), encode(X_test)
    out_of_fold = {
        setting: cross_val_predict(
            _make_logistic_regression(*setting), X, y, cv=folds, method="predict_proba"
        )
        for setting in CLASSIFIER_SETTINGS
    }
    errors_on_linear = _evaluate_peers(
        out_of_fold,
        y,
        lambda setting: _make_logistic_regression(*setting).fit(X, y).predict_proba(X_test),
        batches,
    )
    return [our_error, *errors_on_blend, *errors_on_linear]


def benchmark_quantifiers(tables=TABLES):
    """Print each method's error on each table, and the geometric mean of the error ratios."""
    print_header(
        "Mean absolute error of a batch's class prevalences",
        *["table", "ours", *PEERS, *(f"{name}, linear" for name in PEERS)],
    )
    errors = np.empty((len(tables), 1 + 2 * len(PEERS)))
    for name, table_errors in zip(tables, errors, strict=True):
        table_errors[:] = _evaluate_table(name)
        print_row(name, *(f"{error:.4f}" for error in table_errors))
    ratios = np.exp(np.log(errors[:, :1] / errors[:, 1:]).mean(axis=0))
    print_row("ours / peer, geometric mean", "", *(f"{ratio:.2f}" for ratio in ratios))
