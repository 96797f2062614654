"""Orienting edges by what changes from one context to another.

Given its causes, a variable behaves alike in all contexts that do not act on it. Given an effect,
or without a cause, it inherits their changes. So the right directions need the fewest changes of
mechanism (Perry, von Kuegelgen and Schoelkopf 2022), and none beyond the known targets.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import chdtri

from cigan_plugin._threads import single_blas_thread
from cigan_plugin._types import Array
from cigan_plugin.citests.corrections.autocorrelation import compute_bartlett_inflation
from cigan_plugin.models.column_basis import ColumnBasis, encode_response
from cigan_plugin.models.linalg import compute_inverse_cholesky, project_out
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.spectrum import estimate_noise_spectrum
from cigan_plugin.scores.base import Score, iter_members, to_mask
from cigan_plugin.scores.settings import DEFAULT_SETTINGS
from cigan_plugin.search.order.ordering import OrderConstraints, Ordering
from cigan_plugin.search.orientation import Orientation
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.steps import Steps, sort_pair
from cigan_plugin.table import MIN_ROWS, Column
from cigan_plugin.table.experiments import Experiments
from cigan_plugin.table.layout import RowLayout

# A change at this significance level costs 1. A larger one adds only its logarithm, as real
# experiments disturb every variable a little, and many rows make any disturbance significant.
_CHANGE_ALPHA = 0.001
# An arrow must save this much over its reverse. Where every context disturbs everything, chance
# alone saves up to the second figure on an edge at a target, and the third on any other.
_MARGIN, _DISTURBED_TARGET_MARGIN, _DISTURBED_MARGIN = 0.4, 1.0, 2.0
# A large change biases the fit in the other contexts, so those above this fraction of the largest
# are excluded first.
_EXCLUDED_FRACTION = 0.25
# Without any change, the median size is about 0.15, and one in fifty exceeds 0.6. Such sizes would
# add up over many contexts, so they count only where an experiment targets a neighbor.
_NULL_MEDIAN, _NULL_QUANTILE = 0.25, 0.6
# An intervention on a cause often alters its effect's mechanism too: a drug blocks a protein's
# activity and not its amount, or moves it to where the fit is poor. Such a change costs this much.
_TARGET_CHILD_COST = 0.6
_BASIS_SIZE = 40
_VIOLATION_COST = 1e6


def search_with_context(
    search: Callable[[Problem], Steps[Orientation]], problem: Problem
) -> Steps[Orientation]:
    """Search, and search again under the arrows that invariance across contexts decides."""
    orientation = yield from search(problem)
    if (experiments := problem.table.experiments) is None:
        return orientation
    changes = _ChangeScore(problem, experiments, orientation.neighbors)
    with single_blas_thread:
        arrows = [] if changes.context.levels is None else _find_invariant_arrows(changes)
    if any(
        a not in orientation.arrowheads_from[b] or b in orientation.arrowheads_from[a]
        for a, b in arrows
    ):
        not_causes = problem.constraints.not_causes.copy()
        not_causes[tuple(np.transpose(arrows))[::-1]] = True
        constraints = replace(problem.constraints, not_causes=not_causes)
        orientation = yield from search(replace(problem, constraints=constraints))
    context = problem.column_indices.index(experiments.context)
    for a, b in [*arrows, *((context, b) for b in orientation.neighbors[context])]:
        if a in orientation.arrowheads_from[b]:
            orientation.oriented_by[sort_pair(a, b)] = "context"
    if changes.disturbance * _NULL_MEDIAN > 1:
        _reopen_noise_arrows(orientation)
    return orientation


def _reopen_noise_arrows(orientation: Orientation) -> None:
    """If the median change is significant, no one noise model fits all contexts."""
    for pair in [pair for pair, source in orientation.oriented_by.items() if source == "noise"]:
        del orientation.oriented_by[pair]
        for a, b in pair, pair[::-1]:
            orientation.arrowheads_from[b].discard(a)
            orientation.parents[b].discard(a)


def _find_invariant_arrows(score: "_ChangeScore") -> list[tuple[int, int]]:
    """Return the edges, cause first, whose reversal would need clearly more changes."""
    everything = [to_mask(others) for others in score.neighbors]
    constraints = OrderConstraints(everything, [0] * len(everything), [0] * len(everything))

    def search_orders(starts: list[list[int]]) -> Ordering[_ChangeScore]:
        orderings = [Ordering(score, constraints, start) for start in starts]
        for ordering in orderings:
            ordering.move_variables(ordering.order)
        return max(orderings, key=lambda ordering: ordering.total_score)

    starts = [sorted(score.variables, key=lambda x: sign * score(x, 0)) for sign in (-1, 1)]
    ordering = search_orders(starts)
    score.estimate_disturbance(ordering)
    ordering = search_orders([ordering.order, *starts])
    margins = ordering.compute_direction_margins()
    return [
        edge
        for edge in ordering.edges
        if score.compute_min_margin(edge) < margins[edge] < _VIOLATION_COST / 2
    ]


class _ChangeScore(Score):
    """Minus the number of changes of mechanism that a family needs, on a fixed skeleton."""

    def __init__(self, problem: Problem, experiments: Experiments, neighbors: Sequence[set[int]]):
        super().__init__(len(neighbors), problem.table.n_rows, DEFAULT_SETTINGS)
        self.problem, self.targets = problem, experiments.targets
        self.context = problem.table.columns[experiments.context]
        context = problem.column_indices.index(experiments.context)
        fixed = problem.background | problem.constant | {context}
        self.variables = [x for x in range(len(neighbors)) if x not in fixed]
        self.neighbors = [others - fixed for others in neighbors]
        self._background = [others & problem.background for others in neighbors]
        self._excluded = problem.constraints.impossible | problem.constraints.required.T
        self._get_changes, self.disturbance = cache(self._measure_changes), 1.0

    def get_candidate_mask(self, child: int, parents: int) -> int:
        return to_mask(self.neighbors[child])

    def select_parents(self, child: int, start: int, allowed: int, required: int) -> int:
        return allowed

    def estimate_disturbance(self, ordering: Ordering["_ChangeScore"]) -> None:
        """Measure changes against the median one, if most contexts disturb most variables."""
        sizes = np.concatenate([self._get_changes(x, ordering.parents[x]) for x in ordering.order])
        if (measured := sizes[~np.isnan(sizes)]).size:
            self.disturbance = max(float(np.median(measured)) / _NULL_MEDIAN, 1)
            self._scores = [{} for _ in self._scores]

    def compute_min_margin(self, edge: tuple[int, int]) -> float:
        limit = _DISTURBED_TARGET_MARGIN if self._find_contexts(edge).any() else _DISTURBED_MARGIN
        return limit - (limit - _MARGIN) / self.disturbance

    def _compute(self, child: int, parents: int) -> float:
        members = list(iter_members(parents))
        sizes = self._get_changes(child, parents) / self.disturbance
        costs = np.minimum(sizes, 1) + np.log(np.maximum(sizes, 1))
        costs[self._find_contexts(members)] *= _TARGET_CHILD_COST
        is_remote = ~self._find_contexts(self.neighbors[child])
        costs[is_remote] = np.maximum(costs[is_remote] - _NULL_QUANTILE, 0)
        return -float(_VIOLATION_COST * self._excluded[members, child].sum() + np.nansum(costs))

    def _find_contexts(self, variables: Iterable[int]) -> Array:
        """Return which contexts target any of the variables."""
        indices = {self.problem.column_indices[x] for x in variables}
        levels = self.context.levels or ()
        return np.array([not indices.isdisjoint(self.targets.get(v, ())) for v in levels])

    def _measure_changes(self, x: int, parents: int) -> Array:
        """Return each context's change of `x` given `parents`; 1 is significant, NaN unknown."""
        given = sorted(self._background[x].union(iter_members(parents)))
        columns = [self.problem.columns[z] for z in (x, *given)]
        is_targeted = self._find_contexts([x])
        sizes = np.full(len(is_targeted), np.nan)
        rows = np.all([column.present for column in (self.context, *columns)], axis=0)
        rows &= ~np.isin(self.context.values, np.flatnonzero(is_targeted))
        target, *regressors = (column.take(rows) for column in columns)
        levels, codes = np.unique(self.context.values[rows].astype(int), return_inverse=True)
        if len(target) < MIN_ROWS or target.is_constant or len(levels) < 2:
            return sizes
        terms = [ColumnBasis(column) for column in regressors if not column.is_constant]
        basis = Basis(terms, len(target), _BASIS_SIZE, np.random.default_rng(0)).orthonormal
        layout = self.problem.table.structure.get_layout([self.problem.column_indices[x]])
        sizes[levels] = _compute_change_statistics(
            target, basis, codes, layout and layout.take(rows)
        )
        return sizes


