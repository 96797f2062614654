"""Adversarial training of a generator against a discriminator and an information network."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array
from cigan_plugin.models.neural.batching import TrainingBatch, pad_inputs, to_tensor
from cigan_plugin.models.neural.networks import RELU, SINE, TANH, Architecture, Networks, Tape
from cigan_plugin.models.neural.runtime import isolate_torch_settings
from cigan_plugin.models.neural.settings import Schedule

N_BASE_SAMPLES = 16
"""A job's target is the real values, then this many samples from the supervised stages."""

# With momentum, the networks overshoot and oscillate around the equilibrium.
_MOMENTUM = 0.0
_SAMPLE_BATCH_SIZE = 16384
# The paper's information network has two hidden units for each input.
_INFORMATION_ARCHITECTURE = Architecture(2, (4, 4, 1), (RELU, TANH))
# They resolve from a fraction of the whole distribution's width down to that of a narrow mode.
_FREQUENCIES = 0.4, 0.6, 1.1, 1.3, 1.9, 2.1, 2.8, 3.0
# The paper's hidden widths, d / 10 and d / 16, round to 0 for a small d.
_WIDTHS = 8, 8, 1


@dataclass(frozen=True)
class AdversarialTrainer(ABC):
    """A conditional GAN for a standardized residual, with a penalty on memorization.

    The generator adds an offset, initially 0, to a `base` sample from the supervised stages.
    The information network T maximizes the bound E T(x, x~) - log E exp T(x, shuffled x~) on the
    mutual information of a row's sample x~ and its real value x. The generator minimizes it.
    """

    critic_rate_factor: ClassVar[float]
    """The other two networks' relative learning rate. They must converge first to be of use."""
    discriminator_decay: ClassVar[float] = 0.0
    n_noise: ClassVar[int]
    n_context: int
    schedule: Schedule
    information_weight: float
    device: str

    @abstractmethod
    def _get_architectures(self) -> tuple[Architecture, Architecture]:
        """Return the generator's architecture and the discriminator's."""

    @abstractmethod
    def _encode_base(self, context: Tensor, base: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the generator's inputs, and the features that its outputs weight."""

    @abstractmethod
    def _encode_values(self, context: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the discriminator's inputs, and the features that its outputs weight."""

    @abstractmethod
    def _differentiate_logit(self, networks: Networks, tape: Tape, x: Tensor) -> Tensor:
        """Compute the derivative of the discriminator's logit with respect to the values `x`."""

    @abstractmethod
    def _compute_loss(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the discriminator's loss on real values, and its derivative at `logits`."""

    def train(self, batch: TrainingBatch) -> Networks:
        generator, discriminator = (
            batch.create_networks(layers, self.n_context) for layers in self._get_architectures()
        )
        information = batch.create_networks(_INFORMATION_ARCHITECTURE)
        n_steps, size, _ = self.schedule
        noises = batch.draw_uniform(n_steps, self.n_noise, size)
        base_indices = np.random.default_rng(0).integers(1, 1 + N_BASE_SAMPLES, (n_steps, 1))
        signs = to_tensor(np.repeat([1, -1], size), self.device)

        def step(
            rate: float, context: Tensor, target: Tensor, noise: Tensor, index: Tensor
        ) -> None:
            real, base = target[:, :1], target.index_select(1, index)
            inputs, basis = self._encode_base(context, base, noise)
            offset, generator_tape = _combine_features(generator, inputs, basis)
            fake = base + offset
            both = torch.cat([context, context], dim=2), torch.cat([real, fake], dim=2)
            inputs, features = self._encode_values(*both)
            logits, tape = _combine_features(discriminator, inputs, features)
            discriminator_loss, slopes = self._compute_loss(signs * logits)
            critic_rate = self.critic_rate_factor * rate
            discriminator.update_weights(tape, signs * slopes * features, critic_rate, _MOMENTUM)
            discriminator.weights.mul_(math.exp(-critic_rate * self.discriminator_decay))

            logits, tape = _combine_features(discriminator, *self._encode_values(context, fake))
            generator_loss, slopes = self._compute_loss(logits)
            gradient = slopes * self._differentiate_logit(discriminator, tape, fake)
            if self.information_weight:
                # Rows are in random order, so a shift by one row shuffles the samples.
                samples = torch.cat([fake, fake.roll(1, 2)], dim=2)
                tape = information.forward(torch.cat([torch.cat([real, real], 2), samples], 1))
                ascent = _differentiate_bound(tape.output)
                joint, shuffled = information.compute_input_gradient(tape, ascent).chunk(2, dim=2)
                information.update_weights(tape, -ascent, critic_rate, _MOMENTUM)
                gradient += self.information_weight * (joint[:, 1:] + shuffled[:, 1:].roll(-1, 2))
                if batch.with_curves:
                    batch.curves["information"].append(_compute_bound(tape.output))
            if batch.with_curves:
                batch.curves["discriminator"].append(discriminator_loss.mean((1, 2)))
                batch.curves["generator"].append(generator_loss.mean((1, 2)))
            generator.update_weights(generator_tape, gradient * basis, rate, _MOMENTUM)

        extras = noises, to_tensor(base_indices, self.device, np.int64)
        batch.run_steps(step, self.schedule, self.n_context, *extras)
        return generator

    def sample(
        self, weights: Array, context: Array, base_samples: Array, rng: np.random.Generator
    ) -> Array:
        """Apply the generator with `weights` to `base_samples`, (samples, 1, rows)."""
        count, _, n_rows = base_samples.shape
        noises = rng.random((count, self.n_noise, n_rows), dtype=np.float32)
        arrays = pad_inputs(context, self.n_context), base_samples, noises
        samples = np.empty_like(base_samples)
        with isolate_torch_settings(self.device):
            generator = Networks(self._get_architectures()[0], [weights] * count, self.device)
            for rows in split_range(n_rows, max(_SAMPLE_BATCH_SIZE // count, 32)):
                z, base, noise = (to_tensor(array[..., rows], self.device) for array in arrays)
                encoded = self._encode_base(z.expand(count, -1, -1), base, noise)
                samples[..., rows] = (base + _combine_features(generator, *encoded)[0]).cpu()
        return samples


class ShapeTrainer(AdversarialTrainer):
    """Both networks map Z to coefficients of fixed features.

    The generator's features are transforms of the base sample, and the discriminator's are Fourier
    features of the value. In so few steps, this learns skewness and modes, whereas perceptrons
    with the noise or the value as an input learn almost nothing.
    """

    n_noise = 0
    critic_rate_factor = 12.0

    def _get_architectures(self) -> tuple[Architecture, Architecture]:
        generator = Architecture(self.n_context, (16, 6), (SINE,), output_gain=0.0)
        return generator, generator._replace(widths=(16, len(_FREQUENCIES)), output_gain=0.1)

    def _encode_base(self, context: Tensor, base: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        # Scale, shift, two skews, modes and tails: nearly uncorrelated for a normal base sample.
        magnitude, shift = base.abs(), torch.full_like(base, 0.5)
        skews = magnitude - 0.8, (base * base - 1) / 3
        modes, tails = torch.tanh(4 * base) - 0.75 * base, (magnitude - 1.6) * base / 2
        return context, torch.cat([base, shift, *skews, modes, tails], dim=1)

    def _encode_values(self, context: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return context, torch.addcmul(*_get_fourier_parameters(self.device), values).sin_()

    def _differentiate_logit(self, networks: Networks, tape: Tape, x: Tensor) -> Tensor:
        phases, frequencies = _get_fourier_parameters(self.device)
        slopes = torch.addcmul(phases, frequencies, x).cos_().mul_(frequencies)
        return (tape.output * slopes).sum(1, keepdim=True)

    def _compute_loss(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return softplus(-logits), logits.sigmoid() - 1


class PublishedTrainer(AdversarialTrainer):
    """Bellot and van der Schaar's perceptrons and losses."""

    n_noise = 3
    critic_rate_factor = 40.0
    # The paper's loss saturates, so without decay a confident error would never be corrected.
    discriminator_decay = 0.7

    def _get_architectures(self) -> tuple[Architecture, Architecture]:
        n_inputs = self.n_context + 1
        generator = Architecture(n_inputs + self.n_noise, _WIDTHS, (TANH, RELU), output_gain=0.0)
        return generator, Architecture(n_inputs, _WIDTHS, (RELU, TANH))

    def _encode_base(self, context: Tensor, base: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([context, base, noise], dim=1), torch.ones_like(base)

    def _encode_values(self, context: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([context, values], dim=1), torch.ones_like(values)

    def _differentiate_logit(self, networks: Networks, tape: Tape, x: Tensor) -> Tensor:
        return networks.compute_input_gradient(tape, torch.ones_like(x))[:, -1:]

    def _compute_loss(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        # The paper's D is sigmoid(-logit): near 1 for a generated value.
        loss = (-logits).sigmoid()
        return loss, loss * (loss - 1)


def _combine_features(networks: Networks, inputs: Tensor, features: Tensor) -> tuple[Tensor, Tape]:
    """Sum `features`, weighted by the outputs of `networks` at `inputs`."""
    tape = networks.forward(inputs)
    return (tape.output * features).sum(1, keepdim=True), tape


@cache
@torch.inference_mode(False)
def _get_fourier_parameters(device: str) -> tuple[Tensor, Tensor]:
    """Return the phases and frequencies of alternating sines and cosines."""
    phases = np.pi / 2 * (np.arange(len(_FREQUENCIES)) % 2)
    return to_tensor(phases[:, None], device), to_tensor(np.array(_FREQUENCIES)[:, None], device)


def _compute_bound(outputs: Tensor) -> Tensor:
    """Compute the Donsker-Varadhan bound from T on the joint pairs, then the shuffled pairs."""
    joint, shuffled = outputs[:, 0].chunk(2, dim=1)
    return joint.mean(1) - shuffled.logsumexp(1) + math.log(shuffled.shape[1])


def _differentiate_bound(outputs: Tensor) -> Tensor:
    """Compute the bound's gradient, multiplied by the row count as the other losses' are."""
    joint, shuffled = outputs.chunk(2, dim=2)
    return torch.cat([torch.ones_like(joint), shuffled.softmax(2) * -shuffled.shape[2]], dim=2)
