"""The scenarios. Each defines how rows are sampled and which methods apply."""

from klrbench.experiment.scenarios.base import Scenario
from klrbench.experiment.scenarios.complementary import ComplementaryScenario
from klrbench.experiment.scenarios.label_shift import LabelShiftScenario
from klrbench.experiment.scenarios.long_tail import LongTailScenario
from klrbench.experiment.scenarios.source_free import (
    SourceFreeLongTailScenario,
    SourceFreeTransferScenario,
)
from klrbench.experiment.scenarios.transfer import TransferScenario

SCENARIOS: dict[str, type[Scenario]] = {
    "long_tail": LongTailScenario,
    "label_shift": LabelShiftScenario,
    "transfer": TransferScenario,
    "complementary": ComplementaryScenario,
}


def get_scenario_class(kind: str, has_outputs: bool, has_train_counts: bool) -> type[Scenario]:
    """Return the class of `kind` for a config that does or does not set these `model` keys."""
    if kind == "transfer" and has_outputs:
        return SourceFreeTransferScenario
    if kind == "long_tail" and has_train_counts:
        return SourceFreeLongTailScenario
    return SCENARIOS[kind]
