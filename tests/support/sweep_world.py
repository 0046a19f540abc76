"""A user's env for the sweep tests. It can fail, kill its process once, or wait to be killed."""

import os
import time
from pathlib import Path

import gymnasium as gym


class World(gym.Env):
    """Action 1 pays `pay`, with noise, in episodes of five steps."""

    observation_space = gym.spaces.Discrete(6)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, fault=None, folder=None):
        self.pay, self.fault, self.folder, self.steps = pay, fault, folder, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.fault and self.steps == 70:
            self.misbehave()
        self.place += 1
        reward = self.pay * action + self.np_random.normal(0, 0.01)
        return self.place, reward, self.place == 5, False, {}

    def misbehave(self):
        if self.fault == "raise":
            raise RuntimeError("the world broke")
        marker = Path(self.folder, "struck")
        if not marker.exists():
            marker.write_text(__file__)
            if self.fault == "hang":
                time.sleep(600)
            os._exit(1)


def config(**kwargs):
    return {
        "env": {"id": f"{__file__}:World", "kwargs": kwargs},
        "agent": {"kind": "tabular"},
        "train": {
            "steps": 120,
            "eval_every": 20,
            "log_every": 60,
            "eval_episodes": 2,
            "checkpoint_seconds": 0 if "folder" in kwargs else None,
            "report": False,
        },
    }


def episodes(run_folder):
    """Each episode's step, return and length."""
    lines = Path(run_folder, "episodes.csv").read_text().splitlines()
    return [line.split(",")[:3] for line in lines]
