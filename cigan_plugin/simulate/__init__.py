"""Simulators with a known ground truth.

`triple` draws X, Y and Z from one of `FAMILIES`, with X and Y independent given Z or not.
`nonlinear_graph` draws a table from a random causal graph. `paper_setting` and `mutations`
follow the experiments of the GCIT paper. `time_series` and `experiments` draw tables for ``lags``
and ``context``.
"""

from cigan_plugin.simulate import mechanisms  # noqa: F401 (it adds to FAMILIES)
from cigan_plugin.simulate.families import FAMILIES, Family, triple
from cigan_plugin.simulate.rows import experiments, time_series
from cigan_plugin.simulate.studies import mutations, nonlinear_graph, paper_setting

__all__ = [
    "FAMILIES",
    "Family",
    "experiments",
    "mutations",
    "nonlinear_graph",
    "paper_setting",
    "time_series",
    "triple",
]
