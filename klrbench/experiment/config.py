"""Loading of configs: shipped names, files, dicts, overrides and sweeps."""

import copy
import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from klrbench.data.dataset import expand_dataset_shorthand
from klrbench.errors import InputError, prefix_errors, suggest_match
from klrbench.experiment.config_values import convert_python_value, parse_yaml
from klrbench.experiment.settings import Experiment
from klrbench.fields import parse_numeric_strings, validate_config, wrap_in_list

MAX_CONFIG_BYTES = 100_000
MAX_SWEEP_POINTS = 500
MAX_REPEATS = 1_000_000

# Strings of the form "key.path=value" with a YAML value, or a mapping from key paths to values.
Overrides = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class SweepPoint:
    """One experiment of a config, and its value of each swept key."""

    values: dict[str, Any]
    experiment: Experiment


@dataclass(frozen=True)
class Config:
    """A validated config.

    Attributes
    ----------
    name
        The name of its run directory.
    base_directory
        The directory that its relative paths are resolved against.
    points
        Its sweep points. A config without a sweep has one.
    """

    name: str
    base_directory: Path
    points: list[SweepPoint]


class _Override(NamedTuple):
    """A `value` for `key_path`. `origin` identifies the override in error messages."""

    origin: str
    key_path: str
    value: Any


def list_shipped_configs() -> dict[str, Path]:
    """Return the path of each shipped config, by name."""
    package = Path(__file__).parents[1]
    # A wheel has the directory inside the package, and a checkout beside it.
    root = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return dict(sorted((path.stem, path) for path in root.rglob("*.yaml")))


def find_config(name_or_path: str) -> Path:
    """Return `name_or_path` if it is a file, otherwise the shipped config of that name."""
    if (path := Path(name_or_path)).is_file():
        return path
    shipped = list_shipped_configs()
    if name_or_path not in shipped:
        hint = suggest_match(path.stem, shipped)
        raise InputError(f"{name_or_path}: no such file or shipped config; {hint}")
    return shipped[name_or_path]


def load_config(path: Path, overrides: Overrides = ()) -> Config:
    """Read and validate the YAML file `path`, after applying `overrides`."""
    try:
        if (size := path.stat().st_size) > MAX_CONFIG_BYTES:
            raise InputError(f"a config may have at most {MAX_CONFIG_BYTES} bytes, got {size}")
        data = parse_yaml(path.read_bytes())
        if not isinstance(data, dict):
            raise InputError(
                "expected a mapping with the keys 'dataset' and 'scenario', "
                f"got {type(data).__name__}"
            )
        name, points = _validate_data(data, overrides)
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {error}") from error
    return Config(name or path.stem, path.parent, points)


def build_config(data: Mapping[str, Any], overrides: Overrides = ()) -> Config:
    """Validate the Python mapping `data`, after applying `overrides`.

    Without the key `name`, the name is derived from the settings, so that different configs do not
    replace each other's results.
    """
    name, points = _validate_data(convert_python_value(data), overrides)
    settings = "".join(point.experiment.model_dump_json() for point in points)
    default_name = f"experiment_{hashlib.sha256(settings.encode()).hexdigest()[:8]}"
    return Config(name or default_name, Path(), points)


def _validate_data(
    data: dict[str, Any], overrides: Overrides
) -> tuple[str | None, list[SweepPoint]]:
    """Apply `overrides` to `data` in place. Return its `name`, if any, and its sweep points."""
    point_overrides = []
    for override in _parse_overrides(overrides):
        if _has_swept_parent_key(data, override.key_path):
            point_overrides.append(override)
        _apply_override(data, override)
    name = data.pop("name", None)
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,99}", str(name)):
        raise InputError(
            f"name: must have 1 to 100 letters, digits, '_', '-' or '.', and start with a letter, "
            f"a digit or '_', got {name!r}"
        )
    return None if name is None else str(name), _expand_sweep(data, point_overrides)


def _parse_overrides(overrides: Overrides) -> list[_Override]:
    if isinstance(overrides, Mapping):
        return [
            _Override(f"overrides[{key!r}]", str(key), convert_python_value(value, (str(key),)))
            for key, value in overrides.items()
        ]
    parsed = []
    for text in overrides:
        key_path, separator, value = text.partition("=")
        with prefix_errors(origin := f"--set {text}"):
            if not separator or not key_path.strip():
                raise InputError("expected an override of the form key.path=value")
            parsed.append(_Override(origin, key_path.strip(), parse_yaml(value)))
    return parsed


def _has_swept_parent_key(data: dict[str, Any], key_path: str) -> bool:
    """Return whether a sweep replaces a block that contains `key_path`."""
    sweep = data.get("sweep")
    return isinstance(sweep, dict) and any(key_path.startswith(f"{key}.") for key in sweep)


def _apply_override(data: dict[str, Any], override: _Override) -> None:
    if isinstance(data.get("sweep"), dict):
        # Overriding a swept key removes it from the sweep.
        data["sweep"].pop(override.key_path, None)
    with prefix_errors(override.origin):
        _set_nested_key(data, override.key_path, override.value)


def _set_nested_key(data: dict[str, Any], key_path: str, value: Any) -> None:
    """Set the dotted `key_path` of `data` to a copy of `value`, creating missing blocks."""
    # A key of the `sweep` block is itself a dotted path.
    *parents, key = key_path.split(".", 1 if key_path.startswith("sweep.") else -1)
    for parent in parents:
        block = data.get(parent) or {}
        data[parent] = expand_dataset_shorthand(block) if parent == "dataset" else block
        data = data[parent]
        if not isinstance(data, dict):
            raise InputError(f"{parent} must be a mapping to set its key {key!r}, got {data!r}")
    data[key] = copy.deepcopy(value)


def _expand_sweep(data: dict[str, Any], overrides: Sequence[_Override]) -> list[SweepPoint]:
    """Return one sweep point per combination of swept values, with `overrides` applied."""
    sweep = data.pop("sweep", None) or {}
    if not isinstance(sweep, dict):
        raise InputError(f"sweep: must be a mapping from keys to lists of values, got {sweep!r}")
    values_by_key = {str(key): wrap_in_list(values) for key, values in sweep.items()}
    for key, values in values_by_key.items():
        if not values or len({repr(parse_numeric_strings(v)) for v in values}) < len(values):
            raise InputError(
                f"sweep.{key}: must be a non-empty list of distinct values, got {values!r}"
            )
    if (point_count := math.prod(map(len, values_by_key.values()))) > MAX_SWEEP_POINTS:
        raise InputError(f"sweep: {point_count} points exceed the limit of {MAX_SWEEP_POINTS}")
    points = []
    for combination in itertools.product(*values_by_key.values()):
        values, point_data = dict(zip(values_by_key, combination, strict=True)), copy.deepcopy(data)
        # Shorter keys come first, so that setting a block does not overwrite a key inside it.
        for key in sorted(values, key=len):
            with prefix_errors(f"sweep.{key}"):
                _set_nested_key(point_data, key, values[key])
        for override in overrides:
            _apply_override(point_data, override)
        experiment = validate_config(Experiment, point_data)
        points.append(SweepPoint(parse_numeric_strings(values), experiment))
    repeat_count = sum(p.experiment.seeds.sources * p.experiment.seeds.targets for p in points)
    if repeat_count > MAX_REPEATS:
        raise InputError(f"seeds: {repeat_count} repeats exceed the limit of {MAX_REPEATS}")
    return points
