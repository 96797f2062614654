"""Choosing the model of a column given its parents, by the column's type."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cigan_plugin.models.distributions import Bins
from cigan_plugin.models.penalized.additive import AdditiveFit, compute_canonical_gain
from cigan_plugin.models.penalized.candidate_terms import CandidateTerms, PenalizedModel
from cigan_plugin.models.penalized.continuous import compute_marginal_gain, fit_continuous
from cigan_plugin.models.penalized.design import Design
from cigan_plugin.models.penalized.nominal import TableModel, compute_contrasts, fit_multinomial
from cigan_plugin.models.penalized.ordinal import fit_hurdle, fit_ordinal
from cigan_plugin.models.penalized.slope_mixture import fit_slope_mixture

# A table of categories with no more cells has few parameters to save by being additive.
_MAX_CELLS_OF_SMALL_TABLE = 16

FamilyModel = PenalizedModel | TableModel


def fit_family(
    design: Design, child: int, parents: Sequence[int], additive: AdditiveFit
) -> FamilyModel:
    """Return the model with the largest gain among those that suit the child's type."""
    table, column = TableModel.fit(design, child, parents), design.columns[child]
    models: list[FamilyModel] = [table] if table else []
    if table and all(design.columns[x].is_discrete for x in (child, *parents)):
        if table.counts.size > _MAX_CELLS_OF_SMALL_TABLE:
            # Equal rows count as one with a weight.
            counts, rows = table.counts.ravel(), np.empty(table.counts.size, dtype=int)
            rows[table.indices] = np.arange(design.n_rows)
            candidates = CandidateTerms(design, child, parents, additive, rows[counts > 0])
            models.append(fit_multinomial(candidates, counts[counts > 0].astype(float)))
    elif design.is_continuous[child]:
        models += _fit_continuous_models(CandidateTerms(design, child, parents, additive))
    elif column.is_discrete and column.n_distinct > 2:
        models += _fit_nominal_models(CandidateTerms(design, child, parents, additive))
    else:
        models += _fit_ordinal_models(CandidateTerms(design, child, parents, additive), additive)
    return max(models, key=lambda model: model.gain)


def _fit_continuous_models(candidates: CandidateTerms) -> Iterator[PenalizedModel]:
    """Yield the location-scale model, and others only if that refutes constant normal noise."""
    design, child = candidates.design, candidates.child
    yield (model := fit_continuous(candidates))
    is_heteroscedastic = model.log_scale.any()
    if is_heteroscedastic and (mixture := fit_slope_mixture(candidates, model.location)):
        yield mixture
    is_skewed = design.columns[child].normalizer.width
    if is_skewed and (is_heteroscedastic or not model.is_normal):
        transformed = fit_ordinal(candidates, design.bases[child].bins, model.location)
        transformed.gain += compute_marginal_gain(design, child) - design.penalty.model
        yield transformed


def _fit_ordinal_models(
    candidates: CandidateTerms, additive: AdditiveFit
) -> Iterator[PenalizedModel]:
    design, child = candidates.design, candidates.child
    basis = design.bases[child]
    yield (model := fit_ordinal(candidates, basis.bins, candidates.index))
    if child not in design.codes:
        if basis.mass_point is not None:
            yield fit_hurdle(candidates, *basis.hurdle_bins, model.location)
    elif (
        len(basis.terms) > 1
        and compute_canonical_gain(design, child, candidates.parents) > additive.gain
    ):
        # The parents move more than the mean, so the numbers may be codes of categories.
        yield fit_multinomial(candidates, np.ones(design.n_rows))


def _fit_nominal_models(candidates: CandidateTerms) -> Iterator[PenalizedModel]:
    design, column = candidates.design, candidates.design.columns[candidates.child]
    yield fit_multinomial(candidates, weights := np.ones(design.n_rows))
    # The labels may be grades. The leading contrast orders them, at the cost of choosing an order.
    contrast = compute_contrasts(candidates, weights)[0].round(5)
    start, _ = candidates.select_location(candidates.compute_gram(contrast), design.n_rows)
    model = fit_ordinal(candidates, Bins.fit(column.values, contrast), start)
    contrast_cost = (
        float(design.penalty.compute_edge_cost(column.n_distinct - 1)) - design.penalty.edge
    )
    model.gain -= max(math.lgamma(column.n_distinct + 1) - math.log(2), contrast_cost)
    yield model
