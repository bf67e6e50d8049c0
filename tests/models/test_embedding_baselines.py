"""The linear probe, the nearest class mean and unit-length scaling, against scikit-learn."""

import json

import numpy as np
import pytest
from helpers import make_blobs
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from klrbench.compute.devices import CPU
from klrbench.data.schema import make_numeric_schema
from klrbench.io import archive
from klrbench.models.embedding_baselines import (
    LINEAR_PROBE_ALPHAS,
    build_linear_probe_learner,
    build_nearest_class_mean_learner,
)
from klrbench.models.encoding import FeatureEncoder
from klrbench.models.logistic import LogisticLearner
from klrbench.models.training_set import TrainingSet

X, Y = make_blobs(120, 3, 8, separation=0.7, class_prior=[0.6, 0.3, 0.1])
TRAINING = TrainingSet(X, make_numeric_schema(8), 3, labels=Y)


def test_l2_scaling_matches_scikit_learn():
    encoder = FeatureEncoder.from_training_data(X, TRAINING.schema, "l2")
    rows = np.r_[X, np.zeros((1, 8))]
    np.testing.assert_allclose(encoder(rows), normalize(rows))


def test_linear_probe_matches_grid_search():
    reference = GridSearchCV(
        LogisticRegression(max_iter=2000, tol=1e-6),
        {"alpha": LINEAR_PROBE_ALPHAS},
        scoring="neg_log_loss",
        cv=TRAINING.make_splits(3),
    ).fit(normalize(X), Y)
    model = build_linear_probe_learner(3).fit(TRAINING)
    assert json.loads(model.search.choice["parameters"]) == reference.best_params_
    proba = softmax(model.predict_uncalibrated(X)[0], axis=1)
    np.testing.assert_allclose(proba, reference.predict_proba(normalize(X)), atol=1e-6)


@pytest.mark.parametrize("class_count", [2, 3])
def test_nearest_class_mean_matches_nearest_centroid(class_count):
    labels = Y % class_count
    training = TrainingSet(X, TRAINING.schema, class_count, labels=labels)
    predicted = build_nearest_class_mean_learner().fit(training).predict_uncalibrated(X)[1]
    expected = NearestCentroid().fit(normalize(X), labels).predict(normalize(X))
    np.testing.assert_array_equal(predicted, expected)


@pytest.mark.parametrize(
    "learner",
    [
        build_linear_probe_learner(2),
        build_nearest_class_mean_learner(),
        LogisticLearner(scaling="l2", folds=2),
    ],
)
def test_restored_model_is_invariant_to_row_length(learner, tmp_path):
    model = learner.fit(TRAINING)
    archive.save_state(tmp_path / "model.npz", model.to_state())
    restored = learner.restore_model(archive.load_state(tmp_path / "model.npz"), CPU)
    np.testing.assert_allclose(restored.predict_scores(8 * X), model.predict_scores(X), atol=1e-6)
    # The repr is part of the cache key, so it must not contain a memory address.
    assert " at 0x" not in repr(learner)
