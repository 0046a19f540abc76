"""Agents learn the right values, on tasks small enough to know them."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import Chain, Masked, Sampled, assert_same, learned_state

import dqnkit as dq
from dqnkit.errors import SettingError

FAST = {"hidden": [32], "warmup": 200, "train_every": 1, "target_every": 50, "n_step": 1, "seed": 0}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"double": False, "dueling": False, "rule": dq.Scalar("huber"), "normalize": False},
        {"target_every": None},
        {"n_step": "auto"},  # 3 would learn the values of the random play
        {"target_every": 1, "tau": 0.05, "n_envs": 4},
        {"replay": dq.Prioritized(1000), "layer_norm": True},
        {"rule": dq.Categorical(0, 1, 41), "noisy": True},
        {"rule": dq.Quantile(5), "optimizer": "rmsprop"},
    ],
    ids=str,
)
def test_dqn_finds_the_true_values(settings):
    agent = dq.DQN(Chain, gamma=0.8, epsilon=1, lr=dq.Linear(5e-3, 1e-4, 3000), **FAST | settings)
    np.testing.assert_allclose(
        agent.learn(4000).q_values(np.arange(4)), Chain.true_q(0.8), atol=0.02
    )


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_the_size_of_rewards_does_not_matter(unit):
    agent = dq.DQN(Chain(unit), gamma=0.8, epsilon=1, **FAST).learn(3000)
    np.testing.assert_allclose(agent.q_values(np.arange(4)) / unit, Chain.true_q(0.8), atol=0.02)


@pytest.mark.parametrize(
    ("optimizer", "cost", "goal"), [("adam", 1e-3, 10), ("nadam", 1e-3, 10), ("adam", 0, 1e-7)]
)
def test_a_goal_that_the_warm_up_never_saw_gets_its_value(optimizer, cost, goal):
    class LateGoal(Sampled):
        def step(self, action):
            self.played.append(action)
            return 0, goal if action and len(self.played) > 300 else -cost, True, False, {}

    settings = FAST | {"replay": dq.Uniform(400), "optimizer": optimizer}
    agent = dq.DQN(LateGoal(spaces.Discrete(1)), **settings).learn(1800)
    np.testing.assert_allclose(agent.q_values(0) / goal, [0, 1], atol=0.005)


@pytest.mark.parametrize("n_envs", [1, 8])
def test_the_table_finds_the_true_values(n_envs):
    agent = dq.QLearning(Chain, gamma=0.8, epsilon=1, lr=0.5, n_envs=n_envs, seed=0).learn(4000)
    np.testing.assert_allclose(agent.table, Chain.true_q(0.8), atol=1e-4)
    assert agent.updates == 4000


@pytest.mark.parametrize("make", [dq.QLearning, lambda *a, **k: dq.DQN(*a, **FAST | k)])
def test_truncation_is_bootstrapped_through(make):
    class Forever(Sampled):
        def step(self, action):
            return 0, 1.0, False, True, {}

    agent = make(Forever(spaces.Discrete(1)), gamma=0.5, epsilon=1, seed=0).learn(1500)
    np.testing.assert_allclose(agent.q_values(0), [2, 2], atol=0.02)


def test_bins():
    space = spaces.Box(np.float32([0, -np.inf]), np.float32([1, np.inf]))
    agent = dq.QLearning(Sampled(space), bins=[2, (-3, 3, 3)])
    agent.table[:, 0] = range(6)
    points = np.float32([[0, -99], [0.49, -1], [0.2, 1], [0.5, -1.01], [1, 99]])
    assert agent.q_values(points)[:, 0].tolist() == [0, 1, 2, 3, 5]
    with pytest.raises(SettingError, match=r"number 1 .* give a finite \(low, high, count\)"):
        dq.QLearning(Sampled(space))
    with pytest.raises(SettingError, match="use fewer bins"):
        dq.QLearning(Sampled(spaces.Box(0, 1, (37,))))


class Coin(Sampled):
    """One step, which pays 8 a quarter of the time and else 0."""

    def __init__(self):
        super().__init__(spaces.Discrete(1), spaces.Discrete(1))

    def step(self, action):
        return 0, 8.0 * (self.np_random.random() < 0.25), True, False, {}


def learned_outputs(rule):
    agent = dq.DQN(Coin, rule=rule, lr=dq.Linear(1e-2, 1e-5, 4000), **FAST).learn(4000)
    return agent.q_values(0)[0], agent.core.learner.backend.predict(np.float32([[1]])).ravel()


def test_the_default_rule_learns_the_mean_of_random_rewards():
    assert learned_outputs(dq.Scalar())[0] == pytest.approx(2, abs=0.2)


def test_distributional_rules_learn_the_distribution():
    mean, logits = learned_outputs(dq.Categorical(0, 8, 5))
    np.testing.assert_allclose(
        np.exp(logits) / np.exp(logits).sum(), [0.75, 0, 0, 0, 0.25], atol=0.03
    )
    assert mean == pytest.approx(2, abs=0.2)
    mean, quantiles = learned_outputs(dq.Quantile(4, kappa=0.01))
    np.testing.assert_allclose(quantiles, [0, 0, 0, 8], atol=0.1)


class Casino(gym.Env):
    """Twenty noisy bets, all worth 0, for ever. Every true value is 0."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.normal(), False, False, {}


