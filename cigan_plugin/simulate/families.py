"""Families of (X, Y, Z) in which it is known whether X and Y are independent given Z.

Each simulator returns X and Y as (n,) and Z as (columns, n). ``effect = 0`` is the null hypothesis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit, ndtr
from scipy.stats import poisson

from cigan_plugin._options import check_choice
from cigan_plugin._types import Array
from cigan_plugin.simulate.studies import build_table, draw_paper_setting

Triple = tuple[Array, Array, Array]
Simulator = Callable[[Generator, int, float], Triple]


class Family(NamedTuple):
    """A simulator, its group, and the names of its categorical columns."""

    group: str
    simulate: Simulator
    categorical: tuple[str, ...] = ()


FAMILIES: dict[str, Family] = {}
"""The families by name.

Their groups are "standard", "hard", "mixed", "categories", "further", "unseen" for those that had
no part in the design of the tests, "random" for mechanisms that differ between tables, and
"rows" for rows that depend on each other.
"""


def triple(family: str, n: int = 500, *, dependent: bool = False, seed: int = 0) -> pd.DataFrame:
    """Draw `n` rows with columns X, Y, Z1, Z2, ... from one of `FAMILIES`.

    Parameters
    ----------
    dependent : bool
        Whether X and Y are dependent given the Z columns. The effect shrinks as ``1 / sqrt(n)``,
        so power is about the same at any `n`.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> list(triple("wiggly", 100).columns)
    ['X', 'Y', 'Z1']
    """
    check_choice("family", family, list(FAMILIES))
    _, simulate, categorical = FAMILIES[family]
    rng = np.random.default_rng([seed, n, int(dependent), *family.encode()])
    table = build_table(*simulate(rng, n, 4 / np.sqrt(n) * dependent))
    return table.astype(dict.fromkeys(categorical, "category")) if categorical else table


def register_family(group: str, *categorical: str) -> Callable[[Simulator], Simulator]:
    """Register a simulator in `FAMILIES` under its name without ``_draw_``."""

    def register(simulate: Simulator) -> Simulator:
        FAMILIES[simulate.__name__.removeprefix("_draw_")] = Family(group, simulate, categorical)
        return simulate

    return register


def _draw_noises(rng: Generator, n: int, effect: float) -> tuple[Array, Array]:
    noise_x, noise_y = rng.normal(size=(2, n))
    return noise_x, noise_y + effect * noise_x


def _add_noise(
    rng: Generator, effect: float, z: Array, signal: Array, scale: float | Array
) -> Triple:
    """Add noise to one function of Z, the worst case for a test that fits it imperfectly."""
    noise_x, noise_y = _draw_noises(rng, z.shape[1], effect)
    return signal + scale * noise_x, signal + scale * noise_y, z


def _sum_columns(z: Array) -> Array:
    """Sum and scale, so that independent columns of unit variance give unit variance."""
    return np.asarray(z.sum(axis=0) / np.sqrt(len(z)))


def _draw_equicorrelated(rng: Generator, width: int, n: int, correlation: float) -> Array:
    shared = np.sqrt(correlation) * rng.normal(size=n) if correlation else 0
    return np.asarray(shared + np.sqrt(1 - correlation) * rng.normal(size=(width, n)))


@dataclass(frozen=True)
class _SharedSignal:
    """Draws `width` normal Z columns, and X and Y as ``signal(z) + scale * noise``."""

    width: int
    signal: Callable[[Array], Array]
    scale: float | Callable[[Array], Array] = 1
    correlation: float = 0

    def __call__(self, rng: Generator, n: int, effect: float) -> Triple:
        z = _draw_equicorrelated(rng, self.width, n, self.correlation)
        scale = self.scale(z) if callable(self.scale) else self.scale
        return _add_noise(rng, effect, z, self.signal(z), scale)


_draw_linear = _SharedSignal(3, _sum_columns)
_SHARED_SIGNALS = {
    ("standard", "linear"): _draw_linear,
    ("standard", "changing_spread"): _SharedSignal(
        2, lambda z: 0 * z[0], lambda z: 0.3 + abs(z[0])
    ),
    ("standard", "wiggly"): _SharedSignal(1, lambda z: np.sin(4 * z[0]), 0.3),
    ("standard", "additive"): _SharedSignal(
        4, lambda z: np.sin(2 * z[0]) + z[1] ** 2 / 1.5 + np.tanh(2 * z[2]) + np.abs(z[3]), 0.5
    ),
    ("hard", "sparse"): _SharedSignal(30, lambda z: z[0] * z[1] + np.cos(2 * z[2]), 0.7),
    ("hard", "interaction"): _SharedSignal(3, lambda z: z[0] * z[1] + np.sin(z[0] * z[2]), 0.5),
    ("further", "correlated_z"): _SharedSignal(
        6, lambda z: np.tanh(2 * z[0]) + z[1] ** 2 / 2 + z[2] - z[3], 0.5, correlation=0.8
    ),
    ("further", "wide_z"): _SharedSignal(
        50, lambda z: z[:5].sum(axis=0) / 2 + np.tanh(2 * z[5]), correlation=0.3
    ),
    ("further", "step"): _SharedSignal(2, lambda z: (z[0] > 0.3) + z[1] / 2, 0.7),
    ("unseen", "wide_spread"): _SharedSignal(
        15, _sum_columns, lambda z: np.exp(0.3 * (z[0] - z[1] + z[2])), correlation=0.2
    ),
}
FAMILIES |= {name: Family(group, draw) for (group, name), draw in _SHARED_SIGNALS.items()}


@register_family("standard")
def _draw_post_nonlinear(rng: Generator, n: int, effect: float) -> Triple:
    x, y, z = _draw_linear(rng, n, effect)
    x, y = ([v, v**2, v**3, np.tanh(v), np.exp(-np.abs(v))][rng.integers(5)] for v in (x, y))
    return x, y, z


@register_family("standard")
def _draw_heavy_tails(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.standard_t(2, size=(2, n))
    noise_x, noise_y = rng.standard_t(3, size=(2, n))
    return _sum_columns(z) + noise_x, _sum_columns(z) + noise_y + effect * noise_x, z


@register_family("standard")
def _draw_lognormal(rng: Generator, n: int, effect: float) -> Triple:
    x, y, z = _draw_linear(rng, n, effect)
    return np.exp(x), np.exp(y), np.exp(z)


@register_family("standard")
def _draw_chain(rng: Generator, n: int, effect: float) -> Triple:
    x = rng.normal(size=n)
    noise_x, noise_y = _draw_noises(rng, n, effect)
    z = np.tanh(x) + 0.2 * noise_x
    return x, z**2 + 0.2 * noise_y, z[None]


@register_family("standard")
def _draw_ties(rng: Generator, n: int, effect: float) -> Triple:
    z = np.round(1.5 * rng.normal(size=(2, n)))
    x, y, _ = _add_noise(rng, effect, z, _sum_columns(z) / 1.5, 1)
    return np.round(x), np.maximum(y, 0), z


@register_family("standard")
def _draw_variance_only(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.normal(size=(2, n))
    noise_x, noise_y = _draw_noises(rng, n, 0)
    return _sum_columns(z) + noise_x, _sum_columns(z) + np.exp(effect * noise_x) * noise_y, z


@register_family("standard")
def _draw_x_by_z(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.normal(size=(2, n))
    x, y, _ = _add_noise(rng, 0, z, _sum_columns(z), 1)
    return x, y + effect * x * z[0], z


def _draw_paper(width: int, rng: Generator, n: int, effect: float) -> Triple:
    return draw_paper_setting(rng, 3, n, width, 0.05 if effect else 0.0)


FAMILIES["paper_10"] = Family("standard", partial(_draw_paper, 10))
FAMILIES["paper_100"] = Family("standard", partial(_draw_paper, 100))


@register_family("standard")
def _draw_changing_shape(rng: Generator, n: int, effect: float) -> Triple:
    """Draw noise of constant mean and variance; Z1 sets its skewness, Z2 its bimodality."""
    z = rng.normal(size=(2, n))
    skew, split = 0.6 * np.tanh(2 * z[0]), 0.95 * expit(4 * z[1])

    def reshape_noise(noise: Array) -> Array:
        skewed = (noise + skew * (noise**2 - 1)) / np.sqrt(1 + 2 * skew**2)
        return np.asarray(np.sqrt(1 - split**2) * skewed + split * rng.choice([-1, 1], n))

    noise_x, noise_y = reshape_noise(rng.normal(size=n)), reshape_noise(rng.normal(size=n))
    return _sum_columns(z) + noise_x, _sum_columns(z) + noise_y + effect * noise_x, z


@register_family("standard")
def _draw_non_monotone(rng: Generator, n: int, effect: float) -> Triple:
    """Make Y a square or cosine of an X that Z predicts well."""
    z = rng.normal(size=(2, n))
    noise_x, noise_y = _draw_noises(rng, n, 0)
    x = _sum_columns(z) + 0.4 * noise_x
    curve = [1.5 * x**2, 2.2 * np.cos(2 * x)][rng.integers(2)]
    return x, np.tanh(z[0]) + effect * curve + noise_y, z


@register_family("hard")
def _draw_index(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.normal(size=(4, n))
    noise_x, noise_y = _draw_noises(rng, n, effect)
    return np.tanh(z.sum(axis=0)) + 0.5 * noise_x, np.sin(z.sum(axis=0)) + 0.5 * noise_y, z


def _draw_groups(rng: Generator, n: int, weights: Array) -> tuple[Array, Array]:
    """Draw a categorical Z1, a numeric Z2, and a line in Z2 that differs by level of Z1."""
    group = rng.choice(len(weights), n, p=weights / weights.sum())
    shift, slope = rng.normal(size=(2, len(weights)))
    numeric = rng.normal(size=n)
    return np.vstack([group, numeric]), shift[group] + (0.7 + 0.3 * slope[group]) * numeric


@register_family("mixed", "Z1")
def _draw_categorical_z(rng: Generator, n: int, effect: float) -> Triple:
    return _add_noise(rng, effect, *_draw_groups(rng, n, np.ones(5)), 1)


@register_family("mixed", "X", "Y", "Z1")
def _draw_categorical_xy(rng: Generator, n: int, effect: float) -> Triple:
    x, y, z = _add_noise(rng, 1.6 * effect, *_draw_groups(rng, n, np.ones(3)), 1)
    return np.digitize(x, [-1, 0, 1]), np.digitize(y, [-0.5, 0.7]), z


@register_family("mixed", "X", "Z1")
def _draw_rare_levels(rng: Generator, n: int, effect: float) -> Triple:
    x, y, z = _add_noise(rng, 1.3 * effect, *_draw_groups(rng, n, 0.6 ** np.arange(12)), 1)
    return np.digitize(x, np.quantile(x, [0.005, 0.02, 0.5, 0.97, 0.99])), y, z


@register_family("mixed")
def _draw_binary(rng: Generator, n: int, effect: float) -> Triple:
    """Draw binary X and Y, with Y true in about 5 % of the rows."""
    x, y, z = _draw_linear(rng, n, 3 * effect)
    return x > 1, y > 2.3, z


@register_family("mixed")
def _draw_counts(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.normal(size=(2, n))
    rate = np.exp(0.5 + 0.8 * _sum_columns(z))
    x, y = (poisson.ppf(ndtr(noise), rate) for noise in _draw_noises(rng, n, 1.2 * effect))
    return x, y, z


@register_family("mixed")
def _draw_zero_inflated(rng: Generator, n: int, effect: float) -> Triple:
    x, y, z = _draw_linear(rng, n, 1.5 * effect)
    return np.exp(x) * (x > 0.5), np.exp(y) * (y > 0.5), z


@register_family("further")
def _draw_skewed_noise(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.exponential(size=(3, n))
    noise_x, noise_y = rng.exponential(size=(2, n))
    return z[0] + np.sqrt(z[1]) + noise_x, z[0] * z[2] / 2 + noise_y + effect * noise_x, z


@register_family("further")
def _draw_nearly_deterministic(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.uniform(size=(1, n))
    noise_x, noise_y = _draw_noises(rng, n, effect)
    hill = z[0] ** 4 / (0.02 + z[0] ** 4)
    return hill + 0.005 * noise_x, 1 / (1 + 8 * z[0]) + 0.005 * noise_y, z


@register_family("further")
def _draw_multiplicative(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.uniform(0.2, 2, size=(3, n))
    noise_x, noise_y = _draw_noises(rng, n, effect)
    return z[0] * z[1] * np.exp(0.3 * noise_x), z[0] / z[2] * np.exp(0.3 * noise_y), z


@register_family("further")
def _draw_clusters(rng: Generator, n: int, effect: float) -> Triple:
    centers = 3 * rng.normal(size=(3, 4))
    z = centers[:, rng.integers(4, size=n)] + rng.normal(size=(3, n))
    return _add_noise(rng, effect, z, np.sin(z[0] / 2) + np.abs(z[1]) / 2, 0.5)


@register_family("further")
def _draw_hidden_shape(rng: Generator, n: int, effect: float) -> Triple:
    """Draw noise of constant mean and variance, skewed by the sign of Z1 * Z2, with eight Z."""
    z = rng.normal(size=(8, n))
    noise_x, noise_y = np.sign(z[0] * z[1]) * (rng.exponential(size=(2, n)) - 1)
    return _sum_columns(z) + noise_x, _sum_columns(z) + noise_y + effect * noise_x, z


@register_family("unseen")
def _draw_real_covariates(rng: Generator, n: int, effect: float) -> Triple:
    """Resample five Z columns from scikit-learn's diabetes table."""
    from sklearn.datasets import load_diabetes

    rows = load_diabetes().data[:, [0, 1, 2, 7, 8]]
    z = (rows / rows.std(axis=0))[rng.integers(len(rows), size=n)].T
    return _add_noise(rng, effect, z, np.logaddexp(0, z[2] + z[4]) + z[0] * z[1] / 2, 0.7)


