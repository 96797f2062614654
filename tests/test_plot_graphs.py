"""Plots of graphs, checked through the geometry of their artists."""

import os
import subprocess
import sys
from io import BytesIO
from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib.colors import to_hex
from matplotlib.path import Path
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook
from scipy.spatial.distance import pdist

from cigan_plugin.graphs import Graph, as_graph, compare
from cigan_plugin.plotting import layout, plot
from cigan_plugin.plotting.views import ViewOptions, build_graph_view

LONG_NAMES = [
    "systolic_blood_pressure_mmHg",
    "age",
    "household income before tax",
    "phosphatidylserine",
]
SPECIAL_NAMES = [
    "$x_1",
    "$a$",
    r"$\nope$",
    "<b>",
    'it\'s "q"',
    "λόγος",
    "давление",
    "の",
    7,
    ("a", 1),
]


def make_random_dag(names, edges, seed=0):
    graph = nx.empty_graph(names, nx.DiGraph)
    pairs = list(combinations(graph, 2))
    chosen = np.random.default_rng(seed).choice(len(pairs), edges, replace=False)
    graph.add_edges_from(pairs[k] for k in chosen)
    return graph


def make_random_pag(names, edges, seed=0):
    graph = as_graph(make_random_dag(names, edges, seed))
    marks = np.random.default_rng(seed).choice([-1, 1, 2], graph.marks.shape)
    return Graph(graph.names, marks * (graph.marks != 0), "pag")


def make_long_names(count):
    return [f"{LONG_NAMES[i % len(LONG_NAMES)]} {i}" for i in range(count)]


def get_paths(ax, gid):
    return [path for item in ax.collections if item.get_gid() == gid for path in item.get_paths()]


def get_labels(ax):
    return [text for text in ax.texts if text.get_gid() == "name"]


def compute_centroid(path):
    return path.vertices[:-1].mean(axis=0)


def find_nearest_box(ax, point):
    corners = np.array([box.get_extents().get_points() for box in get_paths(ax, "boxes")])
    return np.linalg.norm(np.clip(point, corners[:, 0], corners[:, 1]) - point, axis=1).argmin()


def find_endpoints(ax, line):
    return frozenset(find_nearest_box(ax, end) for end in line.vertices[[0, -1]])


def render_svg(figure):
    file = BytesIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    return file.getvalue().decode()


def assert_valid_geometry(ax, graph):
    ax.figure.canvas.draw()
    boxes = get_paths(ax, "boxes")
    extents = [box.get_extents().transformed(ax.transData) for box in boxes]
    assert len(boxes) == len(graph.names)
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    for label, extent in zip(get_labels(ax), extents, strict=True):
        assert extent.count_contains(label.get_window_extent().corners()) == 4
        assert ax.bbox.count_contains(extent.corners()) == 4

    lines = get_paths(ax, "edges")
    assert {find_endpoints(ax, line) for line in lines} == set(map(frozenset, graph.pairs))
    outlines = Path.make_compound_path(*boxes)
    for line in lines:
        assert not outlines.contains_points(
            Path(line.vertices[1:-1]).interpolated(4).vertices
        ).any()

    marks = get_paths(ax, "arrowheads") + get_paths(ax, "circles")
    centers = np.reshape([compute_centroid(mark) for mark in marks], (-1, 2))
    assert len(marks) == (graph.marks > 0).sum()
    assert not outlines.contains_points(centers).any()
    assert pdist(centers).min(initial=np.inf) > 4.5


@pytest.mark.parametrize("make_graph", [make_random_dag, make_random_pag])
@pytest.mark.parametrize(
    ("names", "edges"),
    [(5, 5), (5, 10), (11, 20), (make_long_names(11), 16), (40, 60), (make_long_names(40), 50)],
    ids=["5", "5 complete", "11", "11 long", "40", "40 long"],
)
def test_labels_marks_and_edges_do_not_overlap(make_graph, names, edges):
    graph = as_graph(make_graph(names, edges))
    ax = plot(graph)
    assert_valid_geometry(ax, graph)
    assert min(label.get_fontsize() for label in get_labels(ax)) > 7.5


@pytest.mark.parametrize(
    "graph",
    [
        nx.empty_graph(0),
        nx.empty_graph(1),
        nx.empty_graph(7),
        nx.cycle_graph(4, nx.DiGraph),
        nx.DiGraph((i, "hub") for i in range(14)),
        nx.disjoint_union(nx.complete_graph(4), nx.path_graph(2)),
    ],
    ids=["no variables", "one variable", "no edges", "cycle", "hub", "two parts"],
)
def test_degenerate_graphs_have_valid_geometry(graph):
    assert_valid_geometry(plot(graph), as_graph(graph))


