"""With a d-separation oracle, the searches return the graph that the true DAG defines."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from cigan_plugin.search import Knowledge, discover
from tests.oracle import ARROW, CIRCLE, TAIL, compute_true_marks, make_random_problem


def run_oracle_search(dag, n_observed, **settings):
    noise = np.random.default_rng(0).normal(size=(30, n_observed))
    return discover(noise, "d_separation", true_dag=dag, **settings)


def parse_dag(text):
    return nx.DiGraph(tuple(map(int, edge.split(">"))) for edge in text.split())


def test_reference_gives_the_textbook_graphs():
    y_shape = parse_dag("0>2 1>2 2>3")
    o, t, a = CIRCLE, TAIL, ARROW
    pag = [[0, 0, o, 0], [0, 0, o, 0], [a, a, 0, t], [0, 0, a, 0]]
    assert compute_true_marks(y_shape, 4, hidden_causes=True).tolist() == pag
    chain = [[0, t, 0], [t, 0, t], [0, t, 0]]
    assert compute_true_marks(parse_dag("0>1 1>2"), 3, hidden_causes=False).tolist() == chain


@pytest.mark.parametrize("algorithm", ["pc", "fci"])
@pytest.mark.parametrize("seed", [*range(40), 63, 145])  # The last two need FCI's rules 2 and 10.
def test_random_graphs_are_exact(algorithm, seed):
    dag, noise = make_random_problem(seed, hidden_causes=algorithm == "fci")
    graph = discover(noise, "d_separation", true_dag=dag, algorithm=algorithm)
    truth = compute_true_marks(dag, noise.shape[1], hidden_causes=algorithm == "fci")
    np.testing.assert_array_equal(graph.marks, truth)
    assert graph.conflicts == []


HARD_GRAPHS = {
    "no selection bias": (5, "0>4 1>0 1>2 1>3 2>0 2>4 3>2 5>2 5>3"),
    "no unjustified tail": (7, "2>0 2>1 2>5 2>6 4>5 5>1 6>3 7>1 7>6"),
    "far separating set": (7, "7>0 7>1 8>1 8>5 9>4 9>3 10>3 10>6 2>5 2>6 1>4 5>4 3>0 6>0"),
    "discriminated non-collider": (4, "0>1 2>1 1>3 2>3"),
    "discriminated collider": (4, "0>1 4>1 4>2 5>2 5>3 1>3"),
    "long discriminating path": (5, "0>1 5>1 5>2 3>2 1>4 2>4 3>4"),
    "uncovered cycle": (4, "0>1 0>2 1>3 2>3"),
}


@pytest.mark.parametrize(("n_observed", "edges"), HARD_GRAPHS.values(), ids=HARD_GRAPHS)
def test_fci_is_exact_on_hard_graphs(n_observed, edges):
    dag = parse_dag(edges)
    truth = compute_true_marks(dag, n_observed, hidden_causes=True)
    np.testing.assert_array_equal(run_oracle_search(dag, n_observed, algorithm="fci").marks, truth)


@pytest.mark.parametrize("algorithm", ["pc", "fci"])
@pytest.mark.parametrize("seed", range(25))
def test_true_knowledge_adds_only_true_marks(algorithm, seed):
    dag, noise = make_random_problem(seed, hidden_causes=algorithm == "fci")
    n = noise.shape[1]
    truth = compute_true_marks(dag, n, hidden_causes=algorithm == "fci")
    rng = np.random.default_rng(seed)
    order = [f"X{i + 1}" for i in nx.topological_sort(dag) if i < n and rng.random() < 0.7]
    absent = [(f"X{i + 1}", f"X{j + 1}") for i, j in combinations(range(n), 2) if not truth[i, j]]
    banned = absent[::3]
    knowledge = Knowledge(
        tiers=[order[:2], order[2:]], forbidden=banned + [pair[::-1] for pair in banned]
    )
    graph = discover(noise, "d_separation", true_dag=dag, algorithm=algorithm, knowledge=knowledge)
    np.testing.assert_array_equal(graph.marks != 0, truth != 0)
    assert graph.marks[truth == ARROW].tolist() == [ARROW] * (truth == ARROW).sum()
    for i, j in np.argwhere(graph.marks == ARROW):
        assert not nx.has_path(dag, i, j)
        assert graph.marks[j, i] != TAIL or nx.has_path(dag, j, i)


def test_knowledge_triggers_meek_rule_4():
    dag = parse_dag("0>1 0>2 0>3 1>2 2>3")
    graph = run_oracle_search(dag, 4, knowledge=Knowledge(required=[("X2", "X3"), ("X3", "X4")]))
    assert (graph.marks[0, 3], graph.marks[3, 0]) == (TAIL, ARROW)
    assert (graph.marks[0, 1], graph.marks[1, 0]) == (TAIL, TAIL)


def test_knowledge_triggers_zhang_rule_8():
    knowledge = Knowledge(required=[("X1", "X2"), ("X2", "X3")])
    graph = run_oracle_search(parse_dag("0>1 1>2 0>2"), 3, algorithm="fci", knowledge=knowledge)
    assert (graph.marks[0, 2], graph.marks[2, 0]) == (TAIL, ARROW)


def test_fci_finds_overlapping_separating_sets_beyond_the_neighbors():
    n, n_beyond_pc = 11, 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        dag = nx.empty_graph(n, create_using=nx.DiGraph)
        for first, second in [(n, n + 1), (n + 2, n + 3)]:
            root, u, v, x, y = sorted(rng.choice(n, 5, replace=False).tolist())
            dag.add_edges_from([(root, u), (root, v), (u, y), (v, x)])
            dag.add_edges_from([(first, u), (first, x), (second, v), (second, y)])
        dag.add_edges_from(pair for pair in combinations(range(n), 2) if rng.random() < 0.04)
        truth = np.zeros((n, n), dtype=bool)
        for x, y in combinations(range(n), 2):
            separator = nx.find_minimal_d_separator(dag, x, y, restricted=set(range(n)))
            truth[x, y] = truth[y, x] = separator is None
        np.testing.assert_array_equal(run_oracle_search(dag, n, algorithm="fci").marks != 0, truth)
        n_beyond_pc += np.count_nonzero(run_oracle_search(dag, n).marks) > truth.sum()
    assert n_beyond_pc >= 5
