"""The base class of the tests, with the interface that causal-learn and users call."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from causallearn.utils.cit import CIT_Base

from cigan_plugin._options import check_choice, check_number, check_option_names
from cigan_plugin._types import Array, Query
from cigan_plugin.cache import Cache, DiskStore
from cigan_plugin.citests.causal_learn_adapter import validate_search_options
from cigan_plugin.citests.fallback_queries import run_queries
from cigan_plugin.citests.procedure import IndependenceTest, Procedure
from cigan_plugin.citests.query import ResolvedQuery
from cigan_plugin.citests.result import CIResult
from cigan_plugin.citests.scheduler import compute_statistic_result
from cigan_plugin.table import TABLE_OPTIONS, Table, as_table
from cigan_plugin.table.column import compute_digest

_COMMON_OPTIONS = {"seed": 0, "cache_path": None, "variant": "calibrated", **TABLE_OPTIONS}


class CITest(CIT_Base, IndependenceTest):  # type: ignore[misc]
    """A conditional independence test on one table.

    Parameters
    ----------
    data : array or DataFrame
        One row per observation. It is copied, so later changes to it have no effect.
    seed : int, default 0
        With the data, it determines every result.
    cache_path : str or path, optional
        A file that keeps generators and p-values across processes.
    variant : {"calibrated", "paper"}
        The calibrated statistic, or the method as published.
    categorical : list, optional
        Names or indices of columns whose numbers are codes of categories.
    missing : {"error", "drop"}
        "drop" leaves out, test by test, the rows with a missing value in X, Y or Z.
    rows, groups, time, lags, context, targets
        How the rows depend on each other; see :doc:`rows`.
    """

    _SPECIFIC_OPTIONS: ClassVar[dict[str, Any]]

    # CIT_Base.__init__ is not called: it accepts only arrays and opens its own cache.
    def __init__(self, data: Any, **options: Any):
        validate_search_options(options)
        defaults = _COMMON_OPTIONS | self._SPECIFIC_OPTIONS
        check_option_names(type(self).__name__, options, list(defaults))
        self.options = defaults | {name: _to_builtin(value) for name, value in options.items()}
        check_number("seed", self.options["seed"], 0, 2**64, integer=True)
        check_choice("variant", self.options["variant"], ["calibrated", "paper"])
        self.cache_path = self.options["cache_path"]
        if not isinstance(self.cache_path, str | None):
            raise TypeError(f"cache_path must be a path; got {self.cache_path!r}.")
        self.procedure = self._build_procedure()
        self._set_table(as_table(data, self.options))
        self.cache = Cache(None if self.cache_path is None else DiskStore(self.cache_path))

    def _set_table(self, table: Table) -> None:
        self.table, indices = table, range(len(table.names))
        self.pvalue_cache: dict[str, Any] = {}
        self._ambiguous_names = {n for i, n in enumerate(table.names) if n != i and n in indices}

    @abstractmethod
    def _build_procedure(self) -> Procedure:
        """Validate `options` and build the procedure that they describe."""

    @property
    def sample_size(self) -> int:
        return self.table.n_rows

    @property
    def num_features(self) -> int:
        return len(self.table.names)

    @property
    def data(self) -> Array:
        """The table as numbers, with codes for categories."""
        return np.column_stack([column.values for column in self.table.columns])

    @property
    def data_hash(self) -> str:
        return compute_digest(*(column.digest for column in self.table.columns)).hex()

    def save_to_local_cache(self) -> None:
        """Do nothing: each result is written to `cache_path` as soon as it is computed."""

    def __call__(self, X: Any, Y: Any, condition_set: Iterable[Any] | None = None) -> float:
        """Return the p-value for X and Y given `condition_set`: indices, or string names."""
        query = self._validate_query((X, Y, condition_set))
        *_, cache_key = self.get_formatted_XYZ_and_cachekey(*query)
        self.pvalue_cache[cache_key] = pvalue = self._compute_pvalue(query)
        return pvalue

    def _compute_pvalue(self, query: Query) -> float:
        return run_queries([(self, [query])])[0][0].pvalue

    def pvalues(self, queries: Sequence[Query], *, n_jobs: int | None = 1) -> Array:
        """Return an array with the p-value of each query, faster than separate calls.

        Parameters
        ----------
        queries : sequence of (X, Y, conditioning set)
        n_jobs : int, default 1
            The number of joblib workers.
        """
        (results,) = run_queries([(self, list(map(self._validate_query, queries)))], n_jobs=n_jobs)
        return np.array([result.pvalue for result in results])

    def result(self, x: Any, y: Any, given: Iterable[Any] | None = None) -> CIResult:
        """Return the :class:`CIResult` for the columns named `x` and `y`, given those named."""
        return self._compute_result(self._resolve_names(x, y, given), ordered=False)

    def copy_with_table(self, table: Table) -> Self:
        other = copy(self)
        other._set_table(table)
        return other

    def _validate_query(self, query: Any) -> Query:
        if not hasattr(query, "__len__") or isinstance(query, str) or len(query) != 3:
            raise TypeError(
                f"A query is (X, Y, conditioning set), as in (0, 1, []); got {query!r}."
            )
        xs, ys = self._resolve_group(query[0]), self._resolve_group(query[1])
        if len(xs) > 1 or len(ys) > 1:
            raise ValueError(
                f"X and Y must be one column each; got {query[0]!r} and {query[1]!r}. For groups "
                "of columns, call an RCIT or RCoT: test([0, 1], [2, 3], [4])."
            )
        given = set(map(self._resolve_index, to_column_tuple(query[2])))
        return self._build_query(xs[0], ys[0], given)

    def _resolve_names(self, x: Any, y: Any, given: Iterable[Any] | None) -> Query:
        first, second, *others = map(self.table.get_index, (x, y, *to_column_tuple(given)))
        return self._build_query(first, second, set(others))

    def _build_query(self, x: int, y: int, given: set[int]) -> Query:
        if x == y:
            raise ValueError(f"X and Y are both {self.table.names[x]!r}. They must differ.")
        if x in given or y in given:
            name = self.table.names[x if x in given else y]
            raise ValueError(f"{name!r} is both tested and conditioned on. Remove it from the set.")
        return x, y, tuple(sorted(given))

    def _resolve_index(self, column: Any) -> int:
        index = self.table.resolve_index(column)
        if self._ambiguous_names and column in self._ambiguous_names:
            raise ValueError(
                f"{column!r} is both an index and the name of another column. Pass names to "
                "result(x, y, given), or use strings as column names."
            )
        return index

    def _resolve_group(self, side: Any) -> list[int]:
        """Return the indices of X or of Y, which causal-learn's own "rcit" accepts as lists."""
        is_group = isinstance(side, (list, set, frozenset, range, np.ndarray, pd.Index))
        if not (is_group or (isinstance(side, tuple) and side not in self.table.names)):
            return [self._resolve_index(side)]
        if not len(side):
            raise ValueError(f"X and Y cannot be empty; got {side!r}.")
        indices = set(map(self._resolve_index, side))
        return sorted(indices, key=lambda index: self.table.columns[index].sort_key)

    def _compute_result(self, query: Query, *, ordered: bool) -> CIResult:
        resolved = ResolvedQuery.from_query(self.table, query, self.cache, ordered=ordered)
        compute = partial(compute_statistic_result, self.procedure, resolved, self.cache)
        direct = compute()
        result = direct.to_query_result(resolved.n_rows)
        if direct.obstacle or resolved.n_rows < self.table.n_rows:
            ((fallback,),) = run_queries([(self, [query])])
            result = fallback if fallback.obstacle else result
        x, y, *given = (self.table.names[index] for index in (*query[:2], *query[2]))
        generated = resolved.x.name if self.method == "gcit" and given else None

        def draw_null() -> Array:
            null = direct.null_distribution
            if null is None:
                null = compute(with_null=True).null_distribution
            return np.empty(0) if null is None else null

        summary = direct.statistic, result.pvalue, result.n_rows, not result.obstacle, generated
        return CIResult(x, y, tuple(given), *summary, result.strength, draw_null)

    def __repr__(self) -> str:
        defaults = _COMMON_OPTIONS | self._SPECIFIC_OPTIONS
        changed = [f", {k}={v!r}" for k, v in self.options.items() if v != defaults[k]]
        return f"{type(self).__name__}({self.sample_size} x {self.num_features}{''.join(changed)})"

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # PC deep-copies its test with its graph; no result depends on the test's state.
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # cache_path is dropped, so that a pickle loads where that path does not exist.
        return partial(type(self), **self.options | {"cache_path": None}), (self.table,)


def to_column_tuple(given: Any) -> tuple[Any, ...]:
    """Return a conditioning set, which may be None or a single column, as a tuple."""
    if given is None:
        return ()
    is_collection = isinstance(given, tuple) or pd.api.types.is_list_like(given)
    return tuple(given) if is_collection else (given,)


def _to_builtin(value: Any) -> Any:
    """Convert an option to built-in types, so that it has a stable key and can be saved."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {_to_builtin(key): _to_builtin(item) for key, item in value.items()}
    return [_to_builtin(item) for item in value] if pd.api.types.is_list_like(value) else value
