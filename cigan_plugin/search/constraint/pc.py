"""The PC algorithm (Spirtes and Glymour 1991), with the rules of Meek (1995)."""

from collections.abc import Callable, Iterator

from cigan_plugin._types import Query
from cigan_plugin.search.constraint.skeleton import Skeleton
from cigan_plugin.search.orientation import Arrow, ColliderDecisions, Orientation
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.steps import Steps

ColliderRule = Callable[[Skeleton], Steps[ColliderDecisions]]


def find_colliders(skeleton: Skeleton) -> Steps[ColliderDecisions]:
    """Classify each triple by its ends' separating set, and verify each collider by two tests.

    The ends of a collider are dependent given any set that contains its middle. A weak chain
    separated by too small a set also looks like a collider, but all the neighbors of one end
    usually separate it, which makes the triple ambiguous. This costs at most one new set per
    variable; ``benchmarks/colliders.py`` compares it with the usual rules.
    """
    is_collider: ColliderDecisions = {}
    checks: dict[tuple[int, int, int], list[Query]] = {}
    for x, middle, y in skeleton.iter_unshielded_triples():
        if (x, y) not in skeleton.separated or middle in skeleton.constant:
            continue
        is_collider[x, middle, y] = middle not in skeleton.get_conditioning_set((x, y))
        if is_collider[x, middle, y] and skeleton.max_depth:
            checks[x, middle, y] = []
            for end in (x, y):
                given = list(skeleton.neighbors[end] - skeleton.constant)
                if len(given) > skeleton.max_depth:
                    others = [z for z in skeleton.rank_candidates((x, y), given) if z != middle]
                    given = [middle, *others[: skeleton.max_depth - 1]]
                checks[x, middle, y].append((x, y, tuple(sorted(given))))
    results = yield from skeleton.request_results(set().union(*checks.values()), "colliders")
    for triple, queries in checks.items():
        if any(results[query].pvalue > skeleton.alpha for query in queries):
            del is_collider[triple]
    return is_collider


def run_pc(problem: Problem, collider_rule: ColliderRule = find_colliders) -> Steps[Orientation]:
    """Search for the equivalence class of a DAG without hidden common causes."""
    skeleton = Skeleton(problem)
    yield from skeleton.search()
    orientation = Orientation(skeleton, (yield from collider_rule(skeleton)))
    orientation.propagate_rules(apply_meek_rules)
    return orientation


def apply_meek_rules(graph: Orientation) -> Iterator[Arrow]:
    parents, neighbors = graph.parents, graph.neighbors
    for x, middle, y in graph.non_colliders:
        if x in parents[middle]:  # Rule 1
            yield Arrow(middle, y)
        for child in neighbors[middle] & neighbors[x] & neighbors[y]:
            if x in parents[child] and y in parents[child]:  # Rule 3
                yield Arrow(middle, child)
        if any(x in parents[between] for between in parents[y]):  # Rule 4
            yield Arrow(middle, y)
    for y, others in enumerate(neighbors):
        for between in parents[y]:
            for x in parents[between] & others:  # Rule 2
                yield Arrow(x, y)
