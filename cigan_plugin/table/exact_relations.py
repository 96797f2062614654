"""Detection of deterministic relations between columns, up to rounding error."""

from collections.abc import Sequence

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.table.column import Column

# The resolution of single precision, relative to a column's scale.
_TOLERANCE = 1e-6
# A formula must hold on this fraction of the rows, so that a few entry errors do not hide it.
_MIN_MATCHING_FRACTION = 0.98
# A column with fewer distinct values contains counts or codes, which have no rounding error.
_MIN_DISTINCT_IF_ROUNDED = 30
# A table's columns have similar precision, which bounds the effect of an input's rounding step on
# the output at this many output steps.
_MAX_PROPAGATED_STEPS = 6
# On a smooth curve, most points are this close to the line between their two neighbors, relative
# to the neighbors' difference. With noise, or in a cumulative sum, they lie anywhere between.
_MAX_INTERPOLATION_ERROR, _MIN_SMOOTH_FRACTION = 0.03, 0.8


def is_exact_linear_function(column: Column, inputs: Sequence[Column], rows: Array | slice) -> bool:
    """Test whether `column` is a weighted sum of `inputs`, or a product of their powers."""
    columns = [column, *inputs]
    steps = np.array([[_estimate_rounding_step(c)] for c in columns])
    steps[1:][[c.n_distinct < _MIN_DISTINCT_IF_ROUNDED for c in inputs]] = 0
    if _is_linear(np.array([c.standardized[rows] for c in columns]), steps):
        return True
    positive = [i for i, c in enumerate(columns) if c.sorted_values[0] > 0 and not c.is_discrete]
    if len(positive) < 2 or positive[0]:
        return False
    columns = [columns[i] for i in positive]
    values = np.array([c.values[rows] for c in columns])
    scales = np.array([[np.ptp(c.values) / np.ptp(c.standardized)] for c in columns])
    return _is_linear(np.log(values), steps[positive] * scales / values)


def _estimate_rounding_step(column: Column) -> float:
    """Return the smallest difference between standardized values; 0 for a discrete column."""
    steps = np.diff(np.unique(column.standardized))
    return 0.0 if column.is_discrete else float(steps.min(initial=np.ptp(column.standardized)))


def _is_linear(values: Array, steps: Array) -> bool:
    """Test whether ``values[0]`` is linear in ``values[1:]``, within half a step of each."""
    design = np.vstack([np.ones(values.shape[1]), values[1:]])
    if 2 * len(design) > values.shape[1]:
        return False
    # Dividing each observation by its magnitude keeps one outlier from dominating the fit.
    magnitude = np.abs(design).max(axis=0)
    weights = np.linalg.lstsq((design / magnitude).T, values[0] / magnitude)[0]
    propagated = np.minimum(np.abs(weights[1:, None]) * steps[1:], _MAX_PROPAGATED_STEPS * steps[0])
    # Half a step plus 10 %, because the weights are estimated.
    bound = 0.55 * (steps[0] + propagated.sum(axis=0)) + _TOLERANCE * magnitude
    return bool(np.mean(np.abs(values[0] - weights @ design) <= bound) >= _MIN_MATCHING_FRACTION)


def is_exact_function(y: Array, x: Array) -> bool:
    """Test whether equal `x` have equal `y`, and most points interpolate their neighbors."""
    x, first, inverse = np.unique(x, return_index=True, return_inverse=True)
    curve = y[first]
    if np.abs(y - curve[inverse]).max() > _TOLERANCE:
        return False
    if 2 * len(curve) < len(y):
        return True
    rise = curve[2:] - curve[:-2]
    error = np.abs(curve[1:-1] - curve[:-2] - (x[1:-1] - x[:-2]) / (x[2:] - x[:-2]) * rise)
    return bool(np.mean(error <= _MAX_INTERPOLATION_ERROR * np.abs(rise)) > _MIN_SMOOTH_FRACTION)
