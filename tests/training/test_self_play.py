"""Self-play learns the known values of tiny games, and resumes exactly."""

import copy
import pickle

import numpy as np
import pytest
from pettingzoo.classic.tictactoe import tictactoe
from tiny_games import Again, Clock, Nim, solved

import dqnkit as dq

QUICK = {"hidden": [16], "warmup": 100, "snapshot_every": 150, "past_selves": 2, "seed": 0}


def assert_same_training(first, second):
    assert (first.steps, first.episodes) == (second.steps, second.episodes)
    np.testing.assert_equal(first.get_weights(), second.get_weights())
    np.testing.assert_equal(*(each.get_state()["loop"]["episodes"] for each in (first, second)))


def largest_error(agent, kind, gamma, stones=9):
    return max(
        abs(agent.q_values(left)[action] - solved(kind, stones, gamma, left, action)[0])
        for left in range(1, stones + 1)
        for action in range(min(left, 3))
    )


@pytest.mark.parametrize("kind", [Nim, Again])
def test_a_network_learns_the_values_of_best_play(kind):
    schedules = {"epsilon": dq.Linear(1, 0, 3000), "lr": dq.Linear(2e-3, 1e-4, 12_000)}
    agent = dq.DQN(
        kind, gamma=0.9, hidden=[32, 32], replay=dq.Uniform(2000), target_every=100,
        snapshot_every=500, past_selves=3, seed=0, **schedules,
    )  # fmt: skip
    assert largest_error(agent.learn(12_000), kind, 0.9) < 0.02


@pytest.mark.parametrize("kind", [Nim, Again])
def test_a_table_learns_them_too(kind):
    agent = dq.QLearning(kind, gamma=0.9, epsilon=0, lr=1, opponents="self", seed=0)
    assert largest_error(agent.learn(3000), kind, 0.9) < 1e-6


def test_truncation_keeps_the_future_of_each_of_three_seats_though_the_last_mask_is_empty():
    agent = dq.QLearning(Clock, gamma=0.5, lr=0.5, epsilon=0.5, seed=0).learn(2000)
    start = {"observation": 0, "action_mask": np.ones(2, np.int8)}
    np.testing.assert_allclose(agent.q_values(start), [1, 2], atol=1e-3)


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        (tictactoe.env, {}),
        (Again, {"n_envs": 3, "preprocess": [{"stack": 2}], "opponents": ["past", "random"]}),
        ("classic/connect_four_v3", {"opponents": ["self", "past", "connect-four-minimax"]}),
    ],
)
def test_training_goes_on_exactly_after_a_save_a_copy_or_an_evaluation(tmp_path, game, settings):
    whole = dq.DQN(game, **QUICK, **settings).learn(700)
    agent = dq.DQN(game, **QUICK, **settings).learn(457)
    for _ in range(3):
        agent.evaluate(2)
        agent.save(tmp_path)
        agent = dq.load(tmp_path, env=game).learn(11)
    agent = pickle.loads(pickle.dumps(copy.deepcopy(agent).learn(10)))
    assert_same_training(whole, agent.learn(200))
    assert whole.steps == 700
