"""The input of a search algorithm."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array
from cigan_plugin.table import Column, Table


@dataclass(frozen=True)
class Constraints:
    """`Knowledge` as boolean arrays on variable indices; ``[a, b]`` stands for ``a --> b``."""

    later: Array
    """True where ``a`` is in a later tier than ``b``."""
    forbidden: Array
    required: Array
    not_causes: Array
    """True where ``a`` does not cause ``b``, though a hidden cause may still join them."""
    exogenous: Array
    """For each variable, whether it takes no arrowhead."""

    @property
    def impossible(self) -> Array:
        """The directions that any rule excludes."""
        into_exogenous = self.exogenous & ~np.eye(len(self.exogenous), dtype=bool)
        return np.asarray(self.later | self.forbidden | self.not_causes | into_exogenous)


@dataclass(frozen=True)
class Problem:
    """A table and the settings of one search.

    Variables are indexed in the order of their content, so no tie depends on the column order.
    """

    table: Table
    column_indices: tuple[int, ...]
    """Each variable's column index in `table`."""
    constraints: Constraints
    hidden_causes: bool
    alpha: float
    max_depth: int
    batch_size: int
    """The number of queries in a batch."""
    max_speculative_tests: int = 0
    """If no more tests than this remain at a depth, all of them run, needed or not."""
    background: frozenset[int] = frozenset()
    """Variables that come first and whose own causes are not sought, such as lagged ones.

    They get no edges among themselves, and are not assumed independent either.
    """
    max_parents: int | None = None
    """The maximum number of parents of a variable in an order search."""
    seed: int = 0
    """The test's ``seed`` option, for the search's own random draws."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.table.columns[i] for i in self.column_indices)

    @cached_property
    def constant(self) -> frozenset[int]:
        """The variables that take part in no test."""
        return frozenset(x for x, column in enumerate(self.columns) if column.is_constant)

    def to_column_indices(self, variables: Iterable[int]) -> tuple[int, ...]:
        return tuple([self.column_indices[x] for x in variables])
