"""Orthonormal rows and projections on them."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array

# With AVX-512, the symmetric BLAS kernel is slow on fewer rows. A copy makes NumPy avoid it.
_MIN_ROWS_FOR_SYMMETRIC_KERNEL = 32


def compute_gram(rows: Array) -> Array:
    """Return ``rows @ rows.T``, accumulated in double precision."""
    chunks = split_range(rows.shape[1])
    if len(chunks) > 1:
        return np.asarray(sum(compute_gram(rows[:, chunk]) for chunk in chunks))
    gram: Array = rows @ (rows.copy() if len(rows) < _MIN_ROWS_FOR_SYMMETRIC_KERNEL else rows).T
    return gram.astype(np.float64)


def center_rows(rows: Array) -> Array:
    """Subtract each row's mean, in place. On short rows, `ndarray.mean` is mostly overhead."""
    rows -= np.add.reduce(rows, axis=1, keepdims=True) / rows.shape[1]
    return rows


def compute_mean_squares(rows: Array) -> Array:
    return np.asarray(np.vecdot(rows, rows) / rows.shape[-1])


def compute_mean_square(values: Array) -> float:
    return float(np.vdot(values, values)) / values.size


def compute_robust_scale(values: Array) -> float:
    """Return the mean absolute value, scaled to the standard deviation of a centered normal."""
    return 1.25 * float(np.abs(values).sum()) / values.size + 1e-20


def compute_whitener(rows: Array, *, absolute: float, relative: float) -> Array:
    """Return the lower triangular matrix that makes `rows` orthonormal.

    The `absolute` and `relative` ridge terms shrink a linearly dependent row to zero.
    """
    matrix = compute_inverse_cholesky(compute_gram(rows), absolute=absolute, relative=relative)
    return matrix.astype(rows.dtype, copy=False)


def compute_inverse_cholesky(gram: Array, *, absolute: float, relative: float) -> Array:
    """Add the ridge terms to the diagonal of `gram` and return its inverse Cholesky factor."""
    diagonal = gram.reshape(-1)[:: len(gram) + 1]
    while True:
        diagonal *= 1 + relative
        diagonal += absolute
        factor, failed = dpotrf(gram, lower=True)
        if not failed:
            return np.asarray(dtrtri(factor, lower=True, overwrite_c=True)[0])
        # Rounding in many collinear rows can exceed the ridge.
        relative = 10 * relative + 1e-15


def apply_whitener(whitener: Array, rows: Array) -> Array:
    """Replace `rows` by ``whitener @ rows``, in place."""
    # The matrix is triangular, so a large one has a quarter that need not be multiplied.
    half = len(rows) // 16 * 8 if len(rows) > 48 else 0
    for chunk in split_range(rows.shape[1]):
        rows[half:, chunk] = whitener[half:] @ rows[:, chunk]
        if half:
            rows[:half, chunk] = whitener[:half, :half] @ rows[:half, chunk]
    return rows


def orthonormalize(rows: Array, *, absolute: float, relative: float = 1e-5) -> Array:
    """Whiten `rows` in place. `compute_whitener` gives the map, for use on new observations."""
    return apply_whitener(compute_whitener(rows, absolute=absolute, relative=relative), rows)


def project_out(rows: Array, orthonormal: Array) -> Array:
    """Return the residuals of `rows` after regression on `orthonormal`."""
    fitted: Array = (orthonormal @ rows.mT).mT @ orthonormal
    return np.subtract(rows, fitted, out=fitted)


def compute_leverage(orthonormal: Array) -> Array:
    """Return the diagonal of the hat matrix."""
    return np.asarray(np.einsum("ij,ij->j", orthonormal, orthonormal))
