"""Errors in the graphs of our searches and their peers.

python -m benchmarks.accuracy [--quick] [--tables DIRECTORY] [--only simulated tables ...]

Errors are false + missed + reversed edges, and an open edge counts a half. DIRECTORY holds one
directory a table, with data.csv and either truth.csv (source, target) or tiers.csv (variable,
tier), and a directory "pairs" of files whose first column causes the second.
"""

from functools import cache
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import ndtri

import cigan_plugin as cigan
from benchmarks.common import (
    create_argument_parser,
    get_code_version,
    report_table,
    run_with_ledger,
)
from benchmarks.mechanisms import KINDS, simulate_table, simulate_weak_edges
from benchmarks.mixed_tables import simulate_mixed_table
from cigan_plugin.graphs.graph import get_arrows

ORDER, PC = "order search", "our PC"
NORMAL_FLOP = "FLOP on normal scores"
PEERS = ["FLOP", "andrey BOSS", "andrey PC"]
# (variables, rows, mean degree, hubs)
SIZES = [(12, 400, 2.5, False), (12, 2000, 4, True), (20, 1000, 2.5, True), (20, 600, 4, False)]
# Seeds below this served to design the search.
FIRST_TEST_SEED = 100
# Nearly deterministic and very long tables keep PC busy for hours otherwise.
MAX_DEPTH = 3
# Whole numbers are codes of categories in a table with no more values in any column.
MAX_CODES = 6
SIMULATORS = {"mixed table": simulate_mixed_table, "weak edges": simulate_weak_edges}
CODED_COLUMNS = ["Sex", "activity", "origin"]


@cache
def load_problem(source):
    """Return a table and its DAG from a directory, a file of a pair, or a simulator's arguments."""
    if isinstance(source, tuple) and source[0] in SIMULATORS:
        return SIMULATORS[source[0]](*source[1:])
    if isinstance(source, tuple):
        kind, n_variables, n, degree, hubs, n_hidden, seed = source
        return simulate_table(kind, n_variables, n, degree, seed, hubs=hubs, n_hidden=n_hidden)
    path = Path(source)
    if path.is_file():
        table = pd.read_csv(path)
        return table.iloc[:, ::-1], nx.DiGraph([tuple(table)])
    table = pd.read_csv(path / "data.csv")
    coded = table if table.nunique().max() <= MAX_CODES else set(table) & set(CODED_COLUMNS)
    if (path / "truth.csv").exists():
        truth = nx.DiGraph(pd.read_csv(path / "truth.csv").to_numpy().tolist())
    else:
        tier = dict(pd.read_csv(path / "tiers.csv").iloc[:, :2].to_numpy().tolist())
        truth = nx.DiGraph((a, b) for a in tier for b in tier if tier[a] < tier[b])
    truth.add_nodes_from(table)
    return table.astype(dict.fromkeys(coded, "category")), truth


def run_search(name, table):
    if name not in [*PEERS, NORMAL_FLOP]:
        algorithm, *test = {ORDER: "order", PC: "pc"}.get(name, name).split()
        depth = MAX_DEPTH if algorithm in ("pc", "fci") else None
        return cigan.discover(table, *test, algorithm=algorithm, max_depth=depth, progress=False)
    import andrey
    import flopsearch

    numbers, graph = table.astype(float), nx.empty_graph(table, nx.DiGraph)
    if name == NORMAL_FLOP:
        numbers = ndtri(numbers.rank() / (len(numbers) + 1))
    if name in ("FLOP", NORMAL_FLOP):
        matrix = flopsearch.flop(numbers.to_numpy(), 2.0, restarts=20)
        graph.add_edges_from(table.columns.to_numpy()[np.argwhere(matrix)].tolist())
        return cigan.as_graph(graph)
    coded = list(table.select_dtypes("category"))
    if name == "andrey BOSS":
        found = andrey.boss(numbers, categorical=coded, lambda_value=2.0)
    elif len(coded) == table.shape[1]:
        found = andrey.pc(numbers, indep_test="chisq", max_depth=MAX_DEPTH)
    else:
        found = andrey.pc(numbers, indep_test="rcot", categorical=[], max_depth=MAX_DEPTH)
    for a, b, kind in found.structure.oriented_edges():
        graph.add_edges_from([(a, b)] if kind == "directed" else [(a, b), (b, a)])
    return cigan.as_graph(graph)


