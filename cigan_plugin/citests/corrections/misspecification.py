"""Refitting when a dependence may be a learnable function of Z that both regressions omitted.

Most dependences in a search are real, and real tables always leave some structure in Z. So the
checks run from cheap to costly, and require misfit as large as the dependence itself.
"""

import math
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from cigan_plugin._types import Array
from cigan_plugin.citests.corrections import CorrectionContext
from cigan_plugin.citests.corrections.sparse_data import combine_with_sparse_data_test
from cigan_plugin.citests.query import StatisticResult, compute_set_key
from cigan_plugin.models.column_basis import encode_response
from cigan_plugin.models.linalg import compute_mean_square
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.refinement import fit_pilot
from cigan_plugin.table.column import select_rows

# In more dimensions, nearest neighbors are too distant to share a smooth misfit.
_MAX_DIMENSIONS = 4
# The numbers of sampled rows and of candidates for their nearest neighbor, by dimension.
_SAMPLE_SIZES = {2: (128, 256), 3: (128, 768), 4: (128, 2048)}
_WIDE_SAMPLE_SIZE = 512, 8192
_N_NEIGHBORS, _MAX_ROWS = 4, 2**16
# The fraction of a row's neighbors that also have it as a neighbor.
_MUTUAL_FRACTION = 0.7
# The joint terms' excess chi-square that shows interactions (3 standard errors), and its margin
# over the dependence's own chi-square at which the neighbor test is skipped.
_MIN_JOINT_GAIN, _SUFFICIENT_GAIN = 30.0, 100.0
# The z-score of the residuals' covariance between neighbors that shows a shared bias: on all rows,
# and on a subsample, which is tested if the dependence is at least this strong.
_NEIGHBOR_Z, _SUBSAMPLE_Z, _MIN_SUBSAMPLE_STRENGTH = 1.8, 2.2, 0.2
# A shared bias below this fraction of the dependence's strength cannot explain it.
_MIN_BIAS_FRACTION = 0.1
# Below this gain, or above this correlation, a pilot fit needs this chi-square on held-out rows.
_MIN_GAIN_PER_ROW, _MAX_NEIGHBOR_CORRELATION, _MIN_PILOT_CHI_SQUARE = 0.05, 0.22, 4.0


def refit_if_misspecified(result: StatisticResult, context: CorrectionContext) -> StatisticResult:
    """Replace a low p-value that shared misfit could explain by that of refined regressions."""
    is_low = result.pvalue < context.settings.refine_below_pvalue
    # In a series, adjacent rows have similar residuals whatever the fit.
    is_eligible = is_low and context.basis.is_refinable and context.query.layout is None
    if not (is_eligible and _has_shared_misfit(context, result.strength)):
        return result
    result, refined = context.refit()
    return combine_with_sparse_data_test(result, refined) if refined else result


def _has_shared_misfit(context: CorrectionContext, strength: float) -> bool:
    basis, cache, gain = context.basis, context.cache, context.joint_gain
    n_rows = len(context.query.x)
    n_dimensions, min_effect = len(basis.frequent_indices), _MIN_BIAS_FRACTION * strength
    is_wide = n_dimensions > _MAX_DIMENSIONS
    has_gain = gain > max(_MIN_JOINT_GAIN, min_effect * n_rows)
    # The joint terms can miss a fast oscillation, but then the dependence is strong.
    if not has_gain and strength < _MIN_SUBSAMPLE_STRENGTH / (2 if is_wide else 1):
        return False
    residuals = (features.values[0] for features in context.features)
    x, y = (values / math.sqrt(compute_mean_square(values) + 1e-30) for values in residuals)
    y = -y if x @ y < 0 else y

    def has_neighbor_covariance(neighbors: Array, min_z: float) -> bool:
        """Test for covariance across neighbors in Z, which misfit has and noise does not."""
        xs, ys = x[neighbors], y[neighbors]
        products = (xs[0] * ys[1:] + ys[0] * xs[1:]).mean(axis=0) / 2
        design_effect = 1 + _MUTUAL_FRACTION * len(products) / n_rows
        error = math.sqrt(design_effect * compute_mean_square(products) / len(products))
        return float(products.mean()) > max(min_z * error, min_effect)

    key = compute_set_key(context.query.given)
    if is_wide or not has_gain:
        sizes = _SAMPLE_SIZES.get(n_dimensions, _WIDE_SAMPLE_SIZE)
        sample = partial(_sample_nearest_neighbors, basis, *sizes)
        neighbors = cache.get_or_compute(("sampled neighbors", key), sample)
        if not (is_wide or has_neighbor_covariance(neighbors, _SUBSAMPLE_Z)):
            return False
    if not is_wide:
        neighbors = cache.get_or_compute(("neighbors", key), lambda: _find_nearest_neighbors(basis))
        has_large_gain = gain > _SUFFICIENT_GAIN + strength * n_rows
        if not (has_large_gain or has_neighbor_covariance(neighbors, _NEIGHBOR_Z)):
            return False
    return _is_learnable(context, strength, x, y, neighbors)


def _is_learnable(
    context: CorrectionContext, strength: float, x: Array, y: Array, neighbors: Array
) -> bool:
    """Return whether the joint terms gained much, or a pilot fit explains part of the dependence.

    Residuals that correlate between neighbors always need the pilot fit: the cause may be repeated
    subjects, which no smooth surface fits.
    """
    correlation = min(float((r[neighbors[0]] * r[neighbors[1:]]).mean()) for r in (x, y))
    min_gain = max(_MIN_GAIN_PER_ROW, 2 * _MIN_BIAS_FRACTION * strength) * len(x)
    if correlation < _MAX_NEIGHBOR_CORRELATION and context.joint_gain > min_gain:
        return True
    # The pilot's centers are arbitrary, so it does not use the test's seed.
    response = encode_response(context.query.x)[0]
    rows, values = fit_pilot(x + y, response, context.basis, np.random.default_rng(0))
    values = values - values.mean()
    shared = float(values @ x[rows]) * float(values @ y[rows]) / float(values @ values + 1e-30)
    threshold = _MIN_BIAS_FRACTION * max(strength, 2 * correlation) * len(rows)
    return shared > max(threshold, _MIN_PILOT_CHI_SQUARE)


def _sample_nearest_neighbors(basis: Basis, count: int, n_candidates: int) -> Array:
    """Return (2, count) indices: sampled rows and their nearest neighbors, by brute force."""
    n_rows = basis.linear.shape[1]
    rows = np.arange(n_rows)[select_rows(n_rows, n_candidates)]
    points = basis.linear.take(rows, axis=1)[basis.frequent_indices]
    sampled = np.arange(len(rows))[select_rows(len(rows), count)]
    # A sampled row's own norm is the same in all its distances, and is omitted.
    similarity = points[:, sampled].T @ points
    similarity -= (points * points).sum(axis=0) / 2
    similarity[np.arange(len(sampled)), sampled] = -np.inf
    return np.asarray(rows[np.array([sampled, similarity.argmax(axis=1)])])


def _find_nearest_neighbors(basis: Basis) -> Array:
    """Return (1 + neighbors, rows) indices: each row and its nearest neighbors."""
    rows = np.arange(basis.linear.shape[1])[select_rows(basis.linear.shape[1], _MAX_ROWS)]
    points = basis.linear[basis.frequent_indices[:, None], rows].T
    # Without jitter, tied points would all select the same few, and not always themselves first.
    points = points + 1e-3 * np.random.default_rng(0).random(points.shape)
    _, indices = KDTree(points, balanced_tree=False).query(points, _N_NEIGHBORS + 1)
    return np.asarray(rows[indices.T])
