"""One type for skeletons, DAGs, CPDAGs and PAGs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

import networkx as nx
import numpy as np
import pandas as pd
from causallearn.graph.GraphNode import GraphNode
from numpy.typing import ArrayLike

from cigan_plugin._options import suggest_name, warn
from cigan_plugin._types import Array
from cigan_plugin.graphs.exports import format_dagitty, format_dot, render_png

if TYPE_CHECKING:
    from causallearn.graph.GeneralGraph import GeneralGraph
    from matplotlib.axes import Axes

TAIL, ARROW, CIRCLE = -1, 1, 2

Kind = Literal["skeleton", "dag", "cpdag", "pag"]
Positions = Mapping[Any, ArrayLike]

SYMBOLS = {
    (TAIL, TAIL): "---",
    (TAIL, ARROW): "-->",
    (ARROW, ARROW): "<->",
    (CIRCLE, ARROW): "o->",
    (CIRCLE, CIRCLE): "o-o",
    (TAIL, CIRCLE): "--o",
}
"""The symbol of an edge, keyed by its marks at the source and at the target."""

_REVERSED_SYMBOLS = {(ARROW, TAIL): "<--", (ARROW, CIRCLE): "<-o", (CIRCLE, TAIL): "o--"}
EDGE_SYMBOLS = SYMBOLS | _REVERSED_SYMBOLS
MARKS_BY_SYMBOL = {symbol: ends for ends, symbol in EDGE_SYMBOLS.items()}

_KIND_NAMES = {"skeleton": "Skeleton", "dag": "DAG", "cpdag": "CPDAG", "pag": "PAG"}
_MAX_REPR_EDGES = 30


class Graph:
    """A graph on named variables, with a mark at each end of every edge.

    Parameters
    ----------
    names : sequence of hashable
        The variables, all different.
    marks : int array of shape (p, p)
        ``marks[i, j]`` is the mark at ``i`` on the edge between ``i`` and ``j``, as in
        causal-learn: -1 is a tail, 1 an arrowhead, 2 a circle, and 0 means no edge.
    kind : {"skeleton", "dag", "cpdag", "pag"}
        How to read the marks. A ``"dag"`` has only arrows and no cycle. A ``"cpdag"`` stands for
        every DAG that orients its open edges without a new collider.

    Examples
    --------
    >>> Graph(["rain", "mud"], [[0, -1], [1, 0]], "dag")
    DAG with 2 variables and 1 edge
      rain --> mud
    """

    tiers: Sequence[Sequence[Hashable]] | None = None
    """Groups of names, earliest first, that plots draw as bands; None if unknown."""
    tier_names: Sequence[str] | None = None
    """A name for each tier, which plots write beside the bands; None if unknown."""
    exogenous: Sequence[Hashable] = ()
    """The variables known to have no cause, measured or hidden."""
    order: Sequence[Hashable] | None = None
    """An estimate of the causal order, which `to_dag` follows; only an order search has one."""

    def __init__(self, names: Sequence[Hashable], marks: ArrayLike, kind: Kind) -> None:
        self.names: tuple[Hashable, ...] = tuple(names)
        if kind not in get_args(Kind):
            raise ValueError(f"kind must be one of {get_args(Kind)}; got {kind!r}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"names must be unique, but these repeat: {repeated}.")
        self.marks: Array = _validate_marks(np.asarray(marks), self.names, kind)
        self.kind: Kind = kind

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Indices in ``names`` of each edge's source and target, in the order of `edges`."""
        return [
            (i, j) if (self.marks[i, j], self.marks[j, i]) in SYMBOLS else (j, i)
            for i, j in np.argwhere(np.triu(self.marks)).tolist()
        ]

    @property
    def edges(self) -> pd.DataFrame:
        """One row per edge, with ``source``, ``target`` and ``mark``, such as ``-->``."""
        return pd.DataFrame(self.triples(), columns=["source", "target", "mark"], dtype=object)

    @property
    def skeleton(self) -> nx.Graph:
        """The edges without their marks, as a `networkx.Graph` on the names."""
        skeleton = nx.Graph()
        skeleton.add_nodes_from(self.names)
        skeleton.add_edges_from((source, target) for source, target, _ in self.triples())
        return skeleton

    @property
    def variables(self) -> tuple[Hashable, ...]:
        """The names that `edges` uses; in a time series, ``names`` without the lagged ones."""
        return self.names

    def marks_for(self, names: Sequence[Hashable]) -> Array:
        """Return ``marks`` with its rows and columns in the order of the given names."""
        index = {name: i for i, name in enumerate(self.names)}
        order = [index[name] for name in names]
        return self.marks[np.ix_(order, order)]

    def position(self, name: Hashable) -> int:
        """Return a variable's index in ``names``; an unknown name is a ValueError."""
        if name not in self.names:
            raise ValueError(f"There is no variable {name!r}. {suggest_name(name, self.names)}")
        return self.names.index(name)

    def adjustment_set(self, treatment: Hashable, outcome: Hashable) -> set[Hashable] | None:
        """Return the variables to adjust for when estimating a treatment's total effect.

        The set is valid in every DAG that the graph allows. Among valid sets it prefers causes
        of the outcome to causes of the treatment, which gives the most precise estimate.

        Parameters
        ----------
        treatment, outcome : hashable
            Names of two different variables.

        Returns
        -------
        set of names, or None
            An empty set means that nothing needs adjusting for. None means that no set is
            valid, and comes with a warning that says why.

        Examples
        --------
        >>> from cigan_plugin import as_graph
        >>> arrows = [("age", "quit"), ("age", "weight"), ("quit", "weight"), ("price", "quit")]
        >>> as_graph(nx.DiGraph(arrows)).adjustment_set("quit", "weight")
        {'age'}
        """
        from cigan_plugin.graphs.adjustment import NoAdjustmentSetError, find_adjustment_set

        x, y = self.position(treatment), self.position(outcome)
        if x == y:
            raise ValueError(f"treatment and outcome are both {treatment!r}.")
        try:
            return find_adjustment_set(self, x, y)
        except NoAdjustmentSetError as reason:
            warn(f"No adjustment set for the effect of {treatment} on {outcome}: {reason}.")
            return None

    def adjacency(self) -> pd.DataFrame:
        """Return a table with 1 where the row's variable may directly cause the column's.

        An open edge goes both ways, and ``<->`` neither.
        """
        names = make_index(self.names)
        return pd.DataFrame(get_arcs(self.marks).astype(int), index=names, columns=names)

    def to_dag(self) -> nx.DiGraph:
        """Return one acyclic `networkx.DiGraph` that keeps the arrows and guesses the rest.

        Open edges follow `order` if there is one, and otherwise make no new collider where that
        is possible. They have the attribute ``guessed=True``. Each ``<->`` becomes a node
        ``"hidden cause of a and b"`` with the attribute ``hidden=True``.

        Raises
        ------
        ValueError
            If the arrows already form a cycle, which those of `discover` never do.
        """
        from cigan_plugin.graphs.extension import extend_to_dag

        marks = extend_to_dag(self, self.order)
        attributes = _get_edge_attributes(self)
        dag = nx.DiGraph()
        dag.add_nodes_from(self.names)
        for i, j in self.pairs:
            pair = self.names[i], self.names[j]
            if marks[i, j] == marks[j, i] == ARROW:
                a, b = sorted(map(str, pair))
                hidden = _add_hidden_node(dag, f"hidden cause of {a} and {b}")
                dag.add_edges_from((hidden, end) for end in pair)
            else:
                edge_attributes = attributes.get(pair, {})
                edge_attributes["guessed"] = edge_attributes.pop("mark", "-->") != "-->"
                source, target = pair if marks[i, j] == TAIL else pair[::-1]
                dag.add_edges_from([(source, target, edge_attributes)])
        return dag

    def to_networkx(self) -> nx.Graph:
        """Return a `networkx.DiGraph`, or a `networkx.Graph` for a skeleton.

        An open edge of a CPDAG runs both ways. In a PAG only ``-->`` is an arc between two
        variables, so ancestors are certain causes; any other edge is a node such as
        ``"a <-> b"``, with ``hidden=True`` and an arc to each end. The columns of `edges`
        become attributes of the arcs, so `as_graph` recovers every mark.
        """
        result = (nx.Graph if self.kind == "skeleton" else nx.DiGraph)(kind=self.kind)
        result.add_nodes_from(self.names)
        for (source, target), attributes in _get_edge_attributes(self).items():
            mark = attributes["mark"]
            if mark == "-->" or (mark == "---" and self.kind != "pag"):
                result.add_edges_from([(source, target, attributes)])
                if mark == "---":
                    result.add_edges_from([(target, source, attributes)])
            else:
                edge_node = _add_hidden_node(result, f"{source} {mark} {target}")
                for end, name in ("source", source), ("target", target):
                    result.add_edges_from([(edge_node, name, attributes | {"end": end})])
        return result

    def to_dot(self) -> str:
        """Return the graph in Graphviz's DOT language."""
        return format_dot(self.names, self.triples())

    def to_dagitty(self) -> str:
        """Return the graph as DAGitty's model code."""
        return format_dagitty(self.names, self.triples(), self.kind)

    def to_causallearn(self) -> GeneralGraph:
        """Return causal-learn's ``GeneralGraph``, in which names become strings."""
        # This module of causal-learn imports pyplot.
        from causallearn.graph.GeneralGraph import GeneralGraph

        result = GeneralGraph([GraphNode(str(name)) for name in self.names])
        result.graph = self.marks.copy()
        # Ancestor queries read this matrix, not the marks: dpath[j, i] says that i leads to j.
        arrows = nx.DiGraph(get_arrows(self.marks))
        for node in arrows:
            result.dpath[list(nx.descendants(arrows, node)), node] = 1
        result.set_pag(self.kind == "pag")
        result.set_pattern(self.kind == "cpdag")
        return result

    def plot(self, ax: Axes | None = None, pos: Positions | None = None, **options: Any) -> Axes:
        """Draw the graph and return the axes; see `cigan_plugin.plot` for the options."""
        from cigan_plugin.plotting import plot

        return plot(self, ax, pos, **options)

    def __repr__(self) -> str:
        rows = self.triples()
        lines = [
            f"{_KIND_NAMES[self.kind]} with {format_count(len(self.names), 'variable')} "
            f"and {format_count(len(rows), 'edge')}",
            *(f"{source} {mark} {target}" for source, target, mark in rows[:_MAX_REPR_EDGES]),
        ]
        if len(rows) > _MAX_REPR_EDGES:
            lines.append(f"... and {len(rows) - _MAX_REPR_EDGES} more in .edges")
        return "\n  ".join(lines)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return render_png(self.plot())

    def triples(self) -> list[tuple[Hashable, Hashable, str]]:
        """Return each edge's source, target and mark."""
        return [
            (self.names[i], self.names[j], SYMBOLS[self.marks[i, j], self.marks[j, i]])
            for i, j in self.pairs
        ]


