"""The option `--transition` of the commands `fit` and `predict`."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.data.dataset import Dataset
from klrbench.data.raw_table import Dialect
from klrbench.data.transition import read_transition
from klrbench.errors import InputError, prefix_errors
from klrbench.kernel.transition import has_true_label, make_uniform_transition, validate_transition
from klrbench.models.forward import estimate_transition
from klrbench.models.presets import ModelSpec
from klrbench.prediction.pipeline import FittedPipeline

logger = logging.getLogger(__name__)


def read_transition_option(
    value: str | None, data: Dataset, dialect: Dialect
) -> tuple[Dataset, FloatArray | None]:
    """Return `data` and the matrix of `--transition value`, or None if there is no given matrix.

    A class that only the matrix names is added to `data` as a candidate of every row, because a
    column of ruled-out classes cannot name a class that is never ruled out.
    """
    if value is not None and data.candidates is None:
        raise InputError("--transition needs complementary labels; add --ruled-out or --candidates")
    if data.candidates is None or value is None or value == "estimate":
        return data, None
    if value == "uniform":
        return data, make_uniform_transition(len(data.classes))
    with prefix_errors(f"--transition {value}"):
        matrix, classes = read_transition(Path(value), data.classes, dialect)
        padding = (0, 0), (0, len(classes) - len(data.classes))
        candidates = np.pad(data.candidates, padding, constant_values=True)
        try:
            transition = validate_transition(matrix, len(classes))
        except ValueError as error:
            raise InputError(str(error)) from error
    return replace(data, classes=classes, candidates=candidates), transition


def add_estimated_transition(pipeline: FittedPipeline, value: str | None) -> FittedPipeline:
    """Estimate the matrix of `pipeline` if `value` is 'estimate' or its bias is 'estimable'."""
    if value != "estimate" and pipeline.label_bias != "estimable":
        return pipeline
    spec, training = pipeline.spec, pipeline.training
    assert isinstance(spec, ModelSpec)
    assert training.candidates is not None
    logger.info(
        ("" if value else "The complementary labels are biased. ")
        + "Estimating the transition matrix using the "
        f"{has_true_label(training.candidates).sum()} rows that have exactly one candidate"
    )
    transition = estimate_transition(spec.build_logistic_learner(), training)
    return replace(pipeline, training=replace(training, transition=transition))
