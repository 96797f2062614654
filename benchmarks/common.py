"""What the benchmarks share: a ledger of finished tasks, the peer tests, and result tables."""

import argparse
import json
import multiprocessing
import os
import re
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np
from causallearn.utils import cit
from tqdm import tqdm

import cigan_plugin as cigan
from cigan_plugin.citests import TESTS, run_queries

RESULTS_DIRECTORY = Path(__file__).parent / "results"
FIGURES_DIRECTORY = Path(__file__).parents[1] / "docs" / "figures"
PEER_DISTRIBUTIONS = {
    **dict.fromkeys(["causal-learn RCIT", "causal-learn RCoT", "KCI", "Fisher-z"], "causal-learn"),
    **dict.fromkeys(["andrey RCoT", "andrey PC", "andrey BOSS"], "andrey-core"),
    **dict.fromkeys(["FLOP", "FLOP on normal scores"], "flopsearch"),
}
# Importing cigan_plugin replaces causal-learn's "rcit", so the original needs another name.
BUILT_IN_RCIT = "built-in rcit"
cit.register_ci_test(BUILT_IN_RCIT, cit.RCIT)


def create_argument_parser(description):
    argument_parser = argparse.ArgumentParser(description=description)
    argument_parser.add_argument("--quick", action="store_true", help="fewer and smaller cases")
    argument_parser.add_argument("--jobs", type=int, default=2, help="worker processes")
    argument_parser.add_argument("--publish", action="store_true", help="write the manual's tables")
    return argument_parser


@cache
def get_code_version(test):
    """Return a peer's version, or a hash of the source of our test or search."""
    if test in PEER_DISTRIBUTIONS:
        return version(PEER_DISTRIBUTIONS[test])
    package = Path(cigan.__file__).parent
    subpackages = ["citests", "models", "table", *([] if test in TESTS else ["scores", "search"])]
    files = sorted(file for name in subpackages for file in (package / name).rglob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def hash_table(table):
    """Return a short hash of `table`, so that a changed simulator invalidates stored results."""
    return sha256(table.to_numpy(float).tobytes()).hexdigest()[:12]


def run_with_ledger(name, function, tasks, get_key, n_jobs):
    """Return ``{task: function(*task)}``, computing only what the ledger `name` lacks.

    A stored result is reused while its task and ``get_key(*task)`` are unchanged.
    """
    ledger = RESULTS_DIRECTORY / f"{name}.jsonl"
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    ledger.touch()
    stored = dict(json.loads(line) for line in ledger.read_text().splitlines())
    keys = {task: repr((task, get_key(*task))) for task in tasks}
    pending = [task for task, key in keys.items() if key not in stored]
    # One thread for each worker. joblib would restart its workers after every large table.
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(n_jobs, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(_run_task, function), pending)
        for task, result in zip(tqdm(pending, desc=name, mininterval=10), results, strict=True):
            stored[keys[task]] = result
            with ledger.open("a") as file:
                file.write(json.dumps([keys[task], result]) + "\n")
    return {task: stored[key] for task, key in keys.items()}


def _run_task(function, task):
    with warnings.catch_warnings(action="ignore"):
        # causal-learn's RCIT and KCI draw from the global generator.
        np.random.seed(0)  # noqa: NPY002
        result = function(*task)
    cigan.clear_cache()
    return result


def measure_seconds(function, *, runs=1, time_budget=np.inf, cold=True):
    """Return the shortest of up to `runs` calls; stop once they total `time_budget` seconds."""
    times = []
    while len(times) < runs and sum(times) < time_budget:
        if cold:
            cigan.clear_cache()
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def create_peer_test(name, data):
    if name == "andrey RCoT":
        from andrey.core.ci_kernel import RCoT

        return RCoT(data)
    if name in ("KCI", "Fisher-z"):
        return cit.KCI(data) if name == "KCI" else cit.FisherZ(data)
    return cit.RCIT(data, rcit=name == "causal-learn RCIT")


def compute_pvalues(test, tables, **options):
    """Test the first two columns of each table given the rest; a peer's failure gives NaN."""
    query = 0, 1, tuple(range(2, tables[0].shape[1]))
    if test in TESTS:
        requests = [(TESTS[test](table, **options), [query]) for table in tables]
        return [result.pvalue for (result,) in run_queries(requests)]
    pvalues = []
    for table in tables:
        try:
            pvalues.append(float(create_peer_test(test, table.to_numpy(float))(*query)))
        except (ArithmeticError, np.linalg.LinAlgError, ValueError):
            pvalues.append(np.nan)
    return pvalues


def report_table(title, table):
    """Print a DataFrame and, with --publish, write it where the manual reads it."""
    table = table.map(_format_cell).rename_axis(columns=[None] * table.columns.nlevels)
    print(f"\n{title}\n{table.to_string()}", flush=True)
    if "--publish" in sys.argv:
        name = "-".join(re.findall("[a-z0-9]+", title.lower()))
        table.to_csv(FIGURES_DIRECTORY / f"{name}.csv", lineterminator="\n")


def _format_cell(cell):
    """Round to two significant digits, but keep multiples of 0.5 exact."""
    if not isinstance(cell, float | int | np.number):
        return cell
    if np.isnan(cell):
        return ""
    if 2 * cell == round(2 * cell):
        return f"{cell:g}"
    return f"{cell:.0f}" if cell >= 10 else f"{cell:.2g}"
