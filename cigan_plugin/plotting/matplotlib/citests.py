"""Charts of one test's null distribution and of the fit of its generator."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import cigan_plugin.plotting.matplotlib.canvas as canvas
from cigan_plugin._types import Array
from cigan_plugin.plotting import style
from cigan_plugin.plotting.matplotlib.canvas import LEGEND_STYLE
from cigan_plugin.plotting.style import BLUE, FONT_SIZE, GRAY, VERMILION, wrap_text

_MAX_POINTS = 1000
_COLORS = {"real": BLUE, "generated": VERMILION}
_CURVE_COLORS = style.DARK_GRAY, style.GREEN, style.ORANGE, style.PURPLE, BLUE


def plot_null(
    null_distribution: Array, statistic: float, pvalue: float, title: str, ax: Axes | None = None
) -> Axes:
    """Draw a histogram of the null distribution, which may be empty, and the observed statistic."""
    (ax,) = canvas.prepare_axes(ax, (4.8, 3.1))
    canvas.style_axes(ax, "test statistic", "draws")
    canvas.set_title(ax, wrap_text(title, 56))
    null = np.asarray(null_distribution, dtype=float)
    null = null[np.isfinite(null)]
    observed = f"observed: {statistic:.4g}, p = {pvalue:.2g}"
    if not len(null):
        canvas.draw_placeholder(ax, f"no null draws\n{observed}")
        ax.set(xticks=[], yticks=[])
        return ax

    counts, bins = np.histogram(null, _choose_bin_count(len(null)))
    ax.stairs(counts, bins, fill=True, color=BLUE, alpha=0.45, label="under independence")
    span = bins[-1] - bins[0]
    if bins[0] - 2 * span <= statistic <= bins[-1] + 2 * span:
        ax.axvline(statistic, ymax=0.78, color=VERMILION, lw=1.8, label=observed)
    else:
        # An arrow at the margin replaces the line, which would compress the histogram.
        side = int(statistic > bins[-1])
        ax.set_xlim(bins[0] - span * (0.5, 0.05)[side], bins[-1] + span * (0.05, 0.5)[side])
        arrow = {"arrowstyle": "-|>", "color": VERMILION, "lw": 1.8}
        tip, tail = (side, 0.3), ((0.1, 0.9)[side], 0.3)
        text = ax.annotate("off the scale", tip, tail, xycoords="axes fraction", arrowprops=arrow)
        text.set(color=VERMILION, fontsize=FONT_SIZE, va="center", ha=("left", "right")[side])
        ax.plot([], [], color=VERMILION, lw=1.8, label=observed)
    ax.set_ylim(0, 1.32 * counts.max())
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.legend(loc="upper right", **LEGEND_STYLE)
    return ax


def plot_diagnosis(
    curves: Mapping[str, Array],
    real: Array,
    generated: Array,
    expected: Array,
    levels: Sequence[str] | None,
    score: float,
    ok: bool,
    title: str,
    ax: Sequence[Axes] | None = None,
) -> Array:
    """Draw a generator's training curves and compare its samples with the data, on three axes.

    The arguments are the fields of a `Diagnosis`. `real`, `generated` and `expected` (the
    generator's mean) have shape (n,), and are codes of `levels` for a categorical variable.
    """
    axes = canvas.prepare_axes(ax, (3.3, 3.2), count=3, columns=3)
    samples = {"real": np.asarray(real), "generated": np.asarray(generated)}
    _draw_training(axes[0], curves)
    if levels is None:
        _draw_histograms(axes[1], samples)
    else:
        _draw_frequencies(axes[1], samples, levels)
    _draw_against_mean(axes[2], samples, np.asarray(expected), levels)
    conclusion = "no misfit found" if ok else "poor fit"
    summary = f"{conclusion}: discriminator AUC {score:.2f} (0.5 is chance)"
    if ax is None:
        heading = f"{wrap_text(title, 110)}\n{summary}"
        axes[0].figure.suptitle(heading, **canvas.get_text_style([heading], FONT_SIZE + 1))
    else:
        canvas.set_title(axes[1], f"{wrap_text(title, 50)}\n{summary}")
    return np.array(axes)


def _draw_training(ax: Axes, curves: Mapping[str, Array]) -> None:
    canvas.style_axes(ax, "share of training", "training curve")
    line_styles = cycle(zip(_CURVE_COLORS, ("-", "--", "-.", ":", "-"), strict=True))
    for name, curve in curves.items():
        if count := len(curve):
            color, dashes = next(line_styles)
            # One minibatch's loss is mostly noise, so consecutive steps are averaged.
            chunks = np.array_split(curve, min(count, 40))
            progress = np.cumsum([len(chunk) for chunk in chunks]) / count
            means = [chunk.mean() for chunk in chunks]
            marker = "o" if count < 12 else ""
            ax.plot(progress, means, c=color, ls=dashes, lw=1.2, marker=marker, ms=3, label=name)
    if ax.lines:
        _add_legend(ax)
    else:
        canvas.draw_placeholder(ax, "not trained")
        ax.set(xticks=[], yticks=[])


def _draw_histograms(ax: Axes, samples: Mapping[str, Array]) -> None:
    canvas.style_axes(ax, "value", "rows")
    bins = np.histogram_bin_edges(list(samples.values()), _choose_bin_count(len(samples["real"])))
    real, generated = (np.histogram(values, bins)[0] for values in samples.values())
    ax.stairs(real, bins, fill=True, color=_COLORS["real"], alpha=0.45, label="real")
    ax.stairs(generated, bins, color=_COLORS["generated"], lw=1.4, label="generated")
    _add_legend(ax)


def _draw_frequencies(ax: Axes, samples: Mapping[str, Array], levels: Sequence[str]) -> None:
    canvas.style_axes(ax, "share of rows")
    for offset, (name, codes) in zip((-0.2, 0.2), samples.items(), strict=True):
        fractions = np.bincount(codes.astype(int), minlength=len(levels)) / len(codes)
        bar_style = {"fc": (BLUE, 0.45)} if name == "real" else {"fc": "none", "ec": VERMILION}
        ax.barh(np.arange(len(levels)) + offset, fractions, 0.36, label=name, **bar_style)
    _label_levels(ax, levels)
    _add_legend(ax)


def _draw_against_mean(
    ax: Axes, samples: Mapping[str, Array], expected: Array, levels: Sequence[str] | None
) -> None:
    canvas.style_axes(ax, "generator's mean for the row", "value" if levels is None else "")
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(expected))[:_MAX_POINTS]
    for side, marker, (name, values) in zip((-1, 1), "ox", samples.items(), strict=True):
        y = values[rows].astype(float)
        if levels is not None:
            y += side * rng.uniform(0.03, 0.33, len(rows))
        points = ax.scatter(expected[rows], y, 8, _COLORS[name], marker=marker, label=name)
        points.set(alpha=0.45, linewidth=0.7 * (marker == "x"))
    if levels is None:
        ends = [expected[rows].min(), expected[rows].max()]
        ax.plot(ends, ends, color=GRAY, lw=0.8, zorder=0)
    else:
        _label_levels(ax, levels)
    _add_legend(ax, markerscale=2)


def _label_levels(ax: Axes, levels: Sequence[str]) -> None:
    names = [wrap_text(level, 18) if len(levels) <= 6 else level for level in levels]
    canvas.set_tick_labels(ax.yaxis, names, step=-(-len(levels) // 15))
    ax.set_ylim(len(levels) - 0.5, -0.5)


def _add_legend(ax: Axes, markerscale: float = 1) -> None:
    """Extend the y-axis for a legend of two columns, so that it hides no data."""
    bottom, top = ax.get_ylim()
    rows = -(-len(ax.get_legend_handles_labels()[1]) // 2)
    ax.set_ylim(bottom, top + 0.14 * rows * (top - bottom))
    ax.legend(loc="upper center", ncols=2, markerscale=markerscale, borderaxespad=0, **LEGEND_STYLE)


def _choose_bin_count(size: int) -> int:
    return int(np.clip(np.sqrt(size), 5, 40))
