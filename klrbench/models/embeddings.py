"""Detection of embeddings, for which the blend's kernel model uses unit-length rows.

Standardising the columns of an embedding distorts the geometry that its encoder has learnt, and
the search over kernels and feature transforms then adds only time and selection noise.
"""

from dataclasses import replace

import numpy as np

from klrbench.kernel.search.trials import SearchSpace
from klrbench.models.logistic import ADAPTIVE_SPACE, LogisticLearner
from klrbench.models.training_set import TrainingSet

EMBEDDING_SPACE = SearchSpace("adaptive", kernel="gaussian", warp="none", whiten=False)
MIN_EMBEDDING_COLUMNS = 128
# The 90th percentile of the columns' standard deviations over their 25th. Sensors in different
# units exceed it, and an encoder's few outlying or inactive dimensions do not affect it.
MAX_COLUMN_SCALE_RATIO = 30
# The two scalings are compared at one C, on a subsample of this many rows.
PILOT_C, PILOT_ROW_COUNT, PILOT_ROWS_PER_CLASS = 30.0, 300, 4
# Unit-length rows are rejected if their pilot loss exceeds this multiple of the standardised rows'.
MAX_UNIT_LENGTH_LOSS_RATIO = 1.05


def has_embedding_columns(training: TrainingSet) -> bool:
    """Return whether the columns are many, numeric, complete, fractional and of similar scale."""
    X = training.X
    if X.shape[1] < MIN_EMBEDDING_COLUMNS or any(column.categories for column in training.schema):
        return False
    if np.isnan(X).any() or (np.round(X) == X).all(axis=0).mean() > 0.5:
        return False
    low, high = np.quantile(X.std(axis=0), [0.25, 0.9])
    return bool(high <= MAX_COLUMN_SCALE_RATIO * low)


def adapt_to_embeddings(learner: LogisticLearner, training: TrainingSet) -> LogisticLearner:
    """Return `learner` with `scaling="l2"` and `EMBEDDING_SPACE` if `training` has embeddings.

    A learner with another scaling or search space than the default is returned unchanged.
    """
    has_defaults = learner.scaling == "standard" and learner.space == ADAPTIVE_SPACE
    if not (has_defaults and has_embedding_columns(training)):
        return learner
    pilot = training.subsample(max(PILOT_ROW_COUNT, PILOT_ROWS_PER_CLASS * training.class_count))
    pilot_learner = replace(learner, space=replace(EMBEDDING_SPACE, Cs=[PILOT_C]))
    losses = []
    for candidate in (replace(pilot_learner, scaling="l2"), pilot_learner):
        search = candidate.fit(pilot).search
        if search.kind == "none":
            return learner
        losses.append(next(trial["loss"] for trial in search.trials if trial["chosen"]))
    if losses[0] > MAX_UNIT_LENGTH_LOSS_RATIO * losses[1]:
        return learner
    return replace(learner, scaling="l2", space=EMBEDDING_SPACE)
