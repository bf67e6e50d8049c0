"""False alarms and interval coverage of the default classifier with few clean training rows."""

from itertools import product

import numpy as np
import pandas as pd
from batch_evaluation import evaluate_batch, fit_classifier, format_coverage
from harness import SEED, sample_shifted_batch
from input_data import DIAGNOSTIC_TABLES, load_frame, split_frame
from markdown_table import print_header, print_row

TRAINING_SIZES, BATCH_SIZES, REPLICATES = (30, 150, 600), (30, 400), 2


def _evaluate_table(name, training_count, seed):
    """Yield one record for each replicate, shift and batch size."""
    rng, (frame, labels) = np.random.default_rng([seed, training_count]), load_frame(name)
    for _ in range(REPLICATES):
        X, y, X_held_out, y_held_out = split_frame(frame, labels, training_count, rng)
        model = fit_classifier(X, y)
        for concentration, size in product((None, 1, 0.1), BATCH_SIZES):
            rows = sample_shifted_batch(y_held_out, concentration, size, rng, replace="always")
            yield evaluate_batch(model, X_held_out.iloc[rows], y_held_out[rows])


def benchmark_small_training_sets(tables=DIAGNOSTIC_TABLES, seed=SEED):
    """Print the false alarm rates and the coverage for each of `TRAINING_SIZES`."""
    print_header(
        "Clean tables with few training rows, with and without a shift",
        *["training rows", "batches", "column dropped", "adaptation declined", "coverage"],
    )
    for training_count in TRAINING_SIZES:
        records = pd.DataFrame(
            record for name in tables for record in _evaluate_table(name, training_count, seed)
        )
        print_row(
            *[training_count, len(records), f"{records.has_dropped_column.mean():.1%}"],
            *[f"{records.is_declined.mean():.1%}", format_coverage(records)],
        )
