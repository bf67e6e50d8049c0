"""The baselines for embeddings in a run, and a prior estimator that reads the features."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

import klrbench
from klrbench.errors import InputError

CONFIG = {
    "dataset": {"path": "features.npy", "labels": "labels.npy"},
    "scenario": {"kind": "label_shift", "n_source": 60, "n_unlabelled": 30, "n_test": 40},
    "seeds": {"sources": 1, "targets": 1},
    "save_predictions": True,
}


@pytest.fixture(autouse=True)
def embedding_files():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    features = (rng.normal(size=(300, 8)) + 1.5 * np.eye(8)[labels]) * rng.uniform(1, 9, (300, 1))
    np.save("features.npy", features.astype(np.float16))
    np.save("labels.npy", labels)


def test_embedding_baselines_equal_scikit_learn_on_l2_normalized_rows():
    config = CONFIG | {"methods": ["linear_probe", "nearest_class_mean"]}
    results, split = klrbench.run_experiment(config, n_jobs=1), next(klrbench.iter_splits(config))
    parameters = json.loads(results.repeats.set_index("method").loc["linear_probe", "parameters"])
    peers = {
        "linear_probe": LogisticRegression(**parameters),
        "nearest_class_mean": NearestCentroid(),
    }
    for method, peer in peers.items():
        peer.fit(normalize(split.X_source), split.y_source)
        predicted = results.predictions.set_index("method").loc[method, "prediction"].astype(int)
        assert predicted.tolist() == peer.predict(normalize(split.X_test)).tolist()
    assert "Model linear_probe" in results.to_markdown(notes="full")


def test_prior_estimator_receives_features_of_its_rows():
    split = next(klrbench.iter_splits(CONFIG))

    def estimate_prior(source_proba, source_labels, target_proba, source_features, target_features):
        np.testing.assert_array_equal(source_features, split.X_source)
        np.testing.assert_array_equal(source_labels, split.y_source)
        np.testing.assert_array_equal(target_features, split.X_unlabelled)
        return [0, 0, 1]

    config = CONFIG | {"model": {"preset": "nearest_class_mean"}, "methods": [estimate_prior]}
    predictions = klrbench.run_experiment(config, n_jobs=1).predictions
    assert set(predictions["prediction"].astype(int)) == {2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": {"outputs": "logits"}, "methods": ["linear_probe"]}, "fitted on embeddings"),
        ({"model": {"preset": "linear_probe", "C": 1}}, "C cannot be combined with preset"),
        ({"model": {"preset": "linear_probe"}, "methods": ["class_weighted"]}, "model.preset"),
    ],
)
def test_embedding_baselines_reject_conflicting_settings(settings, message):
    with pytest.raises(InputError, match=message):
        next(klrbench.iter_splits(CONFIG | settings))
