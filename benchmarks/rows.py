"""Rows that are not independent: error rates, time series beside PCMCI+, and experiments.

python -m benchmarks.rows [--quick] [--data DIRECTORY] [--only PART ...]

DIRECTORY holds sachs_conditions/data.csv and truth.csv: the nine conditions of Sachs et al. (2005).
"""

from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter
from uuid import uuid4

import numpy as np
import pandas as pd

import cigan_plugin as cigan
from benchmarks.common import create_argument_parser, measure_seconds, report_table, run_with_ledger
from cigan_plugin.simulate import FAMILIES, experiments, nonlinear_graph, time_series, triple
from cigan_plugin.table import Table

ALPHA = 0.05
LAGS = 2
CONTEXT_MODES = "nothing", "context", "targets"
ROW_MODES = "auto", "independent"
# The significance level that tigramite's tutorials give PCMCI+.
PC_ALPHA = 0.01
EDGE_OUTCOMES = ["false", "missed", "right", "reversed", "open"]
SACHS_TARGETS = {
    "aktinhib": ["akt"],
    "g0076": ["pkc"],
    "psitect": ["pip2"],
    "u0126": ["mek"],
    "ly": ["pip3"],
    "pma": ["pkc"],
    "b2camp": ["pka"],
}
# The times must be of one run, so no stored result is reused.
RUN_ID = uuid4().hex


def run_tasks(function, tasks, options):
    results = run_with_ledger(
        "rows", function, tasks, lambda *_: (function.__name__, RUN_ID), options.jobs
    )
    return pd.DataFrame(results.values())


def compute_rejection_rates(family, n, table_count):
    def compute_rate(dependent, rows):
        tables = (triple(family, n, dependent=dependent, seed=seed) for seed in range(table_count))
        return np.mean([cigan.RCIT(t, rows=rows)("X", "Y", ["Z1"]) <= ALPHA for t in tables])

    return {
        "family": family,
        "false rejections, taken as independent": compute_rate(False, "independent"),
        "false rejections": compute_rate(False, "auto"),
        "power": compute_rate(True, "auto"),
    }


def compute_sorted_power(keys, table_count):
    """Sort by `keys`: X and Y are weakly dependent and cause C, and the category G depends on C."""
    results = []
    for seed in range(table_count):
        x, noise_y, noise_c, noise_g = np.random.default_rng(seed).normal(size=(4, 500))
        table = pd.DataFrame(
            {"X": x, "Y": 0.15 * x + noise_y, "C": 1.15 * x + noise_y + 0.5 * noise_c}
        )
        table["G"] = np.array(["low", "middle", "high"])[np.digitize(table.C + noise_g, [-1, 1])]
        table = table.sort_values(list(keys))
        results.append([cigan.RCIT(table, rows=r)("X", "Y") for r in ROW_MODES])
    default, independent = (np.array(results) <= ALPHA).mean(axis=0)
    return {"sorted by": " ".join(keys), "power": default, "taken as independent": independent}


def report_levels(options):
    table_count = 20 if options.quick else 200
    families = [name for name, family in FAMILIES.items() if family.group == "rows"]
    tasks = [(family, 500, table_count) for family in families]
    rates = run_tasks(compute_rejection_rates, tasks, options)
    report_table("RCIT at 0.05 on 500 dependent rows", rates.set_index("family"))
    tasks = [(keys, table_count) for keys in ("X", "C", "GC", "GX")]
    report_table(
        "Independent rows", run_tasks(compute_sorted_power, tasks, options).set_index("sorted by")
    )


def count_errors(edges, truth):
    """Compare `edges` (source, target, lag, is_arrow) with `truth` (source, target, lag)."""
    counts = dict.fromkeys(EDGE_OUTCOMES, 0)
    for source, target, lag, is_arrow in edges:
        if (source, target, lag) in truth:
            counts["right" if is_arrow else "open"] += 1
        elif not lag and (target, source, 0) in truth:
            counts["reversed" if is_arrow else "open"] += 1
        else:
            counts["false"] += 1
    counts["missed"] = len(truth) - counts["right"] - counts["reversed"] - counts["open"]
    errors = counts["false"] + counts["missed"] + counts["reversed"] + counts["open"] / 2
    return counts | {"errors": errors}


def list_edges(graph, excluded_source=None):
    edges = graph.edges.query("source != @excluded_source")
    lags = edges.get("lag", [0] * len(edges))
    return list(zip(edges.source, edges.target, lags, edges.mark == "-->", strict=True))


