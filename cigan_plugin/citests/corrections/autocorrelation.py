"""The correction of a p-value for autocorrelated or clustered rows.

If both residuals are autocorrelated, the sum of their products has an inflated variance. Dividing
by the inflation factor controls the type I error, but leaves almost no power on two random walks.
So each variable is also regressed on the other by generalized least squares, which gives more
weight to the informative high frequencies. The corrected p-value is never below the original.
Regressors and residuals are cosine coefficients.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc, ndtri, stdtr

from cigan_plugin._types import Array
from cigan_plugin.cache import Cache
from cigan_plugin.citests.corrections import CorrectionContext
from cigan_plugin.citests.query import StatisticResult
from cigan_plugin.citests.statistic.tails import QuadraticForm
from cigan_plugin.models.column_basis import (
    MAX_TERMS,
    TANH_SCALE,
    ColumnBasis,
    compute_link_terms,
    encode_response,
)
from cigan_plugin.models.linalg import compute_gram, compute_leverage, orthonormalize, project_out
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.spectrum import (
    WhitenedFit,
    estimate_noise_spectrum,
    find_seasonal_regressors,
)
from cigan_plugin.table import Column
from cigan_plugin.table.column import compute_digest
from cigan_plugin.table.layout import MIN_CLUSTERS, RowLayout
from cigan_plugin.table.serial_dependence import count_runs, is_noise_free, is_time_index

# Up to this inflation, a test at 0.05 rejects at most 0.07.
MIN_CORRECTED_INFLATION = 1.15
# No usual alpha lies outside these p-values, so more computation would change no decision.
_MIN_PVALUE, _MAX_PVALUE = 1e-9, 0.5
# The uncorrected statistic is deflated as a chi-square with these degrees of freedom, and by this
# multiple of the estimated factor, because runs of equal rows inflate more than a series.
_DEFLATION_DEGREES, _DEFLATION_MARGIN = 2, 1.25
# Prior weights: a linear effect is the likeliest, higher frequencies and interactions less so.
_TERM_WEIGHTS = (1.0, 0.5, 0.3, 0.2, 0.1, 0.1)
_INTERACTION_WEIGHT, _MAX_INTERACTIONS = 0.15, 4
# Runs per nonlinear term. A curve through a few batches would fit any column's batch effects.
_MIN_RUNS_PER_TERM = 8
# A flexible trend absorbs the low frequencies of any series, so its residual must be nearly white,
# or have a memory well below the rows per term. A random walk's is half of them.
_ROWS_PER_TERM, _MAX_WHITE_INFLATION, _MAX_MEMORY_FRACTION = 10, 2.2, 1 / 6
# Weights that change by less than this (standard deviation of the logarithm) have converged.
_WEIGHT_TOLERANCE, _MAX_REFITS = 0.15, 2
# The lower bound on one minus a coefficient's leverage.
_MIN_LEVERAGE_COMPLEMENT = 0.05
# Jumps between a few batches can bias the slope in half the blocks, but rarely in this fraction.
_AGREEMENT_FRACTION = 0.7
# In standard deviations. On normal noise this bound costs about 2 % of the efficiency.
_SPIKE_BOUND = 2.0


class _Spectrum(NamedTuple):
    """A variable's cosine coefficients, their least-squares residual and its spectrum."""

    rows: Array
    residual: Array
    variance: Array

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.residual.nbytes + self.variance.nbytes


def correct_for_autocorrelation(
    result: StatisticResult, context: CorrectionContext
) -> StatisticResult:
    """Increase the p-value to account for the dependence between the query's rows."""
    query, layout = context.query, context.query.layout
    if layout is None or result.obstacle or result.pvalue > _MAX_PVALUE:
        return result
    regressions = _WhitenedRegressions(layout, context.basis, context.cache)
    x, y = regressions.take_segments(query.x), regressions.take_segments(query.y)
    if x.is_constant or y.is_constant:
        return result
    first, second = regressions.compute_spectrum(x), regressions.compute_spectrum(y)
    if compute_bartlett_inflation(first.variance, second.variance) < MIN_CORRECTED_INFLATION:
        return result
    inflation = min(regressions.compute_inflation(x, y), regressions.compute_inflation(y, x))
    inflation = max(inflation, 1) * (len(query.x) / len(x))
    statistic = chdtri(_DEFLATION_DEGREES, max(result.pvalue, 1e-300))
    pvalue = float(chdtrc(_DEFLATION_DEGREES, statistic / (_DEFLATION_MARGIN * inflation)))
    for target, other in (x, y), (y, x):
        if 2 * pvalue > max(_MIN_PVALUE, result.pvalue):
            pvalue = min(pvalue, regressions.compute_pvalue(target, other))
    return result._replace(pvalue=min(max(result.pvalue, 2 * pvalue), 1.0))


