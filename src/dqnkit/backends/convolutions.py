"""A CNN's torso as calls of routines: each convolution is a product of patches and filters.

Maps are (images, height, width, channels), inside the border of zeros that their reader pads with.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided
from torch import nn

from dqnkit.backends import routines
from dqnkit.backends.flat import Layout, Weights
from dqnkit.backends.matmul import Matrix, multiply, sum_rows
from dqnkit.backends.program import Job, Stage, shares, zeros
from dqnkit.kernels import Array

CACHED_FLOATS = 2**15  # of the maps of a group of images, which goes through all layers together


class Convolution(NamedTuple):
    name: str
    size: int
    stride: int
    padding: int
    outputs: tuple[int, int, int]  # height, width, filters

    def patches(self, maps: Array) -> Matrix:
        """A row for each image and place, with what the filters see there."""
        image, row, column, channel = maps.strides
        shape = (len(maps), *self.outputs[:2], self.size, self.size, maps.shape[3])
        strides = (image, row * self.stride, column * self.stride, row, column, channel)
        return Matrix.of(as_strided(maps, shape, strides), 3)

    def results(self, maps: Array) -> Matrix:
        """A row for each image and place, with each filter's result."""
        height, width, _ = self.outputs
        border = (maps.shape[1] - height) // 2
        return Matrix.of(maps[:, border : border + height, border : border + width], 3)

    def filters(self, weights: Weights) -> Matrix:
        return Matrix.of(weights[f"{self.name}.weight"], 3)


class Torso:
    """The convolutions of one image input, each followed by a ReLU."""

    def __init__(self, name: str, module: nn.Module, shape: tuple[int, ...]) -> None:
        self.layout, self.shape = Layout(module, name), shape
        self.convolutions: list[Convolution] = []
        self.map_shapes: list[tuple[int, int, int]] = []  # of each convolution's input
        self.cost = 0  # multiplications for an image
        layers = [
            (key, m) for key, m in module.named_modules(prefix=name) if isinstance(m, nn.Conv2d)
        ]
        self.block = math.isqrt(layers[0][1].in_channels // shape[0])
        height, width = shape[1] // self.block, shape[2] // self.block
        for key, layer in layers:
            size, stride, padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
            height, width = height + 2 * padding, width + 2 * padding
            self.map_shapes.append((height, width, layer.in_channels))
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
            outputs = (height, width, layer.out_channels)
            self.convolutions.append(Convolution(key, size, stride, padding, outputs))
            self.cost += height * width * layer.weight.numel()
        self.features = math.prod(outputs)
        self.group = max(CACHED_FLOATS // (sum(map(math.prod, self.map_shapes)) + self.features), 1)

    def new_maps(self, count: int) -> list[Array]:
        return [zeros(count, *shape) for shape in self.map_shapes]

    def forward(
        self, weights: Weights, images: Array, features: Array, kept: list[Array] | None
    ) -> Stage:
        """From `images` to `features`. The maps between them go to `kept`, if they are needed."""
        first, stage = self.convolutions[0], []
        shift, scale = weights[f"{first.name}.shift"], weights[f"{first.name}.scale"]
        for share in shares(len(images), self.cost):
            job: Job = []
            reused = self.new_maps(0 if kept else min(self.group, len(images)))
            for group in self._groups(share):
                count = len(images[group])
                maps = [each[group] for each in kept] if kept else [m[:count] for m in reused]
                maps.append(self._as_map(features[group]))
                sizes = (count, *self.shape, self.block, first.padding)
                job.append(routines.lay_out_pixels(images[group], shift, scale, maps[0], *sizes))
                for layer, inputs, outputs in zip(self.convolutions, maps, maps[1:], strict=False):
                    product = layer.patches(inputs), layer.filters(weights), layer.results(outputs)
                    job.append(multiply(*product, weights[f"{layer.name}.bias"], relu=True))
            stage.append(job)
        return stage

    def backward(
        self, weights: Weights, kept: list[Array], delta: Array, gradient: Array
    ) -> list[Stage]:
        """From the features' `delta`, already taken through their ReLU, to this torso's part of
        the `gradient`. Each job sums over its own images, and a last one adds up their sums."""
        parts, stage = shares(len(delta), 2 * self.cost), []
        sums = zeros(len(parts), self.layout.size)
        for share, own in zip(parts, sums, strict=True):
            job = [routines.clear(own, len(own))]
            reused = [zeros(self.group, *shape) for shape in self.map_shapes[1:]]
            for group in self._groups(share):
                maps = [each[group] for each in kept]
                deltas = [each[: len(maps[0])] for each in reused] + [self._as_map(delta[group])]
                job += self._back_through(weights, maps, deltas, self.layout.split(own))
            stage.append(job)
        return [stage, [[sum_rows(Matrix.of(sums), gradient)]]]

    def _back_through(
        self, weights: Weights, maps: list[Array], deltas: list[Array], gradient: Weights
    ) -> Job:
        """`maps` has each convolution's input, and `deltas` the slope at its output."""
        job = []
        for index, layer in reversed(list(enumerate(self.convolutions))):
            inputs, delta = maps[index], layer.results(deltas[index])
            job.append(multiply(layer.patches(inputs).T, delta, layer.filters(gradient), add=True))
            job.append(sum_rows(delta, gradient[f"{layer.name}.bias"], add=True))
            if index:
                below = deltas[index - 1]
                job += [
                    routines.clear(below, below.size),
                    multiply(delta, layer.filters(weights).T, layer.patches(below), add=True),
                    routines.relu_backward(below, inputs, 1, below.size, 0),
                ]
        return job

    def _groups(self, share: slice) -> Iterator[slice]:
        for start in range(share.start, share.stop, self.group):
            yield slice(start, min(start + self.group, share.stop))

    def _as_map(self, features: Array) -> Array:
        return features.reshape(len(features), *self.convolutions[-1].outputs)
