"""The loss functions."""

import numpy as np
import pytest
from helpers import (
    make_blobs,
    parametrize_devices,
)

from klrbench.compute.devices import Device, to_numpy
from klrbench.kernel.losses import CandidateSetLoss, CrossEntropyLoss


@pytest.mark.parametrize("complementary", [False, True])
@parametrize_devices
def test_gradient_matches_finite_differences(complementary, device):
    rng = np.random.default_rng(0)
    _, y = make_blobs(30, 4)
    loss = (
        CandidateSetLoss.from_candidates(rng.random((30, 4)) < 0.6, 0.05)
        if complementary
        else CrossEntropyLoss(y, 4)
    )
    weights, (scores, direction) = (
        rng.integers(3, size=(1, 30)) * 1.0,
        rng.normal(size=(2, 1, 4, 30)),
    )
    backend = Device(device)
    loss, proba, gradient = (
        loss.to_device(backend),
        *backend.allocate_array((2, 1, 4, 30), np.float64),
    )

    def compute_loss(scores):
        return np.vdot(weights, to_numpy(loss.evaluate(backend.put_array(scores), proba)))

    slope = (
        compute_loss(scores + 1e-6 * direction) - compute_loss(scores - 1e-6 * direction)
    ) / 2e-6
    compute_loss(scores)
    loss.compute_gradient(proba, backend.put_array(weights), gradient)
    assert np.vdot(to_numpy(gradient), direction) == pytest.approx(slope, rel=1e-6)
