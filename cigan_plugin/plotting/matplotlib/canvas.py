"""Matplotlib figures, axes styles, and text that is never parsed as mathematics."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.textpath import text_to_path

from cigan_plugin._types import Array
from cigan_plugin.plotting.style import DARK_GRAY, FONT_SIZE, GRAY, POINTS_PER_INCH

LEGEND_STYLE: dict[str, Any] = {"frameon": False, "fontsize": FONT_SIZE}


def prepare_axes(
    ax: Axes | Sequence[Axes] | None, inches: Iterable[float], count: int = 1, columns: int = 1
) -> list[Axes]:
    """Return the `count` axes in `ax` or, if that is None, new ones of size `inches` each."""
    if ax is not None:
        axes = list(np.asarray(ax, dtype=object).flat)
        if not all(isinstance(item, Axes) for item in axes):
            raise TypeError(f"ax must be matplotlib axes, as from plt.subplots; got {ax!r}.")
        if len(axes) != count:
            raise ValueError(f"ax must contain {count} axes; got {len(axes)}.")
        return axes
    (width, height), rows = inches, -(-count // columns)
    figure = plt.figure(figsize=(width * columns, height * rows), layout="compressed")
    # Centered axes of fixed aspect hide their titles from the layout engine, which then clips them.
    return [figure.add_subplot(rows, columns, i + 1, anchor="N") for i in range(count)]


def style_axes(ax: Axes, xlabel: str = "", ylabel: str = "") -> None:
    """Label the axes of a chart and lighten its frame."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GRAY)
    ax.tick_params(which="both", color=GRAY, labelsize=FONT_SIZE)
    ax.set_axisbelow(True)
    ax.set_xlabel(xlabel, fontsize=FONT_SIZE)
    ax.set_ylabel(ylabel, fontsize=FONT_SIZE)


def draw_placeholder(ax: Axes, message: str) -> None:
    """Write `message` in the center of an empty chart."""
    text = ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", va="center")
    text.set(fontsize=FONT_SIZE, color=DARK_GRAY, backgroundcolor=ax.get_facecolor())


def get_size_in_points(ax: Axes) -> Array:
    return np.multiply(ax.bbox.size, POINTS_PER_INCH / ax.figure.dpi)


def get_text_style(texts: Iterable[str], size: float = FONT_SIZE) -> dict[str, Any]:
    """Return the text properties that render `texts` verbatim, with fallback fonts as needed."""
    default_font = get_font(findfont(FontProperties()))
    missing = {c for text in texts for c in text if not default_font.get_char_index(ord(c))}
    fallbacks = {_find_font_family(c) for c in missing if c.isprintable()}
    families = [*plt.rcParams["font.family"], *sorted(filter(None, fallbacks))]
    return {"family": families, "size": size, "parse_math": False, "usetex": False}


def measure_text(texts: Sequence[str]) -> Array:
    """Return the width and height in points of each of n texts, shape (n, 2)."""
    font = FontProperties(family=get_text_style(texts)["family"], size=FONT_SIZE)
    sizes = np.zeros((len(texts), 2))
    for size, text in zip(sizes, texts, strict=True):
        lines = text.split("\n")
        widths = [text_to_path.get_text_width_height_descent(s, font, False)[0] for s in lines]
        size[:] = max(widths), 1.25 * FONT_SIZE * len(lines)
    return sizes


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(title, **get_text_style([title], FONT_SIZE + 1))


def set_tick_labels(axis: Axis, labels: Sequence[Hashable], step: int = 1, **style: Any) -> None:
    """Write ``labels[i]`` at coordinate i, for every `step`-th i."""
    texts = [str(label) for label in labels[::step]]
    axis.set_ticks(range(0, len(labels), step), texts, **get_text_style(texts) | style)


@cache
def _find_font_family(character: str) -> str | None:
    for font in sorted(fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name)):
        # A last-resort font claims every character and draws a placeholder.
        is_fallback = font.name.replace(" ", "").lstrip(".").startswith("LastResort")
        is_regular = font.style == "normal" and font.weight in (300, 400, 500)
        if is_regular and not is_fallback and get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None
