"""Edge marks under construction, shared by all searches.

Rules only propose marks. All proposals of a round are applied together, so the order of the rules
has no effect, and an edge with contradictory proposals is left unchanged.
"""

from collections.abc import Callable, Iterable
from itertools import starmap
from typing import NamedTuple

import networkx as nx
import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.graphs.graph import ARROW, TAIL
from cigan_plugin.search.evidence import EvidenceGraph
from cigan_plugin.search.reason import OrientationSource
from cigan_plugin.search.steps import Pair, sort_pair

ColliderDecisions = dict[tuple[int, int, int], bool]
"""Whether ``(x, middle, y)``, with ``x < y``, is a collider. Ambiguous triples are omitted."""
_Rule = Callable[["Orientation"], Iterable["Arrow"]]


class Arrow(NamedTuple):
    """An arrowhead at `target` and, if `directed`, a tail at `source`."""

    source: int
    target: int
    directed: bool = True


class Orientation:
    """The marks on a graph, starting from the knowledge and the colliders."""

    def __init__(self, graph: EvidenceGraph, is_collider: ColliderDecisions) -> None:
        self.graph, self.neighbors = graph, graph.neighbors
        # The neighbors whose edge has an arrowhead at a variable; parents also have a tail.
        self.arrowheads_from: list[set[int]] = [set() for _ in self.neighbors]
        self.parents: list[set[int]] = [set() for _ in self.neighbors]
        self.conflicts: set[Pair] = set()  # Contradictory proposals; they take no more marks.
        self.oriented_by: dict[Pair, OrientationSource] = {}  # The source of the first mark.
        # The loss of penalized log-likelihood, in nats, from reversing each edge.
        self.direction_margins: dict[Pair, float] = {}
        self.order: list[int] | None = None  # An estimate of the causal order.
        triples = [triple for triple, collider in is_collider.items() if not collider]
        self.non_colliders = [t for x, z, y in triples for t in ((x, z, y), (y, z, x))]
        rules, confounded = graph.constraints, graph.problem.hidden_causes
        # A path to an earlier tier closes a cycle with one of these arcs.
        self._tier_order = nx.DiGraph(rules.later.T)
        self._sources = {*np.flatnonzero(rules.exogenous).tolist(), *graph.problem.background}

        lagged = [(a, b) for a in graph.problem.background for b in self.neighbors[a]]
        self.apply_arrows((Arrow(a, b, not confounded) for a, b in lagged), "time")
        self.apply_arrows(starmap(Arrow, np.argwhere(rules.required).tolist()), "knowledge")
        # With hidden causes, "b does not cause a" does not make a the cause of b.
        excluded = [
            Arrow(a, b, not confounded or bool(rules.exogenous[a]))
            for b, a in np.argwhere(rules.impossible).tolist()
            if a in self.neighbors[b]
        ]
        self.apply_arrows(excluded, "knowledge")
        colliders = [
            Arrow(end, middle, not confounded)
            for (x, middle, y), collider in is_collider.items()
            if collider and middle not in self.parents[x] | self.parents[y]
            for end in (x, y)
        ]
        self.apply_arrows(colliders, "independence")

    def propagate_rules(
        self, rules: _Rule, oriented_by: OrientationSource = "independence"
    ) -> None:
        """Apply the rules in rounds until nothing changes."""
        while self.apply_arrows(rules(self), oriented_by, keep_non_colliders=True):
            pass

    def to_marks(self, undecided: int) -> Array:
        """Return the marks in causal-learn's layout, with `undecided` where no rule decided."""
        marks = np.zeros((len(self.neighbors),) * 2, dtype=int)
        for x, others in enumerate(self.neighbors):
            marks[x, list(others)] = undecided
        for x in range(len(marks)):
            marks[x, list(self.arrowheads_from[x])] = ARROW
            marks[list(self.parents[x]), x] = TAIL
        return marks

    def apply_arrows(
        self,
        proposals: Iterable[Arrow],
        oriented_by: OrientationSource,
        *,
        keep_non_colliders: bool = False,
    ) -> bool:
        """Apply the proposed marks that contradict nothing. Return whether any was new."""
        applicable = {arrow for arrow in proposals if self._is_applicable(arrow)}
        if not applicable:
            return False
        arrowheads = {(a, b) for a, b, _ in applicable}
        arcs = [(a, b) for a, b, directed in applicable if directed]
        contradictions = [(a, b) for a, b in arcs if (b, a) in arrowheads]
        if keep_non_colliders:
            for x, middle, y in self.non_colliders:
                is_new_head = (x, middle) in arrowheads and x not in self.arrowheads_from[middle]
                if is_new_head and ((y, middle) in arrowheads or y in self.arrowheads_from[middle]):
                    contradictions.append((x, middle))
        self.conflicts.update(sort_pair(a, b) for a, b in contradictions)
        cyclic = self._find_cyclic_arcs([a for a in arcs if sort_pair(*a) not in self.conflicts])
        self.conflicts.update(sort_pair(a, b) for a, b in cyclic)

        for a, b, directed in applicable:
            if sort_pair(a, b) not in self.conflicts:
                self.oriented_by.setdefault(sort_pair(a, b), oriented_by)
                self.arrowheads_from[b].add(a)
                if directed:
                    self.parents[b].add(a)
        return True

    def _is_applicable(self, arrow: Arrow) -> bool:
        """Return whether the arrow adds a mark and overwrites none."""
        a, b, directed = arrow
        if sort_pair(a, b) in self.conflicts or b in self.parents[a] or b in self._sources:
            return False
        if directed:
            return a not in self.parents[b] and b not in self.arrowheads_from[a]
        return a not in self.arrowheads_from[b]

    def _find_cyclic_arcs(self, arcs: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Return those of the new arcs that would lie on a directed cycle."""
        if not arcs:
            return []
        graph = nx.DiGraph([*self._tier_order.edges, *arcs])
        graph.add_edges_from((a, b) for b, parents in enumerate(self.parents) for a in parents)
        components = enumerate(nx.strongly_connected_components(graph))
        component = {node: index for index, nodes in components for node in nodes}
        return [(a, b) for a, b in arcs if component[a] == component[b]]
