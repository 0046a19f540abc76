"""The fitted scales: what they make learnable, and what they leave as it was."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Fixed, Sampled, assert_same

import dqnkit as dq
from dqnkit.learning.spread import centre_and_unit, reward_sizes
from dqnkit.replay.ring import ROW
from dqnkit.spaces.step_batch import STEPPED

STEPS = 6000


class Guess(gym.Env):
    """Say whether a hidden number is positive. `show(number, noise, time)` is all that is seen."""

    action_space = spaces.Discrete(2)

    def __init__(self, show, space, pay=lambda right, time: 1.0 if right else -1.0):
        self.show, self.observation_space, self.pay, self.time = show, space, pay, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, noise = self.np_random.uniform(-1, 1), self.np_random.normal()
        self.obs = np.array(self.show(self.number, noise, self.time), self.observation_space.dtype)
        return self.obs, {}

    def step(self, action):
        self.time += 1
        return self.obs, self.pay(action == (self.number > 0), self.time), True, False, {}


def box(shape=(2,), bound=np.inf, dtype=np.float32):
    return spaces.Box(-bound, bound, shape, dtype)


def accuracy(env, seed=0, **keywords):
    agent = dq.DQN(env, seed=seed, **keywords).learn(STEPS)
    return np.mean([agent.act(env.reset(seed=i)[0]) == (env.number > 0) for i in range(300)])


def ledger(number, noise, shape):
    table = np.random.default_rng(abs(int(noise * 1e9))).normal(0, 0.1, shape)
    table[..., 0], table[..., 1] = number, 15_000 + 20_000 * table[..., 1]
    return table


CASES = {
    "wide bounds": (lambda x, n, t: [x, n], box(bound=1e5)),
    "one missing value": (lambda x, n, t: [-9999 if t == 500 else x, n], box()),
    "one late missing value": (lambda x, n, t: [1e30 if t == 2500 else x, n], box()),
    "often missing": (lambda x, n, t: [-9999 if t % 8 == 1 and t < STEPS else x, n], box()),
    "noise that wakes": (lambda x, n, t: [x, n * (1e-6 if t < 1500 else 1)], box()),
    "a signal that wakes": (lambda x, n, t: [x * (1e-6 if t < 1500 else 1), n], box()),
    "a signal that was still": (lambda x, n, t: [1e4 * x * (t >= 1500), n], box()),
    "a signal that shrinks": (lambda x, n, t: [x * (1e4 if t < 1500 else 1), n], box()),
    "prices": (lambda x, n, t: [1e9 + 10 * x], box((1,), dtype=np.float64)),
    "times": (lambda x, n, t: [1_700_000_000 + int(40 * x + 40)], box((1,), 2**62, np.int64)),
    "a clock beside it": (lambda x, n, t: [x, 1.7e9 + t], box(dtype=np.float64)),
    "a ledger": (lambda x, n, t: ledger(x, n, (16, 16)), box((16, 16))),
    "a ledger in layers": (lambda x, n, t: ledger(x, n, (5, 6, 2)), box((5, 6, 2))),
}


@pytest.mark.parametrize("case", CASES)
def test_the_defaults_learn_from_numbers_as_they_come(case):
    assert accuracy(Guess(*CASES[case])) > 0.9


POWERS = st.integers(-8, 8).map(lambda power: 10.0**power)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    units=st.tuples(POWERS, POWERS),
    offsets=st.tuples(*[st.sampled_from([0, 3, -1e3, 1e9])] * 2),  # in units
    bound=st.sampled_from([1e20, np.inf]),
    reward=POWERS,
    outlier=st.tuples(st.sampled_from([0, 1, "reward", None]), st.integers(1, STEPS // 2)),
    seed=st.integers(0, 999),
)
def test_units_offsets_bounds_and_an_outlier_leave_a_task_learnable(
    units, offsets, bound, reward, outlier, seed
):
    def show(number, noise, time):
        numbers = [-1e7 if outlier == (i, time) else x for i, x in enumerate([number, noise])]
        return np.add(numbers, offsets) * units

    def pay(right, time):
        return reward * (-1e6 if outlier == ("reward", time) else 1 if right else -1)

    assert accuracy(Guess(show, box(bound=bound, dtype=np.float64), pay), seed) > 0.9


@pytest.mark.parametrize("when", [500, 2500])
def test_one_huge_reward_does_not_drown_the_rest(when):
    def pay(right, time):
        return -1e6 if time == when else 2.0 * right - 1

    assert accuracy(Guess(lambda x, n, t: [x, n], box(), pay)) > 0.9


class Walk(gym.Env):
    """Walk along a line to a goal. One step, `glitch`, pays 10¹² times the usual."""

    observation_space, action_space = box(dtype=np.float64), spaces.Discrete(2)

    def __init__(self, unit, offset, reward, glitch):
        self.unit, self.offset, self.reward, self.glitch, self.time = (
            unit,
            offset,
            reward,
            glitch,
            0,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places, self.left = self.np_random.uniform(-1, 1, 2), 16
        return self.places * self.unit + self.offset, {}

    def step(self, action):
        self.time, self.left = self.time + 1, self.left - 1
        self.places[0] += 0.3 * action - 0.15
        won = bool(abs(self.places[0] - self.places[1]) < 0.1)
        reward = self.reward * (1e12 if self.time == self.glitch else 1 if won else -0.05)
        return self.places * self.unit + self.offset, reward, won, not self.left, {"won": won}


@pytest.mark.parametrize("seed", range(4))
def test_a_task_of_many_steps_stays_learnable_too(seed):
    rng = np.random.default_rng(seed)
    unit, reward = 10.0 ** rng.integers(-6, 7, 2), 10.0 ** rng.integers(-6, 7)
    env = Walk(unit, unit * rng.choice([0, 1e9], 2), reward, glitch=rng.integers(1000, 3000))
    assert dq.DQN(env, seed=seed).learn(STEPS).evaluate(50).info["won"] > 0.9


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_float_images_learn_in_any_unit(unit):
    def show(number, noise, time):
        return unit * (np.full((6, 6, 1), number) + 3)

    assert accuracy(Guess(show, box((6, 6, 1))), network="small", hidden=[16], train_every=8) > 0.9


def outputs_of_both(agent, obs):
    backend = agent.core.q_function.backend
    with torch.no_grad():
        return [network(obs).numpy().copy() for network in (backend.online, backend.target)]


@pytest.mark.parametrize(
    "keywords", [{}, {"optimizer": "nadam"}, {"noisy": True}, {"hidden": []}], ids=str
)
def test_scales_follow_the_data_and_both_networks_give_what_they_gave(keywords):
    def show(number, noise, time):
        return [number * 6 + 9, noise / 7] if time >= 400 else [number, noise]

    def pay(right, time):
        return right * (50.0 if time > 400 else 1.0)

    quick = {"warmup": 200, "replay": dq.Uniform(200), "target_every": 150, "seed": 0}
    agent = dq.DQN(Guess(show, box(), pay), **quick, **keywords).learn(399)
    agent.core.scaler.next_check = np.inf
    agent.learn(300)
    obs = torch.tensor([[4.0, 0.1], [6.5, -0.2], [5.0, 0.0]])
    before, scales = outputs_of_both(agent, obs), copy.deepcopy(agent.get_weights())
    agent.core.scaler.fit(agent.updates)
    for name in ("rescale.shift", "rescale.gain", "head.scale"):
        assert (agent.get_weights()[name] != scales[name]).all()
    assert not np.allclose(*before)
    np.testing.assert_allclose(outputs_of_both(agent, obs), before, rtol=2e-3, atol=2e-3)


def test_a_prize_that_comes_late_gives_one_result_for_one_seed():
    def trained():
        env = Guess(lambda *_: [0], box((1,)), lambda right, t: 10.0 if right and t > 300 else -0.1)
        keywords = {"hidden": [32], "warmup": 200, "train_every": 1, "target_every": 50}
        return dq.DQN(env, seed=0, **keywords).learn(730)

    first, *others = (trained() for _ in range(6))
    for other in others:
        assert_same(first.get_weights(), other.get_weights())
    assert first.q_values([0]).max() < 15


@pytest.mark.parametrize("normalize", [False, True])
def test_weights_that_the_user_loads_keep_their_values(normalize):
    source = dq.DQN("CartPole-v1", normalize=normalize, seed=0).learn(3000)
    agent = dq.DQN("CartPole-v1", lr=1e-12, target_every=10**6, seed=1)
    agent.network.load_state_dict(source.network.state_dict())
    obs = np.float32([[0.1, -0.5, 0.05, 0.5], [-0.2, 0.3, 0.0, -1.0]])
    for outputs in outputs_of_both(agent.learn(1200), torch.from_numpy(obs)):
        np.testing.assert_allclose(outputs, source.q_values(obs), rtol=1e-3)


def test_scales_beside_a_frozen_layer_stay():
    env = Guess(lambda x, n, t: [100 * x, n], box(), lambda right, time: 100.0 * right)
    agent = dq.DQN(env, warmup=200, seed=0)
    agent.network.body[0].requires_grad_(False), agent.network.head.requires_grad_(False)
    weights = agent.learn(400).get_weights()
    assert (set(weights["rescale.gain"]), set(weights["head.scale"])) == ({1}, {1})


def test_max_grad_norm_does_not_depend_on_the_unit_of_the_reward():
    def q_values(unit):
        env = Guess(lambda x, n, t: [x, n], box(), lambda right, time: unit * right)
        keywords = {"optimizer": "sgd", "lr": 0.01, "max_grad_norm": 0.5, "warmup": 200}
        return dq.DQN(env, seed=0, **keywords).learn(400).q_values([0.5, 0]) / unit

    np.testing.assert_allclose([q_values(1e-3), q_values(1e3)], [q_values(1)] * 2, atol=1e-3)


def test_categories_and_flags_are_left_alone():
    space = spaces.Tuple([spaces.Discrete(300), spaces.MultiBinary(3)])
    weights = dq.DQN(Sampled(space), hidden=[4], seed=0).learn(1500).get_weights()
    assert (set(weights["rescale.shift"]), set(weights["rescale.gain"])) == ({0}, {1})


@pytest.mark.parametrize(
    ("column", "centre", "unit"),
    [
        ([7] * 500, 7, 0),
        ([0] * 498 + [1000] * 2, 0, 1000),
        ([0, 1] * 248 + [-9999, 9999, 5000, 7000], 0, 1),
        (list(range(-200, 201)) + [-9999] * 99, -1, 195),
    ],
    ids=["constant", "seldom", "a flag with outliers", "a repeated code"],
)
def test_centres_and_units(column, centre, unit):
    found = np.ravel(centre_and_unit(np.array(column)[:, None]))
    np.testing.assert_allclose(found, [centre, unit], atol=2 * (unit == 195), rtol=0.02)


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [([0, 0], (0, np.inf)), ([0, -4, 9], (4, np.inf)), ([1, 1e30, -2, 0, 3, -1e6], (2.4, 3))],
)
def test_the_size_of_rewards_leaves_out_the_two_largest(rewards, expected):
    rows = np.zeros(len(rewards), ROW)
    rows["reward"], rows["events"] = rewards, STEPPED
    assert reward_sizes(rows, rows["reward"]) == pytest.approx(expected)


@pytest.mark.parametrize(("spot", "gain"), [(255, 1), (51, 5), (1, 32), (0, 1)])
def test_images_lose_their_background_and_are_brightened(tmp_path, spot, gain):
    background = 255 - spot
    image = np.full((4, 4, 1), background, np.uint8)
    image[0] = 255  # a quarter of the pixels

    env = Fixed(spaces.Box(0, 255, (4, 4, 1), np.uint8), image)
    agent = dq.DQN(env, warmup=200).learn(208)
    layer = agent.network.torsos[0][0]
    assert (layer.shift.item(), layer.scale.item()) == pytest.approx((background, gain / 255))
    agent.export(tmp_path / "policy")
    policy = dq.load_policy(tmp_path / "policy")
    np.testing.assert_allclose(policy.q_values(image), agent.q_values(image), atol=1e-4)
