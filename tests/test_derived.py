"""Derived columns, skip patterns and sparse columns hide no true edge, and add no false one."""

import inspect
from functools import cache

import numpy as np
import pandas as pd
import pytest
from causallearn.search.ConstraintBased.PC import pc

import cigan_plugin as cigan
from benchmarks.edge_cases import CASES, count_edges
from tests.cases import make_chain_frame

SEEDS = range(900, 920)
MIN_TRUE_EDGE_RATE = 0.9
# On 20 tables, a false edge with probability alpha = 0.05 exceeds this rate in 1 of 400 runs.
MAX_FALSE_EDGE_RATE = 0.2
MAX_POOLED_FALSE_EDGE_RATE = 0.07


@cache
def measure_edge_rates(case, algorithm):
    return count_edges(case, algorithm, SEEDS)


@pytest.mark.parametrize("algorithm", ["pc", "order"])
@pytest.mark.parametrize("case", CASES)
def test_the_true_edge_is_found_and_competing_edges_are_not(case, algorithm):
    true_edge_rate, false_edge_rate = measure_edge_rates(case, algorithm)
    assert true_edge_rate >= MIN_TRUE_EDGE_RATE
    assert false_edge_rate <= MAX_FALSE_EDGE_RATE


@pytest.mark.parametrize("algorithm", ["pc", "order"])
def test_the_pooled_false_edge_rate_is_near_alpha(algorithm):
    rates = [measure_edge_rates(case, algorithm)[1] for case in CASES]
    assert np.mean(rates) <= MAX_POOLED_FALSE_EDGE_RATE


@pytest.mark.parametrize("case", ["bmi", "either", "total", "sparse column"])
def test_pc_loses_the_true_edge_without_the_fallback(case, monkeypatch):
    def keep_results(fallbacks, respond):
        return [inspect.getgeneratorlocals(fallback)["result"] for fallback in fallbacks]

    monkeypatch.setattr("cigan_plugin.citests.fallback_queries.run_in_lockstep", keep_results)
    assert count_edges(case, "pc", SEEDS)[0] < MIN_TRUE_EDGE_RATE


@pytest.mark.parametrize("case", ["bmi, rounded", "either", "skip pattern"])
@pytest.mark.parametrize("test", ["rcit", "gcit"])
def test_causal_learns_pc_finds_it_too(case, test):
    table, (a, b), _ = CASES[case](np.random.default_rng(0), 500)
    options = {"node_names": list(table), "missing": "drop", "show_progress": False}
    graph = cigan.as_graph(pc(table.to_numpy(), 0.01, test, **options))
    assert graph.skeleton.has_edge(a, b)


def test_why_and_the_summary_report_what_could_not_be_tested():
    table, *_ = CASES["bmi"](np.random.default_rng(0), 1000)
    graph = cigan.discover(table, algorithm="pc", alpha=0.01)
    reason = graph.why("bmi", "y")
    assert (reason.adjacent, reason.obstacle) == (True, "determined")
    assert "Not testable given height, weight" in repr(reason)
    assert ["bmi", "y", ("height", "weight"), "determined"] in graph.untested.to_numpy().tolist()
    assert ".untested" in repr(graph)


@pytest.mark.parametrize("algorithm", ["pc", "fci", "order", "order-fci"])
def test_columns_that_share_no_rows_are_untested_and_hide_nothing(algorithm):
    table = make_chain_frame()
    table = table.assign(a=table.a[:155], c=table.c[145:])
    graph = cigan.discover(table, algorithm=algorithm, missing="drop", alpha=0.01)
    assert sorted(graph.skeleton["b"]) == ["a", "c"]
    assert graph.edges["oriented_by"].isna().all()
    reason = graph.why("a", "c")
    assert (reason.adjacent, reason.status, reason.obstacle) == (False, "untested", "few rows")


def test_a_sparse_common_cause_still_separates():
    def is_rejected(seed):
        rng = np.random.default_rng(seed)
        z, e, other = rng.normal(size=(3, 1000))
        data = np.column_stack([0.55 * z + e, 0.55 * z + other, z])
        data[rng.random(1000) < 0.9, 2] = np.nan
        return cigan.RCIT(data, missing="drop")(0, 1, [2]) <= 0.05

    assert sum(map(is_rejected, range(40))) <= 7


@pytest.mark.parametrize("case", ["bmi", "either", "region", "total"])
def test_screen_finds_a_derived_cause(case):
    table, (cause, _), false_edges = CASES[case](np.random.default_rng(1), 1000)
    screened = cigan.screen(table, "y", "rcit").set_index("variable")
    assert screened.q_value[cause] < 1e-6
    assert screened.obstacle[cause] == "determined"
    assert all(screened.q_value[name] > 0.01 for name, _ in false_edges)


def test_screen_finds_one_of_a_full_set_of_dummies():
    rng = np.random.default_rng(0)
    table = pd.get_dummies(rng.choice(list("abcd"), 600), dtype=int)
    screened = cigan.screen(table.assign(y=table.c + rng.normal(size=600)), "y", "rcit")
    assert screened.query("q_value <= 0.05").variable.tolist() == ["c"]


@pytest.mark.parametrize(
    "function",
    [
        np.maximum,
        lambda a, b: np.sin(a) * np.cos(b),
        lambda a, b: np.round(a + b, 1),
        lambda a, _: a > 0.3,
    ],
)
def test_functions_of_the_set_are_recognized(function):
    a, b, e = np.random.default_rng(0).normal(size=(3, 2000))
    result = cigan.RCIT(np.column_stack([function(a, b), e, a, b])).result(0, 1, [2, 3])
    assert not result.reliable


def test_a_rounded_copy_is_refused_but_a_running_total_is_no_copy_of_time():
    table = make_chain_frame()
    with pytest.raises(ValueError, match=r"'f'.*'b'"):
        cigan.discover(table.assign(f=1.8 * table.b + 32).round(2))
    total = np.random.default_rng(0).exponential(size=300).cumsum()
    assert (
        len(cigan.discover(table.assign(t=np.arange(300), total=total), rows="independent").names)
        == 5
    )
