"""`discover` on data: skeleton, orientation, evidence and errors."""

import pickle
from itertools import combinations
from typing import ClassVar

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from causallearn.search.ConstraintBased.PC import pc as causal_learn_pc
from causallearn.utils import cit
from matplotlib.figure import Figure
from matplotlib.text import Text

from cigan_plugin.citests import RCIT
from cigan_plugin.citests.causal_learn_adapter import CausalLearnProcedure
from cigan_plugin.search import Knowledge, discover, driver, load, stability, sweep
from cigan_plugin.search.algorithms import ALGORITHMS, Algorithm
from cigan_plugin.search.constraint import skeleton
from cigan_plugin.search.constraint.pc import run_pc
from cigan_plugin.search.evidence import ScoreEvidence
from cigan_plugin.search.steps import sort_pair
from cigan_plugin.simulate import nonlinear_graph

CHAIN = np.random.default_rng(0).normal(size=(300, 3)).cumsum(axis=1)


def simulate_linear_table(seed, n_variables=8, n=200):
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.uniform(0.3, 1, (n_variables,) * 2), 1)
    weights *= rng.choice([-1, 0, 1], weights.shape, p=[0.22, 0.56, 0.22])
    values = rng.normal(size=(n, n_variables)) @ np.linalg.inv(np.eye(n_variables) - weights)
    return pd.DataFrame(values, columns=[f"v{i}" for i in range(n_variables)])


def serialize_result(graph):
    """Return a result's content in a form that does not depend on the column order."""
    names = sorted(graph.names)
    marks = pd.DataFrame(graph.marks, graph.names, graph.names).loc[names, names]
    reasons = [graph.why(a, b) for a, b in combinations(names, 2)]
    return marks.to_numpy().tolist(), reasons, set(map(frozenset, graph.conflicts)), graph.n_tests


def format_edges(graph):
    return {f"{edge.source} {edge.mark} {edge.target}" for edge in graph.edges.itertuples()}


def get_directed_subgraph(graph):
    edges = graph.edges.query("mark == '-->'")
    return nx.DiGraph(zip(edges.source, edges.target, strict=True))


class Spy(cit.FisherZ):
    """Fisher's z, with a log of its queries."""

    queries: ClassVar[list] = []

    def __call__(self, x, y, given=()):
        self.queries.append((frozenset((x, y)), frozenset(given)))
        return super().__call__(x, y, given)


class ScriptedTest(cit.CIT_Base):
    """Reports exactly the listed independences, whether or not any graph has them."""

    def __init__(self, data, independent):
        super().__init__(data)
        self.independent = {(frozenset(q[:2]), frozenset(q[2:])) for q in independent}

    def __call__(self, x, y, given):
        return 0.5 if (frozenset((x, y)), frozenset(given)) in self.independent else 0.001


def run_scripted_search(n_variables, independent, **settings):
    noise = np.random.default_rng(0).normal(size=(30, n_variables))
    return discover(noise, ScriptedTest(noise, independent), **settings)


@pytest.fixture
def spy(monkeypatch):
    monkeypatch.setattr(Spy, "queries", [])
    monkeypatch.setitem(cit._custom_ci_tests, "spy", Spy)
    return Spy.queries


@pytest.mark.parametrize("test", ["fisherz", "chisq"])
@pytest.mark.parametrize("seed", range(8))
def test_skeleton_equals_causal_learns(test, seed):
    data = simulate_linear_table(seed).to_numpy()
    data = np.digitize(data, [-0.6, 0.6]) if test == "chisq" else data
    expected = causal_learn_pc(data, 0.05, test, show_progress=False).G.graph != 0
    np.testing.assert_array_equal(discover(data, test).marks != 0, expected)


@pytest.mark.parametrize("algorithm", ["pc", "fci"])
@pytest.mark.parametrize("seed", range(6))
def test_result_is_invariant_to_column_order_and_batch_size(algorithm, seed, monkeypatch):
    table = simulate_linear_table(seed)
    expected = serialize_result(discover(table, "fisherz", algorithm=algorithm))
    for batch_size in (1, 7, 1000):
        monkeypatch.setattr(CausalLearnProcedure, "batch_size", batch_size)
        shuffled = table.sample(frac=1, axis=1, random_state=batch_size)
        assert serialize_result(discover(shuffled, "fisherz", algorithm=algorithm)) == expected