def count_errors(name, source):
    table, truth = load_problem(source)
    graph = run_search(name, table)
    counts = dict.fromkeys(["false", "right", "reversed", "open"], 0)
    for a, b, mark in graph.edges[["source", "target", "mark"]].to_numpy():
        if not (truth.has_edge(a, b) or truth.has_edge(b, a)):
            counts["false"] += 1
        else:
            counts[
                "open" if mark != "-->" else "right" if truth.has_edge(a, b) else "reversed"
            ] += 1
    n_true = truth.number_of_edges()
    counts["missed"] = n_true - sum(counts.values()) + counts["false"]
    # A peer's arrows can form a cycle, and then there is no DAG to guess.
    is_cyclic = name in [*PEERS, NORMAL_FLOP] and not nx.is_directed_acyclic_graph(
        nx.DiGraph(get_arrows(graph.marks))
    )
    n_correct = (
        counts["right"] if is_cyclic else sum(truth.has_edge(*e) for e in graph.to_dag().edges)
    )
    return counts | {
        "true": n_true,
        "directed F1": 2 * n_correct / max(len(graph.edges) + n_true, 1),
    }


def count_pag_errors(name, source):
    """Count the edges and the marks on shared edges that differ from the true PAG's."""
    table, dag = load_problem(source)
    numbered = nx.relabel_nodes(dag, {x: i for i, x in enumerate([*table, *set(dag) - set(table)])})
    noise = np.random.default_rng(0).normal(size=(30, table.shape[1]))
    true = cigan.discover(noise, "d_separation", true_dag=numbered, algorithm="fci").marks
    found = run_search(name, table).marks
    shared = (true != 0) & (found != 0)
    edges = int(((true != 0) != (found != 0)).sum()) // 2
    return {"wrong edges": edges, "wrong marks": int((true != found)[shared].sum())}


def run_searches(function, searches, sources, options):
    """Return a row for each search and source; `sources` maps each to its case."""
    tasks = [(name, source) for source in sources for name in searches]
    results = run_with_ledger(
        "accuracy", function, tasks, lambda name, _: get_code_version(name), options.jobs
    )
    rows = pd.DataFrame({"search": n, "case": sources[s], **c} for (n, s), c in results.items())
    if "true" in rows:
        rows["wrong edges"] = rows["false"] + rows["missed"]
        rows["errors"] = rows["wrong edges"] + rows["reversed"] + rows["open"] / 2
        rows["skeleton F1"] = (
            2 * (found := rows["true"] - rows["missed"]) / (found + rows["false"] + rows["true"])
        )
    return rows


def tabulate_by_case(rows, value, total="sum"):
    table = rows.pivot_table(value, "case", "search", total, sort=False)
    table.loc["all"] = table.agg(total)
    return table


def summarize_errors(rows):
    sums = rows.groupby("search", sort=False).sum(numeric_only=True)
    return pd.DataFrame(
        {
            "errors": sums["errors"],
            "wrong edges": sums["wrong edges"],
            "arrows right, %": (100 * sums["right"] / (sums["right"] + sums["reversed"])).round(),
            "skeleton F1": rows.groupby("search", sort=False)["skeleton F1"].mean().round(2),
        }
    )


def report_simulated(options):
    sizes = SIZES[: 1 if options.quick else None]
    sources = {(kind, *size, 0, options.seed): kind for kind in KINDS for size in sizes}
    rows = run_searches(count_errors, options.searches, sources, options)
    report_table("Simulated graphs", summarize_errors(rows))
    report_table("Errors on simulated graphs by kind", tabulate_by_case(rows, "errors"))


