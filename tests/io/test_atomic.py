"""Tests of atomic file writes and output path validation."""

from pathlib import Path

import pytest

from klrbench.errors import InputError
from klrbench.io.atomic import check_replaceable, write_text_atomic


def test_missing_directories_are_created():
    write_text_atomic(Path("a/b/c.txt"), "é")
    assert Path("a/b/c.txt").read_bytes() == "é".encode()


def test_path_with_regular_file_as_ancestor_is_rejected():
    Path("a").touch()
    with pytest.raises(InputError, match="a is not a writable directory"):
        check_replaceable(Path("a/b/c.txt"))