@register_family("unseen")
def _draw_overdispersed(rng: Generator, n: int, effect: float) -> Triple:
    z = rng.gamma(2, size=(3, n))
    x, y = (
        rng.poisson(z[0] * np.sqrt(z[1]) * np.exp(0.7 * noise))
        for noise in _draw_noises(rng, n, 1.5 * effect)
    )
    return x, y, z


@register_family("unseen")
def _draw_seasonal(rng: Generator, n: int, effect: float) -> Triple:
    z = np.vstack([np.arange(n) / n, rng.normal(size=n)])
    return _add_noise(rng, effect, z, np.sin(8 * np.pi * z[0]) + 2 * z[0] + z[1] / 2, 0.5)


@register_family("unseen")
def _draw_ratings(rng: Generator, n: int, effect: float) -> Triple:
    z = np.clip(np.round(1.2 * _draw_equicorrelated(rng, 5, n, 0.5)), -2, 2)
    x, y, _ = _add_noise(rng, 1.2 * effect, z, z[:3].mean(axis=0), 0.8)
    return np.clip(np.round(x), -2, 2), np.clip(np.round(y), -2, 2), z


@register_family("unseen")
def _draw_outliers(rng: Generator, n: int, effect: float) -> Triple:
    x, y, z = _draw_linear(rng, n, effect)
    x, y = (np.where(rng.random(n) < 0.02, 50 * rng.normal(size=n), v) for v in (x, y))
    return x, y, z


