"""The regression of one variable on a conditioning set."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.models import linalg
from cigan_plugin.models.column_basis import compute_link_terms, select_probe_rows
from cigan_plugin.models.regression.basis import MAX_NARROW_COLUMNS, Basis, BasisValues
from cigan_plugin.models.transforms import Standardizer

TermFunction = Callable[[BasisValues], Array]
"""Computes (terms, rows) on any rows. Not a closure, so that a regression can be pickled."""

_N_LINK_TERMS, _MAX_LINK_INDICES = 6, 3
# A row that the fit interpolates has no residual noise to scale up.
_MIN_VARIANCE_FRACTION = 0.02
# A regressor of unit variance is shrunk away if less than this fraction of it is new.
_REGRESSOR_RIDGE = 1e-3
_MAX_REGRESSORS_PER_ROW = 0.8
# The search for omitted terms: its rounds, the columns or pairs that each adds, and how many times
# as much as noise a further nonlinear term has to explain.
_MAX_ROUNDS, _MAX_ADDED, _TERM_PENALTY = 4, 8, 3.0
# The z-score of a narrow set's pairs or Fourier features from which a fit gets link terms.
_LINK_Z = 2.0
# A residual still depends on a wide set from this z-score, which is low as X and Y both need it,
# or within this many standard errors of a wholly diffuse residual's statistic.
_DIFFUSE_Z, _DIFFUSE_MARGIN = 1.1, 3.1


class _Extension(NamedTuple):
    """Adds the regressors ``whitener @ (terms - projection @ earlier regressors)``."""

    term_functions: tuple[TermFunction, ...]
    projection: Array
    whitener: Array


class Regression(NamedTuple):
    """An immutable fit of `target` on `basis` and on orthonormal `extra_regressors`."""

    target: Array
    basis: Basis
    extra_regressors: Array
    residual: Array
    leverage_complement: Array
    coefficients: Array
    """(outputs, size): on the basis, then on the extra regressors."""
    extensions: tuple[_Extension, ...] = ()
    is_diffuse: bool = False
    joint_gain: float = 0.0
    """The excess chi-square of the joint and link terms; large if interactions may remain."""

    @property
    def fitted(self) -> Array:
        return np.asarray(self.target - self.residual)

    @property
    def coordinates(self) -> Array:
        """The coefficients of the first output on the basis."""
        return self.coefficients[0, : len(self.basis.orthonormal)]

    @property
    def residual_variance_fraction(self) -> Array:
        """One minus each row's leverage: the fraction of its noise variance in the residual."""
        return np.asarray(np.maximum(self.leverage_complement, _MIN_VARIANCE_FRACTION))

    @property
    def size(self) -> int:
        return len(self.basis.orthonormal) + len(self.extra_regressors)

    def predict(self, values: BasisValues) -> Array:
        """Return the (outputs, rows) predictions at ``values = basis.evaluate(parents)``."""
        return np.asarray(self.coefficients @ self.compute_regressors(values))

    def compute_regressors(self, values: BasisValues) -> Array:
        """Return the (size, rows) basis and extra regressors at `values`."""
        regressors = values.orthonormal
        for functions, projection, whitener in self.extensions:
            if not functions:
                raise ValueError("Cannot predict: add_regressors was given no term_functions.")
            terms = np.concatenate([function(values) for function in functions])[: len(whitener)]
            regressors = np.vstack([regressors, whitener @ (terms - projection @ regressors)])
        return regressors

    def residualize(self, rows: Array) -> Array:
        rows, extra = linalg.project_out(rows, self.basis.orthonormal), self.extra_regressors
        return linalg.project_out(rows, extra) if len(extra) else rows

    def add_regressors(
        self, terms: Array, *term_functions: TermFunction, n_projections: int = 1
    ) -> "Regression":
        """Return the fit with as many unit-variance `terms` added as the row count allows.

        `term_functions` compute them on new rows, for `predict`. They are orthogonalized against
        the present regressors `n_projections` times.
        """
        basis, extra, size = self.basis.orthonormal, self.extra_regressors, self.size
        capacity = int(_MAX_REGRESSORS_PER_ROW * basis.shape[1]) - size
        if capacity <= 0:
            return self
        terms = terms[:capacity]
        projection = np.zeros((len(terms), size), dtype=np.float32)
        for _ in range(n_projections):
            terms = _regress(terms, basis, projection[:, : len(basis)])
            if len(extra):
                terms = _regress(terms, extra, projection[:, len(basis) :])
        ridge = _REGRESSOR_RIDGE * basis.shape[1]
        whitener = linalg.compute_whitener(terms, absolute=ridge, relative=1e-5)
        added = linalg.apply_whitener(whitener, terms)
        coefficients = np.zeros((len(self.target), len(added)), dtype=np.float32)
        return self._replace(
            extra_regressors=np.concatenate([extra, added]) if len(extra) else added,
            residual=_regress(self.residual, added, coefficients),
            leverage_complement=self.leverage_complement - linalg.compute_leverage(added),
            coefficients=np.concatenate([self.coefficients, coefficients], axis=1),
            extensions=(*self.extensions, _Extension(term_functions, projection, whitener)),
        )

    def add_link_terms(self, index: Array, compute_index: TermFunction) -> "Regression":
        """Add a cosine series in each of the first few rows of `index`."""
        return self.add_regressors(*_fit_link(index, compute_index))

    def add_omitted_terms(self, residual: Array) -> "Regression":
        """Add the terms outside the basis that explain `residual`; return `self` if none does."""
        function = _select_omitted_terms(self.basis, residual)
        return self.add_regressors(function(self.basis), function) if function else self

    def to_intercept_only(self) -> "Regression":
        """Return the fit of the mean alone, on the same basis."""
        coefficients = np.zeros_like(self.coefficients[:, : len(self.basis.orthonormal)])
        coefficients[:, 0] = self.coefficients[:, 0]
        residual, ones = linalg.center_rows(self.target.copy()), np.ones_like(self.target[0])
        return Regression(self.target, self.basis, residual[:0], residual, ones, coefficients)


