"""A policy: raw observations in, greedy actions out. It needs no env."""

from typing import Any

import numpy as np
from gymnasium import spaces

from dqnkit.envs.source import EnvSource
from dqnkit.errors import EnvError
from dqnkit.kernels import Array
from dqnkit.rules.rule import best_actions
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder, FrameWriter
from dqnkit.spaces.stacking import History
from dqnkit.spaces.step_batch import STARTED, STEPPED


class Policy:
    """Takes one observation, or a batch. Where frames are stacked, it keeps their history."""

    def __init__(
        self, encoder: Encoder, actions: Actions, values: Any, settings: dict[str, Any]
    ) -> None:
        self.encoder, self.actions, self.values = encoder, actions, values
        self.settings = settings  # of the agent that it came from
        self._seen: tuple[str, bytes] | None = None  # the last caller, and its frames
        self._prepare(1)

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The best action that `mask` allows, in the env's action space."""
        is_batch, q_values = self._evaluate(obs, "act")
        allowed = self._everything
        if mask is not None:
            allowed = np.array([self.actions.mask(row) for row in (mask if is_batch else [mask])])
            if len(allowed) != len(q_values) or not allowed.any(axis=1).all():
                raise EnvError("each observation needs a mask that allows at least one action")
        best = best_actions(q_values, allowed)
        return self.actions.many(best) if is_batch else self.actions.one(best[0])

    def q_values(self, obs: Any) -> Array:
        """One value for each action, in the order of `actions.choices`."""
        is_batch, q_values = self._evaluate(obs, "q_values")
        return q_values if is_batch else q_values[0]

    def reset(self, which: Any = slice(None)) -> None:
        """Forget earlier frames: for a batch, only in the rows that `which` selects."""
        self._events[which] = STARTED
        self._seen = None

    def wrap(self, env: Any) -> Any:
        """`env` with the steps of `preprocess` that act on an env: frame skip and max-pool."""
        return EnvSource(env, preprocess=self.encoder.preprocess).wrap(env)

    def _evaluate(self, obs: Any, caller: str) -> tuple[bool, Array]:
        is_nested = isinstance(self.encoder.space, spaces.Dict | spaces.Tuple)
        is_list = is_nested and isinstance(obs, list) and isinstance(obs[0], dict | tuple)
        size = len(obs) if is_list else self.encoder.batch_size(obs)
        if size == 0:
            raise EnvError("the batch of observations is empty")
        if (size or 1) != len(self._frames):
            self._prepare(size or 1)
        if size is None:
            self._writer.write(0, obs)
        elif is_list:
            for row, each in enumerate(obs):
                self._writer.write(row, each)
        else:
            self._writer.write_all(obs)
        stacks = self._frames if self.encoder.depth == 1 else self._stacked(caller)
        return size is not None, self.values.q_values(stacks)

    def _stacked(self, caller: str) -> Array:
        # `q_values(obs)` and `act(obs)`, in either order, are about one moment and not two.
        frames = self._frames.tobytes()
        if self._seen and self._seen[0] != caller and self._seen[1] == frames:
            self._seen = None
        else:
            self._history.push(self._frames, self._events)
            self._events[:] = STEPPED
            self._seen = (caller, frames)
        return self._history.stacks

    def _prepare(self, size: int) -> None:
        encoder = self.encoder
        self._frames = np.zeros((size, encoder.frame_bytes), np.uint8)
        self._writer = FrameWriter(encoder, self._frames)
        self._history = History(size, encoder.depth, encoder.frame_bytes)
        self._events = np.full(size, STARTED, np.uint8)
        self._everything = np.ones((size, self.actions.count), bool)
        self._seen = None
