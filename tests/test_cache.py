"""The cache in memory and in a file."""

import gc
import json
import pickle
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
import tracemalloc
import zlib
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cases import (
    TEST_NAMES,
    TEST_VARIANTS,
    build_test,
    get_quick_options,
    make_chain,
    run_discover,
    run_fci,
    run_pc,
)

import cigan_plugin as cigan
from cigan_plugin.cache import Cache, DiskStore, MemoryStore

QUERIES = [(0, 1, ()), (0, 2, (1,)), (0, 3, (1,)), (0, 3, (1, 2))]
DATA = make_chain(n_columns=4)


@pytest.fixture(autouse=True)
def _empty_cache():
    limit = cigan.cache_info().max_bytes
    cigan.clear_cache()
    yield
    cigan.set_cache_limit(limit)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.cache"


def compute_cold_pvalues(name, data=DATA, variant="calibrated", **options):
    """Compute the p-values of QUERIES with an empty in-memory cache."""
    cigan.clear_cache()
    return list(build_test(name, data, variant, **options).pvalues(QUERIES))


def get_computation_counts():
    info = cigan.cache_info()
    return info.generators_trained, info.answers_computed


class TestMemory:
    def test_generator_is_reused_for_the_same_variable_and_conditioning_set(self):
        test = build_test("gcit", DATA)
        test.pvalues([(0, 2, [1])])
        assert cigan.cache_info()[:4] == (2, 0, 1, 0)
        test.pvalues([(0, 3, [1]), (2, 0, [1])])
        assert cigan.cache_info()[:4] == (3, 1, 2, 1)

    def test_generators_do_not_depend_on_the_statistic(self):
        compute_cold_pvalues("gcit")
        trained = cigan.cache_info().generators_trained
        build_test("gcit", DATA, statistic="pearson").pvalues(QUERIES)
        assert cigan.cache_info()[:2] == (trained, trained)

    @pytest.mark.parametrize("name", TEST_NAMES)
    @pytest.mark.parametrize("search", [run_pc, run_fci, run_discover])
    def test_second_run_computes_nothing(self, name, search):
        search(DATA, name)
        before = get_computation_counts()
        search(DATA.copy(), name)
        assert get_computation_counts() == before != (0, 0)

    @pytest.mark.parametrize(
        "second",
        [
            partial(run_pc, DATA, "gcit", alpha=0.3),
            partial(run_fci, DATA, "gcit"),
            partial(run_discover, DATA, "gcit", algorithm="pc"),
            partial(run_pc, np.column_stack([DATA[:, 0] + DATA[::-1, 0] ** 2, DATA]), "gcit"),
        ],
        ids=["alpha", "fci", "discover", "added column"],
    )
    def test_related_search_trains_only_what_is_new(self, second, tmp_path):
        def collect_generator_keys(search, path):
            cigan.clear_cache()
            search(cache_path=path)
            with closing(sqlite3.connect(path)) as db:
                return set(db.execute("SELECT key FROM entries WHERE length(value) > 40"))

        second_keys = collect_generator_keys(second, tmp_path / "second")
        first_keys = collect_generator_keys(partial(run_pc, DATA, "gcit"), tmp_path / "first")
        second()
        assert first_keys & second_keys
        assert cigan.cache_info().generators_trained <= len(first_keys | second_keys)

    def test_clear_cache_empties_memory_and_keeps_the_file(self, path):
        expected = compute_cold_pvalues("gcit", cache_path=path)
        assert cigan.cache_info().bytes > 0
        cigan.clear_cache()
        assert cigan.cache_info() == (0, 0, 0, 0, 0, 2**30)
        assert compute_cold_pvalues("gcit", cache_path=path) == expected
        assert get_computation_counts() == (0, 0)

    @pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
    @pytest.mark.parametrize("limit", [0, 20_000])
    def test_eviction_changes_no_pvalue(self, name, variant, limit):
        expected = compute_cold_pvalues(name, variant=variant)
        cigan.set_cache_limit(limit)
        assert cigan.cache_info().bytes <= limit
        cigan.clear_cache()
        test = build_test(name, DATA, variant)
        assert [test(*query) for query in QUERIES] == expected
        assert cigan.cache_info().bytes <= limit

    @pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS[:2] + TEST_VARIANTS[4:])
    def test_reported_bytes_match_allocated_bytes(self, name, variant):
        data = make_chain(5000, 4)
        data[:10, 1] = np.nan
        compute_cold_pvalues(name, data, variant, missing="drop")
        tracemalloc.start()
        try:
            compute_cold_pvalues(name, data, variant, missing="drop")
            gc.collect()
            reported, with_cache = cigan.cache_info().bytes, tracemalloc.get_traced_memory()[0]
            cigan.clear_cache()
            gc.collect()
            allocated = with_cache - tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert reported / 3 < allocated < 1.1 * reported

    def test_eviction_order_is_cheap_then_least_recently_used(self):
        store = MemoryStore(35_000)
        for key in ["old", "unused", "cheap", "new"]:
            store.put(key, key, 10_000, expensive=key != "cheap")
        assert store.get("cheap", expensive=False) is None
        store.get("old", expensive=True)
        store.put("newest", "newest", 10_000, expensive=True)
        store.put("too big", "too big", 50_000, expensive=True)
        kept = [
            store.get(key, expensive=True) for key in ["old", "unused", "new", "newest", "too big"]
        ]
        assert kept == ["old", None, "new", "newest", None]

    @pytest.mark.parametrize(("limit", "error"), [(-1, ValueError), ("1 GiB", TypeError)])
    def test_invalid_limit_raises(self, limit, error):
        with pytest.raises(error, match="max_bytes"):
            cigan.set_cache_limit(limit)


