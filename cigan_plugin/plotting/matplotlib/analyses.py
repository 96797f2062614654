"""Charts of the results of `stability`, `sweep`, `screen` and `check`."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

import cigan_plugin.plotting.matplotlib.canvas as canvas
from cigan_plugin._types import Array
from cigan_plugin.plotting import style
from cigan_plugin.plotting.matplotlib.canvas import LEGEND_STYLE
from cigan_plugin.plotting.style import BLUE, FONT_SIZE, GRAY, LIGHT_GRAY, VERMILION

_MAX_EDGES, _MAX_VARIABLE_ROWS, _MAX_RANKED_LABELS = 60, 40, 15
_MAX_CHECKS, _MAX_SET_SIZE, _MIN_P_VALUE = 25, 4, 1e-30
_DIRECTION_STYLES = {
    "forward": ("left → right", BLUE),
    "backward": ("left ← right", VERMILION),
    "confounded": ("↔", style.ORANGE),
    "undecided": ("undecided", GRAY),
}
_P_VALUE_LABEL = r"$-\log_{10}$ p-value"


def plot_stability(edges: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the frequency of each direction of the 60 most frequent of `Stability.edges`."""
    shown = edges.sort_values("frequency", ascending=False, kind="stable")[:_MAX_EDGES]
    ax = _create_edge_chart(ax, shown, len(edges), 3.9, "share of subsamples with the edge")
    start = np.zeros(len(shown))
    for column, (label, color) in _DIRECTION_STYLES.items():
        if (fraction := shown[column].to_numpy(float)).any():
            ax.barh(range(len(shown)), fraction, 0.7, start, color=color, label=label)
            start = start + fraction
    if len(shown):
        _add_legend(ax)
    ax.axvline(0.5, color=GRAY, lw=0.8, ls="--", zorder=0.9)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="x", color=LIGHT_GRAY)
    return ax


def plot_sweep(edges: pd.DataFrame, alphas: Sequence[float], ax: Axes | None = None) -> Axes:
    """Draw at which of `alphas` each of the 60 most persistent adjacencies is present."""
    alphas = sorted(set(alphas))
    if unknown := set(edges["alpha"]) - set(alphas):
        raise ValueError(f"alphas lacks {sorted(unknown)}, at which there are edges; add them.")
    keys = [(a, b, lag) if lag else frozenset((a, b)) for a, b, lag in _iterate_edges(edges)]
    pair = pd.Series(keys, dtype=object)
    row, distinct = pd.factorize(pair)
    present = np.zeros((len(distinct), len(alphas)), dtype=bool)
    present[row, np.searchsorted(alphas, edges["alpha"].to_numpy(float))] = True
    order = np.lexsort([present.argmax(axis=1), -present.sum(axis=1)])[:_MAX_EDGES]
    shown = edges[~pair.duplicated().to_numpy()].iloc[order]

    width = max(2.6, 0.55 * len(alphas))
    ax = _create_edge_chart(ax, shown, len(distinct), width, "significance level (number of edges)")
    rows, columns = np.nonzero(present[order])
    ax.scatter(columns, rows, 42, BLUE, linewidths=0)
    ticks = [f"{alpha:.3g}\n({n})" for alpha, n in zip(alphas, present.sum(axis=0), strict=True)]
    canvas.set_tick_labels(ax.xaxis, ticks)
    ax.set_xlim(-0.5, len(alphas) - 0.5)
    ax.grid(color=LIGHT_GRAY)
    return ax


