"""Layout of a node-link diagram. Lengths are in points, and y grows upwards."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.graphs.graph import ARROW, CIRCLE, Positions
from cigan_plugin.plotting.edges import EdgeGroup, compute_line_style
from cigan_plugin.plotting.geometry import compute_norm, compute_unit_normal, normalize_vectors
from cigan_plugin.plotting.placement import place_nodes, scale_positions
from cigan_plugin.plotting.routing import MARK_LENGTH, Routes, route_edges
from cigan_plugin.plotting.style import DEFAULT_LINE_WIDTH, wrap_text

TextMeasurer = Callable[[Sequence[str]], Array]
"""Returns the width and height of each of n texts at the default font size, shape (n, 2)."""

BAND_PADDING = 9.0
_LABEL_PADDING, _MARGIN, _CIRCLE_RADIUS = (7.0, 4.5), 5.0, 2.6
_ANNOTATED_SPACING_FACTOR = 1.5


class Nodes(NamedTuple):
    """The variables to draw. A variable in no tier has the index ``len(tier_titles)``."""

    names: Sequence[Hashable]
    labels: list[str]
    tier_indices: Array
    tier_titles: list[str]

    def select(self, indices: list[int]) -> "Nodes":
        names, labels = [self.names[i] for i in indices], [self.labels[i] for i in indices]
        return Nodes(names, labels, self.tier_indices[indices], self.tier_titles)


class EdgePath(NamedTuple):
    """The polyline of an edge, with each end mark as a pair (ARROW or CIRCLE, polygon)."""

    points: Array
    width: float
    opacity: float
    end_marks: list[tuple[int, Array]]
    annotation: str
    annotation_position: Array


@dataclass
class DiagramLayout:
    """Node boxes, edge routes and tier bands. `centers` and `half_sizes` have shape (p, 2)."""

    labels: list[str]
    centers: Array
    half_sizes: Array
    routes: Routes
    bands: list[tuple[str, float, float]]  # The title, bottom and top of each tier.
    bounds: Array  # [[left, bottom], [right, top]]
    highlighted_node: int | None = None

    def compute_edge_paths(self, group: EdgeGroup) -> Iterator[EdgePath]:
        """Yield the path of each edge of `group`."""
        for (i, j), route in self.routes.items():
            if not group.marks[i, j]:
                continue
            points = route + group.offset * compute_unit_normal(route[-1] - route[0])
            # The annotations of parallel edges are staggered along them.
            anchor = points[round((len(points) - 1) * np.clip(0.5 + group.offset / 30, 0.2, 0.8))]
            annotation = "" if group.annotations is None else group.annotations[i, j]
            weight = np.nan if group.weights is None else group.weights[i, j]
            width, opacity = compute_line_style(weight)
            end_marks = []
            for mark in group.marks[i, j], group.marks[j, i]:
                if mark in (ARROW, CIRCLE):
                    polygon, points = _build_end_mark(points, mark, width)
                    end_marks.append((mark, polygon))
                points = points[::-1]
            yield EdgePath(points, width, opacity, end_marks, annotation, anchor)


def compute_diagram_layout(
    nodes: Nodes,
    mark_matrices: Sequence[Array],
    measure_text: TextMeasurer,
    pos: Positions | None,
    captions: Mapping[int, str] | None,
) -> DiagramLayout:
    """Place the nodes, and route the edges of all `mark_matrices`.

    `captions` go under the labels of some nodes. Unless it is None, the nodes are spaced more
    widely, for annotations on the edges.
    """
    adjacent, tiers = np.asarray(np.any(mark_matrices, axis=0)), nodes.tier_indices
    labels = [wrap_text(label) for label in nodes.labels]
    for i, caption in (captions or {}).items():
        labels[i] += f"\n{caption}"
    half_sizes = np.ceil(measure_text(labels) / 2 + _LABEL_PADDING)
    # A box is large enough for all the end marks around it, and at least as wide as it is high.
    half_sizes = np.maximum(half_sizes, np.outer(adjacent.sum(axis=1) - 1, (3, 1.5)))
    half_sizes[:, 0] = half_sizes.max(axis=1)
    if pos is None:
        # The first matrix that has arrows determines the vertical order.
        arrows = max(map(get_single_arrowheads, mark_matrices), key=np.any)
        # Sorting by label makes the layout independent of the column order.
        order = np.argsort(labels, kind="stable")
        block = np.ix_(order, order)
        centers = place_nodes(half_sizes[order], adjacent[block], arrows[block], tiers[order])
        centers = centers[np.argsort(order)] * (1, -1)
    else:
        centers = scale_positions(_validate_positions(nodes.names, pos), half_sizes)
    if captions is not None:
        centers = centers * _ANNOTATED_SPACING_FACTOR
    has_mark = np.asarray(np.isin(mark_matrices, (ARROW, CIRCLE)).any(axis=0))
    routes = route_edges(centers, half_sizes, adjacent, has_mark)

    outlines = [centers - half_sizes, centers + half_sizes, *routes.values()]
    points = np.vstack(outlines) if labels else np.zeros((1, 2))
    bounds = np.array([points.min(axis=0) - _MARGIN, points.max(axis=0) + _MARGIN])
    bands = []
    if nodes.tier_titles and labels and pos is None:
        titles = [*(wrap_text(title, 12) for title in nodes.tier_titles), "no tier"]
        half_height = half_sizes[:, 1].max() + BAND_PADDING
        for tier in np.unique(tiers):
            y = centers[tiers == tier, 1]
            bands.append((titles[tier], y.min() - half_height, y.max() + half_height))
        bounds += [[-BAND_PADDING], [BAND_PADDING]]
        bounds[0, 0] -= measure_text([band[0] for band in bands])[:, 0].max() + BAND_PADDING
    return DiagramLayout(labels, centers, half_sizes, routes, bands, bounds)


def get_single_arrowheads(marks: Array) -> Array:
    """Return a mask that is true at ``[i, j]`` where the edge's only arrowhead is at ``j``."""
    return np.asarray((marks.T == ARROW) & (marks != ARROW))


