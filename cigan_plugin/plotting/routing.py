"""Edge routing: a straight line if possible, else an arc, else a detour around the boxes.

A route is a polyline from one box's outline to another's. Lengths are in points.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from scipy.sparse.csgraph import shortest_path

from cigan_plugin._types import Array
from cigan_plugin.plotting import geometry
from cigan_plugin.plotting.geometry import compute_box_distance, compute_norm, compute_unit_normal

MARK_LENGTH = 7.0

_CLEARANCE = 4.0
_MARK_RADIUS, _TAIL_RADIUS = 3.6, 1.6
_SAMPLE_STEP = 5.0
_BENDS = [0, *(side * size for size in (8, 16, 26, 38, 54, 75, 105, 140) for side in (1, -1))]
_SHIFTS = np.array(list(product((0, -0.5, 0.5, -1, 1), repeat=2)))
# Costs, in units of one point of bend.
_SHIFT_COST, _OVERLAP_COST, _GRAZING_COST, _BLOCKED_COST = 2.0, 10.0, 12.0, 1e6

Routes = dict[tuple[int, int], Array]


def route_edges(centers: Array, half_sizes: Array, adjacent: Array, has_mark: Array) -> Routes:
    """Return a route from i to j for every edge with i < j, keeping their ends apart.

    ``has_mark[i, j]`` means that the edge needs space for an arrowhead or a circle at i.
    """
    pairs = np.argwhere(np.triu(adjacent))
    lengths = compute_norm(centers[pairs[:, 0]] - centers[pairs[:, 1]])
    pairs = pairs[np.argsort(lengths, kind="stable")]
    radii = np.where(has_mark[pairs, pairs[:, ::-1]], _MARK_RADIUS, _TAIL_RADIUS)
    marks = np.full((len(pairs), 2, 2), np.inf)
    routes: Routes = {}
    # Later passes reroute early edges whose end marks overlap those of later edges.
    for _ in range(3):
        for edge, (i, j) in enumerate(pairs.tolist()):
            competing = (pairs == i) | (pairs == j)
            competing[edge] = False
            min_distances = radii[edge, :, None] + radii[competing]
            compute_overlap = partial(_compute_overlap, marks[competing], min_distances)
            if (i, j) not in routes or compute_overlap(marks[[edge]]).any():
                routes[i, j] = _find_best_route(centers, half_sizes, i, j, compute_overlap)
                marks[edge] = _compute_mark_centers(routes[i, j][None])[0]
    return routes


def _compute_overlap(other_marks: Array, min_distances: Array, marks: Array) -> Array:
    """Return a penalty for the overlap of each candidate's two end marks with `other_marks`."""
    overlap = np.maximum(min_distances - compute_norm(marks[:, :, None] - other_marks), 0)
    return np.asarray((overlap + overlap**2).sum(axis=(1, 2)))


def _find_best_route(
    centers: Array, half_sizes: Array, i: int, j: int, compute_overlap: Callable[[Array], Array]
) -> Array:
    ends = [i, j]
    obstacles = np.delete(centers, ends, axis=0), np.delete(half_sizes, ends, axis=0)
    # An edge may aim left or right of a box's center: shape (candidates, 2 ends, 2).
    chord = centers[j] - centers[i]
    extent = (half_sizes[ends] - geometry.CORNER_RADIUS / 2) * compute_unit_normal(chord)
    anchors = centers[ends] + _SHIFTS[..., None] * extent
    best_cost, best_route = np.inf, np.empty(0)
    for bend in _BENDS:
        if best_cost <= abs(bend):
            break
        curves = _trim_curves(_build_arcs(anchors, bend), centers[ends], half_sizes[ends])
        marks = _compute_mark_centers(curves)
        # A mark that meets its box at a glancing angle lies partly on the outline.
        box_distances = compute_box_distance(marks, centers[ends], half_sizes[ends])
        grazing = np.maximum(0.3 * MARK_LENGTH - box_distances, 0).sum(axis=1)
        cost = abs(bend) + _SHIFT_COST * abs(_SHIFTS).sum(axis=1)
        cost = cost + _OVERLAP_COST * compute_overlap(marks) + _GRAZING_COST * grazing
        if cost.min() < best_cost:
            cost += _BLOCKED_COST * _is_blocked(curves, *obstacles)
        if cost.min() < best_cost:
            best_cost, best_route = cost.min(), curves[cost.round(6).argmin()]
    if best_cost < _BLOCKED_COST:
        return best_route
    detours = _find_detours(centers, half_sizes, i, j)
    return np.asarray(detours[compute_overlap(_compute_mark_centers(detours)).argmin()])


