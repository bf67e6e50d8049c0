"""Detection of a class that is absent from the training rows, and false alarms without one."""

import warnings
from unittest.mock import patch

import numpy as np
from batch_evaluation import fit_classifier
from harness import SEED, sample_batch
from input_data import load_table
from markdown_table import print_header, print_row
from sklearn.metrics import roc_auc_score

from klrbench.diagnostics.novelty import NoveltyDetector

TABLES = [
    "dry-bean",
    "fashion-mnist-test",
    "gas-drift",
    "letter",
    "mnist-test",
    "optdigits",
    "pendigits",
    "satimage",
    "texture",
    "usps",
    "wall-robot",
]
TRAINING_ROWS, BATCH_ROWS, NOVEL_ROWS = 1500, 300, 30
MAX_EXCLUDED_CLASSES, BATCH_REPEATS = 6, 4


def _evaluate_excluded_class(X, y, novel_class, seed):
    """Fit without `novel_class`, and return three results.

    They are the AUC of the novelty p-values; the fractions of unshifted, shifted and contaminated
    batches in which novelty is reported; and for each reported contaminated batch, the total
    variation error of the known classes' prevalences, from the model and from all rows.
    """
    rng = np.random.default_rng(seed)
    known, novel = (
        rng.permutation(np.flatnonzero(y != novel_class)),
        np.flatnonzero(y == novel_class),
    )
    training, held_out = known[:TRAINING_ROWS], known[TRAINING_ROWS:]
    model = fit_classifier(X[training], y[training], preset="tuned")
    scored = np.r_[held_out[:1000], novel[:300]]
    auc = roc_auc_score(y[scored] == novel_class, -model.novelty_p_values(X[scored]))

    def sample_known_rows(prior, row_count):
        return held_out[sample_batch(y[held_out], prior, row_count, rng)]

    reports, errors = [], []
    for _ in range(BATCH_REPEATS):
        shifted_prior = rng.dirichlet(np.ones(len(model.classes_)))
        unshifted = sample_known_rows(model.source_prior_, BATCH_ROWS)
        shifted = sample_known_rows(shifted_prior, BATCH_ROWS)
        known_rows = sample_known_rows(shifted_prior, BATCH_ROWS - NOVEL_ROWS)
        contaminated = np.r_[known_rows, rng.choice(novel, NOVEL_ROWS, replace=False)]
        reports.append(
            [model.adapt(X[rows]).novel_share_ > 0 for rows in (unshifted, shifted, contaminated)]
        )
        if reports[-1][-1]:
            estimates = [model.adapt(X[contaminated], force=True).target_prior_]
            # The same estimator on the same batch, with only the novelty detection disabled.
            with patch.object(NoveltyDetector, "find_novel_rows", return_value=None):
                estimates.append(model.adapt(X[contaminated], force=True).target_prior_)
            prevalences = (y[known_rows, None] == model.classes_).mean(axis=0)
            errors.append([np.abs(estimate - prevalences).sum() / 2 for estimate in estimates])
    return auc, np.mean(reports, axis=0), errors


def _format_results(results):
    """Return the table cells for a list of results of `_evaluate_excluded_class`."""
    aucs, report_rates, error_lists = zip(*results, strict=True)
    errors = [pair for error_list in error_lists for pair in error_list]
    return (
        f"{np.mean(aucs):.3f}",
        *(f"{rate:.0%}" for rate in np.mean(report_rates, axis=0)),
        "{:.3f} / {:.3f}".format(*np.mean(errors, axis=0)) if errors else "",
    )


def benchmark_novelty(tables=TABLES, seed=SEED):
    """Print the AUC, the report rates and the prevalence errors for each table and overall."""
    print_header(
        "A class excluded from training",
        *["table", "AUC", "reported: clean", "clean, shifted", "10% novel rows"],
        "prevalence error, ours / with all rows",
    )
    all_results = []
    for name in tables:
        dataset = load_table(name)
        classes = np.random.default_rng(seed).permutation(len(dataset.classes))
        with warnings.catch_warnings(action="ignore"):
            results = [
                _evaluate_excluded_class(dataset.X, dataset.labels, novel_class, seed + novel_class)
                for novel_class in classes[:MAX_EXCLUDED_CLASSES]
            ]
        print_row(name, *_format_results(results))
        all_results += results
    print_row("all", *_format_results(all_results))
