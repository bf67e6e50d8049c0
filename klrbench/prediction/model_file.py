"""The model file: JSON and arrays in a zip archive whose comment is its checksum.

Loading executes no code. The string keys here and in each model's `to_state` are the format.
"""

import hashlib
import io
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from klrbench import __version__
from klrbench.compute.devices import CPU, Device
from klrbench.data.schema import deserialize_schema, serialize_schema
from klrbench.errors import InputError
from klrbench.io.archive import State, pack_state, unpack_state
from klrbench.io.atomic import check_replaceable, open_atomic
from klrbench.models.presets import ModelSpec
from klrbench.models.training_set import TrainingSet
from klrbench.prediction.pipeline import FittedPipeline

FORMAT_VERSION, SUFFIX = 2, ".klr"
# A file of any format ends with the marker, and the hexadecimal SHA-256 of the preceding bytes.
MARKER, DIGEST_LENGTH = b"klrbench model, sha256 ", 64


@dataclass(frozen=True)
class ModelFile:
    """A pipeline, with the `read_options` of `klrbench fit` or a saved estimator's state."""

    pipeline: FittedPipeline
    read_options: State = field(default_factory=dict)
    estimator_state: State = field(default_factory=dict)
    dropped_columns: tuple[int, ...] = ()


def is_model_file(path: Path) -> bool:
    trailer_length = len(MARKER) + DIGEST_LENGTH
    if path.suffix.lower() == SUFFIX or not path.is_file() or path.stat().st_size < trailer_length:
        return path.suffix.lower() == SUFFIX
    with path.open("rb") as file:
        file.seek(-trailer_length, io.SEEK_END)
        return file.read(len(MARKER)) == MARKER


def check_model_path(path: Path) -> None:
    """Raise `InputError` unless `path` can be written and is new, empty or a model file."""
    check_replaceable(path)
    if path.exists() and path.stat().st_size and not is_model_file(path.resolve()):
        raise InputError(f"{path} exists and is not a model file; choose another {SUFFIX} path")


def save_model(path: Path, model_file: ModelFile) -> None:
    check_model_path(path)
    pack_state(content := io.BytesIO(), _serialize_model(model_file))
    with ZipFile(content, "a") as archive:
        archive.comment = MARKER + b"0" * DIGEST_LENGTH
    body = content.getbuffer()[:-DIGEST_LENGTH]
    with open_atomic(path) as file:
        file.writelines([body, hashlib.sha256(body).hexdigest().encode()])


def load_model(path: Path, device: Device = CPU) -> ModelFile:
    if not path.is_file():
        raise InputError(f"model file {path} does not exist")
    content = path.read_bytes()
    try:
        digest = hashlib.sha256(memoryview(content)[:-DIGEST_LENGTH]).hexdigest()
        if digest.encode() != content[-DIGEST_LENGTH:]:
            raise ValueError("checksum mismatch")
        state = unpack_state(io.BytesIO(content))
        if state["format_version"] <= FORMAT_VERSION:
            return _deserialize_model(state, device)
    except MemoryError:
        raise
    except Exception as error:  # a corrupt file can raise any parser's exception
        raise InputError(f"{path} is corrupt, truncated or not a model file; refit it") from error
    raise InputError(f"{path} has the newer format of klrbench {state['klrbench']}; upgrade to it")


def _serialize_model(model_file: ModelFile) -> State:
    pipeline, dropped = model_file.pipeline, model_file.dropped_columns
    spec, training = pipeline.spec, pipeline.training
    assert isinstance(spec, ModelSpec)
    with np.errstate(over="ignore"):
        casts = (training.X.astype(dtype) for dtype in (np.float16, np.float32, np.float64))
        lossless_X = next(X for X in casts if np.array_equal(X, training.X, equal_nan=True))
    return {
        "format_version": FORMAT_VERSION,
        "klrbench": __version__,
        "classes": pipeline.class_names,
        "label": pipeline.label_name,
        "reading": model_file.read_options,
        "estimator": model_file.estimator_state,
        "left_out": dropped,
        "duplicates": pipeline.duplicates,
        "choice": {
            "preset": spec.preset,
            "folds": spec.folds,
            "calibrate": spec.calibrate,
            "centres": spec.centres,
            "outputs": spec.outputs,
            "fallback_centres": spec.fallback_centres,
        },
        "schema": serialize_schema(training.schema),
        "kept_columns": list(pipeline.protected_columns),
        "training": {
            "X": lossless_X,
            "groups": training.groups,
            "labels": training.labels,
            "candidates": training.candidates,
            "transition": training.transition,
        },
        "splits": {
            str(index): {"train": train, "test": test}
            for index, (train, test) in enumerate(training.splits or ())
        },
        "models": {
            str(index): pipeline.get_model(columns).to_state()
            for index, columns in enumerate(dict.fromkeys([(), dropped]))
        },
    }


def _deserialize_model(state: State, device: Device) -> ModelFile:
    rows, choice, dropped = state["training"], state["choice"], tuple(state["left_out"])
    spec = ModelSpec(
        choice["preset"],
        choice["folds"],
        choice["calibrate"],
        choice["centres"],
        choice["outputs"],
        fallback_centres=choice.get("fallback_centres"),
    )
    training = TrainingSet(
        rows["X"].astype(np.float64),
        deserialize_schema(state["schema"]),
        len(state["classes"]),
        labels=rows["labels"],
        candidates=rows["candidates"],
        splits=[(split["train"], split["test"]) for split in state["splits"].values()] or None,
        groups=rows["groups"],
        device=device,
        transition=rows.get("transition"),
    )
    names, duplicates = tuple(state["classes"]), state.get("duplicates", "auto")
    pipeline = FittedPipeline(
        spec, training, names, state["label"], state["kept_columns"], duplicates
    )
    for columns, model in zip([(), dropped], state["models"].values(), strict=False):
        pipeline.models[columns] = spec.build_learner().restore_model(model, device)
    return ModelFile(pipeline, state["reading"], state["estimator"], dropped)
