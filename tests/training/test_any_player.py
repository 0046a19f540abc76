"""`dq.evaluate`, and the numbers in an episode's last info."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import Chain, Counter, Masked

import dqnkit as dq
from dqnkit.errors import EnvError, SettingError


def balance(obs):
    return int(obs[2] + obs[3] > 0)


def test_a_function_scores_what_a_plain_loop_does():
    env, expected = gym.make("CartPole-v1"), []
    for seed in (3, None, None):
        (obs, _), over = env.reset(seed=seed), False
        expected.append(0)
        while not over:
            obs, reward, terminated, truncated, _ = env.step(int(obs[2] > 0))
            expected[-1], over = expected[-1] + reward, terminated or truncated
    result = dq.evaluate(lambda obs: int(obs[2] > 0), "CartPole-v1", 3, seed=3)
    assert result.returns.tolist() == expected
    assert np.isnan(result.predicted_q)


def test_an_agent_its_policy_and_its_act_get_the_same_episodes():
    agent = dq.DQN("CartPole-v1", preprocess=[{"stack": 2}], warmup=50, seed=1).learn(300)
    scores = [
        dq.evaluate(each, "CartPole-v1", 9).returns for each in (agent, agent.policy, agent.act)
    ]
    assert scores[0].tolist() == scores[1].tolist() == scores[2].tolist()


def test_a_function_may_take_the_mask_and_observations_that_no_network_could():
    best = dq.evaluate(lambda obs, mask: np.flatnonzero(mask)[-1], Masked, 20).mean
    assert best > dq.evaluate(lambda obs: 0, Masked, 20).mean == 0

    class Worded(Chain):
        observation_space = gym.spaces.Text(9)

        def reset(self, **keywords):
            return "go", super().reset(**keywords)[1]

    assert dq.evaluate(lambda obs: int(obs != "go"), Worded, 1).mean == 0.1


def test_an_agent_without_an_env_is_scored_on_one():
    agent = dq.QLearning(dq.Spaces(Chain.observation_space, Chain.action_space))
    assert agent.evaluate(2, env=Chain).mean == 0.1
    with pytest.raises(SettingError, match="pass env="):
        agent.evaluate(2)


def test_a_bad_player_is_named():
    with pytest.raises(SettingError, match="a player is an agent, a policy, or a function"):
        dq.evaluate("runs/a", Chain)
    with pytest.raises(EnvError, match="action 7 is not in Discrete"):
        dq.evaluate(lambda obs: 7, Chain)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"n_envs": 2, "workers": 2}),
        (lambda: gym.make_vec("CartPole-v1", 2, "sync"), {}),
    ],
)
def test_a_function_is_a_baseline(env, settings):
    with dq.DQN(env, **settings) as agent:
        results = agent.baselines(3, max_steps=100, functions={"balance": balance})
    assert results["balance"].mean == 100 > results["random"].mean


class Exam(Counter):
    """Every second episode is a success."""

    def step(self, action):
        *result, _ = super().step(action)
        passed = self.time == 2 and self.resets % 2 == 0
        return *result, {"is_success": passed, "time": self.time, "name": "x", "marks": np.ones(2)}


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Exam, {}), (Exam, {"n_envs": 2, "workers": 2})]
    + [(SyncVectorEnv([Exam] * 2, autoreset_mode=mode), {}) for mode in AutoresetMode],
)
def test_the_numbers_of_the_last_info_are_averaged(env, settings):
    with dq.DQN(env, **settings) as agent:
        assert list(agent.train(16))[-1].info == {"is_success": 0.5, "time": 2}
        info = agent.evaluate(4).info
    assert (sorted(info), info["time"]) == (["is_success", "time"], 2)
    assert dq.evaluate(lambda obs: 0, Exam, 4).info == {"is_success": 0.5, "time": 2}


def test_a_reward_step_that_works_in_place_changes_no_score():
    def halve(reward):
        reward /= 2
        return reward

    agent = dq.DQN(SyncVectorEnv([lambda: Counter([4, 6])] * 2), reward=halve)
    assert list(agent.train(12))[-1].mean_return == 10
