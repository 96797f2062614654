"""Repeated searches: over subsamples of the rows, and over significance levels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd

from cigan_plugin._batching import split_range
from cigan_plugin._options import check_number
from cigan_plugin.citests.resolve import as_test
from cigan_plugin.graphs.graph import ARROW, CIRCLE, TAIL, Graph, get_arrows
from cigan_plugin.search.discovery import Discovery
from cigan_plugin.search.driver import run_jobs
from cigan_plugin.search.knowledge import Knowledge
from cigan_plugin.search.lagged import LaggedGraph, add_lag_column
from cigan_plugin.search.run import SearchSettings
from cigan_plugin.table import MIN_ROWS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Subsamples searched in lockstep are all in memory, so their number and total size are bounded.
_MAX_SUBSAMPLE_BATCH_SIZE = 16
_MAX_CELLS_PER_BATCH = 10_000_000

# A simple majority would orient an edge whose two directions are equally likely.
_MIN_MARK_AGREEMENT = 2 / 3


@dataclass(frozen=True, repr=False)
class Stability:
    """Edge frequencies over subsamples, as returned by `stability`."""

    graphs: list[Discovery]
    """The `Discovery` of each subsample."""

    @property
    def edges(self) -> pd.DataFrame:
        """Each edge ever found, most frequent first, from its more frequent ``source``.

        ``frequency`` is the fraction of the subsamples that have it: the sum of the fractions
        ``forward`` (``-->`` or ``o->``), ``backward``, ``confounded`` (``<->``) and ``undecided``.
        """
        marks = np.array([graph.marks for graph in self.graphs])
        at_row, at_column = marks == ARROW, marks.mT == ARROW
        frequency = (marks != 0).mean(axis=0)
        forward = (at_column & ~at_row).mean(axis=0)
        listed = (frequency > 0) & ((forward > forward.T) | np.triu(forward == forward.T))
        fractions = {
            "frequency": frequency,
            "forward": forward,
            "backward": forward.T,
            "confounded": (at_row & at_column).mean(axis=0),
            "undecided": ((marks != 0) & ~at_row & ~at_column).mean(axis=0),
        }
        names = self.graphs[0].names
        ends = [(names[i], names[j]) for i, j in np.argwhere(listed)]
        edges = pd.DataFrame(ends, columns=["source", "target"], dtype=object)
        edges = edges.assign(**{column: fraction[listed] for column, fraction in fractions.items()})
        edges = edges.sort_values("frequency", ascending=False, kind="stable", ignore_index=True)
        return add_lag_column(edges, self.graphs[0])

    def consensus(self, threshold: float = 0.5) -> Graph:
        """Return the graph of the edges with a frequency of at least `threshold`.

        An edge has a mark if two thirds of the subsamples that found it agree on it.
        """
        check_number("threshold", threshold, 0, 1)
        windows = [g.window if isinstance(g, LaggedGraph) else g for g in self.graphs]
        consensus, first = Consensus(windows, threshold), self.graphs[0]
        return LaggedGraph(consensus, first.lags) if isinstance(first, LaggedGraph) else consensus

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot how often each edge was found, and return the axes."""
        from cigan_plugin.plotting.matplotlib.analyses import plot_stability

        return plot_stability(self.edges, ax=ax)

    def __repr__(self) -> str:
        return f"Edge frequencies over {len(self.graphs)} subsamples\n{self.edges!r}"


