"""Which of a network's modules are in training mode, and when."""

import operator
from collections.abc import Iterator

import torch
from torch import nn

from dqnkit.networks.cnn import CNN, PixelConv, Residual
from dqnkit.networks.layers import Head, LevelEmbedding, NoisyLinear, Rescale
from dqnkit.networks.mlp import MLP

# Modules that do the same in either mode. Setting a mode costs as much as a small layer's work.
_MODELESS = {
    nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Identity, nn.Flatten, nn.Linear, nn.Conv2d,
    nn.MaxPool2d, nn.LayerNorm, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh,
    nn.Sigmoid, MLP, CNN, Head, NoisyLinear, PixelConv, Rescale, Residual, LevelEmbedding,
}  # fmt: skip


class Modes:
    """Sets modes for a pass. `restore` puts the user's own back, so they can always be read.

    A module trains only in an update's online pass. Even then it does not if it is frozen, by
    having parameters of which none requires a gradient, or if the user has put it, and not the
    whole network, in eval mode. So a frozen batch norm keeps its statistics.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._modules = [m for m in network.modules() if type(m) not in _MODELESS]
        self._parameters = list(network.parameters())
        self._has_own_way = isinstance(network, torch.jit.ScriptModule) or any(
            type(module).train is not nn.Module.train for module in self._modules
        )
        self._found: list[bool] = []
        self._was_training = network.training
        self._frozen_for: list[bool] = []
        self._frozen: set[nn.Module] = set()

    def evaluate(self) -> None:
        if not self._modules:
            return
        self._was_training = self.network.training
        self._found = [module.training for module in self._modules]
        if self._has_own_way:
            self.network.eval()
        self._set([False] * len(self._modules))

    def train(self) -> None:
        """This follows `evaluate`."""
        if not self._modules:
            return
        if (flags := [p.requires_grad for p in self._parameters]) != self._frozen_for:
            self._frozen, self._frozen_for = set(_frozen_modules(self.network)), flags
        allowed = [True] * len(self._modules)
        if self._has_own_way:  # which may keep some modules in eval mode
            self.network.train()
            allowed = [module.training for module in self._modules]
        if self._was_training:
            allowed = list(map(operator.and_, allowed, self._found))
        thawed = (module not in self._frozen for module in self._modules)
        self._set(list(map(operator.and_, allowed, thawed)))

    def restore(self) -> None:
        if self._has_own_way:
            self.network.train(self._was_training)
        if self._found:
            self._set(self._found)

    def _set(self, modes: list[bool]) -> None:
        for module, mode in zip(self._modules, modes, strict=True):
            if module.training != mode:
                module.training = mode


def _frozen_modules(module: nn.Module) -> Iterator[nn.Module]:
    flags = [parameter.requires_grad for parameter in module.parameters()]
    if flags and not any(flags):
        yield from module.modules()
    else:
        for child in module.children():
            yield from _frozen_modules(child)
