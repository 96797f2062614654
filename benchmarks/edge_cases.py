"""How often a search keeps a true edge beside derived, skipped and sparse columns.

python -m benchmarks.edge_cases [--quick]

Each case gives a table, its true edge, and the false edges that a search may report instead.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from causallearn.search.ConstraintBased.PC import pc

import cigan_plugin as cigan


def add_effect(rng, columns, cause, coefficient):
    """Add y as an effect of `cause`; return the table, the true edge and the false edges."""
    table = pd.DataFrame(columns)
    table["y"] = coefficient * table[cause] + rng.normal(size=len(table))
    return table, (cause, "y"), [(name, "y") for name in columns if name != cause]


def simulate_bmi(rng, n, cause="bmi", decimals=12):
    height = rng.normal(1.7, 0.09, n)
    weight = 75 + 60 * (height - 1.7) + rng.normal(0, 11, n)
    columns = {"height": 100 * height, "weight": weight, "bmi": weight / height**2}
    columns = {name: values.round(decimals) for name, values in columns.items()}
    return add_effect(rng, columns, cause, 1 / columns[cause].std())


def simulate_either(rng, n, cause="either"):
    a, b = rng.random((2, n)) < 0.3
    return add_effect(rng, {"a": a * 1, "b": b * 1, "either": (a | b) * 1}, cause, 2)


def simulate_region(rng, n):
    city = rng.integers(12, size=n)
    return add_effect(rng, {"city": pd.Categorical(city), "region": city // 4}, "region", 2)


def simulate_flag(rng, n, cause="smoker"):
    count = (rng.random(n) < 0.4) * (1 + rng.poisson(10, n))
    return add_effect(
        rng, {"count": count, "smoker": (count > 0) * 1}, cause, 2 / (1 + 9 * (cause == "count"))
    )


def simulate_total(rng, n, cause="total"):
    a, b = rng.normal(size=(2, n))
    return add_effect(rng, {"a": a, "b": b, "total": (a + b).round(1)}, cause, 1)


def simulate_sorted_arm(rng, n):
    return add_effect(rng, {"row": np.arange(n), "arm": (np.arange(n) >= n // 2) * 1}, "arm", 1)


def simulate_family(rng, n):
    member = rng.integers(40, size=n)
    return add_effect(
        rng, {"family": pd.Categorical(member), "x": rng.normal(size=40)[member]}, "x", 1
    )


def simulate_skip_pattern(rng, n):
    smoker = rng.random(n) < 0.4
    cigarettes = np.where(smoker, rng.gamma(4, 3, n), np.nan)
    return add_effect(rng, {"smoker": smoker * 1, "cigarettes": cigarettes}, "smoker", -3)


def simulate_sparse_column(rng, n):
    x, e = rng.normal(size=(2, n))
    sparse = np.where(rng.random(n) < 0.1, x + e, np.nan)
    return add_effect(rng, {"x": x, "sparse": sparse}, "x", 0.2)


def simulate_ordered_levels(rng, n):
    x, e = rng.normal(size=(2, n // 5))
    return pd.DataFrame({"x": pd.qcut(x, 7), "y": pd.qcut(0.4 * x + e, 7)}), ("x", "y"), []


def simulate_many_levels(rng, n):
    level = rng.integers(100, size=3 * n)
    table = pd.DataFrame(
        {name: rng.normal(size=100)[level] + rng.normal(size=3 * n) for name in "xy"}
    )
    return table.assign(site=pd.Categorical(level)), ("site", "y"), [("x", "y")]


CASES = {
    "bmi": simulate_bmi,
    "bmi, rounded": partial(simulate_bmi, decimals=1),
    "bmi, weight acts": partial(simulate_bmi, cause="weight", decimals=1),
    "either": simulate_either,
    "either, one acts": partial(simulate_either, cause="a"),
    "region": simulate_region,
    "flag": simulate_flag,
    "flag, count acts": partial(simulate_flag, cause="count"),
    "total": simulate_total,
    "total, a part acts": partial(simulate_total, cause="a"),
    "sorted arm": simulate_sorted_arm,
    "family": simulate_family,
    "skip pattern": simulate_skip_pattern,
    "sparse column": simulate_sparse_column,
    "ordered levels": simulate_ordered_levels,
    "many levels": simulate_many_levels,
}
SEARCHES = ["order", "pc", "fci", "causal-learn's pc"]


def count_edges(case, search, seeds):
    """Return the fraction of graphs with the true edge, and the fraction of false edges present."""
    true_hits, false_hits = [], []
    for seed in seeds:
        table, edge, false_edges = CASES[case](np.random.default_rng(seed), 1000)
        with warnings.catch_warnings(action="ignore"):
            graph = run_search(table, search).skeleton
        true_hits.append(graph.has_edge(*edge))
        false_hits += [graph.has_edge(*false_edge) for false_edge in false_edges]
    return float(np.mean(true_hits)), float(np.mean(false_hits or [0]))


def run_search(table, search):
    if search in SEARCHES[:3]:
        return cigan.discover(table, algorithm=search, missing="drop", progress=False)
    columns = table.select_dtypes("category").items()
    unordered = [table.columns.get_loc(name) for name, c in columns if not c.cat.ordered]
    data = table.apply(lambda c: c.cat.codes if c.dtype == "category" else c).to_numpy(float)
    options = {"missing": "drop", "categorical": unordered, "show_progress": False}
    return cigan.as_graph(pc(data, indep_test="rcit", node_names=list(table), **options))


def main():
    from benchmarks.common import (
        create_argument_parser,
        get_code_version,
        report_table,
        run_with_ledger,
    )

    options = create_argument_parser(__doc__).parse_args()
    seeds = range(20 if options.quick else 100)
    tasks = [(case, search, seeds) for case in CASES for search in SEARCHES]
    rates = run_with_ledger(
        "edge_cases", count_edges, tasks, lambda *_: get_code_version("searches"), options.jobs
    )
    cells = pd.Series({task[:2]: "{:.2f} / {:.2f}".format(*rate) for task, rate in rates.items()})
    report_table(
        "True edge found / rival edges drawn", cells.unstack(sort=False).rename_axis("table")
    )


if __name__ == "__main__":
    main()