@dataclass(frozen=True, repr=False)
class Sweep:
    """Graphs at several significance levels, as returned by `sweep`."""

    graphs: dict[float, Discovery]
    """The `Discovery` at each alpha, smallest alpha first."""

    @property
    def edges(self) -> pd.DataFrame:
        """``alpha``, ``source`` and ``target`` of each edge at each alpha, whatever its marks."""
        # The ends are in column order, so that an edge is the same row whatever its direction.
        rows = [
            (alpha, graph.names[min(pair)], graph.names[max(pair)])
            for alpha, graph in self.graphs.items()
            for pair in graph.pairs
        ]
        edges = pd.DataFrame(rows, columns=["alpha", "source", "target"], dtype=object)
        return add_lag_column(edges.astype({"alpha": float}), next(iter(self.graphs.values())))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot which edges are present at each alpha, and return the axes."""
        from cigan_plugin.plotting.matplotlib.analyses import plot_sweep

        return plot_sweep(self.edges, list(self.graphs), ax=ax)

    def __repr__(self) -> str:
        counts = (f"  alpha={alpha:g}: {len(graph.pairs)}" for alpha, graph in self.graphs.items())
        return "\n".join(["Number of edges at each significance level", *counts])


def stability(
    data: Any,
    test: Any = "rcit",
    *,
    n_subsamples: int = 50,
    fraction: float = 0.5,
    seed: int = 0,
    algorithm: str | None = None,
    alpha: float = 0.05,
    max_depth: int | None = None,
    max_parents: int | None = None,
    knowledge: Knowledge | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    **options: Any,
) -> Stability:
    """Count how often each edge is found in random subsamples of the rows.

    Rows are drawn without replacement: to a nonlinear test, the repeated rows of a bootstrap
    look like dependence. With ``groups`` whole groups are drawn, and from a series contiguous
    blocks. Parameters not listed here are those of `discover`.

    Parameters
    ----------
    n_subsamples : int
        The number of searches.
    fraction : float
        The fraction of the rows in each subsample.
    seed : int
        Seeds the subsamples and, if the test is given by name, the test.

    Returns
    -------
    Stability
    """
    settings = SearchSettings(algorithm, alpha, max_depth, max_parents, knowledge, n_jobs)
    check_number("n_subsamples", n_subsamples, 1, np.inf, integer=True)
    check_number("fraction", fraction, 0, 1)
    check_number("seed", seed, 0, np.inf, integer=True)
    test = as_test(test, data, {"seed": seed, **options} if isinstance(test, str) else options)
    table = test.table
    size = int(fraction * table.n_rows)
    if not MIN_ROWS <= size < table.n_rows:
        raise ValueError(
            f"fraction={fraction} takes {size} of {table.n_rows} rows, but a subsample needs at "
            f"least {MIN_ROWS} and fewer than all. Change fraction, or pass more rows."
        )

    rng = np.random.default_rng(seed)
    batch_size = max(_MAX_CELLS_PER_BATCH // (size * len(table.names)), 1)
    graphs: list[Discovery] = []
    for batch in split_range(n_subsamples, min(batch_size, _MAX_SUBSAMPLE_BATCH_SIZE)):
        subsamples = [table.subsample(fraction, rng) for _ in range(n_subsamples)[batch]]
        tests = map(test.copy_with_table, subsamples)
        jobs = [(test, settings.run_search(test, keep_table=False)) for test in tests]
        label = f"subsamples {batch.start + 1}-{batch.stop} of {n_subsamples}, "
        graphs += run_jobs(jobs, n_jobs=n_jobs, progress=progress, label=label)
    return Stability(graphs)


def sweep(
    data: Any,
    test: Any = "rcit",
    *,
    alphas: Iterable[float] = (0.001, 0.005, 0.01, 0.05, 0.1),
    algorithm: str | None = None,
    max_depth: int | None = None,
    max_parents: int | None = None,
    knowledge: Knowledge | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    **options: Any,
) -> Sweep:
    """Run `discover` at several significance levels, computing each shared test once.

    Parameters not listed here are those of `discover`.

    Parameters
    ----------
    alphas : list of float
        The significance levels.

    Returns
    -------
    Sweep
    """
    if not isinstance(alphas, Iterable) or "alpha" in options:
        raise TypeError("sweep requires a list of significance levels, as alphas=[0.01, 0.05].")
    shared_settings = max_depth, max_parents, knowledge, n_jobs
    searches = [SearchSettings(algorithm, alpha, *shared_settings) for alpha in alphas]
    if not searches:
        raise ValueError("alphas is empty. Pass at least one significance level.")
    test = as_test(test, data, options)
    graphs = {}
    for alpha, settings in sorted({float(s.alpha): s for s in searches}.items()):
        jobs, label = [(test, settings.run_search(test))], f"alpha {alpha:g}, "
        (graphs[alpha],) = run_jobs(jobs, n_jobs=n_jobs, progress=progress, label=label)
    return Sweep(graphs)


class Consensus(Graph):
    """The edges with a frequency of at least `threshold`, with their majority marks."""

    def __init__(self, graphs: Sequence[Graph], threshold: float) -> None:
        self._graphs, first = graphs, graphs[0]
        stacked = np.array([graph.marks for graph in graphs])
        count = np.count_nonzero(stacked, axis=0)
        self._frequency = count / len(graphs)
        undecided = CIRCLE if first.kind == "pag" else TAIL
        heads, tails = ((stacked == mark).sum(axis=0) for mark in (ARROW, TAIL))
        min_votes = _MIN_MARK_AGREEMENT * count
        marks = np.select([heads >= min_votes, tails >= min_votes], [ARROW, TAIL], undecided)
        marks[(self._frequency < threshold) | (count == 0)] = 0
        # Majorities can form a cycle that no single graph has; unorient its rarest arrows.
        arrows = nx.DiGraph(get_arrows(marks))
        for votes in np.unique(heads):
            for nodes in list(nx.strongly_connected_components(arrows)):
                for a, b in list(arrows.subgraph(nodes).edges):
                    if heads[b, a] == votes:
                        marks[a, b] = marks[b, a] = undecided
                        arrows.remove_edge(a, b)
        super().__init__(first.names, marks, first.kind)
        self.tiers, self.tier_names, self.exogenous = first.tiers, first.tier_names, first.exogenous

    @property
    def edges(self) -> pd.DataFrame:
        """The edges with their ``frequency``, and median ``strength`` and ``sign`` if known."""
        edges = super().edges.assign(frequency=[self._frequency[pair] for pair in self.pairs])
        all_edges = pd.concat([graph.edges for graph in self._graphs], ignore_index=True)
        columns = [column for column in ("strength", "sign") if column in all_edges]
        cell = np.arange(self.marks.size).reshape(self.marks.shape)
        pair_key = np.minimum(cell, cell.T)  # The same for both directions of an edge.
        keys = np.array([pair_key[pair] for graph in self._graphs for pair in graph.pairs], int)
        medians = all_edges[columns].groupby(keys).median()
        edges[columns] = medians.reindex([pair_key[pair] for pair in self.pairs]).to_numpy()
        return edges.astype({"sign": int} if "sign" in columns else {})
