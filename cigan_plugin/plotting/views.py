"""What a renderer needs for a graph or a comparison: one layout, and edges grouped by style."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from cigan_plugin._options import check_choice
from cigan_plugin._types import Array
from cigan_plugin.graphs.comparison import Comparison
from cigan_plugin.graphs.graph import TAIL, Graph, Positions, format_count
from cigan_plugin.plotting import diagram, edges
from cigan_plugin.plotting.diagram import Nodes
from cigan_plugin.plotting.edges import EdgeGroup, LegendEntry
from cigan_plugin.plotting.style import BLUE, GREEN, VERMILION

View = Literal["auto", "diagram", "matrix"]

_MAX_DIAGRAM_NODES, _MAX_DIAGRAM_EDGES = 60, 120

Tiers = Sequence[Sequence[Hashable]] | Mapping[str, Sequence[Hashable]]
Labels = Mapping[Any, object]
Weights = Mapping[Any, float]


class MatrixLayout(NamedTuple):
    """Rows and columns of an adjacency matrix: the node indices in `order`, grouped by tier."""

    order: Array
    labels: list[str]
    tier_boundaries: Array


Layout = diagram.DiagramLayout | MatrixLayout


class ViewOptions(NamedTuple):
    """A renderer's text metrics, and the options of `plot` that determine the layout."""

    measure_text: diagram.TextMeasurer
    pos: Positions | None = None
    tiers: Tiers | None = None
    labels: Labels | None = None
    view: View = "auto"


def build_graph_view(
    graph: Graph, options: ViewOptions, weights: Weights | None = None, around: Hashable = None
) -> tuple[Layout, list[EdgeGroup], list[list[LegendEntry]]]:
    """Return the layout, the edge groups and a diagram's legend columns."""
    nodes = _build_nodes(graph.variables, graph, options)
    table = graph.edges
    if around is not None:
        check_choice("around", around, nodes.names)
        pairs = zip(table["source"], table["target"], strict=True)
        neighborhood = {around}.union(*(pair for pair in pairs if around in pair))
        nodes = nodes.select([i for i, name in enumerate(nodes.names) if name in neighborhood])
    node_count = len(nodes.names)
    edge_list = edges.collect_edges(table, nodes.names, weights)
    groups = edges.group_by_sign(edge_list, node_count)
    # Groups with the same offset join different pairs, so they fit in one matrix.
    marks_by_offset: dict[float, Array] = {0: np.zeros((node_count, node_count), dtype=int)}
    for group in groups:
        marks_by_offset[group.offset] = marks_by_offset.get(group.offset, 0) + group.marks
    captions = None
    if any(edge.lags for edge in edge_list):
        captions = {e.source: f"↺ {e.lags}" for e in edge_list if e.source == e.target}
    layout = _compute_layout(nodes, [*marks_by_offset.values()], options, captions)
    if isinstance(layout, MatrixLayout):
        return layout, edges.group_by_symbol(edge_list, node_count), []
    if around is not None:
        layout.highlighted_node = nodes.names.index(around)
    legend = edges.build_legend(graph.kind, edge_list, groups, show_strength=weights is None)
    return layout, groups, legend


def build_comparison_view(
    comparison: Comparison, options: ViewOptions
) -> tuple[Layout, list[tuple[Hashable, str, list[EdgeGroup]]]]:
    """Return the shared layout, and each graph's key, summary and edge groups, the truth first."""
    matrices = list(comparison.marks.values())
    graphs = [comparison.truth, *comparison.graphs.values()]
    tiered_graph = next((graph for graph in graphs if graph and graph.tiers), None)
    nodes = _build_nodes(comparison.names, tiered_graph, options)
    layout = _compute_layout(nodes, matrices, options)
    summaries = {
        key: format_count(int(np.count_nonzero(marks)) // 2, "edge")
        for key, marks in comparison.marks.items()
    }
    if comparison.truth is None:
        references = matrices
        legend = "in every graph", "here, not in all", "only in others", "reversed in another"
    else:
        references = matrices[:1]
        legend = "true edge", "extra edge", "missing edge", "reversed"
        for key, row in zip(comparison.graphs, comparison.scores.to_dict("records"), strict=True):
            summaries[key] = f"F1 {row['f1']:.2f}, SHD {row['shd']:.0f}"
    shared, expected = np.all(references, axis=0), np.any(references, axis=0)
    reference_arrows = np.any(list(map(diagram.get_single_arrowheads, references)), axis=0)
    panels = []
    for key, marks in comparison.marks.items():
        is_reversed = diagram.get_single_arrowheads(marks) & reference_arrows.T & shared
        is_reversed |= is_reversed.T
        groups = [
            EdgeGroup(marks * (shared & ~is_reversed), legend[0]),
            EdgeGroup(marks * ~shared, legend[1], VERMILION, "X", (4, 1.6)),
            EdgeGroup(TAIL * (expected & (marks == 0)), legend[2], BLUE, "o", (1, 1.8)),
            EdgeGroup(marks * is_reversed, legend[3], GREEN, "D", (6, 1.4, 1.4, 1.4)),
        ]
        panels.append((key, summaries[key], groups))
    return layout, panels


def _compute_layout(
    nodes: Nodes,
    matrices: list[Array],
    options: ViewOptions,
    captions: dict[int, str] | None = None,
) -> Layout:
    view, pos = options.view, options.pos
    if view not in get_args(View):
        raise ValueError(f"view must be one of {get_args(View)}; got {view!r}.")
    if view == "matrix" and pos is not None:
        raise ValueError("view='matrix' has no positions; omit pos, or use view='diagram'.")
    edge_count = np.any(matrices, axis=0).sum() / 2
    is_large = len(nodes.names) > _MAX_DIAGRAM_NODES or edge_count > _MAX_DIAGRAM_EDGES
    if view == "matrix" or (view == "auto" and is_large and pos is None):
        order = np.argsort(nodes.tier_indices, kind="stable")
        boundaries = np.flatnonzero(np.diff(nodes.tier_indices[order])) + 0.5
        return MatrixLayout(order, [nodes.labels[i] for i in order], boundaries)
    return diagram.compute_diagram_layout(nodes, matrices, options.measure_text, pos, captions)


def _build_nodes(names: Sequence[Hashable], graph: Graph | None, options: ViewOptions) -> Nodes:
    """Assign each variable its label and its tier, by default that in `graph`."""
    tiers, labels = options.tiers, options.labels
    if tiers is None and graph and (tiers := graph.tiers) and graph.tier_names:
        tiers = dict(zip(graph.tier_names, tiers, strict=True))
    if not isinstance(labels, Mapping | None):
        raise TypeError(f"labels must be a dict from a name to its text; got {labels!r}.")
    if not isinstance(tiers, Mapping):
        tiers = {f"tier {number}": tier for number, tier in enumerate(tiers or [], 1)}
    index_by_name: dict[Hashable, int] = {}
    for index, tier in enumerate(tiers.values()):
        if isinstance(tier, str):
            raise TypeError(f"Each of tiers must be a list of names, as [{tier!r}]; got {tier!r}.")
        for name in tier:
            if name not in names:
                raise ValueError(f"tiers contains {name!r}, which is not a variable of the graph.")
            if index_by_name.setdefault(name, index) != index:
                raise ValueError(f"tiers has {name!r} in two tiers; keep it in one.")
    indices = np.array([index_by_name.get(name, len(tiers)) for name in names], dtype=int)
    return Nodes(names, [str((labels or {}).get(n, n)) for n in names], indices, list(tiers))
