"""Time and peak memory on large tables, and how each feature's time grows with its input.

python -m benchmarks.scale [--quick] [--device cuda]
"""

import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import cigan_plugin as cigan
from benchmarks.common import create_argument_parser, measure_seconds, report_table

SEED = 2027
SEARCHES = [
    ("rcit", 12, 1000),
    ("gcit", 12, 1000),
    ("rcit", 500, 5000),
    ("rcit", 10, 1_000_000),
    ("gcit", 50, 2000),
]


def measure_search(test, n_variables, n, options):
    table, truth = cigan.simulate.nonlinear_graph(n_variables, n, degree=2, seed=SEED)
    start = time.perf_counter()
    graph = cigan.discover(table, test, progress=False, **options)
    elapsed = time.perf_counter() - start
    wrong_edge_count = int(cigan.compare({test: graph}, truth=truth).scores.skeleton_shd.iloc[0])
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{test}, {n_variables} x {n}", elapsed, graph.n_tests, wrong_edge_count, peak_gib


def build_workloads(n_variables, n):
    """Return a function to time for each feature, on a table of this size."""
    table, truth = cigan.simulate.nonlinear_graph(n_variables, n, degree=2, seed=SEED)
    rng = np.random.default_rng(SEED)
    discover = partial(cigan.discover, progress=False)
    graph = discover(table)
    site = rng.integers(200, size=n)
    with_sites = table.assign(site=pd.Categorical(site), X1=table.X1 + rng.normal(size=200)[site])
    series = pd.DataFrame(lfilter([1], [1, -0.7], table.iloc[:, :5], axis=0))
    first, *_, last = graph.order
    return {
        "discover": partial(discover, table),
        "order-fci": partial(discover, table, algorithm="order-fci"),
        "pc": partial(discover, table, algorithm="pc"),
        "one common factor": partial(discover, table + rng.normal(size=(n, 1))),
        "5 % missing": partial(
            discover, table.mask(rng.random(table.shape) < 0.05), missing="drop"
        ),
        "200 levels": partial(discover, with_sites),
        "5 series, 2 lags": partial(discover, series, lags=2),
        "check": partial(cigan.check, table, truth, progress=False),
        "screen": partial(cigan.screen, table, "X1", "rcit", progress=False),
        "stability, 2 halves": partial(cigan.stability, table, n_subsamples=2, progress=False),
        "adjustment set": partial(graph.adjustment_set, first, last),
        "plot": lambda: (graph.plot().figure.canvas.draw(), plt.close()),
    }


def main():
    argument_parser = create_argument_parser(__doc__)
    argument_parser.add_argument("--device", default="cpu", help="for GCIT's searches")
    options = argument_parser.parse_args()
    rows = []
    for case in SEARCHES[: 2 if options.quick else None]:
        # A new process each, so that the peak is this search's own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            settings = {"device": options.device} if case[0] == "gcit" else {}
            rows.append(pool.submit(measure_search, *case, settings).result())
    columns = ["order search", "seconds", "tests", "wrong edges", "peak GiB"]
    report_table("Large tables", pd.DataFrame(rows, columns=columns).set_index("order search"))

    warnings.simplefilter("ignore")
    sizes = [(10, 2000), (10, 20_000), (100, 2000)][: 1 if options.quick else None]
    times = {
        "{} x {}".format(*size): {
            name: measure_seconds(function) for name, function in build_workloads(*size).items()
        }
        for size in sizes
    }
    report_table("Seconds by size", pd.DataFrame(times).rename_axis("feature"))


if __name__ == "__main__":
    main()
