"""`PartialLabelMLP` and its losses."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_biased_data, make_blobs
from scipy.special import softmax
from sklearn.base import clone

from klrbench import PartialLabelMLP
from klrbench.estimators.partial_label_losses import LOSS_FUNCTIONS, compute_proden_confidences
from klrbench.experiment.scenarios.label_generators import LabelGenerator

torch = pytest.importorskip("torch")

SMALL_NETWORK = {
    "hidden_units": 32,
    "learning_rates": [0.03],
    "weight_decays": [1e-4],
    "max_epochs": 40,
    "random_state": 0,
}
CANDIDATES = np.array([[1, 1, 0, 1], [0, 1, 1, 0], [0, 0, 1, 0]], float)
SOFT_TARGETS = np.array([[0.2, 0.5, 0, 0.3], [0, 0.9, 0.1, 0], [0, 0, 1, 0]])


@pytest.mark.parametrize(
    ("name", "targets", "compute_row_loss"),
    [
        ("cc", CANDIDATES, lambda p, row: -np.log(p[row == 1].sum())),
        ("scl_nl", CANDIDATES, lambda p, row: -np.log(1 - p[row == 0]).sum()),
        ("forward", SOFT_TARGETS, lambda p, row: -np.log(p @ row)),
        ("proden", SOFT_TARGETS, lambda p, row: -np.log(p) @ row),
    ],
)
def test_loss_matches_definition_and_finite_differences(name, targets, compute_row_loss):
    scores = np.random.default_rng(0).normal(size=(3, 4))
    logits, tensor = torch.tensor(scores, requires_grad=True), torch.tensor(targets)
    expected = list(map(compute_row_loss, softmax(scores, axis=1), targets))
    np.testing.assert_allclose(LOSS_FUNCTIONS[name](logits, tensor).detach(), expected, atol=1e-5)
    assert torch.autograd.gradcheck(lambda values: LOSS_FUNCTIONS[name](values, tensor), logits)


def test_proden_confidences_are_probabilities_renormalised_on_candidates():
    scores = np.random.default_rng(0).normal(size=(3, 4))
    masked = softmax(scores, axis=1) * CANDIDATES
    logits = torch.tensor(scores, requires_grad=True)
    confidences = compute_proden_confidences(logits, torch.tensor(CANDIDATES))
    np.testing.assert_allclose(confidences.numpy(), masked / masked.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("loss", LOSS_FUNCTIONS)
def test_network_learns_from_candidate_sets_reproducibly(loss):
    X, y = make_blobs(300, 4, separation=4)
    generator = LabelGenerator("uniform", 4, 2, empty_share=0.05)
    candidates = generator.generate_candidates(y, X, np.random.default_rng(0))
    names = np.array(list("abcd"))
    model = PartialLabelMLP(loss, **SMALL_NETWORK).fit(X, pd.DataFrame(candidates, columns=names))
    assert model.score(X, names[y]) > 0.9
    np.testing.assert_array_equal(
        model.predict_proba(X), clone(model).fit(X, candidates).predict_proba(X)
    )


def test_forward_loss_uses_the_transition_matrix():
    X, y, candidates, transition = make_biased_data(300)
    network = PartialLabelMLP("forward", **SMALL_NETWORK)
    assert network.fit(X, candidates).score(X, y) < 0.7
    assert network.set_params(transition=transition).fit(X, candidates).score(X, y) > 0.9


@pytest.mark.parametrize(
    "parameters", [{"loss": "rc"}, {"learning_rates": None}, {"validation_fraction": 1}]
)
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        PartialLabelMLP(**parameters).fit(np.eye(3), np.eye(3))
