"""Chooses and makes the network for an observation space."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from dqnkit.errors import SettingError
from dqnkit.networks.cnn import CNN
from dqnkit.networks.layers import NetworkOptions, NoisyLinear, Rescale
from dqnkit.networks.mlp import MLP
from dqnkit.settings.validation import suggest
from dqnkit.spaces.encoding import VECTOR, Encoder

DEFAULT_HIDDEN = {
    "mlp": [128, 128],
    "nature": [512],
    "small": [128],
    "board": [128, 64],
    "impala": [256],
}
SCREEN_SIDE, SCREEN_HIDDEN = 64, [256]  # an image that large gets a wider layer by default


def default_shape(
    name: str | None, hidden: Sequence[int] | None, encoder: Encoder
) -> tuple[str, list[int]]:
    """The built-in network and its widths, where the user has left them to the space."""
    if name is None:
        sides = [min(encoder.shapes[image][1:]) for image in encoder.scales]
        name = "small" if sides else "mlp"
        if hidden is None and min(sides, default=0) >= SCREEN_SIDE:
            hidden = SCREEN_HIDDEN
    if name not in DEFAULT_HIDDEN:
        raise SettingError(f"network cannot be {name!r}; {suggest(name, DEFAULT_HIDDEN)}")
    return name, list(DEFAULT_HIDDEN[name] if hidden is None else hidden)


def build_network(
    network: Any, hidden: Sequence[int] | None, encoder: Encoder, options: NetworkOptions, seed: int
) -> nn.Module:
    """`network` is a built-in name, a module, or a factory of one."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if isinstance(network, str):
            return _built_in(network, hidden, encoder, options)
        return _own(network, hidden, encoder, options)


def _built_in(name: str, hidden: Any, encoder: Encoder, options: NetworkOptions) -> nn.Module:
    if options.implicit and not hidden:
        raise SettingError("rule: implicit needs a hidden layer, whose output its levels multiply")
    if options.memory and not hidden:
        raise SettingError("memory needs a hidden layer, whose output it remembers")
    if options.memory and len(hidden) == 1:  # a second one reads the state
        hidden = [*hidden, *hidden]
    rescale = None
    if VECTOR in encoder.shapes:
        rescale = Rescale(math.prod(encoder.shapes[VECTOR]), getattr(torch, encoder.dtype.name))
    if name == "mlp":
        if encoder.scales or rescale is None:
            raise SettingError("network mlp takes no images: add flatten to preprocess")
        return MLP(rescale, hidden, options)
    if not encoder.scales:
        raise SettingError(f"network {name} needs images, but observations are {encoder.space}")
    return CNN(name, encoder.shapes, encoder.scales, rescale, hidden, options)


def _own(
    network: Any, hidden: Sequence[int] | None, encoder: Encoder, options: NetworkOptions
) -> nn.Module:
    asked = {
        "rule: implicit": options.implicit,
        "memory": options.memory,
        "hidden": hidden is not None,
        "dueling": options.dueling,
        "layer_norm": options.layer_norm,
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
                network(encoder.shape, options.actions * options.atoms) if required else network()
            )
        except TypeError as error:
            raise SettingError(
                "network: a factory takes no arguments, or (input_shape, n_outputs), "
                f"here ({encoder.shape}, {options.actions * options.atoms}): {error}"
            ) from error
    if not isinstance(network, nn.Module):
        raise SettingError(f"network: the factory gave {network!r:.60}, not an nn.Module")
    if options.noisy and not any(isinstance(m, NoisyLinear) for m in network.modules()):
        raise SettingError("noisy needs a network with dqnkit.NoisyLinear layers; yours has none")
    return network
