"""An adapter for causal-learn's tests, and guards against calls that it mishandles silently."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from inspect import currentframe, signature
from threading import RLock
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from causallearn.utils import cit
from joblib import parallel_config

from cigan_plugin._lazy import cached_property
from cigan_plugin._options import check_number, check_option_names, format_option
from cigan_plugin._types import Array, Query
from cigan_plugin.cache import Cache, MemoryStore
from cigan_plugin.citests.procedure import IndependenceTest, Procedure, QueryBatch
from cigan_plugin.citests.query import StatisticResult
from cigan_plugin.table import Table
from cigan_plugin.table.column import compute_digest

_KERNELS = ["kernelX", "kernelY", "kernelZ", "kwidthx", "kwidthy", "kwidthz", "est_width", "polyd"]

OPTIONS: Mapping[str, Sequence[str]] = {
    **{name: [] for name in ("fisherz", "mv_fisherz", "chisq", "gsq")},
    "kci": [*_KERNELS, "null_ss", "approx", "use_gp"],
    "fastkci": ["K", "J", "use_gp"],
    "d_separation": ["true_dag"],
}
"""The options that each built-in test reads. It would silently ignore any other."""

_NUMERIC_TESTS = ("fisherz", "mv_fisherz", "kci", "fastkci", "causal-learn's rcit")
_DISCRETE_TESTS = ("chisq", "gsq")
_FAST_TESTS = ("fisherz", "mv_fisherz", "d_separation", *_DISCRETE_TESTS)

_GLOBAL_RNG_LOCK = RLock()
_MISSING_VALUE_SEARCHES = {"mvpc_alg": "mvpc", "mvcdnod_alg": "mvcdnod"}
_ROW_OPTIONS = ("groups", "time", "lags", "context", "targets")


@dataclass(frozen=True)
class CausalLearnProcedure(Procedure):
    """A causal-learn test, and the index in its data of each table column."""

    VERSION = 1

    name: str
    test: Any
    data_indices: Mapping[int, int]

    @cached_property
    def key(self) -> bytes:
        return compute_digest(str(id(self)))

    @property
    def task_size(self) -> int:
        # A slow test returns after each conditioning set, so that an interruption loses little.
        return super().task_size if self.name in _FAST_TESTS else 1

    def run_batch(self, batch: QueryBatch) -> Iterator[StatisticResult]:
        indices = self.data_indices
        for query in batch.queries:
            x, y, given = query.indices
            arguments = indices[x], indices[y], tuple([indices[z] for z in given if z in indices])
            if self.name in _FAST_TESTS:
                pvalue = float(self.test(*arguments))
            else:
                with _seed_global_rng(crc32(repr((int(self.seed), arguments)).encode())):
                    pvalue = float(self.test(*arguments))
            if np.isnan(pvalue):
                raise ValueError(
                    f"The test {self.name!r} gave no p-value for {query.x.name!r} and "
                    f"{query.y.name!r} given {[column.name for column in query.given]}. "
                    f"Use another test, or a lower {format_option('max_depth')}."
                )
            yield StatisticResult(np.nan, pvalue)


class CausalLearnTest(IndependenceTest):
    """A test of causal-learn, or one registered with it: a name, or an instance on the same data.

    The option ``seed`` fixes the draws of the random tests.
    """

    def __init__(self, test: Any, table: Table, options: Mapping[str, Any]) -> None:
        self._source, self.table = test, table
        self.options = {"seed": 0, **options}
        self.method = test if isinstance(test, str) else _get_test_name(test)
        # Only for these tests do the name, the options and the data determine the results.
        self._is_builtin = isinstance(test, str) and test in _NUMERIC_TESTS + _DISCRETE_TESTS
        self.cache = Cache() if self._is_builtin else Cache(memory=MemoryStore())
        digests = [column.digest for column in table.columns]
        self._key = compute_digest(self.method, repr(sorted(self.options.items())), *digests)
        check_number("seed", self.options["seed"], 0, np.inf, integer=True)
        if not isinstance(test, str):
            check_option_names("A configured causal-learn test", options, ["seed"])
            _check_same_data(test.data, table)
        elif test in OPTIONS:
            check_option_names(f"The test {test!r}", options, ["seed", *OPTIONS[test]])
            if test == "d_separation" and "true_dag" not in options:
                raise TypeError("'d_separation' needs true_dag, a DiGraph on the column indices.")

    def copy_with_table(self, table: Table) -> "CausalLearnTest":
        if not isinstance(self._source, str):
            raise TypeError(
                "A configured causal-learn test is tied to its rows. "
                f"Pass its name and options instead, such as test={self.method!r}."
            )
        return CausalLearnTest(self._source, table, self.options)

    def validate_table(self) -> None:
        """Raise ValueError if the test's p-values would be undefined or invalid on the table."""
        for column in self.table.columns:
            problem = None
            if self.method in _NUMERIC_TESTS + _DISCRETE_TESTS and not column.is_complete:
                problem = None if self.method == "mv_fisherz" else "has missing values"
            is_multilevel = column.levels is not None and column.n_distinct > 2
            if self.method in _NUMERIC_TESTS and is_multilevel:
                problem = f"has {column.n_distinct} categories, whose codes are not numeric values"
            if self.method in _DISCRETE_TESTS and column.n_distinct > len(column) / 2:
                problem = f"has {column.n_distinct} different values, too many for categories"
            if problem:
                raise ValueError(
                    f"The test {self.method!r} cannot take column {column.name!r}, "
                    f"which {problem}. Use {format_option('test', 'rcit')}."
                )

    def compute_key(self, query: Query) -> bytes:
        return self._key + repr(query).encode()

    @cached_property
    def procedure(self) -> Procedure:
        build = partial(CausalLearnProcedure, self.options["seed"], self.method)
        columns = self.table.columns
        used = list(range(len(columns)))
        if not isinstance(self._source, str):
            return build(self._source, dict(enumerate(used)))
        if self._is_builtin:
            # Their rounding depends on the column order. Other tests may rely on the indices.
            used = [i for i in used if not columns[i].is_constant]
            used.sort(key=lambda i: columns[i].sort_key)
        options = dict(self.options)
        if "seed" not in signature(cit._custom_ci_tests.get(self.method, cit.CIT_Base)).parameters:
            del options["seed"]
        test = cit.CIT(np.column_stack([columns[i].values for i in used]), self.method, **options)
        return build(test, {i: index for index, i in enumerate(used)})


