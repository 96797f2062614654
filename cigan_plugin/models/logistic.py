"""Multinomial logistic regression by Newton's method."""

from typing import NamedTuple

import numpy as np

from cigan_plugin._types import Array

_MAX_ITERATIONS = 12
# Keeps the Hessian regular where the terms separate the levels.
_HESSIAN_JITTER = 0.01


class LogisticFit(NamedTuple):
    """`coefficients`, (levels, 1 + terms), and the log-likelihood ratio to the intercepts alone."""

    coefficients: Array
    gain: float

    def compute_logits(self, terms: Array) -> Array:
        """Return the (levels, rows) logits for (terms, rows) `terms`."""
        return np.asarray(self.coefficients[:, :1] + self.coefficients[:, 1:] @ terms)


def fit_logistic(
    codes: Array,
    terms: Array,
    loadings: Array | None = None,
    weights: Array | None = None,
    *,
    ridge: float = 0.0,
    tolerance: float = 1e-4,
) -> LogisticFit:
    """Fit the logits ``a[level] + sum_j b[j] * loadings[j, level] * terms[j, row]``.

    Parameters
    ----------
    codes : (rows,) integers from 0, each of which occurs
    terms : (terms, rows)
    loadings : (terms, levels), optional
        By default, for two levels, each term enters the logit of level 1.
    weights : (rows,), optional
        Frequency weights.
    ridge : float
        The precision of a normal prior on each ``b[j]``.
    tolerance : float
        Stop when a Newton step is predicted to gain less than this, in nats.
    """
    weights = np.ones(len(codes)) if weights is None else weights
    loadings = np.tile([0.0, 1.0], (len(terms), 1)) if loadings is None else loadings
    counts = np.bincount(codes, weights)
    n_intercepts = len(counts) - 1
    estimate = np.concatenate([np.log(counts[1:] / counts[0]), np.zeros(len(terms))])
    precision = np.repeat([0, ridge], [n_intercepts, len(terms)])
    terms = np.vstack([np.ones((n_intercepts, len(codes))), terms])
    loadings = np.vstack([np.eye(len(counts))[1:], loadings])
    sufficient = loadings[:, codes] * terms @ weights
    null = best = float(counts @ np.log(counts / counts.sum()))
    step = np.zeros_like(estimate)
    for iteration in range(_MAX_ITERATIONS):
        logits = (loadings.T * estimate) @ terms
        largest = logits.max(axis=0)
        probabilities = np.exp(logits - largest)
        total = probabilities.sum(axis=0)
        penalized = sufficient - precision * estimate / 2
        objective = float(estimate @ penalized - (largest + np.log(total)) @ weights)
        if iteration and objective < best - 0.05:
            step /= 2
            estimate -= step
            continue
        best = max(best, objective)
        probabilities /= total
        means = (loadings @ probabilities) * terms
        hessian = np.diag(precision + _HESSIAN_JITTER) - means * weights @ means.T
        for loading, probability in zip(loadings.T, probabilities * weights, strict=True):
            hessian += loading[:, None] * (terms * probability @ terms.T) * loading
        gradient = sufficient - precision * estimate - means @ weights
        step = np.linalg.solve(hessian, gradient)
        estimate += step
        if (predicted_gain := float(step @ gradient) / 2) < tolerance:
            best += predicted_gain
            break
    slopes = (loadings.T * estimate)[:, n_intercepts:]
    return LogisticFit(
        np.column_stack([np.append(0, estimate[:n_intercepts]), slopes]), best - null
    )