def _build_arcs(anchors: Array, bend: float) -> Array:
    """Return curves, shape (candidates, samples, 2), that bulge ``bend`` to the left."""
    start, chord = anchors[:, :1], anchors[:, 1:] - anchors[:, :1]
    samples = int((compute_norm(chord).max() + 2 * abs(bend)) / _SAMPLE_STEP) + 12
    t = np.linspace(0, 1, samples)[:, None]
    return np.asarray(start + t * chord + 4 * t * (1 - t) * (bend * compute_unit_normal(chord)))


def _trim_curves(curves: Array, centers: Array, half_sizes: Array) -> Array:
    """Resample curves so that they run from the first box's outline to the second's."""
    indices, last = np.arange(len(curves)), curves.shape[1] - 1
    exits = []
    for end, outgoing in enumerate([curves, curves[:, ::-1]]):
        distance = compute_box_distance(outgoing, centers[end], half_sizes[end])
        outside = (distance > 0).argmax(axis=1)
        after, before = distance[indices, outside], distance[indices, outside - 1]
        exits.append(outside - after / (after - before))
    samples = np.linspace(exits[0], last - exits[1], last + 1, axis=1)
    left = np.minimum(samples.astype(int), last - 1)
    rows, fraction = indices[:, None], (samples - left)[..., None]
    return np.asarray((1 - fraction) * curves[rows, left] + fraction * curves[rows, left + 1])


def _compute_mark_centers(curves: Array) -> Array:
    tips = curves[:, [0, -1]]
    tangents = geometry.normalize_vectors(curves[:, [1, -2]] - tips)
    return np.asarray(tips + tangents * MARK_LENGTH * 0.6)


def _is_blocked(curves: Array, centers: Array, half_sizes: Array) -> Array:
    low, high = curves.min(axis=(0, 1)), curves.max(axis=(0, 1))
    extent = half_sizes + _CLEARANCE
    near = ((centers + extent > low) & (centers - extent < high)).all(axis=1)
    x, y = (abs(curves[..., k, None] - centers[near, k]) < extent[near, k] for k in (0, 1))
    return np.asarray((x & y).any(axis=(1, 2)))


def _find_detours(centers: Array, half_sizes: Array, i: int, j: int) -> Array:
    """Return the shortest path in the visibility graph of the box corners, at several margins."""
    others = np.delete(np.arange(len(centers)), [i, j])
    sides = np.tile(list(product((-1, 1), repeat=2)), (len(others), 1))
    outward = np.vstack([np.zeros((2, 2)), sides])
    node_indices = np.concatenate([[i, j], others.repeat(4)])
    corners = centers[node_indices] + outward * half_sizes[node_indices]
    waypoints = corners + outward * 2 * _CLEARANCE
    obstacles = centers[others], half_sizes[others] + 1.9 * _CLEARANCE
    blocked = geometry.intersects_box(waypoints[:, None, None], waypoints[:, None], *obstacles)
    distances = np.where(blocked.any(axis=2), 0, compute_norm(waypoints[:, None] - waypoints))
    predecessors = shortest_path(distances, indices=1, return_predecessors=True)[1]
    path = [0]
    while path[-1] != 1:
        path.append(predecessors[path[-1]])

    curves = []
    t = np.linspace(0, 1, int(compute_norm(np.diff(waypoints[path], axis=0)).sum() / 2))
    for margin in (8, 12, 16):
        line = (corners + outward * margin)[path]
        arc_length = np.concatenate([[0], compute_norm(np.diff(line, axis=0)).cumsum()])
        curve = np.column_stack([np.interp(t * arc_length[-1], arc_length, xy) for xy in line.T])
        for _ in range(12):  # Averaging rounds the corners.
            curve[1:-1] = (curve[:-2] + curve[1:-1] + curve[2:]) / 3
        curves.append(curve)
    trimmed = _trim_curves(np.array(curves), centers[[i, j]], half_sizes[[i, j]])
    is_free = ~_is_blocked(trimmed, centers[others], half_sizes[others] - _CLEARANCE / 2)
    return np.asarray(trimmed[is_free] if is_free.any() else trimmed[:1])
