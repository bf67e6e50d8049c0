"""The default model: kernel logistic regression and boosted trees, blended on the same folds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import Device
from klrbench.compute.threads import use_thread_pool
from klrbench.io.archive import State
from klrbench.kernel.calibration import Calibration, Calibrator
from klrbench.kernel.search.subsample import choose_calibration_fold_count
from klrbench.models.base import Cost, DataShape, Learner, Model
from klrbench.models.cost import SCIKIT_LEARN_BYTES
from klrbench.models.embeddings import EMBEDDING_SPACE, adapt_to_embeddings
from klrbench.models.encoding import count_encoded_features, is_informative
from klrbench.models.forest import Forest
from klrbench.models.kernel_model import KernelModel
from klrbench.models.logistic import LogisticLearner
from klrbench.models.serialization import (
    deserialize_calibration,
    deserialize_forest,
    deserialize_search,
    deserialize_tree_input,
    serialize_calibration,
    serialize_forest,
    serialize_search,
    serialize_tree_input,
)
from klrbench.models.training_set import Splits, TrainingSet
from klrbench.models.trees import (
    BoosterSize,
    BoosterTrainer,
    FoldBooster,
    TreePreprocessor,
    convert_to_class_scores,
    estimate_round_flops,
    is_lightgbm_available,
)

TREE_WEIGHTS = np.arange(11) / 10
# Out-of-fold scores understate the mean of several folds' trees, so the weight is shrunk towards
# this value, by a penalty that grows like the standard deviation of the total validation loss.
PRIOR_TREE_WEIGHT = 0.4
# Trees are dropped if the first fold gives them no weight and over this multiple of the kernel
# model's loss.
MAX_TREE_LOSS_RATIO = 1.15
# With over MAX_UNPROBED_COLUMNS columns, as in embeddings, trees take most of the time. They are
# dropped after a short probe if it exceeds that ratio, and no weight lowers the kernel model's loss
# by the fraction MIN_PROBE_GAIN.
MAX_UNPROBED_COLUMNS, MIN_PROBE_GAIN = 100, 0.01
# Each boosting round trains one tree for each class, which outweighs the kernel model's cost above
# this number of classes.
MAX_TREE_CLASSES = 50
MIN_TREE_ROWS = 40
# If a pilot fit on PILOT_ROW_COUNT rows gives the trees TREES_ONLY_WEIGHT or more, the kernel model
# is not fitted on all rows.
PILOT_ROW_COUNT, TREES_ONLY_WEIGHT = 2000, 0.9
# With fewer than MIN_AVERAGED_FOLDS folds, a booster trained on all rows is added to the average.
MIN_AVERAGED_FOLDS = 3


@dataclass(frozen=True)
class TreeComponent:
    """The boosted trees of a blend, with their weight and calibrations.

    `tree_calibration` applies to the trees' scores, and `blend_calibration` to the weighted sum of
    those and the kernel model's scores.
    """

    preprocessor: TreePreprocessor
    forest: Forest
    tree_calibration: Calibration
    weight: float
    blend_calibration: Calibration

    def to_state(self) -> State:
        return {
            "input": serialize_tree_input(self.preprocessor),
            "forest": serialize_forest(self.forest),
            "own": serialize_calibration(self.tree_calibration),
            "joint": serialize_calibration(self.blend_calibration),
            "weight": self.weight,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            deserialize_tree_input(state["input"]),
            deserialize_forest(state["forest"]),
            deserialize_calibration(state["own"]),
            state["weight"],
            deserialize_calibration(state["joint"]),
        )


@dataclass(frozen=True)
class BlendModel(Model):
    """The weighted sum of a kernel model's scores and boosted trees' scores.

    `trees` is None if their weight is 0. If it is 1, `kernel` may be the pilot fit's model.
    """

    kernel: KernelModel
    trees: TreeComponent | None

    def predict_scores(self, X: FloatArray) -> FloatArray:
        if (trees := self.trees) is None:
            return self.kernel.predict_scores(X)
        tree_scores = convert_to_class_scores(trees.forest(trees.preprocessor(X)))
        blended = trees.weight * trees.tree_calibration(tree_scores)
        if trees.weight < 1:
            blended = blended + (1 - trees.weight) * self.kernel.predict_scores(X)
        return trees.blend_calibration(blended)

    def to_state(self) -> State:
        kernel = replace(self.kernel, out_of_fold_scores=None, out_of_fold_rows=None)
        return {
            "search": serialize_search(self.search),
            "held_out": self.out_of_fold_scores,
            "held_out_rows": self.out_of_fold_rows,
            "kernel": kernel.to_state(),
            "trees": self.trees.to_state() if self.trees else None,
        }

    @classmethod
    def from_components(
        cls,
        kernel: KernelModel,
        trees: TreeComponent | None,
        out_of_fold_scores: FloatArray | None,
        out_of_fold_rows: IntArray | None,
    ) -> Self:
        """Return the blend, with `tree_weight` and any `scaling` added to `search.choice`."""
        choice = kernel.search.choice | {"tree_weight": trees.weight if trees else 0.0}
        if kernel.encoder and kernel.encoder.is_normalized:
            choice["scaling"] = "l2"
        search = replace(kernel.search, choice=choice)
        return cls(search, out_of_fold_scores, out_of_fold_rows, kernel, trees)

    @classmethod
    def from_kernel(cls, kernel: KernelModel) -> Self:
        """Return a blend without trees."""
        return cls.from_components(kernel, None, kernel.out_of_fold_scores, kernel.out_of_fold_rows)


@dataclass(frozen=True)
class BlendLearner(Learner):
    """The learner of the `blend` preset.

    Only sizes and validation losses determine the model. `estimate_cost` has no effect on it.
    """

    kernel: LogisticLearner

    def estimate_cost(self, shape: DataShape) -> Cost:
        kernel_cost = self.kernel.estimate_cost(shape)
        if not should_train_trees(shape):
            return kernel_cost
        fit_count = max(self._choose_fitted_fold_count(shape), 2) + 1
        # Most fits stop before `max_rounds`.
        round_count = 0.8 * fit_count * BoosterSize.from_shape(shape).max_rounds
        tree_flops = round_count * estimate_round_flops(shape)
        return Cost(kernel_cost.bytes + SCIKIT_LEARN_BYTES, kernel_cost.flops + tree_flops)

    def restore_model(self, state: State, device: Device) -> BlendModel:
        return BlendModel(
            deserialize_search(state["search"]),
            state["held_out"],
            state["held_out_rows"],
            self.kernel.restore_model(state["kernel"], device),
            TreeComponent.from_state(state["trees"]) if state["trees"] else None,
        )

    @use_thread_pool()
    def fit(self, training: TrainingSet) -> BlendModel:
        return replace(self, kernel=adapt_to_embeddings(self.kernel, training))._fit(training)

    def _fit(self, training: TrainingSet) -> BlendModel:
        feature_count = count_encoded_features(training.schema)
        shape = DataShape(training.row_count, feature_count, training.class_count)
        if not (
            should_train_trees(shape)
            and is_informative(training.X).any()
            and is_lightgbm_available()
        ):
            return BlendModel.from_kernel(self.kernel.fit(training))
        splits = training.make_splits(self._fold_count)
        if should_run_pilot(shape, self.kernel.centres):
            pilot = self._fit(training.subsample(PILOT_ROW_COUNT))
            if pilot.trees and pilot.trees.weight >= TREES_ONLY_WEIGHT:
                fold_count = self._choose_fitted_fold_count(shape)
                return self._add_trees(training, splits, fold_count, pilot.kernel, None)
        kernel = self.kernel.fit(training)
        assert kernel.out_of_fold_scores is not None
        assert kernel.out_of_fold_rows is not None
        if kernel.search.kind == "none":
            return BlendModel.from_kernel(kernel)
        kernel_scores = np.zeros((shape.row_count, shape.class_count))
        kernel_scores[kernel.out_of_fold_rows] = kernel.out_of_fold_scores
        fold_count = sum(test[0] in kernel.out_of_fold_rows for _, test in splits)
        return self._add_trees(training, splits, fold_count, kernel, kernel_scores)

    def _add_trees(
        self,
        training: TrainingSet,
        splits: Splits,
        fold_count: int,
        kernel: KernelModel,
        kernel_scores: FloatArray | None,
    ) -> BlendModel:
        """Train trees on the first `fold_count` splits, and blend them with `kernel`.

        `kernel_scores` holds the out-of-fold scores by training row. With None, the trees get the
        weight 1.
        """
        trainer, test = BoosterTrainer(training, splits), splits[0][1]

        is_embedding = self.kernel.scaling == "l2" and self.kernel.space == EMBEDDING_SPACE

        def has_no_benefit(booster: FoldBooster, min_gain: float) -> bool:
            if kernel_scores is None:
                return False
            calibrator = trainer.make_calibrator(test)
            losses = _compute_blend_losses(calibrator, kernel_scores[test], booster.scores)
            if is_embedding:
                # Trees with a lower loss than the kernel model have found a few decisive columns.
                return bool(losses[-1] > losses[0])
            has_gain = losses.min() < (1 - min_gain) * losses[0]
            return not has_gain and losses[-1] > MAX_TREE_LOSS_RATIO * losses[0]

        is_wide = len(trainer.preprocessor.used_columns) > MAX_UNPROBED_COLUMNS
        probe = trainer.train_probe(splits[0]) if is_wide else None
        if probe and has_no_benefit(probe, MIN_PROBE_GAIN):
            return BlendModel.from_kernel(kernel)
        first_booster = trainer.train_first_fold(splits[0], probe)
        if has_no_benefit(first_booster, min_gain=0):
            return BlendModel.from_kernel(kernel)
        remaining_splits = [*splits[1:fold_count]]
        if fold_count < min(MIN_AVERAGED_FOLDS, len(splits) + 1):
            remaining_splits.append((np.arange(training.row_count), test[:0]))
        boosters = [first_booster, *trainer.train_remaining_folds(first_booster, remaining_splits)]

        rows, tree_scores = _collect_out_of_fold_scores(splits[:fold_count], boosters)
        calibrator, weight = trainer.make_calibrator(rows), 1.0
        tree_calibration = calibrator(tree_scores)
        blended = tree_calibration(tree_scores)
        if kernel_scores is not None:
            totals = len(rows) * _compute_blend_losses(calibrator, kernel_scores[rows], tree_scores)
            penalties = totals.min() ** 0.5 * (TREE_WEIGHTS - PRIOR_TREE_WEIGHT) ** 2
            weight = TREE_WEIGHTS[(totals + penalties).argmin()]
            blended = weight * blended + (1 - weight) * kernel_scores[rows]
        if weight == 0:
            return BlendModel.from_kernel(kernel)
        if self.kernel.calibrate:
            blend_calibration = calibrator(blended)
        else:
            blend_calibration = Calibration.create_identity(training.class_count)
        forest = trainer.average_boosters(boosters)
        trees = TreeComponent(
            trainer.preprocessor, forest, tree_calibration, float(weight), blend_calibration
        )
        out_of_fold_scores = blend_calibration(blended).astype(np.float32)
        return BlendModel.from_components(kernel, trees, out_of_fold_scores, rows)

    @property
    def _fold_count(self) -> int:
        assert self.kernel.folds
        return self.kernel.folds

    def _choose_fitted_fold_count(self, shape: DataShape) -> int:
        """Return the number of calibration folds, if the smallest class has half the mean size."""
        min_class_size = shape.row_count / shape.class_count / 2
        return choose_calibration_fold_count(
            self._fold_count, shape.row_count, shape.class_count, min_class_size
        )


def should_train_trees(shape: DataShape) -> bool:
    """Return whether a training set of this `shape` gets boosted trees."""
    return shape.row_count >= MIN_TREE_ROWS and shape.class_count <= MAX_TREE_CLASSES


def should_run_pilot(shape: DataShape, centres: int | None) -> bool:
    """Return whether the training set exceeds the row count from which a pilot fit is run.

    At the thresholds, the kernel model on all rows takes about ten times as long as the pilot.
    `centres` is the number of Nyström centres, or None for the exact kernel.
    """
    if not centres or centres >= shape.row_count:
        return shape.row_count >= min(50_000, 20_000 + 3000 * shape.class_count)
    min_row_count = min(300_000, 1500 * shape.class_count**2) * max(1, 2000 / centres) ** 2
    return shape.row_count >= min_row_count


def _collect_out_of_fold_scores(
    splits: Splits, boosters: list[FoldBooster]
) -> tuple[IntArray, FloatArray]:
    """Return the sorted validation rows of `splits`, and their scores from `boosters`."""
    rows = np.concatenate([test for _, test in splits])
    order = rows.argsort()
    return rows[order], np.concatenate([booster.scores for booster in boosters])[order]


def _compute_blend_losses(
    calibrator: Calibrator, kernel_scores: FloatArray, tree_scores: FloatArray
) -> FloatArray:
    """Return the validation loss at each of `TREE_WEIGHTS`.

    `kernel_scores` must be calibrated already. `tree_scores` are calibrated here.
    """
    calibrated = calibrator(tree_scores)(tree_scores)
    blends = (weight * calibrated + (1 - weight) * kernel_scores for weight in TREE_WEIGHTS)
    return np.array([calibrator.compute_loss(blended) for blended in blends])
