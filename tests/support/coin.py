"""A user's env with text arguments, for the tests of files and commands."""

import gymnasium as gym


class Coin(gym.Env):
    """One step. Action 1 pays `pay`, and twice that if the `key` is right."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, key=None, more=None):
        self.key, self.pay = key, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        reward = self.pay * action * (2 if self.key == "KEY-123" else 1)
        return 0, reward, True, False, {"is_success": action == 1, "note": "text"}


def always_one(obs):
    return 1


def config(env=f"{__file__}:Coin", **kwargs):
    return {
        "env": {"id": env, "kwargs": kwargs},
        "agent": {"kind": "tabular"},
        "train": {"steps": 100, "eval_every": 50, "eval_episodes": 2, "log_every": 25},
    }
