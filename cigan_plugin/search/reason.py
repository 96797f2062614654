"""The evidence for the presence or absence of an edge."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from cigan_plugin._options import format_option
from cigan_plugin.table import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Status = Literal["dependent", "separated", "required", "forbidden", "constant", "untested"]
OrientationSource = Literal["knowledge", "time", "context", "independence", "noise"]

_STATUS_TEXT = {
    "dependent": "an edge, as no set separates them",
    "separated": "no edge, as they test as independent",
    "required": "an edge, as the knowledge requires it",
    "forbidden": "no edge, as the knowledge forbids it",
    "constant": "no edge, as a constant column depends on nothing",
    "untested": "no edge is drawn, as they cannot be tested",
}
_ORIENTATION_TEXT = {
    "knowledge": "the knowledge",
    "time": "the order in time",
    "context": "what changes with the context",
    "independence": "the independences around it",
    "noise": "a model of the noise that fits this way and not the other",
}
_OBSTACLE_TEXT = {
    "constant": "one of them does not vary on the complete rows",
    "few rows": "too few rows are complete to show a dependence",
    "determined": "that set determines one of them",
    "wide set": "that set is too wide for the rows",
}


@dataclass(frozen=True)
class Finding:
    """A search's result for one pair, with sets as column indices. See `Reason`."""

    status: Status
    p_value: float | None = None
    given: tuple[Any, ...] | None = None
    n: int | None = None
    strength: float | None = None
    sign: int | None = None
    oriented_by: OrientationSource | None = None
    obstacle: str | None = None
    untested_given: tuple[Any, ...] | None = None
    by_score: bool | None = None
    direction_margin: float | None = None
    edge_margin: float | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class Reason(Finding):
    """The evidence on one pair of variables, as returned by `Discovery.why`.

    Attributes
    ----------
    a : hashable
    b : hashable
        The two variables.
    adjacent : bool
        Whether the graph has an edge between them.
    status : {"dependent", "separated", "required", "forbidden", "constant", "untested"}
        What decided: the tests, the knowledge, a column that does not vary, or nothing.
    p_value : float or None
        The pair's largest p-value; None if it was never tested.
    given : tuple of names or None
        That test's conditioning set. For a separated pair, the separating set.
    n : int or None
        The number of rows in that test.
    strength, sign, oriented_by
        As in `Discovery.edges`; None without an edge.
    obstacle : {"constant", "few rows", "determined", "wide set"} or None
        Why the pair was untestable given the set `untested_given`.
    untested_given : tuple of names or None
    by_score : True or None
        True if `p_value` is the order search's own likelihood ratio, as no test was needed.
    direction_margin, edge_margin : float or None
        The loss of penalized log-likelihood, in nats, from reversing and from removing the edge;
        None if the search did not measure it.
    """

    a: Hashable
    b: Hashable
    adjacent: bool
    _mark: str | None = field(compare=False)
    _settings: dict[str, Any] = field(compare=False)
    _columns: tuple[Column, ...] | None = field(compare=False)
    """The cause, the effect and the covariates that `plot` fits."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the relation in the columns' units, adjusted for the other causes."""
        from cigan_plugin.plotting.matplotlib.relation import plot_relation

        if self._columns is None:
            raise ValueError(
                "This result holds no rows, as it was saved or pickled. To plot a relation, run "
                "discover on the table again."
            )
        cause, effect, *covariates = self._columns
        alpha = self._settings.get("edge_alpha", self._settings["alpha"])
        return plot_relation(cause, effect, covariates, ax, alpha)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_columns": None}  # As in Discovery: pickle no rows.

    def __repr__(self) -> str:
        sentences = [f"{self.a} and {self.b}: {self._describe_status()}."]
        if self.given is not None:
            label = "The score's p-value" if self.by_score else "Largest p-value"
            given = format_given(self.given)
            sentences.append(f"{label}: {self.p_value:.3g}, given {given} ({self.n} rows).")
        if self.oriented_by:
            source = _ORIENTATION_TEXT[self.oriented_by]
            sentences.append(f"{self.a} {self._mark} {self.b} follows from {source}.")
        elif self._mark in ("---", "o-o"):
            sentences.append("Nothing decides its direction.")
        if self.obstacle and self.untested_given is not None:
            given = format_given(self.untested_given)
            sentences.append(f"Not testable given {given}: {_OBSTACLE_TEXT[self.obstacle]}.")
        return " ".join(sentences)

    def _describe_status(self) -> str:
        depth, edge_alpha = self._settings["max_depth"], self._settings.get("edge_alpha")
        depth_option = format_option("max_depth", depth)
        if self.status == "dependent":
            if self._settings["algorithm"] == "order":
                limit = "" if depth is None else f" ({depth_option} limits its tests)"
                return f"an edge, as the other causes do not explain their dependence{limit}"
            if depth is not None:
                return f"an edge, as no set within {depth_option} separates them"
        if self.status == "separated":
            if self.obstacle == "determined" and self.untested_given == self.given:
                return "no edge, as other columns give the simpler explanation"
            if self.p_value is not None and self.p_value <= self._settings["alpha"]:
                note = f" (significance level {edge_alpha:.3g} per pair)" if edge_alpha else ""
                return f"no edge, as the dependence left is too weak for an edge{note}"
        return _STATUS_TEXT[self.status]


def format_given(names: tuple[Hashable, ...]) -> str:
    return ", ".join(map(str, names)) or "nothing"
