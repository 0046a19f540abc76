"""What a backend does, and the state that every backend has."""

import copy
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from dqnkit.errors import FileError
from dqnkit.kernels import Array
from dqnkit.networks.layers import LevelEmbedding, NoisyLinear
from dqnkit.replay.batch import Batch
from dqnkit.spaces.encoding import Inputs

State: TypeAlias = dict[str, Any]  # arrays and plain values, as they are saved
Moments: TypeAlias = dict[str, State]  # an optimiser's: by parameter, and then by torch's names
ONLINE = 0  # its place among the networks; the target is the last


class Backend(Protocol):
    """Runs an online network and its target. Outputs are float32, of (batch, actions, atoms).

    There are two: `DenseBackend` in dense.py, and `AutogradBackend` in autograd.py.
    In the inputs of a network with memory, they leave its new states: see spaces/memory.py.
    An update calls `forward` or `forward_loss`, and then `backward`, `step` and `draw_noise`.
    """

    name: str
    online: nn.Module
    target: nn.Module  # the online network itself, where there is no target network
    levels: Array  # with IQN: the (batch, atoms) random levels of the last online outputs

    def predict(self, inputs: Inputs, noisy: bool = False) -> Array:
        """The online network's outputs. Changes nothing, and several threads may call it.

        But a `noisy` one is for the thread that trains, and the next may reuse its array.
        """

    def forward(
        self, obs: Inputs, next_obs: Inputs, double: bool, target_now: bool = False
    ) -> tuple[Array, ...]:
        """The online network's outputs for `obs`; the chooser's and the target's for `next_obs`;
        and with `target_now`, the target's for `obs`. The next call reuses the arrays."""

    def forward_loss(self, loss: Callable[..., Tensor], batch: Batch) -> Array:
        """A user's loss for each transition. `backward` then takes a gradient for each."""

    def backward(self, gradient: Array) -> None:
        """Take the gradient of the last online outputs back to the parameters."""

    def step(self, lr: float, max_grad_norm: float | None, weight_decay: float = 0.0) -> bool:
        """Clip and apply the gradient. False, with nothing changed, if it is not finite.

        A parameter that requires no gradient is frozen, and stays as it is. Those that
        `decays` names first shrink by `lr` × `weight_decay`, as in AdamW.
        """

    def draw_noise(self) -> None:
        """Give the noisy layers of both networks new noise."""

    def restart_optimizer(self) -> None:
        """Forget the moments of earlier gradients."""

    def move_target(self, tau: float) -> None:
        """Move the target `tau` of the way to the online network."""

    def edit(self, change: Callable[[nn.Module], None]) -> None:
        """Make the same change, in place, to the online network and to its target."""

    def get_weights(self) -> State:
        """The online network's `state_dict`, as arrays."""

    def set_weights(self, weights: State) -> None: ...

    def get_state(self) -> State:
        """All but the online network's weights. Either backend can go on from it."""

    def set_state(self, state: State) -> None: ...


def from_sequences(
    online: Array, target: Array, following: Array, double: bool, target_now: bool
) -> tuple[Array, ...]:
    """What `forward` gives, from just two passes: the next observations are among the rows."""
    next_target = target[following]
    chooser = online[following] if double else next_target
    return (online, chooser, next_target, target)[: 3 + target_now]


def decays(name: str, dimensions: int) -> bool:
    """Matrices and filters do. Biases, norms and the sizes of noise do not."""
    return dimensions > 1 and not name.endswith("_sigma")


class Networks:
    """An online network, its target, and their random numbers: noise, and IQN's levels."""

    def __init__(self, online: nn.Module, has_target: bool, seed: int) -> None:
        self.online = online
        self.target = copy.deepcopy(online).requires_grad_(False) if has_target else online
        self.distinct = [self.online, self.target][: 1 + has_target]
        self.rng = np.random.default_rng(seed)
        # A layer has a number for each input and then for each output, in each network's row.
        self.noise_places: dict[str, slice] = {}
        count = 0
        for name, layer in online.named_modules():
            if isinstance(layer, NoisyLinear):
                start, count = count, count + layer.in_features + layer.out_features
                self.noise_places[name] = slice(start, count)
        self.noise = np.zeros((2, count), np.float32)
        self.embedding = level_embedding(online)

    def draw_noise(self) -> None:
        normal = self.rng.standard_normal(self.noise.shape, np.float32)
        np.copysign(np.sqrt(abs(normal)), normal, out=self.noise)

    def draw_levels(self, rows: int) -> Array:
        return self.rng.random((rows, self.embedding.count if self.embedding else 0), np.float32)

    def edit(self, change: Callable[[nn.Module], None]) -> None:
        with torch.no_grad():
            for network in self.distinct:
                change(network)

    def get_state(self) -> State:
        return {
            "target": None if self.target is self.online else weights_of(self.target),
            "rng": self.rng.bit_generator.state,
            "noise": self.noise,
        }

    def set_state(self, state: State) -> None:
        if state["target"] is not None:
            load_weights(self.target, state["target"])
        self.rng.bit_generator.state = state["rng"]
        self.noise[:] = state["noise"]


def level_embedding(network: nn.Module) -> LevelEmbedding | None:
    return next((each for each in network.modules() if isinstance(each, LevelEmbedding)), None)


def to_arrays(values: State) -> State:
    return {k: v.numpy(force=True) if isinstance(v, Tensor) else v for k, v in values.items()}


def to_tensors(values: State) -> State:
    return {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}


def weights_of(network: nn.Module) -> State:
    return to_arrays(network.state_dict())


def load_weights(network: nn.Module, weights: State) -> None:
    try:
        network.load_state_dict(to_tensors(weights))
    except RuntimeError as error:
        reason = " ".join(str(error).split())
        raise FileError(f"the saved weights do not fit the network: {reason}") from error
