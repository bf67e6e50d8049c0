"""The `predict` command: check an unlabelled file, adapt to it, and write its predictions."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from klrbench.cli import fit
from klrbench.cli.table_files import check_output_paths, write_table
from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.devices import Device
from klrbench.compute.progress import DISPLAY_DELAY_SECONDS, create_progress_bar
from klrbench.compute.threads import split_into_blocks
from klrbench.data.dataset import DatasetSettings
from klrbench.data.inference.categories import encode_categories
from klrbench.data.labelled_table import make_dialect
from klrbench.data.prior import read_prior
from klrbench.data.schema import UNSEEN_CODE
from klrbench.data.target import TargetFile
from klrbench.diagnostics.messages import format_warnings
from klrbench.errors import InputError, RunError, format_list, prefix_errors
from klrbench.fields import validate_config
from klrbench.prediction.model_file import ModelFile, is_model_file, load_model
from klrbench.prediction.pipeline import Batch, FittedPipeline
from klrbench.report.render import Table, TableCell, render_tables
from klrbench.shift.adaptation import PriorEstimate
from klrbench.shift.weighting import reweight

logger = logging.getLogger(__name__)

MAX_WRITTEN_ENTRIES = 500_000


@dataclass(frozen=True)
class PredictOptions:
    """The options of `predict`. `source` is the path of a labelled table or a model file."""

    source: Path
    target: Path
    output_path: Path
    training: fit.TrainingOptions
    prior: str | None
    adapt: bool | None
    shares: Path | None
    strict: bool
    coverage: float | None
    device: str


def run_predict(options: PredictOptions) -> None:
    _check_options(options)
    model_file, true_labels = _load_or_read_source(options)
    pipeline, target = model_file.pipeline, _open_target(options, model_file)
    has_labels, classes = pipeline.training.labels is not None, pipeline.class_names
    if not has_labels and (options.prior or options.adapt or options.shares or options.coverage):
        raise InputError("--prior, --adapt, --shares and --coverage require true training labels")
    sample = target.sample_rows(pipeline.max_target_rows)
    known_prior = read_prior(options.prior, classes) if options.prior else None
    if target.group_column and sample.groups is None:
        logger.info(f"{options.target.name} has no --group column; using the training group size")
    with prefix_errors(options.target):
        force = False if options.prior else options.adapt
        diagnosis, estimate = pipeline.adapt(Batch(sample.X, groups=sample.groups), force=force)
    consequence = "The cross-validated accuracy and any --coverage may not hold."
    if estimate:
        consequence = "The estimated class prior is unreliable."
    elif has_labels and force is None:
        consequence += " The predictions are not adapted, unless you add --adapt."
    schema, dropped = pipeline.training.schema, diagnosis.dropped_columns
    for message in format_warnings(diagnosis, schema, sample.row_names, "--keep", consequence):
        logger.warning(message)
    fit.fit_and_print_summary(pipeline, dropped, true_labels)

    weights = estimate.weights if estimate else np.ones(len(classes))
    weights = weights if known_prior is None else known_prior / pipeline.source_prior
    prior, interval = estimate[1:] if estimate else (weights * pipeline.source_prior, None)
    coverage = options.coverage
    make_sets = pipeline.calibrate_sets(dropped, prior, interval, coverage) if coverage else None
    counts: Counter[str] = Counter()
    predictions = _iter_predictions(
        target, sample.row_count, pipeline, dropped, weights, make_sets, counts
    )
    write_table(options.output_path, predictions)
    if estimate:
        _report_prior(estimate, pipeline, options.shares)
    elif options.shares and options.shares.exists():
        logger.warning(f"--shares {options.shares} is stale: no class prior was estimated")
    if (total := counts["labelled"]) > counts["unseen"]:
        text = f"{counts['after'] / total:.2%}"
        if estimate or options.prior:
            step = "adapting"
            if pipeline.has_saved_outputs:
                step = "calibrating" if (weights == 1).all() else "adapting and calibrating"
            text = f"{counts['before'] / total:.2%} before {step}, {text} after"
        if counts["unseen"]:
            text += f"; {counts['unseen']} of them have an unseen class and count as errors"
        print(f"Accuracy on the target's {total} labelled rows: {text}")
    if coverage:
        mean_size = counts["set_members"] / sample.row_count
        print(f"Mean prediction set size at --coverage {coverage:g}: {mean_size:.2f} classes")
    logger.info(f"Wrote {sample.row_count} predictions to {options.output_path}")
    if options.strict and not diagnosis.has_passed_all_checks:
        raise RunError("--strict: the target failed a check; see the warnings above")
    if options.strict and pipeline.label_bias != "none":
        raise RunError("--strict: the complementary labels are biased; see the warning above")


def _check_options(options: PredictOptions) -> None:
    files = options.source, options.target, options.prior, options.training.table.get("candidates")
    inputs = *files, options.training.transition
    outputs = [path for path in (options.output_path, options.shares) if path]
    check_output_paths(outputs, [Path(path) for path in inputs if path])
    if options.adapt is False and (options.prior or options.shares):
        raise InputError("--no-adapt cannot be combined with --prior or --shares")
    if options.coverage is not None and not 0 < options.coverage < 1:
        raise InputError(f"--coverage must be between 0 and 1, such as 0.9, not {options.coverage}")
    if options.prior and options.shares:
        raise InputError("--prior cannot be combined with --shares, since nothing is estimated")


def _load_or_read_source(options: PredictOptions) -> tuple[ModelFile, IntArray | None]:
    training, device = options.training, Device(options.device).check_available()
    if not is_model_file(options.source):
        return fit.read_train_file(options.source, training, device)
    given = training.table | {key: vars(training)[key] for key in fit.MODEL_OPTIONS}
    # With a model file, --label names the target's column of true classes.
    if keys := [key for key in given if given[key] and key not in (*fit.TARGET_OPTIONS, "label")]:
        names = format_list([f"--{key.replace('_', '-')}" for key in keys])
        raise InputError(f"{options.source} is already fitted; pass {names} to `klrbench fit`")
    model_file = load_model(options.source, device)
    model_file.pipeline.show_progress = True
    return model_file, None


def _open_target(options: PredictOptions, model_file: ModelFile) -> TargetFile:
    """Return the target's reader. Unspecified options default to their training values."""
    training, stored = options.training, model_file.read_options
    merged = stored | training.table
    chosen = {key: merged[key] for key in fit.TARGET_OPTIONS if merged.get(key) is not None}
    settings = validate_config(DatasetSettings, {"path": str(options.target)} | chosen)
    label = is_model_file(options.source) and training.table.get("label")
    return TargetFile(
        options.target,
        model_file.pipeline.training.schema,
        make_dialect(settings, "command"),
        training.id_column or stored.get("id"),
        settings.group,
        label or model_file.pipeline.label_name,
        needs_id=bool(training.id_column),
    )


