"""Detection of columns that are copies of each other, and of rows entered more than once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, combinations

import numpy as np
import pandas as pd

from cigan_plugin._batching import split_range
from cigan_plugin._options import format_drop_hint
from cigan_plugin._types import Array
from cigan_plugin.table.column import MIN_ROWS, Column, compute_digest
from cigan_plugin.table.exact_relations import is_exact_function, is_exact_linear_function

ColumnPair = tuple[Column, Column]

_N_SAMPLED_ROWS = 256
# Two columns are compared in full only if they change together this often in the sample.
_MIN_JOINT_CHANGES = 16
# Concordant columns with fewer distinct values may be two different discretizations of a variable.
_MIN_DISTINCT_IF_ROUNDED = 20
# Rounding never gives the mode this fraction of the rows, as zero has in credits and debits.
_MAX_MODAL_FRACTION_IF_ROUNDED = 0.25

# Fewer duplicated rows than this fraction of the distinct rows barely change a p-value.
_MIN_DUPLICATED_FRACTION, _MIN_DUPLICATED_COUNT = 0.05, 10
# Chance ties in all columns but one are about as frequent as in all; duplicates far outnumber them.
_MIN_RATIO_TO_NEAR_TIES = 5
# A row this many times as frequent as the median duplicate is a point mass, such as all zeros.
_POINT_MASS_RATIO = 10


def find_copies(columns: Sequence[Column]) -> dict[Hashable, Hashable]:
    """Map the name of each copy, relabeling or monotone function to the earlier column's name."""
    originals: dict[Hashable, Hashable] = {}
    if len(varying := [column for column in columns if not column.is_constant]) > 1:
        for original, copy in chain(_find_equal_patterns(varying), _find_concordant_pairs(varying)):
            if copy.name not in originals and _is_copy(original, copy):
                originals[copy.name] = original.name
    return originals


def check_copies(columns: Sequence[Column]) -> None:
    if originals := find_copies(columns):
        names = [column.name for column in columns if column.name in originals]
        copies = [f"{name!r} is a copy of {originals[name]!r}" for name in names]
        raise ValueError(
            f"Column {', '.join(copies)}, up to units or a monotone function, so conditioning on "
            f"one would remove the other's edges. Drop the copies{format_drop_hint()}."
        )


def _find_equal_patterns(columns: Sequence[Column]) -> Iterator[ColumnPair]:
    """Screen by hash, which finds rarely changing copies if the same rows are missing."""
    level_counts = {column.n_distinct for column in columns if column.is_discrete}
    buckets: dict[bytes, list[Column]] = defaultdict(list)
    for column in columns:
        if column.n_distinct in level_counts:
            buckets[compute_digest(column.codes)].append(column)
        if not column.is_discrete:
            steps = np.diff(column.standardized[column.present])
            buckets[compute_digest(np.packbits([steps > 0, steps < 0]))].append(column)
    for bucket in buckets.values():
        yield from combinations(bucket, 2)


def _find_concordant_pairs(columns: Sequence[Column]) -> Iterator[ColumnPair]:
    """Screen by joint changes between sampled rows, which finds incomplete or rounded copies."""
    n_rows = len(columns[0])
    sample = np.random.default_rng(0).choice(n_rows, min(n_rows, _N_SAMPLED_ROWS), replace=False)
    # Differences to distant rows expose a sorted column, and to adjacent rows a noisy trend.
    rows = np.column_stack([sample, sample - 1]).ravel()
    values = np.array([column.values[rows] for column in columns])
    before, after = values[:, :-1], values[:, 1:]
    signs = (after > before).astype(np.float32) - (after < before)
    changes, ties = np.abs(signs), (after == before).astype(np.float32)
    is_discrete = np.array([column.is_discrete for column in columns])
    for block in split_range(len(columns), 256):
        earlier = slice(block.stop)
        n_joint = changes[block] @ changes[earlier].T
        n_single = changes[block] @ ties[earlier].T + ties[block] @ changes[earlier].T
        monotone = np.abs(signs[block] @ signs[earlier].T) == n_joint
        matches = np.where(is_discrete[block, None] | is_discrete[earlier], n_single == 0, monotone)
        matches = np.tril(matches & (n_joint >= _MIN_JOINT_CHANGES), block.start - 1)
        yield from ((columns[j], columns[block.start + i]) for i, j in np.argwhere(matches))


