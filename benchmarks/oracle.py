"""Check PC and FCI with a d-separation oracle against graphs derived from the true DAG.

Run from the repository's root: python -m benchmarks.oracle
"""

import argparse
from collections import Counter

import numpy as np

from cigan_plugin.search import discover
from tests.oracle import compute_true_marks, make_random_problem


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=1000, help="per algorithm")
    n_graphs = parser.parse_args().graphs
    failed = False
    for algorithm in ("pc", "fci"):
        failed_seeds, marks = [], Counter()
        for seed in range(n_graphs):
            dag, placeholder = make_random_problem(seed, hidden_causes=algorithm == "fci")
            graph = discover(
                placeholder, "d_separation", true_dag=dag, algorithm=algorithm, progress=False
            )
            truth = compute_true_marks(dag, len(graph.names), hidden_causes=algorithm == "fci")
            marks.update(graph.edges["mark"])
            if not np.array_equal(graph.marks, truth) or graph.conflicts:
                failed_seeds.append(seed)
        print(f"{algorithm}: {n_graphs} graphs, wrong at seeds {failed_seeds}; edges {dict(marks)}")
        failed |= bool(failed_seeds)
    return failed


if __name__ == "__main__":
    raise SystemExit(main())
