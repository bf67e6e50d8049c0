"""The label-shift scenario."""

from klrbench.experiment.methods import LABEL_SHIFT_METHODS
from klrbench.experiment.scenarios.class_priors import DirichletAlpha
from klrbench.experiment.scenarios.shifted import ShiftedScenario
from klrbench.fields import PositiveInt


class LabelShiftScenario(ShiftedScenario):
    """A target prior that is estimated from unlabelled rows. The default source is uniform."""

    methods = LABEL_SHIFT_METHODS
    default_methods = (*ShiftedScenario.default_methods, "bayes")
    adaptation_size_key = "n_unlabelled"
    adapts_on_target = True
    target_keys = ("n_unlabelled", *ShiftedScenario.target_keys)

    source_alpha: DirichletAlpha | None = None
    target_alpha: DirichletAlpha | None = 1.0
    n_unlabelled: PositiveInt | None = None
