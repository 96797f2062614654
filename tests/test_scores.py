"""The scores: equivalence, scales and imputation."""

import numpy as np
import pandas as pd
import pytest

from cigan_plugin.models.transforms import NormalScores
from cigan_plugin.scores.imputation import impute_columns
from cigan_plugin.scores.likelihood import AdditiveScore, FullScore, build_design
from cigan_plugin.scores.scales import compute_log_jacobian
from cigan_plugin.table import Column, Table

RNG = np.random.default_rng


def build_scores(data):
    additive = AdditiveScore(build_design(Table(data).columns, 0.001))
    return additive, FullScore(additive)


@pytest.mark.parametrize("coded", [False, True])
def test_equivalent_graphs_score_alike(coded):
    data = RNG(0).normal(size=(600, 2)).cumsum(axis=1)
    additive, _ = build_scores(
        pd.DataFrame(np.digitize(data, [-1, 1])).astype("category") if coded else data
    )
    assert additive(1, 0b01) == pytest.approx(additive(0, 0b10), abs=0.01)
    assert additive(1, 0b01) > 50


def test_only_the_full_score_sees_a_product():
    a, b, e = RNG(0).normal(size=(3, 2000))
    additive, full = build_scores(np.column_stack([a, b, a * b + e]))
    assert additive(2, 0b11) < 20
    # The product halves the variance.
    assert full(2, 0b11) == pytest.approx(1000 * np.log(2), rel=0.15)


def test_an_exact_sum_has_one_likelihood_in_every_order():
    a, b = RNG(0).normal(size=(2, 1000))
    additive, _ = build_scores(np.column_stack([a, b, a + b]))
    complete = [additive(1, 0b001) + additive(2, 0b011), additive(0, 0b100) + additive(1, 0b101)]
    assert complete[0] == pytest.approx(complete[1], rel=0.001)


def test_the_jacobian_of_normal_scores_is_the_negentropy():
    column = Column("x", RNG(0).uniform(size=5000))
    gain = compute_log_jacobian(column, NormalScores.fit(column.values)) / len(column)
    assert gain == pytest.approx(np.log(2 * np.pi * np.e / 12) / 2, abs=0.02)


def test_imputation_extrapolates_and_keeps_labels():
    x, e, other = RNG(0).normal(size=(3, 3000))
    y, grade = x + 0.5 * e, np.digitize(x + 0.3 * other, [-1, 0]).astype(float)
    is_missing = x + other > 0.5
    columns = [
        Column("x", x),
        Column("y", np.where(is_missing, np.nan, y)),
        Column("grade", np.where(np.arange(3000) < 900, np.nan, grade), ("low", "mid", "high")),
    ]
    (_, filled, labels), inflation = impute_columns(columns, RNG(1))
    assert np.array_equal(filled.values[~is_missing], y[~is_missing])
    assert filled.values[is_missing].mean() == pytest.approx(y[is_missing].mean(), abs=0.08)
    expected = np.take(["low", "mid", "high"], grade.astype(int))
    assert np.mean((np.take(labels.levels, labels.values.astype(int)) == expected)[:900]) > 0.7
    assert inflation[0, 1] == pytest.approx(1 / np.mean(~is_missing))
