"""Run searches in lockstep, execute their queries and show progress."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from tqdm import tqdm

from cigan_plugin._coroutines import run_in_lockstep
from cigan_plugin._options import check_number, format_option
from cigan_plugin._threads import single_blas_thread
from cigan_plugin.citests import IndependenceTest, QueryResult, run_queries
from cigan_plugin.search.steps import QueryBatch, Steps

PROGRESS_DELAY_SECONDS = 2.0
PROGRESS_INTERVAL_SECONDS = 0.2

_BAR_FORMAT = "{desc} |{bar}| {n_fmt}/{total_fmt} tests, at most {remaining} left"

_Result = TypeVar("_Result")
SearchJob = tuple[IndependenceTest, Steps[_Result]]  # A search, after the test for its queries.


def run_jobs(
    jobs: Sequence[SearchJob[_Result]], *, n_jobs: int, progress: bool, label: str = ""
) -> list[_Result]:
    """Run the searches in lockstep: each round executes one batch of every search."""
    check_number("n_jobs", n_jobs, -math.inf, math.inf, integer=True)
    if n_jobs == 0:
        raise ValueError(f"{format_option('n_jobs')} cannot be 0. Use -1 for every core.")

    def run_round(batches: dict[int, QueryBatch]) -> list[list[QueryResult]]:
        first = next(iter(batches.values()))
        edge_count = "" if first.n_edges is None else f", {first.n_edges} edges"
        bar.set_description_str(label + first.stage + edge_count, refresh=False)
        bar.total = bar.n + sum(batch.max_remaining_tests for batch in batches.values())
        bar.update(0)
        requests = [(jobs[index][0], batch.queries) for index, batch in batches.items()]
        results = run_queries(requests, n_jobs=n_jobs)
        bar.n += sum(map(len, results))
        return results

    # The text bar needs no widget package, so it also works in every notebook.
    with tqdm(
        total=1,
        bar_format=_BAR_FORMAT,
        delay=PROGRESS_DELAY_SECONDS,
        mininterval=PROGRESS_INTERVAL_SECONDS,
        miniters=0,
        leave=False,
        disable=not progress,
    ) as bar:
        return run_in_lockstep([_limit_blas_threads(steps) for _, steps in jobs], run_round)


def _limit_blas_threads(steps: Steps[_Result]) -> Steps[_Result]:
    """Limit BLAS to one thread while the search itself computes, but not during its tests."""
    results: Any = None
    while True:
        try:
            with single_blas_thread:
                batch = steps.send(results)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        results = yield batch
