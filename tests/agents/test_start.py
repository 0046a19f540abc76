"""`start_from`."""

import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation
from torch import nn
from toys import Chain, assert_same

import dqnkit as dq
from dqnkit.errors import FileError, SettingError

OBS = np.float32([[0.1, -0.5, 0.05, 0.5], [0, 0, 0, 0]])
SHAPED = {"hidden": [8], "noisy": True, "rule": dq.Quantile(3), "preprocess": [{"stack": 2}]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    agent = dq.DQN("CartPole-v1", warmup=200, seed=0, **SHAPED).learn(800)
    agent.save(folder)
    agent.export(folder / "policy.safetensors")
    return folder


@pytest.mark.parametrize("file", ["", "policy.safetensors"])
def test_weights_scales_and_shape_come_over_and_nothing_else(source, file):
    agent = dq.DQN("CartPole-v1", start_from=source / file, lr=1e-12, seed=1)
    original = dq.load_policy(source)
    assert_same(agent.get_weights(), original.q_function.get_weights())
    assert_same(agent.core.q_function.backend.target.state_dict(), agent.network.state_dict())
    assert (agent.steps, agent.updates, len(agent.core.replay)) == (0, 0, 0)
    assert (agent.settings["hidden"], agent.settings["warmup"]) == ([8], 1000)
    np.testing.assert_allclose(agent.learn(1300).q_values(OBS), original.q_values(OBS), rtol=1e-3)
    assert agent.progress().epsilon > 0.9


def test_a_save_needs_its_source_no_more(source, tmp_path):
    dq.load(source).export(tmp_path / "gone")
    agent = dq.DQN("CartPole-v1", start_from=tmp_path / "gone", warmup=200).learn(150)
    agent.save(tmp_path / "save")
    (tmp_path / "gone").unlink()
    assert_same(dq.load(tmp_path / "save").learn(200).get_weights(), agent.learn(200).get_weights())


def test_a_table_starts_from_a_table(tmp_path):
    (first := dq.QLearning(Chain, seed=0).learn(500)).save(tmp_path)
    second = dq.QLearning(
        dq.Spaces(Chain.observation_space, Chain.action_space), start_from=tmp_path
    )
    assert np.array_equal(second.table, first.table)


def test_the_loss_may_change_and_your_own_network_is_asked_for(tmp_path):
    def network():
        return nn.Linear(4, 2)

    (first := dq.DQN("CartPole-v1", network=network, seed=0)).save(tmp_path)
    with pytest.raises(SettingError, match="pass network="):
        dq.DQN("CartPole-v1", start_from=tmp_path)
    huber = dq.Scalar("huber")
    second = dq.DQN("CartPole-v1", start_from=tmp_path, network=network, rule=huber, seed=1)
    assert torch.equal(second.network.weight, first.network.weight)


@pytest.mark.parametrize(
    ("kind", "env", "settings", "message"),
    [
        (dq.DQN, "Acrobot-v1", {}, "the observation space"),
        (dq.DQN, "CartPole-v1", {"hidden": [9]}, r"hidden \[8\], but this agent has \[9\]"),
        (dq.DQN, "CartPole-v1", {"rule": dq.Categorical(0, 1, 3)}, "rule"),
        (dq.DQN, "CartPole-v1", {"preprocess": ["difference", {"stack": 2}]}, "preprocess"),
        (dq.QLearning, "FrozenLake-v1", {}, "kind dqn"),
    ],
)
def test_a_source_that_does_not_fit_is_named(source, kind, env, settings, message):
    with pytest.raises(SettingError, match=f"start_from: .*{message}"):
        kind(env, start_from=source, **settings)


def test_a_missing_source_is_named(tmp_path):
    with pytest.raises(FileError, match="does not exist"):
        dq.DQN("CartPole-v1", start_from=tmp_path / "nowhere")


def test_the_statistics_of_a_normalising_wrapper_come_over_too(tmp_path):
    wrapped = {"env": "CartPole-v1", "wrappers": [NormalizeObservation]}
    (first := dq.DQN(**wrapped, seed=0).learn(300)).save(tmp_path)
    second = dq.DQN(**wrapped, start_from=tmp_path, n_envs=2)
    assert_same(second.policy.statistics, first.policy.statistics)
    with pytest.raises(SettingError, match="trained under NormalizeObservation"):
        dq.DQN("CartPole-v1", start_from=tmp_path)


def test_a_keyword_counts_even_if_it_is_the_default(tmp_path):
    dq.DQN("CartPole-v1", rule=dq.Scalar("huber"), noisy=True).save(tmp_path)
    agent = dq.DQN("CartPole-v1", start_from=tmp_path, rule=dq.Scalar("squared"))
    assert (agent.settings["rule"], agent.settings["noisy"]) == (dq.Scalar("squared"), True)
    with pytest.raises(SettingError, match="noisy True, but this agent has False"):
        dq.DQN("CartPole-v1", start_from=tmp_path, noisy=False)


def test_a_run_takes_unwritten_settings_from_its_source_and_resumes(tmp_path):
    dq.DQN("CartPole-v1", hidden=[8], dueling=False).save(tmp_path / "source")
    agent = {"start_from": str(tmp_path / "source"), "warmup": 10}
    config = {"env": {"id": "CartPole-v1"}, "agent": agent, "train": {"steps": 20, "report": False}}
    dq.run(config, out=tmp_path / "run")
    dq.run(config, {"train.steps": 40}, out=tmp_path / "run", resume=True)
    resumed = dq.load(tmp_path / "run")
    assert (resumed.steps, resumed.settings["dueling"]) == (40, False)
