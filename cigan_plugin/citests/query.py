"""A query resolved to its columns on their complete rows, and its results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from cigan_plugin._types import Array, Query
from cigan_plugin.cache import Cache
from cigan_plugin.table import MIN_ROWS, Column, Table
from cigan_plugin.table.column import compute_digest
from cigan_plugin.table.layout import RowLayout

Given = tuple[Column, ...]


class UntestableReason(IntEnum):
    """Why a query could not be tested directly. Cache files store these numbers."""

    NONE = 0
    CONSTANT = 1
    """X or Y is constant on the complete rows."""
    FEW_ROWS = 2
    """Missing values leave too few rows to show a dependence."""
    DETERMINED = 3
    """The conditioning set determines X or Y."""
    WIDE_SET = 4
    """X and Y both depend weakly on more columns than the rows can fit."""

    @property
    def label(self) -> str | None:
        return self.name.lower().replace("_", " ") if self else None


class QueryResult(NamedTuple):
    """The p-value of a query, with the row count and effect size that a search uses."""

    pvalue: float
    n_rows: int
    strength: float = math.nan
    """From 0 to 1, like a partial correlation; NaN if the test does not measure it."""
    sign: int = 0
    """1 or -1, or 0 where the relation is not monotone or has no order."""
    obstacle: UntestableReason = UntestableReason.NONE

    @classmethod
    def from_cached(cls, numbers: tuple[float, ...]) -> "QueryResult":
        if isinstance(numbers, cls):
            return numbers
        pvalue, n_rows, strength, sign, obstacle = numbers
        return cls(pvalue, int(n_rows), strength, int(sign), UntestableReason(int(obstacle)))


class StatisticResult(NamedTuple):
    """A procedure's output: the fields of a `QueryResult`, the statistic and its null draws."""

    statistic: float = 0.0
    pvalue: float = 1.0
    null_distribution: Array | None = None
    strength: float = math.nan
    sign: int = 0
    obstacle: UntestableReason = UntestableReason.NONE
    is_monte_carlo: bool = False

    @classmethod
    def from_null_draws(cls, statistic: float, draws: Array) -> "StatisticResult":
        """Compute the p-value (count + 1) / (draws + 1), counting draws that tie up to rounding."""
        count = np.count_nonzero(draws >= statistic - 1e-9 * abs(statistic))
        return cls(statistic, float(count + 1) / (len(draws) + 1), draws, is_monte_carlo=True)

    def to_query_result(self, n_rows: int) -> QueryResult:
        return QueryResult(self.pvalue, n_rows, self.strength, self.sign, self.obstacle)


@dataclass(frozen=True, slots=True)
class ResolvedQuery:
    """A test of `x` against `y` given the columns `given`. GCIT generates `x`."""

    x: Column
    y: Column
    given: Given
    indices: Query
    """The columns' indices in their table. Only causal-learn's tests may read them."""
    layout: RowLayout | None = None
    """The dependence structure of the rows, or None if they are independent."""
    n_aggregated: int | None = None
    """The number of table rows before aggregation, if there is one row per group."""

    @classmethod
    def from_query(
        cls, table: Table, query: Query, cache: Cache, *, ordered: bool = False
    ) -> "ResolvedQuery":
        """Select the complete rows; unless `ordered`, order `x` and `y` by their content."""
        indices = (*query[:2], *query[2])
        columns = [table.columns[index] for index in indices]
        layout = table.structure.get_layout(indices)
        if layout and (rows := _find_complete_rows(columns)) is not None:
            key = layout.digest, _compute_mask_key(rows)
            layout = cache.get_or_compute(key, partial(layout.take, rows))
        columns = select_complete_rows(columns, cache)
        n_aggregated = None
        if layout and _is_group_level(columns, layout, bool(table.lags)):
            columns = _transform_columns(columns, layout.aggregate_by_group, layout.digest, cache)
            n_aggregated, layout = len(layout.group), None
        x, y, *given = columns
        if len(x) < MIN_ROWS:
            return cls(x, y, (), query)
        if not ordered and y.sort_key < x.sort_key:
            x, y = y, x
        return cls(x, y, sort_conditioning_set(given), query, layout, n_aggregated)

    @property
    def n_rows(self) -> int:
        """The number of table rows used."""
        return self.n_aggregated or len(self.x)

    @property
    def obstacle(self) -> UntestableReason:
        """The reason, known before any fit, why the query cannot be tested."""
        if len(self.x) < MIN_ROWS:
            return UntestableReason.FEW_ROWS
        is_constant = self.x.is_constant or self.y.is_constant
        return UntestableReason.CONSTANT if is_constant else UntestableReason.NONE


def sort_conditioning_set(given: Sequence[Column]) -> Given:
    return tuple(sorted((c for c in given if not c.is_constant), key=lambda c: c.sort_key))


def select_complete_rows(columns: list[Column], cache: Cache) -> list[Column]:
    """Restrict the columns to the rows in which none is missing, however few."""
    rows = _find_complete_rows(columns)
    if rows is None:
        return columns
    return _transform_columns(columns, lambda c: c.take(rows), _compute_mask_key(rows), cache)


def _transform_columns(
    columns: list[Column], transform: Callable[[Column], Column], key: bytes, cache: Cache
) -> list[Column]:
    return [
        cache.get_or_compute((c.digest, c.name, c.levels, key), partial(transform, c))
        for c in columns
    ]


def _is_group_level(columns: Sequence[Column], layout: RowLayout, has_lags: bool) -> bool:
    """Return whether to aggregate the query to one row per group.

    That applies if all columns are constant within groups, or if X or Y is and such a conditioning
    column nearly identifies the group: row by row, it would appear to determine X or Y.
    """
    if len(layout.sizes) < MIN_ROWS:
        return False
    invariant = [column for column in columns if layout.is_constant_within_groups(column)]
    if len(invariant) == len(columns):
        return True
    has_means = not has_lags and all(c.levels is None or c in invariant for c in columns)
    is_identifying = any(
        c in columns[2:] and 2 * c.n_distinct > len(layout.sizes) for c in invariant
    )
    return has_means and is_identifying and invariant[0] in columns[:2]


def _find_complete_rows(columns: Sequence[Column]) -> Array | None:
    """Return the mask of rows without a missing value, or None if all are complete."""
    masks = [column.present for column in columns if not column.is_complete]
    return np.all(masks, axis=0) if masks else None


def _compute_mask_key(rows: Array) -> bytes:
    return compute_digest(np.packbits(rows))


def compute_set_key(given: Given) -> bytes:
    return b"".join([column.digest for column in given])
