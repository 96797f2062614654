"""The dependence structure of a table's rows, and the cosine transform that decorrelates them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import dct, idct

from cigan_plugin._lazy import cached_property
from cigan_plugin._options import format_names, format_option, warn
from cigan_plugin._types import Array
from cigan_plugin.table.column import Column, compute_digest
from cigan_plugin.table.serial_dependence import find_serial_columns

# A variance estimated from this many groups, or moving windows, has an error of about 30 %.
MIN_CLUSTERS, _N_WINDOWS = 20, 12
_BLOCKS_PER_WINDOW = 4
_N_SEGMENTS, _SEGMENT_LENGTH = 16, 4096
# Half octaves at low frequencies, where the spectrum is steepest, then equal steps up to Nyquist.
_BAND_EDGES = np.concatenate([2.0 ** np.arange(-23, -3, 0.5), np.arange(1, 8) / 8])

_MAX_LISTED_NAMES = 8
# A series is subsampled in blocks, of which it has this many.
_N_BLOCKS = 20
# Fewer groups give too few distinct subsamples, so rows are sampled instead.
_MIN_GROUPS_TO_SAMPLE = 4


@dataclass(frozen=True, eq=False)
class RowLayout:
    """Consecutive, mutually independent groups of rows; a single series is one group.

    `sizes` has the row count of each group. `serial` is true if rows within a group may be
    autocorrelated, and false if they are exchangeable.
    """

    sizes: Array
    serial: bool

    @cached_property
    def digest(self) -> bytes:
        return compute_digest(str(self.serial), self.sizes.astype(np.int64))

    @property
    def nbytes(self) -> int:
        """The size once every cached property has been computed."""
        return 32 * int(self.sizes.sum())

    @cached_property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    @cached_property
    def group(self) -> Array:
        """The group index of each row."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def bands(self) -> Array:
        """The frequency band of each cosine coefficient; the variance is constant within a band.

        The group means come first, by descending group size, and then ascending frequencies.
        """
        size = self.sizes[self.group]
        frequency = (np.arange(len(size)) - self.starts[self.group]) / size
        within = np.searchsorted(_BAND_EDGES, frequency, side="right") if self.serial else 0
        labels = np.where(frequency, within, -1 - np.log2(size).astype(int))
        return np.unique(labels, return_inverse=True)[1]

    def take(self, rows: Array) -> "RowLayout":
        """Return the layout of the ascending row indices `rows`."""
        counts = np.bincount(self.group[rows])
        return RowLayout(counts[counts > 0], self.serial)

    def select_segments(self) -> Array | None:
        """Select evenly spaced segments of a long table, to bound the cost; None means all rows."""
        n_rows = len(self.group)
        if n_rows <= _N_SEGMENTS * _SEGMENT_LENGTH:
            return None
        starts = np.linspace(0, n_rows - _SEGMENT_LENGTH, _N_SEGMENTS).astype(int)
        return np.ravel(starts[:, None] + np.arange(_SEGMENT_LENGTH))

    def take_segments(self, rows: Array) -> "RowLayout":
        """Like `take`, but make each segment of a single series a group, to avoid jumps."""
        if len(self.sizes) > 1:
            return self.take(rows)
        return RowLayout(np.full(_N_SEGMENTS, _SEGMENT_LENGTH), self.serial)

    def is_constant_within_groups(self, column: Column) -> bool:
        """Test whether a complete column is constant within every group."""
        return bool(np.array_equal(column.values, column.values[self.starts][self.group]))

    def aggregate_by_group(self, column: Column) -> Column:
        """Reduce a complete column to one row per group: its constant value, or else its mean."""
        if self.is_constant_within_groups(column):
            return column.take(self.starts)
        weighted = column.values / self.sizes[self.group]
        return Column(column.name, np.add.reduceat(weighted, self.starts))

    def compute_block_sums(self, rows: Array) -> Array:
        """Sum centered (variables, rows) by block; the squares estimate the variance of the total.

        Blocks are the groups if there are enough, and else moving windows (Newey and West, 1987).
        """
        if len(self.sizes) >= MIN_CLUSTERS:
            return np.add.reduceat(rows, self.starts, axis=1)
        n_blocks = min(_N_WINDOWS * _BLOCKS_PER_WINDOW, rows.shape[1])
        sums = np.add.reduceat(rows, np.arange(n_blocks) * rows.shape[1] // n_blocks, axis=1)
        shape = n_blocks + _BLOCKS_PER_WINDOW - 1, n_blocks
        windows = np.tri(*shape) - np.tri(*shape, -_BLOCKS_PER_WINDOW)
        return np.asarray(sums @ windows.T / np.sqrt(_BLOCKS_PER_WINDOW))

    def to_cosine_coefficients(self, rows: Array) -> Array:
        """Apply the orthonormal DCT to (variables, rows) within each group.

        The result is nearly uncorrelated for a stationary series, a random walk or a group effect.
        """
        return self._transform_by_group(dct, rows)

    def from_cosine_coefficients(self, coefficients: Array) -> Array:
        return self._transform_by_group(idct, coefficients)

    def _transform_by_group(self, transform: Callable[..., Any], rows: Array) -> Array:
        if len(self.sizes) == 1:
            return np.asarray(transform(rows, norm="ortho"))
        result = np.empty_like(rows)
        for size in np.unique(self.sizes):
            members = self.starts[self.sizes == size, None] + np.arange(size)
            result[:, members] = transform(rows[:, members], norm="ortho")
        return result


class RowStructure(NamedTuple):
    """A layout, the columns whose tests must allow for it, and whether the row order matters."""

    layout: RowLayout
    dependent_columns: frozenset[int] = frozenset()
    is_series: bool = False

    def get_layout(self, indices: Iterable[int]) -> RowLayout | None:
        """Return the layout if a test on these columns must allow for it, and else None."""
        return None if self.dependent_columns.isdisjoint(indices) else self.layout

    def sample_rows(self, fraction: float, rng: np.random.Generator) -> Array:
        """Sample ascending row indices: whole groups, blocks of a series, or single rows."""
        n_groups, n_rows = len(self.layout.sizes), len(self.layout.group)
        size = int(fraction * n_rows)
        if n_groups >= _MIN_GROUPS_TO_SAMPLE:
            groups = rng.choice(n_groups, max(int(fraction * n_groups), 1), replace=False)
            return np.flatnonzero(np.isin(self.layout.group, groups))
        if not self.is_series:
            return np.sort(rng.choice(n_rows, size, replace=False))
        blocks = np.array_split(np.roll(np.arange(n_rows), rng.integers(n_rows)), _N_BLOCKS)
        return np.sort(np.concatenate([blocks[i] for i in rng.permutation(_N_BLOCKS)])[:size])


def detect_structure(columns: Sequence[Column], group_sizes: Array) -> RowStructure:
    """Detect serial dependence within consecutive groups of rows."""
    serial = find_serial_columns(columns, RowLayout(group_sizes, False).starts)
    # If a series' lag is among the columns, conditioning accounts for its autocorrelation.
    # The first and last rows are skipped, since the user may have filled or dropped them.
    series = [columns[index].values for index in serial if not columns[index].is_discrete]
    shifted = {values[1:-2].tobytes() for values in series}
    if any(values[2:-1].tobytes() in shifted for values in series):
        serial = []
    dependent = range(len(columns)) if len(group_sizes) > 1 else serial
    return RowStructure(RowLayout(group_sizes, bool(serial)), frozenset(dependent), bool(serial))


def warn_dependent_rows(n_duplicates: int, serial: Sequence[Column]) -> None:
    """Issue one warning about duplicate rows and serially dependent columns, if there are any."""
    message = ""
    if n_duplicates:
        message += (
            f"{n_duplicates:,} rows repeat earlier ones, too many to be chance ties, so each "
            "counts once. "
        )
    if serial:
        n_omitted = len(serial[_MAX_LISTED_NAMES:])
        message += (
            f"Neighboring rows depend on each other in {format_names(serial[:_MAX_LISTED_NAMES])}"
            f"{f' and {n_omitted} more' if n_omitted else ''}, as in a time series or in batches. "
            "Calibrated RCIT, RCoT and GCIT allow for this; other tests do not. "
        )
    if message:
        time, lags, groups, context = map(format_option, ["time", "lags", "groups", "context"])
        warn(
            f"{message}Describe the rows with {time} and {lags}, {groups} or {context}, or pass "
            f"{format_option('rows', 'independent')}."
        )
