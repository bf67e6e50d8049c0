"""Tests of OpenML downloads and the download cache, against a loopback stub server."""

import io
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from helpers import COMMAND, make_blobs
from openml_server import OpenMLServer

from klrbench.data.dataset import DatasetSettings
from klrbench.data.load import load_dataset
from klrbench.data.sources import download, http
from klrbench.data.sources.catalogue import CATALOGUE

X, Y = make_blobs(60, 3, 2)
FRAME = pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "class": pd.Categorical(Y.astype(str))})
HEADER = "@relation r\n@attribute u real\n@attribute v real\n@attribute class {0,1,2}\n@data\n"
PARQUET = FRAME.to_parquet()
ARFF = (HEADER + FRAME.to_csv(header=False, index=False, lineterminator="\n")).encode()


@pytest.fixture
def start_server(monkeypatch):
    monkeypatch.setattr(download, "MAX_ATTEMPTS", 2)
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 5)
    monkeypatch.setattr(http, "RETRY_DELAY_SECONDS", 0)
    servers = []

    def start_stub_server(arff=ARFF, **options):
        servers.append(OpenMLServer(arff, **options))
        monkeypatch.setenv("KLRBENCH_OPENML_SERVER", servers[-1].api)
        return servers[-1]

    yield start_stub_server
    for server in servers:
        server.close()


def fetch_dataset():
    return load_dataset(DatasetSettings(openml=7))


@pytest.mark.parametrize("parquet", [None, b"not read while the ARFF file is valid"])
def test_download_has_expected_values_and_is_cached(start_server, parquet):
    server = start_server(parquet=parquet)
    dataset = fetch_dataset()
    np.testing.assert_array_equal(dataset.X, X)
    np.testing.assert_array_equal(dataset.labels, Y)
    assert server.requests[-1].endswith(".arff")
    server.requests.clear()
    assert fetch_dataset().checksum == dataset.checksum
    assert not server.requests
    assert {path.suffix for path in Path("downloads").rglob("*.*") if path.is_file()} <= {
        ".npz",
        ".lock",
    }


def test_download_cache_is_keyed_by_server(start_server):
    start_server()
    assert len(fetch_dataset().X) == 60
    start_server(ARFF + b"0,0,1\n")
    assert len(fetch_dataset().X) == 61


def test_truncated_cache_file_is_downloaded_again(start_server):
    start_server()
    checksum = fetch_dataset().checksum
    (cached,) = Path("downloads").rglob("*.npz")
    cached.write_bytes(cached.read_bytes()[:-200])
    assert fetch_dataset().checksum == checksum


@pytest.mark.parametrize("fault", ["timeout", "503", "503-html", "truncated", "bad-md5"])
def test_failed_download_reports_url_and_writes_no_cache_file(
    start_server, cli, fault, monkeypatch
):
    if fault == "timeout":
        monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.1)
    start_server(fault=fault)
    status, _, messages = cli("fetch", 7)
    assert status == 1
    assert "could not get OpenML dataset 7" in messages
    assert re.search(r"error: .*http://127.0.0.1:\d+/\S+\.(arff|pq)", messages)
    assert not list(Path("downloads").rglob("*.npz"))


@pytest.mark.parametrize("fault", ["503", "truncated", "bad-md5"])
def test_failed_download_preserves_cached_dataset(start_server, cli, fault):
    server = start_server()
    checksum, server.fault = fetch_dataset().checksum, fault
    Path("a.yaml").write_text("dataset: {openml: 7, ignore: [u]}\nscenario: {kind: long_tail}")
    assert cli("run", "a.yaml")[0] == 1
    assert fetch_dataset().checksum == checksum


def test_download_by_name_rejects_catalogue_shape_mismatch(start_server, cli):
    start_server(dataset_id=41167)
    status, _, messages = cli("fetch", "dionis")
    assert status == 1
    assert "(416188, 60, 355)" in messages
    assert "KLRBENCH_DATA_DIR" in messages


def test_dataset_cached_by_id_is_verified_when_loaded_by_name(start_server, cli):
    start_server(dataset_id=41167)
    assert cli("fetch", 41167)[0] == 0
    assert cli("fetch", "dionis")[0] == 1


@pytest.mark.slow
def test_two_processes_on_a_cold_cache_download_once(start_server):
    server = start_server()
    processes = [subprocess.Popen([*COMMAND, "fetch", "7"]) for _ in range(2)]
    assert [process.wait(60) for process in processes] == [0, 0]
    assert sum(path.endswith(".arff") for path in server.requests) == 1


def test_cache_file_without_schema_is_loaded(start_server):
    server = start_server()
    checksum = fetch_dataset().checksum
    (cached,) = Path("downloads").rglob("*.npz")
    record = b'{"title": "generated", "origin": "OpenML 7", "classes": ["0", "1", "2"]}'
    np.savez(cached, record=np.frombuffer(record, np.uint8), X=X, labels=Y, indicators=Y[:0])
    server.fault = "503"
    assert fetch_dataset().checksum == checksum


