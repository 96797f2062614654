"""The calibrated statistic, a weighted sum of squared cross-covariances, and its effect size."""

import math
from functools import cache
from itertools import chain, product, repeat
from typing import NamedTuple

import numpy as np

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array
from cigan_plugin.citests.statistic.features import Features, StatisticSettings
from cigan_plugin.citests.statistic.tails import Form, HarmonicMean, QuadraticForm
from cigan_plugin.models.linalg import compute_gram
from cigan_plugin.models.regression.basis import Basis

_WeightedIndices = list[tuple[int, float]]

_SCALE, _SQUARE, _SCORE_FUNCTION = 1, 2, -1
# The fraction of alpha for the primary products, with 0, 1 or 2 numeric variables.
_PRIMARY_WEIGHTS = 0.85, 0.68, 0.62
# Of the scale feature, the square and each Fourier feature, times the other residual.
_FEATURE_WEIGHTS = 0.46, 0.5, 0.32, 0.22, 0.1, 0.06
_SCALE_WEIGHTS = {(_SCALE, _SCALE): 0.14, (_SCALE, _SQUARE): 0.04, (_SQUARE, _SCALE): 0.04}
_MINOR_CONTRAST_WEIGHT, _MODIFIER_WEIGHT = 0.45, 0.48
# A product's minimum variance, relative to independence: in general, and for two categories.
# Rare events that never coincide have a tiny sample variance, which would appear significant.
_VARIANCE_FLOORS = 0.6, 0.9
# A step has 0.64 of its variance in the linear term; a U with an interior minimum has less.
_MIN_LINEAR_FRACTION = 0.6
# The chi-square below which the linear term's sign is noise.
_MIN_SIGN_CHI_SQUARE = 3.0


def _assign_roles(
    n_features: int, discrete: bool, conditional: bool
) -> tuple[_WeightedIndices, _WeightedIndices, _WeightedIndices]:
    """Return a variable's residual, score-function and remaining features, with their weights."""
    if discrete:
        n_minor = n_features - 1
        minor = _MINOR_CONTRAST_WEIGHT / max(n_minor, 1) ** 0.25
        contrasts = list(enumerate([1, *[minor if conditional else 1] * n_minor]))
        return contrasts, contrasts, []
    weights = chain(_FEATURE_WEIGHTS, repeat(_FEATURE_WEIGHTS[-1]))
    others = list(zip(range(1, n_features - 1), weights, strict=False))
    return [(0, 1)], [(_SCORE_FUNCTION, 1)], others


def _pair_features(xs: _WeightedIndices, ys: _WeightedIndices) -> dict[tuple[int, int], float]:
    return {(i, j): v * w for (i, v), (j, w) in product(xs, ys)}


class _ProductLayout(NamedTuple):
    """The feature indices of each product: primary products first, those with modifiers last."""

    first: Array
    second: Array
    weights: Array
    n_primary: int
    x_score_functions: slice
    y_score_functions: slice


@cache
def _build_layout(
    x_kind: tuple[int, bool], y_kind: tuple[int, bool], conditional: bool, n_modifiers: int
) -> _ProductLayout:
    """Select the products; score-function and value features only multiply residuals or scales.

    Both are hard to center, and the product of two centering errors would appear as dependence.
    """
    x_residuals, x_functions, x_others = _assign_roles(*x_kind, conditional)
    y_residuals, y_functions, y_others = _assign_roles(*y_kind, conditional)
    primary = _pair_features(x_residuals, y_residuals)
    n_residual = len(primary)
    primary |= _pair_features(x_residuals, y_functions)
    y_score_functions = slice(n_residual, len(primary))
    primary |= _pair_features(x_functions, y_residuals)
    x_score_functions = slice(y_score_functions.stop, len(primary))
    secondary = _pair_features(x_others, y_residuals) | _pair_features(x_residuals, y_others)
    candidates = _pair_features(x_others[:2], y_others[:2])
    secondary |= {pair: _SCALE_WEIGHTS[pair] for pair in candidates if pair in _SCALE_WEIGHTS}
    products = [(*pair, weight) for pair, weight in (primary | secondary).items()]
    products += [(0, 0, _MODIFIER_WEIGHT / n_modifiers**0.5) for _ in range(n_modifiers)]
    first, second, weights = (np.array(part) for part in zip(*products, strict=True))
    score_functions = x_score_functions, y_score_functions
    return _ProductLayout(first, second, weights, len(primary), *score_functions)


def _compute_fisher_factor(x: Array, y: Array, degrees: int) -> float:
    """Return the ratio of Fisher's z to the studentized covariance of bounded residuals.

    At a correlation r, the products' mean square is about 1 + r^2 times that under independence.
    With m residual `degrees` of freedom, the studentized sum is thus r sqrt(m / (1 + r^2)), whereas
    Fisher's z is atanh(r) sqrt(m - 2).
    """
    r = abs(float(x @ y)) / (math.sqrt(float(x @ x) * float(y @ y)) + 1e-30)
    r = min(max(r, 1e-6), 0.999)
    return math.sqrt((1 + r * r) * (1 - 2 / max(degrees, 3))) * math.atanh(r) / r


