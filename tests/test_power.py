"""The power, effect sizes and signs of the calibrated tests, against classical tests."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import cigan_plugin as cigan
from cigan_plugin.citests import TESTS, run_queries
from cigan_plugin.simulate import triple
from cigan_plugin.table.column import select_rows


def run_query(*columns, test="rcit", **options):
    """Test the first two columns given the others."""
    table = pd.DataFrame(dict(enumerate(columns)))
    query = 0, 1, tuple(range(2, len(columns)))
    return run_queries([(TESTS[test](table, **options), [query])])[0][0]


def draw_normal(count, n=2000, seed=0):
    return np.random.default_rng(seed).normal(size=(count, n))


def test_a_plain_correlation_is_found_almost_as_often_as_by_least_squares():
    rcit_rejections, ols_rejections = [], []
    for seed in range(150):
        z, e, other = draw_normal(3, 500, seed)
        x, y = z + e, z + other + 0.13 * e
        rcit_rejections.append(run_query(x, y, z).pvalue < 0.05)
        ols_rejections.append(
            sm.OLS(y, sm.add_constant(np.column_stack([x, z]))).fit().pvalues[1] < 0.05
        )
    assert np.mean(rcit_rejections) > np.mean(ols_rejections) - 0.09


@pytest.mark.parametrize(
    ("effect", "noise"),
    [
        (1.4, lambda rng, z: (rng.choice([-1, 1], len(z)) + 0.35 * rng.normal(size=len(z))) / 1.06),
        (1.9, lambda rng, z: rng.gamma(2, size=len(z)) / 2**0.5),
        (1.3, lambda rng, z: rng.normal(size=len(z)) * np.exp(0.8 * z - 0.64)),
    ],
    ids=["two modes", "skewed", "changing scale"],
)
def test_the_score_function_detects_what_a_correlation_misses(effect, noise):
    """A plain correlation has a power of at most 0.48 on these."""
    n_rejections = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        z, e = rng.normal(size=(2, 800))
        y = z + effect * e / 800**0.5 + noise(rng, z)
        n_rejections += run_query(np.tanh(z) + e, y, z).pvalue < 0.05
    assert n_rejections >= 19


@pytest.mark.parametrize("n_levels", [12, 50, 200])
def test_many_levels_get_the_pvalue_of_an_f_test(n_levels):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        level = rng.integers(n_levels, size=3000)
        z = rng.normal(size=3000) + rng.normal(size=n_levels)[level]
        y = z + rng.normal(size=3000) + 0.05 * n_levels**0.25 * rng.normal(size=n_levels)[level]
        full = sm.OLS(y, np.column_stack([z, np.eye(n_levels)[level]])).fit()
        expected = full.compare_f_test(sm.OLS(y, sm.add_constant(z)).fit())[1]
        actual = run_query(pd.Categorical(level), y, z).pvalue
        assert stats.norm.isf(actual) == pytest.approx(stats.norm.isf(expected), rel=0.2, abs=0.5)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    ("n", "events", "shared"), [(5000, 10, 3), (5000, 10, 1), (500, 5, 2), (2000, 60, 8)]
)
@pytest.mark.parametrize("width", [0, 2])
def test_rare_binary_columns_get_about_fishers_exact_pvalue(test, n, events, shared, width):
    rows = np.random.default_rng(0).permutation(n)
    x, y = rows < events, (rows >= events - shared) & (rows < 2 * events - shared)
    exact = stats.fisher_exact(pd.crosstab(x, y)).pvalue
    assert exact / 4 < run_query(x, y, *draw_normal(width, n), test=test).pvalue < 4 * exact


def test_a_sample_of_rows_covers_every_phase_of_a_period():
    for period in 2, 3, 4, 12:
        phases = np.arange(24_000)[select_rows(24_000, 2000)] % period
        assert stats.chisquare(np.bincount(phases, minlength=period)).pvalue > 0.001


@pytest.mark.parametrize("variant", ["calibrated", "paper"])
def test_noise_in_every_second_row_is_found(variant):
    z, e, other = draw_normal(3)
    e = e * (np.arange(len(e)) % 2)
    assert run_query(z + 0.3 * e, e + 0.5 * other, z, variant=variant).pvalue < 1e-6


def test_a_dependence_remains_after_refinement():
    tables = [triple("random_index", 2000, dependent=True, seed=seed) for seed in range(6)]
    assert sum(run_query(*table.to_numpy().T).pvalue < 0.05 for table in tables) >= 4


@pytest.mark.parametrize("test", ["rcit", "gcit"])
@pytest.mark.parametrize("n", [500, 8000])
@pytest.mark.parametrize("correlation", [0, -0.3, 0.6, 0.9])
def test_strength_is_the_partial_correlation(test, n, correlation):
    z, e, other = draw_normal(3, n)
    noise = correlation * e + np.sqrt(1 - correlation**2) * other
    actual = run_query(z + e, z**2 / 4 + noise, z, test=test)
    assert actual.strength == pytest.approx(abs(np.corrcoef(e, noise)[0, 1]), abs=0.02 + 2 / n**0.5)
    assert actual.sign == np.sign(correlation)


@pytest.mark.parametrize(
    ("effect", "sign"),
    [
        (lambda x, z: x**2, 0),
        (lambda x, z: (x + 0.5) ** 2, 0),
        (lambda x, z: 2 * x * z, 0),
        (lambda x, z: 3.0 * (x > 0), 1),
        (lambda x, z: np.exp(-x), -1),
    ],
)
def test_a_nonlinear_effect_is_strong_and_has_a_sign_only_if_monotone(effect, sign):
    x, z, e = draw_normal(3)
    actual = run_query(x, effect(x, z) + 0.5 * e, z)
    assert actual.strength > 0.7
    assert actual.sign == sign


@pytest.mark.parametrize("n_levels", [4, 200])
def test_strength_of_a_category_is_eta(n_levels):
    rng = np.random.default_rng(0)
    level = rng.integers(n_levels, size=3000)
    effect = rng.normal(size=n_levels)[level]
    actual = run_query(pd.Categorical(level), effect + rng.normal(size=3000))
    assert actual.strength == pytest.approx(np.sqrt(effect.var() / (1 + effect.var())), abs=0.06)
    assert actual.sign == 0


@pytest.mark.parametrize("threshold", [-0.5, 0.5])
def test_sign_follows_the_columns_own_order(threshold):
    x, e = draw_normal(2, 500)
    flag, y = x > threshold, x + e
    increasing = [x, 3 * x - 100, flag, flag.astype(int), pd.Categorical(flag.astype(int))]
    decreasing = [-x, ~flag, 5 - flag.astype(int)]
    assert [run_query(column, y).sign for column in increasing + decreasing] == [1] * 5 + [-1] * 3
    assert run_query(flag, y > 0).sign == 1
    assert run_query(np.where(flag, "high", "low"), y).sign == 0


@pytest.mark.parametrize(
    "family", ["additive", "skewed_noise", "categorical_z", "counts", "binary"]
)
def test_a_row_permutation_changes_no_pvalue(family):
    table = triple(family, 400, dependent=True)
    permuted = [table.sample(frac=1, random_state=seed) for seed in range(4)]
    actual = [cigan.RCIT(rows)("X", "Y", table.columns[2:]) for rows in permuted]
    assert actual == pytest.approx([cigan.RCIT(table)("X", "Y", table.columns[2:])] * 4, rel=0.01)


def test_null_distribution_agrees_with_the_pvalue():
    for family in "linear", "levels_50", "rare_flag":
        result = cigan.RCIT(triple(family, 500)).result("X", "Y", ["Z1", "Z2"])
        monte_carlo_pvalue = np.mean(result.null_distribution >= result.statistic)
        assert monte_carlo_pvalue == pytest.approx(result.pvalue, abs=0.05)
