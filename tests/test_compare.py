"""Scores and tables of a comparison."""

import networkx as nx
import numpy as np
import pytest
from causallearn.graph.ArrowConfusion import ArrowConfusion
from causallearn.graph.SHD import SHD
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from sklearn.metrics import jaccard_score, precision_recall_fscore_support

from cigan_plugin.graphs import as_graph, compare


def make_random_dag(seed):
    rng = np.random.default_rng(seed)
    graph = nx.from_numpy_array(np.triu(rng.random((8, 8)) < 0.5, 1), create_using=nx.DiGraph)
    return nx.relabel_nodes(graph, dict(enumerate(rng.permutation(8).tolist())))


def get_adjacencies(graph):
    return nx.to_numpy_array(graph.to_undirected(), range(8))[np.triu_indices(8, 1)]


@pytest.mark.parametrize("seed", range(5))
def test_scores_match_other_libraries_for_any_variable_order(seed):
    estimated, truth = make_random_dag(seed), make_random_dag(seed + 10)
    scores = compare({"found": estimated}, truth).scores.loc["found"]
    true, predicted = get_adjacencies(truth), get_adjacencies(estimated)
    expected = precision_recall_fscore_support(true, predicted, average="binary")[:3]
    assert scores[["precision", "recall", "f1"]].tolist() == pytest.approx(expected)
    assert scores["skeleton_shd"] == (true != predicted).sum()
    assert (
        scores["shd"] == SHD(*(as_graph(g).to_causallearn() for g in (truth, estimated))).get_shd()
    )
    arrows = ArrowConfusion(as_graph(truth).to_causallearn(), as_graph(estimated).to_causallearn())
    assert scores["arrow_precision"] == pytest.approx(arrows.get_arrows_precision())
    assert scores["arrow_recall"] == pytest.approx(arrows.get_arrows_recall())


def test_a_reversed_edge_counts_once():
    scores = compare(nx.DiGraph(["ba", "cb"]), nx.DiGraph(["ab", "bc"])).scores
    assert scores[["shd", "skeleton_shd"]].values.tolist() == [[2, 0]]


def test_empty_graphs_have_defined_scores():
    empty, chain = nx.empty_graph(3, nx.DiGraph), nx.path_graph(3, nx.DiGraph)
    assert compare(empty, chain).scores.values.tolist() == [[0, 0, 0, 2, 2, 0, 0, 0]]
    assert compare(chain, empty).scores.values.tolist() == [[0, 0, 0, 2, 2, 0, 0, 0]]
    assert compare(empty, empty).scores.values.tolist() == [[1, 1, 1, 0, 0, 1, 1, 1]]
    assert compare([empty, empty]).scores.values.tolist() == [[1, 1], [1, 1]]
    assert compare(empty, empty).edges.shape == (0, 2)


def test_skeletons_get_no_arrow_scores():
    dag = make_random_dag(0)
    assert compare(dag, dag.to_undirected()).scores.to_dict("records") == [
        {"precision": 1, "recall": 1, "f1": 1, "shd": 0, "skeleton_shd": 0}
    ]
    scores = compare({"dag": dag, "skeleton": dag.to_undirected()}, dag).scores
    assert scores["arrow_f1"].isna().tolist() == [False, True]


def test_without_a_truth_scores_are_pairwise_agreement():
    a, b = make_random_dag(0), make_random_dag(1)
    scores = compare([a, b]).scores
    assert list(scores) == list(scores.index) == ["graph 1", "graph 2"]
    jaccard = jaccard_score(get_adjacencies(a), get_adjacencies(b))
    np.testing.assert_allclose(scores, [[1, jaccard], [jaccard, 1]])


def test_edge_table_of_mixed_graphs():
    data = np.random.default_rng(0).normal(size=(500, 3))
    data[:, 1] += data[:, 0] + data[:, 2]
    pag = fci(data, show_progress=False)
    graphs = {"pc": pc(data, show_progress=False), "fci": pag}
    graphs["other"] = nx.Graph([("X3", "X1"), ("X1", "X2")])
    edges = compare(graphs, nx.DiGraph([("X1", "X2"), ("X3", "X2")])).edges
    assert list(edges) == ["truth", "pc", "fci", "other"]
    assert edges.T.to_dict("list") == {
        ("X1", "X2"): ["-->", "-->", "o->", "---"],
        ("X1", "X3"): ["", "", "", "---"],
        ("X2", "X3"): ["<--", "<--", "<-o", ""],
    }
    assert list(compare(pag).graphs) == ["graph"]


def test_names_and_keys_may_be_any_hashable():
    graph = nx.DiGraph([(("a", 1), 2), (2, "z")])
    comparison = compare({("gcit", 0.05): graph, 3: graph}, graph)
    assert list(comparison.scores.index) == [("gcit", 0.05), 3]
    assert list(comparison.edges.index) == [(("a", 1), 2), (2, "z")]


def test_differing_variables_are_listed():
    with pytest.raises(ValueError, match=r"'mine' lacks \['c'\]; 'mine' adds \['x', 'y'\]"):
        compare({"mine": nx.path_graph("abxy")}, nx.path_graph("abc"))


def test_invalid_graph_collections_are_rejected():
    graph = nx.path_graph(2)
    with pytest.raises(ValueError, match="at least one graph"):
        compare({})
    with pytest.raises(ValueError, match="another key"):
        compare({"truth": graph}, graph)
    with pytest.raises(TypeError, match="Cannot read a graph from a str"):
        compare("graph.txt")
