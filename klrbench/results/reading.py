"""Reading a run directory of any format version."""

import csv
import gzip
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from klrbench.errors import InputError, format_list
from klrbench.io.spreadsheet import is_formula
from klrbench.results.formats import FORMAT_VERSION, migrate_sweep_point
from klrbench.results.row_scores import RowScores, read_row_scores
from klrbench.results.run import CsvRows, Run, flatten_config, format_value, list_config_metrics

logger = logging.getLogger(__name__)

REPLACED_RUN_NAME = re.compile(r".+\.replaced-\d{8}T\d+")


def select_run_directories(paths: Iterable[Path]) -> list[Path]:
    """Filter `paths`, such as the expansion of `results/*`, to the current run directories.

    Files and `NAME.replaced-TIME` directories are excluded, unless no other path remains.
    """
    unique_paths = list(dict.fromkeys(paths))
    directories = [path for path in unique_paths if not path.is_file()] or unique_paths
    current = [path for path in directories if not REPLACED_RUN_NAME.fullmatch(path.name)]
    if current and (skipped := [path.name for path in directories if path not in current]):
        logger.info(f"Skipping the replaced runs {format_list(skipped)}")
    return current or directories


def unescape_text(text: str) -> str:
    """Remove from `text` the apostrophe prefix that escapes spreadsheet formulas in CSV output."""
    return text[1:] if text.startswith("'") and is_formula(text[1:]) else text


def find_csv_file(path: Path) -> Path:
    """Return `path`, or `path` with the suffix .gz appended if only that file exists."""
    compressed_path = path.with_name(f"{path.name}.gz")
    return compressed_path if compressed_path.exists() and not path.exists() else path


def read_rows(path: Path) -> dict[int, CsvRows]:
    """Return the rows of a CSV file by sweep point index, skipping truncated lines."""
    rows_by_point, path = defaultdict(list), find_csv_file(path)
    open_file: Any = partial(gzip.open, path) if path.suffix == ".gz" else path.open
    with open_file("rt", encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            if None not in row.values():
                for column in row.keys() & {"method", "class"}:
                    row[column] = unescape_text(row[column])
                rows_by_point[int(row.get("point", 0))].append(row)
    return rows_by_point


def read_runs(directory: Path, *, allow_partial: bool = False) -> list[Run]:
    """Return one `Run` per sweep point stored in `directory`.

    A missing repeat raises `InputError`, since tables would report an incorrect repeat count.
    With `allow_partial`, the source draw of that repeat is dropped instead.
    """
    try:
        manifest = json.loads((directory / "manifest.json").read_bytes())
        if (version := manifest["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{directory} has format version {version}, but this klrbench reads versions up "
                f"to {FORMAT_VERSION}; upgrade klrbench"
            )
        repeats, row_scores = read_rows(directory / "repeats.csv"), read_row_scores(directory)
        timings_path = find_csv_file(directory / "timings.csv")
        timings = read_rows(timings_path) if timings_path.exists() else {}
        runs = [
            _build_run(directory, manifest, i, repeats[i], timings.get(i, []), row_scores[i])
            for i in range(len(manifest.get("points") or [manifest]))
        ]
        complete_runs = [run for run in runs if run.draw_counts[0]]
        for run in runs:
            missing_count = run.config["seeds"]["sources"] - run.draw_counts[0]
            if missing_count and not (allow_partial and complete_runs):
                raise ValueError(f"repeats.csv has missing repeats in {missing_count} source draws")
        return [_set_model_variant(run, runs) for run in complete_runs]
    except OSError as error:
        raise InputError(f"{directory} is not a run directory: {error}") from error
    except (ValueError, LookupError, TypeError, EOFError, csv.Error) as error:
        raise InputError(f"run directory {directory} is corrupted: {error!r}") from error


def _index_by_repeat(rows: CsvRows) -> dict[tuple[str, int, int], dict[str, str]]:
    return {(row["method"], int(row["source"]), int(row["target"])): row for row in rows}


def _build_run(
    directory: Path,
    manifest: dict[str, Any],
    point_index: int,
    repeats: CsvRows,
    timings: CsvRows,
    row_scores: RowScores,
) -> Run:
    point = (manifest.get("points") or [manifest])[point_index]
    point = migrate_sweep_point(point, manifest["format_version"])
    config, data, records = point["config"], point["data"], point["methods"]
    methods = [name for name in records if name not in manifest.get("failed_methods", {})]
    repeat_by_key, timing_by_key = _index_by_repeat(repeats), _index_by_repeat(timings)
    stored_names = {name: unescape_text(name) for name in methods}
    targets = range(config["seeds"]["targets"])
    sources = [
        source
        for source in range(config["seeds"]["sources"])
        if all(key in repeat_by_key for key in product(stored_names.values(), [source], targets))
    ]
    scores = {}
    for method in methods:
        keys = product([stored_names[method]], sources, targets)
        rows = [repeat_by_key[key] | timing_by_key.get(key, {}) for key in keys]
        for metric in list_config_metrics(config):
            if any(texts := [row.get(metric) for row in rows]):
                values = [float(text or "nan") for text in texts]
                scores[method, metric] = np.reshape(values, (len(sources), len(targets)))
    return Run(
        name=manifest["name"],
        directory=directory,
        point_index=point_index,
        sweep_values=point.get("values", {}),
        config=config,
        manifest=manifest,
        title=data["title"],
        checksum=data["checksum"],
        shape=tuple(data["shape"][key] for key in ("rows", "features", "classes")),
        caveat=data["caveat"],
        notes=point.get("notes", []),
        methods=methods,
        reference=point["reference"],
        oracles=[name for name in methods if records[name]["is_oracle"]],
        uncalibrated_methods=[
            name for name in methods if not records[name].get("uses_calibration", True)
        ],
        learner_by_method={name: record["learner"] for name, record in records.items()},
        learners=point["learners"],
        draw_counts=(len(sources), len(targets)),
        repeats=[row for row in repeats if int(row["source"]) in sources],
        scores=scores,
        row_scores=row_scores,
    )


def _set_model_variant(run: Run, sweep: list[Run]) -> Run:
    """Set `model_variant` if `sweep` varies the whole `model` block."""
    if not isinstance(run.sweep_values.get("model"), dict):
        return run
    same_title_settings = [
        flatten_config(other.sweep_values["model"] or {})
        for other in sweep
        if other.model_title == run.model_title
    ]
    differences = [
        f"{path.split('.')[-1]} = {format_value(value)}"
        for path, value in flatten_config(run.sweep_values["model"]).items()
        if not isinstance(value, dict)
        and any(settings.get(path) != value for settings in same_title_settings)
    ]
    return replace(run, model_variant=", ".join(differences))
