"""Limiting numerical libraries to one thread during a computation.

The matrices are too small to gain from more threads, and splitting a sum between threads would
change its last bits, and therefore the results.
"""

import os
from collections.abc import Callable, Sequence
from functools import cache
from threading import Lock, local
from typing import NamedTuple

import numpy as np
from joblib import cpu_count
from threadpoolctl import LibController, ThreadpoolController

RestoreCallback = Callable[[], object]
_ThreadCounts = list[tuple[LibController, int]]


def register_at_fork(**handlers: Callable[[], object]) -> None:
    """Call `os.register_at_fork` where it exists; Windows does not fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


class _ThreadState(local):
    def __init__(self) -> None:
        self.restore_stack: list[RestoreCallback | None] = []


class SharedLimit:
    """A process-wide setting that the first thread to enter applies and the last restores.

    `apply` applies it and returns a callback that restores it. `apply_in_thread` does the same for
    its thread-local part. Create each instance once, at module level.
    """

    def __init__(
        self,
        apply: Callable[[], RestoreCallback],
        apply_in_thread: Callable[[], RestoreCallback] | None = None,
    ):
        self._apply = apply
        self._apply_in_thread = apply_in_thread
        self._lock = Lock()
        self._n_holders = 0
        self._local = _ThreadState()
        register_at_fork(after_in_child=self._reset_after_fork)

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_holders:
                self._restore = self._apply()
            self._n_holders += 1
        self._local.restore_stack.append(self._apply_in_thread() if self._apply_in_thread else None)

    def __exit__(self, *_: object) -> None:
        # The garbage collector can close a generator in a thread that never entered.
        if self._local.restore_stack and (restore := self._local.restore_stack.pop()):
            restore()
        with self._lock:
            self._n_holders -= 1
            if not self._n_holders:
                self._restore()

    def _reset_after_fork(self) -> None:
        self._lock = Lock()
        inherited, self._n_holders = self._n_holders, len(self._local.restore_stack)
        if inherited and not self._n_holders:
            self._restore()


class _BlasLibraries(NamedTuple):
    process_wide: list[LibController]
    per_thread: list[LibController]
    empty_controller: ThreadpoolController


@cache
def _get_blas_libraries() -> _BlasLibraries:
    # Freeing a block this large raises glibc's mmap threshold. Otherwise it maps fresh pages for
    # every temporary above 128 KiB, which can cost more than the arithmetic.
    np.empty(30 * 2**20, dtype=np.uint8)
    controller = ThreadpoolController().select(user_api="blas")
    per_thread = controller.select(internal_api="mkl", threading_layer="openmp").lib_controllers
    process_wide = [library for library in controller.lib_controllers if library not in per_thread]
    return _BlasLibraries(process_wide, per_thread, controller.select(user_api=[]))


def get_thread_limit() -> int:
    """Return the BLAS thread count that the user's settings allow."""
    if libraries := _get_blas_libraries().process_wide + _get_blas_libraries().per_thread:
        return min(int(library.num_threads) for library in libraries)
    # threadpoolctl cannot detect Apple's Accelerate, which reads variables that joblib also sets.
    limits = [os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")]
    return max(min([cpu_count(), *map(int, filter(str.isdecimal, limits))]), 1)


def _set_thread_counts(counts: _ThreadCounts) -> None:
    # The thread that sets OpenBLAS's count owns it, and other threads' changes are ignored, until
    # it exits a `limit` block. A block around the whole computation fails if another thread ends
    # last. The empty controller also skips describing each library, which slows a single query.
    if counts:
        with _get_blas_libraries().empty_controller.limit():
            for library, count in counts:
                library.set_num_threads(count)


def _limit_to_one_thread(libraries: Sequence[LibController]) -> RestoreCallback:
    counts = [(library, count) for library in libraries if (count := library.num_threads) > 1]
    _set_thread_counts([(library, 1) for library, _ in counts])
    limited = _select_single_threaded(counts)
    return lambda: _set_thread_counts(_select_single_threaded(limited))


def _select_single_threaded(counts: _ThreadCounts) -> _ThreadCounts:
    """Exclude libraries whose count the user has changed from another thread."""
    return [(library, count) for library, count in counts if library.num_threads == 1]


single_blas_thread = SharedLimit(
    lambda: _limit_to_one_thread(_get_blas_libraries().process_wide),
    lambda: _limit_to_one_thread(_get_blas_libraries().per_thread),
)
"""Every computing thread must enter it, also in a pool: MKL and OpenMP limits are per thread."""
