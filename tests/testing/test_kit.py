"""Each check of `dq.testing`, against an env that is broken in just that way."""

import random
import re

import gymnasium as gym
import numpy as np
import pytest
import typer
from gymnasium import spaces
from typer.testing import CliRunner

import dqnkit as dq
from dqnkit.cli import games as commands
from dqnkit.envs.games import GAMES
from dqnkit.envs.unity import UnityEnv
from dqnkit.errors import EnvError, SettingError
from dqnkit.testing import CHECKS, assert_episode, assert_learns, check_env, play


class Walk(gym.Env):
    """A sound env: 20 steps on a line. A fault that shows from step 7 is beyond Gymnasium."""

    def __init__(self):
        self.observation_space = spaces.Box(-30, 30, (2,), np.float32)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = int(self.np_random.integers(-5, 6)), 0
        return self.obs(), self.info()

    def step(self, action):
        self.x += 2 * int(action) - 1
        self.t += 1
        return self.obs(), self.reward(), False, self.over(), self.info()

    def obs(self):
        return np.array([self.x, self.t], np.float32)

    def reward(self):
        return 1.0

    def over(self):
        return self.t >= 20

    def info(self):
        return {}


def late(method, value, base=Walk):
    """`base`, but from step 7 on `method` gives `value`, or `value(env)`."""

    def changed(self):
        if self.t < 7:
            return getattr(base, method)(self)
        return value(self) if callable(value) else value

    return type("Late", (base,), {method: changed})


class Masked(Walk):
    def info(self):
        return {"action_mask": np.array([self.x > -2, self.x < 2], np.int8)}

    def step(self, action):
        assert self.info()["action_mask"][action]
        return super().step(action)


class Saved(Walk):
    def get_state(self):
        return {"x": self.x, "t": self.t, "random": self.np_random.bit_generator.state}

    def set_state(self, state):
        self.x, self.t = state["x"], state["t"]
        self.np_random.bit_generator.state = state["random"]


class ForgetsTime(Saved):
    def set_state(self, state):
        super().set_state(state | {"t": self.t})


class ForgetsGenerator(Saved):
    def set_state(self, state):
        self.x, self.t = state["x"], state["t"]


class SavesAnObject(Saved):
    def get_state(self):
        return super().get_state() | {"generator": self.np_random}


class Leaks(Walk):
    laps = 0

    def reward(self):
        self.laps += self.t == 20
        return float(self.laps if self.t >= 7 else 0)


class ReseedsItself(Walk):
    def reset(self, *, seed=None, options=None):
        self.noise = np.random.default_rng(seed)
        return super().reset(seed=seed)

    def reward(self):
        return self.noise.random() if self.t >= 7 else 0.0


class SharesAList(Walk):
    trail = []

    def reward(self):
        if self.t == 1:
            self.trail.clear()
        self.trail.append(self.x)
        return float(len(self.trail))


class Reuses(Walk):
    def obs(self):
        if self.t < 7:
            self.buffer = super().obs()
        self.buffer[:] = self.x, self.t
        return self.buffer


class FixedSeed(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=1)


class Drawn(Walk):
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.zeros((4, 6, 3), np.uint8) if self.render_mode else None


class MovesWhenDrawn(Drawn):
    def render(self):
        self.x += self.t == 7
        return super().render()


class EndsTheOldWay(Walk):
    def step(self, action):
        result = super().step(action)
        return (*result[:2], True, {}) if self.over() else result


def with_space(name, space):
    def make():
        env = Walk()
        setattr(env, name, space)
        return env

    return make


def faults_of(env, **options):
    with pytest.raises(AssertionError) as caught:
        check_env(env, **{"episodes": 8, "max_steps": 400} | options)
    return caught.value.faults


