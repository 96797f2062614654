"""Each rule of the order search, on tables that it gets right and that go wrong without it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cigan_plugin as cigan
from benchmarks.column_types import CASES, count_correct
from benchmarks.mechanisms import simulate_table
from cigan_plugin.models.penalized import family
from cigan_plugin.scores.settings import DEFAULT_SETTINGS
from cigan_plugin.search.order import search
from cigan_plugin.search.order.edge_pruning import EdgePruner
from tests.test_order import count_errors, draw_noise
from tests.test_search import format_edges


def has_neighbors(table, expected):
    return sorted(cigan.discover(table).skeleton["y"]) == expected


def check_exact_total(seed):
    a, b, e = draw_noise(3, seed=seed)
    graph = cigan.discover(pd.DataFrame({"a": a, "b": b, "t": a + b, "y": a + e}))
    return format_edges(graph) == {"a --> t", "b --> t", "a --- y"}


def check_rounded_effect(seed):
    table, _ = CASES["20 levels"](np.random.default_rng(seed), 2000)
    return "y --> x" not in format_edges(cigan.discover(table))


def check_total_as_cause(seed):
    a, b, e = draw_noise(3, seed=seed)
    total = (a + b).round(1)
    return has_neighbors(pd.DataFrame({"a": a, "b": b, "t": total, "y": total + e}), ["t"])


def check_effect_modifier(seed):
    a, b, c, e = draw_noise(4, seed=seed)
    table = pd.DataFrame({"a": a, "b": b, "c": c, "y": 3 * a + c + 0.3 * a * b + e})
    return has_neighbors(table, ["a", "b", "c"])


def check_monotone_maps(seed):
    table, truth = simulate_table("monotone maps", 8, 1500, 3, seed)
    return count_errors(cigan.discover(table), truth) == 0


def check_edge_beyond_the_sample(seed):
    a, b, e = draw_noise(3, 60_000, seed)
    return has_neighbors(pd.DataFrame({"a": a, "b": b, "y": a + 0.022 * b + e}), ["a", "b"])


def check_linear_pair(seed):
    x, e = draw_noise(2, 300, seed)
    graph = cigan.discover(pd.DataFrame({"x": x, "y": np.round(x + e)}))
    return format_edges(graph) == {"x --- y"}


def check_misfit(seed):
    x, e, other = draw_noise(3, 2000, seed)
    y = np.sin(1.5 * x) + 0.4 * np.sign(x) * (np.exp(0.7 * e) - 1.28) + 0.05 * other
    return format_edges(cigan.discover(pd.DataFrame({"x": x, "y": y}))) == {"x --- y"}


def check_small_misfit(seed):
    x, e = draw_noise(2, 10_000, seed)
    y = np.sin(2 * x) + 0.4 * (e + 0.1 * np.sign(x) * (e * e - 1))
    return format_edges(cigan.discover(pd.DataFrame({"x": x, "y": y}))) == {"x --> y"}


RULES = [
    ({"noise_floor": 1e-20}, check_exact_total),
    ({"tie_probability": 1}, check_rounded_effect),
    ({"proxy_variance": 0}, check_total_as_cause),
    ({"n_extra_candidates": 0}, check_effect_modifier),
    ({"normal_score_term_ratio": 0}, check_monotone_maps),
    ({"adding_alpha_fraction": 0}, check_edge_beyond_the_sample),
    ({"noise_margin": 0}, check_linear_pair),
    ({"fit_pvalue": 0}, check_misfit),
    ({"fit_size": 0}, check_small_misfit),
]


@pytest.mark.parametrize(("change", "check"), RULES, ids=[next(iter(c)) for c, _ in RULES])
def test_a_rule_is_needed(change, check, monkeypatch):
    with_rule = sum(map(check, range(8)))
    monkeypatch.setattr(search, "DEFAULT_SETTINGS", replace(DEFAULT_SETTINGS, **change))
    without_rule = sum(map(check, range(8)))
    assert with_rule >= 6
    assert without_rule <= with_rule - 2


def test_a_random_slope_is_reversed_without_its_model(monkeypatch):
    table, _ = CASES["random slope"](np.random.default_rng(0), 5000)
    assert format_edges(cigan.discover(table)) == {"x --> y"}
    monkeypatch.setattr(family, "fit_slope_mixture", lambda *_: None)
    assert format_edges(cigan.discover(table)) == {"y --> x"}


def test_close_relatives_remove_edges_that_measurement_error_causes(monkeypatch):
    def count_edges(seed):
        cause, error, *noises = draw_noise(9, 500, seed)
        effects = {f"y{i}": cause + 0.5 * noise for i, noise in enumerate(noises)}
        return len(cigan.discover(pd.DataFrame({"x": cause + 0.25 * error, **effects})).edges)

    with_rule = sum(map(count_edges, range(4)))
    monkeypatch.setattr(
        search, "DEFAULT_SETTINGS", replace(DEFAULT_SETTINGS, relative_correlation=1)
    )
    assert with_rule <= sum(map(count_edges, range(4))) - 6


def test_an_imputed_mediator_is_tested(monkeypatch):
    assert count_correct("selectively missing", 1000, range(10)) >= 9
    monkeypatch.setattr(EdgePruner, "_iter_imputed_children", lambda _: ())
    assert count_correct("selectively missing", 1000, range(10)) < 9
