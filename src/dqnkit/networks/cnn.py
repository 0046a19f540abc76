"""Convolutional networks, for images and for dicts that mix images with a vector."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dqnkit.envs.encoding import VECTOR
from dqnkit.errors import SettingError
from dqnkit.kernels import Array, kernel
from dqnkit.networks.layers import Design, Head, Rescale

# Convolutions, as (filters, kernel, stride, padding), by the shortest image side that they take.
NATURE = {36: [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]}  # Mnih et al., 2015
SMALL = {
    64: [(16, 8, 4, 0), (32, 4, 2, 0), (32, 3, 1, 0)],
    24: [(16, 4, 2, 0), (32, 4, 2, 0), (32, 3, 1, 0)],
    13: [(16, 3, 1, 1), (32, 3, 2, 1)],
    1: [(16, 3, 1, 1)],
}
PLANS = {"nature": NATURE, "small": SMALL}


class CNN(nn.Module):
    """Takes images as they are stored, in any dtype, and applies `scales` itself."""

    def __init__(
        self,
        name: str,
        shapes: dict[str, tuple[int, ...]],
        scales: dict[str, float],
        hidden: Sequence[int],
        design: Design,
    ) -> None:
        super().__init__()
        plans = PLANS[name]
        self.names = list(scales)
        self.torsos = nn.ModuleList()
        features = shapes.get(VECTOR, (0,))[0]
        self.rescale = Rescale(features) if features else None
        for key, scale in scales.items():
            channels, height, width = shapes[key]
            fitting = [plan for side, plan in plans.items() if min(height, width) >= side]
            if not fitting:
                raise SettingError(
                    f"network {name} needs images of {min(plans)} pixels a side or more, "
                    f"not {height}×{width}: use network small"
                )
            self.torsos.append(torso := _torso(channels, scale, fitting[0]))
            features += torso(torch.zeros(1, *shapes[key])).numel()
        self.body = design.hidden_layers(features, hidden)
        self.head = Head([features, *hidden][-1], design)

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        named = inputs if isinstance(inputs, dict) else {self.names[0]: inputs}
        features = [
            torso(named[name]).permute(0, 2, 3, 1).flatten(1)  # channels last: no copy
            for name, torso in zip(self.names, self.torsos, strict=True)
        ]
        if self.rescale is not None:
            features.append(self.rescale(named[VECTOR]))
        return self.head(self.body(torch.cat(features, 1) if len(features) > 1 else features[0]))


class PixelConv(nn.Conv2d):
    """The first convolution, of (pixels − `shift`) × `scale`. The scale goes to the weights.

    With few channels a strided convolution is slow, so each stride × stride block of pixels is
    moved into channels first. That gives the same result.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, scale: float, channels: int, *plan: int) -> None:
        filters, size, stride, padding = plan
        super().__init__(channels, filters, size, stride, padding)
        self.register_buffer("shift", torch.zeros(channels))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))

    def forward(self, input: Tensor) -> Tensor:
        device, block = input.device.type, self.stride[0]
        dtype = (
            torch.get_autocast_dtype(device)
            if torch.is_autocast_enabled(device)
            else self.weight.dtype
        )
        weight = _blocks_to_channels(self.weight * self.scale, block)
        pixels = _blocks_to_channels(input, block).to(dtype, copy=True)
        shift = self.shift.to(dtype).view(-1, 1).expand(-1, block**2).flatten()
        # Spread over a row first: broadcasting a few channels alone does not vectorise.
        pixels -= shift.expand(pixels.shape[3], -1).contiguous().T.unsqueeze(1)
        return F.conv2d(pixels, weight, self.bias, 1, self.padding)


def _blocks_to_channels(images: Tensor, block: int) -> Tensor:
    """Like `pixel_unshuffle`, but drops the remainder, and lays the result out channels last."""
    batch, channels, height, width = images.shape
    rows, columns = height // block, width // block
    if images.dtype == torch.uint8 and images.is_cpu and not torch.compiler.is_exporting():
        cropped = images.contiguous().numpy()[..., : columns * block]
        words = _gather_blocks(cropped.view(f"u{block}"), block)  # a block's row is one word
        return torch.from_numpy(words.view(np.uint8)).permute(0, 3, 1, 2)
    blocks = images[:, :, : rows * block, : columns * block]
    blocks = blocks.reshape(batch, channels, rows, block, columns, block).permute(0, 2, 4, 1, 3, 5)
    return blocks.reshape(batch, rows, columns, -1).permute(0, 3, 1, 2)


@kernel
def _gather_blocks(words: Array, block: int) -> Array:
    """The same for raw pixels on the CPU, where torch's strided copy takes ten times as long."""
    batch, channels, height, columns = words.shape
    moved = np.empty((batch, height // block, columns, channels * block), words.dtype)
    for image, row, channel in np.ndindex(batch, height // block, channels):
        for line in range(block):
            source = words[image, channel, row * block + line]
            for column in range(columns):
                moved[image, row, column, channel * block + line] = source[column]
    return moved


def _torso(channels: int, scale: float, plan: list[tuple[int, int, int, int]]) -> nn.Sequential:
    layers = nn.Sequential(PixelConv(scale, channels, *plan[0]), nn.ReLU(inplace=True))
    for (before, *_), (filters, size, stride, padding) in itertools.pairwise(plan):
        convolution = nn.Conv2d(before, filters, size, stride, padding)
        convolution.weight.data = convolution.weight.data.contiguous(
            memory_format=torch.channels_last
        )
        layers.extend([convolution, nn.ReLU(inplace=True)])
    return layers
