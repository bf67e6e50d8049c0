"""Access to stored runs as pandas data frames, tables and figures."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from klrbench.errors import InputError
from klrbench.papers.summaries import read_runs_with_published_values
from klrbench.report.charts import AnyChart, assign_method_colors
from klrbench.report.curves import build_interval_chart, build_sweep_charts, find_numeric_key
from klrbench.report.diagnostics import build_diagnostic_charts, select_diagnostic_runs
from klrbench.report.render import NOTE_LEVELS, collect_records, render_tables
from klrbench.report.tables import build_combined_table, build_summary_tables, select_metrics
from klrbench.results.reading import (
    find_csv_file,
    read_rows,
    select_run_directories,
    unescape_text,
)
from klrbench.results.run import Run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# One name, several names separated by commas, or a sequence of names.
type Names = str | Sequence[str] | None


def load_results(*directories: str | os.PathLike[str]) -> "Results":
    """Load one or more run directories, of any format version.

    It requires neither datasets nor the cache. Files and `NAME.replaced-TIME` directories, which
    a glob such as `results/*` also matches, are skipped if other directories are given.

    Parameters
    ----------
    *directories : str or path
        Directories written by `klrbench run` or `run_experiment`, such as "results/mine".

    Returns
    -------
    Results

    Examples
    --------
    >>> import tempfile
    >>> import klrbench
    >>> config = {
    ...     "dataset": "digits",
    ...     "scenario": {"kind": "long_tail", "n_source": 200, "n_test": 100},
    ...     "model": {"C": 10, "gamma": 0.01},
    ...     "seeds": {"sources": 2, "targets": 1},
    ... }
    >>> with tempfile.TemporaryDirectory() as output_directory:
    ...     run = klrbench.run_experiment(config, output_directory=output_directory, n_jobs=1)
    ...     results = klrbench.load_results(*run.directories)
    ...     results.repeats["method"].tolist()
    ['baseline', 'ccp', 'baseline', 'ccp']
    """
    if not directories:
        raise InputError("load_results requires at least one run directory, got none")
    return Results(load_runs(map(Path, directories)))


def load_runs(paths: Iterable[Path]) -> list[Run]:
    """Return the runs in the run directories among `paths`, with any published values."""
    directories = select_run_directories(paths)
    return [run for path in directories for run in read_runs_with_published_values(path)]


def split_names(names: Names) -> list[str]:
    """Return `names` as a list; a string is split at commas and spaces."""
    return names.replace(",", " ").split() if isinstance(names, str) else list(names or ())


class Results:
    """The results of one or more runs, as returned by `load_results` and `run_experiment`.

    It prints, and displays in a notebook, as a table of the main metrics. Each frame is read from
    its file on first use. With several directories, the frames start with a `run` column.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        # The paths are resolved, since the working directory may change before a file is read.
        self._runs = [replace(run, directory=run.directory.resolve()) for run in runs]
        self._stat_by_directory = {run.directory: run.directory.stat() for run in self._runs}

    @property
    def directories(self) -> list[Path]:
        """The absolute path of each run directory, even if a later run has renamed it."""
        return [_find_renamed_directory(*item) for item in self._stat_by_directory.items()]

    @property
    def _runs_by_directory(self) -> dict[Path, list[Run]]:
        return {
            current: [replace(r, directory=current) for r in self._runs if r.directory == original]
            for original, current in zip(self._stat_by_directory, self.directories, strict=True)
        }

    @cached_property
    def repeats(self) -> "pd.DataFrame":
        """`repeats.csv`: every metric for each source draw, target draw and method."""
        return self._read_frames("repeats.csv", _read_csv)

    @cached_property
    def classes(self) -> "pd.DataFrame":
        """`classes.csv` for each source draw, method and class, with an added `accuracy` column."""
        frame = self._read_frames("classes.csv", _read_csv)
        if "test_rows" in frame:
            frame["accuracy"] = frame["correct_rows"] / frame["test_rows"]
        return frame

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """`predictions.parquet`: each method's prediction and probabilities for each test row."""
        import pandas as pd

        hint = "; run the config with save_predictions: true"
        return self._read_frames("predictions.parquet", pd.read_parquet, hint)

    @cached_property
    def timings(self) -> "pd.DataFrame":
        """`timings.csv`: `fit_seconds` and `predict_seconds` for each repeat and method."""
        hint = "; runs of format versions 1 to 3 have no timings"
        return self._read_frames("timings.csv", _read_csv, hint)

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """The mean, standard deviation, gain and p-value of each main metric and method.

        The columns are those of `summary.csv`, so accuracy is in percent.
        """
        import pandas as pd

        columns, rows = collect_records(build_summary_tables(self._runs))
        return pd.DataFrame(rows, columns=columns)

    def to_latex(
        self,
        metrics: Names = None,
        *,
        rows: Names = None,
        columns: Names = None,
        against: str | None = None,
        precision: int | None = None,
        notes: str = "short",
    ) -> str:
        """Return the tables of `klrbench table --format tex`.

        Parameters
        ----------
        metrics : str or list of str, optional
            By default, accuracy, cross-entropy and the config's own metrics.
        rows, columns : str or list of str, optional
            The keys to pivot by: "run", "dataset", "scenario", "model", "method", "metric",
            "class" or a config key. By default, there is one row per run and method.
        against : str, optional
            The reference method, as METHOD or RUN:METHOD.
        precision : int, optional
            The number of decimal places. By default, 2 for percentages and 4 otherwise.
        notes : {"none", "short", "full"}, default="short"
            The level of detail of each table's caption and notes.
        """
        return self._render_tables("tex", metrics, rows, columns, against, precision, notes)

    def to_markdown(
        self,
        metrics: Names = None,
        *,
        rows: Names = None,
        columns: Names = None,
        against: str | None = None,
        precision: int | None = None,
        notes: str = "short",
    ) -> str:
        """Return the tables of `klrbench table --format md`; see `to_latex` for the parameters."""
        return self._render_tables("md", metrics, rows, columns, against, precision, notes)

    def plot(self, metrics: Names = None) -> "Figure":
        """Return a Matplotlib figure of the means of `metrics`, with 95% intervals.

        A sweep over a numeric key is drawn as curves, and any other run as one interval per
        method. `metrics` defaults to the first main metric, which is accuracy if labels are known.
        """
        from klrbench.report.plots import draw_figure

        names, colors = split_names(metrics), assign_method_colors(self._runs)
        groups = self._runs_by_directory.values()
        sweeps = [runs for runs in groups if find_numeric_key(runs)]
        other_runs = [run for runs in groups if not find_numeric_key(runs) for run in runs]
        charts: list[AnyChart] = []
        for metric in select_metrics(self._runs, names)[: len(names) or 1]:
            candidates = [c for runs in sweeps for c in build_sweep_charts(runs, metric, colors)]
            charts += [chart for chart in candidates if chart.series]
            if other_runs and (chart := build_interval_chart(other_runs, metric, colors)).series:
                charts.append(chart)
        return draw_figure(charts)

    def plot_diagnostics(self) -> "Figure":
        """Return a figure of reliability, accuracy by class frequency and estimated priors."""
        from klrbench.report.plots import draw_figure

        colors, charts = assign_method_colors(self._runs), []
        for directory, runs in self._runs_by_directory.items():
            bins, classes = (read_rows(directory / f"{x}.csv") for x in ("calibration", "classes"))
            for run in select_diagnostic_runs(runs):
                index = run.point_index
                charts += build_diagnostic_charts(run, bins[index], classes[index], colors)
        if not charts:
            raise InputError(
                "plot_diagnostics requires test rows with true labels, but "
                f"{', '.join(map(str, self.directories))} has too few"
            )
        return draw_figure(charts)

    def __repr__(self) -> str:
        return render_tables([build_combined_table(self._runs)], "terminal", "short")

    def _repr_html_(self) -> str:
        return render_tables([build_combined_table(self._runs)], "html", "short")

    def _render_tables(
        self,
        output_format: str,
        metrics: Names,
        rows: Names,
        columns: Names,
        against: str | None,
        precision: int | None,
        notes: str,
    ) -> str:
        if notes not in NOTE_LEVELS:
            raise InputError(f"notes must be one of {', '.join(NOTE_LEVELS)}, got {notes!r}")
        layout = split_names(rows), split_names(columns)
        runs = [run for group in self._runs_by_directory.values() for run in group]
        tables = build_summary_tables(runs, split_names(metrics), against, *layout, precision)
        return render_tables(tables, output_format, notes)

    def _read_frames(
        self, file_name: str, read_frame: Callable[[Path], "pd.DataFrame"], hint: str = ""
    ) -> "pd.DataFrame":
        """Read `file_name` in each directory and concatenate. `hint` explains a missing file."""
        import pandas as pd

        frames = []
        for directory, runs in self._runs_by_directory.items():
            if not (path := find_csv_file(directory / file_name)).exists():
                raise InputError(f"{directory} does not contain the file {file_name}{hint}")
            frames.append(frame := read_frame(path))
            if len(self.directories) > 1:
                frame.insert(0, "run", runs[0].name)
        return pd.concat(frames, ignore_index=True)


def _find_renamed_directory(directory: Path, stat: os.stat_result) -> Path:
    """Return the path of the directory that had `stat`, which a later run may have renamed."""
    for path in (directory, *directory.parent.glob("*.replaced-*")):
        if path.exists() and os.path.samestat(path.stat(), stat):
            return path
    raise InputError(f"run directory {directory} was moved or deleted after it was loaded")


def _read_csv(path: Path) -> "pd.DataFrame":
    """Read a CSV file of a run, parsing names such as "007" and "NA" as strings."""
    import pandas as pd

    converters = dict.fromkeys(("method", "class"), unescape_text)
    return pd.read_csv(
        path,
        converters=converters,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
