"""Evaluations of a game, the rating, and the opponents that they meet."""

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from tiny_games import Clock, Nim

import dqnkit as dq
from dqnkit.envs.games.connect_four import ILLEGAL, Minimax
from dqnkit.errors import EnvError, SettingError
from dqnkit.training.games.past import elo


class Five(Nim):
    """The first seat wins with best play."""

    def begin(self, rng):
        self.left = 5


def perfect(left):
    return max(left % 4 - 1, 0)


def test_wins_and_losses_are_counted_from_each_seat():
    result = dq.evaluate(perfect, Five, 5, opponents=[perfect, lambda left: min(left, 2) - 1])
    assert result.records == {
        "perfect": {"p0": (3, 0, 0), "p1": (0, 0, 3)},
        "<lambda>": {"p0": (3, 0, 0), "p1": (3, 0, 0)},
    }
    assert (result.mean, result.info["return"], result.against()) == (0.75, 0.5, (9, 0, 3))
    assert result.against("perfect").score == 0.5
    assert result.info["losses as p1 against perfect"] == 1


@pytest.mark.parametrize(("own", "others", "points"), [(1, 0, 1), (1, 1, 0.5), (0, 1, 0)])
def test_among_three_seats_the_highest_return_wins(own, others, points):
    result = dq.evaluate(lambda obs: own, Clock, 3, opponents=lambda obs: others)
    assert result.returns.tolist() == [points] * 3


def test_a_game_that_is_cut_and_a_cooperative_one_get_warnings():
    class Together(Nim):
        def play(self, seat, action):
            return super().play(seat, action)[0], {0: 1, 1: 1}

    assert "2 of 2 evaluation games" in dq.evaluate(perfect, Five, 2, max_steps=1).warnings[0]
    assert "cooperative" in dq.evaluate(perfect, Together, 10).warnings[0]


def test_the_rating_is_the_one_that_expects_the_points():
    assert elo([(100, 0.5)] * 9) == 100
    assert elo([(100, 1)] * 95 + [(100, 0)] * 9 + [(100, 0.5)] * 9) == pytest.approx(
        100 + 400 * np.log10(100 / 14), abs=0.1
    )
    assert elo([(0, 1), (400, 0)]) == 200


def test_the_rating_rises_with_learning_and_the_first_value_is_checked():
    agent = dq.QLearning(Five, gamma=0.5, epsilon=0, lr=1, snapshot_every=100, seed=0)
    before = agent.evaluate(200).rating
    result = agent.learn(1000).evaluate(200, opponents=perfect)
    assert abs(before) < 100 and result.rating > before + 30
    assert result.predicted_q == pytest.approx(result.obtained_q) == (0.5 - 1) / 2


def test_a_saved_policy_plays_with_its_own_preprocessing(tmp_path):
    rival = dq.DQN(Five, preprocess=[{"stack": 2}], hidden=[8], seed=1)
    rival.export(tmp_path / "rival.safetensors")

    class Replayed:
        policy_ = dq.load_policy(tmp_path / "rival.safetensors")
        reset = policy_.reset

        def __call__(self, obs, mask):
            return self.policy_.act(obs, mask)

    opponents = [tmp_path / "rival.safetensors", rival, rival.act, Replayed()]
    records = dq.evaluate(perfect, Nim, 20, opponents=opponents).records
    assert list(records) == ["rival", "policy", "policy (2)", "Replayed"]
    assert all(record == records["Replayed"] for record in records.values())


def test_an_opponent_that_remembers_is_reset_and_has_one_seat():
    class Counting:
        def reset(self):
            self.moves = 0

        def __call__(self, obs):
            self.moves += 1
            return 0

    opponent = Counting()
    dq.evaluate(lambda obs: 0, Clock, 6, opponents=opponent)
    assert opponent.moves == 4


@pytest.mark.parametrize(
    ("opponents", "error", "text"),
    [
        (lambda obs: 2, EnvError, "<lambda> played 2, which the action mask does not allow"),
        (lambda obs: "left", EnvError, "<lambda>: the action 'left' is not in Discrete"),
        ("randon", SettingError, "did you mean random"),
        ("past", SettingError, "cannot hold past"),
        ([], SettingError, "is empty"),
        (3, SettingError, "an opponent is one of"),
        ("connect-four-minimax", SettingError, "plays Connect Four"),
    ],
)
def test_a_bad_opponent_is_named(opponents, error, text):
    with pytest.raises(error, match=text):
        dq.evaluate(perfect, Nim, 20, opponents=opponents)


def test_opponents_need_a_game_with_their_spaces():
    other = dq.QLearning(dq.Spaces(spaces.Discrete(4), spaces.Discrete(3)))
    with pytest.raises(SettingError, match=r"takes the observations Discrete\(4\)"):
        dq.QLearning(Nim, opponents=other)
    with pytest.raises(SettingError, match="opponents are for a PettingZoo game"):
        dq.evaluate(lambda obs: 0, "FrozenLake-v1", opponents="random")


def searched(game, depth):
    """Minimax by the game's own rules."""
    values = []
    for column in range(7):
        board, mover = game.board[:], game.agent_selection
        if board[column]:
            values.append(ILLEGAL)
            continue
        game.step(column)
        if game.terminations[mover]:
            values.append(depth * game.rewards[mover])
        else:
            values.append(-max(searched(game, depth - 1)) if depth > 1 else 0)
        game.reset()
        game.board = board
        if mover != game.agent_selection:
            game.agent_selection = game._agent_selector.next()
    return values


def test_minimax_agrees_with_a_search_by_the_games_own_rules():
    game, rng = (
        pettingzoo.make("aec", "classic/connect_four_v3").unwrapped,
        np.random.default_rng(3),
    )
    game.reset()
    seen = set()
    for moves in range(42):
        if game.terminations[game.agent_selection]:
            break
        obs, depth = game.observe(game.agent_selection), 4 if moves % 8 == 7 else 2
        seen.update(values := Minimax(depth).values(obs).tolist())
        assert values == searched(game, depth)
        game.step(Minimax(2 if moves < 24 else 1)(obs, rng))  # at last, one fails to block
    assert ILLEGAL in seen and max(seen) > 0 and seen & {-1, -3}