def test_double_dqn_overestimates_much_less():
    def excess(double):
        settings = FAST | {
            "gamma": 0.9,
            "lr": 0.05,
            "batch_size": 8,
            "target_every": 200,
            "hidden": [],
        }
        agents = [
            dq.DQN(Casino, double=double, dueling=False, epsilon=1, **settings | {"seed": seed})
            for seed in range(3)
        ]
        return np.mean([agent.learn(10_000).q_values(0).mean() for agent in agents])

    plain, double = excess(False), excess(True)
    assert plain > 1
    assert abs(double) < plain / 2.5


def test_the_defaults_learn_cartpole():
    assert dq.DQN("CartPole-v1", seed=0).learn(100_000).evaluate(10).mean > 200


@pytest.mark.parametrize(
    ("env", "episodes", "least"),
    [("FrozenLake-v1", 300, 0.5), ("Blackjack-v1", 3000, -0.12), (Masked, 300, 10)],
)
def test_toy_text_and_masks_learn_through_the_same_api(env, episodes, least):
    """On one of two seeds, since a last policy is now and then a poor one."""
    agents = (dq.DQN(env, seed=seed).learn(45_000) for seed in range(2))
    assert any(agent.evaluate(episodes).mean > least for agent in agents)


class MaskedBoard(Masked):
    observation_space = spaces.Box(0, 1, (2, 2, 1))

    def deal(self):
        obs, info = super().deal()
        return obs.reshape(2, 2, 1).astype(np.float32), info


@pytest.mark.parametrize(
    ("env", "rule", "extras"),
    list(
        itertools.product(
            [Masked, MaskedBoard],
            [dq.Scalar(), dq.Categorical(0, 15, 11), dq.Quantile(3)],
            [False, True],
        )
    ),
    ids=lambda value: getattr(value, "__name__", str(value)[:8]),
)
def test_parts_combine_and_resume_exactly(tmp_path, env, rule, extras):
    switches = dict.fromkeys(["double", "dueling", "noisy", "layer_norm"], extras)
    replay = (dq.Prioritized if extras else dq.Uniform)(50)
    settings = {"rule": rule, "replay": replay, "n_step": 3, "warmup": 20, "target_every": 30}
    agent = dq.DQN(env, hidden=[8], batch_size=8, n_envs=2, seed=0, **settings, **switches)
    agent.learn(66).save(tmp_path)
    resumed = dq.load(tmp_path, env=env)
    assert_same(learned_state(agent.learn(50)), learned_state(resumed.learn(50)))


def test_schedules():
    assert [dq.Linear(1, 0.5, 10).value(steps, 0) for steps in (0, 5, 99)] == [1, 0.75, 0.5]
    assert dq.Linear(1, 0, 10, "episode").value(999, 1) == 0.9
    assert [dq.Exponential(1, 0.2, 0.5).value(steps, 0) for steps in (0, 2, 3)] == [1, 0.25, 0.2]
    assert dq.Exponential(1, 0.2, 0.5, "episode", asymptotic=True).value(0, 2) == pytest.approx(0.4)
    plateau, rates = dq.Plateau(1, 0.3, patience=2, window=1), []
    for loss in (5, 4, 4, 4, 3, 9, 9):
        plateau.record_loss(loss)
        rates.append(plateau.value(0, 0))
    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.3]


def test_persistent_exploration_holds_actions_but_obeys_masks():
    env = Sampled(spaces.Discrete(1), spaces.Discrete(1000))
    dq.QLearning(env, epsilon=1, exploration=dq.Persistent(3), seed=0).learn(3000)
    lengths = [len(list(run)) for _, run in itertools.groupby(env.played)]
    np.testing.assert_allclose(np.bincount(lengths)[1:4] / len(lengths), [1 / 3] * 3, atol=0.04)
    assert dq.QLearning(Masked, exploration="persistent").learn(300).episodes == 60


def test_epsilon_is_the_share_of_random_actions():
    agent = dq.QLearning(
        Sampled(spaces.Discrete(1), spaces.Discrete(4)), epsilon=0.4, lr=1e-9, seed=0
    )
    agent.table[0, 2] = 9
    shares = agent.learn(5000).core.scoreboard.action_counts / 5000
    np.testing.assert_allclose(shares, [0.1, 0.1, 0.7, 0.1], atol=0.02)
