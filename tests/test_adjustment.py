"""DAGs and adjustment sets, against every DAG that a graph allows."""

import warnings
from itertools import chain, combinations, permutations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from cigan_plugin.graphs import Graph, as_graph
from cigan_plugin.graphs.adjustment import _is_visible
from cigan_plugin.graphs.convert import from_edges
from cigan_plugin.graphs.extension import find_blocking_edges
from tests.oracle import ARROW, CIRCLE, TAIL, compute_true_marks, make_random_problem


def parse_graph(*edges, names=None, kind=None):
    rows = [edge.split() for edge in edges]
    return from_edges(pd.DataFrame(rows, columns=["source", "mark", "target"]), names, kind)


def get_adjustment_set(graph, x, y):
    with warnings.catch_warnings(action="ignore"):
        return graph.adjustment_set(x, y)


def find_colliders(dag, adjacent):
    triples = ((a, b, c) for b in dag for a, c in combinations(sorted(dag.pred[b]), 2))
    return {(a, b, c) for a, b, c in triples if not adjacent[a, c]}


def enumerate_extensions(marks):
    """Yield every DAG that orients the undirected edges without a new collider."""
    arrows = nx.DiGraph((marks == TAIL) & (marks.T == ARROW))
    undirected = np.argwhere(np.triu((marks == TAIL) & (marks.T == TAIL))).tolist()
    for choice in product(*[[(a, b), (b, a)] for a, b in undirected]):
        dag = arrows.copy()
        dag.add_edges_from(choice)
        if find_colliders(dag, marks) == find_colliders(
            arrows, marks
        ) and nx.is_directed_acyclic_graph(dag):
            yield dag


def make_validity_check(dag, x, y):
    """Return a predicate on sets: the adjustment criterion of Shpitser, VanderWeele and Robins."""
    causal = nx.descendants(dag, x) & (nx.ancestors(dag, y) | {y})
    forbidden = causal.union(*(nx.descendants(dag, node) for node in causal))
    backdoor_graph = dag.copy()
    backdoor_graph.remove_edges_from((x, node) for node in causal)
    return lambda given: (
        not given & forbidden and nx.is_d_separator(backdoor_graph, {x}, {y}, given)
    )


def enumerate_subsets(nodes):
    return map(set, chain.from_iterable(combinations(nodes, k) for k in range(len(nodes) + 1)))


def make_random_arrows(seed, size=6, density=0.5):
    rng = np.random.default_rng(seed)
    order = rng.permutation(size)
    arrows = np.triu(rng.random((size, size)) < density, 1)[np.ix_(order, order)]
    return rng, arrows


def compute_common_marks(dags):
    arrows = np.any([nx.to_numpy_array(dag, sorted(dag)) for dag in dags], axis=0)
    return np.where(arrows, TAIL, ARROW * arrows.T)


@pytest.mark.parametrize("n_known", [0, 2], ids=["cpdag", "with knowledge"])
@pytest.mark.parametrize("seed", range(10))
def test_a_set_is_returned_exactly_when_one_is_valid_in_every_dag(seed, n_known):
    rng, arrows = make_random_arrows(seed)
    truth = nx.DiGraph(arrows)
    known = rng.permutation(truth.edges)[:n_known].tolist()
    allowed = enumerate_extensions(compute_true_marks(truth, 6, hidden_causes=False))
    allowed = [dag for dag in allowed if all(dag.has_edge(*edge) for edge in known)]
    graph = Graph(range(6), compute_common_marks(allowed), "cpdag")
    for x, y in permutations(range(6), 2):
        checks = [make_validity_check(dag, x, y) for dag in allowed]
        if (covariates := get_adjustment_set(graph, x, y)) is None:
            others = set(range(6)) - {x, y}
            assert not any(
                all(is_valid(given) for is_valid in checks) for given in enumerate_subsets(others)
            )
        else:
            assert all(is_valid(covariates) for is_valid in checks)


