"""Segments and axis-aligned boxes. Arguments have a last axis (x, y) and broadcast."""

import numpy as np

from cigan_plugin._types import Array

CORNER_RADIUS = 8.0


def compute_norm(vectors: Array) -> Array:
    return np.asarray(np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2))


def normalize_vectors(vectors: Array) -> Array:
    return np.asarray(vectors / compute_norm(vectors)[..., None])


def compute_unit_normal(vectors: Array) -> Array:
    """Return unit vectors at a right angle to the left of `vectors`."""
    return np.asarray(normalize_vectors(vectors)[..., ::-1] * (-1, 1))


def compute_box_distance(points: Array, centers: Array, half_sizes: Array) -> Array:
    """Return the signed distance of the points from boxes with rounded corners; negative inside."""
    excess = np.abs(points - centers) - half_sizes + CORNER_RADIUS
    inside = np.minimum(np.maximum(excess[..., 0], excess[..., 1]), 0)
    return np.asarray(compute_norm(np.maximum(excess, 0)) + inside - CORNER_RADIUS)


def intersects_box(starts: Array, ends: Array, centers: Array, half_sizes: Array) -> Array:
    """Return whether the segments intersect the boxes, by the separating axis theorem."""
    x, y = ((starts[..., k] + ends[..., k]) / 2 - centers[..., k] for k in (0, 1))
    dx, dy = ((ends[..., k] - starts[..., k]) / 2 for k in (0, 1))
    width, height = half_sizes[..., 0], half_sizes[..., 1]
    bounds_overlap = (abs(x) < width + abs(dx)) & (abs(y) < height + abs(dy))
    return np.asarray(bounds_overlap & (abs(x * dy - y * dx) < width * abs(dy) + height * abs(dx)))


def intersects_segment(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Return whether the segments a-b and c-d cross; a common endpoint does not count."""
    return np.asarray(_is_separating(a, b, c, d) & _is_separating(c, d, a, b))


def _is_separating(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Return whether c and d lie on opposite sides of the line through a and b."""
    u = b - a
    first, second = (u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0] for v in (c - a, d - a))
    return np.asarray(first * second < 0)
