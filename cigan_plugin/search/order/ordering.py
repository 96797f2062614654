"""A causal order with each variable's best parents, and the local search over orders.

A variable moves to its best index, as in BOSS (Andrews et al. 2023), and an edge is reversed by a
tuck, as in GRaSP (Lam, Andrews and Ramsey 2022). Sets of variables are bit masks.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.scores.base import TOLERANCE, Score, iter_members, to_mask

_Score = TypeVar("_Score", bound=Score)
_OtherScore = TypeVar("_OtherScore", bound=Score)


class OrderConstraints(NamedTuple):
    """For each variable: what may be its parent, what must be, and what must come before it."""

    allowed: Sequence[int]
    required: Sequence[int]
    earlier: Sequence[int]

    @classmethod
    def from_matrices(cls, *matrices: Array) -> "OrderConstraints":
        """Convert boolean matrices in which ``[a, b]`` relates ``a`` to the variable ``b``."""
        return cls(*([to_mask(np.flatnonzero(c).tolist()) for c in m.T] for m in matrices))


class Ordering(Generic[_Score]):
    """The `order` and `parents` of a DAG. Moves stop once the score has spent its budget."""

    def __init__(self, score: _Score, constraints: OrderConstraints, order: Sequence[int]) -> None:
        self.score, self.constraints, self.order = score, constraints, list(order)
        self.parents = list(constraints.required)
        self._max_evaluations = math.inf
        self._tabu: set[tuple[object, ...]] = set()
        self.reselect_parents()

    @property
    def total_score(self) -> float:
        return sum([self.score(x, self.parents[x]) for x in self.order])

    @property
    def edges(self) -> list[tuple[int, int]]:
        return [(a, b) for b in self.order for a in iter_members(self.parents[b])]

    @property
    def has_budget(self) -> bool:
        return self.score.n_evaluations < self._max_evaluations

    def set_budget(self, n_evaluations: float) -> None:
        self._max_evaluations = self.score.n_evaluations + n_evaluations

    def copy(self) -> Self:
        other = copy(self)
        other.order, other.parents = list(self.order), list(self.parents)
        return other

    def copy_with_score(self, score: _OtherScore) -> "Ordering[_OtherScore]":
        other: Ordering[Any] = self.copy()
        other.score = score
        return other

    def compute_score_difference(self, other: Self) -> float:
        families = enumerate(zip(self.parents, other.parents, strict=True))
        return sum([self.score(x, a) - self.score(x, b) for x, (a, b) in families if a != b])

    def forbid_edge(self, a: int, b: int) -> None:
        """Remove the edge, and exclude it in both directions from all later moves."""
        allowed = list(self.constraints.allowed)
        for parent, child in (a, b), (b, a):
            allowed[child] &= ~(1 << parent)
            self.parents[child] &= ~(1 << parent)
        self.constraints = self.constraints._replace(allowed=allowed)

    def reselect_parents(self, *, restart: bool = True) -> list[int]:
        """Select all parents again, with `restart` also from none. Return those affected."""
        changed, before = 0, 0
        for x in self.order:
            best = self._select_parents(x, self.parents[x], before)
            if restart:
                other = self._select_parents(x, self.constraints.required[x], before)
                best = other if self.score(x, other) > self.score(x, best) + TOLERANCE else best
            if best != self.parents[x]:
                changed |= 1 << x | best | self.parents[x]
                self.parents[x] = best
            before |= 1 << x
        return list(iter_members(changed))

    def move_variables(self, variables: Iterable[int]) -> None:
        """Move these variables, and any whose neighbors that changes, until no move gains."""
        queue = deque(variables)
        queued = to_mask(queue)
        while queue and self.has_budget:
            queued ^= 1 << (x := queue.popleft())
            affected = self._move_variable(x) & ~queued & ~(1 << x)
            queued |= affected
            queue.extend(iter_members(affected))

    def reverse_edges(self, rng: np.random.Generator | None = None) -> None:
        """Reverse each edge where that gains and, given `rng`, half of those where it ties."""
        for a, b in self.edges:
            state = self.score, a, b, self.parents[a], self.parents[b]
            if not self.has_budget or not self.parents[b] >> a & 1 or state in self._tabu:
                continue
            other = self.copy_with_reversal(a, b)
            gain = other.compute_score_difference(self) if other else -math.inf
            if other and gain > (-TOLERANCE if rng and rng.random() < 0.5 else TOLERANCE):
                self.order, self.parents = other.order, other.parents
                self.move_variables([a, b])
            elif gain < -self.score.settings.tabu_score_loss:
                self._tabu.add(state)

    def copy_with_reversal(self, a: int, b: int) -> Self | None:
        """Return the best nearby ordering with `b` before `a`; None if the constraints bar it."""
        order, earlier, settings = self.order, list(self.constraints.earlier), self.score.settings
        start, end = order.index(a), order.index(b)
        # The ancestors of b that lie between the two move with it.
        moving = needed = 0
        for x in order[end:start:-1]:
            if x == b or needed >> x & 1:
                moving |= 1 << x
                needed |= self.parents[x] | earlier[x]
                if earlier[x] >> a & 1:
                    return None
        other = self.copy()
        span = sorted(order[start : end + 1], key=lambda x: not moving >> x & 1)
        other.order[start : end + 1] = span
        before, changed = to_mask(order[:start]), 1 << a | 1 << b
        for x in span:
            kept, is_overtaken = self.parents[x] & before, not moving >> x & 1
            if x == a:
                kept |= self.constraints.allowed[a] & 1 << b
            if kept != self.parents[x] or (is_overtaken and self._has_candidate(x, kept, moving)):
                other.parents[x] = self._select_parents(x, kept, before)
                if other.parents[x] != self.parents[x]:
                    changed |= 1 << x | (other.parents[x] ^ self.parents[x])
            before |= 1 << x
        loss = self.compute_score_difference(other) / math.sqrt(self.score.n_rows)
        if loss <= settings.max_recoverable_margin:
            earlier[a] |= 1 << b
            other.constraints = self.constraints._replace(earlier=earlier)
            other.set_budget(settings.local_budget)
            other.move_variables(iter_members(changed | self.parents[a]))
            other.constraints = self.constraints
        return other

    def compute_direction_margins(self) -> dict[tuple[int, int], float]:
        """Return the loss from reversing each edge, which is infinite if a constraint bars it."""
        rivals = {edge: self.copy_with_reversal(*edge) for edge in self.edges}
        return {
            edge: self.compute_score_difference(rival) if rival else math.inf
            for edge, rival in rivals.items()
        }

    def _has_candidate(self, x: int, parents: int, others: int) -> bool:
        return bool(
            self.score.get_candidate_mask(x, parents) & others & self.constraints.allowed[x]
        )

    def _select_parents(self, x: int, start: int, before: int) -> int:
        allowed, required, _ = self.constraints
        return self.score.select_parents(x, start, before & allowed[x], required[x])

    def _move_variable(self, x: int) -> int:
        """Move `x` to its best index. Return the variables whose edges changed."""
        index = self.order.index(x)
        moves = self._find_best_move(x, index, -1), self._find_best_move(x, index, 1)
        gain, target, families = max(moves, key=lambda move: round(move[0] / TOLERANCE))
        if not gain:
            return 0
        self.order.insert(target, self.order.pop(index))
        changed = 0
        for y, parents in families.items():
            changed |= 1 << y | parents | self.parents[y]
            self.parents[y] = parents
        return changed

    def _find_best_move(self, x: int, index: int, step: int) -> tuple[float, int, dict[int, int]]:
        """Return the best gain on one side of `index`, its index, and the changed parents."""
        score, (allowed, _, earlier) = self.score, self.constraints
        best: tuple[float, int, dict[int, int]] = (0.0, index, {})
        families, before = {x: self.parents[x]}, to_mask(self.order[:index])
        gain, n_losses = 0.0, 0
        for target in range(index + step, len(self.order) if step > 0 else -1, step):
            y = self.order[target]
            # After the swap, `first` may be a parent of `second`, and no longer the reverse.
            first, second = (y, x) if step > 0 else (x, y)
            if earlier[first] >> second & 1:
                break
            before ^= 1 << y
            rest = before & ~(1 << y)
            old_first, old_second = (
                families.get(first, self.parents[first]),
                families.get(second, self.parents[second]),
            )
            was_adjacent = old_first >> second & 1
            if not was_adjacent and not self._has_candidate(second, old_second, 1 << first):
                continue
            new_first = (
                self._select_parents(first, old_first ^ 1 << second, rest)
                if was_adjacent
                else old_first
            )
            new_second = self._select_parents(second, old_second, rest | 1 << first)
            if was_adjacent and (allowed[second] & ~new_second) >> first & 1:
                other = self._select_parents(second, old_second | 1 << first, rest | 1 << first)
                new_second = max(new_second, other, key=lambda parents: score(second, parents))
            if (new_first, new_second) == (old_first, old_second):
                continue
            change = score(first, new_first) - score(first, old_first)
            change += score(second, new_second) - score(second, old_second)
            gain += change
            families[first], families[second] = new_first, new_second
            if gain > best[0] + TOLERANCE:
                best, n_losses = (gain, target, dict(families)), 0
            elif change < -TOLERANCE and (n_losses := n_losses + 1) >= score.settings.max_setbacks:
                break
        return best
