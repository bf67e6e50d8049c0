"""What a `LabelShiftClassifier` reports on one batch, and the totals over many batches."""

import warnings

import numpy as np

from klrbench import LabelShiftClassifier


def fit_classifier(X, y, groups=None, **parameters):
    """Return `LabelShiftClassifier(**parameters)` fitted on X and y, without its warnings."""
    with warnings.catch_warnings(action="ignore"):
        return LabelShiftClassifier(**parameters).fit(X, y, groups)


def evaluate_batch(model, batch, labels, groups=None):
    """Adapt `model` to `batch`, and return a record of the checks and of the accuracy in percent.

    `is_covered` tells for each class whether its interval contains its prevalence in `labels`.
    It is empty if the model declined to adapt, since there are no intervals then.
    """
    with warnings.catch_warnings(action="ignore"):
        accuracy = 100 * model.adapt(batch, groups).score(batch, labels)
    is_covered = np.zeros(0, bool)
    if model.target_prior_interval_ is not None:
        prevalences = (labels[:, None] == model.classes_).mean(axis=0)
        lower, upper = model.target_prior_interval_.T
        is_covered = (lower <= prevalences) & (prevalences <= upper)
    return {
        "row_count": len(labels),
        "accuracy": accuracy,
        "has_dropped_column": bool(model.changed_columns_),
        "is_declined": not model.assumption_holds_,
        "has_novel_rows": model.novel_share_ > 0,
        "is_covered": is_covered,
    }


def format_coverage(records):
    """Return the percentage of all intervals in the frame `records` that cover the prevalence."""
    is_covered = np.concatenate(list(records.is_covered))
    return f"{is_covered.mean():.1%}" if len(is_covered) else "no intervals"
