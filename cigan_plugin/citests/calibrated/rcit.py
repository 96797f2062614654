"""RCIT and RCoT: the calibrated variant."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc

from cigan_plugin._types import Array
from cigan_plugin.citests.calibrated.base import CalibratedProcedure, ConditioningContext
from cigan_plugin.citests.corrections import Uncorrected
from cigan_plugin.citests.procedure import RegressionProcedure
from cigan_plugin.citests.query import ResolvedQuery, StatisticResult
from cigan_plugin.citests.statistic.features import N_FEATURES, FeatureMap, Features
from cigan_plugin.citests.statistic.products import Products
from cigan_plugin.citests.statistic.tails import Form
from cigan_plugin.models.column_basis import encode_response
from cigan_plugin.models.linalg import compute_mean_squares, project_out
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.least_squares import fit_regression
from cigan_plugin.table import Column

_N_DRAWS = 1000
# A basis of this nominal size keeps only its minimum: each column's linear term and two powers.
_REDUCED_BASIS_SIZE = 2
# On fewer rows a fit is mostly interpreter time, which threads cannot share.
_MIN_ROWS_PER_THREAD = 900
# Each thread holds a basis of its own.
_MAX_CONCURRENT_ROWS = 2_000_000


@dataclass(frozen=True)
class RandomFeatureProcedure(RegressionProcedure):
    """The options and the null distribution of both variants."""

    approx: str
    n_features: int | None
    rcit: bool

    def get_max_threads(self, n_rows: int) -> int:
        return min(n_rows // _MIN_ROWS_PER_THREAD, _MAX_CONCURRENT_ROWS // n_rows)

    def evaluate_form(
        self, query: ResolvedQuery, build_form: Callable[..., Form], x: Array, with_null: bool
    ) -> StatisticResult:
        """Compare ``build_form(x, approx)`` with its null distribution; `x` is (features, rows)."""
        form = build_form(x, self.approx)
        statistic = form.compute_statistic()
        if self.approx != "perm" and not with_null:
            return StatisticResult(statistic, form.compute_pvalue())
        rng = self.make_rng("null", query.x, query.y, *query.given)
        if self.approx != "perm":
            return StatisticResult(statistic, form.compute_pvalue(), form.sample(_N_DRAWS, rng))
        permutations = (rng.permutation(x.shape[1]) for _ in range(_N_DRAWS))
        null = np.array([build_form(x[:, p], "perm").compute_statistic() for p in permutations])
        return StatisticResult.from_null_draws(statistic, null)


@dataclass(frozen=True)
class CalibratedRCIT(RandomFeatureProcedure, CalibratedProcedure):
    VERSION = 3

    def run_uncorrected(self, query: ResolvedQuery, context: ConditioningContext) -> Uncorrected:
        """On few rows, save degrees of freedom if neither variable needs the full basis."""
        settings, n_rows = self.statistic_settings, len(query.x)
        is_small = self.basis_size is None and n_rows < settings.small_sample_rows[0]
        if is_small and not (query.layout or query.x.is_discrete or query.y.is_discrete):
            reduced = replace(self, basis_size=_REDUCED_BASIS_SIZE)
            basis = reduced.get_basis(query.given, n_rows, context.cache)
            pvalue = _compute_extra_terms_pvalue(query, basis, context.basis)
            if pvalue > settings.reduced_basis_pvalue:
                return reduced.run_uncorrected(query, context._replace(basis=basis))
        return super().run_uncorrected(query, context)

    def fit_feature_map(self, column: Column, context: ConditioningContext) -> FeatureMap:
        regression = fit_regression(encode_response(column), context.basis)
        regression = self.refine(regression, column, context)
        return FeatureMap(column, regression, self.n_features or N_FEATURES)

    def run_feature_test(
        self, query: ResolvedQuery, x: Features, y: Features, context: ConditioningContext
    ) -> StatisticResult:
        products = Products(x, y, context.basis, self.statistic_settings, modified=self.rcit)
        return self.evaluate_form(query, products.build_form, x.values, context.with_null)


def _compute_extra_terms_pvalue(query: ResolvedQuery, reduced: Basis, full: Basis) -> float:
    """Return the smaller p-value, for X and for Y, of the F-test of `full` against `reduced`."""
    n_extra = len(full.orthonormal) - len(reduced.orthonormal)
    if n_extra <= 0 or not full.has_linear:
        return 0.0
    responses = np.array([query.x.normalized, query.y.normalized])
    before = compute_mean_squares(project_out(responses, reduced.orthonormal))
    after = compute_mean_squares(project_out(responses, full.orthonormal))
    degrees = len(query.x) - len(full.orthonormal)
    ratio = max(float(np.max(before / (after + 1e-12))) - 1, 0)
    return float(fdtrc(n_extra, degrees, ratio * degrees / n_extra))
