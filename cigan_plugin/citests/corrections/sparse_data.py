"""Tests for many levels and for rare events, where the product statistic has little power."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import csr_array
from scipy.special import chdtrc, expit, ndtr

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array
from cigan_plugin.citests.corrections import CorrectionContext
from cigan_plugin.citests.query import StatisticResult
from cigan_plugin.citests.statistic.features import Features
from cigan_plugin.citests.statistic.tails import HarmonicMean
from cigan_plugin.models.column_basis import encode_response
from cigan_plugin.models.linalg import center_rows, compute_mean_squares, project_out
from cigan_plugin.models.logistic import fit_logistic
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.table import Column

# Cochran's rule: the normal approximation needs this many expected rows in each cell of a table.
_MIN_EXPECTED_COUNT = 5
_MAX_EVENT_FRACTION, _MAX_RARE_EVENTS = 0.1, 40
# The fraction of alpha for the F-test or the saddlepoint test.
_SPARSE_TEST_WEIGHT = 0.85
# A few events cannot support more coefficients than this.
_MAX_COLUMNS = 12
# At this tilt of the largest residual, a probability of 1e-9 becomes nearly 1.
_MAX_TILT = 60.0


def combine_with_sparse_data_test(
    result: StatisticResult, context: CorrectionContext
) -> StatisticResult:
    """Combine `result` with an F-test or a saddlepoint test, if either applies."""
    columns = context.query.x, context.query.y
    features, basis, settings = context.features, context.basis, context.settings
    if result.is_monte_carlo or not any(column.is_discrete for column in columns):
        return result
    n_levels = [column.n_distinct * column.is_discrete for column in columns]
    if max(n_levels) >= settings.min_f_test_levels:
        index = n_levels.index(max(n_levels))
        pvalue, strength = _run_many_levels_test(columns[index].codes, features[1 - index], basis)
        result = result._replace(strength=max(strength, result.strength))
    elif max(n_levels) == 2 and (rare := _find_rare_column(columns)) is not None:
        events = encode_response(columns[rare])[0]
        pvalue = _compute_rare_event_pvalue(events, features[1 - rare], basis)
    else:
        return result
    combined = HarmonicMean(pvalue, result.pvalue, _SPARSE_TEST_WEIGHT)
    if (null := result.null_distribution) is not None:
        # This null distribution is the same for all data, so it does not use the test's seed.
        null = combined.sample(len(null), np.random.default_rng(0))
    statistic, pvalue = combined.compute_statistic(), combined.compute_pvalue()
    return result._replace(statistic=statistic, pvalue=pvalue, null_distribution=null)


def _find_rare_column(columns: tuple[Column, Column]) -> int | None:
    """Return the index of a binary column with too few events for a normal tail, or None."""
    n_rows = len(columns[0])
    fractions = [1 - column.modal_fraction if column.is_discrete else 1 for column in columns]
    index = fractions.index(min(fractions))
    n_events, n_joint_events = fractions[index] * n_rows, math.prod(fractions) * n_rows
    is_sparse = n_events <= _MAX_RARE_EVENTS or n_joint_events < _MIN_EXPECTED_COUNT
    return index if is_sparse and fractions[index] < _MAX_EVENT_FRACTION else None


def _run_many_levels_test(codes: Array, other: Features, basis: Basis) -> tuple[float, float]:
    """Return the p-value and adjusted eta of the differences by level in `other`'s residuals f.

    The statistic is the between-level sum of squares Q = sum K_ij f_i f_j, where K projects on the
    level indicators residualized on `basis`. Its mean and variance are estimated from each row's
    own f, which allows for heteroscedasticity, and matched to a scaled chi-square.
    """
    residuals = other.get_residuals(basis).astype(np.float64)
    counts = np.bincount(codes)
    sums = np.array([np.bincount(codes, residual) for residual in residuals])
    statistic = float((sums**2 / counts).sum())
    noise = residuals / np.sqrt(np.maximum(basis.leverage_complement, 1e-3))
    variances = (noise * noise).sum(axis=0)
    mean, free_fraction = _compute_null_moments(codes, counts, variances, basis.orthonormal)
    # The variance comes from pairs of different rows within a level.
    pairs = sum(np.bincount(codes, first * second) ** 2 for first in noise for second in noise)
    pairs -= np.bincount(codes, variances**2)
    variance = 2 * free_fraction * float((pairs / counts**2).sum())
    if min(mean, variance, free_fraction - 1e-4) <= 0:
        return 1.0, 0.0
    explained = (statistic - mean) / max(float(np.vdot(residuals, residuals)) - mean, 1e-30)
    pvalue = float(chdtrc(2 * mean**2 / variance, 2 * mean * statistic / variance))
    return pvalue, min(max(explained, 0), 1) ** 0.5


def _compute_null_moments(
    codes: Array, counts: Array, variances: Array, terms: Array
) -> tuple[float, float]:
    """Return the sum of K_ii times the rows' variances, and the trace of K^2 per level."""
    level_sums, weighted_sums = np.zeros((2, len(counts), len(terms)))
    weighted_gram = np.zeros((len(terms), len(terms)))
    for rows in split_range(len(codes)):
        chunk = terms[:, rows].T.astype(np.float64)
        weighted = chunk * variances[rows, None]
        entries = np.ones(len(chunk)), (codes[rows], np.arange(len(chunk)))
        indicators = csr_array(entries, shape=(len(counts), len(chunk)))
        level_sums += indicators @ chunk
        weighted_sums += indicators @ weighted
        weighted_gram += chunk.T @ weighted
    level_means = level_sums / counts[:, None]
    overlap = level_sums.T @ level_means
    mean = (variances / counts[codes]).sum() - 2 * np.vdot(level_means, weighted_sums)
    mean += np.vdot(overlap, weighted_gram)
    return float(mean), float(1 - (2 * overlap.trace() - np.vdot(overlap, overlap)) / len(counts))


