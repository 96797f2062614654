"""Statistics and tails against independent implementations."""

import numpy as np
import pytest
from causallearn.utils.RCIT.RCIT import RCIT as CausalLearnRCIT
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel
from statsmodels.multivariate.cancorr import CanCorr
from statsmodels.stats.dist_dependence_measures import distance_correlation

import cigan_plugin as cigan
from cigan_plugin.citests.published import dependence
from cigan_plugin.citests.query import ResolvedQuery, StatisticResult
from cigan_plugin.citests.statistic.tails import QuadraticForm


@pytest.fixture(params=["smooth", "tied"])
def copies_and_y(request):
    rng = np.random.default_rng(0)
    y = rng.random(101)
    x = (rng.random((5, 101)) + np.linspace(0, 1, 5)[:, None] * (2 * y - 1) ** 2) / 2
    return (x.round(1), y.round(1)) if request.param == "tied" else (x, y)


def compute_kernel_mmd(x, y):
    def compute_mean_kernel(a, b):
        return rbf_kernel(a[:, None], b[:, None], gamma=1).mean()

    return np.sqrt(
        compute_mean_kernel(x, x) + compute_mean_kernel(y, y) - 2 * compute_mean_kernel(x, y)
    )


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("pearson", lambda x, y: abs(stats.pearsonr(x, y).statistic)),
        ("dcor", distance_correlation),
        ("ks", lambda x, y: stats.ks_2samp(x, y, method="asymp").statistic),
        ("mmd", compute_kernel_mmd),
    ],
)
def test_measure_of_dependence(name, reference, copies_and_y):
    x, y = copies_and_y
    expected = [reference(copy, y) for copy in x]
    assert dependence.STATISTICS[name](x, y) == pytest.approx(expected, rel=1e-7)


def test_rdc_is_the_canonical_correlation_of_fourier_features_of_ranks(copies_and_y):
    x, y = copies_and_y
    fourier = np.array([[[3, 7, 12], [0, 1, 2]], [[2, 6, 11], [2, 0, 1]]], dtype=float)

    def compute_features(values, frequencies, phases):
        return np.sin(np.outer(stats.ecdf(values).cdf.evaluate(values), frequencies) + phases)

    expected = [
        CanCorr(compute_features(c, *fourier[0]), compute_features(y, *fourier[1])).cancorr[0]
        for c in x
    ]
    assert dependence.compute_rdc(x, y, fourier) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["pearson", "dcor", "rdc"])
def test_a_constant_copy_shows_no_dependence(name):
    compute_statistic = dependence.bind_statistic(
        name, np.arange(30.0), (), np.random.default_rng(0)
    )
    assert compute_statistic(np.ones((2, 30))) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("approx", ["lpd4", "hbe", "gamma"])
@pytest.mark.parametrize("alpha", [0.2, 0.05])
def test_tail_of_a_weighted_sum_of_chi_squares(approx, alpha):
    weights = np.array([1, 0.6, 0.5, 0.3, 0.2, 0.1])
    draws = np.random.default_rng(0).chisquare(1, (200_000, 6)) @ weights
    z_values = np.sqrt([np.quantile(draws, 1 - alpha), 0, 0, 0, 0, 0])
    pvalue = QuadraticForm(z_values, np.diag(weights), approx).compute_pvalue()
    assert pvalue == pytest.approx(alpha, rel=0.08)


def test_monte_carlo_pvalue_includes_the_observation_and_ties():
    assert StatisticResult.from_null_draws(3.0, np.array([1.0, 2.0, 3.0, 4.0])).pvalue == 3 / 5
    assert StatisticResult.from_null_draws(9.0, np.zeros(99)).pvalue == 1 / 100


@pytest.mark.parametrize("rcit", [True, False])
@pytest.mark.parametrize("approx", ["lpd4", "hbe", "gamma", "chi2", "perm"])
def test_published_rcit_agrees_with_causal_learn_on_the_same_features(approx, rcit, monkeypatch):
    table = cigan.simulate.triple("linear", 200, seed=3)
    options = {"approx": approx, "num_f": 25, "num_f2": 3, "rcit": rcit}
    test = cigan.RCIT(table, variant="paper", **options)
    query = ResolvedQuery.from_query(test.table, (0, 1, (2, 3, 4)), test.cache)
    x, y, given = query.x, query.y, query.given
    features = iter(
        [
            test.procedure.compute_features(given, 25),
            test.procedure.compute_features((x,), 3),
            test.procedure.compute_features((y, *given) if rcit else (y,), 3),
        ]
    )
    reference = CausalLearnRCIT(**options)
    monkeypatch.setattr(reference, "random_fourier_features", lambda *_, **__: next(features).T)
    monkeypatch.setattr(np.random, "choice", np.random.default_rng(0).choice)
    values = table.to_numpy()
    pvalue, statistic = reference.compute_pvalue(values[:, :1], values[:, 1:2], values[:, 2:])

    result = test.result("X", "Y", ["Z1", "Z2", "Z3"])
    assert result.statistic == pytest.approx(statistic, rel=1e-4)
    assert result.pvalue == pytest.approx(pvalue, abs=0.07 if approx == "perm" else 1e-4)


@pytest.mark.parametrize("test", [cigan.RCIT, cigan.RCoT, cigan.GCIT])
def test_published_variants_detect_the_dependence_in_a_chain(test):
    assert test(cigan.simulate.triple("x_by_z", 200), variant="paper")("X", "Y") < 0.002
