"""The transfer scenario."""

import numpy as np

from klrbench.experiment.methods import TRANSFER_METHODS
from klrbench.experiment.scenarios.class_priors import (
    ClassDistribution,
    DirichletAlpha,
    draw_dirichlet_prior,
)
from klrbench.experiment.scenarios.shifted import ShiftedScenario
from klrbench.fields import PositiveInt


class TransferScenario(ShiftedScenario):
    """A model pre-trained on an unknown long-tailed prior, and a labelled auxiliary set."""

    methods = TRANSFER_METHODS
    adaptation_size_key = "n_auxiliary"
    target_keys = ("n_auxiliary", "auxiliary_alpha", *ShiftedScenario.target_keys)

    n_auxiliary: PositiveInt | None = None
    auxiliary_alpha: DirichletAlpha | None = 10.0

    def draw_adaptation_distribution(
        self, rng: np.random.Generator, target: ClassDistribution
    ) -> ClassDistribution:
        return ClassDistribution(draw_dirichlet_prior(rng, len(target.prior), self.auxiliary_alpha))
