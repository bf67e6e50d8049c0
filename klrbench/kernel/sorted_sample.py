"""The solver's inputs and result, and a training sample with its rows sorted for the solver."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import CPU, Device
from klrbench.kernel.feature_transform import FeatureTransform, FeatureTransformParams
from klrbench.kernel.kernels import Kernel, KernelMatrices, should_cache_distances
from klrbench.kernel.losses import CrossEntropyLoss, Loss
from klrbench.kernel.nystroem import NystroemMatrices, choose_centres
from klrbench.kernel.solver.descent import Descent, solve
from klrbench.kernel.solver.forms import Matrices
from klrbench.kernel.solver.problem import Problem

type MatricesFactory = Callable[[FeatureTransformParams], Matrices]


@dataclass(frozen=True)
class WeightedSample:
    """Training rows `X`, their `loss`, and the `weights` that multiply the row losses.

    `origin` is the image, in the coordinates of `X`, of the zero vector of the unscaled features.
    """

    X: FloatArray
    loss: Loss
    weights: FloatArray
    origin: FloatArray | float = 0.0


@dataclass(frozen=True)
class SolverSettings:
    """Solver options. `centres` is the number of Nyström centres, or None for the exact kernel.

    `allows_active_set` lets the final fit after an adaptive search use the active-set solver. If
    that does not apply, the final fit uses `fallback_centres`.
    """

    tol: float
    max_iter: int
    reference_class: bool
    centres: int | None = None
    device: Device = CPU
    allows_active_set: bool = False
    fallback_centres: int | None = None


@dataclass(frozen=True)
class FitResult:
    """Fitted coefficients and convergence statistics.

    The scores of x are `k(x, X) @ coef`, or `k(x, X[centres]) @ coef` for a Nyström fit. `coef`
    is sparse if the active-set solver found it.
    """

    coef: FloatArray | csr_array
    centres: IntArray | None
    relative_gap: float
    iteration_count: int
    converged: bool


class SortedSample:
    """A sample whose rows are permuted by `order` for the solver, and its Nyström centres if any.

    Rows are sorted by fold. Within a fold they are sorted by class for `ExactForm`, and shuffled
    for `NystroemForm`.
    """

    def __init__(
        self, sample: WeightedSample, fold_indices: IntArray, settings: SolverSettings
    ) -> None:
        self._sample, self.settings = sample, settings
        loss = sample.loss
        self._strata = sort_keys = (
            loss.codes if isinstance(loss, CrossEntropyLoss) else np.zeros_like(fold_indices)
        )
        self.centres = choose_centres(sort_keys, settings.centres)
        if self.centres is not None:
            sort_keys = np.random.default_rng(0).permutation(len(fold_indices))
        self.order = np.lexsort((sort_keys, fold_indices))
        self.loss, self.weights = loss[self.order], sample.weights[self.order]
        self._transforms: dict[FeatureTransformParams, FeatureTransform] = {}

    @property
    def feature_count(self) -> int:
        return self._sample.X.shape[1]

    def add_centres(self, centre_count: int) -> Self:
        """Return a copy that has `centre_count` Nyström centres and the same row order."""
        sample = copy(self)
        sample.centres = choose_centres(self._strata, centre_count)
        return sample

    def transform_rows(self, params: FeatureTransformParams) -> FloatArray:
        """Return the sorted rows after the feature transform for `params`."""
        return self.get_transform(params)(self._sample.X[self.order])

    def get_transform(self, params: FeatureTransformParams) -> FeatureTransform:
        """Return the feature transform for `params`, fitting it on first use."""
        if params not in self._transforms:
            sample = self._sample
            self._transforms[params] = FeatureTransform.fit(sample.X, params, sample.origin)
        return self._transforms[params]

    def build_problem(self, weights: FloatArray, uses_early_stopping: bool = False) -> Problem:
        """Return the `Problem` with one fit for each row of `weights`, of shape (fits, rows)."""
        settings = self.settings
        return Problem(
            self.loss, weights, settings.reference_class, settings.device, uses_early_stopping
        )

    def create_matrices_factory(
        self,
        rows: IntArray | slice = slice(None),
        *,
        has_multiple_kernels: bool = False,
        max_centres: int | None = None,
    ) -> MatricesFactory:
        """Return a function from transform parameters to the kernel matrices of the sorted `rows`.

        The function caches its most recent result. It uses at most `max_centres` Nyström centres.
        """
        sample, device, centres = self._sample, self.settings.device, self.centres
        if centres is not None and max_centres and len(centres) > max_centres:
            centres = choose_centres(self._strata, max_centres)

        @lru_cache(maxsize=1)
        def get_matrices(params: FeatureTransformParams) -> Matrices:
            X = self.get_transform(params)(sample.X)
            X_sorted = X[self.order[rows]]
            if centres is not None:
                return NystroemMatrices(X_sorted, X[centres], device)
            cache_distances = has_multiple_kernels and should_cache_distances(
                len(X_sorted), self.loss.class_count, X.shape[1]
            )
            return KernelMatrices(X_sorted, device, cache_distances=cache_distances)

        return get_matrices

    def fit_all_rows(
        self, matrices: Matrices, C: float, kernel: Kernel, initial_iterate: FloatArray | None
    ) -> FitResult:
        """Solve on all rows to `settings.tol`. `initial_iterate` must have been found with `C`."""
        descent = Descent(self.build_problem(self.weights[None]), matrices, kernel)
        descent.restart(initial_iterate, C)
        descent.start_at(C)
        converged = solve(descent, self.settings.tol, self.settings.max_iter)
        return self.extract_final_fit(descent, converged)

    def extract_final_fit(self, descent: Descent, converged: bool) -> FitResult:
        """Return the last stacked fit of `descent`, the one on all rows, in the original order."""
        coef = descent.form.to_expansion_coef(descent.coef[-1])
        coef = np.ascontiguousarray(coef[self.order.argsort()] if self.centres is None else coef)
        return FitResult(
            coef, self.centres, descent.relative_gap, descent.iteration_count, converged
        )
