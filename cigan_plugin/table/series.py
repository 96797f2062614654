"""Ordering of rows by group and time, and helpers for lagged columns."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from cigan_plugin._options import format_option
from cigan_plugin._types import Array
from cigan_plugin.table.column_types import parse_times

# Tolerances as fractions of a step: clock jitter, and rounding error per elapsed step.
_JITTER, _DRIFT = 0.1, 0.02
_MIN_BUSINESS_WEEKS = 3


class RowOrder(NamedTuple):
    """The input's row indices sorted by group and then time, with their group and period numbers.

    Two periods differ by 1 only between rows of one group that are one time step apart.
    """

    rows: Array
    group: Array
    period: Array

    def select_rows(self, mask: Array) -> "RowOrder":
        """Return the order of the table that has only the input rows in `mask`."""
        rows, group, period = (field[mask[self.rows]] for field in self)
        return RowOrder((np.cumsum(mask) - 1)[rows], group, period)

    def find_rows_with_history(self, lags: int) -> Array:
        """Return the sorted table's rows whose previous `lags` periods are all present."""
        return np.flatnonzero(self.period[lags:] - self.period[:-lags] == lags) + lags


def sort_rows(
    n_rows: int, groups: pd.Series | None, times: pd.Series | None, *, regular: bool
) -> RowOrder:
    """Sort by `groups` and `times`. With `regular`, the times must lie on a grid."""
    for labels in groups, times:
        if labels is not None and (n_missing := labels.isna().sum()):
            raise ValueError(
                f"Column {labels.name!r} is missing in {n_missing:,} row(s), which therefore "
                "cannot be sorted. Fill in the values, or drop those rows."
            )
    group = np.zeros(n_rows, dtype=int) if groups is None else _encode_groups(groups)
    time = np.arange(n_rows) if times is None else _to_numeric_times(times)
    rows = np.lexsort([time, group])
    is_consecutive = same_group = np.diff(group[rows]) == 0
    if regular and times is not None:
        steps = _count_time_steps(time[rows], same_group, times.iloc[rows])
        is_consecutive = same_group & (steps == 1)
    # Every gap counts as two periods, which suffices to keep lags from crossing it.
    period = np.cumsum(np.append(0, np.where(is_consecutive, 1, 2)))
    return RowOrder(rows, group[rows], period[:n_rows])


def _encode_groups(groups: pd.Series) -> Array:
    """Number the groups in label order, so that the result is independent of the row order."""
    codes, labels = pd.factorize(groups)
    if len(labels) < 2:
        option = format_option("groups")
        raise ValueError(f"The {option} column {groups.name!r} has a single value. Omit {option}.")
    return np.asarray(np.argsort(np.argsort(np.array(labels, dtype=str), kind="stable"))[codes])


def _to_numeric_times(series: pd.Series) -> Array:
    """Convert times to numbers in the same order, evenly spaced for regular calendar periods."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        if series.cat.ordered:
            return series.cat.codes.to_numpy(dtype=np.int64)
        series = series.astype(series.cat.categories.dtype)
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.astype("int64").to_numpy()
    if pd.api.types.infer_dtype(series) in {"date", "datetime"}:
        series = pd.to_datetime(series)
    elif series.dtype.kind not in "mM":
        numbers = pd.to_numeric(series, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if np.isfinite(numbers).all():
            return numbers
        series = parse_times(series.astype(str))
    if series.dtype.kind == "m":
        return series.astype("int64").to_numpy()
    return _to_calendar_units(pd.DatetimeIndex(series))


def _to_calendar_units(times: pd.DatetimeIndex) -> Array:
    """Count months, business days or days if `times` follow them, since their durations vary."""
    local = times.tz_localize(None)
    if (local - local.normalize()).nunique() > 1:
        return np.asarray(times.astype("int64"))
    months = np.asarray(local.year * 12 + local.month)
    if local.day.nunique() == 1 or local.is_month_end.all():
        return months
    days = local.to_numpy().astype("datetime64[D]")
    if np.is_busday(days).all() and np.ptp(days).astype(int) >= 7 * _MIN_BUSINESS_WEEKS:
        # The date of a month's first or last business day varies.
        is_monthly = len(np.unique(months)) == len(np.unique(days)) and (
            np.ptp(local.days_in_month - local.day) <= 4 or np.ptp(local.day) <= 4
        )
        return months if is_monthly else np.busday_count(days.min(), days)
    return days.astype(np.int64)


def _count_time_steps(times: Array, same_group: Array, labels: pd.Series) -> Array:
    """Count the time steps between consecutive rows; valid where `same_group` is true.

    `times` ascend within each group, and `labels` has their original values for error messages.
    """
    intervals = np.diff(times).astype(float)
    if (repeated := np.flatnonzero(same_group & (intervals == 0))).size:
        raise ValueError(
            f"The time {labels.iloc[repeated[0]]} is repeated in {labels.name!r}, so the row order "
            "is ambiguous. Keep one row per time or, if there are several series, pass the column "
            f"that identifies them as {format_option('groups')}."
        )
    if not same_group.any():
        return intervals
    steps = intervals / np.quantile(intervals[same_group], 0.5, method="lower")
    rounded: Array = np.maximum(steps.round(), 1)
    if (is_irregular := same_group & (abs(steps - rounded) > _JITTER + _DRIFT * rounded)).any():
        row = int(is_irregular.argmax())
        raise ValueError(
            f"The times in {labels.name!r} are irregular: the interval from {labels.iloc[row]} to "
            f"{labels.iloc[row + 1]} is not a multiple of the median interval. Resample them "
            f"evenly, or omit {format_option('lags')}."
        )
    return rounded


def format_lagged_name(name: Hashable, lag: int) -> Hashable:
    return f"{name}[t-{lag}]" if lag else name


def has_informative_lag(values: Array, rows: Array) -> bool:
    """Test whether the first difference varies, unlike that of a constant or a counter."""
    changes = values[rows] - values[rows - 1]
    return len(np.unique(changes[~np.isnan(changes)])) > 1
