"""Management of the user's modules in `sys.modules` and of their directories in `sys.path`.

The user's files can change while a notebook or worker is running. A cache key hashes the files on
disk, so the loaded modules have to match them.
"""

import importlib
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

import cloudpickle
import psutil

from klrbench.experiment.user_code.imports import is_user_file

# The content of each user's file when it was last checked.
_sources: dict[Path, bytes] = {}
# The directories that were appended to `sys.path`, the most recently used first.
_added_directories: list[Path] = []


def _find_user_modules() -> dict[str, Path]:
    """Return the source file of each loaded user's module, by module name."""
    files = {
        name: vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and name not in ("__main__", "__mp_main__")
    }
    return {
        name: Path(file).resolve()
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and is_user_file(file)
    }


def list_module_names(files: Collection[Path] | None = None) -> list[str]:
    """Return the loaded modules of the user's `files`, and their parent namespace packages.

    If `files` is None, all of the user's loaded modules are returned.
    """
    names = {name for name, file in _find_user_modules().items() if files is None or file in files}
    parent_names = {name.rsplit(".", n)[0] for name in names for n in range(1, name.count(".") + 1)}
    namespace_names = {
        name
        for name in parent_names
        if name in sys.modules and not getattr(sys.modules[name], "__file__", None)
    }
    return sorted(names | namespace_names)


def _unload_modules(files: Collection[Path]) -> None:
    for name in list_module_names(files):
        del sys.modules[name]


def add_import_directory(directory: Path) -> None:
    """Make the modules in `directory` importable, with precedence over other configs' modules."""
    if _added_directories[:1] != [directory]:
        for other in _added_directories:
            if other != directory:
                _unload_modules([file for file in _sources if file.is_relative_to(other)])
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in _added_directories]
    if str(directory) not in sys.path:
        _added_directories[:] = dict.fromkeys([directory, *_added_directories])
    sys.path += map(str, _added_directories)
    importlib.invalidate_caches()


def unload_modified_modules(files: Collection[Path]) -> None:
    """Unload the user's modules if one of `files` may have been edited since it was imported."""
    sources = {file: file.read_bytes() for file in files}
    edited_files = {file for file in files if _sources.get(file, sources[file]) != sources[file]}
    for file in edited_files:
        # Python's bytecode cache misses an edit of equal size within one second.
        with suppress(OSError):
            Path(cache_from_source(str(file))).unlink()
    start_time = psutil.Process().create_time()
    edited_files |= {f for f in files if f not in _sources and f.stat().st_mtime >= start_time}
    _sources.update(sources)
    if list_module_names(edited_files):
        # An unmodified module may hold objects that it imported from a modified one.
        _unload_modules(_sources)


def record_sources(files: Collection[Path]) -> None:
    """Record the content of those `files` that were imported but are not yet in `_sources`."""
    _sources.update({file: file.read_bytes() for file in files if file not in _sources})


@contextmanager
def pickle_by_value(module_names: Sequence[str]) -> Iterator[None]:
    """Make cloudpickle serialise the content of `module_names` instead of importing them."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = {sys.modules[name] for name in module_names}
    modules = {
        module
        for module in modules
        if module.__name__ in sys.modules and module.__name__ not in registered_names
    }
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            with suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)
