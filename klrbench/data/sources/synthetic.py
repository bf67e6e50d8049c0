"""Synthetic distributions with known p(y|x), for the assumptions of Wen, Betken and Hang.

x is uniform on the unit cube. docs/reference/data.md defines the construction.
"""

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.data.dataset import Dataset, SyntheticSettings
from klrbench.data.schema import make_numeric_schema

OCTAVE_COUNT = 24
PERTURBATION_AMPLITUDE = 0.8


def _compute_weierstrass(phase: FloatArray, alpha: float) -> FloatArray:
    """Evaluate a periodic function in [-1, 1] whose Hölder exponent is `alpha` everywhere."""
    if alpha == 1:
        return 1 - 4 * np.abs(phase % 1 - 0.5)
    amplitudes = 2.0 ** (-alpha * np.arange(OCTAVE_COUNT))
    waves = (
        amplitude * np.cos(2 * np.pi * (phase * 2**k % 1)) for k, amplitude in enumerate(amplitudes)
    )
    return sum(waves, np.zeros_like(phase)) / amplitudes.sum()


def compute_posterior(X: FloatArray, settings: SyntheticSettings) -> FloatArray:
    """Return p(y|x). Class k is a perturbed triangle wave along x[0] with phase k / classes."""
    class_count = settings.classes
    class_offsets = np.arange(class_count) / class_count
    # Uniform on [0, 1] for each class, so its power 1 / beta is under t with probability t^beta.
    triangle_wave = np.abs(2 * ((X[:, :1] - class_offsets) % 1) - 1)
    perturbation = sum(
        _compute_weierstrass(2 * column[:, None] + class_offsets, settings.alpha) for column in X.T
    )
    weights = triangle_wave ** (1 / settings.beta) * (
        1 + PERTURBATION_AMPLITUDE * perturbation / X.shape[1]
    )
    return weights / weights.sum(axis=1, keepdims=True)


def generate_dataset(settings: SyntheticSettings) -> Dataset:
    """Sample `settings.rows` labelled rows, with their true class probabilities."""
    rng = np.random.default_rng(settings.seed)
    X = rng.random((settings.rows, settings.dimension))
    posterior = compute_posterior(X, settings)
    labels = (posterior.cumsum(axis=1)[:, :-1] < rng.random((len(X), 1))).sum(axis=1)
    title = (
        f"synthetic, d = {settings.dimension}, alpha = {settings.alpha:g}, "
        f"beta = {settings.beta:g}, {settings.classes} classes"
    )
    classes = tuple(map(str, range(settings.classes)))
    return Dataset(
        title, "generated", X, make_numeric_schema(X.shape[1]), labels, classes, posterior=posterior
    )
