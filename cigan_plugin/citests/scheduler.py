"""Running queries: look up cached results, group the rest by conditioning set, compute, store."""

import math
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from cigan_plugin._batching import split_evenly
from cigan_plugin._threads import get_thread_limit, single_blas_thread
from cigan_plugin._types import Query
from cigan_plugin.cache import Cache, MemoryStore
from cigan_plugin.citests.procedure import GeneratorWeights, IndependenceTest, Procedure, QueryBatch
from cigan_plugin.citests.query import QueryResult, ResolvedQuery, StatisticResult, compute_set_key

Group = dict[bytes, ResolvedQuery]
"""Queries with the same rows and conditioning set, by cache key."""
Requests = Sequence[tuple[IndependenceTest, Sequence[Query]]]
"""Tests, each with queries of distinct column indices of its table."""
_Task = tuple[list[Group], GeneratorWeights]
_Output = tuple[dict[bytes, QueryResult], GeneratorWeights]


def run_queries_without_fallback(
    requests: Requests, *, n_jobs: int | None = 1
) -> list[list[QueryResult]]:
    """Run the queries of several tests, whose generators train in shared batches."""
    results: dict[bytes, QueryResult] = {}
    keys: list[list[bytes]] = []
    pending: dict[Hashable, tuple[IndependenceTest, dict[Hashable, Group]]] = {}
    for test, queries in requests:
        keys.append([test.compute_key(query) for query in queries])
        cache = test.cache
        owner = test.procedure.key, cache.disk and cache.disk.path
        for key, query in zip(keys[-1], queries, strict=True):
            if (stored := cache.get_result(key)) is not None:
                results[key] = QueryResult.from_cached(stored)
            elif (resolved := ResolvedQuery.from_query(test.table, query, cache)).obstacle:
                results[key] = QueryResult(1.0, resolved.n_rows, obstacle=resolved.obstacle)
            else:
                groups = pending.setdefault(owner, (test, defaultdict(dict)))[1]
                groups[len(resolved.x), compute_set_key(resolved.given)][key] = resolved
    for test, groups in pending.values():
        outputs = _run_groups(test.procedure, list(groups.values()), test.cache, n_jobs)
        with closing(outputs):
            for new_results, generators in outputs:
                if generators:
                    test.cache.add_generators(generators)
                if test.procedure.is_cacheable:
                    test.cache.add_results(new_results)
                results.update(new_results)
    return [[results[key] for key in row] for row in keys]


def compute_statistic_result(
    procedure: Procedure, query: ResolvedQuery, cache: Cache, *, with_null: bool = False
) -> StatisticResult:
    """Compute one query's full result. Its generators are cached, and the result is not."""
    if query.obstacle:
        return StatisticResult(obstacle=query.obstacle)
    generators = procedure.load_generators([query], cache)
    with single_blas_thread:
        for trained in procedure.train_generators([query], generators, cache):
            cache.add_generators(trained)
            generators |= trained
        return next(procedure.run_batch(QueryBatch([query], generators, cache, with_null)))


def _run_groups(
    procedure: Procedure, groups: list[Group], cache: Cache, n_jobs: int | None
) -> Generator[_Output, None, None]:
    """Run tasks of about equal cost, equally many per worker, without splitting a group."""
    n_workers = 1 if n_jobs == 1 or len(groups) < 2 else effective_n_jobs(n_jobs)
    costs = [len(group) + 1 for group in groups]
    n_tasks = n_workers * math.ceil(sum(costs) / (procedure.task_size * n_workers))
    tasks = (
        (part, procedure.load_generators(_flatten_groups(part), cache))
        for part in split_evenly(groups, n_tasks, costs)
    )
    if n_workers == 1:
        for part, stored in tasks:
            n_threads = min(len(part), procedure.get_max_threads(len(_flatten_groups(part)[0].x)))
            n_threads = min(n_threads, get_thread_limit()) if n_threads > 1 else 1
            with single_blas_thread:
                yield from _run_task(procedure, (part, stored), cache, n_threads)
        return
    calls = [delayed(_run_in_worker)(procedure, task, cache.memory.max_bytes) for task in tasks]
    mode = "generator_unordered" if get_active_backend()[0].supports_return_generator else "list"
    for outputs in Parallel(n_jobs, return_as=mode, batch_size=1)(calls):
        yield from outputs


def _flatten_groups(groups: list[Group]) -> list[ResolvedQuery]:
    return [query for group in groups for query in group.values()]


def _run_task(procedure: Procedure, task: _Task, cache: Cache, n_threads: int) -> Iterator[_Output]:
    groups, stored = task
    generators = dict(stored)
    for trained in procedure.train_generators(_flatten_groups(groups), stored, cache):
        generators |= trained
        yield {}, trained

    def run_group(group: Group) -> Iterator[_Output]:
        results = procedure.run_batch(QueryBatch(list(group.values()), generators, cache))
        for (key, query), result in zip(group.items(), results, strict=True):
            yield {key: result.to_query_result(query.n_rows)}, {}

    def run_group_in_thread(group: Group) -> list[_Output]:
        with single_blas_thread:
            return list(run_group(group))

    if n_threads == 1:
        yield from chain.from_iterable(map(run_group, groups))
        return
    with ThreadPoolExecutor(n_threads) as pool:
        # The largest groups start first, to balance the threads.
        by_size = sorted(groups, key=len, reverse=True)
        yield from chain.from_iterable(pool.map(run_group_in_thread, by_size))


def _run_in_worker(procedure: Procedure, task: _Task, max_bytes: int) -> list[_Output]:
    """Run a task with a temporary cache: only the parent process owns the real one."""
    with single_blas_thread:
        return list(_run_task(procedure, task, Cache(memory=MemoryStore(max_bytes)), 1))
