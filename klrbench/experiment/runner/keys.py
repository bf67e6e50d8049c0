"""The cache keys of fitted models and of scores.

Every source file and every setting is part of a key unless it is explicitly excluded. Forgetting to
exclude a new one can therefore cause an unnecessary recomputation, but never a stale result.
"""

import ast
import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from klrbench.experiment.methods import LearnerFactory
from klrbench.experiment.settings import Experiment
from klrbench.models.base import Learner

PACKAGE_DIRECTORY = Path(__file__).parents[2]

# Files and directories that cannot affect any cached value.
NON_NUMERICAL_PATHS = (
    "__init__.py",
    "api/",
    "cli/",
    "diagnostics/",
    "estimators/",
    "experiment/runner/manifest.py",
    "experiment/runner/records.py",
    "experiment/runner/pending.py",
    "kernel/neighbours.py",
    "papers/",
    "prediction/",
    "report/",
)
# Files and directories that affect the scores of a fitted model, but not the model.
SCORING_ONLY_PATHS = (
    "experiment/methods.py",
    "experiment/runner/scoring.py",
    "experiment/user_method.py",
    "experiment/user_metric.py",
    "results/",
    "shift/",
)
# Config blocks that are covered by the model key, only select or label scores, or are not cached.
KEYS_OUTSIDE_SCORE_KEY = {
    "dataset",
    "seeds",
    "model",
    "methods",
    "metrics",
    "display_names",
    "expect",
}


def compute_model_key(
    experiment: Experiment, factory: LearnerFactory, learner: Learner, input_digests: list[str]
) -> str:
    """Return the key of `learner`'s models.

    `input_digests` identify the dataset, the device and the user's code.
    """
    source_settings = experiment.scenario.get_source_settings(factory.uses_candidates)
    seeds = experiment.seeds.model_dump(exclude={"sources", "targets"})
    training = [input_digests, seeds, source_settings, factory.uses_candidates]
    return hash_json([hash_fitting_code(), training, repr(learner)])


def compute_score_key(
    experiment: Experiment, factory: LearnerFactory, model_key: str, min_probability: float
) -> str:
    """Return the key of the scores of the models `model_key`, truncated at `min_probability`."""
    settings = experiment.model_dump(exclude=KEYS_OUTSIDE_SCORE_KEY)
    user_methods = [m.model_dump() for m in experiment.user_methods if m.name == factory.name]
    return hash_json([hash_scoring_code(), model_key, settings, min_probability, user_methods])


def hash_json(value: object) -> str:
    """Return a 128-bit hexadecimal hash of the JSON-serialisable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def hash_fitting_code() -> str:
    """Return a hash of the code that a fitted model depends on."""
    return _hash_package(PACKAGE_DIRECTORY, (*NON_NUMERICAL_PATHS, *SCORING_ONLY_PATHS))


def hash_scoring_code() -> str:
    """Return a hash of the code that scores depend on, which includes the fitting code."""
    return _hash_package(PACKAGE_DIRECTORY, NON_NUMERICAL_PATHS)


@cache
def _hash_package(directory: Path, excluded_paths: tuple[str, ...]) -> str:
    files = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*.py")}
    syntax_trees = {
        name: _dump_syntax_tree(path)
        for name, path in files.items()
        if not name.startswith(excluded_paths)
    }
    return hash_json([np.__version__, version("lightgbm"), syntax_trees])


@cache
def _dump_syntax_tree(path: Path) -> str:
    """Return the syntax tree of `path` as text, without comments, docstrings and formatting."""
    tree = ast.parse(path.read_bytes())
    _drop_docstrings(tree)
    return ast.dump(tree, annotate_fields=False)


def _drop_docstrings(node: ast.Module | ast.ClassDef | ast.FunctionDef) -> None:
    if ast.get_docstring(node, clean=False) is not None:
        del node.body[0]
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            _drop_docstrings(child)
