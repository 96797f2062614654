"""The order search: its graph, its arrows and its evidence."""

from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import cigan_plugin as cigan
from benchmarks.column_types import CASES, count_correct
from benchmarks.mechanisms import simulate_table
from benchmarks.mixed_tables import simulate_mixed_table
from tests.test_search import CHAIN, Spy, format_edges, serialize_result, spy  # noqa: F401

ORDER_SEARCHES = ["order", "order-fci"]


def draw_noise(count, n=1000, seed=0):
    return np.random.default_rng(seed).normal(size=(count, n))


def count_errors(graph, truth):
    """Count the false, missed and reversed edges."""
    found = set(map(frozenset, graph.skeleton.edges))
    arrows = graph.edges.query("mark == '-->'")
    backwards = sum(map(truth.has_edge, arrows.target, arrows.source))
    return len(found ^ set(map(frozenset, truth.edges))) + backwards


def test_it_is_the_default_with_our_tests_alone():
    assert cigan.discover(CHAIN).settings["algorithm"] == "order"
    assert cigan.discover(CHAIN, "fisherz").settings["algorithm"] == "pc"


@pytest.mark.parametrize(
    "kind", ["monotone maps", "low noise", "networks", "changing spread", "products", "mixed"]
)
def test_recovers_random_graphs(kind):
    table, truth = simulate_table(kind, 8, 1000, 3, seed=7)
    assert count_errors(cigan.discover(table), truth) <= 2


def test_a_linear_gaussian_chain_stays_open_and_a_collider_does_not():
    assert format_edges(cigan.discover(CHAIN)) == {"X1 --- X2", "X2 --- X3"}
    a, b, e, other = draw_noise(4)
    graph = cigan.discover(np.column_stack([a, b, a + b + e, a + b + e + other]))
    assert format_edges(graph) == {"X1 --> X3", "X2 --> X3", "X3 --> X4"}
    assert set(graph.edges["oriented_by"]) == {"independence"}


@pytest.mark.parametrize(
    "effect",
    [
        lambda x, e: np.sin(2 * x) + 0.4 * e,
        lambda x, e: x + np.exp(0.6 * e) * 1.5,
        lambda x, e: x + np.exp(0.5 * x) * e,
    ],
    ids=["curve", "skewed noise", "changing spread"],
)
def test_noise_decides_a_pair(effect):
    x, e = draw_noise(2, 2000)
    graph = cigan.discover(pd.DataFrame({"y": effect(x, e), "x": x}))
    assert format_edges(graph) == {"x --> y"}
    assert graph.why("y", "x").oriented_by == "noise"
    assert "y <-- x follows from a model of the noise" in repr(graph.why("y", "x"))


@pytest.mark.parametrize("dtype", [int, "category"])
def test_noise_draws_no_arrow_from_a_column_of_few_levels(dtype):
    rng = np.random.default_rng(0)
    kind = rng.integers(7, size=2000)
    # A multinomial logistic effect of y on kind gives the same joint distribution.
    y = np.array([0, 3, -2, 5, 1, -4, 2])[kind] / 3 + rng.normal(size=2000)
    graph = cigan.discover(pd.DataFrame({"kind": pd.Series(kind, dtype=dtype), "y": y}))
    assert format_edges(graph) == {"kind --- y"}


def test_a_model_that_does_not_fit_decides_nothing():
    x, e, pick = draw_noise(3, 2000)
    # The noise is skewed one way on the left, and the other way on the right.
    y = np.sin(1.5 * x) + 0.4 * np.sign(x) * (np.exp(0.7 * e) - 1.28) + 0.05 * pick
    graph = cigan.discover(pd.DataFrame({"x": x, "y": y}))
    assert format_edges(graph) == {"x --- y"}
    assert list(graph.to_dag().edges) == [("x", "y")]


@pytest.mark.parametrize(
    "effect", [lambda a, b, e: a * b + e, lambda a, b, e: a + np.exp(b / 2) * e]
)
def test_parents_that_act_only_through_a_product_or_the_spread(effect):
    a, b, e, *others = draw_noise(7)
    graph = cigan.discover(np.column_stack([a, b, effect(a, b, e), *others]))
    assert format_edges(graph) == {"X1 --> X3", "X2 --> X3"}


def test_an_edge_whose_paths_cancel_is_kept():
    a, b, c, e, other = draw_noise(5, 2000)
    middle = a + e
    graph = cigan.discover(np.column_stack([a, b, c, middle, middle - a + b + c + other]))
    assert graph.skeleton.degree["X5"] == 4


