"""Fits a built-in network's fixed scales to data."""

import math
from typing import Any

import numpy as np
import torch

from dqnkit.kernels import Array
from dqnkit.networks.cnn import PixelConv
from dqnkit.networks.layers import Rescale
from dqnkit.spaces.encoding import VECTOR, Encoder, Inputs

IMAGE_STRENGTH, MOST_BRIGHTENING = 0.5, 32  # a root mean square, and a limit on the gain


def fit_inputs(network: Any, encoder: Encoder, inputs: Inputs) -> None:
    """Fit a built-in network's input scales to a batch of what it will see."""
    named = inputs if isinstance(inputs, dict) else {next(iter(encoder.shapes)): inputs}
    if VECTOR in named:
        _fit_vectors(network.rescale, encoder, named[VECTOR])
    for index, (name, scale) in enumerate(encoder.scales.items()):
        _fit_images(network.torsos[index][0], scale, named[name])


def _fit_images(layer: PixelConv, scale: float, images: Array) -> None:
    """Make each channel's usual value, the background, 0; and brighten what is left if faint."""
    images = images.astype(np.float32)
    usual = np.quantile(images, 0.5, axis=(0, 2, 3), method="lower")
    strength = scale * math.sqrt(np.square(images - usual[:, None, None]).mean())
    gain = min(max(IMAGE_STRENGTH / strength, 1), MOST_BRIGHTENING) if strength else 1
    layer.shift.copy_(torch.from_numpy(usual))
    layer.scale.fill_(scale * gain)


def _fit_vectors(rescale: Rescale, encoder: Encoder, vectors: Array) -> None:
    """Bring the range of `vectors` to about ±1."""
    low, high = (f(vectors.reshape(len(vectors), -1), axis=0) for f in (np.min, np.max))
    declared = encoder.high - encoder.low
    is_unit = (encoder.low >= -1) & (encoder.high <= 1) & (declared >= 1)  # flags, sines, one-hots
    # An input that has barely moved so far may yet use its whole declared range.
    least = np.where(declared < 1e6, declared / 10, 0)
    spread = np.maximum(high - low, least)
    unmoved = 2 * np.maximum(abs(high), 1)
    gain = 2 / np.where(spread > 1e-6 * abs(high), spread, unmoved)
    rescale.shift.copy_(torch.from_numpy(np.where(is_unit, 0, (low + high) / 2)))
    rescale.gain.copy_(torch.from_numpy(np.where(is_unit, 1, gain)))
