"""Static analysis of the files that a user's code imports, for cache keys."""

import ast
import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Self

# The standard library and this package.
_LIBRARY_PREFIXES = tuple(
    os.path.join(directory, "")  # noqa: PTH118
    for directory in (sysconfig.get_path("stdlib"), Path(__file__).parents[2])
)
_INSTALLATION_DIRECTORY = re.compile(r"[\\/](site|dist)-packages[\\/]")
# Calls that load code by a name that static analysis cannot resolve.
_DYNAMIC_IMPORT = re.compile(
    rb"import_module|__import__|spec_from_file_location|runpy|(?<![\w.])exec\("
)


def is_user_file(file_name: str) -> bool:
    """Return whether `file_name` is outside the standard library and installed packages."""
    return not (
        file_name.startswith(_LIBRARY_PREFIXES) or _INSTALLATION_DIRECTORY.search(file_name)
    )


@dataclass
class ImportGraph:
    """The files that some code can import, including imports inside its functions.

    Attributes
    ----------
    user_files
        The user's source files, followed transitively.
    installed_files
        The top-level file of each installed package that one of them imports.
    """

    user_files: set[Path] = field(default_factory=set)
    installed_files: set[Path] = field(default_factory=set)

    @classmethod
    def from_module_names(cls, module_names: Iterable[str]) -> Self:
        """Return the graph of the absolute imports `module_names`."""
        graph = cls()
        for module_name in module_names:
            graph._add_module(module_name)
        return graph

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Return the graph of the source file `path`."""
        graph = cls()
        graph._add_file(path)
        return graph

    @classmethod
    def from_source(cls, source: bytes, path: Path) -> Self:
        """Return the graph of the imports in `source`, as if it were the content of `path`."""
        graph = cls()
        graph._add_imports(source, path)
        return graph

    def compute_digest(self) -> str:
        """Return a hash that changes if a user's file is edited or a package is reinstalled."""
        digest = hashlib.sha256()
        for path in sorted(self.user_files):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        for path in sorted(self.installed_files):
            digest.update(f"{path} {path.stat().st_mtime_ns}".encode())
        return digest.hexdigest()

    def _add_module(self, module_name: str) -> None:
        package_name, *submodule_names = module_name.split(".")
        if package_name in sys.stdlib_module_names:
            return
        try:
            spec = find_spec(package_name)
        except (ImportError, ValueError):
            return
        if spec is None:
            return
        if spec.has_location and spec.origin and Path(spec.origin).is_file():
            if is_user_file(spec.origin) and spec.origin.endswith(".py"):
                self._add_file(Path(spec.origin))
            elif package_name != "klrbench":
                self.installed_files.add(Path(spec.origin))
        for directory in filter(
            is_user_file, (f"{d}/" for d in spec.submodule_search_locations or ())
        ):
            self._add_submodules(Path(directory), submodule_names)

    def _add_submodules(self, directory: Path, names: Iterable[str]) -> None:
        """Add the file of each package and module on the dotted path `names` below `directory`."""
        for name in names:
            self._add_file(directory / f"{name}.py")
            directory /= name
            self._add_file(directory / "__init__.py")

    def _add_file(self, path: Path) -> None:
        if not path.is_file() or (path := path.resolve()) in self.user_files:
            return
        self.user_files.add(path)
        self._add_imports(path.read_bytes(), path)

    def _add_imports(self, source: bytes, path: Path) -> None:
        for level, module_name in _iter_imports(source):
            if not level:
                self._add_module(module_name)
            elif level <= len(path.parents):
                self._add_submodules(path.parents[level - 1], filter(None, module_name.split(".")))
        if _DYNAMIC_IMPORT.search(source):
            for other_path in _iter_source_files(path.parent):
                self._add_file(other_path)


def _iter_imports(source: bytes) -> Iterator[tuple[int, str]]:
    """Yield the relative level and the dotted name of everything that `source` imports."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        # Importing the file reports the error, if it is imported at all.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            # An imported name may be a submodule.
            yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)


def _iter_source_files(root: Path) -> Iterator[Path]:
    """Yield the Python files below `root`, outside hidden directories and installed packages."""
    for directory, subdirectory_names, file_names in root.walk():
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if not name.startswith(".") and is_user_file(f"{directory / name}/")
        ]
        yield from (directory / name for name in file_names if name.endswith(".py"))
