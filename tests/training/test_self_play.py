"""Self-play learns the known values of tiny games, and resumes exactly."""

import copy
import itertools
import pickle

import numpy as np
import pettingzoo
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
        (Nim, {"memory": 4, "sequence_length": 8, "exploration": "novelty"}),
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


def test_copies_of_an_instance_keep_their_own_games_through_a_snapshot():
    settings = {"n_envs": 2, "snapshot_every": 20, "seed": 0}
    agents = (dq.QLearning(game, **settings).learn(200) for game in (Again, Again()))
    assert_same_training(*agents)


def test_a_seat_is_paid_all_that_came_between_its_turns_and_the_loser_hears_of_it():
    class Six(Again):
        def begin(self, rng):
            self.left = 6

    script = iter([1, 0, 2, 0])  # p0 takes two and one, p1 takes the last three
    agent = dq.DQN(
        Six, warmup=0, batch_size=1, n_step=1, gamma=0.5, opponents="self", random_openings=0,
        exploration=lambda *_: [next(script)], reward=[{"scale": 2}], seed=0,
    )  # fmt: skip
    finished = [row for each in agent.train(3) for row in each.finished[["return", "length"]]]
    replay = agent.core.replay
    batch = replay.gather(np.flatnonzero(replay.ring.spans), np.ones(3, np.float32))
    stored = zip(batch.obs.argmax(1), batch.action, batch.reward, batch.discount, strict=True)
    assert sorted(stored) == [(3, 2, 2, 0), (4, 0, -2, 0), (6, 1, -0.5, 0.5)]
    assert [row.tolist() for row in finished] == [(-1.25, 2), (1, 1)]


def test_values_are_those_against_a_given_opponent_whatever_the_openings():
    agent = dq.QLearning(Nim, gamma=1, lr=1, epsilon=1, opponents=lambda left: 0, seed=0)
    expected = [[-1, 1], [1, -1, 1], [1, 1, -1], [1, 1, 1]]  # it only ever takes one stone
    agent.learn(1000)
    assert [agent.q_values(left)[:left].tolist() for left in range(2, 6)] == expected


def test_the_pool_holds_the_latest_snapshots_and_grows_no_more():
    agent, weights, sizes = dq.DQN(Nim, **QUICK | {"replay": dq.Uniform(100)}), [], []
    for _ in range(6):
        weights.append(copy.deepcopy(agent.learn(150).get_weights()))
        past = agent.get_state()["loop"]["episodes"]["past"]
        sizes.append(len(pickle.dumps(past)))
    np.testing.assert_equal(past["weights"], weights[-2:])
    assert max(sizes) < 1.01 * sizes[1]


def test_a_game_that_cannot_be_played_again_starts_anew(tmp_path, caplog):
    class Unseeded(Nim):
        deals = itertools.count()

        def begin(self, rng):
            self.left = 100 + next(self.deals)

    dq.QLearning(Unseeded, env_kwargs={"stones": 999}, seed=0).learn(20).save(tmp_path)
    assert dq.load(tmp_path, env=Unseeded).learn(100).steps == 120
    assert "could not be restored" in caplog.text


def test_opponents_can_change_in_the_middle_of_a_game(tmp_path):
    dq.QLearning(Clock, opponents="random", seed=0).learn(21).save(tmp_path)
    assert dq.load(tmp_path, env=Clock, opponents="self").learn(100).steps == 121


def test_simultaneous_moves_are_learned():
    game = pettingzoo.make("parallel", "classic/rps_v2", max_cycles=3)
    agent = dq.QLearning(game, gamma=0, lr=1, opponents=lambda obs: 0, seed=0).learn(200)
    assert agent.q_values(0).tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"workers": 1}, "workers"),
        ({"patience": 5}, "patience"),
        ({"life_loss": True}, "life_loss"),
        ({"preprocess": [{"skip": 2}]}, "preprocess: skip"),
        ({"wrappers": [{"time_limit": 5}]}, "wrappers"),
        ({"reward": [lambda reward, obs: reward]}, "reward"),
        ({"env": "FrozenLake-v1", "opponents": "random"}, "opponents"),
        ({"env": "classic/tictactoe_v9"}, "classic/tictactoe_v9 cannot be made"),
    ],
)
def test_what_does_not_combine_is_refused_by_name(settings, name):
    with pytest.raises(dq.DqnkitError, match=f"^{name}"):
        dq.QLearning(**{"env": Nim} | settings)
