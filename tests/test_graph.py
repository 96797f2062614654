"""The graph type and conversions to and from it."""

import ast
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pydot
import pytest
from causallearn.graph.Dag import Dag
from causallearn.graph.GraphNode import GraphNode
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from causallearn.search.ScoreBased.GES import ges

import cigan_plugin
from cigan_plugin.graphs import Graph, as_graph
from cigan_plugin.graphs.convert import from_edges

LAYERS = ["table", "cache", "models", "scores", "citests", "graphs", "search", "plotting"]
PAG_WITH_ALL_MARKS = Graph(
    ["hub", "a", "b", "c", "d", "e", "f"],
    [
        [0, -1, 1, 1, 1, 2, 2],
        [-1, 0, 0, 0, 0, 0, 0],
        [-1, 0, 0, 0, 0, 0, 0],
        [1, 0, 0, 0, 0, 0, 0],
        [2, 0, 0, 0, 0, 0, 0],
        [2, 0, 0, 0, 0, 0, 0],
        [-1, 0, 0, 0, 0, 0, 0],
    ],
    "pag",
)


def format_edges(graph):
    return [f"{source} {mark} {target}" for source, target, mark in as_graph(graph).edges.values]


@pytest.fixture(scope="module")
def collider():
    data = np.random.default_rng(0).normal(size=(500, 3))
    data[:, 1] += data[:, 0] + data[:, 2]
    return data


def test_edge_symbols_match_causal_learn():
    assert format_edges(PAG_WITH_ALL_MARKS) == [
        "hub --- a",
        "b --> hub",
        "hub <-> c",
        "d o-> hub",
        "hub o-o e",
        "f --o hub",
    ]
    printed = {str(edge) for edge in PAG_WITH_ALL_MARKS.to_causallearn().get_graph_edges()}
    assert set(format_edges(PAG_WITH_ALL_MARKS)[:5]) <= printed


def test_causal_learn_results_convert(collider):
    cpdag = pc(collider, node_names=["a", "b", "c"], show_progress=False)
    assert format_edges(cpdag) == format_edges(cpdag.G) == ["a --> b", "c --> b"]
    assert as_graph(cpdag).kind == "cpdag"
    pag = fci(collider, show_progress=False)
    assert format_edges(pag) == format_edges(pag[0]) == ["X1 o-> X2", "X3 o-> X2"]
    assert as_graph(pag).kind == "pag"
    assert format_edges(ges(collider)) == ["X1 --> X2", "X3 --> X2"]


def test_causal_learn_dag_converts():
    nodes = [GraphNode("a"), GraphNode("b")]
    dag = Dag(nodes)
    dag.add_directed_edge(nodes[1], nodes[0])
    assert format_edges(dag) == ["b --> a"]


def test_networkx_arcs_in_both_directions_become_an_undirected_edge():
    assert format_edges(nx.DiGraph(["ab", "ba", "cb"])) == ["a --- b", "c --> b"]
    assert as_graph(nx.path_graph(3)).kind == "skeleton"


@pytest.mark.parametrize("export", [Graph.to_networkx, Graph.to_causallearn])
def test_round_trip_keeps_every_mark(export):
    restored = as_graph(export(PAG_WITH_ALL_MARKS))
    assert (restored.names, restored.kind) == (PAG_WITH_ALL_MARKS.names, "pag")
    np.testing.assert_array_equal(restored.marks, PAG_WITH_ALL_MARKS.marks)


def test_ancestors_in_an_exported_pag_are_certain_causes():
    exported = PAG_WITH_ALL_MARKS.to_networkx()
    names = set(PAG_WITH_ALL_MARKS.names)
    assert nx.ancestors(exported, "hub") & names == {"b"}
    assert not nx.descendants(exported, "hub")
    assert set(exported["hub <-> c"]) == {"hub", "c"}
    restored = as_graph(nx.parse_graphml("".join(nx.generate_graphml(exported))))
    assert format_edges(restored) == format_edges(PAG_WITH_ALL_MARKS)


def test_kind_is_inferred_from_the_marks():
    assert as_graph(nx.DiGraph(["ab", "bc"])).kind == "dag"
    assert as_graph(nx.DiGraph(["ab", "bc", "ca"])).kind == "cpdag"
    edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "mark": ["", "<-o"]})
    assert (as_graph(edges).kind, format_edges(edges)) == ("pag", ["a --> b", "c o-> b"])
    with pytest.raises(ValueError, match="two edges between 'b' and 'a'"):
        as_graph(edges.assign(target=["b", "a"]))
    with pytest.raises(ValueError, match="no variable 'c'"):
        from_edges(edges, ["a", "b"])


def test_adjacency_has_possible_causes_in_format_edges():
    table = PAG_WITH_ALL_MARKS.adjacency()
    assert table.loc["hub"].to_dict() == {"hub": 0, "a": 1, "b": 0, "c": 0, "d": 0, "e": 1, "f": 1}
    assert table["hub"].to_dict() == {"hub": 0, "a": 1, "b": 1, "c": 0, "d": 1, "e": 1, "f": 1}


@pytest.mark.filterwarnings("ignore:.setParseAction")
def test_dot_has_every_mark():
    (parsed,) = pydot.graph_from_dot_data(PAG_WITH_ALL_MARKS.to_dot())
    assert [edge.get_attributes() for edge in parsed.get_edges()] == [
        {"dir": "none"},
        {},
        {"dir": "both"},
        {"dir": "both", "arrowtail": "odot"},
        {"dir": "both", "arrowtail": "odot", "arrowhead": "odot"},
        {"arrowhead": "odot"},
    ]


