"""Fallbacks for queries whose test had no power.

Such a test is no evidence against an edge, so a similar, testable query replaces it. That also
serves causal-learn, which sees only the p-value.
"""

import math
from collections.abc import Generator
from typing import cast

import numpy as np
from scipy.special import ndtri

from cigan_plugin._coroutines import run_in_lockstep
from cigan_plugin._threads import single_blas_thread
from cigan_plugin._types import Query
from cigan_plugin.citests.calibrated.base import CalibratedProcedure
from cigan_plugin.citests.procedure import IndependenceTest
from cigan_plugin.citests.query import QueryResult, ResolvedQuery, UntestableReason
from cigan_plugin.citests.scheduler import Requests, run_queries_without_fallback

_Fallback = Generator[Query, QueryResult, QueryResult]

# A conditioning set that keeps this fraction of a pair's rows costs little power.
_SUFFICIENT_ROW_FRACTION = 0.8
# The z-value that a test at alpha = 0.05 detects with power 0.95: 1.96 + 1.64.
_DETECTABLE_Z = 3.6
_ALPHA = 0.05


def run_queries(requests: Requests, *, n_jobs: int | None = 1) -> list[list[QueryResult]]:
    """Run the queries of several tests, replacing each untestable one by its fallback."""
    results = run_queries_without_fallback(requests, n_jobs=n_jobs)
    indices, fallbacks = [], []
    for i, (test, queries) in enumerate(requests):
        min_rows = _SUFFICIENT_ROW_FRACTION * test.table.n_rows
        for j, (query, result) in enumerate(zip(queries, results[i], strict=True)):
            is_untested = result.obstacle or result.n_rows < min_rows
            if query[2] and is_untested and result.obstacle != UntestableReason.WIDE_SET:
                is_determined = result.obstacle == UntestableReason.DETERMINED
                fall_back = _simplify_conditioning_set if is_determined else _drop_sparsest_column
                indices.append((i, j))
                fallbacks.append(fall_back(test, query, result))

    def run_round(queries: dict[int, Query]) -> list[QueryResult]:
        batch = [(requests[indices[k][0]][0], [query]) for k, query in queries.items()]
        return [result for (result,) in run_queries(batch, n_jobs=n_jobs)]

    for (i, j), result in zip(indices, run_in_lockstep(fallbacks, run_round), strict=True):
        results[i][j] = result
    return results


def _simplify_conditioning_set(
    test: IndependenceTest, query: Query, result: QueryResult
) -> _Fallback:
    # Imported lazily: it compiles code that only tables with derived columns need.
    from cigan_plugin.citests.determined_variables import find_simpler_set

    x, y, given = query
    resolved = ResolvedQuery.from_query(test.table, query, test.cache)
    with single_blas_thread:
        kept = find_simpler_set(cast(CalibratedProcedure, test.procedure), resolved, test.cache)
    if kept is None:
        return result
    names = [column.name for column in kept]
    fallback = yield x, y, tuple([z for z in given if test.table.names[z] in names])
    return fallback._replace(obstacle=UntestableReason.DETERMINED)


def _drop_sparsest_column(test: IndependenceTest, query: Query, result: QueryResult) -> _Fallback:
    """Drop the conditioning column with most missing values, unless it explains the pair."""
    (x, y, given), columns = query, test.table.columns
    complete = columns[x].present & columns[y].present
    n_complete = np.count_nonzero(complete)
    has_enough_rows = not result.obstacle and result.n_rows > _SUFFICIENT_ROW_FRACTION * n_complete
    if result.n_rows == n_complete or has_enough_rows:
        return result
    sparsest = min(
        given, key=lambda z: (np.count_nonzero(complete & columns[z].present), columns[z].sort_key)
    )
    remaining = tuple([z for z in given if z != sparsest])
    fallback = yield x, y, remaining
    if not result.obstacle:
        row_fraction = result.n_rows / max(fallback.n_rows, 1)
        expected_z = -ndtri(fallback.pvalue / 2) * math.sqrt(row_fraction)
        if fallback.pvalue >= min(result.pvalue, _ALPHA) or expected_z >= _DETECTABLE_Z:
            return result
        if result.pvalue <= _ALPHA / 100:
            return result
        # A column can separate X and Y only if it depends on each given the other.
        link_queries = [(sparsest, x, (*remaining, y)), (sparsest, y, (*remaining, x))]
        (links,) = run_queries_without_fallback([(test, link_queries)])
        if all(link.pvalue <= _ALPHA for link in links):
            return result
    return fallback._replace(obstacle=result.obstacle or UntestableReason.FEW_ROWS)
