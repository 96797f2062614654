"""Splitting work into batches."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import TypeVar

_Item = TypeVar("_Item")


@lru_cache
def split_range(count: int, size: int = 4096) -> tuple[slice, ...]:
    """Split ``range(count)`` into slices of `size`; by default, rows that fit the CPU cache."""
    return tuple(slice(start, min(start + size, count)) for start in range(0, count, size))


def split_evenly(
    items: Sequence[_Item], n_batches: int, costs: Sequence[int] | None = None
) -> list[list[_Item]]:
    """Split `items`, in order, into at most `n_batches` non-empty lists of about equal cost."""
    totals = list(accumulate(costs or [1] * len(items)))
    batches: dict[int, list[_Item]] = {}
    for item, total in zip(items, totals, strict=True):
        batches.setdefault((total - 1) * n_batches // totals[-1], []).append(item)
    return list(batches.values())
