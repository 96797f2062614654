"""Batched training: what the networks learn, and bitwise independence of the batch."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest
import torch
from scipy import stats

from cigan_plugin.models.distributions import GaussianMixture
from cigan_plugin.models.neural.adversarial import N_BASE_SAMPLES, PublishedTrainer, ShapeTrainer
from cigan_plugin.models.neural.batching import TrainingBatch, TrainingJob, train_networks
from cigan_plugin.models.neural.networks import RELU, SILU, SINE, TANH, Architecture, Networks
from cigan_plugin.models.neural.runtime import isolate_torch_settings
from cigan_plugin.models.neural.settings import DensitySettings, LocationSettings, Schedule
from cigan_plugin.models.neural.supervised import DensityTrainer, LocationTrainer

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=requires_cuda)]
)


def make_location_trainer(n_context=8, n_target=1, minibatch=64, rate=0.04, device="cpu"):
    schedule = Schedule(10, minibatch, rate)
    return LocationTrainer(n_context, n_target, schedule, device, LocationSettings())


TRAINERS = {
    "location": make_location_trainer(),
    "categories": make_location_trainer(16, 3, 32),
    "density": DensityTrainer(8, Schedule(10, 64, 0.06), "cpu", DensitySettings()),
    "wide density": DensityTrainer(32, Schedule(10, 96, 0.06), "cpu", DensitySettings()),
    "shape": ShapeTrainer(8, Schedule(6, 64, 0.01), 0.1, "cpu"),
    "wide shape": ShapeTrainer(32, Schedule(6, 96, 0.01), 0.1, "cpu"),
    "published": PublishedTrainer(8, Schedule(6, 128, 0.002), 10.0, "cpu"),
    "wide published": PublishedTrainer(32, Schedule(6, 32, 0.002), 10.0, "cpu"),
}


def make_tasks(count, trainer):
    is_adversarial = isinstance(trainer, ShapeTrainer | PublishedTrainer)
    n_target = 1 + N_BASE_SAMPLES if is_adversarial else getattr(trainer, "n_target", 1)
    rng = np.random.default_rng(0)
    tables = [rng.random((3 + n_target, 250 + 7 * i), dtype=np.float32) for i in range(count)]
    return [(trainer, TrainingJob(table[:3], table[3:], i)) for i, table in enumerate(tables)]


def train_weights(tasks):
    return np.array([result.weights for result in train_networks(tasks)])


@pytest.mark.parametrize("name", TRAINERS)
def test_weights_do_not_depend_on_the_batch_the_threads_or_the_curves(name):
    tasks = make_tasks(50, TRAINERS[name])
    expected = train_weights(tasks)
    for subset in [slice(49, 50), slice(0, 2), slice(20, 27), slice(None, 2, -1)]:
        assert np.array_equal(train_weights(tasks[subset]), expected[subset])
    assert np.array_equal(train_networks(tasks[:1], with_curves=True)[0].weights, expected[0])
    thread_count = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        assert np.array_equal(train_weights(tasks), expected)
    finally:
        torch.set_num_threads(thread_count)


@pytest.mark.parametrize("name", TRAINERS)
def test_training_keeps_every_tensor_on_its_device(name):
    """torch's "meta" device substitutes for a GPU: it rejects operands that are on the CPU."""
    trainer = replace(TRAINERS[name], device="meta")
    trainer = replace(trainer, schedule=trainer.schedule._replace(steps=1))
    batch = TrainingBatch([job for _, job in make_tasks(2, trainer)], "meta", with_curves=True)
    assert trainer.train(batch).weights.is_meta


def test_concurrent_callers_use_one_thread_and_have_their_thread_count_restored():
    barrier = Barrier(2, timeout=30)

    def get_thread_counts(_):
        torch.get_num_threads()
        torch.set_num_threads(2)
        barrier.wait()
        with isolate_torch_settings("cpu"):
            barrier.wait()
            isolated_count = torch.get_num_threads()
        barrier.wait()
        return isolated_count, torch.get_num_threads()

    thread_count = torch.get_num_threads()
    with ThreadPoolExecutor(2) as pool:
        counts = list(pool.map(get_thread_counts, range(2)))
    torch.set_num_threads(thread_count)
    assert counts == [(1, 2), (1, 2)]


