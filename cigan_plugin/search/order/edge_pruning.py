"""Independence tests of the edges that the score proposes, and of those that it nearly did."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from cigan_plugin._types import Query
from cigan_plugin.citests import QueryResult
from cigan_plugin.scores.base import iter_members, to_mask
from cigan_plugin.scores.likelihood import FullScore, subsample_columns
from cigan_plugin.search.evidence import EvidenceGraph, QueryEvidence, ScoreEvidence
from cigan_plugin.search.order.ordering import Ordering
from cigan_plugin.search.steps import Steps, sort_pair

# Bounds on the tests: parents left out in turn, close relatives in a set, and absent edges, for
# which 45 is every pair of ten variables.
_MAX_OMITTED_PARENTS, _MAX_RELATIVES, _MIN_RETESTED_PAIRS = 3, 8, 45


class EdgePruner:
    """Brings `ordering` and `graph` to the edges that pass, with evidence for every pair."""

    def __init__(self, graph: EvidenceGraph, ordering: Ordering[FullScore]) -> None:
        self.graph, self.ordering, self.score = graph, ordering, ordering.score
        self.settings, self._results = self.score.settings, dict[Query, QueryResult]()

    def run(self) -> Steps[None]:
        yield from self._remove_independent()
        if (yield from self._add_missed()):
            yield from self._remove_independent()
        graph, ordering = self.graph, self.ordering
        for a, b in ordering.edges:
            pair, parents = sort_pair(a, b), ordering.parents[b]
            # Tests given other sets are reported only if they separate.
            if self._record(self._make_query(a, b, parents)).pvalue > graph.alpha:
                graph.separated.add(pair)  # A required edge.
            graph.edge_margins[pair] = self.score(b, parents) - self.score(b, parents ^ 1 << a)
        yield from self._remove_separated(
            [*self._iter_close_relatives(), *self._iter_imputed_children()]
        )
        for pair in set(graph.edges) - {sort_pair(*edge) for edge in ordering.edges}:
            graph.remove_edge(*pair)
        self._record_score_evidence()

    def _make_query(self, a: int, b: int, mask: int) -> Query:
        given, max_depth = list(iter_members(mask & ~(1 << a | 1 << b))), self.graph.max_depth
        if len(given) > max_depth:
            given = self.score.additive.rank_common_relatives(a, b, given)[:max_depth]
        return (*sort_pair(a, b), tuple(sorted(given)))

    def _run_tests(self, queries: Iterable[Query], stage: str) -> Steps[None]:
        new = set(queries) - self._results.keys()
        self._results |= yield from self.graph.request_results(new, stage)

    def _record(self, query: Query) -> QueryResult:
        self.graph.evidence[query[:2]] = evidence = QueryEvidence(self._results[query], query[2])
        self.graph.record_untestable(query[:2], evidence)
        return evidence.result

    def _list_alternatives(self, a: int, b: int) -> list[Query]:
        """Return queries given other sets, under which the additive score does not need the edge.

        They hold the parents of both ends, or omit a parent that may be a common effect.
        """
        parents, score = self.ordering.parents[b], self.score.additive

        def compute_gain(mask: int) -> float:
            return score(b, mask) - score(b, mask ^ 1 << a)

        gains = {
            parents ^ 1 << z: compute_gain(parents ^ 1 << z) for z in iter_members(parents ^ 1 << a)
        }
        masks = [mask for mask in gains if gains[mask] < min(compute_gain(parents), 0)]
        masks = sorted(masks, key=gains.__getitem__)[:_MAX_OMITTED_PARENTS]
        both = parents | self.ordering.parents[a]
        if both != parents and compute_gain(both) < score.design.penalty.edge:
            masks.append(both)
        return [self._make_query(a, b, mask) for mask in masks]

    def _remove_independent(self) -> Steps[None]:
        """Remove each child's weakest rejected edge, as that may mask another, and repeat."""
        graph, ordering, results = self.graph, self.ordering, self._results
        while True:
            own = {(a, b): self._make_query(a, b, ordering.parents[b]) for a, b in ordering.edges}
            optional = [edge for edge in own if not graph.required[edge]]
            alternatives = {edge: self._list_alternatives(*edge) for edge in optional}
            yield from self._run_tests(set(own.values()).union(*alternatives.values()), "edges")
            rejected = [edge for edge in optional if results[own[edge]].pvalue > graph.alpha]
            rejected.sort(
                key=lambda e: round(self.score(e[1], ordering.parents[e[1]] ^ 1 << e[0]), 1)
            )
            for b, a in {b: a for a, b in rejected}.items():
                self._record(own[a, b])
                ordering.forbid_edge(a, b)
            threshold, is_changed = max(self.settings.clear_pvalue, graph.alpha), bool(rejected)
            for (a, b), queries in () if rejected else alternatives.items():
                query = max(queries, key=lambda query: results[query].pvalue, default=None)
                if query and results[query].pvalue > threshold and self._remove_if_redundant(a, b):
                    self._record(query)
                    is_changed = True
            if not is_changed:
                return

    def _remove_if_redundant(self, a: int, b: int) -> bool:
        """Remove the edge if a nearby order does without it, as paths can cancel given some set."""
        ordering, other = self.ordering, self.ordering.copy()
        other.forbid_edge(a, b)
        other.set_budget(self.settings.local_budget)
        other.move_variables([a, b])
        if (
            len(other.edges) >= len(ordering.edges)
            or ordering.compute_score_difference(other) >= self.score.design.penalty.edge
        ):
            return False
        ordering.forbid_edge(a, b)
        ordering.order, ordering.parents = other.order, other.parents
        return True

    def _iter_close_relatives(self) -> Iterator[tuple[int, int, int]]:
        """Yield each weak edge within a group of strongly correlated variables, and that group.

        If their common cause is measured with error, its effects stay dependent given it. The rest
        of the group measures that cause better, and then separates them.
        """
        design, order, settings = self.score.design, self.ordering.order, self.settings
        correlations = design.gram[np.ix_(design.starts[order], design.starts[order])]
        is_close = np.abs(correlations) > settings.relative_correlation
        relatives = {x: to_mask(compress(order, is_close[i])) for i, x in enumerate(order)}
        for a, b in self.ordering.edges:
            common = list(iter_members(relatives[a] & relatives[b] & ~(1 << a | 1 << b)))
            gain = self.graph.edge_margins[sort_pair(a, b)] / design.n_rows
            if relatives[a] >> b & 1 and len(common) > 1 and gain < settings.max_relative_gain:
                closest = self.score.additive.rank_common_relatives(a, b, common)
                yield a, b, to_mask(closest[:_MAX_RELATIVES])

    def _iter_imputed_children(self) -> Iterator[tuple[int, int, int]]:
        """Yield each edge with an imputed common child, which may really be its mediator."""
        for child in self.ordering.order:
            parents = self.ordering.parents[child]
            if not self.graph.problem.columns[child].is_complete:
                edges = self.ordering.edges
                yield from ((a, b, 1 << child) for a, b in edges if parents >> a & parents >> b & 1)

    def _remove_separated(self, additions: Iterable[tuple[int, int, int]]) -> Steps[None]:
        """Remove each edge that tests as independent when a mask joins its child's parents."""
        graph, ordering = self.graph, self.ordering
        queries = [
            self._make_query(a, b, mask | ordering.parents[b])
            for a, b, mask in additions
            if not graph.required[a, b]
        ]
        yield from self._run_tests(queries, "larger sets")
        for query in queries:
            if self._results[query].pvalue > graph.alpha and not self._results[query].obstacle:
                self._record(query)
                ordering.forbid_edge(*query[:2])
                graph.edge_margins.pop(query[:2], None)

    def _add_missed(self) -> Steps[bool]:
        """Test the likeliest absent edges, as tests see shapes and rows that the score does not."""
        graph, ordering, design = self.graph, self.ordering, self.score.design
        is_sample = design.n_rows < graph.problem.table.n_rows
        candidates = sorted(
            (round(float(np.log(pvalue + 1e-300)), 2), a, b)
            for a, b, pvalue in self._iter_score_pvalues()
            if ordering.constraints.allowed[b] >> a & 1
            and (is_sample or pvalue < self.settings.retest_pvalue)
        )[: max(len(ordering.order) // 2, _MIN_RETESTED_PAIRS)]
        # Without an edge, the order does not say which end's parents matter.
        masks = {(a, b): ordering.parents[a] | ordering.parents[b] for _, a, b in candidates}
        queries = {pair: self._make_query(*pair, mask) for pair, mask in masks.items()}
        yield from self._run_tests(queries.values(), "missed edges")
        n_edges = len(ordering.edges)
        for (a, b), query in queries.items():
            result = self._results[query]
            # A set that max_depth has truncated explains too little.
            is_complete = len(query[2]) == masks[a, b].bit_count() and not result.obstacle
            has_room = ordering.parents[b].bit_count() < self.score.max_parents
            if (
                is_complete
                and has_room
                and result.pvalue < self.settings.adding_alpha_fraction * design.penalty.alpha
            ):
                ordering.parents[b] |= 1 << a
            else:
                graph.evidence[query[:2]] = QueryEvidence(result, query[2])
        return len(ordering.edges) > n_edges

    def _record_score_evidence(self) -> None:
        graph, n_rows = self.graph, self.score.n_rows
        columns = subsample_columns(graph.problem.columns, self.settings.max_rows)
        present = {x: column.present for x, column in enumerate(columns) if not column.is_complete}
        for a, b, pvalue in self._iter_score_pvalues():
            pair, given = sort_pair(a, b), tuple(iter_members(self.ordering.parents[b]))
            if pair in graph.untested and pair not in graph.evidence:
                continue
            masks = [present[x] for x in (*pair, *given) if x in present] if present else []
            n_complete = int(np.count_nonzero(np.all(masks, axis=0))) if masks else n_rows
            graph.score_evidence[pair] = ScoreEvidence(pvalue, given, n_complete)
            if not (graph.banned[pair] and pvalue <= graph.alpha):
                graph.separated.add(pair)

    def _iter_score_pvalues(self) -> Iterator[tuple[int, int, float]]:
        """Yield a score test of each pair without an edge, given the later one's parents."""
        ordering = self.ordering
        for index, b in enumerate(ordering.order):
            pvalues = self.score.additive.compute_pvalues(b, ordering.parents[b]).tolist()
            for a in ordering.order[:index]:
                if not ordering.parents[b] >> a & 1:
                    yield a, b, pvalues[a]
