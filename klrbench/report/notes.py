"""The warnings and notes that accompany the tables of a set of runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from klrbench.errors import format_list
from klrbench.results.run import Run

# A sample is reported if more than this fraction of its rows are duplicates.
MAX_DUPLICATE_FRACTION = 0.1
DUPLICATES_PHRASE = "were sampled with replacement, because some classes have too few rows"
SAMPLE_NAMES = {"source": "source", "extra": "adaptation", "test": "test"}
SEARCH_DESCRIPTIONS = {
    "given": "trained elsewhere",
    "fixed": "fitted with the given hyperparameters",
    "adaptive": "chosen by an adaptive local search",
    "certified": "chosen by a certified search of the grid",
    "exhaustive": "chosen by an exhaustive search of the grid",
    "grid": "chosen by a search of the grid",
    "none": "fitted with fixed defaults, because too few classes have a second row to hold out",
}
METHOD_DESCRIPTIONS = {
    "ccp": "conditional class probability reweighting",
    "cpm": "class probability matching",
    "ccp_shrunk": "conditional class probability reweighting, with weights shrunk towards 1",
    "bayes": "reweighting by the posterior mean of the target prior",
    "em": "reweighting by the maximum likelihood prior, found by expectation-maximisation",
    "mapls": "maximum a posteriori label shift estimation",
    "bbse": "black-box shift estimation",
    "rlls": "regularised learning under label shift",
    "kdey": "prior estimation by kernel densities of the probabilities",
    "calibrated": "a temperature and class biases, fitted on the auxiliary rows",
    "linear_probe": "logistic regression on unit-length rows",
    "nearest_class_mean": "the nearest class mean of unit-length rows",
    "oracle": "reweighting by the true class ratios",
    "krr": "kernel ridge regression",
    "klr": "kernel logistic regression",
    "plknn": "partial-label k-nearest neighbours",
    "supervised": "training on the true labels",
}


def describe_methods(runs: Sequence[Run]) -> dict[str, str]:
    """Return a defining sentence per built-in method in `runs` that has no display name."""
    return {
        method: f"{method} is {METHOD_DESCRIPTIONS[method]}."
        for run in runs
        for method in run.methods
        if method in METHOD_DESCRIPTIONS
        and method in run.config["methods"]
        and run.get_display_name(method) == method
    }


def collect_run_warnings(runs: Sequence[Run], *, with_duplicates: bool = True) -> list[str]:
    """Return the problems that limit the validity of the results in `runs`."""

    def list_warnings(run: Run) -> list[str]:
        warnings = run.incomplete_reasons
        if run.unconverged_draw_count:
            warnings.append(
                f"A fit did not converge in {run.unconverged_draw_count} of {run.draw_counts[0]} "
                "source draws; see search.csv, and raise model.max_iter or lower model.C."
            )
        return warnings

    caveats = dict.fromkeys(run.caveat for run in runs if run.caveat)
    duplicates = _summarize_duplicates(runs) if with_duplicates else []
    return [*caveats, *_collect_labelled_notes(runs, list_warnings), *duplicates]


def collect_run_notes(runs: Sequence[Run], *, with_sampling: bool = True) -> list[str]:
    """Return notes on how the models were chosen and on what affects their scores.

    `with_sampling` adds each run's clipped probabilities and rows sampled with replacement.
    """

    def list_notes(run: Run) -> list[str]:
        # For a single run, `collect_run_warnings` already describes the duplicates in full.
        duplicates = _describe_duplicates(run) if len(runs) > 1 else []
        return [*run.notes, *_describe_clipping(run), *duplicates] if with_sampling else run.notes

    model_notes = dict.fromkeys(text for run in runs for text in _describe_models(run))
    return [*model_notes, *_describe_blend(runs), *_collect_labelled_notes(runs, list_notes)]


def _collect_labelled_notes(
    runs: Sequence[Run], list_notes: Callable[[Run], list[str]]
) -> list[str]:
    """Return the distinct notes of `runs`, prefixing run-specific ones with the run's label."""
    notes_by_run = [list_notes(run) for run in runs]
    labelled_notes = (
        text if all(text in notes for notes in notes_by_run) else f"{run.label}: {text}"
        for run, texts in zip(runs, notes_by_run, strict=True)
        for text in texts
    )
    return list(dict.fromkeys(labelled_notes))


