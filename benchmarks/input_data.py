"""The datasets that the benchmarks run on, as arrays and as pandas frames."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import SEED
from sklearn.datasets import make_classification
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from klrbench.data.dataset import DatasetSettings
from klrbench.data.load import load_dataset

# Classification tables that the directory KLRBENCH_DATA_DIR must contain.
STANDARD_TABLES = [
    "abalone",
    "adult",
    "birdsong",
    "cmc",
    "credit-g",
    "dermatology",
    "dry-bean",
    "fashion-mnist-test",
    "gas-drift",
    "kr-vs-kp",
    "kropt",
    "letter",
    "lost",
    "mammography",
    "mnist-test",
    "msrcv2",
    "optdigits",
    "pendigits",
    "plants-texture",
    "satimage",
    "spambase",
    "steel-plates",
    "synthetic-control",
    "texture",
    "theorem-proving",
    "usps",
    "wall-robot",
    "waveform-noise",
    "wine-quality",
    "yeast",
]
# The standard tables on which the checks of a batch are measured in detail.
DIAGNOSTIC_TABLES = [
    *["satimage", "pendigits", "dry-bean", "wine-quality", "yeast", "adult", "credit-g", "cmc"],
    *["wall-robot", "steel-plates", "waveform-noise", "spambase", "texture", "abalone"],
]


class RawTable(NamedTuple):
    """CSV files in KLRBENCH_TABLES_DIR, as published: with identifiers, dates and free text.

    The columns of a file without a header are named by their position, from "1".
    """

    file_names: list[str]
    label: str
    ignored_columns: tuple[str, ...] = ()
    has_header: bool = True


RAW_TABLES = {
    "facebook-live-sellers": RawTable(["facebook-live-sellers.csv.gz"], "status_type"),
    "nsl-kdd": RawTable(["nsl-kdd-train.txt.gz"], "42", ("43",), has_header=False),
    "occupancy": RawTable(["occupancy-training.txt.gz"], "Occupancy"),
    "spaceship": RawTable(["spaceship-train.csv.gz"], "Transported"),
    "spect": RawTable(["spect-train.csv.gz", "spect-test.csv.gz"], "diagnosis"),
    "steel-industry": RawTable(["steel-industry.csv.gz"], "Load_Type"),
    "superstore-city": RawTable(["superstore-city.csv.gz"], "Market"),
    "telco-churn": RawTable(["telco-churn.csv.gz"], "Churn"),
}


@cache
def load_table(name, first_classes=None):
    """Return the `Dataset` called `name`, restricted to its `first_classes` if that is given."""
    return load_dataset(DatasetSettings(name=name, first_classes=first_classes))


def find_categorical_columns(schema):
    """Return the indices of the columns of `schema` that have categories."""
    return [index for index, column in enumerate(schema) if column.categories]


def sample_standardized(name, row_count, first_classes=None, held_out_count=0):
    """Return X and y of `row_count + held_out_count` random rows of the table `name`.

    X is standardised with the mean and variance of its first `row_count` rows.
    """
    dataset = load_table(name, first_classes)
    rows = np.random.default_rng(SEED).permutation(len(dataset.X))[: row_count + held_out_count]
    scaler = StandardScaler().fit(dataset.X[rows[:row_count]])
    return scaler.transform(dataset.X[rows]), dataset.labels[rows]


def generate_large_table(held_out_count):
    """Return X and y of `400_000 + held_out_count` generated rows: 20 features, 10 classes."""
    return make_classification(
        400_000 + held_out_count,
        20,
        n_informative=10,
        n_classes=10,
        n_clusters_per_class=3,
        class_sep=1.5,
        random_state=SEED,
    )


def make_folds(X, y):
    """Return the (train, test) indices of five shuffled, stratified folds."""
    return list(StratifiedKFold(5, shuffle=True, random_state=SEED).split(X, y))


def load_frame(name):
    """Return all rows of a standard or raw table as a pandas frame, and their integer labels."""
    if name in RAW_TABLES:
        return _read_raw_table(RAW_TABLES[name])
    dataset = load_table(name)
    frame = pd.DataFrame(dataset.X).add_prefix("x")
    for column, column_name in zip(dataset.schema, frame, strict=True):
        if column.categories:
            frame[column_name] = frame[column_name].map("c{:.0f}".format, na_action="ignore")
    return frame, dataset.labels


def _read_raw_table(table):
    directory = os.environ.get("KLRBENCH_TABLES_DIR", "")
    paths = [Path(directory, file_name) for file_name in table.file_names]
    if not all(path.is_file() for path in paths):
        sys.exit(
            f"KLRBENCH_TABLES_DIR is {directory!r}; it must name a directory that contains "
            + " and ".join(table.file_names)
        )
    header = 0 if table.has_header else None
    frame = pd.concat([pd.read_csv(path, header=header) for path in paths], ignore_index=True)
    if not table.has_header:
        frame.columns = [str(index + 1) for index in frame.columns]
    labels = np.unique(frame[table.label], return_inverse=True)[1]
    return frame.drop(columns=[table.label, *table.ignored_columns]), labels


def split_frame(frame, labels, training_count, rng):
    """Return X and y of `training_count` random rows, and then X and y of the held-out rows.

    The held-out rows are all other rows whose class occurs in the training rows.
    """
    training, held_out = np.split(rng.permutation(len(labels)), [training_count])
    held_out = held_out[np.isin(labels[held_out], labels[training])]
    return frame.iloc[training], labels[training], frame.iloc[held_out], labels[held_out]
