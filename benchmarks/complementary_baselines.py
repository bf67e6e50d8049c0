"""The accuracy of the complementary-label methods, against the field's baselines."""

import numpy as np
from experiment_runs import OUTPUT_DIRECTORY
from input_data import load_table
from markdown_table import print_header, print_row
from scipy.stats import gmean, rankdata

from klrbench import run_experiment

FORWARD_TABLES = ["satimage", "pendigits", "texture", "synthetic-control", "yeast", "usps"]
GENERATED_LABEL_TABLES = [
    *FORWARD_TABLES,
    *["optdigits", "dermatology", "dry-bean", "gas-drift", "mnist-test", "fashion-mnist-test"],
]
REAL_LABEL_TABLES = ["lost", "msrcv2", "birdsong"]
TRANSITIONS = {
    "3 possible labels": {"transition_support": 3},
    "2 possible labels": {"transition_support": 2},
    "Dirichlet(0.3)": {"transition_alpha": 0.3},
}
# The scenario keys of each kind of label, and the method that is compared with the baselines.
LABEL_KINDS = {
    "uniform": ({"labels": "uniform"}, "klr"),
    "flipped": ({"flip_probability": 0.5}, "klr"),
    "biased": ({"transition_support": 3}, "forward"),
    "real": ({"labels": "given"}, "klr"),
}
DEFAULT_SPLIT_COUNT = 10
# The limit on the training rows with generated labels in `benchmark_network`.
MAX_SOURCE_ROWS = 1000


def _make_network_method(loss):
    model = {"estimator": "klrbench:PartialLabelMLP", "params": {"loss": loss}}
    return {"name": f"mlp_{loss}", "model": model}


def _get_method_name(method):
    return method if isinstance(method, str) else method["name"]


def _measure_accuracies(table, scenario, methods, seed, splits):
    """Return the mean accuracy in percent of each of `methods`, on the same splits of `table`."""
    has_candidates = scenario.get("labels") == "given"
    config = {
        "dataset": {"name": table, "candidates": f"{table}.candidates"}
        if has_candidates
        else table,
        "scenario": {"kind": "complementary"} | scenario,
        "seeds": {"base": seed, "sources": splits, "targets": 1},
        "methods": methods,
    }
    repeats = run_experiment(config, output_directory=OUTPUT_DIRECTORY, n_jobs=1).repeats
    accuracies = repeats.groupby("method")["accuracy"].mean()
    return [100 * accuracies[_get_method_name(method)] for method in methods]


def _format_numbers(values, decimals=1):
    return [f"{value:.{decimals}f}" for value in values]


def benchmark_forward(tables=FORWARD_TABLES, seed=0, splits=DEFAULT_SPLIT_COUNT):
    """Print the accuracy of forward correction under each of `TRANSITIONS`."""
    print_header(
        "Accuracy (%) under biased labels",
        *["matrix", "dataset", "klr", "forward", "network with the matrix"],
        "forward, matrix estimated from 5 true labels a class",
    )
    methods = ["klr", "forward", _make_network_method("forward")]
    for title, scenario in TRANSITIONS.items():
        with_labels, rows = scenario | {"true_labels_per_class": 5}, []
        for table in tables:
            rows.append(
                _measure_accuracies(table, scenario, methods, seed, splits)
                + _measure_accuracies(table, with_labels, ["forward_estimated"], seed, splits)
            )
            print_row(title, table, *_format_numbers(rows[-1]))
        print_row(title, "mean", *_format_numbers(np.mean(rows, axis=0)))


def benchmark_network(tables=None, seed=0, splits=DEFAULT_SPLIT_COUNT):
    """Print each method's accuracy and mean rank under each of `LABEL_KINDS`."""
    tables = tables or GENERATED_LABEL_TABLES + REAL_LABEL_TABLES
    for kind, (scenario, own_method) in LABEL_KINDS.items():
        kind_tables = [name for name in tables if (name in REAL_LABEL_TABLES) == (kind == "real")]
        if not kind_tables:
            continue
        # With uniform labels, the forward loss equals the CC loss.
        losses = ["proden", "cc", "scl_nl", *["forward"] * (kind == "biased")]
        methods, rows = [own_method, "krr", "plknn", *map(_make_network_method, losses)], []
        print_header(
            f"Accuracy (%) under {kind} labels", "dataset", *map(_get_method_name, methods)
        )
        for table in kind_tables:
            is_large = kind != "real" and len(load_table(table).X) * 0.8 > MAX_SOURCE_ROWS
            size = {"n_source": MAX_SOURCE_ROWS} if is_large else {}
            rows.append(_measure_accuracies(table, scenario | size, methods, seed, splits))
            print_row(table, *_format_numbers(rows[-1]))
        # An error of 0 would make a ratio undefined, so errors count as at least 0.05 points.
        errors = np.maximum(100 - np.array(rows), 0.05)
        print_row("mean rank", *_format_numbers(rankdata(errors, axis=1).mean(axis=0), 2))
        ratios = gmean(errors[:, :1] / errors)
        print_row(f"errors of {own_method} / errors, geometric mean", *_format_numbers(ratios, 2))
