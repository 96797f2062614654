"""The null distributions of sums of squared z-values, and of combined p-values."""

import math
from typing import NamedTuple

import numpy as np
from momentchi2 import lpb4
from scipy.linalg import pinv
from scipy.special import chdtrc

from cigan_plugin._types import Array

APPROXIMATIONS = ["lpd4", "lpb4", "hbe", "gamma", "chi2", "perm"]
_TINY = 1e-300
_MAX_TERMS_FOR_GAMMA = 3
# The first-order correction for studentization is not reliable below this factor.
_MIN_VARIANCE_FACTOR = 0.5


class QuadraticForm(NamedTuple):
    """The sum of squares of `z_values`, which under the null are normal with this `covariance`.

    Studentized values vary less than normal ones. To first order, that reduces the variance of the
    sum by the fraction k d / n, for d degrees of freedom and n rows whose squared norms have the
    kurtosis k.
    """

    z_values: Array
    covariance: Array
    approx: str
    kurtosis_per_row: float = 0.0

    def compute_statistic(self) -> float:
        if self.approx == "chi2":
            return float(self.z_values @ pinv(self.covariance) @ self.z_values)
        return float(self.z_values @ self.z_values)

    def compute_pvalue(self) -> float:
        statistic, approx = self.compute_statistic(), self.approx
        if approx == "chi2":
            return float(chdtrc(len(self.z_values), max(statistic, 0)))
        first = math.fsum(self.covariance.diagonal().tolist())
        second = float(np.vdot(self.covariance, self.covariance))
        third = float(np.vdot(self.covariance @ self.covariance, self.covariance))
        if third < 1e-200:
            return 1.0
        factor = self._get_variance_factor(first**2 / second)
        # Satterthwaite and Welch: the scaled chi-square with the same mean and variance.
        gamma = first**2 / (second * factor), statistic * first / (second * factor)
        if approx == "gamma":
            return float(chdtrc(*gamma))
        statistic = max(first + (statistic - first) / factor**0.5, 0)
        # Hall, Buckley and Eagleson: the shifted chi-square with the same three cumulants.
        degrees = second**3 / third**2
        matched = float(chdtrc(degrees, max((statistic - first) * second / third + degrees, 0)))
        if statistic < first and (factor < 1 or len(self.z_values) <= _MAX_TERMS_FOR_GAMMA):
            # The shifted chi-square has no mass below its shift, where all p-values would be 1.
            return min(matched, float(chdtrc(*gamma)))
        if approx in ("hbe", "perm"):  # A permutation test only ranks the p-value.
            return matched
        # Lindsay, Pilla and Basak's gamma mixture, if it exists and resolves the p-value.
        try:
            with np.errstate(all="ignore"):
                pvalue = 1 - float(lpb4(self._compute_eigenvalues(), statistic))
        except Exception:  # It signals too few or too equal weights with a bare Exception.
            return matched
        return pvalue if 1e-12 < pvalue <= 1 else matched

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        if self.approx == "chi2":
            return rng.chisquare(len(self.z_values), size)
        eigenvalues = self._compute_eigenvalues()
        excess = (rng.chisquare(1, (size, len(eigenvalues))) - 1) @ eigenvalues
        degrees = eigenvalues.sum() ** 2 / (eigenvalues @ eigenvalues + _TINY)
        return np.asarray(eigenvalues.sum() + excess * self._get_variance_factor(degrees) ** 0.5)

    def _get_variance_factor(self, degrees: float) -> float:
        return max(1 - self.kurtosis_per_row * degrees, _MIN_VARIANCE_FACTOR)

    def _compute_eigenvalues(self) -> Array:
        eigenvalues = np.linalg.eigvalsh(self.covariance)
        return np.asarray(eigenvalues[eigenvalues > 0])


class HarmonicMean(NamedTuple):
    """Two p-values combined by their weighted harmonic mean h; the statistic is -log h.

    `first` gets the fraction `weight` of alpha, so a broad second test costs it little power.
    """

    first: float
    second: float
    weight: float

    def _compute_mean(self) -> float:
        first, second = max(self.first, _TINY), max(self.second, _TINY)
        return 1 / (self.weight / first + (1 - self.weight) / second)

    def compute_statistic(self) -> float:
        return -math.log(self._compute_mean())

    def compute_pvalue(self) -> float:
        """Return h + a b h^2 log((1/h - a) (1/h - b) / (a b)), for the weights a and b.

        That is exact for independent p-values. Positive dependence makes it slightly conservative:
        equal p-values would need h alone.
        """
        mean, product = self._compute_mean(), self.weight * (1 - self.weight)
        logarithm = math.log((1 - mean) / product + mean * mean) - 2 * math.log(mean)
        return min(mean + product * mean * mean * logarithm, 1.0)

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        first, second = 1 - rng.random((2, size))
        return np.asarray(np.log(self.weight / first + (1 - self.weight) / second))


Form = QuadraticForm | HarmonicMean
