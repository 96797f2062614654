"""Conditional independence tests."""

from cigan_plugin.citests.base import CITest
from cigan_plugin.citests.diagnosis import Diagnosis
from cigan_plugin.citests.fallback_queries import run_queries
from cigan_plugin.citests.gcit import GCIT
from cigan_plugin.citests.procedure import IndependenceTest
from cigan_plugin.citests.query import QueryResult, UntestableReason
from cigan_plugin.citests.rcit import RCIT, RCoT
from cigan_plugin.citests.result import CIResult

TESTS: dict[str, type[CITest]] = {test.method: test for test in (GCIT, RCIT, RCoT)}

__all__ = [
    "GCIT",
    "RCIT",
    "TESTS",
    "CIResult",
    "CITest",
    "Diagnosis",
    "IndependenceTest",
    "QueryResult",
    "RCoT",
    "UntestableReason",
    "run_queries",
]
