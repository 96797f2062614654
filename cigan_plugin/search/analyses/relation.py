"""The partial dependence of an effect on one cause, under the order search's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.scores.likelihood import subsample_columns
from cigan_plugin.scores.scales import fit_model
from cigan_plugin.table.column import MIN_ROWS, Column, select_rows

# Bounds on the work and on what one chart can show.
_MAX_ROWS, _MAX_POINTS, _MAX_LEVELS, _MAX_OUTCOMES, _GRID_SIZE = 10_000, 1500, 30, 5, 25
# The other causes are averaged over this many rows, stratified by their prediction.
_N_STRATA = 32
_N_HALF_SAMPLES = 16
# A number with no more values is shown at each value, not as a curve.
_MAX_DISCRETE_VALUES = 7
# A curve through the outermost rows would show little but their noise.
_TRIMMED_FRACTION = 0.01
# The 97.5 % quantile of Student's t for a variance from `_N_HALF_SAMPLES` estimates.
_T_QUANTILE = 2.12


@dataclass(frozen=True)
class Relation:
    """The effect's mean at each value of the cause, averaged over the rows' other causes."""

    grid: Array
    """Values of the cause; for a categorical one, indices into `levels`."""
    levels: list[Any] | None
    is_smooth: bool
    curves: dict[Any, Array]
    """The mean under the key None or, for a discrete effect, each value's probability."""
    margin: Array | None = None
    """Half the width of a pointwise 95 % interval for the mean."""
    points: Array | None = None
    """Rows of (cause, partial residual)."""


def fit_relation(cause: Column, effect: Column, others: Sequence[Column], alpha: float) -> Relation:
    """Fit the complete rows, selecting terms as a search with the per-pair level `alpha` does."""
    is_complete = np.all([column.present for column in (effect, cause, *others)], axis=0)
    effect, cause, *others = (column.take(is_complete) for column in (effect, cause, *others))
    if len(effect) < MIN_ROWS or cause.is_constant or effect.is_constant:
        raise ValueError(
            f"There is no relation to draw: it takes {MIN_ROWS} complete rows on which both "
            f"{cause.name!r} and {effect.name!r} vary, and {len(effect)} are complete."
        )
    effect, *parents = subsample_columns([effect, cause, *others], _MAX_ROWS)
    parents = [column for column in parents if not column.is_constant]
    cause, model = parents[0], fit_model(effect, parents, alpha)
    is_smooth = cause.levels is None and cause.n_distinct > _MAX_DISCRETE_VALUES
    values = _build_grid(cause) if is_smooth else _select_frequent(cause, _MAX_LEVELS)
    levels = cause.levels and [cause.levels[int(code)] for code in values]
    grid = np.arange(len(values)) if levels else values

    rows = np.arange(len(effect))[select_rows(len(effect), _MAX_POINTS)]
    observed = np.array([column.values[rows] for column in parents])
    fixed = np.vstack([np.full(len(rows), values[len(values) // 2]), observed[1:]])
    strata = np.argsort(model.predict(fixed))[
        ((np.arange(_N_STRATA) + 0.5) * len(rows) / _N_STRATA).astype(int)
    ]
    inputs = np.tile(observed[:, strata if others else strata[:1]], len(values))
    inputs[0] = np.repeat(values, inputs.shape[1] // len(values))

    def average(predictions: Array) -> Array:
        return np.asarray(predictions.reshape(len(values), -1).mean(axis=1))

    if effect.is_discrete:
        distribution, curves = model.predict_distribution(inputs), {}
        # Of two values, one's probability says it all.
        for value in _select_frequent(effect, _MAX_OUTCOMES)[effect.n_distinct == 2 :]:
            label = effect.levels[int(value)] if effect.levels else f"{value:g}"
            curves[label] = average(
                np.exp(distribution.compute_log_density(np.full(inputs.shape[1], value)))
            )
        return Relation(grid, levels or None, is_smooth, curves)

    curve, rng, errors = average(model.predict(inputs)), np.random.default_rng(0), []
    # An estimate from half of the rows differs from the full one by about its standard error.
    for _ in range(_N_HALF_SAMPLES):
        half = rng.permutation(len(effect))[::2]
        subset = {
            i: c for i, parent in enumerate(parents) if not (c := parent.take(half)).is_constant
        }
        if 0 in subset and not (child := effect.take(half)).is_constant:
            recoded = np.array([subset[i].recode(inputs[i], parents[i]) for i in subset])
            errors.append(
                average(fit_model(child, list(subset.values()), alpha).predict(recoded)) - curve
            )
    margin = _T_QUANTILE * np.sqrt(np.mean(np.square(errors), axis=0))
    is_shown = np.isin(observed[0], values) | is_smooth
    x = (observed[0][:, None] == values).argmax(axis=1) if levels else observed[0]
    partial = np.interp(x, grid, curve) + model.compute_residuals(effect.values[rows], observed)
    is_shown &= (grid[0] <= x) & (x <= grid[-1])
    return Relation(
        grid,
        levels or None,
        is_smooth,
        {None: curve},
        margin,
        np.column_stack([x, partial])[is_shown],
    )


def _build_grid(cause: Column) -> Array:
    """Return quantiles, which follow a skewed column's bulk, and even steps for its tail."""
    quantiles = np.quantile(
        cause.values, np.linspace(_TRIMMED_FRACTION, 1 - _TRIMMED_FRACTION, _GRID_SIZE)
    )
    low, high = (quantiles if np.ptp(quantiles) else cause.sorted_values)[[0, -1]]
    return np.union1d(quantiles, np.linspace(low, high, _GRID_SIZE))


def _select_frequent(column: Column, max_count: int) -> Array:
    """Return the most frequent values, in the order of the numbers or of the labels."""
    values, counts = np.unique(column.values, return_counts=True)
    kept = np.sort(values[np.argsort(-counts, kind="stable")[:max_count]])
    if (levels := column.levels) is None:
        return kept
    labels = [levels[int(code)] for code in kept]
    keys = [(0, label) if isinstance(label, Real) else (1, str(label)) for label in labels]
    return kept[sorted(range(len(kept)), key=keys.__getitem__)]
