"""Conversion of other libraries' graphs to a `Graph`."""

from collections.abc import Hashable, Sequence

import networkx as nx
import numpy as np
import pandas as pd

from cigan_plugin._options import suggest_name
from cigan_plugin._types import Array
from cigan_plugin.graphs.graph import CIRCLE, MARKS_BY_SYMBOL, SYMBOLS, Graph, Kind, is_dag


def as_graph(graph: object) -> Graph:
    """Convert any supported graph to a `Graph`.

    Parameters
    ----------
    graph
        A `Graph`; the result of causal-learn's ``pc``, ``cdnod``, ``fci`` or ``ges``, or the
        ``GeneralGraph`` inside it; a networkx graph; or a DataFrame with ``source``, ``target``
        and perhaps ``mark``. In a directed networkx graph, a pair joined both ways is one
        undirected edge, and an edge attribute ``mark`` (such as ``o->``) overrides the
        direction's plain meaning.

    Returns
    -------
    Graph
    """
    if isinstance(graph, Graph):
        return graph
    if isinstance(graph, nx.Graph):
        return _from_networkx(graph)
    if isinstance(graph, pd.DataFrame) and {"source", "target"} <= set(graph):
        return from_edges(graph)

    # These modules of causal-learn import pyplot.
    from causallearn.graph.GeneralGraph import GeneralGraph
    from causallearn.graph.GraphClass import CausalGraph

    match graph:
        case (
            (GeneralGraph() as inner)
            | CausalGraph(G=inner)
            | (GeneralGraph() as inner, list())
            | {"G": GeneralGraph() as inner}
        ):
            # causal-learn's Dag lacks `pag`, and its get_node_names returns methods.
            kind = "pag" if getattr(inner, "pag", False) else _infer_kind(inner.graph)
            # The result of PC or GES is an equivalence class, even if it has only arrows.
            kind = "cpdag" if kind == "dag" and inner is not graph else kind
            return Graph([node.get_name() for node in inner.nodes], inner.graph, kind)
    raise TypeError(
        f"Cannot read a graph from a {type(graph).__name__}. Pass the result of discover, pc or "
        "fci, or a networkx graph (networkx.from_pandas_edgelist and from_numpy_array make one "
        "from an edge table or an adjacency matrix)."
    )


def from_edges(
    edges: pd.DataFrame, names: Sequence[Hashable] | None = None, kind: Kind | None = None
) -> Graph:
    """Build a graph from a table with ``source``, ``target`` and, optionally, ``mark``.

    An edge whose mark is missing or empty is an arrow. By default the variables are those that
    the edges name, and the kind follows from the marks.
    """
    if not {"source", "target"} <= set(edges):
        raise ValueError(f"edges must have the columns source and target; got {list(edges)}.")
    ends = list(zip(edges["source"], edges["target"], strict=True))
    if names is None:
        names = list(dict.fromkeys(name for pair in ends for name in pair))
    index = {name: i for i, name in enumerate(names)}
    marks = np.zeros((len(names), len(names)), dtype=int)
    for pair, symbol in zip(ends, edges.get("mark", [None] * len(ends)), strict=True):
        edge = f"The edge from {pair[0]!r} to {pair[1]!r}"
        for name in pair:
            if name not in index:
                raise ValueError(f"{edge} names no variable {name!r}. {suggest_name(name, names)}")
        symbol = "-->" if pd.isna(symbol) or symbol == "" else symbol
        if symbol not in MARKS_BY_SYMBOL:
            raise ValueError(f"{edge} has the mark {symbol!r}; use one of {[*SYMBOLS.values()]}.")
        i, j = index[pair[0]], index[pair[1]]
        if marks[i, j] and (marks[i, j], marks[j, i]) != MARKS_BY_SYMBOL[symbol]:
            raise ValueError(
                f"There are two edges between {pair[0]!r} and {pair[1]!r}. Keep one, with the "
                "mark --- if its direction is open."
            )
        marks[i, j], marks[j, i] = MARKS_BY_SYMBOL[symbol]
    return Graph(names, marks, kind or _infer_kind(marks))


def _from_networkx(graph: nx.Graph) -> Graph:
    rows = []
    # Graph.to_networkx writes an edge that is no arrow as a node with an arc to each end.
    edge_nodes: dict[Hashable, dict[str, Hashable]] = {}
    for a, b, attributes in graph.edges(data=True):
        mark = attributes.get("mark")
        if graph.nodes[a].get("hidden") and "end" in attributes:
            edge_nodes.setdefault(a, {"mark": mark})[attributes["end"]] = b
        elif graph.is_directed():
            rows.append((a, b, mark or ("---" if graph.has_edge(b, a) else "-->")))
        else:
            rows.append((a, b, "---"))
    rows += [(e["source"], e["target"], e["mark"]) for e in edge_nodes.values() if len(e) == 3]
    edges = pd.DataFrame(rows, columns=["source", "target", "mark"], dtype=object)
    names = [name for name in graph if name not in edge_nodes]
    if not graph.is_directed():
        return from_edges(edges, names, "skeleton")
    kind = graph.graph.get("kind")
    return from_edges(edges, names, kind if kind in ("pag", "cpdag") else None)


def _infer_kind(marks: Array) -> Kind:
    if (marks == CIRCLE).any():
        return "pag"
    return "dag" if is_dag(marks) else "cpdag"
