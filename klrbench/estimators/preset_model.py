"""The fitted model of a preset, as `LabelShiftClassifier.estimator_` exposes it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrbench.compute.arrays import FloatArray
from klrbench.estimators.base import BaseLogisticClassifier
from klrbench.estimators.tables import TableReader
from klrbench.estimators.validation import convert_tensor
from klrbench.models.base import Model
from klrbench.models.blend import BlendModel
from klrbench.models.kernel_model import KernelModel


class PresetModel(BaseLogisticClassifier):
    """A preset's unadapted model, with the fitted attributes of `KernelLogisticRegressionCV`."""

    def set_model(
        self, model: Model, reader: TableReader, dropped: tuple[int, ...], classes: NDArray[Any]
    ) -> None:
        self._full_model, self._reader = model, reader
        self._dropped, self.classes_ = dropped, classes
        if isinstance(
            kernel := model.kernel if isinstance(model, BlendModel) else model, KernelModel
        ):
            self._set_model_attributes(kernel)

    def _predict_scores(self, X: Any) -> FloatArray:
        features = self._reader.read_features(convert_tensor(X))
        return self._full_model.predict_scores(np.delete(features, self._dropped, axis=1))
