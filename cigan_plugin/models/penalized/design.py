"""Every column's basis functions, their Gram matrix, and the penalty of each."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from cigan_plugin._batching import split_range
from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array
from cigan_plugin.models.column_basis import ColumnBasis
from cigan_plugin.models.distributions import Bins
from cigan_plugin.models.linalg import compute_whitener
from cigan_plugin.models.transforms import (
    Pipeline,
    Standardizer,
    Transform,
    compute_log_derivative,
    get_normalizing_transform,
)
from cigan_plugin.table import Column

# Of a column, in the Gram matrix. As many finer ones are kept for the curves that need them.
_TERMS_PER_COLUMN = 12
# A wide table gets fewer terms a column, which bounds its Gram matrix at about 0.5 GiB.
_MAX_TERMS = 8000
# With a smaller difference from the linear term, the raw one would be a spike at a few outliers.
_RAW_TERM_TOLERANCE = 0.5
# A less frequent extreme value has too few rows for a model of its own.
_MIN_POINT_MASS = 0.1
MAX_TABULATED_LEVELS = 10
"""A number with no more values may be a code, so it is also modelled as a category."""


class Penalty(NamedTuple):
    """What a term must add to the log-likelihood, in nats.

    Attributes
    ----------
    alpha : the significance level of an edge
    edge : the cost of an edge's first parameter
    term : the cost of a term of an interaction, a link or a scale
    curvature : the k-th nonlinear term of a parent also costs this much over k
    parameter : the cost of each further parameter of an edge, beyond the chi-square quantile
    model : the cost of another link, noise shape or response scale than the simplest
    noise_floor : the variance of a measurement error that is assumed in each standardized term
    tie_probability : a column in which two rows tie more often is ordinal, not continuous
    """

    alpha: float
    edge: float
    term: float
    curvature: float
    parameter: float
    model: float
    noise_floor: float
    tie_probability: float

    def compute_edge_cost(self, degrees: Array | int) -> Array:
        """Return the cost of an edge with this many free parameters."""
        excess = (chdtri(degrees, self.alpha) - chdtri(1, self.alpha)) / 2
        return np.asarray(self.edge + excess + self.parameter * (degrees - 1))


class OrthonormalBasis:
    """A column's first `count` terms, centered, orthonormal and nested, as `terms`."""

    def __init__(self, column: Column, transform: Transform | None, count: int):
        self._count, self._basis = count, ColumnBasis(column, transform, _RAW_TERM_TOLERANCE)
        self.mass_point = None if column.is_discrete else _find_mass_point(column)
        terms = self._stack(self._basis, column.values)
        self._mean = terms.mean(axis=1, keepdims=True)
        terms -= self._mean
        whitener = compute_whitener(terms, absolute=1e-9, relative=1e-9) * math.sqrt(len(column))
        terms = whitener @ terms
        # The ridge shrinks a term that only repeats earlier ones.
        is_new = np.vecdot(terms, terms) > 0.99 * len(column)
        self._whitener, self.terms = whitener[is_new], terms[is_new].astype(np.float32)
        self.column, self._transform = column, transform

    @cached_property
    def response_transform(self) -> Pipeline:
        """The map from a numeric column's units to its first term."""
        transform = self._transform or get_normalizing_transform(self.column)
        return Pipeline([transform, Standardizer.fit(transform.transform(self.column.values))])

    @cached_property
    def raw_response(self) -> tuple[Pipeline, Array, float]:
        """The linear map to unit variance, its image, and the log Jacobian from the first term."""
        values = self.column.values
        raw = Pipeline([self.column.scaler, Standardizer.fit(self.column.standardized)])
        slopes = compute_log_derivative(raw, values) - compute_log_derivative(
            self.response_transform, values
        )
        return raw, raw.transform(values).astype(np.float32), float(slopes.sum())

    @cached_property
    def bins(self) -> Bins:
        """The values in ordered bins, ascending in the first term."""
        return Bins.fit(self.column.values, self.terms[0])

    @cached_property
    def hurdle_bins(self) -> tuple[Bins, Bins]:
        """The rows at and off the mass point, and the bins of the latter."""
        values = self.column.values
        distances = np.abs(values - self.mass_point)
        is_off = distances > 0
        return Bins.fit(values, is_off), Bins.fit(values[is_off], distances[is_off])

    def evaluate(self, values: Array) -> Array:
        terms = self._stack(self._basis.evaluate(values), values) - self._mean
        return np.asarray(self._whitener @ terms)

    def _stack(self, basis: ColumnBasis, values: Array) -> Array:
        parts = [basis.linear]
        if self.mass_point is not None:
            parts.append(values[None] == self.mass_point)
        if basis.n_nonlinear:
            parts.append(basis.compute_nonlinear(self._count - 1))
        return np.concatenate(parts, dtype=float)