def _get_test_name(test: Any) -> str:
    """Return a unique name: causal-learn's RCIT and FastKCI both have the method "kci"."""
    known = {cit.RCIT: "causal-learn's rcit", cit.FastKCI: "fastkci"}
    return known.get(type(test)) or getattr(test, "method", "custom")


@contextmanager
def _seed_global_rng(seed: int) -> Iterator[None]:
    """Lock, seed and restore NumPy's global generator, which causal-learn's tests use."""
    # FastKCI would otherwise start unseeded workers on every core.
    with _GLOBAL_RNG_LOCK, parallel_config(backend="sequential"):
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002


def _check_same_data(data: Array, table: Table) -> None:
    # Ranks are compared because the counting tests keep only codes of their data.
    if data.shape != (table.n_rows, len(table.names)) or not all(
        column.levels is not None
        or pd.Series(values).rank().equals(pd.Series(column.values).rank())
        for values, column in zip(data.T, table.columns, strict=True)
    ):
        raise ValueError(
            "The causal-learn test was built on other data than this table. "
            "Build it on the same rows and columns, or pass its name instead."
        )


def register_default_test_guard(names: Collection[str]) -> None:
    """Run a test in `names` even if it is passed under a keyword that the search ignores.

    ``pc`` and ``fci`` name their test argument differently, and pass any other keyword to their
    default test, Fisher-z, which ignores it.
    """
    # causal-learn has no public view of its registry.
    default = cit._custom_ci_tests.get(cit.fisherz, cit.FisherZ)

    class NamedOrDefault(cit.CIT_Base):  # type: ignore[misc]
        def __new__(cls, data: Any, **options: Any) -> Any:
            for keyword, value in options.items():
                name = value if isinstance(value, str) else getattr(value, "method", None)
                if isinstance(name, str) and name.lower() in names:
                    return cit.CIT(data, options.pop(keyword), **options)
            return default(data, **options)

    cit.register_ci_test(cit.fisherz, NamedOrDefault)


def validate_search_options(options: Mapping[str, Any]) -> None:
    """Reject options that causal-learn's searches mishandle, by inspecting the call stack."""
    frame = currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("causallearn.search."):
            continue
        if option := _MISSING_VALUE_SEARCHES.get(frame.f_code.co_name):
            raise ValueError(
                f"With {option}=True, causal-learn replaces this test by a linear one. Leave "
                f'{option} out, and pass missing="drop" if values are missing.'
            )
        for option in _ROW_OPTIONS:
            if options.get(option) is not None:
                raise ValueError(
                    "causal-learn's searches treat every column as a variable. For "
                    f"`{option}`, use cigan_plugin.discover."
                )
