"""`context` and `targets`."""

import numpy as np
import pandas as pd
import pytest

import cigan_plugin as cigan
from cigan_plugin.search.algorithms import ALGORITHMS

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

TARGETS = {1: ["a"], 2: ["b"], 3: ["c"]}


def simulate_chain(shifts):
    """Simulate a linear, Gaussian a --> b --> c, whose directions no single context identifies."""
    site = np.repeat(np.arange(len(shifts)), 200)
    noise = np.random.default_rng(0).normal(size=(len(site), 3)) + np.array(shifts)[site]
    return pd.DataFrame(noise.cumsum(axis=1), columns=["a", "b", "c"]).assign(site=site)


def simulate_experiments():
    return simulate_chain(np.eye(4, 3, -1) * [1.5, -1, 2.5])


def get_non_context_edges(graph):
    return graph.edges.query("source != 'site'")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("targets", [TARGETS, None])
def test_changes_orient_a_chain(algorithm, targets):
    graph = cigan.discover(
        simulate_experiments(), algorithm=algorithm, context="site", targets=targets
    )
    edges = get_non_context_edges(graph)
    assert edges[["source", "target"]].to_numpy().tolist() == [["a", "b"], ["b", "c"]]
    assert graph.edges.mark.isin(["-->", "o->"]).all()
    assert (graph.edges.oriented_by == "context").all()
    assert "site" not in set(graph.edges.target)


def test_a_context_that_changes_nothing_orients_nothing():
    edges = cigan.discover(simulate_chain(np.zeros((4, 3))), algorithm="pc", context="site").edges
    assert edges.mark.tolist() == ["---", "---"]


def test_context_prevents_a_false_edge_from_pooling():
    rng = np.random.default_rng(0)
    site = rng.integers(0, 6, 900)
    site_mean = rng.normal(0, 2, 6)[site]
    table = pd.DataFrame(
        {"a": site_mean + rng.normal(size=900), "b": site_mean + rng.normal(size=900)}
    )
    assert len(cigan.discover(table).edges) == 1
    assert get_non_context_edges(cigan.discover(table.assign(site=site), context="site")).empty


def test_knowledge_overrides_the_context():
    knowledge = cigan.Knowledge(forbidden=[("a", "b")])
    graph = cigan.discover(simulate_experiments(), context="site", knowledge=knowledge)
    assert graph.why("b", "a").oriented_by == "knowledge"
    assert ["b", "a", "-->"] in graph.edges[["source", "target", "mark"]].to_numpy().tolist()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_allowed_includes_the_edges_to_targets(algorithm):
    options = {"context": "site", "targets": {1: ["a"]}, "algorithm": algorithm}
    knowledge = cigan.Knowledge(allowed=[("a", "b")])
    edges = cigan.discover(simulate_experiments(), knowledge=knowledge, **options).edges
    assert set(zip(edges.source, edges.target, strict=True)) == {("site", "a"), ("a", "b")}


def test_levels_as_text_saved_graphs_and_stability(tmp_path):
    options = {"context": "site", "targets": {"1": "a", np.int64(2): ["b"]}, "alpha": 0.01}
    graph = cigan.discover(simulate_experiments(), **options)
    assert graph.why("site", "b").status == "required"
    graph.save(tmp_path / "graph.json")
    pd.testing.assert_frame_equal(cigan.load(tmp_path / "graph.json").edges, graph.edges)
    stable = cigan.stability(simulate_experiments(), n_subsamples=3, **options)
    assert get_non_context_edges(stable).forward.tolist() == [1, 1]


def test_categories_and_missing_values():
    table = simulate_experiments().assign(
        c=lambda t: pd.cut(t.c, [-99, 0, 2, 99], ordered=False, labels=[*"lmh"])
    )
    table.loc[::7, "b"] = np.nan
    graph = cigan.discover(table, context="site", targets=TARGETS, missing="drop", alpha=0.01)
    assert get_non_context_edges(graph).mark.tolist() == ["-->", "-->"]
    assert get_non_context_edges(graph).source.tolist() == ["a", "b"]


def test_regimes_of_a_time_series():
    regime = np.arange(800) // 100 % 2
    x, y = np.random.default_rng(0).normal(size=(2, 800))
    for t in range(1, 800):
        x[t] += 0.5 * x[t - 1] + regime[t]
        y[t] += 0.5 * y[t - 1] + 0.8 * x[t]
    table = pd.DataFrame({"x": x, "y": y, "site": regime})
    edges = cigan.discover(table, lags=1, context="site", alpha=0.01).edges
    assert (edges.mark == "-->").all()
    lagged_edges = set(zip(edges.source, edges.target, edges.lag, strict=True))
    assert lagged_edges == {("site", "x", 0), ("x", "x", 1), ("y", "y", 1), ("x", "y", 0)}


def test_sites_that_shift_everything_orient_nothing():
    shifts = np.random.default_rng(1).normal(size=(8, 3))
    edges = get_non_context_edges(
        cigan.discover(simulate_chain(shifts), context="site", alpha=0.01)
    )
    assert edges.mark.tolist() == ["---", "---"]


def test_random_mechanisms():
    table, truth, targets = cigan.simulate.experiments(5, 150, cut=True, seed=1)
    graph = cigan.discover(table, context="experiment", targets=targets, alpha=0.01)
    arrows = graph.edges.query("source != 'experiment' and mark == '-->'")
    assert set(zip(arrows.source, arrows.target, strict=True)) == set(truth.edges)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": TARGETS}, "`targets` needs `context`"),
        ({"context": "site", "targets": {7: ["a"]}}, "experiment 7, which is no value of 'site'"),
        ({"context": "site", "targets": {1: ["A"]}}, "Did you mean 'a'"),
        ({"context": "site", "targets": {1: ["site"]}}, "one of its own targets"),
        ({"context": "site", "targets": ["a"]}, "takes a dict"),
        ({"context": "a", "targets": {1: ["b"]}}, "needs a context of experiments"),
        (
            {"context": "site", "knowledge": cigan.Knowledge(required=[("a", "site")])},
            "'site' is exogenous",
        ),
    ],
)
def test_errors(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cigan.discover(simulate_experiments(), **options)
