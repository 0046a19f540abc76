"""The user owns the loop."""

import copy
import logging

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import Chain, Counter, Masked, assert_same, learned_state, stored, transitions

import dqnkit as dq
from dqnkit.errors import EnvError, SettingError

SMALL = {"hidden": [16], "warmup": 150, "target_every": 50, "replay": dq.Prioritized(300)}
NUMBER = dq.Spaces(Counter.observation_space, Counter.action_space)


def spaces_of(env):
    return dq.Spaces(env.observation_space, env.action_space)


def play(agent, env, steps, seed):
    obs, info = env.reset(seed=seed)
    for _ in range(steps):
        action = agent.ask(obs, info.get("action_mask"))
        obs, reward, terminated, truncated, info = env.step(action)
        agent.tell(reward, obs, terminated, truncated, info.get("action_mask"))
        if terminated or truncated:
            obs, info = env.reset()
    return agent


@pytest.mark.parametrize(
    ("kind", "make", "settings"),
    [
        (dq.DQN, lambda: gym.make("CartPole-v1"), {}),
        (dq.DQN, lambda: gym.make("CartPole-v1"), SMALL | {"preprocess": "stack", "noisy": True}),
        (dq.DQN, Masked, SMALL | {"exploration": "persistent", "reward": [{"scale": 0.1}]}),
        (dq.QLearning, lambda: gym.make("FrozenLake-v1"), {"initial": 1}),
        (dq.QLearning, Masked, {}),
    ],
)
def test_a_hand_written_loop_gives_the_weights_of_learn(kind, make, settings):
    by_hand = play(kind(spaces_of(make()), seed=7, **settings), make(), 1500, seed=7)
    learned = kind(make, seed=7, **settings).learn(1500)
    assert_same(by_hand.get_weights(), learned.get_weights())
    assert by_hand.progress()[:4] == learned.progress()[:4]


class Tables:
    """Three games of Chain, whose turns come in any order: a game may wait for its result."""

    KEYS = ("north", 7, ("room", 2))

    def __init__(self):
        self.envs = {key: Chain() for key in self.KEYS}
        self.obs = {key: env.reset()[0] for key, env in self.envs.items()}
        self.asked, self.rng = {}, np.random.default_rng(0)

    def play(self, agent, turns):
        for index in self.rng.integers(3, size=turns):
            env = self.envs[key := self.KEYS[index]]
            if key not in self.asked:
                self.asked[key] = agent.ask(self.obs[key], key=key)
                continue
            obs, reward, terminated, truncated, _ = env.step(self.asked.pop(key))
            agent.tell(reward, obs, terminated, truncated, key=key)
            self.obs[key] = env.reset()[0] if terminated else obs
        return agent


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(dq.DQN, SMALL | {"train_every": 1, "lr": dq.Linear(5e-3, 1e-4, 3000)}), (dq.QLearning, {})],
)
def test_interleaved_episodes_learn_the_true_values(kind, settings):
    agent = Tables().play(kind(spaces_of(Chain), gamma=0.8, epsilon=1, seed=0, **settings), 8000)
    np.testing.assert_allclose(agent.q_values(np.arange(4)), Chain.true_q(0.8), atol=0.02)


@pytest.mark.parametrize("turns", [401, 402, 403, 410])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(dq.DQN, SMALL | {"preprocess": "stack", "exploration": "persistent"}), (dq.QLearning, {})],
)
def test_interleaved_episodes_resume_exactly(tmp_path, kind, settings, turns):
    tables = Tables()
    agent = tables.play(kind(spaces_of(Chain), seed=0, **settings), turns)
    agent.save(tmp_path)
    resumed = copy.deepcopy(tables).play(dq.load(tmp_path), 400)
    twin = copy.deepcopy(tables).play(copy.deepcopy(agent), 400)
    tables.play(agent, 400)
    assert_same(learned_state(resumed), learned_state(agent))
    assert_same(twin.get_weights(), agent.get_weights())


def test_returns_never_mix_episodes():
    agent = dq.DQN(NUMBER, n_step=2, gamma=0.5)
    for time in range(3):
        for key, first in (("a", 0), ("b", 100)):
            agent.ask([first + time], key=key)
            agent.tell(first + 1, [first + time + 1], time == 2, False, key=key)
    assert transitions(agent) == [
        (0, 1.5, 0.25, 2), (1, 1.5, 0, 3), (2, 1, 0, 3),
        (100, 151.5, 0.25, 102), (101, 151.5, 0, 103), (102, 101, 0, 103),
    ]  # fmt: skip
    assert agent.progress().mean_return == (3 + 303) / 2