class TestKeys:
    @pytest.mark.parametrize("name", TEST_NAMES)
    def test_changed_middle_rows_miss_the_cache(self, name, path):
        data = make_chain(1200, 4)
        old = compute_cold_pvalues(name, data, cache_path=path)
        np.random.default_rng(1).shuffle(data[3:-3, 0])
        assert (
            list(build_test(name, data, cache_path=path).pvalues(QUERIES))
            == compute_cold_pvalues(name, data)
            != old
        )

    def test_keys_distinguish_tests_and_options(self, path):
        data = DATA.copy()
        data[:, 1] = np.digitize(data[:, 1], [-1, 0, 1])
        settings = [(name, {"variant": variant}) for name, variant in TEST_VARIANTS]
        settings += [("rcit", {"num_f2": 2}), ("rcit", {"categorical": [1]})]
        settings += [("gcit", {"seed": 1}), ("gcit", {"steps": 5}), ("gcit", {"statistic": "ks"})]
        expected = [compute_cold_pvalues(name, data, **options) for name, options in settings]
        assert len({tuple(pvalues) for pvalues in expected}) == len(settings)
        for _ in ["write", "read"]:
            assert [
                compute_cold_pvalues(n, data, cache_path=path, **options) for n, options in settings
            ] == expected

    @pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
    def test_keys_distinguish_procedure_versions(self, name, variant, path, monkeypatch):
        compute_cold_pvalues(name, DATA, variant, cache_path=path)
        uncached_counts = get_computation_counts()
        method = type(build_test(name, DATA, variant).procedure)
        monkeypatch.setattr(method, "VERSION", method.VERSION + 1)
        compute_cold_pvalues(name, DATA, variant, cache_path=path)
        assert get_computation_counts() == uncached_counts
        assert cigan.cache_info().answers_reused == cigan.cache_info().generators_reused == 0

    def test_callable_statistic_is_always_called(self, path):
        sign = 1

        def compute_statistic(x, y, z):
            return sign * float(np.mean(x * y))

        test = build_test("gcit", DATA, statistic=compute_statistic, cache_path=path)
        positive = test(0, 1)
        sign = -1
        assert abs(test(0, 1) - positive) > 0.9