def test_dagitty_has_every_mark():
    lines = [line.strip().replace('"', "") for line in PAG_WITH_ALL_MARKS.to_dagitty().splitlines()]
    edges = ["hub -- a", "b -> hub", "hub <-> c", "d @-> hub", "hub @-@ e", "f --@ hub"]
    assert lines == ["pag {", *PAG_WITH_ALL_MARKS.names, *edges, "}"]


def test_exports_escape_names():
    graph = as_graph(nx.DiGraph([('a" -> "b', "c\\"), ("R&amp;D\n<b>", 7)]))
    (parsed,) = pydot.graph_from_dot_data(graph.to_dot())
    assert [(edge.get_source(), edge.get_destination()) for edge in parsed.get_edges()] == [
        (r'"a\" -> \"b"', r'"c\\"'),
        (r'"R&amp;amp;D\n<b>"', '"7"'),
    ]
    assert r'"a\" -> \"b" -> "c\ "' in graph.to_dagitty()
    with pytest.raises(ValueError, match="1 and '1' are the same as text"):
        as_graph(nx.DiGraph([(1, "1")])).to_dot()


def test_causal_learn_export_supports_ancestor_queries():
    truth = nx.DiGraph(["cd", "ab", "bc", "ed"])
    exported = as_graph(truth).to_causallearn()
    for a, b in nx.complete_graph(truth, nx.DiGraph).edges:
        is_ancestor = exported.is_ancestor_of(exported.get_node(a), exported.get_node(b))
        assert is_ancestor == nx.has_path(truth, a, b)


def test_any_hashable_is_a_name():
    source = nx.DiGraph([(1, "1"), (("a", 2), 2.5)])
    source.add_node("alone")
    graph = as_graph(source)
    assert list(graph.skeleton) == list(source)
    assert list(graph.to_networkx().edges) == list(source.edges)
    assert graph.edges["source"].tolist() == [1, ("a", 2)]


def test_subclass_edge_columns_become_networkx_attributes():
    class Scored(Graph):
        edges = property(lambda self: Graph.edges.fget(self).assign(p_value=0.25))

    exported = Scored("ab", [[0, -1], [1, 0]], "cpdag").to_networkx()
    assert exported.edges["a", "b"] == {"mark": "-->", "p_value": 0.25}


def test_repr_lists_edges_up_to_a_limit():
    assert repr(as_graph(nx.DiGraph(["ab"]))) == "DAG with 2 variables and 1 edge\n  a --> b"
    assert repr(as_graph(nx.complete_graph(10))).endswith("... and 15 more in .edges")


@pytest.mark.parametrize(
    ("names", "marks", "kind", "message"),
    [
        ("aa", [[0, 0], [0, 0]], "pag", r"repeat: \['a'\]"),
        ("ab", [[0]], "pag", "each of the 2 names"),
        ("ab", [[0, 0], [0, 0]], "mag", "kind must be"),
        ("ab", [[0, -1], [-1, 0]], "dag", "only arrows"),
        ("ab", [[0, 1], [0, 0]], "pag", "'a' and 'b' has a mark at one end only"),
        ("ab", [[0, 0], [0, 1]], "pag", "'b' and 'b' is a self-loop"),
        ("ab", [[0, 2], [1, 0]], "cpdag", "a cpdag cannot have"),
        ("ab", [[0, 1.5], [1, 0]], "pag", "a pag cannot have"),
    ],
)
def test_malformed_graph_is_rejected(names, marks, kind, message):
    with pytest.raises(ValueError, match=message):
        Graph(names, marks, kind)


def test_unknown_objects_and_marks_are_rejected():
    with pytest.raises(TypeError, match=r"ndarray.*from_numpy_array"):
        as_graph(np.eye(2))
    with pytest.raises(ValueError, match="has the mark '=>'"):
        as_graph(nx.DiGraph([("a", "b", {"mark": "=>"})]))


def test_graphs_package_imports_no_plotting():
    code = "import sys, cigan_plugin.graphs; sys.exit('cigan_plugin.plotting' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def list_imports(node, function=None):
    """Yield each name imported under an AST node, with its enclosing function's name or None."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from ((prefix + alias.name, function) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from list_imports(child, node.name if isinstance(node, ast.FunctionDef) else function)


def list_package_imports(pattern):
    paths = sorted(Path(cigan_plugin.__file__).parent.glob(pattern))
    assert paths
    return [item for path in paths for item in list_imports(ast.parse(path.read_bytes()))]


@pytest.mark.parametrize("package", LAYERS[:-1])
def test_packages_import_no_higher_layer_except_in_plot_methods(package):
    higher = tuple(f"cigan_plugin.{name}." for name in LAYERS[LAYERS.index(package) + 1 :])
    assert not [
        name
        for name, function in list_package_imports(f"{package}/**/*.py")
        if f"{name}.".startswith(higher) and not (function == "plot" and ".plotting." in name)
    ]


@pytest.mark.parametrize(
    "module", ["diagram", "edges", "geometry", "placement", "routing", "style", "views"]
)
def test_layout_modules_do_not_import_matplotlib(module):
    imports = list_package_imports(f"plotting/{module}.py")
    assert not [name for name, _ in imports if {"matplotlib", "canvas"} & set(name.split("."))]
