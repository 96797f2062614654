"""Validation of column values: missing values, their sentinels, and category codes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
from scipy.special import fdtrc
from scipy.stats import chi2, rankdata

from cigan_plugin._options import format_drop_hint, format_names, format_option, warn
from cigan_plugin._types import Array
from cigan_plugin.table.column import MIN_ROWS, Column

# The digits of 9, 99.9, -999, 98, 9997 and 888, without sign or decimal point.
_SENTINEL_DIGITS = re.compile(r"9+|9+[5-8]|([678])\1+")
# Surveys distinguish "refused", "unknown" and "not asked".
_MAX_SENTINELS = 3
# A sentinel is this many median steps from the rest; the extreme of a count or a rating is closer.
_MIN_GAP_IN_STEPS = 3
# A value without such digits must be this many ranges from the rest, and occur in several columns.
_MIN_GAP_IN_RANGES = 10

# With fewer levels, the tests fit the codes about as well as they would fit categories.
_MIN_LEVELS, _MIN_ROWS_PER_LEVEL = 10, 3
# The ratio is 1 for codes, whose adjacent levels differ as much as any two; near 0 for a quantity.
_MIN_VON_NEUMANN_RATIO = 0.4
_FALSE_POSITIVE_RATE = 1e-4
# These bound the cost on a large table.
_MAX_ROWS, _MAX_RESPONSES = 5000, 50


def check_values(columns: Sequence[Column], missing: str) -> None:
    """Reject too few rows or values, and check for constants, sentinels and category codes."""
    if (n_rows := len(columns[0])) < MIN_ROWS:
        raise ValueError(f"data must have at least {MIN_ROWS} rows; got {n_rows}.")
    incomplete = [column for column in columns if not column.is_complete]
    if incomplete and missing == "error":
        counts = ", ".join(f"{c.name!r} ({np.count_nonzero(~c.present)})" for c in incomplete)
        raise ValueError(
            f"Values are missing in {counts}. Impute them, or pass "
            f"{format_option('missing', 'drop')} for test-wise deletion."
        )
    if sparse := [c for c in incomplete if np.count_nonzero(c.present) < MIN_ROWS]:
        raise ValueError(
            f"Fewer than {MIN_ROWS} values are present in {format_names(sparse)}. "
            f"Drop these columns{format_drop_hint()}."
        )
    if constant := [column for column in columns if column.is_constant]:
        warn(f"Constant column {format_names(constant)}: it is independent of all the others.")
    _check_sentinels(columns)
    _check_category_codes(columns)


def _check_sentinels(columns: Sequence[Column]) -> None:
    """Warn of sentinels; raise if they share rows, since that alone makes columns dependent."""
    sentinels = {column: _find_sentinels(column) for column in columns if not column.is_discrete}
    columns_by_value = defaultdict(list)
    for column, values in sentinels.items():
        for value in values:
            columns_by_value[value].append(column)
    for value, affected in columns_by_value.items():
        masks = [np.isin(column.values, sentinels[column]) for column in affected]
        message = (
            f"The value {value:.10g} in {format_names(affected)} lies far from the others, like a "
            "missing-value code. If it is one, replace it with NaN, or read the file with "
            f"{format_option('na_values', [f'{value:.10g}'])}."
        )
        if any(_has_excess_overlap(*pair) for pair in pairwise(masks)):
            raise ValueError(f"{message} If it is a measurement, change the columns' units.")
        if any(_is_conventional_sentinel(value, column) for column in affected):
            warn(message)


def _has_excess_overlap(first: Array, second: Array) -> bool:
    """Test whether two row masks overlap far more than independent masks would."""
    expected = first.mean() * second.sum()
    return bool((first & second).sum() >= 2 + expected + 4 * np.sqrt(expected))


def _is_conventional_sentinel(value: float, column: Column) -> bool:
    if _SENTINEL_DIGITS.fullmatch(f"{abs(value):.7g}".replace(".", "")):
        return True
    others = column.sorted_values[column.sorted_values != value]
    return bool(value < 0 <= others[0] and value.is_integer())


def _find_sentinels(column: Column) -> list[float]:
    """Find repeated extreme values that a wide gap separates from all other values."""
    if column.n_distinct == len(column.sorted_values):
        return []
    values, counts = np.unique(column.sorted_values, return_counts=True)
    for size, direction in product(range(1, min(_MAX_SENTINELS, len(values) - 2) + 1), (1, -1)):
        extremes, rest = np.split(values[::direction], [size])
        extreme_counts, rest_counts = np.split(counts[::direction], [size])
        if extreme_counts.sum() < 2:
            continue
        candidates: list[float] = extremes.tolist()
        with np.errstate(over="ignore", invalid="ignore"):
            gap = abs(extremes[-1] - rest[0])
            if size == 1 and gap > _MIN_GAP_IN_RANGES * np.ptp(rest):
                return candidates
            if not all(_is_conventional_sentinel(value, column) for value in candidates):
                continue
            scale = np.sqrt(np.cov(rest, fweights=rest_counts))
            step = np.median(np.abs(np.diff(rest)))
            is_separated = gap > max(scale, _MIN_GAP_IN_STEPS * step)
        # Among incomes, -999 is within one standard deviation, but is the only negative value.
        if is_separated or (extremes.max() <= -9 < 0 <= rest.min() and gap / 2 > step):
            return candidates
    return []


def _check_category_codes(columns: Sequence[Column]) -> None:
    """Warn of integer columns whose order is unrelated to the means of other columns."""
    n_rows = len(columns[0])
    candidates = [
        column
        for column in columns
        if not column.is_discrete
        and _MIN_LEVELS <= column.n_distinct <= min(n_rows, _MAX_ROWS) / _MIN_ROWS_PER_LEVEL
        and not (column.sorted_values % 1).any()
    ]
    if not candidates:
        return
    rows = np.sort(np.random.default_rng(0).permutation(n_rows)[:_MAX_ROWS])
    responses = columns[:: -(-len(columns) // _MAX_RESPONSES)]
    ranks = rankdata([column.values[rows] for column in responses], axis=1, nan_policy="omit")
    # A missing value gets the middle rank.
    ranks = np.nan_to_num(ranks / (np.isfinite(ranks).sum(axis=1, keepdims=True) + 1) - 0.5).T
    if coded := [c for c in candidates if _has_unordered_means(c.values[rows], ranks)]:
        warn(
            f"The numbers in {format_names(coded)} look like codes of categories: other columns' "
            "means do not follow their order. If so, list them in "
            f"{format_option('categorical')}, or those columns will have false edges."
        )


def _has_unordered_means(codes: Array, responses: Array) -> bool:
    """Test whether the level means of any of `responses` (rows, columns) ignore the code order.

    The statistic is von Neumann's ratio of successive differences to the variance of the means.
    The median difference bounds it, so that one or two steps in a quantity's effect do not count.
    """
    present = ~np.isnan(codes)
    codes, responses = codes[present], responses[present]
    run_starts = np.flatnonzero(np.diff(codes, prepend=np.nan) != 0)
    if len(run_starts) > len(np.unique(codes)):
        # A run of equal values may be one subject, as with an age, so it counts once.
        codes, responses = codes[run_starts], _compute_run_means(responses, run_starts)
    order = np.argsort(codes, kind="stable")
    _, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    within_df = len(codes) - len(sizes)
    if len(sizes) < _MIN_LEVELS or within_df < len(sizes):
        return False
    means = _compute_run_means(responses[order], starts)
    between = sizes @ (means - responses.mean(axis=0)) ** 2
    within = (len(codes) * responses.var(axis=0) - between) / within_df
    steps = np.diff(means, axis=0) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1])[:, None]
    successive = np.minimum(steps.mean(axis=0), np.median(steps, axis=0) / chi2.median(1))
    # A median of overlapping differences has about a third as many degrees of freedom.
    pvalues = fdtrc(len(steps) / 3, within_df, successive / np.maximum(within, 1e-12))
    is_unordered = successive > _MIN_VON_NEUMANN_RATIO * between / len(steps)
    return bool((is_unordered & (pvalues < _FALSE_POSITIVE_RATE / responses.shape[1])).any())


def _compute_run_means(values: Array, starts: Array) -> Array:
    sizes = np.diff(starts, append=len(values))
    return np.asarray(np.add.reduceat(values, starts) / sizes[:, None])
