"""The result of a search on a time series."""

from collections.abc import Hashable
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd

from cigan_plugin._options import check_number
from cigan_plugin.graphs.graph import Graph
from cigan_plugin.search.discovery import Discovery
from cigan_plugin.search.reason import Reason
from cigan_plugin.table.series import format_lagged_name


class LaggedGraph(Graph):
    """A graph whose structure is the same at all times.

    Its ``names`` and ``marks``, and the exports, have the variables at one time and their earlier
    values, such as ``x[t-1]``, with the edges that end in the present. ``window`` has the same
    names and marks as an ordinary `Graph`.
    """

    def __init__(self, window: Graph, lags: int) -> None:
        Graph.__init__(self, window.names, window.marks, window.kind)
        self.window, self.lags = window, lags
        copies = product(window.names, range(1, lags + 1))
        lagged = {format_lagged_name(name, lag): (name, lag) for name, lag in copies}
        self._variable_and_lag = {name: lagged.get(name, (name, 0)) for name in window.names}

    @property
    def variables(self) -> tuple[Hashable, ...]:
        """The names without the lagged ones."""
        return tuple(name for name, (_, lag) in self._variable_and_lag.items() if not lag)

    @property
    def edges(self) -> pd.DataFrame:
        """As for any graph, with the ``lag`` by which each ``source`` precedes its ``target``."""
        return self.split_lags(self.window.edges)

    def split_lags(self, edges: pd.DataFrame) -> pd.DataFrame:
        """Split names such as ``x[t-1]`` in a table of edges into variables and a ``lag``."""
        pairs = zip(edges["source"], edges["target"], strict=True)
        lookup = self._variable_and_lag
        ends = [sorted((lookup[a], lookup[b]), key=lambda end: -end[1]) for a, b in pairs]
        split = edges.assign(
            source=pd.Series([source for (source, _), _ in ends], edges.index, dtype=object),
            target=pd.Series([target for _, (target, _) in ends], edges.index, dtype=object),
        )
        column_index = list(split).index("mark" if "mark" in split else "target")
        split.insert(column_index + 1, "lag", np.array([lag for (_, lag), _ in ends], dtype=int))
        return split

    def adjustment_set(self, treatment: Hashable, outcome: Hashable) -> set[Hashable] | None:
        """Return an adjustment set as `Graph` does. Name a lagged treatment as ``"x[t-1]"``.

        The set may then reach further back than `lags`, to the causes of that time.
        """
        max_lag = max(self._split_name(v)[1] for v in (treatment, outcome))
        return self._unroll(self.lags + max_lag).adjustment_set(treatment, outcome)

    def _split_name(self, name: Hashable) -> tuple[Hashable, int]:
        return self._variable_and_lag[self.names[self.position(name)]]

    def _unroll(self, depth: int) -> Graph:
        """Return the graph with each edge repeated at every time up to `depth` steps back."""
        varying = {variable for variable, lag in self._variable_and_lag.values() if lag}

        def shift_name(name: Hashable, steps: int) -> Hashable:
            variable, lag = self._variable_and_lag[name]
            return format_lagged_name(variable, lag + steps) if variable in varying else variable

        times = range(depth + 1)
        names = list(dict.fromkeys(shift_name(name, t) for t in times for name in self.variables))
        index = {name: i for i, name in enumerate(names)}
        marks = np.zeros((len(names), len(names)), dtype=int)
        for (i, j), steps in product(np.argwhere(self.marks).tolist(), times):
            a, b = shift_name(self.names[i], steps), shift_name(self.names[j], steps)
            if a in index and b in index:
                marks[index[a], index[b]] = self.marks[i, j]
        return Graph(names, marks, self.kind)

    def to_dag(self) -> nx.DiGraph:
        return self.window.to_dag()

    def to_networkx(self) -> nx.Graph:
        return self.window.to_networkx()


class LaggedDiscovery(LaggedGraph, Discovery):
    """The result of `discover` on a time series with ``lags``."""

    def __init__(self, window: Discovery, lags: int) -> None:
        vars(self).update(vars(window))
        super().__init__(window, lags)

    def why(self, a: Hashable, b: Hashable, lag: int | None = None) -> Reason:
        """Return the evidence on `a`, `lag` steps earlier, and `b`.

        Without `lag`, use their edge with the shortest lag in either direction, if they have one.
        """
        (a, a_lag), (b, b_lag) = self._split_name(a), self._split_name(b)
        if lag is not None:
            check_number("lag", lag, 0, self.lags - a_lag + b_lag, integer=True)
        if lag is not None or a_lag or b_lag:
            return super().why(*self._format_pair(a, b, (lag or 0) + a_lag - b_lag))
        steps = sorted(range(-self.lags, self.lags + 1), key=lambda step: (abs(step), -step))
        pairs = [self._format_pair(a, b, step) for step in steps if step or a != b]
        existing = [pair for pair in pairs if {*pair} <= {*self.names}] or [(a, b)]
        adjacent = [pair for pair in existing if self.marks[tuple(map(self.position, pair))]]
        return super().why(*(adjacent or existing)[0])

    @staticmethod
    def _format_pair(a: Hashable, b: Hashable, lag: int) -> tuple[Hashable, Hashable]:
        return format_lagged_name(a, max(lag, 0)), format_lagged_name(b, max(-lag, 0))


def as_lagged(result: Discovery) -> Discovery:
    """Convert `result` to a `LaggedDiscovery` if the search used lags."""
    lags = result.settings["options"].get("lags")
    return LaggedDiscovery(result, lags) if lags else result


def add_lag_column(edges: pd.DataFrame, graph: Graph) -> pd.DataFrame:
    """Split the lags off the names in `edges`, if `graph` has lags."""
    return graph.split_lags(edges) if isinstance(graph, LaggedGraph) else edges
