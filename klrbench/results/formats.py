"""The format versions of a run directory, and the upgrade of older manifests."""

from typing import Any

FORMAT_VERSION = 4


def migrate_sweep_point(point: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the manifest entry of one sweep point, converted from `version` to the latest one."""
    if version < 3:
        point = point | _derive_methods_and_learners(point["config"])
    if version < 4:
        point = point | _derive_external_model_records(point)
    return point


def _derive_methods_and_learners(config: dict[str, Any]) -> dict[str, Any]:
    """Derive the `reference`, `methods` and `learners` entries missing in versions 1 and 2.

    Those versions had a fixed set of methods, a single `model` block and no search record.
    """
    model, is_complementary = config["model"], config["scenario"]["kind"] == "complementary"
    names = [method if isinstance(method, str) else method["name"] for method in config["methods"]]
    learner_by_method = {name: name if is_complementary else "supervised" for name in names}
    title = str(model.get("estimator") or model["preset"]).replace(":", ".").split(".")[-1]

    def derive_search_record(learner: str) -> dict[str, Any]:
        kind = model["search"]
        if model.get("estimator") or (kind == "certified" and learner != "supervised"):
            kind = "exhaustive"
        elif model.get("centres") and kind != "adaptive":
            # An approximate fit may have searched the grid on a subsample.
            kind = "grid"
        is_calibrated = bool(model.get("calibrate")) and learner != "krr"
        return {"kind": kind, "on_part": False, "calibrated": is_calibrated}

    return {
        "reference": "krr" if is_complementary else "baseline",
        "methods": {
            name: {"learner": learner, "is_oracle": name in ("oracle", "supervised")}
            for name, learner in learner_by_method.items()
        },
        "learners": {
            learner: {"title": title, "searches": [derive_search_record(learner)]}
            for learner in learner_by_method.values()
        },
    }


def _derive_external_model_records(point: dict[str, Any]) -> dict[str, Any]:
    """Derive `uses_calibration` and the search kind "fixed", missing in versions 1 to 3."""
    config = point["config"]
    user_methods = {spec["name"]: spec for spec in config["methods"] if isinstance(spec, dict)}
    methods, learners = {}, dict(point["learners"])
    for name, record in point["methods"].items():
        spec = user_methods.get(name, {"weights": name})
        model = spec.get("model") or config["model"]
        is_external = model.get("estimator") or model.get("outputs")
        is_unweighted = not spec.get("function") and spec.get("weights") in (None, "baseline")
        methods[name] = record | {"uses_calibration": not (is_external and is_unweighted)}
        grid = model.get("grid") or {}
        if model.get("estimator") and all(len(values) == 1 for values in grid.values()):
            learner = learners[record["learner"]]
            searches = [search | {"kind": "fixed"} for search in learner["searches"]]
            learners[record["learner"]] = learner | {"searches": searches}
    return {"methods": methods, "learners": learners}
