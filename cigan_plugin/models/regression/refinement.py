"""A slower, adaptive regression, for functions of Z that the basis omits."""

import math
from functools import partial

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.models import linalg
from cigan_plugin.models.column_basis import TANH_SCALE
from cigan_plugin.models.regression import kernels
from cigan_plugin.models.regression.basis import Basis, BasisValues
from cigan_plugin.models.regression.kernels import KernelFit
from cigan_plugin.models.regression.least_squares import Regression, TermFunction
from cigan_plugin.models.transforms import standardize
from cigan_plugin.table.column import select_rows

_MAX_COLUMNS, _N_TERMS = 32, 5
_ORDERS = np.arange(_N_TERMS + 1, dtype=np.float32)[:, None]
# Smooth functions have most of their variance in the first products.
_PAIR_WEIGHTS = (1 + _ORDERS[:-1] + _ORDERS[:-1].T) ** -0.7
# The series spans the tanh of the values up to about three standard deviations.
_TANH_LIMIT = 0.85
# Keeps products of rare indicators from being significant by chance; a fraction of their variance.
_VARIANCE_OFFSET = 0.05
# Up to 256 MiB of extra regressors, of which a round holds several copies.
_MAX_ENTRIES = 2**26
_MAX_SCREENED_ROWS, _MAX_PILOT_ROWS = 4096, 1400
_MAX_ROUNDS, _MIN_TERMS, _MAX_TERMS = 4, 12, 320
# A surface's terms per root of n, in 1, 2, 3 or more directions.
_TERMS_PER_ROOT_ROW = 1.0, 2.6, 6.0, 7.0
# The maximum of extra regressors per row, as each costs the test a degree of freedom.
_MAX_TERM_FRACTION = 0.35
# The z-scores that an interacting pair, the first surface and later surfaces need. After the first
# surface, a weak bias is likely.
_PAIR_Z, _FIRST_SURFACE_Z, _NEXT_SURFACE_Z = 3.0, 3.0, 1.2
# Of two surfaces, the larger has to gain this much more for each further term.
_TERM_PENALTY = 0.5
# Chi-squares of five terms, and of two, that about one irrelevant column in seven exceeds.
_MEAN_THRESHOLD, _SCALE_THRESHOLD = 8.0, 4.0
# The scale and the pairs say more about a column's part in an interaction than the mean does.
_INTERACTION_WEIGHT = 3.0


class _RelevanceScreen:
    """Tests a short cosine series in the most relevant `columns` of `basis.linear`, on `rows`."""

    def __init__(self, basis: Basis, response: Array, residual: Array, rows: Array | slice):
        self.rows, self.columns = rows, basis.frequent_indices
        if len(self.columns) > _MAX_COLUMNS:
            linear = basis.linear[:, rows][self.columns]
            targets = standardize(np.array([response, np.abs(residual)])[:, rows]).T
            relevance = sum(((x @ targets) ** 2).sum(axis=1) for x in (linear, np.abs(linear)))
            self.columns = self.columns[np.argsort(-relevance, kind="stable")[:_MAX_COLUMNS]]
        self.inputs = basis.linear[:, rows][self.columns]
        bounded = np.clip(np.tanh(self.inputs / TANH_SCALE) / _TANH_LIMIT, -1, 1)
        angles = np.float32(np.pi / 2) * (bounded + 1)
        series = [linalg.orthonormalize(np.cos(_ORDERS * angle), absolute=1e-2) for angle in angles]
        self._series = np.array(series)[:, 1:]

    def _compute_chi_squares(self, values: Array, n_terms: int = _N_TERMS) -> Array:
        """Return, for each column, the chi-square of its first `n_terms` terms."""
        z_scores = self._series[:, :n_terms] @ standardize(values[self.rows])
        return np.asarray((z_scores * z_scores).sum(axis=1))

    def compute_pair_statistics(self, values: Array) -> Array:
        """Return, for each pair of columns, a z-score for the products of their terms."""
        width, _, n_rows = self._series.shape
        terms = self._series.reshape(-1, n_rows) * n_rows**0.5
        weighted = terms * standardize(values[self.rows])
        variances = (weighted * weighted) @ (terms * terms).T
        excess = ((weighted @ terms.T) ** 2 - variances) / (variances + _VARIANCE_OFFSET * n_rows)
        totals = np.einsum("iajb,ab->ij", excess.reshape((width, _N_TERMS) * 2), _PAIR_WEIGHTS)
        np.fill_diagonal(totals, 0)
        return np.asarray(totals / np.sqrt(2 * np.vdot(_PAIR_WEIGHTS, _PAIR_WEIGHTS)))

    def estimate_metric(self, response: Array, nonlinear: Array, residual: Array) -> Array:
        """Average the columns' relevance with the mean gradient and Hessian (Li 1992)."""
        scale = np.maximum(self._compute_chi_squares(np.abs(residual), 2) - _SCALE_THRESHOLD, 0)
        pairs = np.maximum(self.compute_pair_statistics(nonlinear) - _PAIR_Z, 0).sum(axis=1)
        mean = np.maximum(self._compute_chi_squares(response) - _MEAN_THRESHOLD, 0)
        diagonal = np.sqrt(1 + mean + _INTERACTION_WEIGHT * (scale + pairs))
        inputs, response, nonlinear = self.inputs, response[self.rows], nonlinear[self.rows]
        gradient = inputs @ response / (response.std() + 1e-20)
        hessian = (inputs * nonlinear) @ inputs.T / (nonlinear.std() + 1e-20)
        moments = linalg.compute_gram(np.column_stack([gradient, hessian]))
        return np.asarray(np.diag(diagonal / diagonal.sum()) + moments / (moments.trace() + 1e-20))