def test_categories_that_interact():
    a, b, flip, extra = draw_noise(4) > np.array([[0.3], [-0.2], [1.5], [0]])
    graph = cigan.discover(pd.DataFrame({"a": a, "b": b, "y": a ^ b ^ flip, "extra": extra}))
    assert sorted(graph.skeleton["y"]) == ["a", "b"]


def test_a_hub_with_thirty_children_takes_few_tests():
    hub, *rest = draw_noise(31)
    graph = cigan.discover(np.column_stack([hub, *(0.5 * hub + e for e in rest)]))
    assert graph.skeleton.degree["X1"] == 30
    assert len(graph.edges) <= 32
    assert graph.n_tests < 300


def test_independent_columns_get_few_edges():
    assert sum(len(cigan.discover(draw_noise(40, 300, seed).T).edges) for seed in range(4)) <= 4


def test_a_weak_edge_beyond_the_scores_sample_is_found():
    a, b, e = draw_noise(3, 120_000)
    graph = cigan.discover(np.column_stack([a, b, a + 0.018 * b + e]))
    assert sorted(graph.skeleton["X3"]) == ["X1", "X2"]


@pytest.mark.parametrize("algorithm", ORDER_SEARCHES)
def test_column_order_and_units_change_nothing(algorithm):
    table, _ = simulate_table("mixed", 8, 400, 3, seed=1)
    graph = cigan.discover(table, algorithm=algorithm)
    assert serialize_result(
        cigan.discover(table.iloc[:, ::-1], algorithm=algorithm)
    ) == serialize_result(graph)
    numbers = table.select_dtypes("number")
    rescaled = cigan.discover(table.assign(**(3 - 1000 * numbers)), algorithm=algorithm)
    np.testing.assert_array_equal(rescaled.marks, graph.marks)


@pytest.mark.parametrize("algorithm", ORDER_SEARCHES)
def test_every_pair_has_evidence_and_it_is_saved(algorithm, tmp_path):
    table, _ = simulate_table("additive", 7, 500, 2, seed=2)
    graph = cigan.discover(table, algorithm=algorithm)
    for a, b in combinations(table, 2):
        reason = graph.why(a, b)
        assert 0 <= reason.p_value <= (0.05 if reason.adjacent else 1)
        assert reason.status == ("dependent" if reason.adjacent else "separated")
        if not reason.by_score:
            assert reason.p_value == cigan.RCIT(table)(a, b, reason.given)
    graph.save(tmp_path / "graph.json")
    loaded = cigan.load(tmp_path / "graph.json")
    assert (serialize_result(loaded), loaded.order) == (serialize_result(graph), graph.order)


@pytest.mark.parametrize("algorithm", ORDER_SEARCHES)
@pytest.mark.parametrize("max_depth", [0, 1])
def test_any_test_judges_the_edges_within_max_depth(algorithm, max_depth, spy):  # noqa: F811
    table, truth = simulate_table("linear", 8, 1000, 3, seed=3)
    graph = cigan.discover(table, "spy", algorithm=algorithm, max_depth=max_depth)
    assert max(len(given) for _, given in spy) == max_depth
    assert count_errors(graph, truth) <= 4


@pytest.mark.parametrize("algorithm", ORDER_SEARCHES)
def test_knowledge_is_obeyed(algorithm):
    table, truth = simulate_table("additive", 7, 500, 3, seed=4)
    backwards = list(nx.topological_sort(truth))[::-1]
    a, b = next(
        e for e in truth.edges if set(e) <= set(backwards[:3]) or set(e) <= set(backwards[3:])
    )
    c, d = next(pair for pair in combinations(backwards, 2) if not truth.has_edge(*pair[::-1]))
    knowledge = cigan.Knowledge(
        tiers=[backwards[:3], backwards[3:]], forbidden=[(a, b), (b, a)], required=[(c, d)]
    )
    graph = cigan.discover(table, algorithm=algorithm, knowledge=knowledge)
    assert f"{c} --> {d}" in format_edges(graph)
    assert graph.why(a, b).status == "forbidden"
    dag = graph.to_dag()
    assert not any(
        nx.has_path(dag, late, early) for late in backwards[3:] for early in backwards[:3]
    )


@pytest.mark.parametrize("algorithm", [*ORDER_SEARCHES, "pc", "fci"])
def test_an_exogenous_variable_takes_no_arrowhead(algorithm):
    a, b, e = draw_noise(3)
    table = pd.DataFrame({"a": a, "b": b, "c": a + b + e})
    graph = cigan.discover(table, algorithm=algorithm, knowledge=cigan.Knowledge(exogenous=["c"]))
    assert {"c --> a", "c --> b"} <= format_edges(graph)


