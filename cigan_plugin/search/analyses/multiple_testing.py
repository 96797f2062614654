"""Families of tests with false discovery rate control: `check` and `screen`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from scipy.stats import false_discovery_control

from cigan_plugin._batching import split_range
from cigan_plugin._options import check_number, format_option, suggest_name
from cigan_plugin._types import Query
from cigan_plugin.citests import IndependenceTest, QueryResult
from cigan_plugin.citests.resolve import as_test
from cigan_plugin.graphs import as_graph
from cigan_plugin.search.driver import run_jobs
from cigan_plugin.search.steps import QueryBatch, Steps
from cigan_plugin.table import Table
from cigan_plugin.table.redundancy import find_copies

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Bounds the second round of tests when most pairs are contradicted.
_MAX_ALTERNATIVES_PER_END = 3
_QUERY_BATCH_SIZE_PER_WORKER = 64


class Check(pd.DataFrame):
    """The DataFrame that `check` returns, whose ``plot`` draws the p-values."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":  # type: ignore[override]
        """Plot the evidence against each independence, strongest first."""
        from cigan_plugin.plotting.matplotlib.analyses import plot_check

        return plot_check(self, ax)


def check(
    data: Any,
    graph: object,
    test: Any = "rcit",
    *,
    alpha: float = 0.05,
    hidden: Iterable[Hashable] = (),
    n_jobs: int = 1,
    progress: bool = True,
    **options: Any,
) -> Check:
    """Test the independences that a graph implies: one for each pair without an edge.

    Parameters
    ----------
    data : DataFrame or array
    graph
        A DAG, CPDAG or PAG in any form that `as_graph` takes. It may leave out columns.
    alpha : float
        The false discovery rate, which is also the probability that a true graph is contradicted.
    hidden : list of names
        Variables of the graph that were not measured. Nodes of a networkx graph that have the
        attribute ``hidden=True`` need not be listed.
    test, n_jobs, progress, **options
        As in `discover`.

    Returns
    -------
    DataFrame
        ``a``, ``b``, ``given``, ``p_value``, the Benjamini-Hochberg ``q_value``,
        ``contradicted`` and ``missing_edge``, smallest p-value first. ``missing_edge`` marks the
        contradicted pairs that no other contradicted pair explains. The p-value is missing where
        the query was untestable.

    Examples
    --------
    >>> chain = np.random.default_rng(0).normal(size=(300, 4)).cumsum(axis=1)
    >>> found = check(chain, nx.DiGraph([("X1", "X2"), ("X3", "X4")]))
    >>> found[found.missing_edge][["a", "b", "given"]].values.tolist()
    [['X2', 'X3', ('X1',)]]
    """
    check_number(format_option("alpha"), alpha, 0, 1)
    dag, measured = _convert_to_dag(graph, hidden)
    test = as_test(test, data, options)
    run_tests = partial(_run_queries, test, n_jobs=n_jobs, progress=progress)
    table = test.table
    index = _get_column_indices(table, measured)
    queries = [
        (index[a], index[b], tuple(sorted(index[z] for z in given)))
        for a, b, given in list_implied_independences(dag, sorted(measured, key=index.__getitem__))
        # A graph with lags has only the edges that end in the present.
        if index[a] not in table.lagged or index[b] not in table.lagged
    ]
    results = run_tests(queries)
    p_values = np.array([np.nan if result.obstacle else result.pvalue for result in results])
    q_values, tested = p_values.copy(), ~np.isnan(p_values)
    q_values[tested] = false_discovery_control(p_values[tested])
    contradicted = q_values <= alpha
    # Strength breaks ties between p-values that are both as small as a test can report.
    order = np.lexsort([-np.array([result.strength for result in results]), p_values])
    rejected = [queries[i] for i in order if contradicted[i]]
    missing = _find_unexplained_pairs(rejected, run_tests, alpha)

    names = table.names
    rows = [(names[a], names[b], tuple(names[z] for z in given)) for a, b, given in queries]
    frame = pd.DataFrame(rows, columns=["a", "b", "given"], dtype=object).assign(
        p_value=p_values,
        q_value=q_values,
        contradicted=contradicted,
        missing_edge=np.array([query in missing for query in queries], dtype=bool),
    )
    return Check(frame.iloc[order].reset_index(drop=True))


def _convert_to_dag(graph: object, hidden: Iterable[Hashable]) -> tuple[nx.DiGraph, list[Hashable]]:
    """Return a DAG with the graph's separations, and its measured variables."""
    converted = as_graph(graph)
    if converted.kind == "skeleton":
        raise ValueError(
            "A graph without directions implies no independences. Pass a networkx.DiGraph."
        )
    if isinstance(hidden, str):
        raise TypeError(f"hidden must be a list of names, such as [{hidden!r}].")
    unmeasured = {converted.names[converted.position(name)] for name in hidden}
    if isinstance(graph, nx.Graph):
        unmeasured |= {name for name, is_hidden in graph.nodes(data="hidden") if is_hidden}
    return converted.to_dag(), [name for name in converted.names if name not in unmeasured]


def _get_column_indices(table: Table, names: Sequence[Hashable]) -> dict[Hashable, int]:
    columns = {name: i for i, name in enumerate(table.names)}
    if not columns.keys() & set(names) and set(names) <= set(range(len(columns))):
        return {i: i for i in range(len(columns))}
    for name in names:
        if name not in columns:
            raise ValueError(
                f"The graph has {name!r}, which is not a column. {suggest_name(name, columns)} "
                f"If it was not measured, list it in {format_option('hidden')}; if it is an "
                f"earlier value, give {format_option('lags')}."
            )
    return columns


