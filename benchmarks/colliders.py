"""Compare rules for PC's colliders: the accuracy of the arrows against the tests they add.

Run from the repository's root: python -m benchmarks.colliders
"""

from collections import Counter
from functools import partial
from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks import common
from cigan_plugin.citests import run_queries
from cigan_plugin.citests.resolve import as_test
from cigan_plugin.graphs.graph import ARROW, TAIL
from cigan_plugin.search import Knowledge, discover
from cigan_plugin.search.constraint.pc import find_colliders, run_pc
from cigan_plugin.search.problem import Problem
from cigan_plugin.simulate import nonlinear_graph

ALPHA = 0.05


def classify_by_separating_set(skeleton):
    """Apply the original rule: the middle node is a collider if it is not in the separating set."""
    yield from ()
    return {
        (x, middle, y): middle not in skeleton.evidence[x, y].given
        for x, middle, y in skeleton.iter_unshielded_triples()
    }


def classify_by_all_subsets(compute_margin, skeleton):
    """Test each triple's endpoints given all subsets of their neighbors; margin > 0: collider."""
    triples = list(skeleton.iter_unshielded_triples())
    sets = {
        (x, y): {
            given
            for neighbors in (skeleton.neighbors[x], skeleton.neighbors[y])
            for size in range(len(neighbors) + 1)
            for given in combinations(sorted(neighbors), size)
        }
        | {skeleton.evidence[x, y].given}
        for x, _, y in triples
    }
    results = yield from skeleton.request_results(
        [(*pair, s) for pair in sets for s in sets[pair]], "colliders"
    )
    is_collider = {}
    for x, middle, y in triples:
        p_without = np.array([results[x, y, s].pvalue for s in sets[x, y] if middle not in s])
        p_with = np.array([results[x, y, s].pvalue for s in sets[x, y] if middle in s])
        if margin := compute_margin(p_without, p_with):
            is_collider[x, middle, y] = margin > 0
    return is_collider


# From the p-values given the sets without the middle node (a) and with it (b).
MARGINS = {
    "largest p-value": lambda a, b: a.max() - b.max(),
    "majority": lambda a, b: sum(a > ALPHA) - sum(b > ALPHA),
    "conservative": lambda a, b: int(any(a > ALPHA)) - int(any(b > ALPHA)),
}
RULES = {"separating set": classify_by_separating_set, "two checks (used)": find_colliders}
RULES |= {name: partial(classify_by_all_subsets, margin) for name, margin in MARGINS.items()}


def simulate_linear_graph(n_variables, n, *, degree, seed):
    """Return linear Gaussian data on the graph that `nonlinear_graph` draws."""
    table, dag = nonlinear_graph(n_variables, n, degree=degree, seed=seed)
    rng = np.random.default_rng(seed)
    for name in nx.topological_sort(dag):
        total = rng.normal(size=n)
        for parent in dag.predecessors(name):
            total += rng.choice([-1, 1]) * rng.uniform(0.4, 1) * table[parent].to_numpy()
        table[name] = total / total.std()
    return table, dag


def evaluate_rule(test, rule, true_arrows):
    """Run PC with the rule; count its arrows, and the queries and sets that only it needs."""
    names = test.table.names
    variables, constraints = tuple(range(len(names))), Knowledge().to_constraints(names)
    problem = Problem(test.table, variables, constraints, False, ALPHA, len(names), 512)
    steps, results = run_pc(problem, rule), None
    search, extra = set(), set()
    try:
        while True:
            batch = steps.send(results)
            (extra if batch.stage == "colliders" else search).update(batch.queries)
            results = run_queries([(test, batch.queries)])[0]
    except StopIteration as stop:
        arrows = stop.value.to_marks(TAIL) == ARROW
    search_sets = {given for *_, given in search}
    return {
        "right": (arrows & true_arrows).sum(),
        "found": arrows.sum(),
        "true": true_arrows.sum(),
        "tests": len(search),
        "extra tests": len(extra - search),
        "sets": len(search_sets),
        "extra sets": len({given for *_, given in extra} - search_sets),
    }


def main():
    argument_parser = common.create_argument_parser(__doc__)
    argument_parser.add_argument("--seeds", type=int, default=8, help="graphs per size and density")
    argument_parser.add_argument("--tests", nargs="+", default=["fisherz", "rcit"])
    options = argument_parser.parse_args()
    for name in options.tests:
        simulate = simulate_linear_graph if name == "fisherz" else nonlinear_graph
        totals = {rule: Counter() for rule in RULES}
        sizes = [(10, 500), (20, 1000)]
        for (n_variables, n), degree, seed in product(sizes, [2, 3.5], range(options.seeds)):
            table, dag = simulate(n_variables, n, degree=degree, seed=seed)
            indexed_dag = nx.relabel_nodes(dag, table.columns.get_loc)
            cpdag = discover(table, "d_separation", true_dag=indexed_dag, progress=False)
            test = as_test(name, table, {})
            for label, rule in RULES.items():
                totals[label].update(evaluate_rule(test, rule, cpdag.marks == ARROW))
        total = pd.DataFrame(totals).T
        report = {
            "precision": total["right"] / total["found"],
            "recall": total["right"] / total["true"],
            "F1": 2 * total["right"] / (total["found"] + total["true"]),
            "extra tests %": 100 * total["extra tests"] / total["tests"],
            "extra sets %": 100 * total["extra sets"] / total["sets"],
        }
        common.report_table(f"Collider rules, {name}", pd.DataFrame(report).rename_axis("rule"))


if __name__ == "__main__":
    main()
