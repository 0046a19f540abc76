"""Training rewards: `[skiing_gates, {scale: 0.002}]`. Scores never pass through these."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.settings.validation import Component

CONTEXT = ("obs", "action", "next_obs", "terminated", "truncated", "info")


class Reward(Component):
    """One step of the `reward` list: called with the reward, and any of `CONTEXT` that it names."""

    homes = ("dqnkit.envs.atari", "dqnkit.envs.retro.sonic")
    takes_arrays: ClassVar[bool] = False  # whether it also serves a whole vector env at once


@dataclass
class Scale(Reward):
    """Multiply by `factor`."""

    kind = "scale"
    takes_arrays = True
    factor: float

    def __call__(self, reward: Any) -> Any:
        return reward * self.factor


@dataclass
class Clip(Reward):
    """Hold between `low` and `high`."""

    kind = "clip"
    takes_arrays = True
    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise SettingError(f"clip takes [low, high], but {self.low} is not below {self.high}")

    def __call__(self, reward: Any) -> Any:
        return np.minimum(np.maximum(reward, self.low), self.high)


class Sign(Reward):
    """−1, 0 or 1."""

    kind = "sign"
    takes_arrays = True

    def __call__(self, reward: Any) -> Any:
        return np.sign(reward)


@dataclass
class Death(Reward):
    """Subtract `penalty` when the episode terminates."""

    kind = "death"
    takes_arrays = True
    penalty: float = 1.0

    def __call__(self, reward: Any, terminated: Any) -> Any:
        return reward - self.penalty * terminated


class Shaper:
    """One env's own copy of the reward steps."""

    def __init__(self, steps: Sequence[Any]) -> None:
        self.steps = [copy.deepcopy(s) if hasattr(s, "reset") else s for s in steps]
        self._names = [_context_names(step) for step in self.steps]
        self._keeps_obs = any("obs" in names for names in self._names)
        self._obs: Any = None

    @property
    def has_state(self) -> bool:
        return self._keeps_obs or any(hasattr(step, "reset") for step in self.steps)

    def reset(self, obs: Any, info: dict[str, Any]) -> None:
        self._remember(obs)
        for step in self.steps:
            if hasattr(step, "reset"):
                step.reset(obs, info)

    def __call__(self, reward: Any, **context: Any) -> Any:
        context["obs"] = self._obs
        for step, names in zip(self.steps, self._names, strict=True):
            reward = step(reward, **{name: context[name] for name in names})
        self._remember(context["next_obs"])
        return reward

    def _remember(self, obs: Any) -> None:
        if self._keeps_obs:
            self._obs = copy.deepcopy(obs)  # the env may change it in place


def _context_names(step: Any) -> list[str]:
    if isinstance(step, np.ufunc) or inspect.isbuiltin(step):
        return []
    _, *others = inspect.signature(step).parameters.values()
    for other in others:
        if other.kind is other.VAR_KEYWORD:
            return list(CONTEXT)
        if other.name not in CONTEXT and other.default is other.empty:
            raise SettingError(
                f"reward: a step takes the reward and then any of {', '.join(CONTEXT)} by name, "
                f"not {other.name!r}"
            )
    return [other.name for other in others if other.name in CONTEXT]
