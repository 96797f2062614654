"""Export of a graph as DOT, as DAGitty's text and as an image for Jupyter."""

import re
from collections.abc import Callable, Hashable, Iterable
from io import BytesIO
from typing import Any

Triples = Iterable[tuple[Hashable, Hashable, str]]

_DOT_STYLES = {
    "-->": "",
    "---": " [dir=none]",
    "<->": " [dir=both]",
    "o->": " [dir=both, arrowtail=odot]",
    "o-o": " [dir=both, arrowtail=odot, arrowhead=odot]",
    "--o": " [arrowhead=odot]",
}
_DAGITTY_EDGES = {"-->": "->", "---": "--", "<->": "<->", "o->": "@->", "o-o": "@-@", "--o": "--@"}
_DAGITTY_KINDS = {"skeleton": "graph", "dag": "dag", "cpdag": "pdag", "pag": "pag"}

_SCREEN_DPI = 96


def format_dot(names: Iterable[Hashable], triples: Triples) -> str:
    def escape(text: str) -> str:
        # Graphviz reads backslash sequences and HTML entities in what it shows.
        text = re.sub(r"&(?=#?\w+;)", "&amp;", re.sub(r'["\\]', r"\\\g<0>", text))
        return re.sub(r"\r\n?|\n", r"\\n", text)

    ids = _quote_names(names, escape)
    edges = (f"{ids[a]} -> {ids[b]}{_DOT_STYLES[mark]}" for a, b, mark in triples)
    return "digraph {\n" + "".join(f"  {line};\n" for line in (*ids.values(), *edges)) + "}\n"


def format_dagitty(names: Iterable[Hashable], triples: Triples, kind: str) -> str:
    def escape(text: str) -> str:
        # DAGitty has no way to write a control character, or a backslash before the last quote.
        text = re.sub(r"[\x00-\x1f\x7f]", " ", text).replace('"', r"\"")
        return text + " " * text.endswith("\\")

    ids = _quote_names(names, escape)
    edges = (f"{ids[a]} {_DAGITTY_EDGES[mark]} {ids[b]}" for a, b, mark in triples)
    lines = "".join(f"  {line}\n" for line in (*ids.values(), *edges))
    return f"{_DAGITTY_KINDS[kind]} {{\n{lines}}}\n"


def _quote_names(names: Iterable[Hashable], escape: Callable[[str], str]) -> dict[Hashable, str]:
    name_by_id: dict[str, Hashable] = {}
    for name in names:
        if (other := name_by_id.setdefault(f'"{escape(str(name))}"', name)) is not name:
            raise ValueError(f"{other!r} and {name!r} are the same as text. Rename one of them.")
    return {name: text for text, name in name_by_id.items()}


def render_png(ax: Any) -> tuple[bytes, dict[str, int]]:
    """Close the figure of `ax`, and return it as a high-resolution PNG with its display width."""
    import matplotlib.pyplot as plt

    # plt.ioff is no alternative: leaving it after Jupyter's backend loads hides all later figures.
    plt.close(ax.figure)
    ax.figure.savefig(png := BytesIO(), format="png", dpi=2 * _SCREEN_DPI)
    return png.getvalue(), {"width": round(ax.figure.get_figwidth() * _SCREEN_DPI)}
