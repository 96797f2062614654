"""The adjacency search of PC-stable."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from cigan_plugin._options import format_option
from cigan_plugin._types import Query
from cigan_plugin.citests import QueryResult
from cigan_plugin.search.constraint.candidates import ConditioningSets, PoolGetter
from cigan_plugin.search.evidence import EvidenceGraph
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.steps import Pair, Steps, split_queries

_Results = dict[Query, QueryResult]

MAX_TESTS_PER_DEPTH = 20_000_000

# Trying each pair's top-ranked sets first scatters the queries over many sets, so that stops once
# a round separates less than this fraction of its pairs.
_MIN_SEPARATED_FRACTION = 0.1
# An edge of a hub that no smaller set has removed is assumed to remain.
_HUB_CHECK_DEPTH = 3


class Skeleton(EvidenceGraph):
    """The undirected graph under search.

    Each depth has a fixed order of queries, and a pair's results after its first separating
    set are ignored. So the batch size affects only the run time, never the result.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        later = problem.constraints.later
        self.later_than = [frozenset(np.flatnonzero(c).tolist()) for c in later.T]
        self._marginal_pvalues = [[1.0] * len(later) for _ in later]

    def snapshot_neighbor_pools(self) -> PoolGetter:
        """Return a function that gives the current relevant neighbors of a pair's ends."""
        snapshot = [frozenset(others) for others in self.neighbors]

        def get_pools(pair: Pair) -> list[frozenset[int]]:
            irrelevant = self.get_irrelevant_variables(pair)
            return [snapshot[end] - irrelevant for end in pair]

        return get_pools

    def get_irrelevant_variables(self, pair: Pair) -> frozenset[int]:
        """Return the variables that no separating set needs, such as those later than both ends."""
        return self.constant.union(pair, self.later_than[pair[0]] & self.later_than[pair[1]])

    def filter_undecided(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Return the pairs that can be tested and that no test has separated."""
        testable = (pair for pair in pairs if pair in self.evidence or pair not in self.untested)
        return [p for p in testable if p not in self.separated and self.constant.isdisjoint(p)]

    def search(self) -> Steps[None]:
        """Remove each edge whose ends are independent given some neighbors of one of them."""
        yield from self._search_by_depth(self.edges, "depth")
        # Orientation needs a banned pair's separating set only if the two share a neighbor.
        ends = {(x, y) for x, _, y in self.iter_unshielded_triples() if self.banned[x, y]}
        yield from self._search_by_depth(sorted(ends), "banned pairs, depth")

    def search_separating_sets(
        self, pairs: Iterable[Pair], candidates: ConditioningSets, stage: str
    ) -> Steps[bool]:
        """Test each pair until a set separates it. Return whether any pair had a set to try."""
        set_counts = ((pair, candidates.count_sets(pair)) for pair in self.filter_undecided(pairs))
        if not (remaining := {pair: count for pair, count in set_counts if count}):
            return False
        check_test_count(sum(remaining.values()), candidates.size)
        stage = f"{stage} {candidates.size}"

        def iter_unrequested() -> Iterator[Query]:
            return (q for q in candidates.iter_queries(list(remaining)) if q not in requested)

        ranked_sets = {}
        for pair in remaining if candidates.size else ():
            ranking = self.rank_candidates(pair, candidates.get_variables(pair))
            ranked_sets[pair] = candidates.iter_sets(pair, ranking)
        requested: set[Query] = set()
        prefetched: _Results = {}
        per_pair = 1
        while ranked_sets and remaining:
            n_remaining = sum(remaining.values())
            if not prefetched and n_remaining <= self.problem.max_speculative_tests:
                # One batch costs less than several rounds, which then read its results.
                queries = list(iter_unrequested())
                results = yield self.make_batch(queries, stage, n_remaining)
                prefetched = dict(zip(queries, results, strict=True))
            queries = [(*p, given) for p in remaining for given in islice(ranked_sets[p], per_pair)]
            queries.sort(key=lambda query: query[2])
            requested.update(queries)
            n_pairs, n_separated = len(remaining), len(self.separated)
            yield from self._test_pairs(queries, remaining, stage, prefetched)
            if len(self.separated) - n_separated < _MIN_SEPARATED_FRACTION * n_pairs:
                break
            per_pair *= 2
        yield from self._test_pairs(iter_unrequested(), remaining, stage, prefetched)
        return True

    def rank_candidates(self, pair: Pair, pool: Iterable[int]) -> list[int]:
        """Sort variables by how likely they are to separate the pair.

        First come those of its best set so far, then those most dependent on both its ends.
        """
        with_x, with_y = self._marginal_pvalues[pair[0]], self._marginal_pvalues[pair[1]]
        best = self.evidence[pair].given
        return sorted(pool, key=lambda z: (z not in best, max(with_x[z], with_y[z]), z))

    def _search_by_depth(self, pairs: list[Pair], stage: str) -> Steps[None]:
        for size in range(self.max_depth + 1):
            get_pools = self.snapshot_neighbor_pools()
            if size >= _HUB_CHECK_DEPTH:
                self._check_hub_test_count(pairs, size, get_pools)
            candidates = ConditioningSets(size, get_pools)
            if not (yield from self.search_separating_sets(pairs, candidates, stage)):
                return

    def _check_hub_test_count(self, pairs: list[Pair], size: int, get_pools: PoolGetter) -> None:
        """Check the test limit now for the depths that a hub's edges will reach later."""
        hub = max(range(len(self.neighbors)), key=lambda x: len(self.neighbors[x]))
        hub_neighbors = self.neighbors[hub]
        n_between = sum(len(self.neighbors[x] & hub_neighbors) for x in hub_neighbors)
        # If its neighbors are still densely connected, a larger set may yet separate them all.
        if n_between < len(hub_neighbors) ** 2 / 4:
            hub_pairs = [pair for pair in self.filter_undecided(pairs) if hub in pair]
            for depth in range(size, min(self.max_depth, len(hub_neighbors)) + 1):
                n_tests = sum(map(ConditioningSets(depth, get_pools).count_sets, hub_pairs))
                check_test_count(n_tests, depth, suggested_depth=size - 1)

    def _test_pairs(
        self, queries: Iterable[Query], remaining: dict[Pair, int], stage: str, prefetched: _Results
    ) -> Steps[None]:
        """Run the queries of the pairs in `remaining`, which counts each pair's untested sets."""
        n_remaining = sum(remaining.values())
        needed = (query for query in queries if query[:2] in remaining)
        for batch in split_queries(needed, self.problem.batch_size):
            if prefetched:
                results = [prefetched[query] for query in batch]
            else:
                results = yield self.make_batch(batch, stage, n_remaining)
            for (x, y, given), result in zip(batch, results, strict=True):
                if (pair := (x, y)) not in remaining:
                    continue
                self.record_test(pair, given, result)
                n_resolved = remaining[pair] if result.pvalue > self.alpha else 1
                n_remaining -= n_resolved
                remaining[pair] -= n_resolved
                if not remaining[pair]:
                    del remaining[pair]
            if not remaining:
                return

    def record_test(self, pair: Pair, given: tuple[int, ...], result: QueryResult) -> None:
        super().record_test(pair, given, result)
        if not given:
            x, y = pair
            self._marginal_pvalues[x][y] = self._marginal_pvalues[y][x] = result.pvalue


def check_test_count(n_tests: int, depth: int, suggested_depth: int | None = None) -> None:
    """Raise ValueError if `n_tests` exceeds the limit for one depth."""
    if n_tests > MAX_TESTS_PER_DEPTH:
        option = format_option("max_depth", suggested_depth or depth - 1)
        remedy = f"Pass {option} or less, or use" if depth else "Use"
        algorithms = (format_option("algorithm", name) for name in ("order", "order-fci"))
        raise ValueError(
            f"Conditioning sets of size {depth} could need {n_tests:,} tests, more than the "
            f"limit of {MAX_TESTS_PER_DEPTH:,} for one depth. {remedy} "
            f"{' or '.join(algorithms)}, whose cost does not grow with the depth."
        )
