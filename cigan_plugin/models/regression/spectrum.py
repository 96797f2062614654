"""Generalized least squares for noise that is correlated across rows.

All rows here are cosine coefficients (see `RowLayout`). They are nearly uncorrelated, so
weighting each by its variance whitens the noise, as in Hannan's band-spectrum regression.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import rfft
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.optimize import isotonic_regression

from cigan_plugin._types import Array
from cigan_plugin.models.linalg import compute_leverage, orthonormalize, project_out
from cigan_plugin.table.layout import RowLayout

# One coefficient, or the mean of five, exceeds these multiples of its variance once in 10,000.
_PEAK_RATIO, _BROAD_PEAK_RATIO, _PEAK_WIDTH = 15.0, 5.0, 5
# A seasonal peak is this multiple of the median of its neighbors in the periodogram, as noise is
# once in 30,000. Twelve months of any shape are six such peaks.
_SEASON_RATIO, _SEASON_WIDTH, _MAX_SEASONS = 15.0, 21, 8
_OVERSAMPLING = 8
# A group-level variable has no noise within its group, but its weights must stay finite.
_MIN_VARIANCE = 1e-6


class WhitenedFit(NamedTuple):
    """A weighted regression."""

    scale: Array
    """(rows,), one over each coefficient's standard deviation."""
    basis: Array
    """(size, rows), the scaled regressors, orthonormal."""
    residual: Array
    """(responses, rows), scaled too, so approximately white."""

    @classmethod
    def from_variance(cls, response: Array, regressors: Array, variance: Array) -> "WhitenedFit":
        scale = variance**-0.5
        basis = orthonormalize(regressors * scale, absolute=1e-12, relative=1e-10)
        return cls(scale, basis, project_out(response * scale, basis))

    @property
    def nbytes(self) -> int:
        return self.scale.nbytes + self.basis.nbytes + self.residual.nbytes

    def reweight(self, variance: Array) -> "WhitenedFit":
        return self.from_variance(self.residual / self.scale, self.basis / self.scale, variance)

    def estimate_variance(self, layout: RowLayout, extra: Array | None = None) -> Array:
        """Estimate the noise spectrum from the residual after `extra` orthonormal regressors."""
        residual, leverage = self.residual, compute_leverage(self.basis)
        if extra is not None:
            residual, leverage = project_out(residual, extra), leverage + compute_leverage(extra)
        return estimate_noise_spectrum(residual / self.scale, 1 - leverage, layout)


def estimate_noise_spectrum(residual: Array, retained: Array, layout: RowLayout) -> Array:
    """Estimate each coefficient's variance, with mean about 1: monotone in frequency but for peaks.

    Isotonic regression of the squares is the maximum-likelihood estimate under that shape, and
    needs no bandwidth. `retained` is the fraction of each one's noise variance left in `residual`.
    """
    power = np.square(residual, dtype=np.float64).sum(axis=0) + 1e-30
    retained = np.maximum(retained, 1e-3)
    variance = _fit_monotone_spectrum(power, retained, layout)
    if layout.serial:
        smoothed = uniform_filter1d(power, _PEAK_WIDTH, mode="constant")
        for _ in range(2):
            is_peak = (power > _PEAK_RATIO * variance) | (smoothed > _BROAD_PEAK_RATIO * variance)
            if not is_peak.any():
                break
            weights = np.where(is_peak, 1e-3, retained)
            variance = _fit_monotone_spectrum(power * ~is_peak, weights, layout)
        variance = np.where(is_peak, np.maximum(variance, np.maximum(power, smoothed)), variance)
    return np.asarray(np.maximum(variance / variance.mean(), _MIN_VARIANCE))


def find_seasonal_regressors(series: Array) -> Array:
    """Return (regressors, rows) sinusoids in time, at the significant periods of `series`.

    Weights alone cannot remove a season, which leaks into all cosines near its frequency.
    """
    n_rows = len(series)
    time, regressors = np.arange(n_rows), np.empty((0, n_rows))
    for _ in range(min(_MAX_SEASONS, n_rows // (4 * _SEASON_WIDTH)) + 1):
        power = np.abs(rfft(series, _OVERSAMPLING * n_rows)) ** 2
        knots = np.arange(_OVERSAMPLING, len(power), _OVERSAMPLING)
        medians = median_filter(power[knots], _SEASON_WIDTH, mode="nearest")
        baseline = np.interp(np.arange(len(power)), knots, medians)
        peak = int(np.argmax(power * (power > _SEASON_RATIO * baseline)))
        if not peak:
            break
        angle = 2 * np.pi * peak / (_OVERSAMPLING * n_rows) * time
        harmonics = np.array([np.cos(angle), np.sin(angle)])
        # The second pair absorbs the error in the frequency.
        added = np.vstack([harmonics, harmonics * (time / n_rows - 0.5)])
        added = orthonormalize(added, absolute=1e-6)
        series, regressors = project_out(series[None], added)[0], np.vstack([regressors, added])
    return regressors


def _fit_monotone_spectrum(power: Array, retained: Array, layout: RowLayout) -> Array:
    dfs = np.bincount(layout.bands, retained)
    means = np.bincount(layout.bands, power) / dfs + 1e-30
    directions = [False, True] if len(layout.sizes) == 1 else [False]
    fits = [isotonic_regression(means, weights=dfs, increasing=rises).x for rises in directions]
    return np.asarray(min(fits, key=lambda fit: dfs @ np.log(fit))[layout.bands])
