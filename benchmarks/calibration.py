"""Type I error and power of our tests and their peers, under one protocol.

python -m benchmarks.calibration [--quick] [--tests gcit rcit ...]

Every test runs once on the same simulated tables. A call that raises or returns NaN is a failure:
it counts as no rejection, and each table of results shows the number of failures. Each test resumes
from the ledger separately. KCI and the ablations of GCIT run only when ``--tests`` names them.
"""

from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.common import (
    compute_pvalues,
    create_argument_parser,
    get_code_version,
    hash_table,
    report_table,
    run_with_ledger,
)
from cigan_plugin.simulate import FAMILIES, triple

OUR_TESTS = ["gcit", "rcit", "rcot"]
DEFAULT_TESTS = [*OUR_TESTS, "causal-learn RCIT", "andrey RCoT"]
ABLATIONS = {
    "gcit, every stage": {"adversarial_steps": 80},
    "gcit, no adversarial training": {"adversarial_steps": 0},
    "gcit, no information network": {"information_weight": 0},
}
ABLATION_FAMILIES = ["changing_shape", "random_modes", "random_warp", "hidden_shape"]
# The standard families on which causal-learn's RCIT holds its level, so its power is comparable.
PEER_CALIBRATED_FAMILIES = [
    "linear", "heavy_tails", "lognormal", "chain", "ties", "variance_only", "x_by_z"
]  # fmt: skip
HEADLINE_GROUPS = ["standard", "mixed", "random"]
NULL_TABLE_COUNT = 100
ALTERNATIVE_TABLE_COUNT = 40
TABLE_BATCH_SIZE = 20
# Rows, events of each binary column, and events in common.
RARE_EVENT_COUNTS = [(5000, 10, 3), (5000, 10, 1), (500, 5, 2), (100_000, 100, 3)]


def list_tasks(tests, quick):
    """Return a (test, family, n, dependent, first_seed) for each batch of tables."""
    cells = [(family, 500) for family in FAMILIES]
    cells += [(name, 2000) for name, family in FAMILIES.items() if family.group == "hard"]
    return [
        (test, family, n, dependent, first_seed)
        for test in tests
        for family, n in cells
        if test not in ABLATIONS or family in ABLATION_FAMILIES
        for dependent, count in [(False, NULL_TABLE_COUNT), (True, ALTERNATIVE_TABLE_COUNT)]
        for first_seed in range(0, TABLE_BATCH_SIZE if quick else count, TABLE_BATCH_SIZE)
    ]


def compute_batch_pvalues(test, family, n, dependent, first_seed):
    seeds = range(first_seed, first_seed + TABLE_BATCH_SIZE)
    tables = [triple(family, n, dependent=dependent, seed=seed) for seed in seeds]
    name, options = ("gcit", ABLATIONS[test]) if test in ABLATIONS else (test, {})
    # compute_pvalues runs one query on all its tables, and the random families vary in width.
    batches = groupby(sorted(tables, key=np.shape), key=np.shape)
    return [p for _, batch in batches for p in compute_pvalues(name, list(batch), **options)]


@cache
def hash_family(family, dependent):
    return hash_table(triple(family, 100, dependent=dependent))


def get_ledger_key(test, family, n, dependent, first_seed):
    return get_code_version("gcit" if test in ABLATIONS else test), hash_family(family, dependent)


def measure_rejection_rates(tasks, n_jobs):
    """Return the rejection rates and failure counts, one row per (test, family, n, dependent)."""
    batches = run_with_ledger("calibration", compute_batch_pvalues, tasks, get_ledger_key, n_jobs)
    keys = ["test", "family", "n", "dependent"]
    rows = [(*task[:4], pvalue) for task, batch in batches.items() for pvalue in batch]
    results = pd.DataFrame(rows, columns=[*keys, "pvalue"])
    rates = results.groupby(keys, sort=False).pvalue.agg(
        at_05=lambda pvalues: (pvalues <= 0.05).mean(),
        at_01=lambda pvalues: (pvalues <= 0.01).mean(),
        at_001=lambda pvalues: (pvalues <= 0.001).mean(),
        tables="size",
        failures=lambda pvalues: pvalues.isna().sum(),
    )
    return rates.reset_index().assign(group=lambda t: [FAMILIES[f].group for f in t.family])