def copy_networks(networks):
    return Networks(networks.architecture, networks.weights.numpy(), "cpu")


class TestGradientsAgreeWithAutograd:
    """Each trainer's gradient at its network's output is that of the loss that it documents."""

    @pytest.fixture
    def updates(self, monkeypatch):
        """For each update: the forward pass, its gradient, and the networks before and after."""
        recorded, update_weights = [], Networks.update_weights

        def record_update(self, tape, gradient, *rates):
            recorded.append((tape, gradient.clone(), copy_networks(self), self))
            update_weights(self, tape, gradient, *rates)

        monkeypatch.setattr(Networks, "update_weights", record_update)
        return recorded

    def test_layers(self):
        architecture = Architecture(3, (5, 4, 6, 3, 2), (SINE, SILU, RELU, TANH))
        rng = np.random.default_rng(0)
        weights = [architecture.initialize_weights(rng, 3) for _ in range(2)]
        networks = Networks(architecture, weights, "cpu")
        inputs, upstream = (torch.tensor(rng.normal(size=(2, k, 32))).float() for k in (3, 2))
        flat, hidden = networks.weights.clone().requires_grad_(), inputs.clone().requires_grad_()
        leaves = flat, hidden
        sizes = [a * b for a, b in architecture.shapes]
        parts = flat[:, : sum(sizes)].split(sizes, dim=1)
        functions = torch.sin, torch.nn.functional.silu, torch.relu, torch.tanh, torch.clone
        for function, matrix, bias in zip(functions, parts[::2], parts[1::2], strict=True):
            hidden = function(matrix.reshape(2, -1, hidden.shape[1]) @ hidden + bias[..., None])
        expected = torch.autograd.grad(hidden, leaves, upstream)

        tape = networks.forward(inputs)
        numpy_output = architecture.evaluate(networks.weights[0].numpy(), inputs[0].numpy())
        assert numpy_output == pytest.approx(hidden[0].detach().numpy(), abs=1e-5)
        torch.testing.assert_close(networks.compute_input_gradient(tape, upstream), expected[1])
        networks.update_weights(tape, upstream, 0.1, 0.9)
        torch.testing.assert_close(networks._gradient, expected[0])

    def test_mixture_likelihood(self, updates):
        trainer = DensityTrainer(8, Schedule(1, 32, 0.0), "cpu", DensitySettings())
        x = np.linspace(-1.5, 1.5, 32, dtype=np.float32)[None]
        train_networks([(trainer, TrainingJob(x, x, 0))])
        ((tape, gradient, *_),) = updates
        outputs = torch.zeros(3, 5, 32, requires_grad=True)
        logits, means, scales = (
            outputs[:, 1:] + outputs[:, :1] + torch.tensor(trainer._initial_parameters)
        ).mT
        mixture = torch.distributions.MixtureSameFamily(
            torch.distributions.Categorical(logits=logits),
            torch.distributions.Normal(means, scales.exp()),
        )
        (expected,) = torch.autograd.grad(-mixture.log_prob(tape.inputs[0][0, 0]).sum(), outputs)
        torch.testing.assert_close(gradient[0], expected.flatten(0, 1))

    @pytest.mark.parametrize("trainer_type", [ShapeTrainer, PublishedTrainer])
    def test_generator_loss(self, trainer_type, updates):
        trainer = trainer_type(8, Schedule(1, 32, 0.05), 3.0, "cpu")
        z, x, base = np.random.default_rng(0).normal(size=(3, 1, 32)).astype(np.float32)
        train_networks([(trainer, TrainingJob(z, np.vstack([x, *[base] * N_BASE_SAMPLES]), 0))])
        (discriminator_tape, *_, discriminator), information_update, (_, gradient, *_) = updates
        information_tape, _, information, _ = information_update
        context = discriminator_tape.inputs[0][:, :8, :32].clone()
        real, fake = information_tape.inputs[0][..., :32].clone().chunk(2, dim=1)
        fake = fake.clone().requires_grad_()
        joint, shuffled = (
            copy_networks(information).forward(torch.cat([real, samples], dim=1)).output
            for samples in (fake, fake.roll(1, 2))
        )
        bound = joint.mean(2) - shuffled.exp().mean(2).log()
        inputs, features = trainer._encode_values(context, fake)
        logits = (copy_networks(discriminator).forward(inputs).output * features).sum(1, True)
        loss = trainer._compute_loss(logits)[0].mean(2)
        (expected,) = torch.autograd.grad(32 * (loss + 3 * bound).sum(), fake)
        basis = trainer._encode_base(context, fake.detach(), fake.detach())[1]
        torch.testing.assert_close(gradient, expected * basis, atol=1e-4, rtol=1e-3)


