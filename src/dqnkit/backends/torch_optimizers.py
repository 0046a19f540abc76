"""The autograd backend's optimisers: torch's, the user's, or ours for a small network."""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from dqnkit.backends.backend import Moments, decays, to_arrays, to_tensors
from dqnkit.backends.flat import Layout
from dqnkit.backends.flat_optimizer import FlatOptimizer
from dqnkit.backends.optimizers import TINY_MOMENT, Adam, RMSProp
from dqnkit.errors import SettingError
from dqnkit.settings.validation import suggest

Factory = Callable[[list[nn.Parameter]], Any]
FLUSH_EVERY = 128  # steps; too few for a moment to decay from TINY_MOMENT to a denormal
FEW_PARAMETERS = 500_000


class Stepper(Protocol):
    """Applies the `grad` of each of a network's parameters that has one."""

    def step(
        self, lr: float, max_norm: float | None, count: int, weight_decay: float = 0.0
    ) -> bool:
        """As `Backend.step`. `count` steps have been taken so far."""

    def restart(self) -> None: ...

    def get_moments(self) -> Moments: ...

    def set_moments(self, moments: Moments) -> None: ...


def stepper_for(network: nn.Module, optimizer: object) -> Stepper:
    parameters = list(network.parameters())
    is_plain = all(p.is_cpu and p.dtype == torch.float32 and p.is_contiguous() for p in parameters)
    is_small = sum(map(Tensor.numel, parameters)) < FEW_PARAMETERS
    if isinstance(optimizer, Adam | RMSProp) and is_plain and is_small:
        return CompiledStepper(network, optimizer)
    return TorchStepper(network, _factory(optimizer))


class CompiledStepper:
    """The dense backend's optimiser. torch's takes a second to load, and four times as long to
    clip and step a 64×64 network."""

    def __init__(self, network: nn.Module, settings: Adam | RMSProp) -> None:
        self.parameters = dict(network.named_parameters())
        self.optimizer = optimizer = FlatOptimizer(settings, Layout(network, for_products=False))
        self.restart, self.get_moments = optimizer.restart, optimizer.get_moments
        self.set_moments = optimizer.set_moments
        views = optimizer.layout.split(optimizer.gradient)
        self._gradients = {name: torch.from_numpy(view) for name, view in views.items()}
        self._addresses: dict[str, int] | None = None  # of the parameters last trained

    def step(
        self, lr: float, max_norm: float | None, count: int, weight_decay: float = 0.0
    ) -> bool:
        addresses = {}
        for name, parameter in self.parameters.items():
            if (gradient := parameter.grad) is not None:
                self._gradients[name].copy_(gradient)
                addresses[name] = parameter.data_ptr()
        if addresses != self._addresses:
            self._record(list(addresses))
        return self.optimizer.step(lr, max_norm, weight_decay)

    def _record(self, names: list[str]) -> None:
        trained = {name: self.parameters[name] for name in names}
        for parameter in trained.values():  # the user may have given it other memory
            parameter.data = parameter.data.to("cpu", torch.float32).contiguous()
        # In one job, since torch's own threads hold the other cores.
        self.optimizer.train({name: p.detach().numpy() for name, p in trained.items()}, 1)
        self._addresses = {name: parameter.data_ptr() for name, parameter in trained.items()}


class TorchStepper:
    def __init__(self, network: nn.Module, factory: Factory) -> None:
        self.parameters, self._factory = dict(network.named_parameters()), factory

    @functools.cached_property
    def optimizer(self) -> Any:
        """Made on first use: torch's take a second, which a policy need not wait."""
        return self._factory(list(self.parameters.values()))

    def step(
        self, lr: float, max_norm: float | None, count: int, weight_decay: float = 0.0
    ) -> bool:
        used = [p for p in self.parameters.values() if p.grad is not None]
        norm = nn.utils.get_total_norm([p.grad for p in used if p.grad is not None])
        if not math.isfinite(norm):
            return False
        if max_norm and norm > max_norm:
            nn.utils.clip_grads_with_norm_(used, max_norm, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        for name, parameter in self.parameters.items() if weight_decay else ():
            if parameter.grad is not None and decays(name, parameter.ndim):
                parameter.data.mul_(1 - lr * weight_decay)
        self.optimizer.step()
        if (count + 1) % FLUSH_EVERY == 0:
            for state in self.optimizer.state.values():
                for moment in state.values():
                    if isinstance(moment, Tensor) and moment.is_floating_point():
                        moment.masked_fill_(moment.abs() < TINY_MOMENT, 0)
        return True

    def restart(self) -> None:
        self.optimizer.state.clear()

    def get_moments(self) -> Moments:
        state = self.optimizer.state
        return {name: to_arrays(state[p]) for name, p in self.parameters.items() if p in state}

    def set_moments(self, moments: Moments) -> None:
        state = {}
        for index, (name, parameter) in enumerate(self.parameters.items()):
            if name in moments:
                state[index] = values = to_tensors(moments[name])
                for kind, value in values.items():  # fused kernels assume the parameter's layout
                    if isinstance(value, Tensor) and value.ndim and value.shape == parameter.shape:
                        values[kind] = torch.empty_like(parameter).copy_(value)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


def _factory(optimizer: Any) -> Factory:
    """From the `optimizer` setting: ours, a name in `torch.optim`, a class or a factory."""
    if isinstance(optimizer, Adam):
        return functools.partial(_adam, optimizer)
    if isinstance(optimizer, RMSProp):
        return functools.partial(
            torch.optim.RMSprop, alpha=optimizer.alpha, eps=optimizer.eps, foreach=True
        )
    if isinstance(optimizer, str):
        known = {
            name.lower(): value
            for name, value in vars(torch.optim).items()
            if isinstance(value, type) and torch.optim.Optimizer in value.__mro__[1:]
        }
        if optimizer.lower() not in known:
            raise SettingError(f"optimizer cannot be {optimizer!r}; {suggest(optimizer, known)}")
        optimizer = known[optimizer.lower()]
    if "lr" in getattr(optimizer, "keywords", ()):
        raise SettingError("optimizer: give the rate as lr, not inside the optimizer")

    def make(parameters: list[nn.Parameter]) -> Any:
        try:
            return optimizer(parameters, lr=1e-3)  # each step sets the real rate
        except TypeError as error:
            raise SettingError(f"optimizer: a factory takes (parameters, lr): {error}") from error

    return make


def _adam(settings: Adam, parameters: list[nn.Parameter]) -> Any:
    # Fused kernels take a parameter for one block of floats, which a slice is not.
    is_whole = all(
        p.is_floating_point() and torch.empty_like(p).stride() == p.stride() for p in parameters
    )
    betas = (settings.beta1, settings.beta2)
    return torch.optim.Adam(parameters, betas=betas, eps=settings.eps, fused=is_whole)
