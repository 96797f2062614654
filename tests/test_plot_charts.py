"""Charts of searches and of single tests show the numbers they were given."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy.stats import norm

from cigan_plugin.plotting.matplotlib.analyses import plot_screen, plot_stability, plot_sweep
from cigan_plugin.plotting.matplotlib.citests import plot_diagnosis, plot_null
from cigan_plugin.plotting.matplotlib.relation import plot_relation
from cigan_plugin.table.column import Column

# Rendering this as mathematics would raise.
NOT_MATH = r"$\nope$"


@pytest.fixture(autouse=True)
def fail_on_warnings(recwarn):
    yield
    plt.close("all")
    # Some of pyparsing's deprecations, which older matplotlib meets, are UserWarnings too.
    relevant = [w for w in recwarn if not issubclass(w.category, DeprecationWarning)]
    assert not [w for w in relevant if issubclass(w.category, UserWarning | RuntimeWarning)]


def get_figure_text(ax):
    ax.figure.canvas.draw()
    return "\n".join(text.get_text() for text in ax.figure.findobj(Text))


def get_row_labels(ax):
    ax.figure.canvas.draw()
    return [tick.get_text() for tick in ax.get_yticklabels()]


def test_stability_sorts_edges_by_frequency():
    edges = pd.DataFrame({"source": [1, NOT_MATH], "target": [2, "b"], "frequency": [0.2, 0.9]})
    edges = edges.assign(forward=[0.2, 0.5], backward=[0, 0.4], confounded=0.0, undecided=0.0)
    ax = plt.subplots()[1]
    assert plot_stability(edges, ax) is ax
    assert get_row_labels(ax) == [f"{NOT_MATH} — b", "1 — 2"]
    bars = [(bar.get_x(), bar.get_width()) for bar in ax.patches]
    np.testing.assert_allclose(bars, [(0, 0.5), (0, 0.2), (0.5, 0.4), (0.2, 0)])
    assert "no edges" in get_figure_text(plot_stability(edges[:0]))
    assert "first 60 of 80 edges" in get_figure_text(plot_stability(pd.concat([edges] * 40)))


def test_sweep_ignores_edge_direction():
    edges = pd.DataFrame(
        [(0.1, "c", "d"), (0.1, "a", "b"), (0.01, "b", "a")], columns=["alpha", "source", "target"]
    )
    ax = plot_sweep(edges, [0.1, 0.001, 0.01])
    assert get_row_labels(ax) == ["a — b", "c — d"]
    assert [t.get_text() for t in ax.get_xticklabels()] == ["0.001\n(0)", "0.01\n(1)", "0.1\n(2)"]
    assert ax.collections[0].get_offsets().tolist() == [[1, 0], [2, 0], [2, 1]]
    assert "no edges" in get_figure_text(plot_sweep(edges[:0], [0.1]))
    with pytest.raises(ValueError, match=r"lacks \[0.01\]"):
        plot_sweep(edges, [0.1])


@pytest.mark.parametrize("size", [10, 466])
def test_screen_draws_every_tested_variable(size):
    p = np.concatenate([[np.nan, 1e-4, 0], np.linspace(0.2, 1, size - 3)])
    names = ["untested", NOT_MATH, *range(size - 2)]
    ax = plot_screen(pd.DataFrame({"variable": names, "p_value": p, "q_value": p}))
    points = {collection.get_label(): collection.get_offsets() for collection in ax.collections}
    p_value_axis = 0 if size == 10 else 1
    assert points["q ≤ 0.1"][:, p_value_axis].tolist() == [4]
    assert points["p < 1e-05"][:, p_value_axis].tolist() == [5]
    assert len(points["q > 0.1"]) == size - 3
    text = get_figure_text(ax)
    assert f"2 of {size - 1} variables found at FDR 0.1\n1 more not tested" in text
    assert NOT_MATH in text


def test_screen_without_tested_variables_shows_a_placeholder():
    table = pd.DataFrame({"variable": ["a"], "p_value": np.nan, "q_value": np.nan})
    assert "no variable was tested" in get_figure_text(plot_screen(table))


@pytest.mark.parametrize(("statistic", "to_scale"), [(4, True), (1e6, False), (-1e6, False)])
def test_null_histogram_keeps_its_width_for_any_statistic(statistic, to_scale):
    null = np.random.default_rng(0).normal(size=500)
    ax = plot_null(null, statistic, 0.002, NOT_MATH)
    assert ("off the scale" not in get_figure_text(ax)) == to_scale
    assert ax.patches[0].get_data().values.sum() == 500
    assert np.ptp(null) > np.ptp(ax.get_xlim()) / 2
    assert (ax.get_xlim()[0] < statistic < ax.get_xlim()[1]) == to_scale


@pytest.mark.parametrize("null", [[], [0.0] * 5])
def test_degenerate_null_still_shows_the_result(null):
    assert "observed: 0, p = 1" in get_figure_text(plot_null(np.array(null), 0, 1, "title"))


def test_diagnosis_of_a_numeric_variable():
    expected, real, generated = np.random.default_rng(0).normal(size=(3, 50))
    curves = {"long": np.arange(100.0), "short": np.ones(3), "empty": np.array([])}
    training, histogram, scatter = plot_diagnosis(
        curves, real, generated, expected, None, 0.52, True, NOT_MATH
    )
    assert [(len(line.get_xdata()), line.get_xdata()[-1]) for line in training.lines] == [
        (40, 1),
        (3, 1),
    ]
    assert [patch.get_data().values.sum() for patch in histogram.patches] == [50, 50]
    for points, values in zip(scatter.collections, (real, generated), strict=True):
        assert dict(points.get_offsets().tolist()) == dict(zip(expected, values, strict=True))
    assert "no misfit found: discriminator AUC 0.52" in get_figure_text(training)


def test_diagnosis_of_categories_on_given_axes():
    axes = plt.subplots(1, 3)[1]
    real, generated = np.array([0, 0, 0, 1]), np.array([0, 1, 2, 2])
    levels = ["a", NOT_MATH, "c"]
    returned = plot_diagnosis({}, real, generated, np.ones(4), levels, 0.8, False, "title", axes)
    assert list(returned) == list(axes)
    assert [bar.get_width() for bar in axes[1].patches] == [0.75, 0.25, 0, 0.25, 0.25, 0.5]
    assert get_row_labels(axes[1]) == get_row_labels(axes[2]) == levels
    assert "poor fit" in get_figure_text(axes[0])


def sample_confounded_data(n=3000):
    z, e1, e2 = np.random.default_rng(0).normal(size=(3, n))
    return z, z + e1, e2


def test_a_relation_has_the_true_shape_in_the_columns_units():
    z, x, noise = sample_confounded_data()
    y = 1000 + 50 * np.sin(x) + 80 * z + 20 * z**2 + 10 * noise
    y[:100] = np.nan
    ax = plot_relation(Column(NOT_MATH, 70 + 10 * x), Column("y", y), [Column("z", z)])
    grid, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, 1020 + 50 * np.sin((grid - 70) / 10), atol=7)
    assert "with z held fixed" in get_figure_text(ax)


def test_a_categorical_cause_has_a_mean_for_each_level():
    z, x, noise = sample_confounded_data()
    codes = np.digitize(x, [-1, 1])
    y = np.array([0, 3, 1])[codes] + 2 * z - 2 * z.mean() + noise
    ax = plot_relation(Column("x", codes, ("b", "c", NOT_MATH)), Column("y", y), [Column("z", z)])
    ax.figure.canvas.draw()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [NOT_MATH, "b", "c"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [1, 0, 3], atol=0.15)


def test_a_discrete_effect_is_drawn_as_probabilities():
    z, x, noise = sample_confounded_data()
    latent, others = x - 2 * z + noise, [Column("z", z)]
    ax = plot_relation(Column("x", x), Column("y", latent > 0), others)
    grid, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, norm.cdf(grid / np.sqrt(5)), atol=0.06)
    assert ax.get_ylabel() == "probability of y = 1"
    effect = Column("y", np.digitize(latent, [-1, 1]), ("_low", "mid", NOT_MATH))
    ax = plot_relation(Column("x", x), effect, others)
    assert "_low" in get_figure_text(ax)
    np.testing.assert_allclose(sum(line.get_ydata() for line in ax.lines), 1)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), norm.cdf((grid - 1) / 5**0.5), atol=0.08)


def test_relation_rejects_a_constant_column():
    with pytest.raises(ValueError, match="both 'x' and 'y' vary"):
        plot_relation(Column("x", np.ones(50)), Column("y", np.arange(50.0)), [])