def fit_regression(target: Array, basis: Basis) -> Regression:
    """Fit (outputs, rows) `target` on `basis`, then omitted terms, then a link function."""
    extra = np.empty((0, target.shape[1]), dtype=np.float32)
    coefficients = (basis.orthonormal @ target.T).T
    residual = target - coefficients @ basis.orthonormal
    fit = Regression(target, basis, extra, residual, basis.leverage_complement, coefficients)
    if basis.original_scale_maps:
        fit = _add_original_scale_fits(fit)
    initial = fit
    for _ in range(_MAX_ROUNDS if basis.terms else 0):
        fit, previous = fit.add_omitted_terms(fit.residual[0]), fit
        if fit is previous:
            break
    if len(basis.terms) > 1:
        fit = _add_link_unless_additive(fit, baseline=fit if basis.has_pairs else initial)
    # Tested now, as regressors added later would hide the dependence without removing it.
    return fit if basis.has_linear else fit._replace(is_diffuse=_is_diffuse(fit))


def _regress(rows: Array, orthonormal: Array, total_coefficients: Array) -> Array:
    """Return the residuals of `rows`, and add their coefficients to `total_coefficients`."""
    coefficients = (orthonormal @ rows.T).T
    total_coefficients += coefficients
    fitted: Array = coefficients @ orthonormal
    return np.subtract(rows, fitted, out=fitted)


def _fit_link(index: Array, compute_index: TermFunction) -> tuple[Array, TermFunction]:
    standardizer = Standardizer.fit(index[:_MAX_LINK_INDICES])
    return _expand_index(standardizer, index), partial(_evaluate_link, standardizer, compute_index)


def _evaluate_link(scaler: Standardizer, compute_index: TermFunction, values: BasisValues) -> Array:
    return _expand_index(scaler, compute_index(values))


