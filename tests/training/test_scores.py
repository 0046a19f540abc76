"""Scores are the env's own, for whole episodes, however the learner is paid."""

import csv

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from toys import Chain, Counter, collect, stored, transitions

import dqnkit as dq
from dqnkit.errors import SettingError


@pytest.mark.parametrize("step", ["sign", "clip", np.sign, lambda reward: max(min(reward, 1), -1)])
def test_the_learner_sees_the_training_reward_and_scores_do_not(step):
    agent = collect(Counter([10, -3, 200]), 3, reward=step)
    assert stored(agent).reward.tolist() == [1, -1, 1]
    assert agent.core.scoreboard.mean_return == agent.evaluate(2).mean == 207


def test_a_runs_tables_and_best_policy_use_the_true_score(tmp_path):
    env = {"id": "toys:Counter", "kwargs": {"rewards": [10, -3, 200]}, "reward": ["sign"]}
    train = {"steps": 30, "eval_every": 15, "report": False}
    run = dq.run({"env": env, "agent": {"warmup": 5}, "train": train}, out=tmp_path)
    assert run.best == 207
    for table, column in [("episodes", "return"), ("evaluations", "mean")]:
        with (tmp_path / f"{table}.csv").open() as file:
            assert {float(row[column]) for row in csv.DictReader(file)} == {207}


def test_a_reward_step_gets_what_it_names():
    def shaped(reward, obs, next_obs, terminated):
        return 100 * obs[0] + 10 * next_obs[0] + terminated

    agent = collect(Counter(ending="terminated", in_place=True), 2, reward=[shaped, {"scale": 2}])
    assert stored(agent).reward.tolist() == [20, 242]
    with pytest.raises(SettingError, match="not 'done'"):
        dq.DQN(Counter, reward=lambda reward, done: reward)


def test_evaluation_never_calls_a_users_reward_step():
    calls = []
    result = dq.DQN(Counter, reward=lambda reward: calls.append(reward) or 0).evaluate(1)
    assert (calls, result.mean) == ([], 2)
    assert np.isnan(result.obtained_q)


def test_a_longer_time_limit_lifts_the_cap():
    assert dq.DQN(Counter, wrappers=[{"time_limit": 50_000}]).envs.time_limit == 50_000


class Lives(Counter):
    """Three lives of two steps and five points each."""

    def __init__(self):
        super().__init__([0, 5] * 3, "terminated")

    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"lives": 3}

    def step(self, action):
        return *super().step(action)[:4], {"lives": 3 - self.time // 2}


def test_a_lost_life_is_terminal_for_the_learner_alone():
    agent = collect(env := Lives(), 5, life_loss=True, n_step=3, preprocess=[{"stack": 2}])
    assert (env.resets, agent.episodes) == (1, 0)
    found = transitions(agent.learn(1))
    assert [t[1:3] for t in found] == [(2.5, 0), (5, 0)] * 3
    assert stored(agent).obs[2].tolist() == [1, 2]  # the stack goes on
    assert (env.resets, agent.episodes) == (2, 1)
    assert agent.evaluate(1).returns.tolist() == [15]


def test_an_abandoned_episode_is_no_score_and_evaluation_has_no_patience():
    agent = dq.DQN(Counter([1, -1, -1, -1, 50], "terminated"), patience=2, n_step=1, gamma=0.5)
    progress = next(agent.train(100))
    assert progress.finished[["length", "whole"]].tolist() == [(3, False)]
    assert np.isnan(progress.mean_return)
    assert transitions(agent)[-1] == (2, -1, 0.5, 3)
    assert agent.evaluate(1).mean == 48


def test_short_episodes_are_not_favoured():
    agent = dq.DQN(lambda: SyncVectorEnv([lambda: Counter([1]), lambda: Counter([1] * 9)]))
    assert agent.evaluate(2).lengths.mean() == agent.evaluate(6).mean == 5


def test_an_endless_env_is_cut_and_counted(caplog):
    result = dq.DQN(Counter([1] * 30_000), hidden=[4]).evaluate(2)
    assert (result.cut, result.returns.tolist()) == (2, [27_000] * 2)
    assert "2 of 2 evaluation episodes were cut" in caplog.text


def test_baselines_and_the_warning_about_one_action(caplog):
    agent = dq.QLearning(Chain, seed=0)
    scores = {name: result.mean for name, result in agent.baselines(200).items()}
    assert scores == pytest.approx({"random": 0.156, "always 0": 0.1, "always 1": 1}, abs=0.04)
    agent.evaluate(5)
    assert "plays action number 0 on 100%" in caplog.text


def test_predicted_and_obtained_values_agree_once_learned():
    result = dq.QLearning(Chain, gamma=0.5, lr=1, epsilon=1, seed=0).learn(3000).evaluate(3)
    assert (result.predicted_q, result.obtained_q, result.mean, result.median) == (
        0.125,
        0.125,
        1,
        1,
    )


def test_a_factory_that_shares_one_env_is_refused():
    env = Counter()
    with pytest.raises(SettingError, match="same env twice"):
        dq.DQN(lambda: env, n_envs=2)


def test_an_instance_that_cannot_be_copied_asks_for_a_factory():
    env = Counter()
    env.handle = (x for x in ())
    with pytest.raises(dq.DqnkitError, match="pass a factory"):
        dq.DQN(env, n_envs=2)
