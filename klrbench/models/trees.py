"""Training of the blend's boosted trees with LightGBM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.progress import advance_progress
from klrbench.compute.threads import run_in_parallel
from klrbench.kernel.calibration import Calibrator
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.models.base import DataShape
from klrbench.models.encoding import is_informative
from klrbench.models.forest import Forest
from klrbench.models.training_set import Splits, TrainingSet

# Random thresholds give smoother trees. Optimal ones suit threshold-defined classes.
ThresholdRule = Literal["random", "best"]
# The rule "best" is selected if its validation loss is below this fraction of that of "random".
MAX_BEST_THRESHOLD_LOSS_RATIO = 0.97
# Training stops when a stage of STAGE_ROUNDS rounds lowers the validation loss by a smaller
# fraction than MIN_RELATIVE_GAIN.
STAGE_ROUNDS, MIN_RELATIVE_GAIN = 25, 0.004
# A tree samples at least 5% of the columns, so MIN_PROBE_TREES trees sample over 99% of them.
MIN_PROBE_TREES = 100
LIGHTGBM_UNAVAILABLE_MESSAGE = (
    "LightGBM cannot be imported, so the kernel model is fitted without boosted trees. LightGBM "
    "needs the OpenMP runtime: apt-get install libgomp1 (Debian, Ubuntu), dnf install libgomp "
    "(Fedora) or brew install libomp (macOS)"
)


@cache
def is_lightgbm_available() -> bool:
    try:
        import_module("lightgbm")
    except (ImportError, OSError):
        return False
    return True


def _disable_lightgbm_logging() -> None:
    """Disable LightGBM's log in the current thread.

    The log level is thread-local, and is set only by a call that parses the parameter `verbose`.
    """
    import lightgbm

    lightgbm.Dataset(np.zeros((1, 1)), params={"verbose": -1, "num_threads": 1}).construct()


class BoosterSize(NamedTuple):
    """The LightGBM parameters that depend on the size of the training set."""

    leaf_count: int
    max_rounds: int
    feature_fraction: float
    bin_count: int

    @classmethod
    def from_shape(cls, shape: DataShape) -> Self:
        return cls(
            leaf_count=int(np.clip(shape.row_count**0.5 / 3, 8, 48)),
            max_rounds=int(np.clip(3 * shape.row_count**0.5, 100, 400)),
            feature_fraction=float(np.clip(15 / shape.feature_count, 0.05, 0.6)),
            bin_count=255
            if shape.feature_count <= 32
            else 63
            if shape.feature_count <= 100
            else 31,
        )


def estimate_round_flops(shape: DataShape) -> float:
    """Estimate the time of one boosting round, as the equivalent float32 matrix flops."""
    size = BoosterSize.from_shape(shape)
    tree_count = 1 if shape.class_count == 2 else shape.class_count
    column_count = max(1, size.feature_fraction * shape.feature_count)
    row_flops = shape.row_count * (7000 + 500 * column_count)
    histogram_flops = 700 * size.leaf_count * size.bin_count * column_count
    return tree_count * (row_flops + histogram_flops)


@dataclass(frozen=True)
class TreePreprocessor:
    """Selects the `used_columns` of a feature matrix, and replaces NaN by their `fill_values`.

    A missing category becomes an additional category. A missing number stays NaN if the column had
    missing values in training, and otherwise becomes the training median.
    """

    used_columns: IntArray
    fill_values: FloatArray

    @classmethod
    def from_training_set(cls, training: TrainingSet) -> Self:
        used_columns = np.flatnonzero(is_informative(training.X))
        fill_values = np.median(training.X[:, used_columns], axis=0)
        for index, column in enumerate(used_columns):
            if categories := training.schema[column].categories:
                fill_values[index] = len(categories)
        return cls(used_columns, fill_values)

    def __call__(self, X: FloatArray) -> FloatArray:
        X = X[:, self.used_columns]
        return np.where(np.isnan(X), self.fill_values, X)


def convert_to_class_scores(outputs: FloatArray) -> FloatArray:
    """Return one score for each class. A single output is the log-odds of the second class."""
    return np.c_[-outputs, outputs] / 2 if outputs.shape[1] == 1 else outputs


@dataclass
class FoldBooster:
    """A LightGBM booster that is trained in stages on one fold.

    Attributes
    ----------
    outputs
        The booster's raw outputs for `validation_rows`.
    loss
        Their calibrated loss, if the booster is trained with early stopping.
    round_count
        The number of rounds trained so far.
    has_plateaued
        Whether the last stage lowered `loss` by less than `MIN_RELATIVE_GAIN`.
    """

    booster: Any
    threshold_rule: ThresholdRule
    training_rows: IntArray
    validation_rows: IntArray
    outputs: FloatArray
    loss: float = np.inf
    round_count: int = 0
    has_plateaued: bool = False

    @property
    def scores(self) -> FloatArray:
        """The class scores of the validation rows."""
        return convert_to_class_scores(self.outputs)


class BoosterTrainer:
    """Trains boosters on the folds of one training set.

    Each booster uses one thread, so the results do not depend on the thread count.
    """

    def __init__(self, training: TrainingSet, splits: Splits) -> None:
        import lightgbm

        assert training.labels is not None
        row_count, class_count = training.row_count, training.class_count
        self.preprocessor = TreePreprocessor.from_training_set(training)
        self._X = self.preprocessor(training.X)
        self._loss = CrossEntropyLoss(training.labels, class_count)
        self._weights = np.ones(row_count) if training.weights is None else training.weights
        self._fold_weights = np.array(
            [np.bincount(train, minlength=row_count) for train, _ in splits], float
        )
        shape = DataShape(row_count, self._X.shape[1], class_count)
        self._size, self._round_flops = BoosterSize.from_shape(shape), estimate_round_flops(shape)
        self._output_count = 1 if class_count == 2 else class_count
        self._parameters: dict[str, Any] = {
            "objective": "binary" if class_count == 2 else "multiclass",
            "num_class": self._output_count,
            "num_leaves": self._size.leaf_count,
            "max_bin": self._size.bin_count,
            "feature_fraction": self._size.feature_fraction,
            "learning_rate": 0.12,
            "min_data_in_leaf": 3 if row_count < 3000 else 10,
            # A leaf whose rows have probabilities near 0 or 1 would otherwise take a huge step.
            "max_delta_step": 2,
            "min_data_per_group": 10,
            "cat_smooth": 5,
            "max_cat_to_onehot": 8,
            "feature_pre_filter": False,
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        categorical_columns = [
            index
            for index, column in enumerate(self.preprocessor.used_columns)
            if training.schema[column].categories
        ]
        self._dataset = lightgbm.Dataset(
            self._X,
            training.labels,
            weight=training.weights,
            categorical_feature=categorical_columns,
            params=self._parameters,
        ).construct()

    def make_calibrator(self, validation_rows: IntArray) -> Calibrator:
        """Return the calibrator for out-of-fold scores of `validation_rows`."""
        return Calibrator(self._loss, self._weights, validation_rows, self._fold_weights)

    def train_probe(self, split: tuple[IntArray, IntArray]) -> FoldBooster:
        """Return a booster of the first stages on `split`, which shows whether trees are useful.

        It uses the best thresholds, which find the few decisive columns of a wide table sooner
        than random ones.
        """
        probe = self._create_booster(split, "best", seed=0)
        while probe.round_count * self._output_count < MIN_PROBE_TREES and not probe.has_plateaued:
            self._train_validated_stage(probe)
        return probe

    def train_first_fold(
        self, split: tuple[IntArray, IntArray], probe: FoldBooster | None = None
    ) -> FoldBooster:
        """Select the threshold rule and the number of rounds on `split`.

        The training of a `probe` of this split is resumed, which does not change the result.
        """
        random = self._create_booster(split, "random", seed=0)
        best = probe or self._create_booster(split, "best", seed=0)

        def train_until_plateau(booster: FoldBooster) -> None:
            while booster.round_count < self._size.max_rounds and not booster.has_plateaued:
                self._train_validated_stage(booster)

        run_in_parallel(train_until_plateau, [random, best])
        return best if best.loss < MAX_BEST_THRESHOLD_LOSS_RATIO * random.loss else random

    def train_remaining_folds(self, first: FoldBooster, splits: Splits) -> list[FoldBooster]:
        """Train one booster on each of `splits`, with the threshold rule and rounds of `first`."""
        boosters = [
            self._create_booster(split, first.threshold_rule, seed)
            for seed, split in enumerate(splits, 1)
        ]

        def train_all_rounds(booster: FoldBooster) -> None:
            while booster.round_count < first.round_count:
                self._train_stage(booster)

        run_in_parallel(train_all_rounds, boosters)
        return boosters

    def average_boosters(self, boosters: Sequence[FoldBooster]) -> Forest:
        """Return the mean of `boosters`. Each class averages only those trained on its rows."""
        has_class = np.ones((len(boosters), self._output_count))
        if self._output_count > 1:
            classes, labels = np.arange(self._output_count), self._loss.codes
            has_class[:] = [np.isin(classes, labels[fold.training_rows]) for fold in boosters]
            has_class[:, ~has_class.any(axis=0)] = 1
        texts = [fold.booster.model_to_string().partition("end of trees")[0] for fold in boosters]
        return Forest.from_lightgbm(texts, has_class / has_class.sum(axis=0))

    def _create_booster(
        self, split: tuple[IntArray, IntArray], threshold_rule: ThresholdRule, seed: int
    ) -> FoldBooster:
        import lightgbm

        train, test = split
        parameters = self._parameters | {"extra_trees": threshold_rule == "random", "seed": seed}
        booster = lightgbm.Booster(parameters, self._dataset.subset(train))
        outputs = np.zeros((len(test), self._output_count))
        return FoldBooster(booster, threshold_rule, train, test, outputs)

    def _train_stage(self, fold: FoldBooster) -> None:
        """Train `STAGE_ROUNDS` more rounds, and update the validation outputs."""
        _disable_lightgbm_logging()
        start = fold.booster.current_iteration()
        for _ in range(STAGE_ROUNDS):
            fold.booster.update()
        fold.round_count += STAGE_ROUNDS
        advance_progress(STAGE_ROUNDS * self._round_flops)
        if len(fold.validation_rows) and fold.booster.current_iteration() > start:
            X = self._X[fold.validation_rows]
            added = fold.booster.predict(X, start, raw_score=True, num_threads=1)
            fold.outputs += np.reshape(added, fold.outputs.shape)

    def _train_validated_stage(self, fold: FoldBooster) -> None:
        """Train one more stage, and update `loss` and `has_plateaued`."""
        self._train_stage(fold)
        loss = self.make_calibrator(fold.validation_rows)(fold.scores, class_biases=False).loss
        # The loss is NaN if the fold has too few rows to calibrate on, and training then continues.
        fold.has_plateaued = loss > (1 - MIN_RELATIVE_GAIN) * fold.loss
        fold.loss = loss
