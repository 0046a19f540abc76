"""A built-in network's forward and backward passes, as calls of routines."""

import math
from collections.abc import Sequence

import numpy as np
from torch import nn

from dqnkit.backends import layers
from dqnkit.backends.convolutions import Torso
from dqnkit.backends.flat import Layout, Weights
from dqnkit.backends.gru import GRU
from dqnkit.backends.layers import Activation, Layer
from dqnkit.backends.program import Job, Stage, shares
from dqnkit.backends.threads import thread_count
from dqnkit.kernels import Array
from dqnkit.networks.cnn import CNN
from dqnkit.networks.layers import COSINES, LevelEmbedding
from dqnkit.networks.mlp import MLP
from dqnkit.networks.recurrent import Recurrent
from dqnkit.spaces.encoding import VECTOR
from dqnkit.spaces.memory import MEMORY


class Architecture:
    """What all passes through a network have in common."""

    def __init__(self, network: MLP | CNN, shapes: dict[str, tuple[int, ...]]) -> None:
        self.body = list(network.body.named_children())
        self.options, self.layout = network.head.options, Layout(network)
        self.torsos: dict[str, Torso] = {}
        if isinstance(network, CNN):
            for index, (key, module) in enumerate(zip(network.names, network.torsos, strict=True)):
                self.torsos[key] = Torso(f"torsos.{index}", module, shapes[key])
        # How many of the first linear layer's inputs come from each of the network's inputs.
        self.widths = {key: torso.features for key, torso in self.torsos.items()}
        if VECTOR in shapes:
            self.widths[VECTOR] = math.prod(shapes[VECTOR])
        # For one row, after the convolutions: the multiplications, and the floats on the way.
        self.cost, self.floats, levels = 0, sum(self.widths.values()), 1
        for module in network.modules():
            if isinstance(module, LevelEmbedding):
                levels = self.options.atoms
            elif isinstance(module, nn.Linear):
                self.cost += levels * module.weight.numel()
                self.floats += levels * module.out_features
            elif isinstance(module, Recurrent):
                self.cost += sum(parameter.numel() for parameter in module.parameters())
                self.floats += 11 * self.options.memory


class Pass:
    """One batch of `inputs` through one network's `weights`, and the arrays on the way."""

    def __init__(
        self, architecture: Architecture, weights: Weights, inputs: dict[str, Array],
        goes_back: bool = False,
    ) -> None:  # fmt: skip
        self.architecture, self.weights, self.inputs = architecture, weights, inputs
        self.rows = rows = len(next(iter(inputs.values())))
        torsos = architecture.torsos if goes_back else {}
        self.maps = {key: torso.new_maps(rows) for key, torso in torsos.items()}
        self.features = {
            key: Activation(rows, 1, width, needs_delta=False)
            for key, width in architecture.widths.items()
        }
        self.layers: list[Layer] = []
        if VECTOR in inputs:
            self.layers.append(layers.Rescale(weights, inputs[VECTOR], self.features[VECTOR]))
        latest, options = list(self.features.values()), architecture.options
        for index, module in architecture.body:
            name = f"body.{index}"
            if isinstance(module, nn.Linear):
                latest = [self._linear(name, latest, relu=not options.layer_norm)]
            elif isinstance(module, nn.LayerNorm):
                self.layers.append(layers.LayerNorm(weights, name, latest[0]))
            elif isinstance(module, Recurrent):
                self.layers.append(gru := GRU(weights, name, latest[0], inputs[MEMORY]))
                self.states = gru.states.values[:, 0]
                latest = [latest[0], gru.states]
            elif isinstance(module, LevelEmbedding):
                cosines = Activation(rows, options.atoms, COSINES, needs_delta=False)
                self._cosines = cosines.values
                self.set_levels(module.midpoints.numpy())
                embedding = self._linear(f"{name}.linear", [cosines], relu=True)
                self.layers.append(modulation := layers.Modulation(latest[0], embedding))
                latest = [modulation.outputs]
        head = layers.Head(weights, self._linear("head.linear", latest, relu=False), options)
        self.layers.append(head)
        self.outputs, self.output_gradient = head.outputs, head.output_gradient

    def set_levels(self, levels: Array) -> None:
        """IQN's: a row of them for the whole batch, or one for each of its rows."""
        angles = levels[..., None] * (np.float32(math.pi) * np.arange(COSINES, dtype=np.float32))
        np.cos(angles, out=self._cosines)

    def convolve(self) -> Stage:
        return [
            job
            for key, torso in self.architecture.torsos.items()
            for job in torso.forward(
                self.weights, self.inputs[key], self.features[key].values, self.maps.get(key)
            )
        ]

    def finish(self, rows: slice) -> Job:
        """All that follows the convolutions, for some of the rows."""
        return [call for layer in self.layers for call in layer.forward(rows)]

    def backward(self, gradient: Array, frozen: set[str]) -> list[Stage]:
        """From `output_gradient` to the gradient of the weights, as a flat vector."""
        layout, convolutions = self.architecture.layout, []
        for key, torso in self.architecture.torsos.items():
            features = self.features[key]
            features.needs_delta = not frozen.issuperset(torso.layout.places)
            if features.needs_delta:
                start = layout.places[next(iter(torso.layout.places))].start
                own = gradient[start : start + torso.layout.size]
                maps = self.inputs[key], features.values, self.maps[key], features.delta
                convolutions += torso.backward(self.weights, *maps, own)
        named = layout.split(gradient)
        return [layer.backward(named) for layer in reversed(self.layers)] + convolutions

    def _linear(self, name: str, inputs: list[Activation], relu: bool) -> Activation:
        self.layers.append(layer := layers.Linear(self.weights, name + ".{}", inputs, relu))
        return layer.outputs


def forward(passes: Sequence[Pass]) -> list[Stage]:
    """Passes over equal batches. Each job of the second stage reads all the linear layers'
    weights, so there is just one for each thread. No row's result depends on that."""
    rows, architecture, stage = passes[0].rows, passes[0].architecture, []
    unit = rows if architecture.options.memory else 1  # a sequence cannot be shared
    for share in shares(len(passes) * rows, architecture.cost, thread_count(), unit):
        job: Job = []
        for index, each in enumerate(passes):
            start, stop = max(share.start - index * rows, 0), min(share.stop - index * rows, rows)
            job += each.finish(slice(start, stop)) if start < stop else []
        stage.append(job)
    return [[job for each in passes for job in each.convolve()], stage]
