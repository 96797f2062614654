"""Rows that are not independent: series, subjects, batches and experiments."""

from collections.abc import Callable
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

from cigan_plugin._options import check_number
from cigan_plugin._types import Array
from cigan_plugin.simulate.families import FAMILIES, Family, Triple, register_family
from cigan_plugin.simulate.mechanisms import draw_function, draw_noise
from cigan_plugin.simulate.studies import standardize

_BURN_IN = 200


def _draw_autoregressive(rng: Generator, n: int, coefficient: float) -> Array:
    noise = rng.normal(size=n + _BURN_IN)
    return np.asarray(lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], noise)[_BURN_IN:])


def _draw_random_walk(rng: Generator, n: int) -> Array:
    return np.asarray(rng.normal(size=n).cumsum() / np.sqrt(n / 6))


def _draw_season(rng: Generator, n: int) -> Array:
    phase = 2 * np.pi * (np.arange(n) / 12 + rng.random())
    return np.asarray(np.sin(phase) + 0.7 * rng.normal(size=n))


def _draw_batches(rng: Generator, n: int, size: int) -> Array:
    effects = np.repeat(rng.normal(size=n // size + 1), size)[:n]
    return np.asarray(0.8 * effects + 0.6 * rng.normal(size=n))


NOISES: dict[str, Callable[[Generator, int], Array]] = {
    "autoregressive_50": partial(_draw_autoregressive, coefficient=0.5),
    "autoregressive_80": partial(_draw_autoregressive, coefficient=0.8),
    "autoregressive_95": partial(_draw_autoregressive, coefficient=0.95),
    "random_walks": _draw_random_walk,
    "seasons": _draw_season,
    "subjects": partial(_draw_batches, size=10),
    "batches": lambda rng, n: _draw_batches(rng, n, -(-n // 6)),
}
"""Serially dependent or clustered noise, of about unit variance."""


def _draw_series_triple(
    draw_series: Callable[..., Array], rng: Generator, n: int, effect: float
) -> Triple:
    z, noise_x, noise_y = (draw_series(rng, n) for _ in range(3))
    x, y = (draw_function(rng, z[None]) for _ in range(2))
    return x + noise_x, y + noise_y + 1.5 * effect * noise_x, z[None]


for _name, _draw in NOISES.items():
    FAMILIES[_name] = Family("rows", partial(_draw_series_triple, _draw))


@register_family("rows")
def _draw_repeated_rows(rng: Generator, n: int, effect: float) -> Triple:
    x, y, z = _draw_series_triple(draw_noise, rng, n, effect)
    rows = rng.permutation(n) // 2
    return x[rows], y[rows], z[:, rows]


@register_family("rows")
def _draw_sorted_rows(rng: Generator, n: int, effect: float) -> Triple:
    """Sort independent rows by X, so that they resemble a series."""
    x, y, z = _draw_series_triple(draw_noise, rng, n, effect)
    rows = np.argsort(x)
    return x[rows], y[rows], z[:, rows]


def time_series(
    n_variables: int = 5, n: int = 500, *, lags: int = 2, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw autocorrelated series with random nonlinear links at up to `lags` steps.

    Returns
    -------
    table : DataFrame
        Columns X1, X2, ..., one row for each step.
    edges : DataFrame
        ``source``, ``target`` and ``lag``: `n_variables` self-links and `n_variables` others.

    Examples
    --------
    >>> table, edges = time_series(3, 100)
    >>> table.shape, len(edges)
    ((100, 3), 6)
    """
    check_number("n_variables", n_variables, 2, np.inf, integer=True)
    check_number("lags", lags, 1, _BURN_IN, integer=True)
    rng = np.random.default_rng([seed, n_variables, n, lags])
    order = rng.permutation(n_variables)
    # Contemporaneous links follow one order, which keeps them acyclic.
    candidates = [
        (a, b, lag)
        for j, b in enumerate(order)
        for i, a in enumerate(order)
        for lag in range(lags + 1)
        if i < j or (lag and i != j)
    ]
    links = [candidates[i] for i in sorted(rng.choice(len(candidates), n_variables, replace=False))]
    # Bounded curves keep every series stable.
    grid = np.linspace(-2.5, 2.5, 101)
    curves = [rng.uniform(0.5, 0.9) * draw_function(rng, grid[None]) for _ in links]
    coefficient = rng.uniform(0.4, 0.9, n_variables)
    values = np.array([draw_noise(rng, n + _BURN_IN) for _ in order]).T
    for t in range(lags, len(values)):
        values[t] += coefficient * values[t - 1]
        for (a, b, lag), curve in zip(links, curves, strict=True):
            cause = values[t - lag, a] * (1 - coefficient[a] ** 2) ** 0.5
            values[t, b] += np.interp(cause, grid, curve)
    names = [f"X{i + 1}" for i in range(n_variables)]
    self_links = [(i, i, 1) for i in range(n_variables)]
    edges = [(names[a], names[b], lag) for a, b, lag in sorted(self_links + links)]
    table = pd.DataFrame(values[_BURN_IN:], columns=names)
    return table, pd.DataFrame(edges, columns=["source", "target", "lag"])


def experiments(
    n_variables: int = 8, n: int = 200, *, cut: bool = False, seed: int = 0
) -> tuple[pd.DataFrame, nx.DiGraph, dict[str, list[str]]]:
    """Draw `n` observational rows from a random graph, and `n` per intervened variable.

    An intervention shifts its variable or, with `cut`, also removes the effect of its parents.

    Returns
    -------
    table : DataFrame
        Columns X1, X2, ... and "experiment".
    truth : networkx.DiGraph
    targets : dict
        For `discover`.

    Examples
    --------
    >>> table, truth, targets = experiments(3, 50)
    >>> table.shape, targets["on X2"]
    ((200, 4), ['X2'])
    """
    check_number("n_variables", n_variables, 2, np.inf, integer=True)
    rng = np.random.default_rng([seed, n_variables, n])
    names = [f"X{i + 1}" for i in range(n_variables)]
    labels = np.repeat(["none", *(f"on {name}" for name in names)], n)
    truth = nx.empty_graph(names, nx.DiGraph)
    columns: dict[str, Array] = {}
    for name in (names[i] for i in rng.permutation(n_variables)):
        causes = [earlier for earlier in columns if rng.random() < 2.5 / n_variables]
        truth.add_edges_from((cause, name) for cause in causes)
        effects = [rng.uniform(0.6, 1) * draw_function(rng, columns[c][None]) for c in causes]
        noise, is_target = draw_noise(rng, len(labels)), labels == f"on {name}"
        values = standardize(rng.uniform(0.5, 1) * noise + sum(effects))
        shift = rng.choice([-1, 1]) * rng.uniform(1, 2)
        columns[name] = np.where(is_target, (noise if cut else values) + shift, values)
    table = pd.DataFrame(columns)[names].assign(experiment=labels)
    return table, truth, {f"on {name}": [name] for name in names}
