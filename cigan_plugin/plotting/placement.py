"""Node placement in rows, with arrows pointing down, short edges and few crossings.

Stress majorization gives initial layouts from several seeded starts. The best of them are refined
on a lattice by simulated annealing. Lengths are in points, and y grows downwards.
"""

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import shortest_path

from cigan_plugin._types import Array
from cigan_plugin.plotting.geometry import compute_norm, intersects_box, intersects_segment

_MIN_GAP = 26.0  # Between two boxes, horizontally or vertically; fits an edge with two end marks.
_CLEARANCE = 6.0
_START_COUNT = 12
_TEMPERATURES = (*np.geomspace(1.5, 0.08, 16), 0, 0)
_MOVES = np.mgrid[-9:10, -5:6].reshape(2, -1).T
# Costs, in units of one edge stretched to twice its ideal length.
_CROSSING_COST, _BOX_INTERSECTION_COST, _NARROW_ANGLE_COST = 1.5, 4.0, 1.0
_DIAGONAL_COST, _OFF_CENTER_COST = 0.04, 0.03


def place_nodes(half_sizes: Array, adjacent: Array, arrows: Array, tiers: Array) -> Array:
    """Return the box centers, shape (p, 2), with i above j for ``arrows[i, j]`` or a lower tier."""
    # Without tiers, isolated nodes go in a grid below the others, where they obstruct no edge.
    placed = adjacent.any(axis=1) | tiers.any()
    centers = np.zeros_like(half_sizes)
    if placed.any():
        block = np.ix_(placed, placed)
        lattice = _Lattice(half_sizes[placed], adjacent[block], arrows[block], tiers[placed])
        rng = np.random.default_rng(0)
        starts = [lattice.snap_points(lattice.minimize_stress(rng)) for _ in range(_START_COUNT)]
        starts.sort(key=lattice.compute_total_cost)
        best_starts = starts[: np.clip(44 // placed.sum(), 1, 4)]
        refined = (lattice.anneal(start, rng) for start in best_starts)
        centers[placed] = min(refined, key=lattice.compute_total_cost)
    if not placed.all():
        centers[~placed] = _place_in_grid(half_sizes[~placed], centers[placed], half_sizes[placed])
    return centers


def scale_positions(points: Array, half_sizes: Array) -> Array:
    """Scale distinct points uniformly, until the closest two boxes have the minimum gap."""
    if len(points) < 2:
        return points
    i, j = np.triu_indices(len(points), 1)
    separation = abs(points[i] - points[j]) / (half_sizes[i] + half_sizes[j] + _MIN_GAP)
    return np.asarray(points / separation.max(axis=1).min())


def _place_in_grid(half_sizes: Array, other_centers: Array, other_half_sizes: Array) -> Array:
    """Return centers in a regular grid below the other boxes."""
    pitch = 2 * half_sizes.max(axis=0) + _MIN_GAP
    corners = np.vstack([other_centers - other_half_sizes, other_centers + other_half_sizes])
    low, high = (corners.min(axis=0), corners.max(axis=0)) if len(corners) else np.zeros((2, 2))
    max_columns = max((high - low + _MIN_GAP)[0] // pitch[0], np.ceil(np.sqrt(len(half_sizes))))
    columns = int(min(max_columns, len(half_sizes)))
    row, column = np.divmod(np.arange(len(half_sizes)), columns)
    x = (low[0] + high[0]) / 2 + (column - (columns - 1) / 2) * pitch[0]
    return np.column_stack([x, high[1] + _MIN_GAP / 2 + (row + 0.5) * pitch[1]])


class _Lattice:
    """The positions that boxes may take, and their cost function."""

    def __init__(self, half_sizes: Array, adjacent: Array, arrows: Array, tiers: Array) -> None:
        self.half_sizes, self.adjacent = half_sizes, adjacent
        self.edges = np.argwhere(np.triu(adjacent))
        # Half the degree at the end of a typical edge, so a dense core counts amid sparse parts.
        degrees = adjacent.sum(axis=1)
        density = np.clip(degrees @ degrees / max(2 * degrees.sum(), 1), 1, 4)
        box_size = 2 * np.array([half_sizes[:, 0].mean(), half_sizes[:, 1].max()])
        padding = np.maximum(12 * (density - 1), [0, min(0.4 * arrows.sum(), 24)])
        self.pitch = np.ceil(box_size + _MIN_GAP) + np.ceil(padding)
        # Rows are half a pitch apart, so boxes can stagger.
        self.step = self.pitch / (4, 2)
        self.max_row_gap = self.step[1] * (2 if tiers.any() else 3)
        hops = shortest_path(adjacent, directed=False, unweighted=True)
        hops[np.isinf(hops)] = max(2, 0.6 * np.sqrt(len(half_sizes)))
        self.weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
        # Distances grow with the edge count, and are capped so that a long chain folds.
        scale = 1.1 + len(self.edges) / 300
        self.ideal_distances = np.minimum(hops, 1 + np.sqrt(len(half_sizes))) * scale

        self.above = _remove_cycles(arrows & (tiers[:, None] == tiers))
        self.order = list(nx.topological_sort(nx.DiGraph(self.above)))
        self.first_row, self.last_row = self._compute_row_limits(tiers)

    def anneal(self, centers: Array, rng: np.random.Generator) -> Array:
        """Move one box at a time, by Gibbs sampling at decreasing temperatures."""
        for temperature in _TEMPERATURES:
            for node in rng.permutation(len(centers)):
                candidates = self._find_candidates(centers, node)
                noise = temperature * rng.gumbel(size=len(candidates))
                costs = self._compute_cost(centers, node, candidates)
                centers[node] = candidates[np.argmin(costs - noise)]
        # Remove empty rows.
        heights, row = np.unique(centers[:, 1], return_inverse=True)
        centers[:, 1] = np.minimum(np.diff(heights, prepend=0), self.max_row_gap).cumsum()[row]
        return centers

    def compute_total_cost(self, centers: Array) -> float:
        costs = (self._compute_cost(centers, i, center[None]) for i, center in enumerate(centers))
        return float(sum(cost[0] for cost in costs))

    def _compute_row_limits(self, tiers: Array) -> tuple[Array, Array]:
        """Return the first and last row that each node's tier and arrows allow."""
        size = len(tiers)
        depth = _enforce_order(np.zeros(size), self.order, self.above)
        height = _enforce_order(np.zeros(size), self.order[::-1], self.above.T)
        first, last, top = np.zeros(size), np.zeros(size), 0
        for members in (tiers == index for index in np.unique(tiers)):
            rows = 2 * np.ceil(members.sum() / max(4, np.sqrt(size))) - 1
            rows += 2 * (members.sum() > 2 and self.adjacent[np.ix_(members, members)].any())
            rows = max(rows, depth[members].max() + 1)
            rows += 2 * np.ceil(np.sqrt(size)) if members.all() else depth[members].any()
            first[members], last[members] = top, top + rows - 1
            top += rows + 1
        return first + depth, last - height

    def minimize_stress(self, rng: np.random.Generator) -> Array:
        """Return positions, in half pitches, whose distances approximate the graph distances."""
        points = rng.normal(size=(len(self.half_sizes), 2))
        points[:, 1] += (self.first_row + self.last_row) / 2
        laplacian = np.diag(self.weights.sum(axis=1)) - self.weights
        inverse = np.linalg.inv(laplacian + 1 / len(points))
        for iteration in range(60):
            offsets = points[:, None] - points
            force = self.weights * 2 * self.ideal_distances / (compute_norm(offsets) + 1e-9)
            points = inverse @ (force[..., None] * offsets).sum(axis=1) + points.mean(axis=0)
            if iteration >= 10:
                down = _enforce_order(points[:, 1], self.order, self.above, gap=3)
                up = -_enforce_order(-points[:, 1], self.order[::-1], self.above.T, gap=3)
                points[:, 1] = np.clip((down + up) / 2, self.first_row, self.last_row)
        return points

    def snap_points(self, points: Array) -> Array:
        """Move continuous positions onto the lattice, so that no boxes overlap."""
        rows = _enforce_order(points[:, 1].round(), self.order, self.above)
        centers = np.full_like(points, np.inf)
        column_offsets = np.array(sorted(range(-8 * len(points), 8 * len(points)), key=abs))
        for node in np.argsort(abs(points[:, 0]).round(6), kind="stable"):
            columns = np.round(2 * points[node, 0]) + column_offsets
            candidates = np.column_stack(np.broadcast_arrays(columns, rows[node])) * self.step
            centers[node] = candidates[self._is_free(centers, node, candidates)][0]
        return centers

    def _find_candidates(self, centers: Array, node: int) -> Array:
        """Return nearby positions that respect the node's tier, its arrows and the other boxes."""
        rows = centers[:, 1] / self.step[1]
        first = (rows[self.above[:, node]] + 1).max(initial=self.first_row[node])
        last = (rows[self.above[node]] - 1).min(initial=self.last_row[node])
        row = rows[node] + _MOVES[:, 1]
        candidates = centers[node] + _MOVES[(first <= row) & (row <= last)] * self.step
        return np.asarray(candidates[self._is_free(centers, node, candidates)])

    def _is_free(self, centers: Array, node: int, candidates: Array) -> Array:
        separation = self.half_sizes + self.half_sizes[node] + _MIN_GAP
        x, y = (abs(candidates[:, k, None] - centers[:, k]) < separation[:, k] for k in (0, 1))
        x[:, node] = False
        return np.asarray(~(x & y).any(axis=1))

    def _compute_cost(self, centers: Array, node: int, candidates: Array) -> Array:
        """Return the cost of each candidate position of one node, with the others fixed."""
        offsets = centers - candidates[:, None]
        residuals = compute_norm(offsets / self.pitch) - self.ideal_distances[node]
        stress = residuals**2 @ self.weights[node]
        stress /= 1 + len(centers) / 25  # In a large graph, crossings matter more than lengths.
        center_distance = compute_norm((candidates - centers.mean(axis=0)) / self.pitch) ** 2

        neighbors = np.flatnonzero(self.adjacent[node])
        incident = candidates[:, None, None], centers[neighbors, None]
        starts, ends = centers[self.edges[(self.edges != node).all(axis=1)].T]
        crossings = intersects_segment(*incident, starts, ends).sum(axis=(1, 2))

        padded = self.half_sizes + _CLEARANCE
        is_obstacle = ~np.eye(len(centers), dtype=bool)[neighbors]
        is_obstacle[:, node] = False
        box_hits = (intersects_box(*incident, centers, padded) & is_obstacle).sum(axis=(1, 2))
        box_hits += intersects_box(starts, ends, candidates[:, None], padded[node]).sum(axis=1)

        directions = offsets[:, neighbors] / compute_norm(offsets[:, neighbors])[..., None]
        narrow_count = ((directions @ directions.mT > 0.96).sum(axis=(1, 2)) - len(neighbors)) / 2
        diagonal_count = ((offsets[:, neighbors] != 0).all(axis=2)).sum(axis=1)
        cost = stress + _OFF_CENTER_COST * center_distance + _NARROW_ANGLE_COST * narrow_count
        cost = cost + _DIAGONAL_COST * diagonal_count + _CROSSING_COST * crossings
        # Rounding makes the first of two equal candidates win on every processor.
        return np.asarray((cost + _BOX_INTERSECTION_COST * box_hits).round(6))


def _enforce_order(rows: Array, order: list[int], above: Array, gap: float = 1) -> Array:
    """Move each node, in topological `order`, at least `gap` rows below those `above` it."""
    rows = rows.copy()
    for node in order:
        rows[node] = (rows[above[:, node]] + gap).max(initial=rows[node])
    return rows


def _remove_cycles(arrows: Array) -> Array:
    """Keep each arrow that closes no cycle with those kept before it."""
    kept = nx.empty_graph(len(arrows), nx.DiGraph)
    for source, target in np.argwhere(arrows).tolist():
        if not nx.has_path(kept, target, source):
            kept.add_edge(source, target)
    return np.asarray(nx.to_numpy_array(kept) != 0)