def plot_screen(table: pd.DataFrame, fdr: float = 0.1, ax: Axes | None = None) -> Axes:
    """Draw each variable's p-value, smallest first, and mark those with a q-value up to `fdr`.

    Up to 40 variables each get a labeled row. More are drawn by rank, with the first 15 named.
    """
    if not 0 < fdr <= 1:
        raise ValueError(f"fdr must be above 0 and at most 1; got {fdr!r}.")
    tested = table.dropna(subset="p_value").sort_values("p_value", kind="stable")
    names = [str(name) for name in tested["variable"]]
    p = tested["p_value"].to_numpy(float)
    neg_log_p, floor = _transform_pvalues(p)
    is_discovery = tested["q_value"].to_numpy(float) <= fdr
    rank = np.arange(len(p))
    if has_rows := len(p) <= _MAX_VARIABLE_ROWS:
        ax = _create_pvalue_chart(ax, names, neg_log_p)
        x, y, clipped_marker, size = neg_log_p, rank, ">", 32
    else:
        (ax,) = canvas.prepare_axes(ax, (6.4, 4.2))
        canvas.style_axes(ax, "rank", _P_VALUE_LABEL)
        ax.set(xscale="log", xlim=(0.85, 1.15 * len(p)), ylim=(0, 1.06 * neg_log_p.max(initial=2)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        x, y, clipped_marker, size = rank + 1, neg_log_p, "^", 16
        top_labels = [f"{i}. {name}" for i, name in enumerate(names[:_MAX_RANKED_LABELS], 1)]
        text_style = canvas.get_text_style(top_labels, FONT_SIZE - 1)
        for i, top_label in enumerate(top_labels):
            color = VERMILION if is_discovery[i] else GRAY
            height = 1 - (i + 1) / _MAX_RANKED_LABELS
            ax.text(1.03, height, top_label, color=color, transform=ax.transAxes, **text_style)

    for mask, color, fill, marker, label in (
        (is_discovery & (p >= floor), VERMILION, VERMILION, "o", f"q ≤ {fdr:g}"),
        (~is_discovery, GRAY, "white", "o", f"q > {fdr:g}"),
        (is_discovery & (p < floor), VERMILION, VERMILION, clipped_marker, f"p < {floor:.0e}"),
    ):
        if mask.any():
            points = ax.scatter(x[mask], y[mask], size, fill, marker=marker, ec=color)
            points.set(label=label, clip_on=False)
    if len(p):
        # The smallest p-values come first, which leaves this corner empty.
        ax.legend(loc="lower right" if has_rows else "upper right", **LEGEND_STYLE)
    else:
        canvas.draw_placeholder(ax, "no variable was tested")
    untested = f"\n{len(table) - len(p)} more not tested" if len(p) < len(table) else ""
    count = f"{is_discovery.sum()} of {len(p)} variables found at FDR {fdr:g}"
    canvas.set_title(ax, count + untested)
    return ax


def plot_check(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the 25 smallest p-values of the implied independences in the result of `check`."""
    tested = table.dropna(subset="p_value")
    # Missing edges come first, so that the contradictions that they imply do not displace them.
    shown = tested.sort_values(["missing_edge", "p_value"], ascending=[False, True])[:_MAX_CHECKS]
    names = list(map(_format_independence, shown["a"], shown["b"], shown["given"]))
    neg_log_p, floor = _transform_pvalues(p := shown["p_value"].to_numpy(float))
    ax = _create_pvalue_chart(ax, names, neg_log_p)
    missing, contradicted = (shown[c].to_numpy(bool) for c in ("missing_edge", "contradicted"))
    for mask, color, fill, label in (
        (missing, VERMILION, VERMILION, "edge probably missing"),
        (contradicted & ~missing, VERMILION, "white", "follows from those"),
        (~contradicted, GRAY, "white", "consistent"),
    ):
        if mask.any():
            points = ax.scatter(neg_log_p[mask], np.flatnonzero(mask), 32, fill, ec=color)
            points.set(label=label, clip_on=False)
    if (p < floor).any():
        ax.set_xlabel(f"{_P_VALUE_LABEL}, up to {-np.log10(floor):.0f}")
    untested = f", {len(table) - len(tested)} not testable" * (len(tested) < len(table))
    count = f"{tested['contradicted'].sum()} of {len(tested)} independences contradicted"
    canvas.set_title(ax, count + untested)
    if len(shown):
        _add_legend(ax)
    else:
        canvas.draw_placeholder(ax, "nothing to test")
    return ax


def _format_independence(a: Hashable, b: Hashable, given: Sequence[Hashable]) -> str:
    listed = f"{len(given)} others" if len(given) > _MAX_SET_SIZE else ", ".join(map(str, given))
    return f"{a} ⊥ {b}" + f" | {listed}" * bool(given)


def _transform_pvalues(p: Array) -> tuple[Array, float]:
    """Return -log10 of the p-values, and the floor at which they are clipped."""
    # The logarithm of 0 is undefined, and a p-value of 1e-300 would compress all the others.
    floor = max(10 ** np.floor(np.log10(p[p > 0].min(initial=0.01)) - 0.5), _MIN_P_VALUE)
    return -np.log10(np.maximum(p, floor)), floor


def _create_pvalue_chart(ax: Axes | None, names: Sequence[str], neg_log_p: Array) -> Axes:
    ax = _create_row_chart(ax, names, 4.2, _P_VALUE_LABEL, extra_height=0.6)
    ax.hlines(range(len(names)), 0, neg_log_p, color=LIGHT_GRAY, lw=2, zorder=1)
    ax.set_xlim(0, 1.06 * neg_log_p.max(initial=2))
    ax.tick_params(axis="y", pad=6)
    return ax


def _add_legend(ax: Axes) -> None:
    """Put a legend of one row between the chart and its title."""
    spacing = LEGEND_STYLE | {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 1}
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderpad=0, **spacing)
    if title := ax.get_title():
        canvas.set_title(ax, title + "\n")


def _iterate_edges(edges: pd.DataFrame) -> Iterator[tuple[Hashable, Hashable, int]]:
    return zip(edges["source"], edges["target"], edges.get("lag", [0] * len(edges)), strict=True)


def _create_edge_chart(
    ax: Axes | None, shown: pd.DataFrame, total: int, width: float, xlabel: str
) -> Axes:
    names = [f"{a} — {b}" + f" (lag {lag})" * bool(lag) for a, b, lag in _iterate_edges(shown)]
    ax = _create_row_chart(ax, names, width, xlabel, extra_height=0.25)
    if len(shown) < total:
        canvas.set_title(ax, f"first {len(shown)} of {total} edges")
    elif not total:
        canvas.draw_placeholder(ax, "no edges")
    return ax


def _create_row_chart(
    ax: Axes | None, names: Sequence[str], width: float, xlabel: str, extra_height: float
) -> Axes:
    """Return a chart, ``width`` inches wide, with a row for each name, the first on top."""
    width += canvas.measure_text(names)[:, 0].max(initial=0) / style.POINTS_PER_INCH
    (ax,) = canvas.prepare_axes(ax, (width, 0.9 + extra_height + 0.18 * max(len(names), 4)))
    canvas.style_axes(ax, xlabel)
    row_height = canvas.get_size_in_points(ax)[1] / max(len(names), 1)
    canvas.set_tick_labels(ax.yaxis, names, size=min(FONT_SIZE, 0.85 * row_height))
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return ax
