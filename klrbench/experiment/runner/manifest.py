"""The content of a run's `manifest.json`."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from klrbench import __version__
from klrbench.experiment.methods import Method
from klrbench.experiment.runner.keys import hash_scoring_code
from klrbench.experiment.runner.plan import PointPlan, RunPlan
from klrbench.experiment.runner.records import DrawResults, RunResults
from klrbench.results.writing import Row

RECORDED_PACKAGES = ("numpy", "scipy", "scikit-learn", "lightgbm", "joblib")


def _list_search_variants(learner_name: str, draws: Sequence[DrawResults]) -> list[Row]:
    """Return each distinct kind of hyperparameter search that the learner ran in `draws`."""
    variants = set()
    for search in (draw[learner_name]["search"] for draw in draws):
        is_fixed = len(search["cells"]) <= 1 and search["kind"] not in ("given", "none")
        kind = "fixed" if is_fixed else search["kind"]
        variants.add((kind, search["on_part"], search["calibrated"]))
    fields = ("kind", "on_part", "calibrated")
    return [dict(zip(fields, values, strict=True)) for values in sorted(variants)]


def _describe_method(method: Method, draw: DrawResults) -> Row:
    learner_name = method.learner_factory.name
    has_own_rule = draw[learner_name]["has_own_decision_rule"]
    return {
        "learner": learner_name,
        "is_oracle": method.is_oracle,
        "uses_calibration": not (method.uses_uncalibrated_predictions and has_own_rule),
    }


def _describe_point(point: PointPlan, draws: Sequence[DrawResults]) -> Row:
    dataset, experiment = point.dataset, point.experiment
    return {
        "config": experiment.model_dump(mode="json"),
        "data": {
            "title": dataset.title,
            "origin": dataset.origin,
            "checksum": dataset.checksum,
            "shape": dict(zip(("rows", "features", "classes"), dataset.shape, strict=True)),
            "rows_left_out": dataset.excluded_row_count,
            "caveat": dataset.caveat,
        },
        "notes": point.warnings + experiment.scenario.list_notes(dataset, experiment.seeds.base),
        "reference": experiment.scenario.default_methods[0],
        "methods": {
            method.name: _describe_method(method, draws[0])
            for method in experiment.resolved_methods
        },
        "learners": {
            name: {
                "title": learner.title,
                "searches": _list_search_variants(name, draws),
                "min_probability": learner.tasks[0].min_probability,
            }
            for name, learner in point.learners.items()
        },
    }


def build_manifest(
    plan: RunPlan,
    results: RunResults,
    method_errors: dict[str, str],
    hardware: Row,
    search_count: int,
    seconds: float,
) -> Row:
    """Return the manifest of a run that took `seconds` and fitted `search_count` models.

    `method_errors` has the error message of each method that failed.
    """
    descriptions = [
        _describe_point(point, [results[index, n] for n in range(point.experiment.seeds.sources)])
        for index, point in enumerate(plan.points)
    ]
    task_results = [draw[name] for _, draw in sorted(results.items()) for name in sorted(draw)]
    return {
        "name": plan.name,
        **descriptions[0],
        "points": [
            {"values": point.values} | description
            for point, description in zip(plan.points, descriptions, strict=True)
            if point.values
        ],
        "failed_methods": method_errors,
        "versions": {
            "klrbench": __version__,
            "numerical_code": hash_scoring_code(),
            "python": platform.python_version(),
            **{name: version(name) for name in RECORDED_PACKAGES},
        },
        "hardware": hardware
        | {"workers": plan.resources.workers, "threads": plan.resources.threads},
        "timings": {
            "written": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(seconds, 2),
            "searches_run": search_count,
            "search_seconds": [round(result["fit_seconds"], 3) for result in task_results],
        },
    }
