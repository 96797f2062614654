"""True CPDAGs and PAGs, from their definitions and with none of the search's rules.

An edge joins two observed variables if no set d-separates them in the DAG. A mark is kept if
every ancestral graph with those separations has it, which an exhaustive search decides.
"""

from itertools import combinations

import networkx as nx
import numpy as np

TAIL, ARROW, CIRCLE = -1, 1, 2


def make_random_problem(seed, *, hidden_causes):
    """Return a DAG, and placeholder data of its first, observed nodes."""
    rng = np.random.default_rng(seed)
    n_observed = int(rng.integers(5, 10))
    n_hidden = int(rng.integers(1, 5)) if hidden_causes else 0
    dag = nx.DiGraph()
    dag.add_nodes_from(range(n_observed + n_hidden))
    order = rng.permutation(n_observed).tolist()
    density = rng.uniform(1.2, 3.6 - 0.3 * n_hidden) / (n_observed - 1)
    if n_hidden >= 2 and rng.random() < 0.25:
        # A random DAG rarely has a pair, here x and y, that no set of neighbors separates.
        root, u, v, x, y = (order[i] for i in sorted(rng.choice(n_observed, 5, replace=False)))
        dag.add_edges_from([(root, u), (root, v), (u, y), (v, x)])
        first, second = n_observed + n_hidden - 2, n_observed + n_hidden - 1
        dag.add_edges_from([(first, u), (first, x), (second, v), (second, y)])
        n_hidden, density = n_hidden - 2, density / 2
    dag.add_edges_from(pair for pair in combinations(order, 2) if rng.random() < density)
    for hidden in range(n_observed, n_observed + n_hidden):
        children = rng.choice(n_observed, size=rng.choice([2, 2, 2, 3]), replace=False)
        dag.add_edges_from((hidden, int(child)) for child in children)
    return dag, rng.normal(size=(30, n_observed))


def compute_true_marks(dag, n_observed, *, hidden_causes):
    """Return the CPDAG or, with `hidden_causes`, the PAG, in causal-learn's layout."""
    observed = set(range(n_observed))
    ancestors = {x: nx.ancestors(dag, x) for x in observed}
    truth, separations = {}, []
    for x, y in combinations(sorted(observed), 2):
        # If any observed set separates a pair, its observed ancestors do.
        given = (ancestors[x] | ancestors[y]) & observed - {x, y}
        if nx.is_d_separator(dag, x, y, given):
            separations.append((x, y, given))
        else:
            truth[x, y] = tuple(TAIL if a in ancestors[b] else ARROW for a, b in ((x, y), (y, x)))

    kinds = [(TAIL, ARROW), (ARROW, TAIL)] + [(ARROW, ARROW)] * hidden_causes
    members = [truth]
    marks = np.zeros((n_observed, n_observed), dtype=int)
    for edge in truth:
        for end in (0, 1):
            mark = truth[edge][end]
            if all(member[edge][end] == mark for member in members):
                choices = {other: sorted(kinds, key=truth[other].__ne__) for other in truth}
                choices[edge] = [kind for kind in kinds if kind[end] != mark]
                if member := _complete_graph({}, choices, separations, edge):
                    members.append(member)
            varies = any(member[edge][end] != mark for member in members)
            undecided = CIRCLE if hidden_causes else TAIL
            marks[edge[end], edge[1 - end]] = undecided if varies else mark
    return marks


def _complete_graph(partial_graph, choices, separations, edge):
    """Extend `partial_graph` to an ancestral graph with the separations, or return None.

    More edges never remove a cycle or restore a separation, so a partial graph can be rejected.
    """
    for kind in choices[edge]:
        graph = partial_graph | {edge: kind}
        if not _is_valid(graph, separations):
            continue
        remaining = {
            other: [k for k in kinds if _is_valid(graph | {other: k}, separations)]
            for other, kinds in choices.items()
            if other != edge
        }
        if not remaining:
            return graph
        most_constrained = min(remaining, key=lambda other: len(remaining[other]))
        if member := _complete_graph(graph, remaining, separations, most_constrained):
            return member
    return None


def _is_valid(graph, separations):
    incident_edges = {}
    for (x, y), (at_x, at_y) in graph.items():
        incident_edges.setdefault(x, []).append((y, at_x, at_y))
        incident_edges.setdefault(y, []).append((x, at_y, at_x))
    for x in incident_edges:
        descendants, stack = set(), [x]
        while stack:
            children = {
                y for y, near_mark, _ in incident_edges[stack.pop()] if near_mark == TAIL
            } - descendants
            descendants |= children
            stack.extend(children)
        if any(near_mark == ARROW and y in descendants for y, near_mark, _ in incident_edges[x]):
            return False
    return not any(
        _is_m_connected(incident_edges, x, y, given)
        for x, y, given in separations
        if x in incident_edges and y in incident_edges
    )


def _is_m_connected(incident_edges, x, y, given):
    """Return whether some walk from x to y has all its colliders, and nothing else, in `given`."""
    stack = [(z, far_mark) for z, _, far_mark in incident_edges[x]]
    visited = set(stack)
    while stack:
        node, arrival = stack.pop()
        if node == y:
            return True
        for z, near_mark, far_mark in incident_edges[node]:
            if (arrival == near_mark == ARROW) == (node in given) and (z, far_mark) not in visited:
                visited.add((z, far_mark))
                stack.append((z, far_mark))
    return False
