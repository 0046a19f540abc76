"""Schedules for epsilon and the learning rate. None depends on the length of the run."""

import copy
import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from dqnkit.errors import SettingError
from dqnkit.settings.validation import Component, Count, Function, NonNegative, Written

Factor = Annotated[float, Field(gt=0, lt=1)]
Clock = Literal["step", "episode"]


@dataclass
class Schedule(Component):
    """A number that goes from `start` to `end`."""

    start: NonNegative
    end: NonNegative

    def value(self, steps: int, episodes: int) -> float:
        raise NotImplementedError


@dataclass
class Linear(Schedule):
    """A straight line over `steps` steps, or that many episodes, and then `end`."""

    kind = "linear"
    steps: Count
    per: Clock = "step"

    def value(self, steps: int, episodes: int) -> float:
        share = (steps if self.per == "step" else episodes) / self.steps
        return self.end if share >= 1 else self.start + share * (self.end - self.start)


@dataclass
class Exponential(Schedule):
    """Multiplied by `decay` at each step or episode, down to `end`.

    If `asymptotic`, it is the gap to `end` that decays.
    """

    kind = "exponential"
    decay: Factor
    per: Clock = "step"
    asymptotic: bool = False

    def value(self, steps: int, episodes: int) -> float:
        left = self.decay ** (steps if self.per == "step" else episodes)
        if self.asymptotic:
            return self.end + (self.start - self.end) * left
        return max(self.end, self.start * left)


@dataclass
class Plateau(Schedule):
    """A learning rate that is multiplied by `factor`, down to `end`, when the loss stops falling.

    That is, when its mean over `window` updates sets no new low `patience` times in a row.
    """

    kind = "plateau"
    end: NonNegative = 0.0
    factor: Factor = 0.5
    patience: Count = 10
    window: Count = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self.state = {"rate": self.start, "best": math.inf, "misses": 0, "sum": 0.0, "count": 0}

    def value(self, steps: int, episodes: int) -> float:
        return self.state["rate"]

    def record_loss(self, loss: float) -> None:
        state = self.state
        state["sum"] += loss
        state["count"] += 1
        if state["count"] < self.window:
            return
        mean = state["sum"] / self.window
        state["misses"] = 0 if mean < state["best"] else state["misses"] + 1
        state.update(best=min(mean, state["best"]), sum=0.0, count=0)
        if state["misses"] >= self.patience:
            state.update(rate=max(self.end, state["rate"] * self.factor), misses=0, best=mean)


def as_schedule(setting: float | Schedule | Written | Function) -> Schedule:
    """A schedule of the caller's own, from a number, a schedule, or a function of the step."""
    if isinstance(setting, Schedule | str | dict):
        return copy.deepcopy(Schedule.of(setting))
    return _Function(0, 0, setting) if callable(setting) else Linear(setting, setting, 1)


@dataclass
class _Function(Schedule):
    function: Function

    def value(self, steps: int, episodes: int) -> float:
        value = float(self.function(steps))
        if not 0 <= value < math.inf:
            raise SettingError(f"a schedule gave {value} at step {steps}")
        return value
