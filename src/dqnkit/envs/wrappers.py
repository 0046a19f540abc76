"""Wrappers that settings ask for: the time limit and frame skip."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from dqnkit.settings.validation import Component, Count


class Wrapper(Component):
    """A built-in entry of the `wrappers` list."""

    homes = ("dqnkit.envs.atari",)


@dataclass
class TimeLimit(Wrapper):
    """Truncate episodes after `steps` steps."""

    kind = "time_limit"
    steps: Count

    def __call__(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        return gym.wrappers.TimeLimit(env, self.steps)


class FrameSkip(gym.Wrapper[Any, Any, Any, Any]):
    """Repeats each action and adds up the rewards; `max_pool` merges the last two frames."""

    def __init__(self, env: gym.Env[Any, Any], frames: int, max_pool: bool = False) -> None:
        super().__init__(env)
        self.frames = frames
        self.max_pool = max_pool

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, earlier = 0.0, None
        for left in reversed(range(self.frames)):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                return obs, total, terminated, truncated, info
            if self.max_pool and left == 1:
                earlier = np.array(obs)
        return obs if earlier is None else np.maximum(earlier, obs), total, False, False, info
