"""False alarms and interval coverage of the default classifier on clean real tables.

Batches are drawn without replacement from rows that were not used in training. They differ from
the training rows by label shift at most, so every dropped column, declined adaptation and report
of novel rows is a false alarm.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from batch_evaluation import evaluate_batch, fit_classifier, format_coverage
from harness import SEED, sample_batch, sample_shifted_batch
from input_data import RAW_TABLES, STANDARD_TABLES, load_frame, split_frame
from markdown_table import print_header, print_row

from klrbench import estimate_target_prior, reweight

MAX_TRAINING_ROWS, MAX_HELD_OUT_ROWS = 2000, 10_000
# Dirichlet concentrations of a batch's class prior. None is a random batch.
SHIFTS = {"none": None, "Dirichlet(1)": 1, "Dirichlet(0.1)": 0.1}
BATCH_SIZES, BATCH_REPEATS = (30, 100, 300, 1000), 3
# A batch loses rows when a class is exhausted. One with fewer rows than this is drawn again.
MIN_BATCH_ROWS = 25
RARE_CLASS_ROWS, RARE_CLASS_BATCH_SIZES = 10, (30, 100, 300)
# The rare class's prevalence in a batch. None is its prevalence in the training rows.
RARE_CLASS_PREVALENCES = (None, 0.2, 0.5, 1.0)
ALARM_COLUMNS = {
    "has_dropped_column": "column dropped",
    "is_declined": "adaptation declined",
    "has_novel_rows": "novelty reported",
}


def _compute_accuracy(proba, classes, labels):
    return 100 * np.mean(classes[proba.argmax(axis=1)] == labels)


def _evaluate_table(X, y, X_held_out, y_held_out, rng):
    """Return the number of training rows that the default fit merged, and one record a batch.

    The record also has two reference accuracies, from a fit on all training rows: unadapted, and
    adapted by the "bayes" prior estimate with no checks.
    """
    model = fit_classifier(X, y)
    reference = fit_classifier(X, y, duplicates="keep") if model.merged_row_count_ else model
    with warnings.catch_warnings(action="ignore"):
        held_out_proba = reference.predict_proba(X_held_out)
    classes, class_counts = np.unique(y, return_counts=True)
    records = []
    for shift, size, _ in product(SHIFTS, BATCH_SIZES, range(BATCH_REPEATS)):
        rows = []
        while len(rows) < MIN_BATCH_ROWS:
            rows = sample_shifted_batch(y_held_out, SHIFTS[shift], size, rng)
        proba, labels = held_out_proba[rows], y_held_out[rows]
        weights = estimate_target_prior(proba, class_counts, "bayes") * len(y) / class_counts
        records.append(
            evaluate_batch(model, X_held_out.iloc[rows], labels)
            | {
                "shift": shift,
                "unchecked_accuracy": _compute_accuracy(reweight(proba, weights), classes, labels),
                "unadapted_accuracy": _compute_accuracy(proba, classes, labels),
            }
        )
    return model.merged_row_count_, pd.DataFrame(records)


def _evaluate_rare_class(X, y, X_held_out, y_held_out, rng):
    """Cut a random class to `RARE_CLASS_ROWS` training rows, fit, and return one record a batch.

    `is_covered` refers to that class only. The list is empty if no class is large enough to cut.
    """
    training_counts = np.bincount(y)
    held_out_counts = np.bincount(y_held_out, minlength=len(training_counts))
    eligible = (training_counts >= RARE_CLASS_ROWS) & (held_out_counts >= MIN_BATCH_ROWS)
    if not eligible.any():
        return []
    rare_class = rng.choice(np.flatnonzero(eligible))
    kept = np.delete(np.arange(len(y)), np.flatnonzero(y == rare_class)[RARE_CLASS_ROWS:])
    model = fit_classifier(X.iloc[kept], y[kept])
    held_out_classes = np.unique(y_held_out)
    is_rare = held_out_classes == rare_class
    other_counts = np.where(is_rare, 0, training_counts[held_out_classes])
    records = []
    for prevalence, size in product(RARE_CLASS_PREVALENCES, RARE_CLASS_BATCH_SIZES):
        fraction = prevalence or RARE_CLASS_ROWS / len(kept)
        prior = np.where(is_rare, fraction, (1 - fraction) * other_counts / other_counts.sum())
        rows = sample_batch(y_held_out, prior, size, rng)
        record = evaluate_batch(model, X_held_out.iloc[rows], y_held_out[rows])
        if len(record["is_covered"]):
            record["is_covered"] = record["is_covered"][model.classes_ == rare_class]
        records.append(record | {"shift": f"{prevalence:.0%}" if prevalence else "as in training"})
    return records


def _compute_accuracy_differences(records):
    """Return the accuracy over the rows of unshifted batches, and its gain over each reference."""
    unshifted = records[records["shift"] == "none"]
    columns = ["accuracy", "unchecked_accuracy", "unadapted_accuracy"]
    accuracy, *references = np.average(unshifted[columns], axis=0, weights=unshifted.row_count)
    return accuracy, *(accuracy - reference for reference in references)


def _format_rates(records):
    """Return the cells for the alarm rates and for the interval coverage."""
    return *(f"{records[column].mean():.1%}" for column in ALARM_COLUMNS), format_coverage(records)


def _print_by_shift(title, shift_heading, records):
    print_header(
        title, shift_heading, "batches", "median rows", *ALARM_COLUMNS.values(), "coverage"
    )
    for shift, group in [*records.groupby("shift", sort=False), ("all", records)]:
        print_row(shift, len(group), f"{group.row_count.median():.0f}", *_format_rates(group))


def benchmark_clean_tables(tables=(*RAW_TABLES, *STANDARD_TABLES), seed=SEED):
    """Print the false alarms, the accuracy without a shift and the coverage for each table."""
    print_header(
        "Clean tables: the default classifier on random and label-shifted batches",
        *["table", "training rows", "rows removed", *ALARM_COLUMNS.values(), "coverage"],
        *["accuracy without a shift (%)", "minus checks off", "minus unadapted"],
        f"coverage, class of {RARE_CLASS_ROWS} rows",
    )
    table_records, rare_records, differences, removed_total = [], [], {}, 0
    for name in tables:
        # A table's draws do not depend on which other tables run.
        rng = np.random.default_rng([seed, *name.encode()])
        frame, labels = load_frame(name)
        training_count = min(MAX_TRAINING_ROWS, len(labels) // 2)
        X, y, X_held_out, y_held_out = split_frame(frame, labels, training_count, rng)
        split = X, y, X_held_out.iloc[:MAX_HELD_OUT_ROWS], y_held_out[:MAX_HELD_OUT_ROWS]
        removed_count, records = _evaluate_table(*split, rng)
        rare = _evaluate_rare_class(*split, rng)
        accuracy, differences[name], unadapted_difference = _compute_accuracy_differences(records)
        print_row(
            *[name, training_count, removed_count, *_format_rates(records), f"{accuracy:.1f}"],
            *[f"{differences[name]:+.2f}", f"{unadapted_difference:+.2f}"],
            format_coverage(pd.DataFrame(rare)) if rare else "no class to cut",
        )
        table_records.append(records)
        rare_records += rare
        removed_total += removed_count
    worst_table = min(differences, key=differences.get)
    print(
        f"\nTables: {len(tables)}. Rows removed: {removed_total}. Accuracy without a shift minus "
        f"that with the checks off: {np.mean(list(differences.values())):+.2f} points on average, "
        f"{differences[worst_table]:+.2f} at worst ({worst_table})."
    )
    _print_by_shift("Clean tables, by shift", "shift", pd.concat(table_records))
    if rare_records:
        title = f"Clean tables with one class cut to {RARE_CLASS_ROWS} training rows"
        _print_by_shift(title, "its prior in the batch", pd.DataFrame(rare_records))
