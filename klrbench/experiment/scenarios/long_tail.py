"""The long-tail scenario."""

from klrbench.experiment.methods import LONG_TAIL_METHODS
from klrbench.experiment.scenarios.shifted import ShiftedScenario


class LongTailScenario(ShiftedScenario):
    """A long-tailed source prior, with methods that assume a uniform target prior."""

    methods = LONG_TAIL_METHODS
