"""A CNN's torso as calls of routines: each convolution is a product of patches and filters."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided
from torch import nn

from dqnkit.backends import routines
from dqnkit.backends.flat import Layout, Weights
from dqnkit.backends.matmul import Matrix, multiply, sum_rows
from dqnkit.backends.program import Call, Job, Stage, shares, zeros
from dqnkit.kernels import Array
from dqnkit.networks.cnn import Residual

CACHED_FLOATS = 2**15  # of the maps of a group of images, which goes through all layers together


class Map(NamedTuple):
    """(images, height, width, channels) floats, in the border of zeros that their reader needs."""

    padded: Array
    border: int

    @property
    def inside(self) -> Array:
        _, height, width, _ = self.padded.shape
        return self.padded[:, self.border : height - self.border, self.border : width - self.border]

    @property
    def lines(self) -> tuple[Array, Array]:
        """The floats inside, and the offset of each of their contiguous lines."""
        return Matrix.of(self.inside, 2)[:2]

    def of(self, images: slice) -> "Map":
        return Map(self.padded[images], self.border)


# The steps from a `source` map to a `target` map, by their numbers. Going back, a step adds to its
# source's delta. Whatever lands in a delta's border is never read.


class Convolution(NamedTuple):
    source: int
    target: int
    name: str
    size: int
    stride: int
    relu: bool

    def forward(self, weights: Weights, maps: list[Map]) -> Job:
        product = (
            self._patches(maps),
            self._filters(weights),
            Matrix.of(maps[self.target].inside, 3),
        )
        return [multiply(*product, weights[f"{self.name}.bias"], relu=self.relu)]

    def backward(self, weights: Weights, maps: list[Map], deltas: list[Map], sums: Weights) -> Job:
        delta = Matrix.of(deltas[self.target].inside, 3)
        job = _through_relu(self.target, maps, deltas) if self.relu else []
        job.append(multiply(self._patches(maps).T, delta, self._filters(sums), add=True))
        job.append(sum_rows(delta, sums[f"{self.name}.bias"], add=True))
        if self.source:  # the pixels need no delta
            job.append(multiply(delta, self._filters(weights).T, self._patches(deltas), add=True))
        return job

    def _patches(self, maps: list[Map]) -> Matrix:
        """A row for each image and place, with what the filters see there."""
        source, places = maps[self.source].padded, maps[self.target].inside.shape[:3]
        image, row, column, channel = source.strides
        strides = (image, row * self.stride, column * self.stride, row, column, channel)
        patch = (self.size, self.size, source.shape[3])
        return Matrix.of(as_strided(source, places + patch, strides), 3)

    def _filters(self, weights: Weights) -> Matrix:
        return Matrix.of(weights[f"{self.name}.weight"], 3)


class Pool(NamedTuple):
    source: int
    target: int

    def forward(self, weights: Weights, maps: list[Map]) -> Job:
        source = maps[self.source].padded
        return [routines.pool(source, *maps[self.target].lines, *source.shape)]

    def backward(self, weights: Weights, maps: list[Map], deltas: list[Map], sums: Weights) -> Job:
        source, below = maps[self.source].padded, deltas[self.source].padded
        above = *maps[self.target].lines, deltas[self.target].inside
        return [routines.pool_backward(source, below, *above, *source.shape)]


class Copy(NamedTuple):
    """The target becomes the source's ReLU; or without `relu`, the source is added to it."""

    source: int
    target: int
    relu: bool

    def forward(self, weights: Weights, maps: list[Map]) -> Job:
        return [_copy(maps[self.source], maps[self.target], self.relu)]

    def backward(self, weights: Weights, maps: list[Map], deltas: list[Map], sums: Weights) -> Job:
        job = _through_relu(self.target, maps, deltas) if self.relu else []
        return [*job, _copy(deltas[self.target], deltas[self.source], False)]


def _through_relu(target: int, maps: list[Map], deltas: list[Map]) -> Job:
    if target == len(maps) - 1:  # the linear layer that reads the features has done it
        return []
    delta = deltas[target].padded
    return [routines.relu_backward(delta, maps[target].padded, 1, delta.size, 0)]


def _copy(source: Map, target: Map, relu: bool) -> Call:
    images, height, width, channels = source.inside.shape
    sides = images * height, width * channels
    return routines.rectify_or_add(*source.lines, *target.lines, *sides, relu)


