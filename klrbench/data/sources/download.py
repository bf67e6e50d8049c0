"""Loading of OpenML datasets through a local cache of verified downloads.

The ARFF file is preferred, because OpenML lists its MD5. The Parquet file is the fallback, and is
verified by its shape.
"""

import hashlib
import logging
import os
import re
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from platformdirs import user_cache_path

from klrbench.data.dataset import Dataset, DatasetSettings
from klrbench.data.labelled_table import build_dataset
from klrbench.data.raw_table import RawTable
from klrbench.data.schema import deserialize_schema, make_numeric_schema, serialize_schema
from klrbench.data.sources.catalogue import CATALOGUE
from klrbench.data.sources.http import DownloadError, TransientDownloadError
from klrbench.data.sources.openml_api import (
    DEFAULT_SERVER,
    DatasetDescription,
    RemoteDataset,
    get_client_attempt_count,
)
from klrbench.errors import InputError, format_list, prefix_errors
from klrbench.io.archive import State, load_state, save_state

logger = logging.getLogger(__name__)

# The limit on the `openml` client's retry setting.
MAX_ATTEMPTS = 50

# The numbers of rows, features and classes.
Shape = tuple[int, int, int]


def load_openml_dataset(
    openml_id: int, settings: DatasetSettings, expected_shape: Shape | None
) -> Dataset:
    """Load `openml_id` from the cache. Download it on a cache miss or a shape mismatch."""
    server = os.environ.get("KLRBENCH_OPENML_SERVER", "").rstrip("/") or DEFAULT_SERVER
    cache_root = Path(os.environ.get("KLRBENCH_CACHE_DIR") or user_cache_path("klrbench"))
    host = urlsplit(server).hostname or "server"
    server_key = f"{re.sub(r'[^A-Za-z0-9.-]', '_', host)}-{_hash_repr(server)}"
    directory = cache_root.expanduser() / "openml" / server_key
    encoding_key = () if settings.encoding == "utf-8" else (settings.encoding,)
    path = directory / f"{openml_id}-{_hash_repr(settings.column_settings + encoding_key)}.npz"
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / f"{openml_id}.lock"):
        dataset = _deserialize_dataset(load_state(path))
        if dataset and expected_shape in (None, dataset.shape):
            return dataset
        logger.info("Downloading OpenML dataset %d from %s", openml_id, host)
        attempt_count = min(MAX_ATTEMPTS, get_client_attempt_count())
        with tempfile.TemporaryDirectory(dir=directory, ignore_cleanup_errors=True) as temporary:
            remote = RemoteDataset(server, openml_id, Path(temporary), attempt_count)
            origin = f"OpenML {openml_id} from {host}"
            dataset = _download_dataset(remote, settings, expected_shape, origin)
        save_state(path, _serialize_dataset(dataset))
        return dataset


def _download_dataset(
    remote: RemoteDataset, settings: DatasetSettings, expected_shape: Shape | None, origin: str
) -> Dataset:
    """Download the ARFF file, or else the Parquet file. The error lists each failure's URL."""
    failures = []
    try:
        description = remote.fetch_description()
    except TransientDownloadError as error:
        description = _build_catalogue_description(remote, expected_shape, error)
        failures.append(f"the dataset description: {error}")
    settings = settings.model_copy(
        update={"label": _resolve_label_column(description, settings, origin)}
    )

    def convert_table(raw_table: RawTable) -> Dataset:
        title = f"{description.name} (OpenML {remote.openml_id})"
        excluded_names = list(description.ignored_names)
        # The other targets would leak the label.
        if settings.label in description.target_names:
            excluded_names += set(description.target_names) - {settings.label, *settings.keep}
        with prefix_errors(origin):
            dataset = build_dataset(raw_table, settings, title, origin, excluded_names)
        if expected_shape not in (None, dataset.shape):
            raise DownloadError(
                f"(rows, features, classes) is {dataset.shape}, expected {expected_shape}"
            )
        return dataset

    if url := description.arff_url:
        try:
            return convert_table(remote.fetch_arff(url, description.md5, settings.encoding))
        except DownloadError as error:
            failures.append(f"{url}: {error}")
    if url := description.parquet_url:
        logger.info(
            "Falling back to the Parquet file after these errors: %s", format_list(failures)
        )
        try:
            raw_table = remote.fetch_parquet(url)
            if description.arff_url:  # the API is available
                raw_table = remote.restore_nominal_columns(raw_table)
            if expected_shape is None:
                _check_table_shape(raw_table, remote, len(description.ignored_names))
            return convert_table(raw_table)
        except DownloadError as error:
            failures.append(f"{url}: {error}")
    raise DownloadError("; ".join(failures) or "the dataset description has no url or parquet_url")


def _build_catalogue_description(
    remote: RemoteDataset, expected_shape: Shape | None, api_error: DownloadError
) -> DatasetDescription:
    """Return a fallback description from `CATALOGUE`. Raise if `expected_shape` is None."""
    for name, entry in CATALOGUE.items():
        if expected_shape and entry.openml_id == remote.openml_id:
            return DatasetDescription(name, (entry.label,), remote.conventional_parquet_url)
    raise DownloadError(
        f"{api_error} (the data file is usually at {remote.conventional_parquet_url})"
    ) from api_error


def _resolve_label_column(
    description: DatasetDescription, settings: DatasetSettings, origin: str
) -> str:
    if settings.label:
        return settings.label
    if not description.target_names:
        raise InputError(f"{origin} has no default target; set dataset.label")
    if len(description.target_names) > 1:
        names = format_list(description.target_names)
        raise InputError(
            f"{origin} has several targets ({names}); set dataset.label to one of them"
        )
    return description.target_names[0]


def _check_table_shape(raw_table: RawTable, remote: RemoteDataset, ignored_count: int) -> None:
    """Verify the shape of `raw_table` against OpenML's metadata, up to `ignored_count` columns."""
    shape, listed_shape = raw_table.table.shape, remote.fetch_table_shape()
    if listed_shape is None:
        message = "cannot verify the Parquet table shape (%d, %d): OpenML has no shape metadata"
        logger.warning(message, *shape)
    elif shape[0] != listed_shape[0] or abs(shape[1] - listed_shape[1]) > ignored_count:
        raise DownloadError(f"Parquet table shape is {shape}, expected {listed_shape}")


def _serialize_dataset(dataset: Dataset) -> State:
    """Serialize the fields of `dataset` to the dictionary stored in the cache file."""
    return {
        "title": dataset.title,
        "origin": dataset.origin,
        "X": dataset.X,
        "schema": serialize_schema(dataset.schema),
        "labels": dataset.labels,
        "classes": dataset.classes,
        "candidates": dataset.candidates,
        "groups": dataset.groups,
        "group_names": dataset.group_names,
        "file_rows": dataset.file_rows,
    }


def _deserialize_dataset(state: State | None) -> Dataset | None:
    """Deserialize `state`. Return None if it is None or has legacy one-hot indicator columns."""
    if state is None or len(state.get("indicators", ())):
        return None
    schema = deserialize_schema(state.get("schema", ()))
    return Dataset(
        title=state["title"],
        origin=state["origin"],
        X=state["X"],
        schema=schema or make_numeric_schema(state["X"].shape[1]),
        labels=state["labels"],
        classes=tuple(state["classes"]),
        candidates=state.get("candidates"),
        groups=state.get("groups"),
        group_names=tuple(state.get("group_names", ())),
        file_rows=state.get("file_rows"),
    )


def _hash_repr(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]
