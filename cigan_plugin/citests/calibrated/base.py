"""The steps that the calibrated RCIT and GCIT share: per set, per variable, then per query."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from cigan_plugin.cache import Cache
from cigan_plugin.citests.corrections import CorrectionContext, Uncorrected
from cigan_plugin.citests.corrections.autocorrelation import correct_for_autocorrelation
from cigan_plugin.citests.corrections.misspecification import refit_if_misspecified
from cigan_plugin.citests.corrections.sparse_data import combine_with_sparse_data_test
from cigan_plugin.citests.procedure import GeneratorWeights, QueryBatch, RegressionProcedure
from cigan_plugin.citests.query import (
    Given,
    ResolvedQuery,
    StatisticResult,
    UntestableReason,
    compute_set_key,
)
from cigan_plugin.citests.statistic.features import (
    FeatureMap,
    Features,
    StatisticSettings,
    compute_value_features,
    residualize_features,
)
from cigan_plugin.citests.statistic.products import compute_strength_and_sign
from cigan_plugin.models.column_basis import get_response_direction
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.determinism import is_determined
from cigan_plugin.models.regression.least_squares import Regression
from cigan_plugin.models.regression.refinement import refine_regression
from cigan_plugin.table import Column

CORRECTIONS = (combine_with_sparse_data_test, refit_if_misspecified, correct_for_autocorrelation)


class VariableFit(NamedTuple):
    """A variable's features given a set, or None if the set determines it; see `Regression`."""

    features: Features | None
    is_diffuse: bool = False
    joint_gain: float = 0.0

    @property
    def nbytes(self) -> int:
        return 0 if self.features is None else self.features.nbytes


class ConditioningContext(NamedTuple):
    """One conditioning set, with everything that a fit or a statistic on it needs."""

    given: Given
    basis: Basis
    generators: GeneratorWeights
    cache: Cache
    with_null: bool = False
    refine: bool = False


@dataclass(frozen=True)
class CalibratedProcedure(RegressionProcedure):
    """Tests the cross-covariance of residualized features."""

    statistic_settings: StatisticSettings = field(default=StatisticSettings(), kw_only=True)

    @abstractmethod
    def fit_feature_map(self, column: Column, context: ConditioningContext) -> FeatureMap:
        """Regress `column` on the conditioning set, and fit the map from noise to features."""

    @abstractmethod
    def run_feature_test(
        self, query: ResolvedQuery, x: Features, y: Features, context: ConditioningContext
    ) -> StatisticResult:
        """Compute the statistic and the uncorrected p-value."""

    def run_batch(self, batch: QueryBatch) -> Iterator[StatisticResult]:
        queries, generators, cache, with_null = batch
        given = queries[0].given
        basis = self.get_basis(given, len(queries[0].x), cache)
        context = ConditioningContext(given, basis, generators, cache, with_null)
        for query in queries:
            result, correction_context = self.run_uncorrected(query, context)
            if correction_context:
                for correct in CORRECTIONS:
                    result = correct(result, correction_context)
            yield result

    def run_uncorrected(self, query: ResolvedQuery, context: ConditioningContext) -> Uncorrected:
        basis, cache, settings = context.basis, context.cache, self.statistic_settings
        prefix = self.key, compute_set_key(context.given), context.refine
        x, y = (
            cache.get_or_compute((prefix, column.digest), partial(self.fit, column, context))
            for column in (query.x, query.y)
        )
        if x.features is None or y.features is None:
            return StatisticResult(obstacle=UntestableReason.DETERMINED), None
        if x.is_diffuse and y.is_diffuse:
            return StatisticResult(obstacle=UntestableReason.WIDE_SET), None
        features, gain = (x.features, y.features), min(x.joint_gain, y.joint_gain)
        result = self.run_feature_test(query, *features, context)
        strength, sign = compute_strength_and_sign(*features, basis)
        sign *= get_response_direction(query.x) * get_response_direction(query.y)
        refit = partial(self.run_uncorrected, query, context._replace(refine=True))
        inputs = CorrectionContext(query, features, gain, basis, cache, settings, refit)
        return result._replace(strength=strength, sign=sign), inputs

    def fit(self, column: Column, context: ConditioningContext) -> VariableFit:
        feature_map = self.fit_feature_map(column, context)
        regression, known = feature_map.regression, None
        if is_determined(column, context.given, regression):
            return VariableFit(None)
        if not column.is_discrete:
            compute = partial(compute_value_features, regression.target, feature_map.count)
            key = "values", column.digest, feature_map.count
            known = context.cache.get_or_compute(key, compute)
        features, _ = residualize_features(feature_map, self.statistic_settings, known)
        return VariableFit(features, regression.is_diffuse, regression.joint_gain)

    def refine(self, fit: Regression, column: Column, context: ConditioningContext) -> Regression:
        """Return the refined fit if `context` requests it, and otherwise `fit`."""
        if not context.refine:
            return fit
        return refine_regression(fit, self.make_rng("refine", column, *context.given))
