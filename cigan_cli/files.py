"""Output files of the commands, and graph files as input."""

import csv
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import pandas as pd

from cigan_cli.messages import print_message
from cigan_plugin._files import replace_atomically
from cigan_plugin.graphs import Graph
from cigan_plugin.graphs.convert import from_edges
from cigan_plugin.search import Discovery, load
from cigan_plugin.table.series import format_lagged_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXPORT_SUFFIXES = [".adj.csv", ".dot", ".gv", ".dagitty"]

# A spreadsheet with a different separator could also start a cell inside a name.
_FORMULA_START = re.compile(r'(^|[,;\t\r\n])(?=[\s"]*[-=+@])')


def check_output(
    flag: str, path: Path, suffixes: Sequence[str], input_paths: Iterable[Path], *, force: bool
) -> None:
    """Validate an output path before the search starts."""
    argument = f"{flag} {str(path)!r}"
    if not has_suffix(path, *suffixes):
        raise ValueError(f"{argument} must end in {' or '.join(suffixes)}.")
    if any(_is_same_file(path, other) for other in input_paths):
        raise ValueError(f"{argument} is a file that this command reads. Choose another path.")
    if path.exists():
        if path.is_dir() or not os.access(path, os.W_OK):
            raise ValueError(f"{argument} is a directory or is read-only. Choose another path.")
        if not force:
            raise ValueError(f"{argument} exists. Choose another path, or pass --force.")
    try:
        TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ValueError(f"{argument}: cannot write to its directory ({error.strerror}).") from None


def has_suffix(path: Path, *suffixes: str) -> bool:
    return path.name.lower().endswith(suffixes)


def _is_same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def save_plot(draw: Callable[[], "Axes"], path: Path | None) -> None:
    """Draw a plot and save it, unless `path` is None."""
    if path is None:
        return
    import matplotlib

    matplotlib.use("Agg")
    with _write_output(path) as temporary_path:
        draw().figure.figure.savefig(temporary_path, dpi=200)


def save_table(
    table: pd.DataFrame, path: Path, text_columns: Sequence[str] = ("source", "target")
) -> None:
    """Write a CSV, escaping spreadsheet formulas in the header and in `text_columns`."""
    escaped = {column: table[column].map(_escape_formula) for column in text_columns}
    table = table.assign(**escaped).rename(columns=_escape_formula)
    with _write_output(path) as temporary_path:
        table.to_csv(temporary_path, index=False, quoting=csv.QUOTE_NONNUMERIC)


def export_graph(graph: Graph, path: Path) -> None:
    """Write `graph` in the format of the suffix of `path`, one of `EXPORT_SUFFIXES`."""
    with _write_output(path) as temporary_path:
        if has_suffix(path, ".adj.csv"):
            matrix = graph.adjacency().rename(index=_escape_formula, columns=_escape_formula)
            matrix.to_csv(temporary_path, quoting=csv.QUOTE_NONNUMERIC)
        else:
            text = graph.to_dagitty() if has_suffix(path, ".dagitty") else graph.to_dot()
            temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def _write_output(path: Path) -> Iterator[Path]:
    with replace_atomically(path) as temporary_path:
        yield temporary_path
    print_message("saved", str(path))


def _escape_formula(name: object) -> str:
    return _FORMULA_START.sub(r"\1'", str(name))


def load_result(path: Path) -> Discovery:
    if has_suffix(path, ".csv", *EXPORT_SUFFIXES):
        raise ValueError(
            f"{str(path)!r} is not a saved result. Write one with cigan discover --out FILE.json."
        )
    return load(path)


def load_graph(path: Path, names: Sequence[Hashable], *, include_isolated: bool = True) -> Graph:
    """Read a saved result or a CSV of edges. `include_isolated` adds the `names` without edges."""
    if not has_suffix(path, ".csv"):
        return load_result(path)
    name_by_text = {to_text(name): name for to_text in (_escape_formula, str) for name in names}
    try:
        edges = pd.read_csv(
            path, dtype=str, na_filter=False, skipinitialspace=True, index_col=False
        )
        for end in {"source", "target"} & set(edges):
            edges[end] = edges[end].astype(object).map(lambda name: name_by_text.get(name, name))
        if {"source", "lag"} <= set(edges):
            lags = edges["lag"].replace("", "0").astype(int)
            sources = map(format_lagged_name, edges["source"], lags)
            edges["source"] = pd.Series(sources, dtype=object)
        return from_edges(edges, names if include_isolated else None)
    except ValueError as error:
        raise ValueError(f"Cannot use the graph in {str(path)!r}. {error}") from None
