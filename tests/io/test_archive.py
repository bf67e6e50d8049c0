"""Array archives: round trips, and rejection of members that would exhaust memory."""

import io
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from klrbench.io.archive import load_state, read_json_member, save_state


def test_nested_state_round_trip_preserves_values():
    state = {"name": "a", "inner": {"array": np.eye(2).T, "empty": np.zeros((0, 3)), "none": None}}
    save_state(Path("a.npz"), state)
    np.testing.assert_equal(load_state(Path("a.npz")), state)


def test_compressed_member_is_rejected():
    np.savez_compressed(file := io.BytesIO(), record=np.frombuffer(b"{}", np.uint8))
    with pytest.raises(ValueError, match="is compressed"):
        read_json_member(file)


def test_member_shape_exceeding_file_size_is_rejected():
    with ZipFile(file := io.BytesIO(), "w") as archive, archive.open("record.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (2**40,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="exceeds the file size"):
        read_json_member(file)
