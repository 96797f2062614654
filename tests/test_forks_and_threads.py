"""Fork and thread safety of SQLite, Numba and the BLAS thread limits, without mocks."""

import gc
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba
import numpy as np
import pytest
from numba.core import event
from threadpoolctl import ThreadpoolController, threadpool_limits

import cigan_plugin as cigan
from cigan_plugin import _threads
from cigan_plugin._compilation import compile_kernel
from cigan_plugin._threads import get_thread_limit, single_blas_thread
from cigan_plugin.cache import DiskStore, MemoryStore

DATA = np.random.default_rng(0).normal(size=(100, 3))
TIMEOUT_SECONDS = 30

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@pytest.fixture
def fork():
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    return multiprocessing.get_context("fork")


@contextmanager
def run_in_child(fork, function):
    child = fork.Process(target=function)
    child.start()
    try:
        yield
        child.join(TIMEOUT_SECONDS)
        assert child.exitcode == 0
    finally:
        child.kill()


@contextmanager
def hold_in_another_thread(context):
    entered, done = threading.Event(), threading.Event()

    def hold_context():
        with context:
            entered.set()
            done.wait()

    thread = threading.Thread(target=hold_context)
    thread.start()
    try:
        assert entered.wait(TIMEOUT_SECONDS)
        yield
    finally:
        done.set()
        thread.join()


def run_in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def make_entry(key):
    return {bytes([key]): b"value"}


def read_keys(path):
    store = DiskStore(path)
    return [key for key in range(256) if store.get(bytes([key]))]


class TestFork:
    @pytest.mark.parametrize("inherited", [False, True])
    def test_child_writes_survive_the_parent_closing_the_file(self, fork, tmp_path, inherited):
        path = tmp_path / "run.cache"
        parent = [cigan.RCIT(DATA, cache_path=path).cache.disk]
        parent[0].put(make_entry(0))
        barrier = fork.Barrier(2, timeout=TIMEOUT_SECONDS)

        def run_child():
            store = parent[0] if inherited else DiskStore(path)
            store.put(make_entry(1))
            barrier.wait()
            barrier.wait()
            for key in range(2, 18):
                store.put(make_entry(key))
            os._exit(0)

        with run_in_child(fork, run_child):
            barrier.wait()
            parent[0].put(make_entry(18))
            parent.clear()
            gc.collect()
            barrier.wait()
        assert read_keys(path) == list(range(19))

    def test_forks_while_a_thread_writes(self, fork, tmp_path):
        store = DiskStore(tmp_path / "run.cache")
        with ThreadPoolExecutor(1) as pool:
            writes = [pool.submit(store.put, make_entry(key)) for key in range(3, 200)]
            for key in range(3):
                with run_in_child(fork, lambda key=key: store.put(make_entry(key))):
                    pass
        assert not any(write.exception() for write in writes)
        assert read_keys(store.path) == list(range(200))

    def test_child_does_not_inherit_a_held_memory_store_lock(self, fork):
        store = MemoryStore()
        with hold_in_another_thread(store._lock), run_in_child(fork, store.clear):
            pass

    def test_child_does_not_inherit_the_blas_limit_of_another_thread(self, fork, get_blas_threads):
        def run_child():
            assert get_blas_threads() == {3}
            with single_blas_thread:
                assert get_blas_threads() == {1}

        with hold_in_another_thread(single_blas_thread), run_in_child(fork, run_child):
            pass

    def test_child_compiles_after_a_fork_during_compilation(self, fork, tmp_path, monkeypatch):
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
        compiling = threading.Event()

        class DelayCompilation(event.Listener):
            def on_start(self, _):
                if not compiling.is_set():
                    compiling.set()
                    time.sleep(0.5)

            def on_end(self, _):
                pass

        @compile_kernel
        def double(x):
            return 2 * x

        def run_child():
            assert double(0.25) == 0.5
            assert run_in_another_thread(lambda: double(1j)) == 2j

        listener = event.install_listener("numba:compile", DelayCompilation())
        with listener, ThreadPoolExecutor(1) as pool:
            future = pool.submit(double, 1)
            assert compiling.wait(TIMEOUT_SECONDS)
            with run_in_child(fork, run_child):
                assert future.result(TIMEOUT_SECONDS) == 2
            assert pool.submit(double, 1j).result(TIMEOUT_SECONDS) == 2j


@pytest.fixture
def get_blas_threads():
    """A function that returns the thread counts of the process-wide BLAS libraries, initially 3."""
    libraries = _threads._get_blas_libraries().process_wide
    if not libraries:
        pytest.skip("needs a BLAS with a process-wide count")
    limit = threadpool_limits(3, "blas")
    # Leaving a block gives up the ownership that the line above took.
    with threadpool_limits():
        pass
    yield lambda: {library.num_threads for library in libraries}
    with limit:
        pass


class TestThreadLimits:
    def test_another_thread_can_set_a_limit_after_a_test(self, get_blas_threads):
        def read_limited_counts():
            with threadpool_limits(2):
                return get_blas_threads()

        cigan.clear_cache()
        cigan.RCIT(DATA)(0, 1, [2])
        assert run_in_another_thread(read_limited_counts) == {2}
        assert get_blas_threads() == {3}

    def test_last_thread_to_exit_restores_the_thread_count(self, get_blas_threads):
        single_blas_thread.__enter__()
        with hold_in_another_thread(single_blas_thread):
            single_blas_thread.__exit__()
            assert get_blas_threads() == {1}
        assert get_blas_threads() == {3}

    def test_restores_the_limit_of_the_caller(self, get_blas_threads):
        with threadpool_limits(2):
            with single_blas_thread:
                assert get_blas_threads() == {1}
            assert get_blas_threads() == {2}
        assert get_blas_threads() == {3}

    def test_keeps_a_user_limit_set_while_ours_is_active(self, get_blas_threads):
        with hold_in_another_thread(single_blas_thread):
            threadpool_limits(2, "blas")
        assert get_blas_threads() == {2}

    def test_does_not_restore_a_user_limit_that_has_ended(self, get_blas_threads):
        limit = threadpool_limits(2).__enter__()
        with hold_in_another_thread(single_blas_thread):
            limit.__exit__(None, None, None)
        assert get_blas_threads() == {3}

    @pytest.mark.skipif(os.name == "nt", reason="Microsoft's OpenMP counts per process")
    def test_limits_a_per_thread_library_in_each_thread(self, monkeypatch):
        # scikit-learn's OpenMP runtime stands in for a BLAS that is built on one.
        import sklearn.cluster  # noqa: F401

        openmp = ThreadpoolController().select(user_api="openmp")
        library = openmp.lib_controllers[0]
        libraries = _threads._get_blas_libraries()._replace(per_thread=[library])
        monkeypatch.setattr(_threads, "_get_blas_libraries", lambda: libraries)

        def read_counts():
            library.set_num_threads(4)
            with single_blas_thread:
                inside = library.num_threads
            return inside, library.num_threads

        with openmp.limit(limits=3):
            with single_blas_thread:
                assert run_in_another_thread(read_counts) == (1, 4)
                assert library.num_threads == 1
            assert library.num_threads == 3

    def test_undetected_blas_follows_the_environment(self, monkeypatch):
        undetected = _threads._get_blas_libraries()._replace(process_wide=[], per_thread=[])
        monkeypatch.setattr(_threads, "_get_blas_libraries", lambda: undetected)
        monkeypatch.setattr(_threads, "cpu_count", lambda: 8)
        for name in "VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS":
            monkeypatch.delenv(name, raising=False)
        assert get_thread_limit() == 8
        monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "2")
        assert get_thread_limit() == 2
