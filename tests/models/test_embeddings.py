"""The blend's detection of embeddings."""

from dataclasses import replace

import numpy as np
import pytest

import klrbench
from klrbench import LabelShiftClassifier
from klrbench.data.schema import make_numeric_schema
from klrbench.kernel.search.trials import SearchSpace
from klrbench.models.embeddings import adapt_to_embeddings
from klrbench.models.logistic import LogisticLearner
from klrbench.models.training_set import TrainingSet

LEARNER = LogisticLearner()
ROW_COUNT, COLUMN_COUNT = 120, 128


def make_embeddings():
    """Return rows whose direction depends on the class and whose length is noise, and labels."""
    rng, labels = np.random.default_rng(0), np.arange(ROW_COUNT) % 3
    means = 0.2 * rng.normal(size=(3, COLUMN_COUNT))
    rows = means[labels] + rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    return rows * rng.uniform(1, 3, (ROW_COUNT, 1)), labels


def adapt_learner(X, labels, learner=LEARNER):
    training = TrainingSet(X, make_numeric_schema(X.shape[1]), labels.max() + 1, labels=labels)
    return adapt_to_embeddings(learner, training)


def test_default_model_of_embeddings_ignores_row_length_after_loading():
    X, labels = make_embeddings()
    model = LabelShiftClassifier().fit(X, labels)
    model.save("model.klr")
    loaded = klrbench.load("model.klr")
    np.testing.assert_allclose(loaded.predict_proba(4 * X), model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda X, labels: X[:, 1:], id="narrow"),
        pytest.param(lambda X, labels: np.round(10 * X), id="integer"),
        pytest.param(lambda X, labels: np.where(X.max() == X, np.nan, X), id="missing"),
        pytest.param(lambda X, labels: X * np.geomspace(1, 1e4, COLUMN_COUNT), id="mixed_units"),
        pytest.param(lambda X, labels: (X + 5) * 3.0 ** labels[:, None], id="informative_length"),
    ],
)
def test_other_tables_keep_standard_scaling(transform):
    X, labels = make_embeddings()
    assert adapt_learner(transform(X, labels), labels) == LEARNER


@pytest.mark.parametrize(
    "settings", [{"scaling": "minmax"}, {"space": SearchSpace("adaptive", warp="log")}]
)
def test_explicit_settings_are_not_overridden(settings):
    learner = replace(LEARNER, **settings)
    assert adapt_learner(*make_embeddings(), learner) == learner


def test_trees_are_kept_if_few_columns_determine_class():
    X = np.random.default_rng(0).normal(size=(300, COLUMN_COUNT))
    assert LabelShiftClassifier().fit(X, X[:, :2].min(axis=1) > -0.5).tree_weight_ >= 0.5
