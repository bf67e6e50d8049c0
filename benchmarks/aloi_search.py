"""The hyperparameter search on ALOI with 355 classes, on the CPU and on a GPU."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from experiment_runs import build_single_draw_command
from grid_search import PAPER_CS, PAPER_GAMMAS
from harness import SEED, measure_command_memory, measure_time
from input_data import make_folds, sample_standardized
from markdown_table import (
    format_loss_pair,
    format_same_choice,
    format_seconds,
    format_time_ratio,
    print_header,
    print_row,
)

from klrbench import KernelLogisticRegressionCV
from klrbench.compute.devices import Device, DeviceError

ROW_COUNT, CLASS_COUNT = 14_200, 355


def _measure_search(config):
    """Return the search seconds of one source draw of `config`, and the peak gigabytes."""
    with TemporaryDirectory() as directory:
        command = build_single_draw_command(config, directory, f"seeds.base={SEED}")
        peak_gigabytes = measure_command_memory(command)
        manifest = json.loads(Path(directory, config, "manifest.json").read_bytes())
    return manifest["timings"]["search_seconds"][0], peak_gigabytes


def _measure_kernel_product():
    """Return the seconds of one float32 product of the kernel matrix with the coefficients."""
    kernel = np.ones((ROW_COUNT, ROW_COUNT), np.float32)
    coef = np.ones((CLASS_COUNT, ROW_COUNT), np.float32)
    return min(measure_time(np.matmul, *pair)[0] for pair in [(coef, kernel), (kernel, coef.T)])


def benchmark_aloi_search():
    """Print the time of `klrbench run`'s search, also as a multiple of one kernel product."""
    print_header(
        f"Search and refit on ALOI: {CLASS_COUNT} classes, n = {ROW_COUNT}, the paper's grid",
        *["source", "search and refit", "one product", "in products", "peak memory"],
    )
    product_seconds = _measure_kernel_product()
    for title, config in [("balanced", "aloi_labelshift"), ("long-tailed", "aloi_longtail")]:
        seconds, peak_gigabytes = _measure_search(config)
        print_row(
            *[title, format_seconds(seconds), format_seconds(product_seconds)],
            *[f"{seconds / product_seconds:.0f}", f"{peak_gigabytes:.2f} GB"],
        )


def benchmark_gpu_search():
    """Print the time of each search on a GPU and on the same machine's CPU."""
    try:
        Device("cuda").check_available()
    except DeviceError as error:
        print(f"\nThe gpu benchmark is skipped: {error}")
        return
    print_header(
        f"ALOI, {CLASS_COUNT} classes, n = {ROW_COUNT}: search and refit",
        *["search", "GPU", "CPU", "same C and gamma", "accuracy", "cross-entropy, GPU / CPU"],
    )
    X, y = sample_standardized("aloi", ROW_COUNT, CLASS_COUNT, held_out_count=7100)
    (X, X_test), (y, y_test) = np.split(X, [ROW_COUNT]), np.split(y, [ROW_COUNT])
    folds = make_folds(X, y)
    searches = {
        "paper's grid": (PAPER_CS, PAPER_GAMMAS, folds),
        "adaptive": (None, None, folds, "adaptive"),
    }
    for title, arguments in searches.items():
        # Loading the CUDA libraries can exceed the time budget that `measure_time` has for warm-up.
        KernelLogisticRegressionCV(*arguments, device="cuda").fit(X, y)
        (gpu_seconds, gpu_model), (cpu_seconds, cpu_model) = (
            measure_time(KernelLogisticRegressionCV(*arguments, device=device).fit, X, y)
            for device in ("cuda", "cpu")
        )
        print_row(
            *[title, format_seconds(gpu_seconds), format_time_ratio(cpu_seconds, gpu_seconds)],
            format_same_choice(gpu_model.C_, gpu_model.gamma_, cpu_model),
            " / ".join(f"{model.score(X_test, y_test):.2%}" for model in (gpu_model, cpu_model)),
            format_loss_pair(gpu_model.best_loss_, cpu_model.best_loss_),
        )
