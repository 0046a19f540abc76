"""Evaluation plays the env that training plays, and leaves training as it was."""

import copy
import pickle
import random
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation
from toys import Counter, assert_same, learned_state

import dqnkit as dq
from dqnkit.errors import SettingError

SMALL = {"hidden": [8], "warmup": 20, "batch_size": 8, "seed": 0}
TINY = [{"skip": 4}, "max_pool", "grey", {"resize": [20, 20]}, "flatten"]
SIMULATORS = []


class Wage(gym.Env):
    """Pays `wage` on each of two steps."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, wage=1.0):
        self.wage, self.terms = wage, {"bonus": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, self.pay(), self.time == 2, False, {}

    def pay(self):
        return self.wage + self.terms["bonus"]


class Wired(Wage):
    def __init__(self):
        super().__init__()
        self.line = threading.Lock()


def trained_on(agent, steps):
    """The scores of the episodes that end in so many more steps."""
    return [score for each in agent.train(steps) for score in each.finished["return"].tolist()]


@pytest.mark.parametrize("sizes", [{}, {"n_envs": 3}, {"n_envs": 3, "workers": 2}], ids=str)
def test_what_is_set_on_the_instance_reaches_every_env(sizes):
    with dq.QLearning(env := Wage(), **sizes) as agent:
        assert agent.learn(12).evaluate(3).mean == 2
        env.wage = 2.0
        assert set(agent.evaluate(3).returns) == set(trained_on(agent, 12)) == {4}
        env.terms["bonus"] = 1
        assert set(trained_on(agent, 12)) == set(agent.evaluate(3).returns) == {6}


def test_it_may_be_set_while_train_yields():
    agent, scores = dq.QLearning(env := Wage(), n_envs=2), []
    for progress in agent.train(12):
        scores.append(progress.finished["return"].tolist())
        env.wage += 1
    assert scores == [[2, 2], [4, 4], [6, 6]]


def test_playing_the_instance_by_hand_spoils_no_other_env():
    agent = dq.QLearning(env := Wage(), n_envs=2).learn(2)
    env.step(0)
    assert set(trained_on(agent, 8)) == {2}


@pytest.mark.parametrize(
    ("env", "sizes"),
    [
        (Wage, {"n_envs": 2, "workers": 2}),
        (Wired, {"n_envs": 2}),
        (lambda: SyncVectorEnv([Wage] * 2), {}),
        (lambda: AsyncVectorEnv([Wage] * 2), {}),
    ],
)
def test_set_attr_reaches_every_env_and_is_saved(tmp_path, env, sizes):
    with dq.QLearning(env, **sizes) as agent:
        agent.learn(4).evaluate(2)
        agent.set_attr("wage", 3.0)
        assert set(trained_on(agent, 12)) == set(agent.evaluate(2).returns) == {6}
        with pytest.raises(SettingError, match="no attribute 'wages'"):
            agent.set_attr("wages", 1)
        agent.save(tmp_path)
    with dq.load(tmp_path, env=env) as resumed:
        assert resumed.evaluate(2).mean == 6


class Promoted(Wage):
    """Its own curriculum."""

    def reset(self, **keywords):
        self.wage += 1
        return super().reset(**keywords)


def test_a_curriculum_inside_the_env_is_scored_and_resumed(tmp_path, caplog):
    agent = dq.QLearning(Promoted, seed=0).learn(11)  # in its sixth episode, at a wage of 7
    assert agent.evaluate(1).mean == 16
    agent.save(tmp_path)
    assert trained_on(dq.load(tmp_path, env=Promoted), 3) == trained_on(agent, 3) == [14, 16]
    assert "cut" not in caplog.text


class Rebuilt(Wage, gym.utils.EzPickle):
    def __init__(self):
        Wage.__init__(self)
        gym.utils.EzPickle.__init__(self)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_ezpickle_env_is_the_same_everywhere(workers):
    (env := Rebuilt()).wage = 4.0
    with dq.QLearning(env, n_envs=2, workers=workers) as agent:
        assert set(trained_on(agent, 8)) == set(agent.evaluate(2).returns) == {8}


def test_a_rebuilt_env_builds_again_what_it_had_built_late():
    class Late(Rebuilt):
        is_started = False

        def reset(self, **keywords):
            if not self.is_started:
                self.engine, self.is_started = threading.Lock(), True
            with self.engine:
                return super().reset(**keywords)

    assert dq.QLearning(Late()).learn(3).evaluate(1).mean == 2


def test_copies_of_an_instance_draw_their_own_noise_and_read_their_own_state():
    class Noisy(Wage):
        def pay(self):
            return self.noise.random()

    (env := Noisy()).noise = np.random.default_rng()
    agent = dq.QLearning(env, n_envs=4)
    assert len(set(trained_on(agent, 8))) == 4
    assert agent.evaluate(4).mean == agent.evaluate(4).mean != agent.evaluate(4, seed=1).mean

    env = Wage()
    timed = [lambda inner: gym.wrappers.TransformReward(inner, lambda reward: env.time)]
    agent = dq.QLearning(env, wrappers=timed, n_envs=2)
    assert set(trained_on(agent, 10)) == set(agent.evaluate(2).returns) == {3}


class Sole(Wage):
    is_open = False

    def __init__(self):
        assert not Sole.is_open, "one at a time"
        Sole.is_open = True
        super().__init__()

    def close(self):
        Sole.is_open = False


@pytest.mark.parametrize("make", [Wired, lambda: Sole, lambda: lambda env=Wired(): env])
def test_an_env_that_has_no_second_is_scored_itself(make, caplog):
    with dq.QLearning(make()) as agent:
        assert agent.learn(3).evaluate(2).mean == 2
        assert "play the training env itself" in caplog.text
        progress = next(agent.train(9))  # the open episode is dropped, not joined to another
        assert (progress.steps, progress.finished["length"].tolist()) == (5, [2])


@pytest.mark.parametrize("workers", [0, 1])
def test_an_env_that_refuses_an_early_reset_comes_from_its_factory(workers):
    class Strict(Wage):
        time = 2

        def reset(self, **keywords):
            assert self.time == 2, "finish the episode first"
            return super().reset(**keywords)

    with dq.QLearning(Strict, workers=workers) as agent:
        assert agent.learn(3).evaluate(2).mean == agent.learn(2).evaluate(2).mean == 2


def test_a_simulator_behind_a_handle_is_never_shared():
    class ByHandle(Wage):
        def __init__(self):
            super().__init__()
            self.handle = len(SIMULATORS)
            SIMULATORS.append(0)

        def pay(self):
            SIMULATORS[self.handle] += 1
            return 0

        def close(self):
            SIMULATORS[self.handle] = None

    with dq.QLearning(ByHandle) as agent:
        agent.learn(3).evaluate(2)
        assert SIMULATORS == [3, 4]
    assert SIMULATORS == [None, None]
    with pytest.raises(dq.DqnkitError, match="pass a factory"):
        dq.QLearning(ByHandle(), n_envs=2)


class Diary(gym.Wrapper):
    def __init__(self, env, path):
        super().__init__(env)
        self.file = Path(path).open("w")  # noqa: SIM115
        self.file.write("header\n")

    def step(self, action):
        self.file.write("step\n")
        return self.env.step(action)

    def close(self):
        self.file.close()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("core", [Wage, Wired])
def test_a_log_holds_training_and_nothing_else(tmp_path, core, workers):
    def make():
        return Diary(core(), tmp_path / "log")

    with dq.QLearning(make, workers=workers) as agent:
        agent.learn(5).evaluate(9)
        agent.evaluate(9, env=make)
        agent.learn(2)
    assert (tmp_path / "log").read_text() == "header\n" + "step\n" * 7


@pytest.mark.parametrize("core", [Wage, Wired])
def test_only_training_is_filmed(core):
    films = []

    class RecordVideo(gym.Wrapper):  # as Gymnasium's, which needs MoviePy
        def __init__(self, env):
            super().__init__(env)
            self.episode_trigger = bool

        def reset(self, **keywords):
            films.extend(["film"] if self.episode_trigger else [])
            return self.env.reset(**keywords)

    dq.QLearning(core, wrappers=[RecordVideo]).learn(3).evaluate(5)
    assert len(films) == 2


@pytest.mark.parametrize("wrappers", [[], [gym.Wrapper]])
def test_a_window_outlives_evaluations(monkeypatch, wrappers):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setitem(gym.make("CartPole-v1").metadata, "render_fps", 10_000)
    shown = {"env_kwargs": {"render_mode": "human"}, "wrappers": wrappers}
    with dq.DQN("CartPole-v1", n_envs=2, **shown, **SMALL) as agent:
        for episodes in (2, 1, 2):
            agent.learn(4).evaluate(episodes, max_steps=2)
        agent.evaluate(1, max_steps=2, env=lambda: gym.make("CartPole-v1", render_mode="human"))
        assert agent.learn(4).steps == 16


def test_an_env_on_the_global_generators_trains_as_if_never_evaluated():
    class Careless(Wage):
        def pay(self):
            return np.random.random() + random.random()

    runs = []
    for episodes in (0, 3):
        np.random.seed(0), random.seed(0)
        agent = dq.QLearning(Careless, seed=0).learn(5)
        if episodes:
            assert agent.evaluate(episodes).mean == agent.evaluate(episodes).mean
        runs.append(trained_on(agent, 9))
    assert runs[0] == runs[1]


def test_eval_env_is_scored_in_place_of_the_training_env(tmp_path):
    doubled = [lambda env: gym.wrappers.TransformReward(env, lambda reward: 2 * reward)]
    agent = dq.QLearning(Wage, eval_env=lambda: Wage(5), wrappers=doubled)
    assert trained_on(agent, 2) == [4]
    assert agent.evaluate(2).mean == agent.baselines(1)["random"].mean == 20
    assert agent.evaluate(2, env=Wage(7)).mean == 28
    with pytest.raises(dq.DqnkitError, match=r"actions are Discrete\(4\), but"):
        agent.evaluate(env="FrozenLake-v1")


class Centred(gym.ObservationWrapper):
    """A normaliser as a user might write it."""

    def __init__(self, env):
        super().__init__(env)
        self.total, self.seen = np.zeros(4), 0

    def observation(self, obs):
        self.total, self.seen = self.total + obs, self.seen + 1
        return np.float32(obs - self.total / self.seen)


@pytest.mark.parametrize("wrapper", [NormalizeObservation, Centred])
def test_statistics_are_the_same_in_evaluations_saves_and_policies(tmp_path, caplog, wrapper):
    agent = dq.DQN("CartPole-v1", wrappers=[wrapper], **SMALL).learn(150)
    agent.save(tmp_path)
    agent.export(tmp_path / "policy")
    resumed, policy = dq.load(tmp_path, wrappers=[wrapper]), dq.load_policy(tmp_path / "policy")
    results = [each.evaluate(3, seed=5) for each in (agent, agent, resumed)]
    results += [dq.evaluate(policy, wrapper(gym.make("CartPole-v1")), 3, seed=5)]
    results += [agent.evaluate(3, seed=5, env="CartPole-v1")]
    assert len({(each.mean, each.predicted_q) for each in results}) == 1
    assert_same(learned_state(resumed.learn(50)), learned_state(agent.learn(50)))
    assert "cut" not in caplog.text


def counting():
    return Counter([0] * 4, later=0)


def normalized():
    return NormalizeObservation(counting())


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (normalized, {"workers": 1}),
        (lambda: SyncVectorEnv([normalized]), {}),
        (lambda: AsyncVectorEnv([normalized]), {}),
        (lambda: gym.wrappers.vector.NormalizeObservation(SyncVectorEnv([counting])), {}),
    ],
)
def test_a_policy_wraps_an_env_with_frozen_statistics(tmp_path, env, settings):
    with dq.DQN(env, **settings, **SMALL) as agent:
        agent.learn(400).evaluate(2)
        agent.save(tmp_path)
    assert_same(agent.policy.statistics, dq.load_policy(tmp_path).statistics)  # though it is closed
    with dq.load(tmp_path, env=env) as resumed:
        for policy in (dq.load_policy(tmp_path), resumed.policy):
            wrapped = policy.wrap(counting())
            firsts = {wrapped.reset()[0].item() for _ in range(3)}
            assert len(firsts) == 1
            assert firsts.pop() == pytest.approx(-2 / np.sqrt(2), abs=0.05)  # 0 among 0 to 4


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
@pytest.mark.parametrize(
    "make",
    [
        lambda: dq.DQN("LunarLander-v3", **SMALL).learn(130),
        lambda: dq.DQN(gym.make("LunarLander-v3"), n_envs=2, **SMALL).learn(50),
        lambda: dq.DQN("ALE/Pong-v5", preprocess=TINY, replay=dq.Uniform(99), **SMALL).learn(25),
        lambda: dq.DQN("dqnkit/Grid-v0", n_envs=3, **SMALL).learn(60),
    ],
    ids=["box2d", "instance", "atari", "vector"],
)
def test_a_copy_of_an_agent_goes_on_as_the_agent_does(make, clone):
    pytest.importorskip("Box2D")
    twin = clone(agent := make())
    assert_same(learned_state(twin.learn(20)), learned_state(agent.learn(20)))
