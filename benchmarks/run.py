"""Print the measured tables of the manual: all of them, or those of the named benchmarks."""

import argparse
import inspect

from adaptation_gain import benchmark_adaptation
from aloi_search import benchmark_aloi_search, benchmark_gpu_search
from classifier_accuracy import benchmark_classifiers
from clean_tables import benchmark_clean_tables
from complementary_baselines import benchmark_forward, benchmark_network
from complementary_ridge import benchmark_ridge
from corrupted_tables import benchmark_corrupted_tables
from embeddings import benchmark_embeddings
from grid_search import benchmark_certified_search, benchmark_paper_grid, benchmark_wide_grid
from label_bias import benchmark_label_bias
from memory_estimate import benchmark_memory_estimate
from novelty_detection import benchmark_novelty
from nystroem_fit import benchmark_many_classes, benchmark_many_rows
from prediction_sets import benchmark_prediction_sets
from preset_fit import benchmark_blend_fit, benchmark_tuned_growth
from prior_estimation_speed import benchmark_em, benchmark_kdey
from quantification import benchmark_quantifiers
from single_fit import benchmark_fit, benchmark_prediction
from small_training_sets import benchmark_small_training_sets

BENCHMARKS = {
    "search": benchmark_paper_grid,
    "wide_grid": benchmark_wide_grid,
    "certified": benchmark_certified_search,
    "blend_fit": benchmark_blend_fit,
    "tuned_growth": benchmark_tuned_growth,
    "aloi": benchmark_aloi_search,
    "gpu": benchmark_gpu_search,
    "fit": benchmark_fit,
    "many_classes": benchmark_many_classes,
    "many_rows": benchmark_many_rows,
    "priors": benchmark_em,
    "prediction": benchmark_prediction,
    "memory": benchmark_memory_estimate,
    "ridge": benchmark_ridge,
    "network": benchmark_network,
    "forward": benchmark_forward,
    "label_bias": benchmark_label_bias,
    "classifiers": benchmark_classifiers,
    "quantifiers": benchmark_quantifiers,
    "kdey": benchmark_kdey,
    "novelty": benchmark_novelty,
    "corrupted": benchmark_corrupted_tables,
    "clean": benchmark_small_training_sets,
    "adapting": benchmark_adaptation,
    "clean_tables": benchmark_clean_tables,
    "prediction_sets": benchmark_prediction_sets,
    "embeddings": benchmark_embeddings,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"Benchmarks to run: {', '.join(BENCHMARKS)}."
    )
    parser.add_argument(
        "--tables",
        type=lambda text: text.split(","),
        help="Comma-separated tables to run on, in place of the benchmark's own list.",
    )
    parser.add_argument("--seed", type=int, help="Seed of the splits and the batches.")
    parser.add_argument("--splits", type=int, help="Number of random splits of each table.")
    options = vars(parser.parse_args())
    names = options.pop("names", None) or list(BENCHMARKS)
    for name in names:
        if name not in BENCHMARKS:
            parser.error(f"unknown benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")
        for option in options.keys() - inspect.signature(BENCHMARKS[name]).parameters.keys():
            parser.error(f"the benchmark {name!r} does not take --{option}")
    for name in names:
        BENCHMARKS[name](**options)


if __name__ == "__main__":
    main()
