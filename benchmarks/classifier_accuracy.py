"""The accuracy of the default model against other classifiers, on the same long-tailed draws."""

import warnings
from itertools import product

import numpy as np
from harness import SEED
from input_data import STANDARD_TABLES, find_categorical_columns, load_table
from markdown_table import print_header, print_row
from peer_classifiers import XRFM, CatBoost, ExtraTrees, LightGBM, RelativeSVC
from peer_logistic import compute_cross_entropy

from klrbench.compute.devices import CPU
from klrbench.experiment.config import build_config
from klrbench.experiment.model_settings import ModelSettings
from klrbench.models.base import DataShape
from klrbench.models.external import EstimatorCloner, EstimatorLearner

# These tables were not used while the blend was developed.
HELD_OUT_TABLES = [
    "birdsong",
    "dermatology",
    "gas-drift",
    "letter",
    "mnist-test",
    "pendigits",
    "spambase",
    "texture",
    "wall-robot",
    "yeast",
]
PRESETS = ["blend", "tuned"]
PEERS = ["CatBoost", "LightGBM", "extra trees", "RBF SVC", "xRFM"]
CATBOOST_SETTINGS = {
    "iterations": 400,
    "learning_rate": 0.12,
    "border_count": 64,
    "one_hot_max_size": 10,
}
LIGHTGBM_SETTINGS = {"n_estimators": 200, "learning_rate": 0.1, "max_bin": 63}
# `ParameterGrid` varies its last key in alphabetical order fastest, which must be `round_count`.
GRIDS = {
    "CatBoost": {
        "booster_settings": [CATBOOST_SETTINGS | {"depth": depth} for depth in (4, 6)],
        "round_count": [25, 50, 100, 200, 400],
    },
    "LightGBM": {
        "booster_settings": [
            LIGHTGBM_SETTINGS
            | {"num_leaves": leaf_count, "min_child_samples": leaf_rows, "extra_trees": is_random}
            for (leaf_count, leaf_rows), is_random in product([(6, 10), (20, 3)], [False, True])
        ],
        "round_count": [12, 25, 50, 100, 200],
    },
    "extra trees": {"max_features": ["sqrt", 0.3], "min_samples_leaf": [1, 3]},
    "RBF SVC": {"C": [1, 10, 100, 1000], "decay": [0.03, 0.1, 0.3, 1, 3]},
}
MAX_SOURCE_ROWS, MAX_TEST_ROWS, IMBALANCE_RATIO, TARGET_DRAWS = 1000, 2000, 20, 2
# Error rates are raised to this value, so that a table without errors has a finite ratio.
MIN_ERROR_RATE = 1e-3
BOOTSTRAP_SAMPLES = 10_000


def _build_learner(model_name, training):
    """Return the learner of a preset or a peer. All of them use the folds of `training`."""
    if model_name in PRESETS:
        shape = DataShape(training.row_count, training.X.shape[1], training.class_count)
        return ModelSettings(preset=model_name).build_classifier(shape)
    columns = find_categorical_columns(training.schema)
    # The trees get category codes and missing values. The kernel methods get encoded features.
    estimator, scaling = {
        "CatBoost": (CatBoost(columns), None),
        "LightGBM": (LightGBM(columns), None),
        "extra trees": (ExtraTrees(columns), None),
        "RBF SVC": (RelativeSVC(), "standard"),
        "xRFM": (XRFM(), "standard"),
    }[model_name]
    grid = GRIDS.get(model_name, {})
    if model_name == "extra trees" and columns:
        grid = grid | {"is_one_hot": [False, True]}
    return EstimatorLearner(EstimatorCloner(estimator), grid, scaling=scaling)


