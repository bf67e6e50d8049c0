"""Type annotations of the command-line options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Preset(StrEnum):
    """Values of `--preset`."""

    blend = "blend"
    tuned = "tuned"


class OutputKind(StrEnum):
    """Values of `--outputs`."""

    logits = "logits"
    probabilities = "probabilities"


class DuplicatePolicy(StrEnum):
    """Values of `--duplicates`."""

    auto = "auto"
    keep = "keep"
    drop = "drop"


def _make_column_option(help_text: str, *option_names: str) -> typer.models.OptionInfo:
    """Return an option whose value is a column name."""
    return typer.Option(*option_names, metavar="COLUMN", help=help_text)


# Execution

OutputDirectoryOption = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="Directory for the results and the cache.")
]
JobsOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Number of worker processes.  [default: chosen from the CPU cores and memory]",
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Address of a Dask scheduler to run on, such as tcp://HOST:8786."
    ),
]
DeviceOption = Annotated[
    str,
    typer.Option(
        metavar="cpu|cuda",
        help="Compute device for the kernel models. cuda:N selects the GPU with index N.",
        autocompletion=lambda: ["cpu", "cuda"],
    ),
]

# Stored runs

RunDirectoriesArgument = Annotated[
    list[Path],
    typer.Argument(metavar="RUN_DIR", help="Run directories written by `klrbench run`."),
]

# Input tables

LabelOption = Annotated[
    str | None, _make_column_option("Column that contains the class labels.  [default: class]")
]
IgnoreOption = Annotated[
    list[str] | None, _make_column_option("Column to exclude from the features. May be repeated.")
]
CategoricalOption = Annotated[
    list[str] | None,
    _make_column_option("Numeric column to read as categorical. May be repeated."),
]
KeepOption = Annotated[
    list[str] | None,
    _make_column_option(
        "Feature column that is never dropped, even if it is detected as a row number or a date, "
        "or is invalid in the target. May be repeated."
    ),
]
GroupOption = Annotated[
    str | None,
    _make_column_option(
        "Column that identifies groups of dependent rows, such as a patient or a site. "
        "Cross-validation keeps each group in one fold."
    ),
]
IdOption = Annotated[
    str | None,
    _make_column_option(
        "Identifier column. It is copied to the output and not used as a feature.", "--id"
    ),
]
DuplicatesOption = Annotated[
    DuplicatePolicy | None,
    typer.Option(
        help="Handling of identical training rows: keep uses all of them, drop uses one of each, "
        "and auto drops them only if their counts show that the table was oversampled or "
        "appended twice.  [default: auto]"
    ),
]
RuledOutOption = Annotated[
    str | None,
    _make_column_option(
        "Column of complementary labels: each value lists classes that the row does not belong to."
    ),
]
CandidatesOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="Complementary labels as a matrix with one column per class: 1 if the class is a "
        "candidate for the row, 0 if it is ruled out.",
    ),
]
TransitionOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="Transition matrix of biased complementary labels: one row per true class, with the "
        "probability that each class is the one ruled out. 'estimate' estimates it using "
        "the rows that have exactly one candidate, and 'uniform' skips the test for bias.",
    ),
]
DecimalOption = Annotated[
    str | None,
    typer.Option(metavar=".|,", help="Decimal separator of numbers in text files.  [default: .]"),
]
DelimiterOption = Annotated[
    str | None,
    typer.Option(
        metavar="CHARACTER",
        help="Column delimiter of text files: one character, or 'tab'.  [default: detected]",
    ),
]
EncodingOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Character encoding of text files.  [default: utf-8]"),
]
HeaderOption = Annotated[
    bool | None,
    typer.Option(
        help="Whether the first line contains the column names. With --no-header, the columns "
        "are numbered from 1."
    ),
]

# Models

PresetOption = Annotated[
    Preset | None,
    typer.Option(
        help="Model to fit: tuned is kernel logistic regression with a hyperparameter search, and "
        "blend combines it with gradient-boosted trees.  [default: blend]"
    ),
]
OutputsOption = Annotated[
    OutputKind | None,
    typer.Option(
        help="Read the columns as the logits or probabilities of a pre-trained model, one per "
        "class, instead of fitting a model."
    ),
]
CentresOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Number of Nyström centres for an approximate fit.  "
        "[default: an exact fit, unless the table is too large]",
    ),
]
