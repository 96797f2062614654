"""Conditional distributions, each holding one distribution for each row."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import log_softmax, logsumexp, ndtri, softmax

from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array
from cigan_plugin.models.transforms import Transform, compute_log_derivative

# For a mixture of a few wide components, and for one of many narrow ones, as a kernel density is.
_MAX_NODES, _MIN_NODES, _MAX_WIDE_COMPONENTS = 15, 3, 8
# In normal scores. Binning loses about width^2 / 24 nats a row, times the signal-to-noise ratio.
_BIN_WIDTH = 0.07


class Distribution(Protocol):
    @property
    def mean(self) -> Array: ...

    def compute_log_density(self, values: Array) -> Array: ...

    def sample(self, count: int, rng: np.random.Generator) -> Array: ...


def sample_indices(probabilities: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw (count, rows) indices into the first axis of (choices, rows) `probabilities`."""
    uniform = rng.random((count, 1, probabilities.shape[1]), dtype=np.float32)
    return np.asarray((uniform > probabilities.cumsum(axis=0)[:-1]).sum(axis=1))


class Discrete(NamedTuple):
    """`probabilities`, (levels, rows), of the (levels,) values in `support`."""

    support: Array
    probabilities: Array

    @property
    def mean(self) -> Array:
        return np.asarray(self.support @ self.probabilities)

    def compute_log_density(self, values: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(
                np.log(np.vecdot(self.probabilities.T, values[:, None] == self.support))
            )

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.support[sample_indices(self.probabilities, count, rng)])


class Bins(NamedTuple):
    """A partition of `sorted_values` into runs of `sizes`, and each row's bin as `codes`."""

    sorted_values: Array
    sizes: Array
    codes: Array

    @classmethod
    def fit(cls, values: Array, key: Array) -> "Bins":
        """Sort `values` by `key`, and bin them by the normal scores of `key`."""
        _, inverse, counts = np.unique(key, return_inverse=True, return_counts=True)
        scores = ndtri((counts.cumsum() - counts / 2) / len(key))
        codes = np.unique(scores // _BIN_WIDTH, return_inverse=True)[1][inverse]
        return cls(values[np.argsort(key)], np.bincount(codes), codes)


class Binned(NamedTuple):
    """`probabilities`, (bins, rows), of runs of `sorted_values`. A run of ties is a point mass."""

    sorted_values: Array
    sizes: Array
    probabilities: Array

    @property
    def _starts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @property
    def mean(self) -> Array:
        means = np.add.reduceat(self.sorted_values, self._starts) / self.sizes
        return np.asarray(means @ self.probabilities)

    def compute_log_density(self, values: Array) -> Array:
        """The density is uniform from a bin's lowest value to the next bin's."""
        lows = np.minimum.reduceat(self.sorted_values, self._starts)
        order = np.argsort(lows)
        lows, highs = lows[order], np.maximum.reduceat(self.sorted_values, self._starts)[order]
        gaps = np.diff(lows, append=highs[-1])
        widths = np.where((lows == highs) & (self.sizes[order] > 1) | (gaps == 0), 1, gaps)
        codes = np.maximum(np.searchsorted(lows, values, side="right") - 1, 0)
        probabilities = self.probabilities[order[codes], np.arange(len(values))]
        return np.asarray(np.log(probabilities / widths[codes] + 1e-300))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw a bin, and then one of the values that were observed in it."""
        codes = sample_indices(self.probabilities, count, rng)
        return np.asarray(self.sorted_values[self._starts[codes] + rng.integers(self.sizes[codes])])


class GaussianMixture:
    """All three parameters are (components, rows). Values are (..., 1, rows)."""

    def __init__(self, logits: Array, means: Array, scales: Array):
        self._logits, self.means, self.scales = logits, means, scales
        self.probabilities: Array = softmax(logits, axis=0)

    @cached_property
    def mean(self) -> Array:
        return np.asarray((self.probabilities * self.means).sum(axis=0))

    @cached_property
    def scale(self) -> Array:
        """The standard deviation."""
        squares = self.scales**2 + (self.means - self.mean) ** 2
        return np.asarray(np.sqrt((self.probabilities * squares).sum(axis=0)))

    def convolve(self, shift: Array, scale: float) -> "GaussianMixture":
        """Add normal noise with mean `shift` and standard deviation `scale`."""
        return GaussianMixture(self._logits, self.means + shift, np.hypot(self.scales, scale))

    def compute_log_density(self, values: Array) -> Array:
        squares = ((values - self.means) / self.scales) ** 2
        joint = log_softmax(self._logits, axis=0) - np.log(self.scales) - squares / 2
        return np.asarray(logsumexp(joint, axis=-2) - np.log(2 * np.pi) / 2)

    def compute_score_function(self, values: Array, rows: slice = slice(None)) -> Array:
        """Return minus the derivative of the log density."""
        scales = self.scales[:, rows]
        deviations = (values - self.means[:, rows]) / scales
        posterior = softmax(self._logits[:, rows] - np.log(scales) - deviations**2 / 2, axis=-2)
        return np.asarray((posterior * deviations / scales).sum(axis=-2, keepdims=True))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Return (count, 1, rows) draws."""
        chosen = sample_indices(self.probabilities, count, rng)[:, None], np.arange(len(self.mean))
        normal = rng.standard_normal(chosen[0].shape, dtype=np.float32)
        return np.asarray(self.means[chosen] + self.scales[chosen] * normal)


class Continuous(NamedTuple):
    """A variable in its own units whose image under `transform` follows `mixture`.

    Means and draws are clipped to `bounds`, as the inverse transform explodes beyond the data.
    """

    transform: Transform
    mixture: GaussianMixture
    bounds: Array

    @property
    def mean(self) -> Array:
        """By Gauss-Hermite quadrature of each component."""
        mixture = self.mixture
        is_wide = len(mixture.means) <= _MAX_WIDE_COMPONENTS
        nodes, weights = hermegauss(_MAX_NODES if is_wide else _MIN_NODES)
        means = sum(
            weight * self.to_own_units(mixture.means + node * mixture.scales)
            for node, weight in zip(nodes, weights / weights.sum(), strict=True)
        )
        return np.asarray((mixture.probabilities * means).sum(axis=0))

    def compute_log_density(self, values: Array) -> Array:
        log_density = self.mixture.compute_log_density(self.transform.transform(values)[None])
        return np.asarray(log_density + compute_log_derivative(self.transform, values))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.to_own_units(self.mixture.sample(count, rng)[:, 0])

    def to_own_units(self, values: Array) -> Array:
        return self.transform.inverse_transform(values.astype(np.float64)).clip(*self.bounds)
