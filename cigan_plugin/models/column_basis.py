"""Basis functions of a single column or index, from which all models are built."""

from copy import copy

import numpy as np

from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array
from cigan_plugin.models.linalg import orthonormalize
from cigan_plugin.models.transforms import (
    Standardizer,
    Transform,
    get_normalizing_transform,
    standardize,
)
from cigan_plugin.table.column import Column, select_rows

MAX_TERMS = 32
"""The most nonlinear terms of one column."""
MAX_RESPONSE_LEVELS = 16
"""The levels of a categorical response are pooled into at most this many."""
TANH_SCALE = 2.5
"""The scale of the tanh that bounds a standardized variable before a cosine series."""
_PROBE_ROWS = 8192


def select_probe_rows(n_rows: int) -> Array | slice:
    """Return the rows on which to look for structure that a fit has omitted."""
    return select_rows(n_rows, _PROBE_ROWS)


def encode_by_frequency(column: Column) -> Array:
    """Return the codes of a discrete column, with 0 for its most frequent level."""
    ranking = np.argsort(-np.bincount(column.codes), kind="stable")
    return np.argsort(ranking)[column.codes]


def get_levels_by_frequency(column: Column) -> Array:
    """Return the entry of `Column.values` for each code of `encode_by_frequency`."""
    return column.values[np.unique(encode_by_frequency(column), return_index=True)[1]]


def encode_indicators(codes: Array) -> Array:
    """Return one row of indicators for each code but 0."""
    return np.asarray(codes == np.arange(1, codes.max() + 1)[:, None])


def encode_response(column: Column) -> Array:
    """Return the (outputs, rows) response: the normalized values, or indicators of levels."""
    if not column.is_discrete:
        return column.normalized[None]
    return encode_indicators(encode_by_frequency(column) % MAX_RESPONSE_LEVELS).astype(np.float32)


def get_response_direction(column: Column) -> int:
    """Return 1 if `encode_response` rises with the values, -1 if it falls, 0 if unordered."""
    # `Column.standardized` indicates the level that appears second, the response the rarer one.
    is_flipped = column.is_discrete and 2 * np.count_nonzero(column.codes) > len(column)
    return -column.direction if is_flipped else column.direction


def compute_link_terms(index: Array, count: int) -> Array:
    """Return a cosine series, (..., count, rows), in a standardized `index` of (..., rows).

    Added to a regression, it fits an unknown link function of that index.
    """
    frequencies = np.float32(np.pi / 2) * np.arange(2, 2 + count, dtype=np.float32)[:, None]
    angles = frequencies * (np.tanh(index * (1 / TANH_SCALE)) + 1)[..., None, :]
    return np.asarray(np.cos(angles, out=angles))


class ColumnBasis:
    """A regressor's `linear` terms, then up to `n_nonlinear` terms of increasing frequency.

    Parameters
    ----------
    column : Column
        Without missing values.
    transform : Transform, optional
        Maps a numeric column to its linear term. By default, that is `Column.normalized`.
    tolerance : float
        The raw values are a term if they differ from the linear one by more, in any row.

    Attributes
    ----------
    linear : (terms, rows)
        One row for a number; for a category, an indicator of each level but the most frequent.
    """

    def __init__(self, column: Column, transform: Transform | None = None, tolerance: float = 1e-3):
        self._column, self._transform, self.n_nonlinear = column, transform, 0
        if column.is_discrete:
            self.linear = encode_indicators(encode_by_frequency(column))
            self.nbytes = self.linear.nbytes
            return
        self.n_nonlinear = min(MAX_TERMS, column.n_distinct - 2, len(column) // 4)
        linear = column.normalized if transform is None else transform.transform(column.values)
        self._raw_scaler = Standardizer.fit(column.standardized)
        # A nonlinear transform distorts a linear effect, so the raw values return as a term.
        raw = self._raw_scaler.transform(column.standardized)
        self._has_raw_term = bool(np.abs(raw - standardize(linear)).max() > tolerance)
        self._range = np.tanh(np.array([linear.min(), linear.max()], np.float32) / TANH_SCALE)
        self._set_rows(column.standardized, linear)
        self.nbytes = 4 * (6 * len(column) + 2 * MAX_TERMS * min(len(column), _PROBE_ROWS))

    def evaluate(self, values: Array) -> "ColumnBasis":
        """Return the same functions at new `values`, encoded as `Column.values` are."""
        other, column = copy(self), self._column
        if column.is_discrete:
            other.linear = values == get_levels_by_frequency(column)[1:, None]
        else:
            transform = self._transform or get_normalizing_transform(column)
            other._set_rows(column.scaler.transform(values), transform.transform(values))
        return other

    def _set_rows(self, standardized: Array, linear: Array) -> None:
        linear = linear.astype(np.float32, copy=False)
        self._standardized, self.linear = standardized, linear[None]
        # The divisors bring the powers of a standard normal to about unit size.
        square = linear * linear / 1.4
        if self._has_raw_term:
            self._powers = np.array([self._raw_scaler.transform(standardized), square], np.float32)
        else:
            self._powers = np.array([square, square * linear / 3])
        # The tanh keeps the cosine series from spending its resolution on the tails.
        low, high = self._range
        self._angle = np.float32(np.pi) * (np.tanh(linear / TANH_SCALE) - low) / (high - low)
        self._all_nonlinear: Array | None = None

    @cached_property
    def probes(self) -> Array:
        """The nonlinear terms on the probe rows, each orthonormal to all simpler ones."""
        rows = select_probe_rows(len(self._angle))
        nonlinear, linear = self.compute_nonlinear(MAX_TERMS, rows), self.linear[0, rows]
        if isinstance(rows, slice):
            self._all_nonlinear = nonlinear
        nested = np.vstack([np.ones_like(linear), linear, nonlinear])
        return orthonormalize(nested, absolute=1e-3)[2:]

    def compute_nonlinear(self, count: int, rows: Array | slice = slice(None)) -> Array:
        """Return the first `count` nonlinear terms: two powers, then a cosine series."""
        if self._all_nonlinear is not None:
            return self._all_nonlinear[:count, rows]
        count = min(count, self.n_nonlinear)
        frequencies = np.arange(3, count + 1, dtype=np.float32)[:, None]
        return np.concatenate([self._powers[:count, rows], np.cos(frequencies * self._angle[rows])])

    def compute_original_scales(self) -> tuple[Array, Array]:
        """Return `linear` on the scales where effects tend to be linear: raw and logarithmic.

        The logarithm is shifted so that both extremes lie equally far from the median.
        """
        if self._column.is_discrete:
            return self.linear, self.linear
        low, high = self._column.standardized.min(), self._column.standardized.max()
        raw = self._standardized[None] / max(-low, high)
        if min(-low, high) < 1e-9 or low == -high:
            return raw, raw
        rate = -(low + high) / (low * high)
        logs, extremes = (
            np.log1p(np.maximum(rate * values, 1e-9 - 1)) / rate
            for values in (self._standardized[None], np.array([low, high]))
        )
        return raw, logs / np.abs(extremes).max()
