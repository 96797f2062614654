"""Radial basis functions, and kernel regression with a learned metric."""

from typing import NamedTuple

import numpy as np

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array
from cigan_plugin.models.linalg import compute_gram, compute_mean_square, compute_mean_squares

# Keeps a kernel matrix invertible when centers coincide, as they do in tied data.
_JITTER = 1e-3
_BANDWIDTH_NEIGHBOR_RANK = 4
# Beyond this squared radius, in excess of its mean, a row is an outlier and no likelier a center.
_MAX_EXCESS_RADIUS = 8
_METRIC_CENTERS, _METRIC_RIDGE = 96, 0.3
# One fit for each. The kernel narrows as the metric concentrates on fewer directions.
_METRIC_TRACES = 1.5, 2.25, 3.0, 3.75, 4.5
# A direction, or a column, counts if its mean squared slope is this fraction of the steepest one's.
MIN_DIRECTION_RATIO, _MIN_COLUMN_RATIO = 0.01, 0.03


class RadialBasis(NamedTuple):
    """The cardinal functions of Hardy's multiquadric, scaled to unit mean square.

    Each is 0 at all centers but its own, so they are far from collinear.
    """

    centers: Array
    bandwidth: float
    weights: Array

    def evaluate(self, points: Array) -> Array:
        terms = np.empty((len(self.weights), points.shape[1]), dtype=np.float32)
        for rows in split_range(points.shape[1]):
            distances = _compute_squared_distances(self.centers, points[:, rows])
            terms[:, rows] = self.weights @ np.sqrt(distances / self.bandwidth + 1)
        return terms


def fit_radial_basis(
    points: Array, count: int, rng: np.random.Generator
) -> tuple[RadialBasis, Array]:
    """Center a basis on `count` of the float64 `points`; return it and its values at them.

    For normal points, centers have the root of their density, as a fit is hardest at the edges.
    """
    radii = (points * points / compute_mean_squares(points)[:, None]).sum(axis=0)
    odds = np.exp(np.minimum(radii, len(points) + _MAX_EXCESS_RADIUS) / 4)
    centers = points[:, rng.choice(len(odds), count, replace=False, p=odds / odds.sum())]
    distances = _compute_squared_distances(centers, centers)
    rank = min(_BANDWIDTH_NEIGHBOR_RANK, count - 1)
    bandwidth = 2 * np.median(np.sort(distances)[:, rank]) + 1e-6
    weights = np.linalg.inv(np.sqrt(distances / bandwidth + 1) - _JITTER * np.eye(count))
    terms = RadialBasis(centers, bandwidth, weights).evaluate(points)
    scales = np.sqrt(compute_mean_squares(terms))[:, None] + 1e-20
    return RadialBasis(centers, bandwidth, weights / scales), np.divide(terms, scales, out=terms)


class KernelFit(NamedTuple):
    """A ridge regression on inverse multiquadrics around `centers`, after a linear `mapping`."""

    mapping: Array
    centers: Array
    coefficients: Array
    metric: Array

    def predict(self, points: Array) -> Array:
        return np.asarray(self.coefficients @ _compute_kernel(self.centers, self.mapping @ points))

    def compute_gradients(self, points: Array) -> Array:
        chunks = []
        for rows in split_range(points.shape[1]):
            mapped = self.mapping @ points[:, rows]
            kernel = _compute_kernel(self.centers, mapped)
            weights = kernel * kernel * kernel * self.coefficients[:, None]
            chunks.append(self.mapping.T @ (self.centers @ weights - mapped * weights.sum(axis=0)))
        return np.concatenate(chunks, axis=1)


def fit_kernel_and_metric(
    points: Array, values: Array, metric: Array, rng: np.random.Generator
) -> KernelFit:
    """Fit `values`, and make the next metric the mean outer product of the fit's gradients.

    Repeated, that finds the few directions in which the values vary (Hristache, Juditsky, Polzehl
    and Spokoiny 2001; Radhakrishnan and others 2024). The last fit has the final `metric`.
    """
    values = values / (compute_mean_square(values) ** 0.5 + 1e-20)
    count = min(_METRIC_CENTERS, len(values) // 4)
    for step, trace in enumerate(_METRIC_TRACES):
        eigenvalues, directions = np.linalg.eigh(metric)
        eigenvalues = np.maximum(eigenvalues, 1e-30)
        scales = np.sqrt(eigenvalues * (trace / eigenvalues.sum()))
        mapping = (directions * scales).T.astype(np.float32)
        mapped, chosen = mapping @ points, rng.choice(len(values), count, replace=False)
        kernel = _compute_kernel(mapped[:, chosen], mapped)
        gram = compute_gram(kernel) + _METRIC_RIDGE * kernel[:, chosen]
        coefficients = np.linalg.solve(gram + _JITTER * np.eye(count), kernel @ values)
        fit = KernelFit(mapping, mapped[:, chosen], coefficients.astype(np.float32), metric)
        metric = compute_gram(fit.compute_gradients(points))
        # A column that is shrunk to zero never returns, so the first rough fits shrink none.
        if 2 * step >= len(_METRIC_TRACES) - 1:
            metric = _sparsify_metric(metric)
    return fit._replace(metric=metric)


def _sparsify_metric(metric: Array) -> Array:
    """Shrink the nearly irrelevant columns, whose noise would tilt the directions."""
    eigenvalues = np.linalg.eigvalsh(metric)
    # One or two directions are estimated precisely, and need their small entries.
    if np.count_nonzero(eigenvalues >= MIN_DIRECTION_RATIO * eigenvalues[-1]) <= 2:
        return metric
    threshold = _MIN_COLUMN_RATIO * metric.diagonal().max()
    factors = np.sqrt(np.maximum(1 - threshold / (metric.diagonal() + 1e-30), 0))
    return np.asarray(metric * factors * factors[:, None])


def _compute_squared_distances(centers: Array, points: Array) -> Array:
    """Return (centers, points) for two arrays of (coordinates, count)."""
    distances = (-2 * centers.T) @ points
    distances += (centers * centers).sum(axis=0)[:, None]
    distances += (points * points).sum(axis=0)
    return np.asarray(np.maximum(distances, 0, out=distances))


def _compute_kernel(centers: Array, points: Array) -> Array:
    kernel = _compute_squared_distances(centers, points)
    kernel += 1
    return np.asarray(np.reciprocal(np.sqrt(kernel, out=kernel), out=kernel))
