"""Detection of columns with more autocorrelation than chance or sorting explains."""

from collections.abc import Sequence

import numpy as np
from scipy.fft import dct
from scipy.special import betaincc, chdtrc, ndtr

from cigan_plugin._types import Array
from cigan_plugin.table.column import MIN_ROWS, Column
from cigan_plugin.table.scaling import normalize

# The family-wise false positive rate on a table of independent rows.
_TABLE_ALPHA = 1e-3
# The threshold for the other columns, once one column is significant at `_TABLE_ALPHA`.
_COLUMN_ALPHA = 0.01
# A categorical column is tested through the indicators of its most frequent levels.
_MAX_INDICATORS = 3
# A poorly fitted trend segment correlates this many adjacent lag-1 products.
_PRODUCT_BLOCK_SIZE = 4
# The trend in an evenly spaced key, such as a time or an identifier, has at most as many linear
# segments as a test's regression can fit. In a measured key it may be any curve, of short segments.
_MAX_SEGMENTS, _MIN_SEGMENT_LENGTH = 16, 12
# A piecewise linear fit to a curve leaves less autocorrelation than this; a series has more.
_MIN_AUTOCORRELATION = 0.1
# A periodic column may deviate in a few rows. A rare-event indicator also matches its own shift.
_MIN_PERIODIC_FRACTION, _MAX_MODAL_FRACTION = 0.95, 0.9


def find_serial_columns(columns: Sequence[Column], group_starts: Array) -> list[int]:
    """Return the indices of the columns that are serially dependent within groups.

    Sorting by a column gives related columns a trend too, so the sort keys' trend is removed first.
    """
    keys, outer, inner = _find_sort_keys(columns, group_starts)
    last_key = columns[keys[-1]] if keys else None
    trend = _SortKeyTrend(last_key, outer, inner) if len(group_starts) > 1 or keys else None
    compute_pvalue = _compute_autocorrelation_pvalue if trend else _compute_white_noise_pvalue
    pvalues = np.ones(len(columns))
    for index, column in enumerate(columns):
        if not column.is_constant and index not in keys:
            features = _compute_features(column)
            if trend:
                features = trend.compute_residuals(features, column.present)
            pvalues[index] = len(features) * min(map(compute_pvalue, features))
    serial = np.flatnonzero(pvalues < _COLUMN_ALPHA).tolist()
    # One series among otherwise independent columns biases no test.
    is_significant = pvalues.min() * len(columns) < _TABLE_ALPHA
    return serial if is_significant and len(serial + keys) > 1 else []


def _compute_white_noise_pvalue(values: Array) -> float:
    """Test centered `values` for a flat spectrum.

    An autocorrelated series has excess power in the lowest 1, 2, 4, ... frequencies, a seasonal
    one at a single frequency, and an alternating one in the upper half.
    """
    power = np.square(dct(values, norm="ortho")[1:], dtype=np.float64)
    squares = np.square(values, dtype=np.float64)
    if not (total := power.sum()) > 1e-10 * len(power):
        return 1.0
    counts = len(power) >> np.arange(1, len(power).bit_length())
    fractions = np.cumsum(power[: counts[0]])[counts - 1] / total
    counts = np.append(counts, len(power) - counts[0])
    fractions = np.clip(np.append(fractions, 1 - fractions[0]), 0, 1)
    # With m rare events, the degrees of freedom are limited by the m * m pairs, not by the length.
    n_events = squares.sum() ** 2 / (squares @ squares)
    degrees = np.minimum(counts, n_events**2 / 2)
    band_pvalues = betaincc(degrees / 2, degrees / 2 * (len(power) / counts - 1), fractions)
    peak_pvalue = len(power) * chdtrc(1, power.max() / power.mean())
    return float(min((len(band_pvalues) + 1) * min(band_pvalues.min(), peak_pvalue), 1))


def _compute_autocorrelation_pvalue(residuals: Array) -> float:
    """Test for positive autocorrelation at lag 1 only, since detrending distorts the spectrum.

    Studentizing keeps a few poorly fitted rows from dominating.
    """
    products = residuals[1:] * residuals[:-1]
    if products.sum() <= _MIN_AUTOCORRELATION * (residuals @ residuals) + 1e-9:
        return 1.0
    sums = np.add.reduceat(products, np.arange(0, len(products), _PRODUCT_BLOCK_SIZE))
    return float(ndtr(-sums.sum() / np.sqrt(sums @ sums)))


def is_time_index(column: Column) -> bool:
    """Test whether a complete column is monotone or periodic."""
    values = column.values
    steps = np.diff(values)
    # The period ends where the first value recurs.
    first_change = int(np.argmax(steps != 0)) + 1
    period = first_change + int(np.argmax(values[first_change:] == values[0]))
    is_periodic = (
        2 * period <= len(values)
        and np.mean(values[period:] == values[:-period]) > _MIN_PERIODIC_FRACTION
        and column.modal_fraction < _MAX_MODAL_FRACTION
    )
    return bool(is_periodic or steps.min() >= 0 or steps.max() <= 0)