def _describe_models(run: Run) -> list[str]:
    """Describe how each model was chosen, naming the methods if their descriptions differ."""
    methods_by_description: dict[tuple[str, str], list[str]] = {}
    for method in run.methods:
        searches = run.learners[run.learner_by_method[method]]["searches"]
        uses_calibration = method not in run.uncalibrated_methods
        texts = dict.fromkeys(_describe_search(search, uses_calibration) for search in searches)
        key = run.get_display_name(run.models[method]), "; or ".join(texts)
        methods_by_description.setdefault(key, []).append(run.get_display_name(method))
    notes = []
    for (model, description), methods in methods_by_description.items():
        scope = f", for {' and '.join(methods)}" if len(methods_by_description) > 1 else ""
        notes.append(f"Model {model}{scope}: {description}.")
    return notes


def _describe_search(search: dict[str, Any], uses_calibration: bool) -> str:
    text = SEARCH_DESCRIPTIONS.get(search["kind"], "chosen by a search")
    if search["on_part"] and search["kind"] != "fixed":
        text += " on a subsample of the rows"
    if search["calibrated"] and uses_calibration:
        text += ", with calibrated probabilities"
    return text


def _describe_blend(runs: Sequence[Run]) -> list[str]:
    """Describe the mean and the range of the trees' blend weight over the source draws."""
    parts = []
    for run in runs:
        if weights := [float(row["tree_weight"]) for row in run.repeats if row.get("tree_weight")]:
            text = f"{np.mean(weights):.2f} ({min(weights):g} to {max(weights):g})"
            parts.append(text if len(runs) == 1 else f"{text} in {run.label}")
    return [f"The mean weight of the trees in the blend is {format_list(parts)}."] if parts else []


def _describe_clipping(run: Run) -> list[str]:
    test_row_count = run.config["scenario"]["n_test"]
    fractions = {
        run.get_display_name(method): np.nanmean(scores) / test_row_count
        for (method, metric), scores in run.scores.items()
        if metric == "floored_test_rows"
    }
    parts = [f"{100 * value:.2g}% for {name}" for name, value in fractions.items() if value]
    text = (
        "On some test rows, the true class's probability was clipped at the minimum probability, "
        f"which raises the cross-entropy: {', '.join(parts)}."
    )
    return [text] if parts else []


def _compute_duplicate_fractions(run: Run) -> dict[str, float]:
    """Return each sample's mean duplicate fraction, if it exceeds `MAX_DUPLICATE_FRACTION`."""
    fractions = {
        name: float(np.mean([float(row[f"repeated_{key}_share"] or 0) for row in run.repeats]))
        for key, name in SAMPLE_NAMES.items()
    }
    return {name: value for name, value in fractions.items() if value > MAX_DUPLICATE_FRACTION}


def _describe_duplicates(run: Run) -> list[str]:
    fractions = _compute_duplicate_fractions(run)
    parts = [f"{fraction:.0%} of the {name} rows" for name, fraction in fractions.items()]
    return [f"{' and '.join(parts)} {DUPLICATES_PHRASE}."] if parts else []


def _summarize_duplicates(runs: Sequence[Run]) -> list[str]:
    """Return at most one sentence on the rows that `runs` sampled with replacement."""
    if len(runs) == 1:
        return _describe_duplicates(runs[0])
    maxima = [max(x.values()) for run in runs if (x := _compute_duplicate_fractions(run))]
    if not maxima:
        return []
    scope = f"In {len(maxima)} of {len(runs)} settings"
    return [f"{scope}, up to {max(maxima):.0%} of a sample's rows {DUPLICATES_PHRASE}."]
