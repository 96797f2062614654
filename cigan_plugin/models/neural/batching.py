"""Running many training jobs as a few batched computations."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from cigan_plugin._batching import split_evenly
from cigan_plugin._options import format_option
from cigan_plugin._types import Array
from cigan_plugin.models.neural import runtime
from cigan_plugin.models.neural.networks import Architecture, Networks
from cigan_plugin.models.neural.settings import Schedule

_Step = Callable[..., None]
# On a CPU, as many networks as keep a step's activations in the core's cache.
_BATCH_SIZE = {"cpu": 48, "cuda": 1024}
# Below this, a step is mostly Python, which holds the GIL.
_MIN_JOBS_PER_THREAD = 24
_RETRY_LEARNING_RATE_FACTORS = 1.0, 0.1, 0.01
_DIVERGENCE_THRESHOLD = 1e3
# A larger penalty cancels every Adam step, however strong the signal.
_MAX_PENALTY = 1.4


class TrainingJob(NamedTuple):
    """One network's training data: `context`, (inputs, rows), and `target`, (outputs, rows)."""

    context: Array
    target: Array
    seed: int


class TrainingResult(NamedTuple):
    weights: Array
    curves: dict[str, Array]


class TrainingProcedure(Hashable, Protocol):
    """A training algorithm with its settings. Jobs with equal procedures can share a batch."""

    @property
    def device(self) -> str: ...

    def train(self, batch: "TrainingBatch") -> Networks: ...


class TrainingBatch:
    """Jobs with any numbers of rows, each with its own random stream.

    Only a diagnosis needs the losses, so procedures append to `curves` only if `with_curves`.
    """

    def __init__(
        self, jobs: Sequence[TrainingJob], device: str, with_curves: bool, rate_factor: float = 1.0
    ):
        self.jobs, self.device, self.with_curves = jobs, device, with_curves
        self.curves: dict[str, list[Tensor]] = defaultdict(list)
        self._rate_factor = rate_factor
        self._rngs = [np.random.default_rng(job.seed) for job in jobs]

    def create_networks(self, architecture: Architecture, n_context: int = 0) -> Networks:
        """Initialize networks, `n_context` of whose inputs are a job's context and its padding."""
        n_other = architecture.n_inputs - n_context
        weights = [
            architecture.initialize_weights(rng, n_other + min(len(job.context), n_context))
            for job, rng in zip(self.jobs, self._rngs, strict=True)
        ]
        return Networks(architecture, weights, self.device)

    def draw_uniform(self, *shape: int) -> Tensor:
        """Draw uniform noise of `shape` for each job, stacked on axis 1."""
        draws = [rng.random(shape, np.float32) for rng in self._rngs]
        return to_tensor(np.stack(draws, axis=1), self.device)

    def scale_penalty(self, penalty: float) -> Tensor:
        """Divide `penalty` by each network's row count. The shape is (networks, 1, 1)."""
        n_rows = np.array([job.target.shape[1] for job in self.jobs])
        return to_tensor(np.minimum(penalty / n_rows, _MAX_PENALTY)[:, None, None], self.device)

    def run_steps(self, step: _Step, schedule: Schedule, n_context: int, *extras: Tensor) -> None:
        """Call ``step(rate, context, target, *extra)`` on each minibatch and row of `extras`.

        The learning rate has a cosine decay. All data is transferred before the first step.
        """
        n_steps, size, learning_rate = schedule
        minibatches, indices = self._split_minibatches(n_steps, size, n_context)
        peak = self._rate_factor * learning_rate
        for index, (selected, *extra) in enumerate(zip(indices, *extras, strict=True)):
            rate = peak * (1 + math.cos(math.pi * index / n_steps)) / 2
            minibatch = minibatches.index_select(0, selected)
            step(rate, minibatch[:, :n_context], minibatch[:, n_context:], *extra)

    def _split_minibatches(self, n_steps: int, size: int, n_context: int) -> tuple[Tensor, Tensor]:
        """Shuffle the rows once; return all minibatches and their indices, (steps, networks)."""
        minibatches = []
        for job, rng in zip(self.jobs, self._rngs, strict=True):
            n_rows = job.target.shape[1]
            count = min(-(-n_rows // size), max(n_steps, 1))
            rows = np.resize(rng.permutation(n_rows), count * size)
            table = np.vstack([pad_inputs(job.context[:, rows], n_context), job.target[:, rows]])
            minibatches.append(table.reshape(-1, count, size).swapaxes(0, 1))
        counts = np.array(list(map(len, minibatches)))
        indices = counts.cumsum() - counts + np.arange(n_steps)[:, None] % counts
        selected = to_tensor(indices, self.device, np.int64)
        return to_tensor(np.concatenate(minibatches), self.device), selected


def to_tensor(values: Array, device: str, dtype: type = np.float32) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, dtype)).to(device)


def pad_inputs(inputs: Array, n_inputs: int) -> Array:
    return np.vstack([inputs, np.zeros((n_inputs - len(inputs), inputs.shape[1]), np.float32)])


def train_networks(
    tasks: Sequence[tuple[TrainingProcedure, TrainingJob]], *, with_curves: bool = False
) -> list[TrainingResult]:
    """Train every job. Each thread takes whole batches, which is faster than sharing each step."""
    n_threads = max(min(torch.get_num_threads(), len(tasks) // _MIN_JOBS_PER_THREAD), 1)
    groups: dict[TrainingProcedure, list[int]] = defaultdict(list)
    for index, (procedure, _) in enumerate(tasks):
        groups[procedure].append(index)
    batches: list[list[int]] = []
    for procedure, indices in groups.items():
        device_type = runtime.require_device(procedure.device).type
        n_batches = -(-len(indices) // _BATCH_SIZE[device_type])
        if device_type == "cpu" and len(indices) >= _MIN_JOBS_PER_THREAD * n_threads:
            n_batches += -n_batches % n_threads
        batches += split_evenly(indices, n_batches)

    def run_batch(indices: list[int]) -> list[TrainingResult]:
        procedure = tasks[indices[0]][0]
        with runtime.isolate_torch_settings(procedure.device):
            return _train_batch(procedure, [tasks[index][1] for index in indices], with_curves)

    with ThreadPoolExecutor(n_threads) as pool:
        batch_results = (pool.map if n_threads > 1 else map)(run_batch, batches)
        results = dict(zip(chain(*batches), chain(*batch_results), strict=True))
    return [results[index] for index in range(len(tasks))]


def _train_batch(
    procedure: TrainingProcedure, jobs: Sequence[TrainingJob], with_curves: bool, attempt: int = 0
) -> list[TrainingResult]:
    """Train one batch, and retry each diverged network with a lower learning rate."""
    if attempt == len(factors := _RETRY_LEARNING_RATE_FACTORS):
        raise ValueError(f"Generator training diverged. Lower {format_option('learning_rate')}.")
    # A batch of one selects other matrix kernels, which round differently.
    padded = jobs if len(jobs) > 1 else [*jobs, *jobs]
    batch = TrainingBatch(padded, procedure.device, with_curves, factors[attempt])
    networks = procedure.train(batch)
    curves = {name: torch.stack(curve, 1).cpu().numpy() for name, curve in batch.curves.items()}
    return [
        TrainingResult(weights.copy(), {name: curve[index] for name, curve in curves.items()})
        if np.abs(weights).max() < _DIVERGENCE_THRESHOLD
        else _train_batch(procedure, [jobs[index]], with_curves, attempt + 1)[0]
        for index, weights in enumerate(networks.weights[: len(jobs)].cpu().numpy())
    ]
