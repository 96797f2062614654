"""How often the default search is right on small tables of ordinary column types.

python -m benchmarks.column_types [--quick]

Each case returns a table and the acceptable edges: a string, or a tuple of alternatives. No other
edge may appear. A case without edges is judged by its adjustment set instead.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import cigan_plugin as cigan

FORWARD_OR_OPEN = [("x --> y", "x --- y")]


def to_rating(values):
    return np.clip(np.round(3 + values), 1, 5)


def draw_rating(rng, n_rows, n_levels=None, as_text=False):
    x, e = rng.normal(size=(2, n_rows))
    latent = x + 0.7 * e
    y = to_rating(latent) if n_levels is None else pd.cut(latent, n_levels, labels=False)
    y = np.array(list("ECADB"))[y.astype(int) - 1] if as_text else y
    return pd.DataFrame({"x": x, "y": y}), FORWARD_OR_OPEN


def draw_rated_treatment(rng, n_rows):
    c, e, other = rng.normal(size=(3, n_rows))
    t = to_rating(c + 0.7 * e)
    return pd.DataFrame({"c": c, "t": t, "y": t + 2 * c + other}), None


def draw_collider(rng, n_rows, n_causes, is_flag):
    table = pd.DataFrame(rng.normal(size=(n_rows, n_causes)), columns=list("abcd")[:n_causes])
    total, edges = table.sum(axis=1), [f"{name} --> y" for name in table]
    if is_flag:
        return table.assign(y=rng.random(n_rows) < expit(total)), edges
    return table.assign(y=to_rating(0.7 * (total + rng.normal(size=n_rows)))), edges


def draw_survival(rng, n_rows, is_censored=False):
    x = rng.normal(size=n_rows)
    time, limit = rng.exponential(np.exp(-x)), rng.exponential(2, n_rows)
    if not is_censored:
        return pd.DataFrame({"x": x, "y": time}), FORWARD_OR_OPEN
    table = pd.DataFrame({"x": x, "y": np.minimum(time, limit), "event": time < limit})
    # The time and its flag share the censoring time, so any mark between them will do.
    either = ("y --> event", "event --> y", "event --- y", "")
    return table, [*FORWARD_OR_OPEN, ("x --> event", "event --- x"), either]


def draw_count(rng, n_rows):
    x = rng.normal(size=n_rows)
    y = rng.poisson(np.exp(1.5 + 0.6 * x) * rng.gamma(2, 0.5, n_rows))
    return pd.DataFrame({"x": x, "y": y}), FORWARD_OR_OPEN


def draw_random_slope(rng, n_rows):
    x, e = rng.normal(size=(2, n_rows))
    y = x * rng.choice([0.3, 1.5], n_rows) + 0.5 * e
    return pd.DataFrame({"x": x, "y": y}), FORWARD_OR_OPEN


def draw_total(rng, n_rows, decimals):
    a, b, e = rng.normal(size=(3, n_rows))
    table = pd.DataFrame({"a": a, "b": b, "total": (a + b).round(decimals), "y": a + e})
    return table, ["a --> total", "b --> total", ("a --> y", "a --- y")]


def draw_close_relatives(rng, n_rows):
    a, e, other = rng.normal(size=(3, n_rows))
    b = a + 0.4 * e
    table = pd.DataFrame({"a": a, "b": b, "y": 2 * np.tanh(a) + 0.2 * b + 0.3 * other})
    return table, [(f"{u} --> {v}", f"{u} --- {v}") for u, v in ("ab", "ay", "by")]


def draw_parity(rng, n_rows):
    a, b = rng.random((2, n_rows)) < 0.5
    table = pd.DataFrame({"a": a, "b": b, "y": 2 * (a ^ b) + rng.normal(size=n_rows)})
    return table, [(f"{u} --> y", f"{u} --- y") for u in "ab"]


def draw_missing_mediator(rng, n_rows, is_selective):
    x, e, other, selection = rng.normal(size=(4, n_rows))
    m = x + 0.6 * e
    is_missing = x + 0.5 * selection > 0.52 if is_selective else rng.random(n_rows) < 0.7
    table = pd.DataFrame({"x": x, "m": np.where(is_missing, np.nan, m), "y": m + 0.6 * other})
    return table, [("x --> m", "m --- x"), ("m --> y", "m --- y")]


CASES = {
    "rating": draw_rating,
    **{f"{n} levels": partial(draw_rating, n_levels=n) for n in (7, 10, 20)},
    "text grades": partial(draw_rating, as_text=True),
    "rated treatment": draw_rated_treatment,
    **{f"rating of {n}": partial(draw_collider, n_causes=n, is_flag=False) for n in (2, 4)},
    **{f"flag of {n}": partial(draw_collider, n_causes=n, is_flag=True) for n in (2, 4)},
    "survival": draw_survival,
    "censored survival": partial(draw_survival, is_censored=True),
    "count": draw_count,
    "random slope": draw_random_slope,
    "rounded total": partial(draw_total, decimals=2),
    "exact total": partial(draw_total, decimals=15),
    "close relatives": draw_close_relatives,
    "parity": draw_parity,
    "selectively missing": partial(draw_missing_mediator, is_selective=True),
    "mostly missing": partial(draw_missing_mediator, is_selective=False),
}


def search_case(case, n_rows, seed):
    """Return the edges found, each open one with its ends sorted, and whether they are right."""
    table, expected = CASES[case](np.random.default_rng([seed, n_rows]), n_rows)
    with warnings.catch_warnings(action="ignore"):
        graph = cigan.discover(table, missing="drop", progress=False)
        if expected is None:
            return set(), graph.adjustment_set("t", "y") in (None, {"c"})
    found = {
        " --- ".join(sorted([a, b])) if mark == "---" else f"{a} {mark} {b}"
        for a, b, mark in graph.edges[["source", "target", "mark"]].to_numpy()
    }
    choices = [{edge} if isinstance(edge, str) else set(edge) for edge in expected]
    is_complete = all(choice & {"", *found} for choice in choices)
    return found, is_complete and found <= set().union(*choices)


def count_correct(case, n_rows, seeds):
    return sum(search_case(case, n_rows, seed)[1] for seed in seeds)


def main():
    from benchmarks.common import (
        create_argument_parser,
        get_code_version,
        report_table,
        run_with_ledger,
    )

    options = create_argument_parser(__doc__).parse_args()
    counts = {500: 20} if options.quick else {500: 100, 2000: 50, 10_000: 20}
    tasks = [(case, n, range(100, 100 + counts[n])) for case in CASES for n in counts]
    correct = run_with_ledger(
        "column_types", count_correct, tasks, lambda *_: get_code_version("searches"), options.jobs
    )
    rates = pd.Series(
        {(case, f"{n} rows"): correct[case, n, seeds] / len(seeds) for case, n, seeds in tasks}
    )
    report_table("Fraction right on column types", rates.unstack(sort=False).rename_axis("table"))


if __name__ == "__main__":
    main()
