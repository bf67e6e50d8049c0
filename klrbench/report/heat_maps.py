"""Heat maps of a run's hyperparameter trials over C and gamma, pooled over the source draws."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from klrbench.results.run import CsvRows, Run

SHADE_COUNT = 6
# A trial whose loss is this multiple of its draw's best loss gets the lightest shade.
MAX_LOSS_RATIO = 3.0

type AxisValue = float | str
# The loss of the chosen trial, by (source draw, learner).
type BestLosses = dict[tuple[str, str | None], float]


@dataclass(frozen=True)
class HeatMapCell:
    """One hyperparameter setting. `shade` is None if it was skipped in every draw."""

    text: str
    shade: int | None
    chosen_count: int
    is_edge: bool
    tooltip: str


@dataclass(frozen=True)
class HeatMap:
    """A grid of cells by row label. `axis_label` names the rows and the columns."""

    title: str
    axis_label: str
    columns: list[str]
    rows: dict[str, list[HeatMapCell]]

    @property
    def edge_choice_count(self) -> int:
        """The number of source draws that chose a setting on the edge of the grid."""
        return sum(cell.chosen_count for row in self.rows.values() for cell in row if cell.is_edge)


def build_heat_maps(run: Run, trials: CsvRows) -> list[HeatMap]:
    """Return a heat map per learner, kernel and feature transform selected in any draw.

    `trials` are the run's rows of `search.csv`.
    """
    trials_by_title, best_losses = defaultdict(list), {}
    for trial in trials:
        parts = [trial.get("learner") if len(run.learners) > 1 else None, trial.get("kernel")]
        if trial.get("warp") not in (None, "", "none"):
            parts.append(f"warp {trial['warp']}")
        if trial.get("whiten") == "True":
            parts.append("whitened")
        trials_by_title[", ".join(filter(None, parts)) or run.models[run.methods[0]]].append(trial)
        if trial["chosen"] == "True" and trial["loss"]:
            best_losses[trial["source"], trial.get("learner")] = float(trial["loss"])
    return [
        _build_heat_map(title, group, best_losses)
        for title, group in trials_by_title.items()
        if any(trial["chosen"] == "True" for trial in group)
    ]


def _get_coordinates(trial: dict[str, str]) -> tuple[AxisValue, AxisValue]:
    if trial.get("parameters"):
        return trial["parameters"], "loss"
    row_value = float(trial.get("ridge") or trial["C"])
    return row_value, float(trial["gamma"]) if trial.get("gamma") else "loss"


def _format_axis_value(value: AxisValue) -> str:
    return value if isinstance(value, str) else f"{float(f'{value:.3g}'):g}"


def _build_heat_map(title: str, trials: CsvRows, best_losses: BestLosses) -> HeatMap:
    trials_by_coordinates = defaultdict(list)
    for trial in trials:
        trials_by_coordinates[_get_coordinates(trial)].append(trial)
    rows, columns = (sorted(set(axis)) for axis in zip(*trials_by_coordinates, strict=True))

    def build_cell(row: AxisValue, column: AxisValue) -> HeatMapCell:
        is_edge = any(
            isinstance(value, float) and len(axis) > 1 and value in (axis[0], axis[-1])
            for value, axis in ((row, rows), (column, columns))
        )
        return _build_cell(trials_by_coordinates.get((row, column), []), best_losses, is_edge)

    axis_label = "ridge \\ gamma" if trials[0].get("ridge") else "C \\ gamma"
    return HeatMap(
        title,
        "parameters" if trials[0].get("parameters") else axis_label,
        [_format_axis_value(column) for column in columns],
        {_format_axis_value(row): [build_cell(row, column) for column in columns] for row in rows},
    )


def _build_cell(trials: CsvRows, best_losses: BestLosses, is_edge: bool) -> HeatMapCell:
    """Summarise the `trials` of one setting in all source draws."""
    solved = [t for t in trials if t["loss"] and (t["source"], t.get("learner")) in best_losses]
    if not solved:
        status = trials[0]["status"] if trials else "not tried"
        return HeatMapCell("×" if trials else "·", None, 0, False, status)
    losses = np.array([float(trial["loss"]) for trial in solved])
    draw_minima = np.array([best_losses[trial["source"], trial.get("learner")] for trial in solved])
    ratio = float(np.mean((losses + 1e-9) / (draw_minima + 1e-9)))
    intensity = 1 - np.sqrt(np.clip(np.log(ratio) / np.log(MAX_LOSS_RATIO), 0, 1))
    chosen_count = sum(trial["chosen"] == "True" for trial in solved)
    tooltip = (
        f"solved in {len(solved)} draws, chosen in {chosen_count}; {ratio:.2f} times the best loss"
    )
    shade = round(intensity * (SHADE_COUNT - 1))
    return HeatMapCell(f"{losses.mean():.3f}", shade, chosen_count, is_edge, tooltip)
