"""GCIT as published (Bellot and van der Schaar, 2019)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.citests.generative import GenerativeProcedure, draw_permutations
from cigan_plugin.citests.procedure import QueryBatch
from cigan_plugin.citests.query import ResolvedQuery, StatisticResult
from cigan_plugin.models.column_basis import encode_by_frequency
from cigan_plugin.models.neural.adversarial import PublishedTrainer
from cigan_plugin.models.neural.checks import is_null_fit
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.least_squares import Regression
from cigan_plugin.table import Column

# Lenient: dropping a real fit causes false rejections, whereas keeping a null fit only costs power.
_FIT_ALPHA = 0.025


@dataclass(frozen=True)
class PaperGCIT(GenerativeProcedure):
    """Ranks a statistic of X and Y among its values on copies of X from one generator."""

    VERSION = 3
    trainer_type = PublishedTrainer

    def get_generated_columns(self, query: ResolvedQuery) -> tuple[Column, ...]:
        return (query.x,)

    def fit_mean(self, column: Column, basis: Basis) -> Regression:
        """Drop an insignificant fit: it memorizes noise, which makes the copies depend on Y."""
        fit = super().fit_mean(column, basis)
        return fit.to_intercept_only() if is_null_fit(fit, _FIT_ALPHA) else fit

    def run_batch(self, batch: QueryBatch) -> Iterator[StatisticResult]:
        for query in batch.queries:
            variable = query.x, query.given
            rng = self.make_rng("null", query.x, *query.given)
            if query.given:
                weights = batch.generators[self.compute_generator_key(*variable)]
                model = self.load_model(variable, weights, batch.cache)
                x, sample = model.observed, model.sample_training_rows
            else:
                x = _encode_values(query.x)
                sample = partial(draw_permutations, x)
            copies = (_rescale(sample(count, rng), x) for count in self.split_draws(len(x)))
            y = _encode_values(query.y)
            yield self.run_randomization_test(query, _rescale(x, x), copies, _rescale(y, y))


def _encode_values(column: Column) -> Array:
    return encode_by_frequency(column) if column.is_discrete else column.normalized


def _rescale(values: Array, observed: Array) -> Array:
    """Apply the affine map that takes the range of `observed` to the unit interval."""
    return np.asarray((values - observed.min()) / np.ptp(observed))
