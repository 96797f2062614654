"""A log-linear model of the scale of residuals."""

from collections.abc import Callable

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.models.linalg import compute_robust_scale

MAX_LOG_SCALE = 2.5
"""By default, no row's log scale lies further from the typical one."""
# Added to a standardized absolute residual, so that one near zero has a bounded logarithm.
_LOG_OFFSET = 0.3
# Undoes the attenuation of the slopes by that offset.
_ATTENUATION_FACTOR = 1.3
# In Fisher scoring, an absolute residual counts as at most this multiple of its scale.
_RESIDUAL_CLIP = 6


def fit_log_scale(
    residual: Array,
    regress: Callable[[Array], Array | None],
    max_log_scale: float = MAX_LOG_SCALE,
    n_scoring_steps: int = 0,
) -> Array | None:
    """Return each row's log scale relative to the typical one, or None if it is constant.

    The log absolute residuals are regressed first (Harvey 1976). Each step of Fisher scoring then
    moves towards the maximum of a Laplace likelihood.

    Parameters
    ----------
    residual : (rows,)
    regress : callable
        From a (rows,) working response to its fitted values, or to None if it selects no term.
    max_log_scale : float
        The result is clipped to this absolute value, so that a few rows cannot dominate.
    n_scoring_steps : int
    """
    size = np.abs(residual * (1 / compute_robust_scale(residual)))
    log_scale = regress(_ATTENUATION_FACTOR * np.log(size + _LOG_OFFSET))
    for _ in range(n_scoring_steps):
        if log_scale is not None:
            relative = size * np.exp(-log_scale.clip(-max_log_scale, max_log_scale))
            relative *= len(size) / (float(relative.sum()) + 1e-20)
            log_scale = regress(log_scale + np.minimum(relative, _RESIDUAL_CLIP) - 1)
    return None if log_scale is None else log_scale.clip(-max_log_scale, max_log_scale)
