"""The learner of kernel ridge regression on candidate sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from klrbench.compute.devices import translate_gpu_memory_error
from klrbench.kernel.calibration import Calibration
from klrbench.kernel.feature_transform import FeatureTransform
from klrbench.kernel.nystroem import choose_centres
from klrbench.models import cost
from klrbench.models.base import Cost, DataShape, SearchSummary
from klrbench.models.kernel_model import KernelLearner, KernelModel
from klrbench.models.replicates import find_replicated_rows
from klrbench.models.training_set import TrainingSet


class RidgeModel(KernelModel):
    """A kernel model whose scores are regression values, not log-probabilities."""

    is_probabilistic = False


@dataclass(frozen=True)
class RidgeLearner(KernelLearner):
    """The learner of kernel ridge regression, tuned by leave-one-out error.

    `space.Cs` holds the ridge values. Without `has_search`, `space` must hold one ridge and one
    gamma.
    """

    model_type = RidgeModel

    has_search: bool = True

    def estimate_cost(self, shape: DataShape) -> Cost:
        return cost.estimate_ridge_cost(shape, self.centres)

    @translate_gpu_memory_error()
    def fit(self, training: TrainingSet) -> KernelModel:
        # These modules import SciPy, which would slow the startup of other runs.
        from klrbench.kernel.ridge import solve_ridge
        from klrbench.kernel.search.ridge import search_ridge

        assert training.candidates is not None
        encoder, rows, origin = self._encode_distinct_rows(training)
        targets = training.candidates[training.distinct.rows].astype(float)
        feature_map = FeatureTransform.fit(rows, self.space.transform_params, origin)
        X, device = feature_map(rows), training.device
        centres = choose_centres(np.zeros(len(X), int), self.centres)
        with threadpool_limits(1 if training.single_threaded else None):
            if self.has_search:
                search_X = (X - X.mean(axis=0)).astype(np.float32) if self.prefers_float32 else X
                replicate_ids = find_replicated_rows(rows, np.zeros(len(rows), int))
                trials = search_ridge(search_X, targets, self.space, centres, device, replicate_ids)
                kind = "adaptive" if self.space.kind == "adaptive" else "exhaustive"
            else:
                trials, kind = [self.space.get_single_trial()], "none"
            best_trial = min(trials, key=lambda trial: trial.loss)
            coef = solve_ridge(X, targets, best_trial.kernel, best_trial.C, centres, device)

        hyperparameters = _rename_C_to_ridge(best_trial.get_hyperparameters())
        if centres is not None:
            hyperparameters["centres"], rows = len(centres), rows[centres]
        records = [
            _rename_C_to_ridge(trial.to_record()) | {"chosen": trial is best_trial}
            for trial in trials
        ]
        return RidgeModel(
            SearchSummary(kind, hyperparameters, records),
            None,
            None,
            encoder,
            feature_map,
            best_trial.kernel,
            rows,
            coef,
            centres,
            Calibration.create_identity(training.class_count),
            device,
        )


def _rename_C_to_ridge(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the `fields` of a trial, with the key "C" renamed to "ridge"."""
    return {key: value for key, value in fields.items() if key != "C"} | {"ridge": fields["C"]}