def test_deactivated_status_and_multiple_targets_are_reported(start_server, cli):
    start_server().fields.update(status="deactivated", default_target_attribute="class,v")
    status, _, messages = cli("fetch", 7)
    assert status == 2
    assert "deactivated" in messages
    assert "several targets" in messages
    assert load_dataset(DatasetSettings(openml=7, label="class")).shape == (60, 1, 3)


def test_tls_failure_is_reported(start_server, cli, monkeypatch):
    monkeypatch.setenv("KLRBENCH_OPENML_SERVER", start_server().api.replace("http:", "https:"))
    monkeypatch.setattr(
        "openml_server.OpenMLRequestHandler.handle", lambda self: self.wfile.write(b"plain text")
    )
    status, _, messages = cli("fetch", 7)
    assert status == 1
    assert "TLS" in messages


@pytest.mark.parametrize("redirects", [False, True])
def test_https_is_never_downgraded_to_http(start_server, cli, monkeypatch, redirects):
    server, requested_urls = start_server(), []

    def send(adapter, request, **options):
        requested_urls.append(request.url)
        response = requests.Response()
        response.url, response.request = request.url, request
        response.status_code, body = server.get_response(request.url)
        response.raw = io.BytesIO(body)
        if redirects:
            response.status_code, response.headers["location"] = 302, server.api
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    monkeypatch.setenv("KLRBENCH_OPENML_SERVER", server.api.replace("http:", "https:"))
    status, _, messages = cli("fetch", 7)
    assert (status, "plain HTTP" in messages) == (redirects, redirects)
    assert all(url.startswith("https:") for url in requested_urls)


def test_local_file_with_openml_label_name_is_loaded(monkeypatch):
    monkeypatch.setenv("KLRBENCH_DATA_DIR", ".")
    monkeypatch.setitem(CATALOGUE, "aloi", replace(CATALOGUE["aloi"], shape=(60, 2, 3)))
    FRAME.rename(columns={"class": "target"}).iloc[:, ::-1].to_parquet("aloi.parquet")
    np.testing.assert_array_equal(load_dataset(DatasetSettings(name="aloi")).labels, Y)


@pytest.mark.parametrize("fault", ["107-once", "truncated-resumable"])
def test_transient_fault_is_retried(start_server, monkeypatch, fault):
    monkeypatch.setattr(http, "CHUNK_BYTES", 64)
    start_server(fault=fault)
    np.testing.assert_array_equal(fetch_dataset().X, X)


@pytest.mark.parametrize("fault", ["arff-404", "truncated", "bad-md5"])
def test_parquet_fallback_checksum_equals_arff_checksum(start_server, fault):
    frame = pd.DataFrame({"u": X[:, 0], "code": Y * 5, "class": Y > 0})
    header = (
        "@relation r\n@attribute u real\n@attribute code {0,5,10}\n@attribute class {False,True}"
    )
    arff = f"{header}\n@data\n{frame.to_csv(header=False, index=False)}".encode()
    start_server(arff)
    expected_checksum = fetch_dataset().checksum
    server = start_server(arff, parquet=frame.to_parquet(), fault=fault)
    server.shape = frame.shape
    server.nominal_values = {"code": ["0", "5", "10"], "class": ["False", "True"]}
    assert fetch_dataset().checksum == expected_checksum
    assert server.parquet_path in server.requests


@pytest.mark.parametrize(
    ("parquet", "message"),
    [(FRAME[:50].to_parquet(), "(50, 3), expected (60, 3)"), (PARQUET[:-9], "not a readable")],
    ids=["fewer rows", "truncated"],
)
def test_invalid_parquet_file_is_rejected(start_server, cli, parquet, message):
    start_server(parquet=parquet, fault="arff-404").shape = FRAME.shape
    status, _, messages = cli("fetch", 7)
    assert status == 1
    assert message in messages
    assert not list(Path("downloads").rglob("*.npz"))


def test_catalogue_dataset_is_downloaded_during_api_outage(start_server, monkeypatch):
    monkeypatch.setitem(CATALOGUE, "dionis", replace(CATALOGUE["dionis"], shape=(60, 2, 3)))
    start_server(parquet=PARQUET, dataset_id=41167, fault="api-504")
    np.testing.assert_array_equal(load_dataset(DatasetSettings(name="dionis")).X, X)


def test_arff_download_is_decoded_with_the_configured_encoding(start_server, cli):
    start_server(ARFF.replace(b"@attribute u", "@attribute é".encode("cp1252")))
    assert "set dataset.encoding" in cli("fetch", 7)[2]
    assert load_dataset(DatasetSettings(openml=7, encoding="cp1252")).schema[0].name == "é"


@pytest.mark.slow
def test_download_succeeds_without_writable_home_directory(start_server, monkeypatch):
    start_server()
    Path("home").touch()
    for variable in ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "OPENML_CACHE_DIR"):
        monkeypatch.setenv(variable, str(Path("home", variable).resolve()))
    assert subprocess.run([*COMMAND, "fetch", "7"], check=False).returncode == 0
