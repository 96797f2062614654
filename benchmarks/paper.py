"""The GCIT paper's experiments, with both variants and their peers. Writes plots as it ends.

python -m benchmarks.paper [--quick]
"""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cigan_plugin as cigan
from benchmarks import common
from benchmarks.common import (
    compute_pvalues,
    create_argument_parser,
    get_code_version,
    measure_seconds,
    report_table,
    run_with_ledger,
)

PUBLISHED, GAUSSIAN = "GCIT, paper", "Gaussian randomization"
TESTS = [PUBLISHED, "GCIT, calibrated", "KCI", "causal-learn RCoT", GAUSSIAN]
WIDTHS = [5, 20, 50, 100, 200]
LAMBDAS = [0, 1, 10, 100, 1000]
STATISTICS = ["dcor", "pearson", "mmd", "ks", "rdc"]
BATCH_SIZE = 20
# A p-value resolution of 0.005 suffices for alpha 0.05, at a fifth of the paper's cost.
N_DRAWS = 199
# The test, setting and width for which lambda and the statistic are varied.
SWEEP_CASE = PUBLISHED, 3, 20


def simulate_table(setting, width, dependent, seed, n=500):
    """Under the alternative, redraw until X and Y share 0.005 to 0.05 nats by their correlation."""
    if not dependent:
        return cigan.simulate.paper_setting(setting, n, width, seed=seed)
    rng = np.random.default_rng(seed)
    while True:
        effect, table_seed = rng.uniform(), int(rng.integers(2**32))
        table = cigan.simulate.paper_setting(setting, n, width, effect=effect, seed=table_seed)
        if 0.005 < -np.log(1 - table.X.corr(table.Y) ** 2) / 2 < 0.05:
            return table


def compute_randomization_pvalue(table, n_draws=1000):
    """Draw X from its linear Gaussian fit on Z, and compare correlations of residuals."""
    values = table.to_numpy()
    basis = np.linalg.qr(np.column_stack([np.ones(len(values)), values[:, 2:]]))[0]
    noise = np.random.default_rng(0).normal(size=(len(values), n_draws))
    columns = np.column_stack([values[:, :2], noise])
    residuals = columns - basis @ (basis.T @ columns)
    residuals /= np.linalg.norm(residuals, axis=0)
    observed, _, *null = np.abs(residuals[:, 1] @ residuals)
    return (np.sum(np.array(null) >= observed) + 1) / (n_draws + 1)


def run_test(test, tables, **options):
    if test == GAUSSIAN:
        return [compute_randomization_pvalue(table) for table in tables]
    if test.startswith("GCIT"):
        return compute_pvalues("gcit", tables, variant=test.split()[1], **options)
    return compute_pvalues(test, tables)


def compute_rejection_rates(test, setting, width, dependent, first_seed, weight, statistics):
    """Return the rejection rate for each of `statistics`, which all use the same generators."""
    seeds = range(first_seed, first_seed + BATCH_SIZE)
    tables = [simulate_table(setting, width, dependent, seed) for seed in seeds]
    settings = [
        {"information_weight": weight, "statistic": s, "n_draws": N_DRAWS} for s in statistics
    ]
    pvalues = [
        run_test(test, tables, **(options if test == PUBLISHED else {})) for options in settings
    ]
    return np.mean(np.array(pvalues) <= 0.05, axis=1).tolist()


def time_test(test, n, width):
    run_test(test, [simulate_table(3, 2, False, 1, 50)])
    table = simulate_table(3, width, False, 0, n)
    return measure_seconds(lambda: run_test(test, [table]))


def get_ledger_key(test, *_):
    return get_code_version(test)


def measure_rates(quick, n_jobs):
    cases = [
        (test, setting, width, 10, ("dcor",))
        for test, setting, width in product(TESTS, [1, 2, 3], WIDTHS[1:2] if quick else WIDTHS)
        if (test, setting, width) != SWEEP_CASE
    ]
    cases += [(*SWEEP_CASE, w, tuple(STATISTICS) if w == 10 else ("dcor",)) for w in LAMBDAS]
    tasks = [
        (*case[:3], dependent, batch * BATCH_SIZE, *case[3:])
        for case, dependent in product(cases, [False, True])
        for batch in range(2 if case[0] == PUBLISHED and not quick else 1)
    ]
    results = run_with_ledger("paper", compute_rejection_rates, tasks, get_ledger_key, n_jobs)
    rows = [
        (*task[:3], "power" if task[3] else "false rejections", task[5], statistic, value)
        for task, values in results.items()
        for statistic, value in zip(task[6], values, strict=True)
    ]
    columns = ["test", "setting", "width", "rate", "weight", "statistic", "value"]
    return pd.DataFrame(rows, columns=columns)


