"""The cache of test results and generator weights: in memory, and optionally in a file."""

import struct
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from cigan_plugin._options import check_number
from cigan_plugin._types import Array
from cigan_plugin.cache.disk import DiskStore as DiskStore
from cigan_plugin.cache.memory import MemoryStore as MemoryStore

_PROCESS_MEMORY = MemoryStore()

StoredResult = tuple[float, ...]
"""A p-value, followed by the other fields that the tests store with it."""


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


_Value = TypeVar("_Value", bound=_Sized)


class Cache:
    """Stores results and generator weights, and, only in memory, cheap intermediate values."""

    def __init__(self, disk: DiskStore | None = None, memory: MemoryStore = _PROCESS_MEMORY):
        self.disk = disk
        self.memory = memory

    def get_or_compute(self, key: Hashable, build: Callable[[], _Value]) -> _Value:
        value: _Value | None = self.memory.get(key, expensive=False)
        if value is None:
            value = build()
            self.memory.put(key, value, value.nbytes, expensive=False)
        return value

    def get_result(self, key: bytes) -> StoredResult | None:
        result = self.peek_result(key)
        self.memory.counts["answers_reused"] += result is not None
        return result

    def peek_result(self, key: bytes) -> StoredResult | None:
        """Look up a result without counting it as reused."""
        # With a file, memory is skipped, so that a miss also writes the generators to the file.
        if self.disk is None:
            result: StoredResult | None = self.memory.get(key, expensive=True)
            return result
        stored = self.disk.get(key)
        return None if stored is None else struct.unpack(f"<{len(stored) // 8}d", stored)

    def add_results(self, results: Mapping[bytes, StoredResult]) -> None:
        self.memory.counts["answers_computed"] += len(results)
        for key, result in results.items():
            self.memory.put(key, result, 0, expensive=True)
        if self.disk is not None and results:
            self.disk.put({key: struct.pack(f"<{len(r)}d", *r) for key, r in results.items()})

    def get_generator(self, key: bytes) -> Array | None:
        weights: Array | None = self.memory.get(key, expensive=True)
        if self.disk is not None and (stored := self.disk.get(key)) is not None:
            return np.frombuffer(stored, dtype="<f4")
        if weights is not None:
            self._write_generators({key: weights})
        return weights

    def add_generators(self, generators: Mapping[bytes, Array]) -> None:
        self.memory.counts["generators_trained"] += len(generators)
        for key, weights in generators.items():
            self.memory.put(key, weights, weights.nbytes, expensive=True)
        self._write_generators(generators)

    def record_reused_generators(self, n_generators: int) -> None:
        self.memory.counts["generators_reused"] += n_generators

    def _write_generators(self, generators: Mapping[bytes, Array]) -> None:
        if self.disk is not None and generators:
            self.disk.put({key: value.astype("<f4").tobytes() for key, value in generators.items()})


class CacheInfo(NamedTuple):
    """The size of the cache, and its counters since it was last cleared.

    `answers_reused` counts stored p-values, which need no generator. `generators_reused` counts
    generators that were already trained when a new query needed them.
    """

    generators_trained: int
    generators_reused: int
    answers_computed: int
    answers_reused: int
    bytes: int
    max_bytes: int


def cache_info() -> CacheInfo:
    """Return the size and counters of the cache that all tests in this process share."""
    counts = {name: _PROCESS_MEMORY.counts[name] for name in CacheInfo._fields[:4]}
    return CacheInfo(**counts, bytes=_PROCESS_MEMORY.bytes, max_bytes=_PROCESS_MEMORY.max_bytes)


def clear_cache() -> None:
    """Empty the in-memory cache and reset its counters. Cache files are not changed."""
    _PROCESS_MEMORY.clear()


def set_cache_limit(max_bytes: int) -> None:
    """Set the size limit of the in-memory cache. The limit changes no result.

    Parameters
    ----------
    max_bytes : int
        The limit in bytes; initially 1 GiB.
    """
    check_number("max_bytes", max_bytes, 0, 2**60, integer=True)
    _PROCESS_MEMORY.resize(int(max_bytes))
