"""Workers, clusters and interruptions change no result."""

import logging
import os
from itertools import count

import joblib
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from cigan_plugin.cache import cache_info, clear_cache
from cigan_plugin.citests import run_queries
from cigan_plugin.search import discover, driver, stability
from cigan_plugin.simulate import nonlinear_graph
from tests.test_search import serialize_result

TABLE, _ = nonlinear_graph(8, 300, degree=2.5)


def run_with_empty_cache(search, *args, **settings):
    clear_cache()
    result = search(TABLE, *args, progress=False, **settings)
    return [serialize_result(graph) for graph in getattr(result, "graphs", [result])]


@pytest.mark.parametrize("test", ["fisherz", "rcit"])
def test_two_workers_give_the_graphs_of_one(test):
    assert run_with_empty_cache(discover, test, n_jobs=2) == run_with_empty_cache(discover, test)
    assert run_with_empty_cache(stability, test, n_subsamples=3, n_jobs=2) == run_with_empty_cache(
        stability, test, n_subsamples=3
    )


@pytest.mark.parametrize("test", ["fisherz", "rcit"])
def test_interrupted_search_resumes_without_repeating_a_test(test, monkeypatch):
    expected = run_with_empty_cache(discover, test)
    n_needed = cache_info().answers_computed
    batches = count(1)

    def interrupt_second_batch(requests, n_jobs):
        if any(queries for _, queries in requests) and next(batches) == 2:
            raise KeyboardInterrupt
        return run_queries(requests, n_jobs=n_jobs)

    monkeypatch.setattr(driver, "run_queries", interrupt_second_batch)
    with pytest.raises(KeyboardInterrupt):
        run_with_empty_cache(discover, test)
    assert 0 < cache_info().answers_computed < n_needed
    assert [serialize_result(discover(TABLE, test))] == expected
    assert cache_info().answers_computed == n_needed


class ExitOnFirstTask(WorkerPlugin):
    """Terminates its worker's process when the worker starts a task."""

    def transition(self, key, start, finish, **details):
        if finish == "executing":
            os._exit(1)


def test_dask_cluster_gives_the_same_graphs_though_a_worker_dies():
    def run_searches(n_jobs):
        return (
            run_with_empty_cache(discover, n_jobs=n_jobs),
            run_with_empty_cache(discover, "fisherz", n_jobs=n_jobs),
            run_with_empty_cache(stability, n_subsamples=2, n_jobs=n_jobs),
        )

    def install_exit_plugin(dask_worker):
        dask_worker.plugins["exit"] = ExitOnFirstTask()

    expected = run_searches(1)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        failing_worker = next(iter(client.nthreads()))
        client.run(install_exit_plugin, workers=[failing_worker])
        assert run_searches(2) == expected
        assert failing_worker not in client.nthreads()
