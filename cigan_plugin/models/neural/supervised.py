"""The supervised stages of a generator: its location, and the density of its noise."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cigan_plugin._types import Array
from cigan_plugin.models.distributions import GaussianMixture
from cigan_plugin.models.neural.batching import TrainingBatch, to_tensor
from cigan_plugin.models.neural.networks import SILU, SINE, Architecture, Networks
from cigan_plugin.models.neural.settings import DensitySettings, LocationSettings, Schedule

# In units of the residual. Without a lower bound, a component could collapse on tied values.
_LOG_SCALE_RANGE = -2.5, 4.0
# In a component's gradient, an outlier is clipped to this many standard deviations.
_MAX_DEVIATION = 4.0


@dataclass(frozen=True)
class LocationTrainer:
    """Learns the conditional mean. Sine units fit oscillations and products in far fewer steps."""

    n_context: int
    n_target: int
    schedule: Schedule
    device: str
    settings: LocationSettings

    @property
    def architecture(self) -> Architecture:
        width, input_gain, output_gain, *_ = self.settings
        widths = width, width, self.n_target
        return Architecture(self.n_context, widths, (SINE, SILU), output_gain, input_gain)

    def train(self, batch: TrainingBatch) -> Networks:
        networks = batch.create_networks(self.architecture, self.n_context)
        penalty = batch.scale_penalty(self.settings.input_penalty)

        def step(rate: float, context: Tensor, target: Tensor) -> None:
            tape = networks.forward(context)
            errors = tape.output - target
            if batch.with_curves:
                batch.curves["location"].append(errors.square().sum(1).mean(1))
            networks.update_weights(tape, errors, rate, self.settings.momentum)
            _apply_group_lasso(networks.matrices[0], 1, penalty * rate)

        batch.run_steps(step, self.schedule, self.n_context)
        return networks

    def predict(self, weights: Array, context: Array) -> Array:
        """Predict the mean, (outputs, rows), from `context`, (inputs, rows)."""
        return self.architecture.evaluate(weights, context)


@dataclass(frozen=True)
class DensityTrainer:
    """Learns a Gaussian mixture for a residual of about unit scale (Bishop's mixture density).

    A logit, a mean and a log scale are each the sum of an output common to all components and one
    per component. So a varying scale needs one output, and the penalty can remove a varying shape.
    """

    n_context: int
    schedule: Schedule
    device: str
    settings: DensitySettings

    @property
    def architecture(self) -> Architecture:
        widths = self.settings.width, 3 * (1 + self.settings.n_components)
        return Architecture(self.n_context, widths, (SINE,), output_gain=0.0)

    @property
    def _initial_parameters(self) -> Array:
        """(3, components, 1): nearly a standard normal, with distinct means to break symmetry."""
        means = np.linspace(-0.7, 0.7, self.settings.n_components)
        return np.array([0 * means, means, 0 * means - 0.4], dtype=np.float32)[..., None]

    def train(self, batch: TrainingBatch) -> Networks:
        networks = batch.create_networks(self.architecture, self.n_context)
        output_penalty = batch.scale_penalty(self.settings.output_penalty)
        # The largest spurious correlation grows with the number of inputs.
        input_penalty = batch.scale_penalty(self.settings.input_penalty * math.sqrt(self.n_context))
        initial = to_tensor(self._initial_parameters, self.device)

        def step(rate: float, context: Tensor, target: Tensor) -> None:
            tape = networks.forward(context)
            outputs = tape.output.view(len(target), 3, -1, target.shape[2])
            parameters = (outputs[:, :, 1:] + outputs[:, :, :1]).add_(initial)
            logits, means, log_scales = parameters.unbind(1)
            precisions = log_scales.clamp_(*_LOG_SCALE_RANGE).neg().exp_()
            deviations = (target - means).mul_(precisions)
            joint = (logits - log_scales).addcmul_(deviations, deviations, value=-0.5)
            if batch.with_curves:
                batch.curves["scale"].append((logits.logsumexp(1) - joint.logsumexp(1)).mean(1))
            posterior = joint.softmax(1)
            weighted = posterior * deviations.clamp_(-_MAX_DEVIATION, _MAX_DEVIATION)
            # The negative log likelihood's gradient overwrites the outputs.
            logit_gradient, mean_gradient, scale_gradient = outputs[:, :, 1:].unbind(1)
            torch.sub(logits.softmax(1), posterior, out=logit_gradient)
            torch.mul(weighted, precisions.neg_(), out=mean_gradient)
            torch.addcmul(posterior, weighted, deviations, value=-1, out=scale_gradient)
            outputs[:, 1:, 0] = outputs[:, 1:, 1:].sum(2)
            outputs[:, 0, 0].zero_()
            networks.update_weights(tape, tape.output, rate, self.settings.momentum)
            _apply_group_lasso(networks.matrices[0], 1, input_penalty * rate)
            _apply_group_lasso(networks.matrices[-1], 2, output_penalty * rate)

        batch.run_steps(step, self.schedule, self.n_context)
        return networks

    def predict(self, weights: Array, context: Array, scale: float) -> GaussianMixture:
        """Predict each row's mixture for a residual that was divided by `scale` for training."""
        outputs = self.architecture.evaluate(weights, context).reshape(3, -1, context.shape[1])
        logits, means, log_scales = outputs[:, 1:] + outputs[:, :1] + self._initial_parameters
        scales = np.exp(log_scales.clip(*_LOG_SCALE_RANGE))
        return GaussianMixture(logits, scale * means, scale * scales)


def _apply_group_lasso(matrix: Tensor, axis: int, threshold: Tensor) -> None:
    """Soft-threshold the norms of the vectors along `axis`, in place."""
    norms = (matrix * matrix).sum(axis, keepdim=True).sqrt_().add_(1e-12)
    matrix.addcmul_(matrix, (threshold / norms).clamp_(max=1), value=-1)
