"""GCIT under the caller's torch settings, threads, forks and devices."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from causallearn.search.ConstraintBased.PC import pc

import cigan_plugin as cigan
from cigan_plugin.models.neural import runtime
from cigan_plugin.simulate import triple

TABLE = triple("changing_spread", 200)
OPTIONS = {
    "default": {"n_draws": 5},
    "all stages": {"steps": 10, "adversarial_steps": 5, "n_draws": 5},
    "paper": {"variant": "paper", "steps": 10, "adversarial_steps": 5, "n_draws": 5},
}
UNAVAILABLE_DEVICE = "cuda:99"
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def run_query(options, device="cpu"):
    cigan.clear_cache()
    result = cigan.GCIT(TABLE, device=device, **options).result("X", "Y", ["Z1", "Z2"])
    return result.pvalue, *result.null_distribution


@contextmanager
def override_setting(get_value, set_value, value):
    """Set `value`, and assert that the block leaves it set."""
    previous = get_value()
    set_value(value)
    try:
        yield
        assert get_value() == value
    finally:
        set_value(previous)


def override_attribute(owner, name, value):
    return override_setting(partial(getattr, owner, name), partial(setattr, owner, name), value)


override_dtype = partial(override_setting, torch.get_default_dtype, torch.set_default_dtype)
override_precision = partial(
    override_setting, torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
)
MATMUL = torch.backends.cuda.matmul
HAS_FP32_PRECISION = hasattr(MATMUL, "fp32_precision")
TF32_SETTINGS = {
    "matmul precision": partial(override_precision, "medium"),
    "allow_tf32": partial(override_attribute, MATMUL, "allow_tf32", True),
}
if HAS_FP32_PRECISION:
    TF32_SETTINGS["fp32_precision"] = partial(override_attribute, MATMUL, "fp32_precision", "tf32")
SETTINGS = TF32_SETTINGS | {
    "float64": partial(override_dtype, torch.float64),
    "bfloat16": partial(override_dtype, torch.bfloat16),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "default device": partial(torch.device, "meta"),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
@pytest.mark.parametrize("name", OPTIONS)
def test_results_do_not_depend_on_torch_settings(name, device):
    expected = run_query(OPTIONS[name], device)
    for label, context in (SETTINGS | {"autocast": partial(torch.autocast, device)}).items():
        with context():
            assert run_query(OPTIONS[name], device) == expected, label
    assert torch.backends.mkldnn.enabled


@pytest.mark.skipif(not HAS_FP32_PRECISION, reason="needs torch 2.9")
def test_inherited_tf32_setting_is_disabled_and_then_inherited_again():
    with override_attribute(MATMUL, "fp32_precision", "none"):
        # On exit, the outer override asserts that MATMUL follows torch.backends again.
        with override_attribute(torch.backends, "fp32_precision", "tf32"), runtime._cuda_settings:
            precision = MATMUL.fp32_precision
        assert precision == "ieee"


FORK_SCRIPT = """
import faulthandler, itertools, os, threading, time
import cigan_plugin as cigan

table, seeds = cigan.simulate.triple("linear", 100), itertools.count(1)

def run_query(seed):
    return cigan.GCIT(table, seed=seed, steps=2, adversarial_steps=1)(0, 1, [2])

def run_queries_until_fork():
    while not forked.is_set():
        run_query(next(seeds))

expected = run_query(0)
for iteration in range(8):
    forked = threading.Event()
    threads = [threading.Thread(target=run_queries_until_fork) for _ in range(3)]
    for thread in threads:
        thread.start()
    time.sleep(0.01 + 0.003 * iteration)
    if not (child := os.fork()):
        faulthandler.dump_traceback_later(30, exit=True)
        cigan.clear_cache()
        os._exit(run_query(0) != expected)
    forked.set()
    for thread in threads:
        thread.join()
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_child_forked_during_training_returns_the_same_result():
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", FORK_SCRIPT]
    process = subprocess.run(command, env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()


class TestDevice:
    def test_invalid_name_raises_at_construction(self):
        with pytest.raises(ValueError, match="device cannot be 'gpu'"):
            cigan.GCIT(TABLE, device="gpu")

    @pytest.mark.parametrize("name", OPTIONS)
    def test_unavailable_device_raises_at_the_first_training(self, name):
        test = cigan.GCIT(triple("linear", 100), device=UNAVAILABLE_DEVICE, **OPTIONS[name])
        with pytest.raises(ValueError, match=f"'{UNAVAILABLE_DEVICE}' is not available"):
            test(0, 1, [2])

    def test_unpickling_does_not_need_the_device(self):
        device = UNAVAILABLE_DEVICE
        graph = cigan.discover(TABLE, "gcit", algorithm="pc", max_depth=0, device=device)
        test = pickle.loads(pickle.dumps(cigan.GCIT(TABLE, device=device)))
        assert test.options["device"] == device
        assert pickle.loads(pickle.dumps(graph)).edges.equals(graph.edges)


@requires_cuda
class TestCuda:
    @pytest.mark.parametrize("name", ["default", "all stages"])
    def test_pvalue_agrees_with_the_cpu(self, name):
        assert np.ptp([run_query(OPTIONS[name], device)[0] for device in ("cpu", "cuda")]) < 0.15

    @pytest.mark.parametrize("name", TF32_SETTINGS)
    def test_tf32_is_disabled_and_then_restored(self, name):
        matrix = torch.randn(4, 256, 256, device="cuda")
        expected = matrix @ matrix
        with TF32_SETTINGS[name]():
            with runtime.isolate_torch_settings("cuda"):
                assert torch.equal(matrix @ matrix, expected)
            assert not torch.equal(matrix @ matrix, expected) or (
                torch.cuda.get_device_capability() < (8, 0)
            )

    @pytest.mark.parametrize("options", [{"adversarial_steps": 80}, {"variant": "paper"}])
    def test_searches_recover_a_chain(self, options):
        table, options = triple("chain", 500), options | {"device": "cuda", "alpha": 0.01}
        expected = [[0, 0, 1], [0, 0, 1], [1, 1, 0]]
        graph = pc(table.to_numpy(), indep_test="gcit", show_progress=False, **options).G.graph
        assert np.array_equal(graph != 0, expected)
        for algorithm in ("pc", "order"):
            graph = cigan.discover(table, "gcit", algorithm=algorithm, **options).marks
            assert np.array_equal(graph != 0, expected)

    @pytest.mark.parametrize("name", ["default", "paper"])
    def test_diagnosis_accepts_the_generator(self, name):
        diagnosis = cigan.GCIT(TABLE, device="cuda", **OPTIONS[name]).diagnose("X", ["Z1", "Z2"])
        assert diagnosis.ok
        assert all(np.isfinite(curve).all() for curve in diagnosis.curves.values())