@pytest.mark.parametrize("algorithm", ["pc", "fci"])
def test_small_samples_give_no_cycle_and_conflicts_stay_unoriented(algorithm):
    graphs = [
        discover(simulate_linear_table(seed), "fisherz", algorithm=algorithm) for seed in range(40)
    ]
    assert any(graph.conflicts for graph in graphs)
    for graph in graphs:
        directed = get_directed_subgraph(graph)
        assert nx.is_directed_acyclic_graph(directed)
        for a, b in graph.conflicts:
            assert graph.skeleton.has_edge(a, b)
            assert not directed.has_edge(a, b) and not directed.has_edge(b, a)


def test_conflicting_colliders_leave_their_edge_unoriented():
    graph = run_scripted_search(4, [(0, 2), (1, 3), (0, 3)])
    assert format_edges(graph) == {"X1 --> X2", "X2 --- X3", "X4 --> X3"}
    assert graph.conflicts == [("X2", "X3")]
    assert ".conflicts" in repr(graph)


def test_edges_that_would_close_a_cycle_stay_unoriented():
    cycle = [("X2", "X1"), ("X3", "X2"), ("X1", "X3")]
    graph = run_scripted_search(3, [], knowledge=Knowledge(forbidden=cycle))
    assert set(graph.edges["mark"]) == {"---"}
    assert len(graph.conflicts) == 3


def test_weak_chain_is_not_classified_as_a_collider():
    class WeakChainTest(ScriptedTest):
        def __call__(self, x, y, given):
            return (0.9 if given else 0.06) if {x, y} == {0, 2} else 0.001

    assert format_edges(discover(CHAIN, WeakChainTest(CHAIN, []))) == {"X1 --- X2", "X2 --- X3"}


@pytest.mark.parametrize("algorithm", ["pc", "fci"])
@pytest.mark.parametrize("max_depth", [0, 1, 2])
def test_max_depth_holds_in_every_phase(algorithm, max_depth, spy):
    discover(simulate_linear_table(1, 10), "spy", algorithm=algorithm, max_depth=max_depth)
    assert max(len(given) for _, given in spy) == max_depth


def test_runs_each_query_once_and_fewer_than_causal_learn(spy):
    data = simulate_linear_table(2, 14, 1000).to_numpy()
    discover(data, "spy")
    query_count = len(spy)
    assert len(set(spy)) == query_count
    spy.clear()
    causal_learn_pc(data, 0.05, "spy", show_progress=False)
    assert query_count < len(set(spy))


def test_fci_on_a_sparse_graph_runs_under_twice_the_tests_of_pc():
    table, _ = nonlinear_graph(20, 1000, degree=2.5)
    assert discover(table, algorithm="fci").n_tests < 2 * discover(table, algorithm="pc").n_tests


def test_top_ranked_conditioning_set_is_tested_first(spy):
    rng = np.random.default_rng(0)
    hub = rng.normal(size=(100, 1))
    graph = discover(np.hstack([hub + 1.2 * rng.normal(size=(100, 11)), hub]), "spy", alpha=0.01)
    separated_pairs = [{x, y} for x, y in combinations(range(11), 2) if not graph.marks[x, y]]
    query_counts = [
        sum(pair == ends and len(given) == 1 for pair, given in spy) for ends in separated_pairs
    ]
    assert 0.5 < np.mean(query_counts) < 1.5


def test_why_reports_the_separating_set_or_the_largest_pvalue():
    graph, reference = discover(CHAIN, "fisherz"), cit.FisherZ(CHAIN)
    reason = graph.why("X3", "X1")
    assert (reason.adjacent, reason.status, reason.given, reason.n) == (
        False,
        "separated",
        ("X2",),
        300,
    )
    assert reason.p_value == pytest.approx(reference(0, 2, [1]))
    assert "given X2" in repr(reason)

    data = simulate_linear_table(3, 3, 60) + simulate_linear_table(4, 3, 60).to_numpy()[:, :1]
    graph, reference = discover(data, "fisherz", alpha=0.9999), cit.FisherZ(data.to_numpy())
    largest = [max(reference(x, y), reference(x, y, [3 - x - y])) for x, y in graph.pairs]
    assert graph.edges["p_value"].tolist() == pytest.approx(largest)
    assert len(largest) == 3
    with pytest.raises(ValueError, match="no variable 'v7'"):
        graph.why("v0", "v7")


@pytest.mark.parametrize("test", ["fisherz", "rcit"])
def test_constant_column_has_no_edges(test):
    with pytest.warns(UserWarning, match="X4"):
        graph = discover(np.column_stack([CHAIN, np.ones(300)]), test)
    assert format_edges(graph) == {"X1 --- X2", "X2 --- X3"}
    assert graph.why("X1", "X4").status == "constant"


