"""Distinguishing a variable that is a function of Z from one with little noise."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from cigan_plugin._types import Array
from cigan_plugin.models.linalg import compute_mean_square
from cigan_plugin.models.regression.least_squares import Regression
from cigan_plugin.table import Column
from cigan_plugin.table.column import select_rows
from cigan_plugin.table.exact_relations import is_exact_function, is_exact_linear_function

_MAX_CHECKED_ROWS = 1000
# Beyond this many columns, only an exact formula is tested.
_MAX_COLUMNS = 30
# The relative residual scale that the fit leaves of a noise-free function: one in its span, a
# smooth one, one with a kink, and one with steps.
_MAX_SPAN_RESIDUAL, _MAX_SMOOTH_RESIDUAL = 1e-3, 0.12
_MAX_KINK_RESIDUAL, _MAX_STEP_RESIDUAL = 0.3, 0.6
# A step function must predict this many more values than independence would.
_MIN_EXCESS_PREDICTED = 8
# Neighbors' residuals differ by 1.4 times their scale if they are noise.
_MAX_NEIGHBOR_DIFFERENCE = 0.6


def is_determined(column: Column, given: Sequence[Column], regression: Regression) -> bool:
    """Return whether `column`, fitted by `regression`, is a deterministic function of `given`."""
    if not given:
        return False
    variance = regression.target.var(axis=1).mean() if column.is_discrete else 1.0
    unexplained = math.sqrt(compute_mean_square(regression.residual) / variance)
    has_steps = column.is_discrete or column.n_distinct**2 < len(column)
    if unexplained > (_MAX_STEP_RESIDUAL if has_steps else _MAX_KINK_RESIDUAL):
        return False
    if unexplained < (_MAX_SPAN_RESIDUAL if column.is_discrete else _MAX_SPAN_RESIDUAL / 50):
        return True
    is_narrow = len(given) <= _MAX_COLUMNS
    if has_steps and _is_step_function(column, given if is_narrow else ()):
        return True
    if column.is_discrete:
        return False
    rows = select_rows(len(column), _MAX_CHECKED_ROWS)
    values = column.standardized[rows]
    inputs = np.array([other.standardized[rows] for other in given])
    return (
        is_exact_linear_function(column, given, rows)
        or _is_quadratic(values, inputs)
        or (is_narrow and not has_steps and any(is_exact_function(values, z) for z in inputs))
        or (len(given) <= 3 and unexplained < _MAX_SMOOTH_RESIDUAL and _is_smooth(regression, rows))
    )


def _is_step_function(column: Column, given: Sequence[Column]) -> bool:
    """Test whether `column` is constant in the bins of one column, or in the cells of several."""
    fractions = np.bincount(column.codes) / len(column)
    change_probability = 1 - fractions @ fractions
    cells = np.zeros(len(column), dtype=np.int64)
    for other in given:
        if other.is_discrete or other.n_distinct**2 < len(other):
            cells = np.unique(cells * other.n_distinct + other.codes, return_inverse=True)[1]
    for keys in [*(other.standardized for other in given), cells]:
        order = np.argsort(keys)
        changes, tied = np.diff(column.codes[order]) != 0, np.diff(keys[order]) == 0
        # Each level may have two bins, as "outside the normal range" has.
        is_binned = keys is not cells and changes.sum() <= 2 * (len(fractions) - 1)
        excess_predicted = np.count_nonzero(~changes if is_binned else tied) * change_probability
        if excess_predicted >= _MIN_EXCESS_PREDICTED and not (changes & tied).any():
            return True
    return False


def _is_quadratic(values: Array, inputs: Array) -> bool:
    design = np.vstack([np.ones_like(values), inputs])
    if len(design) > 12 or len(design) ** 2 >= len(values):
        return False
    first, second = np.triu_indices(len(design))
    design = design[first] * design[second]
    row_scales = np.abs(design).max(axis=0)
    design, values = design / row_scales, values / row_scales
    return bool(np.abs(values - np.linalg.lstsq(design.T, values)[0] @ design).max() < 1e-6)


def _is_smooth(regression: Regression, rows: Array | slice) -> bool:
    """Test whether neighbors in Z share their residual, which makes it bias and not noise."""
    points = np.vstack([regression.basis.linear[:, rows], regression.target[:, rows]])
    points, kept = np.unique(points.T, axis=0, return_index=True)
    if len(kept) < 2:
        return False
    residual = regression.residual[0, rows][kept]
    neighbors = KDTree(points[:, :-1]).query(points[:, :-1], k=2)[1]
    # With tied points, a row need not come first among its own neighbors.
    other = np.where(neighbors[:, 0] == np.arange(len(kept)), neighbors[:, 1], neighbors[:, 0])
    differences = np.abs(residual - residual[other])
    return bool(differences.mean() < _MAX_NEIGHBOR_DIFFERENCE * np.abs(residual).mean())
