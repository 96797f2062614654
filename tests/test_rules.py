"""Ablations of the tuned rules, and p-values pinned to the VERSION of each RCIT procedure.

Run this file to print the current values.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from causallearn.utils.cit import FisherZ

import cigan_plugin as cigan
from cigan_plugin.citests.query import ResolvedQuery
from cigan_plugin.citests.scheduler import compute_statistic_result
from cigan_plugin.simulate import triple

PROCEDURE = cigan.RCIT(triple("chain", 50)).procedure


def replace_settings(group, **values):
    return replace(PROCEDURE, **{group: replace(getattr(PROCEDURE, group), **values)})


def run_ablation(draw_table, count, ablated):
    """Return the p-values of `count` tables under the default procedure and under `ablated`."""
    pvalues = []
    for seed in range(count):
        test = cigan.RCIT(draw_table(seed))
        query = 0, 1, tuple(range(2, len(test.table.columns)))
        resolved = ResolvedQuery.from_query(test.table, query, test.cache)
        pvalues.append(
            [
                compute_statistic_result(procedure, resolved, test.cache).pvalue
                for procedure in (PROCEDURE, ablated)
            ]
        )
    return np.transpose(pvalues)


def test_settings_are_part_of_the_key():
    others = (
        replace_settings("regression_settings", max_size=9),
        replace_settings("statistic_settings", min_f_test_levels=5),
    )
    assert len({procedure.key for procedure in (PROCEDURE, *others)}) == 3


def test_the_correction_for_studentization_gains_power_on_few_rows():
    def draw_table(seed):
        return triple("variance_only", 200, dependent=True, seed=seed)

    default, ablation = run_ablation(
        draw_table, 60, replace_settings("statistic_settings", kurtoses=(0, 0, 0))
    )
    assert (default < 0.05).sum() > (ablation < 0.05).sum()


def draw_partial_correlation(seed, n_rows, n_given):
    """Return a linear table with a partial correlation of 0.5."""
    e, other, *z = np.random.default_rng(seed).normal(size=(2 + n_given, n_rows))
    return np.column_stack([sum(z) + e, sum(z) + 0.5 * e + 0.75**0.5 * other, *z])


@pytest.mark.parametrize("n_given", [1, 2])
def test_small_samples_have_nearly_the_power_of_fisher_z(n_given):
    draw_table = partial(draw_partial_correlation, n_rows=50, n_given=n_given)
    ablated = replace_settings("statistic_settings", small_sample_rows=(0, 1))
    default, ablation = (run_ablation(draw_table, 120, ablated) < 0.05).mean(axis=1)
    given = range(2, 2 + n_given)
    fisher_z = np.mean([FisherZ(draw_table(seed))(0, 1, given) < 0.05 for seed in range(120)])
    assert ablation < fisher_z - 0.15 < default


def test_the_reduced_basis_gains_power_on_few_rows():
    draw_table = partial(draw_partial_correlation, n_rows=50, n_given=2)
    ablated = replace_settings("statistic_settings", reduced_basis_pvalue=1)
    default, ablation = np.median(run_ablation(draw_table, 40, ablated), axis=1)
    assert default < ablation / 2


def test_rows_of_high_leverage_cause_no_false_rejections():
    def draw_table(seed):
        """X and Y share a function that oscillates only at extreme values of Z."""
        z, e, other = np.random.default_rng(seed).normal(size=(3, 4000))
        edge = 3 * np.sin(25 * z) * (np.abs(z) > 2.4)
        return np.column_stack([edge + e, edge + other, z])

    default, ablation = run_ablation(
        draw_table, 20, replace_settings("regression_settings", high_leverage=1e9)
    )
    assert (default < 0.05).sum() <= 4 < (ablation < 0.05).sum()


def test_a_scale_that_depends_on_a_pair_of_columns_is_no_dependence():
    def draw_table(seed):
        e, other, *z = np.random.default_rng(seed).normal(size=(17, 1000))
        scale = np.exp(0.8 * np.tanh(z[0] * z[1]))
        return np.column_stack([scale * e, scale * other, *z])

    default, ablation = run_ablation(
        draw_table, 20, replace_settings("statistic_settings", min_columns_for_scale_terms=99)
    )
    assert (default < 0.05).sum() <= 3 < (ablation < 0.05).sum()


def test_the_contrast_that_z_predicts_detects_ordered_levels():
    def draw_table(seed):
        z, e, other = np.random.default_rng(seed).normal(size=(3, 500))
        cuts = [-1.1, -0.5, 0, 0.5, 1.1]
        x, y = (pd.Categorical(np.digitize(0.7 * z + u, cuts)) for u in (e, other + 0.2 * e))
        return pd.DataFrame({"x": x, "y": y, "z": z})

    default, ablation = run_ablation(
        draw_table, 20, replace_settings("statistic_settings", rotates_contrasts=False)
    )
    assert (ablation < 0.05).sum() < 12 <= (default < 0.05).sum()


def test_a_product_of_two_of_many_columns_is_no_dependence():
    ablated = replace_settings("regression_settings", finds_pairs=False)
    default, ablation = run_ablation(lambda seed: triple("sparse", 190, seed=seed), 10, ablated)
    assert (default < 0.05).sum() <= 2 < (ablation < 0.05).sum()


@pytest.mark.parametrize("family", ["random_index", "random_sparse", "random_interaction"])
def test_refinement_removes_a_shared_function_of_z(family):
    ablated = replace_settings("statistic_settings", refine_below_pvalue=0)
    default, ablation = run_ablation(lambda seed: triple(family, 2000, seed=seed), 5, ablated)
    assert (default < 0.01).sum() <= 1
    assert (ablation < 0.01).sum() >= 3


def test_repeated_subjects_trigger_no_refinement(monkeypatch):
    """Their residuals correlate between neighbors in Z, but no smooth surface fits them."""
    monkeypatch.setattr("cigan_plugin.citests.calibrated.base.refine_regression", pytest.fail)
    rng = np.random.default_rng(0)
    subjects = rng.normal(size=(600, 5))
    subjects[:, 1] += subjects[:, 0]
    table = subjects[rng.integers(600, size=3000)] + 0.05 * rng.normal(size=(3000, 5))
    assert cigan.RCIT(table)(0, 1, [2, 3, 4]) < 1e-9


CASES = {
    "plain": ("linear", {}),
    "score": ("changing_shape", {}),
    "curve": ("non_monotone", {}),
    "rcot": ("x_by_z", {"rcit": False}),
    "categories": ("categorical_xy", {}),
    "many levels": ("levels_50", {}),
    "rare events": ("rare_pair", {}),
    "wide": ("wide_z", {}),
    "refined": ("interaction", {}),
    "paper": ("chain", {"variant": "paper"}),
    "paper rcot": ("chain", {"variant": "paper", "rcit": False}),
}
# The version, and the logarithm of the p-value.
PINNED = {
    "plain": (3, -5.632),
    "score": (3, -16.61),
    "curve": (3, -7.94),
    "rcot": (3, -3.166),
    "categories": (3, -12.47),
    "many levels": (3, -3.321),
    "rare events": (3, -11.74),
    "wide": (3, -7.911),
    "refined": (3, -7.245),
    "paper": (3, -4.609),
    "paper rcot": (3, -2.419),
}


def compute_pinned_values(name):
    family, options = CASES[name]
    table = triple(family, 1000, dependent=True)
    test = cigan.RCIT(table, **options)
    return test.procedure.VERSION, np.log(test("X", "Y", table.columns[2:]))


@pytest.mark.parametrize("name", CASES)
def test_pvalues_change_only_with_the_version(name):
    # Single precision rounds differently on each processor.
    expected = pytest.approx(PINNED[name], rel=0.01)
    assert compute_pinned_values(name) == expected, "Increment VERSION and update PINNED."


if __name__ == "__main__":
    for name in CASES:
        print('    "{}": ({}, {:.4g}),'.format(name, *compute_pinned_values(name)))
