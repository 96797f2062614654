"""One immutable column, identified by its content."""

from collections.abc import Hashable
from functools import lru_cache
from hashlib import sha256
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array
from cigan_plugin.table.scaling import AsinhNormalizer, RobustScaler

MIN_ROWS = 20


def compute_digest(*parts: bytes | str | Array) -> bytes:
    """Hash `parts` into 16 bytes; arrays must be contiguous."""
    hasher = sha256()
    for part in parts:
        raw = part.encode() if isinstance(part, str) else part
        content = memoryview(raw) if isinstance(raw, bytes) else raw.data
        hasher.update(content.nbytes.to_bytes(8, "little"))
        hasher.update(content)
    return hasher.digest()[:16]


@lru_cache(maxsize=64)
def select_rows(n_rows: int, max_count: int) -> Array | slice:
    """Return an index of at most `max_count` rows, ascending and the same on every call.

    They are drawn at random: a stride would see only one phase of a periodic column.
    """
    if n_rows <= max_count:
        return slice(None)
    rows = np.sort(np.random.default_rng(0).choice(n_rows, max_count, replace=False))
    rows.flags.writeable = False
    return rows


class Column:
    """A named column of float64 values, NaN where missing.

    A categorical column has `levels`, and its values are indices into them. Levels are
    numbered in order of appearance, so their labels affect nothing.
    """

    def __init__(self, name: Hashable, values: Array, levels: tuple[Any, ...] | None = None):
        if levels is not None:
            codes, used = pd.factorize(values)
            values = np.where(codes < 0, np.nan, codes)
            levels = tuple(levels[int(code)] for code in used)
        self.name = name
        self.levels = levels
        self.values: Array = np.array(values, dtype=np.float64)
        self.values.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self.name, self.values, self.levels)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        """Its size once every cached property has been computed."""
        return 4 * self.values.nbytes

    def take(self, rows: Array) -> "Column":
        """Return the same variable on some of the rows."""
        return Column(self.name, self.values[rows], self.levels)

    def recode(self, values: Array, source: "Column") -> Array:
        """Convert `values` from the codes of `source` to this column's; an unknown level gets 0."""
        if self.levels is None or source.levels is None:
            return values
        codes = {level: code for code, level in enumerate(self.levels)}
        return np.take([float(codes.get(level, 0)) for level in source.levels], values.astype(int))

    @cached_property
    def present(self) -> Array:
        """Which rows have a value."""
        return ~np.isnan(self.values)

    @cached_property
    def is_complete(self) -> bool:
        return bool(self.present.all())

    @cached_property
    def sorted_values(self) -> Array:
        """The values that are present, in ascending order."""
        return np.sort(self.values if self.is_complete else self.values[self.present])

    @cached_property
    def n_distinct(self) -> int:
        return int(np.count_nonzero(self.sorted_values[1:] != self.sorted_values[:-1])) + min(
            len(self.sorted_values), 1
        )

    @cached_property
    def modal_fraction(self) -> float:
        """The fraction of the values that equal the mode."""
        return float(np.unique_counts(self.sorted_values).counts.max() / len(self.sorted_values))

    @cached_property
    def is_constant(self) -> bool:
        return self.n_distinct <= 1

    @cached_property
    def is_discrete(self) -> bool:
        """Whether the tests treat it as categories, as they do any column of two values."""
        return self.levels is not None or self.n_distinct <= 2

    @cached_property
    def codes(self) -> Array:
        """The distinct values numbered in order of appearance, -1 where missing."""
        return pd.factorize(self.values)[0].astype(np.int64)

    @cached_property
    def standardized(self) -> Array:
        """The values free of units: the same for ``a * values + b`` whatever a and b."""
        if self.is_discrete:
            return np.where(self.present, self.codes, np.nan)
        return self.scaler.transform(self.values)

    @cached_property
    def scaler(self) -> RobustScaler:
        """The map from a numeric column's values to `standardized`."""
        return RobustScaler.fit(self.values, self.sorted_values)

    @cached_property
    def direction(self) -> int:
        """1 if `standardized` rises with the values, -1 if it falls, 0 if they have no order."""
        if (levels := self.levels) is not None:
            is_flag = len(levels) == 2 and all(isinstance(v, Real | np.bool_) for v in levels)
            return (1 if levels[1] > levels[0] else -1) if is_flag else 0
        values, standardized = self.values[self.present], self.standardized[self.present]
        return int(np.sign(standardized[values.argmax()] - standardized[values.argmin()]))

    @cached_property
    def normalized(self) -> Array:
        """A complete numeric column, asinh-normalized: monotone, and close to standard normal."""
        return self.normalizer.transform(self.standardized).astype(np.float32)

    @cached_property
    def normalizer(self) -> AsinhNormalizer:
        """The map from `standardized` to `normalized`."""
        return AsinhNormalizer.fit(self.standardized)

    @cached_property
    def digest(self) -> bytes:
        """Identity of the exact content, for cache keys."""
        if self.levels is None:
            return compute_digest("numeric", self.values)
        # A flag and its negation have the same codes, but not the same sign of effect.
        return compute_digest(f"categorical{self.direction or ''}", self.values)

    @cached_property
    def fingerprint(self) -> bytes:
        """Identity that ignores units and labels, for random streams."""
        if self.is_discrete:
            return compute_digest(self.codes)
        return compute_digest(
            np.packbits(self.standardized > 0), np.packbits(self.standardized < 0)
        )

    @cached_property
    def sort_key(self) -> tuple[float, bytes, bytes]:
        """Sort key by content. The order of rows breaks ties, and then the units."""
        if self.is_discrete:
            fractions = np.unique_counts(self.sorted_values).counts / len(self.sorted_values)
            shape = -np.sum(np.sort(fractions) ** 1.5)
        else:
            shape = np.nanmean(np.tanh(self.standardized) ** 2)
        return round(float(shape), 7), self.fingerprint, self.digest
