"""Graph layouts as plain data; the `matplotlib` subpackage draws them, and the charts."""

from cigan_plugin.plotting.matplotlib.graphs import layout, plot

__all__ = ["layout", "plot"]