BROKEN = [
    ("api", type("Mute", (Walk,), {"step": lambda *_: None}), "step returns None"),
    ("api", type("NoInfo", (Walk,), {"step": lambda *_: (0, 0, 0, 0, None)}), "None as info"),
    ("api", EndsTheOldWay, "step 20, step returns 4 values"),
    ("api", with_space("action_space", 2), "action_space is not a Gymnasium space"),
    ("spaces", with_space("action_space", spaces.Box(-1, 1)), "needs discrete actions"),
    ("spaces", with_space("observation_space", spaces.Text(5)), "holds no numbers"),
    ("spaces", with_space("observation_space", spaces.Box(0, 1, (3, 3, 3))), "first or last"),
    ("gymnasium", FixedSeed, "different seeds"),
    ("crash", late("reward", lambda env: 1 / 0), "step 7, the env raised ZeroDivisionError"),
    ("crash", late("reward", lambda env: env.np_random.choice([])), "in test_kit.py, line"),
    ("bounds", late("obs", lambda env: np.float32([0, 31])), "7, obs[1] is 31.0, outside -30.0"),
    ("bounds", late("obs", lambda env: np.float32([np.nan, 0])), "step 7, obs[0] is nan"),
    ("dtype", late("obs", lambda env: np.zeros(2)), "step 7, obs is float64"),
    ("dtype", late("obs", lambda env: np.zeros(3, np.float32)), "has shape (3,)"),
    ("dtype", late("obs", lambda env: [0.0, 0.0]), "is a list"),
    ("reward", late("reward", np.nan), "step 7, the reward is nan"),
    ("reward", late("reward", -np.inf), "is -inf"),
    ("reward", late("reward", None), "is None"),
    ("flags", late("over", None), "step 7, truncated is None"),
    ("flags", late("info", None), "info is None"),
    ("mask", late("info", {"action_mask": [0, 0]}, Masked), "step 7, the mask allows no action"),
    ("mask", late("info", {"action_mask": [1, 1, 0]}, Masked), "2 zeros and ones"),
    ("mask", late("info", {"action_mask": [1, 0.5]}, Masked), "2 zeros and ones"),
    ("mask", late("info", {"action_mask": ["a", "b"]}, Masked), "2 zeros and ones"),
    ("mask", late("info", {}, Masked), "goes missing"),
    ("reuse", Reuses, "step 7, the observation before it changed"),
    (
        "endless",
        type("Endless", (Masked,), {"over": lambda _: False, "obs": lambda _: np.zeros(2, "f")}),
        "400 steps",
    ),
    ("seeding", late("reward", lambda env: random.random()), "step 7, reward is"),
    ("seeding", ReseedsItself, "step 7, reward is"),
    ("leak", Leaks, "step 7, reward is 0.0, not 1.0"),
    ("shared-state", SharesAList, "no second env"),
    ("state", ForgetsTime, "step 11, obs[1] is 1.0, not 11.0"),
    ("state", ForgetsGenerator, "next reset"),
    ("state", SavesAnObject, "Generator, which cannot be saved"),
    ("render", late("render", None, Drawn), "step 7, render returns None"),
    ("render", late("render", np.zeros((4, 6, 3)), Drawn), "a float64 array"),
    ("render", late("render", np.zeros((4, 6), np.uint8), Drawn), "of shape (4, 6)"),
    ("render", late("render", np.zeros((5, 6, 3), np.uint8), Drawn), "after (4, 6, 3)"),
    ("render", late("render", lambda env: 1 / 0, Drawn), "ZeroDivisionError"),
    ("render", MovesWhenDrawn, "as when nothing is rendered"),
]


@pytest.mark.parametrize(("check", "env", "words"), BROKEN)
def test_one_fault_fails_one_check(check, env, words):
    (fault,) = faults_of(env)
    assert fault.check == check and words in fault.problem and CHECKS[check] in str(fault)
    check_env(env, episodes=8, max_steps=400, skip=[check])


def test_every_check_has_a_broken_env():
    elsewhere = {"vector", "turns", "payments"}  # below, and in test_check_games.py
    assert {check for check, *_ in BROKEN} | elsewhere == set(CHECKS)


class OldGym:
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self):
        return 0

    def step(self, action):
        return 0, 0.0, False, {}


@pytest.mark.parametrize("env", [OldGym, type("HalfPorted", (OldGym, gym.Env), {})])
def test_the_old_api_is_named_in_full(env):
    faults = faults_of(env)
    assert {fault.check for fault in faults} == {"api"}
    assert all(words in str(faults) for words in ("no seed", "no info", "4 values"))


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_vector_envs_are_held_to_the_single_env(mode):
    def batch_of(env):
        return lambda size: gym.vector.SyncVectorEnv([env] * size, autoreset_mode=mode)

    check_env(Masked, episodes=8, vector=batch_of(Masked))
    (fault,) = faults_of(Walk, vector=batch_of(late("reward", 2.0)))
    assert fault.check == "vector" and "step 7, reward is 2.0, not 1.0" in fault.problem


def test_a_vector_env_that_mixes_up_its_envs():
    class Swapped(gym.vector.SyncVectorEnv):
        def step(self, actions):
            return super().step(actions[::-1])

    (fault,) = faults_of(Walk, vector=lambda size: Swapped([Walk] * size))
    assert fault.check == "vector" and "env 0 of 3" in fault.problem


def test_holding_an_action_finds_an_edge_that_random_play_misses():
    (fault,) = faults_of(with_space("observation_space", spaces.Box(-30, 20, (2,))))
    assert fault.check == "bounds" and "actions=[1] *" in str(fault)


def test_all_faults_are_listed():
    env = late("reward", np.nan, late("obs", lambda env: np.zeros(2)))
    assert [fault.check for fault in faults_of(env)] == ["dtype", "reward"]


@pytest.mark.parametrize("last_step", [20, 350])
def test_the_printed_call_reproduces_the_fault(last_step):
    class Rare(Masked):
        def obs(self):
            return np.float32([self.x, 0])

        def over(self):
            return self.t >= last_step

        def reward(self):
            return np.nan if (self.t, self.x) == (last_step, 1) else 0.0

    (fault,) = faults_of(Rare, max_steps=5000)
    (call,) = re.findall(r"dq\.testing\.play.*", str(fault))
    episode = eval(call, {"dq": dq, "env": Rare()})
    assert episode.actions == fault.episodes[0].actions and np.isnan(episode.rewards[-1])


