"""Whether a model of the noise fits: is the standardized noise independent of the parents?"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import chdtrc
from scipy.stats import rankdata

from cigan_plugin._types import Array
from cigan_plugin.models.linalg import center_rows, orthonormalize
from cigan_plugin.models.penalized.family import FamilyModel
from cigan_plugin.models.penalized.nominal import TableModel

_DEGREE = 5


class ResidualDependence(NamedTuple):
    pvalue: float
    size: float
    """The sum of squared correlations less its null mean, which does not grow with the rows."""


def measure_residual_dependence(
    model: FamilyModel, rng: np.random.Generator
) -> ResidualDependence | None:
    """Run Neyman's smooth test against each parent and the location; None without a noise model."""
    if isinstance(model, TableModel) or not (computed := model.compute_noise(rng)):
        return None
    (noise, location), design = computed, model.candidates.design
    regressors = [design.terms[design.starts[x]] for x in model.candidates.parents]
    noise_terms, n_rows = _compute_polynomials(noise), len(noise)
    pvalues, sizes = [], []
    for regressor in regressors + [location.round(6)] * (len(regressors) > 1):
        terms = _compute_polynomials(regressor)
        degrees = _DEGREE * max(round(float(np.vdot(terms, terms))), 1)
        squares = float(np.square(noise_terms @ terms.T).sum())
        pvalues.append(float(chdtrc(degrees, n_rows * squares)))
        sizes.append(squares - degrees / n_rows)
    return ResidualDependence(min(min(pvalues) * len(pvalues), 1), max(sizes))


def _compute_polynomials(values: Array) -> Array:
    ranks = rankdata(values) * (2 / (len(values) + 1)) - 1
    return orthonormalize(center_rows(legvander(ranks, _DEGREE).T[1:].copy()), absolute=1e-6)
