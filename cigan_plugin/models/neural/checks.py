"""Diagnostics of a regression that select a network's inputs, and decide whether it is needed."""

import math

import numpy as np
from scipy.special import fdtrc

from cigan_plugin._types import Array
from cigan_plugin.models import linalg
from cigan_plugin.models.column_basis import select_probe_rows
from cigan_plugin.models.neural.settings import StageSettings
from cigan_plugin.models.regression.least_squares import Regression
from cigan_plugin.models.transforms import standardize


def select_inputs(regression: Regression, is_usable: Array, max_count: int) -> Array:
    """Return the indices of the rows of `linear` that best predict the mean or the scale."""
    rows = np.flatnonzero(is_usable)
    rows = rows[select_probe_rows(len(rows))]
    inputs = regression.basis.linear[:, rows]
    mean, scale = map(standardize, (regression.target[0, rows], abs(regression.residual[0, rows])))
    relevance = (inputs @ mean) ** 2 + (inputs @ scale) ** 2 + 2 * (np.abs(inputs) @ scale) ** 2
    return np.argsort(-relevance, kind="stable")[:max_count]


def is_improvement(
    regression: Regression, mean: Array, is_held_out: Array, settings: StageSettings
) -> bool:
    """Test on the held-out rows whether a network's `mean` improves `regression`.

    Otherwise it is mostly memorized noise, and removing that would remove a dependence too.
    """
    gains = (regression.residualize(mean) * regression.residual).sum(axis=0)
    held_out, training = gains[is_held_out], gains[~is_held_out]
    z_score = held_out.sum() / (np.linalg.norm(held_out) + 1e-20)
    generalizes = held_out.mean() > settings.min_validation_gain_ratio * training.mean()
    threshold = settings.weak_z_threshold if generalizes else settings.strong_z_threshold
    return bool(z_score > threshold)


def is_null_fit(regression: Regression, alpha: float) -> bool:
    """Return whether neither an F test of all terms nor a Bonferroni test of each rejects."""
    regressors = np.vstack([regression.basis.orthonormal[1:], regression.extra_regressors])
    n_terms, n_rows = regressors.shape
    residual_df = n_rows - n_terms - 1
    variance = np.vecdot(regression.residual, regression.residual)[:, None] / residual_df + 1e-20
    squares = (regression.target @ regressors.T) ** 2 / variance
    joint_pvalue = fdtrc(n_terms, residual_df, squares.mean(axis=1).max()) * len(squares)
    single_pvalue = fdtrc(1, residual_df, squares.max()) * squares.size
    return bool(min(joint_pvalue, single_pvalue) > alpha)


def estimate_noise_variance(regression: Regression) -> float:
    fraction = regression.residual_variance_fraction.mean()
    return float(linalg.compute_mean_square(regression.residual) / fraction)


def estimate_overfit(regression: Regression, settings: StageSettings) -> list[Array]:
    """Estimate the noise that least squares absorbed, by the non-negative garrote.

    A test needs the unbiased fit, but its error blurs narrow modes and dominates low-noise rows.
    Returns coefficients on the basis without its intercept, and on the extra regressors.
    """
    threshold = settings.min_term_chi_square * estimate_noise_variance(regression)
    fitted, basis = regression.fitted, regression.basis.orthonormal
    blocks = fitted @ basis[1:].T, fitted @ regression.extra_regressors.T
    return [block * np.minimum(threshold / (block * block + 1e-30), 1) for block in blocks]


def compute_heterogeneity(regression: Regression, noise: Array) -> float:
    """Measure how the scale, skew and modes of `noise`, (1, rows), depend on the basis.

    The statistic sums each term's chi-square in excess of the largest expected under the null.
    """
    scaled = noise / linalg.compute_robust_scale(noise)
    scale, skew, modes = np.tanh(np.abs(scaled)), np.tanh(3 * scaled), np.cos(3 * scaled)
    features = linalg.center_rows(np.vstack([np.clip(scaled, -4, 4), scale, skew, modes]))
    features = linalg.orthonormalize(features, absolute=1e-3)[1:]
    squares = (features @ regression.basis.orthonormal[1:].T) ** 2 * noise.size
    return float(np.maximum(squares - 2 * math.log(squares.size + 1), 0).sum())
