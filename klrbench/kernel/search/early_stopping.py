"""Early stopping: uncertified fits that end when the held-out loss reaches a plateau."""

from collections.abc import Callable

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.devices import to_numpy
from klrbench.kernel.solver.descent import Descent, solve

# Relative duality gaps at which a search trial and a final fit stop. The calibrated loss changes
# very little below SEARCH_TOL.
SEARCH_TOL, FINAL_TOL = 5e-2, 5e-3
# A plateau is a relative change in the loss per iteration below this slope. Search trials are only
# compared, so they stop earlier than the final fit.
SEARCH_PLATEAU_SLOPE, FINAL_PLATEAU_SLOPE = 3e-3, 1e-3
# The loss is evaluated every max(MIN_CHECK_INTERVAL, CHECK_INTERVAL_FRACTION * iterations so far).
MIN_CHECK_INTERVAL, CHECK_INTERVAL_FRACTION = 4, 0.15


class PlateauDetector:
    """A stopping criterion that detects a plateau in the held-out loss at one value of C.

    `compute_loss` maps scores of shape (fits, classes, rows) to the held-out loss.
    """

    def __init__(
        self, descent: Descent, compute_loss: Callable[[FloatArray], float], plateau_slope: float
    ) -> None:
        self._descent, self._compute_loss, self._slope = descent, compute_loss, plateau_slope
        self._last_check_iteration, self._loss = 0, np.inf
        self.has_plateaued = False

    def __call__(self) -> bool:
        iteration = self._descent.iteration_count
        interval = iteration - self._last_check_iteration
        if interval >= max(MIN_CHECK_INTERVAL, CHECK_INTERVAL_FRACTION * iteration):
            previous_loss, self._loss = (
                self._loss,
                self._compute_loss(to_numpy(self._descent.scores)),
            )
            self.has_plateaued = (
                abs(previous_loss - self._loss) < self._slope * interval * self._loss
            )
            self._last_check_iteration = iteration
        return self.has_plateaued


def solve_with_early_stopping(
    descent: Descent,
    C: float,
    compute_loss: Callable[[FloatArray], float],
    tol: float,
    max_iter: int,
    plateau_slope: float,
) -> bool:
    """Solve at `C`. Return whether the fit reached `tol` or a plateau within `max_iter`."""
    descent.start_at(C)
    detector = PlateauDetector(descent, compute_loss, plateau_slope)
    return solve(descent, tol, max_iter, should_stop=detector) or detector.has_plateaued
