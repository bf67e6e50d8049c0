"""Entry point of the CLI: parses arguments, dispatches commands and maps errors to exit codes.

Each command imports its implementation lazily, so `--help` loads no numerical library.
"""

import atexit
import gc
import io
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from klrbench import __version__
from klrbench.cli.options import (
    CandidatesOption,
    CategoricalOption,
    CentresOption,
    DecimalOption,
    DelimiterOption,
    DeviceOption,
    DuplicatesOption,
    EncodingOption,
    GroupOption,
    HeaderOption,
    IdOption,
    IgnoreOption,
    JobsOption,
    KeepOption,
    LabelOption,
    OutputDirectoryOption,
    OutputsOption,
    PresetOption,
    RuledOutOption,
    RunDirectoriesArgument,
    SchedulerOption,
    TransitionOption,
)
from klrbench.errors import InputError, RunError, configure_logging

# The exit code that Typer uses for KeyboardInterrupt.
INTERRUPTED_EXIT_CODE = 130


class ReproduceTarget(StrEnum):
    """Values of the argument of `klrbench reproduce`."""

    table1 = "table1"
    beyond_table1 = "beyond-table1"
    figure1 = "figure1"
    rates = "rates"
    complementary = "complementary"


class TableFormat(StrEnum):
    """Values of `klrbench table --format`."""

    md = "md"
    tex = "tex"
    csv = "csv"


class NoteLevel(StrEnum):
    """Values of `klrbench table --notes`."""

    none = "none"
    short = "short"
    full = "full"


app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)


def _show_version(is_requested: bool) -> None:
    """Print the version and exit if `--version` was given."""
    if is_requested:
        print(f"klrbench {__version__}")
        raise typer.Exit


def _complete_config_name(incomplete: str) -> list[str]:
    """Return the local and shipped config names that start with `incomplete`."""
    from klrbench.experiment.config import list_shipped_configs

    local_configs = sorted(str(path) for path in Path().glob("*.y*ml"))
    return [
        name for name in (*local_configs, *list_shipped_configs()) if name.startswith(incomplete)
    ]


@app.callback(
    epilog="""\b
Getting started:
  klrbench run digits_labelshift    run a shipped experiment (no download)
  klrbench init mine                write mine.yaml, a config for your own data
  klrbench COMMAND --help           show the options of a command"""
)
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Classification experiments with long-tailed, shifted or biased labels."""


@app.command()
def run(
    configs: Annotated[
        list[str],
        typer.Argument(
            metavar="CONFIG",
            help="Paths of YAML config files, or names of shipped configs.",
            autocompletion=_complete_config_name,
        ),
    ],
    output_directory: OutputDirectoryOption = Path("results"),
    jobs: JobsOption = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY.PATH=VALUE",
            help="Override a config key, as in --set model.C=[1,10]. May be repeated.",
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Print the pending fits with their estimated memory and time, and run nothing.",
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Ignore the cache and recompute all results.")
    ] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Recompute all results, and exit with code 1 if a score is outside its range "
            "in the config's 'expect' section.",
        ),
    ] = False,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Run experiments and print their result tables.

    `klrbench init` lists example configs. Completed fits are cached, so repeating an interrupted
    command resumes it.
    """
    from klrbench.cli import experiments
    from klrbench.cli.executors import open_executor

    with open_executor(jobs, scheduler, device) as executor:
        experiments.run_configs(
            configs,
            output_directory,
            executor,
            overrides or [],
            dry_run=dry_run,
            force=force,
            check=check,
        )


@app.command()
def reproduce(
    target: Annotated[
        ReproduceTarget, typer.Argument(help="Published table, figure or study to reproduce.")
    ],
    sources: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Number of randomly drawn source (training) samples.  "
            "[default: seeds.sources of each config]",
        ),
    ] = None,
    output_directory: OutputDirectoryOption = Path("results"),
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Reproduce a published result and compare the scores."""
    from klrbench.cli.executors import open_executor
    from klrbench.papers.reproduce import TARGETS, Reproducer

    with open_executor(jobs, scheduler, device) as executor:
        TARGETS[target](Reproducer(output_directory, sources, executor))


@app.command()
def table(
    run_directories: RunDirectoriesArgument,
    table_format: Annotated[
        TableFormat, typer.Option("--format", help="Output format: Markdown, LaTeX or CSV.")
    ] = TableFormat.md,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="Comma-separated metric names, such as accuracy, balanced_accuracy, "
            "calibration_error, set_size or fit_seconds.  "
            "[default: accuracy, cross_entropy and the config's own metrics]",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="[RUN:]METHOD",
            help="Reference method of the paired significance tests.  [default: baseline, or krr]",
        ),
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(
            metavar="KEYS",
            help="Comma-separated keys that index the table rows: run, dataset, scenario, model, "
            "method, metric, class or any config key.",
        ),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            metavar="KEYS",
            help="Comma-separated keys that index the table columns; see --rows. Two keys give "
            "grouped headers in LaTeX.",
        ),
    ] = None,
    precision: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Number of decimal places.  [default: 2 for percentages, else 4]"
        ),
    ] = None,
    notes: Annotated[
        NoteLevel,
        typer.Option(
            help="Notes printed with each table: none, a short caption with any warnings, or "
            "the full notes on the statistics and the models."
        ),
    ] = NoteLevel.short,
    ranks: Annotated[
        bool,
        typer.Option("--ranks", help="Compare the methods by their mean rank across datasets."),
    ] = False,
    figure: Annotated[
        Path | None,
        typer.Option(
            metavar="NAME",
            help="Write the rank diagram to NAME.pdf and NAME.png. Requires --ranks.",
        ),
    ] = None,
) -> None:
    """Print result tables of stored runs."""
    from klrbench.cli.table import TableOptions, print_ranks, print_tables

    if figure and not ranks:
        raise InputError(f"--figure {figure} requires --ranks")
    if ranks and (rows or columns):
        raise InputError("--rows and --columns cannot be combined with --ranks")
    options = TableOptions(table_format, metric, against, precision, notes)
    if ranks:
        print_ranks(run_directories, options, figure)
    else:
        print_tables(run_directories, options, rows, columns)


@app.command()
def report(
    run_directories: RunDirectoriesArgument,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE.html", help="Path of the HTML report.")
    ],
    figures: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Directory in which to also write the figures as PDF and PNG."
        ),
    ] = None,
) -> None:
    """Write a self-contained HTML report of stored runs."""
    from klrbench.cli.report import write_report

    write_report(run_directories, output_path, figures)


@app.command()
def fit(
    context: typer.Context,
    train: Annotated[Path, typer.Argument(metavar="TRAIN", help="Labelled training table.")],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="MODEL.klr", help="Path of the model file.")
    ],
    label: LabelOption = None,
    ignore: IgnoreOption = None,
    categorical: CategoricalOption = None,
    keep: KeepOption = None,
    group: GroupOption = None,
    id_column: IdOption = None,
    duplicates: DuplicatesOption = None,
    candidates: CandidatesOption = None,
    ruled_out: RuledOutOption = None,
    delimiter: DelimiterOption = None,
    transition: TransitionOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    preset: PresetOption = None,
    outputs: OutputsOption = None,
    centres: CentresOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Fit a model and save it for `predict`.

    The model file contains the training rows.
    """
    from klrbench.cli.fit import TrainingOptions, run_fit

    run_fit(train, TrainingOptions.from_parameters(context.params), output_path, device)


