"""What both backends promise, and the autograd one against plain torch."""

import copy
import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from learners import random_batch
from torch import nn
from torch.nn import functional as F
from toys import Sampled, assert_same

import dqnkit as dq
from dqnkit.backends import torch_optimizers
from dqnkit.errors import DivergenceError, SettingError
from dqnkit.networks.cnn import PixelConv

BOX, THREE = spaces.Box(-9, 9, (5,)), spaces.Discrete(3)


@pytest.mark.parametrize("settings", [dq.Adam(0.8, 0.9, 1e-3), dq.RMSProp(0.9, 1e-3)], ids=str)
def test_the_compiled_optimizer_is_torchs_own(monkeypatch, settings):
    ours, theirs = (nn.ParameterList([torch.ones(3, 2), torch.ones(())]) for _ in range(2))
    steppers = [torch_optimizers.stepper_for(ours, settings)]
    monkeypatch.setattr(torch_optimizers, "FEW_PARAMETERS", 0)
    steppers.append(torch_optimizers.stepper_for(theirs, settings))
    assert [type(each).__name__ for each in steppers] == ["CompiledStepper", "TorchStepper"]
    for step in range(6):
        for (always, sometimes), stepper in zip((ours, theirs), steppers, strict=True):
            if step == 3:
                always.data = always.data.clone()
            always.grad = torch.tensor([[1.0, -step], [0.01, 0], [2, 1]])
            sometimes.grad = torch.tensor(3.0) if step % 2 else None
            assert stepper.step(0.1, 4, step)
    torch.testing.assert_close(list(ours), list(theirs))
    torch.testing.assert_close(*(each.get_moments() for each in steppers), check_dtype=False)


def test_a_parameter_that_is_a_slice_is_trained_whole():
    network = nn.Linear(5, 3)
    network.weight = nn.Parameter(torch.zeros(3, 10)[:, :5])
    dq.Learner(BOX, THREE, network=network).update(random_batch(np.random.default_rng(0)), 0.1)
    np.testing.assert_allclose(network.weight.detach().abs().cpu(), 0.1, rtol=1e-3)
    with pytest.raises(SettingError, match="no parameter"):
        dq.Learner(BOX, THREE, network=network.requires_grad_(False))


def test_an_update_is_torchs_own():
    network = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
    online, target = copy.deepcopy(network), copy.deepcopy(network)
    learner = dq.Learner(BOX, THREE, network=network, optimizer="sgd", double=False)
    batch = random_batch(np.random.default_rng(0))
    learner.update(batch, 0.1)

    obs, action, reward, discount, after, _, _, weight = map(torch.tensor, batch[:8])
    error = online(obs)[range(20), action] - (reward + discount * target(after).amax(1))
    (weight * error**2).mean().backward()
    for ours, theirs in zip(network.parameters(), online.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs - 0.1 * theirs.grad)


def test_a_loss_in_torch_equals_the_built_in_rule():
    def squared(online, target, batch):
        wanted = batch.reward + batch.discount * target(batch.next_obs).amax(1)
        return (online(batch.obs).gather(1, batch.action[:, None])[:, 0] - wanted) ** 2

    batch, values = random_batch(np.random.default_rng(0)), []
    for rule in (dq.Loss(squared), dq.Scalar()):
        learner = dq.Learner(BOX, THREE, hidden=[8], rule=rule, optimizer="sgd", double=False)
        learner.update(batch, 0.5)
        values.append(learner.q_values(batch.obs))
    np.testing.assert_allclose(*values, atol=1e-6)
    with pytest.raises(SettingError, match="one loss for each"):
        dq.Learner(BOX, THREE, rule=dq.Loss(lambda *a: squared(*a).mean())).update(batch)


def test_another_agents_network_is_checked_like_any_module():
    network = dq.DQN("CartPole-v1").network
    assert dq.DQN("CartPole-v1", network=network).backend == "autograd"
    with pytest.raises(SettingError, match="3 outputs are needed"):
        dq.Learner(spaces.Box(0, 1, (4,)), THREE, network=network)


