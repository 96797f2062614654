"""A continuous variable: ``location(parents) + scale(parents) * noise``, for noise of any shape."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cigan_plugin._compilation import compile_kernel
from cigan_plugin._types import Array
from cigan_plugin.models.distributions import Continuous, GaussianMixture
from cigan_plugin.models.linalg import compute_mean_square
from cigan_plugin.models.log_scale import MAX_LOG_SCALE, fit_log_scale
from cigan_plugin.models.penalized.candidate_terms import CandidateTerms, PenalizedModel
from cigan_plugin.models.penalized.design import Design

# The kernel density is computed on a grid over this range, with a bandwidth of so many steps.
_GRID_LIMIT, _BANDWIDTH_STEPS, _KERNEL_RADIUS = 3.5, 2.2, 6
# Linear binning splits a value between two steps, so it meets its own kernel below the peak.
_SELF_WEIGHT = 0.96
# Added to each kernel sum, which bounds the loss on an isolated value.
_MIN_KERNEL_SUM = 0.02
_KERNEL = np.exp(-((np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1) / _BANDWIDTH_STEPS) ** 2) / 2)
_KERNEL /= _KERNEL.sum()


@dataclass
class ContinuousModel(PenalizedModel):
    """A location-scale model.

    Attributes
    ----------
    location, log_scale : coefficients of the candidates
    noise : the fitted rows' residuals, divided by their scale and to unit variance
    variance, floor : the variance of those before the last division, and that which is assumed
        to come from errors of measurement
    is_normal : whether the noise is modeled as normal, and not by a kernel density
    """

    location: Array
    log_scale: Array
    noise: Array
    variance: float
    floor: float
    is_normal: bool

    def compute_noise(self, rng: np.random.Generator) -> tuple[Array, Array]:
        noise = self.variance**0.5 * self.noise + self.floor**0.5 * rng.normal(size=len(self.noise))
        return noise / (self.variance + self.floor) ** 0.5, self.location @ self.candidates.terms

    def predict_distribution(self, parents: Array) -> Continuous:
        terms = self.candidates.evaluate(parents)
        scale = np.exp((self.log_scale @ terms).clip(-MAX_LOG_SCALE, MAX_LOG_SCALE))
        scale *= (self.variance + self.floor) ** 0.5
        weights, means, scales = np.ones(1), np.zeros(1), np.ones(1)
        if not self.is_normal:
            counts, step = _bin_noise(self.noise)
            weights, means, slopes = (
                a[counts > 0] for a in (counts, *_make_grid(len(counts), step))
            )
            scales = _BANDWIDTH_STEPS / slopes
        logits, location = np.outer(np.log(weights), np.ones_like(scale)), self.location @ terms
        mixture = GaussianMixture(
            logits, location + np.outer(means, scale), np.outer(scales, scale)
        )
        basis = self.candidates.design.bases[self.candidates.child]
        return Continuous(basis.response_transform, mixture, basis.column.sorted_values[[0, -1]])


def fit_continuous(candidates: CandidateTerms) -> ContinuousModel:
    """Select the location's terms by least squares, then the scale's, then both again."""
    design, response = candidates.design, candidates.response
    gram = candidates.compute_gram(response)
    location, cost = candidates.select_location(gram, design.n_rows)
    coefficients, scale_cost = np.zeros_like(location), 0.0

    def build_model(log_scale: Array | None) -> ContinuousModel:
        noise, penalty = response - location @ candidates.terms, cost + scale_cost
        floor = design.penalty.noise_floor * (1 + float(location[1:] @ location[1:]))
        if log_scale is not None:
            noise *= (precision := np.exp(-log_scale))
            penalty += float(log_scale.sum(dtype=float))
            floor *= compute_mean_square(precision)
        variance = compute_mean_square(noise.astype(float)) + 1e-30
        noise *= variance**-0.5
        # The assumed measurement error hides the shape of noise that is smaller than itself.
        shape_gain = _compute_shape_gain(noise, design) * variance / (variance + floor)
        gain = shape_gain - design.n_rows / 2 * math.log(variance + floor) - penalty
        return ContinuousModel(
            gain, candidates, location, coefficients, noise, variance, floor, not shape_gain
        )

    def regress(working: Array) -> Array | None:
        nonlocal coefficients, scale_cost
        candidates.replace_response(gram, working - working.mean())
        coefficients, scale_cost = candidates.select_scale(gram, design.n_rows)
        return coefficients @ candidates.terms if scale_cost else None

    homoscedastic = build_model(None)
    if (log_scale := fit_log_scale(homoscedastic.noise, regress)) is None:
        return homoscedastic
    weighted = candidates.compute_gram(response, np.exp(-log_scale))
    location, cost = candidates.select_location(weighted, design.n_rows)
    log_scale = fit_log_scale(response - location @ candidates.terms, regress, n_scoring_steps=1)
    return max(homoscedastic, build_model(log_scale), key=lambda model: model.gain)


def compute_marginal_gain(design: Design, child: int) -> float:
    """Return the gain of a continuous column without parents: that of its shape."""
    return _compute_shape_gain(design.terms[design.starts[child]], design)


def _compute_shape_gain(noise: Array, design: Design) -> float:
    return max(estimate_negentropy(noise) * len(noise) - design.penalty.model, 0)


def estimate_negentropy(noise: Array) -> float:
    """Return the mean log ratio of a leave-one-out kernel density to the standard normal one."""
    counts, step = _bin_noise(noise)
    others = np.convolve(counts, _KERNEL, "same") - _SELF_WEIGHT * _KERNEL[_KERNEL_RADIUS]
    densities = (np.abs(others) + _MIN_KERNEL_SUM) * _make_grid(len(counts), step)[1] / len(noise)
    return float(counts @ np.log(densities)) / len(noise) + math.log(2 * math.pi * math.e) / 2


@compile_kernel
def _bin_noise(noise: Array) -> tuple[Array, float]:
    """Bin linearly on the scale ``v / sqrt(1 + |v| / 2)``, which widens the kernel in the tails."""
    # The bandwidth shrinks as n^(-1/5), the optimal rate for a smooth density.
    step = 0.055 * (len(noise) / 1000) ** -0.2
    middle = int(_GRID_LIMIT / step) + _KERNEL_RADIUS + 2
    counts = np.zeros(2 * middle + 1)
    for value in noise:
        warped = min(max(value / math.sqrt(1 + abs(value) / 2), -_GRID_LIMIT), _GRID_LIMIT)
        index = middle + warped / step
        counts[int(index)] += int(index) + 1 - index
        counts[int(index) + 1] += index - int(index)
    return counts, step


@lru_cache
def _make_grid(size: int, step: float) -> tuple[Array, Array]:
    """Return the value at each bin of `_bin_noise`, and the bins per unit of value there."""
    warped = (np.arange(size) - size // 2) * step
    values = warped * (np.abs(warped) + np.sqrt(warped * warped + 16)) / 4
    return values, (1 + np.abs(values) / 4) / (1 + np.abs(values) / 2) ** 1.5 / step
