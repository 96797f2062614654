"""Covariate adjustment sets for a total effect.

Validity is the generalized adjustment criterion (Perkovic, Textor, Kalisch and Maathuis 2018).
The set chosen is the separator nearest to the outcome, which without hidden causes is the
optimal set of Henckel, Perkovic and Maathuis (2022): the parents of the outcome and the mediators.
"""

from collections.abc import Hashable

import networkx as nx
import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.graphs import extension
from cigan_plugin.graphs.graph import ARROW, CIRCLE, EDGE_SYMBOLS, Graph, get_arcs, get_arrows


class NoAdjustmentSetError(Exception):
    """No set is valid in every graph that the result allows; the message says why."""


def find_adjustment_set(graph: Graph, x: int, y: int) -> set[Hashable]:
    """Return the adjustment set for the effect of the variable at index `x` on that at `y`."""
    if graph.kind == "skeleton":
        raise NoAdjustmentSetError("a skeleton has no directions")
    x_ancestors = nx.ancestors(extension.build_acyclic_digraph(graph), x)
    exogenous = np.array([name in graph.exogenous for name in graph.names])
    # Two exogenous variables are associated without causing each other.
    associated = np.outer(exogenous, exogenous) & (graph.marks != 0)
    marks = np.where(associated, ARROW, graph.marks)
    graph = Graph(graph.names, marks, "pag" if graph.kind == "pag" else "cpdag")
    arrows = get_arcs(graph.marks)
    arrows[:, [x, *x_ancestors]] = False
    causal_graph = nx.DiGraph(arrows)
    mediators = nx.descendants(causal_graph, x) & (nx.ancestors(causal_graph, y) | {y})
    first_mediators = sorted(mediators & set(causal_graph[x]))
    for mediator in first_mediators:
        _check_amenability(graph, x, mediator, unconfounded=graph.kind != "pag" or exogenous[x])

    backdoor_graph = _build_latent_digraph(graph)
    backdoor_graph.remove_edges_from((x, node) for node in (*first_mediators, *x_ancestors))
    forbidden = mediators.union(*(nx.descendants(causal_graph, node) for node in mediators))
    adjustable = set(range(len(graph.names))) - forbidden - {x, y}
    relevant = nx.ancestors(backdoor_graph, x) | nx.ancestors(backdoor_graph, y) | {x, y}
    moral = nx.moral_graph(backdoor_graph.subgraph(relevant))
    unblockable = moral.subgraph(relevant - adjustable)
    outcome_side = nx.node_connected_component(unblockable, y)
    if x in outcome_side:
        path = [node for node in nx.shortest_path(unblockable, x, y) if isinstance(node, int)]
        raise NoAdjustmentSetError(_describe_open_path(graph, path, x_ancestors))
    return {graph.names[node] for node in nx.node_boundary(moral, outcome_side)}


def _check_amenability(graph: Graph, x: int, mediator: int, *, unconfounded: bool) -> None:
    """Check amenability: each possibly causal path must start with a visible directed edge."""
    symbol = EDGE_SYMBOLS[graph.marks[x, mediator], graph.marks[mediator, x]]
    edge = f"{graph.names[x]} {symbol} {graph.names[mediator]}"
    if graph.marks[mediator, x] != ARROW:
        raise NoAdjustmentSetError(
            f"the direction of {edge} is open, and the result depends on it. Knowledge, such as "
            "tiers, can orient it"
        )
    if symbol != "-->" or not (unconfounded or _is_visible(graph.marks, x, mediator)):
        raise NoAdjustmentSetError(
            f"a hidden cause may lie behind {edge}. If nothing causes {graph.names[x]}, as in an "
            "experiment, list it as exogenous in the knowledge"
        )


def _is_visible(marks: Array, x: int, y: int) -> bool:
    """Return whether a PAG rules out a hidden cause beside ``x --> y`` (Zhang 2008).

    It does if a variable not adjacent to y points into x, directly or through colliders that
    are parents of y.
    """
    heads = marks == ARROW
    parents = np.flatnonzero(get_arrows(marks)[:, y])
    colliders = nx.Graph(heads & heads.T).subgraph(parents.tolist())
    chain = list(nx.node_connected_component(colliders, x))
    return bool((heads[chain].any(axis=0) & (marks[y] == 0) & (np.arange(len(marks)) != y)).any())


def _build_latent_digraph(graph: Graph) -> nx.DiGraph:
    """Return a directed graph whose separations hold in every graph that the marks allow.

    An ambiguous edge runs both ways and, in a PAG, has a hidden cause too. The rest of a PAG is
    replaced by one member of its class, as all members have the same separations.
    """
    marks = graph.marks
    if graph.kind == "pag":
        ambiguous = _find_ambiguous_edges(marks)
        marks = np.where(ambiguous, marks, extension.extend_to_dag(graph))
    result = nx.DiGraph(get_arcs(marks))
    may_be_head = np.isin(marks, (ARROW, CIRCLE))
    for pair in map(tuple, np.argwhere(np.triu(may_be_head & may_be_head.T)).tolist()):
        result.add_edges_from((pair, end) for end in pair)
    return result


def _find_ambiguous_edges(marks: Array) -> Array:
    """Return a mask of the edges that no valid PAG has, which conflicting tests produce."""
    nonadjacent = (marks == 0) & ~np.eye(len(marks), dtype=bool)
    # With a *-> b o-* c and no edge between a and c, the circle would have been decided.
    ambiguous = (marks == CIRCLE) & ((marks == ARROW).astype(float) @ nonadjacent > 0)
    undirected = np.where(extension.get_undirected_edges(marks), marks, ARROW * (marks != 0))
    for pair in extension.find_blocking_edges(undirected):
        ambiguous[pair] = True
    return np.asarray(ambiguous | ambiguous.T)


def _describe_open_path(graph: Graph, path: list[int], x_ancestors: set[int]) -> str:
    x, *between, y = path
    treatment, outcome = graph.names[x], graph.names[y]
    if y in x_ancestors:
        return f"{outcome} causes {treatment}, so by this graph the effect is zero"
    if graph.marks[x, y] == ARROW:
        return f"{treatment} does not cause {outcome} directly, and no set blocks their edge"
    through = f" through {', '.join(str(graph.names[node]) for node in between)}" * bool(between)
    return (
        f"a path{through} may be confounded, and no variable that is safe to adjust for blocks it"
    )