def _compute_rare_event_pvalue(events: Array, other: Features, basis: Basis) -> float:
    """Test whether the residual of `other` differs in the rows with an event.

    Under the null the events are independent Bernoulli draws with probabilities that depend on Z.
    With Z empty and `other` binary, the result is close to Fisher's exact test.
    """
    residual = other.get_residuals(basis)[0]
    logits = _fit_logits(events, residual, basis)
    return _compute_saddlepoint_pvalue(events, logits, residual.astype(np.float64))


def _fit_logits(events: Array, residual: Array, basis: Basis) -> Array:
    """Fit a ridge logistic regression on Z's columns and two leave-one-out fits of `basis`.

    One fits the events. The other fits the squared residual, because events that Z concentrates
    where it is large would otherwise appear significant.
    """
    targets = np.array([events, residual * residual / (residual @ residual)], dtype=np.float32)
    complement = np.maximum(basis.leverage_complement, 1e-3)
    held_out = targets - project_out(targets, basis.orthonormal) / complement
    # Without Z a leave-one-out mean is a function of the row's own value.
    fits = center_rows(held_out) if basis.terms else held_out[:0]
    fits = 3 * np.tanh(fits / (3 * np.sqrt(compute_mean_squares(fits))[:, None] + 1e-30))
    linear = basis.linear if len(basis.linear) <= _MAX_COLUMNS else basis.linear[:0]
    terms = np.vstack([fits, np.clip(linear, -4, 4)])
    return np.asarray(fit_logistic(events.astype(np.intp), terms, ridge=1).compute_logits(terms)[1])


def _compute_saddlepoint_pvalue(events: Array, logits: Array, values: Array) -> float:
    """Return twice the tail of the sum of `values` over the events, by Barndorff-Nielsen's r*."""
    values = values / (np.abs(values).max() + 1e-300)
    excess = float((events - expit(logits)) @ values)
    if excess < 0:
        values = -values
    observed = float(events @ values)

    def compute_gap(tilt: float) -> float:
        return observed - float(expit(logits + tilt * values) @ values)

    if compute_gap(0) <= 0:
        return 1.0
    is_extreme = compute_gap(_MAX_TILT) >= 0
    tilt = _MAX_TILT if is_extreme else brentq(compute_gap, 0, _MAX_TILT, xtol=1e-6)
    tilted = logits + tilt * values
    cumulant = float((np.logaddexp(0, tilted) - np.logaddexp(0, logits)).sum())
    root = math.sqrt(max(2 * (tilt * observed - cumulant), 0))
    if root > 1:
        wald = tilt * math.sqrt(expit(tilted) * expit(-tilted) @ values**2)
        # The correction diverges at the boundary of the support, so its ratio is bounded.
        root += math.log(max(wald / root, 0.5)) / root
    return min(2 * float(ndtr(-root)), 1.0)
