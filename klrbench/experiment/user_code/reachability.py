"""Dead-code elimination on an estimator's source file, before it is hashed for the cache key.

A metric or a prior estimator can then be added to the estimator's file without causing a refit.
"""

import ast
from collections.abc import Iterable

from klrbench.experiment.user_code.imports import ImportGraph

# Identifiers through which code can reach a function without naming it.
_REFLECTION_NAMES = {"globals", "locals", "vars", "eval", "exec", "modules", "__globals__"}


def _collect_identifiers(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the variable names, attribute names and string constants in `nodes`."""
    identifiers = set()
    for node in (child for root in nodes for child in ast.walk(root)):
        if isinstance(node, ast.Name):
            identifiers.add(node.id)
        elif isinstance(node, ast.Attribute):
            identifiers.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            identifiers.add(node.value)
    return identifiers


def _is_removable(node: ast.stmt, used_names: set[str]) -> bool:
    # A decorator may register the function, and Python itself calls a module's `__getattr__`.
    return (
        isinstance(node, ast.FunctionDef)
        and not node.decorator_list
        and not node.name.startswith("__")
        and node.name not in used_names
    )


def _drop_imports(node: ast.Import | ast.ImportFrom, names: set[str]) -> None:
    """Remove from `node` the imports of installed packages that are bound to one of `names`."""
    if isinstance(node, ast.ImportFrom) and node.level:
        return
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    node.names = [
        alias
        for alias in node.names
        if (alias.asname or alias.name.partition(".")[0]) not in names
        or ImportGraph.from_module_names([prefix + alias.name]).user_files
    ]


def extract_reachable_source(source: bytes, entry_name: str) -> bytes:
    """Return `source` without the top-level functions that `entry_name` cannot reach.

    Imports of installed packages that only those functions use are removed too. All other
    statements are kept, because they can have side effects.
    """
    body, used_names = ast.parse(source).body, {entry_name}
    while True:
        statements = [node for node in body if not _is_removable(node, used_names)]
        if (identifiers := _collect_identifiers(statements)) <= used_names:
            break
        used_names |= identifiers
    if used_names & _REFLECTION_NAMES:
        return source
    unreachable_names = _collect_identifiers(body) - used_names
    lines = []
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            _drop_imports(node, unreachable_names)
            if not node.names:
                continue
        lines.append(ast.unparse(node))
    return "\n".join(lines).encode()
