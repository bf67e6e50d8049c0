"""The memory estimate of `klrbench run --dry-run` against the measured peak."""

import re
import subprocess
from tempfile import TemporaryDirectory

from experiment_runs import build_single_draw_command
from harness import measure_command_memory
from markdown_table import print_header, print_row

TUNED_PRESET, SMALL_SOURCE = "model={preset: tuned}", "scenario.n_source=3000"
# Each entry is a config's name, followed by its overrides.
EXPERIMENTS = [
    ("gas_sensor_labelshift",),
    ("gas_sensor_labelshift", TUNED_PRESET),
    ("satimage_longtail", SMALL_SOURCE),
    ("aloi_labelshift", SMALL_SOURCE),
    ("aloi_labelshift",),
]


def benchmark_memory_estimate():
    """Print the estimated and the measured peak memory of each of `EXPERIMENTS`."""
    print_header("Peak memory of one worker", "config", "n", "--dry-run", "measured", "ratio")
    for config, *overrides in EXPERIMENTS:
        with TemporaryDirectory() as directory:
            command = build_single_draw_command(config, directory, *overrides)
            plan = subprocess.run([*command, "--dry-run"], capture_output=True, text=True).stdout
            estimate = float(re.search(r"about (\S+) GB", plan)[1])
            peak = measure_command_memory(command)
        print_row(
            f"`{config}`" + (", tuned" if TUNED_PRESET in overrides else ""),
            re.search(r"n_source (\d+)", plan)[1],
            *[f"{estimate:.2f} GB", f"{peak:.2f} GB", f"{peak / estimate:.2f}"],
        )
