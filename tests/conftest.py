import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

DATA_DIR = os.environ.get("KLRBENCH_DATA_DIR") and Path(os.environ["KLRBENCH_DATA_DIR"]).resolve()


@pytest.fixture(scope="session")
def refusing_server():
    """URL of a reserved loopback port that refuses connections."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved_socket.getsockname()[1]}/api/v1/xml"


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch, refusing_server):
    """Isolate each test from the user's data directory and caches, and from remote hosts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KLRBENCH_DATA_DIR", raising=False)
    monkeypatch.setenv("KLRBENCH_CACHE_DIR", str(tmp_path / "downloads"))
    monkeypatch.setenv("OPENML_CACHE_DIR", str(tmp_path / "openml"))
    monkeypatch.setenv("KLRBENCH_OPENML_SERVER", refusing_server)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def real_data(monkeypatch):
    """Expose the datasets in KLRBENCH_DATA_DIR, or skip the test if it is not set."""
    if not DATA_DIR:
        pytest.skip("needs KLRBENCH_DATA_DIR with satimage and gas-drift")
    monkeypatch.setenv("KLRBENCH_DATA_DIR", str(DATA_DIR))


@pytest.fixture
def cli(capsys, monkeypatch):
    """A function that runs the CLI in-process and returns its exit code, stdout and stderr."""
    from klrbench.cli.app import main

    def run_cli(*arguments):
        monkeypatch.setattr("sys.argv", ["klrbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_cli


@pytest.fixture(autouse=True)
def strict_cpu_tensors(request, monkeypatch):
    """Make CPU tensors as strict as CUDA tensors in tests marked `tensors`.

    Mixing a tensor with a NumPy array, or with a tensor on the default device, then raises.
    """
    if not request.node.get_closest_marker("tensors"):
        yield
        return
    import torch

    def reject_conversion(*arguments, **options):
        raise TypeError("implicit conversion of a tensor to a NumPy array")

    torch.set_num_threads(1)
    monkeypatch.setattr(torch.Tensor, "__array__", reject_conversion)
    monkeypatch.setattr(torch.Tensor, "__array_wrap__", reject_conversion)
    with torch.device("meta"):
        yield
