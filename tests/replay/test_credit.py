"""Late credit, against envs whose prompt rewards are known."""

import numpy as np
import pytest
from hard import Coins, Tank
from toys import assert_same, learned_state

import dqnkit as dq
from dqnkit.spaces.step_batch import ENDED, STEPPED


def played_at_random(env, steps, **settings):
    agent = dq.DQN(env, late_credit=True, warmup=steps - 8, hidden=[8], seed=0, **settings)
    agent.learn(steps).core.credit.catch_up()
    return agent.core.replay


def test_a_cost_goes_back_to_the_steps_that_ran_it_up():
    ring = played_at_random(Tank, 3000, n_envs=3).ring
    prompt = played_at_random(Tank(late=False), 3000, n_envs=3).ring
    steps = ring.rows["events"] & STEPPED > 0
    raw = ring.rows["reward"]
    assert not raw[ring.rows["events"] & ENDED == 0].any()
    # All episodes are of one length, so a cost that every step shares cannot be told.
    assert np.std(ring.rewards[steps] - prompt.rows["reward"][steps]) < 0.1


def test_a_score_on_the_screen_is_paid_as_it_changes():
    replay = played_at_random(Coins, 3000)
    rows = np.flatnonzero(replay.ring.spans)
    batch = replay.ring.gather(rows, 0.0, np.inf, 1.0, replay.stream)
    counters = (replay.ring.frames[:, :6] > 0).sum(axis=1)
    np.testing.assert_allclose(batch[2], 10 * (counters[rows + 1] - counters[rows]), atol=1)


def test_returns_differ_from_the_raw_ones_only_by_what_the_start_foretells():
    replay = played_at_random(Coins, 1500)
    ring, whole = replay.ring, slice(31 * 50)
    learned, raw = (r[whole].reshape(50, 31).sum(1) for r in (ring.rewards, ring.rows["reward"]))
    np.testing.assert_allclose(learned + ring.learned[whole, 2][::31], raw, atol=1e-3)


@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1", lambda: Tank(late=False)])
def test_prompt_rewards_are_left_alone(env):
    weights = [
        dq.DQN(env, late_credit=on, hidden=[16], seed=1).learn(3000).get_weights()
        for on in (True, False)
    ]
    assert_same(*weights)


def test_it_learns_the_late_task_and_resumes_exactly(tmp_path):
    settings = {"hidden": [32], "gamma": 0.9, "epsilon": dq.Linear(1, 0.1, 2000), "seed": 0}
    agent = dq.DQN(Tank, late_credit=True, replay=dq.Uniform(1500), **settings).learn(3007)
    agent.save(tmp_path)
    resumed = dq.load(tmp_path, env=Tank)
    assert_same(learned_state(resumed.learn(5000)), learned_state(agent.learn(5000)))
    assert [agent.act([level]) for level in (0, 2, 3, 4, 6)] == [2, 2, 1, 0, 0]
