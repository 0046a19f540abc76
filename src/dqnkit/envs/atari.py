"""What is particular to ALE's games: defaults, frame skip, no-op starts and Skiing's gates."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from dqnkit.envs.rewards import Reward
from dqnkit.envs.wrappers import Wrapper
from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.settings.validation import Count
from dqnkit.spaces.preprocess import Grey, MaxPool, Preprocess, Resize, Skip, Stack, is_image

SCREEN_WIDTH = 160


def register() -> None:
    """Make ALE's ids known to Gymnasium."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_atari(env: Any) -> bool:
    return hasattr(getattr(env, "unwrapped", None), "ale")


def default_preprocess(env: Any, owns_skip: bool) -> list[Preprocess]:
    """The usual pipeline (Mnih et al., 2015). It skips only if nobody else may be skipping."""
    shape: tuple[int, ...] = env.observation_space.shape or ()
    is_screen = is_image(shape) and shape[1:2] == (SCREEN_WIDTH,)
    frames = env.unwrapped._frameskip
    steps: list[Preprocess] = []
    if owns_skip and isinstance(frames, int):
        steps += [Skip(frames if frames > 1 else 4)] + [MaxPool()] * is_screen
    return steps + [Grey(), Resize(84, 84), Stack(4)] * is_screen


def set_frame_skip(env: Any, frames: int) -> None:
    """Replace the emulator's own skip, so that two skips never multiply."""
    env.unwrapped._frameskip = frames


@dataclass
class NoopStart(Wrapper):
    """Begin each Atari game with `frames` idle frames, or a random number up to that."""

    kind = "noop_start"
    frames: Count = 30
    random: bool = True

    def __call__(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        if not is_atari(env):
            raise SettingError("wrappers: noop_start is for Atari games")
        return _NoopStart(env, 0 if self.random else self.frames, self.frames)


class _NoopStart(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], least: int, most: int) -> None:
        super().__init__(env)
        self.bounds = (least, most + 1)
        self.unpaid = 0.0  # what the idle frames earned still counts towards the score

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(**kwargs)
        game: Any = self.unwrapped
        self.unpaid = sum(game.ale.act(0) for _ in range(self.np_random.integers(*self.bounds)))
        return game._get_obs(), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward, self.unpaid = float(reward) + self.unpaid, 0.0
        return obs, reward, terminated, truncated, info


@dataclass
class SkiingGates(Reward):
    """Pay `bonus` as each of Skiing's gates is passed, in place of the penalty at the finish.

    A pass is read from the screen: the gate counter changes then and only then.
    """

    kind = "skiing_gates"
    bonus: float = 500.0

    def reset(self, obs: Array, info: dict[str, Any]) -> None:
        if np.shape(obs)[:2] != (210, SCREEN_WIDTH):
            raise SettingError("reward: skiing_gates needs Skiing's whole screen")
        self._counter = self._read_counter(obs)
        self._clock = 0.0

    def __call__(self, reward: float, next_obs: Array, terminated: bool) -> float:
        if terminated:  # this step's reward holds the lump
            return self._clock
        before, self._counter = self._counter, self._read_counter(next_obs)
        self._clock = reward
        return reward + self.bonus * (self._counter != before)

    @staticmethod
    def _read_counter(screen: Array) -> bytes:
        return screen[5:15, 60:91].tobytes()
