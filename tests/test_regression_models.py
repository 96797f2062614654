"""The tests' regression and generative model on new rows, against known distributions."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from cigan_plugin.models.column_basis import ColumnBasis, encode_response
from cigan_plugin.models.neural.adversarial import ShapeTrainer
from cigan_plugin.models.neural.conditional import GenerativeModel, train_generative_models
from cigan_plugin.models.neural.settings import Schedule, TrainingSettings
from cigan_plugin.models.regression.basis import Basis
from cigan_plugin.models.regression.least_squares import fit_regression
from cigan_plugin.models.regression.refinement import refine_regression
from cigan_plugin.table import Column

TRAINING = TrainingSettings(None, 64, 0.04, Schedule(80, 64, 0.01), 0.1, True, "cpu")


def sample_parents(width, n_rows, seed=0):
    return np.random.default_rng(seed).normal(size=(width, n_rows))


def sample_noise(n_rows, seed=1):
    return np.random.default_rng([seed, 1]).normal(size=n_rows)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def fit_column(column, parents):
    """Regress `column` on `parents`, which are columns or numeric arrays."""
    terms = [ColumnBasis(z if isinstance(z, Column) else Column("z", z)) for z in parents]
    basis = Basis(terms, len(column), None, np.random.default_rng(0))
    return fit_regression(encode_response(column), basis)


def fit_model(column, parents, *, train=False, refine=False):
    fit = fit_column(column, parents)
    if refine:
        fit = refine_regression(fit, np.random.default_rng(0))
    model = GenerativeModel(column, fit, fit, TRAINING, ShapeTrainer, seed=0)
    if not train:
        return model
    return model.load_weights(train_generative_models([model], with_curves=False)[0].weights)


def get_function_names(fit):
    functions = [function for added in fit.extensions for function in added.term_functions]
    return {function.func.__name__ for function in functions}


def assert_predicts_fitted_values(fit, parents):
    """Check all training rows, then a few, which catches any statistic of the new rows."""
    fit = pickle.loads(pickle.dumps(fit))
    for rows in slice(None), slice(3, 4), slice(5, 12):
        predicted = fit.predict(fit.basis.evaluate(parents[:, rows]))
        np.testing.assert_allclose(predicted, fit.fitted[:, rows], atol=2e-3)


# The number of parents, the mean, and a term function that its fit must use.
EXTENSIONS = {
    "high frequency": (2, lambda z: np.sin(14 * z[0]) + z[1], "_compute_omitted_terms"),
    "omitted pair": (14, lambda z: z[0] * z[1], "_compute_omitted_terms"),
    "link": (3, lambda z: np.tanh(2 * z.sum(axis=0)), "_evaluate_link"),
    "original scale": (6, lambda z: z.sum(axis=0) / 2, "_compute_original_scale_fits"),
    "index surface": (5, lambda z: np.sin(1.5 * z.sum(axis=0)), "_evaluate_slope_terms"),
    "pair surface": (4, lambda z: np.sin(2 * z[0] * z[1]), "_evaluate_surface"),
}


@pytest.mark.parametrize("name", EXTENSIONS)
def test_each_extension_predicts_training_and_held_out_rows(name):
    width, compute_mean, function_name = EXTENSIONS[name]
    parents, held_out = sample_parents(width, 2000), sample_parents(width, 500, seed=2)
    column = Column("y", 100 - 20 * (compute_mean(parents) + 0.3 * sample_noise(2000)))
    model = fit_model(column, 5 + 3 * parents, refine="surface" in name)
    assert function_name in get_function_names(model.regression)
    assert_predicts_fitted_values(model.regression, 5 + 3 * parents)
    errors = model.predict(5 + 3 * held_out) - (100 - 20 * compute_mean(held_out))
    # The mean alone gives 1. The pair surface's error varies from 0.3 to 0.6 with the rounding.
    max_relative_error = 0.75 if name == "pair surface" else 0.25
    assert compute_rms(errors) < max_relative_error * 20 * compute_mean(held_out).std()


def test_a_set_wider_than_the_rows_predicts():
    parents, held_out = sample_parents(150, 120), sample_parents(150, 300, seed=2)
    model = fit_model(Column("y", 3 * parents[7] + 0.3 * sample_noise(120)), parents)
    assert not model.regression.basis.has_linear
    assert_predicts_fitted_values(model.regression, parents)
    assert compute_rms(model.predict(held_out) - 3 * held_out[7]) < 1


def test_skewed_parents_and_response_predict_in_their_own_units():
    parents, held_out = np.exp(sample_parents(5, 2000)), np.exp(sample_parents(5, 500, seed=2))
    values = parents[0] / parents[1] ** 0.5 * np.exp(0.5 * sample_noise(2000))
    model = fit_model(Column("y", values), parents)
    assert_predicts_fitted_values(model.regression, parents)
    ratios = model.predict(held_out) / (held_out[0] / held_out[1] ** 0.5 * np.exp(0.5**2 / 2))
    assert np.median(ratios) == pytest.approx(1, abs=0.05)
    assert np.median(np.abs(np.log(ratios))) < 0.12


def test_categorical_parents_predict():
    rng = np.random.default_rng(0)
    group = Column("group", rng.choice(4, 1500, p=[0.1, 0.2, 0.3, 0.4]), tuple("abcd"))
    parents = np.array([group.values, rng.choice([3.0, 7.0], 1500), rng.normal(size=1500)])
    mean = parents[0] * (parents[1] == 7) + parents[2]
    model = fit_model(Column("y", mean + 0.5 * sample_noise(1500)), [group, *parents[1:]])
    assert_predicts_fitted_values(model.regression, parents)
    assert compute_rms(model.predict(parents) - mean) < 0.2


def test_no_parents_and_an_intercept_only_fit_predict_the_mean():
    parents = sample_parents(4, 300)
    column = Column("y", 10 + parents[0] + sample_noise(300))
    predicted = fit_model(column, []).predict(np.empty((0, 2)))
    assert predicted == pytest.approx(column.values.mean(), abs=0.05)
    fit = fit_column(column, parents).to_intercept_only()
    assert fit.fitted == pytest.approx(fit.target.mean(), abs=1e-5)
    assert_predicts_fitted_values(fit, parents)


def test_invalid_predictions_raise():
    parents = sample_parents(2, 100)
    fit = fit_column(Column("y", sample_noise(100)), parents)
    with pytest.raises(ValueError, match=r"parents must be \(2, rows\); got \(100, 2\)"):
        fit.basis.evaluate(parents.T)
    fit = fit.add_regressors(sample_parents(1, 100, seed=2).astype(np.float32))
    with pytest.raises(ValueError, match="term_functions"):
        fit.predict(fit.basis.evaluate(parents))


def test_a_binary_column_has_probabilities_of_its_own_values():
    parents, held_out = sample_parents(1, 3000), np.linspace(-1.5, 1.5, 9)[None]
    is_high = np.random.default_rng(1).random(3000) < 0.3 + 0.25 * np.tanh(parents[0])
    model = fit_model(Column("y", np.where(is_high, 5.0, 2.0)), parents)
    expected = 0.3 + 0.25 * np.tanh(held_out[0])
    probabilities = np.exp(model.compute_log_density(np.full(9, 5.0), held_out))
    assert probabilities == pytest.approx(expected, abs=0.1)
    assert model.predict(held_out) == pytest.approx(2 + 3 * probabilities)
    draws = model.sample(held_out, 4000, np.random.default_rng(0))
    assert (draws == 5).mean(axis=0) == pytest.approx(probabilities, abs=0.03)


def test_pooled_levels_are_split_by_their_frequencies():
    weights = np.arange(1.0, 25)
    codes = np.random.default_rng(0).choice(24, 4000, p=weights / weights.sum())
    column, parents = Column("y", codes, tuple(range(24))), sample_parents(2, 4000)
    model = fit_model(column, parents)
    assert_predicts_fitted_values(model.regression, parents)
    support, probabilities = model.predict_distribution(parents)
    assert probabilities.sum(axis=0) == pytest.approx(1, abs=1e-5)
    frequencies = (column.values == support[:, None]).mean(axis=1)
    assert probabilities.mean(axis=1) == pytest.approx(frequencies, abs=0.003)


def sample_heteroscedastic(n_rows, seed):
    """Return the parents, and the values with their conditional mean and scale."""
    parents = sample_parents(2, n_rows, seed)
    mean, scale = 50 + 10 * np.sin(parents[0]), 4 * np.exp(0.7 * np.tanh(1.5 * parents[1]))
    return parents, mean + scale * sample_noise(n_rows, seed), mean, scale


@cache
def fit_heteroscedastic(*, train):
    parents, values, _, _ = sample_heteroscedastic(3000, seed=0)
    return fit_model(Column("y", values), parents, train=train)


@pytest.mark.parametrize("train", [False, True])
def test_the_density_is_normalized_and_matches_the_entropy(train):
    model = fit_heteroscedastic(train=train)
    grid = np.linspace(-30, 130, 4001)
    density = np.exp(model.compute_log_density(grid, np.full((2, len(grid)), 0.5)))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.005)
    parents, values, _, scale = sample_heteroscedastic(4000, seed=2)
    # Without a trained density, the best model has the pooled scale.
    entropy = np.log((scale if train else compute_rms(scale)) * np.sqrt(2 * np.pi * np.e)).mean()
    assert -model.compute_log_density(values, parents).mean() == pytest.approx(entropy, abs=0.06)


def test_samples_and_residuals_have_the_conditional_mean_and_scale():
    model = pickle.loads(pickle.dumps(fit_heteroscedastic(train=True)))
    parents, values, mean, scale = sample_heteroscedastic(300, seed=2)
    draws = model.sample(parents, 400, np.random.default_rng(0))
    assert compute_rms(draws.mean(axis=0) - mean) < 1.2
    assert compute_rms(np.log(draws.std(axis=0) / scale)) < 0.15
    assert compute_rms(model.compute_residuals(values, parents) - (values - mean)) < 1.2


def test_samples_pass_through_the_adversarial_stage_without_its_mean_shift(monkeypatch):
    def double_and_shift(self, weights, context, starts, rng):
        return 2 * starts + 1

    model = fit_heteroscedastic(train=True)
    parents, _, mean, scale = sample_heteroscedastic(300, seed=2)
    monkeypatch.setattr(ShapeTrainer, "sample", double_and_shift)
    # A copy, so that no other test shares what is computed from the patched generator.
    draws = replace(model).sample(parents, 400, np.random.default_rng(0))
    assert np.median(draws.std(axis=0) / scale) == pytest.approx(2, abs=0.2)
    assert np.mean(draws - mean) == pytest.approx(0, abs=0.4)


def test_a_location_network_predicts_new_rows():
    parents, held_out = sample_parents(4, 2000), sample_parents(4, 500, seed=2)
    values = np.sin(2 * parents[0] * parents[1]) + 0.3 * sample_noise(2000)
    plain, trained = (fit_model(Column("y", values), parents, train=t) for t in (False, True))
    assert len(trained.weights.location)
    assert_predicts_fitted_values(trained.regression, parents)
    expected = np.sin(2 * held_out[0] * held_out[1])
    errors = [compute_rms(model.predict(held_out) - expected) for model in (plain, trained)]
    assert errors[1] < 0.6 * errors[0]
