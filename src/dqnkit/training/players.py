"""What chooses the actions of an evaluation: Q-values, or a user's function."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, lean_kernel
from dqnkit.learning.actor import Actor
from dqnkit.learning.loops import LoopBreaker
from dqnkit.rules.rule import best_action
from dqnkit.spaces.step_batch import IDLE, StepBatch


class Shown(Protocol):
    """What a player sees: a pool, or one seat of a game."""

    batch: StepBatch

    def observations(self) -> list[Any]:
        """What each env last returned, before any preprocessing."""


class Player(Protocol):
    has_memory: bool  # so that it can play only one episode at a time

    def reset(self) -> None:
        """Episodes begin."""

    def choose(self, shown: Shown, actor: Actor, playing: Array) -> Array | None:
        """Fill in the actor's action for each env that is `playing`. Gives any Q-values."""


class Greedy:
    has_memory = False

    def __init__(self, q_values: Callable[[Actor], Array], breaks_loops: bool = False) -> None:
        self.q_values, self.breaks_loops = q_values, breaks_loops
        self.reset()

    def reset(self) -> None:
        self._loops: LoopBreaker | None = None

    def choose(self, shown: Shown, actor: Actor, playing: Array) -> Array | None:
        values, masks = self.q_values(actor), shown.batch.masks
        if self.breaks_loops:
            self._loops = self._loops or LoopBreaker(*masks.shape)
            masks = self._loops.narrow(values, masks)
        _choose(values, masks, playing, actor.actions)
        return values


class ByFunction:
    """A function from a raw observation to an action. It may also take a `mask`, by that name.

    An opponent in a game may take an `rng` as well.
    """

    def __init__(
        self, function: Callable[..., Any], rng: np.random.Generator | None = None
    ) -> None:
        if not callable(function) or inspect.isclass(function):
            raise SettingError(
                "a player is an agent, a policy, or a function from an observation to an action, "
                f"not {function!r:.60}"
            )
        self.function, self.takes_mask = function, False
        self._owner = getattr(function, "__self__", function)  # as in `policy.act`
        self.has_memory = callable(getattr(self._owner, "reset", None))
        with suppress(ValueError):  # a built-in has no signature
            parameters = inspect.signature(function).parameters
            self.takes_mask = "mask" in parameters
            if rng and "rng" in parameters:
                self.function = functools.partial(function, rng=rng)

    def reset(self) -> None:
        if self.has_memory:
            self._owner.reset()  # type: ignore[union-attr]

    def choose(self, shown: Shown, actor: Actor, playing: Array) -> Array | None:
        batch, observations, chosen = shown.batch, shown.observations(), actor.actions
        chosen[:] = IDLE
        for row in np.flatnonzero(playing).tolist():
            mask = {"mask": batch.masks[row].copy()} if self.takes_mask else {}
            chosen[row] = batch.actions.index(self.function(observations[row], **mask))
        return None


@lean_kernel
def _choose(values: Array, masks: Array, playing: Array, chosen: Array) -> None:
    for row in range(len(chosen)):
        chosen[row] = best_action(values, row, masks, row) if playing[row] else IDLE
