"""IQN: its loss and its layer by hand, what it learns, and its files."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from learners import VECTORS, learner_on, random_batch
from torch import nn
from toys import assert_same

import dqnkit as dq
from dqnkit.errors import SettingError
from dqnkit.networks.layers import LevelEmbedding


def test_the_loss_weighs_each_transitions_errors_by_its_own_levels():
    # Both transitions predict 0 and 4, and their targets are 1 + 0.5 × (2, 4) = (2, 3).
    online, target = np.float32([[[0, 4]]] * 2), np.float32([[[2, 4]]] * 2)
    first, ones = np.zeros(2, np.int64), np.ones(2, np.float32)
    batch = dq.Batch(None, first, ones, ones / 2, None, None, None, ones, first)
    levels = np.float32([[0.1, 0.6], [0.8, 0.3]])
    losses, gradient, _ = dq.Implicit(2).compare_at(levels, online, target, first, batch)
    # The Huber losses are 1.5 and 2.5 from below, and 1.5 and 0.5 from above.
    np.testing.assert_allclose(losses, [0.1 * 2 + 0.4 * 1, 0.8 * 2 + 0.7 * 1], 1e-6)
    np.testing.assert_allclose(gradient[:, 0], [[-0.1, 0.4], [-0.8, 0.7]], 1e-6)


def test_the_embedding_is_a_relu_of_cosines_that_multiplies_the_features():
    layer = LevelEmbedding(1, 2).requires_grad_(False)
    layer.linear.weight.zero_()[0, :3] = torch.tensor([0.5, 2**0.5, 1])
    layer.linear.bias.zero_()
    # At 1/4 the cosines start 1, √½, 0. At 3/4 they start 1, −√½, 0, and the sum is negative.
    torch.testing.assert_close(layer(torch.tensor([[4.0]])), torch.tensor([[[6.0], [0]]]))


@pytest.mark.parametrize("backend", ["dense", "autograd"])
def test_levels_are_new_in_each_update_and_fixed_for_acting(backend):
    learner = learner_on(backend, rule=dq.Implicit(4))
    batch, levels = random_batch(np.random.default_rng(0)), []
    before = learner.q_values(batch.obs)
    for _ in range(2):
        learner.update(batch, 0)
        levels.append(learner.backend.levels)
    assert len(np.unique(levels)) == 2 * 20 * 4
    assert np.array_equal(before, learner.q_values(batch.obs))


class Lottery(gym.Env):
    """One step, which pays evenly between 0 and 4."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.uniform(0, 4), True, False, {}


def test_it_learns_the_quantiles_of_a_known_distribution():
    settings = {"hidden": [32, 32], "train_every": 1, "lr": dq.Linear(3e-3, 1e-5, 3000)}
    agent = dq.DQN(Lottery, rule=dq.Implicit(4, kappa=0.01), seed=0, **settings).learn(3000)
    quantiles = agent.network(torch.ones(1, 1)).detach().ravel()
    np.testing.assert_allclose(quantiles, [0.5, 1.5, 2.5, 3.5], atol=0.2)


def test_it_resumes_exactly_and_exports(tmp_path):
    def new():
        rest = {"noisy": True, "munchausen": True, "hidden": [16, 8], "warmup": 120, "seed": 0}
        return dq.DQN("Taxi-v4", rule="implicit", **rest)

    new().learn(200).save(tmp_path)
    agent = dq.load(tmp_path).learn(100)
    assert_same(agent.core.q_function.get_weights(), new().learn(300).core.q_function.get_weights())
    session = pytest.importorskip("onnxruntime").InferenceSession
    agent.export(tmp_path / "policy.onnx")
    states = np.arange(5)
    (q_values,) = session(tmp_path / "policy.onnx").run(["q_values"], {"obs": states})
    np.testing.assert_allclose(q_values, agent.q_values(states), 1e-4, 1e-4)


@pytest.mark.parametrize("settings", [{"network": nn.Linear(5, 24)}, {"hidden": []}], ids=str)
def test_it_needs_a_built_in_network_with_a_hidden_layer(settings):
    with pytest.raises(SettingError, match="rule: implicit"):
        dq.Learner(VECTORS, gym.spaces.Discrete(3), rule=dq.Implicit(), **settings)
