"""Scores and edge tables for several graphs on the same variables."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cigan_plugin._types import Array
from cigan_plugin.graphs.convert import as_graph
from cigan_plugin.graphs.exports import render_png
from cigan_plugin.graphs.graph import ARROW, EDGE_SYMBOLS, Graph, Positions, make_index

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def compare(graphs: object, truth: object = None) -> Comparison:
    """Compare graphs with a known truth, or with each other.

    Parameters
    ----------
    graphs : dict, list or one graph
        Any mix of what `as_graph` takes. A dict's keys name the graphs.
    truth : graph, optional
        The reference to score against.

    Returns
    -------
    Comparison

    Raises
    ------
    ValueError
        If the graphs differ in their variables, which are matched by name.

    Examples
    --------
    >>> import networkx as nx
    >>> compare({"chain": nx.path_graph(3)}, truth=nx.cycle_graph(3)).scores.round(2)
           precision  recall   f1  shd  skeleton_shd
    chain        1.0    0.67  0.8    1             1
    """
    try:
        named: Mapping[Any, object] = {"graph": as_graph(graphs)}
    except TypeError:
        if isinstance(graphs, Mapping):
            named = graphs
        elif isinstance(graphs, list | tuple):
            named = {f"graph {number}": graph for number, graph in enumerate(graphs, 1)}
        else:
            raise
    converted = {key: as_graph(graph) for key, graph in named.items()}
    return Comparison(converted, None if truth is None else as_graph(truth))


class Comparison:
    """Graphs aligned by variable name; made by `compare`."""

    graphs: dict[Hashable, Graph]
    """The graphs, under the keys they were given."""
    truth: Graph | None
    """The reference."""
    names: tuple[Hashable, ...]
    """The variables."""
    marks: dict[Hashable, Array]
    """Every graph's marks in the order of `names`; the reference's come first, as ``"truth"``."""

    def __init__(self, graphs: Mapping[Hashable, Graph], truth: Graph | None = None) -> None:
        if not graphs:
            raise ValueError("graphs must contain at least one graph; got none.")
        if truth is not None and "truth" in graphs:
            raise ValueError("graphs has the key 'truth', which is reserved; use another key.")
        self.graphs, self.truth = dict(graphs), truth
        all_graphs = self.graphs if truth is None else {"truth": truth, **self.graphs}
        _check_variables(all_graphs)
        self.names = next(iter(all_graphs.values())).names
        self.marks = {key: graph.marks_for(self.names) for key, graph in all_graphs.items()}

    @property
    def scores(self) -> pd.DataFrame:
        """One row per graph; without a truth, the same as `agreement`.

        ``shd``, the structural Hamming distance, counts the edges that are extra, missing or
        marked differently. ``precision``, ``recall``, ``f1`` and ``skeleton_shd`` ignore marks.
        ``arrow_precision``, ``arrow_recall`` and ``arrow_f1`` score the arrowheads. If either
        side is a bare skeleton, no marks are compared. A ratio with nothing to divide by is 1 if
        both sides are empty, and otherwise 0.
        """
        if self.truth is None:
            return self.agreement
        true = self.marks["truth"]
        rows = []
        for key, graph in self.graphs.items():
            estimated = self.marks[key]
            row = _compute_precision_recall(estimated != 0, true != 0)
            row["shd"] = row["skeleton_shd"] = _count_pairs((estimated != 0) != (true != 0))
            if "skeleton" not in (graph.kind, self.truth.kind):
                row["shd"] = _count_pairs(estimated != true)
                row |= _compute_precision_recall(estimated == ARROW, true == ARROW, prefix="arrow_")
            rows.append(row)
        return pd.DataFrame(rows, index=make_index(self.graphs))

    @property
    def agreement(self) -> pd.DataFrame:
        """The Jaccard index of the skeletons of each two graphs (1 if both are empty)."""
        skeletons = [self.marks[key] != 0 for key in self.graphs]
        jaccard = [
            [(a & b).sum() / (a | b).sum() if (a | b).any() else 1.0 for b in skeletons]
            for a in skeletons
        ]
        keys = make_index(self.graphs)
        return pd.DataFrame(jaccard, index=keys, columns=keys)

    @property
    def edges(self) -> pd.DataFrame:
        """A row for each edge of any graph and a column for each graph, the truth first.

        A cell holds the edge's mark read from ``source`` to ``target``, such as ``-->`` or ``<-o``,
        and is empty where the graph lacks the edge.
        """
        pairs = np.argwhere(np.triu(np.any(list(self.marks.values()), axis=0)))
        cells = [
            [EDGE_SYMBOLS.get((marks[i, j], marks[j, i]), "") for marks in self.marks.values()]
            for i, j in pairs
        ]
        ends = [make_index(self.names)[column] for column in pairs.T]
        index = pd.MultiIndex.from_arrays(ends, names=["source", "target"])
        return pd.DataFrame(cells, index=index, columns=make_index(self.marks))

    def plot(
        self, ax: Sequence[Axes] | None = None, pos: Positions | None = None, **options: Any
    ) -> Array:
        """Draw the graphs side by side on one layout and return the array of their axes.

        ``ax`` holds one axes per graph, after one for the truth if there is one. ``pos``,
        ``tiers``, ``labels`` and ``view`` are as in `cigan_plugin.plot`.
        """
        from cigan_plugin.plotting.matplotlib.graphs import plot_comparison

        return plot_comparison(self, ax, pos, **options)

    def __repr__(self) -> str:
        return f"{self._get_caption()}\n{self.scores.round(3).to_string()}"

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, object]]:
        png, size = render_png(self.plot()[0])
        image = b64encode(png).decode()
        # The classes keep MathJax from typesetting keys that hold dollar signs.
        html = (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{self._get_caption()}</p>'
            f"{self.scores.round(3).to_html(na_rep='')}"
            f'<img alt="The graphs side by side" width="{size["width"]}" '
            f'src="data:image/png;base64,{image}"></div>'
        )
        return {"text/html": html, "image/png": image}, {"image/png": size}

    def _get_caption(self) -> str:
        return "Fraction of edges in common" if self.truth is None else "Scores against the truth"


def _check_variables(graphs: Mapping[Hashable, Graph]) -> None:
    (first_key, first), *others = graphs.items()
    differences = []
    for key, graph in others:
        for verb, present, absent in ("lacks", first, graph), ("adds", graph, first):
            known = set(absent.names)
            if names := [name for name in present.names if name not in known]:
                differences.append(f"{key!r} {verb} {names}")
    if differences:
        raise ValueError(
            f"The graphs must have the same variables, but compared with {first_key!r}, "
            f"{'; '.join(differences)}. Pass node_names= to causal-learn's pc and fci, and add a "
            "networkx graph's isolated variables with add_nodes_from."
        )


def _compute_precision_recall(estimated: Array, true: Array, prefix: str = "") -> dict[str, float]:
    true_positives = (estimated & true).sum()
    both_empty = float(not (estimated | true).any())
    totals = {"precision": estimated.sum(), "recall": true.sum()}
    totals["f1"] = sum(totals.values()) / 2
    return {prefix + name: true_positives / n if n else both_empty for name, n in totals.items()}


def _count_pairs(mask: Array) -> int:
    return int(np.triu(mask | mask.T).sum())
