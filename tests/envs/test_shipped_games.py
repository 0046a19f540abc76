"""The games' shipped policies and configs."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from dqnkit.experiments.config import Config
from dqnkit.experiments.saved import SavedPolicy
from dqnkit.settings.describe import describe


@pytest.mark.parametrize(
    ("name", "episodes", "least"), [("grid", 10_000, 4.2), ("flappy", 20, 850), ("banana", 100, 18)]
)
def test_a_shipped_policy_plays_well_and_comes_from_its_config(name, episodes, least):
    saved = SavedPolicy(name)
    with closing(saved.evaluator()) as evaluator:
        assert evaluator(saved.policy().q_function.q_values, episodes, seed=7).mean >= least
    config = Config.read(name)
    for key, value in describe(config.keywords(only=config.settings)).items():
        assert saved.settings[key] == value, "run scripts/docs/make_policies.py"


def test_the_banana_policy_does_not_stall():
    """A stall is 30 steps in a row, of an episode's 300, with hardly any speed."""
    envs, policy = gym.make_vec("dqnkit/Banana-v0", 500), SavedPolicy("banana").policy()
    obs, _ = envs.reset(seed=70_000)
    still, stalled = np.zeros(500), np.zeros(500, bool)
    for _ in range(300):
        obs, *_ = envs.step(policy.act(obs))
        still = (still + 1) * (abs(obs[:, -2:]).max(axis=1) < 0.5)
        stalled |= still >= 30
    assert stalled.mean() < 0.01


def test_a_table_learns_flappy():
    config = Config.read("flappy-tabular")
    with config.kind(**config.keywords()) as agent:
        assert agent.learn(1_000_000).evaluate(episodes=50).mean > 100
