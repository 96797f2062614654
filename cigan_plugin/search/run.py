"""The function `discover`: its validated settings, the search, and the assembly of the result."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from cigan_plugin._options import check_choice, check_number, format_option
from cigan_plugin._types import Array
from cigan_plugin.citests import RCIT, TESTS, IndependenceTest, QueryResult, run_queries
from cigan_plugin.citests.resolve import as_test
from cigan_plugin.graphs.extension import find_blocking_edges
from cigan_plugin.graphs.graph import ARROW, CIRCLE, TAIL, Graph, Kind
from cigan_plugin.search.algorithms import ALGORITHMS
from cigan_plugin.search.discovery import Discovery, find_covariates
from cigan_plugin.search.driver import run_jobs
from cigan_plugin.search.evidence import EvidenceGraph
from cigan_plugin.search.invariance import search_with_context
from cigan_plugin.search.knowledge import Knowledge
from cigan_plugin.search.lagged import as_lagged
from cigan_plugin.search.orientation import Orientation
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.reason import Finding, Status
from cigan_plugin.search.steps import Pair, Steps, sort_pair
from cigan_plugin.table import Table

# Workers synchronize after every batch, so each gets several of the test's own batches.
_TEST_BATCHES_PER_WORKER = 4
_MIN_QUERIES_PER_WORKER = 256

_Effects = dict[Pair, QueryResult]


def discover(
    data: Any,
    test: Any = "rcit",
    *,
    algorithm: str | None = None,
    alpha: float = 0.05,
    max_depth: int | None = None,
    max_parents: int | None = None,
    knowledge: Knowledge | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    **options: Any,
) -> Discovery:
    """Search a table for its causal graph.

    The result does not depend on the order of the columns or on the number of workers.

    Parameters
    ----------
    data : DataFrame or array
        One row per observation.
    test : str or test object
        "rcit", "rcot", "gcit", the name of a causal-learn test such as "fisherz", or a
        configured test of either package.
    algorithm : {"order", "order-fci", "pc", "fci"}, optional
        By default "order", the search over causal orders, with our tests, and "pc" with
        causal-learn's. Those two assume that no common cause is hidden; the others do not.
    alpha : float
        The significance level. In PC and FCI, a p-value above it removes an edge.
    max_depth : int, optional
        The maximum size of a conditioning set, in every phase.
    max_parents : int, optional
        The maximum number of parents of a variable; for "order" and "order-fci" only.
    knowledge : Knowledge, optional
        Background knowledge, such as tiers and forbidden or required edges.
    n_jobs : int
        Workers, as in joblib; -1 uses all.
    progress : bool
        Show a bar on standard error once the search has run for two seconds.
    **options
        For the test, such as ``seed``, ``categorical``, ``missing`` or ``cache_path``, and
        those below.

    Other Parameters
    ----------------
    rows : {"auto", "independent"}
        By default, the tests correct for rows that clearly depend on each other.
    groups : name, optional
        The column of subjects or sites. It is not a variable.
    time : name, optional
        The column of numbers or dates that orders the rows. It is not a variable.
    lags : int, optional
        Search a time series for edges that span up to this many steps.
    context : name, optional
        A column of experiments, sites or regimes, which nothing causes.
    targets : dict, optional
        For values of ``context``, the lists of columns that those experiments intervened on.

    Returns
    -------
    Discovery
        With ``lags``, a `LaggedDiscovery`.

    Examples
    --------
    >>> chain = np.random.default_rng(0).normal(size=(300, 3)).cumsum(axis=1)
    >>> graph = discover(chain, "fisherz")
    >>> sorted(graph.skeleton.edges)
    [('X1', 'X2'), ('X2', 'X3')]
    >>> graph.why("X1", "X3").given
    ('X2',)
    """
    settings = SearchSettings(algorithm, alpha, max_depth, max_parents, knowledge, n_jobs)
    test = as_test(test, data, options)
    return run_jobs([(test, settings.run_search(test))], n_jobs=n_jobs, progress=progress)[0]


@dataclass(frozen=True)
class SearchSettings:
    """The validated settings of a search."""

    algorithm: str | None
    alpha: float
    max_depth: int | None
    max_parents: int | None
    knowledge: Knowledge | None
    n_jobs: int

    def __post_init__(self) -> None:
        if self.algorithm is not None:
            check_choice("algorithm", self.algorithm, list(ALGORITHMS))
        check_number("alpha", self.alpha, 0, 1)
        if self.alpha in (0, 1):
            raise ValueError(
                f"{format_option('alpha')} must lie strictly between 0 and 1; got {self.alpha}."
            )
        for name, limit in ("max_depth", self.max_depth), ("max_parents", self.max_parents):
            if limit is not None:
                check_number(name, limit, 0, np.inf, integer=True)
        if not isinstance(self.knowledge, Knowledge | None):
            raise TypeError(
                f"knowledge must be a cigan_plugin.Knowledge, not {type(self.knowledge).__name__}. "
                "Build one as Knowledge(tiers=..., forbidden=..., required=...)."
            )

    def run_search(self, test: IndependenceTest, *, keep_table: bool = True) -> Steps[Discovery]:
        """Search ``test.table``. Without `keep_table`, the result holds no reference to it."""
        table = test.table
        knowledge = _add_context_rules(self.knowledge or Knowledge(), table)
        # causal-learn's tests default to PC, in which the test alone decides.
        name = self.algorithm or ("order" if test.method in TESTS else "pc")
        if self.max_parents is not None:
            _check_max_parents(self.max_parents, name, knowledge)
        columns = sorted(range(len(table.names)), key=lambda i: table.columns[i].sort_key)
        variables = {column: x for x, column in enumerate(columns)}
        origins = [variables[table.lagged.get(i, (i, 0))[0]] for i in columns if table.lagged]
        n_workers, batch_size = effective_n_jobs(self.n_jobs), test.procedure.batch_size
        per_worker = max(_TEST_BATCHES_PER_WORKER * batch_size, _MIN_QUERIES_PER_WORKER)
        problem = Problem(
            table,
            tuple(columns),
            knowledge.to_constraints([table.names[i] for i in columns], origins),
            ALGORITHMS[name].hidden_causes,
            self.alpha,
            len(columns) if self.max_depth is None else self.max_depth,
            batch_size=batch_size if n_workers == 1 else n_workers * per_worker,
            max_speculative_tests=batch_size,
            background=frozenset(x for x, i in enumerate(columns) if i in table.lagged),
            max_parents=self.max_parents,
            seed=int(test.options["seed"]),
        )
        orientation = yield from search_with_context(ALGORITHMS[name].search, problem)
        settings = {
            "test": test.method,
            "options": {**test.options, **table.row_options},
            "algorithm": name,
            "alpha": float(self.alpha),
            "max_depth": self.max_depth,
            "max_parents": self.max_parents,
            "n_rows": table.n_rows,
        }
        result = _build_discovery(orientation, test, knowledge, settings)
        if not keep_table:
            result.table = None
        return as_lagged(result)


def _check_max_parents(max_parents: int, algorithm: str, knowledge: Knowledge) -> None:
    option = format_option("max_parents", max_parents)
    if algorithm in ("pc", "fci"):
        raise ValueError(
            f"{option} applies only to the order searches, but the algorithm is {algorithm!r}. "
            f"Pass {format_option('algorithm', 'order')}, or use {format_option('max_depth')}."
        )
    targets = Counter(target for _, target in dict.fromkeys(knowledge.required))
    for target, parent_count in targets.most_common(1):
        if parent_count > max_parents:
            raise ValueError(
                f"{option} is less than the number of required parents of {target!r}, "
                f"{parent_count}. Raise it, or remove a required edge."
            )


def _add_context_rules(knowledge: Knowledge, table: Table) -> Knowledge:
    """Make the context exogenous, and require an edge from it to each intervention target."""
    if table.experiments is None:
        return knowledge
    context = table.names[table.experiments.context]
    targets = sorted(frozenset[int]().union(*table.experiments.targets.values()))
    edges = [(context, table.names[target]) for target in targets]
    allowed = knowledge.allowed
    return replace(
        knowledge,
        exogenous=tuple(dict.fromkeys([*knowledge.exogenous, context])),
        required=tuple(dict.fromkeys([*knowledge.required, *edges])),
        allowed=None if allowed is None else tuple(dict.fromkeys([*allowed, *edges])),
    )


def _build_discovery(
    orientation: Orientation, test: IndependenceTest, knowledge: Knowledge, settings: dict[str, Any]
) -> Discovery:
    """Convert a finished search from variable indices to column names."""
    graph, problem = orientation.graph, orientation.graph.problem
    names, column, order = problem.table.names, problem.column_indices, orientation.order
    variable = np.argsort(column)
    marks = orientation.to_marks(CIRCLE if problem.hidden_causes else TAIL)
    blocking = () if problem.hidden_causes else find_blocking_edges(marks)
    conflicts = [sort_pair(column[x], column[y]) for x, y in orientation.conflicts.union(blocking)]
    effects = _measure_effects(graph, marks, test)
    if graph.edge_alpha is not None:
        settings = {**settings, "edge_alpha": graph.edge_alpha}
    kind: Kind = "pag" if problem.hidden_causes else "cpdag"
    return Discovery(
        Graph(names, marks[np.ix_(variable, variable)], kind),
        findings={
            sort_pair(column[x], column[y]): _build_finding(orientation, (x, y), effects)
            for x, y in combinations(range(len(names)), 2)
        },
        conflicts=[(names[i], names[j]) for i, j in sorted(conflicts)],
        knowledge=knowledge,
        settings=settings,
        n_tests=graph.n_tests,
        order=None if order is None else tuple(names[column[x]] for x in order),
        table=problem.table,
    )


def _measure_effects(graph: EvidenceGraph, marks: Array, test: IndependenceTest) -> _Effects:
    """Measure each edge's strength and sign with RCIT, so that they compare across tests."""
    rcit = RCIT(graph.problem.table)
    rcit.cache = test.cache
    queries = []
    for x, y in (edges := graph.edges):
        covariates = find_covariates(marks, *((y, x) if marks[x, y] == ARROW else (x, y)))
        queries.append((x, y, tuple(covariates[: graph.max_depth])))
    (results,) = run_queries([(rcit, graph.make_batch(queries, "strengths", len(queries)).queries)])
    return dict(zip(edges, results, strict=True))


