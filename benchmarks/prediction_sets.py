"""Coverage and size of 90% prediction sets under label shift, beside MAPIE's unadapted sets.

MAPIE gets the same model: its calibration rows are our out-of-fold probabilities, and its test
rows are our unadapted probabilities. So the two differ only in the adaptation to the target.
"""

import warnings

import numpy as np
import pandas as pd
from batch_evaluation import fit_classifier
from harness import SEED, sample_batch, sample_shifted_batch
from input_data import DIAGNOSTIC_TABLES, load_frame, split_frame
from markdown_table import print_header, print_row
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

COVERAGE, MAX_TRAINING_ROWS, BATCH_ROWS, BATCH_COUNT = 0.9, 2000, 500, 10
# The long tail falls from the first of these class sizes to the second, and omits smaller classes.
HEAD_ROWS, TAIL_ROWS, MIN_CLASS_ROWS, LONG_TAIL_FITS = 500, 5, 40, 5


class ProbabilityPassthrough(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its class probabilities."""

    def fit(self, X, y=None):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return np.asarray(X)

    def predict(self, X):
        return np.argmax(X, axis=1)


def _evaluate_sets(X, y, X_held_out, y_held_out, batches_by_shift):
    """Return one record for each batch of row indices, with both methods' coverage and size."""
    from mapie.classification import SplitConformalClassifier

    model = fit_classifier(X, y)
    fitted, labels = model._pipeline.get_model(), model._pipeline.training.labels
    out_of_fold = softmax(fitted.out_of_fold_scores.astype(float), axis=1)
    peer = SplitConformalClassifier(ProbabilityPassthrough().fit(out_of_fold), COVERAGE)
    peer.conformalize(out_of_fold, labels[fitted.out_of_fold_rows])
    peer_sets, records = peer.predict_set(model.predict_proba(X_held_out))[1][:, :, 0], []
    for shift, batches in batches_by_shift.items():
        for rows in batches:
            batch, is_true = X_held_out.iloc[rows], y_held_out[rows, None] == model.classes_
            both_sets = model.adapt(batch).predict_set(batch, COVERAGE), peer_sets[rows]
            figures = [(100 * sets[is_true].mean(), sets.sum(axis=1).mean()) for sets in both_sets]
            records.append((shift, *figures[0], *figures[1]))
    return records


def _split_long_tail(frame, labels, rng):
    """Split a table so that its training class sizes fall geometrically by a factor of 100."""
    sizes = np.bincount(labels)
    classes = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= MIN_CLASS_ROWS)]
    head_rows = min(HEAD_ROWS, 0.8 * sizes.max())
    counts = np.geomspace(head_rows, head_rows * TAIL_ROWS / HEAD_ROWS, len(classes))
    counts = np.minimum(counts, 0.8 * sizes[classes]).round().astype(int)
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
    parts = [np.split(rows, [count]) for rows, count in zip(members, counts, strict=True)]
    training, held_out = (
        rng.permutation(np.concatenate(part)) for part in zip(*parts, strict=True)
    )
    return frame.iloc[training], labels[training], frame.iloc[held_out], labels[held_out]


def _evaluate_table(name, seed):
    rng, (frame, labels) = np.random.default_rng([seed, *name.encode()]), load_frame(name)
    split = split_frame(frame, labels, min(MAX_TRAINING_ROWS, len(labels) // 2), rng)
    batches = {
        f"Dirichlet({concentration})": [
            sample_shifted_batch(split[3], concentration, BATCH_ROWS, rng, "if_exhausted")
            for _ in range(BATCH_COUNT)
        ]
        for concentration in (0.1, 1)
    }
    records = _evaluate_sets(*split, batches)
    for _ in range(LONG_TAIL_FITS):
        split = _split_long_tail(frame, labels, rng)
        uniform = np.full(class_count := len(np.unique(split[3])), 1 / class_count)
        rows = [
            sample_batch(split[3], uniform, BATCH_ROWS, rng, "if_exhausted")
            for _ in range(BATCH_COUNT // LONG_TAIL_FITS)
        ]
        records += _evaluate_sets(*split, {"tail of ratio 100": rows})
    return [(name, *record) for record in records]


def benchmark_prediction_sets(tables=DIAGNOSTIC_TABLES, seed=SEED):
    """Print the mean coverage and set size for each table and shift."""
    columns = ["table", "shift", "coverage (%)", "size", "MAPIE: coverage (%)", "MAPIE: size"]
    with warnings.catch_warnings(action="ignore"):
        records = [record for name in tables for record in _evaluate_table(name, seed)]
    means = pd.DataFrame(records, columns=columns).groupby(columns[:2], sort=False).mean()
    print_header("90% prediction sets under an estimated label shift", *columns)
    overall = [(("mean", shift), row) for shift, row in means.groupby("shift").mean().iterrows()]
    for keys, row in [*means.iterrows(), *overall]:
        print_row(*keys, *map(format, row, [".1f", ".2f"] * 2))