def _build_end_mark(points: Array, mark: int, width: float) -> tuple[Array, Array]:
    """Return the polygon of a mark at the start of a polyline, and the shortened polyline."""
    tip = points[0]
    arrow_length = MARK_LENGTH + 0.8 * (width - DEFAULT_LINE_WIDTH)
    length = arrow_length if mark == ARROW else 2 * _CIRCLE_RADIUS + 1
    remainder = points[(compute_norm(points - tip) > length).argmax() :]
    direction = normalize_vectors(remainder[0] - tip)
    if mark == ARROW:
        half_base = compute_unit_normal(direction) * (2 + 0.55 * width)
        polygon = np.vstack([tip, tip + length * direction + [half_base, -half_base]])
    else:
        angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
        circle = _CIRCLE_RADIUS * np.column_stack([np.cos(angles), np.sin(angles)])
        polygon = tip + (length - _CIRCLE_RADIUS) * direction + circle
    return polygon, np.vstack([tip + (length - 0.5) * direction, remainder])


def _validate_positions(names: Sequence[Hashable], pos: Positions) -> Array:
    """Return the variables' positions, shape (p, 2), which must be finite and distinct."""
    if missing := [name for name in names if name not in pos]:
        raise ValueError(f"pos must have an (x, y) for every variable, but lacks {missing}.")
    name_by_point: dict[tuple[float, ...], Hashable] = {}
    for name in names:
        point = np.asarray(pos[name], dtype=float)
        if point.shape != (2,) or not np.isfinite(point).all():
            raise ValueError(f"pos[{name!r}] must be two finite numbers; got {pos[name]!r}.")
        if (other := name_by_point.setdefault(tuple(point), name)) is not name:
            raise ValueError(f"pos gives {other!r} and {name!r} the same position {pos[name]!r}.")
    return np.array(list(name_by_point)).reshape(-1, 2)
