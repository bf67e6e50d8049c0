"""Compare a long-tail method defined in Python with the built-in methods.

Run it as `python examples/compare_methods.py`. It needs no download, and writes `table.tex`,
`figure.pdf` and `per_class.csv` to its run directory, `results/compare_methods`.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import matthews_corrcoef

import klrbench


class ShrunkenCentroids(ClassifierMixin, BaseEstimator):
    """A nearest-centroid classifier that shrinks rare classes' centroids towards the mean."""

    def __init__(self, pseudo_count=1.0):
        self.pseudo_count = pseudo_count

    def fit(self, X, y):
        self.classes_, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        sums = np.eye(len(counts))[labels].T @ X + self.pseudo_count * X.mean(axis=0)
        self.centroids_ = sums / (counts + self.pseudo_count)[:, None]
        self.variance_ = np.mean((X - self.centroids_[labels]) ** 2)
        return self

    def predict_proba(self, X):
        return softmax(-cdist(X, self.centroids_, "sqeuclidean") / (2 * self.variance_), axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def compute_mcc(labels, proba):
    """Return the Matthews correlation coefficient. `labels` are column indices of `proba`."""
    return matthews_corrcoef(labels, proba.argmax(axis=1))


config = {
    "name": "compare_methods",
    "dataset": "digits",
    "scenario": {"kind": "long_tail", "n_source": 400, "n_test": 400},
    "sweep": {"scenario.imbalance_ratio": [10, 50]},
    "seeds": {"sources": 3, "targets": 2},
    "model": {"C": [10, 100], "gamma": [0.005, 0.02]},
    "methods": [
        "baseline",
        "ccp",
        {
            "name": "mine",
            "model": {"estimator": ShrunkenCentroids(), "grid": {"pseudo_count": [0, 0.3, 1]}},
        },
    ],
    "metrics": [{"name": "mcc", "function": compute_mcc}],
    "display_names": {
        "baseline": "Kernel logistic regression",
        "ccp": "Logit adjustment",
        "mine": "Shrunken centroids",
    },
}

results = klrbench.run_experiment(config, n_jobs=1)
print(results)
(run_directory,) = results.directories

# A LaTeX table with one row for each imbalance ratio and method, and the metrics side by side.
table = results.to_latex(["accuracy", "tail_accuracy", "mcc"], columns="metric")
(run_directory / "table.tex").write_text(table, encoding="utf-8")

# A figure of accuracy against the imbalance ratio.
results.plot("accuracy").savefig(run_directory / "figure.pdf")

# The mean accuracy of each class, from a pandas frame.
per_class = results.classes.pivot_table(
    "accuracy", index=["scenario.imbalance_ratio", "class"], columns="method"
)
per_class.to_csv(run_directory / "per_class.csv")
print(per_class.round(3))
