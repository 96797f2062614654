"""The additive and the full score, and the stepwise selection of parents under either."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array
from cigan_plugin.models.penalized.additive import (
    AdditiveFit,
    compute_canonical_gain,
    estimate_removal_losses,
    fit_additive,
)
from cigan_plugin.models.penalized.continuous import compute_marginal_gain
from cigan_plugin.models.penalized.design import MAX_TABULATED_LEVELS, Design, Penalty
from cigan_plugin.models.penalized.family import FamilyModel, fit_family
from cigan_plugin.models.penalized.nominal import TableModel
from cigan_plugin.models.penalized.selection import estimate_candidate_gains
from cigan_plugin.models.transforms import Transform
from cigan_plugin.scores.base import TOLERANCE, Score, iter_members, to_mask
from cigan_plugin.scores.settings import DEFAULT_SETTINGS, SearchSettings
from cigan_plugin.table.column import Column, select_rows

SLACK = 2.0
"""An estimated gain this far below its cost, in nats, still gets a full evaluation."""
# A subsample gets at least this many rows of a rare event, so that its column still varies.
_MIN_RARE_ROWS = 20


def subsample_columns(columns: Sequence[Column], max_rows: int) -> list[Column]:
    """Return the columns on about `max_rows` rows, among them some of each rare event."""
    rows = select_rows(len(columns[0]), max_rows)
    if isinstance(rows, slice):
        return list(columns)
    for column in columns:
        fraction = (1 - column.modal_fraction) * len(column.sorted_values) / len(column)
        if 0 < fraction * max_rows < _MIN_RARE_ROWS and not column.is_constant:
            mode = column.sorted_values[len(column.sorted_values) // 2]
            rare = np.flatnonzero(column.present & (column.values != mode))
            rows = np.union1d(rows, rare[select_rows(len(rare), _MIN_RARE_ROWS)])
    return [column.take(rows) for column in columns]


def build_design(
    columns: Sequence[Column],
    alpha: float,
    settings: SearchSettings = DEFAULT_SETTINGS,
    transforms: Mapping[int, Transform] | None = None,
) -> Design:
    """Return the design of complete `columns`, with penalties for edges at the level `alpha`."""
    n_rows = len(columns[0])
    edge = float(chdtri(1, alpha) + max(math.log(n_rows / settings.bic_rows), 0)) / 2
    term = settings.term_cost_fraction * math.log(max(n_rows, 100))
    costs = term, settings.curvature_fraction * term, settings.parameter_cost, settings.model_cost
    penalty = Penalty(alpha, edge, *costs, settings.noise_floor, settings.tie_probability)
    return Design(columns, penalty, transforms)


class Candidates(NamedTuple):
    """Variables that may improve a family: by a score test, best first and as a mask.

    `proxies` are those that the parents nearly determine, such as their sum. They add nothing, but
    may replace several parents.
    """

    ranked: list[int]
    mask: int
    proxies: int


class LikelihoodScore(Score):
    """A penalized log-likelihood, up to a constant for each child.

    Attributes
    ----------
    inflation : (columns, columns)
        By how much dependent or imputed rows overstate the evidence for each pair.
    extra_candidates : list of lists of masks
        For each child, sets to try as parents though the additive fit does not select them.
    """

    additive: "AdditiveScore"

    def __init__(
        self,
        design: Design,
        settings: SearchSettings = DEFAULT_SETTINGS,
        inflation: Array | None = None,
        max_parents: int | None = None,
    ) -> None:
        super().__init__(size := len(design.columns), design.n_rows, settings)
        self.design, self.max_parents = design, size if max_parents is None else max_parents
        self.inflation = np.ones((size, size)) if inflation is None else inflation
        self.extra_candidates: list[list[int]] = [[] for _ in design.columns]
        self._surcharges = (self.inflation - 1) * design.penalty.edge
        self._is_inflated = bool(self._surcharges.any())
        self._removal_candidates: dict[tuple[int, int], int] = {}

    def _compute(self, child: int, parents: int) -> float:
        gain = self.compute_gain(child, parents)
        if self._is_inflated:
            gain -= float(self._surcharges[child, list(iter_members(parents))].sum())
        return gain

    @abstractmethod
    def compute_gain(self, child: int, parents: int) -> float: ...

    @abstractmethod
    def _find_removal_candidates(self, child: int, parents: int) -> int: ...

    def get_removal_candidates(self, child: int, parents: int) -> int:
        """Return the parents whose removal might improve the family."""
        if (key := (child, parents)) not in self._removal_candidates:
            self._removal_candidates[key] = self._find_removal_candidates(child, parents)
        return self._removal_candidates[key]

    def get_candidate_mask(self, child: int, parents: int) -> int:
        _, mask, proxies = self.additive.get_candidates(child, parents)
        for extra in self.extra_candidates[child]:
            mask |= extra
        return mask | proxies

    def select_parents(self, child: int, start: int, allowed: int, required: int) -> int:
        parents = self._truncate(child, start, required)
        while True:
            threshold = self(child, parents) + TOLERANCE
            ranked, mask, proxies = self.additive.get_candidates(child, parents)
            n_tried = self.settings.n_tried_candidates if mask & allowed else 0
            best = islice((1 << x for x in ranked if allowed >> x & 1), n_tried)
            for added in chain(best, self.extra_candidates[child]):
                other = (
                    parents
                    if added & ~allowed
                    else self._truncate(child, parents | added, required)
                )
                if self(child, other) > threshold:
                    break
            else:
                other = self.remove_weakest(child, parents, required)
                if other == parents and proxies & allowed:
                    other = self.additive.substitute(child, parents, proxies & allowed, required)
                    other = (
                        other if other != parents and self(child, other) > threshold else parents
                    )
                if other == parents:
                    return parents
            parents = other

    def remove_weakest(self, child: int, parents: int, required: int) -> int:
        """Remove the parent whose removal raises the score most, if any does."""
        removable = iter_members(self.get_removal_candidates(child, parents) & ~required)
        return max([parents, *(parents ^ 1 << x for x in removable)], key=partial(self, child))

    def _truncate(self, child: int, parents: int, required: int) -> int:
        """Remove the least useful parents until at most `max_parents` are left."""
        while parents.bit_count() > self.max_parents and parents & ~required:
            subsets = [parents ^ 1 << x for x in iter_members(parents & ~required)]
            parents = max(subsets, key=lambda subset: self.additive(child, subset))
        return parents


class AdditiveScore(LikelihoodScore):
    """One curve for each parent, with normal noise. Its cost does not grow with the rows."""

    @cached_property
    def _fits(self) -> list[dict[int, AdditiveFit]]:
        return [{} for _ in self.design.columns]

    @cached_property
    def _candidates(self) -> list[dict[int, Candidates]]:
        return [{} for _ in self.design.columns]

    @cached_property
    def additive(self) -> "AdditiveScore":
        return self

    def copy_with_design(self, design: Design) -> "AdditiveScore":
        return AdditiveScore(design, self.settings, self.inflation, self.max_parents)

    def fit(self, child: int, parents: int) -> AdditiveFit:
        fits = self._fits[child]
        if parents not in fits:
            fits[parents] = fit_additive(self.design, child, list(iter_members(parents)))
        return fits[parents]

    def compute_gain(self, child: int, parents: int) -> float:
        design = self.design
        if child not in design.codes or not parents:
            return self.fit(child, parents).gain
        members = list(iter_members(parents))
        table = TableModel.fit(design, child, members)
        if table and all(design.columns[x].is_discrete for x in (child, *members)):
            return table.gain
        if design.columns[child].is_discrete and len(design.spans[child]) > 1:
            gain = compute_canonical_gain(design, child, members)
        else:
            gain = self.fit(child, parents).gain
        return max(gain, table.gain) if table else gain

    def _find_removal_candidates(self, child: int, parents: int) -> int:
        count = self.settings.n_tried_removals
        if parents.bit_count() <= count or child in self.design.codes:
            return parents
        members = list(iter_members(parents))
        losses = estimate_removal_losses(self.design, self.fit(child, parents), members)
        return to_mask(members[i] for i in np.argsort(losses, kind="stable")[:count])

    def _estimate_gains(
        self, child: int, parents: int, costs: Array, *, by_level: bool
    ) -> tuple[Array, Array]:
        """Run `estimate_candidate_gains` for the child's mean, or for each of its levels."""
        design, spans = self.design, self.design.spans
        responses, selected = spans[child][:1], self.fit(child, parents).terms
        if by_level:
            coded = [spans[x] for x in iter_members(parents) if x in design.codes]
            responses, selected = spans[child], np.unique(np.concatenate([selected, *coded]))
        gains, unexplained = estimate_candidate_gains(
            design.gram, design.starts, costs, selected, responses, float(self.n_rows)
        )
        gains[[child, *iter_members(parents)]] = -np.inf
        return gains, unexplained

    def get_candidates(self, child: int, parents: int) -> Candidates:
        """Return the variables that promise to improve a family."""
        if (found := self._candidates[child].get(parents)) is None:
            design, is_discrete = self.design, self.design.columns[child].is_discrete
            gains, unexplained = self._estimate_gains(
                child, parents, design.costs, by_level=is_discrete
            )
            if not is_discrete and design.codes.keys() >= {child, *iter_members(parents)}:
                # A table of counts may fit numbers that are codes.
                by_level, _ = self._estimate_gains(child, parents, design.costs, by_level=True)
                coded = list(design.codes)
                gains[coded] = np.maximum(gains, by_level)[coded]
            gains -= self._surcharges[child]
            promising = (gains > -SLACK).nonzero()[0]
            ranked = promising[(-gains[promising].round(2)).argsort(kind="stable")].tolist()
            explained = np.flatnonzero(unexplained < self.settings.proxy_variance)
            proxies = design.column_indices[explained[design.is_first[explained]]].tolist()
            found = Candidates(ranked, to_mask(ranked), to_mask(proxies) & ~parents & ~(1 << child))
            self._candidates[child][parents] = found
        return found

    def substitute(self, child: int, parents: int, proxies: int, required: int) -> int:
        """Add the proxy that explains most alone, if that makes some parents redundant."""
        best = next((1 << x for x in self.get_candidates(child, 0).ranked if proxies >> x & 1), 0)
        family = parents | best
        while (smaller := self.remove_weakest(child, family, required | best)) != family:
            family = smaller
        is_close = self(child, family) > self(child, parents) - SLACK
        return family if best and is_close and parents & ~family else parents

    def compute_pvalues(self, child: int, parents: int) -> Array:
        """Return the p-value of a score test of each variable as one more parent."""
        sizes, by_level = np.diff(self.design.starts), child in self.design.codes
        n_responses = sizes[child] if by_level else 1
        no_costs = np.full_like(self.design.costs, (1 - n_responses) / 2)
        gains, _ = self._estimate_gains(child, parents, no_costs, by_level=by_level)
        gains /= self.inflation[child]
        return np.asarray(chdtrc(sizes * n_responses, 2 * np.maximum(gains, 0)))

    def rank_common_relatives(self, a: int, b: int, variables: Iterable[int]) -> list[int]:
        """Sort `variables` by the lesser of their gains as the only parent of `a` and of `b`."""
        return sorted(variables, key=lambda z: -round(min(self(a, 1 << z), self(b, 1 << z))))


