"""The accuracy that the default classifier loses when a table or a batch has a fault."""

from itertools import product

import numpy as np
import pandas as pd
from batch_evaluation import evaluate_batch, fit_classifier, format_coverage
from harness import SEED, sample_shifted_batch
from input_data import DIAGNOSTIC_TABLES, load_frame, split_frame
from markdown_table import print_header, print_row
from sklearn.feature_selection import mutual_info_classif

TRAINING_ROWS, BATCH_ROWS, REPLICATES, GROUP_SIZE = 600, 400, 2, 4


def _add_row_number(frame, first_number):
    return frame.assign(patient=first_number + np.arange(len(frame)))


def _add_date(frame, first_date):
    """Add an increasing date in the integer form YYYYMMDD, with five rows a day."""
    days = pd.Timestamp(first_date) + pd.to_timedelta(np.arange(len(frame)) // 5, "D")
    return frame.assign(day=days.strftime("%Y%m%d").astype(int))


def _expand_to_groups(frame, deviations, rng):
    """Repeat each row `GROUP_SIZE` times, adding noise of 0.05 `deviations` to those columns."""
    repeated = frame.iloc[np.repeat(np.arange(len(frame)), GROUP_SIZE)].copy()
    noise = rng.normal(0, 0.05, (len(repeated), len(deviations))) * deviations.to_numpy()
    repeated[deviations.index] += noise
    return repeated


def _build_batch_faults(X, y, column, clean_model, rng):
    """Return {fault: (fitted model, function that corrupts `column` of a batch)}."""
    edges, deviation = np.unique(X[column].quantile([0.25, 0.5, 0.75])), X[column].std()

    def bin_column(frame, prefix):
        bins = np.searchsorted(edges, frame[column])
        return frame.assign(**{column: [f"{prefix} {index}" for index in bins]})

    def make_fault(transform):
        return clean_model, lambda batch: batch.assign(**{column: transform(batch[column])})

    return {
        "column missing": make_fault(lambda values: values * np.nan),
        "column 30% missing": make_fault(lambda values: values.mask(rng.random(len(values)) < 0.3)),
        "rescaled, × 1000": make_fault(lambda values: values * 1000),
        "rescaled, × 2.54": make_fault(lambda values: values * 2.54),
        "offset, + 4 sd": make_fault(lambda values: values + 4 * deviation),
        "unseen categories": (
            fit_classifier(bin_column(X, "band"), y),
            lambda batch: bin_column(batch, "class"),
        ),
    }


def _build_training_faults(X, y, rng):
    """Return {fault: (model fitted on the corrupted table, function that prepares a batch)}."""
    by_class, row_weights = np.argsort(y, kind="stable"), 1 / np.bincount(y)[y]
    added_rows = rng.choice(len(y), len(y), p=row_weights / row_weights.sum())
    oversampled = np.r_[np.arange(len(y)), added_rows]

    def fit_repeated(count):
        return fit_classifier(pd.concat([X] * count), np.tile(y, count))

    return {
        "row number column": (
            fit_classifier(_add_row_number(X.iloc[by_class], 1), y[by_class]),
            lambda batch: _add_row_number(batch, 700),
        ),
        "date column": (
            fit_classifier(_add_date(X.iloc[by_class], "2024-03-01"), y[by_class]),
            lambda batch: _add_date(batch, "2025-01-01"),
        ),
        "oversampled classes": (fit_classifier(X.iloc[oversampled], y[oversampled]), pd.DataFrame),
        "each row twice": (fit_repeated(2), pd.DataFrame),
        "each row three times": (fit_repeated(3), pd.DataFrame),
    }


def _evaluate_faults(name, replicate, seed):
    """Return one record for each fault and shift, with the `loss` of accuracy in points.

    A fault in a batch's column is compared with a model that was fitted without that column, and
    any other fault with the model that was fitted on the clean table.
    """
    rng = np.random.default_rng([seed, replicate])
    X, y, X_held_out, y_held_out = split_frame(*load_frame(name), TRAINING_ROWS, rng)
    numeric = X.select_dtypes("number").loc[:, lambda frame: frame.nunique() > 8]
    information = mutual_info_classif(numeric.fillna(0), y, random_state=0)
    # Odd replicates corrupt the most informative column, which is the worst case.
    index = information.argmax() if replicate % 2 else rng.integers(len(information))
    column, deviations = numeric.columns[index], numeric.std()
    clean_model, reduced_model = fit_classifier(X, y), fit_classifier(X.drop(columns=column), y)
    faults_by_reference = [
        (reduced_model, _build_batch_faults(X, y, column, clean_model, rng)),
        (clean_model, _build_training_faults(X, y, rng)),
    ]
    grouped_model = fit_classifier(
        _expand_to_groups(X, deviations, rng),
        np.repeat(y, GROUP_SIZE),
        np.repeat(np.arange(len(y)), GROUP_SIZE),
    )
    records = []
    for concentration in (None, 1):
        rows = sample_shifted_batch(y_held_out, concentration, BATCH_ROWS, rng, replace="always")
        batch, labels = X_held_out.iloc[rows], y_held_out[rows]
        for reference, faults in faults_by_reference:
            results = {
                fault: evaluate_batch(model, corrupt(batch), labels)
                for fault, (model, corrupt) in faults.items()
            }
            if reference is clean_model:
                results["four rows per group"] = evaluate_batch(
                    grouped_model,
                    _expand_to_groups(batch, deviations, rng),
                    np.repeat(labels, GROUP_SIZE),
                    np.repeat(rows, GROUP_SIZE),
                )
            reference_accuracy = evaluate_batch(reference, batch, labels)["accuracy"]
            records += [
                record
                | {"table": name, "fault": fault, "shift": "yes" if concentration else "no"}
                | {"loss": reference_accuracy - record["accuracy"]}
                for fault, record in results.items()
            ]
    return records


def benchmark_corrupted_tables(tables=DIAGNOSTIC_TABLES, seed=SEED):
    """Print the mean and the worst loss of accuracy for each fault, with and without a shift."""
    records = pd.DataFrame(
        record
        for name, replicate in product(tables, range(REPLICATES))
        for record in _evaluate_faults(name, replicate, seed)
    )
    print_header(
        "Corrupted tables: points of accuracy lost against the table without the fault",
        *["fault", "shift", "mean loss", "worst table", "column dropped", "adapted", "coverage"],
    )
    for (fault, shift), group in records.groupby(["fault", "shift"], sort=False):
        table_losses = group.groupby("table").loss.mean()
        print_row(
            *[fault, shift, f"{group.loss.mean():.2f}"],
            f"{table_losses.max():.1f} ({table_losses.idxmax()})",
            *[f"{group.has_dropped_column.mean():.0%}", f"{1 - group.is_declined.mean():.0%}"],
            format_coverage(group),
        )