@pytest.mark.parametrize("seed", range(5))
def test_adjustment_set_minimizes_asymptotic_variance(seed):
    rng, arrows = make_random_arrows(seed)
    total = np.linalg.inv(np.eye(6) - arrows * rng.uniform(0.3, 1, arrows.shape))
    covariance, dag = total.T @ total, nx.DiGraph(arrows)

    def compute_asymptotic_variance(x, y, given):
        def compute_residual_variance(response, given):
            indices = [response, *given]
            return 1 / np.linalg.inv(covariance[np.ix_(indices, indices)])[0, 0]

        return compute_residual_variance(y, [x, *given]) / compute_residual_variance(x, given)

    graph = Graph(range(6), compute_true_marks(dag, 6, hidden_causes=False), "cpdag")
    for candidate, (x, y) in product([graph, as_graph(dag)], nx.transitive_closure_dag(dag).edges):
        if (covariates := get_adjustment_set(candidate, x, y)) is None:
            assert candidate is graph
            continue
        valid = filter(make_validity_check(dag, x, y), enumerate_subsets(set(dag) - {x, y}))
        assert compute_asymptotic_variance(x, y, covariates) == pytest.approx(
            min(compute_asymptotic_variance(x, y, s) for s in valid)
        )


def has_generalized_adjustment_set(marks, x, y):
    """Return whether a PAG admits any set, path by path as Perkovic et al. define it."""
    skeleton, possible_arrows = nx.Graph(marks != 0), nx.DiGraph((marks != 0) & (marks != ARROW))
    arrows = nx.DiGraph((marks == TAIL) & (marks.T == ARROW))
    causal = list(nx.all_simple_paths(possible_arrows, x, y))
    if not all(arrows.has_edge(*path[:2]) and _is_visible(marks, *path[:2]) for path in causal):
        return False
    forbidden = {z for p in causal for v in p[1:] for z in nx.descendants(possible_arrows, v) | {v}}
    given = (
        (nx.ancestors(possible_arrows, x) | nx.ancestors(possible_arrows, y)) - forbidden - {x, y}
    )

    def is_open(a, b, c):
        ends = marks[b, a], marks[b, c]
        if ends == (ARROW, ARROW):
            return bool((nx.descendants(arrows, b) | {b}) & given)
        return (TAIL in ends or (ends == (CIRCLE, CIRCLE) and not marks[a, c])) and b not in given

    paths = (path for path in nx.all_simple_paths(skeleton, x, y) if path not in causal)
    return not any(all(map(is_open, path, path[1:], path[2:])) for path in paths)


def test_pag_adjustment_set_is_valid_and_to_dag_preserves_d_separation():
    n_effects = 0
    for seed in range(12):
        dag, noise = make_random_problem(seed, hidden_causes=True)
        size = noise.shape[1]
        graph = Graph(range(size), compute_true_marks(dag, size, hidden_causes=True), "pag")
        extension = graph.to_dag()
        for x, y in permutations(range(size), 2):
            if (covariates := get_adjustment_set(graph, x, y)) is not None:
                assert make_validity_check(dag, x, y)(covariates)
                n_effects += nx.has_path(dag, x, y)
            assert (covariates is not None) == has_generalized_adjustment_set(graph.marks, x, y)
            given = {z for z in range(size) if (x + y + z) % 3 == 0} - {x, y}
            assert nx.is_d_separator(extension, x, y, given) == nx.is_d_separator(dag, x, y, given)
    assert n_effects >= 5


def test_a_visible_edge_of_a_pag_gets_a_set():
    graph = parse_graph("w o-> x", "v o-> x", "x --> y", "v --> y", "u o-> y")
    assert graph.adjustment_set("x", "y") == {"u", "v"}
    through_a_collider = parse_graph("w o-> c", "c <-> x", "c --> y", "x --> y")
    assert through_a_collider.adjustment_set("x", "y") == {"c"}


def test_an_exogenous_treatment_is_unconfounded():
    class Experiment(Graph):
        exogenous = ("x", "sex")

    graph = parse_graph("x --> y", "x --- sex", "sex --> y", kind="pag")
    assert get_adjustment_set(graph, "x", "y") is None
    assert Experiment(graph.names, graph.marks, "pag").adjustment_set("x", "y") == {"sex"}


def test_an_edge_left_open_by_a_conflict_may_point_either_way():
    assert parse_graph("x --> m", "m --> y", "m --- z", "w --> z", "w --> x").adjustment_set(
        "x", "y"
    ) == {"w"}


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (parse_graph("x --- m", "m --- y"), "direction of x --- m is open"),
        (parse_graph("x o-> y"), "hidden cause may lie behind x o-> y"),
        (parse_graph("x --> y", kind="pag"), "hidden cause may lie behind x --> y"),
        (parse_graph("y --> x"), "y causes x"),
        (parse_graph("x <-> y"), "does not cause y"),
        (parse_graph("x --> m", "m --> y", "x <-> y"), "no set blocks"),
        (
            parse_graph("x --> a", "a --> m", "m --> y", "x <-> m"),
            "path through m may be confounded",
        ),
        (parse_graph("x --- y", kind="skeleton"), "no directions"),
    ],
)
def test_missing_adjustment_set_warns_with_the_reason(graph, reason):
    with pytest.warns(UserWarning, match=reason) as caught:
        assert graph.adjustment_set("x", "y") is None
    assert caught[0].filename == __file__


