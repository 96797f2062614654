"""Maximum likelihood for the thresholds of a cumulative link model, given its index."""

import math

import numpy as np
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from cigan_plugin._compilation import compile_kernel
from cigan_plugin._types import Array

_GRID_LIMIT, _STEPS_PER_UNIT = 12, 128
_GRID = np.linspace(-_GRID_LIMIT, _GRID_LIMIT, 2 * _GRID_LIMIT * _STEPS_PER_UNIT + 1)
_MAX_ITERATIONS = 12
# In nats. Newton's method stops when a step is predicted to gain less, and takes it unchecked.
_TOLERANCE = 0.5
# A row with a lower probability counts as an outlier, with this probability and no influence.
_MIN_PROBABILITY = 1e-12
# The slope of a link's log density is capped, as Huber's is, which bounds an outlier's influence.
_MAX_INFLUENCE = 4.0
# A normal prior on the slope of the standardized index keeps it finite under separation.
_SLOPE_PRECISION = 0.01


def _tabulate_link(distribution: stats.rv_continuous) -> Array:
    """Return the distribution function, density and its derivative on `_GRID`, at unit variance."""
    log_density = distribution.logpdf(distribution.mean() + distribution.std() * _GRID)
    slopes = np.gradient(log_density, _GRID).clip(-_MAX_INFLUENCE, _MAX_INFLUENCE)
    density = np.exp(cumulative_trapezoid(slopes, _GRID, initial=0))
    cumulative = cumulative_trapezoid(density, _GRID, initial=0)
    # Where the slope is capped, the curvature of a quadratic bound keeps Newton's steps short.
    curvature = (np.abs(slopes) == _MAX_INFLUENCE) / (np.abs(_GRID) + 1) * _MAX_INFLUENCE
    derivative = density * (slopes - curvature / np.where(curvature, slopes, 1))
    table = np.column_stack([cumulative, density, derivative]) / cumulative[-1]
    table[:2], table[-2:] = 0, [1, 0, 0]
    return np.asarray(table)


LINKS = [
    _tabulate_link(law) for law in (stats.norm, stats.logistic, stats.gumbel_l, stats.gumbel_r)
]
"""Probit, logit, and the two complementary log-log links, which give proportional hazards."""


def compute_link_cdf(link: Array, latent: Array) -> Array:
    return np.asarray(np.interp(latent, _GRID, link[:, 0]))


@compile_kernel
def _look_up(table: Array, latent: float) -> tuple[float, float, float]:
    index = (min(max(latent, -_GRID_LIMIT), _GRID_LIMIT - 1e-6) + _GRID_LIMIT) * _STEPS_PER_UNIT
    i = int(index)
    above = index - i
    return (
        table[i, 0] + above * (table[i + 1, 0] - table[i, 0]),
        table[i, 1] + above * (table[i + 1, 1] - table[i, 1]),
        table[i, 2] + above * (table[i + 1, 2] - table[i, 2]),
    )


@compile_kernel
def maximize_likelihood(
    codes: Array, index: Array, precision: Array, link: Array, thresholds: Array, derivatives: Array
) -> tuple[float, float]:
    """Run Newton's method on `thresholds`, in place, and on a slope of `index` that starts at 1.

    The first and last thresholds are infinite. Return the log-likelihood and the slope, and fill
    `derivatives`, (3, rows), with each row's derivative in the location, minus the second one, and
    that in the log scale. `precision` is the reciprocal of each row's scale.
    """
    size, slope, slope_step, best = len(thresholds), 1.0, 0.0, -1e300
    step, prior = np.zeros(size), 1e-9
    for value in index:
        prior += _SLOPE_PRECISION * value * value / len(index)
    for iteration in range(_MAX_ITERATIONS):
        # The Hessian is tridiagonal in the thresholds, with a border for the slope.
        system = np.zeros((4, size))
        gradient, diagonal, band, border = system[0], system[1], system[2], system[3]
        total, product = -prior * slope * slope / 2, 1.0
        slope_gradient, slope_information = -prior * slope, prior
        for row in range(len(codes)):
            j, x, scale = codes[row], index[row], precision[row]
            low, high = (thresholds[j] - slope * x) * scale, (thresholds[j + 1] - slope * x) * scale
            low, high = max(low, -_GRID_LIMIT), min(high, _GRID_LIMIT)
            below, low_density, low_slope = _look_up(link, low)
            above, high_density, high_slope = _look_up(link, high)
            product *= max(above - below, _MIN_PROBABILITY)
            if product < 1e-280:
                total, product = total + math.log(product), 1.0
            factor = scale / (above - below) if above - below > _MIN_PROBABILITY else 0.0
            up, down = high_density * factor, -low_density * factor
            up_up = up * up - high_slope * factor * scale
            down_down = down * down + low_slope * factor * scale
            gradient[j + 1] += up
            gradient[j] += down
            diagonal[j + 1] += up_up
            diagonal[j] += down_down
            band[j] += up * down
            border[j + 1] -= (up_up + up * down) * x
            border[j] -= (down_down + up * down) * x
            derivatives[0, row] = -up - down
            derivatives[1, row] = up_up + down_down + 2 * up * down
            derivatives[2, row] = -(high * up + low * down) / scale
            slope_gradient += derivatives[0, row] * x
            slope_information += derivatives[1, row] * x * x
        total += math.log(product)
        fraction, predicted = -0.5, 0.0
        if total > best:
            best, fraction = total, 1.0
            for j in range(1, size - 1):
                ratio = band[j - 1] / diagonal[j - 1] if j > 1 else 0.0
                diagonal[j] = abs(diagonal[j] - ratio * band[j - 1]) + 1e-3
                gradient[j] -= ratio * gradient[j - 1]
                border[j] -= ratio * border[j - 1]
                slope_gradient -= border[j] * gradient[j] / diagonal[j]
                slope_information -= border[j] * border[j] / diagonal[j]
                predicted += gradient[j] * gradient[j] / diagonal[j] / 2
            slope_step = slope_gradient / max(slope_information, prior)
            predicted += slope_gradient * slope_step / 2
            if predicted < _TOLERANCE or iteration == _MAX_ITERATIONS - 1:
                return best + min(predicted, _TOLERANCE), slope
            for j in range(size - 2, 0, -1):
                step[j] = (gradient[j] - border[j] * slope_step - band[j] * step[j + 1]) / diagonal[
                    j
                ]
            # No gap between two thresholds may close.
            for j in range(size - 3, 0, -1):
                step[j] = min(step[j], step[j + 1] + 0.8 * (thresholds[j + 1] - thresholds[j]))
        for j in range(size):
            thresholds[j] += fraction * step[j]
            step[j] *= abs(fraction)
        slope += fraction * slope_step
        slope_step *= abs(fraction)
    return best, slope
