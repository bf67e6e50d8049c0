"""The planner's choice between the exact kernel and Nyström centres."""

from pathlib import Path

import pytest

from klrbench.compute.devices import CPU
from klrbench.experiment.config import build_config
from klrbench.experiment.runner import plan
from klrbench.experiment.runner.local import LocalExecutor
from klrbench.models.approximation import ApproximationPlan


@pytest.mark.parametrize(("centres", "fallback_centres"), [(100, None), (None, 100)])
def test_approximation_plan_is_applied_to_shared_and_per_method_models(
    monkeypatch, centres, fallback_centres
):
    approximation = ApproximationPlan(centres, fallback_centres)
    monkeypatch.setattr(plan, "plan_approximation", lambda *arguments: approximation)
    methods = ["class_weighted", {"name": "mine", "model": {"preset": "tuned"}}]
    config = build_config(
        {"dataset": "digits", "scenario": {"kind": "long_tail"}, "methods": methods}
    )
    (point,) = plan.Planner(Path("results"), LocalExecutor(CPU)).plan_run(config).points
    learners = [learner_plan.tasks[0].learner for learner_plan in point.learners.values()]
    assert [learner.centres for learner in learners] == [centres] * 2
    assert [learner.fallback_centres for learner in learners] == [fallback_centres] * 2
