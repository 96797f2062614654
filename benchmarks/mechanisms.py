"""Tables from random graphs whose mechanisms are drawn at random too."""

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import softmax

KINDS = [
    "linear",
    "monotone maps",
    "skewed noise",
    "monotone",
    "additive",
    "low noise",
    "networks",
    "inner noise",
    "changing spread",
    "products",
    "mixed",
    "discrete",
]


def standardize(values):
    return (values - values.mean()) / (values.std() + 1e-12)


def draw_dag(rng, n_variables, degree, hubs):
    """Return a DAG with nodes in causal order. With `hubs`, a few have most of the edges."""
    first, second = np.triu_indices(n_variables, 1)
    affinity = 1 / (1 + rng.permutation(n_variables)) if hubs else np.ones(n_variables)
    weights = affinity[first] + affinity[second]
    chosen = rng.choice(len(first), round(degree * n_variables / 2), False, weights / weights.sum())
    dag = nx.empty_graph(n_variables, nx.DiGraph)
    dag.add_edges_from(zip(first[chosen].tolist(), second[chosen].tolist(), strict=True))
    return dag


def draw_curve(rng, x):
    """Return a draw from a Gaussian process at `x`."""
    frequencies = rng.normal(size=(30, 1)) * rng.uniform(0.6, 1.3)
    return standardize(rng.normal(size=30) @ np.cos(frequencies * x + rng.uniform(0, 7, (30, 1))))


def draw_monotone_curve(rng, x):
    steps = np.tanh(rng.uniform(0.5, 2.5, (2, 1)) * (x - rng.normal(size=(2, 1))))
    ramp = np.logaddexp(0, rng.choice([-2, 2]) * x)
    return standardize(
        rng.exponential(size=2) @ steps + rng.exponential() * ramp * np.sign(ramp @ standardize(x))
    )


def draw_network(rng, inputs):
    weights = rng.choice([-1, 1], (10, len(inputs))) * rng.uniform(0.3, 1.5, (10, len(inputs)))
    hidden = weights @ inputs / len(inputs) ** 0.25 + rng.normal(size=(10, 1)) / 2
    return standardize(
        rng.normal(size=10) @ [np.tanh(hidden), np.maximum(hidden, 0)][rng.integers(2)]
    )


def draw_noise(rng, n, shapes=("normal", "uniform", "laplace", "gumbel")):
    return standardize(getattr(rng, rng.choice(shapes))(0, 1, n))


def draw_numeric(rng, kind, parents, n):
    """Return a numeric variable given its `parents`, (parents, rows)."""
    weights = rng.choice([-1, 1], len(parents)) * rng.uniform(0.4, 1, len(parents))
    scale = rng.uniform(0.5, 1)
    if kind in ("linear", "monotone maps"):
        return weights @ parents + scale * rng.normal(size=n)
    if kind == "skewed noise":
        skewed = rng.choice([-1, 1]) * standardize(rng.gamma(rng.uniform(1, 4), size=n))
        return weights @ parents + scale * skewed
    e = draw_noise(rng, n)
    if not len(parents):
        return e
    if kind == "networks":
        return draw_network(rng, parents) + 0.6 * scale * e
    if kind == "inner noise":
        return draw_network(rng, np.vstack([parents, 0.5 * e])) + 0.1 * rng.normal(size=n)
    shape = draw_monotone_curve if kind in ("monotone", "products") else draw_curve
    parts = np.array([shape(rng, x) for x in parents])
    if kind == "products" and len(parts) > 1:
        pairs = parts[:-1] * parts[1:]
        return (
            standardize(np.arcsinh(pairs).sum(0))
            + rng.uniform(0, 0.5) * weights @ parts
            + 0.6 * scale * e
        )
    if kind == "changing spread":
        scale = scale * np.exp(0.45 * np.clip(draw_curve(rng, rng.choice(parents)), -2.5, 2.5))
    return weights @ parts + scale * e * (0.25 if kind == "low noise" else 1)


def draw_category(rng, features, n):
    """Return levels whose logits are random functions of `features`."""
    n_levels = rng.integers(2, 5)
    logits = rng.normal(size=(n_levels, 1)) / 2 + np.zeros(n)
    for x in features:
        logits += np.outer(standardize(rng.normal(size=n_levels)), x) * rng.uniform(0.4, 1)
    return (rng.random(n) > softmax(logits, axis=0).cumsum(axis=0)[:-1]).sum(axis=0)


def simulate_table(kind, n_variables, n, degree, seed, *, hubs=False, n_hidden=0):
    """Return a table and its DAG. The last `n_hidden` nodes, by name H1 and so on, are left out."""
    rng = np.random.default_rng([seed, n_variables, n, *kind.encode()])
    dag = draw_dag(rng, n_variables, degree, hubs)
    hidden = range(-n_hidden, 0)
    for cause in hidden:
        dag.add_edges_from((cause, x) for x in rng.choice(n_variables, 2, replace=False).tolist())
    values, coded = {}, set()

    def encode_effect(x):
        if x not in coded:
            return values[x]
        return standardize(rng.permutation(values[x].max() + 1)[values[x]] + 0.0)

    for x in [*hidden, *range(n_variables)]:
        parents = np.array([encode_effect(z) for z in dag.predecessors(x)]).reshape(-1, n)
        if kind == "discrete" or (kind == "mixed" and rng.random() < 0.4):
            joint = [draw_network(rng, parents)] if len(parents) > 1 else []
            values[x] = draw_category(rng, [*parents, *joint], n)
            coded.add(x)
        else:
            own = rng.choice(["monotone", "additive", "networks"]) if kind == "mixed" else kind
            values[x] = standardize(draw_numeric(rng, own, parents, n))
    if kind == "monotone maps":
        values = {
            x: draw_monotone_curve(rng, column) + 0.1 * column for x, column in values.items()
        }
    names = {x: f"X{i + 1}" for i, x in enumerate(rng.permutation(n_variables).tolist())}
    table = pd.DataFrame({name: values[x] for x, name in names.items()})
    table = table.astype({names[x]: "category" for x in coded if x in names})
    return table, nx.relabel_nodes(dag, names | {x: f"H{-x}" for x in hidden})


def simulate_weak_edges(seed, n_variables=45, n_rows=2000):
    """Return a linear Gaussian table, with log-uniform effects from 0.08 to 1.2, and its DAG."""
    rng = np.random.default_rng(seed)
    dag, values = draw_dag(rng, n_variables, 3, hubs=seed % 2), np.zeros((n_variables, n_rows))
    for x in dag:
        parents = list(dag.predecessors(x))
        weights = rng.choice([-1, 1], len(parents)) * 0.08 * 15 ** rng.random(len(parents))
        noise = rng.uniform(0.3, 1) * rng.normal(size=n_rows)
        values[x] = standardize(weights @ values[parents] + noise)
    names = {x: f"X{i + 1}" for i, x in enumerate(rng.permutation(n_variables).tolist())}
    return pd.DataFrame({name: values[x] for x, name in names.items()}), nx.relabel_nodes(
        dag, names
    )
