"""The three tests inside causal-learn's own searches."""

import copy
import pickle
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
import torch
from cases import (
    CHAIN_EDGES,
    TEST_NAMES,
    TEST_VARIANTS,
    build_test,
    get_quick_options,
    get_skeleton,
    make_chain,
    make_chain_frame,
    run_discover,
    run_fci,
    run_pc,
)
from causallearn.search.ConstraintBased.CDNOD import cdnod
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils import cit
from threadpoolctl import threadpool_info, threadpool_limits

import cigan_plugin as cigan

TAIL, ARROW, CIRCLE = -1, 1, 2
COLLIDER_RULES = [(rule, priority) for rule in (0, 1) for priority in (-1, 0, 1, 2, 3, 4)]
COLLIDER_RULES += [(2, priority) for priority in (-1, 2, 3, 4)]


@pytest.fixture(autouse=True)
def _empty_cache():
    cigan.clear_cache()


def make_collider():
    """X1 -> X3 <- X2 and X3 -> X4, where the effect of X1 has no linear part."""
    a, b, noise, more = np.random.default_rng(3).normal(size=(4, 500))
    c = 2 * np.abs(a) + b + 0.5 * noise
    return np.column_stack([a, b, c, c + more])


def build_marks(*edges):
    """Build causal-learn's matrix from (i, the mark at i, the mark at j, j) tuples."""
    matrix = np.zeros((4, 4), dtype=int)
    for i, at_i, at_j, j in edges:
        matrix[i, j], matrix[j, i] = at_i, at_j
    return matrix


