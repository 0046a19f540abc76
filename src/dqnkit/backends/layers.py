"""The layers after the convolutions, as calls of routines.

Each is made for one pass. `forward` records some rows of its batch, and `backward` all of them.
"""

import functools
import itertools
from typing import Protocol

import numpy as np

from dqnkit.backends import routines
from dqnkit.backends.flat import Weights
from dqnkit.backends.matmul import BLOCK, Matrix, multiply, sum_rows
from dqnkit.backends.program import LEAST_SHARE, Job, Stage, shares, zeros
from dqnkit.kernels import Array
from dqnkit.networks.layers import NetworkOptions


class Activation:
    """What a layer gives: (batch, levels, width) `values`. Only IQN has more than one level."""

    def __init__(self, *shape: int, needs_delta: bool = True, is_rectified: bool = True) -> None:
        self.values, self.needs_delta = zeros(*shape), needs_delta
        self.width, self.is_rectified = shape[-1], is_rectified

    @functools.cached_property
    def delta(self) -> Array:
        """The slope of the loss at the values. Their reader takes it through their ReLU."""
        return zeros(*self.values.shape)


class Layer(Protocol):
    def forward(self, rows: slice) -> Job: ...

    def backward(self, gradient: Weights) -> Stage: ...


class Rescale:
    def __init__(self, weights: Weights, inputs: Array, outputs: Activation) -> None:
        self.fixed = [weights[f"rescale.{name}"] for name in ("shift", "gain", "limit")]
        self.inputs, self.outputs = inputs, outputs

    def forward(self, rows: slice) -> Job:
        scaled = self.outputs.values[rows]
        return [routines.rescale(self.inputs[rows], *self.fixed, scaled, *_sides(scaled))]

    def backward(self, gradient: Weights) -> Stage:
        return []


class Linear:
    """Reads its `inputs` side by side, without joining them.

    `pattern` names its parameters. It `adds` to the inputs' deltas if a later layer reads them too.
    """

    def __init__(
        self, weights: Weights, pattern: str, inputs: list[Activation], relu: bool,
        adds: bool = False,
    ) -> None:  # fmt: skip
        self.names, self.relu, self.adds = list(map(pattern.format, ("weight", "bias"))), relu, adds
        self.matrix, self.bias = (weights[name] for name in self.names)
        bounds = np.cumsum([0, *(each.width for each in inputs)]).tolist()
        places = itertools.starmap(slice, itertools.pairwise(bounds))  # each one's rows of `matrix`
        self.parts = list(zip(inputs, places, strict=True))
        self.outputs = Activation(*inputs[0].values.shape[:2], len(self.bias))

    def forward(self, rows: slice) -> Job:
        return [
            multiply(
                Matrix.of(part.values[rows], 2),
                Matrix.of(self.matrix[place]),
                Matrix.of(self.outputs.values[rows], 2),
                self.bias,
                add=place.start > 0,
                relu=self.relu and place.stop == len(self.matrix),
            )
            for part, place in self.parts
        ]

    def backward(self, gradient: Weights) -> Stage:
        """A job takes a share of the inputs, to their weights' gradient or to their delta."""
        delta, stage = Matrix.of(self.outputs.delta, 2), []
        for part, place in self.parts:
            for share in shares(part.width, delta.floats.size, unit=BLOCK):
                inputs, into = part.values[..., share], gradient[self.names[0]][place]
                stage.append([multiply(Matrix.of(inputs, 2).T, delta, Matrix.of(into[share]))])
                if part.needs_delta:
                    below, matrix = part.delta[..., share], Matrix.of(self.matrix[place][share])
                    product = multiply(delta, matrix.T, Matrix.of(below, 2), add=self.adds)
                    relu = routines.relu_backward(below, inputs, *_sides(inputs), part.width)
                    stage.append([product, relu] if part.is_rectified else [product])
        stage[0].append(sum_rows(delta, gradient[self.names[1]]))
        is_small = len(self.matrix) * delta.floats.size < LEAST_SHARE
        return [list(itertools.chain(*stage))] if is_small else stage


class LayerNorm:
    """With the ReLU that follows it. It works in place."""

    def __init__(self, weights: Weights, name: str, hidden: Activation) -> None:
        self.names, self.hidden = (f"{name}.weight", f"{name}.bias"), hidden
        self.gain, self.bias = (weights[each] for each in self.names)
        self.kept = zeros(*hidden.values.shape), zeros(*hidden.values.shape[:2])

    def forward(self, rows: slice) -> Job:
        values, kept = self.hidden.values[rows], (each[rows] for each in self.kept)
        return [routines.normalize(values, self.gain, self.bias, *kept, *_sides(values))]

    def backward(self, gradient: Weights) -> Stage:
        delta, slopes = self.hidden.delta, (gradient[each] for each in self.names)
        return [
            [routines.normalize_backward(delta, self.gain, *self.kept, *slopes, *_sides(delta))]
        ]


class Modulation:
    """IQN's product of the features and each level's embedding. Both come from a ReLU."""

    def __init__(self, features: Activation, embedding: Activation) -> None:
        self.factors, self.outputs = (features, embedding), Activation(*embedding.values.shape)

    def forward(self, rows: slice) -> Job:
        outputs, factors = self.outputs.values[rows], (each.values[rows] for each in self.factors)
        return [routines.modulate(*factors, outputs, *outputs.shape)]

    def backward(self, gradient: Weights) -> Stage:
        delta = self.outputs.delta
        arrays = [each.values for each in self.factors] + [each.delta for each in self.factors]
        return [[routines.modulate_backward(delta, *arrays, *delta.shape)]]


class Head:
    """As `networks.layers.Head`, after its linear layer. `outputs` and `output_gradient` are of
    (batch, actions, atoms)."""

    def __init__(self, weights: Weights, raw: Activation, options: NetworkOptions) -> None:
        self.scale, self.raw, self.dueling = weights["head.scale"], raw, options.dueling
        batch, levels, _ = raw.values.shape
        self.sizes = options.actions, options.atoms // levels  # of each level's row
        self.values, self.slopes = zeros(2, batch, levels, *self.sizes)
        views: list[Array] = [
            each[..., 0].transpose(0, 2, 1) if options.implicit else each[:, 0]
            for each in (self.values, self.slopes)
        ]
        self.outputs, self.output_gradient = views

    def forward(self, rows: slice) -> Job:
        raw, values = self.raw.values[rows], self.values[rows]
        if self.dueling:
            return [routines.duel(raw, self.scale, values, _sides(raw)[0], *self.sizes)]
        return [routines.scale_all(raw, self.scale, values, raw.size)]

    def backward(self, gradient: Weights) -> Stage:
        arrays = self.slopes, self.scale, self.raw.delta
        if self.dueling:
            return [[routines.duel_backward(*arrays, _sides(self.raw.delta)[0], *self.sizes)]]
        return [[routines.scale_all(*arrays, self.slopes.size)]]


def _sides(values: Array) -> tuple[int, int]:
    """Of an activation as a matrix."""
    return values.shape[0] * values.shape[1], values.shape[2]
