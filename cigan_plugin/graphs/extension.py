"""Consistent extension of a partially directed graph to a DAG."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations

import networkx as nx
import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.graphs.graph import ARROW, CIRCLE, TAIL, Graph, get_arrows

Pair = tuple[int, int]


def find_blocking_edges(marks: Array) -> list[Pair]:
    """Return the edges ``(i, j)``, ``i < j``, that keep a graph from extending to a DAG.

    An extension keeps the arrows and orients the other edges without a cycle or a new collider.
    The result has the undirected edges of each minimal subgraph without an extension, or the
    arrows of a directed cycle. It is empty if, and only if, an extension exists.

    Examples
    --------
    >>> find_blocking_edges(-nx.to_numpy_array(nx.cycle_graph(4)))
    [(0, 1), (0, 3), (1, 2), (2, 3)]
    """
    pdag = _PartialDag(marks)
    blocking: list[Pair] = []
    irreducible = set(range(len(marks)))
    while irreducible := pdag.remove_sinks(irreducible):
        minimal = irreducible
        for node in sorted(irreducible):
            if node in minimal:
                minimal = pdag.remove_sinks(minimal - {node}) or minimal
        pairs = list(combinations(sorted(minimal), 2))
        edges = [(a, b) for a, b in pairs if b in pdag.undirected[a]]
        edges = edges or [(a, b) for a, b in pairs if b in pdag.parents[a] | pdag.children[a]]
        pdag.ignore_edges(edges)
        blocking += edges
    return sorted(blocking)


def extend_to_dag(graph: Graph, order: Sequence[Hashable] | None = None) -> Array:
    """Return the marks with every edge made ``-->`` or ``<->``, and no directed cycle.

    Undirected edges follow `order` where the arrows allow it. Without an order they add as few
    colliders as possible, which for a PAG is Zhang's (2008) construction of a member.
    """
    marks = graph.marks.copy()
    arrows = build_acyclic_digraph(graph)
    # Rank by `order` and then by name, so that the column order breaks no tie.
    index = {name: i for i, name in enumerate(order or ())}
    keys = [(index.get(name, len(index)), str(name), repr(name)) for name in graph.names]
    rank = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
    # A partially oriented edge becomes an arrow or, where that would close a cycle, a hidden cause.
    for start, end in (TAIL, CIRCLE), (CIRCLE, ARROW):
        pairs = np.argwhere((marks == start) & (end == marks.T)).tolist()
        for a, b in sorted(pairs, key=lambda pair: rank[pair].tolist()):
            if nx.has_path(arrows, b, a):
                marks[a, b] = marks[b, a] = ARROW
            else:
                marks[a, b], marks[b, a] = TAIL, ARROW
                arrows.add_edge(a, b)
    if order:
        sequence = list(nx.lexicographical_topological_sort(arrows, key=rank.__getitem__))
    else:
        sequence = _PartialDag(marks).find_order(rank)
    rank = np.argsort(sequence)
    return np.where(get_undirected_edges(marks), np.where(rank[:, None] < rank, TAIL, ARROW), marks)


def get_undirected_edges(marks: Array) -> Array:
    """Return a mask that is true for ``---`` and ``o-o``."""
    return np.asarray((marks == marks.T) & np.isin(marks, (TAIL, CIRCLE)))


def build_acyclic_digraph(graph: Graph) -> nx.DiGraph:
    """Return the edges ``-->`` between variable indices; a cycle is a ValueError."""
    arrows = nx.DiGraph(get_arrows(graph.marks))
    if not nx.is_directed_acyclic_graph(arrows):
        cycle = [repr(graph.names[source]) for source, _ in nx.find_cycle(arrows)]
        raise ValueError(
            f"The graph has the cycle {' --> '.join([*cycle, cycle[0]])}, so it represents no "
            "DAG. Remove or reverse one of these arrows."
        )
    return arrows


class _PartialDag:
    """A partially directed graph, reduced by repeated removal of a sink (Dor and Tarsi 1992)."""

    def __init__(self, marks: Array) -> None:
        def to_sets(matrix: Array) -> list[set[int]]:
            return [set(np.flatnonzero(row).tolist()) for row in matrix]

        arrows = get_arrows(marks)
        self.adjacent, self.undirected = to_sets(marks), to_sets(get_undirected_edges(marks))
        self.children, self.parents = to_sets(arrows), to_sets(arrows.T)

    def remove_sinks(self, nodes: set[int]) -> set[int]:
        """Remove every variable that can come last without a new collider; return the rest."""
        remaining, pending = set(nodes), set(nodes)
        while pending:
            node = pending.pop()
            is_sink = not self.children[node] & remaining
            if is_sink and not self._count_new_colliders(node, remaining):
                remaining.remove(node)
                pending |= self.adjacent[node] & remaining
        return remaining

    def find_order(self, rank: Array) -> list[int]:
        """Return a causal order that has no new collider if any order has none."""
        remaining, reverse_order = set(range(len(rank))), []
        costs: dict[int, tuple[int, int]] = {}
        changed = remaining
        while remaining:
            for node in changed:
                if not self.children[node] & remaining:
                    costs[node] = self._count_new_colliders(node, remaining), -rank[node]
            reverse_order.append(last := min(costs, key=costs.__getitem__))
            del costs[last]
            remaining.remove(last)
            changed = self.adjacent[last] & remaining
        return reverse_order[::-1]

    def ignore_edges(self, edges: Iterable[Pair]) -> None:
        """Keep only the adjacency of `edges`, so that they shield triples and constrain nothing."""
        for a, b in edges:
            for neighbors in self.undirected, self.parents, self.children:
                neighbors[a].discard(b)
                neighbors[b].discard(a)

    def _count_new_colliders(self, node: int, nodes: set[int]) -> int:
        """Count the unshielded colliders from directing the undirected edges of `node` into it."""
        undirected = self.undirected[node] & nodes
        causes = undirected | (self.parents[node] & nodes)
        return sum(len(causes - self.adjacent[other]) - 1 for other in undirected)
