"""Runs any `nn.Module`, on any device, with torch's autograd and optimisers."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqnkit.backends import cuda
from dqnkit.backends.backend import Backend, noisy_layers, to_arrays, to_tensors
from dqnkit.backends.optimizers import TINY_MOMENT
from dqnkit.backends.torch_optimizers import gradient_norm, optimizer_factory
from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.networks.cnn import CNN
from dqnkit.networks.mlp import MLP
from dqnkit.replay.batch import Batch
from dqnkit.spaces.encoding import Encoder, Inputs

FLUSH_EVERY = 128  # updates; too few for a moment to decay from TINY_MOMENT to a denormal
_NOTHING = nullcontext()


class AutogradBackend(Backend):
    name = "autograd"

    def __init__(
        self,
        network: nn.Module,
        optimizer: Any,
        has_target: bool,
        seed: int,
        encoder: Encoder,
        shape: tuple[int, int],
        device: torch.device,
        bfloat16: bool,
    ) -> None:
        self.arguments = (network, optimizer, has_target, seed, encoder, shape, device, bfloat16)
        self.device, self.bfloat16, self.shape = device, bfloat16, shape
        has_own_modes = any(type(m).train is not nn.Module.train for m in network.modules())
        is_plain = not has_own_modes and not isinstance(network, torch.jit.ScriptModule)
        self._plain_modules = [vars(m) for m in network.modules()] if is_plain else None
        self._scales = None if isinstance(network, CNN) else encoder.scales
        self._torch_rng = torch.Generator().manual_seed(seed).get_state()
        self._make_optimizer = optimizer_factory(optimizer)
        self._try_out(network.to(device), encoder)  # before the copy: it shapes lazy layers
        super().__init__(network, has_target, seed)
        if has_target:
            self.target.eval()
        self.trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
        if not self.trained:
            raise SettingError("network has no parameter that requires a gradient")
        self.steps = 0
        self._noise = torch.from_numpy(self.noise).to(device)
        self._lent = self._share_noise(network, 0)
        if has_target:
            self._lent += self._share_noise(self.target, 1)
        self._run_online: Callable[..., Tensor] = network
        self._run_target: Callable[..., Tensor] = self.target
        if device.type == "cuda" and type(network) in (MLP, CNN):
            self._run_online, self._run_target = cuda.Graphed(network), cuda.Graphed(self.target)
        self.draw_noise()
        # Once a block this large has been freed, glibc stops returning each update's scratch
        # memory to the system, whose page faults can cost a third of a CNN's update.
        np.empty(31 * 2**20, np.uint8)

    def __str__(self) -> str:
        return f"{super().__str__()} ({self.device}, {'bfloat16' if self.bfloat16 else 'float32'})"

    @functools.cached_property
    def optimizer(self) -> Any:
        """Made on first use: torch's take a second, which a policy need not wait."""
        return self._make_optimizer(list(self.trained.values()))

    def predict(self, inputs: Inputs, noisy: bool = False) -> Array:
        self._set_mode(training=False)
        with torch.inference_mode(), self._with_noise() if noisy else _NOTHING:
            return self._array(self.online(self._tensors(inputs)))

    def forward(self, obs: Inputs, next_obs: Inputs, double: bool) -> tuple[Array, Array, Array]:
        with self._updating():
            following = self._tensors(next_obs)
            with torch.no_grad():
                self._set_mode(training=False)
                target = self._array(self._run_target(following))
                chooser = self._array(self._run_online(following)) if double else target
            self._set_mode(training=True)
            self._outputs = self._run_online(self._tensors(obs))
        return self._array(self._outputs), chooser, target

    def forward_loss(self, loss: Callable[..., Tensor], batch: Batch) -> Array:
        """Run a user's loss. `backward` then takes a gradient for each of its entries."""

        def target(obs: Any) -> Tensor:
            with torch.no_grad():
                return self.target(obs).float()

        with self._updating():
            self._set_mode(training=True)
            tensors = Batch(
                *(
                    self._tensors(value) if name.endswith("obs") else self._send(value)
                    for name, value in batch._asdict().items()
                )
            )
            self._outputs = loss(lambda obs: self.online(obs).float(), target, tensors)
        if (shape := tuple(getattr(self._outputs, "shape", ()))) != (len(batch.action),):
            raise SettingError(
                f"rule: a Loss gives one loss for each of the batch's {len(batch.action)} "
                f"transitions, not the shape {shape}"
            )
        return self._outputs.float().numpy(force=True)

    def backward(self, gradient: Array) -> None:
        for parameter in self.trained.values():
            parameter.grad = None
        self._outputs.backward(self._send(gradient).view(self._outputs.shape))

    def step(self, lr: float, max_grad_norm: float | None) -> bool:
        gradients = [p.grad for p in self.trained.values() if p.grad is not None]
        norm = gradient_norm(gradients)
        if not math.isfinite(norm):
            return False
        if max_grad_norm and norm > max_grad_norm:
            torch._foreach_mul_(gradients, max_grad_norm / (norm + 1e-6))
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.steps += 1
        if self.steps % FLUSH_EVERY == 0:
            for state in self.optimizer.state.values():
                for moment in state.values():
                    if isinstance(moment, Tensor) and moment.is_floating_point():
                        moment.masked_fill_(moment.abs() < TINY_MOMENT, 0)
        return True

    def restart_optimizer(self) -> None:
        self.optimizer.state.clear()

    @torch.no_grad()
    def move_target(self, tau: float) -> None:
        pairs = [
            *zip(self.target.parameters(), self.online.parameters(), strict=True),
            *zip(self.target.buffers(), self.online.buffers(), strict=True),
        ]
        for target, online in pairs:
            if tau < 1 and target.is_floating_point():
                target.lerp_(online, tau)
            else:
                target.copy_(online)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "autograd": {"steps": self.steps, "rng": self._torch_rng.numpy()}
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if own := state.get("autograd"):
            self.steps, self._torch_rng = own["steps"], torch.tensor(own["rng"])

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Precision, noise, and a random stream of the network's own for its dropout."""
        generator = torch.default_generator
        hosts = generator.get_state()
        generator.set_state(self._torch_rng)
        try:
            precision = (
                torch.autocast(
                    self.device.type, torch.bfloat16, cache_enabled=self.device.type == "cpu"
                )
                if self.bfloat16
                else _NOTHING
            )
            with torch.enable_grad(), precision, self._with_noise():
                yield
        finally:
            self._torch_rng = generator.get_state()
            generator.set_state(hosts)

    def _with_noise(self) -> AbstractContextManager[None]:
        return _lending(self._lent) if self._lent else _NOTHING

    def _share_noise(self, network: nn.Module, row: int) -> list[tuple[Any, Tensor]]:
        layers = noisy_layers(network)
        sizes = [layer.in_features + layer.out_features for layer in layers]
        return list(zip(layers, self._noise[row].split(sizes), strict=True)) if layers else []

    def _apply_noise(self) -> None:
        self._noise.copy_(torch.from_numpy(self.noise))

    def _set_mode(self, training: bool) -> None:
        if self.online.training == training:
            return
        if self._plain_modules is None:
            self.online.train(training)
        for attributes in self._plain_modules or ():  # what `train` does, in a tenth of the time
            attributes["training"] = training

    def _send(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else cuda.send(tensor, self.device)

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

    def _try_out(self, network: nn.Module, encoder: Encoder) -> None:
        blank = encoder.blank_inputs(2)
        actions, atoms = self.shape
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.set_rng_state(self._torch_rng)
                outputs = network.eval()(self._tensors(blank))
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

    def _get_moments(self) -> dict[str, dict[str, Any]]:
        state = self.optimizer.state
        return {name: to_arrays(state[p]) for name, p in self.trained.items() if p in state}

    def _set_moments(self, moments: dict[str, dict[str, Any]]) -> None:
        state = {}
        for index, (name, parameter) in enumerate(self.trained.items()):
            if name in moments:
                state[index] = values = to_tensors(moments[name])
                for kind, value in values.items():  # fused kernels assume the parameter's layout
                    if isinstance(value, Tensor) and value.ndim and value.shape == parameter.shape:
                        values[kind] = torch.empty_like(parameter).copy_(value)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


@contextmanager
def _lending(noises: list[tuple[Any, Tensor]]) -> Iterator[None]:
    for layer, noise in noises:
        layer.noise = noise
    try:
        yield
    finally:
        for layer, _ in noises:
            layer.noise = None
