"""Predicting causal-learn's next queries, so that their generators can train in batches.

A wrong prediction costs time and changes no result.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from cigan_plugin._types import Query

# The usual range of alpha. The estimate starts at the lower bound.
_MIN_ALPHA, _MAX_ALPHA = 0.01, 0.2


class QueryPrefetcher(threading.local):
    """Tracks each thread's PC or FCI search from its queries, without access to its alpha."""

    def __init__(self) -> None:
        self._max_pvalues: dict[int, dict[int, dict[int, float]]] = defaultdict(dict)
        self._alpha = _MIN_ALPHA
        self._depth = 0
        self._pair: set[int] = set()
        self._conditioned_on: set[int] = set()

    def record(self, query: Query, pvalue: float) -> None:
        x, y, given = query
        by_depth = self._max_pvalues[x].setdefault(y, {})
        self._max_pvalues[y][x] = by_depth
        by_depth[len(given)] = max(by_depth.get(len(given), 0.0), pvalue)
        self._depth = max(self._depth, len(given))
        if self._pair != {x, y}:
            self._pair, self._conditioned_on = {x, y}, set()
        self._conditioned_on.update(given)

    def predict(self, query: Query) -> Iterator[Query]:
        """Yield the queries likely to follow `query`, earliest first."""
        x, y, given = query
        depth = len(given)
        if not given:
            return
        earlier = self._get_max_pvalue(x, y, depth)
        # The search kept this pair, so alpha is at least its largest p-value.
        if depth >= self._depth and earlier <= _MAX_ALPHA:
            self._alpha = max(self._alpha, earlier)
        neighbors = self._get_neighbors(x, depth)
        if depth >= self._depth and {y, *given} <= set(neighbors):
            for first in sorted(node for node in self._max_pvalues if node >= x):
                adjacent = self._get_neighbors(first, depth)
                for second in (node for node in adjacent if (first, node) >= (x, y)):
                    yield from _iter_subset_queries(first, second, set(adjacent), depth)
        elif self._pair == {x, y}:
            # Collider rules and FCI's later phases enumerate the subsets of one pool of columns.
            pool = self._conditioned_on | set(given)
            yield from _iter_subset_queries(x, y, pool, depth)
            yield from _iter_subset_queries(x, y, pool, depth + 1)

    def _get_max_pvalue(self, x: int, y: int, depth: int) -> float:
        earlier = [p for size, p in self._max_pvalues[x].get(y, {}).items() if size < depth]
        return max(earlier, default=1.0)

    def _get_neighbors(self, x: int, depth: int) -> list[int]:
        tested = sorted(self._max_pvalues[x])
        return [y for y in tested if self._get_max_pvalue(x, y, depth) <= self._alpha]


def _iter_subset_queries(x: int, y: int, pool: set[int], size: int) -> Iterator[Query]:
    return ((x, y, given) for given in combinations(sorted(pool - {x, y}), size))
