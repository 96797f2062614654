"""Which of the order's directions the data decide."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from cigan_plugin.scores.base import TOLERANCE
from cigan_plugin.scores.likelihood import AdditiveScore, FullScore, build_design
from cigan_plugin.scores.residual_dependence import ResidualDependence, measure_residual_dependence
from cigan_plugin.search.evidence import EvidenceGraph
from cigan_plugin.search.order.ordering import OrderConstraints, Ordering
from cigan_plugin.search.orientation import Arrow, ColliderDecisions, Orientation
from cigan_plugin.search.steps import Pair, sort_pair
from cigan_plugin.table import MIN_ROWS


def find_colliders(
    graph: EvidenceGraph, ordering: Ordering[FullScore], margins: Mapping[Pair, float]
) -> ColliderDecisions:
    """Classify the unshielded triples, but omit colliders that a reversal can match."""
    decisions = {}
    for x, middle, y in graph.iter_unshielded_triples():
        if (x, y) not in graph.separated:
            continue
        if not ordering.parents[middle] >> x & ordering.parents[middle] >> y & 1:
            decisions[x, middle, y] = False
        elif (
            middle not in graph.get_conditioning_set((x, y))
            and min(margins[sort_pair(end, middle)] for end in (x, y)) > TOLERANCE
        ):
            decisions[x, middle, y] = True
    return decisions


def find_noise_arrows(
    orientation: Orientation, ordering: Ordering[FullScore], rng: np.random.Generator
) -> Iterator[Arrow]:
    """Yield the open edges whose child's noise is independent of its parents only this way."""
    settings, columns = ordering.score.settings, orientation.graph.problem.columns
    for a, b in ordering.edges:
        # Given few levels, a location and a scale for each fit almost any effect or cause.
        if sort_pair(a, b) in orientation.oriented_by or a in ordering.score.design.codes:
            continue
        family = 1 << b | ordering.parents[a] | ordering.parents[b]
        variables = [x for x in ordering.order if family >> x & 1]
        if all(columns[x].is_complete for x in variables):
            if _is_identified(ordering, a, b, rng):
                yield Arrow(a, b)
            continue
        # Imputed rows have the noise of the imputation's model, so only complete rows count.
        rows = np.all([columns[x].present for x in variables], axis=0)
        observed = [columns[x].take(rows) for x in variables]
        if np.count_nonzero(rows) >= MIN_ROWS and not any(c.is_constant for c in observed):
            design = build_design(observed, ordering.score.design.penalty.alpha, settings)
            none = np.zeros((len(variables),) * 2, dtype=bool)
            free = OrderConstraints.from_matrices(~np.eye(len(none), dtype=bool), none, none)
            local = Ordering(FullScore(AdditiveScore(design, settings)), free, range(len(none)))
            if _is_identified(local, variables.index(a), variables.index(b), rng):
                yield Arrow(a, b)


def _is_identified(ordering: Ordering[FullScore], a: int, b: int, rng: np.random.Generator) -> bool:
    """Return whether the model of `b` fits, and reversing its edge from `a` loses clearly."""
    settings = ordering.score.settings

    def measure_misfit(ordering: Ordering[FullScore], child: int) -> ResidualDependence | None:
        parents = ordering.parents[child]
        return (
            measure_residual_dependence(ordering.score.fit(child, parents), rng)
            if parents
            else None
        )

    if (rival := ordering.copy_with_reversal(a, b)) is None:
        return False
    margin = ordering.compute_score_difference(rival) / math.sqrt(ordering.score.n_rows)
    if margin <= settings.noise_margin or not (forward := measure_misfit(ordering, b)):
        return False
    if forward.pvalue < settings.fit_pvalue and forward.size > settings.fit_size:
        return False
    backward = None if margin > settings.clear_noise_margin else measure_misfit(rival, a)
    return backward is None or backward.size > forward.size
