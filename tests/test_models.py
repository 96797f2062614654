"""Transforms, bases and the penalized models, against references and known truths."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, softmax
from statsmodels.miscmodels.ordinal_model import OrderedModel

from cigan_plugin.models.column_basis import ColumnBasis
from cigan_plugin.models.log_scale import fit_log_scale
from cigan_plugin.models.logistic import fit_logistic
from cigan_plugin.models.penalized.continuous import estimate_negentropy
from cigan_plugin.models.penalized.selection import select_terms
from cigan_plugin.models.penalized.thresholds import LINKS, maximize_likelihood
from cigan_plugin.models.transforms import (
    NormalScores,
    Standardizer,
    compute_log_derivative,
    get_normalizing_transform,
)
from cigan_plugin.scores.scales import fit_model
from cigan_plugin.table import Column

RNG = np.random.default_rng


@pytest.mark.parametrize(
    "fit_transform",
    [lambda v: get_normalizing_transform(Column("x", v)), Standardizer.fit, NormalScores.fit],
)
@pytest.mark.parametrize("law", [stats.norm(5, 2), stats.lognorm(1), stats.t(2), stats.gumbel_l()])
def test_transforms_invert_on_new_values(fit_transform, law):
    transform, new = fit_transform(law.rvs(500, random_state=0)), law.rvs(5000, random_state=1)
    assert transform.inverse_transform(transform.transform(new)) == pytest.approx(new, rel=1e-6)


def test_the_log_derivative_of_a_standardizer_is_minus_its_log_scale():
    values = RNG(0).normal(3, 7, 100)
    derivative = compute_log_derivative(Standardizer.fit(values), values)
    assert derivative == pytest.approx(np.full(100, -np.log(values.std())))


@pytest.mark.parametrize("levels", [None, ("a", "b", "c", "d")])
def test_a_basis_evaluates_each_row_as_it_did_in_training(levels):
    values = RNG(0).integers(4, size=300) if levels else RNG(0).lognormal(size=300)
    basis = ColumnBasis(column := Column("x", values, levels))
    new = basis.evaluate(column.values[:7])
    assert np.allclose(new.linear, basis.linear[:, :7])
    if not levels:
        assert np.allclose(new.compute_nonlinear(8), basis.compute_nonlinear(8)[:, :7], atol=1e-5)


def test_selection_is_least_squares_on_the_selected_terms():
    terms = RNG(0).normal(size=(6, 500))
    y = terms[0] + 0.5 * terms[1] + 0.7 * terms[3] + RNG(1).normal(size=500)
    rows, blocks = np.vstack([terms, y]), np.array([[3, 1], [5, 0], [6, 0]])
    coefficients, squares, cost = select_terms(
        rows @ rows.T, np.arange(7), blocks, np.full(6, 4.0), 500.0
    )
    reference = sm.OLS(y, terms[[0, 1, 3]].T).fit()
    assert np.flatnonzero(coefficients).tolist() == [0, 1, 3]
    assert coefficients[[0, 1, 3]] == pytest.approx(reference.params)
    assert (squares, cost) == pytest.approx((reference.ssr, 12), rel=1e-4)


@pytest.mark.parametrize("law", [stats.norm(), stats.laplace(), stats.gamma(4), stats.t(5)])
def test_negentropy(law):
    values = stats.zscore(law.rvs(20_000, random_state=0)).astype(np.float32)
    expected = stats.norm(scale=law.std()).entropy() - law.entropy()
    assert estimate_negentropy(values) == pytest.approx(expected, abs=0.012)


def test_logistic_regression_equals_statsmodels():
    x, e = RNG(0).normal(size=(2, 800))
    codes = np.digitize(x + e, [-0.5, 1])
    reference = sm.MNLogit(codes, sm.add_constant(x)).fit(disp=False)
    fit = fit_logistic(codes, np.array([x, x]), np.eye(3)[1:])
    assert fit.gain == pytest.approx(reference.llf - reference.llnull, abs=0.01)
    assert (
        pytest.approx(reference.predict(), abs=1e-3)
        == softmax(fit.compute_logits(np.array([x, x])), 0).T
    )


@pytest.mark.parametrize(("link", "name"), [(0, "probit"), (1, "logit")])
def test_thresholds_equal_statsmodels(link, name):
    x, e = RNG(0).normal(size=(2, 1000)).astype(np.float32)
    codes = np.digitize(x + e, [-1, 0, 0.5, 2])
    reference = OrderedModel(codes, x[:, None].astype(float), distr=name).fit(
        method="bfgs", disp=False
    )
    thresholds, derivatives = np.array([-np.inf, -2, -1, 0, 1, np.inf]), np.empty((3, 1000), "f4")
    log_likelihood, _ = maximize_likelihood(
        codes, x / 2, np.ones_like(x), LINKS[link], thresholds, derivatives
    )
    assert log_likelihood == pytest.approx(reference.llf, abs=0.3)


@pytest.mark.parametrize(("n_scoring_steps", "tolerance"), [(0, 0.1), (2, 0.02)])
def test_the_log_scale_has_the_true_slope(n_scoring_steps, tolerance):
    x, e = RNG(0).normal(size=(2, 20_000))
    log_scale = fit_log_scale(
        np.exp(0.4 * x) * e, lambda w: x * (x @ w) / (x @ x), 9, n_scoring_steps
    )
    assert log_scale @ x / (x @ x) == pytest.approx(0.4, abs=tolerance)


def make_rating(index):
    cumulative = stats.norm.cdf(np.array([-np.inf, -1.5, -0.5, 0.5, 1.5, np.inf])[:, None] - index)
    return np.arange(1, 6), np.diff(cumulative, axis=0)


class Categorical:
    """The part of scipy's frozen distributions that the test below uses."""

    def __init__(self, support, probabilities):
        self.support, self.probabilities = support, probabilities

    def rvs(self, random_state):
        uniform = random_state.random(self.probabilities.shape[1])
        return self.support[(uniform > self.probabilities.cumsum(axis=0)[:-1]).sum(axis=0)]

    def logpmf(self, values):
        return np.log(self.probabilities.T[values[:, None] == self.support])

    def mean(self):
        return self.support @ self.probabilities


