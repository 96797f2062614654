"""The public result of one query."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class CIResult:
    """The result of testing whether `x` and `y` are independent given the columns `given`.

    Attributes
    ----------
    statistic, pvalue : float
        Large statistics and small p-values are evidence against independence.
    n : int
        The rows used.
    reliable : bool
        False if the query could not be tested directly: `given` determines `x` or `y`, or too few
        rows are complete. The p-value is then that of a fallback query, or 1 if there is none.
    generated : name or None
        The column that GCIT's generator drew.
    strength : float
        From 0 to 1, like a partial correlation. NaN in the published variants.
    """

    x: Hashable
    y: Hashable
    given: tuple[Hashable, ...]
    statistic: float
    pvalue: float
    n: int
    reliable: bool
    generated: Hashable | None
    strength: float
    _draw_null: Callable[[], Array] = field(repr=False)

    @cached_property
    def null_distribution(self) -> Array:
        """Draws of the statistic under independence, made on first use; none if not reliable."""
        return self._draw_null()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_draw_null": self.null_distribution.copy}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the null distribution with the observed statistic."""
        from cigan_plugin.plotting.matplotlib.citests import plot_null

        title = f"{self.x} and {self.y}{format_given(self.given)}"
        return plot_null(self.null_distribution, self.statistic, self.pvalue, title, ax)


def format_given(given: tuple[Hashable, ...]) -> str:
    if len(given) > 5:
        return f" given {len(given)} columns"
    return f" given {', '.join(map(str, given))}" if given else ""
