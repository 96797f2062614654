"""An undirected graph with the evidence for each pair, shared by all searches."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cigan_plugin._types import Query
from cigan_plugin.citests import QueryResult
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.steps import Pair, QueryBatch, Steps, sort_pair, split_queries


class QueryEvidence(NamedTuple):
    """One independence test of a pair."""

    result: QueryResult
    given: tuple[int, ...]


class ScoreEvidence(NamedTuple):
    """The order search's own likelihood-ratio test of a pair."""

    pvalue: float
    given: tuple[int, ...]
    n_rows: int


class EvidenceGraph:
    """An undirected graph that starts with every edge that the knowledge allows."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.constraints = problem, problem.constraints
        self.alpha, self.max_depth = problem.alpha, problem.max_depth
        self.constant = problem.constant
        rules, variables = problem.constraints, np.arange(len(problem.column_indices))
        # Two exogenous variables can be associated, though neither causes the other.
        is_causal = ~np.outer(rules.exogenous, rules.exogenous)
        if problem.hidden_causes:
            # A hidden cause can explain any other edge, unless one of its ends is exogenous.
            is_causal &= rules.exogenous | rules.exogenous[:, None]
        excluded = rules.forbidden | (rules.impossible & is_causal)
        is_background = np.isin(variables, list(problem.background))
        # Pairs that have no edge, whatever the test results.
        self.banned = (excluded & excluded.T) | np.outer(is_background, is_background)
        self.required = rules.required | rules.required.T
        self.evidence: dict[Pair, QueryEvidence] = {}  # The test with the largest p-value.
        self.score_evidence: dict[Pair, ScoreEvidence] = {}  # Reported if not in `evidence`.
        self.separated: set[Pair] = set()  # Independent given `get_conditioning_set`.
        self.untested: dict[Pair, QueryEvidence] = {}  # The first untestable query.
        # The loss of penalized log-likelihood, in nats, from removing each edge.
        self.edge_margins: dict[Pair, float] = {}
        self.edge_alpha: float | None = None  # The order search's per-pair significance level.
        self.n_tests = 0

        varies = ~np.isin(variables, list(self.constant))
        adjacent = (np.outer(varies, varies) & ~self.banned) | self.required
        np.fill_diagonal(adjacent, False)
        self.neighbors = [set(np.flatnonzero(row).tolist()) for row in adjacent]
        self._n_edges = int(adjacent.sum()) // 2

    @property
    def edges(self) -> list[Pair]:
        return [(x, y) for x, others in enumerate(self.neighbors) for y in sorted(others) if x < y]

    def get_conditioning_set(self, pair: Pair) -> tuple[int, ...]:
        """Return the set of the pair's test or, without one, of the score's."""
        return (self.evidence.get(pair) or self.score_evidence[pair]).given

    def is_marginally_independent(self, x: int, y: int) -> bool:
        return sort_pair(x, y) in self.separated and not self.get_conditioning_set(sort_pair(x, y))

    def iter_unshielded_triples(self) -> Iterator[tuple[int, int, int]]:
        """Yield each ``(x, middle, y)`` whose ends, ``x < y``, are not adjacent."""
        background = self.problem.background
        for middle, others in enumerate(self.neighbors):
            for x, y in combinations(sorted(others), 2):
                if y not in self.neighbors[x] and not (x in background and y in background):
                    yield x, middle, y

    def remove_edge(self, x: int, y: int) -> None:
        """Remove an edge, unless the knowledge requires it."""
        if y in self.neighbors[x] and not self.required[x, y]:
            self.neighbors[x].remove(y)
            self.neighbors[y].remove(x)
            self._n_edges -= 1

    def record_test(self, pair: Pair, given: tuple[int, ...], result: QueryResult) -> None:
        """Keep the pair's largest p-value, and remove the edge if that exceeds `alpha`."""
        self.n_tests += 1
        if result.obstacle:
            self.record_untestable(pair, QueryEvidence(result, given))
            if not given:
                # No evidence supports this edge, and its absence implies no collider.
                self.remove_edge(*pair)
                return
        if pair not in self.evidence or result.pvalue > self.evidence[pair].result.pvalue:
            self.evidence[pair] = QueryEvidence(result, given)
        if result.pvalue > self.alpha:
            self.separated.add(pair)
            self.remove_edge(*pair)

    def record_untestable(self, pair: Pair, test: QueryEvidence) -> None:
        if test.result.obstacle and (pair not in self.untested or test.result.pvalue > self.alpha):
            self.untested[pair] = test

    def make_batch(self, queries: list[Query], stage: str, max_remaining_tests: int) -> QueryBatch:
        """Translate queries from variable indices to the table's column indices."""
        column = self.problem.column_indices
        queries = [(column[x], column[y], tuple([column[z] for z in s])) for x, y, s in queries]
        return QueryBatch(queries, stage, max_remaining_tests, self._n_edges)

    def request_results(
        self, queries: Iterable[Query], stage: str
    ) -> Steps[dict[Query, QueryResult]]:
        """Run queries without recording them, so that they remove no edge."""
        by_set = sorted(set(queries), key=lambda query: query[::-1])
        results: dict[Query, QueryResult] = {}
        for batch in split_queries(by_set, self.problem.batch_size):
            batch_results = yield self.make_batch(batch, stage, len(by_set) - len(results))
            results.update(zip(batch, batch_results, strict=True))
        self.n_tests += len(results)
        return results
