"""Runs any `nn.Module`, on any device, with torch's autograd and optimisers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from dqnkit.backends.backend import (
    Networks,
    State,
    from_sequences,
    level_embedding,
    load_weights,
    weights_of,
)
from dqnkit.backends.devices import RandomStream, repeatable
from dqnkit.backends.modes import Modes
from dqnkit.backends.torch_optimizers import stepper_for
from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.networks.cnn import CNN
from dqnkit.networks.layers import BuiltIn
from dqnkit.replay.batch import Batch
from dqnkit.spaces.encoding import Encoder, Inputs
from dqnkit.spaces.memory import ROWS, blank_memory, leave_states, with_memory

_NOTHING = nullcontext()


class AutogradBackend:
    """A `Backend` that takes every network."""

    name = "autograd"

    def __init__(
        self, network: nn.Module, optimizer: object, has_target: bool, seed: int,
        encoder: Encoder, shape: tuple[int, int], device: torch.device, bfloat16: bool,
    ) -> None:  # fmt: skip
        self._arguments = (network, optimizer, has_target, seed, encoder, shape, device, bfloat16)
        self.device, self.bfloat16, self.shape = device, bfloat16, shape
        self._scales = None if isinstance(network, CNN) else encoder.scales
        self._random = RandomStream(seed, device)
        self._modes = Modes(network.to(device))
        self._running = threading.RLock()  # a pass borrows the modules' modes and noise
        self._embedding = level_embedding(network)
        self._memory = network.head.options.memory if isinstance(network, BuiltIn) else 0
        self.levels = np.zeros((0, 0), np.float32)
        self._try_out(network, encoder, seed)  # before the copy: it shapes lazy layers
        self.networks = Networks(network, has_target, seed)
        self.online, self.target = self.networks.online, self.networks.target
        if has_target:
            self.target.eval()
        self.parameters = dict(network.named_parameters())
        if not any(parameter.requires_grad for parameter in self.parameters.values()):
            raise SettingError("network has no parameter that requires a gradient")
        self.stepper, self.steps = stepper_for(network, optimizer), 0
        self._noise = torch.from_numpy(self.networks.noise).to(device)
        self._noisy_layers: list[tuple[Any, Tensor]] = [
            (each.get_submodule(name), noise[place])
            for each, noise in zip(self.networks.distinct, self._noise, strict=False)
            for name, place in self.networks.noise_places.items()
        ]
        self.draw_noise()
        # Once a block this large has been freed, glibc stops handing each update's scratch memory
        # back to the system. That takes a tenth off an update of a user's own Nature CNN.
        np.empty(31 * 2**20, np.uint8)

    def __str__(self) -> str:
        return f"{self.name} backend ({self.device}, {'bfloat16' if self.bfloat16 else 'float32'})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is built anew, since it could not share memory as we do."""
        return type(self), self._arguments, self.get_state()

    def __setstate__(self, state: State) -> None:
        self.set_state(state)

    def predict(self, inputs: Inputs, noisy: bool = False) -> Array:
        with self._evaluating(noisy), torch.inference_mode():
            return self._array(self._run_online(inputs))

    def forward(
        self, obs: Inputs, next_obs: Inputs, double: bool, target_now: bool = False
    ) -> tuple[Array, ...]:
        rows = next_obs.get(ROWS) if isinstance(next_obs, dict) else None
        with self._evaluating(True), self._random.in_use(), self._precision():
            following, is_flat = self._tensors(next_obs if rows is None else obs), rows is None
            with torch.no_grad():
                target = self._array(self.target(following))
                chooser = self._array(self.online(following)) if double and is_flat else target
                now = (
                    [self._array(self.target(self._tensors(obs)))] if target_now and is_flat else []
                )
            self._modes.train()
            if embedding := self._embedding:
                self.levels = self.networks.draw_levels(len(target))
                embedding.levels = self._send(self.levels)
            with torch.enable_grad():
                self._outputs: Tensor = self._run_online(obs)
        if rows is not None:
            return from_sequences(self._array(self._outputs), target, rows, double, target_now)
        return self._array(self._outputs), chooser, target, *now

    def forward_loss(self, loss: Callable[..., Tensor], batch: Batch) -> Array:
        def target(obs: Any) -> Any:
            with torch.no_grad():
                return self.target(obs).float()

        tensors = Batch._make(
            self._tensors(value) if name.endswith("obs") else self._send(value)
            for name, value in batch._asdict().items()
        )
        with self._evaluating(True), self._random.in_use(), self._precision(), torch.enable_grad():
            self._modes.train()
            self._outputs = loss(lambda obs: self.online(obs).float(), target, tensors)
        if self._memory:
            self.predict(batch.obs)  # for its states
        if (shape := tuple(getattr(self._outputs, "shape", ()))) != (len(batch.action),):
            raise SettingError(
                f"rule: a Loss gives one loss for each of the batch's {len(batch.action)} "
                f"transitions, not the shape {shape}"
            )
        return self._outputs.float().numpy(force=True)

    def backward(self, gradient: Array) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None
        if any(parameter.requires_grad for parameter in self.parameters.values()):
            with repeatable(self.device):
                self._outputs.backward(self._send(gradient).view(self._outputs.shape))

    def step(self, lr: float, max_grad_norm: float | None, weight_decay: float = 0.0) -> bool:
        is_applied = self.stepper.step(lr, max_grad_norm, self.steps, weight_decay)
        self.steps += is_applied
        return is_applied

    def draw_noise(self) -> None:
        if self.networks.noise_places:
            self.networks.draw_noise()
            self._noise.copy_(torch.from_numpy(self.networks.noise))

    def restart_optimizer(self) -> None:
        self.stepper.restart()

    def move_target(self, tau: float) -> None:
        pairs = [
            *zip(self.target.parameters(), self.online.parameters(), strict=True),
            *zip(self.target.buffers(), self.online.buffers(), strict=True),
        ]
        with torch.no_grad():
            for target, online in pairs:
                if tau < 1 and target.is_floating_point():
                    target.lerp_(online, tau)
                else:
                    target.copy_(online)

    def edit(self, change: Callable[[nn.Module], None]) -> None:
        self.networks.edit(change)

    def get_weights(self) -> State:
        return weights_of(self.online)

    def set_weights(self, weights: State) -> None:
        load_weights(self.online, weights)

    def get_state(self) -> State:
        return self.networks.get_state() | {
            "optimizer": self.stepper.get_moments(),
            "autograd": {"steps": self.steps, "rng": self._random.state.numpy()},
        }

    def set_state(self, state: State) -> None:
        self.networks.set_state(state)
        self._noise.copy_(torch.from_numpy(self.networks.noise))
        self.stepper.set_moments(state["optimizer"])
        if own := state.get("autograd"):  # the dense backend has none
            self.steps, self._random.state = own["steps"], torch.tensor(own["rng"])

    @contextmanager
    def _evaluating(self, noisy: bool) -> Iterator[None]:
        lent = self._noisy_layers if noisy else ()
        with self._running, repeatable(self.device):
            try:
                self._modes.evaluate()
                for layer, noise in lent:
                    layer.noise = noise
                yield
            finally:
                self._modes.restore()
                for layer, _ in lent:
                    layer.noise = None
                if self._embedding:
                    self._embedding.levels = None

    def _run_online(self, inputs: Inputs) -> Tensor:
        network: Any = self.online
        if not self._memory:
            return cast(Tensor, network(self._tensors(inputs)))
        outputs, states = network.unroll(self._tensors(inputs))
        leave_states(inputs, states.numpy(force=True))
        return cast(Tensor, outputs)

    def _precision(self) -> Any:
        return torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else _NOTHING

    def _send(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)

    def _tensors(self, inputs: Inputs, name: str | None = None) -> Any:
        if isinstance(inputs, dict):
            return {key: self._tensors(array, key) for key, array in inputs.items()}
        tensor = self._send(inputs)
        if self._scales and tensor.ndim == 4:
            return tensor.float() * self._scales[name or next(iter(self._scales))]
        return tensor

    def _array(self, outputs: Tensor) -> Array:
        array = (outputs if outputs.dtype == torch.float32 else outputs.float()).numpy(force=True)
        return np.ascontiguousarray(array).reshape(len(array), *self.shape)

    def _try_out(self, network: nn.Module, encoder: Encoder, seed: int) -> None:
        blank = encoder.blank_inputs(2)
        actions, atoms = self.shape
        if self._memory:
            blank = with_memory(blank, encoder, blank_memory(2, actions, self._memory))
        try:
            with self._evaluating(False), torch.no_grad(), RandomStream(seed, self.device).in_use():
                outputs = network(self._tensors(blank))
        except (RuntimeError, TypeError, AttributeError, KeyError) as error:
            raise SettingError(
                f"network fails on float32 inputs of shape {encoder.shape}: {error}"
            ) from error
        shape = tuple(outputs.shape[1:]) if isinstance(outputs, Tensor) else type(outputs).__name__
        if shape not in [(actions * atoms,), (actions, atoms)]:
            raise SettingError(
                f"network gives {shape} for each observation, but {actions * atoms} outputs are "
                f"needed: {atoms} for each of {actions} actions"
            )