class Torso:
    """The layers of one image input. The first map has its pixels, and the last its features."""

    def __init__(self, name: str, module: nn.Module, shape: tuple[int, ...]) -> None:
        self.layout, self.shape = Layout(module, name), shape
        self.first, first = f"{name}.0", module.get_submodule("0")
        assert isinstance(first, nn.Conv2d)
        self.block = block = math.isqrt(first.in_channels // shape[0])
        self.sizes = [(shape[1] // block, shape[2] // block, first.in_channels)]  # of each map
        self.borders: dict[int, int] = {}
        self.steps: list[Convolution | Pool | Copy] = []
        self.cost = 0  # multiplications for an image
        self._add_steps(name, module)
        self.features = math.prod(self.sizes[-1])
        self.group = max(CACHED_FLOATS // sum(map(math.prod, self.sizes)), 1)

    def _add_steps(self, prefix: str, module: nn.Module) -> None:
        for key, layer in module.named_children():
            name, source = f"{prefix}.{key}", len(self.sizes) - 1
            height, width, channels = self.sizes[source]
            if isinstance(layer, Residual):
                self._add_steps(name, layer)
                self.steps.append(Copy(source, len(self.sizes) - 1, relu=False))
            elif isinstance(layer, nn.Conv2d):
                size, stride, border = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
                height, width = (
                    (side + 2 * border - size) // stride + 1 for side in (height, width)
                )
                self.borders[source] = border
                self.sizes.append((height, width, layer.out_channels))
                self.steps.append(Convolution(source, source + 1, name, size, stride, relu=False))
                self.cost += height * width * layer.weight.numel()
            elif isinstance(layer, nn.MaxPool2d):
                self.sizes.append(((height + 1) // 2, (width + 1) // 2, channels))
                self.steps.append(Pool(source, source + 1))
            elif isinstance(last := self.steps[-1], Convolution):  # the rest are ReLUs
                self.steps[-1] = last._replace(relu=True)
            else:
                self.sizes.append(self.sizes[source])
                self.steps.append(Copy(source, source + 1, relu=True))

    def new_maps(self, count: int, first: int = 1) -> list[Map]:
        """Those from number `first` on, but for the features."""
        maps = []
        for index, (height, width, channels) in list(enumerate(self.sizes))[first:-1]:
            border = self.borders.get(index, 0)
            padded = zeros(count, height + 2 * border, width + 2 * border, channels)
            maps.append(Map(padded, border))
        return maps

    def forward(
        self, weights: Weights, images: Array, features: Array, kept: list[Map] | None
    ) -> Stage:
        """From `images` to `features`. The layers' own maps go to `kept`, if they are needed."""
        stage = []
        for share in shares(len(images), self.cost):
            job: Job = []
            reused = self.new_maps(min(self.group, len(images)), 0)
            for group in self._groups(share):
                maps = self._maps(group, reused, kept, features)
                job.append(self._lay_out(weights, images[group], maps[0]))
                job += [call for step in self.steps for call in step.forward(weights, maps)]
            stage.append(job)
        return stage

    def backward(
        self, weights: Weights, images: Array, features: Array, kept: list[Map], delta: Array,
        gradient: Array,
    ) -> list[Stage]:  # fmt: skip
        """From the features' `delta` to this torso's part of the `gradient`.

        Each job sums over its own images, and a last one adds up their sums. The pixels are laid
        out again, which is faster than fetching them as floats from outside the cache.
        """
        parts, stage = shares(len(delta), 2 * self.cost), []
        sums = zeros(len(parts), self.layout.size)
        for share, own in zip(parts, sums, strict=True):
            job, named = [routines.clear(own, len(own))], self.layout.split(own)
            reused = self.new_maps(self.group, 0)  # the pixels, and then the other maps' deltas
            for group in self._groups(share):
                maps = self._maps(group, reused, kept, features)
                deltas, cleared = self._maps(group, reused, None, delta), {0}
                job.append(self._lay_out(weights, images[group], maps[0]))
                for step in reversed(self.steps):
                    if step.source not in cleared:
                        below = deltas[step.source].padded
                        job.append(routines.clear(below, below.size))
                        cleared.add(step.source)
                    job += step.backward(weights, maps, deltas, named)
            stage.append(job)
        return [stage, [[sum_rows(Matrix.of(sums), gradient)]]]

    def _lay_out(self, weights: Weights, images: Array, pixels: Map) -> Call:
        fixed = weights[f"{self.first}.shift"], weights[f"{self.first}.scale"]
        sizes = (len(images), *self.shape, self.block, pixels.border)
        return routines.lay_out_pixels(images, *fixed, pixels.padded, *sizes)

    def _maps(
        self, group: slice, reused: list[Map], kept: list[Map] | None, features: Array
    ) -> list[Map]:
        """Every map of a group of images. Those that are not kept share their room with others."""
        count = group.stop - group.start
        maps = [each.of(slice(count)) for each in reused]
        if kept is not None:
            maps[1:] = [each.of(group) for each in kept]
        return [*maps, Map(features[group].reshape(count, *self.sizes[-1]), 0)]

    def _groups(self, share: slice) -> Iterator[slice]:
        for start in range(share.start, share.stop, self.group):
            yield slice(start, min(start + self.group, share.stop))