def _validate_marks(marks: Array, names: Sequence[Hashable], kind: Kind) -> Array:
    """Return an integer copy of the marks, or raise for the first pair with invalid marks."""
    if marks.shape != (len(names), len(names)):
        raise ValueError(
            f"marks must have a row and a column for each of the {len(names)} names, "
            f"but has shape {marks.shape}."
        )
    allowed = {"skeleton": [TAIL], "pag": [TAIL, ARROW, CIRCLE]}.get(kind, [TAIL, ARROW])
    is_invalid = ~np.isin(marks, [0, *allowed])
    violations = {
        "is a self-loop; remove it": np.diag(np.diag(marks) != 0),
        f"has a mark that a {kind} cannot have; use one of {allowed}": is_invalid,
        "has a mark at one end only; mark both ends or neither": (marks != 0) & (marks.T == 0),
    }
    for message, mask in violations.items():
        if mask.any():
            i, j = np.argwhere(mask)[0]
            raise ValueError(f"The edge between {names[i]!r} and {names[j]!r} {message}.")
    if kind == "dag" and not is_dag(marks):
        raise ValueError('kind="dag" allows only arrows and no cycle; otherwise use kind="cpdag".')
    return marks.astype(int)


def _get_edge_attributes(graph: Graph) -> dict[tuple[Hashable, Hashable], dict[Hashable, Any]]:
    """Return each edge's row of ``edges`` without missing text, which GraphML and GML reject."""
    edges = graph.edges
    numeric = set(edges.select_dtypes(float))
    return {
        (row.pop("source"), row.pop("target")): {
            column: value for column, value in row.items() if column in numeric or pd.notna(value)
        }
        for row in edges.to_dict("records")
    }


def _add_hidden_node(graph: nx.Graph, name: str) -> str:
    while name in graph:
        name += "'"
    graph.add_node(name, hidden=True)
    return name


def get_arrows(marks: Array) -> Array:
    """Return a mask that is true at ``[i, j]`` for each edge ``i --> j``."""
    return np.asarray((marks == TAIL) & (marks.T == ARROW))


def get_arcs(marks: Array) -> Array:
    """Return a mask that is true at ``[i, j]`` for each edge without an arrowhead at ``i``."""
    return np.asarray((marks != 0) & (marks != ARROW))


def is_dag(marks: Array) -> bool:
    arrows = get_arrows(marks)
    only_arrows = np.array_equal(arrows | arrows.T, marks != 0)
    return only_arrows and bool(nx.is_directed_acyclic_graph(nx.DiGraph(arrows)))


def make_index(labels: Iterable[Hashable]) -> pd.Index[Any]:
    """Return a flat index, even if the labels are tuples."""
    return pd.Index(list(labels), tupleize_cols=False)


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
