"""`time` and `lags`."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import cigan_plugin as cigan
from cigan_plugin.search.algorithms import ALGORITHMS
from cigan_plugin.table import Table

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

TRUE_EDGES = {("x", "x", 1), ("y", "y", 1), ("z", "z", 1), ("x", "y", 2), ("y", "z", 0)}
DAYS = pd.date_range("2020-01-01", periods=60)


def simulate_series(n=500, seed=0):
    x, y, z = np.random.default_rng(seed).normal(size=(3, n))
    for t in range(2, n):
        x[t] += 0.7 * x[t - 1]
        y[t] += 0.6 * y[t - 1] + 1.5 * np.cos(x[t - 2])
        z[t] += 0.5 * z[t - 1] + 0.8 * y[t]
    return pd.DataFrame({"x": x, "y": y, "z": z})


def get_lagged_edges(edges):
    return set(zip(edges.source, edges.target, edges.lag, strict=True))


def run_lagged_search(table, **options):
    return cigan.discover(table, **{"lags": 2, "alpha": 0.01, "progress": False} | options)


@pytest.fixture(scope="module")
def graph():
    return run_lagged_search(simulate_series())


class TestSearch:
    @pytest.mark.parametrize("algorithm", ALGORITHMS)
    def test_lagged_and_same_time_edges(self, algorithm):
        edges = run_lagged_search(simulate_series(), algorithm=algorithm).edges
        assert get_lagged_edges(edges) == TRUE_EDGES
        assert edges.mark.str.endswith(">").all()
        assert (edges.query("lag > 0").oriented_by == "time").all()

    def test_rows_in_any_order_with_dates(self, graph):
        dated = simulate_series().assign(day=pd.date_range("2020-01-01", periods=500))
        shuffled = dated.sample(frac=1, random_state=0)
        pd.testing.assert_frame_equal(run_lagged_search(shuffled, time="day").edges, graph.edges)
        pd.testing.assert_frame_equal(
            run_lagged_search(shuffled.set_index("day")).edges, graph.edges
        )

    def test_many_series_with_a_trait(self):
        parts = [simulate_series(40, seed).assign(who=seed, t=range(40)) for seed in range(30)]
        panel = pd.concat(parts).sample(frac=1, random_state=0)
        age = np.random.default_rng(0).normal(size=30)[panel.who]
        graph = run_lagged_search(
            panel.assign(age=age, z=panel.z + 3 * age), groups="who", time="t"
        )
        assert get_lagged_edges(graph.edges) == TRUE_EDGES | {("age", "z", 0)}
        assert graph.settings["n_rows"] == 30 * 38

    def test_forbidden_direction_applies_at_every_lag(self):
        for rule in {"forbidden": [("x", "y")]}, {"exogenous": ["y"]}:
            result = get_lagged_edges(
                run_lagged_search(simulate_series(), knowledge=cigan.Knowledge(**rule)).edges
            )
            assert ("y", "y", 1) in result
            assert not any(edge[:2] == ("x", "y") for edge in result)

    @pytest.mark.parametrize("algorithm", ALGORITHMS)
    @pytest.mark.parametrize(
        ("rules", "removed"),
        [
            ({"allowed": [("x", "y")]}, ("y", "z", 0)),
            ({"allowed": [("x[t-2]", "y")]}, ("y", "z", 0)),
            ({"sinks": ["x"]}, ("x", "y", 2)),
        ],
    )
    def test_sinks_and_allowed_apply_at_every_lag(self, algorithm, rules, removed):
        knowledge = cigan.Knowledge(**rules)
        graph = run_lagged_search(simulate_series(), algorithm=algorithm, knowledge=knowledge)
        edges = get_lagged_edges(graph.edges)
        assert edges >= TRUE_EDGES - {removed}
        assert removed[:2] not in {edge[:2] for edge in edges}

    def test_causal_learn_test(self):
        assert ("y", "z", 0) in get_lagged_edges(
            run_lagged_search(simulate_series(), test="fisherz").edges
        )

    def test_stability_sweep_and_screen(self):
        stable = cigan.stability(simulate_series(800), lags=2, n_subsamples=3, alpha=0.01)
        assert get_lagged_edges(stable.edges.query("frequency > 0.5")) == TRUE_EDGES
        assert get_lagged_edges(stable.consensus().edges) == TRUE_EDGES
        assert (
            get_lagged_edges(cigan.sweep(simulate_series(), lags=2, alphas=[0.01]).edges)
            == TRUE_EDGES
        )
        result = cigan.screen(simulate_series()[["x", "y"]], "y", "rcit", lags=2)
        assert set(result.query("q_value < 0.01").variable) == {"y[t-1]", "x[t-2]"}


class TestResult:
    def test_why(self, graph):
        assert graph.why("x", "y") == graph.why("x", "y", lag=2) == graph.why("x[t-2]", "y")
        assert graph.why("y", "x").adjacent
        assert graph.why("x", "x").oriented_by == "time"
        assert not graph.why("x", "y", lag=0).adjacent
        assert graph.why("y[t-1]", "z[t-1]") == graph.why("y", "z", lag=0)
        with pytest.raises(ValueError, match="from 0 to 2"):
            graph.why("x", "y", lag=3)

    def test_saved_and_pickled(self, graph, tmp_path):
        graph.save(tmp_path / "graph.json")
        for copy in cigan.load(tmp_path / "graph.json"), pickle.loads(pickle.dumps(graph)):
            pd.testing.assert_frame_equal(copy.edges, graph.edges)
            assert copy.why("x", "y") == graph.why("x", "y")
            assert copy.table is copy.window.table is None

    def test_exports_name_the_lagged_variables(self, graph):
        assert nx.is_directed_acyclic_graph(dag := graph.to_dag())
        assert set(dag.predecessors("y")) == {"x[t-2]", "y[t-1]"}
        assert "x[t-2]" in graph.to_dot()

    def test_adjustment_set_uses_edges_at_earlier_times(self, graph):
        # z[t-1] lies on a path from y[t-1] to z, so its cause z[t-2] is adjusted for instead.
        result = graph.adjustment_set("y[t-1]", "z")
        assert "z[t-2]" in result
        assert "z[t-1]" not in result

    def test_plot_has_one_node_per_variable(self, graph):
        texts = [text.get_text() for text in graph.plot().texts]
        assert "2" in " ".join(texts)
        assert not any("[t-" in text for text in texts)


def measure_lag_offsets(times, **options):
    """Return the offsets between a row counter and its lagged copy, and the row count."""
    count = np.arange(len(times), dtype=float) ** 2
    table = Table(pd.DataFrame({"t": times, "v": count}), time="t", lags=1, **options)
    now, before = (np.sqrt(column.values) for column in table.columns)
    return set(now - before), table.n_rows


class TestTimes:
    @pytest.mark.parametrize(
        "times",
        [
            DAYS,
            DAYS.strftime("%Y-%m-%d"),
            DAYS.date,
            DAYS - DAYS[0],
            DAYS.shift(60).tz_localize("Europe/Paris"),
            pd.date_range("2020-03-28", periods=60, freq="h", tz="Europe/Paris"),
            *(pd.date_range("2020", periods=60, freq=f) for f in ["B", "W", "MS", "ME", "BME"]),
            *(pd.date_range("1900", periods=60, freq=f) for f in ["QE", "YS", "15min"]),
            pd.period_range("2000Q1", periods=60, freq="Q"),
            (2000 + np.arange(60) / 12).round(3),
            5 * np.arange(60),
        ],
    )
    def test_lags_do_not_span_a_missing_period(self, times):
        assert measure_lag_offsets(times) == ({1}, 59)
        assert measure_lag_offsets(np.delete(pd.Series(times).to_numpy(), [20, 40, 41])) == (
            {1},
            54,
        )

    def test_an_empty_row_is_a_missing_period(self):
        table = simulate_series(60)
        table.loc[30] = np.nan
        assert Table(table, lags=1).n_rows == 57

    @pytest.mark.parametrize(
        ("times", "message"),
        [
            (DAYS.repeat(2), "2020-01-01 00:00:00 is repeated in 't'.*`groups`"),
            (np.random.default_rng(0).random(60).cumsum(), "'t' are irregular"),
            (np.random.default_rng(0).integers(1, 9, 60).cumsum(), "'t' are irregular"),
            (DAYS.insert(0, pd.NaT), "missing in 1 row"),
            (["soon", *DAYS.strftime("%Y-%m-%d")], "'soon' cannot be read as a time"),
            (np.cumsum([1, 1, 2] * 8), "Only 15 rows have all of their last 1 period"),
        ],
    )
    def test_errors(self, times, message):
        with pytest.raises(ValueError, match=message):
            measure_lag_offsets(times)

    def test_time_without_lags_sorts_the_rows(self):
        walks = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)).cumsum(axis=0))
        shuffled = walks.assign(t=np.sqrt(walks.index)).sample(frac=1, random_state=0)
        assert not cigan.discover(shuffled, time="t", alpha=0.01).pairs

    def test_existing_lagged_name_raises(self):
        with pytest.raises(ValueError, match=r"generates the column names \['x\[t-1\]'\]"):
            Table(simulate_series().rename(columns={"z": "x[t-1]"}), lags=1)
