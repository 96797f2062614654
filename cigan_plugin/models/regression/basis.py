"""The regressors that all variables share for one conditioning set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array
from cigan_plugin.models import linalg
from cigan_plugin.models.column_basis import MAX_TERMS, ColumnBasis
from cigan_plugin.models.transforms import Standardizer

# Up to this many columns, each has enough nonlinear terms to undo its normalization.
MAX_NARROW_COLUMNS = 3
# The basis has this many terms per root of n, so that its terms per row fall with n.
_SIZE_PER_ROOT_ROW = 2.6
# The fraction of it for nonlinear terms of single columns, the commonest effects, and one column's
# maximum, which grows as n^(1/5), the rate for a spline.
_NONLINEAR_FRACTION, _NONLINEAR_AT_500_ROWS = 0.6, 16
# A wider set has too many pairs, and Fourier features of all its columns fit nothing.
_MAX_JOINT_COLUMNS = 11
# A set with more columns per row is reduced to its principal components.
_MAX_LINEAR_FRACTION = 0.75
_JOINT_FREQUENCY_RANGE = 0.5, 1.8  # Per standard deviation.
_MIN_ROWS_FOR_SURFACE = 200
_MAX_MODIFIERS = 16
# The mean square of a modifier made from a normal column, less a margin.
_TYPICAL_MODIFIER_VARIANCE = 0.12
# A standardized indicator of frequency p has a mean absolute value of 2 sqrt(p): this is p = 2 %.
_RARE_LEVEL_THRESHOLD = 0.3
_MAX_BYTES = 4 * 2**30


@dataclass(frozen=True)
class RegressionSettings:
    """The rules that ablations vary. Part of the key of every result, basis and fit."""

    max_size: int = 160
    """Beyond this basis size a fit adds its own terms, so that the cost stays linear in n."""
    high_leverage: float = 4.0
    """A row with this many times the mean leverage has half the weight: fits are poor there."""
    finds_pairs: bool = True
    """Whether a fit searches the products of two columns, where the basis cannot hold all."""


DEFAULT_REGRESSION = RegressionSettings()


@dataclass(eq=False, repr=False)
class BasisValues:
    """The functions of a `Basis`, evaluated on any rows."""

    terms: Sequence[ColumnBasis]
    linear: Array
    """(width, rows): Z standardized, with indicators for categories."""
    orthonormal: Array
    """(size, rows), orthonormal on the training rows."""
    original_scale_maps: list[Array]
    """Each (width, rows); turns a fit on `linear` into a linear fit on an original scale."""


class Basis(BasisValues):
    """An orthonormal basis of functions of Z: linear, nonlinear, pairwise and Fourier terms.

    Its size grows as the square root of `n_rows` and is not tuned to any response: a penalty
    chosen for prediction leaves as much bias as variance, and a test needs far less bias.

    Attributes
    ----------
    column_indices : (width,), the column that each row of `linear` comes from
    frequent_indices : the rows of `linear` that are not indicators of rare levels
    leverage_complement : (rows,), one minus each row's leverage
    root_weight : (rows,), the root of each row's weight, low at Z's edges where fits are poor
    weight_variance_factor : mean(weight^2) / mean(weight)^2, the variance inflation of a sum
    modifiers : (at most 16, rows), bounded columns of Z, along which an effect may change
    n_pairs, n_fourier : how many products of two columns, then Fourier features, end the basis
    """

    def __init__(
        self,
        terms: Sequence[ColumnBasis],
        n_rows: int,
        size: int | None,
        rng: np.random.Generator,
        settings: RegressionSettings = DEFAULT_REGRESSION,
    ):
        self.settings, self.terms = settings, terms
        self.column_indices = np.repeat(np.arange(len(terms)), [len(term.linear) for term in terms])
        width = len(self.column_indices)
        size = size or min(int(_SIZE_PER_ROOT_ROW * np.sqrt(n_rows)), settings.max_size)
        size = min(size, n_rows // 2)
        if 4 * n_rows * (4 * width + size) > _MAX_BYTES:
            raise ValueError(
                f"A conditioning set of {width:,} columns and categories on {n_rows:,} rows "
                "needs more than 4 GiB. Merge rare categories or take a sample of the rows."
            )
        self.linear = _stack_linear_terms(terms, n_rows)
        self._standardizer = Standardizer.fit(self.linear)
        self.linear = self._standardizer.transform(self.linear)
        self.has_linear = width <= _MAX_LINEAR_FRACTION * n_rows
        self.n_nonlinear = self.n_pairs = self.n_fourier = 0
        self.has_pairs = len(terms) < 2
        if self.has_linear:
            self._choose_terms(size, rng)
            design = self._compute_design(terms, self.linear)
        else:
            design = self._fit_components(size, rng)
        self._whitener = linalg.compute_whitener(design, absolute=1e-6, relative=1e-5)
        self.orthonormal = linalg.apply_whitener(self._whitener, design)
        self._original_scales: list[tuple[Standardizer, Array]] = []
        self.original_scale_maps = []
        has_nonlinear = self.has_linear and any(term.n_nonlinear for term in terms)
        if has_nonlinear and len(terms) > MAX_NARROW_COLUMNS:
            self._fit_original_scales()
        leverages = linalg.compute_leverage(self.orthonormal)
        self.leverage_complement = 1 - leverages
        relative = leverages * (n_rows / settings.high_leverage / float(leverages.sum()))
        weight = np.sqrt(np.maximum(self.leverage_complement, 0)) / (1 + relative**2) + 1e-9
        self.root_weight = np.sqrt(weight)
        mean_weight = linalg.compute_mean_square(self.root_weight)
        self.weight_variance_factor = linalg.compute_mean_square(weight) / mean_weight**2
        frequent = np.arange(width)
        if width > len(terms):
            frequent = frequent[[np.abs(row).mean() > _RARE_LEVEL_THRESHOLD for row in self.linear]]
        self.frequent_indices = frequent
        self.is_refinable = has_nonlinear and n_rows >= _MIN_ROWS_FOR_SURFACE and len(frequent) > 1
        self.modifiers = linalg.center_rows(np.tanh(self.linear[frequent[:_MAX_MODIFIERS]] / 2))
        self.modifier_variances = linalg.compute_mean_squares(self.modifiers)
        # A rare level has too few rows to show a dependence of its own, and only adds noise.
        self.modifier_weights = np.minimum(self.modifier_variances / _TYPICAL_MODIFIER_VARIANCE, 1)
        arrays = [value for value in vars(self).values() if type(value) is np.ndarray]
        arrays += self.original_scale_maps + [matrix for _, matrix in self._original_scales]
        self.nbytes = sum([array.nbytes for array in arrays])

    def evaluate(self, parents: Array) -> BasisValues:
        """Evaluate the basis at (columns, rows) `parents`, encoded as `Column.values` are."""
        if parents.ndim != 2 or len(parents) != len(self.terms):
            raise ValueError(f"parents must be ({len(self.terms)}, rows); got {parents.shape}.")
        terms = [term.evaluate(values) for term, values in zip(self.terms, parents, strict=True)]
        linear = self._standardizer.transform(_stack_linear_terms(terms, parents.shape[1]))
        if self.has_linear:
            design = self._compute_design(terms, linear)
        else:
            design = np.insert(self._component_loadings @ linear, 0, 1, axis=0)
        scales = zip(self._original_scales, _stack_original_scales(terms), strict=False)
        maps = [matrix @ scaler.transform(original) for (scaler, matrix), original in scales]
        return BasisValues(terms, linear, linalg.apply_whitener(self._whitener, design), maps)

    def _choose_terms(self, size: int, rng: np.random.Generator) -> None:
        """Divide `size` among the nonlinear, pairwise and Fourier terms."""
        width, n_rows = self.linear.shape
        limits = [term.n_nonlinear for term in self.terms if term.n_nonlinear]
        if limits:
            max_count = min(int(_NONLINEAR_AT_500_ROWS * (n_rows / 500) ** 0.2), MAX_TERMS)
            # A wide set keeps each column's two powers while they take under a third of the rows.
            min_count = 2 if 9 * len(limits) < n_rows else 0
            count = int(_NONLINEAR_FRACTION * size / len(limits)) - 1
            self.n_nonlinear = max(min(count, max_count), min_count)
        self._n_additive = 1 + width + sum(min(self.n_nonlinear, limit) for limit in limits)
        self._pairs = np.zeros((2, 0), dtype=int)
        if 1 < len(self.terms) <= _MAX_JOINT_COLUMNS:
            pairs, n_free = self.get_pairs(), size - self._n_additive
            # Pairs may exceed the size while there are twelve rows for each.
            self.has_pairs = pairs.shape[1] <= max(n_free, min(n_rows / 12, size))
            if self.has_pairs:
                self._pairs, self.n_pairs = pairs, pairs.shape[1]
            # Few columns need few joint terms, and categories alone have no other use for `size`.
            fraction = min(len(self.terms) / 6, 0.5) if limits else 1
            self.n_fourier = max(min(n_free - self.n_pairs, int(fraction * size)), 0)
        directions = rng.normal(size=(self.n_fourier, width))
        low, high = _JOINT_FREQUENCY_RANGE
        lengths = low + np.arange(self.n_fourier) * ((high - low) / max(self.n_fourier - 1, 1))
        lengths /= np.sqrt(np.vecdot(directions, directions))
        self._frequencies = (directions * lengths[:, None]).astype(np.float32)
        self._phases = rng.uniform(0, 2 * np.pi, (self.n_fourier, 1)).astype(np.float32)

    def get_pairs(self) -> Array:
        """Return the (2, pairs) indices of rows of `linear` that come from different columns."""
        return np.array((self.column_indices[:, None] < self.column_indices).nonzero())

    def _compute_design(self, terms: Sequence[ColumnBasis], linear: Array) -> Array:
        numeric = [term for term in terms if term.n_nonlinear]
        (first, second), fourier_start = self._pairs, self._n_additive + self.n_pairs
        design = np.empty((fourier_start + self.n_fourier, linear.shape[1]), dtype=np.float32)
        design[0] = 1
        for rows in split_range(linear.shape[1]):
            chunk = linear[:, rows]
            nonlinear = [term.compute_nonlinear(self.n_nonlinear, rows) for term in numeric]
            blocks = [chunk, *nonlinear, chunk[first] * chunk[second]]
            np.concatenate(blocks, out=design[1:fourier_start, rows])
            angles = self._frequencies @ chunk
            angles += self._phases
            np.cos(angles, out=design[fourier_start:, rows])
        return design

    def _fit_original_scales(self) -> None:
        """Recover linear effects, which normalization distorts and a wide set has few terms for.

        Two-stage least squares, with the normalized columns as instruments, finds them from the
        fit alone. So a scale costs one regressor, which is independent of the residual.
        """
        for original in _stack_original_scales(self.terms):
            standardizer = Standardizer.fit(original)
            original = standardizer.transform(original)
            projected = original @ self.orthonormal[1 : 1 + len(original)].T
            whitener = linalg.compute_whitener(projected, absolute=1e-6, relative=1e-5)
            matrix = (whitener @ projected).T @ whitener
            self._original_scales.append((standardizer, matrix))
            self.original_scale_maps.append(matrix @ original)

    def _fit_components(self, size: int, rng: np.random.Generator) -> Array:
        """Reduce a Z too wide to regress on to its principal components; each fit adds columns."""
        components = rng.normal(size=(max(size // 4, 1), self.linear.shape[1])).astype(np.float32)
        for _ in range(2):
            loadings = components @ self.linear.T
            components = loadings @ self.linear
            whitener = linalg.compute_whitener(components, absolute=1e-6, relative=1e-5)
            linalg.apply_whitener(whitener, components)
        self._component_loadings = whitener @ loadings
        return np.insert(components, 0, 1, axis=0)


def _stack_linear_terms(terms: Sequence[ColumnBasis], n_rows: int) -> Array:
    return np.concatenate([np.empty((0, n_rows)), *[t.linear for t in terms]], dtype=np.float32)


def _stack_original_scales(terms: Sequence[ColumnBasis]) -> Iterator[Array]:
    for blocks in zip(*[term.compute_original_scales() for term in terms], strict=True):
        yield np.concatenate(blocks, dtype=np.float32)
