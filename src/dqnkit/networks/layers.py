"""Layers that the built-in networks share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dqnkit.errors import SettingError
from dqnkit.networks.recurrent import Recurrent
from dqnkit.spaces.memory import MEMORY, ROWS

COSINES = 64  # that stand for a level
NO_LIMIT = torch.finfo(torch.float32).max


@dataclass(frozen=True)
class NetworkOptions:
    """The options of every built-in network."""

    actions: int
    atoms: int = 1
    dueling: bool = False
    noisy: bool = False
    layer_norm: bool = False
    implicit: bool = False  # the atoms are quantiles at levels that the network takes in
    memory: int = 0  # the width of a recurrent state, which follows the first hidden layer

    def linear(self, inputs: int, outputs: int) -> nn.Linear:
        return (NoisyLinear if self.noisy else nn.Linear)(inputs, outputs)

    def hidden_layers(self, inputs: int, widths: Sequence[int]) -> nn.Sequential:
        layers = nn.Sequential()
        for index, width in enumerate(widths):
            layers.append(self.linear(inputs, width))
            if self.layer_norm:
                layers.append(nn.LayerNorm(width))
            layers.append(nn.ReLU())
            inputs = width
            if self.memory and not index:
                layers.append(Recurrent(width, self.actions, self.memory))
                inputs += self.memory
            if self.implicit and index == bool(self.memory):
                layers.append(LevelEmbedding(width, self.atoms))
        return layers


class BuiltIn(nn.Module):
    """A built-in network: the inputs' `features`, a `body` of hidden layers, and a `head`."""

    body: nn.Sequential
    head: "Head"

    def features(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        if not self.head.options.memory:
            outputs: Tensor = self.head(self.body(self.features(inputs)))
            return outputs
        if not isinstance(inputs, dict) or MEMORY not in inputs:
            raise SettingError("a network with memory needs its state too: use agent.q_values")
        outputs = self.unroll(inputs)[0]
        return outputs[inputs[ROWS]] if ROWS in inputs else outputs

    def unroll(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """With memory: each row's outputs, and its new state."""
        hidden = self.features(inputs)
        for layer in self.body:
            if isinstance(layer, Recurrent):
                hidden, states = layer(hidden, inputs[MEMORY])
            else:
                hidden = layer(hidden)
        return self.head(hidden), states


class NoisyLinear(nn.Linear):
    """A linear layer with learned, factorised Gaussian noise (Fortunato et al., 2018).

    A backend lends it `noise`, one number for each input and then each output, while it explores
    or learns. Without that it uses its mean weights.
    """

    def __init__(self, inputs: int, outputs: int, sigma: float = 0.5) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma / math.sqrt(inputs)))
        self.noise: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        mean = super().forward(input)
        if self.noise is None:
            return mean
        before, after = self.noise.split([self.in_features, self.out_features])
        return mean + F.linear(input * before, self.weight_sigma, self.bias_sigma).mul(after)


class LevelEmbedding(nn.Module):
    """IQN's layer: (batch, width) features times an embedding of each level, which is a number
    between 0 and 1 (Dabney et al., 2018). It gives (batch, levels, width).

    A backend lends it random `levels` for each row of an update. Otherwise they are evenly spaced.
    """

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.linear, self.count = nn.Linear(COSINES, width), count
        self.levels: Tensor | None = None

    @property
    def midpoints(self) -> Tensor:
        return (torch.arange(self.count) + 0.5).to(self.linear.weight) / self.count

    def forward(self, features: Tensor) -> Tensor:
        levels = self.midpoints if self.levels is None else self.levels
        cosines = torch.cos(levels[..., None] * (math.pi * torch.arange(COSINES).to(levels)))
        return features[:, None] * F.relu(self.linear(cosines))


class Rescale(nn.Module):
    """A shift and a gain for each input. Beyond ±`limit`, the result grows as a logarithm.

    The shift is made in `dtype`, so that float64 inputs keep their small differences.
    """

    shift: Tensor
    gain: Tensor
    limit: Tensor

    def __init__(self, inputs: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(inputs, dtype=dtype))
        self.register_buffer("gain", torch.ones(inputs))
        self.register_buffer("limit", torch.full((1,), NO_LIMIT))

    def forward(self, vector: Tensor) -> Tensor:
        scaled = (vector.flatten(1) - self.shift).to(self.gain.dtype) * self.gain
        inside = scaled.clamp(-self.limit, self.limit)
        return inside + scaled.sign() * (scaled - inside).abs().log1p()


class Head(nn.Module):
    """Features to (batch, actions) or (batch, actions, atoms), times a fixed `scale`.

    A dueling head has one more row of outputs, the state's value, and centres the others on it
    (Wang et al., 2016).
    """

    scale: Tensor

    def __init__(self, features: int, options: NetworkOptions) -> None:
        super().__init__()
        self.options = options
        atoms = 1 if options.implicit else options.atoms  # there, each level has its own features
        self.linear = options.linear(features, (options.actions + options.dueling) * atoms)
        self.register_buffer("scale", torch.ones(1))

    def forward(self, features: Tensor) -> Tensor:
        # Always float32: actions often differ by less than bfloat16 can tell.
        with torch.autocast(features.device.type, enabled=False):
            outputs: Tensor = self.linear(features.float())
        is_implicit, atoms = self.options.implicit, self.options.atoms
        outputs = outputs.transpose(1, 2) if is_implicit else outputs.unflatten(1, (-1, atoms))
        if self.options.dueling:
            advantages, value = outputs.split([self.options.actions, 1], dim=1)
            outputs = value + advantages - advantages.mean(dim=1, keepdim=True)
        return (outputs * self.scale).squeeze(2)
