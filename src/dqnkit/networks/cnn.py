"""Convolutional networks, for images and for dicts that mix images with a vector."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, kernel
from dqnkit.networks.layers import BuiltIn, Head, NetworkOptions, Rescale
from dqnkit.spaces.encoding import VECTOR

# Convolutions, as (filters, kernel, stride, padding), by the shortest image side that they take.
NATURE = {36: [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]}  # Mnih et al., 2015
SMALL = {
    64: [(16, 8, 4, 0), (32, 4, 2, 0), (32, 3, 1, 0)],
    24: [(16, 4, 2, 0), (32, 4, 2, 0), (32, 3, 1, 0)],
    13: [(16, 3, 1, 1), (32, 3, 2, 1)],
    1: [(16, 3, 1, 1)],
}
IMPALA = {1: [(16, 3, 1, 1), (32, 3, 1, 1), (32, 3, 1, 1)]}  # each starts a stage
BOARD = {3: [(32, 4, 1, 1), (32, 2, 1, 0)]}  # a line of four fits into one filter
BRIGHTEST = 1e6  # a scaled pixel is held to this, so that a "no data" of 3e38 overflows nothing
TORSOS = {"nature": NATURE, "small": SMALL, "board": BOARD, "impala": IMPALA}


class CNN(BuiltIn):
    """Takes images as they are stored, in any dtype, and applies `scales` itself."""

    def __init__(
        self,
        name: str,
        shapes: dict[str, tuple[int, ...]],
        scales: dict[str, float],
        rescale: Rescale | None,
        hidden: Sequence[int],
        options: NetworkOptions,
    ) -> None:
        super().__init__()
        choices = TORSOS[name]
        self.names = list(scales)
        self.torsos = nn.ModuleList()
        self.rescale = rescale
        features = len(rescale.shift) if rescale else 0
        for key, scale in scales.items():
            channels, height, width = shapes[key]
            fitting = [each for side, each in choices.items() if min(height, width) >= side]
            if not fitting:
                raise SettingError(
                    f"network {name} needs images of {min(choices)} pixels a side or more, "
                    f"not {height}×{width}: use network small"
                )
            self.torsos.append(torso := _torso(channels, scale, fitting[0], name == "impala"))
            features += torso(torch.zeros(1, *shapes[key])).numel()
        self.body = options.hidden_layers(features, hidden)
        self.head = Head([features, *hidden][-1], options)

    def features(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        named = inputs if isinstance(inputs, dict) else {self.names[0]: inputs}
        features = [
            torso(named[name]).permute(0, 2, 3, 1).flatten(1)  # channels last: no copy
            for name, torso in zip(self.names, self.torsos, strict=True)
        ]
        if self.rescale is not None:
            features.append(self.rescale(named[VECTOR]))
        joined: Tensor = torch.cat(features, 1) if len(features) > 1 else features[0]
        return joined


class PixelConv(nn.Conv2d):
    """The first convolution, of (pixels − `shift`) × `scale`. The scale goes to the weights.

    With few channels a strided convolution is slow, so each stride × stride block of pixels is
    moved into channels first, as `pixel_unshuffle` does. The weights are kept in that form too.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, scale: float, channels: int, *convolution: int) -> None:
        filters, size, self.block, padding = convolution
        super().__init__(channels * self.block**2, filters, size // self.block, 1, padding)
        self.register_buffer("shift", torch.zeros(channels))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))

    def forward(self, input: Tensor) -> Tensor:
        pixels = self._blocks(input).permute(0, 3, 1, 2)
        return F.conv2d(pixels, self.weight * self.scale, self.bias, 1, self.padding)

    def _blocks(self, images: Tensor) -> Tensor:
        """Shifted, as (batch, rows, columns, channels). Pixels that fill no block are dropped."""
        block, (batch, channels, height, width) = self.block, images.shape
        rows, columns = height // block, width // block
        if channels != len(self.shift):
            raise SettingError(f"network takes {len(self.shift)} channel(s), not {channels}")
        is_usual = (images.dtype, self.weight.dtype) == (torch.uint8, torch.float32)
        if is_usual and images.is_cpu and not torch.compiler.is_compiling():
            is_short = torch.is_autocast_enabled("cpu")
            bits = np.empty((batch, rows, columns, self.in_channels), "i2" if is_short else "i4")
            cropped = images.contiguous().numpy()[..., : columns * block]
            _fill_blocks(cropped.view(f"u{block}"), self.shift.numpy(), bits)
            return torch.from_numpy(bits).view(torch.bfloat16 if is_short else torch.float32)
        pixels = images[:, :, : rows * block, : columns * block].to(self.weight.dtype)
        shifted = pixels - self.shift.view(-1, 1, 1)
        if images.dtype not in (torch.uint8, torch.bool):
            shifted = shifted.clamp(-BRIGHTEST / self.scale, BRIGHTEST / self.scale)
        blocks = shifted.reshape(batch, channels, rows, block, columns, block)
        return blocks.permute(0, 2, 4, 1, 3, 5).reshape(batch, rows, columns, -1)


@kernel
def _fill_blocks(words: Array, shift: Array, bits: Array) -> None:
    """The same for raw pixels on the CPU, where torch takes several times as long.

    A word is one row of a block. `bits` gets floats, or their upper halves, rounded: those are
    bfloat16.
    """
    batch, rows, columns, depth = bits.shape
    block, dropped = words.itemsize, 32 - 8 * bits.itemsize
    moved = np.empty((columns, depth // block), words.dtype)
    pixels, shifts = moved.view(np.uint8), np.repeat(shift, block**2)
    for image, row in np.ndindex(batch, rows):
        for line in range(depth // block):
            source = words[image, line // block, row * block + line % block]
            for column in range(columns):
                moved[column, line] = source[column]
        into = bits[image, row]
        for column in range(columns):
            for i in range(depth):
                value: Any = np.float32(pixels[column, i] - shifts[i])
                into[column, i] = value.view(np.int32) + (1 << dropped >> 1) >> dropped


class Residual(nn.Sequential):
    """Adds two convolutions to its input, with a ReLU before each."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        for _ in range(2):
            self.extend([nn.ReLU(), nn.Conv2d(channels, channels, 3, 1, 1)])

    def forward(self, input: Tensor) -> Tensor:
        return input.add(super().forward(input))


def _torso(
    channels: int, scale: float, convolutions: list[tuple[int, int, int, int]], is_impala: bool
) -> nn.Sequential:
    """In Impala's, a max-pool and two residual blocks follow each one (Espeholt et al., 2018)."""
    layers = nn.Sequential()
    for convolution in convolutions:
        kind = nn.Conv2d if layers else functools.partial(PixelConv, scale)
        layers.append(kind(channels, *convolution))
        channels = convolution[0]
        if is_impala:
            layers.extend([nn.MaxPool2d(3, 2, 1), Residual(channels), Residual(channels)])
        else:
            layers.append(nn.ReLU(inplace=True))
    if is_impala:
        layers.append(nn.ReLU())
    for weight in layers.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    return layers
