"""The features of one variable, residualized on the conditioning set."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.citests.statistic.score_function import fit_score_function
from cigan_plugin.models.linalg import center_rows, compute_robust_scale, compute_whitener
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.least_squares import Regression
from cigan_plugin.table import Column

N_FEATURES = 7
_N_NOISE_FEATURES = 2
# The tanh bounds that limit outliers, in units of scale: of the residual, of the scale feature
# before squaring, and of the value.
_RESIDUAL_BOUND, _SCALE_BOUND, _VALUE_BOUND = 2.5, 2.0, 3.0
_FIRST_FREQUENCY, _FREQUENCY_STEP = 4.2, 2.05
# Shrinks a feature that is nearly collinear with earlier ones, instead of amplifying it.
_FEATURE_RIDGE = 0.1
# Rarer levels are shrunk, or their many weak products would mask those of common ones.
_RARE_LEVEL_FRACTION = 0.03
# A score function's weight is its relative information, up to this factor.
_MAX_SCORE_GAIN = 2.0
# A column with a larger fraction of its rows on one value has no density.
_MAX_TIED_FRACTION = 0.1


@dataclass(frozen=True)
class StatisticSettings:
    """The rules that ablations vary. Part of the key of every result and fit."""

    rotates_contrasts: bool = True
    """Put first the contrast that Z predicts best, as the likeliest to depend on others too."""
    min_columns_for_scale_terms: int = 5
    """With this many conditioning columns, the basis may omit terms of the scale."""
    kurtoses: tuple[float, float, float] = (0.0, 2.0, 4.0)
    """E[L^2] / E[L]^2 for a row's sum L of squared products, with 0, 1 or 2 numeric variables.

    These are low for normal noise. A larger true value only makes the test conservative.
    """
    small_sample_rows: tuple[int, int] = (200, 400)
    """The small-sample correction is complete below the first row count, and ends at the second."""
    reduced_basis_pvalue: float = 0.1
    """Below that first count, RCIT drops the basis terms whose F-tests have larger p-values."""
    min_f_test_levels: int = 9
    """A category with this many levels also gets an F-test."""
    refine_below_pvalue: float = 0.1
    """A larger p-value is final: misspecification could only have made it too small."""


@dataclass(frozen=True)
class Features:
    """The residualized features of a variable."""

    values: Array
    """(features, rows), made nearly uncorrelated by `whitener`, and weighted by row."""
    shrinkage: Array
    """(rows,), the fit's shrinkage, by which `values` are divided."""
    sizes: Array
    """Squared norms: about 1, or less for a feature nearly collinear with earlier ones."""
    discrete: bool
    whitener: Array
    score_gain: float = 1.0
    """The Fisher information of the score function, as a multiple of that of the residual."""

    def get_residuals(self, basis: Basis) -> Array:
        """Return the residual, or a category's contrasts, without the row weights."""
        weighted = self.values if self.discrete else self.values[:1]
        return np.asarray(weighted * (self.shrinkage / basis.root_weight))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.shrinkage.nbytes


class FeatureMap:
    """Maps a variable's noise, observed or generated, to features.

    There are `count` of them: the bounded residual, its square, then a square and Fourier features
    of the value, which detect a dependence on a variable that Z mostly predicts. The score function
    is appended. A category's features are the residuals of its indicators.
    """

    def __init__(
        self, column: Column, regression: Regression, count: int = N_FEATURES, learned: bool = False
    ):
        self.discrete, self.count = column.is_discrete, count
        self.regression = self._initial_regression = regression
        self.shrinkage = np.sqrt(regression.residual_variance_fraction)
        self.noise = regression.residual / self.shrinkage
        if not self.discrete:
            tied = not learned and column.modal_fraction > _MAX_TIED_FRACTION
            self.scale = compute_robust_scale(self.noise)
            self.score_function = fit_score_function(
                regression, self.noise[0], self.scale, tied=tied
            )

    def __call__(
        self, noise: Array, rows: slice = slice(None), known: Array | None = None
    ) -> Array:
        """Map (..., 1, rows) `noise` to (..., features, rows), reusing `known` value features."""
        if self.discrete:
            return noise * self.shrinkage[rows]
        if known is None:
            value = noise * self.shrinkage[rows] + self._initial_regression.fitted[:, rows]
            known = compute_value_features(value, self.count)
        residual = np.tanh(noise * (1 / (_RESIDUAL_BOUND * self.scale)))
        size = np.tanh(noise * (1 / (_SCALE_BOUND * self.scale)))
        size *= size
        noise_features = [residual, size][: self.count]
        return np.concatenate([*noise_features, known, self.score_function(noise, rows)], axis=-2)


def compute_value_features(value: Array, count: int) -> Array:
    """Return the features that do not depend on the conditioning set."""
    bounded = np.tanh(value * (1 / _VALUE_BOUND))
    frequencies, phases = _get_fourier_parameters(max(count - _N_NOISE_FEATURES - 1, 0))
    features = np.concatenate([bounded * bounded, np.sin(frequencies * bounded + phases)], axis=-2)
    return features[..., : max(count - _N_NOISE_FEATURES, 0), :]


@cache
def _get_fourier_parameters(count: int) -> tuple[Array, Array]:
    """Return increasing frequencies, and phases that alternate sines and cosines."""
    steps = np.arange(count, dtype=np.float32)[:, None]
    return _FIRST_FREQUENCY + _FREQUENCY_STEP * steps, np.float32(np.pi / 2) * (steps % 2)


def residualize_features(
    feature_map: FeatureMap, settings: StatisticSettings, known: Array | None = None
) -> tuple[Features, Regression]:
    """Residualize the observed features on the basis, which controls the type I error.

    Also return the regression used, which may have more terms than `feature_map.regression`.
    """
    regression, basis = feature_map.regression, feature_map.regression.basis
    residuals = regression.residualize(feature_map(feature_map.noise, known=known))
    has_scale = feature_map.count > 1 and not feature_map.discrete
    if has_scale and len(basis.terms) >= settings.min_columns_for_scale_terms:
        regression, before = regression.add_omitted_terms(residuals[1]), regression
        if regression is not before:
            residuals = regression.residualize(residuals)
    shrinkage = np.sqrt(np.sqrt(regression.residual_variance_fraction))
    residuals *= basis.root_weight / shrinkage
    if feature_map.discrete:
        ridge = _RARE_LEVEL_FRACTION * residuals.shape[1]
        matrix = compute_whitener(residuals, absolute=ridge, relative=0)
        if basis.terms and len(residuals) > 1 and settings.rotates_contrasts:
            predicted = matrix @ center_rows(regression.fitted)
            matrix = np.linalg.eigh(predicted @ predicted.T)[1].T[::-1] @ matrix
    else:
        matrix = compute_whitener(residuals, absolute=1e-3, relative=_FEATURE_RIDGE)
        # The score function substitutes for the residual, so it is not orthogonalized against it.
        matrix[-1] = 0
        squared_norm = (1 + _FEATURE_RIDGE) * float(residuals[-1] @ residuals[-1])
        matrix[-1, -1] = (squared_norm + 1e-20) ** -0.5
    values = matrix @ residuals
    sizes = np.vecdot(values, values).astype(np.float64) + 1e-30
    gain = 1.0
    if not feature_map.discrete:
        # The true score function's correlation with the noise is 1 / sqrt(information).
        r_squared = float(values[0] @ values[-1]) ** 2 / float(sizes[0] * sizes[-1])
        gain = 1 / max(r_squared, 1 / _MAX_SCORE_GAIN)
    return Features(values, shrinkage, sizes, feature_map.discrete, matrix, gain), regression
