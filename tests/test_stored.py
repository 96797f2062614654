"""Files of releases 0.1.0 and 0.2.0 load completely. Never regenerate the files in stored/."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import cigan_plugin as cigan
from cigan_plugin.cache import DiskStore
from cigan_plugin.search.lagged import LaggedDiscovery

STORED = Path(__file__).parent / "stored"
OPTIONAL_KEYS = (
    *("strength", "sign", "oriented_by", "obstacle", "untested_given", "by_score"),
    *("direction_margin", "edge_margin"),
)


def read_cache_entries(path):
    with closing(sqlite3.connect(path)) as db:
        return dict(db.execute("SELECT key, value FROM entries"))


def load_stored_graph(name, saved_again, directory):
    """Load a stored graph and compare it with every value in its file."""
    content, graph = json.loads((STORED / name).read_text()), cigan.load(STORED / name)
    if saved_again:
        graph.save(directory / name)
        graph = cigan.load(directory / name)
    names = content["names"]
    assert (list(graph.names), graph.kind) == (names, content["kind"])
    assert (graph.settings, graph.n_tests) == (content["settings"], content["n_tests"])
    assert graph.knowledge == cigan.Knowledge(**content["knowledge"])
    assert list(map(list, graph.conflicts)) == content["conflicts"]
    assert (graph.order and list(graph.order)) == content.get("order")
    window = getattr(graph, "window", graph)
    for pair in content["pairs"]:
        expected = dict(pair)
        (i, j), marks = expected.pop("ends"), expected.pop("marks")
        assert [graph.marks[i, j], graph.marks[j, i]] == marks
        for key in "given", "untested_given":
            if expected.get(key) is not None:
                expected[key] = tuple(sorted(names[z] for z in expected[key]))
        reason = window.why(names[i], names[j])
        keys = {*expected, *OPTIONAL_KEYS}
        assert {key: getattr(reason, key) for key in keys} == dict.fromkeys(keys) | expected
        assert repr(reason).startswith(f"{names[i]} and {names[j]}")
    assert len(graph.edges) == sum(pair["marks"] != [0, 0] for pair in content["pairs"])
    ax = graph.plot(Figure().subplots())
    assert set(graph.variables) <= {text.get_text() for text in ax.texts}
    if graph is window:
        arrowheads = [c.get_paths() for c in ax.collections if c.get_gid() == "arrowheads"]
        assert sum(map(len, arrowheads)) == np.count_nonzero(graph.marks == 1) > 0
    return content["version"], graph


@pytest.mark.parametrize("name", ["format1_pc.json", "format1_fci.json"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_saved_graph_format_1(name, saved_again, tmp_path):
    version, graph = load_stored_graph(name, saved_again, tmp_path)
    assert version == 1
    assert len(graph.edges) == 3
    assert graph.edges["strength"].isna().all()
    assert graph.to_dag().has_edge("c", "d")


@pytest.mark.parametrize("search", ["order", "fci", "lagged"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_saved_graph_format_2(search, saved_again, tmp_path):
    version, graph = load_stored_graph(f"format2_{search}.json", saved_again, tmp_path)
    assert version == 2
    assert graph.edges["strength"].notna().any()
    assert isinstance(graph, LaggedDiscovery) == (search == "lagged")
    if search == "lagged":
        assert (graph.lags, graph.variables) == (1, ("x", "y", "z"))
        assert 1 in set(graph.edges["lag"])
        assert graph.why("x", "y", lag=1) == graph.window.why("x[t-1]", "y")
    if search == "order":
        assert (graph.tier_names, graph.exogenous) == (("early", "late"), ("b",))


def test_cache_of_release_0_2_0_is_readable_and_keeps_its_entries(tmp_path):
    path = shutil.copy(STORED / "release_0_2_0.cache", tmp_path)
    stored_entries = read_cache_entries(path)
    assert len(stored_entries) >= 2
    store = DiskStore(path)
    assert {key: store.get(key) for key in stored_entries} == stored_entries

    cigan.clear_cache()
    values = np.random.default_rng(1).normal(size=(100, 3))
    cigan.RCIT(values, cache_path=path).pvalues([(0, 1, []), (0, 2, [1])])
    assert read_cache_entries(path).items() > stored_entries.items()


def test_cache_format_1_keeps_its_entries_and_serves_no_changed_method(tmp_path):
    path = shutil.copy(STORED / "format1.cache", tmp_path)
    stored_entries = read_cache_entries(path)
    assert {len(value) > 8 for value in stored_entries.values()} == {False, True}
    store = DiskStore(path)
    assert {key: store.get(key) for key in stored_entries} == stored_entries

    values = np.random.default_rng(0).normal(size=(300, 4))
    values[:, 2] += values[:, 0] + values[:, 1]
    values[:, 3] += values[:, 2]
    cigan.clear_cache()
    cigan.RCIT(values, cache_path=path).pvalues([(0, 1, []), (0, 2, []), (2, 3, [])])
    assert cigan.cache_info().answers_reused == 0
    assert read_cache_entries(path).items() > stored_entries.items()