def test_calls_out_of_order_or_with_bad_values_are_named_and_spoil_nothing():
    def told(agent, slips):
        for time in range(200):
            for call, message in slips["before"]:
                with pytest.raises(dq.DqnkitError, match=message):
                    call(agent)
            agent.ask([time])
            for call, message in slips["between"]:
                with pytest.raises(dq.DqnkitError, match=message):
                    call(agent)
            agent.tell(1, [time + 1], False, False)
        return learned_state(agent)

    slips = {
        "before": [
            (lambda agent: agent.tell(1, [0], False, False), "without an ask"),
            (lambda agent: agent.ask([np.nan]), "not a finite"),
            (lambda agent: agent.ask([0], mask=[0, 0]), "allows no action"),
            (lambda agent: agent.ask([0], key=[1]), "key is a number"),
            (lambda agent: agent.ask([0], key=object()), "key is a number"),
        ],
        "between": [
            (lambda agent: agent.ask([0]), "ask came twice"),
            (lambda agent: agent.tell(1, [0], False, False, key=1), "without an ask"),
            (lambda agent: agent.tell(np.inf, [0], False, False), "not a finite"),
            (lambda agent: agent.tell(1, [0, 0], False, False), "has shape"),
            (lambda agent: agent.tell(1, [5], False, False, mask=[1]), "must hold 2"),
            (lambda agent: agent.tell(1, [0], False, {}), "truncated is"),
            (lambda agent: agent.tell(1, [0], "no", False), "terminated is"),
        ],
    }
    clean = told(dq.DQN(NUMBER, seed=0, **SMALL), {"before": [], "between": []})
    assert_same(told(dq.DQN(NUMBER, seed=0, **SMALL), slips), clean)


def test_a_mask_that_only_ask_gets_is_refused():
    agent = dq.DQN(NUMBER)
    assert agent.ask([0], mask=[0, 1]) == 1
    agent.tell(0, [1], False, False)
    with pytest.raises(EnvError, match="pass the mask to tell"):
        agent.ask([1], mask=[0, 1])


def test_a_reset_that_was_not_told_starts_a_new_episode(caplog):
    agent = dq.DQN(NUMBER, n_step=3, gamma=0.5)
    with caplog.at_level(logging.WARNING, "dqnkit"):
        for obs in (0, 1, 50):
            agent.ask([obs])
            agent.tell(1, [obs + 1], obs == 50, False)
    assert transitions(agent) == [(0, 1.5, 0.25, 2), (1, 1, 0.5, 2), (50, 1, 0, 51)]
    assert "a new episode starts" in caplog.text


def test_an_abandoned_episode_keeps_its_steps_and_frees_its_key():
    agent = dq.DQN(NUMBER, n_step=3, gamma=0.5)
    agent.ask([0]), agent.tell(1, [1], False, False), agent.ask([1])
    agent.abandon(), agent.abandon("never opened")
    agent.ask([9]), agent.tell(2, [10], True, False)
    assert transitions(agent) == [(0, 1, 0.5, 1), (9, 2, 0, 10)]
    assert (agent.episodes, agent.progress().mean_return) == (1, 2)


def test_progress_has_the_last_infos_numbers_and_the_learners():
    agent = dq.DQN(NUMBER, warmup=4, train_every=1, batch_size=2, epsilon=0.25, lr=0.01)
    assert np.isnan([agent.progress().loss, agent.progress().q]).all()
    for episode in range(8):
        agent.ask([0])
        agent.tell(1, [0], True, False, info={"is_success": episode < 2, "note": "text"})
    progress = agent.progress()
    assert (progress.info, progress.epsilon, progress.lr) == ({"is_success": 0.25}, 0.25, 0.01)
    assert np.isfinite([progress.loss, progress.q]).all()


def test_observations_that_change_in_place_are_stored_as_they_were():
    env = Counter([1, 2, 3], in_place=True)
    batch = stored(play(dq.DQN(NUMBER, n_step=1), env, 3, seed=0))
    assert (batch.obs.ravel().tolist(), batch.next_obs.ravel().tolist()) == ([0, 1, 2], [1, 2, 3])


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"n_envs": 2}, "n_envs"),
        ({"workers": 1}, "workers"),
        ({"wrappers": [{"time_limit": 5}]}, "wrappers"),
        ({"life_loss": True}, "life_loss"),
        ({"preprocess": ["skip"]}, "skip"),
        ({"reward": [lambda reward, obs: reward]}, "reward"),
    ],
)
def test_settings_that_need_an_env_are_refused_by_name(settings, name):
    with pytest.raises(SettingError, match=name):
        dq.DQN(NUMBER, **settings).ask([0])


def test_an_agent_with_no_env_exports_but_does_not_play(tmp_path):
    buttons = dq.Spaces(spaces.Discrete(3), spaces.MultiBinary(2))
    agent = dq.DQN(buttons, buttons=[[0], [0, 1]])
    assert agent.ask(1).tolist() in ([1, 0], [1, 1])
    agent.export(tmp_path / "policy")
    assert np.array_equal(dq.load_policy(tmp_path / "policy").q_values(2), agent.q_values(2))
    with pytest.raises(SettingError, match="ask and tell"):
        agent.learn(1)
    with pytest.raises(SettingError, match="env="):
        agent.evaluate()


def test_an_agent_with_an_env_can_also_be_told():
    agent = dq.QLearning(Chain, seed=0).learn(10)
    assert play(agent, Chain(), 5, seed=0).learn(10).steps == 25
