"""The training, caching and sampling of generators, shared by both variants of GCIT."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cigan_plugin._batching import split_evenly, split_range
from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array
from cigan_plugin.cache import Cache
from cigan_plugin.citests.procedure import GeneratorWeights, RegressionProcedure
from cigan_plugin.citests.published.dependence import Statistic, bind_statistic
from cigan_plugin.citests.query import Given, ResolvedQuery, StatisticResult, compute_set_key
from cigan_plugin.models.column_basis import encode_response
from cigan_plugin.models.neural.adversarial import AdversarialTrainer
from cigan_plugin.models.neural.batching import TrainingResult
from cigan_plugin.models.neural.conditional import GenerativeModel, train_generative_models
from cigan_plugin.models.neural.runtime import parse_device, require_device
from cigan_plugin.models.neural.settings import TrainingSettings
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.least_squares import Regression, fit_regression
from cigan_plugin.table import Column
from cigan_plugin.table.column import compute_digest

Variable = tuple[Column, Given]
"""A column and its conditioning set."""

# Most generators need no network, so it takes this many to fill the threads' batches.
_GENERATOR_BATCH_SIZE = {"cpu": 256, "cuda": 2048}
# Each generator in training holds its regression and its set's basis.
_MAX_BATCH_ROWS = 3_000_000
_MAX_BATCH_VALUES = 500_000


@dataclass(frozen=True)
class GenerativeProcedure(RegressionProcedure):
    batch_size = 256
    trainer_type: ClassVar[type[AdversarialTrainer]]
    training: TrainingSettings
    statistic: Statistic | None
    n_draws: int

    @property
    def is_cacheable(self) -> bool:
        return not callable(self.statistic)

    @abstractmethod
    def get_generated_columns(self, query: ResolvedQuery) -> tuple[Column, ...]:
        """Return the tested columns that need a generator."""

    @cached_property
    def with_all_stages(self) -> Self:
        """The same procedure with every stage of training."""
        return replace(self, training=self.training._replace(trains_all_stages=True))

    def fit_mean(self, column: Column, basis: Basis) -> Regression:
        return fit_regression(encode_response(column), basis)

    def build_model(self, variable: Variable, basis: Basis) -> GenerativeModel:
        column, given = variable
        fit = self.fit_mean(column, basis)
        seed = int(self.make_rng("train", column, *given).integers(2**63))
        return GenerativeModel(column, fit, fit, self.training, self.trainer_type, seed)

    def train(
        self, variables: Sequence[Variable], cache: Cache, *, with_curves: bool = False
    ) -> list[TrainingResult]:
        # Checked even if no network is needed, so that the error does not depend on the data.
        require_device(self.training.device)
        bases = {given: self.get_basis(given, len(column), cache) for column, given in variables}
        untrained = [self.build_model(variable, bases[variable[1]]) for variable in variables]
        return train_generative_models(untrained, with_curves=with_curves)

    def load_model(self, variable: Variable, weights: Array, cache: Cache) -> GenerativeModel:
        column, given = variable
        basis = self.get_basis(given, len(column), cache)
        return self.build_model(variable, basis).load_weights(weights)

    @cached_property
    def training_key(self) -> bytes:
        """The key without `statistic` and `n_draws`, on which no generator depends."""
        settings = self.VERSION, self.seed, self.training, self.regression_settings
        return compute_digest(type(self).__name__, repr(settings))

    def compute_generator_key(self, column: Column, given: Given) -> bytes:
        return compute_digest(self.training_key, column.digest, compute_set_key(given))

    def needs_training(self, query: ResolvedQuery, cache: Cache) -> bool:
        return any(cache.get_generator(key) is None for key in self._get_variables([query]))

    def load_generators(self, queries: Sequence[ResolvedQuery], cache: Cache) -> GeneratorWeights:
        cached = {key: cache.get_generator(key) for key in self._get_variables(queries)}
        stored = {key: weights for key, weights in cached.items() if weights is not None}
        cache.record_reused_generators(len(stored))
        return stored

    def train_generators(
        self, queries: Sequence[ResolvedQuery], stored: GeneratorWeights, cache: Cache
    ) -> Iterator[GeneratorWeights]:
        variables = {k: v for k, v in self._get_variables(queries).items() if k not in stored}
        n_rows = max(len(query.x) for query in queries)
        max_size = _GENERATOR_BATCH_SIZE[parse_device(self.training.device).type]
        size = max(min(max_size, _MAX_BATCH_ROWS // n_rows), 2)
        for batch in split_evenly(list(variables), math.ceil(len(variables) / size)):
            trained = self.train([variables[key] for key in batch], cache)
            yield {key: result.weights for key, result in zip(batch, trained, strict=True)}

    def _get_variables(self, queries: Sequence[ResolvedQuery]) -> dict[bytes, Variable]:
        return {
            self.compute_generator_key(column, query.given): (column, query.given)
            for query in queries
            if query.given and not query.obstacle
            for column in self.get_generated_columns(query)
        }

    def split_draws(self, n_rows: int) -> list[int]:
        """Split `n_draws` into batch sizes that fit in memory."""
        batches = split_range(self.n_draws, max(_MAX_BATCH_VALUES // n_rows, 1))
        return [batch.stop - batch.start for batch in batches]

    def run_randomization_test(
        self, query: ResolvedQuery, x: Array, copies: Iterator[Array], y: Array
    ) -> StatisticResult:
        """Rank the statistic of `x` and `y` among those of generated copies of `x`."""
        assert self.statistic is not None
        rng = self.make_rng("statistic", query.y)
        compute_statistic = bind_statistic(self.statistic, y, query.given, rng)
        observed = float(compute_statistic(x[None])[0])
        null = np.concatenate([compute_statistic(block) for block in copies])
        return StatisticResult.from_null_draws(observed, null)


def draw_permutations(values: Array, count: int, rng: np.random.Generator) -> Array:
    """Permute the observations (the last axis), which is an exact generator if Z is empty."""
    return np.array([values[..., rng.permutation(values.shape[-1])] for _ in range(count)])
