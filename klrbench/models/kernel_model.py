"""The model class and the settings that the logistic and ridge learners share."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from scipy.sparse import csr_array

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import CPU, Device, translate_gpu_memory_error
from klrbench.compute.threads import use_thread_pool
from klrbench.io.archive import State
from klrbench.kernel.calibration import Calibration
from klrbench.kernel.feature_transform import FeatureTransform
from klrbench.kernel.kernels import Kernel, KernelExpansion
from klrbench.kernel.search.trials import SearchSpace
from klrbench.kernel.sparse_expansion import SparseKernelExpansion
from klrbench.models.base import Learner, Model
from klrbench.models.encoding import FeatureEncoder, Scaling
from klrbench.models.serialization import (
    deserialize_calibration,
    deserialize_coef,
    deserialize_encoding,
    deserialize_feature_map,
    deserialize_rows,
    deserialize_search,
    serialize_calibration,
    serialize_coef,
    serialize_encoding,
    serialize_feature_map,
    serialize_rows,
    serialize_search,
)
from klrbench.models.training_set import TrainingSet


@dataclass(frozen=True)
class KernelModel(Model):
    """A kernel expansion: its scores are the calibrated k(x, rows) @ coef.

    Attributes
    ----------
    encoder
        None if the features are used unchanged.
    feature_map
        The transform that is applied before distances are computed.
    rows
        The encoded distinct training rows, or only the Nyström centres.
    coef
        The (rows, classes) coefficients. They are sparse if the active-set solver found them.
    centres
        The indices of the Nyström centres among the distinct training rows; None for an exact fit.
    n_iter, duality_gap
        The iteration count and the relative duality gap of the final fit, if it was iterative.
    """

    encoder: FeatureEncoder | None
    feature_map: FeatureTransform
    kernel: Kernel
    rows: FloatArray
    coef: FloatArray | csr_array
    centres: IntArray | None
    calibration: Calibration
    device: Device
    n_iter: int = 0
    duality_gap: float = 0.0

    @property
    def dense_coef(self) -> FloatArray:
        return self.coef.toarray() if isinstance(self.coef, csr_array) else self.coef

    @cached_property
    def _expansion(self) -> KernelExpansion | SparseKernelExpansion:
        rows = self.feature_map(self.rows)
        if isinstance(self.coef, csr_array) and self.device == CPU:
            return SparseKernelExpansion(rows, self.kernel, self.coef)
        return KernelExpansion(rows, self.kernel, self.dense_coef, self.device)

    @translate_gpu_memory_error()
    @use_thread_pool()
    def predict_scores(self, X: FloatArray) -> FloatArray:
        encoded = self.encoder(X) if self.encoder else X
        return self.calibration(self._expansion(self.feature_map(encoded)))

    def to_state(self) -> State:
        return {
            "held_out": self.out_of_fold_scores,
            "held_out_rows": self.out_of_fold_rows,
            "kernel": (self.kernel.name, self.kernel.gamma),
            "rows": serialize_rows(self.rows),
            "coef": serialize_coef(self.coef),
            "centres": self.centres,
            "n_iter": self.n_iter,
            "duality_gap": self.duality_gap,
            "search": serialize_search(self.search),
            "encoding": serialize_encoding(self.encoder),
            "feature_map": serialize_feature_map(self.feature_map),
            "calibration": serialize_calibration(self.calibration),
        }

    @classmethod
    def from_state(cls, state: State, device: Device) -> Self:
        """Rebuild the model on `device` from the result of `to_state`."""
        return cls(
            search=deserialize_search(state["search"]),
            out_of_fold_scores=state["held_out"],
            out_of_fold_rows=state["held_out_rows"],
            encoder=deserialize_encoding(state["encoding"]),
            feature_map=deserialize_feature_map(state["feature_map"]),
            kernel=Kernel(*state["kernel"]),
            rows=deserialize_rows(state["rows"]),
            coef=deserialize_coef(state["coef"]),
            centres=state["centres"],
            calibration=deserialize_calibration(state["calibration"]),
            device=device,
            n_iter=state["n_iter"],
            duality_gap=state["duality_gap"],
        )


@dataclass(frozen=True)
class KernelLearner(Learner):
    """The base class of learners that fit a `KernelModel`.

    Attributes
    ----------
    space
        The hyperparameter search space.
    scaling
        The feature scaling. None uses the features unchanged.
    centres
        The number of Nyström centres for an approximate fit. None fits exactly.
    prefers_float32
        Compute in float32 where that is numerically safe, even if the features are float64.
    """

    model_type: ClassVar[type[KernelModel]] = KernelModel

    space: SearchSpace
    scaling: Scaling | None = "standard"
    centres: int | None = None
    prefers_float32: bool = False

    def restore_model(self, state: State, device: Device) -> KernelModel:
        return self.model_type.from_state(state, device)

    def _encode_distinct_rows(
        self, training: TrainingSet
    ) -> tuple[FeatureEncoder | None, FloatArray, FloatArray | float]:
        """Return the encoder, the encoded distinct rows, and the encoding of the zero vector."""
        rows = training.X[training.distinct.rows]
        if self.scaling is None:
            return None, rows, 0.0
        encoder = FeatureEncoder.from_training_data(training.X, training.schema, self.scaling)
        return encoder, encoder(rows), encoder.origin
