"""From complete columns to the best ordering that the local search finds."""

from collections.abc import Generator

import numpy as np

from cigan_plugin.models.penalized.design import Design
from cigan_plugin.scores.base import TOLERANCE, to_mask
from cigan_plugin.scores.candidate_screening import add_extra_candidates
from cigan_plugin.scores.likelihood import AdditiveScore, FullScore, build_design, subsample_columns
from cigan_plugin.scores.scales import iter_alternative_scales
from cigan_plugin.search.order.ordering import OrderConstraints, Ordering


def optimize_ordering(
    additive: AdditiveScore, constraints: OrderConstraints, rng: np.random.Generator
) -> Generator[str, None, Ordering[FullScore]]:
    """Search with the additive score, then with the full score.

    Yield the name of each stage as it begins.
    """
    design, settings = additive.design, additive.settings
    yield "orders, additive score"
    start = _search_additive(additive, constraints, _draw_order(design, constraints, rng), rng)
    best = _choose_scale(start.copy_with_score(FullScore(additive)), rng)

    yield "orders, full score"
    design = best.score.design
    if design.n_rows <= 1.5 * settings.rows_for_moves or len(design.codes) == len(design.columns):
        return _search_full(best, rng)
    columns = subsample_columns(design.columns, settings.rows_for_moves)
    sample = build_design(columns, design.penalty.alpha, settings, design.transforms)
    rival = _search_full(best.copy_with_score(FullScore(additive.copy_with_design(sample))), rng)
    rival = rival.copy_with_score(best.score)
    yield "orders, all rows"
    for ordering in (best, rival):
        ordering.reselect_parents(restart=False)
    # Where the two agree, more moves on all rows would find what those on the sample did.
    disputed = [x for x in best.order if best.parents[x] != rival.parents[x]]
    best = rival if rival.compute_score_difference(best) > TOLERANCE else best
    add_extra_candidates(best.score, {x: best.parents[x] for x in best.order}, rng)
    best.set_budget(settings.full_budget * max(len(disputed), settings.min_budget_variables) / 2)
    best.move_variables(sorted({*disputed, *best.reselect_parents(restart=False)}))
    return best


def _search_additive(
    score: AdditiveScore, constraints: OrderConstraints, order: list[int], rng: np.random.Generator
) -> Ordering[AdditiveScore]:
    ordering, settings = Ordering(score, constraints, order), score.settings
    ordering.set_budget(settings.additive_budget * max(len(order), settings.min_budget_variables))
    ordering.move_variables(ordering.order)
    for _ in range(settings.n_rounds):
        ordering.reverse_edges(rng)
        ordering.move_variables(ordering.reselect_parents())
    return ordering


def _search_full(ordering: Ordering[FullScore], rng: np.random.Generator) -> Ordering[FullScore]:
    settings = ordering.score.settings
    ordering.set_budget(
        settings.full_budget * max(len(ordering.order), settings.min_budget_variables)
    )
    for _ in range(settings.n_rounds):
        before = ordering.copy()
        add_extra_candidates(ordering.score, {x: ordering.parents[x] for x in ordering.order}, rng)
        ordering.reselect_parents(restart=ordering.has_budget)
        ordering.move_variables(ordering.order)
        ordering.reverse_edges()
        if ordering.compute_score_difference(before) < TOLERANCE:
            break
    return ordering


def _choose_scale(ordering: Ordering[FullScore], rng: np.random.Generator) -> Ordering[FullScore]:
    """Return the ordering on another scale if that is both likelier and simpler."""

    def count_terms(ordering: Ordering[AdditiveScore]) -> int:
        return sum(len(ordering.score.fit(x, ordering.parents[x]).terms) for x in ordering.order)

    score, best, best_total = ordering.score, ordering, ordering.total_score
    n_terms = count_terms(ordering.copy_with_score(score.additive))
    for design, offset, max_term_ratio in iter_alternative_scales(score):
        rival = Ordering(
            score.additive.copy_with_design(design), ordering.constraints, ordering.order
        )
        # Before any move, a scale has shown about half of the simplification that it can bring.
        expected_ratio = 2 * count_terms(rival) / max(n_terms, 1) - 1
        if expected_ratio > max_term_ratio:
            continue
        if expected_ratio < score.settings.normal_score_term_ratio:
            rival = _search_additive(rival.score, ordering.constraints, ordering.order, rng)
        full = rival.copy_with_score(FullScore(rival.score))
        if (
            count_terms(rival) <= max_term_ratio * n_terms
            and full.total_score + offset > best_total
        ):
            best, best_total = full, full.total_score + offset
    return best


def _draw_order(
    design: Design, constraints: OrderConstraints, rng: np.random.Generator
) -> list[int]:
    """From a random variable, always append the one that those so far explain best.

    Strongly related variables then lie close together, which keeps the first families small.
    """
    variables = list(design.bases)
    gram = design.gram[np.ix_(design.starts[variables], design.starts[variables])]
    factor, unexplained = np.zeros_like(gram), gram.diagonal().copy()
    remaining, jitter, order = dict(enumerate(variables)), rng.random(len(variables)), list[int]()
    remaining_mask = to_mask(variables)
    for step in range(len(variables)):
        ready = [i for i, x in remaining.items() if not constraints.earlier[x] & remaining_mask]
        i = ready[np.argmin((unexplained + (0.01 if order else 1) * jitter)[ready])]
        order.append(remaining.pop(i))
        remaining_mask ^= 1 << order[-1]
        row = gram[i] - factor[:step, i] @ factor[:step]
        factor[step] = row / np.sqrt(abs(row[i]) + 1e-6)
        unexplained -= factor[step] ** 2
    return order
