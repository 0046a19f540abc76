"""`check_env` on PettingZoo games."""

import numpy as np
import pytest
from gymnasium import spaces
from tiny_games import Again, Clock, Nim

from dqnkit import testing


class KeepsOldRewards(Again):
    def step(self, action):
        before = dict(self._cumulative_rewards)
        agent = self.agent_selection
        super().step(action)
        if agent in self.agents:
            self._cumulative_rewards[agent] += before[agent]


class NeverLeaves(Nim):
    def _was_dead_step(self, action):
        pass


class LeavesAtOnce(Nim):
    def end(self):
        self.agents = []


class Unequal(Nim):
    def action_space(self, agent):
        return spaces.Discrete(3 + int(agent[1]))


class Unseeded(Nim):
    def begin(self, rng):
        super().begin(np.random.default_rng())


class OutOfBounds(Nim):
    def view(self, seat):
        return self.left - 1


class NoMoves(Nim):
    def info(self):
        return {"action_mask": np.arange(3) < self.left - 1}


@pytest.mark.parametrize("game", [Again, Clock(), "classic/tictactoe_v3", "classic/rps_v2"])
def test_sound_games_pass(game):
    assert testing.check_env(game, episodes=6, skip="render") is None


@pytest.mark.parametrize(
    ("game", "check"),
    [
        (KeepsOldRewards, "payments"),
        (NeverLeaves, "turns"),
        (LeavesAtOnce, "turns"),
        (Unequal, "turns"),
        (Unseeded, "seeding"),
        (OutOfBounds, "bounds"),
        (NoMoves, "mask"),
    ],
)
def test_each_fault_is_named(game, check):
    with pytest.raises(testing.EnvFaults) as raised:
        testing.check_env(game)
    assert [fault.check for fault in raised.value.faults] == [check]


def test_a_faults_recipe_plays_the_game_again():
    with pytest.raises(testing.EnvFaults) as raised:
        testing.check_env(KeepsOldRewards)
    (episode,) = raised.value.faults[0].episodes
    again = testing.play(KeepsOldRewards(), episode.actions, seed=episode.seed)
    assert again.rewards[:-1] == episode.rewards
    assert f"the reward {again.rewards[-1]:g}," in raised.value.faults[0].problem