@pytest.mark.parametrize("test", ["mv_fisherz", "rcit"])
def test_why_reports_the_rows_left_by_missing_values(test):
    data = CHAIN.copy()
    data[:10, 0] = data[5:20, 1] = np.nan
    assert discover(data, test, algorithm="pc", missing="drop").why("X1", "X3").n == 280


@pytest.mark.parametrize("algorithm", ["pc", "fci"])
def test_short_runs_are_silent(algorithm, capsys):
    discover(CHAIN, "fisherz", algorithm=algorithm)
    assert capsys.readouterr() == ("", "")


def test_progress_goes_to_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(driver, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(driver, "PROGRESS_INTERVAL_SECONDS", 0)
    discover(CHAIN, "fisherz", progress=False)
    assert capsys.readouterr() == ("", "")
    discover(CHAIN, "fisherz")
    out, err = capsys.readouterr()
    assert out == ""
    assert "depth 1, 3 edges" in err and "left" in err


def test_hub_raises_early_and_suggests_the_order_search(spy):
    rng = np.random.default_rng(0)
    hub = rng.normal(size=(1000, 1))
    with pytest.raises(ValueError, match='max_depth=2 or less, or use algorithm="order"'):
        discover(np.hstack([hub, 0.5 * hub + rng.normal(size=(1000, 30))]), "spy")
    assert max(len(given) for _, given in spy) == 2


def test_depth_over_the_test_limit_raises_before_its_first_test(spy, monkeypatch):
    monkeypatch.setattr(skeleton, "MAX_TESTS_PER_DEPTH", 1000)
    rng = np.random.default_rng(0)
    one_factor = rng.normal(size=(2000, 10)) + rng.normal(size=(2000, 1))
    with pytest.raises(ValueError, match=r"size 2 could need 1,260 tests.*max_depth=1"):
        discover(one_factor, "spy")
    assert max(len(given) for _, given in spy) == 1


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"algorithm": "ges"}, ValueError, "algorithm"),
        ({"alpha": 0}, ValueError, "alpha"),
        ({"alpha": "0.05"}, TypeError, "alpha"),
        ({"max_depth": -1}, ValueError, "max_depth"),
        ({"max_parents": -1}, ValueError, "max_parents"),
        ({"max_parents": 1.5}, TypeError, "max_parents"),
        ({"max_parents": 1, "algorithm": "fci"}, ValueError, "max_parents=1 applies only.*'fci'"),
        ({"max_parents": 1, "test": "fisherz"}, ValueError, "max_parents=1 applies only.*'pc'"),
        (
            {"max_parents": 1, "knowledge": Knowledge(required=[("X1", "X3"), ("X2", "X3")])},
            ValueError,
            "required parents of 'X3', 2",
        ),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"knowledge": {"tiers": []}}, TypeError, "Knowledge"),
        ({"test": "fisher_z"}, ValueError, "Did you mean 'fisherz'"),
        ({"test": len}, TypeError, "name of a test"),
        ({"test": "kci", "kernelx": "Linear"}, TypeError, "Did you mean 'kernel"),
        ({"test": "fisherz", "cache_path": "c.json"}, TypeError, "no option 'cache_path'"),
        ({"test": "rcit", "sed": 1}, TypeError, "Did you mean 'seed'"),
        ({"test": "fisherz", "depth": 1}, TypeError, "Did you mean 'max_depth'"),
        ({"test": "chisq"}, ValueError, "'X1', which has 300 different values"),
        ({"test": "d_separation"}, TypeError, "true_dag"),
        ({"test": "mc_fisherz"}, ValueError, "mv_fisherz"),
        ({"test": cit.FisherZ(CHAIN[:, ::-1])}, ValueError, "other data"),
    ],
)
def test_invalid_settings_raise(settings, error, message):
    with pytest.raises(error, match=message):
        discover(CHAIN, **settings)


def test_causal_learn_tests_reject_unsupported_columns():
    table = pd.DataFrame(CHAIN, columns=list("abc"), copy=True)
    with pytest.raises(ValueError, match="'group', which has 3 categories"):
        discover(table.assign(group=list("xyz") * 100), "fisherz")
    assert len(discover(table.assign(group=list("xy") * 150), "fisherz").names) == 4
    table.loc[0, "b"] = np.nan
    with pytest.raises(ValueError, match="'b', which has missing values"):
        discover(table, "fisherz", missing="drop")