def test_invalid_queries_raise():
    with pytest.raises(ValueError, match="Did you mean 'x'"):
        parse_graph("x --> y").adjustment_set("X", "y")
    with pytest.raises(ValueError, match="both 'x'"):
        parse_graph("x --> y").adjustment_set("x", "x")
    with pytest.raises(ValueError, match="cycle 'a' --> 'b' --> 'c' --> 'a'"):
        parse_graph("a --> b", "b --> c", "c --> a").to_dag()


def test_adjustment_set_is_valid_with_500_variables():
    dag = nx.DiGraph(make_random_arrows(0, 500, 0.012)[1])
    x, y = (path := nx.dag_longest_path(dag))[2], path[-1]
    for kind in "dag", "pag":
        covariates = Graph(range(500), compute_common_marks([dag]), kind).adjustment_set(x, y)
        assert make_validity_check(dag, x, y)(covariates)


def test_to_dag_adds_no_collider_unless_there_are_blocking_edges():
    n_blocked = 0
    for seed in range(150):
        rng, arrows = make_random_arrows(seed)
        marks = np.where(arrows, TAIL, arrows.T * rng.choice([TAIL, ARROW, ARROW], arrows.shape))
        graph = Graph(range(6), marks, "cpdag")
        dag, extensions = (
            graph.to_dag(),
            [set(candidate.edges) for candidate in enumerate_extensions(marks)],
        )
        assert nx.is_directed_acyclic_graph(dag)
        assert nx.utils.edges_equal(dag.to_undirected().edges, graph.skeleton.edges)
        assert all(dag.has_edge(a, b) for a, b, mark in graph.triples() if mark == "-->")
        assert (
            (set(dag.edges) in extensions) == bool(extensions) == (not find_blocking_edges(marks))
        )
        n_blocked += not extensions
        reversed_graph = Graph(range(5, -1, -1), marks[::-1, ::-1], "cpdag")
        assert set(reversed_graph.to_dag().edges) == set(dag.edges)
    assert n_blocked > 20


def test_blocking_edges_are_minimal():
    graph = parse_graph("a --> b", "b --- c", "d --> c", "a --- e", "f --> g", "g --> h", "h --> f")
    blocking = {graph.names[i] + graph.names[j] for i, j in find_blocking_edges(graph.marks)}
    assert blocking == {"bc", "fg", "fh", "gh"}


def test_open_edges_follow_a_graphs_order_as_far_as_the_arrows_allow():
    class Ordered(Graph):
        order = "edcba"

    graph = parse_graph("a --> b", "b --- c", "c --- d", "d --- e")
    dag = Ordered(graph.names, graph.marks, "cpdag").to_dag()
    guessed = {a + b: is_guessed for a, b, is_guessed in dag.edges(data="guessed")}
    assert guessed == {"ab": False, "cb": True, "dc": True, "ed": True}


def test_hidden_causes_become_named_nodes_and_close_no_cycle():
    dag = parse_graph("a --> b", "b o-> c", "c o-> a").to_dag()
    assert dict(dag.nodes(data="hidden"))["hidden cause of a and c"]
    assert set(dag["hidden cause of a and c"]) == {"a", "c"}
    assert nx.is_directed_acyclic_graph(dag)


def test_dowhy_recovers_a_known_effect():
    from dowhy import CausalModel

    from cigan_plugin import discover

    price, age, e1, e2, e3 = np.random.default_rng(0).normal(size=(5, 2000))
    dose = price + age + e1
    sleep = 2 * dose + 3 * age + e2
    table = pd.DataFrame(
        {"price": price, "age": age, "dose": dose, "sleep": sleep, "mood": sleep + e3}
    )
    graph = discover(table, "fisherz", algorithm="pc", alpha=0.01)
    assert graph.adjustment_set("dose", "sleep") == {"age"}
    model = CausalModel(table, "dose", "sleep", graph=graph.to_dag())
    estimate = model.estimate_effect(model.identify_effect(), "backdoor.linear_regression")
    assert estimate.value == pytest.approx(2, abs=0.05)
