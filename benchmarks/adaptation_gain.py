"""The gain from adapting under a strong label shift, and its cost without a shift."""

import warnings

import numpy as np
import pandas as pd
from batch_evaluation import fit_classifier
from harness import SEED, sample_shifted_batch
from input_data import DIAGNOSTIC_TABLES, load_frame, split_frame
from markdown_table import print_header, print_row

from klrbench import estimate_target_prior, reweight

TRAINING_SIZES, BATCH_ROWS = (30, 100, 300, 1000, 3000), 500
# A table is skipped for a training size above this fraction of its rows.
MAX_TRAINING_FRACTION = 0.7
# One entry a batch: the Dirichlet concentration of its class prior, or None for no shift.
CONCENTRATIONS = (None, None, *[0.1] * 6)
METHODS = ("unadapted", "em", "bayes")


def _evaluate_table(name, training_count, seed):
    """Yield one record a batch, with the accuracy and the cross-entropy of each of `METHODS`."""
    rng, (frame, labels) = np.random.default_rng([seed, training_count, 1]), load_frame(name)
    if training_count > MAX_TRAINING_FRACTION * len(labels):
        return
    for _ in range(4 if training_count <= 300 else 2):
        X, y, X_held_out, y_held_out = split_frame(frame, labels, training_count, rng)
        model = fit_classifier(X, y)
        held_out_proba, prior = model.predict_proba(X_held_out), model.source_prior_
        for concentration in CONCENTRATIONS:
            rows = sample_shifted_batch(y_held_out, concentration, BATCH_ROWS, rng, "always")
            batch, codes = X_held_out.iloc[rows], np.searchsorted(model.classes_, y_held_out[rows])
            unadapted = held_out_proba[rows]
            em = reweight(unadapted, estimate_target_prior(unadapted, prior, "em") / prior)
            bayes = model.adapt(batch).predict_proba(batch)
            record = {"is_shifted": concentration is not None}
            for method, proba in zip(METHODS, (unadapted, em, bayes), strict=True):
                likelihood = np.maximum(proba[np.arange(len(rows)), codes], 1 / training_count**2)
                record[method] = 100 * (proba.argmax(axis=1) == codes).mean()
                record[f"{method}_loss"] = -np.log(likelihood).mean()
            yield record


def benchmark_adaptation(tables=DIAGNOSTIC_TABLES, seed=SEED):
    """Print the cost without a shift and the scores with one, for each of `TRAINING_SIZES`."""
    print_header(
        f"Adapting to {BATCH_ROWS} rows: accuracy (%) / cross-entropy",
        *["training rows", "no shift: mean cost", "worst batch", "EM's mean cost"],
        *["Dirichlet(0.1): unadapted", "EM", "bayes"],
    )
    for training_count in TRAINING_SIZES:
        with warnings.catch_warnings(action="ignore"):
            records = pd.DataFrame(
                record for name in tables for record in _evaluate_table(name, training_count, seed)
            )
        if records.empty:
            continue
        unshifted, shifted = records[~records.is_shifted], records[records.is_shifted].mean()
        bayes_cost, em_cost = (unshifted.unadapted - unshifted[name] for name in ("bayes", "em"))
        print_row(
            training_count,
            *(f"{cost:.2f}" for cost in (bayes_cost.mean(), bayes_cost.max(), em_cost.mean())),
            *(f"{shifted[method]:.1f} / {shifted[method + '_loss']:.3f}" for method in METHODS),
        )