def _score_model(table_name, model_name, source_index):
    """Return the accuracy and the cross-entropy on uniform targets, after `ccp` reweighting."""
    dataset = load_table(table_name)
    scenario = {
        "kind": "long_tail",
        "imbalance_ratio": IMBALANCE_RATIO,
        "n_source": min(MAX_SOURCE_ROWS, len(dataset.X) // 3),
        "n_test": min(MAX_TEST_ROWS, len(dataset.X) // 2),
    }
    (point,) = build_config({"dataset": table_name, "scenario": scenario}).points
    sampler = point.experiment.scenario.make_sampler(dataset, SEED)
    source = sampler.draw_source(source_index)
    training = source.build_training_set(dataset, uses_candidates=False, device=CPU)
    model = _build_learner(model_name, training).fit(training)
    targets = [sampler.draw_target(source, source_index, index) for index in range(TARGET_DRAWS)]
    rows = np.concatenate([target.test_rows for target in targets])
    scores = model.predict_scores(dataset.X[rows]) - np.log(source.class_counts)
    labels = dataset.labels[rows]
    return np.mean(scores.argmax(axis=1) == labels), compute_cross_entropy(scores, labels)


def _format_scores(scores):
    """Return one cell for each (accuracy, cross-entropy) pair, with the best accuracy in bold."""
    return [
        ("**{:.1f}**" if accuracy == scores[:, 0].max() else "{:.1f}").format(100 * accuracy)
        + f" / {loss:.3f}"
        for accuracy, loss in scores
    ]


def _format_mean_ratio(values, other_values):
    """Return the geometric mean of the ratios, with a 95% bootstrap interval over the tables."""
    log_ratios = np.log(values / other_values)
    samples = np.random.default_rng(SEED).choice(log_ratios, (BOOTSTRAP_SAMPLES, len(log_ratios)))
    low, high = np.exp(np.quantile(samples.mean(axis=1), [0.025, 0.975]))
    return f"{np.exp(log_ratios.mean()):.2f} [{low:.2f}, {high:.2f}]"


def _print_ratios(tables, accuracies, losses):
    """Print the blend's ratios to the other models. The arrays have the shape (models, tables)."""
    print_header(
        "The blend's error rate and cross-entropy, divided by each other model's",
        *["model", "error rate", "error rate, held-out tables", "cross-entropy"],
    )
    errors, is_held_out = (
        np.maximum(1 - accuracies, MIN_ERROR_RATE),
        np.isin(tables, HELD_OUT_TABLES),
    )
    errors, losses = (
        np.vstack([values, values[len(PRESETS) :].min(axis=0)]) for values in (errors, losses)
    )
    for index, name in enumerate([*PRESETS[1:], *PEERS, "each table's best peer"], 1):
        held_out_errors = errors[[0, index]][:, is_held_out]
        print_row(
            name,
            _format_mean_ratio(errors[0], errors[index]),
            _format_mean_ratio(*held_out_errors) if is_held_out.any() else "",
            _format_mean_ratio(losses[0], losses[index]),
        )


def benchmark_classifiers(tables=STANDARD_TABLES, splits=1):
    """Print every model's scores on `splits` source draws, and the blend's ratios to the others."""
    warnings.simplefilter("ignore")
    print_header("Long tails: accuracy (%) / cross-entropy", "table", *PRESETS, *PEERS)
    scores = np.empty((len(tables), len(PRESETS + PEERS), 2))
    for name, table_scores in zip(tables, scores, strict=True):
        table_scores[:] = [
            np.mean([_score_model(name, model_name, index) for index in range(splits)], axis=0)
            for model_name in PRESETS + PEERS
        ]
        title = f"{name} (held out)" if name in HELD_OUT_TABLES else name
        print_row(title, *_format_scores(table_scores))
    accuracies, losses = scores.T
    _print_ratios(tables, accuracies, losses)
    deficits = 100 * (accuracies[len(PRESETS) :].max(axis=0) - accuracies[0])
    listed = [f"{tables[index]} {deficits[index]:.1f}" for index in np.flatnonzero(deficits >= 1)]
    print(f"\nAt least 1 point behind the table's best peer: {', '.join(listed) or 'none'}.")
