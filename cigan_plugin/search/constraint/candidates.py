"""The conditioning sets that could separate a pair, and the orders in which to try them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import combinations, groupby, repeat
from math import comb

from cigan_plugin._types import Query
from cigan_plugin.search.steps import Pair

PoolGetter = Callable[[Pair], list[frozenset[int]]]


@dataclass(frozen=True)
class ConditioningSets:
    """Every set of `size` variables within one of a pair's `pools` and no `exhausted` one."""

    size: int
    pools: PoolGetter
    exhausted: PoolGetter = lambda _: []

    def count_sets(self, pair: Pair) -> int:
        """Count the pair's sets without listing them."""
        exhausted = self.exhausted(pair)
        return self._count_subsets(self.pools(pair) + exhausted) - self._count_subsets(exhausted)

    def get_variables(self, pair: Pair) -> frozenset[int]:
        """Return the variables that the pair's sets are drawn from."""
        return frozenset.union(*self.pools(pair))

    def iter_sets(self, pair: Pair, ranking: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """Yield the pair's sets, those with the first variables of `ranking` first."""
        exhausted = self.exhausted(pair)
        by_pool = [
            combinations([i for i, z in enumerate(ranking) if z in pool], self.size)
            for pool in self.pools(pair)
        ]
        for ranks, _ in groupby(merge(*by_pool)):
            given = tuple(sorted([ranking[i] for i in ranks]))
            if not any(pool.issuperset(given) for pool in exhausted):
                yield given

    def iter_queries(self, pairs: Iterable[Pair]) -> Iterator[Query]:
        """Yield the queries of all pairs, grouped by conditioning set."""
        if self.size == 0:
            return ((x, y, ()) for x, y in pairs)
        streams = [
            zip(self.iter_sets(pair, sorted(self.get_variables(pair))), repeat(pair))
            for pair in pairs
        ]
        return ((x, y, given) for given, (x, y) in merge(*streams))

    def _count_subsets(self, pools: Sequence[frozenset[int]]) -> int:
        """Count the sets that lie within at least one pool, by inclusion-exclusion."""
        return sum(
            (1 if n_pools % 2 else -1) * comb(len(frozenset.intersection(*chosen)), self.size)
            for n_pools in range(1, len(pools) + 1)
            for chosen in combinations(pools, n_pools)
        )
