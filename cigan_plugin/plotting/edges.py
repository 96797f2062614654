"""Grouping of a graph's edges by style, and the legend entries that explain the styles."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cigan_plugin._types import Array
from cigan_plugin.graphs.graph import MARKS_BY_SYMBOL, Kind
from cigan_plugin.plotting import style

_SIGN_STYLES = {
    1: ("positive", style.BLUE),
    -1: ("negative", style.VERMILION),
    0: ("no single sign", "#5B6470"),
    None: ("", style.DARK_GRAY),
}
_CELL_STYLES = {
    "---": ("row — column", style.DARK_GRAY, "s"),
    "-->": ("row → column", style.BLUE, "s"),
    "<->": ("row ↔ column", style.VERMILION, "D"),
    "o->": ("row ∘→ column", style.GREEN, ">"),
    "o-o": ("row ∘—∘ column", style.ORANGE, "o"),
    "--o": ("row —∘ column", style.PURPLE, "P"),
}
_PAG_MEANINGS = {
    "-->": "cause",
    "<->": "hidden common cause",
    "o->": "cause or hidden cause",
    "o-o": "either way, or hidden cause",
    "--o": "cause or selection",
    "---": "association",
}
_CPDAG_MEANINGS = {"---": "direction open", "<->": _PAG_MEANINGS["<->"]}
_PARALLEL_EDGE_SPACING = 8.0


class Edge(NamedTuple):
    """An edge between node indices; in a time series, all edges that differ only in `lags`."""

    source: int
    target: int
    symbol: str
    weight: float
    sign: int | None
    lags: str


class EdgeGroup(NamedTuple):
    """Edges of one style. `marks`, `weights` and `annotations` (strings) have shape (p, p)."""

    marks: Array
    label: str
    color: str = style.DARK_GRAY
    marker: str = "s"
    dashes: tuple[float, ...] = ()
    weights: Array | None = None
    annotations: Array | None = None
    offset: float = 0  # Perpendicular distance from the route, in points.


class LegendEntry(NamedTuple):
    """A label beside a sample line, which has the end marks of `symbol` if that is given."""

    label: str
    width: float = 0
    opacity: float = 1
    color: str = style.DARK_GRAY
    symbol: str = ""


def compute_line_style(weight: float) -> tuple[float, float]:
    """Return the width in points and the opacity for a weight from 0 to 1, or NaN if unknown."""
    if np.isnan(weight):
        return style.DEFAULT_LINE_WIDTH, 1
    # The opacity stays below 1, so that a crossing edge shows through the strongest line.
    return 0.45 + 2.55 * weight, 0.5 + 0.4 * weight


def collect_edges(
    table: pd.DataFrame, names: Sequence[Hashable], weights: Mapping[Any, float] | None
) -> list[Edge]:
    """Return the edges of `table` among `names`, weighted by `weights` or else by strength."""
    table = table.reindex(columns=["source", "target", "mark", "strength", "sign", "lag"])
    # Tests that measure no strength measure no sign either.
    is_signed = table["strength"].notna().any() and table["sign"].notna().any()
    if weights is not None:
        table["strength"] = _normalize_weights(table, weights)
    index = {name: i for i, name in enumerate(names)}
    rows_by_edge = defaultdict(list)
    for row in table.fillna({"sign": 0}).sort_values("lag", kind="stable").to_dict("records"):
        if row["source"] in index and row["target"] in index:
            rows_by_edge[index[row["source"]], index[row["target"]], row["mark"]].append(row)
    edges = []
    for key, rows in rows_by_edge.items():
        signs = {int(row["sign"]) for row in rows}
        sign = signs.pop() if len(signs) == 1 else 0
        weight = np.fmax.reduce([row["strength"] for row in rows])
        lags = ", ".join(f"{row['lag']:.0f}" for row in rows if pd.notna(row["lag"]))
        edges.append(Edge(*key, weight, sign if is_signed else None, lags))
    return edges


def group_by_sign(edges: Sequence[Edge], node_count: int) -> list[EdgeGroup]:
    """Group the edges of a diagram by color and offset, with parallel edges side by side."""
    by_pair, by_style = defaultdict(list), defaultdict(list)
    for edge in edges:
        if edge.source != edge.target:
            by_pair[frozenset(edge[:2])].append(edge)
    for parallel in by_pair.values():
        for k, edge in enumerate(parallel):
            by_style[edge.sign, _PARALLEL_EDGE_SPACING * (k - (len(parallel) - 1) / 2)].append(edge)
    groups = []
    for sign, offset in sorted(by_style, key=lambda key: list(_SIGN_STYLES).index(key[0])):
        marks, weights, lags = (np.zeros((node_count,) * 2, t) for t in (int, float, object))
        for edge in by_style[sign, offset]:
            ends = edge[:2], edge[1::-1]
            marks[ends] = MARKS_BY_SYMBOL[edge.symbol]
            weights[ends], lags[ends] = edge.weight, edge.lags
        group = EdgeGroup(marks, *_SIGN_STYLES[sign], offset=offset)
        groups.append(group._replace(weights=weights, annotations=lags))
    return groups


def group_by_symbol(edges: Sequence[Edge], node_count: int) -> list[EdgeGroup]:
    """Group the cells of a matrix by the symbol of the edge from their row to their column."""
    groups = []
    for symbol, cell_style in _CELL_STYLES.items():
        cells, weights = np.zeros((node_count,) * 2, bool), np.zeros((node_count,) * 2)
        for i, j, _, weight, *_ in (edge for edge in edges if edge.symbol == symbol):
            index = ([i, j], [j, i]) if symbol in ("---", "<->", "o-o") else ([i], [j])
            cells[index], weights[index] = True, weight
        if cells.any():
            groups.append(EdgeGroup(cells, *cell_style, weights=weights))
    return groups


def build_legend(
    kind: Kind, edges: Sequence[Edge], groups: Sequence[EdgeGroup], *, show_strength: bool
) -> list[list[LegendEntry]]:
    """Return one column each for the colors, the widths and the marks that a diagram uses."""
    colors = {group.label: group.color for group in groups if group.label}
    signs = [LegendEntry(label, 2, color=color) for label, color in colors.items()]
    widths = []
    if show_strength and not all(np.isnan(edge.weight) for edge in edges):
        widths = [LegendEntry(f"strength {w}", *compute_line_style(w)) for w in (0.1, 0.5, 0.9)]
    meanings = {"pag": _PAG_MEANINGS, "cpdag": _CPDAG_MEANINGS}.get(kind, {})
    symbols = {edge.symbol for edge in edges}
    marks = [LegendEntry(text, symbol=s) for s, text in meanings.items() if s in symbols]
    if any(edge.lags for edge in edges):
        marks.append(LegendEntry("numbers are lags; ↺ its own past"))
    return [column for column in (signs, widths, marks) if column]


def _normalize_weights(table: pd.DataFrame, weights: Mapping[Any, float]) -> Array:
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be a dict from (a, b) to a number; got {weights!r}.")
    values = []
    for a, b in zip(table["source"], table["target"], strict=True):
        values.append(abs(weights.get((a, b), weights.get((b, a), np.nan))))
        if not np.isfinite(values[-1]):
            raise ValueError(f"weights has no finite number for the edge {(a, b)}.")
    return np.asarray(np.divide(values, max([1, *values])))
