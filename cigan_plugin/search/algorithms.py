"""The search algorithms by name."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from cigan_plugin.search.constraint.fci import run_fci
from cigan_plugin.search.constraint.pc import run_pc
from cigan_plugin.search.orientation import Orientation
from cigan_plugin.search.problem import Problem
from cigan_plugin.search.steps import Steps


class Algorithm(NamedTuple):
    search: Callable[[Problem], Steps[Orientation]]
    hidden_causes: bool


def _run_order_search(problem: Problem) -> Steps[Orientation]:
    # Numba is slow to import, and PC and FCI do not need it.
    from cigan_plugin.search.order.search import run_order_search

    return run_order_search(problem)


def _run_order_fci(problem: Problem) -> Steps[Orientation]:
    from cigan_plugin.search.order.hidden import run_order_fci

    return run_order_fci(problem)


ALGORITHMS: Mapping[str, Algorithm] = {
    "order": Algorithm(_run_order_search, hidden_causes=False),
    "order-fci": Algorithm(_run_order_fci, hidden_causes=True),
    "pc": Algorithm(run_pc, hidden_causes=False),
    "fci": Algorithm(run_fci, hidden_causes=True),
}