class Mixture:
    def __init__(self, probability, first, second):
        self.probability, self.parts = probability, (first, second)

    def rvs(self, random_state):
        first, second = (part.rvs(random_state=random_state) for part in self.parts)
        return np.where(random_state.random(len(second)) < self.probability, first, second)

    def logpdf(self, values):
        first, second = (getattr(p, "pdf", None) or p.pmf for p in self.parts)
        return np.log(self.probability * first(values) + (1 - self.probability) * second(values))

    def mean(self):
        return (
            self.probability * self.parts[0].mean() + (1 - self.probability) * self.parts[1].mean()
        )


TRUE_MODELS = {
    "ContinuousModel, normal": lambda a, b: stats.norm(50 + 10 * np.sin(a) + 4 * a * b, 5),
    "ContinuousModel, skewed": lambda a, b: stats.gumbel_r(a - b, np.exp(0.3 * b)),
    "OrdinalModel, flag": lambda a, b: stats.bernoulli(expit(a + b)),
    "OrdinalModel, rating": lambda a, b: Categorical(*make_rating(a + 0.5 * b)),
    "OrdinalModel, count": lambda a, b: stats.nbinom(2, 2 / (2 + np.exp(1 + 0.5 * a + 0.3 * b))),
    "OrdinalModel, duration": lambda a, b: stats.expon(0, np.exp(0.6 * a + 0.4 * b)),
    "HurdleModel, amount": lambda a, b: Mixture(
        expit(a), stats.bernoulli(0 * a), stats.lognorm(0.5, 0, np.exp(b / 2))
    ),
    "SlopeMixtureModel, slope": lambda a, b: Mixture(
        0.5, stats.norm(0.3 * (a + b), 0.5), stats.norm(1.5 * (a + b), 0.5)
    ),
}


@pytest.mark.parametrize("name", TRUE_MODELS)
def test_the_chosen_model_is_close_to_the_truth_on_new_rows(name):
    rng = RNG(0)
    training, new = rng.normal(size=(2, 2, 4000))
    child = Column("y", TRUE_MODELS[name](*training).rvs(random_state=rng))
    model = fit_model(child, [Column(i, values) for i, values in enumerate(training)], 0.01)
    truth = TRUE_MODELS[name](*new)
    values = truth.rvs(random_state=rng).astype(float)
    assert name.startswith(type(model).__name__)
    expected = (getattr(truth, "logpdf", None) or truth.logpmf)(values).mean()
    assert model.compute_log_density(values, new).mean() == pytest.approx(expected, abs=0.06)
    residuals = model.compute_residuals(values, new)
    assert np.abs(values - residuals - truth.mean()).mean() < 0.06 * values.std()
    draws = model.sample(new, 1, rng)[0]
    assert stats.ks_2samp(draws - truth.mean(), values - truth.mean()).pvalue > 0.001


@pytest.mark.parametrize(("name", "is_coded"), [("MultinomialModel", False), ("TableModel", True)])
def test_a_category_gets_its_true_probabilities(name, is_coded):
    rng = RNG(0)
    x = rng.integers(3, size=5000) - 1.0 if is_coded else rng.normal(size=5000)
    probabilities = softmax([x, x * x - 1, -x], axis=0)
    codes = Categorical(np.arange(3), probabilities).rvs(rng)
    child, parent = (
        Column("y", codes, tuple("abc")),
        Column("x", x + 1, tuple("pqr") if is_coded else None),
    )
    model = fit_model(child, [parent], 0.01)
    assert type(model).__name__ == name
    predicted = np.exp(model.compute_log_density(child.values, parent.values[None]))
    assert np.abs(predicted - probabilities[codes, np.arange(5000)]).mean() < 0.04


def test_grades_written_as_text_get_an_ordinal_model():
    x = RNG(0).normal(size=2000)
    codes = np.array([3, 0, 4, 1, 2])[Categorical(*make_rating(1.5 * x)).rvs(RNG(1)) - 1]
    model = fit_model(Column("y", codes, tuple("ABCDE")), [Column("x", x)], 0.01)
    assert type(model).__name__ == "OrdinalModel"


def test_a_nearly_exact_rounded_relation_gains_most_of_the_entropy():
    x, e = RNG(0).uniform(size=40).repeat(100), RNG(1).normal(size=4000)
    child = Column("y", np.round(50 * x + 0.6 * e))
    entropy = stats.entropy(np.unique_counts(child.values).counts)
    assert fit_model(child, [Column("x", x)], 0.01).gain / 4000 > entropy - 1.25