class TestFile:
    @pytest.mark.parametrize(
        "cache_path", ["c.json", Path("c.cache"), "new/directory/c", "a?b#c %41", ":memory:"]
    )
    def test_short_run_is_saved(self, cache_path, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        run_pc(DATA, "rcit", cache_path=cache_path)
        assert (tmp_path / cache_path).is_file()
        cigan.clear_cache()
        run_pc(DATA, "rcit", cache_path=cache_path)
        assert get_computation_counts() == (0, 0)

    def test_in_memory_entries_are_written_to_the_file(self, path):
        compute_cold_pvalues("gcit")
        build_test("gcit", DATA, cache_path=path).pvalues(QUERIES)
        compute_cold_pvalues("gcit", cache_path=path)
        build_test("gcit", DATA, cache_path=path).pvalues([(2, 3, [1])])
        assert get_computation_counts() == (0, 1)

    @pytest.mark.parametrize("variant", ["calibrated", "paper"])
    def test_loaded_generator_reproduces_the_samples(self, variant, path):
        def compute_null_distribution():
            cigan.clear_cache()
            return (
                build_test("gcit", DATA, variant, cache_path=path)
                .result(0, 2, [1])
                .null_distribution
            )

        assert (compute_null_distribution() == compute_null_distribution()).all()
        assert cigan.cache_info().generators_trained == 0

    def test_empty_file_is_initialized(self, path):
        path.touch()
        assert compute_cold_pvalues("rcit", cache_path=path) == compute_cold_pvalues(
            "rcit", cache_path=path
        )
        assert get_computation_counts() == (0, 0)

    def test_invalid_path_raises(self, path):
        path.touch()
        for invalid_path in [path.parent, path / "inside"]:
            with pytest.raises(ValueError, match=r"cache_path.* choose another path"):
                cigan.RCIT(DATA, cache_path=invalid_path)

    def test_format_1(self, path):
        entries = {b"p" * 16: struct.pack("<d", 0.25), b"g" * 16: struct.pack("<2f", 1.5, -2)}
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA application_id = 0x4349474E")
            db.execute("PRAGMA user_version = 1")
            db.execute("CREATE TABLE entries (key BLOB PRIMARY KEY, value, checksum)")
            rows = [(key, value, zlib.crc32(key + value)) for key, value in entries.items()]
            db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
        reference = Cache(DiskStore(path), MemoryStore())
        assert reference.get_result(b"p" * 16) == (0.25,)
        assert list(reference.get_generator(b"g" * 16)) == [1.5, -2]

        cache = Cache(DiskStore(path.with_name("written")), MemoryStore())
        cache.add_results({b"p" * 16: (0.25,)})
        cache.add_generators({b"g" * 16: np.array([1.5, -2], dtype=np.float32)})
        assert dump_database(cache.disk.path) == dump_database(path)


def dump_database(path):
    with closing(sqlite3.connect(path)) as db:
        header = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchall()
        return header, list(db.iterdump())


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


class TestRejectedFiles:
    KEY, VALUE = b"a key to look for", b"a value to look for"

    @pytest.fixture
    def valid_cache(self, path):
        padding = {bytes([number]) * 16: bytes([number]) * 300 for number in range(100)}
        DiskStore(path).put({self.KEY: self.VALUE} | padding)
        return path

    @staticmethod
    def check_rejected(path, problem):
        def read_directory():
            return {file.name: file.read_bytes() for file in path.parent.iterdir()}

        before = read_directory()
        with pytest.raises(ValueError, match=rf"run\.cache' .*{problem}.* choose another path"):
            run_pc(DATA, "rcit", cache_path=path)
        assert read_directory() == before

    @pytest.mark.parametrize(
        "content",
        [json.dumps({"method_name": "kci", "0;1|2": 0.5}).encode(), b"\n", bytes(8192)],
        ids=["json", "one byte", "zeros"],
    )
    def test_foreign_file(self, path, content):
        path.write_bytes(content)
        self.check_rejected(path, "not a cigan_plugin cache")

    def test_pickle_is_not_run(self, path):
        class Touch:
            def __reduce__(self):
                return Path.touch, (path.with_name("touched"),)

        path.write_bytes(pickle.dumps(Touch()))
        self.check_rejected(path, "not a cigan_plugin cache")

    @pytest.mark.parametrize("journal", ["delete", "wal"])
    def test_foreign_database(self, path, journal):
        execute_sql(path, f"PRAGMA journal_mode = {journal}")
        execute_sql(path, "CREATE TABLE entries (key, value, checksum)")
        self.check_rejected(path, "not a cigan_plugin cache")

    def test_foreign_database_with_an_unmerged_log(self, path):
        with closing(sqlite3.connect(path.with_name("live"))) as db:
            db.executescript("PRAGMA journal_mode = wal; CREATE TABLE notes (text)")
            for suffix in ["", "-wal"]:
                shutil.copy(path.with_name(f"live{suffix}"), f"{path}{suffix}")
        self.check_rejected(path, "not a cigan_plugin cache")

    def test_newer_format(self, valid_cache):
        execute_sql(valid_cache, "PRAGMA user_version = 2")
        self.check_rejected(valid_cache, "format 2, which needs a newer")

    @pytest.mark.parametrize("length", [1, 50, 100, 4096, 10_000, -4096, -100])
    def test_truncated(self, valid_cache, length):
        valid_cache.write_bytes(valid_cache.read_bytes()[:length])
        self.check_rejected(valid_cache, "(damaged|not a cigan_plugin cache)")

    def test_overwritten_page(self, valid_cache):
        content = valid_cache.read_bytes()
        valid_cache.write_bytes(content[:4096] + b"\xff" * 4096 + content[8192:])
        self.check_rejected(valid_cache, "damaged")

    @pytest.mark.parametrize("part", [KEY, VALUE])
    def test_corrupt_entry_is_detected_on_opening(self, valid_cache, part):
        valid_cache.write_bytes(
            valid_cache.read_bytes().replace(part, part.replace(b"for", b"fox"))
        )
        self.check_rejected(valid_cache, "damaged")

    def test_damaged_file_with_an_unmerged_log(self, valid_cache):
        crashed = valid_cache.with_name("crashed")
        with closing(sqlite3.connect(valid_cache, isolation_level=None)) as db:
            db.execute("UPDATE entries SET checksum = 0")
            for suffix in ["", "-wal"]:
                shutil.copy(f"{valid_cache}{suffix}", f"{crashed}{suffix}")
        paths = [crashed, crashed.with_name("crashed-wal")]
        before = [file.read_bytes() for file in paths]
        with pytest.raises(ValueError, match="damaged"):
            cigan.RCIT(DATA, cache_path=crashed)
        assert [file.read_bytes() for file in paths] == before

    def test_entry_changed_while_the_file_is_open(self, path):
        test = cigan.RCIT(DATA, cache_path=path)
        test(0, 1)
        execute_sql(path, "UPDATE entries SET value = zeroblob(8)")
        with pytest.raises(ValueError, match="damaged"):
            test(0, 1)


@pytest.fixture
def start_script():
    """Start Python scripts with pipes, and kill them at teardown."""
    with ExitStack() as stack:

        def start_script(script, *arguments):
            command = [sys.executable, "-u", "-c", script, *map(str, arguments)]
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            child = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(child.kill)
            return child

        yield start_script


class TestProcesses:
    LOOP_SCRIPT = f"""
import itertools, signal, sys
import numpy as np
import cigan_plugin as cigan

signal.signal(signal.SIGINT, signal.default_int_handler)
for seed in itertools.count():
    options = {get_quick_options("gcit")}
    test = cigan.GCIT(np.load(sys.argv[2]), seed=seed, cache_path=sys.argv[1], **options)
    print(test.pvalues({QUERIES}).tolist())
"""
    WRITER_SCRIPT = """
import sys
from cigan_plugin.cache import DiskStore

for round in range(20):
    print("ready")
    input()
    store = DiskStore(f"{sys.argv[1]}{round}")
    for number in range(10):
        store.put({f"{sys.argv[2]} {number}".encode(): b"own", b"both": b"same"})
    del store
"""

    @pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
    @pytest.mark.parametrize("interruption", ["SIGKILL", "SIGINT"])
    def test_completed_results_survive_a_signal(self, start_script, interruption, path):
        np.save(path.with_name("data.npy"), DATA)
        child = start_script(self.LOOP_SCRIPT, path, path.with_name("data.npy"))
        finished = [json.loads(child.stdout.readline() or child.stderr.read()) for _ in range(2)]
        child.send_signal(signal.Signals[interruption])
        assert child.wait(60) != 0
        for seed, pvalues in enumerate(finished):
            assert compute_cold_pvalues("gcit", seed=seed, cache_path=path) == pvalues
            build_test("gcit", DATA, seed=seed, cache_path=path).pvalues([(2, 3, [1])])
            assert get_computation_counts() == (0, 1)
        # The interrupted run resumes, and another process gives bit-identical results.
        assert compute_cold_pvalues("gcit", seed=2, cache_path=path) == compute_cold_pvalues(
            "gcit", seed=2
        )
        assert compute_cold_pvalues("gcit", seed=0) == finished[0]

    def test_two_processes_share_a_new_file(self, start_script, path):
        children = [start_script(self.WRITER_SCRIPT, path, name) for name in "ab"]
        for _ in range(20):
            for child in children:
                assert child.stdout.readline() == "ready\n", child.stderr.read()
            for child in children:
                print(file=child.stdin, flush=True)
        for child in children:
            assert child.wait(60) == 0, child.stderr.read()
        for number in range(20):
            store = DiskStore(f"{path}{number}")
            assert {store.get(f"{c} {n}".encode()) for c in "ab" for n in range(10)} == {b"own"}
            assert store.get(b"both") == b"same"