def test_batch_norm_and_dropout():
    network = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 3))
    agent = dq.DQN(Sampled(BOX, THREE), network=network, warmup=20, target_every=100, seed=0)
    hosts = torch.get_rng_state()
    agent.learn(100)
    assert torch.equal(hosts, torch.get_rng_state())
    assert network[1].num_batches_tracked == agent.updates == 20
    torch.testing.assert_close(agent.core.learner.backend.target.state_dict(), network.state_dict())
    before, obs = copy.deepcopy(network.state_dict()), np.ones(5, np.float32)
    assert np.array_equal(agent.q_values(obs), agent.q_values(obs))
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["adam", "adamw"])
@pytest.mark.parametrize("reward", [np.nan, 1e30])
def test_a_diverged_update_is_not_applied(optimizer, reward):
    learner = dq.Learner(BOX, THREE, hidden=[8], optimizer=optimizer)
    batch = random_batch(np.random.default_rng(0))
    batch.reward[3] = reward
    before = copy.deepcopy(learner.backend.get_weights())
    with pytest.raises(DivergenceError, match=r"the loss is (nan|inf)"):
        learner.update(batch)
    assert_same(before, learner.backend.get_weights())


@pytest.mark.parametrize(
    "optimizer",
    ["rmsprop", "SGD", torch.optim.NAdam, functools.partial(torch.optim.SGD, momentum=0.9)],
)
def test_any_optimizer_lowers_the_loss(optimizer):
    settings = {"hidden": [16], "optimizer": optimizer, "lr": 0.01, "gamma": 0, "warmup": 50}
    agent = dq.DQN(Sampled(BOX), train_every=1, seed=0, **settings).learn(250)
    assert agent.core.learner.loss < 0.05


@pytest.mark.parametrize(("size", "stride", "padding"), [(8, 4, 0), (4, 2, 0), (3, 1, 1)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.int16, torch.float32])
def test_the_first_convolution_equals_the_plain_one(size, stride, padding, dtype):
    layer = PixelConv(1 / 255, 3, 5, size, stride, padding)
    images = torch.randint(256, (2, 3, 23, 30), generator=torch.Generator().manual_seed(0))
    images = images.to(dtype)
    layer.shift.copy_(shift := torch.tensor([0, 90, 7]))
    centred = images.float() - shift[:, None, None]
    weight = F.pixel_shuffle(layer.weight, stride)
    plain = F.conv2d(centred / 255, weight, layer.bias, stride, padding)
    torch.testing.assert_close(layer(images), plain)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(images), layer(images.float()))
    torch.testing.assert_close(layer.double()(images).float(), plain)


@pytest.mark.parametrize("channels", [1, 5])
def test_a_cnn_refuses_images_with_other_channels(channels):
    learner = dq.Learner(spaces.Box(0, 255, (40, 40, 4), np.uint8), THREE)
    with pytest.raises(SettingError, match=rf"takes 4 channel\(s\), not {channels}"):
        learner.network(torch.zeros((1, channels, 40, 40), dtype=torch.uint8))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float16, np.float64])
def test_images_of_any_dtype_train(dtype):
    agent = dq.DQN(Sampled(spaces.Box(0, 1, (10, 10, 4), dtype)), warmup=110, batch_size=4, seed=0)
    assert np.isfinite(agent.learn(120).core.learner.loss)


def test_bfloat16_follows_float32():
    space = spaces.Box(0, 255, (24, 24), np.uint8)
    agents = [
        dq.DQN(Sampled(space), precision=precision, warmup=32, batch_size=8, lr=1e-4, seed=0).learn(
            60
        )
        for precision in ("float32", "bfloat16")
    ]
    obs = np.full((24, 24), 200, np.uint8)
    np.testing.assert_allclose(*(agent.q_values(obs) for agent in agents), atol=0.03)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("noisy", [False, True])
def test_cuda_follows_the_cpu_and_its_files_open_there(tmp_path, noisy):
    space = spaces.Box(0, 255, (40, 40), np.uint8)
    settings = {"precision": "float32", "warmup": 32, "epsilon": 1, "lr": 1e-4, "noisy": noisy}
    cpu, gpu = (
        dq.DQN(Sampled(space), device=d, seed=0, **settings).learn(80) for d in ("cpu", "auto")
    )
    assert gpu.core.learner.backend.device.type == "cuda"
    assert dq.DQN("CartPole-v1").backend == "dense"
    obs = np.full((40, 40), 200, np.uint8)
    np.testing.assert_allclose(cpu.q_values(obs), gpu.q_values(obs), atol=0.02)
    gpu.save(tmp_path)
    moved = dq.load(tmp_path, env=Sampled(space), device="cpu")
    np.testing.assert_allclose(moved.q_values(obs), gpu.q_values(obs), atol=0.01)
    assert dq.DQN(Sampled(space), warmup=32, noisy=noisy).learn(80).updates == 12
