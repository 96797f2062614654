"""What a search over orders needs of a score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from cigan_plugin.scores.settings import SearchSettings

TOLERANCE = 0.02
"""Equivalent graphs score alike only up to rounding, so a smaller difference decides nothing."""


def iter_members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def to_mask(members: Iterable[int]) -> int:
    return sum([1 << x for x in members])


class Score(ABC):
    """A decomposable score, computed once for each family: a child with a set of parents.

    Attributes
    ----------
    n_evaluations : int
        The families scored so far. A budget for it gives the same result on any machine.
    """

    def __init__(self, n_variables: int, n_rows: int, settings: SearchSettings) -> None:
        self.n_rows, self.settings, self.n_evaluations = n_rows, settings, 0
        self._scores: list[dict[int, float]] = [{} for _ in range(n_variables)]

    def __call__(self, child: int, parents: int) -> float:
        score = self._scores[child].get(parents)
        if score is None:
            self.n_evaluations += 1
            score = self._scores[child][parents] = self._compute(child, parents)
        return score

    @abstractmethod
    def _compute(self, child: int, parents: int) -> float: ...

    @abstractmethod
    def get_candidate_mask(self, child: int, parents: int) -> int:
        """Return the variables that might improve the family by joining it."""

    @abstractmethod
    def select_parents(self, child: int, start: int, allowed: int, required: int) -> int:
        """Return a locally best subset of `allowed` plus `required`, searching from `start`."""