def _is_copy(first: Column, second: Column) -> bool:
    """Test whether one column is a copy of the other on the rows where both are present."""
    both = first.present & second.present
    coarse, fine = sorted([first.take(both), second.take(both)], key=lambda c: c.n_distinct)
    # Rounding may merge a few values of a copy; merging most of them makes a coarser variable.
    if len(fine) < MIN_ROWS or coarse.is_constant or 2 * coarse.n_distinct <= fine.n_distinct:
        return False
    if first.is_discrete or second.is_discrete:
        # A measurement that is constant within each category is not a relabeling of it.
        are_codes = all(
            c.is_discrete or np.isin(np.diff(c.sorted_values), (0, 1)).all() for c in (coarse, fine)
        )
        return are_codes and bool(np.array_equal(coarse.codes, fine.codes))
    increments = np.diff(coarse.values[np.lexsort([coarse.values, fine.values])])
    if (increments < 0).any():
        increments = np.diff(coarse.values[np.lexsort([-coarse.values, fine.values])])
        if (increments > 0).any():
            return False
    steps = np.diff(fine.values)
    if (steps >= 0).all() or (steps <= 0).all():
        # A time index and a cumulative sum are concordant without being the same variable.
        is_smooth = is_exact_function(coarse.standardized, fine.standardized)
        return is_smooth or is_exact_linear_function(coarse, [fine], slice(None))
    is_function = not increments[np.diff(fine.sorted_values) == 0].any()
    # Two roundings of one quantity are never discordant, but split each other's ties.
    return is_function or (
        coarse.n_distinct >= _MIN_DISTINCT_IF_ROUNDED
        and coarse.modal_fraction < _MAX_MODAL_FRACTION_IF_ROUNDED
    )


def find_duplicate_rows(columns: Sequence[Column]) -> Array:
    """Mask the rows that equal an earlier row, unless coarse values explain the ties."""
    n_rows = len(columns[0])
    empty_mask = np.zeros(n_rows, dtype=bool)
    max_distinct = max(column.n_distinct * (not column.is_discrete) for column in columns)
    if not MIN_ROWS <= max_distinct <= n_rows / (1 + _MIN_DUPLICATED_FRACTION):
        return empty_mask
    hashes = sum(map(_hash_cells, columns, range(len(columns))), np.zeros(n_rows, np.uint64))
    _, first, inverse, counts = np.unique(hashes, True, True, True)
    n_unique, n_duplicated = len(first), np.count_nonzero(counts > 1)
    if n_duplicated < max(_MIN_DUPLICATED_FRACTION * n_unique, _MIN_DUPLICATED_COUNT):
        return empty_mask
    # A column that separates nearly all distinct rows cannot tie in half of them by chance.
    if max_distinct < (1 - _MIN_DUPLICATED_FRACTION) * n_unique or 2 * n_duplicated < n_unique:
        for index, column in enumerate(columns):
            n_near_ties = n_unique - len(pd.unique((hashes - _hash_cells(column, index))[first]))
            if _MIN_RATIO_TO_NEAR_TIES * n_near_ties > n_duplicated:
                return empty_mask
    is_point_mass = counts > _POINT_MASS_RATIO * np.median(counts[counts > 1])
    return np.asarray((first[inverse] != np.arange(n_rows)) & ~is_point_mass[inverse])


def _hash_cells(column: Column, column_index: int) -> Array:
    return np.asarray(pd.util.hash_array(column.codes + 1 + (column_index << 32)))