def test_a_hidden_cause_is_found_and_its_extra_edge_removed():
    a, d, hidden, e, other = draw_noise(5, 3000)
    table = pd.DataFrame({"a": a, "b": a + hidden + e / 2, "c": d + hidden + other / 2, "d": d})
    assert format_edges(cigan.discover(table, algorithm="order-fci")) == {
        "a o-> b",
        "b <-> c",
        "d o-> c",
    }


@pytest.mark.parametrize("algorithm", ORDER_SEARCHES)
def test_constant_columns_and_tiny_tables(algorithm):
    with pytest.warns(UserWarning, match="X4"):
        graph = cigan.discover(np.column_stack([CHAIN, np.ones(300)]), algorithm=algorithm)
    assert graph.why("X1", "X4").status == "constant"
    assert len(graph.edges) == 2
    with pytest.warns(UserWarning, match="Constant"):
        assert cigan.discover(np.ones((30, 2)), algorithm=algorithm).edges.empty
    assert len(cigan.discover(draw_noise(30, 20).T, algorithm=algorithm).edges) <= 4


def test_missing_values_neither_add_edges_nor_decide_arrows():
    n_correct = 0
    for rng in map(np.random.default_rng, range(20)):
        data = rng.normal(size=(1500, 4)).cumsum(axis=1)
        data[rng.random(data.shape) < [0, 0.4, 0.1, 0]] = np.nan
        edges = format_edges(cigan.discover(data, missing="drop"))
        n_correct += edges == {"X1 --- X2", "X2 --- X3", "X3 --- X4"}
    assert n_correct >= 18


@pytest.mark.parametrize("case", CASES)
def test_ordinary_column_types(case):
    assert count_correct(case, 1000, range(10)) >= 9


@pytest.mark.parametrize("effects", ["monotone", "curved"])
def test_recovers_mixed_tables(effects):
    tables = [simulate_mixed_table(effects, seed) for seed in range(200, 204)]
    assert sum(count_errors(cigan.discover(table), truth) for table, truth in tables) <= 4


@pytest.mark.parametrize("algorithm", ORDER_SEARCHES)
@pytest.mark.parametrize("max_parents", [1, 2])
def test_max_parents_keeps_the_strongest(algorithm, max_parents):
    a, b, c, e = draw_noise(4)
    table = pd.DataFrame({"c": c, "b": b, "a": a, "y": 3 * a + 2 * b + c + e})
    knowledge = cigan.Knowledge(sinks=["y"])
    graph = cigan.discover(table, algorithm=algorithm, max_parents=max_parents, knowledge=knowledge)
    assert sorted(graph.skeleton["y"]) == ["a", "b"][:max_parents]


def test_the_seed_decides_the_start_and_the_imputation():
    data = CHAIN.copy()
    data[np.random.default_rng(0).random(data.shape) < 0.3] = np.nan
    graphs = [cigan.discover(data, missing="drop", seed=seed) for seed in (0, 0, 1)]
    first, again, other = (graph.why("X1", "X2").edge_margin for graph in graphs)
    assert first == again != other
    assert len({cigan.discover(CHAIN, seed=seed).order for seed in range(6)}) > 1


def test_margins_are_the_losses_of_penalized_likelihood():
    a, b, e, other = draw_noise(4, 2000)
    graph = cigan.discover(
        np.column_stack([a, b, a + b + e, other, other + draw_noise(1, 2000, 1)[0]])
    )
    # Without one cause the variance doubles, and reversing its arrow takes one more edge.
    assert graph.why("X1", "X3").edge_margin == pytest.approx(1000 * np.log(2), rel=0.1)
    assert 2 < graph.why("X1", "X3").direction_margin < 10
    assert graph.why("X4", "X5").direction_margin == pytest.approx(0, abs=0.1)
    assert graph.settings["edge_alpha"] == 0.05 / 10


def test_rounding_decides_nothing():
    table = load_breast_cancer(as_frame=True).data.iloc[:, :12]
    # Ties stay ties, and every sum rounds differently.
    perturbed = table * (1 + 1e-7 * np.sin(1e4 * table))
    graphs = [cigan.discover(t, rows="independent") for t in (table, perturbed)]
    assert format_edges(graphs[0]) == format_edges(graphs[1])