def _build_finding(orientation: Orientation, pair: Pair, effects: _Effects) -> Finding:
    graph, to_columns = orientation.graph, orientation.graph.problem.to_column_indices
    fields: dict[str, Any] = {}
    if test := graph.evidence.get(pair):
        fields.update(p_value=test.result.pvalue, n=test.result.n_rows)
        fields.update(given=to_columns(test.given))
    elif score := graph.score_evidence.get(pair):
        fields.update(p_value=score.pvalue, n=score.n_rows)
        fields.update(given=to_columns(score.given), by_score=True)
    if test := graph.untested.get(pair):
        fields.update(obstacle=test.result.obstacle.label, untested_given=to_columns(test.given))
    if effect := effects.get(pair):
        fields.update(sign=effect.sign, oriented_by=orientation.oriented_by.get(pair))
        measures = {
            "strength": effect.strength,
            "direction_margin": orientation.direction_margins.get(pair, math.nan),
            "edge_margin": graph.edge_margins.get(pair, math.nan),
        }
        fields |= {name: float(value) for name, value in measures.items() if math.isfinite(value)}
    return Finding(_get_status(graph, pair), **fields)


def _get_status(graph: EvidenceGraph, pair: Pair) -> Status:
    if pair[1] in graph.neighbors[pair[0]]:
        return "required" if graph.required[pair] else "dependent"
    if graph.banned[pair]:
        return "forbidden"
    if pair in graph.separated:
        return "separated"
    return "untested" if graph.constant.isdisjoint(pair) else "constant"
