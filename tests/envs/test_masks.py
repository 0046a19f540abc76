"""A mask is obeyed wherever the env puts it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import dqnkit as dq

SMALL = {"hidden": [8], "warmup": 30, "seed": 0}


class Doors(gym.Env):
    """One of three doors is open at each of four steps. It tells nobody which."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.deal()

    def step(self, action):
        assert self.open[action], "walked into a closed door"
        self.time += 1
        obs, info = self.deal()
        return obs, 1.0, self.time == 4, False, info

    def deal(self):
        self.open = np.eye(3, dtype=np.int8)[self.np_random.integers(3)]
        return self.show()

    def show(self):
        return self.time, {}


class InInfo(Doors):
    def show(self):
        return self.time, {"action_masks": self.open}


class ByMethod(Doors):
    def action_masks(self):
        return self.open.astype(bool).tolist()


class Masker(gym.Wrapper):
    def action_masks(self):
        assert self.unwrapped.time < 4, "the episode is over"
        return self.unwrapped.open


def by_wrapper():
    return gym.wrappers.TimeLimit(Masker(Doors()), 9)


class InObservation(Doors):
    keys = ("observation", "action_mask")

    def __init__(self):
        parts = (spaces.Discrete(5), spaces.MultiBinary(3))
        self.observation_space = spaces.Dict(dict(zip(self.keys, parts, strict=True)))

    def show(self):
        return dict(zip(self.keys, (self.time, self.open), strict=True)), {}


class AsTianshou(InObservation):
    keys = ("obs", "mask")


FORMS = [InInfo, ByMethod, by_wrapper, InObservation, AsTianshou]


@pytest.mark.parametrize("env", FORMS)
def test_training_evaluation_and_the_checker_obey(env):
    assert dq.DQN(env, **SMALL).learn(80).evaluate(5).mean == 4
    dq.testing.check_env(env, episodes=5, vector=lambda size: SyncVectorEnv([env] * size))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("env", FORMS)
def test_vector_envs_obey(env, mode):
    agent = dq.DQN(SyncVectorEnv([env] * 2, autoreset_mode=mode), **SMALL)
    assert agent.learn(60).evaluate(3).mean == 4


def test_a_method_is_asked_in_other_processes_too():
    for env, workers in [(ByMethod, 1), (lambda: AsyncVectorEnv([ByMethod] * 2), 0)]:
        with dq.DQN(env, workers=workers, **SMALL) as agent:
            assert agent.learn(40).evaluate(2).mean == 4


@pytest.mark.parametrize("sizes", [(2, 2), (2, 3)])
def test_masks_of_several_dimensions_may_come_end_to_end(sizes):
    class Dials(Doors):
        action_space = spaces.MultiDiscrete(sizes)

        def action_masks(self):
            return [False, True, True, False, False][: sum(sizes)]

        def step(self, action):
            assert action.tolist() == [1, 0]
            return 0, 1.0, True, False, {}

    assert dq.QLearning(Dials).learn(20).evaluate(2).mean == 1


@pytest.mark.parametrize("env", [InObservation(), AsTianshou()])
def test_act_and_ask_find_the_mask_in_the_observation(env):
    agent = dq.DQN(dq.Spaces(env.observation_space, env.action_space), **SMALL)
    for seed in range(15):
        (obs, _), over = env.reset(seed=seed), False
        while not over:
            assert env.open[agent.act(obs)]
            obs, reward, over, _, _ = env.step(agent.ask(obs))
            agent.tell(reward, obs, over, False)
    state, mask = env.keys
    rows = [{state: 0, mask: row} for row in np.eye(3, dtype=np.int8)]
    assert agent.act(rows).tolist() == [0, 1, 2]
    assert agent.act({state: np.zeros(3, int), mask: np.eye(3)}).tolist() == [0, 1, 2]


def test_a_mask_of_something_else_is_only_an_input():
    class Padded(AsTianshou):
        action_space = spaces.Discrete(2)

        def step(self, action):
            return self.show()[0], 1.0, True, False, {}

    assert dq.DQN(Padded, **SMALL).learn(9).episodes == 9


def test_the_checker_checks_a_method_too():
    class Short(Doors):
        def action_masks(self):
            return [1, 1]

    with pytest.raises(dq.testing.EnvFaults, match="3 zeros and ones"):
        dq.testing.check_env(Short)


def test_the_checker_takes_an_info_that_cannot_be_compared():
    class Table:  # as a DataFrame
        def __eq__(self, other):
            return np.array([True, True])

    class Reports(ByMethod):
        def show(self):
            return self.time, {"history": Table()}

    dq.testing.check_env(Reports, episodes=3)


def test_a_baseline_says_if_masks_kept_it_from_its_action():
    assert list(dq.QLearning(InInfo).baselines(9)) == ["random"] + [
        f"{action} if allowed" for action in range(3)
    ]
