"""The dense backend against the autograd one, and what both promise."""

import copy
import functools

import numba
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F
from toys import Sampled, assert_same

import dqnkit as dq
from dqnkit.backends import threads
from dqnkit.backends.torch_optimizers import CpuAdam
from dqnkit.errors import DivergenceError, SettingError
from dqnkit.networks.cnn import PixelConv

BOX, THREE = spaces.Box(-9, 9, (5,)), spaces.Discrete(3)


def random_batch(rng, size=20):
    obs, after = rng.standard_normal((2, size, 5), np.float32)
    reward, discount, weight = rng.random((3, size), np.float32)
    mask = np.ones((size, 3), bool)
    return dq.Batch(
        obs,
        rng.integers(3, size=size),
        reward,
        discount,
        after,
        mask,
        mask,
        weight,
        np.arange(size),
    )


def pair(monkeypatch, **settings):
    dense = dq.Learner(BOX, THREE, **settings)
    with monkeypatch.context() as patch:
        patch.setattr("dqnkit.backends.choose.SMALL_NETWORK", 0)
        autograd = dq.Learner(BOX, THREE, **settings | {"device": "cpu"})
    assert (dense.backend.name, autograd.backend.name) == ("dense", "autograd")
    for learner in (dense, autograd):
        for network in (learner.backend.online, learner.backend.target):
            network.rescale.shift.fill_(0.3), network.rescale.gain.fill_(1.5)
            network.rescale.limit.fill_(1), network.head.scale.fill_(2)
    return dense, autograd


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": [16, 9], "dueling": False, "double": False},
        {"hidden": [], "dueling": False},
        {"hidden": [7, 8, 9], "layer_norm": True, "max_grad_norm": 0.05},
        {"hidden": [16], "has_target": False, "optimizer": dq.RMSProp(eps=1e-3)},
        {"hidden": [16, 9], "noisy": True, "rule": dq.Quantile(5)},
        {"hidden": [16], "noisy": True, "has_target": False},
        {"hidden": [16, 9], "noisy": True, "layer_norm": True, "rule": dq.Categorical(-2, 2, 7)},
        {"hidden": [300, 200]},
    ],
    ids=str,
)
def test_dense_equals_autograd(monkeypatch, settings):
    learners = pair(monkeypatch, **{"optimizer": dq.Adam(eps=1e-3), "layer_norm": False} | settings)
    rng = np.random.default_rng(0)
    for step in range(6):
        batch = random_batch(rng)
        ours, theirs = (learner.update(batch, 3e-3) for learner in learners)
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-5)
        if step == 0 and "max_grad_norm" not in settings:
            gradients = learners[0].backend._by_name(learners[0].backend.gradient)
            for name, parameter in learners[1].network.named_parameters():
                np.testing.assert_allclose(
                    gradients[name], parameter.grad, 1e-3, 1e-6, err_msg=name
                )
        for learner in learners if settings.get("has_target", True) else ():
            learner.move_target(1 if step == 3 else 0.3)
    for explore in (False, True):
        ours, theirs = (learner.q_values(batch.obs, explore) for learner in learners)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
    module = learners[0].network(torch.tensor(batch.obs)).detach().numpy()
    np.testing.assert_allclose(
        learners[0].backend.predict(batch.obs).ravel(), module.ravel(), atol=1e-5
    )


def test_dense_equals_autograd_on_nearly_empty_inputs(monkeypatch):
    wide = spaces.Box(-9, 9, (100,))
    dense = dq.Learner(wide, THREE, hidden=[8], optimizer=dq.Adam(eps=1e-3))
    monkeypatch.setattr("dqnkit.backends.choose.SMALL_NETWORK", 0)
    autograd = dq.Learner(wide, THREE, hidden=[8], optimizer=dq.Adam(eps=1e-3), device="cpu")
    rng = np.random.default_rng(0)
    for _ in range(3):
        obs, after = rng.standard_normal((2, 20, 100), np.float32) * (rng.random((20, 100)) < 0.02)
        batch = random_batch(rng)._replace(obs=obs, next_obs=after)
        np.testing.assert_allclose(dense.update(batch), autograd.update(batch), 1e-3, 1e-5)
    for name, weights in dense.backend.get_weights().items():
        np.testing.assert_allclose(weights, autograd.backend.get_weights()[name], atol=1e-5)


