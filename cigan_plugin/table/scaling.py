"""Invertible monotone maps that remove a numeric column's units, skew and outliers."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from cigan_plugin._types import Array

_PROBABILITIES = (np.arange(50) + 0.5) / 50
_NORMAL_QUANTILES = ndtri(_PROBABILITIES) / np.linalg.norm(ndtri(_PROBABILITIES))
_ASINH_WIDTHS = np.array([0.01, 0.03, 0.1, 0.3, 1.0])
# A nonlinear map also distorts linear relations, so it must raise the Q-Q correlation this much.
_NONLINEARITY_PENALTY = 0.015
# A normal column has one value in 16,000 beyond this.
_OUTLIER_THRESHOLD = 4.0
# A smaller skew is rounding error.
_SKEW_TOLERANCE = 1e-7


class RobustScaler(NamedTuple):
    """``(values * prescale - median) / scale``, with a sign that points the longer tail up."""

    prescale: float
    median: float
    scale: float

    @classmethod
    def fit(cls, values: Array, sorted_values: Array) -> "RobustScaler":
        """Estimate the median and the median absolute deviation; `values` may hold NaN."""
        middle = len(sorted_values) // 2
        # A power of two scales exactly. This one keeps every sum below from overflowing.
        prescale = 0.25 if max(-sorted_values[0], sorted_values[-1]) > 1e300 else 1.0
        median = (sorted_values[middle] * prescale + sorted_values[-middle - 1] * prescale) / 2
        deviations = values * prescale - median
        deviations = deviations[np.abs(deviations) > 0]
        scale = 1.4826 * float(np.quantile(np.abs(deviations), 0.5, method="lower"))
        skew = np.nanmean(np.tanh(cls(prescale, median, scale).transform(values)))
        # Only a symmetric column needs its first row to decide the sign.
        is_upright = (skew if abs(skew) > _SKEW_TOLERANCE else deviations[0]) > 0
        return cls(prescale, median, scale if is_upright else -scale)

    def transform(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.clip((values * self.prescale - self.median) / self.scale, -1e100, 1e100)

    def inverse_transform(self, values: Array) -> Array:
        return (values * self.scale + self.median) / self.prescale


class AsinhNormalizer(NamedTuple):
    """``(asinh((x - anchor) / width) - mean) / scale``, or no asinh if `width` is 0.

    With the anchor at the median it shortens both tails; at one end it is a shifted logarithm.
    Ranks would do the same, but their sampling error is a function of the column that no smooth
    basis can remove from X and Y, which makes the two look dependent.
    """

    anchor: float = 0.0
    width: float = 0.0
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, standardized: Array) -> "AsinhNormalizer":
        """Choose the map with the largest normal Q-Q correlation."""
        quantiles = np.sort(standardized)[(_PROBABILITIES * len(standardized)).astype(int)]
        anchors = np.repeat([0.0, quantiles[0], quantiles[-1]], len(_ASINH_WIDTHS))
        widths = np.tile(_ASINH_WIDTHS, 3)
        mapped = np.arcsinh((quantiles - anchors[:, None]) / widths[:, None])
        candidates = np.vstack([compress_outliers(quantiles), mapped])
        means, scales = candidates.mean(axis=1), candidates.std(axis=1)
        if not scales[0]:
            return cls()  # Nearly all rows share one value.
        normality = candidates @ _NORMAL_QUANTILES / (scales * np.sqrt(len(quantiles)))
        normality[1:] -= _NONLINEARITY_PENALTY
        best = int(normality.argmax())
        return cls(anchors[best - 1], widths[best - 1] if best else 0, means[best], scales[best])

    def transform(self, values: Array) -> Array:
        if self.width:
            values = np.arcsinh((values - self.anchor) / self.width)
        return compress_outliers((values - self.mean) / self.scale)

    def inverse_transform(self, values: Array) -> Array:
        bulk = np.clip(values, -_OUTLIER_THRESHOLD, _OUTLIER_THRESHOLD)
        with np.errstate(over="ignore"):
            values = (bulk + np.sinh(np.sinh(values - bulk))) * self.scale + self.mean
            return np.asarray(np.sinh(values) * self.width + self.anchor) if self.width else values


def normalize(standardized: Array) -> Array:
    """Fit an `AsinhNormalizer` and apply it, in single precision."""
    return AsinhNormalizer.fit(standardized).transform(standardized).astype(np.float32)


def compress_outliers(values: Array) -> Array:
    """Leave the bulk unchanged and move outliers, in order, to just outside it."""
    compressed = np.clip(values, -_OUTLIER_THRESHOLD, _OUTLIER_THRESHOLD)
    is_outlier = compressed != values
    compressed[is_outlier] += np.arcsinh(np.arcsinh(values[is_outlier] - compressed[is_outlier]))
    return compressed
