"""The order search."""

import math

import numpy as np

from cigan_plugin.citests.row_inflation import compute_evidence_inflation
from cigan_plugin.scores.imputation import impute_columns
from cigan_plugin.scores.likelihood import AdditiveScore, FullScore, build_design, subsample_columns
from cigan_plugin.scores.settings import DEFAULT_SETTINGS, SearchSettings
from cigan_plugin.search.constraint.pc import apply_meek_rules
from cigan_plugin.search.evidence import EvidenceGraph
from cigan_plugin.search.order.arrows import find_colliders, find_noise_arrows
from cigan_plugin.search.order.edge_pruning import EdgePruner
from cigan_plugin.search.order.optimization import optimize_ordering
from cigan_plugin.search.order.ordering import OrderConstraints, Ordering
from cigan_plugin.search.orientation import Orientation
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.steps import Pair, Steps, sort_pair
from cigan_plugin.table import MIN_ROWS


def run_order_search(problem: Problem) -> Steps[Orientation]:
    """Search for a DAG without hidden common causes, and keep the arrows that the data decide."""
    graph, rng = EvidenceGraph(problem), np.random.default_rng(problem.seed)
    ordering = yield from find_ordering(graph, rng)
    margins = {sort_pair(*e): m for e, m in ordering.compute_direction_margins().items()}
    orientation = Orientation(graph, find_colliders(graph, ordering, margins))
    orientation.propagate_rules(apply_meek_rules)
    orientation.apply_arrows(find_noise_arrows(orientation, ordering, rng), "noise")
    orientation.propagate_rules(apply_meek_rules, "noise")
    orientation.order, orientation.direction_margins = (
        [*sorted(graph.constant), *ordering.order],
        margins,
    )
    return orientation


def find_ordering(graph: EvidenceGraph, rng: np.random.Generator) -> Steps[Ordering[FullScore]]:
    """Return an ordering whose edges pass the tests, and leave `graph` with just those."""
    problem, settings = graph.problem, DEFAULT_SETTINGS
    queries = [(x, y, ()) for x, y in _list_untestable_pairs(problem) if y in graph.neighbors[x]]
    results = yield from graph.request_results(queries, "missing values")
    for (x, y, given), result in results.items():
        if result.obstacle:
            graph.record_test((x, y), given, result)
    columns, inflation = impute_columns(subsample_columns(problem.columns, settings.max_rows), rng)
    indices = problem.column_indices
    inflation *= compute_evidence_inflation(problem.table)[np.ix_(indices, indices)]
    graph.edge_alpha = compute_edge_alpha(problem.alpha, len(columns), settings)
    design = build_design(columns, graph.edge_alpha, settings)
    additive = AdditiveScore(design, settings, inflation, problem.max_parents)
    stages = optimize_ordering(additive, _build_constraints(graph), rng)
    try:
        while True:
            # An empty batch runs no test, and lets the progress bar name the stage.
            yield graph.make_batch([], next(stages), 1)
    except StopIteration as stop:
        ordering: Ordering[FullScore] = stop.value
    yield from EdgePruner(graph, ordering).run()
    return ordering


def compute_edge_alpha(alpha: float, n_variables: int, settings: SearchSettings) -> float:
    """Return the per-pair significance level, ``alpha / (2 * n_variables)``, reduced if wide.

    Each variable then has a false edge with a probability of about alpha / 2. In a wide table that
    falls, so that the number of false edges grows only as the square root of the variables.
    """
    return alpha / (2 * n_variables) * min(math.sqrt(settings.wide_variables / n_variables), 1)


def _list_untestable_pairs(problem: Problem) -> list[Pair]:
    """Return the pairs that share too few rows, or on whose shared rows one side is constant."""
    columns, pairs = problem.columns, set()
    for x, column in enumerate(columns):
        for y, other in () if column.is_complete else enumerate(columns):
            shared = other.values[column.present & other.present]
            if x != y and (len(shared) < MIN_ROWS or shared.min() == shared.max()):
                pairs.add(sort_pair(x, y))
    return sorted(pairs)


def _build_constraints(graph: EvidenceGraph) -> OrderConstraints:
    rules, variables = graph.constraints, np.arange(len(graph.neighbors))
    is_background = np.isin(variables, list(graph.problem.background))
    is_source, varies = is_background | rules.exogenous, ~np.isin(variables, list(graph.constant))
    # A pair that can be adjacent, though neither causes the other, is searched in both directions.
    allowed = ~(rules.impossible & ~rules.impossible.T) & ~is_background
    allowed &= np.array([np.isin(variables, list(others)) for others in graph.neighbors])
    earlier = (rules.later.T | rules.required) & ~is_source
    earlier |= np.outer(is_source, ~is_source) | np.outer(is_background, ~is_background)
    return OrderConstraints.from_matrices(
        allowed, rules.required & np.outer(varies, varies), earlier
    )