def _expand_index(standardizer: Standardizer, index: Array) -> Array:
    index = standardizer.transform(index[:_MAX_LINK_INDICES])
    return compute_link_terms(index, _N_LINK_TERMS // len(index)).reshape(-1, index.shape[1])


def _add_link_unless_additive(fit: Regression, baseline: Regression) -> Regression:
    """Add link terms of the fitted value, unless a narrow set's joint terms are insignificant.

    All terms added since `baseline` count towards `joint_gain`.
    """
    basis = fit.basis
    joint = fit.coordinates[len(basis.orthonormal) - basis.n_pairs - basis.n_fourier :]
    pairs, fourier = joint[: basis.n_pairs], joint[basis.n_pairs :]
    if basis.has_pairs and len(basis.terms) <= MAX_NARROW_COLUMNS and len(fit.target) == 1:
        variance = _estimate_variance(fit)
        if all(
            float(block @ block) / variance <= len(block) + _LINK_Z * math.sqrt(2 * len(block))
            for block in (pairs, fourier)
        ):
            return fit
    linked = fit.add_link_terms(fit.fitted, fit.predict)
    before, after = baseline.residual[0], linked.residual[0]
    explained = float(fourier @ fourier) + float(before @ before) - float(after @ after)
    n_terms = len(fourier) + linked.size - baseline.size
    return linked._replace(joint_gain=explained / _estimate_variance(linked) - n_terms)


def _estimate_variance(fit: Regression) -> float:
    residual = fit.residual[0]
    return float(residual @ residual) / max(len(residual) - fit.size, 1) + 1e-30


def _add_original_scale_fits(fit: Regression) -> Regression:
    """Add the linear fits on the columns' original scales, and link terms of their best blend.

    Nonlinear terms distort the whole fit a little, so its own link misses that of a plain sum.
    """
    basis, target = fit.basis, fit.target[:1]
    slopes = target @ basis.orthonormal[1 : 1 + len(basis.linear)].T
    # What these fits add is small, and matters in proportion to the noise.
    slopes /= linalg.compute_mean_square(fit.residual) ** 0.5 + 1e-3
    compute_fits = partial(_compute_original_scale_fits, slopes)
    fits = compute_fits(basis)
    whitener = linalg.compute_whitener(fits, absolute=1e-6, relative=1e-5)
    weights = target @ (whitener @ fits).T @ whitener
    links, compute_links = _fit_link(weights @ fits, partial(combine_terms, weights, compute_fits))
    return fit.add_regressors(np.concatenate([fits, links]), compute_fits, compute_links)


def _compute_original_scale_fits(slopes: Array, values: BasisValues) -> Array:
    return np.concatenate([slopes @ scale_map for scale_map in values.original_scale_maps])


def combine_terms(weights: Array, compute_terms: TermFunction, values: BasisValues) -> Array:
    return np.asarray(weights @ compute_terms(values))


def _is_diffuse(fit: Regression) -> bool:
    """Test whether the residual still depends on the columns of a set too wide to regress on.

    This is the score test of a variance component (Goeman, van de Geer and van Houwelingen 2006).
    """
    columns, residual = fit.residualize(fit.basis.linear), fit.residual[0]
    kernel = columns.T @ columns
    residual_df = len(kernel) - fit.size
    statistic = residual @ kernel @ residual / (residual @ residual + 1e-20)
    null_mean, squared_norm = kernel.trace() / residual_df, np.vdot(kernel, kernel)
    error = np.sqrt(max(2 * (squared_norm / residual_df - null_mean**2) / residual_df, 0))
    # On few rows even a wholly diffuse residual has a small statistic, and must still be detected.
    upper = squared_norm / (kernel.trace() + 1e-20) - _DIFFUSE_MARGIN * error
    return bool(statistic > min(null_mean + _DIFFUSE_Z * error, upper))


def _select_omitted_terms(basis: Basis, residual: Array) -> TermFunction | None:
    rows = select_probe_rows(len(residual))
    probe = residual[rows] / (linalg.compute_mean_square(residual[rows]) + 1e-20) ** 0.5
    series, factors = _select_nonlinear_terms(basis, probe), np.empty((1, 0), dtype=int)
    if not basis.has_linear:
        statistics = (basis.linear[:, rows] @ probe) ** 2 / len(probe)
        factors = _select_significant(statistics)[None]
    elif not basis.has_pairs and basis.settings.finds_pairs:
        linear, pairs = basis.linear[:, rows], basis.get_pairs()
        weighted = linear * probe
        # Studentized, or a product of rare indicators would be significant by chance.
        statistics = (weighted @ linear.T) ** 2 / (weighted**2 @ (linear**2).T + 1)
        factors = pairs[:, _select_significant(statistics[*pairs])]
    return partial(_compute_omitted_terms, series, factors) if series or factors.size else None


def _compute_omitted_terms(series: dict[int, slice], factors: Array, values: BasisValues) -> Array:
    """Stack a slice of some columns' nonlinear terms, and products of (order, terms) `factors`."""
    blocks = [values.terms[i].compute_nonlinear(span.stop)[span] for i, span in series.items()]
    return np.concatenate([*blocks, values.linear[factors].prod(axis=0)])


def _select_nonlinear_terms(basis: Basis, probe: Array) -> dict[int, slice]:
    """Select each column's further terms up to the best by Mallows' Cp, and two more."""
    start = basis.n_nonlinear
    # The logarithm corrects for multiple testing over the columns.
    threshold = _TERM_PENALTY + math.log(len(basis.terms))
    candidates = []
    for index, term in enumerate(basis.terms):
        if term.n_nonlinear > start:
            z_scores = (term.probes[start:] @ probe).tolist()
            gains = list(accumulate([z * z - _TERM_PENALTY for z in z_scores]))
            if (gain := max(gains)) > threshold:
                candidates.append((-gain, index, slice(start, start + gains.index(gain) + 3)))
    return {index: span for _, index, span in sorted(candidates)[:_MAX_ADDED]}


def _select_significant(statistics: Array) -> Array:
    """Return the indices of the largest chi-squares above the universal threshold, 2 log(count)."""
    above = np.flatnonzero(statistics > 2 * np.log(len(statistics) + 1))
    return above[np.argsort(-statistics[above], kind="stable")[:_MAX_ADDED]]
