"""Exploration by novelty."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from hard import Lock
from learners import pixels
from toys import Masked, Sampled, assert_same, learned_state

import dqnkit as dq
from dqnkit.learning.actor import Actor
from dqnkit.learning.novelty import NoveltyTable
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import ENDED, STARTED, STEPPED, StepBatch


def table_for(space):
    encoder = Encoder(space)
    actor = Actor(StepBatch(encoder, Actions(spaces.Discrete(2)), 1), encoder)
    table = NoveltyTable(encoder, 2, 1.0, 4096)

    def show(obs, events, action=0, reward=0.0):
        actor.batch.observe(0, obs, None)
        actor.batch.events[0], actor.batch.rewards[0], actor.actions[0] = events, reward, action
        table.observe(actor)
        return table.bonuses(actor)[0].tolist()

    return show, actor


def test_bonuses_by_hand():
    show, _ = table_for(spaces.Discrete(3))
    assert show(0, STARTED) == pytest.approx([1.1, 1.1])
    assert show(1, STEPPED, 1) == pytest.approx([1.1, 1.1])
    # Action 1 has been tried, but leads to untried ones.
    anew, leads_on = STEPPED | ENDED | STARTED, 0.99 + 0.1 / 2**0.5
    assert show(0, anew) == pytest.approx([1.1, leads_on])
    assert show(0, anew) == pytest.approx([1.1 / 2**0.5, leads_on])
    assert show(0, anew, reward=6.0) == pytest.approx([6 * 1.1 / 3**0.5, 6 * leads_on])


def test_near_numbers_and_screens_share_a_cell():
    screen = np.full((84, 84, 1), 40, np.uint8)
    speck, patch = screen.copy(), screen.copy()
    speck[3, 3], patch[70:80, 20:30] = 90, 255
    numbers = [[0.1, 1000.5], [0.9, 9000.5], [0.51, 5000.5], [0.5101, 5001.5], [0.6, 5000.5]]
    for space, shown in (
        (spaces.Box(-np.inf, np.inf, (2,)), numbers),
        (pixels(84, 84, 1), [screen, speck, patch]),
    ):
        show, actor = table_for(space)
        *_, one, near, far = [show(obs, STARTED) and int(actor.cells[0]) for obs in shown]
        assert one == near != far


@pytest.mark.parametrize("scale", [1, 0.01])
def test_it_opens_a_lock_that_dithering_does_not(scale):
    env = TransformReward(Lock(20), lambda reward: scale * reward)
    settings = {"seed": 0, "lr": 0.5, "gamma": 0.99}
    assert dq.QLearning(env, **settings).learn(8000).evaluate(1).mean <= 0
    agent = dq.QLearning(env, exploration="novelty", epsilon=0, **settings).learn(8000)
    assert agent.evaluate(1).mean == pytest.approx(0.98 * scale)


def test_a_network_learns_what_it_finds():
    settings = {"hidden": [32], "warmup": 100, "target_every": 50, "seed": 0}
    agent = dq.DQN(Lock, exploration="novelty", epsilon=0, **settings).learn(6000)
    assert agent.evaluate(1).mean == pytest.approx(0.986)


@pytest.mark.parametrize("env", [Masked, lambda: Sampled(spaces.Box(-1, 1, (3,)))])
def test_it_resumes_exactly(env, tmp_path):
    agent = dq.DQN(env, exploration="novelty", n_envs=2, warmup=50, hidden=[8]).learn(200)
    agent.save(tmp_path)
    resumed = dq.load(tmp_path, env=env)
    assert_same(learned_state(resumed.learn(100)), learned_state(agent.learn(100)))
