"""A built-in network's forward and backward passes, as calls of routines."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

from dqnkit.backends import routines
from dqnkit.backends.convolutions import Torso
from dqnkit.backends.flat import Layout, Weights
from dqnkit.backends.matmul import BLOCK, Matrix, multiply, sum_rows
from dqnkit.backends.program import LEAST_SHARE, Job, Stage, shares, zeros
from dqnkit.backends.threads import thread_count
from dqnkit.kernels import Array
from dqnkit.networks.cnn import CNN
from dqnkit.networks.mlp import MLP
from dqnkit.spaces.encoding import VECTOR


class Linear(NamedTuple):
    name: str
    inputs: int
    outputs: int
    norm: str | None = None  # the name of the layer norm that follows


class Architecture:
    """What the passes need to know of a network: its layers' names and sizes."""

    def __init__(self, network: MLP | CNN, shapes: dict[str, tuple[int, ...]]) -> None:
        self.options, self.layout = network.head.options, Layout(network)
        self.torsos: dict[str, Torso] = {}
        if isinstance(network, CNN):
            for index, (key, module) in enumerate(zip(network.names, network.torsos, strict=True)):
                self.torsos[key] = Torso(f"torsos.{index}", module, shapes[key])
        # How many of the first linear layer's inputs come from each of the network's inputs.
        self.widths = {key: torso.features for key, torso in self.torsos.items()}
        if VECTOR in shapes:
            self.widths[VECTOR] = math.prod(shapes[VECTOR])
        self.linears: list[Linear] = []
        for name, module in network.named_modules():
            if isinstance(module, nn.Linear):
                self.linears.append(Linear(name, module.in_features, module.out_features))
            elif isinstance(module, nn.LayerNorm):
                self.linears[-1] = self.linears[-1]._replace(norm=name)
        self.cost = sum(layer.inputs * layer.outputs for layer in self.linears)  # for one row