def _iter_predictions(
    target: TargetFile,
    row_count: int,
    pipeline: FittedPipeline,
    dropped: tuple[int, ...],
    weights: FloatArray,
    make_sets: Callable[[FloatArray], BoolArray] | None,
    counts: Counter[str],
) -> Iterator[pa.Table]:
    """Yield the output in blocks, and add the correct predictions and set sizes to `counts`."""
    classes = pipeline.class_names
    names = [pipeline.label_name, *(f"probability_{name}" for name in classes), "novelty_p_value"]
    names += ["prediction_set"] if make_sets else []
    with create_progress_bar("predicting", row_count, DISPLAY_DELAY_SECONDS) as bar:
        for X, ids, labels in target.iter_chunks():
            for rows in split_into_blocks(len(X), max(16, MAX_WRITTEN_ENTRIES // len(classes))):
                unadapted = pipeline.predict_proba(batch := Batch(X[rows]), dropped)
                predicted = (proba := reweight(unadapted, weights)).argmax(axis=1)
                if labels is not None:
                    truth, before = encode_categories(labels[rows], classes)[0], unadapted.argmax(1)
                    if pipeline.has_saved_outputs:
                        before = pipeline.get_model().predict_uncalibrated(batch.X)[1]
                    masks = {"labelled": ~np.isnan(truth), "unseen": truth == UNSEEN_CODE}
                    masks |= {"before": truth == before, "after": truth == predicted}
                    counts.update({key: int(mask.sum()) for key, mask in masks.items()})
                columns = [
                    *(values[rows] for values in ids.values()),
                    pa.array(classes).take(predicted),
                    *np.ascontiguousarray(proba.T),
                    pipeline.compute_novelty_p_values(batch, dropped),
                ]
                if make_sets:
                    counts["set_members"] += int((sets := make_sets(unadapted)).sum())
                    columns.append([";".join(compress(classes, row)) for row in sets])
                yield pa.table(columns, [*ids, *names])
                bar.update(len(proba))


def _report_prior(estimate: PriorEstimate, pipeline: FittedPipeline, path: Path | None) -> None:
    """Print the estimated prior with its intervals, and write them to `path` if it is given."""
    (low, high), names = estimate.interval.T, pipeline.class_names
    headers = "class", "in training (%)", "estimated (%)", "95% interval"
    percentages = np.char.mod("%.1f", 100 * np.c_[pipeline.source_prior, estimate.prior, low, high])
    rows = []
    for name, row in zip(names, percentages.tolist(), strict=True):
        texts = name, *row[:2], " to ".join(row[2:])
        rows.append({key: TableCell(text, {}) for key, text in zip(headers, texts, strict=True)})
    outcome = "The predictions are adapted to this class prior."
    if (estimate.weights == 1).all():
        outcome = "The shift from the training prior is not significant, so nothing is adapted."
    table = Table("\nClass prior of the target", rows, [outcome], {})
    print(render_tables([table], "terminal"), end="")
    if path:
        columns = {"class": names, "share": estimate.prior, "low": low, "high": high}
        write_table(path, [pa.table(columns)])