class Products:
    """Row-wise products of the features of X and Y, whose means are zero under the null.

    The primary products detect correlation: each residual times the other residual and its score
    function. With `modified`, the product of the residuals is also multiplied by each column of Z,
    to detect a dependence whose sign changes with Z.
    """

    def __init__(
        self, x: Features, y: Features, basis: Basis, settings: StatisticSettings, *, modified: bool
    ):
        self._y = y.values
        self._modifiers = basis.modifiers if modified else basis.modifiers[:0]
        kinds = (len(x.values), x.discrete), (len(y.values), y.discrete)
        layout = _build_layout(*kinds, bool(basis.terms), len(self._modifiers))
        self._first, self._second, weights = layout[:3]
        self._n_primary = layout.n_primary
        self._n_unmodified = len(weights) - len(self._modifiers)
        n_numeric = 2 - x.discrete - y.discrete
        self._primary_weight = _PRIMARY_WEIGHTS[n_numeric]
        self._kurtosis = settings.kurtoses[n_numeric] / len(x.shrinkage)
        self._shrinkage = x.shrinkage * y.shrinkage
        self._degrees = len(x.shrinkage) - len(basis.orthonormal)
        low, high = settings.small_sample_rows
        exponent = min((high - len(x.shrinkage)) / (high - low), 1)
        self._correction_exponent = exponent if n_numeric == 2 else 0
        sizes = x.sizes[self._first] * y.sizes[self._second]
        self._weights = weights * sizes
        self._weights[layout.x_score_functions] *= x.score_gain
        self._weights[layout.y_score_functions] *= y.score_gain
        if len(self._modifiers):
            sizes[self._n_unmodified :] *= basis.modifier_variances
            self._weights[self._n_unmodified :] *= basis.modifier_weights
        floor = _VARIANCE_FLOORS[x.discrete and y.discrete]
        floor = floor * basis.weight_variance_factor / len(self._shrinkage)
        self._min_variance = sizes * floor

    def build_form(self, x_values: Array, approx: str = "hbe") -> Form:
        """Build the statistic and its null distribution for these features of X."""
        sums, covariance = self._compute_moments(x_values)
        variances = covariance.diagonal()
        z_values = sums * np.sqrt(self._weights / np.maximum(variances, self._min_variance))
        scale = np.sqrt(self._weights / (variances + 1e-60))
        split = self._n_primary
        covariance *= scale * scale[:, None]
        if self._correction_exponent > 0:
            factor = _compute_fisher_factor(x_values[0], self._y[0], self._degrees)
            z_values[:split] *= factor**self._correction_exponent
        primary = QuadraticForm(z_values[:split], covariance[:split, :split], approx)
        if split == len(z_values):
            return primary
        rest = slice(split, None)
        secondary = QuadraticForm(z_values[rest], covariance[rest, rest], approx, self._kurtosis)
        pvalues = primary.compute_pvalue(), secondary.compute_pvalue()
        return HarmonicMean(*pvalues, self._primary_weight)

    def _compute_moments(self, x_values: Array) -> tuple[Array, Array]:
        """Return the products' sums and their uncentered covariance."""
        sums: Array | float = 0.0
        covariance: Array | float = 0.0
        for rows in split_range(len(self._shrinkage)):
            products = x_values[:, rows].take(self._first, axis=0)
            products *= self._y[:, rows].take(self._second, axis=0)
            if len(self._modifiers):
                products[self._n_unmodified :] *= self._modifiers[:, rows]
            sums = sums + products @ self._shrinkage[rows]
            covariance = covariance + compute_gram(products)
        return np.asarray(sums), np.asarray(covariance)


def compute_strength_and_sign(x: Features, y: Features, basis: Basis) -> tuple[float, int]:
    """Return the root of an adjusted partial R^2, and the residual correlation's sign or 0.

    The R^2 is that of one variable's residual on the other's features, in the better direction, or
    on the other residual times a column of Z. For categories it is eta^2, or Cramer's V^2.
    """
    null_r2 = 1 / max(x.values.shape[1] - len(basis.orthonormal), 1)
    covariances = x.values @ y.values.T
    squares = covariances * covariances
    unit = float(x.sizes[0] * y.sizes[0])
    if x.discrete or y.discrete:
        # A numeric variable's later features stay shrunk by their collinearity, and its score
        # function, which repeats its residual, is omitted.
        sizes = (side.sizes if side.discrete else side.sizes[:1] for side in (x, y))
        squares = squares / np.outer(*sizes)
        squares = squares[: None if x.discrete else -1, : None if y.discrete else -1]
        blocks = squares[: None if x.discrete else 1], squares.T[: None if y.discrete else 1]
        explained = max(float(b.sum() - null_r2 * b.size) / len(b) for b in blocks)
    else:
        lines = squares[0, :-1].tolist(), squares[:-1, 0].tolist()
        explained = max(sum(line) / unit - null_r2 * len(line) for line in lines)
    covariance = float(covariances[0, 0])
    linear = covariance**2 / unit
    if len(basis.modifiers):
        products = x.values[0] * y.values[0]
        modified = basis.modifiers @ products
        best = max((modified * modified / basis.modifier_variances).tolist())
        # The largest of k chi-squares is seldom above 1 + 2 log 2k.
        best -= float(products @ products) * (1 + 2 * math.log(2 * len(modified)))
        explained = max(explained, linear + best / unit)
    # The nonlinear terms count against a sign only beyond two standard errors.
    margin = 2 * null_r2 * math.sqrt(2 * max(squares.shape))
    threshold = max(_MIN_LINEAR_FRACTION * (explained - margin), _MIN_SIGN_CHI_SQUARE * null_r2)
    sign = int(math.copysign(1, covariance)) if linear > threshold else 0
    return math.sqrt(min(max(explained, 0), 1)), sign