@pytest.mark.parametrize("source", [0, 1])
def test_either_backend_goes_on_from_the_others_state(monkeypatch, source):
    learners = pair(monkeypatch, hidden=[8], noisy=True, optimizer=dq.Adam(eps=1e-3))
    batch = random_batch(np.random.default_rng(0))
    for _ in range(3):
        learners[source].update(batch)
    giver, taker = learners[source].backend, learners[1 - source].backend
    taker.set_weights(giver.get_weights())
    taker.set_state(giver.get_state())
    for learner in learners:
        learner.update(batch, 0.01)
    np.testing.assert_allclose(*(each.q_values(batch.obs) for each in learners), atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"layer_norm": False, "noisy": True, "rule": dq.Quantile(37)}], ids=str
)
def test_threads_do_not_change_the_dense_result(monkeypatch, settings):
    monkeypatch.setattr(threads, "LAP_SECONDS", 0)
    monkeypatch.setattr(threads, "LAPS_PER_TRIAL", 1)
    weights, before, hosts = [], torch.get_num_threads(), numba.get_num_threads()
    try:
        for count, pool_size in [(1, 2), (2, 2), (2, 16)]:
            torch.set_num_threads(count)
            monkeypatch.setattr(threads, "_POOL_SIZE", pool_size)
            learner = dq.Learner(BOX, THREE, hidden=[200, 131], **settings)
            rng = np.random.default_rng(0)
            for _ in range(6):
                learner.update(random_batch(rng, 50))
            weights.append(learner.backend.get_weights())
            assert (torch.get_num_threads(), numba.get_num_threads()) == (count, hosts)
            assert_same(weights[0], weights[-1])
    finally:
        torch.set_num_threads(before)


def test_threads_are_used_only_while_they_are_faster(monkeypatch):
    monkeypatch.setattr(threads, "_start_pool", lambda: True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    race = threads.Race()

    def seconds_for_an_update(*each_way):
        times = []
        for _ in range(40_000):
            times.append(each_way[race.sharing])
            race.note(times[-1])
        return np.mean(times[20_000:])

    assert seconds_for_an_update(1e-4, 8e-5, 5e-5) < 5.5e-5
    assert seconds_for_an_update(1e-4, 8e-3, 9e-3) < 1.1e-4  # another program holds a core
    assert seconds_for_an_update(1e-4, 5e-5, 2e-4) < 5.5e-5  # the cores share no cache
    assert seconds_for_an_update(1e-4, 8e-5, 5e-5) < 5.5e-5


def test_the_dense_backend_refuses_inputs_of_another_size():
    learner = dq.Learner(BOX, THREE)
    batch = random_batch(np.random.default_rng(0))
    with pytest.raises(SettingError, match=r"takes 2 × 5 numbers, not the shape \(2, 6\)"):
        learner.q_values(np.zeros((2, 6), np.float32))
    with pytest.raises(SettingError, match=r"not the shape \(3, 5\)"):
        learner.update(batch._replace(next_obs=batch.next_obs[:3]))


def test_adam_on_the_cpu_is_torchs_own():
    settings = dq.Adam(0.8, 0.9, 1e-3)
    ours, theirs = ([nn.Parameter(torch.ones(3)) for _ in range(2)] for _ in range(2))
    optimizers = CpuAdam(ours, settings), torch.optim.Adam(theirs, betas=(0.8, 0.9), eps=1e-3)
    for step in range(4):
        for (always, sometimes), optimizer in zip((ours, theirs), optimizers, strict=True):
            always.grad = torch.tensor([1.0, -step, 0.01])
            sometimes.grad = always.grad * 3 if step % 2 else None
            optimizer.param_groups[0]["lr"] = 0.1
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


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
        learner.q_values(np.zeros((1, channels, 40, 40), np.uint8))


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