class Pass:
    """One batch of `inputs` through one network's `weights`, and the arrays on the way."""

    def __init__(
        self, architecture: Architecture, weights: Weights, inputs: dict[str, Array],
        goes_back: bool = False,
    ) -> None:  # fmt: skip
        self.architecture, self.weights, self.inputs = architecture, weights, inputs
        self.rows = rows = len(next(iter(inputs.values())))
        linears, options = architecture.linears, architecture.options
        torsos = architecture.torsos if goes_back else {}
        self.maps = {key: torso.new_maps(rows) for key, torso in torsos.items()}
        self.features = {key: zeros(rows, width) for key, width in architecture.widths.items()}
        self.hidden = [zeros(rows, layer.outputs) for layer in linears]
        self.standard = {n.norm: (zeros(rows, n.outputs), zeros(rows)) for n in linears if n.norm}
        self.outputs = zeros(rows, options.actions, options.atoms)

    def convolve(self) -> Stage:
        return [
            job
            for key, torso in self.architecture.torsos.items()
            for job in torso.forward(
                self.weights, self.inputs[key], self.features[key], self.maps.get(key)
            )
        ]

    def finish(self, rows: slice) -> Job:
        """All that follows the convolutions, for some of the rows."""
        weights, linears, options = (
            self.weights,
            self.architecture.linears,
            self.architecture.options,
        )
        job, count = [], len(self.outputs[rows])
        if VECTOR in self.inputs:
            fixed = (weights[f"rescale.{name}"] for name in ("shift", "gain", "limit"))
            given, scaled = self.inputs[VECTOR][rows], self.features[VECTOR][rows]
            job.append(routines.rescale(given, *fixed, scaled, *scaled.shape))
        for index, layer in enumerate(linears):
            hidden, parts = self.hidden[index][rows], self._parts(index)
            matrix, bias = weights[f"{layer.name}.weight"], weights[f"{layer.name}.bias"]
            for part, place in parts:
                product = Matrix.of(part[rows]), Matrix.of(matrix[place]), Matrix.of(hidden)
                relu = place.stop == layer.inputs and not layer.norm and layer is not linears[-1]
                job.append(multiply(*product, bias, add=place.start > 0, relu=relu))
            if layer.norm:
                affine = weights[f"{layer.norm}.weight"], weights[f"{layer.norm}.bias"]
                kept = (each[rows] for each in self.standard[layer.norm])
                job.append(routines.normalize(hidden, *affine, *kept, *hidden.shape))
        head = hidden, weights["head.scale"], self.outputs[rows]
        if options.dueling:
            return [*job, routines.duel(*head, count, options.actions, options.atoms)]
        return [*job, routines.scale_all(*head, hidden.size)]

    def backward(self, output_gradient: Array, gradient: Array, frozen: set[str]) -> list[Stage]:
        """From the gradient of the outputs to that of the weights, as a flat vector."""
        architecture, weights = self.architecture, self.weights
        named, delta = architecture.layout.split(gradient), zeros(*self.hidden[-1].shape)
        head = output_gradient, weights["head.scale"], delta
        if architecture.options.dueling:
            stages = [[[routines.duel_backward(*head, *output_gradient.shape)]]]
        else:
            stages = [[[routines.scale_all(*head, delta.size)]]]
        feature_deltas = {
            key: zeros(*self.features[key].shape)
            for key, torso in architecture.torsos.items()
            if not frozen.issuperset(torso.layout.places)
        }
        for index, layer in reversed(list(enumerate(architecture.linears))):
            if layer.norm:
                norm = weights[f"{layer.norm}.weight"], *self.standard[layer.norm]
                slopes = named[f"{layer.norm}.weight"], named[f"{layer.norm}.bias"]
                stages.append([[routines.normalize_backward(delta, *norm, *slopes, *delta.shape)]])
            below = zeros(self.rows, layer.inputs if index else 0)
            belows = [below] if index else [feature_deltas.get(key) for key in self.features]
            stages.append(self._back_through(index, delta, belows, named))
            delta = below
        for key, delta in feature_deltas.items():
            torso = architecture.torsos[key]
            start = architecture.layout.places[next(iter(torso.layout.places))].start
            own = gradient[start : start + torso.layout.size]
            stages += torso.backward(weights, self.maps[key], delta, own)
        return stages

    def _back_through(
        self, index: int, delta: Array, belows: Sequence[Array | None], gradient: Weights
    ) -> Stage:
        """One linear layer, and the ReLUs below it. A job takes a share of the layer's inputs."""
        layer, slopes = self.architecture.linears[index], Matrix.of(delta)
        matrix, matrix_gradient = (
            each[f"{layer.name}.weight"] for each in (self.weights, gradient)
        )
        stage = []
        for (part, place), below in zip(self._parts(index), belows, strict=True):
            for share in shares(part.shape[1], delta.size, unit=BLOCK):
                inputs = part[:, share]
                into = Matrix.of(matrix_gradient[place][share])
                stage.append([multiply(Matrix.of(inputs).T, slopes, into)])
                if below is not None:
                    into = Matrix.of(below[:, share])
                    stage.append([
                        multiply(slopes, Matrix.of(matrix[place][share]).T, into),
                        routines.relu_backward(into.floats, inputs, *inputs.shape, part.shape[1]),
                    ])  # fmt: skip
        stage[0].append(sum_rows(slopes, gradient[f"{layer.name}.bias"]))
        is_small = layer.inputs * delta.size < LEAST_SHARE
        return [list(itertools.chain(*stage))] if is_small else stage

    def _parts(self, index: int) -> list[tuple[Array, slice]]:
        """The arrays that a linear layer reads side by side, each with its rows of the matrix."""
        parts = [self.hidden[index - 1]] if index else list(self.features.values())
        stops = np.cumsum([part.shape[1] for part in parts]).tolist()
        return [(p, slice(stop - p.shape[1], stop)) for p, stop in zip(parts, stops, strict=True)]


def forward(passes: Sequence[Pass]) -> list[Stage]:
    """Passes over equal batches. Each job of the second stage reads all the linear layers'
    weights, so there is just one for each thread. No row's result depends on that."""
    rows, stage = passes[0].rows, []
    for share in shares(len(passes) * rows, passes[0].architecture.cost, thread_count()):
        job: Job = []
        for index, each in enumerate(passes):
            start, stop = max(share.start - index * rows, 0), min(share.stop - index * rows, rows)
            job += each.finish(slice(start, stop)) if start < stop else []
        stage.append(job)
    return [[job for each in passes for job in each.convolve()], stage]
