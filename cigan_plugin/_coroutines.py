"""Running generator coroutines side by side, so that their requests share batches."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

_Request = TypeVar("_Request")
_Response = TypeVar("_Response")
_Result = TypeVar("_Result")


def run_in_lockstep(
    coroutines: Sequence[Generator[_Request, _Response, _Result]],
    respond: Callable[[dict[int, _Request]], Sequence[_Response]],
) -> list[_Result]:
    """Run the coroutines to completion and return their results.

    In each round, `respond` gets the request of every unfinished coroutine, keyed by its index,
    and returns the responses in the same order.
    """
    results: dict[int, _Result] = {}
    responses: dict[int, Any] = dict.fromkeys(range(len(coroutines)))
    while responses:
        requests = {}
        for index, response in responses.items():
            try:
                requests[index] = coroutines[index].send(response)
            except StopIteration as stop:
                results[index] = stop.value
        responses = dict(zip(requests, respond(requests), strict=True)) if requests else {}
    return [results[index] for index in range(len(coroutines))]