def compute_bartlett_inflation(first: Array, second: Array) -> float:
    """Return the variance inflation 1 + 2 sum_k rho_x(k) rho_y(k), from two spectra."""
    return float(np.mean(first * second) / (first.mean() * second.mean() + 1e-30))


def compute_effect_terms(column: Column) -> Array:
    """Return (terms, rows): a complete column's indicators, or it and a cosine series of it."""
    terms = encode_response(column)
    if column.is_discrete:
        return terms
    count = min(column.n_distinct - 1, len(_TERM_WEIGHTS), count_runs(column) // _MIN_RUNS_PER_TERM)
    return np.concatenate([terms, compute_link_terms(terms[0] * (TANH_SCALE / 2), count - 1)])


class _WhitenedRegressions:
    """Whitened regressions on one conditioning set."""

    def __init__(self, layout: RowLayout, basis: Basis, cache: Cache):
        self.rows, self.cache = layout.select_segments(), cache
        kept = slice(None) if self.rows is None else self.rows
        self.layout = layout
        if self.rows is not None:
            build = partial(layout.take_segments, self.rows)
            self.layout = cache.get_or_compute((layout.digest, "segments"), build)
        self.is_segmented = len(self.layout.sizes) > len(layout.sizes)
        self.modifiers = np.tanh(basis.linear[:_MAX_INTERACTIONS, kept] / 2)
        # A weighted sum of each regressor identifies the basis in the cache.
        probe = np.cos(np.arange(len(layout.group), dtype=np.float32))
        self.key = compute_digest(layout.digest, basis.orthonormal @ probe)

        def transform_regressors() -> Array:
            rows = self.layout.to_cosine_coefficients(basis.orthonormal[:, kept])
            return rows if self.rows is None else orthonormalize(rows, absolute=1e-6)

        self.regressors = cache.get_or_compute(self.key, transform_regressors)

    def take_segments(self, column: Column) -> Column:
        if self.rows is None:
            return column
        take_rows = partial(column.take, self.rows)
        return self.cache.get_or_compute((column.digest, "segments"), take_rows)

    def compute_spectrum(self, column: Column) -> _Spectrum:
        def build() -> _Spectrum:
            rows = self.layout.to_cosine_coefficients(encode_response(column))
            residual = project_out(rows, self.regressors)
            kept = 1 - compute_leverage(self.regressors)
            return _Spectrum(rows, residual, estimate_noise_spectrum(residual, kept, self.layout))

        return self.cache.get_or_compute((self.key, column.digest, "spectrum"), build)

    def compute_inflation(self, target: Column, other: Column) -> float:
        """Return Bartlett's factor for the least-squares regression of `target` on `other`."""
        response, regressor = (self.compute_spectrum(target), self.compute_spectrum(other))

        def compute_factor(effect: Array) -> float:
            residual = project_out(response.residual, effect)
            kept = 1 - compute_leverage(self.regressors) - compute_leverage(effect)
            spectrum = estimate_noise_spectrum(residual, kept, self.layout)
            smooth = compute_bartlett_inflation(spectrum, regressor.variance)
            # The smoothed spectrum can miss a shared low-frequency season.
            powers = (np.square(rows).sum(axis=0) for rows in (residual, regressor.residual))
            return max(smooth, compute_bartlett_inflation(*powers))

        if is_time_index(other) and not other.is_discrete:
            # A trend with short-memory noise is an effect of the time index, not autocorrelation.
            terms = ColumnBasis(other)
            nonlinear = terms.compute_nonlinear(min(len(other) // _ROWS_PER_TERM, MAX_TERMS))
            trend = self.layout.to_cosine_coefficients(np.vstack([terms.linear, nonlinear]))
            effect = _orthonormalize_against(trend, self.regressors)
            limit = max(_MAX_WHITE_INFLATION, _MAX_MEMORY_FRACTION * len(other) / len(effect))
            if (inflation := compute_factor(effect)) < limit:
                return inflation
        n_terms = len(regressor.residual) * is_time_index(other)
        effect = _orthonormalize_against(regressor.residual, self.regressors)
        return compute_factor(effect[:n_terms])

    def compute_pvalue(self, target: Column, other: Column) -> float:
        """Test whether functions of `other` add to the whitened regression of `target`."""
        features, weights = self._compute_features(other)
        spectrum, is_deterministic = self.compute_spectrum(target), is_noise_free(other)
        # The effect of `other` is excluded from the noise, or a trend, step or month would be
        # whitened away. But nonlinear terms of a noisy column would also fit another's batches or
        # seasons.
        has_nonlinear_effect = is_deterministic or other.is_discrete
        n_terms = len(features) - len(self.modifiers) if has_nonlinear_effect else 1
        key = self.key, target.digest, is_deterministic
        fit_null_model = partial(self._fit_null_model, spectrum, seasonal=not is_deterministic)
        fit = self.cache.get_or_compute(key, fit_null_model)
        added = _orthonormalize_against(features * fit.scale, fit.basis)
        for _ in range(_MAX_REFITS):
            variance = fit.estimate_variance(self.layout, added[:n_terms])
            if np.log(variance * fit.scale**2).std() < _WEIGHT_TOLERANCE:
                break
            fit = fit.reweight(variance)
            added = _orthonormalize_against(features * fit.scale, fit.basis)
        if len(self.layout.sizes) < MIN_CLUSTERS and self.layout.is_constant_within_groups(other):
            return _run_between_groups_test(fit, features[:n_terms], self.layout)
        return _run_score_test(fit, added, added[:n_terms], weights, self.layout, other)

    def _fit_null_model(self, spectrum: _Spectrum, *, seasonal: bool) -> WhitenedFit:
        regressors = self.regressors
        if self.is_segmented:
            # The segments are not independent, so their means are regressed out.
            means = np.arange(regressors.shape[1]) == self.layout.starts[:, None]
            regressors = np.vstack([means, regressors])
        fit = WhitenedFit.from_variance(spectrum.rows, regressors, spectrum.variance)
        if seasonal and self.layout.serial:
            residual = self.layout.from_cosine_coefficients(fit.residual[:1] / fit.scale)[0]
            if len(cycles := find_seasonal_regressors(residual)):
                regressors = np.vstack([regressors, self.layout.to_cosine_coefficients(cycles)])
                fit = WhitenedFit.from_variance(spectrum.rows, regressors, spectrum.variance)
        return fit.reweight(fit.estimate_variance(self.layout))

    def _compute_features(self, column: Column) -> tuple[Array, Array]:
        terms = compute_effect_terms(column)
        weights = [1.0] * len(terms) if column.is_discrete else _TERM_WEIGHTS[: len(terms)]
        features = np.concatenate([terms, (terms[0] - terms[0].mean()) * self.modifiers])
        all_weights = np.array([*weights, *[_INTERACTION_WEIGHT] * len(self.modifiers)])
        return self.layout.to_cosine_coefficients(features), all_weights


def _orthonormalize_against(rows: Array, basis: Array, ridge: float = 1e-4) -> Array:
    """Orthonormalize `rows` against `basis` and each other; a redundant row shrinks to zero."""
    units = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-20)
    return orthonormalize(project_out(units, basis), absolute=1e-5, relative=ridge)


def _bound_spikes(coefficients: Array, layout: RowLayout) -> Array:
    """Bound the spikes into which whitening turns steps, so that a few do not dominate."""
    rows = layout.from_cosine_coefficients(coefficients)
    scale = np.sqrt(np.mean(rows**2, axis=1, keepdims=True)) + 1e-30
    return layout.to_cosine_coefficients(np.tanh(rows / (_SPIKE_BOUND * scale)))


def _run_between_groups_test(fit: WhitenedFit, features: Array, layout: RowLayout) -> float:
    """Return the p-value of the F-test on the group means, exact for normal group effects."""
    means, n_responses = layout.starts, len(fit.residual)
    # The means get equal weights, as weights estimated from so few groups would overfit.
    variance = fit.scale**-2
    variance[means] = layout.sizes * np.mean(variance[means] / layout.sizes)
    fit = fit.reweight(variance)
    added = _orthonormalize_against(features * fit.scale, fit.basis)
    degrees = len(means) - (compute_leverage(fit.basis) + compute_leverage(added))[means].sum()
    explained = np.square(fit.residual @ added.T).sum() / len(added)
    residual = project_out(fit.residual, added)[:, means]
    unexplained = np.square(residual).sum() / max(degrees, 1) + 1e-30
    pvalue = fdtrc(n_responses * len(added), n_responses * degrees, explained / unexplained)
    return float(pvalue) if degrees >= 1 else 1.0


def _run_score_test(
    fit: WhitenedFit, added: Array, effect: Array, weights: Array, layout: RowLayout, other: Column
) -> float:
    """Return the score test's p-value, studentized by row, as few rows lie at batch boundaries."""
    weights = np.tile(weights * np.vecdot(added, added), len(fit.residual)) + 1e-30
    added = _orthonormalize_against(_bound_spikes(added, layout), fit.basis)
    residual = _orthonormalize_against(_bound_spikes(fit.residual, layout), fit.basis, ridge=1e-2)
    features = layout.from_cosine_coefficients(added)
    products = _multiply_pairs(layout.from_cosine_coefficients(residual), features)

    # Remaining autocorrelation shows in the block sums, or in a few large coefficients.
    if is_time_index(other):
        remainder = layout.from_cosine_coefficients(project_out(residual, added))
        centered = _multiply_pairs(remainder, features)
    else:
        squares = np.tile(features**2, (len(residual), 1))
        centered = products - _compute_robust_slopes(products, squares, layout) * squares
    variances = np.square(layout.compute_block_sums(centered)).sum(axis=1)
    if not is_noise_free(other):
        kept = np.maximum(1 - compute_leverage(effect), _MIN_LEVERAGE_COMPLEMENT)
        held_out = project_out(residual, effect) / kept
        variances = np.maximum(variances, _multiply_pairs(held_out**2, added**2).sum(axis=1))
    excess = variances / (np.vecdot(centered, centered) + 1e-30)
    excess = np.maximum(excess, max(np.average(excess, weights=weights), 1))
    # The fit removed this fraction of the noise from the coefficients that the features weight.
    leverage = np.average(added**2 @ compute_leverage(fit.basis), weights=weights[: len(added)])
    inflation = excess / max(1 - leverage, _MIN_LEVERAGE_COMPLEMENT)

    covariance = compute_gram(products)
    scale = np.sqrt(weights / (covariance.diagonal() + 1e-30))
    z_values = products.sum(axis=1) * scale / np.sqrt(inflation)
    pvalue = QuadraticForm(z_values, covariance * scale * scale[:, None], "hbe").compute_pvalue()
    if is_time_index(other):
        return pvalue
    # A column of a few runs is informative only at its steps, so its statistic has Student's tails.
    return float(2 * stdtr(max(count_runs(other) - 2, 1), ndtri(max(pvalue, 1e-300) / 2)))


def _compute_robust_slopes(products: Array, squares: Array, layout: RowLayout) -> Array:
    """Return the slopes that most blocks reach. A mean would mistake coinciding jumps for one."""
    sums = layout.compute_block_sums(products)
    information = layout.compute_block_sums(squares) + 1e-30
    weights = np.minimum(information, information.mean(axis=1, keepdims=True))
    quantiles = [1 - _AGREEMENT_FRACTION, _AGREEMENT_FRACTION]
    slopes = sums / information
    low, high = np.quantile(slopes, quantiles, axis=1, weights=weights, method="inverted_cdf")
    return np.asarray(np.clip(0, low, high)[:, None])


def _multiply_pairs(first: Array, second: Array) -> Array:
    return np.asarray((first[:, None] * second).reshape(-1, first.shape[1]))
