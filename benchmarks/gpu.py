"""GCIT on a CUDA device and on the CPU: training time, search time and error rates.

OMP_NUM_THREADS=2 taskset -c 0,1 python -m benchmarks.gpu [--quick] [training] [search] [rates]
"""

import argparse
import time
from contextlib import contextmanager
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from causallearn.search.ConstraintBased.PC import pc

import cigan_plugin as cigan
from cigan_plugin.citests.scheduler import run_queries_without_fallback
from cigan_plugin.models.neural import conditional
from cigan_plugin.models.neural.adversarial import N_BASE_SAMPLES, PublishedTrainer, ShapeTrainer
from cigan_plugin.models.neural.batching import TrainingJob, train_networks
from cigan_plugin.models.neural.settings import DensitySettings, LocationSettings, Schedule
from cigan_plugin.models.neural.supervised import DensityTrainer, LocationTrainer

SEED = 2027
N_ROWS = 500
ALPHA = 0.05
VARIANTS = {"published": {"variant": "paper"}, "calibrated": {"adversarial_steps": 80}}
FAMILIES = "linear", "changing_spread", "changing_shape", "skewed_noise"


def measure_seconds(function):
    """Time `function` with an empty cache. Results reach the host, which synchronizes CUDA."""
    cigan.clear_cache()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def make_training_tasks(variant, count, device):
    """Create the three stages of `count` generators, with GCIT's schedules for `N_ROWS`."""
    location = LocationTrainer(8, 1, Schedule(200, 64, 0.04), device, LocationSettings())
    density = DensityTrainer(8, Schedule(100, 64, 0.06), device, DensitySettings())
    adversarial = {
        "published": PublishedTrainer(8, Schedule(1000, 128, 0.0005), 10.0, device),
        "calibrated": ShapeTrainer(8, Schedule(80, 64, 0.01), 0.1, device),
    }[variant]
    rng = np.random.default_rng(SEED)
    tables = rng.standard_normal((count, 4 + N_BASE_SAMPLES, N_ROWS), dtype=np.float32)
    return [
        [(trainer, TrainingJob(table[:3], table[3:stop], i)) for i, table in enumerate(tables)]
        for trainer, stop in [(location, 4), (density, 4), (adversarial, None)]
    ]


def benchmark_training(devices, quick):
    """Median seconds of three runs to train a batch of generators through all stages."""
    for variant, count in product(VARIANTS, [2] if quick else [16, 256, 1024]):
        row = {"variant": variant, "generators": count}
        for device in devices:
            stages = make_training_tasks(variant, count, device)
            runs = [
                sum(measure_seconds(partial(train_networks, tasks)) for tasks in stages)
                for _ in range(1 if quick else 3)
            ]
            row[device] = np.median(runs)
        yield row | {"speedup": row[devices[0]] / row[devices[-1]]}


@contextmanager
def record_training_seconds():
    """Collect the duration of each call of `train_networks` by GCIT."""
    durations = []

    def train_and_record(*args, **kwargs):
        start = time.perf_counter()
        results = train_networks(*args, **kwargs)
        durations.append(time.perf_counter() - start)
        return results

    with patch.object(conditional, "train_networks", train_and_record):
        yield durations


def benchmark_search(devices, quick):
    """Seconds of one PC search, in total and in network training."""
    table = cigan.simulate.nonlinear_graph(3 if quick else 7, N_ROWS, seed=SEED)[0]
    searches = {
        "discover": partial(cigan.discover, table, "gcit", algorithm="pc", progress=False),
        "causal-learn": partial(pc, table.to_numpy(), indep_test="gcit", show_progress=False),
    }
    for variant, search in product(VARIANTS, searches):
        row = {"variant": variant, "search": search}
        for device in devices:
            run_search = partial(searches[search], device=device, **VARIANTS[variant])
            with record_training_seconds() as durations:
                row[device] = measure_seconds(run_search)
            row[f"{device} training"] = sum(durations)
        yield row


def benchmark_rates(devices, quick):
    """Rejection rates at ALPHA, on the same tables for each device."""
    cases = list(product(FAMILIES, range(SEED, SEED + (1 if quick else 50))))
    for variant, dependent in product(VARIANTS, [False, True]):
        tables = [
            cigan.simulate.triple(family, N_ROWS, dependent=dependent, seed=seed)
            for family, seed in cases
        ]
        row = {"variant": variant, "dependent": dependent, "tables": len(tables)}
        rejected = {}
        for device in devices:
            options = VARIANTS[variant] | {"device": device, "n_draws": 199}
            requests = [
                (cigan.GCIT(table, **options), [(0, 1, tuple(range(2, table.shape[1])))])
                for table in tables
            ]
            results = run_queries_without_fallback(requests)
            rejected[device] = np.array([result.pvalue <= ALPHA for (result,) in results])
            row[device] = rejected[device].mean()
        yield row | {"different decisions": (rejected[devices[0]] != rejected[devices[-1]]).sum()}


BENCHMARKS = {"training": benchmark_training, "search": benchmark_search, "rates": benchmark_rates}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="use the smallest sizes")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"names must be in {list(BENCHMARKS)}; got {sorted(unknown)}")
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    gpu_name = torch.cuda.get_device_name() if "cuda" in devices else "no CUDA device"
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {gpu_name}")
    # Keep compilation and the initialization of CUDA out of the timings.
    table = cigan.simulate.triple("chain")
    for device, options in product(devices, VARIANTS.values()):
        cigan.GCIT(table, **options | {"device": device, "adversarial_steps": 2})(0, 1, [2])
    for name in arguments.names or BENCHMARKS:
        results = pd.DataFrame(BENCHMARKS[name](devices, arguments.quick))
        print(f"\n{BENCHMARKS[name].__doc__}\n{results.round(3).to_string(index=False)}")


if __name__ == "__main__":
    main()
