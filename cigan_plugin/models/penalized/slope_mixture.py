"""A mixture of two regressions on one index: an effect that an unmeasured group modifies."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr, ndtri

from cigan_plugin._types import Array
from cigan_plugin.models.distributions import Continuous, GaussianMixture
from cigan_plugin.models.penalized.candidate_terms import CandidateTerms, PenalizedModel
from cigan_plugin.models.transforms import Standardizer, standardize

_N_EM_STEPS = 8
# With weaker evidence of a random slope, the mixture could not gain its cost.
_MIN_STATISTIC = 3.0
# The second intercept and slope, and the mixing weight.
_N_EXTRA_PARAMETERS = 3


@dataclass
class SlopeMixtureModel(PenalizedModel):
    """Each component has one of `logits`, a row of coefficients in `locations`, and `scale`."""

    logits: Array
    locations: Array
    scale: float

    def _predict_mixture(self, terms: Array) -> GaussianMixture:
        ones = np.ones((2, terms.shape[1]))
        return GaussianMixture(
            self.logits[:, None] * ones, self.locations @ terms, self.scale * ones
        )

    def compute_noise(self, rng: np.random.Generator) -> tuple[Array, Array]:
        mixture = self._predict_mixture(self.candidates.terms)
        _, response, _ = self.candidates.design.bases[self.candidates.child].raw_response
        quantiles = (mixture.probabilities * ndtr((response - mixture.means) / self.scale)).sum(0)
        return ndtri(quantiles.clip(1e-9, 1 - 1e-9)), mixture.mean

    def predict_distribution(self, parents: Array) -> Continuous:
        mixture = self._predict_mixture(self.candidates.evaluate(parents))
        basis = self.candidates.design.bases[self.candidates.child]
        return Continuous(basis.raw_response[0], mixture, basis.column.sorted_values[[0, -1]])


def _estimate_slope_variance(response: Array, index: Array) -> tuple[float, float]:
    """Regress the squared residuals on the squared index; return the slope and its t statistic."""
    squares, regressor = np.square(response - index), Standardizer.fit(index * index)
    covariance = float(regressor.transform(index * index) @ squares) / len(index)
    return covariance / float(regressor.scale[0]), covariance * math.sqrt(
        len(index) / (squares.var() + 1e-20)
    )


def fit_slope_mixture(candidates: CandidateTerms, start: Array) -> SlopeMixtureModel | None:
    """Fit the child as measured, by EM, if the location `start` leaves signs of a random slope."""
    penalty, n_rows = candidates.design.penalty, candidates.design.n_rows
    if _estimate_slope_variance(candidates.response, start @ candidates.terms)[1] < _MIN_STATISTIC:
        return None
    _, response, log_jacobian = candidates.design.bases[candidates.child].raw_response
    # A random slope widens the noise at both ends of the index, which these weights offset.
    root_weight = (1 + np.square(standardize(start @ candidates.terms))) ** -0.5
    location, cost = candidates.select_location(
        candidates.compute_gram(response, root_weight), n_rows
    )
    index = location @ candidates.terms
    slope_variance = max(_estimate_slope_variance(response, index)[0], 0)
    residual = response - index
    total = float(residual @ residual) / n_rows
    regressors = np.array([np.ones_like(index), index])
    products = np.array([*regressors, index * index, residual, index * residual])
    coefficients = np.outer([1, -1], [0, math.sqrt(slope_variance)]).astype(np.float32)
    variance, logit = (
        max(total - slope_variance * products[2].mean(), total / 4),
        0.0,
    )
    for _ in range(_N_EM_STEPS):
        errors = np.square(residual - coefficients @ regressors)
        first = expit(logit + (errors[1] - errors[0]) / np.float32(2 * variance))
        sums = np.array([first, 1 - first]) @ products.T + 1e-6
        solution = np.linalg.solve(sums[:, [[0, 1], [1, 2]]] + 1e-4 * np.eye(2), sums[:, 3:, None])[
            ..., 0
        ]
        variance = (
            max(float(total - np.vdot(solution, sums[:, 3:]) / n_rows), 0) + penalty.noise_floor
        )
        coefficients, logit = solution.astype(np.float32), math.log(sums[0, 0] / sums[1, 0])
    logits = np.array([logit, 0]) - np.logaddexp(logit, 0)
    joint = logits[:, None] - np.square(residual - coefficients @ regressors) / (2 * variance)
    gain = float(np.logaddexp(*joint).sum()) + n_rows / 2 * (1 - math.log(variance))
    locations = np.outer(1 + coefficients[:, 1], location)
    locations[:, 0] += coefficients[:, 0]
    gain += log_jacobian - cost - _N_EXTRA_PARAMETERS * penalty.term
    return SlopeMixtureModel(gain, candidates, logits, locations, math.sqrt(variance))
