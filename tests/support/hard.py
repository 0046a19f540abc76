"""Small envs that need memory, deep exploration or late credit."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cue(gym.Env):
    """Shows a bit, then nothing for `wait` steps, and pays for naming the bit at the last."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, wait=5):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.bit - 1, 0]), {}

    def step(self, action):
        is_over, self.t = self.t == self.wait, self.t + 1
        reward = is_over * (1.0 if action == self.bit else -1.0)
        return np.float32([0, self.t == self.wait]), reward, is_over, False, {}


class Lock(gym.Env):
    """Only one sequence of `length` actions opens it, and each right one costs a little."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=14):
        self.observation_space = spaces.Discrete(length + 1)
        self.code = np.random.default_rng(0).integers(2, size=length).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        is_right = bool(action == self.code[self.place])
        self.place += is_right
        is_open = self.place == len(self.code)
        return self.place, is_open - 1e-3 * is_right, is_open or not is_right, False, {}


class Tank(gym.Env):
    """Each step costs the level's distance from 3. If `late`, all of that is paid at the end."""

    observation_space, action_space = spaces.Box(-20, 20, (1,)), spaces.Discrete(3)

    def __init__(self, late=True, length=20):
        self.late, self.length = late, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.t, self.owed = int(self.np_random.integers(-3, 8)), 0, 0.0
        return np.float32([self.level]), {}

    def step(self, action):
        self.level, self.t = self.level + int(action) - 1, self.t + 1
        self.owed += abs(self.level - 3)
        reward, is_over = 0.0, self.t == self.length
        if is_over or not self.late:
            reward, self.owed = -self.owed, 0.0
        return np.float32([self.level]), reward, is_over, False, {}


class Coins(gym.Env):
    """A picture with a counter of coins beside some noise. They are paid for at the end."""

    observation_space, action_space = spaces.Box(0, 255, (6, 6, 1), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coins = self.t = 0
        return self._picture(), {}

    def step(self, action):
        self.coins += bool(action == 1 and self.t % 5 == 0)
        self.t += 1
        return self._picture(), (self.t == 30) * (10.0 * self.coins - 70), self.t == 30, False, {}

    def _picture(self):
        picture = self.np_random.integers(0, 256, (6, 6, 1), np.uint8)
        picture[0, :, 0] = 200 * (np.arange(6) < self.coins)
        return picture
