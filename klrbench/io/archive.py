"""Serialization of nested arrays and JSON values as uncompressed .npz archives, without pickle."""

import io
import json
import logging
import math
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from klrbench.io.atomic import open_atomic

logger = logging.getLogger(__name__)

# Nested dictionaries whose values are NumPy arrays or JSON values.
State = dict[str, Any]

JSON_MEMBER_NAME = "record"


def save_state(path: Path, state: State) -> None:
    """Write `state` to `path` atomically."""
    with open_atomic(path) as file:
        pack_state(file, state)


def load_state(path: Path) -> State | None:
    """Deserialize the state at `path`. Return None if the file is missing or corrupt."""
    try:
        with path.open("rb") as file:
            return unpack_state(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except MemoryError:
        raise
    except Exception as error:  # a corrupt file can raise any parser's exception
        logger.warning("ignoring the corrupt file %s (%s)", path, error)
        return None


def pack_state(file: BinaryIO, state: State) -> None:
    """Serialize `state` to `file`: one member per array, named by its key path, plus JSON."""
    arrays: dict[str, Any] = {}

    def extract_arrays(node: State, prefix: str) -> State:
        json_node = {}
        for key, value in node.items():
            if isinstance(value, np.ndarray):
                arrays[prefix + key] = value
            elif isinstance(value, dict):
                json_node[key] = extract_arrays(value, f"{prefix}{key}.")
            else:
                json_node[key] = value
        return json_node

    json_bytes = json.dumps(extract_arrays(state, "")).encode()
    arrays[JSON_MEMBER_NAME] = np.frombuffer(json_bytes, np.uint8)
    np.savez(file, allow_pickle=False, **arrays)


def read_json_member(file: BinaryIO) -> State:
    """Deserialize only the JSON member of the archive `file`, without loading its arrays."""
    _check_member_sizes(file)
    with np.load(file, allow_pickle=False) as members:
        return json.loads(members[JSON_MEMBER_NAME].tobytes())


def unpack_state(file: BinaryIO) -> State:
    """Deserialize the state from the archive `file`, verifying the zip checksums."""
    state = read_json_member(file)
    file.seek(0)
    with np.load(file, allow_pickle=False) as members:
        for dotted_path in set(members.files) - {JSON_MEMBER_NAME}:
            *parent_keys, key = dotted_path.split(".")
            node = state
            for parent_key in parent_keys:
                node = node[parent_key]
            node[key] = members[dotted_path]
    return state


def _check_member_sizes(file: BinaryIO) -> None:
    """Raise `ValueError` if reading the arrays would allocate more than the size of `file`."""
    remaining_bytes = file.seek(0, io.SEEK_END)
    with ZipFile(file) as archive:
        for member in archive.infolist():
            if member.compress_type != ZIP_STORED:
                raise ValueError(f"archive member {member.filename!r} is compressed")
            with archive.open(member) as content:
                if np.lib.format.read_magic(content) != (1, 0):
                    raise ValueError(f"member {member.filename!r} is not in .npy format 1.0")
                shape, _, dtype = np.lib.format.read_array_header_1_0(content)
            remaining_bytes -= abs(math.prod(shape)) * max(1, dtype.itemsize)
            if remaining_bytes < 0:
                raise ValueError(
                    f"member {member.filename!r} of shape {shape} exceeds the file size"
                )
    file.seek(0)
