"""GCIT: the calibrated variant."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array
from cigan_plugin.citests.calibrated.base import (
    CalibratedProcedure,
    ConditioningContext,
    VariableFit,
)
from cigan_plugin.citests.generative import GenerativeProcedure, draw_permutations
from cigan_plugin.citests.query import ResolvedQuery, StatisticResult
from cigan_plugin.citests.statistic.features import FeatureMap, Features, residualize_features
from cigan_plugin.citests.statistic.products import Products
from cigan_plugin.models.column_basis import encode_response
from cigan_plugin.models.distributions import GaussianMixture
from cigan_plugin.models.linalg import compute_mean_square, compute_robust_scale
from cigan_plugin.models.neural.adversarial import ShapeTrainer
from cigan_plugin.models.neural.conditional import GenerativeModel
from cigan_plugin.models.regression.least_squares import Regression, fit_regression
from cigan_plugin.table import Column

# The Monte Carlo error of the mean, a quarter of a feature's scale, only weakens it as a regressor.
_N_CENTERING_DRAWS = 16
_ROW_BATCH_SIZE = 1024
# The weight of the learned score function. RCIT's has the rest, against overfitting.
_LEARNED_FRACTION = 0.8
# Its relative information is raised to this power, chosen on random mechanisms, up to this bound.
# A larger weight would mask the correlation, the only signal if this variable is the cause.
_LEARNED_EXPONENT, _MAX_LEARNED_GAIN = 2.0, 3.6


class LearnedFeatureMap(FeatureMap):
    """Standardizes the residual features by each row's scale, and uses a learned score function."""

    def __init__(self, column: Column, regression: Regression, density: GaussianMixture):
        super().__init__(column, regression, learned=True)
        self._density = density
        # The other variable's score function also weights the rows, so only the root is applied.
        root = np.sqrt(density.scale)
        self._relative_scale = root * (compute_robust_scale(self.noise / root) / self.scale)
        learned = compute_mean_square(density.compute_score_function(regression.residual))
        matched = compute_mean_square(self.score_function(self.noise, slice(None)))
        self._learned_weight = _LEARNED_FRACTION / (learned**0.5 + 1e-20)
        self._matched_weight = (1 - _LEARNED_FRACTION) / (matched**0.5 + 1e-20)

    def __call__(
        self, noise: Array, rows: slice = slice(None), known: Array | None = None
    ) -> Array:
        features = super().__call__(noise, rows, known)
        standardized = super().__call__(noise / self._relative_scale[rows], rows, known)
        learned = self._density.compute_score_function(noise * self.shrinkage[rows], rows)
        blend = self._learned_weight * learned + self._matched_weight * features[..., -1:, :]
        return np.concatenate([standardized[..., :2, :], features[..., 2:-1, :], blend], axis=-2)


@dataclass(frozen=True)
class CalibratedGCIT(CalibratedProcedure, GenerativeProcedure):
    """RCIT's statistic, with each variable's mean and score function from its generator."""

    VERSION = 3
    trainer_type = ShapeTrainer

    def get_generated_columns(self, query: ResolvedQuery) -> tuple[Column, ...]:
        return query.x, query.y

    def _get_model(self, column: Column, context: ConditioningContext) -> GenerativeModel:
        variable, cache = (column, context.given), context.cache
        key = self.compute_generator_key(*variable)
        if (weights := context.generators.get(key)) is None:
            weights = cache.get_generator(key)
        if weights is None:
            # The generator for a null distribution is trained on first use.
            weights = self.train([variable], cache)[0].weights
            cache.add_generators({key: weights})
        return self.build_model(variable, context.basis).load_weights(weights)

    def fit(self, column: Column, context: ConditioningContext) -> VariableFit:
        fit = super().fit(column, context)
        if fit.features is None:
            return fit
        gain = min(fit.features.score_gain**_LEARNED_EXPONENT, _MAX_LEARNED_GAIN)
        return fit._replace(features=replace(fit.features, score_gain=gain))

    def fit_feature_map(self, column: Column, context: ConditioningContext) -> FeatureMap:
        if not context.given:
            return FeatureMap(column, fit_regression(encode_response(column), context.basis))
        model = self._get_model(column, context)
        regression = self.refine(model.regression, column, context)
        # If refinement adds terms, the generator learned misfit as noise and would reintroduce it.
        if len(regression.extra_regressors) > len(model.regression.extra_regressors):
            return FeatureMap(column, regression)
        if (density := model.noise_density) is None:
            feature_map = FeatureMap(column, regression)
        else:
            feature_map = LearnedFeatureMap(column, regression, density)
        if len(model.weights.adversarial):
            rng = self.make_rng("centre", column, *context.given)
            # Regressed out rather than subtracted, so that a poor generator adds no bias.
            means = _compute_mean_features(model, feature_map, rng)
            feature_map.regression = regression.add_regressors(means)
        return feature_map

    def run_feature_test(
        self, query: ResolvedQuery, x: Features, y: Features, context: ConditioningContext
    ) -> StatisticResult:
        blocks = self._generate_features(query, x, context)
        if self.statistic is not None:
            copies = (block[:, 0] for block in blocks)
            return self.run_randomization_test(query, x.values[0], copies, y.values[0])
        products = Products(x, y, context.basis, self.statistic_settings, modified=True)
        form, null = products.build_form(x.values), None
        if context.with_null:
            forms = (products.build_form(copy) for block in blocks for copy in block)
            null = np.array([form.compute_statistic() for form in forms])
        return StatisticResult(form.compute_statistic(), form.compute_pvalue(), null)

    def _generate_features(
        self, query: ResolvedQuery, x: Features, context: ConditioningContext
    ) -> Iterator[Array]:
        """Yield the features of `n_draws` copies of X, in blocks of (copies, features, rows)."""
        rng = self.make_rng("null", query.x, *context.given)
        counts = self.split_draws(len(query.x))
        if not context.given:
            yield from (draw_permutations(x.values, count, rng) for count in counts)
            return
        feature_map = self.fit_feature_map(query.x, context)
        _, regression = residualize_features(feature_map, self.statistic_settings)
        model = self.with_all_stages._get_model(query.x, context)
        row_weights = context.basis.root_weight / x.shrinkage
        for count in counts:
            features = feature_map(model.sample_residuals(count, rng) / feature_map.shrinkage)
            yield x.whitener @ (regression.residualize(features) * row_weights)


def _compute_mean_features(
    model: GenerativeModel, feature_map: FeatureMap, rng: np.random.Generator
) -> Array:
    """Return each row's standardized mean features under the generator, as (features, rows)."""
    noise = model.sample_residuals(_N_CENTERING_DRAWS, rng) / feature_map.shrinkage
    chunks = split_range(noise.shape[2], _ROW_BATCH_SIZE)
    means = np.hstack([feature_map(noise[..., rows], rows).mean(axis=0) for rows in chunks])
    return np.asarray(means / (feature_map(feature_map.noise).std(axis=1, keepdims=True) + 1e-20))
