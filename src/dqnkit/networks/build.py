"""Chooses and makes the network for an observation space, and fits its fixed scales to data."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.networks.cnn import CNN, PixelConv
from dqnkit.networks.layers import NetworkOptions, NoisyLinear, Rescale
from dqnkit.networks.mlp import MLP
from dqnkit.settings.validation import suggest
from dqnkit.spaces.encoding import VECTOR, Encoder, Inputs

DEFAULT_HIDDEN = {"mlp": [128, 128], "nature": [512], "small": [128]}
NATURE_FROM_SIDE = 64
IMAGE_STRENGTH, MOST_BRIGHTENING = 0.5, 32  # a root mean square, and a limit on the gain


def default_shape(
    name: str | None, hidden: Sequence[int] | None, encoder: Encoder
) -> tuple[str, list[int]]:
    """The built-in network and its widths, where the user has left them to the space."""
    if name is None:
        sides = [min(encoder.shapes[image][1:]) for image in encoder.scales]
        name = "mlp" if not sides else "nature" if min(sides) >= NATURE_FROM_SIDE else "small"
    if name not in DEFAULT_HIDDEN:
        raise SettingError(f"network cannot be {name!r}; {suggest(name, DEFAULT_HIDDEN)}")
    return name, list(DEFAULT_HIDDEN[name] if hidden is None else hidden)


def build_network(
    network: Any, hidden: Sequence[int] | None, encoder: Encoder, design: NetworkOptions, seed: int
) -> nn.Module:
    """`network` is a built-in name, a module, or a factory of one."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if isinstance(network, str):
            return _built_in(network, hidden, encoder, design)
        return _own(network, hidden, encoder, design)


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


def _built_in(name: str, hidden: Any, encoder: Encoder, design: NetworkOptions) -> nn.Module:
    if name == "mlp":
        if encoder.scales:
            raise SettingError("network mlp takes no images: add flatten to preprocess")
        return MLP(math.prod(encoder.shapes[VECTOR]), hidden, design)
    if not encoder.scales:
        raise SettingError(f"network {name} needs images, but observations are {encoder.space}")
    return CNN(name, encoder.shapes, encoder.scales, hidden, design)


def _own(
    network: Any, hidden: Sequence[int] | None, encoder: Encoder, design: NetworkOptions
) -> nn.Module:
    asked = {
        "hidden": hidden is not None,
        "dueling": design.dueling,
        "layer_norm": design.layer_norm,
    }
    for name, is_asked in asked.items():
        if is_asked:
            raise SettingError(
                f"{name} shapes the built-in networks, and cannot change your own network"
            )
    if not isinstance(network, nn.Module):
        required = [
            parameter
            for parameter in inspect.signature(network).parameters.values()
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        try:
            network = (
                network(encoder.shape, design.actions * design.atoms) if required else network()
            )
        except TypeError as error:
            raise SettingError(
                "network: a factory takes no arguments, or (input_shape, n_outputs), "
                f"here ({encoder.shape}, {design.actions * design.atoms}): {error}"
            ) from error
    if not isinstance(network, nn.Module):
        raise SettingError(f"network: the factory gave {network!r:.60}, not an nn.Module")
    if design.noisy and not any(isinstance(m, NoisyLinear) for m in network.modules()):
        raise SettingError("noisy needs a network with dqnkit.NoisyLinear layers; yours has none")
    return network
