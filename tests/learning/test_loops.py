"""`break_loops`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import dqnkit as dq
from dqnkit.learning.loops import LoopBreaker
from dqnkit.rules.rule import best_actions


def played(steps, mask=(1, 1, 1)):
    loops, masks = LoopBreaker(1, 3), np.array([mask], bool)
    rows = (np.float32([q_values]) for q_values in steps)
    return [best_actions(row, loops.narrow(row, masks))[0] for row in rows]


def test_each_action_gets_two_tries_in_one_place_and_then_the_best_again():
    assert played([[3, 1, 2]] * 8) == [0, 0, 2, 2, 1, 1, 0, 0]
    assert played([[3, 1, 2]] * 6, mask=(1, 1, 0)) == [0, 0, 1, 1, 0, 0]


def test_a_loop_over_several_places_is_found_whatever_the_unit():
    for unit in (1e-6, 1, 1e6):
        loop = unit * np.array([[3, 1, 2], [1, 3.0001, 2], [3, 1, 2.0001], [1, 3, 2]])
        assert played([*loop, *loop[:2]]) == [0, 1, 0, 1, 2, 2]


def test_a_policy_that_gets_on_is_left_alone():
    assert played([[3 + 0.01 * step, 1, 2] for step in range(200)]) == [0] * 200


class Swing(gym.Env):
    """Action 0 goes to and fro between two cells. Action 1 leaves, for a prize."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        self.cell = 1 - self.cell
        return self.cell, float(action), action == 1, False, {}


def stuck(**settings):
    agent = dq.QLearning(Swing, n_envs=2, **settings)
    agent.table[:] = [[5, 1], [4, 1]]
    return agent


def test_evaluation_and_saved_policies_get_out_and_baselines_do_not(tmp_path):
    assert stuck().evaluate(3, max_steps=20).cut == 3
    agent = stuck(break_loops=True)
    assert agent.evaluate(3).lengths.tolist() == [5, 5, 5]
    assert agent.baselines(1, max_steps=20)["always 0"].cut == 1
    agent.export(tmp_path / "policy")
    policy = dq.load_policy(tmp_path / "policy")
    for player in (policy, policy.act):
        assert dq.evaluate(player, Swing, 2).lengths.tolist() == [5, 5]
    plain = dq.load_policy(tmp_path / "policy", break_loops=False)
    assert dq.evaluate(plain, Swing, 1, max_steps=20).cut == 1


def test_a_reset_forgets_the_rows_that_it_names():
    policy = stuck(break_loops=True).policy
    policy.act([0, 0]), policy.act([0, 0])
    policy.reset(np.array([True, False]))
    assert policy.act([0, 0]).tolist() == [0, 1]