def test_registered_test_gets_its_options_and_the_seed(monkeypatch):
    class ConstantTest(cit.CIT_Base):
        def __init__(self, data, seed, scale):
            self.p_value = seed * scale

        def __call__(self, x, y, given):
            return self.p_value

    monkeypatch.setitem(cit._custom_ci_tests, "fixed", ConstantTest)
    assert discover(CHAIN, "fixed", seed=2, scale=0.25).why("X1", "X2").p_value == 0.5


def test_nan_pvalue_raises():
    class NanTest(ScriptedTest):
        def __call__(self, x, y, given):
            return np.nan

    with pytest.raises(ValueError, match="gave no p-value"):
        discover(CHAIN, NanTest(CHAIN, []))


def test_randomized_causal_learn_tests_are_reproducible_and_keep_the_global_rng_state():
    data = CHAIN[:60]
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (serialize_result(discover(data, cit.RCIT(data))) for _ in range(2))
    assert first == second
    assert first != serialize_result(discover(data, cit.RCIT(data), seed=1))
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@pytest.mark.parametrize("names", [["é", "=b", "c"], [3, 1, 2], [("a", 1), ("a", 2), ("b", 1)]])
@pytest.mark.parametrize("algorithm", ["pc", "fci"])
def test_saved_result_round_trips(names, algorithm, tmp_path):
    knowledge = Knowledge(tiers=[names[:1], names[1:]], required=[names[:2]])
    table = pd.DataFrame(CHAIN, columns=names)
    graph = discover(
        table, "fisherz", algorithm=algorithm, max_depth=np.int64(1), knowledge=knowledge
    )
    graph.save(tmp_path / "graph.json")
    loaded = load(tmp_path / "graph.json")
    assert serialize_result(loaded) == serialize_result(graph)
    assert (loaded.names, loaded.kind, loaded.knowledge) == (graph.names, graph.kind, knowledge)
    assert loaded.settings == graph.settings
    assert loaded.settings["max_depth"] == 1
    assert repr(loaded) == repr(graph)


def test_load_rejects_other_files_and_versions(tmp_path):
    path = tmp_path / "graph.json"
    discover(CHAIN, "fisherz").save(path)
    text = path.read_text()
    for corrupt in ["a,b\n1,2", "[]", "{}", text[:-40], text.replace('"ends"', '"tips"')]:
        path.write_text(corrupt)
        with pytest.raises(ValueError, match="not a saved search"):
            load(path)
    path.write_text(text.replace('"version": 3', '"version": 4'))
    with pytest.raises(ValueError, match="format version 4"):
        load(path)


def test_stability_separates_true_edges_from_false_ones():
    noise = np.random.default_rng(1).normal(size=(300, 1))
    result = stability(np.column_stack([CHAIN, noise]), "fisherz", n_subsamples=20)
    edges = result.edges
    assert list(edges.columns)[:3] == ["source", "target", "frequency"]
    assert edges.to_numpy()[:2, :3].tolist() == [["X1", "X2", 1.0], ["X2", "X3", 1.0]]
    assert (edges["frequency"][2:] < 0.4).all()
    assert len({graph.why("X1", "X3").p_value for graph in result.graphs}) == 20
    assert {graph.settings["n_rows"] for graph in result.graphs} == {150}


def test_subsamples_of_independent_columns_keep_the_error_rate():
    tables = np.random.default_rng(0).normal(size=(20, 300, 3))
    frequencies = [
        stability(table, "rcit", n_subsamples=5).edges["frequency"].sum() for table in tables
    ]
    assert np.mean(frequencies) / 3 < 0.1


def test_stability_accepts_a_column_that_is_constant_in_some_subsamples():
    rare = np.arange(300) == 7
    result = stability(np.column_stack([CHAIN, rare]), "fisherz", n_subsamples=8)
    assert {"constant", "separated"} <= {graph.why("X1", "X4").status for graph in result.graphs}


def test_stability_and_sweep_reject_invalid_settings():
    with pytest.raises(ValueError, match="takes 3 of 300 rows"):
        stability(CHAIN, "fisherz", fraction=0.01)
    with pytest.raises(TypeError, match="tied to its rows"):
        stability(CHAIN, cit.FisherZ(CHAIN))
    with pytest.raises(TypeError, match="alphas="):
        sweep(CHAIN, "fisherz", alpha=0.05)


def test_sweep_equals_separate_searches_and_repeats_no_test(spy):
    table = simulate_linear_table(5)
    result = sweep(table, "spy", alphas=[0.2, 0.001, 0.05])
    assert len(set(spy)) == len(spy)
    assert list(result.graphs) == [0.001, 0.05, 0.2]
    for alpha, edges in result.edges.groupby("alpha"):
        expected = discover(table, "spy", alpha=alpha)
        assert serialize_result(result.graphs[alpha]) == serialize_result(expected)
        assert set(zip(edges.source, edges.target, strict=True)) == set(expected.skeleton.edges)


