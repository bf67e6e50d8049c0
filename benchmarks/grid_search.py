"""The time of a grid search and refit, against scikit-learn and against an exhaustive search."""

from statistics import geometric_mean

import numpy as np
import peer_logistic
from harness import measure_time
from input_data import load_table, make_folds, sample_standardized
from markdown_table import (
    format_loss_pair,
    format_same_choice,
    format_seconds,
    format_time_ratio,
    print_header,
    print_row,
)

from klrbench import KernelLogisticRegressionCV
from klrbench.experiment.model_settings import PRESETS

PAPER_CS, PAPER_GAMMAS = PRESETS["paper"]["C"], PRESETS["paper"]["gamma"]
ROW_COUNTS = {"gas-drift": 3000, "satimage": 2400, "letter": 4000}
WIDE_CS, WIDE_ROW_COUNT = 10.0 ** np.arange(-2, 5), 2300
# (table, bin edges). The first three are noisy, and their numeric classes are binned at the edges.
WIDE_TABLES = [
    *[("abalone", [10]), ("wine-quality", [6]), ("abalone", [9, 11])],
    *[(name, None) for name in ("satimage", "pendigits", "texture", "spambase", "gas-drift")],
]


def _iter_problems():
    """Yield the title, X, y and the folds of each table in `ROW_COUNTS`."""
    for name, row_count in ROW_COUNTS.items():
        X, y = sample_standardized(name, row_count)
        yield f"{load_table(name).title}, n = {row_count}", X, y, make_folds(X, y)


def benchmark_paper_grid():
    """Print the time of a search on the paper's grid, against optimised scikit-learn code."""
    print_header(
        "Search and refit on the paper's grid",
        *["data", "ours", "optimised scikit-learn, float64", "float32 features"],
        *["same C and gamma", "cross-entropy, ours / peer"],
    )
    grid = PAPER_CS, PAPER_GAMMAS
    for title, X, y, folds in _iter_problems():
        seconds, model = measure_time(KernelLogisticRegressionCV(*grid, folds).fit, X, y)
        float64_seconds, (C, gamma, loss) = measure_time(
            peer_logistic.search_grid, X, y, folds, *grid
        )
        float32_seconds, _ = measure_time(peer_logistic.search_grid, X, y, folds, *grid, np.float32)
        print_row(
            title,
            format_seconds(seconds),
            *(
                f"{peer_seconds:.0f} s ({peer_seconds / seconds:.0f}×)"
                for peer_seconds in (float64_seconds, float32_seconds)
            ),
            format_same_choice(C, gamma, model),
            format_loss_pair(model.best_loss_, loss),
        )


def benchmark_wide_grid():
    """Print the time of a search over `WIDE_CS`. The peer's is extrapolated from one fold."""
    print_header(
        f"Search and refit with C from 0.01 to 10000, n = {WIDE_ROW_COUNT}",
        *["data", "features", "classes", "ours", "optimised scikit-learn, estimated"],
        "cross-entropy at our C and gamma, ours / peer",
    )
    speedups, grid = [], (WIDE_CS, PAPER_GAMMAS)
    for name, edges in WIDE_TABLES:
        X, y = sample_standardized(name, WIDE_ROW_COUNT)
        if edges:
            y = np.digitize(np.array(load_table(name).classes, float)[y], edges)
        folds = make_folds(X, y)
        seconds, model = measure_time(KernelLogisticRegressionCV(*grid, folds).fit, X, y)
        peer_seconds = len(folds) * min(
            measure_time(peer_logistic.compute_validation_losses, X, y, folds[:1], *grid, dtype)[0]
            for dtype in (np.float32, np.float64)
        )
        losses = peer_logistic.compute_validation_losses(X, y, folds, [model.C_], [model.gamma_])
        speedups.append(peer_seconds / seconds)
        print_row(
            *[name, X.shape[1], y.max() + 1, format_seconds(seconds)],
            format_time_ratio(peer_seconds, seconds),
            format_loss_pair(model.best_loss_, losses.item()),
        )
    print(f"\nGeometric mean {geometric_mean(speedups):.1f}×, worst {min(speedups):.1f}×.")


def benchmark_certified_search():
    """Print the time of the certified and of the exhaustive search, on both grids."""
    print_header(
        "Certified against exhaustive search",
        *["data", "C", "certified", "exhaustive", "ratio", "same C and gamma"],
    )
    for title, X, y, folds in _iter_problems():
        for Cs in (PAPER_CS, WIDE_CS):
            (certified_seconds, certified), (exhaustive_seconds, exhaustive) = (
                measure_time(KernelLogisticRegressionCV(Cs, PAPER_GAMMAS, folds, search).fit, X, y)
                for search in ("certified", "exhaustive")
            )
            print_row(
                *[title, f"{Cs[0]:g} to {Cs[-1]:g}"],
                *map(format_seconds, (certified_seconds, exhaustive_seconds)),
                f"{certified_seconds / exhaustive_seconds:.2f}",
                format_same_choice(certified.C_, certified.gamma_, exhaustive),
            )
