"""Figures of one graph and of a comparison."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cigan_plugin._types import Array
from cigan_plugin.graphs import Comparison, as_graph
from cigan_plugin.graphs.graph import Positions
from cigan_plugin.plotting import views
from cigan_plugin.plotting.edges import EdgeGroup
from cigan_plugin.plotting.matplotlib import canvas, drawing
from cigan_plugin.plotting.matplotlib.canvas import LEGEND_STYLE, measure_text, prepare_axes
from cigan_plugin.plotting.style import POINTS_PER_INCH, wrap_text
from cigan_plugin.plotting.views import Labels, Layout, MatrixLayout, Tiers, View

_MAX_DIAGRAM_INCHES, _MAX_ROW_INCHES = 16, 12


def plot(
    graph: object,
    ax: Axes | None = None,
    pos: Positions | None = None,
    *,
    tiers: Tiers | None = None,
    weights: views.Weights | None = None,
    labels: Labels | None = None,
    around: Hashable | None = None,
    legend: bool = True,
    view: View = "auto",
    title: str = "",
) -> Axes:
    """Draw a graph. The edges of `discover` show their strength as width and their sign as color.

    Parameters
    ----------
    graph
        A `Graph`, the result of causal-learn's ``pc`` or ``fci``, or a networkx graph.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure of the size that the graph needs.
    pos : dict, optional
        An (x, y) for each variable, in any units, such as the result of `layout`. By default,
        arrows point down and the same graph always looks the same.
    tiers : list of lists of names, or dict of them, optional
        Groups to draw in bands, the first on top; a dict's keys name them.
        Defaults to the graph's own.
    weights : dict, optional
        A number for each edge ``(a, b)``, whose size shows as width (as shade in a matrix).
        Sizes run from 0 to 1, or to the largest if that is above 1. Defaults to the strengths.
    labels : dict, optional
        Text to show instead of some variables' names.
    around : name, optional
        Draw only this variable, its neighbors and the edges among them.
    legend : bool
        Explain the colors, widths and marks.
    view : {"auto", "diagram", "matrix"}
        ``"auto"`` gives a matrix above 60 variables or 120 edges, unless ``pos`` is given.
    title : str
        Text to put above the picture.

    Returns
    -------
    matplotlib.axes.Axes
    """
    graph, options = as_graph(graph), views.ViewOptions(measure_text, pos, tiers, labels, view)
    graph_layout, groups, legend_columns = views.build_graph_view(graph, options, weights, around)
    width, height = _compute_size_in_inches(graph_layout)
    width, height = max(width, 0.09 * len(title)), height + 0.3 * bool(title)
    if isinstance(graph_layout, MatrixLayout):
        (ax,) = prepare_axes(ax, (width, height))
        handles = _create_legend_handles(graph_layout, groups) if legend else []
        style = LEGEND_STYLE | {"ncols": 3, "columnspacing": 0.5, "handletextpad": 0}
        ax.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), **style)
        title += "\n" * bool(title) * (2 + (len(groups) > 3))  # Above the legend.
    elif legend and legend_columns:
        # A legend wider than the axes would make the layout engine shrink them.
        legend_width, legend_height = drawing.measure_legend(legend_columns)
        margin = max(legend_width * POINTS_PER_INCH - np.ptp(graph_layout.bounds[:, 0]), 0) / 2
        graph_layout.bounds[:, 0] += -margin, margin
        width = max(width, _compute_size_in_inches(graph_layout)[0])
        (ax,) = prepare_axes(ax, (width, height + legend_height))
        drawing.draw_legend(ax, legend_columns)
    else:
        (ax,) = prepare_axes(ax, (width, height))
    drawing.draw_layout(ax, graph_layout, groups)
    if title:
        canvas.set_title(ax, title)
    return ax


def layout(
    graph: object, *, tiers: Tiers | None = None, labels: Labels | None = None
) -> dict[Hashable, tuple[float, float]]:
    """Return the positions that `plot` gives a graph's variables, to adjust or reuse as ``pos``.

    Parameters
    ----------
    graph, tiers, labels
        As in `plot`.

    Returns
    -------
    dict
        An (x, y) for each variable.
    """
    graph = as_graph(graph)
    options = views.ViewOptions(measure_text, None, tiers, labels, "diagram")
    diagram = views.build_graph_view(graph, options)[0]
    assert not isinstance(diagram, MatrixLayout)
    return dict(zip(graph.variables, map(tuple, diagram.centers.tolist()), strict=True))


def plot_comparison(
    comparison: Comparison, ax: Sequence[Axes] | None, pos: Positions | None, **options: Any
) -> Array:
    """Draw one panel per graph, the truth first, and return their axes."""
    view_options = views.ViewOptions(measure_text, pos, **options)
    graph_layout, panels = views.build_comparison_view(comparison, view_options)
    width, height = _compute_size_in_inches(graph_layout)
    width = max(width + 0.3, 1.9, 5.8 / len(panels))
    rows = np.ceil(len(panels) / max(2, _MAX_ROW_INCHES // width))
    columns = int(np.ceil(len(panels) / rows))
    axes = prepare_axes(ax, (width, height + 0.5 + 0.35 / rows), len(panels), columns)
    for panel_ax, (key, summary, groups) in zip(axes, panels, strict=True):
        drawing.draw_layout(panel_ax, graph_layout, groups)
        canvas.set_title(panel_ax, f"{wrap_text(key, int(11 * width))}\n{summary}")
    handles = _create_legend_handles(graph_layout, groups)
    if ax is None:
        axes[0].figure.legend(handles=handles, loc="outside lower center", ncols=4, **LEGEND_STYLE)
    else:
        axes[-1].legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), **LEGEND_STYLE)
    return np.array(axes)


def _compute_size_in_inches(graph_layout: Layout) -> tuple[float, float]:
    """Return a size that fits a page for a matrix, and the default font size for a diagram."""
    if isinstance(graph_layout, MatrixLayout):
        label_width = measure_text(graph_layout.labels)[:, 0].max(initial=0) / POINTS_PER_INCH
        side = np.clip(0.2 * len(graph_layout.labels), 4, 6.5) + 0.75 * label_width + 0.3
        return side, side + 0.35
    size = np.ptp(graph_layout.bounds, axis=0) / POINTS_PER_INCH
    return tuple(size * min(1, _MAX_DIAGRAM_INCHES / size.max()) + 0.1)


def _create_legend_handles(graph_layout: Layout, groups: Sequence[EdgeGroup]) -> list[Line2D]:
    return [
        Line2D([], [], color=group.color, label=group.label, marker=group.marker, ls="none")
        if isinstance(graph_layout, MatrixLayout)
        else Line2D([], [], color=group.color, label=group.label, ls=(0, group.dashes))
        for group in groups
    ]
