"""The graph type, conversions to it, and comparisons between graphs."""

from cigan_plugin.graphs.comparison import Comparison, compare
from cigan_plugin.graphs.convert import as_graph
from cigan_plugin.graphs.graph import Graph

__all__ = ["Comparison", "Graph", "as_graph", "compare"]