def _compute_change_statistics(
    target: Column, basis: Array, codes: Array, layout: RowLayout | None
) -> Array:
    """Return each context's scaled chi-square for a change of mean, scale or slope."""
    values = encode_response(target)
    sizes, remaining = np.full(codes.max() + 1, np.nan), np.arange(codes.max() + 1)
    inflation = None
    while True:
        whitener = compute_inverse_cholesky(
            (basis @ basis.T).astype(float), absolute=1e-5, relative=1e-5
        )
        basis = whitener.astype(np.float32) @ basis
        residual = project_out(values, basis)
        if inflation is None:
            inflation = 1.0 if layout is None else _estimate_inflation(residual, codes, layout)
        indicator = np.ones_like(residual[0])
        statistics = [_compute_shift_statistics(row, indicator, basis, codes) for row in residual]
        if not target.is_discrete:
            scale = project_out(np.abs(residual), basis)[0]
            statistics.append(_compute_shift_statistics(scale, indicator, basis, codes))
        if len(basis) > 1:
            fitted = values[0] - residual[0]
            statistics.append(
                _compute_shift_statistics(residual[0], _center_within(fitted, codes), basis, codes)
            )
        scaled = np.sum(statistics, axis=0) / (chdtri(len(statistics), _CHANGE_ALPHA) * inflation)
        # Two contexts differ by one change, whichever is called the changed one.
        if len(remaining) == 2:
            sizes[remaining] = scaled / 2 if scaled.min() < 1 else [scaled.min(), np.nan]
            return sizes
        sizes[remaining] = scaled
        changed = scaled > max(1, _EXCLUDED_FRACTION * scaled.max())
        changed[np.argsort(scaled)[:2]] = False
        if not changed.any():
            return sizes
        rows, remaining = ~changed[codes], remaining[~changed]
        values, basis = values[:, rows], basis[:, rows]
        codes = (np.cumsum(~changed) - 1)[codes[rows]]