def test_nonlinear_search_ignores_order_and_takes_a_configured_test():
    table, truth = nonlinear_graph(8, 600, degree=2)
    graph = discover(table, seed=3)
    errors = set(map(frozenset, graph.skeleton.edges)) ^ set(map(frozenset, truth.edges))
    assert len(errors) <= 2
    assert serialize_result(discover(table.iloc[:, ::-1], RCIT(table, seed=3))) == serialize_result(
        graph
    )
    with pytest.raises(TypeError, match="already configured"):
        discover(table, RCIT(table), seed=3)


def test_stability_and_sweep_plots_label_the_variables():
    for result in (stability(CHAIN, "fisherz", n_subsamples=2), sweep(CHAIN, "fisherz")):
        ax = Figure().subplots()
        assert result.plot(ax) is ax
        assert any("X2" in text.get_text() for text in ax.findobj(Text))


@pytest.fixture
def scored_graph(monkeypatch):
    """PC's result on the chain, with the evidence that an order search adds."""

    def run_scored_search(problem):
        orientation = yield from run_pc(problem)
        graph = orientation.graph
        x1, x2, x3 = map(problem.column_indices.index, range(3))
        del graph.evidence[sort_pair(x1, x3)]
        graph.score_evidence[sort_pair(x1, x3)] = ScoreEvidence(0.015, (x2,), 250)
        graph.score_evidence[sort_pair(x1, x2)] = ScoreEvidence(0.5, (), 250)
        graph.edge_margins = {sort_pair(x1, x2): np.float32(40.5), sort_pair(x2, x3): 60.0}
        orientation.direction_margins = {sort_pair(x1, x2): 0.0, sort_pair(x2, x3): np.inf}
        graph.edge_alpha = 0.0025
        assert graph.get_conditioning_set(sort_pair(x1, x3)) == (x2,)
        return orientation

    monkeypatch.setitem(ALGORITHMS, "order", Algorithm(run_scored_search, hidden_causes=False))
    return discover(CHAIN, "fisherz", algorithm="order")


def test_score_pvalue_is_reported_only_without_a_test(scored_graph):
    reason = scored_graph.why("X1", "X3")
    assert (reason.p_value, reason.given, reason.n, reason.by_score) == (0.015, ("X2",), 250, True)
    reason = scored_graph.why("X1", "X2")
    assert (reason.p_value < 1e-6, reason.n, reason.by_score) == (True, 300, None)


def test_margins_are_reported_and_saved(scored_graph, tmp_path):
    scored_graph.save(tmp_path / "graph.json")
    for graph in scored_graph, load(tmp_path / "graph.json"):
        reasons = [graph.why(a, b) for a, b in combinations(graph.names, 2)]
        margins = [(reason.direction_margin, reason.edge_margin) for reason in reasons]
        assert margins == [(0.0, 40.5), (None, None), (None, 60.0)]


def test_why_and_summary_state_the_per_pair_significance_level(scored_graph):
    assert scored_graph.settings["edge_alpha"] == 0.0025
    assert "alpha=0.05 (0.0025 per pair)" in repr(scored_graph)
    assert "significance level 0.0025 per pair" in repr(scored_graph.why("X1", "X3"))
    graph = discover(CHAIN, "fisherz")
    assert "edge_alpha" not in graph.settings
    assert "per pair" not in repr(graph)


def test_pickled_reason_contains_no_rows():
    reason = discover(CHAIN, "fisherz").why("X1", "X2")
    assert reason.plot(Figure().subplots()).get_xlabel() == "X1"
    restored = pickle.loads(pickle.dumps(reason))
    assert restored == reason
    with pytest.raises(ValueError, match="holds no rows"):
        restored.plot()


def test_max_parents_reaches_the_algorithm_and_the_settings(monkeypatch):
    limits = []

    def record_limit(problem):
        limits.append(problem.max_parents)
        return run_pc(problem)

    monkeypatch.setitem(ALGORITHMS, "order", Algorithm(record_limit, hidden_causes=False))
    options = {"test": "fisherz", "algorithm": "order", "max_parents": 2}
    graphs = [
        discover(CHAIN, **options),
        *stability(CHAIN, n_subsamples=1, **options).graphs,
        *sweep(CHAIN, alphas=[0.05], **options).graphs.values(),
    ]
    assert limits == [graph.settings["max_parents"] for graph in graphs] == [2, 2, 2]
