"""A fast estimate of the noise's score function, the most powerful feature against a shift.

For noise e with scale s(z) and density f, it is psi(e / s) / s with psi = -f' / f. A poor estimate
costs power but not validity, as it only ever multiplies the other variable's residual.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.models.column_basis import TANH_SCALE
from cigan_plugin.models.linalg import (
    compute_inverse_cholesky,
    compute_mean_square,
    compute_robust_scale,
)
from cigan_plugin.models.log_scale import fit_log_scale
from cigan_plugin.models.regression.least_squares import Regression

ScoreFunction = Callable[[Array, slice], Array]
"""Maps (..., 1, rows) noise and its row slice to the score function, up to a constant factor."""

_GRID_LIMIT = 6.0
# psi is estimated from a histogram of the standardized noise, and evaluated from a finer table.
_N_BINS, _N_STEPS = 128, 2048
# A constant and a bounded line give the normal's psi. Further terms add tails, skew and modes.
_N_NORMAL = 2
_NORMAL_BOUND = 3.0
_RIDGE = 1e-4
# The chi-squares that a term needs in the models of the mean, of the log scale and of psi.
_MEAN_THRESHOLD, _SCALE_THRESHOLD, _SHAPE_THRESHOLD = 4.0, 8.0, 3.0
# The bound on a row's relative log scale, so that a few rows cannot dominate.
_MAX_LOG_SCALE = 1.5
# A score function that would add a smaller fraction of information is not fitted.
_MIN_INFORMATION_GAIN = 0.1


def _compute_midpoints(count: int) -> Array:
    return _GRID_LIMIT * ((2 * np.arange(count) + 1) / count - 1)


def _evaluate_terms(grid: Array) -> Array:
    """Evaluate the basis functions of psi."""
    angle = np.tanh(grid / TANH_SCALE)
    fourier = [part(frequency * angle) for frequency in (3, 5.5, 8) for part in (np.sin, np.cos)]
    line = _NORMAL_BOUND * np.tanh(grid / _NORMAL_BOUND)
    return np.array([np.ones_like(grid), line, np.tanh(1.5 * grid), angle**2, *fourier])


def _compute_term_whitener(probabilities: Array) -> Array:
    gram = (_TERMS * probabilities) @ _TERMS.T
    return compute_inverse_cholesky(gram, absolute=_RIDGE, relative=0)


def _compute_stein_terms(grid: Array) -> tuple[Array, Array]:
    """Return b' - e b and its variance for the further terms b, orthonormal under the normal."""
    probabilities = np.exp(-(grid**2) / 2) * (grid[1] - grid[0]) / np.sqrt(2 * np.pi)
    discrepancies = _compute_term_whitener(probabilities)[_N_NORMAL:] @ (_SLOPES - grid * _TERMS)
    return discrepancies, discrepancies**2 @ probabilities


_GRID = _compute_midpoints(_N_BINS)
_TERMS = _evaluate_terms(_GRID)
_TABLE = _evaluate_terms(_compute_midpoints(_N_STEPS)).astype(np.float32)
_SLOPES = np.gradient(_TERMS, _GRID, axis=1)
_STEIN, _STEIN_VARIANCES = _compute_stein_terms(_GRID)


@dataclass(slots=True)
class TabulatedScoreFunction:
    """A lookup table of `psi`, and each row's affine map from its noise to a table index."""

    psi: Array
    slope: Array
    intercept: Array

    def __call__(self, noise: Array, rows: slice) -> Array:
        slope = self.slope[rows]
        indices = noise * slope
        indices += self.intercept[rows]
        values: Array = self.psi.take(indices.astype(np.intp), mode="clip")
        values *= slope
        return values


def fit_score_function(fit: Regression, noise: Array, scale: float, *, tied: bool) -> ScoreFunction:
    """Fit the score function of (rows,) `noise`; if `tied`, it has no density to estimate."""
    terms, coordinates = fit.basis.orthonormal[1:], fit.coordinates[1:]
    regress = partial(_regress_thresholded, terms=terms)
    log_scale = fit_log_scale(noise, regress, _MAX_LOG_SCALE) if len(terms) else None
    if log_scale is None and (tied or _is_near_normal(noise, scale)):
        return lambda values, rows: np.tanh(values * (1 / (_NORMAL_BOUND * scale)))
    # The least-squares error can be as wide as a narrow mode, so weak terms are shrunk to zero.
    dropped = _compute_garrote_shrinkage(coordinates, _MEAN_THRESHOLD * scale**2)
    residual = fit.residual[0] + (coordinates * dropped) @ terms
    slope = np.ones_like(noise) if log_scale is None else np.exp(-log_scale)
    standardized = residual * slope
    scale = compute_robust_scale(standardized)
    psi = _TABLE[1]
    if not tied:
        psi = _fit_psi(_compute_histogram(standardized, scale), _SHAPE_THRESHOLD / len(noise))
    steps = _N_STEPS / (2 * _GRID_LIMIT * scale)
    slope *= steps
    residual -= noise
    return TabulatedScoreFunction(psi / steps, slope, residual * slope + _N_STEPS / 2)


def _compute_histogram(values: Array, scale: float) -> Array:
    indices = values * (_N_BINS / (2 * _GRID_LIMIT * scale))
    indices += _N_BINS / 2
    bins = np.minimum(np.maximum(indices, 0, out=indices), _N_BINS - 1, out=indices).astype(np.intp)
    return np.asarray(np.bincount(bins, minlength=_N_BINS) / len(bins))


def _is_near_normal(noise: Array, scale: float) -> bool:
    """Return whether psi adds little information, by Stein's identity E b' = E e b.

    It holds only for normal noise, and its squared discrepancies sum to the information gained.
    """
    discrepancies = _STEIN @ _compute_histogram(noise, scale)
    excess = discrepancies**2 - _STEIN_VARIANCES * (_SHAPE_THRESHOLD / len(noise))
    return sum(term for term in excess.tolist() if term > 0) < _MIN_INFORMATION_GAIN


def _compute_garrote_shrinkage(estimates: Array, threshold: float | Array) -> Array:
    """Return the fraction that the non-negative garrote removes from each estimate."""
    return np.asarray(threshold / np.maximum(estimates * estimates, threshold + 1e-30))


def _regress_thresholded(response: Array, terms: Array) -> Array | None:
    """Fit a log scale on the significant orthonormal `terms`; return None if it gains little."""
    variance = compute_mean_square(response) - (np.add.reduce(response) / len(response)) ** 2
    threshold = _SCALE_THRESHOLD * variance
    coordinates = terms @ response
    (kept,) = (coordinates * coordinates > threshold + 1e-3).nonzero()
    if not len(kept):
        return None
    coordinates = coordinates[kept] * np.sqrt(1 - threshold / coordinates[kept] ** 2)
    # Weighting the rows gains about four times the variance of the log scale.
    has_gain = coordinates @ coordinates >= _MIN_INFORMATION_GAIN * len(response) / 4
    return np.asarray(coordinates @ terms[kept]) if has_gain else None


def _fit_psi(probabilities: Array, threshold_per_row: float) -> Array:
    """Fit psi by score matching (Cox 1985; Hyvarinen 2005): its coefficient on b is E b'."""
    matrix = _compute_term_whitener(probabilities)
    slopes = matrix @ _SLOPES
    coordinates = slopes @ probabilities
    thresholds = (slopes * slopes) @ probabilities * threshold_per_row
    thresholds[:_N_NORMAL] = 0
    coordinates -= coordinates * _compute_garrote_shrinkage(coordinates, thresholds)
    return np.asarray((coordinates @ matrix).astype(np.float32) @ _TABLE)
