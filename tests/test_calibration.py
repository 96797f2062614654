"""Type I error rates and power on simulated data, at sizes where miscalibrated tests fail."""

import os
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from scipy import stats

import cigan_plugin as cigan
from cigan_plugin.citests import TESTS, run_queries
from cigan_plugin.simulate import FAMILIES, triple

LOW_DIMENSIONAL_FAMILIES = [
    name
    for name, family in FAMILIES.items()
    if family.group in ("standard", "mixed") and name != "paper_100"
]


def run_first_pair(test, tables, **options):
    requests = [(TESTS[test](t, **options), [(0, 1, tuple(range(2, t.shape[1])))]) for t in tables]
    return [result for (result,) in run_queries(requests)]


def simulate_pvalues(test, family, count, n=500, dependent=False, **options):
    tables = [triple(family, n, dependent=dependent, seed=5000 + seed) for seed in range(count)]
    return np.array([result.pvalue for result in run_first_pair(test, tables, **options)])


def compute_rejection_limit(count, alpha=0.05):
    """Return the rejection count that a valid test reaches in at most 1 of 2,000 runs."""
    return stats.binom.isf(0.0005, count, alpha) + 1


@pytest.mark.parametrize(("test", "count"), [("rcit", 60), ("rcot", 20), ("gcit", 20)])
def test_type_one_error(test, count):
    pvalues = {family: simulate_pvalues(test, family, count) for family in LOW_DIMENSIONAL_FAMILIES}
    assert [
        f for f, p in pvalues.items() if (p <= 0.05).sum() >= compute_rejection_limit(count)
    ] == []
    pooled = np.concatenate(list(pvalues.values()))
    assert 0.02 < (pooled <= 0.05).mean() < 0.075
    assert 0.42 < (pooled <= 0.5).mean() < 0.58


@pytest.mark.parametrize("n", [50, 100])
def test_type_one_error_on_few_rows(n):
    families = [name for name in LOW_DIMENSIONAL_FAMILIES if FAMILIES[name].group == "standard"]
    pvalues = np.array([simulate_pvalues("rcit", family, 50, n) for family in families])
    assert (pvalues <= 0.05).sum(axis=1).max() < compute_rejection_limit(50)
    assert 0.025 < (pvalues <= 0.05).mean() < 0.07
    assert (pvalues <= 0.01).sum() < compute_rejection_limit(pvalues.size, 0.01)


def test_published_rcit_is_detected_as_miscalibrated():
    assert (
        simulate_pvalues("rcit", "additive", 40, variant="paper", approx="hbe") <= 0.05
    ).sum() > 20


@pytest.mark.parametrize("test", ["rcit", "gcit"])
@pytest.mark.parametrize("family", ["linear", "variance_only", "non_monotone", "categorical_xy"])
def test_power(test, family):
    assert (simulate_pvalues(test, family, 20, dependent=True) <= 0.05).sum() >= 9


def test_only_rcit_detects_a_dependence_whose_sign_changes_with_z():
    rng = np.random.default_rng(0)
    tables = [
        np.column_stack([x, np.tanh(z) * x + rng.choice([-2, 2], 500) + e, z])
        for x, e, z in rng.normal(size=(20, 3, 500))
    ]
    assert sum(cigan.RCIT(table)(0, 1, [2]) <= 0.05 for table in tables) >= 16
    assert sum(cigan.RCoT(table)(0, 1, [2]) <= 0.05 for table in tables) <= 8


def test_rare_levels_in_z_cost_rcit_little_power():
    rcit, rcot = (
        simulate_pvalues(test, "rare_levels", 60, dependent=True) for test in ("rcit", "rcot")
    )
    assert np.median(rcit / rcot) < 1.5


@pytest.mark.parametrize("test", ["rcit", "gcit"])
def test_type_one_error_on_a_periodic_interaction(test):
    assert (
        simulate_pvalues(test, "interaction", 16, n=2000) <= 0.05
    ).sum() < compute_rejection_limit(16)


@pytest.mark.parametrize("group", ["categories", "random"])
def test_type_one_error_pooled_over_a_group(group):
    families = [name for name, family in FAMILIES.items() if family.group == group]
    pooled = np.concatenate([simulate_pvalues("rcit", family, 20) for family in families])
    assert 0 < (pooled <= 0.05).sum() < compute_rejection_limit(len(pooled))