@app.command()
def predict(
    context: typer.Context,
    train: Annotated[
        Path,
        typer.Argument(
            metavar="TRAIN",
            help="Labelled training table, or a model file written by `klrbench fit`.",
        ),
    ],
    target: Annotated[
        Path, typer.Argument(metavar="TARGET", help="Table whose rows are classified.")
    ],
    output_path: Annotated[
        Path,
        typer.Option("--out", metavar="FILE", help="Path of the predictions: .csv or .parquet."),
    ],
    prior: Annotated[
        str | None,
        typer.Option(
            metavar="uniform|FILE",
            help="Known class prior of TARGET, used instead of an estimate: uniform, or a table "
            "with the columns class and share.",
        ),
    ] = None,
    adapt: Annotated[
        bool | None,
        typer.Option(
            help="Always, or never, adapt the probabilities to the class prior of TARGET.  "
            "[default: adapt if TARGET passes the checks of the label-shift assumption]"
        ),
    ] = None,
    shares: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the estimated class prior of TARGET, with confidence intervals, to FILE.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict",
            help="Exit with code 1, after writing the predictions, if TARGET has an invalid "
            "column or novel rows, or fails the label-shift test.",
        ),
    ] = False,
    coverage: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            help="Add the column prediction_set, which contains the true class in this fraction "
            "of the rows, such as 0.9.",
        ),
    ] = None,
    label: LabelOption = None,
    ignore: IgnoreOption = None,
    categorical: CategoricalOption = None,
    keep: KeepOption = None,
    group: GroupOption = None,
    id_column: IdOption = None,
    duplicates: DuplicatesOption = None,
    candidates: CandidatesOption = None,
    ruled_out: RuledOutOption = None,
    delimiter: DelimiterOption = None,
    transition: TransitionOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    preset: PresetOption = None,
    outputs: OutputsOption = None,
    centres: CentresOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Classify a table, using a labelled table or a model file."""
    from klrbench.cli.fit import TrainingOptions
    from klrbench.cli.predict import PredictOptions, run_predict

    training = TrainingOptions.from_parameters(context.params)
    run_predict(
        PredictOptions(
            train, target, output_path, training, prior, adapt, shares, strict, coverage, device
        )
    )


@app.command()
def fetch(
    datasets: Annotated[
        list[str], typer.Argument(metavar="DATASET", help="Dataset names or OpenML dataset IDs.")
    ],
) -> None:
    """Download datasets to the cache for offline use."""
    from klrbench.cli import experiments

    experiments.fetch_datasets(datasets)


@app.command()
def init(
    name: Annotated[
        str | None,
        typer.Argument(
            help="Name of a shipped config to copy. Any other name creates a config from the "
            "template.",
            autocompletion=_complete_config_name,
        ),
    ] = None,
) -> None:
    """Create the config NAME.yaml, or list the example configs."""
    from klrbench.cli import experiments

    experiments.init_config(name)


def main() -> None:
    """Run the CLI. Exit with code 2 for invalid input and 1 for a failure at run time."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows is not UTF-8 by default.
        sys.stdout.reconfigure(encoding="utf-8")
    configure_logging()
    # Handle a job scheduler's SIGTERM like Ctrl-C, so that the workers are shut down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports allocate many long-lived objects. Scanning them for garbage, during the run and at
    # exit, slows down short commands.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    configure_logging()
    try:
        app()
    except (InputError, RunError, OSError, MemoryError, FloatingPointError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as system_exit:
        if system_exit.code != INTERRUPTED_EXIT_CODE:
            raise
        sys.exit("Interrupted. Completed fits are cached; repeat the command to resume.")
