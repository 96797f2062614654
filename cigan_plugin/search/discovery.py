"""The result of a search."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from cigan_plugin._types import Array
from cigan_plugin.graphs.graph import ARROW, EDGE_SYMBOLS, Graph
from cigan_plugin.search.knowledge import Knowledge, NamePair
from cigan_plugin.search.reason import Finding, Reason
from cigan_plugin.search.steps import Pair, sort_pair
from cigan_plugin.table import Table


@dataclass(eq=False, repr=False)
class Discovery(Graph):
    """A graph found by `discover`, with the evidence and the settings behind it."""

    graph: InitVar[Graph]
    findings: Mapping[Pair, Finding]
    settings: dict[str, Any]
    """``test``, ``options`` (of the test), ``algorithm``, ``alpha``, ``max_depth``,
    ``max_parents``, ``n_rows`` and, from an order search, ``edge_alpha``: the significance level
    applied to each pair."""
    knowledge: Knowledge
    """The background knowledge that the search used."""
    conflicts: list[NamePair]
    """Edges left unoriented because the tests imply both directions or fit no DAG."""
    n_tests: int
    """The number of test results that the search used."""
    order: Sequence[Hashable] | None = None
    """The order search's estimate of the causal order; None after PC or FCI."""
    table: Table | None = None

    def __post_init__(self, graph: Graph) -> None:
        super().__init__(graph.names, graph.marks, graph.kind)
        self.settings = json.loads(json.dumps(self.settings, default=_serialize_option))
        known = self.knowledge
        self.tiers, self.tier_names = known.tiers or None, known.tier_names or None
        self.exogenous = known.exogenous

    @property
    def edges(self) -> pd.DataFrame:
        """One row per edge, with ``source``, ``target``, ``mark`` and the evidence.

        ``p_value`` is the edge's largest. ``strength`` runs from 0 to 1, like a partial correlation
        given the other causes. ``sign`` is 1 or -1, or 0 where the relation is not monotone or has
        no order. ``oriented_by`` says what decided the arrow, and is missing for an open edge.
        """
        findings = [self.findings[sort_pair(*pair)] for pair in self.pairs]
        return super().edges.assign(
            p_value=np.array([finding.p_value for finding in findings], dtype=float),
            strength=np.array([finding.strength for finding in findings], dtype=float),
            sign=np.array([finding.sign or 0 for finding in findings], dtype=int),
            oriented_by=pd.Series([finding.oriented_by for finding in findings], dtype=object),
        )

    @property
    def untested(self) -> pd.DataFrame:
        """The pairs, ``a`` and ``b``, that an ``obstacle`` made untestable ``given`` a set."""
        rows = [
            (self.names[i], self.names[j], self._get_names(pair.untested_given), pair.obstacle)
            for (i, j), pair in sorted(self.findings.items())
            if pair.obstacle
        ]
        return pd.DataFrame(rows, columns=["a", "b", "given", "obstacle"], dtype=object)

    def why(self, a: Hashable, b: Hashable) -> Reason:
        """Return the evidence for the presence or absence of an edge, and for its direction.

        Parameters
        ----------
        a, b : hashable
            Two different variable names.

        Returns
        -------
        Reason
        """
        i, j = self.position(a), self.position(b)
        if i == j:
            raise ValueError(f"a and b must be two different variables; got {a!r} twice.")
        finding, marks = self.findings[sort_pair(i, j)], (self.marks[i, j], self.marks[j, i])
        details: dict[str, Any] = vars(finding) | {"a": a, "b": b, "adjacent": bool(marks[0])}
        details |= {key: self._get_names(details[key]) for key in ("given", "untested_given")}
        columns = None
        if self.table is not None:
            ends = (j, i) if marks[0] == ARROW != marks[1] else (i, j)
            covariates = find_covariates(self.marks, *ends) if marks[0] else finding.given or ()
            columns = tuple(self.table.columns[index] for index in (*ends, *covariates))
        symbol = EDGE_SYMBOLS.get(marks)
        return Reason(**details, _mark=symbol, _settings=self.settings, _columns=columns)

    def _get_names(self, given: Iterable[int] | None) -> tuple[Hashable, ...] | None:
        return None if given is None else tuple(sorted((self.names[z] for z in given), key=str))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph, its evidence and its settings to a JSON file that `load` reads."""
        from cigan_plugin.search.storage import save_discovery

        save_discovery(self, path)

    def __getstate__(self) -> dict[str, Any]:
        # A pickled result may be shared with readers who must not see the data.
        return self.__dict__ | {"table": None}

    def __repr__(self) -> str:
        method = "Found by {algorithm} with {test} at alpha={alpha:g}".format_map(self.settings)
        if edge_alpha := self.settings.get("edge_alpha"):
            method += f" ({edge_alpha:.3g} per pair)"
        lines = [super().__repr__(), f"{method}, from {self.n_tests:,} tests"]
        if n_conflicts := len(self.conflicts):
            lines.append(f"Edges left open by conflicting tests: {n_conflicts}; see .conflicts")
        if n_untested := len(self.untested):
            lines.append(f"Pairs on which a test was not possible: {n_untested}; see .untested")
        return "\n".join(lines)


def find_covariates(marks: Array, source: int, target: int) -> list[int]:
    """Return the variables to condition on to measure an edge's direct effect.

    For an arrow, these are the other causes of `target`. An unoriented edge may point either
    way, so it takes the causes of both ends and their common neighbors.
    """
    causes = (marks[[source, target]] == ARROW) & (marks.T[[source, target]] != ARROW)
    is_effect = (marks[:, target] == ARROW) & (marks[target] != ARROW)
    selected = causes[1] if causes[1, source] else causes[0] | causes[1]
    selected |= (marks[source] != 0) & (marks[target] != 0) & ~is_effect
    selected[[source, target]] = False
    return np.flatnonzero(selected).tolist()


def _serialize_option(option: object) -> object:
    """Convert a test option that JSON cannot represent, such as a function."""
    if isinstance(option, np.generic):
        return option.item()
    return getattr(option, "__qualname__", str(option))
