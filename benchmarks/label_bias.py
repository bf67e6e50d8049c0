"""The power and the false-alarm rate of the test for biased complementary labels."""

import numpy as np
from complementary_baselines import GENERATED_LABEL_TABLES
from input_data import load_table
from markdown_table import print_header, print_row

from klrbench.compute.devices import CPU
from klrbench.diagnostics.label_bias import diagnose_label_bias
from klrbench.experiment.scenarios.complementary import ComplementaryScenario
from klrbench.models.logistic import LogisticLearner

MAX_SOURCE_ROWS = 1000
BIASED_LABELS = [
    {"transition_alpha": 2},
    {"transition_alpha": 0.5},
    {"transition_support": 3},
]
UNIFORM_LABELS = [
    {"labels": "uniform"},
    {"n_ruled_out": 2},
    {"wrong_share": 0.05},
    {"flip_probability": 0.7},
    {"imbalance_ratio": 20},
]
UNIFORM_SAMPLES_PER_SPLIT = 2
# A bias is harmful if klr's accuracy is this much lower than with uniform labels on the same rows.
MIN_ACCURACY_DROP = 0.1


def _draw_sample(dataset, settings, seed):
    """Return a training set with the labels of `settings`, and the indices of its test rows."""
    row_count = min(MAX_SOURCE_ROWS, len(dataset.X) * 7 // 10)
    scenario = ComplementaryScenario(kind="complementary", n_source=row_count, **settings)
    sampler = scenario.resolve_defaults(dataset).make_sampler(dataset, seed)
    source = sampler.draw_source(0)
    return source.build_training_set(dataset, True, CPU), sampler.draw_target(
        source, 0, 0
    ).test_rows


def _is_bias_detected(training):
    return diagnose_label_bias(training.X, training.schema, training.candidates) != "none"


def _measure_accuracy(dataset, training, test_rows):
    model = LogisticLearner(prefers_float32=True, uses_transition=False).fit(training)
    predicted = model.predict_scores(dataset.X[test_rows]).argmax(axis=1)
    return np.mean(predicted == dataset.labels[test_rows])


def _format_counts(outcomes):
    return [f"{sum(values)} of {len(values)}" for values in outcomes]


def benchmark_label_bias(tables=GENERATED_LABEL_TABLES, seed=0, splits=10):
    """Print how often the test rejects uniform, harmless and harmful labels.

    Each split has its own rows and its own transition matrices.
    """
    print_header(
        "Samples in which the test finds a bias",
        *["dataset", "uniform labels", "bias costs under 10 points", "bias costs 10 or more"],
    )
    totals = [], [], []
    for table in tables:
        dataset = load_table(table)
        uniform, harmless, harmful = outcomes = [], [], []
        uniform += [
            _is_bias_detected(_draw_sample(dataset, settings, seed + offset)[0])
            for offset in range(splits * UNIFORM_SAMPLES_PER_SPLIT)
            for settings in UNIFORM_LABELS
        ]
        for split_seed in range(seed, seed + splits):
            reference = _measure_accuracy(dataset, *_draw_sample(dataset, {}, split_seed))
            for settings in BIASED_LABELS:
                training, test_rows = _draw_sample(dataset, settings, split_seed)
                loss = reference - _measure_accuracy(dataset, training, test_rows)
                (harmful if loss >= MIN_ACCURACY_DROP else harmless).append(
                    _is_bias_detected(training)
                )
        print_row(table, *_format_counts(outcomes))
        for total, values in zip(totals, outcomes, strict=True):
            total += values
    print_row("all", *_format_counts(totals))
