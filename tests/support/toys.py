"""Small envs whose right answers are known, and helpers that look inside an agent."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import dqnkit as dq
from dqnkit.agents import saving

NEVER = 10**9  # as a warm-up: collect, and do not learn


class Counter(gym.Env):
    """Shows `first`, `first + 1`, ... and pays `rewards` in turn. Later episodes start at 100."""

    observation_space = spaces.Box(-1000, 1000, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, rewards=(1, 1), ending="truncated", first=0, later=100, in_place=False):
        self.rewards, self.ending, self.in_place = rewards, ending, in_place
        self.first, self.later = first, later
        self.resets = 0
        self.obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[0] = self.later if self.resets else self.first
        self.resets += 1
        self.time = 0
        return self.show(), {}

    def step(self, action):
        reward = self.rewards[self.time]
        self.time += 1
        self.obs += 1
        over = self.time == len(self.rewards)
        terminated = over and self.ending in ("terminated", "both")
        return self.show(), reward, terminated, over and self.ending != "terminated", {}

    def show(self):
        return self.obs if self.in_place else self.obs.copy()


class Chain(gym.Env):
    """Four cells. Action 1 walks right, to a prize of 1; action 0 quits, for 0.1."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        if action == 0 or self.cell == 3:
            return self.cell, self.unit * (1.0 if action else 0.1), True, False, {}
        self.cell += 1
        return self.cell, 0.0, False, False, {}

    @staticmethod
    def true_q(gamma):
        return np.array([[0.1, gamma ** (3 - cell)] for cell in range(4)])


class Masked(gym.Env):
    """Action `a` pays `a`, but only a random few are allowed. It refuses the others."""

    observation_space = spaces.MultiBinary(4)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.deal()

    def deal(self):
        self.mask = (self.np_random.random(4) < 0.5).astype(np.int8)
        self.mask[0] = 1
        return self.mask.copy(), {"action_mask": self.mask.copy()}

    def step(self, action):
        assert self.mask[action], "a masked action was played"
        self.time += 1
        obs, info = self.deal()
        if self.time == 5:
            info["action_mask"][:] = 0
        return obs, float(action), self.time == 5, False, info


class Sampled(gym.Env):
    """Shows random members of any space, and insists on members of its action space."""

    def __init__(self, observations, actions=None):
        self.observation_space, self.action_space = observations, actions or spaces.Discrete(2)
        self.played = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.played.append(np.ravel(action).tolist())
        return self.show(), 1.0, self.np_random.random() < 0.2, False, {}

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Fixed(Sampled):
    """Shows `good`, and from step 7 on gives `obs` and `reward`."""

    def __init__(self, observations, good, obs=None, reward=1.0, info=None):
        super().__init__(observations)
        self.good, self.bad, self.time = good, (good if obs is None else obs, reward, info or {}), 0

    def show(self):
        return self.good

    def step(self, action):
        self.time += 1
        obs, reward, info = self.bad if self.time >= 7 else (self.good, 1.0, {})
        return obs, reward, False, self.time == 20, info


def collect(env, steps, **settings):
    """An agent that has played `steps` steps, with a discount of a half, and learned nothing."""
    settings = {"gamma": 0.5, "n_step": 1, "hidden": [4], "batch_size": 1} | settings
    return dq.DQN(env, warmup=NEVER, seed=0, **settings).learn(steps)


def stored(replay):
    """Every transition that can be sampled, as one batch."""
    replay = getattr(getattr(replay, "core", None), "replay", replay)
    len(replay)
    rows = np.flatnonzero(replay.ring.spans)
    return replay.gather(rows, np.ones(len(rows), np.float32))


def transitions(agent):
    """(obs, return, discount, next obs) of everything stored, sorted, for one-number envs."""
    batch = stored(agent)
    columns = (batch.obs[:, -1], batch.reward, batch.discount, batch.next_obs[:, -1])
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def assert_same(left, right, path=""):
    """Two saved trees are equal, bit for bit."""
    if isinstance(left, dict):
        assert left.keys() == right.keys(), path
        for key in left:
            assert_same(left[key], right[key], f"{path}/{key}")
    elif isinstance(left, list | tuple):
        assert len(left) == len(right), path
        for index, pair in enumerate(zip(left, right, strict=True)):
            assert_same(*pair, f"{path}/{index}")
    else:
        np.testing.assert_array_equal(left, right, path)


def learned_state(agent):
    """What must match after an exact resume."""
    len(getattr(agent.core, "replay", ()))
    tree = saving.checkpoint(agent)
    return {"settings": tree["settings"], "weights": tree["weights"], "core": tree["state"]["core"]}
