"""The GCIT paper's measures of dependence, each for many copies of X against one Y.

Every function takes `x` of shape (copies, rows) and `y` of shape (rows,), and returns (copies,).
"""

from collections.abc import Callable

import numpy as np
from scipy.stats import rankdata

from cigan_plugin._types import Array
from cigan_plugin.citests.query import Given

Statistic = str | Callable[[Array, Array, Array], float]

# Up to this many rows, all pairwise distances cost less than another recursive split.
_MAX_DIRECT_ROWS = 12
_RDC_FEATURES = 5
# The scales of frequencies and phases: about one period over the ranks, at any phase.
_RDC_SCALES = [[6], [3]]


def compute_pearson(x: Array, y: Array) -> Array:
    """Return the absolute correlation."""
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean()
    return _divide_or_zero(np.abs(x @ y), np.linalg.norm(x, axis=1) * np.linalg.norm(y))


def compute_distance_correlation(x: Array, y: Array) -> Array:
    """Return the distance correlation of Szekely, Rizzo and Bakirov, without a distance matrix."""
    n = len(y)
    order = np.argsort(y, kind="stable")
    x, y = x[:, order] - x.mean(axis=1, keepdims=True), y[order] - y.mean()
    x_sums, signed = _sum_signed_distances(x)
    y_sums = _sum_distances(y[None])

    def compute_covariance(product_sum: Array, a: Array, b: Array) -> Array:
        totals = a.sum(axis=1) * b.sum(axis=1)
        return np.asarray(product_sum - 2 * (a * b).sum(axis=1) / n + totals / n**2).clip(0)

    # With y ascending, the sum of |x_i - x_j| |y_i - y_j| over all pairs is 2 signed . y.
    between = compute_covariance(2 * signed @ y, x_sums, y_sums)
    x_variance = compute_covariance(2 * n * (x * x).sum(axis=1), x_sums, x_sums)
    y_variance = compute_covariance(2 * n * (y @ y), y_sums, y_sums)
    return np.sqrt(_divide_or_zero(between, np.sqrt(x_variance * y_variance)))


def _sum_signed_distances(x: Array) -> tuple[Array, Array]:
    """Return, for each i, the sums over j of |x_i - x_j| and of sign(i - j) |x_i - x_j|."""
    n = x.shape[1]
    if n <= _MAX_DIRECT_ROWS:
        distances = np.abs(x[:, :, None] - x[:, None])
        signs = np.sign(np.subtract.outer(np.arange(n), np.arange(n))).astype(float)
        return np.einsum("cij->ci", distances), np.einsum("cij,ij->ci", distances, signs)
    halves = _sum_signed_distances(x[:, : n // 2]), _sum_signed_distances(x[:, n // 2 :])
    within, signed = (np.hstack(parts) for parts in zip(*halves, strict=True))
    sums = _sum_distances(x)
    return sums, signed + (sums - within) * np.where(np.arange(n) < n // 2, -1, 1)


def _sum_distances(x: Array) -> Array:
    n = x.shape[1]
    order = (np.argsort(x, axis=1) + n * np.arange(len(x))[:, None]).ravel()
    ascending = x.ravel()[order].reshape(x.shape)
    below = ascending.cumsum(axis=1)
    sums = np.empty(x.size)
    sums[order] = ((2 * np.arange(n) + 2 - n) * ascending - 2 * below + below[:, -1:]).ravel()
    return sums.reshape(x.shape)


def compute_mmd(x: Array, y: Array) -> Array:
    """Return the maximum mean discrepancy between X and Y under the kernel exp(-d^2).

    It integrates the characteristic functions, which is exact to rounding for distances up to 2.
    """
    frequencies, weights = np.polynomial.hermite.hermgauss(20)
    squared = np.zeros(len(x))
    for frequency, weight in zip(2 * frequencies[10:], weights[10:], strict=True):
        for part in (np.cos, np.sin):
            squared += weight * (part(frequency * x).mean(axis=1) - part(frequency * y).mean()) ** 2
    return np.asarray(np.sqrt(2 * squared / np.sqrt(np.pi)))


def compute_kolmogorov_smirnov(x: Array, y: Array) -> Array:
    """Return the largest difference between the distribution functions of X and of Y."""
    x, y, n = np.sort(x, axis=1), np.sort(y), len(y)
    above = np.arange(1, n + 1) - np.searchsorted(y, x, side="right")
    below = np.searchsorted(y, x, side="left") - np.arange(n)
    return np.asarray(np.maximum(above, below).max(axis=1) / n)


def compute_rdc(x: Array, y: Array, fourier: Array) -> Array:
    """Return the largest canonical correlation between sines of the ranks.

    `fourier` is (2, 2, features): for X and for Y, the frequencies and the phases.
    """

    def compute_basis(values: Array, frequencies: Array, phases: Array) -> Array:
        ranks = rankdata(values, method="max", axis=1) / values.shape[1]
        features = np.sin(frequencies[:, None] * ranks[:, None] + phases[:, None])
        features -= features.mean(axis=2, keepdims=True)
        eigenvalues, eigenvectors = np.linalg.eigh(features @ features.mT)
        kept = eigenvalues > 1e-9 * values.shape[1]
        scaled = eigenvectors * _divide_or_zero(kept * 1.0, np.sqrt(np.abs(eigenvalues)))[:, None]
        return np.asarray(scaled.mT @ features)

    overlap = compute_basis(x, *fourier[0]) @ compute_basis(y[None], *fourier[1]).mT
    return np.asarray(np.linalg.svd(overlap, compute_uv=False)[:, 0])


def _divide_or_zero(dividend: Array, divisor: Array) -> Array:
    return np.asarray(np.divide(dividend, divisor, out=np.zeros_like(dividend), where=divisor > 0))


STATISTICS: dict[str, Callable[..., Array]] = {
    "dcor": compute_distance_correlation,
    "pearson": compute_pearson,
    "mmd": compute_mmd,
    "ks": compute_kolmogorov_smirnov,
    "rdc": compute_rdc,
}


def bind_statistic(
    statistic: Statistic, y: Array, given: Given, rng: np.random.Generator
) -> Callable[[Array], Array]:
    """Return `statistic` as a function of the copies of X alone."""
    y = y.astype(np.float64)
    if not callable(statistic):
        extra = [rng.normal(size=(2, 2, _RDC_FEATURES)) * _RDC_SCALES] if statistic == "rdc" else []
        return lambda x: STATISTICS[statistic](x.astype(np.float64), y, *extra)
    z = np.array([column.values for column in given]).reshape(len(given), len(y)).T

    def apply_to_copies(x: Array) -> Array:
        values = np.array([float(statistic(copy, y, z)) for copy in x.astype(np.float64)])
        if np.isnan(values).any():
            raise ValueError("statistic returned NaN. It must return a number for any x, y and z.")
        return values

    return apply_to_copies