def test_mixture_agrees_with_scipy():
    probabilities, means, scales = np.array([[0.3, 0.7], [-1, 2], [0.5, 1.5]])[..., None]
    mixture = GaussianMixture(np.log(probabilities), means, scales)
    x = np.linspace(-3, 6, 901)
    log_density = np.log((probabilities * stats.norm.pdf(x, means, scales)).sum(axis=0))
    score_function = mixture.compute_score_function(x[:, None, None]).ravel()
    assert score_function[1:-1] == pytest.approx(-np.gradient(log_density, x)[1:-1], abs=0.01)
    draws = mixture.sample(4000, np.random.default_rng(0)).ravel()
    fit = stats.kstest(
        draws, lambda x: (probabilities * stats.norm.cdf(x, means, scales)).sum(axis=0)
    )
    assert fit.pvalue > 0.01
    assert [*mixture.mean, *mixture.scale] == pytest.approx([draws.mean(), draws.std()], abs=0.08)


def simulate_skewed_noise():
    z, e = np.random.default_rng(0).normal(size=(2, 1, 2000)).astype(np.float32)
    return z, np.sign(z) * (stats.expon.ppf(stats.norm.cdf(e)) - 1).astype(np.float32)


def assert_skewness_depends_on_z(z, generated, min_skewness):
    assert stats.skew(generated[:, z > 0.5], axis=None) > min_skewness
    assert stats.skew(generated[:, z < -0.5], axis=None) < -min_skewness


@on_each_device
def test_density_network_learns_skewness_that_depends_on_z(device):
    z, x = simulate_skewed_noise()
    trainer = DensityTrainer(8, Schedule(175, 64, 0.06), device, DensitySettings())
    mixture = trainer.predict(train_weights([(trainer, TrainingJob(z, x, 0))])[0], z, 1.0)
    assert_skewness_depends_on_z(z, mixture.sample(20, np.random.default_rng(1)), 1)


def train_and_sample(trainer, z, x):
    """Train a generator on a standard normal base, and return its samples and loss curves."""
    rng = np.random.default_rng(1)
    base_samples = rng.standard_normal((N_BASE_SAMPLES, *x.shape), dtype=np.float32)
    (result,) = train_networks(
        [(trainer, TrainingJob(z, np.vstack([x, *base_samples]), 0))], with_curves=True
    )
    return trainer.sample(result.weights, z, base_samples, rng), result.curves


@on_each_device
def test_shape_trainer_learns_skewness_from_a_normal_base(device):
    z, x = simulate_skewed_noise()
    generated, curves = train_and_sample(ShapeTrainer(8, Schedule(80, 64, 0.01), 0.1, device), z, x)
    assert_skewness_depends_on_z(z, generated, 0.7)
    assert {name: len(curve) for name, curve in curves.items()} == dict.fromkeys(
        ["discriminator", "generator", "information"], 80
    )


@on_each_device
@pytest.mark.parametrize("scale", [0.5, 1])
def test_published_trainer_learns_the_target_scale(scale, device):
    z, e = np.random.default_rng(0).normal(size=(2, 1, 1000)).astype(np.float32)
    generated, _ = train_and_sample(
        PublishedTrainer(8, Schedule(1000, 128, 0.0005), 10.0, device), z, scale * e
    )
    assert generated.std() == pytest.approx(scale, abs=0.15)


@on_each_device
def test_diverged_network_is_retrained_with_a_lower_learning_rate(device):
    assert (
        np.abs(
            train_weights(make_tasks(2, make_location_trainer(rate=2000.0, device=device)))
        ).max()
        < 1000
    )


@on_each_device
def test_divergence_on_every_attempt_raises(device):
    with pytest.raises(ValueError, match="diverged"):
        train_weights(make_tasks(1, make_location_trainer(rate=1e9, device=device)))
