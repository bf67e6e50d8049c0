"""The in-memory dataset, and the `dataset` section of a config."""

import codecs
import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.data.duplicates import DuplicatesMode, deduplicate_rows
from klrbench.data.schema import Schema
from klrbench.errors import InputError
from klrbench.fields import ConfigModel, NonNegativeInt, PositiveFloat, PositiveInt, wrap_in_list

MAX_SYNTHETIC_TERMS = 50_000_000


def expand_dataset_shorthand(value: Any) -> Any:
    """Convert a bare OpenML id, file name or dataset name to the equivalent settings mapping."""
    if isinstance(value, int):
        return {"openml": value}
    if isinstance(value, str):
        return {"path" if "." in value else "name": value}
    return value


def _normalize_encoding(name: str) -> str:
    """Return Python's canonical name of the text encoding `name`."""
    try:
        "".encode(name)
    except LookupError as error:
        raise ValueError(f"expected a text encoding such as utf-8, got {name!r}") from error
    return codecs.lookup(name).name


def _normalize_delimiter(delimiter: str) -> str:
    """Return `delimiter` as one character. "tab" and a backslash with "t" denote a tab."""
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise ValueError(
            f'expected "tab" or one ASCII character other than a quote, got {delimiter!r}'
        )
    return delimiter


class SyntheticSettings(ConfigModel):
    """Parameters of the synthetic distribution. docs/reference/data.md defines them."""

    dimension: Annotated[PositiveInt, Field(le=50)] = 2
    alpha: Annotated[PositiveFloat, Field(le=1)] = 1.0
    beta: Annotated[PositiveFloat, Field(ge=0.05)] = 1.0
    classes: Annotated[PositiveInt, Field(ge=2, le=100)] = 3
    rows: Annotated[PositiveInt, Field(ge=100, le=1_000_000)] = 100_000
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_parameter_limits(self) -> Self:
        if (product := self.alpha * self.beta) > 1:
            raise ValueError(f"alpha × beta must be at most 1, got {product:g}")
        if (term_count := self.rows * self.classes * self.dimension) > MAX_SYNTHETIC_TERMS:
            raise ValueError(
                f"rows × classes × dimension must be at most {MAX_SYNTHETIC_TERMS}, "
                f"got {term_count}"
            )
        return self


ColumnNames = Annotated[tuple[str, ...], BeforeValidator(wrap_in_list)]


class DatasetSettings(ConfigModel):
    """The source of a dataset, the roles of its columns and the options for parsing it."""

    name: Annotated[str, Field(pattern=r"^\w[\w -]*$")] | None = None
    openml: PositiveInt | None = None
    path: str | None = None
    synthetic: SyntheticSettings | None = None
    test: str | None = None
    header: bool | None = None
    label: str | None = None
    labels: str | None = None
    ignore: ColumnNames = ()
    categorical: ColumnNames = ()
    keep: ColumnNames = ()
    group: str | None = None
    candidates: str | None = None
    ruled_out: str | None = None
    first_classes: Annotated[PositiveInt, Field(ge=2)] | None = None
    duplicates: DuplicatesMode = "auto"
    delimiter: Annotated[str, AfterValidator(_normalize_delimiter)] | None = None
    decimal: Literal[".", ","] = "."
    encoding: Annotated[str, AfterValidator(_normalize_encoding)] = "utf-8"

    @model_validator(mode="after")
    def _check_exclusive_keys(self) -> Self:
        if [self.name, self.openml, self.path, self.synthetic].count(None) != 3:
            raise ValueError("exactly one of the keys name, openml, path and synthetic must be set")
        if self.candidates and self.ruled_out:
            raise ValueError("the keys candidates and ruled_out are mutually exclusive")
        if self.labels and (self.path is None or self.label):
            raise ValueError(
                f"labels={self.labels!r} requires path, and cannot be combined with label"
            )
        for key in ("first_classes", "test"):
            if getattr(self, key) and (self.candidates or self.ruled_out or self.synthetic):
                raise ValueError(
                    f"{key} cannot be combined with candidates, ruled_out or synthetic"
                )
        return self

    @property
    def column_settings(self) -> tuple[object, ...]:
        """The settings that refer to columns. Their `repr` is part of the download cache key."""
        optional = {"keep": self.keep, "group": self.group}
        named = [(key, value) for key, value in optional.items() if value]
        return self.label, self.ignore, *filter(None, (self.categorical, self.ruled_out)), *named


