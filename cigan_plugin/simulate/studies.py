"""Whole tables with a known causal structure."""

from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import ndtri

from cigan_plugin._options import check_choice, check_number
from cigan_plugin._types import Array

_MECHANISMS: list[Callable[[Array], Array]] = [
    lambda x: x,
    lambda x: np.tanh(1.5 * x),
    lambda x: np.sin(1.5 * x),
    lambda x: np.cos(1.5 * x),
    lambda x: np.minimum(x**2, 9),
    np.abs,
    lambda x: np.logaddexp(0, 3 * x),
]
_PAPER_MAPS: list[Callable[[Array], Array]] = [lambda x: x**3, np.tanh, lambda x: np.exp(-x)]


def nonlinear_graph(
    n_variables: int = 12, n: int = 1000, *, degree: float | None = None, seed: int = 0
) -> tuple[pd.DataFrame, nx.DiGraph]:
    """Draw `n` rows from a random additive noise model on a random acyclic graph.

    A variable is a sum of one function per parent (linear, tanh, sinusoid, square, absolute value
    or softplus) plus normal, uniform or Laplace noise.

    Parameters
    ----------
    degree : float, optional
        The mean number of neighbors; ``min(2.5, n_variables - 1)`` by default.

    Returns
    -------
    table : DataFrame
    truth : networkx.DiGraph

    Examples
    --------
    >>> table, truth = nonlinear_graph(5, 200, degree=2)
    >>> table.shape, truth.number_of_edges()
    ((200, 5), 5)
    """
    degree = min(2.5, n_variables - 1) if degree is None else degree
    check_number("degree", degree, 0, n_variables - 1)
    rng = np.random.default_rng([seed, n_variables])
    names = [f"X{i + 1}" for i in range(n_variables)]
    causal_order = [names[i] for i in rng.permutation(n_variables)]
    pairs = np.transpose(np.triu_indices(n_variables, 1))
    chosen = rng.choice(pairs, round(degree * n_variables / 2), replace=False)
    truth = nx.DiGraph()
    truth.add_nodes_from(names)
    truth.add_edges_from((causal_order[i], causal_order[j]) for i, j in chosen)
    noises: list[Callable[..., Array]] = [rng.normal, rng.uniform, rng.laplace]
    values: dict[str, Array] = {}
    for name in causal_order:
        noise = noises[rng.integers(3)](0, 1, n)
        total = rng.uniform(0.5, 1) * standardize(noise)
        for parent in truth.predecessors(name):
            effect = _MECHANISMS[rng.integers(len(_MECHANISMS))](values[parent])
            total += rng.choice([-1, 1]) * rng.uniform(0.5, 1) * standardize(effect)
        values[name] = standardize(total)
    return pd.DataFrame(values)[names], truth


def paper_setting(
    setting: int, n: int = 500, width: int = 10, *, effect: float = 0.0, seed: int = 0
) -> pd.DataFrame:
    """Draw X, Y and `width` Z columns as in Bellot and van der Schaar's synthetic experiments.

    With `effect` 0, X = f(A Z + e) and Y = g(B Z + e'). Otherwise X is drawn on its own and
    Y = h(B Z + effect X + e'). A and B have uniform entries and unit length, and the noise has
    variance 0.025.

    Parameters
    ----------
    setting : {1, 2, 3}
        1 is Gaussian with identity maps, 2 has Laplace Z and X, and 3 draws each map from x^3,
        tanh x and exp(-x).

    Returns
    -------
    DataFrame
    """
    check_choice("setting", setting, [1, 2, 3])
    rng = np.random.default_rng([seed, setting, width])
    return build_table(*draw_paper_setting(rng, setting, n, width, effect))


def build_table(x: Array, y: Array, z: Array) -> pd.DataFrame:
    names = ["X", "Y", *(f"Z{i + 1}" for i in range(len(z)))]
    return pd.DataFrame(np.vstack([x, y, z]).T.astype(float), columns=names)


def draw_paper_setting(
    rng: Generator, setting: int, n: int, width: int, effect: float
) -> tuple[Array, Array, Array]:
    draw = rng.laplace if setting == 2 else rng.normal
    z = draw(size=(width, n))
    loadings = rng.uniform(size=(2, width))
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    x, y = loadings @ z + np.sqrt(0.025) * rng.normal(size=(2, n))
    maps = _PAPER_MAPS if setting == 3 else _MECHANISMS[:1]
    f, g = (maps[i] for i in rng.integers(len(maps), size=2))
    x = draw(size=n) if effect else f(x)
    return x, g(y + effect * x), z


def mutations(
    n: int = 474, n_features: int = 466, *, n_effects: int = 10, effect: float = 1.0, seed: int = 0
) -> tuple[pd.DataFrame, list[str]]:
    """Draw binary features, correlated in blocks of ten, and a "response" to a few of them.

    Features are true in 10 to 40 % of the rows. Each of the `n_effects` causes moves the
    response up or down by `effect` standard deviations of its noise.

    Returns
    -------
    table : DataFrame
    causes : list of str
    """
    rng = np.random.default_rng(seed)
    blocks = rng.normal(size=(n, n_features // 10 + 1))[:, np.arange(n_features) // 10]
    latent = (blocks + rng.normal(size=(n, n_features))) / np.sqrt(2)
    features = (latent < ndtri(rng.uniform(0.1, 0.4, n_features))).astype(int)
    table = pd.DataFrame(features, columns=[f"gene{i + 1}" for i in range(n_features)])
    causes = np.sort(rng.choice(n_features, n_effects, replace=False))
    signal = features[:, causes] @ (effect * rng.choice([-1, 1], n_effects))
    return table.assign(response=signal + rng.normal(size=n)), list(table.columns[causes])


def standardize(values: Array) -> Array:
    # Not models.transforms.standardize: it rounds differently, and a seed must keep its table.
    return np.asarray((values - values.mean()) / values.std())
