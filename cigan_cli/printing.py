"""Printing of results to standard output."""

import pandas as pd

from cigan_cli.messages import escape_controls
from cigan_plugin.search import Discovery
from cigan_plugin.search.analyses.repeats import Stability
from cigan_plugin.search.reason import format_given

_MAX_LISTED_PAIRS = 10


def print_graph(graph: Discovery) -> None:
    edges = graph.triples()
    n_edges = _format_count(len(edges), "edge")
    print(f"{_format_settings(graph)}, {len(graph.variables)} variables, {n_edges}")
    for (source, target, mark), conflict in zip(edges, get_conflict_flags(graph), strict=True):
        note = "  (the tests conflict on its direction)" if conflict else ""
        print(escape_controls(f"  {source} {mark} {target}{note}"))
    if len(untested := graph.untested):
        print(f"Some tests were not possible, for {_format_count(len(untested), 'pair')}:")
        for a, b in untested[["a", "b"]].to_numpy()[:_MAX_LISTED_PAIRS]:
            print(escape_controls(f"  {graph.why(a, b)}"))
        if len(untested) > _MAX_LISTED_PAIRS:
            print(f"  and {len(untested) - _MAX_LISTED_PAIRS:,} more, which 'cigan why' explains.")


def get_conflict_flags(graph: Discovery) -> list[bool]:
    """Return, for each edge, whether the tests conflict on its direction."""
    conflicts = set(map(frozenset, graph.conflicts))
    return [frozenset(edge[:2]) in conflicts for edge in graph.triples()]


def print_stability(result: Stability, threshold: float) -> None:
    n_subsamples = _format_count(len(result.graphs), "subsample")
    print(f"{_format_settings(result.graphs[0])} in each of {n_subsamples}")
    if len(edges := result.edges):
        names = {end: edges[end].map(escape_controls) for end in ("source", "target")}
        print(edges.assign(**names).to_string(index=False, float_format="{:.2f}".format))
    consensus = result.consensus(threshold).triples()
    print(f"Consensus at {threshold:g}: {_format_count(len(consensus), 'edge')}")
    for source, target, mark in consensus:
        print(escape_controls(f"  {source} {mark} {target}"))


def print_check(result: pd.DataFrame) -> None:
    untested = result["p_value"].isna()
    print(
        f"The graph implies {_format_count(len(result), 'independence')}: "
        f"{result['contradicted'].sum():,} contradicted, {untested.sum():,} not testable"
    )
    for row in result[result["contradicted"] | untested].to_dict("records"):
        outcome = "not testable" if pd.isna(row["p_value"]) else f"q = {row['q_value']:.2g}"
        note = "  (an edge is probably missing)" if row["missing_edge"] else ""
        given = format_given(row["given"])
        print(escape_controls(f"  {row['a']} and {row['b']} given {given}: {outcome}{note}"))


def _format_settings(graph: Discovery) -> str:
    return "{algorithm} with {test} at alpha={alpha:g}, {n_rows} rows".format_map(graph.settings)


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
