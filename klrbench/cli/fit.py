"""The `fit` command, and the reading of the training table that `predict` shares with it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from klrbench.cli.transition import add_estimated_transition, read_transition_option
from klrbench.compute.arrays import IntArray
from klrbench.compute.devices import Device
from klrbench.data.columns import fold_case, read_groups
from klrbench.data.dataset import DatasetSettings
from klrbench.data.labelled_table import (
    attach_candidates,
    build_dataset,
    make_dialect,
    read_labelled_table,
    resolve_label_name,
)
from klrbench.data.outputs import OutputKind, convert_to_outputs
from klrbench.diagnostics.label_bias import format_bias_warning
from klrbench.errors import InputError, prefix_errors
from klrbench.fields import validate_config
from klrbench.models.presets import ModelSpec, Preset
from klrbench.models.training_set import TrainingSet
from klrbench.prediction.model_file import SUFFIX, ModelFile, check_model_path, save_model
from klrbench.prediction.pipeline import FittedPipeline

logger = logging.getLogger(__name__)

# The table options that also apply to the target, and so are stored in a model file.
TARGET_OPTIONS = ("decimal", "delimiter", "encoding", "header", "group")
MODEL_OPTIONS = ("preset", "outputs", "centres", "transition")


@dataclass(frozen=True)
class TrainingOptions:
    """The training options. `table` holds the specified ones that are `DatasetSettings` fields."""

    table: dict[str, Any]
    id_column: str | None
    preset: Preset | None
    outputs: OutputKind | None
    centres: int | None
    transition: str | None

    @classmethod
    def from_parameters(cls, parameters: dict[str, Any]) -> Self:
        keys = [key for key in DatasetSettings.model_fields if parameters.get(key) is not None]
        others = (parameters[name] for name in ("id_column", *MODEL_OPTIONS))
        return cls({key: parameters[key] for key in keys}, *others)


def run_fit(path: Path, options: TrainingOptions, output_path: Path, device: str) -> None:
    if output_path.suffix.lower() != SUFFIX:
        raise InputError(f"--out {output_path}: the name of a model file must end in {SUFFIX}")
    check_model_path(output_path)
    model_file, true_labels = read_train_file(path, options, Device(device).check_available())
    fit_and_print_summary(model_file.pipeline, (), true_labels)
    save_model(output_path, model_file)
    logger.info(f"Wrote {output_path}. It contains the training rows; restrict access accordingly")


def read_train_file(
    path: Path, options: TrainingOptions, device: Device
) -> tuple[ModelFile, IntArray | None]:
    """Read a training table without fitting. Return the model file and the true labels or None."""
    settings = validate_config(DatasetSettings, {"path": str(path)} | options.table)
    spec = _build_spec(options, is_complementary=bool(settings.candidates or settings.ruled_out))
    dialect = make_dialect(settings, "command")
    id_columns = [options.id_column] if options.id_column else []
    with prefix_errors(path):
        table = read_labelled_table(path, settings, dialect)
        data = build_dataset(table, settings, path.name, f"local file {path.name}", id_columns)
        data = convert_to_outputs(data, options.outputs) if options.outputs else data
    if settings.candidates:
        data = attach_candidates(data, Path(settings.candidates), dialect)
    data, transition = read_transition_option(options.transition, data, dialect)
    labels = data.labels if data.candidates is None else None
    training = TrainingSet(
        data.X,
        data.schema,
        len(data.classes),
        None,
        labels,
        data.candidates,
        groups=data.groups,
        device=device,
        transition=transition,
    )
    kept_names = set(map(fold_case, settings.keep))
    label = resolve_label_name(table, settings.label)
    kept = [i for i, column in enumerate(data.schema) if fold_case(column.name) in kept_names]
    pipeline, rows, messages = FittedPipeline(
        spec, training, data.classes, label, kept, settings.duplicates, show_progress=True
    ).prepare_training("--group")
    for name in () if settings.group else filter(table.find_columns, id_columns):
        ids = read_groups(table.table.column(table.find_columns(name)[0]))[data.get_file_rows()]
        if len(np.unique(ids[rows])) < len(rows):
            messages.append(
                f"--id {name} has repeated values. If rows with equal IDs are dependent, add "
                f"--group {name}, or the cross-validated accuracy will be overestimated"
            )
    for message in messages:
        logger.warning(f"{path.name}: {message}")
    if pipeline.approximation:
        print(pipeline.approximation)
    logger.info(f"Fitting on {data.select_rows(rows)}")
    pipeline = add_estimated_transition(pipeline, options.transition)
    read_options = {key: getattr(settings, key) for key in TARGET_OPTIONS}
    read_options["id"] = options.id_column
    return ModelFile(pipeline, read_options), data.labels[rows] if data.has_labels else None


def _build_spec(options: TrainingOptions, is_complementary: bool) -> ModelSpec:
    if options.outputs and (options.preset or options.centres or is_complementary):
        raise InputError(
            "--outputs fits no model; omit --preset, --centres, --candidates and --ruled-out"
        )
    if is_complementary and options.preset == "blend":
        raise InputError("--preset blend requires true labels; use tuned with complementary labels")
    preset = "tuned" if is_complementary else options.preset or "blend"
    return ModelSpec(preset, centres=options.centres, outputs=options.outputs)


def fit_and_print_summary(
    pipeline: FittedPipeline, dropped: tuple[int, ...], true_labels: IntArray | None
) -> None:
    """Print the settings and the cross-validated accuracy of the model without `dropped`."""
    search, training = pipeline.get_model(dropped).search, pipeline.training
    if pipeline.has_saved_outputs:
        print("Model: saved outputs, of which only the calibration is fitted")
    else:
        choice, origin = search.choice, f"{search.kind} search"
        origin = "default, as too few rows can be held out" if search.kind == "none" else origin
        print(
            f"Model: {choice['kernel']} kernel, feature transform '{choice['warp']}'"
            f"{', whitened' * choice['whiten']}, C = {choice['C']:g}, "
            f"gamma = {choice['gamma']:.3g}, selected by {origin}"
        )
    if "scaling" in search.choice:
        print("Scaling: rows have unit length, because the columns resemble an embedding")
    if "tree_weight" in search.choice:
        print(f"Blend: weight of the gradient-boosted trees = {search.choice['tree_weight']:g}")
    if not search.converged:
        logger.warning("the solver did not reach its tolerance, so the probabilities are inexact")
    if training.transition is not None:
        print("Likelihood: forward correction with a transition matrix")
    if pipeline.label_bias != "none":
        # Wrong classes can be among the candidates in every row, so their fraction would mislead.
        logger.warning(format_bias_warning("--transition"))
        print("The predictions are unreliable: the labels are biased and have no transition matrix")
    elif training.candidates is not None:
        fraction = pipeline.compute_cv_accuracy(training.candidates, dropped)[0]
        print(f"Cross-validated predictions that are not a ruled-out class: {fraction:.2%}")
    if (labels := true_labels if training.labels is None else training.labels) is not None:
        accuracy, excluded_count = pipeline.compute_cv_accuracy(labels, dropped)
        text = "unknown" if np.isnan(accuracy) else f"{accuracy:.2%}"
        if excluded_count:
            text += f", excluding {excluded_count} classes with a single row or group"
        kind = "Calibrated" if pipeline.has_saved_outputs else "Cross-validated"
        print(f"{kind} accuracy: {text}")
