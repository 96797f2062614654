"""Checking a graph against a table, and agreement between graphs."""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest

from cigan_plugin.search import Stability, stability
from cigan_plugin.search.analyses.multiple_testing import check, list_implied_independences
from tests.oracle import make_random_problem
from tests.test_adjustment import parse_graph

TRUE_DAG = nx.DiGraph(["wa", "ab", "bc", "dc", "ce"])


def simulate_table(seed=0):
    w, d, *noise = np.random.default_rng(seed).normal(size=(6, 500))
    a = 2 * np.tanh(w) + 0.5 * noise[0]
    b = np.abs(a) + a / 2 + 0.5 * noise[1]
    c = np.sin(b) + d + 0.5 * noise[2]
    return pd.DataFrame({"w": w, "a": a, "b": b, "c": c, "d": d, "e": c + noise[3]})


def format_pairs(rows):
    return set(rows["a"] + rows["b"])


@pytest.mark.parametrize("seed", range(10))
def test_every_separable_pair_is_listed_with_a_separating_set(seed):
    dag, noise = make_random_problem(seed, hidden_causes=True)
    measured = range(noise.shape[1])
    independences = {(a, b): given for a, b, given in list_implied_independences(dag, measured)}
    for a, b in nx.complete_graph(measured).edges:
        ancestors = (nx.ancestors(dag, a) | nx.ancestors(dag, b)) & set(measured) - {a, b}
        assert ((a, b) in independences) == nx.is_d_separator(dag, a, b, ancestors)
    assert all(nx.is_d_separator(dag, *pair, given) for pair, given in independences.items())
    assert set().union(*independences.values()) <= set(measured)


def test_a_true_graph_is_seldom_contradicted():
    results = [check(simulate_table(seed), TRUE_DAG) for seed in range(20)]
    assert sum(result["contradicted"].any() for result in results) <= 2
    assert [len(result) for result in results] == [10] * 20


def test_missing_edge_is_distinguished_from_the_dependences_it_induces():
    result = check(simulate_table(), nx.restricted_view(TRUE_DAG, [], [("a", "b")]))
    assert format_pairs(result[result["contradicted"]]) == {"ab", "wb"}
    assert format_pairs(result[result["missing_edge"]]) == {"ab"}
    ax = result.plot()
    assert ax.get_yticklabels()[0].get_text() == "a ⊥ b | w"
    assert ax.get_title().startswith("2 of 11 independences contradicted")
    plt.close("all")


def test_hidden_causes_explain_a_dependence():
    table = simulate_table().drop(columns="c")
    marked = TRUE_DAG.copy()
    marked.nodes["c"]["hidden"] = True
    pag = parse_graph("w o-o a", "a o-o b", "b o-> e", "d o-> e")
    for result in check(table, TRUE_DAG, hidden=["c"]), check(table, marked), check(table, pag):
        assert format_pairs(result) == {"wb", "wd", "we", "ad", "ae", "bd"}
        assert not result["contradicted"].any()
    with pytest.raises(ValueError, match=r"'c', which is not a column.*hidden"):
        check(table, TRUE_DAG)


def test_untestable_query_has_no_pvalue():
    with pytest.warns(UserWarning, match="[Cc]onstant"):
        result = check(simulate_table().assign(d=1.0), TRUE_DAG)
    assert format_pairs(result[result["p_value"].isna()]) == {"wd", "ad", "bd", "de"}


def test_a_complete_graph_implies_nothing():
    result = check(simulate_table().to_numpy(), nx.DiGraph([(0, 1)]))
    assert result.shape == (0, 7)
    assert result.plot().texts[0].get_text() == "nothing to test"
    plt.close("all")


def test_lagged_graph_implies_no_independence_among_lagged_variables():
    series = np.random.default_rng(0).normal(size=(500, 2))
    for t in range(1, 500):
        series[t] += 0.6 * series[t - 1] + (0, 0.6 * series[t - 1, 0])
    own_past = [("X1[t-1]", "X1"), ("X2[t-1]", "X2")]
    result = check(series, nx.DiGraph(own_past), lags=1)
    assert format_pairs(result[result["missing_edge"]]) == {"X2X1[t-1]"}
    assert "X1[t-1]X2[t-1]" not in format_pairs(result)


def test_skeleton_is_rejected():
    with pytest.raises(ValueError, match="without directions"):
        check(simulate_table(), nx.path_graph("wab"))


def make_stability(*graphs, kind="cpdag"):
    names = list("abc")
    return Stability([parse_graph(*edges, kind=kind, names=names) for edges in graphs])


def test_stability_counts_directions_and_lists_the_more_frequent_first():
    result = make_stability(
        ["b --> a"], ["b o-> a", "a <-> c"], ["a --> b"], ["a o-o b"], kind="pag"
    )
    assert result.edges.values.tolist() == [
        ["b", "a", 1, 0.5, 0.25, 0, 0.25],
        ["a", "c", 0.25, 0, 0, 0.25, 0],
    ]
    assert result.consensus().triples() == [("a", "b", "o-o")]
    assert result.consensus(0).edges["mark"].tolist() == ["o-o", "<->"]


def test_simple_majority_does_not_orient_an_edge():
    ab, ba = ["a --> b"], ["b --> a"]
    assert make_stability(ab, ab, ab, ba, ba).consensus().triples() == [("a", "b", "---")]
    assert make_stability(ab, ab, ba).consensus().triples() == [("a", "b", "-->")]


def test_a_consensus_has_no_cycle():
    ab, bc, ca = "a --> b", "b --> c", "c --> a"
    result = make_stability([ab, bc], [ab, bc], [bc, ca], [ab, ca])
    assert result.consensus().triples() == [("a", "b", "-->"), ("a", "c", "---"), ("b", "c", "-->")]
    assert make_stability([], []).consensus().edges.empty


@pytest.mark.parametrize("algorithm", ["pc", "fci", "order", "order-fci"])
def test_the_consensus_of_subsamples_is_the_true_graph(algorithm):
    b, d, *noise = np.random.default_rng(0).normal(size=(4, 600))
    c = 2 * np.tanh(b) - d + 0.5 * noise[0]
    table = pd.DataFrame({"e": c + 2 * noise[1], "c": c, "d": d, "b": b})
    result = stability(table, algorithm=algorithm, alpha=0.01, n_subsamples=5)
    edges = result.consensus().edges
    assert set(edges["source"] + edges["target"]) == {"bc", "dc", "ce"}
    assert edges.set_index("source")["sign"].to_dict() == {"b": 1, "d": -1, "c": 1}
    assert set((result.edges["source"] + result.edges["target"])[:3]) == {"bc", "dc", "ce"}