@pytest.mark.parametrize("name", TEST_NAMES)
class TestSearches:
    def test_every_collider_rule(self, name):
        expected = build_marks((0, TAIL, ARROW, 2), (1, TAIL, ARROW, 2), (2, TAIL, ARROW, 3))
        for rule, priority in COLLIDER_RULES:
            result = run_pc(make_collider(), name, uc_rule=rule, uc_priority=priority)
            assert (result.G.graph == expected).all(), (rule, priority)

    def test_unstable_pc(self, name):
        assert get_skeleton(run_pc(make_chain(), name, stable=False).G.graph) == CHAIN_EDGES

    def test_fci(self, name):
        expected = build_marks((0, CIRCLE, ARROW, 2), (1, CIRCLE, ARROW, 2), (2, TAIL, ARROW, 3))
        assert (run_fci(make_collider(), name).graph == expected).all()

    @pytest.mark.parametrize("context", [np.arange(300), np.arange(300) // 100])
    def test_cdnod_with_a_time_index_or_domains(self, name, context):
        data = make_chain() + 3 * context[:, None] / context.max()
        result = cdnod(data, context[:, None], 0.01, name, **get_quick_options(name))
        expected = build_marks((3, TAIL, ARROW, 0), (0, TAIL, ARROW, 1), (1, TAIL, ARROW, 2))
        assert (result.G.graph == expected).all()

    def test_repeated_runs_agree(self, name):
        def run_search():
            cigan.clear_cache()
            return run_fci(make_chain(), name, alpha=0.3).graph.tobytes()

        assert len({run_search() for _ in range(5 if name == "gcit" else 30)}) == 1

    def test_reversed_columns_give_the_same_graph(self, name):
        rng = np.random.default_rng(1)
        weak = rng.normal(size=(200, 5)) @ (np.eye(5) + np.triu(rng.uniform(0, 0.4, (5, 5)), 1))

        def run_searches(data):
            cigan.clear_cache()
            result = run_discover(data, name, alpha=0.05).to_causallearn()
            return result.graph, run_pc(data, name, alpha=0.05).G.graph != 0

        for forward, backward in zip(run_searches(weak), run_searches(weak[:, ::-1]), strict=True):
            assert forward.any()
            assert (forward == backward[::-1, ::-1]).all()

    def test_deep_copy_is_the_test_itself(self, name):
        test = build_test(name, make_chain())
        assert isinstance(test, cit.CIT_Base)
        assert copy.deepcopy(test) is test

    def test_pickled_result_carries_no_cache(self, name, tmp_path):
        path = tmp_path / "run.cache"
        result = run_pc(make_collider(), name, seed=4, cache_path=path)
        pickled = pickle.dumps(result)
        assert len(pickled) < make_collider().nbytes + 5000
        assert len(pickle.dumps(result.test)) == len(
            pickle.dumps(build_test(name, make_collider(), seed=4, cache_path=path))
        )
        assert b"run.cache" not in pickled
        cigan.clear_cache()
        assert pickle.loads(pickled).test(0, 3, [2]) == result.test(0, 3, [2])


class TestCallsWrittenForTheBuiltIn:
    @pytest.mark.parametrize("variant", ["calibrated", "paper"])
    @pytest.mark.parametrize("rcit", [True, False])
    @pytest.mark.parametrize("approx", ["lpd4", "hbe", "gamma", "chi2", "perm"])
    def test_options(self, approx, rcit, variant, tmp_path):
        options = {"approx": approx, "rcit": rcit, "num_f": 25, "num_f2": 3, "variant": variant}
        test = cit.CIT(make_chain(), "rcit", cache_path=str(tmp_path / "rcit.json"), **options)
        assert type(test) is cigan.RCIT
        assert max(test(0, 1), test(0, 1, [2])) < 0.005 < test(0, 2, [1]) <= 1

    @pytest.mark.parametrize("variant", ["calibrated", "paper"])
    def test_each_option_has_an_effect(self, variant):
        changes = [{}, {"approx": "gamma"}, {"num_f": 4}, {"num_f2": 2}, {"rcit": False}]
        pvalues = [
            cigan.RCIT(make_chain(), variant=variant, **options)(0, 2, [1]) for options in changes
        ]
        assert len(set(pvalues)) == len(changes)
        assert cigan.RCoT(make_chain(), variant=variant)(0, 2, [1]) == pvalues[-1]

    def test_forms_of_a_query(self):
        test = cit.CIT(make_chain(n_columns=4), "rcit")
        expected = test(0, 3, [1, 2])
        assert type(expected) is float
        for given in [(2, 1), {1, 2}, np.array([1, 2]), range(1, 3), [1, 2, 1], iter([1, 2])]:
            assert test(np.int64(3), 0, given) == expected
        assert test([0], (3,), condition_set=[1, 2]) == test("X1", "X4", ["X2", 2]) == expected
        assert test(X=0, Y=3) == test(0, 3, None) == test.pvalues([(0, 3, None)])[0] != expected

    def test_groups_of_columns(self):
        rng = np.random.default_rng(0)
        a, b, c = rng.choice([-1, 1], (3, 400))
        data = np.column_stack([a, b, a * b, c]) + 0.2 * rng.normal(size=(400, 4))
        test = cit.CIT(data, "rcit")
        assert min(test(0, 2), test(1, 2)) > 0.01 > 1e-6 > test([0, 1], [2])
        assert test([0, 1], [2, 3]) == cigan.RCIT(data[:, ::-1])([0, 1], {2, 3})
        with pytest.raises(ValueError, match="'X2'"):
            test([0, 1], [1, 2])
        with pytest.raises(ValueError, match="one column each"):
            test.pvalues([([0, 1], 2, [])])

    def test_groups_control_type_one_error(self):
        noise = np.random.default_rng(0).normal(size=(100, 200, 5))
        forks = noise + np.tanh(noise[..., 4:])
        forks[..., [1, 3]] += noise[..., [0, 2]]
        assert 1 <= sum(cigan.RCIT(data)([0, 1], [2, 3], [4]) <= 0.1 for data in forks) <= 18

    def test_the_built_in_rcit_can_be_registered_again(self):
        try:
            cit.register_ci_test("rcit", cit.RCIT)
            assert type(pc(make_chain(), indep_test="rcit", show_progress=False).test) is cit.RCIT
        finally:
            cit.register_ci_test("rcit", cigan.RCIT)
        assert type(cit.CIT(make_chain(), "rcit")) is cigan.RCIT


class TestInvalidInput:
    @pytest.mark.parametrize("name", TEST_NAMES)
    @pytest.mark.parametrize(
        ("query", "message"),
        [
            ((1, 1, []), "X and Y are both 'b'"),
            (("b", 1, []), "X and Y are both 'b'"),
            ((0, 1, [1, 2]), "'b' is both tested and conditioned on"),
            ((0, 3, []), "3 is out of range. Use 0 to 2"),
            ((0, 1, [-1]), "-1 is out of range"),
            ((0, 1.5, []), "no column 1.5"),
            ((0, True, []), "no column True"),
            (("a", "B", []), "Did you mean 'b'"),
            (([], 2, []), "cannot be empty"),
        ],
    )
    def test_invalid_query_raises_before_any_computation(self, name, query, message):
        test = build_test(name, make_chain_frame())
        with pytest.raises(ValueError, match=message):
            test(*query)
        with pytest.raises(ValueError, match=message):
            test.pvalues([(0, 2, [1]), query])
        assert cigan.cache_info()[:3] == (0, 0, 0)

    @pytest.mark.parametrize("queries", [[(0, 1)], (0, 1, [2]), ["abc"]])
    def test_query_of_the_wrong_shape(self, queries):
        with pytest.raises(TypeError, match="A query is"):
            cigan.RCIT(make_chain_frame()).pvalues(queries)

    @pytest.mark.parametrize("name", TEST_NAMES)
    @pytest.mark.parametrize(
        "run",
        [
            lambda data, name, **options: pc(data, indep_test=name, **options),
            fci,
            cit.CIT,
            cigan.discover,
            cigan.stability,
        ],
    )
    def test_misspelled_option(self, name, run):
        with pytest.raises(TypeError, match=r"'cachepath'\. Did you mean 'cache_path'"):
            run(make_chain(), name, cachepath="run.cache")

    @pytest.mark.parametrize(
        ("name", "option", "value", "error"),
        [
            ("rcit", "seed", None, TypeError),
            ("rcit", "seed", -1, ValueError),
            pytest.param("rcit", "seed", 10**400, ValueError, id="huge seed"),
            ("rcit", "variant", "published", ValueError),
            ("rcit", "missing", "ignore", ValueError),
            ("rcit", "cache_path", True, TypeError),
            ("rcit", "approx", "lpd5", ValueError),
            ("rcit", "num_f", 0, ValueError),
            ("rcit", "num_f2", 2.5, TypeError),
            ("rcit", "rcit", "no", ValueError),
            ("rcot", "steps", 10, TypeError),
            ("gcit", "num_f", 10, TypeError),
            ("gcit", "device", "abacus", ValueError),
            ("gcit", "statistic", "dcorr", ValueError),
            ("gcit", "n_draws", 0, ValueError),
            ("gcit", "steps", True, TypeError),
            ("gcit", "minibatch", 50, ValueError),
            ("gcit", "learning_rate", np.nan, ValueError),
        ],
    )
    def test_bad_option_is_named(self, name, option, value, error):
        with pytest.raises(error, match=option):
            cit.CIT(make_chain(), name, **{option: value})


def list_queries(n_columns, sizes):
    return [
        (x, y, given)
        for x, y in combinations(range(n_columns), 2)
        for size in sizes
        for given in combinations(sorted(set(range(n_columns)) - {x, y}), size)
    ]


@pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
class TestDeterminism:
    """Every p-value is computed from an empty cache and compared bit for bit."""

    QUERIES = tuple(list_queries(5, [0, 1, 2]))

    @pytest.fixture
    def data(self):
        # An odd row count, weak dependences so that p-values exceed their minimum, and mixed types.
        values = np.random.default_rng(1).normal(size=(101, 5))
        values += 0.3 * values[:, :1]
        values[:, 3] = values[:, 3] > 0
        values[:, 4] = np.digitize(values[:, 4], [-0.5, 0.5])
        return values

    @pytest.fixture
    def compute_pvalues(self, name, variant, data):
        def compute_pvalues(queries, table=data, categorical=(4,), **options):
            cigan.clear_cache()
            test = build_test(name, table, variant, categorical=categorical, **options)
            return list(test.pvalues(queries))

        return compute_pvalues

    def test_symmetry_and_call_order(self, compute_pvalues):
        backwards = [(y, x, given[::-1]) for x, y, given in self.QUERIES[::-1]]
        assert compute_pvalues(backwards)[::-1] == compute_pvalues(self.QUERIES)

    def test_column_order_and_other_columns(self, compute_pvalues, data):
        table = np.column_stack([np.arange(len(data)), data[:, ::-1]])
        moved = [(5 - x, 5 - y, [5 - z for z in given]) for x, y, given in self.QUERIES]
        assert compute_pvalues(moved, table, categorical=[1]) == compute_pvalues(self.QUERIES)

    def test_batch_composition(self, compute_pvalues):
        expected = compute_pvalues(self.QUERIES)
        for part in [slice(1, 2), slice(69, 70), slice(4, 6), slice(9, 70, 9), slice(64)]:
            assert compute_pvalues(self.QUERIES[part]) == expected[part]

    def test_single_calls_results_and_a_warm_cache(self, compute_pvalues, name, variant, data):
        expected = compute_pvalues(self.QUERIES)
        cigan.clear_cache()
        test = build_test(name, data, variant, categorical=[4])
        assert [test(*query) for query in self.QUERIES] == expected
        assert list(test.pvalues(self.QUERIES)) == expected
        assert [test.result(*query).pvalue for query in self.QUERIES[::9]] == expected[::9]

    def test_threads_of_the_caller(self, compute_pvalues, name, variant, data):
        expected = compute_pvalues(self.QUERIES[:8])
        cigan.clear_cache()
        test = build_test(name, data, variant, categorical=[4])
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(lambda query: test(*query), self.QUERIES[:8])) == expected

    def test_global_random_state(self, compute_pvalues):
        def run_with_global_seed(seed):
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            torch.manual_seed(seed)
            return compute_pvalues(self.QUERIES[:7])

        assert run_with_global_seed(1) == run_with_global_seed(2)


@pytest.mark.parametrize("variant", ["calibrated", "paper"])
def test_a_long_table_uses_the_allowed_threads_and_gets_the_same_results(variant, monkeypatch):
    test = cigan.RCIT(np.random.default_rng(0).normal(size=(2501, 4)), variant=variant)
    run_batch, thread_ids = type(test.procedure).run_batch, set()

    def run_and_record_thread(*arguments, **options):
        thread_ids.add(threading.get_ident())
        yield from run_batch(*arguments, **options)

    def run_with_threads(count):
        cigan.clear_cache()
        thread_ids.clear()
        with threadpool_limits(count):
            return test.pvalues(
                list_queries(4, [1, 2])
            ).tolist(), threading.get_ident() in thread_ids

    monkeypatch.setattr(type(test.procedure), "run_batch", run_and_record_thread)
    single_threaded, ran_in_caller = run_with_threads(1)
    assert ran_in_caller
    assert run_with_threads(2) == (single_threaded, False)


@pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
def test_seed_changes_the_null_draws(name, variant):
    results = [
        build_test(name, make_chain(), variant, seed=seed).result(0, 2, [1]) for seed in (0, 1)
    ]
    assert (results[0].null_distribution != results[1].null_distribution).any()


def get_global_state():
    return {
        "python": random.getstate(),
        "numpy": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "torch": torch.get_rng_state().tolist(),
        "torch settings": (torch.get_num_threads(), torch.is_grad_enabled()),
        "threads": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "warnings": list(warnings.filters),
        "floating point": np.geterr(),
    }


@pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
def test_search_changes_no_global_state(name, variant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with threadpool_limits(2):
        before = get_global_state()
        run_pc(make_chain(), name, variant=variant)
        assert get_global_state() == before
    assert not list(tmp_path.iterdir())


def test_import_and_rcit_leave_torch_and_global_settings_alone():
    script = """
import os, random, sys, warnings
import causallearn.search.ConstraintBased.PC as pc_module
import joblib, matplotlib, numpy as np, threadpoolctl

def get_state():
    threads = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return (random.getstate(), np.random.get_state()[1].tolist(), list(warnings.filters),
            dict(os.environ), repr(matplotlib.rcParams), threads)

before = get_state()
import cigan_plugin
for name in ["rcit", "rcot"]:
    pc_module.pc(np.random.default_rng(0).normal(size=(100, 3)).cumsum(1), 0.05, name)
assert get_state() == before
assert "torch" not in sys.modules
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
