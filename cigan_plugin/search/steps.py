"""The protocol between a search and the driver, and helpers on pairs of variables.

A search is a generator: it yields a `QueryBatch`, is sent the results, and finally returns its
own result. It never calls a test, so one driver can run many searches in lockstep.
"""

from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple, TypeVar

from cigan_plugin._types import Query
from cigan_plugin.citests import QueryResult

Pair = tuple[int, int]
"""Two variable indices in ascending order."""


class QueryBatch(NamedTuple):
    """Queries on the table's column indices, and the state that the progress bar shows."""

    queries: list[Query]
    stage: str
    max_remaining_tests: int
    """An upper bound for the stage, `queries` included."""
    n_edges: int | None = None


_Result = TypeVar("_Result")
Steps = Generator[QueryBatch, list[QueryResult], _Result]


def sort_pair(a: int, b: int) -> Pair:
    return (a, b) if a < b else (b, a)


def split_queries(queries: Iterable[Query], size: int) -> Iterator[list[Query]]:
    """Lazily yield lists of `size`, or up to twice that to keep a conditioning set together."""
    batch: list[Query] = []
    for query in queries:
        if len(batch) >= size and (query[2] != batch[-1][2] or len(batch) == 2 * size):
            yield batch
            batch = []
        batch.append(query)
    if batch:
        yield batch
