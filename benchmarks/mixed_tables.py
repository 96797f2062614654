"""Tables of ordinary column types, with types, links and parent scales drawn at random."""

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from scipy.stats import rankdata

from benchmarks.mechanisms import draw_curve, draw_dag, draw_monotone_curve, standardize


def draw_latent(rng, index):
    noise = getattr(rng, rng.choice(["normal", "normal", "logistic", "gumbel"]))(size=len(index))
    return index + rng.uniform(0.7, 1.1) * standardize(noise)


def draw_flag(rng, index):
    if rng.random() < 0.5:
        return rng.random(len(index)) < expit(1.6 * index + rng.uniform(-1.5, 1.5))
    return draw_latent(rng, index) > rng.uniform(-1, 1)


def draw_rating(rng, index):
    n_levels = rng.choice([3, 5, 5, 7, 10])
    latent = standardize(draw_latent(rng, index)) * n_levels / 4 + rng.uniform(-0.7, 0.7)
    return np.clip(np.round(latent + (n_levels + 1) / 2), 1, n_levels)


def draw_count(rng, index):
    shape = rng.choice([2, 5, 50])
    mean = np.exp(rng.uniform(0, 2.5) + 0.6 * np.clip(index, -5, 5))
    return rng.poisson(mean * rng.gamma(shape, 1 / shape, len(index)))


def draw_duration(rng, index):
    n_rows = len(index)
    noises = rng.exponential(size=n_rows), rng.weibull(1.5, n_rows), rng.gamma(2, size=n_rows)
    return np.exp(0.8 * np.clip(index, -5, 5)) * noises[rng.integers(3)]


def draw_amount(rng, index):
    """Draw an amount with zeros: censored, or from a hurdle model."""
    latent = draw_latent(rng, index)
    if rng.random() < 0.5:
        return np.maximum(latent + rng.uniform(-0.3, 1), 0) ** rng.choice([1, 2])
    is_positive = rng.random(len(index)) < expit(rng.uniform(0.7, 1.5) * index + rng.uniform(0, 1))
    return is_positive * np.exp(0.6 * np.clip(latent, -6, 6))


COLUMN_TYPES = [draw_flag, draw_rating, draw_count, draw_duration, draw_amount, draw_latent]
# The scales on which a parent can act linearly.
PARENT_SCALES = [
    lambda x: np.clip(standardize(x), -4, 4),
    lambda x: ndtri(rankdata(x) / (len(x) + 1)),
    lambda x: np.log1p(x) if x.min() >= 0 else x,
]


def simulate_mixed_table(effects, seed):
    """Return a table of 10 to 16 columns and its DAG; `effects` is "monotone" or "curved"."""
    rng = np.random.default_rng([seed, *effects.encode()])
    n_variables, n_rows = rng.integers(10, 17), rng.choice([600, 1000, 2000, 3000])
    dag = draw_dag(rng, n_variables, rng.uniform(2, 3), hubs=False)
    parent_scale = PARENT_SCALES[rng.integers(len(PARENT_SCALES))]
    values = {}
    for child in dag:
        index = np.zeros(n_rows)
        for parent in dag.predecessors(child):
            effect = standardize(parent_scale(values[parent]))
            if effects == "curved":
                effect = draw_curve(rng, effect)
            elif rng.random() < 0.2:
                effect = draw_monotone_curve(rng, effect)
            index += rng.choice([-1, 1]) * rng.uniform(0.4, 0.9) * effect
        values[child] = COLUMN_TYPES[rng.integers(len(COLUMN_TYPES))](rng, index).astype(float)
    names = {x: f"X{i + 1}" for i, x in enumerate(rng.permutation(n_variables).tolist())}
    table = pd.DataFrame({name: values[x] for x, name in names.items()})
    return table, nx.relabel_nodes(dag, names)