def refine_regression(fit: Regression, rng: np.random.Generator) -> Regression:
    """Add smooth surfaces to `fit` while they explain more than noise would.

    Each round tries two: one in the likeliest pair of columns, and one in the few directions that
    a kernel regression finds. A surface gets more terms than is best for prediction, since a test
    needs less bias. They are fitted by least squares, so the leverages account for them.
    """
    basis = fit.basis
    if not basis.is_refinable:
        return fit
    response = fit.target[0]
    rows = select_rows(len(response), _MAX_SCREENED_ROWS)
    screen = _RelevanceScreen(basis, response, fit.residual[0], rows)
    nonlinear, width = _remove_linear_part(response, basis), len(screen.columns)
    untried = 1 - np.eye(width)
    for round_index in range(_MAX_ROUNDS):
        if _get_capacity(fit) < _MIN_TERMS:
            break
        metric = screen.estimate_metric(response, nonlinear, fit.residual[0])
        learned = kernels.fit_kernel_and_metric(screen.inputs, nonlinear[rows], metric, rng)
        candidates = [_add_index_surface(fit, screen.columns, learned, not round_index, rng)]
        statistics = screen.compute_pair_statistics(fit.residual[0]) * untried
        pair = list(np.unravel_index(statistics.argmax(), statistics.shape))
        if statistics.max() > _PAIR_Z:
            terms, function = _fit_surface(fit, screen.columns[pair], np.eye(2), rng)
            # So many terms overlap the fit's that one projection leaves them far from orthogonal.
            candidates.append(fit.add_regressors(terms, function, n_projections=2))
        gains, dfs = np.transpose([_compute_gain(fit, candidate) for candidate in candidates])
        # Choosing a surface fits noise too: most of all directions learned from a residual.
        gains -= [width * (2 if round_index else 1), width // 2][: len(gains)]
        best = int(np.argmax(gains - _TERM_PENALTY * dfs))
        min_z = _NEXT_SURFACE_Z if round_index else _FIRST_SURFACE_Z
        if gains[best] <= min_z * math.sqrt(2 * dfs[best]):
            break
        if best:
            untried[pair, pair[::-1]] = 0
        fit = candidates[best]
        response = nonlinear = fit.residual[0]
    return fit


def fit_pilot(
    residual: Array, response: Array, basis: Basis, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Fit a kernel regression of `residual` on Z; return held-out rows and its predictions there.

    Its cost does not grow with the table. `response`, whose residual that is, suggests directions.
    """
    rows = np.arange(len(residual))[select_rows(len(residual), 2 * _MAX_PILOT_ROWS)]
    training, held_out = np.split(rng.permutation(rows), [min(len(rows) * 2 // 3, _MAX_PILOT_ROWS)])
    screen = _RelevanceScreen(basis, response, residual, training)
    metric = screen.estimate_metric(response, _remove_linear_part(response, basis), residual)
    fit = kernels.fit_kernel_and_metric(screen.inputs, residual[training], metric, rng)
    return held_out, fit.predict(basis.linear[screen.columns[:, None], held_out])


def _remove_linear_part(response: Array, basis: Basis) -> Array:
    """Return the nonlinear part, which shows its direction better than the basis's residual."""
    linear = basis.orthonormal[: 1 + len(basis.linear)]
    return np.asarray(linalg.project_out(response[None], linear)[0])


def _add_index_surface(
    fit: Regression, columns: Array, learned: KernelFit, with_slopes: bool, rng: np.random.Generator
) -> Regression:
    """Add a surface in the directions of the `learned` metric.

    `with_slopes` adds a Gauss-Newton step in the directions, whose small errors matter on a steep
    function. Slopes that were learned from a residual would mostly repeat its noise.
    """
    eigenvalues, directions = np.linalg.eigh(learned.metric)
    kept = eigenvalues >= kernels.MIN_DIRECTION_RATIO * eigenvalues[-1]
    ratios = eigenvalues[kept] / (eigenvalues[-1] + 1e-300) + 1e-9
    directions = directions[:, kept].T
    # The fourth root keeps some resolution along the lesser directions.
    terms, function = _fit_surface(fit, columns, ratios[:, None] ** 0.25 * directions, rng)
    active, rank = columns, len(directions)
    if rank > 2:
        active = columns[learned.metric.diagonal() > 0]
        with_slopes &= len(active) != rank and len(active) * rank <= len(terms) / 2
    if not with_slopes:
        return fit.add_regressors(terms, function, n_projections=2)
    gradients = learned.compute_gradients(fit.basis.linear[columns])
    slopes = (directions @ gradients).astype(np.float32)
    scales = np.sqrt(linalg.compute_mean_squares(slopes))[:, None] + 1e-20
    terms = np.concatenate([terms, *(slopes / scales)[:, None] * fit.basis.linear[active]])
    step = partial(_evaluate_slope_terms, learned, directions / scales, columns, active)
    return fit.add_regressors(terms, function, step, n_projections=2)


def _evaluate_slope_terms(
    fit: KernelFit, directions: Array, columns: Array, active: Array, values: BasisValues
) -> Array:
    slopes = directions @ fit.compute_gradients(values.linear[columns])
    return np.concatenate(slopes[:, None] * values.linear[active], dtype=np.float32)


def _fit_surface(
    fit: Regression, columns: Array, mapping: Array, rng: np.random.Generator
) -> tuple[Array, TermFunction]:
    """Return radial terms in ``mapping @ linear[columns]``, and their function."""
    points = mapping @ fit.basis.linear[columns]
    count = int(_TERMS_PER_ROOT_ROW[: len(mapping)][-1] * math.sqrt(points.shape[1]))
    count = min(count, _MAX_TERMS, _get_capacity(fit))
    radial, terms = kernels.fit_radial_basis(points, count, rng)
    return terms, partial(_evaluate_surface, radial, columns, mapping)


def _evaluate_surface(
    radial: kernels.RadialBasis, columns: Array, mapping: Array, values: BasisValues
) -> Array:
    return radial.evaluate(mapping @ values.linear[columns])


def _get_capacity(fit: Regression) -> int:
    n_extra, n_rows = fit.extra_regressors.shape
    return int(min(_MAX_ENTRIES // n_rows, int(_MAX_TERM_FRACTION * n_rows)) - n_extra)


def _compute_gain(before: Regression, after: Regression) -> tuple[float, float]:
    """Return the excess chi-square of the added terms, and their degrees of freedom.

    Noise would explain each row's variance times its added leverage, however heteroscedastic.
    """
    leverage = before.leverage_complement - after.leverage_complement
    variances = after.residual[0] ** 2 / after.residual_variance_fraction
    df = max(float(leverage.sum()), 1.0)
    old, new = (linalg.compute_mean_square(fit.residual[0]) for fit in (before, after))
    return len(leverage) * (old - new) / (float(leverage @ variances) / df + 1e-30) - df, df
