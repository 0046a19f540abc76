"""An env whose observations tell which episode and step they belong to, and where it is played."""

import os
import secrets
import time

import gymnasium as gym
import numpy as np
from toys import stored

TAG, STEP, PROCESS, LEVEL = range(4)


class Tagged(gym.Env):
    """Each step pays its own number, and waits about `wait` seconds."""

    observation_space = gym.spaces.Box(0, 2**53, (4,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=20, wait=0.0, fails_at=None):
        self.length, self.wait, self.fails_at, self.level = length, wait, fails_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.time = secrets.randbits(50), 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        if self.time == self.fails_at:
            raise ZeroDivisionError("the simulator broke")
        if self.wait:
            time.sleep(self.np_random.exponential(self.wait))
        info = {"is_copy": "py_modules" in __file__, "process": os.getpid()}
        return self.show(), self.time, False, self.time == self.length, info

    def show(self):
        return np.array([self.tag, self.time, os.getpid(), self.level], float)


def sound_transitions(agent):
    """The first observation of each stored transition, once it is checked that none is stored
    twice, and that each has the steps and rewards of one episode. For `gamma=1`."""
    batch = stored(agent)
    first, last = (obs.reshape(len(obs), -1)[:, -4:] for obs in (batch.obs, batch.next_obs))
    assert len(np.unique(first[:, [TAG, STEP]], axis=0)) == len(first)
    assert (first[:, TAG] == last[:, TAG]).all()
    spans = last[:, STEP] - first[:, STEP]
    assert (spans == agent.core.replay.ring.spans[batch.rows]).all()
    assert (batch.reward == spans * (first[:, STEP] + 1 + last[:, STEP]) / 2).all()
    return first
