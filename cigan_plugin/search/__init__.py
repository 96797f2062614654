"""Causal search, with background knowledge, evidence and analyses of the result."""

from cigan_plugin.search.analyses.multiple_testing import Check, Screen, check, screen
from cigan_plugin.search.analyses.repeats import Stability, Sweep, stability, sweep
from cigan_plugin.search.discovery import Discovery
from cigan_plugin.search.knowledge import Knowledge
from cigan_plugin.search.reason import Reason
from cigan_plugin.search.run import discover
from cigan_plugin.search.storage import load

__all__ = [
    "Check",
    "Discovery",
    "Knowledge",
    "Reason",
    "Screen",
    "Stability",
    "Sweep",
    "check",
    "discover",
    "load",
    "screen",
    "stability",
    "sweep",
]