def _draw_levels_as_x(n_levels: int, rng: Generator, n: int, effect: float) -> Triple:
    """Draw X with at most ``n // 5`` levels of unequal frequency, which also shift Z."""
    n_levels = min(n_levels, n // 5)
    level = rng.choice(n_levels, n, p=rng.dirichlet(np.full(n_levels, 4)))
    on_z, on_y = rng.normal(size=(2, n_levels))[:, level]
    z = rng.normal(size=(2, n)) + 0.7 * on_z
    noise = np.exp(0.3 * np.tanh(z[1])) * rng.normal(size=n)
    return level, np.sin(z[0]) + z[1] + noise + 0.7 * effect * n_levels**0.25 * on_y, z


def _draw_levels_in_z(n_levels: int, rng: Generator, n: int, effect: float) -> Triple:
    n_levels = min(n_levels, n // 5)
    level = rng.choice(n_levels, n, p=rng.dirichlet(np.full(n_levels, 4)))
    z, noise_x, noise_y = rng.normal(size=(3, n))
    signal = rng.normal(size=n_levels)[level] + np.tanh(z)
    return signal + noise_x, signal + noise_y + effect * noise_x, np.vstack([level, z])


for _count in (50, 200):
    FAMILIES[f"levels_{_count}"] = Family("categories", partial(_draw_levels_as_x, _count), ("X",))
    FAMILIES[f"levels_{_count}_in_z"] = Family(
        "categories", partial(_draw_levels_in_z, _count), ("Z1",)
    )


@register_family("categories", "X", "Y", "Z1")
def _draw_nested_levels(rng: Generator, n: int, effect: float) -> Triple:
    """Draw X with 40 levels, nested in the 8 levels of Z1, and Y with 3 levels."""
    level = rng.integers(40, size=n)
    latent = rng.normal(size=8)[level // 5] + 2.5 * effect * rng.normal(size=40)[level]
    return level, np.digitize(latent + rng.normal(size=n), [-0.5, 0.5]), level[None] // 5


@register_family("categories")
def _draw_rare_pair(rng: Generator, n: int, effect: float) -> Triple:
    """Draw about 15 events each in X and Y, with a risk that depends on Z1."""
    z = rng.normal(size=(2, n))
    log_odds = np.log(10 / n) + z[0]
    x = rng.random(n) < expit(log_odds)
    return x, rng.random(n) < np.where(x & (effect > 0), 0.4, expit(log_odds)), z


@register_family("categories")
def _draw_rare_flag(rng: Generator, n: int, effect: float) -> Triple:
    """Draw about 15 events in X, in rows where Y has a higher mean and variance."""
    z = rng.normal(size=(2, n))
    x = rng.random(n) < expit(np.log(10 / n) + z[0])
    return x, z[0] + np.exp(0.3 * z[0]) * (rng.normal(size=n) + 1.1 * x * (effect > 0)), z


@register_family("categories")
def _draw_alternating(rng: Generator, n: int, effect: float) -> Triple:
    """Add noise to X in every second row only."""
    z, noise_x, noise_y = rng.normal(size=(3, n))
    noise_x *= np.arange(n) % 2
    return z + 0.3 * noise_x, noise_y + 1.3 * effect * noise_x, z[None]
