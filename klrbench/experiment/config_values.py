"""Conversion of YAML text and Python values to the JSON data of a config."""

import os
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import yaml

from klrbench.errors import InputError
from klrbench.experiment.user_code.objects import ObjectReference

MAX_YAML_NODES = 5000
MAX_NESTING_DEPTH = 20


class _ConfigLoader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys and does not read 010 as an octal number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    raise InputError(f"line {key.start_mark.line + 1}: duplicate key {key.value!r}")
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        # As a string, a column name keeps its leading zeros, and numeric fields still parse it.
        return int(node.value) if node.value.isdigit() and node.value[0] != "0" else str(node.value)


_ConfigLoader.add_constructor("tag:yaml.org,2002:int", _ConfigLoader.construct_integer)


def parse_yaml(text: bytes | str) -> Any:
    """Return the value of the YAML document `text`, or raise `InputError`."""
    try:
        nodes, node_count = [yaml.compose(text, _ConfigLoader)], 0
        # Aliases let a small document expand exponentially, so count the nodes level by level.
        for _ in range(MAX_NESTING_DEPTH):
            nodes = [child for node in nodes for child in _get_child_nodes(node)]
            if (node_count := node_count + len(nodes)) > MAX_YAML_NODES:
                break
        if nodes:
            raise RecursionError
        return yaml.load(text, _ConfigLoader)
    except RecursionError as error:
        raise InputError(
            f"the config exceeds the limit of {MAX_YAML_NODES} values or {MAX_NESTING_DEPTH} levels"
        ) from error
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(
            f"the config is not UTF-8 text ({str(error).splitlines()[0]}); save it as UTF-8"
        ) from error
    except ValueError as error:
        raise InputError(f"not valid YAML: {error}") from error


def _get_child_nodes(node: yaml.Node | None) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def convert_python_value(value: Any, keys: tuple[str, ...] = (), depth: int = 0) -> Any:
    """Return a copy of `value` as JSON data, with estimators and functions as `ObjectReference`.

    `keys` is the path of `value` in the config, and `depth` is its nesting level.
    """
    location = ".".join(keys)
    if depth > MAX_NESTING_DEPTH:
        raise InputError(f"{location}: exceeds the limit of {MAX_NESTING_DEPTH} nesting levels")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {
            key: convert_python_value(item, (*keys, str(key)), depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [convert_python_value(item, keys, depth + 1) for item in value]
    # These blocks accept any string, so a reference in them would not be rejected later.
    if {"params", "grid"}.isdisjoint(location.split(".")) and (
        callable(value) or hasattr(value, "fit")
    ):
        return ObjectReference.from_object(value)
    raise InputError(
        f"{location}: a value of type {type(value).__name__} is not supported here; use numbers, "
        "strings, lists and dicts, or an estimator or function as a model, method or metric"
    )
