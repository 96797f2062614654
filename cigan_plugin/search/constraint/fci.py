"""The FCI algorithm (Spirtes, Glymour and Scheines 2000), with the rules of Zhang (2008).

Rules 5 to 7 concern selection bias, which is assumed absent.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import networkx as nx

from cigan_plugin.search.constraint.candidates import ConditioningSets
from cigan_plugin.search.constraint.pc import find_colliders
from cigan_plugin.search.constraint.skeleton import Skeleton, check_test_count
from cigan_plugin.search.orientation import Arrow, ColliderDecisions, Orientation
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.steps import Pair, Steps, sort_pair


def run_fci(problem: Problem) -> Steps[Orientation]:
    """Search for the partial ancestral graph of a DAG that may have hidden common causes."""
    skeleton = Skeleton(problem)
    yield from skeleton.search()
    is_collider = yield from find_colliders(skeleton)
    n_separated = len(skeleton.separated)
    yield from _search_possible_d_sep(skeleton, is_collider)
    if len(skeleton.separated) > n_separated:
        is_collider = yield from find_colliders(skeleton)
    orientation = Orientation(skeleton, is_collider)
    orientation.propagate_rules(apply_zhang_rules)
    return orientation


def apply_zhang_rules(graph: Orientation) -> Iterator[Arrow]:
    into, parents, neighbors = graph.arrowheads_from, graph.parents, graph.neighbors
    for x, middle, y in graph.non_colliders:
        if x in into[middle]:  # Rule 1
            yield Arrow(middle, y)
        for collider in neighbors[middle] & neighbors[x] & neighbors[y]:
            if x in into[collider] and y in into[collider]:  # Rule 3
                yield Arrow(middle, collider, directed=False)
    for y, others in enumerate(neighbors):
        for between in into[y]:
            before = into[between] if between in parents[y] else parents[between]
            for x in before & others:  # Rule 2
                yield Arrow(x, y, directed=False)
    yield from _apply_rule_4(graph)
    yield from _apply_rules_8_to_10(graph)


def _apply_rule_4(graph: Orientation) -> Iterator[Arrow]:
    """Orient ``b`` on each discriminating path ``start *-> ... <-> a <-* b *-* y``."""
    skeleton, into = graph.graph, graph.arrowheads_from
    for y, parents in enumerate(graph.parents):
        colliders = nx.Graph((a, c) for a in parents for c in parents & into[a] if a in into[c])
        colliders.add_nodes_from(parents)
        for a in parents:
            path = nx.node_connected_component(colliders, a)
            starts = set().union(*(into[c] for c in path)) - graph.neighbors[y] - {y}
            for pair in {sort_pair(start, y) for start in starts} & skeleton.separated:
                for b in into[a] & graph.neighbors[y] - parents:
                    if y in into[b]:
                        continue
                    if b in skeleton.get_conditioning_set(pair):
                        yield Arrow(b, y)
                    else:
                        for source, target in ((a, b), (y, b), (b, y)):
                            yield Arrow(source, target, directed=False)


def _apply_rules_8_to_10(graph: Orientation) -> Iterator[Arrow]:
    """Turn ``x o-> y`` into ``x --> y`` where ``x`` must be an ancestor of ``y``.

    A non-collider ``x`` causes one of its two neighbors. If uncovered, potentially directed
    paths lead from both to ``y`` or to parents of ``y``, it causes ``y``: that is rule 10,
    and rule 9 where one of the two is ``y`` itself.
    """
    into, parents = graph.arrowheads_from, graph.parents
    successors, forks = defaultdict(list), defaultdict(list)
    for a, b, c in graph.non_colliders:
        if c not in into[b]:
            successors[a, b].append(c)
            if a < c and a not in into[b]:
                forks[b].append((a, c))

    @cache
    def find_reachable(x: int, first: int) -> set[int]:
        return _find_reachable_nodes([(x, first)], lambda a, b: successors[a, b])

    for y, sources in enumerate(into):
        targets = parents[y] | {y}
        for x in (x for x in sources - parents[y] if y not in into[x]):
            is_ancestor = any(x in parents[between] for between in parents[y])  # Rule 8
            reaches = (all(targets & find_reachable(x, end) for end in ends) for ends in forks[x])
            if is_ancestor or any(reaches):
                yield Arrow(x, y)


def _search_possible_d_sep(skeleton: Skeleton, is_collider: ColliderDecisions) -> Steps[None]:
    """Test each edge given every subset of its possible-d-separating set.

    If x and y are not adjacent, they are separated by D-SEP(x, y): the variables that x reaches by
    collider paths on which every variable is an ancestor of x or y (Maathuis and Colombo 2015). So
    it is enough to try all subsets of one pool that must contain it, from either end. The pool can
    stay within the edge's biconnected component (Colombo, Maathuis, Kalisch and Richardson 2012).
    """
    ancestors = yield from _find_possible_ancestors(skeleton, is_collider)
    pools: dict[Pair, list[frozenset[int]]] = {}
    for edges in nx.biconnected_component_edges(nx.Graph(skeleton.edges)):
        block = nx.Graph(edges)
        for x, y in skeleton.filter_undecided(sort_pair(*edge) for edge in edges):
            allowed = (ancestors[x] | ancestors[y]) - skeleton.get_irrelevant_variables((x, y))
            by_end = [_find_possible_d_sep(end, block, allowed, is_collider) for end in (x, y)]
            pools[x, y] = [min(by_end, key=len)]

    exhausted = skeleton.snapshot_neighbor_pools()
    max_size = max((len(pool) for (pool,) in pools.values()), default=0)
    sizes = range(1, min(max_size, skeleton.max_depth) + 1)
    depths = [ConditioningSets(size, pools.__getitem__, exhausted) for size in sizes]
    # The pools stay fixed and few edges are removed, so the test limit is checked up front.
    for sets in depths:
        check_test_count(sum(map(sets.count_sets, pools)), sets.size)
    pairs = sorted(pools)
    for sets in depths:
        yield from skeleton.search_separating_sets(pairs, sets, "possible d-separation, depth")


def _find_possible_ancestors(
    skeleton: Skeleton, is_collider: ColliderDecisions
) -> Steps[list[set[int]]]:
    """Return for each variable those that could be its ancestors.

    While false edges remain, a collider's arrowheads cannot be trusted. But a variable that makes
    a pair dependent when it joins their separating set is an ancestor of neither, in any graph.
    """
    checks = {
        (x, y, tuple(sorted((*skeleton.evidence[x, y].given, middle)))): middle
        for (x, middle, y), collider in is_collider.items()
        if collider and len(skeleton.evidence[x, y].given) < skeleton.max_depth
    }
    arcs = nx.Graph(skeleton.edges).to_directed()
    arcs.add_nodes_from(range(len(skeleton.neighbors)))
    for (x, y, given), result in (yield from skeleton.request_results(checks, "colliders")).items():
        if result.pvalue <= skeleton.alpha:
            arcs.remove_edges_from((checks[x, y, given], end) for end in (x, y))
    return [
        {z for z in nx.ancestors(arcs, x) - later if not skeleton.is_marginally_independent(x, z)}
        for x, later in enumerate(skeleton.later_than)
    ]


def _find_possible_d_sep(
    x: int, block: nx.Graph, allowed: set[int], is_collider: ColliderDecisions
) -> frozenset[int]:
    """Return the allowed variables that `x` reaches through triangles and possible colliders."""

    def get_successors(a: int, b: int) -> list[int]:
        candidates = (c for c in block[b] if c in allowed and c != a)
        return [c for c in candidates if is_collider.get((min(a, c), b, max(a, c)), True)]

    starts = [(x, b) for b in block[x] if b in allowed]
    return frozenset(_find_reachable_nodes(starts, get_successors))


def _find_reachable_nodes(
    starts: list[tuple[int, int]], get_successors: Callable[[int, int], Iterable[int]]
) -> set[int]:
    """Return the nodes on walks from the arcs `starts`, where the last arc limits the next."""
    visited, stack = set(starts), list(starts)
    while stack:
        a, b = stack.pop()
        unvisited = {(b, c) for c in get_successors(a, b)} - visited
        visited |= unvisited
        stack.extend(unvisited)
    return {b for _, b in visited}
