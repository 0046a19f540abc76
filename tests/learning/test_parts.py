"""Munchausen targets, λ-returns, random shifts and weight decay, against hand-worked answers."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Chain, Sampled, assert_same, learned_state, stored

import dqnkit as dq
from dqnkit.errors import SettingError
from dqnkit.kernels import random_streams
from dqnkit.replay.shifts import shifted
from dqnkit.rules.rule import best_actions

NUMBER, TWO = spaces.Box(0, 99, (1,)), spaces.Discrete(2)
BACKENDS = [{}, {"optimizer": torch.optim.Adam}]


def munchausen_target(
    now, action, after, chooser=None, masks=((1, 1), (1, 1)), discount=0.5, unit=1
):
    """For a reward of 1, alpha 0.5, a temperature of 1 and a floor of −2."""
    now, after, chooser = (np.float32([q]) for q in (now, after, chooser or after))
    mask, next_mask = np.array(masks, bool)[:, None]
    reward, discounts = np.float32([[1], [discount]])
    batch = dq.Batch(None, np.array([action]), reward, discounts, None, mask, next_mask, None, None)
    best = best_actions(chooser, next_mask)
    shaped = dq.Munchausen(0.5, 1, -2).shaped(batch, now, chooser, after, best, unit)
    return shaped.reward[0] + discount * (after[0, best[0]] if best[0] >= 0 else 0)


def test_munchausen_targets():
    log2, log3, log4 = np.log([2, 3, 4])
    for found, expected in [
        (munchausen_target([0, 0], 0, [0, 0], discount=0), 1 - log2 / 2),
        (munchausen_target([0, log3], 0, [0, log3]), 1 - log4 / 2 + log4 / 2),
        (munchausen_target([0, log3], 1, [5, 5]), 1 + (log3 - log4) / 2 + (5 + log2) / 2),
        (munchausen_target([0, 1e4], 0, [0, 1e4]), 1 - 2 / 2 + 1e4 / 2),  # at the floor
        (munchausen_target([0, 9], 0, [4, 9], masks=[(1, 0), (1, 0)]), 1 + 4 / 2),
        (munchausen_target([0, 9], 0, [4, 9], masks=[(1, 0), (0, 0)]), 1),
        (munchausen_target([99, 0], 0, [2, 6], chooser=[0, 0]), 1 + (4 + log2) / 2),  # double
        (munchausen_target([0, 0], 0, [0, 0], discount=0, unit=10), 1 - 10 * log2 / 2),
    ]:
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("backend", BACKENDS, ids=["dense", "autograd"])
def test_a_munchausen_update_is_the_papers(backend):
    def paper(online, target, batch):
        taken, tau = batch.action[:, None], 0.03
        log_policy = tau * (target(batch.obs) / tau).log_softmax(1).gather(1, taken)[:, 0]
        value = tau * (target(batch.next_obs) / tau).logsumexp(1)
        td_target = batch.reward + 0.9 * log_policy.clamp(-1, 0) + batch.discount * value
        return (online(batch.obs).gather(1, taken)[:, 0] - td_target) ** 2

    agent = dq.DQN("CartPole-v1", seed=0).learn(300)
    spaces_ = agent.observation_space, agent.action_space
    ours = dq.Learner(*spaces_, munchausen=True, double=False, **backend)
    theirs = dq.Learner(*spaces_, rule=dq.Loss(paper))
    for _ in range(3):
        batch = agent.core.replay.sample(32)
        np.testing.assert_allclose(ours.update(batch)[1], theirs.update(batch)[1], rtol=1e-3)


@pytest.mark.parametrize("rule", ["scalar", dq.Quantile(3), dq.Categorical(-1, 1.5, 51)], ids=str)
def test_munchausen_keeps_the_best_values_and_widens_the_gaps(rule):
    settings = {"hidden": [32], "warmup": 200, "train_every": 1, "target_every": 50, "n_step": 1}
    agent = dq.DQN(
        Chain, rule=rule, munchausen={"alpha": 0.5, "floor": -99}, gamma=0.8, epsilon=1, seed=0,
        lr=dq.Linear(5e-3, 1e-4, 3000), **settings,
    )  # fmt: skip
    true = Chain.true_q(0.8)
    true[:, 0] -= true[:, 1] - true[:, 0]
    np.testing.assert_allclose(agent.learn(4000).q_values(np.arange(4)), true, atol=0.04)


def played(rewards, off_policy=(), **keywords):
    replay = dq.Replay(NUMBER, TWO, gamma=0.5, **keywords)
    replay.start([0])
    for time, reward in enumerate(rewards, 1):
        replay.add(0, reward, [time], False, time == len(rewards), off_policy=time in off_policy)
    return replay


def mean_target(replay):
    """From the first observation, where observation t is worth 10 t."""
    batch = replay.sample(200_000)
    return np.mean((batch.reward + batch.discount * 10 * batch.next_obs[:, 0])[batch.rows == 0])


def test_sampled_returns_have_the_lambda_return_as_their_mean():
    one, two, three = 1 + 5, 1 + 4 + 5, 1 + 4 + 16 + 3.75
    for keywords, expected in [
        ({"n_step": 3, "td_lambda": 0}, one),
        ({"n_step": 3, "td_lambda": 1}, three),
        ({"n_step": 3, "td_lambda": 0.6}, 0.4 * one + 0.24 * two + 0.36 * three),
        ({"n_step": 2, "td_lambda": 0.6}, 0.4 * one + 0.6 * two),
        ({"n_step": "auto", "td_lambda": 0.6, "off_policy": [3]}, 0.4 * one + 0.6 * two),
    ]:
        assert mean_target(played([1, 8, 64], **keywords)) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("td_lambda", "steps"), [(0, 1), (0.5, 6), (0.8, 15), (0.99, 32), (1, 3)])
def test_the_automatic_length_suits_lambda(td_lambda, steps):
    assert stored(played([0] * 50, n_step="auto", td_lambda=td_lambda)).next_obs[0, 0] == steps


@pytest.mark.parametrize("dtype", [np.uint8, bool, np.int16, np.float32])
@pytest.mark.parametrize("most", [1, 2, 9])
def test_a_shift_is_a_crop_of_the_image_padded_with_its_edges(dtype, most):
    image = (
        np.random.default_rng(0).integers(0, 2 if dtype is bool else 200, (2, 5, 7)).astype(dtype)
    )
    padded = np.pad(image, [(0, 0), (most, most), (most, most)], "edge")
    places = np.ndindex(2 * most + 1, 2 * most + 1)
    crops = {padded[:, top : top + 5, left : left + 7].tobytes() for top, left in places}
    found = shifted(np.tile(image, (5000, 1, 1, 1)), most, random_streams(0))
    assert {each.tobytes() for each in found} == crops


def test_only_sampled_images_are_shifted():
    space = spaces.Dict(view=spaces.Box(0, 255, (6, 7, 3), np.uint8), speed=spaces.Box(0, 1, (2,)))
    replay = dq.DQN(Sampled(space), random_shift=1, seed=0).learn(50).core.replay
    batch = replay.sample(20)
    plain = replay.gather(batch.rows, batch.weight)
    assert np.array_equal(batch.obs["vector"], plain.obs["vector"])
    for name in ("obs", "next_obs"):
        assert not np.array_equal(getattr(batch, name)["view"], getattr(plain, name)["view"])


@pytest.mark.parametrize("keywords", [*BACKENDS, {"rule": dq.Loss(lambda q, _, b: q(b.obs)[:, 0])}])
def test_weight_decay_shrinks_the_matrices_alone(keywords):
    batch, weights = stored(played([1, 2])), []
    for decay in (0, 0.5):
        learner = dq.Learner(NUMBER, TWO, hidden=[4], noisy=True, weight_decay=decay, **keywords)
        first = copy.deepcopy(learner.network.state_dict())
        learner.update(batch, lr=0.1)
        weights.append(learner.network.state_dict())
    for name, value in first.items():
        shrunk = 0.05 * value * (name in ("body.0.weight", "head.linear.weight"))
        torch.testing.assert_close(weights[1][name], weights[0][name] - shrunk)


@pytest.mark.parametrize("rule", ["scalar", "quantile", "categorical"])
def test_they_combine_and_resume_exactly(tmp_path, rule):
    def env():
        return Sampled(spaces.Box(0, 255, (6, 7, 3), np.uint8))

    parts = {"munchausen": True, "td_lambda": 0.7, "random_shift": 1, "weight_decay": 0.1}
    small = {"hidden": [8], "batch_size": 8, "warmup": 20, "replay": dq.Prioritized(50), "seed": 0}
    agent = dq.DQN(env, rule=rule, noisy=True, n_envs=2, **parts, **small).learn(66)
    agent.save(tmp_path)
    resumed = dq.load(tmp_path, env=env)
    assert_same(learned_state(agent.learn(50)), learned_state(resumed.learn(50)))
    assert math.isfinite(agent.progress().loss)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"random_shift": 2}, "random_shift needs images"),
        ({"munchausen": True, "rule": dq.Loss(print)}, "a Loss makes its own"),
        ({"munchausen": {"alpha": 1}}, "munchausen.alpha"),
        ({"td_lambda": 1.5}, "td_lambda"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(SettingError, match=message):
        dq.DQN("CartPole-v1", **settings)
