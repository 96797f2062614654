"""The partial dependence plot of one edge's effect on its cause."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

import cigan_plugin.plotting.matplotlib.canvas as canvas
from cigan_plugin._types import Array
from cigan_plugin.plotting.style import BLUE, GRAY, GREEN, ORANGE, PURPLE, VERMILION, wrap_text
from cigan_plugin.search.analyses.relation import Relation, fit_relation
from cigan_plugin.table.column import Column

_MAX_NAMES, _MAX_TICK_CHARACTERS = 5, 45
_COLORS = BLUE, VERMILION, GREEN, ORANGE, PURPLE


def plot_relation(
    cause: Column,
    effect: Column,
    others: Sequence[Column],
    ax: Axes | None = None,
    alpha: float = 0.001,
) -> Axes:
    """Draw an effect against a cause in their own units, with the other causes held fixed.

    `alpha` is the per-pair significance level at which the model selects its terms.
    """
    relation = fit_relation(cause, effect, others, alpha)
    (ax,) = canvas.prepare_axes(ax, (4.8, 3.4))
    canvas.style_axes(ax)
    linestyle = "-" if relation.levels is None else "none"
    marker = "" if relation.is_smooth else "o"
    for (value, curve), color in zip(relation.curves.items(), _COLORS, strict=False):
        ax.plot(relation.grid, curve, c=color, ls=linestyle, lw=2, marker=marker, label=str(value))
    label = str(effect.name)
    if relation.points is not None and relation.margin is not None:
        _draw_interval(ax, relation, relation.points, relation.margin)
    else:
        ax.set_ylim(-0.02, 1.02)
        label = f"probability of {label}"
        if len(relation.curves) == 1:
            label += f" = {next(iter(relation.curves))}"
        else:
            legend = ax.legend(ax.lines, [""] * len(ax.lines), frameon=False)
            for text, value in zip(legend.get_texts(), map(str, relation.curves), strict=True):
                text.set(text=value, **canvas.get_text_style([value]))
    ax.set_xlabel(str(cause.name), **canvas.get_text_style([str(cause.name)]))
    ax.set_ylabel(wrap_text(label, 40), **canvas.get_text_style([label]))
    if relation.levels is not None:
        length = sum(len(str(level)) + 2 for level in relation.levels)
        rotation = 90 if length > _MAX_TICK_CHARACTERS else 0
        canvas.set_tick_labels(ax.xaxis, relation.levels, rotation=rotation)
        ax.set_xlim(-0.5, len(relation.levels) - 0.5)
    elif not relation.is_smooth:
        ax.set_xticks(relation.grid)
    if others:
        names = ", ".join(str(column.name) for column in others)
        covariates = names if len(others) <= _MAX_NAMES else f"{len(others)} other variables"
        canvas.set_title(ax, wrap_text(f"with {covariates} held fixed", 56))
    return ax


def _draw_interval(ax: Axes, relation: Relation, points: Array, margin: Array) -> None:
    grid, curve = relation.grid, relation.curves[None]
    x, y = points.T
    if relation.is_smooth:
        ax.fill_between(grid, curve - margin, curve + margin, color=BLUE, alpha=0.25, lw=0)
    else:
        ax.vlines(grid, curve - margin, curve + margin, color=BLUE, lw=2)
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(x))
        x = x + jitter * np.diff(grid).min()
    ax.scatter(x, y, 7, GRAY, alpha=0.45, lw=0, zorder=0.9)
