"""Results pinned to each GCIT procedure's VERSION, so that a missing increment fails.

Run this file to print the current values.
"""

import math

import pytest

import cigan_plugin as cigan
from cigan_plugin.simulate import triple

SHORT_TRAINING = {"steps": 20, "adversarial_steps": 10}
PAPER = SHORT_TRAINING | {"variant": "paper", "n_draws": 99}
CASES = {
    "no network": ("linear", {}),
    "density": ("changing_shape", {}),
    "categories": ("categorical_xy", {}),
    "every stage": ("changing_spread", SHORT_TRAINING),
    "paper": ("changing_shape", PAPER),
    "paper, categories": ("categorical_xy", PAPER),
}
# The version, the logarithm of the p-value, and the mean of the statistic on the draws.
PINNED = {
    "no network": (3, -12.86, 1.128),
    "density": (3, -22.68, 1.185),
    "categories": (3, -0.8165, 1.181),
    "every stage": (3, -7.886, 1.034),
    "paper": (3, -4.605, 0.4561),
    "paper, categories": (3, -2.12, 0.4094),
}


def compute_pinned_values(name):
    family, options = CASES[name]
    table = triple(family, dependent=True)
    test = cigan.GCIT(table, **{"n_draws": 20} | options)
    result = test.result("X", "Y", table.columns[2:], generate="X")
    return test.procedure.VERSION, math.log(result.pvalue), result.null_distribution.mean()


@pytest.mark.parametrize("name", CASES)
def test_results_change_only_with_the_version(name):
    # Training amplifies the rounding, which differs between processors.
    expected = pytest.approx(PINNED[name], rel=0.02)
    assert compute_pinned_values(name) == expected, "Increment VERSION and update PINNED."


if __name__ == "__main__":
    for name in CASES:
        values = ", ".join(f"{number:.4g}" for number in compute_pinned_values(name))
        print(f'    "{name}": ({values}),')
