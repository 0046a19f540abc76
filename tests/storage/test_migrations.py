"""Saves that release 0.1.0 wrote, in format 1, with what it said of each at the time."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from learners import pixels
from toys import Sampled, assert_same, learned_state, stored

import dqnkit as dq

SAVES = Path(__file__).parents[1] / "data" / "saves-format-1"
EXPECTED = json.loads((SAVES / "expected.json").read_text())
OWN_SPACES = {
    "cnn": spaces.Box(0, 255, (4, 5, 2), np.uint8),
    "float-grid": spaces.Box(-np.inf, np.inf, (3, 3, 2)),  # a new agent takes this for a table
}


def load(name, folder=None):
    env = {"env": Sampled(OWN_SPACES[name])} if name in OWN_SPACES else {}
    return dq.load(folder or SAVES / name, **env)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_save_opens_with_its_counts_and_values(name):
    agent, expected = load(name), EXPECTED[name]
    for count in ("steps", "updates", "episodes"):
        assert getattr(agent, count) == expected[count]
    for opened in (agent, dq.load_policy(SAVES / name)):
        q_values = opened.q_values(np.array(expected["obs"]))
        np.testing.assert_allclose(q_values, expected["q"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "table"])
def test_its_replay_is_whole(name):
    batch = stored(agent := load(name))
    sums = [np.sum(column, dtype=float) for column in batch[:5]]
    assert [len(agent.core.replay), *sums] == pytest.approx(EXPECTED[name]["stored"])


def test_a_table_goes_on_exactly():
    q_values = load("table").learn(500).q_values(np.array(EXPECTED["table"]["obs"]))
    np.testing.assert_allclose(q_values, EXPECTED["table"]["later_q"], rtol=1e-6)


@pytest.mark.parametrize("name", EXPECTED)
def test_it_goes_on_training_and_saves_in_the_present_format(tmp_path, name):
    agent = load(name).learn(300)
    assert agent.updates > EXPECTED[name]["updates"]
    agent.save(tmp_path)
    assert_same(learned_state(load(name, tmp_path).learn(50)), learned_state(agent.learn(50)))


def test_a_network_that_is_left_open_stays_the_saved_one(tmp_path):
    env = Sampled(pixels(64, 64, 1))
    dq.DQN(env, network="nature", replay=dq.Uniform(64)).save(tmp_path)  # the default of format 1
    agent = dq.load(tmp_path, env=env, network=None, hidden=None, layer_norm=None)
    assert [agent.settings[name] for name in ("network", "hidden")] == ["nature", [512]]
