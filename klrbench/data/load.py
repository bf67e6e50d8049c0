"""Loading of a dataset from a file, the data directory, scikit-learn, OpenML or a generator."""

import os
from dataclasses import replace
from pathlib import Path

import pyarrow

from klrbench.data.dataset import Dataset, DatasetSettings
from klrbench.data.files import DATASET_SUFFIXES
from klrbench.data.formats.arrays import read_embedded_candidates
from klrbench.data.labelled_table import attach_candidates, make_dialect, read_dataset
from klrbench.data.schema import make_numeric_schema
from klrbench.data.sources.catalogue import CATALOGUE, CAVEATS, normalize_dataset_name
from klrbench.data.sources.fixed_test_set import append_test_file
from klrbench.data.sources.synthetic import generate_dataset
from klrbench.errors import InputError, RunError, suggest_match


def load_dataset(settings: DatasetSettings, base_directory: Path = Path()) -> Dataset:
    """Load the dataset of `settings`. Relative paths are resolved against `base_directory`."""
    if settings.path is not None:
        dataset = _load_from_path(settings.path, settings, base_directory)
    elif settings.synthetic is not None:
        _require_no_column_settings(settings, "synthetic data")
        dataset = generate_dataset(settings.synthetic)
    elif settings.openml is not None:
        dataset = _load_from_openml(settings.openml, settings)
    else:
        dataset = _load_by_name(normalize_dataset_name(str(settings.name)), settings)
    is_as_published = settings.duplicates == "auto" and _is_in_catalogue(settings)
    dataset = replace(
        dataset,
        caveat=CAVEATS.get(dataset.checksum),
        duplicates="keep" if is_as_published else settings.duplicates,
    )
    if settings.candidates:
        path = _resolve_data_path(settings.candidates, base_directory)
        dataset = attach_candidates(dataset, path, make_dialect(settings))
    if settings.test:
        path = _resolve_data_path(settings.test, base_directory)
        dataset = append_test_file(dataset, path, settings)
    # Arrow would otherwise retain several times the file's size during the fits.
    pyarrow.default_memory_pool().release_unused()
    if settings.first_classes:
        dataset = dataset.select_first_classes(settings.first_classes)
    return dataset


def _is_in_catalogue(settings: DatasetSettings) -> bool:
    """Return whether `settings` selects a catalogue dataset, by name or by OpenML id."""
    if settings.name is not None:
        return normalize_dataset_name(settings.name) in CATALOGUE
    return any(entry.openml_id == settings.openml for entry in CATALOGUE.values())


def _load_from_path(file_name: str, settings: DatasetSettings, base_directory: Path) -> Dataset:
    """Read `file_name`, including the candidate matrix if it is a partial-label .mat file."""
    path, dialect = base_directory / Path(file_name).expanduser(), make_dialect(settings)
    labels_path = base_directory / Path(settings.labels).expanduser() if settings.labels else None
    dataset = read_dataset(path, settings, labels_path=labels_path)
    allows_embedded = not (settings.candidates or settings.test or settings.first_classes)
    if allows_embedded and read_embedded_candidates(path, len(dataset.X), dialect):
        return attach_candidates(dataset, path, dialect)
    return dataset


def _load_from_openml(
    openml_id: int,
    settings: DatasetSettings,
    expected_shape: tuple[int, int, int] | None = None,
    hint: str = "download the file manually and set dataset.path to it",
) -> Dataset:
    """Load an OpenML dataset. If the download fails, `hint` is appended to the error."""
    from klrbench.data.sources.download import load_openml_dataset
    from klrbench.data.sources.http import DownloadError

    try:
        return load_openml_dataset(openml_id, settings, expected_shape)
    except DownloadError as error:
        message = f"could not get OpenML dataset {openml_id}: {error}. Try again later, or {hint}"
        raise RunError(message) from error


def _load_by_name(name: str, settings: DatasetSettings) -> Dataset:
    """Load `name` from `KLRBENCH_DATA_DIR`, or else from OpenML if it is in the catalogue."""
    if name == "digits":
        return _load_digits(settings)
    entry = CATALOGUE.get(name)
    # Column settings change the shape, which can then not be verified.
    expected_shape = entry.shape if entry and not any(settings.column_settings) else None
    if path := _find_local_file(name):
        dataset = read_dataset(path, settings, entry.label if entry else None)
        if expected_shape not in (None, dataset.shape):
            raise InputError(
                f"{path}: expected (rows, features, classes) = {expected_shape} for {name}, got "
                f"{dataset.shape}. Replace the file, or load it with dataset.path"
            )
    elif entry:
        hint = (
            f"download the file manually, save it as {name}.arff or {name}.parquet, and set "
            "KLRBENCH_DATA_DIR to its directory"
        )
        dataset = _load_from_openml(entry.openml_id, settings, expected_shape, hint)
    else:
        raise InputError(
            f"dataset: {name!r} is neither a catalogue name nor a file in KLRBENCH_DATA_DIR; "
            + suggest_match(name, ["digits", *CATALOGUE])
        )
    return replace(dataset, title=entry.title if entry else name)


def _resolve_data_path(name: str, base_directory: Path) -> Path:
    """Resolve `name` relative to `base_directory`, or else as a name in `KLRBENCH_DATA_DIR`."""
    path = base_directory / Path(name).expanduser()
    return path if path.is_file() else _find_local_file(name) or path


def _find_local_file(name: str) -> Path | None:
    """Return the file of the dataset `name` in `KLRBENCH_DATA_DIR`, or None."""
    if not (directory := os.environ.get("KLRBENCH_DATA_DIR")):
        return None
    paths = (Path(directory).expanduser() / (name + suffix) for suffix in DATASET_SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def _load_digits(settings: DatasetSettings) -> Dataset:
    from sklearn.datasets import load_digits

    _require_no_column_settings(settings, "digits")
    X, labels = load_digits(return_X_y=True)
    schema = make_numeric_schema(X.shape[1])
    return Dataset("digits", "scikit-learn", X, schema, labels, tuple("0123456789"))


def _require_no_column_settings(settings: DatasetSettings, title: str) -> None:
    if any(settings.column_settings):
        raise InputError(
            f"dataset: {title} has no named columns; remove label, ignore, categorical, keep, "
            "group and ruled_out"
        )
