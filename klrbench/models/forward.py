"""Forward correction (Yu et al., 2018) with a given or an estimated transition matrix."""

from dataclasses import dataclass, replace

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.devices import Device
from klrbench.errors import InputError
from klrbench.io.archive import State
from klrbench.kernel.transition import fit_transition, has_true_label
from klrbench.models.base import Cost, DataShape, Learner, Model
from klrbench.models.logistic import LogisticLearner
from klrbench.models.training_set import TrainingSet


class MissingTrueLabelsError(InputError, ValueError):
    """Too few classes have a row with a true label to estimate a transition matrix."""


def estimate_transition(learner: LogisticLearner, training: TrainingSet) -> FloatArray:
    """Estimate the transition matrix of `training`, using its rows with exactly one candidate.

    A model fitted on those rows predicts class probabilities for all rows, from which the matrix is
    fitted. `learner` is then fitted on all rows with that matrix, and the matrix is refitted from
    its out-of-fold probabilities. Further rounds do not improve the accuracy.
    """
    from scipy.special import softmax

    candidates = training.candidates
    assert candidates is not None
    labelled_rows = np.flatnonzero(has_true_label(candidates))
    labels = candidates[labelled_rows].argmax(axis=1)
    if (labelled_class_count := len(np.unique(labels))) < 2:
        raise MissingTrueLabelsError(
            "estimating the transition matrix needs true labels (rows with exactly one candidate) "
            f"of at least 2 classes, got {labelled_class_count}. "
            "Supply the matrix, or a few true labels of each class"
        )
    weights = np.ones(training.row_count) if training.weights is None else training.weights
    # The scores of this model are only a starting point, so its folds ignore groups and splits.
    labelled = replace(training, splits=None, groups=None).take_rows(labelled_rows)
    model = learner.fit(replace(labelled, labels=labels, candidates=None, transition=None))
    transition = fit_transition(softmax(model.predict_scores(training.X), 1), candidates, weights)
    model = learner.fit(replace(training, transition=transition))
    scores, rows = model.out_of_fold_scores, model.out_of_fold_rows
    return fit_transition(softmax(scores, 1), candidates[rows], weights[rows])


@dataclass(frozen=True)
class ForwardLearner(Learner):
    """Fits `learner` with the training set's transition matrix, or else with an estimated one.

    With `always_estimates`, a given matrix is ignored.
    """

    learner: LogisticLearner
    always_estimates: bool = False

    def fit(self, training: TrainingSet) -> Model:
        if self.always_estimates or training.transition is None:
            training = replace(training, transition=estimate_transition(self.learner, training))
        return self.learner.fit(training)

    def restore_model(self, state: State, device: Device) -> Model:
        return self.learner.restore_model(state, device)

    def estimate_cost(self, shape: DataShape) -> Cost:
        fit_cost = self.learner.estimate_cost(shape)
        fit_count = 2 if self.always_estimates else 1
        return Cost(fit_cost.bytes, fit_count * fit_cost.flops)