def measure_times(quick):
    sizes = [(n, 20) for n in (250, 500, 1000, 2000)] + [(500, w) for w in WIDTHS if w != 20]
    tasks = [(test, *size) for test in TESTS for size in sizes[: 2 if quick else None]]
    results = run_with_ledger("paper_times", time_test, tasks, get_ledger_key, 1)
    return pd.DataFrame(
        [(*k, v) for k, v in results.items()], columns=["test", "rows", "width", "s"]
    )


def draw_rates(rates):
    figure, axes = plt.subplots(
        2, 3, figsize=(10, 5.5), sharex=True, sharey=True, layout="constrained"
    )
    for row, rate in zip(axes, ["false rejections", "power"], strict=True):
        for ax, setting in zip(row, [1, 2, 3], strict=True):
            part = rates[(rates.rate == rate) & (rates.setting == setting)]
            draw_curves(ax, part.pivot_table("value", "width", "test")[TESTS])
            ax.set(ylim=(-0.03, 1.03), xlabel="columns of Z", ylabel=rate)
            ax.label_outer()
    for ax, title in zip(axes[0], ["1: Gaussian", "2: Laplace", "3: nonlinear"], strict=True):
        ax.set_title(title)
        ax.axhline(0.05, color="gray", linewidth=0.7)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def draw_sweeps(by_weight, by_statistic, times):
    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    for ax, part, name in zip(
        axes[0], [by_weight, by_statistic], ["lambda", "statistic"], strict=True
    ):
        part.plot.bar(ax=ax, rot=0, ylim=(0, 1), xlabel=name, color=["#D55E00", "#0072B2"])
        ax.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
        ax.axhline(0.05, color="gray", linewidth=0.7)
    for ax, varied, fixed in zip(
        axes[1], ["rows", "width"], ["width == 20", "rows == 500"], strict=True
    ):
        draw_curves(ax, times.query(fixed).pivot_table("s", varied, "test")[TESTS])
        ax.set(
            yscale="log", ylabel="seconds", xlabel="rows" if varied == "rows" else "columns of Z"
        )
    figure.legend(*axes[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def draw_curves(ax, curves):
    colors = ["#D55E00", "#0072B2", "#009E73", "#CC79A7", "#666666"]
    for (name, curve), color, marker in zip(curves.items(), colors, "os^vd", strict=True):
        ax.plot(curve, marker=marker, color=color, label=name, markersize=4)
    ax.set_xscale("log")
    ax.set_xticks(curves.index, map(str, curves.index))
    ax.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)


def main():
    options = create_argument_parser(__doc__).parse_args()
    rates, times = measure_rates(options.quick, options.jobs), measure_times(options.quick)
    standard = rates.query("weight == 10 and statistic == 'dcor'")
    swept = rates[(rates[["test", "setting", "width"]] == SWEEP_CASE).all(axis=1)]
    by_weight = swept.query("statistic == 'dcor'").pivot_table("value", "weight", "rate")
    by_statistic = swept.query("weight == 10").pivot_table("value", "statistic", "rate")
    report_table(
        "Mean over the widths", standard.pivot_table("value", ["rate", "setting"], "test")[TESTS]
    )
    report_table("By lambda", by_weight)
    report_table("By statistic", by_statistic)
    report_table("Seconds for one test", times.pivot_table("s", ["rows", "width"], "test")[TESTS])
    figures = {"rates": draw_rates(standard), "sweeps": draw_sweeps(by_weight, by_statistic, times)}
    for name, figure in figures.items():
        figure.savefig(common.RESULTS_DIRECTORY / f"paper_{name}.png", dpi=110)


if __name__ == "__main__":
    main()
