"""Fitted, invertible maps between a column's own units and the scale on which it is modelled."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr

from cigan_plugin._types import Array
from cigan_plugin.models.linalg import compute_mean_squares
from cigan_plugin.table import Column

# In standard deviations of the normal scores. Closer knots would follow sampling error.
_KNOT_SPACING = 0.25


class Transform(Protocol):
    def transform(self, values: Array) -> Array: ...

    def inverse_transform(self, values: Array) -> Array: ...


class Pipeline(NamedTuple):
    """Transforms applied in sequence."""

    steps: Sequence[Transform]

    def transform(self, values: Array) -> Array:
        for step in self.steps:
            values = step.transform(values)
        return values

    def inverse_transform(self, values: Array) -> Array:
        for step in reversed(self.steps):
            values = step.inverse_transform(values)
        return values


class Standardizer(NamedTuple):
    """``(values - mean) / scale`` along the last axis."""

    mean: Array
    scale: Array

    @classmethod
    def fit(cls, values: Array) -> "Standardizer":
        """Estimate the mean and standard deviation of (rows,) or (features, rows) `values`."""
        mean = np.add.reduce(values, axis=-1, keepdims=True) / values.shape[-1]
        return cls(mean, np.sqrt(compute_mean_squares(values - mean))[..., None] + 1e-20)

    def transform(self, values: Array) -> Array:
        return np.asarray((values - self.mean) / self.scale)

    def inverse_transform(self, values: Array) -> Array:
        return np.asarray(values * self.scale + self.mean)


def standardize(values: Array) -> Array:
    """Return `values` with zero mean and unit variance along the last axis."""
    return Standardizer.fit(values).transform(values)


class NormalScores(NamedTuple):
    """A piecewise linear map to a standard normal, which undoes any monotone distortion."""

    knots: Array
    scores: Array

    @classmethod
    def fit(cls, values: Array) -> "NormalScores":
        scores = np.arange(-4, 4.01, _KNOT_SPACING)
        scores = scores[ndtr(-np.abs(scores)) * len(values) >= 1]
        knots, first = np.unique(np.quantile(values, ndtr(scores)), return_index=True)
        return cls(knots, scores[first])

    def transform(self, values: Array) -> Array:
        return _interpolate(values, self.knots, self.scores)

    def inverse_transform(self, values: Array) -> Array:
        return _interpolate(values, self.scores, self.knots)


def _interpolate(values: Array, knots: Array, targets: Array) -> Array:
    """Interpolate linearly, and extrapolate with the slope of the whole range."""
    outside = values - np.clip(values, knots[0], knots[-1])
    return np.asarray(np.interp(values, knots, targets) + outside * np.ptp(targets) / np.ptp(knots))


def get_normalizing_transform(column: Column) -> Pipeline:
    """Return the map from a numeric column's units to `Column.normalized`."""
    return Pipeline([column.scaler, column.normalizer])


def compute_log_derivative(transform: Transform, values: Array) -> Array:
    """Return ``log |transform'(values)|`` by a central difference on the transformed scale."""
    image, step = transform.transform(values), 1e-5
    difference = transform.inverse_transform(image + step) - transform.inverse_transform(
        image - step
    )
    return np.asarray(np.log(2 * step / np.abs(difference)))
