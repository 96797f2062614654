"""Every entry point beside its peer, from empty caches and with the same threads for all.

python -m benchmarks.speed [--quick] [--tables DIRECTORY] [--only search host ...]

Run it on a quiet machine. Imports are timed separately, and nothing is stored between runs.
The part ``real`` reads DIRECTORY/NAME/data.csv for each name in REAL_TABLES.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import andrey
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils.cit import CIT

import cigan_plugin as cigan
from benchmarks.common import BUILT_IN_RCIT, create_argument_parser, measure_seconds, report_table

# No part of the package was tuned on these graphs.
SEED = 2027
COMMAND = Path(sys.executable).with_name("cigan")
ANDREY_PC = "andrey's PC with RCoT"
REAL_TABLES = [
    "auto_mpg", "sachs_obs", "uci_wine_quality", "uci_pima_diabetes", "uci_airfoil_self_noise"
]  # fmt: skip
MAX_DEPTH = 3  # of every PC on the real tables

discover = partial(cigan.discover, progress=False)


def simulate_table(n_variables, n, seed=SEED):
    return cigan.simulate.nonlinear_graph(n_variables, n, seed=seed)[0]


def simulate_tables(n_variables, n, count):
    """Return `count` tables, because the ratio to a peer varies by a third between graphs."""
    return [simulate_table(n_variables, n, seed) for seed in range(SEED, SEED + count)]


def time_call(function, *arguments, time_budget=4, cold=True, **options):
    call = partial(function, *arguments, **options)
    return measure_seconds(call, runs=5, time_budget=time_budget, cold=cold)


def time_tables(tables, function, *arguments, **options):
    return np.mean([time_call(function, t, *arguments, time_budget=1, **options) for t in tables])


def run_causal_learn_pc(table, test, **options):
    pc(table.to_numpy(), indep_test=test, show_progress=False, **options)


def run_causal_learn_fci(table, test):
    with contextlib.redirect_stdout(io.StringIO()):
        fci(table.to_numpy(), test, show_progress=False)


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)


def run_query(data, test):
    CIT(data, test)(0, 1, [2, 3, 4, 5])


def draw_graph(graph):
    cigan.plot(graph).figure.canvas.draw()
    plt.close()


def time_single(options):
    for n in (500, 20_000):
        data = cigan.simulate.triple("additive", n, seed=SEED).to_numpy()
        peer = "built-in RCIT", time_call(run_query, data, BUILT_IN_RCIT)
        for test in ("rcit", "gcit"):
            yield f"one {test} test, {n} rows", time_call(run_query, data, test), *peer


def time_search(options):
    sizes = [(10, 500, 4), (12, 1000, 4), (20, 2500, 2), (60, 1000, 1), (8, 50_000, 1)]
    for size in sizes[: 2 if options.quick else None]:
        tables = simulate_tables(*size)
        ours = time_tables(tables, discover, algorithm="pc")
        peer = time_tables(tables, andrey.pc, indep_test="rcot")
        yield "our PC, {} x {} ({})".format(*size), ours, ANDREY_PC, peer


def time_real(options):
    """Time one run of each search on real tables, in their own row order."""
    for name in REAL_TABLES[: 1 if options.quick else None]:
        table = pd.read_csv(options.tables / name / "data.csv").astype(float)
        label = "{}, {} x {}".format(name, *table.shape[::-1])
        peer_pc = partial(andrey.pc, table, indep_test="rcot", categorical=[], max_depth=MAX_DEPTH)
        our_pc = partial(discover, table, "rcit", algorithm="pc", max_depth=MAX_DEPTH)
        peer = ANDREY_PC, measure_seconds(peer_pc)
        yield f"our PC, {label}", measure_seconds(our_pc), *peer
        yield f"order search, {label}", measure_seconds(partial(discover, table)), *peer


def time_order(options):
    sizes = [(20, 1000, 3), (50, 2000, 2), (100, 2000, 1), (200, 5000, 1)]
    for size in sizes[: 1 if options.quick else None]:
        tables = simulate_tables(*size)
        ours = time_tables(tables, discover)
        peer = time_tables(tables, andrey.boss, lambda_value=2.0)
        yield "order search, {} x {} ({})".format(*size), ours, "andrey's linear BOSS", peer
    dense = cigan.simulate.nonlinear_graph(20, 1000, degree=6, seed=SEED)[0]
    hub, *noises = np.random.default_rng(SEED).normal(size=(31, 1000))
    star = np.column_stack([hub, *(hub / 2 + noise for noise in noises)])
    for name, table, algorithm, baseline, depth in [
        ("order search, degree 6", dense, "order", "pc", None),
        ("order-fci, degree 6", dense, "order-fci", "fci", 3),
        ("order search, a hub of 30", star, "order", "pc", 2),
    ]:
        peer = time_call(discover, table, algorithm=baseline, max_depth=depth)
        label = f"our {baseline.upper()}" + (f" to depth {depth}" if depth else "")
        yield name, time_call(discover, table, algorithm=algorithm), label, peer


def time_host(options):
    for size in [(10, 500, 2), (12, 1000, 1)][: 1 if options.quick else None]:
        tables = simulate_tables(*size)
        for name, run in [("pc", run_causal_learn_pc), ("fci", run_causal_learn_fci)]:
            ours, peer = (time_tables(tables, run, test) for test in ("rcit", BUILT_IN_RCIT))
            yield "{} rcit, {} x {} ({})".format(name, *size), ours, "built-in RCIT", peer


def time_gcit(options):
    for size in [(12, 1000), (20, 2500)][: 1 if options.quick else None]:
        table = simulate_table(*size)
        peer = "pc, built-in RCIT", time_call(run_causal_learn_pc, table, BUILT_IN_RCIT)
        for name, run in [("order search", discover), ("pc", run_causal_learn_pc)]:
            yield "{} gcit, {} x {}".format(name, *size), time_call(run, table, "gcit"), *peer


def time_repeated(options):
    table = simulate_table(12, 1000)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "run.cache")
        for name, run in [
            ("pc", run_causal_learn_pc),
            ("our PC", partial(discover, algorithm="pc")),
        ]:
            peer = "Fisher-z", time_call(run, table, "fisherz")
            run(table, "gcit", cache_path=path)
            ours = time_call(run, table, "gcit", cache_path=path)
            yield f"{name} gcit again, from cache_path", ours, *peer
            assert cigan.cache_info().generators_trained == 0
            run(table, "gcit")
            yield (
                f"{name} gcit again, from memory",
                time_call(run, table, "gcit", cold=False),
                *peer,
            )


def time_workers(options):
    """Time a search that starts the worker processes, and a second that reuses them."""
    n_variables = 10 if options.quick else 30
    script = (
        "import sys, time, cigan_plugin as cigan\n"
        f"table = cigan.simulate.nonlinear_graph({n_variables}, 2000, seed={SEED})[0]\n"
        "cigan.GCIT(table)\n"
        "for _ in range(n_jobs := int(sys.argv[1])):\n"
        "    cigan.clear_cache()\n"
        "    start = time.perf_counter()\n"
        "    cigan.discover(table, 'gcit', algorithm='pc', n_jobs=n_jobs)\n"
        "    print(time.perf_counter() - start)"
    )
    output = b"".join(run_python("-c", script, n, OMP_NUM_THREADS="1").stdout for n in (2, 1))
    first, second, serial = map(float, output.split())
    yield "our PC gcit, n_jobs=2", first, "one worker, one thread", serial
    yield "the same, the workers' imports apart", second, "one worker, one thread", serial


def time_studies(options):
    table = simulate_table(12, 1000)
    rng = np.random.default_rng(SEED)
    halves = [table.iloc[rng.permutation(1000)[:500]] for _ in range(20)]
    peer = time_call(lambda: [andrey.pc(half, indep_test="rcot") for half in halves])
    for name in ("order", "pc"):
        ours = time_call(cigan.stability, table, algorithm=name, n_subsamples=20, progress=False)
        yield f"stability {name}, 20 halves of 12 x 1000", ours, ANDREY_PC, peer

    genes = cigan.simulate.mutations(n_features=50 if options.quick else 150, seed=SEED)[0]
    ours = time_call(cigan.screen, genes, "response", progress=False)
    y, kci = genes.shape[1] - 1, CIT(genes.to_numpy(float), "kci")
    peer = time_call(lambda: [kci(x, y, [z for z in range(y) if z != x]) for x in range(y)])
    yield f"screen gcit, 474 x {y}", ours, "KCI", peer


def time_interfaces(options):
    peer = time_call(run_python, "-c", "import causallearn.utils.cit", time_budget=10)
    ours = time_call(run_python, "-c", "import cigan_plugin", time_budget=10)
    yield "import cigan_plugin", ours, "import of utils.cit", peer
    yield "cigan --help", time_call(run_python, COMMAND, "--help"), "", np.nan
    with tempfile.TemporaryDirectory() as directory:
        simulate_table(12, 1000).to_csv(path := Path(directory, "table.csv"), index=False)
        ours = time_call(run_python, COMMAND, "discover", path)
        yield "cigan discover, 12 x 1000", ours, "", np.nan
    for n_variables in (12, 40, 200):
        truth = cigan.simulate.nonlinear_graph(n_variables, 20, seed=SEED)[1]
        yield f"plot, {n_variables} variables", time_call(draw_graph, truth), "", np.nan


PARTS = {
    "single": time_single,
    "order": time_order,
    "search": time_search,
    "real": time_real,
    "host": time_host,
    "gcit": time_gcit,
    "repeated": time_repeated,
    "workers": time_workers,
    "studies": time_studies,
    "interfaces": time_interfaces,
}


def main():
    argument_parser = create_argument_parser(__doc__)
    argument_parser.add_argument("--only", nargs="+", choices=list(PARTS))
    argument_parser.add_argument("--tables", type=Path, metavar="DIRECTORY", help="for part real")
    options = argument_parser.parse_args()
    names = options.only or [name for name in PARTS if name != "real" or options.tables]
    if "real" in names and not options.tables:
        argument_parser.error("--only real requires --tables DIRECTORY")
    warnings.simplefilter("ignore")
    # Exclude imports and compilation from the timings.
    discover(simulate_table(4, 100), "gcit")
    andrey.pc(simulate_table(4, 100), indep_test="rcot")
    andrey.boss(simulate_table(4, 100))
    for name in names:
        columns = ["work", "seconds", "beside", "its seconds"]
        table = pd.DataFrame(PARTS[name](options), columns=columns)
        table["times as fast"] = table["its seconds"] / table.seconds
        report_table(f"Speed: {name}", table.set_index("work"))


if __name__ == "__main__":
    main()
