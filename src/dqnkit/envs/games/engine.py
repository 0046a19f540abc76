"""A batch of boards of one game, and the one compiled loop that plays them.

A game is a module. It keeps a board in one numpy record, `state`, and has:

- `FIELDS`: its own part of that record, which also holds `SHARED_FIELDS`.
- `ACTIONS`, their names, and `OBSERVATIONS`, a Box for each way to see the board.
- `FPS`, and `FRAMESKIP`: the frames in one step of an agent.
- The kernels `reset(state)`, `observe(state, obs)` and `advance(state, action, fresh)`, which
  plays one frame, `fresh` if it is the step's first, and returns (reward, terminated, truncated).
- `draw(state)`, which returns an RGB frame.
"""

import copy
import inspect
import numbers
import zlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import Array, kernel, random_streams

SHARED_FIELDS = [("stream", "u8", (1,)), ("frames", "i8"), ("score", "f8")]


@cache
def _rules(name: str) -> Any:
    return import_module(f"{__package__}.{name}")


@cache
def _compiled_loop(name: str) -> Callable[..., bool]:
    game = _rules(name)
    action_count = len(game.ACTIONS)

    def play(
        states: Array,
        restart: Array,
        actions: Array,
        frames: int,
        fresh: bool,
        obs: Array,
        rewards: Array,
        ends: Array,
    ) -> bool:
        for action in actions:
            if not 0 <= action < action_count:
                return False
        for board in range(len(states)):
            state = states[board]
            total, terminated, truncated = 0.0, False, False
            if restart[board]:
                state.frames, state.score = 0, 0.0
                game.reset(state)
            else:
                for frame in range(frames):
                    state.frames += 1
                    first = fresh and frame == 0
                    reward, terminated, truncated = game.advance(state, actions[board], first)
                    state.score += reward
                    total += reward
                    if terminated or truncated:
                        break
            rewards[board], ends[0, board], ends[1, board] = total, terminated, truncated
            game.observe(state, obs[board])
        return True

    # The disk cache does not notice an edit to the game, so the game's source names the entry.
    play.__qualname__ += f"_{name}_{zlib.crc32(inspect.getsource(game).encode()):08x}"
    return kernel(play)


def at_least_one(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or value < 1:
        raise SettingError(f"{name}={value!r} must be a whole number, at least 1.")
    return int(value)


class Boards:
    """`rewards` and `ends` (terminated, truncated) hold the outcome of the latest `play`."""

    def __init__(self, game: str, count: int, observation: str, frameskip: int | None) -> None:
        rules = _rules(game)
        if observation not in rules.OBSERVATIONS:
            choices = " or ".join(map(repr, rules.OBSERVATIONS))
            raise SettingError(f"observation={observation!r} is unknown to {game}. Use {choices}.")
        self.frameskip = at_least_one(
            "frameskip", rules.FRAMESKIP if frameskip is None else frameskip
        )
        self.game, self.fps, self.action_names = game, rules.FPS, rules.ACTIONS
        self.observation_space = copy.deepcopy(rules.OBSERVATIONS[observation])
        self.action_space = Discrete(len(rules.ACTIONS))

        self.states = np.zeros(count, np.dtype(SHARED_FIELDS + rules.FIELDS, align=True))
        self.states["stream"][:, 0] = random_streams(None, count)
        self.rewards, self.ends = np.zeros(count), np.zeros((2, count), bool)
        self._obs_layout = (count, *self.observation_space.shape), self.observation_space.dtype

    def seed(self, board: int, seed: int | None) -> None:
        if seed is not None:
            self.states["stream"][board] = random_streams(seed)

    def play(self, restart: Array, actions: Array, frames: int, fresh: bool = True) -> Array:
        """Restart the marked boards and play `frames` on the rest. Returns new observations."""
        obs = np.empty(*self._obs_layout)
        loop = _compiled_loop(self.game)
        if not loop(self.states, restart, actions, frames, fresh, obs, self.rewards, self.ends):
            raise self.refusal(next(a for a in actions.tolist() if a not in self.action_space))
        return obs

    def refusal(self, action: Any) -> EnvError:
        choices = ", ".join(f"{index} ({name})" for index, name in enumerate(self.action_names))
        return EnvError(f"{action!r} is not an action of {self.game}. Use one of {choices}.")

    def draw(self, board: int) -> Array:
        return np.asarray(_rules(self.game).draw(self.states.view(np.recarray)[board]))

    def get_state(self) -> dict[str, Array]:
        return {name: self.states[name].copy() for name in self.states.dtype.names or ()}

    def set_state(self, state: dict[str, Array]) -> None:
        fields = self.get_state()
        if any(np.shape(state.get(name, 0)) != field.shape for name, field in fields.items()):
            raise EnvError(
                f"This state is not that of {len(self.states)} board(s) of {self.game}. "
                "Restore it into the kind of env that it came from."
            )
        for name in fields:
            self.states[name] = state[name]
