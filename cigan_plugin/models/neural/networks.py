"""A batch of small multilayer perceptrons of one architecture."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu
from torch.optim.adam import adam

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array

_Weights = TypeVar("_Weights", Array, Tensor)

# Elementwise kernels round differently in their scalar tail, so no network may end in one.
ALIGNMENT = 32
# First-layer biases distribute the units' phases and kinks over the range of standardized inputs.
_FIRST_BIAS_SCALE = 0.8
_HIDDEN_BIAS_SCALE = 0.1
# The usual beta2 of 0.999 would retain the first gradients throughout runs this short.
_run_adam = partial(
    adam, fused=True, amsgrad=False, beta2=0.99, weight_decay=0.0, eps=1e-8, maximize=False
)


class Activation(NamedTuple):
    """An activation function. `backward` takes the output gradient, the input and the output."""

    forward: Callable[[Tensor], Tensor]
    forward_numpy: Callable[[Array], Array]
    backward: Callable[[Tensor, Tensor, Tensor], Tensor]


_aten = torch.ops.aten
SINE = Activation(torch.sin, np.sin, lambda gradient, x, _: gradient.mul_(x.cos()))
SILU = Activation(
    silu,
    lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
    lambda gradient, x, _: _aten.silu_backward(gradient, x),
)
RELU = Activation(
    torch.relu, lambda x: x.clip(0), lambda gradient, x, _: _aten.threshold_backward(gradient, x, 0)
)
# On a CPU, torch's sigmoid is several times as fast as its tanh.
TANH = Activation(
    lambda x: (x + x).sigmoid().mul(2).sub_(1),
    np.tanh,
    lambda gradient, _, y: _aten.tanh_backward(gradient, y),
)


class Architecture(NamedTuple):
    """Layer sizes and activations. The gains scale the first and last layers' initial weights."""

    n_inputs: int
    widths: tuple[int, ...]
    activations: tuple[Activation, ...]
    output_gain: float = 1.0
    input_gain: float = 1.0

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The shapes of each layer's matrix and bias."""
        layers = pairwise((self.n_inputs, *self.widths))
        return [shape for n_in, n_out in layers for shape in [(n_out, n_in), (n_out, 1)]]

    def initialize_weights(self, rng: np.random.Generator, n_used: int) -> Array:
        """Draw a network's flat weights, given that `n_used` of its inputs are not padding."""
        scales = [self.input_gain * scale for scale in (n_used**-0.5, _FIRST_BIAS_SCALE)]
        for n_in in self.widths[:-1]:
            scales += [n_in**-0.5, _HIDDEN_BIAS_SCALE]
        scales[-2:] = scales[-2] * self.output_gain, 0
        sizes = list(map(math.prod, self.shapes))
        scale = np.repeat([*scales, 0], [*sizes, -sum(sizes) % ALIGNMENT])
        return np.asarray(rng.standard_normal(len(scale), np.float32) * scale, np.float32)

    def split_layers(self, weights: _Weights) -> tuple[list[_Weights], list[_Weights]]:
        """Return views of the matrices, (..., outputs, inputs), and biases in flat `weights`."""
        bounds = pairwise(accumulate(map(math.prod, self.shapes), initial=0))
        views = [
            weights[..., start:stop].reshape(*weights.shape[:-1], *shape)
            for (start, stop), shape in zip(bounds, self.shapes, strict=True)
        ]
        return views[::2], views[1::2]

    def evaluate(self, weights: Array, inputs: Array) -> Array:
        """Compute one network's outputs, (outputs, rows), from `inputs` with or without padding.

        Uses NumPy, so that the outputs depend on neither a batch nor a device.
        """
        matrices, biases = self.split_layers(weights)
        outputs = []
        for rows in split_range(inputs.shape[1]):
            output = matrices[0][:, : len(inputs)] @ inputs[:, rows] + biases[0]
            for layer, activation in enumerate(self.activations, 1):
                output = matrices[layer] @ activation.forward_numpy(output) + biases[layer]
            outputs.append(output)
        return np.hstack(outputs)


class Tape(NamedTuple):
    """Each layer's inputs and preactivations, saved for the backward pass."""

    inputs: list[Tensor]
    preactivations: list[Tensor]

    @property
    def output(self) -> Tensor:
        return self.preactivations[-1]


class Networks:
    """Networks and their Adam state, with one row of `weights` for each network.

    Backpropagation is explicit, because autograd's overhead exceeds the cost of layers this small.
    """

    def __init__(self, architecture: Architecture, weights: Sequence[Array], device: str):
        self.architecture = architecture
        self.weights = torch.from_numpy(np.array(weights)).to(device)
        self.matrices, self._biases = architecture.split_layers(self.weights)
        self._gradient, mean, mean_square = self.weights.new_zeros(3, *self.weights.shape)
        self._matrix_gradients, self._bias_gradients = architecture.split_layers(self._gradient)
        self._adam_state = [mean], [mean_square], list[Tensor](), [self.weights.new_zeros(())]

    def forward(self, inputs: Tensor) -> Tape:
        tape = Tape([inputs], [torch.bmm(self.matrices[0], inputs).add_(self._biases[0])])
        for layer, activation in enumerate(self.architecture.activations, 1):
            tape.inputs.append(activation.forward(tape.output))
            product = torch.bmm(self.matrices[layer], tape.inputs[-1])
            tape.preactivations.append(product.add_(self._biases[layer]))
        return tape

    def _backpropagate(self, tape: Tape, gradient: Tensor) -> list[Tensor]:
        """Compute the gradient at each layer's preactivations from `gradient` at the output."""
        gradients = [gradient]
        for layer, activation in reversed(list(enumerate(self.architecture.activations))):
            gradient = torch.bmm(self.matrices[layer + 1].mT, gradients[-1])
            x, y = tape.preactivations[layer], tape.inputs[layer + 1]
            gradients.append(activation.backward(gradient, x, y))
        return gradients[::-1]

    def compute_input_gradient(self, tape: Tape, gradient: Tensor) -> Tensor:
        return torch.bmm(self.matrices[0].mT, self._backpropagate(tape, gradient)[0])

    def update_weights(self, tape: Tape, gradient: Tensor, rate: float, momentum: float) -> None:
        """Take one Adam step, given the `gradient` of each network's own loss at its output."""
        for layer, delta in enumerate(self._backpropagate(tape, gradient)):
            self._matrix_gradients[layer].copy_(torch.bmm(delta, tape.inputs[layer].mT))
            self._bias_gradients[layer].copy_(delta.sum(2, keepdim=True))
        _run_adam([self.weights], [self._gradient], *self._adam_state, beta1=momentum, lr=rate)
