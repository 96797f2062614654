"""The factor by which dependent rows inflate a log-likelihood gain."""

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.citests.corrections.autocorrelation import (
    MIN_CORRECTED_INFLATION,
    compute_effect_terms,
)
from cigan_plugin.models.linalg import center_rows
from cigan_plugin.models.regression.spectrum import estimate_noise_spectrum
from cigan_plugin.table import Column, Table

_N_TERMS = 3


def compute_evidence_inflation(table: Table) -> Array:
    """Return, for each pair of columns, the factor by which to divide a log-likelihood gain.

    It is at most Bartlett's factor. If the pair stays dependent after whitening, it is only the
    ratio of the unwhitened to the whitened statistic, so that true edges are kept.
    """
    factors = np.ones((len(table.columns),) * 2)
    layout = table.structure.layout
    if table.structure.dependent_columns and (rows := layout.select_segments()) is not None:
        table, layout = table.take(rows), layout.take_segments(rows)
    dependent = sorted(table.structure.dependent_columns)
    indices = [i for i in dependent if not table.columns[i].is_constant]
    if len(indices) < 2:
        return factors
    columns = [table.columns[i] for i in indices]
    terms = np.array([layout.to_cosine_coefficients(_compute_terms(c)) for c in columns])
    kept = np.ones(table.n_rows)
    variances = np.array([estimate_noise_spectrum(rows[:1], kept, layout) for rows in terms])
    variances = (variances / variances.mean(axis=1, keepdims=True)).astype(np.float32)
    bartlett = variances @ variances.T / table.n_rows

    flat = terms.reshape(-1, table.n_rows)
    squares = np.square(flat)

    def compute_statistics(weights: Array) -> Array:
        """Return n times each column's largest squared correlation with another's terms."""
        weighted = terms[:, 0] * weights
        sizes = np.vecdot(weighted, terms[:, 0])[:, None] * (weights @ squares.T) + 1e-30
        correlations = np.square(weighted @ flat.T) / sizes
        best = correlations.reshape(len(indices), -1, _N_TERMS).max(axis=2)
        return np.asarray(table.n_rows * np.maximum(best, best.T))

    unwhitened = compute_statistics(np.ones_like(variances))
    ratio = unwhitened / (compute_statistics(1 / variances) + 1e-30)
    inflation = np.where(bartlett < MIN_CORRECTED_INFLATION, 1, np.clip(ratio, 1, bartlett))
    factors[np.ix_(indices, indices)] = inflation
    return factors


def _compute_terms(column: Column) -> Array:
    """Return the column's first effect terms, centered, and 0 where it is missing."""
    terms = np.zeros((_N_TERMS, len(column)), dtype=np.float32)
    complete = column if column.is_complete else column.take(column.present)
    known = compute_effect_terms(complete)[:_N_TERMS]
    terms[: len(known), column.present] = center_rows(known.copy())
    return terms