def format_by_family(rates):
    """Return "type I error / power" by family and test, followed by any failure count."""
    cells = rates.set_index(["family", "test"])
    null, alternative = cells[~cells.dependent], cells[cells.dependent]
    failures = (null.failures + alternative.failures).map(lambda n: f" ({n} failed)" if n else "")
    text = null.at_05.map("{:.2f}".format) + alternative.at_05.map(" / {:.2f}".format) + failures
    return text.unstack("test").loc[rates.family.unique(), rates.test.unique()]


def report_rates(rates):
    is_ablation = rates.test.isin(ABLATIONS)
    if is_ablation.any():
        rows = is_ablation | (rates.test == "gcit") & rates.family.isin(ABLATION_FAMILIES)
        report_table("Ablations, n = 500", format_by_family(rates[rows]))
    if (rates := rates[~is_ablation]).empty:
        return
    report_table("False rejections / power, n = 500", format_by_family(rates[rates.n == 500]))
    report_table("Hard nulls", format_by_family(rates[rates.n == 2000]))

    nulls, alternatives = rates[~rates.dependent], rates[rates.dependent & (rates.n == 500)]
    summary = {
        "mean": ("at_05", "mean"),
        "worst family": ("at_05", "max"),
        "tables": ("tables", "sum"),
        "failures": ("failures", "sum"),
    }
    tails = {"mean at 0.01": ("at_01", "mean"), "mean at 0.001": ("at_001", "mean")}
    by_group = nulls.groupby(["group", "test", "n"]).agg(**summary, **tails)
    report_table(
        "False rejections over the families", by_group.rename_axis(["families", "test", "rows"])
    )
    headline = nulls[nulls.group.isin(HEADLINE_GROUPS)]
    report_table("False rejections", headline.groupby("test", sort=False).agg(**summary))

    subsets = {
        "where the built-in RCIT holds its level": alternatives.family.isin(
            PEER_CALIBRATED_FAMILIES
        ),
        "standard and mixed": alternatives.group.isin(["standard", "mixed"]),
        "random mechanisms": alternatives.group == "random",
    }
    missed = {
        name: 1 - alternatives[rows].groupby("test").at_05.mean() for name, rows in subsets.items()
    }
    headline = alternatives[alternatives.group.isin(HEADLINE_GROUPS)]
    missed["failures, counted as missed"] = headline.groupby("test").failures.sum()
    report_table("Alternatives missed", pd.DataFrame(missed).T)


def report_rare_events(tests):
    rows = {}
    for n, event_count, overlap in RARE_EVENT_COUNTS:
        ranks = np.random.default_rng(0).permutation(n)
        x = ranks < event_count
        y = (ranks >= event_count - overlap) & (ranks < 2 * event_count - overlap)
        pvalues = {"Fisher's exact test": stats.fisher_exact(pd.crosstab(x, y)).pvalue}
        for test in tests:
            (pvalues[test],) = compute_pvalues(test, [pd.DataFrame({"X": x, "Y": y})])
        rows[n, event_count, overlap] = {name: f"{pvalue:.1g}" for name, pvalue in pvalues.items()}
    report_table(
        "P-values of two rare flags", pd.DataFrame(rows).T.rename_axis(["n", "events", "shared"])
    )


def main():
    argument_parser = create_argument_parser(__doc__)
    choices = [*DEFAULT_TESTS, "KCI", *ABLATIONS]
    argument_parser.add_argument("--tests", nargs="+", default=DEFAULT_TESTS, choices=choices)
    options = argument_parser.parse_args()
    report_rates(measure_rejection_rates(list_tasks(options.tests, options.quick), options.jobs))
    if our_tests := [test for test in options.tests if test in OUR_TESTS]:
        report_rare_events(our_tests)


if __name__ == "__main__":
    main()