class Design:
    """The basis functions of complete `columns`.

    Parameters
    ----------
    columns : sequence of Column
    penalty : Penalty
    transforms : dict, optional
        The scale on which each numeric column is linear; by default, `Column.normalized`.

    Attributes
    ----------
    terms : (terms, rows)
    bases : the `OrthonormalBasis` of each column that varies
    spans, all_spans : for each column, its terms in `gram`, and those with its finer ones
    starts : (columns + 1,), where each of `spans` begins
    column_indices, is_first : each term's column in `gram`, and whether it is its first
    costs : (terms,), the penalty of each term; that of a column's first is the edge's
    gram : mean products of the terms
    codes : for each category or number with few values, its level in each row
    is_continuous : for each column, whether it has a density
    """

    def __init__(
        self,
        columns: Sequence[Column],
        penalty: Penalty,
        transforms: Mapping[int, Transform] | None = None,
    ) -> None:
        self.columns, self.penalty, self.n_rows = columns, penalty, len(columns[0])
        self.transforms = transforms or {}
        self.codes = {
            x: column.codes.astype(np.int32)
            for x, column in enumerate(columns)
            if column.is_discrete or column.n_distinct <= MAX_TABULATED_LEVELS
        }
        self.is_continuous = [
            x not in self.codes and _compute_tie_probability(column) < penalty.tie_probability
            for x, column in enumerate(columns)
        ]
        self._build_terms()
        counts = np.arange(1, max(map(len, self.all_spans)) + 1)
        increments = np.diff(penalty.compute_edge_cost(counts), prepend=0)
        curvatures = np.append(0, penalty.curvature / counts)
        self.costs = np.empty(len(self.terms))
        for column, span in zip(columns, self.all_spans, strict=True):
            is_numeric = column.levels is None
            self.costs[span] = increments[: len(span)] + curvatures[: len(span)] * is_numeric

    def _build_terms(self) -> None:
        count = min(max(_MAX_TERMS // len(self.columns), 2), _TERMS_PER_COLUMN)
        self.bases: dict[int, OrthonormalBasis] = {}
        coarse, fine = [], []
        for x, column in enumerate(self.columns):
            terms = np.empty((0, self.n_rows), dtype=np.float32)
            if not column.is_constant:
                self.bases[x] = OrthonormalBasis(column, self.transforms.get(x), 2 * count)
                terms = self.bases[x].terms
            coarse.append(terms[: None if column.is_discrete else count])
            fine.append(terms[len(coarse[-1]) :])
        self.terms = np.concatenate(coarse + fine)
        ends = np.cumsum([0, *map(len, coarse + fine)])
        spans = np.split(np.arange(len(self.terms)), ends[1:-1])
        self.starts, self.spans = ends[: len(coarse) + 1], spans[: len(coarse)]
        self.all_spans = [np.concatenate(spans[x :: len(coarse)]) for x in range(len(coarse))]
        for x, basis in self.bases.items():
            basis.terms = self.terms[self.starts[x] : self.starts[x + 1]]  # Frees the copy.
        self.column_indices = np.repeat(np.arange(len(coarse)), np.diff(self.starts))
        self.is_first = np.diff(self.column_indices, prepend=-1) > 0

    @cached_property
    def gram(self) -> Array:
        # In double precision, so that rounding decides no comparison of two scores.
        gram = np.eye(self.starts[-1]) * (self.penalty.noise_floor * self.n_rows)
        for rows in split_range(self.n_rows, 2048):
            block = self.terms[: len(gram), rows].astype(np.float64)
            gram += block @ block.T
        return gram / self.n_rows

    @property
    def nbytes(self) -> int:
        return 2 * self.terms.nbytes + self.gram.nbytes


def _compute_tie_probability(column: Column) -> float:
    counts = np.unique_counts(column.sorted_values).counts
    return float(counts @ (counts - 1)) / len(column) ** 2


def _find_mass_point(column: Column) -> float | None:
    """Return the mode if it is an extreme and twice as frequent as any other, as zeros are."""
    values, counts = np.unique_counts(column.sorted_values)
    mode = int(counts.argmax())
    is_dominant = counts[mode] >= max(
        2 * np.delete(counts, mode).max(), _MIN_POINT_MASS * len(column)
    )
    return values[mode] if is_dominant and mode in (0, len(values) - 1) else None