class FullScore(LikelihoodScore):
    """The gain of `fit_family`, which suits its likelihood to the child's type."""

    def __init__(self, additive: AdditiveScore) -> None:
        super().__init__(
            additive.design, additive.settings, additive.inflation, additive.max_parents
        )
        self.additive = additive

    def fit(self, child: int, parents: int) -> FamilyModel:
        additive = self.additive.fit(child, parents)
        return fit_family(self.design, child, list(iter_members(parents)), additive)

    def compute_gain(self, child: int, parents: int) -> float:
        design, column = self.design, self.design.columns[child]
        if not parents:
            return compute_marginal_gain(design, child) if design.is_continuous[child] else 0.0
        if column.is_discrete and column.n_distinct > MAX_TABULATED_LEVELS:
            # A logistic fit of so many levels is slow, so canonical correlations replace it.
            table = TableModel.fit(design, child, members := list(iter_members(parents)))
            return max(
                compute_canonical_gain(design, child, members), table.gain if table else -np.inf
            )
        return self.fit(child, parents).gain

    def _find_removal_candidates(self, child: int, parents: int) -> int:
        additive, current = self.additive, self.additive(child, parents)
        threshold = current - abs(self(child, parents) - current) - self.settings.clear_removal_loss
        members = iter_members(additive.get_removal_candidates(child, parents))
        return to_mask(x for x in members if additive(child, parents ^ 1 << x) > threshold)
