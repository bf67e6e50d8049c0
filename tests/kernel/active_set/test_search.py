"""The comparison of the subsample's best trials on all classes."""

import numpy as np
import pytest
from helpers import compute_gaussian_kernel, make_blobs

from klrbench import KernelLogisticRegression
from klrbench.kernel.active_set.search import select_and_fit_trial, shortlist_trials
from klrbench.kernel.feature_transform import FeatureTransformParams
from klrbench.kernel.kernels import Kernel
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.kernel.search.trials import Trial
from klrbench.kernel.search.validation import ValidationScorer
from klrbench.kernel.sorted_sample import SolverSettings, SortedSample, WeightedSample


def make_trial(gamma, loss=np.nan, name="gaussian"):
    return Trial(30.0, Kernel(name, gamma), FeatureTransformParams(), loss=loss)


def test_shortlist_prefers_other_kernel_functions_and_omits_distant_losses():
    gaussian = [make_trial(1, loss) for loss in (1.0, 1.03, 1.01, 1.02, np.nan)]
    laplace = make_trial(1, 1.1, "laplace")
    expected = [gaussian[0], laplace, gaussian[2], gaussian[3]]
    assert shortlist_trials(gaussian[0], [*gaussian, laplace]) == expected
    assert shortlist_trials(gaussian[0], [gaussian[0], make_trial(1, 1.2)]) == [gaussian[0]]


@pytest.mark.parametrize("gammas", [(0.05, 1.5), (1.5, 0.05)])
def test_trial_with_lowest_held_out_loss_is_fitted_in_either_order(gammas):
    X, y = make_blobs(400, 25, separation=3)
    folds, weights = np.arange(400) % 4, np.ones(400)
    sample = SortedSample(
        WeightedSample(X, CrossEntropyLoss(y, 25), weights), folds, SolverSettings(1e-4, 500, False)
    )
    held_out = (folds[sample.order] == np.arange(2)[:, None]).astype(float)
    scorer = ValidationScorer.from_folds(sample.loss, weights, held_out, 1 - held_out)
    selected, fit = select_and_fit_trial(sample, 1 - held_out, [*map(make_trial, gammas)], scorer)
    assert selected.trial.kernel.gamma == 0.05
    scores = compute_gaussian_kernel(X, X, 0.05) @ fit.coef
    expected = KernelLogisticRegression(30, 0.05).fit(X, y).predict(X)
    assert np.mean(scores.argmax(axis=1) == expected) > 0.97
