"""Experiments that a benchmark runs through the `klrbench` command."""

import sys
from pathlib import Path

RUN_COMMAND = [sys.executable, "-m", "klrbench", "run"]
# This directory persists between calls, so that cached results are reused.
OUTPUT_DIRECTORY = Path(__file__).parents[1] / "results" / "benchmarks"


def build_single_draw_command(config, output_directory, *overrides):
    """Return the command that runs one source draw of `config` on one worker."""
    settings = [f"--set={override}" for override in ("seeds.sources=1", *overrides)]
    return [*RUN_COMMAND, config, "--out", output_directory, "--jobs=1", *settings]
