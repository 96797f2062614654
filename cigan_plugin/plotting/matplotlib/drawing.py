"""Drawing of a layout: a node-link diagram with its legend, or an adjacency matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import (
    Collection,
    LineCollection,
    PatchCollection,
    PathCollection,
    PolyCollection,
)
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, AffineDeltaTransform

from cigan_plugin._types import Array
from cigan_plugin.graphs.graph import ARROW, CIRCLE
from cigan_plugin.plotting import style
from cigan_plugin.plotting.diagram import BAND_PADDING, DiagramLayout
from cigan_plugin.plotting.edges import EdgeGroup, LegendEntry
from cigan_plugin.plotting.geometry import CORNER_RADIUS
from cigan_plugin.plotting.matplotlib import canvas
from cigan_plugin.plotting.matplotlib.canvas import get_text_style, measure_text
from cigan_plugin.plotting.style import DARK_GRAY, FONT_SIZE, GRAY, LIGHT_GRAY, POINTS_PER_INCH
from cigan_plugin.plotting.views import Layout, MatrixLayout

_MAX_ZOOM = 1.25
_BOX_STYLE = f"round,pad=0,rounding_size={CORNER_RADIUS}"
_BOX_FILL, _HIGHLIGHT_FILL, _BOX_OUTLINE = "#EAF2F9", "#FCEFC0", "#5F7F9B"
_BAND_FILL, _BAND_TEXT_COLOR = "#F5F5F2", "#66707C"
_LEGEND_FONT_SIZE = FONT_SIZE - 1
_LEGEND_ROW_HEIGHT, _LEGEND_HANDLE_WIDTH = 1.55 * _LEGEND_FONT_SIZE, 5.8 * _LEGEND_FONT_SIZE

_MIN_FONT_SIZE = 6.0


def draw_layout(ax: Axes, layout: Layout, groups: Sequence[EdgeGroup]) -> None:
    if isinstance(layout, MatrixLayout):
        _draw_matrix(ax, layout, groups)
    else:
        _draw_diagram(ax, layout, groups)


def _draw_diagram(ax: Axes, layout: DiagramLayout, groups: Sequence[EdgeGroup]) -> None:
    """Draw the nodes, the tier bands and the edges of `groups`, scaled to fill the axes."""
    texts: list[Text] = []

    def add_text(position: Any, text: str, ha: str = "center", **options: Any) -> None:
        texts.append(ax.text(position[0], position[1], text, ha=ha, **get_text_style([text])))
        texts[-1].set(in_layout=False, **options)

    boxes = [
        FancyBboxPatch(center - half_size, 2 * half_size[0], 2 * half_size[1], _BOX_STYLE)
        for center, half_size in zip(layout.centers, layout.half_sizes, strict=True)
    ]
    fills = np.where(np.arange(len(boxes)) == layout.highlighted_node, _HIGHLIGHT_FILL, _BOX_FILL)
    collections: list[Collection] = [
        PatchCollection(boxes, fc=fills, ec=_BOX_OUTLINE, lw=0.8, zorder=1, gid="boxes")
    ]
    for group in groups:
        paths, color = list(layout.compute_edge_paths(group)), group.color
        lines = LineCollection([path.points for path in paths], zorder=2, gid="edges")
        lines.set_color([to_rgba(color, path.opacity) for path in paths] or color)
        lines.set(linewidth=[p.width for p in paths] or 1, linestyle=(0, group.dashes or None))
        arrowheads, circles = (
            [polygon for path in paths for mark, polygon in path.end_marks if mark == selected]
            for selected in (ARROW, CIRCLE)
        )
        collections += [
            lines,
            PolyCollection(arrowheads, fc=color, lw=0, zorder=3, gid="arrowheads"),
            PolyCollection(circles, fc="white", ec=color, lw=1, zorder=3, gid="circles"),
        ]
        for path in (path for path in paths if path.annotation):
            add_text(path.annotation_position, path.annotation, va="center_baseline", color=color)
            texts[-1].set(gid="annotation", zorder=4)
            texts[-1].set_bbox({"boxstyle": "round,pad=0.1", "fc": "white", "lw": 0})
    for center, label in zip(layout.centers, layout.labels, strict=True):
        alignment = "center" if "\n" in label else "center_baseline"
        add_text(center, label, va=alignment, color="black", gid="name")
    left, right = layout.bounds[:, 0]
    for title, bottom, top in layout.bands:
        corners = [(left, bottom), (right, bottom), (right, top), (left, top)]
        collections.append(PolyCollection([corners], fc=_BAND_FILL, lw=0, zorder=0, gid="tier"))
        position = left + BAND_PADDING, (bottom + top) / 2
        add_text(position, title, "left", va="center", color=_BAND_TEXT_COLOR)
    for collection in collections:
        ax.add_collection(collection, autolim=False)
    ax.add_artist(_ZoomScaler(texts, collections))

    # Large axes get a margin instead of oversized labels.
    half_size, center = np.ptp(layout.bounds, axis=0) / 2, layout.bounds.mean(axis=0)
    half_size *= max(1, (canvas.get_size_in_points(ax) / half_size).min() / 2 / _MAX_ZOOM)
    xlim, ylim = zip(center - half_size, center + half_size, strict=True)
    ax.set(xlim=xlim, ylim=ylim, aspect="equal")
    ax.set_axis_off()


def measure_legend(columns: Sequence[list[LegendEntry]]) -> Array:
    """Return the width and height in inches of a legend with at least one column."""
    widths = [measure_text([entry.label for entry in column])[:, 0].max() for column in columns]
    width = sum(text * _LEGEND_FONT_SIZE / FONT_SIZE + _LEGEND_HANDLE_WIDTH for text in widths)
    return np.divide([width, (max(map(len, columns)) + 1) * _LEGEND_ROW_HEIGHT], POINTS_PER_INCH)


def draw_legend(ax: Axes, columns: Sequence[list[LegendEntry]]) -> None:
    """Draw a legend with at least one column under the axes."""
    row_count, blank = max(map(len, columns)), [LegendEntry("")]
    entries = [entry for column in columns for entry in column + blank * (row_count - len(column))]
    handles: list[Any] = [
        entry.symbol or Line2D([], [], c=entry.color, lw=entry.width, alpha=entry.opacity)
        for entry in entries
    ]
    options: dict[str, Any] = {"bbox_to_anchor": (0.5, 0), "ncols": len(columns), "frameon": False}
    options |= {"handlelength": 2.6, "columnspacing": 1.5, "handler_map": {str: _SymbolHandler()}}
    labels = [entry.label for entry in entries]
    ax.legend(handles, labels, loc="upper center", fontsize=_LEGEND_FONT_SIZE, **options)


class _ZoomScaler(Artist):
    """Scales fonts and lines with the axes before each rendering, so labels fit at any size."""

    def __init__(self, texts: Sequence[Text], collections: Sequence[Collection]) -> None:
        super().__init__()
        self.set(zorder=-1, in_layout=False)
        self.texts = texts
        self.line_widths = {item: np.array(item.get_linewidth()) for item in collections}

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        zoom = abs(self.axes.transData.get_matrix()[0, 0]) / renderer.points_to_pixels(1)
        for text in self.texts:
            text.set_fontsize(max(FONT_SIZE * zoom, 1))
        for collection, widths in self.line_widths.items():
            collection.set_linewidth(widths * zoom)


class _SymbolHandler:
    """Legend handler for a symbol such as ``o->``, whose end characters are also markers."""

    def legend_artist(self, legend: object, symbol: str, fontsize: float, box: Any) -> Line2D:
        x, y = [2, box.width - 2], box.height / 2
        box.add_artist(line := Line2D(x, [y, y], lw=style.DEFAULT_LINE_WIDTH, c=DARK_GRAY))
        for end, marker in zip(x, symbol[::2], strict=True):
            if marker != "-":
                fill = "white" if marker == "o" else DARK_GRAY
                box.add_artist(Line2D([end], [y], marker=marker, ms=4.5, mfc=fill, c=DARK_GRAY))
        return line


def _draw_matrix(ax: Axes, layout: MatrixLayout, groups: Sequence[EdgeGroup]) -> None:
    """Fill the cell in row i and column j wherever a group has a mark at ``[i, j]``."""
    block = np.ix_(layout.order, layout.order)
    for group in groups:
        rows, columns = np.nonzero(group.marks[block])
        marker = MarkerStyle(group.marker)
        shape = marker.get_path().transformed(marker.get_transform())
        shape = shape.transformed(Affine2D().scale(0.9 / max(shape.get_extents().size)))
        offsets = np.column_stack([columns, rows])
        cells = PathCollection([shape], offsets=offsets, offset_transform=ax.transData, lw=0.8)
        transform = AffineDeltaTransform(ax.transData)  # type: ignore[arg-type]
        cells.set(transform=transform, color=group.color, label=group.label)
        if group.weights is not None and len(rows):
            weights = np.nan_to_num(group.weights[block][rows, columns], nan=1)
            cells.set_alpha((0.3 + 0.7 * weights).tolist())
        ax.add_collection(cells, autolim=False)

    end = max(len(layout.labels), 1) - 0.5
    ax.set(xlim=(-0.5, end), ylim=(end, -0.5), aspect="equal")
    ax.plot([-0.5, end], [-0.5, end], color=LIGHT_GRAY, lw=0.8, zorder=0)
    ax.hlines(layout.tier_boundaries, -0.5, end, color=GRAY, lw=0.8)
    ax.vlines(layout.tier_boundaries, -0.5, end, color=GRAY, lw=0.8)
    canvas.style_axes(ax)
    ax.spines[:].set(visible=True, color=GRAY)
    ax.grid(color=LIGHT_GRAY, lw=0.4)
    cell_size = canvas.get_size_in_points(ax).min() / (end + 0.5)
    step = int(np.ceil(_MIN_FONT_SIZE / cell_size))  # Above 1 if not all labels fit.
    font_size = min(FONT_SIZE, max(_MIN_FONT_SIZE, 0.8 * cell_size))
    canvas.set_tick_labels(ax.xaxis, layout.labels, step, size=font_size, rotation=90)
    canvas.set_tick_labels(ax.yaxis, layout.labels, step, size=font_size)
    ax.tick_params(length=2)
