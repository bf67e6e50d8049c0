"""HTTP downloads from OpenML, with a timeout, retries, resumption and an MD5 check."""

import hashlib
import logging
import time
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from xml.etree import ElementTree

import requests

from klrbench.compute.progress import DISPLAY_DELAY_SECONDS, create_progress_bar
from klrbench.errors import RunError

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 20
# The n-th retry waits n times this long, as in the `openml` client.
RETRY_DELAY_SECONDS = 1.0
CHUNK_BYTES = 2**16
# OpenML reports its own errors with this HTTP status, and with a code in the XML body.
OPENML_ERROR_STATUS = HTTPStatus.PRECONDITION_FAILED
DATABASE_OVERLOAD_CODE, UNKNOWN_DATASET_CODE = "107", "111"
RETRIED_CLIENT_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE,
    HTTPStatus.TOO_MANY_REQUESTS,
)


class DownloadError(RunError):
    """A download failed, or its content is invalid."""


class TransientDownloadError(DownloadError):
    """A retryable download failure, such as a timeout or an HTTP 5xx status."""


def download_file(url: str, path: Path, attempt_count: int, md5: str | None = None) -> None:
    """Download `url` to `path`, and verify its `md5` if given.

    Raise `DownloadError` after `attempt_count` consecutive attempts that make no progress.
    """
    path.write_bytes(b"")
    failure_count = max_size = 0
    while True:
        try:
            _resume_download(url, path)
            if md5 and _compute_md5(path) != md5.lower():
                path.write_bytes(b"")
                raise TransientDownloadError(f"MD5 checksum mismatch: expected {md5}")
            return
        except TransientDownloadError as error:
            size = path.stat().st_size
            failure_count, max_size = (
                1 if size > max_size else failure_count + 1,
                max(size, max_size),
            )
            if failure_count >= attempt_count:
                raise
            logger.info("Retrying %s: %s", url, error)
            time.sleep(failure_count * RETRY_DELAY_SECONDS)


def _compute_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _resume_download(url: str, path: Path) -> None:
    """Append the missing bytes of `url` to `path`, or overwrite it if ranges are unsupported."""
    offset = path.stat().st_size
    # `offset` counts decompressed bytes, so the remainder must be sent uncompressed.
    headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"} if offset else {}
    hooks = {"response": _reject_insecure_redirect}
    try:
        with requests.get(
            url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS, hooks=hooks
        ) as response:
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                path.write_bytes(b"")
            _check_response_status(response)
            is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
            _write_response_body(response, path, "ab" if is_resumed else "wb")
    except requests.exceptions.SSLError as error:
        raise DownloadError(
            f"the TLS connection to {urlsplit(url).hostname} failed. Behind a TLS-intercepting "
            "proxy, set REQUESTS_CA_BUNDLE to the proxy's CA certificate"
        ) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise TransientDownloadError(
            f"the connection to {urlsplit(url).hostname} failed or timed out ({TIMEOUT_SECONDS} s)"
        ) from error
    except requests.exceptions.ChunkedEncodingError as error:
        raise TransientDownloadError(
            f"the transfer was interrupted after {path.stat().st_size} bytes"
        ) from error
    except requests.RequestException as error:
        raise DownloadError(f"the request failed: {' '.join(str(error).split())[:300]}") from error


def _write_response_body(response: requests.Response, path: Path, mode: str) -> None:
    length = response.headers.get("Content-Length", "")
    total_bytes = int(length) if length.isdecimal() else 0
    with (
        path.open(mode) as file,
        create_progress_bar("downloading", total_bytes, DISPLAY_DELAY_SECONDS) as progress_bar,
    ):
        received_bytes = 0
        for chunk in response.iter_content(CHUNK_BYTES):
            file.write(chunk)
            # `tell` and Content-Length both count the bytes before decompression.
            progress_bar.update(response.raw.tell() - received_bytes)
            received_bytes = response.raw.tell()


def _reject_insecure_redirect(response: requests.Response, **_: Any) -> None:
    next_url = urljoin(response.url, response.headers["location"]) if response.is_redirect else ""
    if response.url.startswith("https:") and urlsplit(next_url).scheme == "http":
        raise DownloadError(f"refused a redirect from HTTPS to plain HTTP: {next_url}")


def _check_response_status(response: requests.Response) -> None:
    """Raise `TransientDownloadError` or `DownloadError` if `response` reports an error."""
    status = response.status_code
    if status == OPENML_ERROR_STATUS:
        try:
            record = ElementTree.fromstring(response.content)
        except ElementTree.ParseError as error:
            raise TransientDownloadError(f"HTTP status {status}") from error
        code = record.findtext("{*}code")
        if code == UNKNOWN_DATASET_CODE:
            raise DownloadError(f"OpenML error {code}: unknown dataset ID")
        error_type = TransientDownloadError if code == DATABASE_OVERLOAD_CODE else DownloadError
        raise error_type(f"OpenML error {code}: {record.findtext('{*}message', '')[:300]}")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in RETRIED_CLIENT_STATUSES:
        raise TransientDownloadError(f"HTTP status {status}")
    if not response.ok:
        raise DownloadError(f"HTTP status {status}")
