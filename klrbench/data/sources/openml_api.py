"""The metadata and the data files of one dataset on an OpenML server.

The `openml` client supplies the user's retry setting, but does not make the requests: it has no
timeout, downloads Parquet over plain HTTP, and caches truncated files and pickles.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pyarrow as pa

from klrbench.compute.progress import DISPLAY_DELAY_SECONDS, create_progress_bar
from klrbench.data.columns import cast_to_text
from klrbench.data.files import concatenate_chunks, read_chunks, read_table
from klrbench.data.inference.categories import encode_categories
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.data.sources.http import DownloadError, download_file
from klrbench.errors import InputError

logger = logging.getLogger(__name__)

DEFAULT_SERVER = "https://www.openml.org/api/v1/xml"
DEFAULT_PARQUET_ROOT = "https://data.openml.org"
DEFAULT_ATTEMPT_COUNT = 5


def get_client_attempt_count() -> int:
    """Return `connection_n_retries` of the user's `openml` configuration."""
    try:
        import openml
    except OSError:  # the import creates directories, which fails without a writable home
        return DEFAULT_ATTEMPT_COUNT
    return int(openml.config.connection_n_retries)


@dataclass(frozen=True)
class DatasetDescription:
    """The fields of OpenML's dataset description. `ignored_names` includes the row id."""

    name: str
    target_names: tuple[str, ...]
    parquet_url: str | None
    arff_url: str | None = None
    md5: str | None = None
    ignored_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class RemoteDataset:
    """Dataset `openml_id` on the API root `server`. Files are downloaded to `directory`."""

    server: str
    openml_id: int
    directory: Path
    attempt_count: int

    @property
    def conventional_parquet_url(self) -> str:
        """The URL at which OpenML stores the Parquet file. It is derived from `openml_id`."""
        root = urlsplit(self.server)._replace(path="").geturl()
        root = DEFAULT_PARQUET_ROOT if self.server == DEFAULT_SERVER else root
        number = self.openml_id
        return f"{root}/datasets/{number // 10000:04d}/{number:04d}/dataset_{number}.pq"

    def fetch_description(self) -> DatasetDescription:
        """Download and parse the dataset's description."""
        record = self._fetch_xml("data", "data_set_description")
        if record.findtext("{*}status") == "deactivated":
            message = "OpenML dataset %d has status 'deactivated'; its data may be invalid"
            logger.warning(message, self.openml_id)
        target_names = record.findtext("{*}default_target_attribute", "").split(",")
        ignored = [*record.findall("{*}ignore_attribute"), *record.findall("{*}row_id_attribute")]
        return DatasetDescription(
            name=record.findtext("{*}name", "dataset"),
            target_names=tuple(filter(None, target_names)),
            parquet_url=self._convert_to_https(record.findtext("{*}parquet_url")),
            arff_url=self._convert_to_https(record.findtext("{*}url")),
            md5=record.findtext("{*}md5_checksum"),
            ignored_names=tuple(element.text for element in ignored if element.text),
        )

    def fetch_arff(self, url: str, md5: str | None, encoding: str) -> RawTable:
        """Download the ARFF file at `url`, verify its `md5`, and parse it."""
        if not md5:
            raise DownloadError("the OpenML dataset description has no md5_checksum field")
        download_file(url, path := self.directory / "data.arff", self.attempt_count, md5)
        with path.open("rb") as file:
            line_count = sum(1 for _ in file)
        chunks = []
        with create_progress_bar("parsing", line_count, DISPLAY_DELAY_SECONDS) as progress_bar:
            try:
                for chunk in read_chunks(path, (), Dialect(encoding=encoding)):
                    chunks.append(chunk)
                    progress_bar.update(len(chunk.row_numbers))
            except InputError as error:
                raise DownloadError(str(error)) from error
        return concatenate_chunks(chunks)

    def fetch_parquet(self, url: str) -> RawTable:
        """Download and parse the Parquet file at `url`, which has no checksum."""
        download_file(url, path := self.directory / "data.pq", self.attempt_count)
        try:
            return read_table(path, (), Dialect())
        except InputError as error:
            raise DownloadError(str(error)) from error

    def fetch_table_shape(self) -> tuple[int, int] | None:
        """Return the numbers of rows and columns that OpenML lists, or None if unavailable."""
        with suppress(DownloadError, KeyError, ValueError):
            values = {
                quality.findtext("{*}name"): quality.findtext("{*}value", "")
                for quality in self._fetch_xml("data/qualities", "data_qualities")
            }
            return int(float(values["NumberOfInstances"])), int(float(values["NumberOfFeatures"]))
        return None

    def restore_nominal_columns(self, raw_table: RawTable) -> RawTable:
        """Convert the nominal columns of the Parquet `raw_table` to their declared ARFF values.

        The Parquet file may store them as numbers or booleans. If OpenML's feature list is
        unavailable, `raw_table` is returned unchanged.
        """
        try:
            features = self._fetch_xml("data/features", "data_features")
        except DownloadError:
            return raw_table
        table = raw_table.table
        for feature in features:
            declared = tuple(value.text or "" for value in feature.findall("{*}nominal_value"))
            name = feature.findtext("{*}name", "")
            for index in raw_table.find_columns(name) if declared else ():
                codes, unseen_counts = encode_categories(table.column(index), declared)
                values = pa.array(declared).take(
                    pa.array(codes, mask=~(codes >= 0)).cast(pa.int64())
                )
                values = cast_to_text(table.column(index)) if unseen_counts else values
                table = table.set_column(index, name, values.dictionary_encode())
        return replace(raw_table, table=table)

    def _fetch_xml(self, endpoint: str, root_tag: str) -> ElementTree.Element:
        path = self.directory / "response.xml"
        download_file(f"{self.server}/{endpoint}/{self.openml_id}", path, self.attempt_count)
        with suppress(ElementTree.ParseError):
            if (root := ElementTree.parse(path).getroot()).tag.endswith(root_tag):
                return root
        raise DownloadError(
            f"the response of {endpoint}/{self.openml_id} is not an XML {root_tag} document"
        )

    def _convert_to_https(self, url: str | None) -> str | None:
        """Upgrade `url` to HTTPS if `server` uses HTTPS. Legacy descriptions have HTTP URLs."""
        if url and urlsplit(self.server).scheme == "https":
            return urlsplit(url)._replace(scheme="https").geturl()
        return url