def test_the_printed_calls_reproduce_a_leak():
    (fault,) = faults_of(Leaks)
    env = Leaks()
    calls = re.findall(r"dq\.testing\.play.*", str(fault))
    after_others = [eval(call, {"dq": dq, "env": env}) for call in calls][-1]
    assert after_others.rewards != eval(calls[-1], {"dq": dq, "env": Leaks}).rewards


class Nested(Walk):
    def __init__(self):
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (40, 50, 3), np.uint8),
            pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 21])]),
        )
        self.action_space = spaces.MultiDiscrete([2, 3])

    def step(self, action):
        return super().step(action[0])

    def obs(self):
        image = np.full((40, 50, 3), self.t, np.uint8)
        return {"pair": (int(np.sign(self.x)), np.array([0, self.t])), "image": image}


def test_a_fault_inside_a_dict_is_named_by_its_path():
    (fault,) = faults_of(
        late("obs", lambda env: Nested.obs(env) | {"pair": (2, np.array([0, 0]))}, Nested)
    )
    assert fault.check == "bounds" and "obs['pair'][0] is 2" in fault.problem


SOUND = [Walk, Walk(), Masked, Saved, Nested, lambda: gym.wrappers.TimeLimit(Saved(), 15)]
SOUND += [Drawn, Drawn(), lambda: Drawn(), late("render", lambda _: __import__("absent"), Drawn)]
SOUND += [*GAMES.values(), "CartPole-v1", "Blackjack-v1", "FrozenLake-v1", "Taxi-v4"]


@pytest.mark.parametrize("env", SOUND)
def test_sound_envs_pass_and_train(env):
    check_env(env, episodes=8)
    assert dq.DQN(env, seed=0, warmup=32, batch_size=8).learn(64).updates > 0


def test_buttons_pass_once_their_combinations_are_listed():
    class Pad(Nested):
        def __init__(self):
            super().__init__()
            self.action_space = spaces.MultiBinary(12)

    assert "list the combinations" in faults_of(Pad)[0].problem
    check_env(Pad, episodes=3, buttons=[[], [0, 3]])


def test_mistakes_in_the_call_are_not_findings():
    with pytest.raises(SettingError, match="did you mean seeding"):
        check_env(Walk, skip=["seedng"])
    with pytest.raises(SettingError, match="episodes"):
        check_env(Walk, episodes=0)
    with pytest.raises(EnvError, match="cannot be made"):
        check_env("Nothing-v0")
    with pytest.raises(EnvError, match="needs your own player"):
        check_env(UnityEnv)


def test_assert_episode():
    x = play(Walk, []).observations[0][0]
    assert_episode(Walk, [1, 1], rewards=[1, 1], total=2, last_obs=[x + 2, 2], terminated=False)
    assert_episode(Walk, [0], observations=[[x, 0], [x - 1, 1]])
    assert_episode(Walk, [0] * 20, truncated=True)
    for expected, words in [
        ({"rewards": [1, 2]}, r"rewards\[1\] is 1.0, not 2"),
        ({"rewards": [1]}, r"rewards is \(1.0, 1.0\), not \[1\]"),
        ({"total": 0}, "total is 2.0, not 0"),
        ({"last_obs": [x + 2, 3]}, r"last_obs\[1\] is 2.0, not 3"),
        ({"observations": [[x, 0], [x + 1, 1], [x + 2, 9]]}, r"observations\[2\]\[1\]"),
        ({"terminated": True}, "terminated is False, not True"),
    ]:
        with pytest.raises(AssertionError, match=words):
            assert_episode(Walk, [1, 1], **expected)
    with pytest.raises(AssertionError, match="ended after 20 of 21 actions"):
        assert_episode(Walk, [0] * 21)


class Echo(gym.Env):
    """Pays for naming a coin. The `blind` player does not see it."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, blind=False):
        self.blind = blind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coin = int(self.np_random.integers(2))
        return 0 if self.blind else self.coin, {}

    def step(self, action):
        return 0, float(action == self.coin), True, False, {}


@pytest.mark.parametrize("tabular", [False, True])
def test_assert_learns(tabular):
    agent = assert_learns(Echo, 1, steps=5000, tabular=tabular)
    assert [agent.act(0), agent.act(1)] == [0, 1] and agent.steps < 5000
    with pytest.raises(AssertionError, match="did not reach 1 in 2,000 steps"):
        assert_learns(Echo(blind=True), 1, steps=2000, tabular=tabular)


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("dqnkit/Grid-v0", 0, "no faults found"),
        ("test_kit:Walk", 0, "no faults found"),
        (f"{__file__}:Leaks", 1, "[leak]"),
    ],
)
def test_the_command(name, code, words):
    app = typer.Typer()
    app.command()(commands.check_env)
    result = CliRunner().invoke(app, [name, "--episodes", "4"])
    assert result.exit_code == code and words in result.output
