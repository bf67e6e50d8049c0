"""References to estimators and functions that a config contains as Python objects."""

import dis
import hashlib
import io
import re
import sys
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self

import cloudpickle

from klrbench.errors import InputError
from klrbench.experiment.user_code.imports import ImportGraph, is_user_file
from klrbench.experiment.user_code.modules import (
    list_module_names,
    pickle_by_value,
    unload_modified_modules,
)

# Class attributes that vary between processes or edits without changing the behaviour.
_IGNORED_CLASS_ATTRIBUTES = {"__firstlineno__", "__slotnames__", "__annotations_cache__"}
# The random identifier that cloudpickle gives each class that it serialises by value.
_CLASS_TRACKING_ID = re.compile(r"[0-9a-f]{32}")


class ObjectReference(str):
    """A Python object that is represented in a config by the string "<python DIGEST>:NAME".

    The digest covers the object's state, and the bytecode, closures and global variables of all of
    the user's code that it reaches, so a cache key with the string is never stale.
    Worker processes receive the same code by value.
    """

    _payload: bytes
    _imported_names: list[str]

    @classmethod
    def from_object(cls, value: Any) -> Self:
        """Return a reference to the current state of `value`."""
        name = getattr(value, "__name__", type(value).__name__)
        fingerprint = io.BytesIO()
        pickler = _FingerprintPickler(fingerprint)
        try:
            with pickle_by_value(list_module_names()):
                payload = cloudpickle.dumps(value)
                pickler.dump(value)
        except Exception as error:  # the user's object may raise anything
            raise InputError(
                f"{name} cannot be serialised for the cache key and the workers ({error}); define "
                f"it in a file and refer to it as 'file.py:{name}'"
            ) from error
        imported_names = sorted(pickler.imported_names)
        graph = ImportGraph.from_module_names(imported_names)
        unload_modified_modules(graph.user_files)
        digest = hashlib.sha256(fingerprint.getvalue() + graph.compute_digest().encode())
        reference = cls._from_payload(
            f"<python {digest.hexdigest()[:16]}>:{name}", payload, imported_names
        )
        # Unpickling a class in the process that defines it would overwrite its methods.
        reference.value = value
        return reference

    @classmethod
    def _from_payload(cls, text: str, payload: bytes, imported_names: list[str]) -> Self:
        reference = cls(text)
        reference._payload, reference._imported_names = payload, imported_names
        return reference

    @cached_property
    def value(self) -> Any:
        """The object, which a worker deserialises from the payload that its parent sent."""
        unload_modified_modules(ImportGraph.from_module_names(self._imported_names).user_files)
        return cloudpickle.loads(self._payload)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_payload, (str(self), self._payload, self._imported_names)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class _FingerprintPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler for content hashes, which omits file names, line numbers and random IDs.

    `imported_names` collects the modules that are not serialised by value: those that functions
    import when called, and the installed packages that define the objects' classes.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.imported_names: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.imported_names.update(_list_imported_names(value))
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            names = value.co_names, value.co_varnames, value.co_freevars
            return tuple, (
                (value.co_code, value.co_exceptiontable, value.co_consts, names, signature),
            )
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            self._add_installed_package(value)
        elif isinstance(value, type) and len(reduced) > 2:
            arguments = [
                argument
                for argument in reduced[1]
                if not (isinstance(argument, str) and _CLASS_TRACKING_ID.fullmatch(argument))
            ]
            attributes = reduced[2][0]
            names_to_hash = sorted(attributes.keys() - _IGNORED_CLASS_ATTRIBUTES)
            return tuple, (arguments,), [(name, attributes[name]) for name in names_to_hash]
        return reduced

    def _add_installed_package(self, value: Any) -> None:
        """Record the top-level package of the module, class or function `value`, if installed."""
        module = value if isinstance(value, ModuleType) else None
        if isinstance(value, type | FunctionType):
            module = sys.modules.get(value.__module__)
        if (file := getattr(module, "__file__", None)) and module and not is_user_file(file):
            self.imported_names.add(module.__name__.partition(".")[0])


def _list_imported_names(code: CodeType) -> list[str]:
    """Return the dotted names that the import statements in `code` refer to."""
    names, module_name = [], ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            names.append(module_name := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            names.append(f"{module_name}.{instruction.argval}")
    return names
