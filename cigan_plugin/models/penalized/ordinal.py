"""A cumulative link model (McCullagh 1980): ``P(Y <= j) = F((threshold_j - location) / scale)``.

The thresholds are free, so one model covers flags, ratings, counts, censored amounts and, on fine
bins, any monotone image of a location-scale model, such as a duration.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from cigan_plugin._types import Array
from cigan_plugin.models.distributions import Binned, Bins
from cigan_plugin.models.log_scale import MAX_LOG_SCALE
from cigan_plugin.models.penalized.candidate_terms import CandidateTerms, PenalizedModel
from cigan_plugin.models.penalized.thresholds import LINKS, compute_link_cdf, maximize_likelihood

# The selection of terms is repeated while a round moves the likelihood by more nats than this.
_MIN_ROUND_GAIN, _MAX_ROUNDS = 8.0, 3
# Bounds the starting slope where the index determines the bin.
_MAX_CORRELATION = 0.995


@dataclass
class OrdinalModel(PenalizedModel):
    """`location` and `log_scale` are coefficients of the candidates."""

    bins: Bins
    link: Array
    thresholds: Array
    location: Array
    log_scale: Array

    def _compute_cumulative(self, thresholds: Array, terms: Array) -> Array:
        scale = np.exp((self.log_scale @ terms).clip(-MAX_LOG_SCALE, MAX_LOG_SCALE))
        return compute_link_cdf(self.link, (thresholds - self.location @ terms) / scale)

    def compute_noise(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """The noise is the randomized quantile residual of Dunn and Smyth (1996)."""
        terms, codes = self.candidates.terms, self.bins.codes
        lower, upper = self._compute_cumulative(self.thresholds[[codes, codes + 1]], terms)
        quantiles = lower + (upper - lower) * rng.random(len(lower))
        return ndtri(quantiles.clip(1e-9, 1 - 1e-9)), self.location @ terms

    def predict_distribution(self, parents: Array) -> Binned:
        terms = self.candidates.evaluate(parents)
        cumulative = self._compute_cumulative(self.thresholds[:, None], terms)
        return Binned(self.bins.sorted_values, self.bins.sizes, np.diff(cumulative, axis=0))


class _ThresholdFit(NamedTuple):
    log_likelihood: float
    link: Array
    thresholds: Array
    location: Array
    derivatives: Array


def fit_ordinal(candidates: CandidateTerms, bins: Bins, start: Array) -> OrdinalModel:
    """Select terms by iteratively reweighted least squares, from the coefficients `start`.

    The gain is relative to the bins' marginal frequencies.
    """
    terms, n_rows = candidates.terms, len(bins.codes)
    precision, link_cost = np.ones(n_rows, dtype=np.float32), candidates.design.penalty.model

    def fit_thresholds(location: Array, link: Array, thresholds: Array) -> _ThresholdFit:
        index, thresholds = location @ terms, thresholds.copy()
        derivatives = np.empty((3, n_rows), dtype=np.float32)
        log_likelihood, slope = maximize_likelihood(
            bins.codes, index, precision, link, thresholds, derivatives
        )
        return _ThresholdFit(log_likelihood, link, thresholds, slope * location, derivatives)

    slope, thresholds = _initialize(start @ terms, bins)
    fit, cost = fit_thresholds(slope * start, LINKS[0], thresholds), math.inf
    for round_index in range(_MAX_ROUNDS):
        gradient, weight = fit.derivatives[0], np.maximum(fit.derivatives[1], 1e-5)
        gram = candidates.compute_gram(fit.location @ terms + gradient / weight, np.sqrt(weight))
        location, new_cost = candidates.select_location(gram, None)
        new, previous = fit_thresholds(location, fit.link, fit.thresholds), fit
        if not round_index:
            others = (fit_thresholds(new.location, link, new.thresholds) for link in LINKS[1:])
            other = max(others, key=lambda other: other.log_likelihood)
            new = other if other.log_likelihood - link_cost > new.log_likelihood else new
        new_cost += link_cost * (new.link is not LINKS[0])
        if new.log_likelihood - new_cost <= fit.log_likelihood - cost:
            break
        fit, cost = new, new_cost
        if abs(fit.log_likelihood - previous.log_likelihood) < _MIN_ROUND_GAIN:
            break

    log_scale = np.zeros_like(location)
    if len(bins.sizes) > 2:
        # One scoring step, with the location's weights standing in for those of the scale.
        gradient = fit.derivatives[2]
        gram *= float(gradient @ gradient) / gram[0, 0] + 1e-9
        coefficients, scale_cost = candidates.select_scale(
            candidates.replace_response(gram, gradient), None
        )
        if scale_cost:
            precision = np.exp(-(coefficients @ terms).clip(-MAX_LOG_SCALE, MAX_LOG_SCALE))
            new = fit_thresholds(fit.location, fit.link, fit.thresholds)
            if new.log_likelihood - scale_cost > fit.log_likelihood:
                fit, cost, log_scale = new, cost + scale_cost, coefficients
    gain = fit.log_likelihood - float(bins.sizes @ np.log(bins.sizes / n_rows)) - cost
    return OrdinalModel(gain, candidates, bins, fit.link, fit.thresholds, fit.location, log_scale)


def _initialize(index: Array, bins: Bins) -> tuple[float, Array]:
    """Return a slope and thresholds for a probit model, from the correlation of index and bins."""
    mean, scale = float(index.mean()), float(index.std()) + 1e-12
    ends = bins.sizes.cumsum()[:-1]
    ordered = np.sort(index)
    # The index's own quantiles serve as the bins' scores, so that an exact relation has r = 1.
    scores = (np.add.reduceat(ordered, np.append(0, ends)) / bins.sizes - mean) / scale
    covariance = float(np.bincount(bins.codes, index - mean) @ scores) / (len(index) * scale)
    correlation = min(
        abs(covariance) / (float(bins.sizes @ scores**2) / len(index) + 1e-12), _MAX_CORRELATION
    )
    unit = (1 - correlation**2) ** -0.5
    own = ((ordered[ends - 1] + ordered[ends]) / 2 - mean) / scale
    quantiles = correlation**4 * own + (1 - correlation**4) * ndtri(ends / len(index))
    slope = math.copysign(unit * correlation / scale, covariance)
    return slope, np.concatenate([[-np.inf], unit * quantiles + slope * mean, [np.inf]])


@dataclass
class HurdleModel(PenalizedModel):
    """Whether a value lies off a mass point, such as zero, and if so the value (Cragg 1971)."""

    occurrence: OrdinalModel
    amount: OrdinalModel

    def compute_noise(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """The noise is the amount's, and is drawn at random for the rows at the mass point."""
        noise = rng.normal(size=self.candidates.design.n_rows)
        noise[self.amount.candidates.rows] = self.amount.compute_noise(rng)[0]
        return noise, self.amount.location @ self.candidates.terms

    def predict_distribution(self, parents: Array) -> Binned:
        flags, amounts = (
            model.predict_distribution(parents) for model in (self.occurrence, self.amount)
        )
        values = np.append(flags.sorted_values[: flags.sizes[0]], amounts.sorted_values)
        probabilities = np.vstack(
            [flags.probabilities[0], flags.probabilities[1] * amounts.probabilities]
        )
        return Binned(values, np.append(flags.sizes[0], amounts.sizes), probabilities)


def fit_hurdle(candidates: CandidateTerms, flags: Bins, amounts: Bins, start: Array) -> HurdleModel:
    """Fit both parts, given the bins of the rows at and off the mass point, and of the latter."""
    occurrence = fit_ordinal(candidates, flags, start)
    amount = fit_ordinal(candidates.take(np.flatnonzero(flags.codes)), amounts, start)
    # Only one part pays for the edges. The other pays Akaike's 1 for each slope.
    refund = len(candidates.parents) * (candidates.design.penalty.edge - 1)
    return HurdleModel(occurrence.gain + amount.gain + refund, candidates, occurrence, amount)
