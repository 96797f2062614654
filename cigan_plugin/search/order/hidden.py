"""The order search for graphs with hidden common causes.

A DAG can represent such a graph only with extra edges, each in a triangle. So those edges are
tested again, and the rest is oriented by FCI's rules, as in GFCI (Ogarrio et al. 2016).
"""

import numpy as np

from cigan_plugin.scores.likelihood import FullScore
from cigan_plugin.search.constraint.candidates import ConditioningSets
from cigan_plugin.search.constraint.fci import apply_zhang_rules
from cigan_plugin.search.constraint.skeleton import Skeleton
from cigan_plugin.search.order.ordering import Ordering
from cigan_plugin.search.order.search import find_ordering
from cigan_plugin.search.orientation import ColliderDecisions, Orientation
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.steps import Pair, Steps


def run_order_fci(problem: Problem) -> Steps[Orientation]:
    skeleton = Skeleton(problem)
    ordering = yield from find_ordering(skeleton, np.random.default_rng(problem.seed))
    order, settings, neighbors = ordering.order, ordering.score.settings, skeleton.neighbors

    def build_pool(pair: Pair, end: int) -> frozenset[int]:
        earlier = neighbors[end].intersection(order[: max(map(order.index, pair))])
        relevant = sorted(earlier - skeleton.get_irrelevant_variables(pair))
        ranked = ordering.score.additive.rank_common_relatives(*pair, relevant)
        return frozenset(ranked[: settings.max_pool_size])

    edges = skeleton.filter_undecided(skeleton.edges)
    shielded = {(x, y): skeleton.evidence[x, y] for x, y in edges if neighbors[x] & neighbors[y]}
    pools = {pair: [build_pool(pair, end) for end in pair] for pair in shielded}
    strong = [pair for pair in shielded if shielded[pair].result.pvalue < settings.strong_pvalue]
    weak = [pair for pair in shielded if pair not in strong]
    # A weak edge often fails to show given some set, and a strong one only if it is extra.
    for pairs, alpha in (strong, problem.alpha), (weak, max(problem.alpha, settings.clear_pvalue)):
        skeleton.alpha = alpha
        for size in range(min(settings.max_pool_size, problem.max_depth) + 1):
            sets = ConditioningSets(size, pools.__getitem__)
            yield from skeleton.search_separating_sets(pairs, sets, "triangles, depth")
    skeleton.alpha = problem.alpha
    skeleton.evidence |= {pair: shielded[pair] for pair in skeleton.filter_undecided(shielded)}
    orientation = Orientation(skeleton, (yield from _test_colliders(skeleton, ordering)))
    orientation.propagate_rules(apply_zhang_rules)
    orientation.order = [*sorted(skeleton.constant), *order]
    return orientation


def _test_colliders(skeleton: Skeleton, ordering: Ordering[FullScore]) -> Steps[ColliderDecisions]:
    """Classify the unshielded triples. A collider's ends must be dependent given its middle."""
    decisions, queries = ColliderDecisions(), {}
    for x, middle, y in skeleton.iter_unshielded_triples():
        if (x, y) not in skeleton.separated:
            continue
        given, test = skeleton.get_conditioning_set((x, y)), skeleton.evidence.get((x, y))
        is_collider = bool(ordering.parents[middle] >> x & ordering.parents[middle] >> y & 1)
        if test and test.result.pvalue > skeleton.alpha:
            # No DAG need represent both this separation and the others.
            is_collider = middle not in given
        if not is_collider:
            decisions[x, middle, y] = False
        elif middle not in given and skeleton.max_depth:
            queries[x, middle, y] = x, y, tuple(sorted((middle, *given[: skeleton.max_depth - 1])))
    results = yield from skeleton.request_results(queries.values(), "colliders")
    confirmed = [triple for triple in queries if results[queries[triple]].pvalue <= skeleton.alpha]
    return decisions | dict.fromkeys(confirmed, True)
