"""What the two backends have in common: an online network, its target, noise, and saved state."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqnkit.errors import FileError
from dqnkit.kernels import Array
from dqnkit.networks.layers import NoisyLinear
from dqnkit.replay.batch import Batch
from dqnkit.spaces.encoding import Inputs


class Backend:
    """Outputs are float32 arrays of (batch, actions, atoms)."""

    name: str
    arguments: tuple[Any, ...]  # those that it was made with

    def __init__(self, network: nn.Module, has_target: bool, seed: int) -> None:
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False) if has_target else network
        self.rng = np.random.default_rng(seed)
        count = sum(layer.in_features + layer.out_features for layer in noisy_layers(network))
        self.noise = np.zeros((2, count), np.float32)  # the online network's, and the target's

    def __str__(self) -> str:
        return f"{self.name} backend"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is built anew, since it could not share memory as we do."""
        return type(self), self.arguments, self.get_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.set_state(state)

    def predict(self, inputs: Inputs, noisy: bool = False) -> Array:
        """The online network's outputs. Changes nothing."""
        raise NotImplementedError

    def forward(self, obs: Inputs, next_obs: Inputs, double: bool) -> tuple[Array, Array, Array]:
        """The outputs that rules call online, chooser and target."""
        raise NotImplementedError

    def forward_loss(self, loss: Callable[..., Tensor], batch: Batch) -> Array:
        """Run a user's loss. `backward` then takes a gradient for each of its entries."""
        raise NotImplementedError

    def backward(self, gradient: Array) -> None:
        """Take the gradient of the last online outputs back to the parameters."""
        raise NotImplementedError

    def step(self, lr: float, max_grad_norm: float | None) -> bool:
        """Clip and apply the gradient. False, with nothing changed, if it is not finite."""
        raise NotImplementedError

    def restart_optimizer(self) -> None:
        """Forget the moments of earlier gradients."""
        raise NotImplementedError

    def move_target(self, tau: float) -> None:
        """Move the target's parameters and buffers `tau` of the way to the online network's."""
        raise NotImplementedError

    @torch.no_grad()
    def edit(self, change: Callable[[nn.Module], None]) -> None:
        """Make the same change, in place, to the online network and to its target."""
        change(self.online)
        if self.target is not self.online:
            change(self.target)
        self._apply_noise()

    def draw_noise(self) -> None:
        if self.noise.size:
            normal = self.rng.standard_normal(self.noise.shape, np.float32)
            np.copysign(np.sqrt(abs(normal)), normal, out=self.noise)
            self._apply_noise()

    def get_weights(self) -> dict[str, Any]:
        return weights_of(self.online)

    def set_weights(self, weights: dict[str, Any]) -> None:
        load_weights(self.online, weights)

    def get_state(self) -> dict[str, Any]:
        """All but the online network's weights."""
        return {
            "target": None if self.target is self.online else weights_of(self.target),
            "optimizer": self._get_moments(),
            "rng": self.rng.bit_generator.state,
            "noise": self.noise,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if state["target"] is not None:
            load_weights(self.target, state["target"])
        self._set_moments(state["optimizer"])
        self.rng.bit_generator.state = state["rng"]
        self.noise[:] = state["noise"]
        self._apply_noise()

    def _apply_noise(self) -> None:
        raise NotImplementedError

    def _get_moments(self) -> dict[str, dict[str, Any]]:
        """The optimiser's state, by parameter name and then by torch's names."""
        raise NotImplementedError

    def _set_moments(self, moments: dict[str, dict[str, Any]]) -> None:
        raise NotImplementedError


def noisy_layers(network: nn.Module) -> list[NoisyLinear]:
    return [layer for layer in network.modules() if isinstance(layer, NoisyLinear)]


def to_arrays(values: dict[str, Any]) -> dict[str, Any]:
    return {k: v.numpy(force=True) if isinstance(v, Tensor) else v for k, v in values.items()}


def to_tensors(values: dict[str, Any]) -> dict[str, Any]:
    return {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}


def weights_of(network: nn.Module) -> dict[str, Any]:
    return to_arrays(network.state_dict())


def load_weights(network: nn.Module, weights: dict[str, Any]) -> None:
    try:
        network.load_state_dict(to_tensors(weights))
    except RuntimeError as error:
        reason = " ".join(str(error).split())
        raise FileError(f"the saved weights do not fit the network: {reason}") from error
