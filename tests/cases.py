"""Small tables and fast options shared by the tests of tables, caches and causal-learn searches."""

import numpy as np
import pandas as pd
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc

import cigan_plugin as cigan

TEST_NAMES = ["rcit", "rcot", "gcit"]
TEST_VARIANTS = [(name, variant) for name in TEST_NAMES for variant in ["calibrated", "paper"]]
CHAIN_EDGES = {(0, 1), (1, 2)}


def make_chain(n_rows=300, n_columns=3):
    """Simulate a chain in which each column is the previous one plus noise."""
    return np.random.default_rng(0).normal(size=(n_rows, n_columns)).cumsum(1)


def make_chain_frame(**extra):
    return pd.DataFrame(make_chain(), columns=["a", "b", "c"]).assign(**extra)


def get_quick_options(name, variant="calibrated", **options):
    """Return options that keep GCIT's training short."""
    training_options = {}
    if name == "gcit":
        training_options = {"adversarial_steps": 10, "n_draws": 99}
        training_options |= {"steps": 20} if variant == "calibrated" else {}
    return {"variant": variant} | training_options | options


def build_test(name, data, variant="calibrated", **options):
    classes = {"rcit": cigan.RCIT, "rcot": cigan.RCoT, "gcit": cigan.GCIT}
    return classes[name](data, **get_quick_options(name, variant, **options))


def run_pc(data, name, alpha=0.01, **options):
    return pc(data, alpha, name, show_progress=False, **get_quick_options(name, **options))


def run_fci(data, name, alpha=0.01, **options):
    return fci(data, name, alpha, show_progress=False, **get_quick_options(name, **options))[0]


def run_discover(data, name, alpha=0.01, **options):
    return cigan.discover(
        data, name, alpha=alpha, progress=False, **get_quick_options(name, **options)
    )


def get_skeleton(marks):
    """Return the adjacent index pairs of a causal-learn adjacency matrix."""
    return {(int(i), int(j)) for i, j in np.argwhere(np.triu(marks))}
