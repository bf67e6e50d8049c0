"""Code references: "package.module.name", "file.py:name" or an `ObjectReference`."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import cloudpickle
from pydantic import WrapValidator

from klrbench.errors import InputError, suggest_match
from klrbench.experiment.user_code.imports import ImportGraph, is_user_file
from klrbench.experiment.user_code.modules import (
    add_import_directory,
    list_module_names,
    pickle_by_value,
    record_sources,
    unload_modified_modules,
)
from klrbench.experiment.user_code.objects import ObjectReference
from klrbench.experiment.user_code.reachability import extract_reachable_source

# pydantic would convert an `ObjectReference` to a plain string.
CodeReference = Annotated[
    str,
    WrapValidator(
        lambda value, validate: value if isinstance(value, ObjectReference) else validate(value)
    ),
]

_provided_objects: ContextVar[dict[str, Any]] = ContextVar("provided_objects")


def _split_reference(reference: str) -> tuple[str, str]:
    """Return the module name or file path of `reference`, and the object's name."""
    module_path, _, name = reference.rpartition(":" if ":" in reference else ".")
    return module_path, name


def get_object_name(reference: str) -> str:
    """Return the unqualified name of the object that `reference` refers to."""
    return _split_reference(reference)[1]


def resolve_reference(reference: str, base_directory: Path) -> str:
    """Return `reference` with its file path, if it has one, made absolute."""
    module_path, name = _split_reference(reference)
    if not module_path.endswith(".py"):
        return reference
    return f"{(base_directory / Path(module_path).expanduser()).resolve()}:{name}"


def _build_import_graph(module_path: str) -> ImportGraph:
    if module_path.endswith(".py"):
        return ImportGraph.from_file(Path(module_path))
    return ImportGraph.from_module_names([module_path])


def _execute_file(path: Path) -> ModuleType:
    """Execute `path` as a new module, without reading or writing bytecode files."""
    module = ModuleType(f"klrbench_user_{path.stem}")
    code = compile(path.read_bytes(), str(path), "exec")
    module.__file__, sys.modules[module.__name__] = str(path), module
    previous_setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(code, vars(module))
    finally:
        sys.dont_write_bytecode = previous_setting
    return module


def _load_module(module_path: str) -> ModuleType:
    """Load the module or file `module_path`, with the current version of the files it imports."""
    is_file = module_path.endswith(".py")
    if is_file:
        add_import_directory(Path(module_path).parent)
    unload_modified_modules(_build_import_graph(module_path).user_files)
    module = _execute_file(Path(module_path)) if is_file else importlib.import_module(module_path)
    # The module may have extended sys.path, which makes further imports resolvable.
    record_sources(_build_import_graph(module_path).user_files)
    return module


def load_object(reference: str) -> Any:
    """Return the class, function or estimator that `reference` refers to."""
    if isinstance(reference, ObjectReference):
        return reference.value
    if reference in _provided_objects.get({}):
        return _provided_objects.get()[reference]
    module_path, name = _split_reference(reference)
    if not module_path or not name or reference.endswith(".py"):
        raise InputError(f"{reference!r} must have the form package.module.name or file.py:name")
    try:
        module = _load_module(module_path)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise InputError(f"cannot load {module_path}: {describe_exception(error)}") from error
    value = getattr(module, name, None)
    if not callable(value) and not hasattr(value, "fit"):
        hint = suggest_match(name, (name for name in dir(module) if not name.startswith("_")))
        raise InputError(f"{module_path} has no class or function {name!r}; {hint}")
    return value


def compute_code_digest(reference: str) -> str:
    """Return a hash of the source code of `reference`, which must have been loaded.

    It covers the user's files that the module imports transitively. For an installed module it
    covers the package's version and the Python files in the module's directory.
    """
    if isinstance(reference, ObjectReference):
        return str(reference)
    module_path, name = _split_reference(reference)
    if module_path.endswith(".py"):
        source = extract_reachable_source(Path(module_path).read_bytes(), name)
        imports_digest = ImportGraph.from_source(source, Path(module_path)).compute_digest()
        return hashlib.sha256(source + imports_digest.encode()).hexdigest()
    if (graph := _build_import_graph(module_path)).user_files:
        return graph.compute_digest()
    module = importlib.import_module(module_path)
    package = sys.modules[module_path.partition(".")[0]]
    digest = hashlib.sha256(str(getattr(package, "__version__", "")).encode())
    if file := getattr(module, "__file__", None):
        for path in sorted(Path(file).parent.glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, with its innermost line number in user code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if is_user_file(frame.filename) and not frame.filename.startswith("<frozen")
    ]
    location = f" (line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


def serialize_objects(references: Sequence[str]) -> bytes:
    """Serialise the objects of `references` for a host without access to the user's files."""
    objects = {
        reference: load_object(reference)
        for reference in references
        if not isinstance(reference, ObjectReference)
    }
    module_paths = [_split_reference(reference)[0] for reference in objects]
    files = {file for path in module_paths for file in _build_import_graph(path).user_files}
    try:
        with pickle_by_value(list_module_names(files)):
            return cloudpickle.dumps(objects)
    except Exception as error:  # the user's objects may raise anything
        raise InputError(f"cannot serialise {', '.join(objects)} for a worker: {error}") from error


@contextmanager
def provide_objects(payload: bytes | None) -> Iterator[None]:
    """Make `load_object` return the objects in `payload`, a result of `serialize_objects`."""
    token = _provided_objects.set(cloudpickle.loads(payload) if payload else {})
    try:
        yield
    finally:
        _provided_objects.reset(token)
