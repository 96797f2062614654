"""How often `check` contradicts a true graph, and one with an edge removed.

python -m benchmarks.check [--quick]
"""

from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

import cigan_plugin as cigan
from benchmarks.common import (
    create_argument_parser,
    get_code_version,
    report_table,
    run_with_ledger,
)

N_VARIABLES, N_ROWS = 8, 1000


def simulate_networks(seed, *, noise_inside):
    """Return a table of random networks of each variable's parents, and its graph."""
    rng = np.random.default_rng(seed)
    truth = cigan.simulate.nonlinear_graph(N_VARIABLES, 20, seed=seed)[1]
    columns = {}
    for name in nx.topological_sort(truth):
        value = rng.choice([rng.normal, rng.laplace, rng.gumbel])(size=N_ROWS)
        if parents := [columns[parent] for parent in truth.pred[name]]:
            noise = rng.uniform(0.3, 0.8) * value / value.std()
            inputs = np.column_stack([noise * noise_inside, np.ones(N_ROWS), *parents])
            signal = np.tanh(inputs @ rng.normal(size=(inputs.shape[1], 10))) @ rng.normal(size=10)
            value = signal / signal.std() + noise
        columns[name] = (value - value.mean()) / value.std()
    return pd.DataFrame(columns), truth


MECHANISMS = {
    "additive": partial(cigan.simulate.nonlinear_graph, N_VARIABLES, N_ROWS),
    "random networks": partial(simulate_networks, noise_inside=False),
    "noise inside the networks": partial(simulate_networks, noise_inside=True),
}


def evaluate_check(mechanism, seed):
    table, truth = MECHANISMS[mechanism](seed=seed)
    edge = list(truth.edges)[np.random.default_rng(seed).integers(len(truth.edges))]
    result = cigan.check(table, nx.restricted_view(truth, [], [edge]), progress=False)
    suggested = [{a, b} for a, b in result[result.missing_edge][["a", "b"]].to_numpy()]
    true_result = cigan.check(table, truth, progress=False)
    return {
        "true graph contradicted": bool(true_result.contradicted.any()),
        "contradicted without a random edge": bool(result.contradicted.any()),
        "that edge named": set(edge) in suggested,
        "other edges named": len(suggested) - (set(edge) in suggested),
    }


def main():
    options = create_argument_parser(__doc__).parse_args()
    tasks = [(m, seed) for m in MECHANISMS for seed in range(10 if options.quick else 100)]
    results = run_with_ledger(
        "check", evaluate_check, tasks, lambda *_: get_code_version("rcit"), options.jobs
    )
    index = pd.Index([mechanism for mechanism, _ in tasks], name="mechanisms")
    metrics = pd.DataFrame(results.values(), index=index)
    report_table("Checks of a graph, per data set", metrics.groupby("mechanisms").mean())


if __name__ == "__main__":
    main()