def test_type_one_error_with_a_hundred_columns_in_z():
    assert (simulate_pvalues("rcit", "paper_100", 20) <= 0.05).sum() < compute_rejection_limit(
        20, 0.1
    )


def test_more_columns_than_rows_are_tested_if_few_matter():
    draws = np.random.default_rng(0).normal(size=(20, 102, 60))
    tables = [np.column_stack([2 * z[0] + e, 2 * z[0] + z[1] + u, *z]) for e, u, *z in draws]
    tested = [result.pvalue for result in run_first_pair("rcit", tables) if not result.obstacle]
    assert len(tested) >= 14
    assert np.sum(np.array(tested) <= 0.05) < compute_rejection_limit(len(tested))


def test_more_columns_than_rows_that_all_matter_give_no_false_rejection():
    assert (simulate_pvalues("rcit", "paper_100", 30, n=60) <= 0.05).sum() <= 4


@pytest.mark.parametrize(
    ("n", "n_columns", "noise", "column", "effect"),
    [
        (400, 80, 0.08, lambda e: e * np.abs(e), lambda z: z),
        (400, 80, 0.08, np.exp, lambda z: z),
        (400, 100, 0.15, np.exp, np.log),
        (3000, 10, 0.08, np.exp, lambda z: z),
    ],
    ids=["heavy tails", "skewed", "skewed, acting by their logarithms", "long table"],
)
def test_type_one_error_on_sums_of_columns_that_normalization_makes_nonlinear(
    n, n_columns, noise, column, effect
):
    rng = np.random.default_rng(0)
    pvalues = []
    for _ in range(30):
        z = column(rng.normal(size=(n, n_columns)))
        sums = effect(z) @ rng.uniform(size=(n_columns, 2))
        responses = sums / sums.std(axis=0) + rng.normal(scale=noise, size=(n, 2))
        pvalues.append(cigan.RCIT(np.hstack([responses, z]))(0, 1, range(2, 2 + n_columns)))
    assert np.sum(np.array(pvalues) <= 0.05) < compute_rejection_limit(30)


def test_rare_events_that_never_coincide_are_not_dependent():
    data = np.zeros((2000, 2))
    data[:30, 0] = data[30:60, 1] = 1
    assert stats.fisher_exact([[0, 30], [30, 1940]]).pvalue > 0.5
    assert cigan.RCIT(data)(0, 1) > 0.3


@pytest.mark.parametrize("test", TESTS.values())
@pytest.mark.parametrize(
    "function",
    [lambda a, b: a + 2 * b, lambda a, b: a * b, lambda a, b: a**2, lambda a, b: np.sin(3 * a)],
)
@pytest.mark.filterwarnings("ignore:Among")
def test_a_function_of_z_is_not_tested(test, function):
    a, b, e = np.random.default_rng(0).normal(size=(3, 400))
    table = pd.DataFrame({"x": function(a, b), "y": function(a, b) + e, "a": a, "b": b})
    result = test(table).result("x", "y", ["a", "b"])
    assert not result.reliable


def test_a_nearly_determined_variable_is_tested():
    z, e, other = np.random.default_rng(0).normal(size=(3, 400))
    result = cigan.RCIT(np.column_stack([z + 0.01 * e, z + e + other, z])).result(0, 1, [2])
    assert result.reliable
    assert result.pvalue < 1e-6


SACHS = Path(os.environ.get("CIGAN_TABLES", Path(__file__).parents[2] / "shared/data"), "sachs_obs")


@pytest.mark.skipif(not SACHS.exists(), reason="CIGAN_TABLES names no directory with sachs_obs")
@pytest.mark.parametrize("test", TESTS)
def test_causal_learn_recovers_the_sachs_skeleton(test):
    table = pd.read_csv(SACHS / "data.csv")
    truth = nx.DiGraph(pd.read_csv(SACHS / "truth.csv").to_numpy().tolist())
    options = {"node_names": list(table), "show_progress": False}
    graphs = {
        "pc": pc(table.to_numpy(), indep_test=test, **options),
        "fci": fci(table.to_numpy(), test, **options),
    }
    assert cigan.compare(graphs, truth=truth).scores.f1.min() >= 0.55
