"""Nonlinear causal discovery. Import adds "gcit", "rcit" and "rcot" to causal-learn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from causallearn.utils.cit import register_ci_test

from cigan_plugin.cache import CacheInfo, cache_info, clear_cache, set_cache_limit
from cigan_plugin.citests import GCIT, RCIT, TESTS, CIResult, CITest, Diagnosis, RCoT
from cigan_plugin.citests.causal_learn_adapter import register_default_test_guard

if TYPE_CHECKING:
    from cigan_plugin import simulate
    from cigan_plugin.graphs import Comparison, Graph, as_graph, compare
    from cigan_plugin.plotting import plot
    from cigan_plugin.search import (
        Discovery,
        Knowledge,
        check,
        discover,
        load,
        screen,
        stability,
        sweep,
    )
    from cigan_plugin.table.io import read_table

__all__ = [
    "GCIT",
    "RCIT",
    "CIResult",
    "CITest",
    "CacheInfo",
    "Comparison",
    "Diagnosis",
    "Discovery",
    "Graph",
    "Knowledge",
    "RCoT",
    "as_graph",
    "cache_info",
    "check",
    "clear_cache",
    "compare",
    "discover",
    "load",
    "plot",
    "read_table",
    "screen",
    "set_cache_limit",
    "simulate",
    "stability",
    "sweep",
]

for _name, _test in TESTS.items():
    register_ci_test(_name, _test)
register_default_test_guard(TESTS)


def __getattr__(name: str) -> Any:
    """Import the other exports on first use, so that registering the tests is fast."""
    if name == "simulate":
        return import_module(f"{__name__}.simulate")
    for package in ("graphs", "search", "table.io", "plotting") if name in __all__ else ():
        if name in (module := import_module(f"{__name__}.{package}")).__all__:
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