@dataclass(frozen=True)
class Dataset:
    """A feature matrix with its labels and metadata.

    Attributes
    ----------
    X, schema
        The feature matrix and the description of its columns.
    labels
        Indices into `classes`, or all -1 if the true labels are unknown.
    candidates, posterior
        The candidate sets and the true class probabilities, of shape (rows, classes).
    groups
        Group ids. Rows of one group, such as one patient's visits, are not independent.
    is_test
        Mask of the rows of a fixed test set.
    has_outputs
        Whether `X` contains a trained model's outputs, one column per class.
    train_counts
        That model's number of training rows per class, if known.
    caveat
        A warning about the data file, which is included in the report.
    excluded_row_count
        The number of merged duplicates and of rows of excluded classes.
    duplicates
        The mode that `merge_duplicates` applies.
    file_rows
        Each row's 0-based index among the data rows of its file. None means consecutive from 0.
    """

    title: str
    origin: str
    X: FloatArray
    schema: Schema
    labels: IntArray
    classes: tuple[str, ...]
    candidates: BoolArray | None = None
    posterior: FloatArray | None = None
    groups: IntArray | None = None
    group_names: tuple[str, ...] = ()
    is_test: BoolArray | None = None
    has_outputs: bool = False
    caveat: str | None = None
    excluded_row_count: int = 0
    duplicates: DuplicatesMode = "auto"
    file_rows: IntArray | None = None
    train_counts: IntArray | None = None

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the values, which is independent of the file format."""
        digest = hashlib.sha256(repr((self.X.shape, self.classes)).encode())
        digest.update(np.ascontiguousarray(self.X, "<f8").data)
        digest.update(np.ascontiguousarray(self.labels, "<i8").data)
        categorical = [index for index, column in enumerate(self.schema) if column.categories]
        optional = self.candidates, self.posterior, self.groups, self.is_test, self.train_counts
        for array in (categorical, *optional):
            digest.update(b"" if array is None else np.asarray(array, "<f8").tobytes())
        return digest.hexdigest()

    @property
    def has_labels(self) -> bool:
        """Whether the true labels are known."""
        return bool(self.labels[0] >= 0)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of rows, features and classes."""
        return len(self.X), self.X.shape[1], len(self.classes)

    def __str__(self) -> str:
        row_count, feature_count, class_count = self.shape
        return f"{self.title} ({row_count} rows, {feature_count} features, {class_count} classes)"

    def get_file_rows(self) -> IntArray:
        """Return each row's 0-based index among the data rows of its file."""
        return np.arange(len(self.X)) if self.file_rows is None else self.file_rows

    def select_first_classes(self, class_count: int) -> "Dataset":
        """Return the dataset restricted to its first `class_count` classes."""
        if class_count > len(self.classes):
            raise InputError(
                f"dataset.first_classes is {class_count}, but the dataset has only "
                f"{len(self.classes)} classes"
            )
        subset = self.select_classes(np.arange(len(self.classes)) < class_count)
        return replace(subset, title=f"{self.title}, first {class_count} classes")

    def select_rows(self, rows: IntArray | BoolArray) -> "Dataset":
        """Return the dataset restricted to `rows`, which are indices or a mask."""

        def slice_optional_array(array: Any) -> Any:
            return None if array is None else array[rows]

        return replace(
            self,
            X=self.X[rows],
            labels=self.labels[rows],
            candidates=slice_optional_array(self.candidates),
            posterior=slice_optional_array(self.posterior),
            groups=slice_optional_array(self.groups),
            is_test=slice_optional_array(self.is_test),
            file_rows=self.get_file_rows()[rows],
        )

    def select_classes(self, class_mask: BoolArray) -> "Dataset":
        """Return the dataset restricted to the classes in `class_mask`, with labels renumbered."""
        subset = self.select_rows(class_mask[self.labels])
        if self.has_outputs:
            schema = tuple(compress(self.schema, class_mask))
            subset = replace(subset, X=subset.X[:, class_mask], schema=schema)
        posterior = None if subset.posterior is None else subset.posterior[:, class_mask]
        return replace(
            subset,
            labels=(class_mask.cumsum() - 1)[subset.labels],
            classes=tuple(compress(self.classes, class_mask)),
            train_counts=None if self.train_counts is None else self.train_counts[class_mask],
            candidates=None if subset.candidates is None else subset.candidates[:, class_mask],
            posterior=None if posterior is None else posterior / posterior.sum(1, keepdims=True),
        )

    def merge_duplicates(self, use_labels: bool = True) -> tuple["Dataset", str | None]:
        """Apply the mode `self.duplicates`. Return the dataset, and a message if rows were merged.

        The rows of a fixed test set are never merged. If `use_labels` is False, rows are compared
        by their candidate sets, if any, and no true label is read.
        """
        is_kept = np.zeros(len(self.X), bool) if self.is_test is None else self.is_test.copy()
        indices = np.flatnonzero(~is_kept)
        training = self if self.is_test is None else self.select_rows(indices)
        labels = training.labels if use_labels else training.candidates
        # A confident model gives equal outputs for different inputs.
        mode = "keep" if self.has_outputs and self.duplicates == "auto" else self.duplicates
        result = deduplicate_rows(training.X, labels, training.groups, mode)
        if result.message is None:
            return self, None
        is_kept[indices[result.kept_indices]] = True
        excluded_row_count = self.excluded_row_count + int((~is_kept).sum())
        merged = replace(self.select_rows(is_kept), excluded_row_count=excluded_row_count)
        return merged, f"{self.title}: {result.message}"