def test_edges_are_routed_around_boxes_in_a_dense_grid():
    graph = as_graph(make_random_dag(25, 30))
    assert_valid_geometry(plot(graph, pos={i: (i % 5, 0.8 * (i // 5)) for i in range(25)}), graph)


@pytest.mark.parametrize("inches", [(3, 2), (12, 12)])
def test_picture_fits_given_axes_even_after_resizing(inches):
    graph = make_random_pag(make_long_names(11), 16)
    figure, ax = plt.subplots()
    assert graph.plot(ax) is ax
    figure.set_size_inches(inches)
    assert_valid_geometry(ax, graph)
    assert plt.get_fignums() == [figure.number]


def test_each_mark_is_at_its_own_end():
    graph = make_random_pag(11, 18)
    ax = plot(graph)
    for gid, mark in ("arrowheads", 1), ("circles", 2):
        nodes = [find_nearest_box(ax, compute_centroid(shape)) for shape in get_paths(ax, gid)]
        assert sorted(nodes) == np.nonzero(graph.marks == mark)[0].tolist()


def test_layout_is_plain_data_for_any_text_measurer():
    graph = as_graph(nx.DiGraph([("a", "b", {"mark": "o->"})]))
    diagram, (group,), legend = build_graph_view(
        graph, ViewOptions(lambda texts: np.full((len(texts), 2), 20.0), tiers={"early": ["a"]})
    )
    assert diagram.half_sizes.tolist() == [[17, 15], [17, 15]]
    assert [title for title, _, _ in diagram.bands] == ["early", "no tier"]
    (path,) = diagram.compute_edge_paths(group)
    assert [mark for mark, _ in path.end_marks] == [2, 1]
    assert [[entry.symbol for entry in column] for column in legend] == [["o->"]]
    assert not plt.get_fignums()


def test_arrows_point_down():
    graph = make_random_dag(20, 30)
    pos = layout(graph)
    assert all(pos[source][1] > pos[target][1] for source, target in graph.edges)


def test_layout_ignores_column_order_and_hash_seed():
    graph = make_random_dag(list("abcdefgh"), 11)
    reversed_graph = nx.empty_graph(reversed(list(graph)), nx.DiGraph)
    reversed_graph.add_edges_from(graph.edges)
    assert layout(reversed_graph) == layout(graph)
    code = (
        "import networkx as nx; from cigan_plugin.plotting import layout;"
        f"print(sorted(layout(nx.DiGraph(list({set(graph.edges)}))).items()))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == str(sorted(layout(nx.DiGraph(graph.edges)).items()))


def test_pos_is_scaled_uniformly():
    pos = {"a": (0, 0), "b": (1, 0), "c": (0.5, 2)}
    points = np.array(
        [text.get_position() for text in get_labels(plot(nx.path_graph("abc"), pos=pos))]
    )
    np.testing.assert_allclose(points / points[1, 0], list(pos.values()))


def test_a_graphs_own_tiers_and_strengths_are_used():
    class Annotated(Graph):
        tiers = (["d"], ["b", "c"], ["a"])
        tier_names = ("$first$", "second", "third")
        edges = property(lambda self: Graph.edges.fget(self).assign(strength=[0.1, 1.0, 0.5]))

    graph = Annotated(
        "abcde", as_graph(nx.union(nx.path_graph("abcd"), nx.path_graph("e"))).marks, "skeleton"
    )
    ax = graph.plot()
    assert_valid_geometry(ax, graph)
    a, b, c, d, e = (text.get_position()[1] for text in get_labels(ax))
    assert d > max(b, c) >= min(b, c) > a > e
    assert not any(x.intersects_path(y) for x, y in combinations(get_paths(ax, "tier"), 2))
    lines = next(item for item in ax.collections if item.get_gid() == "edges")
    by_width = [find_endpoints(ax, lines.get_paths()[k]) for k in np.argsort(lines.get_linewidth())]
    assert by_width == [{0, 1}, {2, 3}, {1, 2}]
    assert ">$first$</text>" in render_svg(ax.figure)


class Signed(Graph):
    @property
    def edges(self):
        edges = super().edges
        signs = np.resize([1, -1, 0], len(edges))
        return edges.assign(sign=signs, strength=np.resize([0.2, np.nan], len(edges)))


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts() if text.get_text()]


def test_edge_color_shows_the_sign_and_matches_the_legend():
    ax = Signed("abcd", as_graph(nx.DiGraph(["ab", "bc", "cb", "cd"])).marks, "cpdag").plot()
    colors = {
        find_endpoints(ax, item.get_paths()[0]): to_hex(item.get_color()[0])
        for item in ax.collections
        if item.get_gid() == "edges"
    }
    legend_colors = [to_hex(handle.get_color()) for handle in ax.get_legend().legend_handles[:3]]
    assert [colors[frozenset({i, i + 1})] for i in range(3)] == legend_colors
    assert len(set(legend_colors)) == 3
    assert get_legend_labels(ax)[:3] + get_legend_labels(ax)[-1:] == [
        "positive",
        "negative",
        "no single sign",
        "direction open",
    ]


class Lagged(Graph):
    variables = ("a", "b", "c")
    edges = pd.DataFrame(
        [
            ("a", "a", "-->", 1, 0.9, 1),
            ("a", "b", "-->", 2, 0.5, 1),
            ("a", "b", "-->", 0, 0.2, 1),
            ("b", "a", "-->", 1, 0.4, -1),
            ("b", "c", "---", 0, 0.3, 0),
        ],
        columns=["source", "target", "mark", "lag", "strength", "sign"],
    )


def test_a_time_series_has_its_lags_on_a_summary_graph():
    ax = plot(Lagged([], np.zeros((0, 0)), "cpdag"))
    assert [text.get_text() for text in get_labels(ax)] == ["a\n↺ 1", "b", "c"]
    assert [text.get_text() for text in ax.texts if text.get_gid() == "annotation"] == [
        "0, 2",
        "1",
        "0",
    ]
    lines, heads = get_paths(ax, "edges"), get_paths(ax, "arrowheads")
    assert [find_nearest_box(ax, compute_centroid(head)) for head in heads] == [1, 0]
    assert not lines[0].intersects_path(lines[1], filled=False)


def test_legend_lists_only_drawn_marks():
    pag = Graph("abc", [[0, 2, 0], [1, 0, 1], [0, 1, 0]], "pag")
    assert get_legend_labels(plot(pag)) == ["hidden common cause", "cause or hidden cause"]
    assert plot(pag, legend=False).get_legend() is None
    assert plot(nx.DiGraph(["ab"])).get_legend() is None


@pytest.mark.parametrize("view", ["diagram", "matrix"])
def test_around_draws_the_neighborhood_with_labels(view):
    graph = nx.DiGraph(["ab", "bc", "cd", "ac", "de"])
    options = {"labels": {"a": "$Age$", "z": ""}, "tiers": {"early": ["a", "e"]}}
    text = render_svg(plot(graph, around="b", view=view, **options).figure)
    assert [name for name in ["$Age$", *"abcde"] if f">{name}</text>" in text] == ["$Age$", *"bc"]


def test_large_graph_gets_a_matrix():
    graph = make_random_dag(200, 300)
    ax = plot(graph)
    ax.figure.canvas.draw()
    (cells,) = (item for item in ax.collections if item.get_label() == "row → column")
    assert {(row, column) for column, row in cells.get_offsets().tolist()} == set(graph.edges)
    ticks = ax.get_yticklabels()
    assert all(tick.get_text() == str(tick.get_position()[1]) for tick in ticks)
    assert np.abs(np.diff([tick.get_window_extent().y0 for tick in ticks])).min() > 7


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("view", ["diagram", "matrix"])
def test_names_are_rendered_verbatim(view):
    graph = make_random_dag(SPECIAL_NAMES, 12)
    text = render_svg(plot(graph, view=view, title="$t$").figure)
    for name in [*SPECIAL_NAMES, "$t$"]:
        assert f">{str(name).replace('<', '&lt;').replace('>', '&gt;')}</text>" in text


def test_drawing_needs_no_external_program(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert ">rain</text>" in render_svg(plot(nx.DiGraph([("rain", "mud")])).figure)


def test_drawing_changes_no_global_state():
    def get_rc_params():
        return {key: plt.rcParams[key] for key in plt.rcParams if key != "backend"}

    before = get_rc_params()
    plot(make_random_dag(5, 5))
    assert get_rc_params() == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pos": {"a": (0, 0)}}, ValueError, r"lacks \['b'\]"),
        ({"pos": {"a": (0, 0), "b": (0, 0)}}, ValueError, "'a' and 'b' the same position"),
        ({"pos": {"a": (0, 0), "b": (0, np.nan)}}, ValueError, "two finite numbers"),
        ({"pos": {}, "view": "matrix"}, ValueError, "omit pos"),
        ({"tiers": [["a"], ["z"]]}, ValueError, "'z', which is not a variable"),
        ({"tiers": [["a"], ["a"]]}, ValueError, "two tiers"),
        ({"tiers": ["a", "b"]}, TypeError, "list of names"),
        ({"weights": {}}, ValueError, r"for the edge \('a', 'b'\)"),
        ({"weights": "weight"}, TypeError, "must be a dict"),
        ({"around": "A"}, ValueError, "Did you mean 'a'"),
        ({"labels": ["A", "B"]}, TypeError, "labels must be a dict"),
        ({"view": "table"}, ValueError, "view must be"),
        ({"ax": "left"}, TypeError, "matplotlib axes"),
    ],
)
def test_invalid_options_raise_before_a_figure_opens(options, error, message):
    with pytest.raises(error, match=message):
        plot(nx.path_graph("ab"), **options)
    assert not plt.get_fignums()


def test_comparison_uses_one_layout_and_four_edge_styles():
    truth, estimated = nx.DiGraph(["ab", "bc", "cd"]), nx.DiGraph(["dc", "ab", "ad"])
    left, right = compare({"$mine$": estimated}, truth).plot()
    assert [t.get_position() for t in get_labels(left)] == [
        t.get_position() for t in get_labels(right)
    ]
    kinds = [item for item in right.collections if item.get_gid() == "edges"]
    shared, extra, missing, reversed_edges = (
        {find_endpoints(right, line) for line in k.get_paths()} for k in kinds
    )
    assert (shared, reversed_edges) == ({frozenset({0, 1})}, {frozenset({2, 3})})
    assert (extra, missing) == ({frozenset({0, 3})}, {frozenset({1, 2})})
    assert len({str(k.get_linestyle()[0]) for k in kinds}) == 4
    assert len({str(k.get_color()) for k in kinds}) == 4
    text = render_svg(right.figure)
    for label in "$mine$", "F1 0.67, SHD 3", "reversed", "true edge", "extra edge", "missing edge":
        assert f">{label}</text>" in text


@pytest.mark.parametrize("size", [6, 70])
def test_comparison_without_a_truth_draws_on_given_axes(size):
    comparison = compare([make_random_dag(size, 6, seed) for seed in (0, 1)])
    figure, axes = plt.subplots(1, 2)
    assert list(comparison.plot(axes)) == list(axes)
    assert ">only in others</text>" in render_svg(figure)
    with pytest.raises(ValueError, match="must contain 2 axes"):
        comparison.plot(axes[0])


def test_jupyter_shows_a_picture_and_keeps_no_figure():
    graph = as_graph(make_random_dag(SPECIAL_NAMES, 12))
    current = plt.figure()
    assert DisplayFormatter().format(graph)[0]["image/png"]
    shown = DisplayFormatter().format(compare({"<b>$a$": graph}, graph))[0]
    assert "&lt;b&gt;$a$" in shown["text/html"]
    assert "<b>" not in shown["text/html"]
    assert shown["image/png"] in shown["text/html"]
    assert plt.get_fignums() == [current.number]


def test_a_notebook_gets_one_picture_per_cell():
    setup = "import networkx as nx; from cigan_plugin.graphs import as_graph, compare\n"
    cells = [setup + "g = as_graph(nx.path_graph(3)); g", "compare(g, g)", "ax = g.plot()", "g"]
    notebook = new_notebook(cells=[new_code_cell(cell) for cell in cells])
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    NotebookClient(notebook).execute(env=environment)
    for cell in notebook.cells:
        assert sum("image/png" in output.get("data", {}) for output in cell.outputs) == 1


@pytest.mark.parametrize(("size", "edges"), [(2, 1), (5, 5), (11, 18), (70, 90)])
def test_no_artist_is_clipped_at_the_figure_border(size, edges):
    graphs = [make_random_pag(make_long_names(size), edges, seed) for seed in range(3)]
    for ax in (
        Signed(graphs[0].names, graphs[0].marks, "pag").plot(title="A title"),
        plot(graphs[0], title="A title", view="matrix"),
        compare(graphs[1:], graphs[0]).plot()[0],
    ):
        ax.figure.canvas.draw()
        assert (
            ax.figure.bbox_inches.padded(-0.02).count_contains(ax.figure.get_tightbbox().corners())
            == 4
        )
