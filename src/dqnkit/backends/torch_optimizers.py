"""The autograd backend's optimisers: torch's own, or the user's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from dqnkit.backends.optimizers import Adam, RMSProp
from dqnkit.errors import SettingError
from dqnkit.settings.validation import suggest

Factory = Callable[[list[nn.Parameter]], Any]
MOMENTS = ("exp_avg", "exp_avg_sq")


class CpuAdam:
    """torch's fused Adam, through its functional form.

    `torch.optim.Adam` takes a second to load, and half as long again to step a small network.
    This has the part of its interface that the backend uses.
    """

    def __init__(self, parameters: list[nn.Parameter], settings: Adam) -> None:
        self.parameters, self.settings = parameters, settings.settings()
        self.param_groups = [{"lr": 0.0}]
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    def step(self) -> None:
        used: list[Tensor] = [p for p in self.parameters if p.grad is not None]
        states = [self.state.get(p) or self._start(p) for p in used]
        steps, means, squares = ([state[key] for state in states] for key in ("step", *MOMENTS))
        gradients: Any = [p.grad for p in used]
        with torch.no_grad():
            adam(
                used, gradients, means, squares, [], steps, lr=self.param_groups[0]["lr"],
                fused=True, weight_decay=0.0, amsgrad=False, maximize=False, **self.settings,
            )  # fmt: skip

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.state = {
            self.parameters[index]: state | {"step": state["step"].float()}
            for index, state in saved["state"].items()
        }

    def _start(self, parameter: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(parameter) for name in MOMENTS}
        return self.state.setdefault(parameter, {"step": torch.zeros(()), **moments})


def optimizer_factory(optimizer: Any) -> Factory:
    """From the `optimizer` setting: a part, a name in `torch.optim`, a class or a factory."""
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
    # Fused kernels take a parameter for one block of memory, which a slice is not.
    is_whole = all(torch.empty_like(p).stride() == p.stride() for p in parameters)
    if is_whole and parameters[0].is_cpu:
        return CpuAdam(parameters, settings)
    betas = (settings.beta1, settings.beta2)
    return torch.optim.Adam(parameters, betas=betas, eps=settings.eps, fused=is_whole)


def gradient_norm(gradients: list[Tensor]) -> float:
    norms = list(map(torch.linalg.vector_norm, gradients))
    if norms[0].is_cpu:
        return math.hypot(*map(float, norms))
    return float(torch.linalg.vector_norm(torch.stack(norms)))  # one wait for the device
