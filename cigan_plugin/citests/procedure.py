"""The interfaces of a test: its table-independent computation, and that bound to a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from hashlib import sha256
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array, Query
from cigan_plugin.cache import Cache
from cigan_plugin.citests.query import (
    Given,
    QueryResult,
    ResolvedQuery,
    StatisticResult,
    compute_set_key,
)
from cigan_plugin.models.column_basis import ColumnBasis
from cigan_plugin.models.regression.basis import DEFAULT_REGRESSION, Basis, RegressionSettings
from cigan_plugin.table import Column, Table
from cigan_plugin.table.column import compute_digest

GeneratorWeights = dict[bytes, Array]
"""The weights of trained generators, by cache key."""


class QueryBatch(NamedTuple):
    """Queries with the same rows and conditioning set, and the generators that they need."""

    queries: Sequence[ResolvedQuery]
    generators: GeneratorWeights
    cache: Cache
    with_null: bool = False


@dataclass(frozen=True)
class Procedure(ABC):
    """A test's computation and settings, independent of any table."""

    VERSION: ClassVar[int]
    """Increment it with any change to the results, to invalidate the cached ones."""
    batch_size: ClassVar[int] = 16
    """The preferred number of queries per worker in one request."""

    seed: int

    @cached_property
    def key(self) -> bytes:
        settings = [getattr(self, field.name) for field in fields(self)]
        description = repr((self.VERSION, settings, QueryResult._fields))
        return compute_digest(type(self).__name__, description)

    @property
    def is_cacheable(self) -> bool:
        """Whether `key` and the data determine the results."""
        return True

    @property
    def task_size(self) -> int:
        """The number of queries that a worker runs before it returns their results."""
        return 2 * self.batch_size

    def get_max_threads(self, n_rows: int) -> int:
        """Return the number of conditioning sets worth processing concurrently."""
        return 1

    def make_rng(self, purpose: str, *columns: Column) -> np.random.Generator:
        """Create a random stream from `seed`, `purpose` and the columns' fingerprints alone."""
        fingerprints = b"".join([column.fingerprint for column in columns])
        entropy = compute_digest(str(self.seed), purpose, fingerprints)
        return np.random.default_rng(int.from_bytes(entropy))

    def load_generators(self, queries: Sequence[ResolvedQuery], cache: Cache) -> GeneratorWeights:
        """Return the weights in `cache` that `queries` need."""
        return {}

    def train_generators(
        self, queries: Sequence[ResolvedQuery], stored: GeneratorWeights, cache: Cache
    ) -> Iterator[GeneratorWeights]:
        """Train the generators that `queries` need and `stored` lacks, batch by batch."""
        return iter(())

    @abstractmethod
    def run_batch(self, batch: QueryBatch) -> Iterator[StatisticResult]:
        """Yield the result of each query, with null draws if `batch.with_null` is set."""


@dataclass(frozen=True, kw_only=True)
class RegressionProcedure(Procedure):
    """A procedure that regresses variables on a basis of functions of the conditioning set."""

    basis_size: int | None = None
    regression_settings: RegressionSettings = DEFAULT_REGRESSION

    def get_basis(self, given: Given, n_rows: int, cache: Cache) -> Basis:
        def build_basis() -> Basis:
            terms = [
                cache.get_or_compute(("terms", c.digest), partial(ColumnBasis, c)) for c in given
            ]
            # No column seeds the basis, so it is invariant to row permutations.
            return Basis(terms, n_rows, size, self.make_rng("basis"), settings)

        size, settings = self.basis_size, self.regression_settings
        key = "basis", self.seed, size, settings, n_rows, compute_set_key(given)
        return cache.get_or_compute(key, build_basis)


class IndependenceTest(ABC):
    """A procedure bound to a table: one of this package's tests, or one of causal-learn's."""

    method: str
    options: dict[str, Any]
    procedure: Procedure
    table: Table
    cache: Cache

    def compute_key(self, query: Query) -> bytes:
        """Hash the columns' content, which fixes their rows and roles, and the row layout."""
        (x, y, given), columns = query, self.table.columns
        pair = sorted([columns[x].digest, columns[y].digest])
        conditioning = sorted([columns[index].digest for index in given])
        layout = self.table.structure.get_layout((x, y, *given))
        rows = [layout.digest, bytes(bool(self.table.lags))] if layout else []
        return sha256(b"".join([self.procedure.key, *pair, *conditioning, *rows])).digest()[:16]

    @abstractmethod
    def copy_with_table(self, table: Table) -> Self:
        """Return the same test on another table."""