def _compute_shift_statistics(
    residual: Array, regressor: Array, basis: Array, codes: Array
) -> Array:
    """Return each context's chi-square statistic for adding `regressor` on its rows alone."""
    products, squares = residual * regressor, np.bincount(codes, regressor**2) + 1e-12
    explained = np.square([np.bincount(codes, row * regressor) for row in basis]).sum(axis=0)
    # A context that the causes determine is uninformative, as the fit absorbs its change.
    remaining = np.maximum(squares - explained, squares / np.bincount(codes))
    variances = np.maximum(np.bincount(codes, products**2) / squares, np.mean(residual**2))
    return np.asarray(np.bincount(codes, products) ** 2 / (variances * remaining + 1e-12))


def _center_within(values: Array, codes: Array) -> Array:
    return np.asarray(values - (np.bincount(codes, values) / np.bincount(codes))[codes])


def _estimate_inflation(residual: Array, codes: Array, layout: RowLayout) -> float:
    """Return the factor by which dependent rows inflate the variance of a context's mean."""
    within = _center_within(residual[0], codes)[None]
    variance = estimate_noise_spectrum(
        layout.to_cosine_coefficients(within), np.ones(len(codes)), layout
    )
    is_largest = codes == np.bincount(codes).argmax()
    contrast = layout.to_cosine_coefficients((is_largest - is_largest.mean())[None])[0]
    return max(compute_bartlett_inflation(variance, contrast**2), 1)