def run_pcmci(table, test):
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.cmiknn import CMIknn
    from tigramite.independence_tests.gpdc import GPDC
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    tests = {
        "ParCorr": ParCorr,
        "GPDC": GPDC,
        # Its own choice of block length fails with NumPy 2.4.
        "CMIknn": lambda: CMIknn(sig_samples=100, sig_blocklength=10, workers=1),
    }
    start = perf_counter()
    search = PCMCI(DataFrame(table.to_numpy()), tests[test]())
    links = search.run_pcmciplus(tau_max=LAGS, pc_alpha=PC_ALPHA)["graph"]
    names = table.columns
    edges = [
        (names[i], names[j], lag, link == "-->")
        for (i, j, lag), link in np.ndenumerate(links)
        if link == "-->" or (link in ("o-o", "x-x") and i < j)
    ]
    return edges, perf_counter() - start


def count_series_errors(search, n_variables, n, seed):
    table, truth = time_series(n_variables, n, lags=LAGS, seed=seed)
    if search.startswith("PCMCI+"):
        edges, seconds = run_pcmci(table, search.split()[1])
    else:
        # A first search loads the compiled code.
        cigan.discover(table[:50], lags=1, algorithm=search, progress=False)
        start = perf_counter()
        edges = list_edges(cigan.discover(table, lags=LAGS, algorithm=search, progress=False))
        seconds = perf_counter() - start
    counts = count_errors(edges, set(truth.itertuples(index=False, name=None)))
    return {"series x steps": f"{n_variables} x {n}", "search": search, **counts, "s": seconds}


def report_series(options):
    fast = ["order", "pc", "PCMCI+ ParCorr"]
    # The nonlinear tests take minutes on anything larger.
    cases = [
        (fast, 5, 500, 20),
        (fast, 10, 1000, 4),
        ([*fast, "PCMCI+ GPDC"], 4, 300, 6),
        ([*fast, "PCMCI+ CMIknn"], 3, 150, 2),
    ]
    tasks = [
        (search, n_variables, n, seed)
        for searches, n_variables, n, table_count in cases
        for search in searches
        for seed in range(1 if options.quick else table_count)
    ]
    results = run_tasks(count_series_errors, tasks, options)
    totals = results.groupby(["series x steps", "search"], sort=False)
    report_table("Nonlinear, autocorrelated series, summed over the data sets", totals.sum())


def count_context_errors(table, truth, context, algorithm, mode, targets):
    options = {} if mode == "nothing" else {"context": context}
    options |= {"targets": targets} if mode == "targets" else {}
    table = table if options else table.drop(columns=context)
    graph = cigan.discover(table, algorithm=algorithm, progress=False, **options)
    counts = count_errors(list_edges(graph, context), {(a, b, 0) for a, b in truth})
    return {"algorithm": algorithm, "told": mode, **counts}


def count_simulated_errors(algorithm, mode, seed):
    table, truth, targets = experiments(8, 200, cut=bool(seed % 2), seed=seed)
    return count_context_errors(table, truth.edges, "experiment", algorithm, mode, targets)


def count_sachs_errors(algorithm, mode, directory):
    table, truth = (pd.read_csv(Path(directory, name)) for name in ("data.csv", "truth.csv"))
    return count_context_errors(
        table, truth.to_numpy(), "condition", algorithm, mode, SACHS_TARGETS
    )


def report_contexts(options):
    tasks = list(product(["order", "pc"], CONTEXT_MODES, range(1 if options.quick else 8)))
    results = run_tasks(count_simulated_errors, tasks, options)
    totals = results.groupby(["algorithm", "told"], sort=False).sum()
    report_table("An experiment on each of 8 variables, summed over the graphs", totals)


def report_proteins(options):
    if options.data:
        tasks = [("order", mode, str(options.data / "sachs_conditions")) for mode in CONTEXT_MODES]
        results = run_tasks(count_sachs_errors, tasks, options).set_index(["algorithm", "told"])
        report_table("The proteins of Sachs et al., in nine conditions", results)


def measure_overhead(table):
    """Time the check for dependent rows, as a fraction of a search."""
    on, off = (measure_seconds(partial(Table, table, rows=rows), runs=5) for rows in ROW_MODES)
    search = measure_seconds(partial(cigan.discover, table, progress=False), runs=2)
    return {"check, s": on - off, "search, s": search, "fraction": (on - off) / search}


def report_cost(options):
    sizes = [(10, 500), (20, 2000)] + [(50, 5000)] * (not options.quick)
    times = {f"{p} x {n}": measure_overhead(nonlinear_graph(p, n)[0]) for p, n in sizes}
    report_table(
        "The check on independent rows", pd.DataFrame(times).T.rename_axis("columns x rows")
    )


def main():
    functions = report_levels, report_series, report_contexts, report_proteins, report_cost
    parts = {function.__name__.removeprefix("report_"): function for function in functions}
    argument_parser = create_argument_parser(__doc__)
    argument_parser.add_argument("--data", type=Path, help="the directory of public tables")
    argument_parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    options = argument_parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