def _find_unexplained_pairs(
    contradicted: list[Query], run_tests: Callable[[list[Query]], list[QueryResult]], alpha: float
) -> set[Query]:
    """Return the pairs that stay dependent given the variables of other contradicted pairs.

    `contradicted` is sorted strongest first. Omitting ``a --> b`` also makes b depend on the
    neighbors of a, unless a is conditioned on.
    """
    partners = defaultdict(list)
    for a, b, _ in contradicted:
        partners[a].append(b)
        partners[b].append(a)
    retests: list[tuple[Query, Query, set[frozenset[int]]]] = []
    for query in reversed(contradicted):
        a, b, given = query
        for end in a, b:
            alternatives = [z for z in partners[end] if z not in (a, b, *given)]
            del alternatives[_MAX_ALTERNATIVES_PER_END:]
            for added in [[z] for z in alternatives] + [alternatives] * (len(alternatives) > 1):
                retest = a, b, tuple(sorted({*given, *added}))
                retests.append((query, retest, {frozenset((end, z)) for z in added}))
    unexplained = {frozenset(query[:2]) for query in contradicted}
    results = run_tests([retest for _, retest, _ in retests])
    for (query, _, explaining_pairs), result in zip(retests, results, strict=True):
        if result.pvalue > alpha and not result.obstacle and explaining_pairs <= unexplained:
            unexplained.discard(frozenset(query[:2]))
    return {query for query in contradicted if frozenset(query[:2]) in unexplained}


class Screen(pd.DataFrame):
    """The DataFrame that `screen` returns, whose ``plot`` draws the p-values."""

    def plot(self, fdr: float = 0.1, ax: "Axes | None" = None) -> "Axes":  # type: ignore[override]
        """Plot the p-values and mark the variables with a q-value up to `fdr`."""
        from cigan_plugin.plotting.matplotlib.analyses import plot_screen

        return plot_screen(self, fdr, ax)


def screen(
    data: Any,
    target: Hashable,
    test: Any = "gcit",
    *,
    n_jobs: int = 1,
    progress: bool = True,
    **options: Any,
) -> Screen:
    """Test each column against `target`, given all the other columns.

    Parameters
    ----------
    data : DataFrame or array
    target : name or index
    test, n_jobs, progress, **options
        As in `discover`.

    Returns
    -------
    DataFrame
        ``variable``, ``p_value``, the Benjamini-Hochberg ``q_value``, ``duplicate_of`` and
        ``obstacle`` (as in `Reason`), smallest p-value first. A duplicate of the target or of an
        earlier column is not tested: the data cannot distinguish the two.

    Examples
    --------
    >>> from cigan_plugin import simulate
    >>> table, causes = simulate.mutations(300, 12, n_effects=2, effect=2)
    >>> sorted(screen(table, "response", "rcit").variable[:2]) == sorted(causes)
    True
    """
    test = as_test(test, data, options, allow_redundant=True)
    table = test.table
    target_index = table.get_index(target)
    others = [index for index in range(len(table.names)) if index != target_index]
    originals = find_copies([table.columns[i] for i in (target_index, *others)])
    tested = [index for index in others if table.names[index] not in originals]

    queries = [(x, target_index, tuple(z for z in tested if z != x)) for x in tested]
    results = _run_queries(test, queries, n_jobs=n_jobs, progress=progress)
    pvalues = [result.pvalue for result in results]
    qvalues = np.ravel(false_discovery_control(pvalues) if pvalues else [])
    frame = pd.DataFrame({"p_value": pvalues, "q_value": qvalues}, index=tested).reindex(others)
    names = [table.names[index] for index in others]
    frame.insert(0, "variable", pd.Series(names, others))
    frame["duplicate_of"] = pd.Series([originals.get(name) for name in names], others, dtype=object)
    obstacles = [result.obstacle.label for result in results]
    frame["obstacle"] = pd.Series(obstacles, tested, dtype=object)
    return Screen(frame.sort_values("p_value", kind="stable", ignore_index=True))


def list_implied_independences(
    dag: nx.DiGraph, measured: Collection[Hashable]
) -> Iterator[tuple[Hashable, Hashable, set[Hashable]]]:
    """Yield each pair of `measured` variables that a subset of them d-separates, with that subset.

    The set holds the parents of both. Each side's residual is then its own noise, so a test
    stays valid if either fit is good, and a missing edge disturbs few pairs but its own.
    """
    known = set(measured)
    for a, b in combinations(measured, 2):
        if dag.has_edge(a, b) or dag.has_edge(b, a):
            continue
        given = {*dag.pred[a], *dag.pred[b]}
        if not given <= known:
            limits = {"included": given & known, "restricted": known - {a, b}}
            given = nx.find_minimal_d_separator(dag, {a}, {b}, **limits)
        if given is not None:
            yield a, b, given


def _run_queries(
    test: IndependenceTest, queries: list[Query], *, n_jobs: int, progress: bool
) -> list[QueryResult]:
    def request_batches() -> Steps[list[QueryResult]]:
        results: list[QueryResult] = []
        size = _QUERY_BATCH_SIZE_PER_WORKER * effective_n_jobs(n_jobs)
        for batch in split_range(len(queries), size):
            results += yield QueryBatch(queries[batch], "queries", len(queries) - batch.start)
        return results

    return run_jobs([(test, request_batches())], n_jobs=n_jobs, progress=progress)[0]