def is_noise_free(column: Column) -> bool:
    """Test whether a complete column is a step function of the row index, or a time index."""
    return 2 * count_runs(column) <= len(column) or is_time_index(column)


def count_runs(column: Column) -> int:
    return 1 + int(np.count_nonzero(np.diff(column.values)))


def _find_sort_keys(columns: Sequence[Column], starts: Array) -> tuple[list[int], Array, Array]:
    """Find the sort keys greedily: each is sorted wherever the previous keys are tied.

    Return their indices, and masks of the starts of runs of ties in all but the last, and in all.
    """
    indices: list[int] = []
    outer = inner = np.zeros(len(columns[0]), dtype=bool)
    inner[starts] = True
    while np.count_nonzero(~inner) >= MIN_ROWS - 1:
        changes = {
            index: mask
            for index, column in enumerate(columns)
            if (mask := _find_changes_if_sorted(column, inner)) is not None
        }
        if not changes:
            break
        # A coarse key precedes a fine one: a trial arm, and then the row number within it.
        *_, index = min(
            (mask.sum(), not _is_evenly_spaced(columns[i]), columns[i].sort_key, i)
            for i, mask in changes.items()
        )
        indices.append(index)
        outer, inner = inner, inner | changes[index]
    return indices, outer, inner


def _find_changes_if_sorted(column: Column, is_start: Array) -> Array | None:
    """Mask the rows where `column` changes; return None unless it is sorted within each run."""
    values, present = column.values, column.present
    changes = np.append(False, (values[1:] != values[:-1]) & (present[1:] | present[:-1]))
    changes &= ~is_start
    if not 0 < np.count_nonzero(changes) <= column.n_distinct * np.count_nonzero(is_start):
        return None
    if column.levels is None and np.count_nonzero(changes[1:] & ~present[1:]) <= is_start.sum():
        rises, falls = values[1:] > values[:-1], values[1:] < values[:-1]
        return None if (rises & changes[1:]).any() and (falls & changes[1:]).any() else changes
    # A categorical column is sorted if each level is contiguous.
    boundaries = changes | is_start
    cells = np.cumsum(is_start)[boundaries] * (column.n_distinct + 1) + column.codes[boundaries]
    return changes if column.levels is not None and len(np.unique(cells)) == len(cells) else None


def _compute_features(column: Column) -> Array:
    """Return centered (features, rows): normalized values or level indicators; 0 where missing."""
    present = column.present
    if column.is_discrete:
        codes = column.codes[present]
        by_frequency = np.argsort(-np.bincount(codes), kind="stable")[: column.n_distinct - 1]
        observed = (codes == by_frequency[:_MAX_INDICATORS, None]).astype(np.float32)
    elif column.is_complete:
        observed = column.normalized[None]
    else:
        observed = normalize(column.standardized[present])[None]
    features = np.zeros((len(observed), len(present)), dtype=np.float32)
    features[:, present] = observed - observed.mean(axis=1, keepdims=True)
    return features


def _is_evenly_spaced(column: Column) -> bool:
    """Test whether the values are evenly spaced and about equally frequent."""
    if column.is_discrete:
        return False
    values = column.sorted_values / np.abs(column.sorted_values).max()
    steps = np.diff(np.unique(values))
    has_equal_steps = np.isclose(steps, np.median(steps), rtol=0.1, atol=0).mean() > 0.5
    return bool(has_equal_steps and np.corrcoef(values, np.arange(len(values)))[0, 1] > 0.99)


class _SortKeyTrend:
    """A regression on the sort keys: a mean per run of ties, or linear segments in a fine key."""

    def __init__(self, last_key: Column | None, outer: Array, inner: Array):
        if last_key is None or last_key.is_discrete or last_key.n_distinct <= 2 * _MAX_SEGMENTS:
            self.segment, self.regressor = np.cumsum(inner) - 1, np.zeros(len(inner))
            return
        max_segments = None
        if _is_evenly_spaced(last_key):
            # A row number gets a single line, since a flexible trend would absorb any series.
            is_row_number = inner.all() and not (last_key.sorted_values % 1).any()
            max_segments = 1 if is_row_number else _MAX_SEGMENTS
        run = np.cumsum(outer) - 1
        offset, size = np.arange(len(run)) - np.flatnonzero(outer)[run], np.bincount(run)[run]
        segment = offset * np.clip(size // _MIN_SEGMENT_LENGTH, 1, max_segments) // size
        # Tied rows stay in one segment.
        segment = segment[inner][np.cumsum(inner) - 1]
        self.segment = np.cumsum(outer | (np.diff(segment, prepend=0) != 0)) - 1
        self.regressor = _compute_features(last_key)[0].astype(np.float64)

    def compute_residuals(self, features: Array, present: Array) -> Array:
        counts = np.maximum(np.bincount(self.segment, present), 1)

        def compute_means(values: Array) -> Array:
            return np.asarray((np.bincount(self.segment, values * present) / counts)[self.segment])

        x, *centered = ((v - compute_means(v)) * present for v in (self.regressor, *features))
        variance = compute_means(x * x) + 1e-12
        return np.array([y - x * compute_means(x * y) / variance for y in centered])
