"""Families whose functions and noise are random for each table, so no test can be tuned to them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from cigan_plugin._types import Array
from cigan_plugin.simulate.families import FAMILIES, Family, Triple, register_family
from cigan_plugin.simulate.studies import standardize

_ACTIVATIONS: list[Callable[[Array], Array]] = [np.tanh, lambda v: np.logaddexp(0, 3 * v) / 3]


def draw_function(rng: Generator, inputs: Array, roughness: float = 1.0) -> Array:
    """Evaluate a random Gaussian process or network on (columns, rows) `inputs`; standardize."""
    steepness = roughness * rng.uniform(0.7, 1.4) / np.sqrt(len(inputs))
    if rng.random() < 0.5:
        angles = steepness * rng.normal(size=(24, len(inputs))) @ inputs
        hidden = np.cos(angles + rng.uniform(0, 2 * np.pi, (24, 1)))
    else:
        sums = 1.5 * steepness * rng.normal(size=(8, len(inputs))) @ inputs
        hidden = _ACTIVATIONS[rng.integers(2)](sums + rng.normal(size=(8, 1)))
    return standardize(rng.normal(size=len(hidden)) @ hidden)


def draw_noise(rng: Generator, n: int) -> Array:
    """Draw normal, heavy-tailed, skewed, bounded or mixture noise with unit variance."""
    samplers: list[Callable[[], Array]] = [
        lambda: rng.normal(size=n),
        lambda: rng.normal(size=n),
        lambda: rng.standard_t(rng.uniform(3, 8), n),
        lambda: rng.choice([-1, 1]) * rng.gamma(rng.uniform(1, 6), size=n),
        lambda: rng.beta(rng.uniform(1, 3), rng.uniform(1, 3), n),
        lambda: rng.normal(rng.choice(rng.normal(size=3), n), rng.uniform(0.4, 1)),
    ]
    return standardize(samplers[rng.integers(len(samplers))]())


def _draw_covariates(rng: Generator, n: int) -> tuple[Array, Array, Array]:
    """Draw one to three Z columns, and the means and scales (half constant) of X and Y."""
    z = np.array([draw_noise(rng, n) for _ in range(rng.integers(1, 4))])
    means = np.array([draw_function(rng, z) for _ in range(2)])
    log_scales = [rng.choice([0, 0.5]) * np.tanh(draw_function(rng, z)) for _ in range(2)]
    return z, means, rng.uniform(0.4, 1, (2, 1)) * np.exp(log_scales)


@register_family("random")
def _draw_random_shift(rng: Generator, n: int, effect: float) -> Triple:
    """Shift Y by the noise of X."""
    z, means, scales = _draw_covariates(rng, n)
    noise_x, noise_y = draw_noise(rng, n), draw_noise(rng, n)
    x, y = means + scales * [noise_x, noise_y + 0.7 * effect * noise_x]
    return x, y, z


@register_family("random")
def _draw_random_confounder(rng: Generator, n: int, effect: float) -> Triple:
    z, means, scales = _draw_covariates(rng, n)
    hidden = np.sqrt(0.9 * effect) * rng.normal(size=n)
    x, y = means + scales * [draw_noise(rng, n) + hidden, draw_noise(rng, n) + hidden]
    return x, y, z


def _draw_cause(rng: Generator, n: int, *, with_z: bool) -> tuple[Array, ...]:
    """Draw X, Z, a function of X, and the conditional mean and scale of Y."""
    z, means, scales = _draw_covariates(rng, n)
    x = standardize(means[0] + scales[0] * draw_noise(rng, n))
    curve = draw_function(rng, np.array([x, z[0]] if with_z else [x]), 1.5)
    return x, z, curve, means[1], scales[1]


@register_family("random")
def _draw_random_curve(rng: Generator, n: int, effect: float) -> Triple:
    x, z, curve, mean, scale = _draw_cause(rng, n, with_z=False)
    return x, mean + scale * (draw_noise(rng, n) + 1.3 * effect * curve), z


@register_family("random")
def _draw_random_surface(rng: Generator, n: int, effect: float) -> Triple:
    """Make Y depend on an interaction of X and Z1."""
    x, z, curve, mean, scale = _draw_cause(rng, n, with_z=True)
    return x, mean + scale * (draw_noise(rng, n) + 2 * effect * curve), z


@register_family("random")
def _draw_random_spread(rng: Generator, n: int, effect: float) -> Triple:
    x, z, curve, mean, scale = _draw_cause(rng, n, with_z=False)
    return x, mean + scale * draw_noise(rng, n) * np.exp(1.3 * effect * curve), z


@register_family("random")
def _draw_random_inner_noise(rng: Generator, n: int, effect: float) -> Triple:
    """Draw X and Y as nonadditive functions of Z and their noise."""
    z = rng.normal(size=(rng.integers(1, 3), n))
    noise_x, noise_y = rng.normal(size=(2, n))
    x, y = (
        draw_function(rng, np.vstack([z, u])) + 0.5 * u
        for u in (noise_x, noise_y + 1.2 * effect * noise_x)
    )
    return x, y, z


def _draw_confounded(rng: Generator, effect: float, z: Array, signals: list[Array]) -> Triple:
    """Draw X and Y around correlated or identical functions of Z that are hard to fit."""
    first, second = signals
    noise_x, noise_y = rng.normal(size=(2, z.shape[1]))
    scale = rng.uniform(0.4, 0.7)
    overlap = rng.choice([0.7, 1])
    mixed = overlap * first + np.sqrt(1 - overlap**2) * second
    return first + scale * noise_x, mixed + scale * (noise_y + effect * noise_x), z


@register_family("hard")
def _draw_random_index(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.normal(size=(rng.integers(3, 11), n))
    index = standardize(rng.normal(size=len(z)) @ z)[None]
    return _draw_confounded(rng, effect, z, [draw_function(rng, index, 2.5) for _ in range(2)])


@register_family("hard")
def _draw_random_sparse(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.normal(size=(rng.integers(12, 41), n))
    active = rng.permutation(z)[: rng.integers(2, 5)]
    return _draw_confounded(rng, effect, z, [draw_function(rng, active, 1.5) for _ in range(2)])


@register_family("hard")
def _draw_random_interaction(rng: Generator, n: int, effect: float) -> Triple:
    """Confound X and Y by sums of functions of pairwise products of Z."""
    z = rng.normal(size=(rng.integers(3, 6), n))
    products = [rng.permutation(z)[:2].prod(axis=0, keepdims=True) for _ in range(2)]
    signals = [sum(draw_function(rng, product) for product in products) for _ in range(2)]
    return _draw_confounded(rng, effect, z, [standardize(np.asarray(signal)) for signal in signals])


def _draw_modes(rng: Generator, z: Array) -> Array:
    """Draw noise of constant mean and variance that is unimodal or bimodal depending on `z`."""
    split = 0.96 * expit(3 * draw_function(rng, z) + 2)
    return np.asarray(rng.normal(split * rng.choice([-1, 1], len(split)), np.sqrt(1 - split**2)))


def _draw_skew(rng: Generator, z: Array) -> Array:
    """Draw noise of constant mean and variance whose skewness changes sign with `z`."""
    sign = np.sign(draw_function(rng, z))
    return np.asarray(sign * standardize(rng.gamma(rng.uniform(1, 3), size=len(sign))))


def _draw_regimes(rng: Generator, z: Array) -> Array:
    """Draw a mixture of two curves whose weights also depend on `z`."""
    in_first = rng.random(z.shape[1]) < expit(draw_function(rng, z))
    gap = 2 * draw_function(rng, z)
    return standardize(rng.normal(in_first * gap, rng.uniform(0.3, 0.6)))


def _draw_warp(rng: Generator, z: Array) -> Array:
    """Draw sinh-arcsinh noise whose skewness and tail weight depend on `z`."""
    skew, tails = (np.tanh(draw_function(rng, z)) for _ in range(2))
    angle = np.arcsinh(rng.normal(size=len(skew))) + skew
    return standardize(np.sinh(angle * np.exp(0.3 * tails)))


def _draw_with_shaped_noise(
    draw_shape: Callable[..., Array], rng: Generator, n: int, effect: float
) -> Triple:
    """Shift Y by the noise of X, at half the usual size: these shapes reveal a shift sooner."""
    z = rng.normal(size=(rng.integers(1, 4), n))
    noise_x = draw_noise(rng, n)
    x, mean_y = draw_function(rng, z) + noise_x, draw_function(rng, z)
    return x, mean_y + draw_shape(rng, z) + 0.5 * effect * noise_x, z


for _draw in _draw_modes, _draw_skew, _draw_regimes, _draw_warp:
    _name = _draw.__name__.replace("_draw", "random")
    FAMILIES[_name] = Family("random", partial(_draw_with_shaped_noise, _draw))
