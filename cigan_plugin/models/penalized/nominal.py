"""An unordered category: a conditional probability table, or a multinomial logistic regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, softmax

from cigan_plugin._types import Array
from cigan_plugin.models.base import ConditionalModel
from cigan_plugin.models.distributions import Discrete
from cigan_plugin.models.logistic import LogisticFit, fit_logistic
from cigan_plugin.models.penalized.candidate_terms import CandidateTerms, PenalizedModel
from cigan_plugin.models.penalized.design import Design

# How many contrasts of the levels may depend on the parents.
_MAX_CONTRASTS = 4
# Past this many products in a Hessian, each contrast keeps its least-squares fit, up to a factor.
_MAX_HESSIAN_PRODUCTS = 500_000
# BDeu's equivalent sample size.
_PRIOR_ROWS = 2.0


@dataclass
class TableModel(ConditionalModel):
    """`counts` of (cell of the parents, level of the child), and each row's index into them."""

    design: Design
    variables: Sequence[int]
    counts: Array
    indices: Array

    @classmethod
    def fit(cls, design: Design, child: int, parents: Sequence[int]) -> "TableModel | None":
        """Return None if a column has many values, or the cells outnumber the rows."""
        variables = [*parents, child]
        shape = [design.columns[x].n_distinct for x in variables]
        if not design.codes.keys() >= set(variables) or math.prod(shape[:-1]) > design.n_rows:
            return None
        indices = design.codes[variables[0]]
        for x, size in zip(variables[1:], shape[1:], strict=True):
            indices = indices * size + design.codes[x]
        counts = np.bincount(indices, minlength=math.prod(shape)).reshape(-1, shape[-1])
        return cls(design, variables, counts, indices)

    @property
    def gain(self) -> float:
        """BDeu (Heckerman, Geiger and Chickering 1995), which scores equivalent graphs alike."""
        marginal = _compute_bdeu(self.counts.sum(axis=0, keepdims=True))
        # BDeu charges about half of log n for a parameter already.
        surcharge = max(self.design.penalty.edge - math.log(self.design.n_rows) / 2, 0)
        return _compute_bdeu(self.counts) - marginal - surcharge * (len(self.variables) - 1)

    def compute_noise(self, rng: np.random.Generator) -> None:
        return None

    def predict_distribution(self, parents: Array) -> Discrete:
        *supports, support = (_get_support(self.design, x) for x in self.variables)
        cells = np.zeros(parents.shape[1], dtype=int)
        for values, known in zip(parents, supports, strict=True):
            cells = cells * len(known) + np.abs(values[:, None] - known).argmin(axis=1)
        posterior = self.counts[cells].T + _PRIOR_ROWS / self.counts.size
        return Discrete(support, posterior / posterior.sum(axis=0))


def _compute_bdeu(counts: Array) -> float:
    per_cell, per_count = _PRIOR_ROWS / len(counts), _PRIOR_ROWS / counts.size
    within = gammaln(counts[counts > 0] + per_count) - gammaln(per_count)
    return float(within.sum() - (gammaln(counts.sum(1) + per_cell) - gammaln(per_cell)).sum())


def _get_support(design: Design, x: int) -> Array:
    return design.columns[x].values[np.unique(design.codes[x], return_index=True)[1]]


@dataclass
class MultinomialModel(PenalizedModel):
    """A logistic regression on the linear combinations `features` of the candidates."""

    features: Array
    logistic: LogisticFit

    def predict_distribution(self, parents: Array) -> Discrete:
        logits = self.logistic.compute_logits(self.features @ self.candidates.evaluate(parents))
        return Discrete(
            _get_support(self.candidates.design, self.candidates.child), softmax(logits, axis=0)
        )


def compute_contrasts(candidates: CandidateTerms, weights: Array) -> Array:
    """Return orthonormal contrasts of the child's levels, the best explained first."""
    design = candidates.design
    contrasts = design.terms[design.spans[candidates.child]][:, candidates.rows]
    covariances = contrasts * weights @ candidates.terms[1 : 1 + candidates.n_additive].T
    return np.asarray(np.linalg.eigh(covariances @ covariances.T)[1].T[::-1] @ contrasts)


def fit_multinomial(candidates: CandidateTerms, weights: Array) -> MultinomialModel:
    """Select terms for each contrast of the levels by least squares, and fit them jointly."""
    design, penalty = candidates.design, candidates.design.penalty
    codes, contrasts = (
        design.codes[candidates.child][candidates.rows],
        compute_contrasts(candidates, weights),
    )
    total_cost = float(penalty.compute_edge_cost(len(contrasts))) - penalty.edge
    by_level = contrasts[:, np.unique(codes, return_index=True)[1]]
    fits, loadings = list[Array](), []
    for contrast, loading in zip(contrasts[:_MAX_CONTRASTS], by_level, strict=False):
        gram = candidates.compute_gram(contrast, np.sqrt(weights, dtype=np.float32))
        coefficients, cost = candidates.select_location(gram, design.n_rows)
        coefficients[0] = 0
        # The first contrast has paid for the edges.
        cost -= bool(fits) * len(candidates.parents) * (penalty.edge - penalty.term)
        if not fits or coefficients @ gram @ coefficients / 2 >= cost:
            fits.append(coefficients)
            loadings.append(loading)
            total_cost += cost
    owners, selected = np.nonzero(fits)
    features = np.eye(len(candidates.terms))[selected]
    if len(selected) ** 2 * len(codes) > _MAX_HESSIAN_PRODUCTS:
        owners, features = np.repeat(np.arange(len(fits)), len(fits)), np.tile(fits, (len(fits), 1))
    terms = features @ candidates.terms
    logistic = fit_logistic(codes, terms, np.array(loadings)[owners], weights, tolerance=1)
    return MultinomialModel(logistic.gain - total_cost, candidates, features, logistic)