def report_mixed(options):
    seeds = range(options.seed, options.seed + (4 if options.quick else 24))
    sources = {("mixed table", e, s): f"{e} effects" for e in ("monotone", "curved") for s in seeds}
    searches = [name for name in options.searches if name != "andrey PC"]
    rows = run_searches(count_errors, searches, sources, options)
    report_table("Errors on mixed tables", tabulate_by_case(rows, "errors").drop("all"))


def report_weak(options):
    sources = {("weak edges", options.seed + i): "" for i in range(1 if options.quick else 6)}
    searches = [name for name in options.searches if name in (ORDER, "FLOP", "andrey BOSS")]
    rows = run_searches(count_errors, searches, sources, options)
    report_table("Weak linear edges", summarize_errors(rows))


def report_hidden(options):
    sizes = [(12, 1000, 2, False, 2), (16, 2000, 2.5, False, 4)][: 1 if options.quick else None]
    sources = {(kind, *size, options.seed): kind for kind in KINDS for size in sizes}
    rows = run_searches(count_pag_errors, ["order-fci", "fci"], sources, options)
    report_table("Hidden causes", rows.groupby("search", sort=False).sum(numeric_only=True))


def report_independent(options):
    sources = {("skewed noise", 200, 1000, 0, False, 0, options.seed + i): "" for i in range(3)}
    sources |= {("linear", 200, 1000, 0, False, 0, options.seed + i): "" for i in range(3)}
    rows = run_searches(count_errors, [ORDER], sources, options)
    report_table(
        "False edges among 200 independent columns", rows.groupby("search")[["false"]].mean()
    )


def find_table_directories(options, file):
    found = sorted(options.tables.glob(f"*/{file}")) if options.tables else []
    # A column of conditions is no variable of the reference; benchmarks.rows searches that table.
    # Tables with effects.csv serve to judge effects, not graphs.
    found = [file for file in found if not file.with_name("effects.csv").exists()]
    return {str(f.parent): f.parent.name for f in found if "conditions" not in f.parent.name}


def report_tables(options):
    if not (sources := find_table_directories(options, "truth.csv")):
        return
    # On long tables it takes as long as all the others together.
    rows = run_searches(
        count_errors, [s for s in options.searches if s != "andrey PC"], sources, options
    )
    is_genes = rows["case"].str.startswith("syntren")
    report_table("Public tables", summarize_errors(rows[~is_genes]))
    report_table("SynTReN", summarize_errors(rows[is_genes]))
    report_table("Errors on public tables", tabulate_by_case(rows, "errors").drop("all"))
    for value in ("skeleton F1", "directed F1"):
        report_table(f"{value} on public tables", tabulate_by_case(rows, value, "mean").round(2))


def report_arrows(options):
    if not options.tables:
        return
    pairs = dict.fromkeys(map(str, sorted(options.tables.glob("pairs/*.csv"))), "pairs")
    sources = dict.fromkeys(find_table_directories(options, "tiers.csv"), "tiers") | pairs
    rows = run_searches(count_errors, [ORDER], sources, options)
    counts = rows.groupby("case", sort=False)[["right", "reversed", "open"]].sum()
    report_table("Arrows on real tables", counts)


PARTS = {
    "simulated": report_simulated,
    "mixed": report_mixed,
    "weak": report_weak,
    "hidden": report_hidden,
    "independent": report_independent,
    "tables": report_tables,
    "arrows": report_arrows,
}


def main():
    arguments = create_argument_parser(__doc__)
    arguments.add_argument("--tables", type=Path)
    arguments.add_argument("--seed", type=int, default=FIRST_TEST_SEED)
    arguments.add_argument("--only", nargs="+", default=list(PARTS), choices=list(PARTS))
    arguments.add_argument(
        "--searches",
        nargs="+",
        default=[ORDER, PC, NORMAL_FLOP, *PEERS],
        help='also such as "pc gcit"',
    )
    options = arguments.parse_args()
    for name in options.only:
        PARTS[name](options)


if __name__ == "__main__":
    main()
