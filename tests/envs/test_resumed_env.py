"""A save goes on with the same task, and sends nothing old to a live system."""

import enum
import functools
import os
import random
import signal
import threading
import time

import gymnasium as gym
import numpy as np
import pytest
from toys import Counter

import dqnkit as dq
from dqnkit.errors import SettingError

GAME = """
import gymnasium as gym

PRIZE = 5

def prize(size):
    return PRIZE * size

class Game(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, size=1, map_name="north", api_key=""):
        self.size, self.map_name, self.api_key = size, map_name, api_key

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, prize(self.size) + 0, True, False, {}
"""


def game(old="", new=""):
    script = {"__name__": "game"}
    exec(GAME.replace(old, new), script)
    return script["Game"]


def test_no_old_action_reaches_an_env_with_a_connection(tmp_path, caplog):
    orders = []

    class Broker(Counter):
        def __init__(self):
            super().__init__([0] * 99)
            self.line = threading.Lock()

        def step(self, action):
            orders.append(action)
            return super().step(action)

    dq.DQN(Broker).learn(7).save(tmp_path)
    resumed = dq.load(tmp_path, env=Broker)
    assert (len(orders), resumed.steps) == (7, 7)
    assert "were cut" in caplog.text


def penalty(reward, amount=1):
    return reward - amount


class Tax:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, reward):
        return reward * self.rate


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"env": functools.partial(game(), 2)}, "env.size cannot change: it was 1, not 2"),
        ({}, {"env": lambda: game()(size=3)}, "env.size cannot change"),
        ({}, {"env": type("Other", (game(),), {})}, "it was Game, not Other"),
        ({"reward": penalty}, {"reward": functools.partial(penalty, amount=2)}, "amount"),
        ({"reward": Tax(0.5)}, {"reward": Tax(0.25)}, r"reward\[0\].rate cannot change"),
    ],
)
def test_another_task_is_refused(tmp_path, first, second, message):
    dq.QLearning(game(), **first).learn(5).save(tmp_path)
    with pytest.raises(SettingError, match=message):
        dq.load(tmp_path, **{"env": game()} | second)


@pytest.mark.parametrize(
    ("env", "edits"),
    [
        (game("PRIZE = 5", "PRIZE = 6"), ["env's code"]),
        (game("PRIZE * size", "PRIZE + size"), ["env's code"]),
        (game(") + 0", ") + 1"), ["env's code"]),
        (game()(map_name="south"), ["env.map_name"]),
        (game("action):\n", 'action):\n        """Pay."""\n\n        # at once\n'), []),
        (lambda: game()(api_key="renewed"), []),
    ],
)
def test_an_edit_is_noticed_and_a_comment_is_not(tmp_path, caplog, env, edits):
    dq.QLearning(game()).learn(5).save(tmp_path)
    assert dq.load(tmp_path, env=env).envs.edits == edits
    assert ("earlier scores no longer count" in caplog.text) == bool(edits)


def test_an_env_that_draws_its_own_argument_can_be_resumed(tmp_path):
    class Drawn(game()):
        def __init__(self, size=None):
            super().__init__(size or random.SystemRandom().random())

    dq.QLearning(Drawn).learn(5).save(tmp_path)
    assert dq.load(tmp_path, env=Drawn).envs.edits == ["env.size"]


def test_restoring_numbers_writes_into_no_constant(tmp_path):
    Side, maps, table = enum.Enum("Side", "LEFT RIGHT"), [[0, 0], [1, 1]], np.eye(2)

    class Points(gym.Wrapper):
        def reset(self, **keywords):
            self.side, self.map, self.row = Side.LEFT, maps[0], table[0]
            return self.env.reset(**keywords)

        def step(self, action):
            self.side, self.map, self.row = Side.RIGHT, maps[1], table[1]
            return np.float32([random.SystemRandom().random()]), 0, False, False, {}

    dq.DQN(Counter, wrappers=[Points]).learn(3).save(tmp_path)

    class Points(Points):  # its replay stops at once, with the attributes of a reset
        def step(self, action):
            raise RuntimeError

    dq.load(tmp_path, env=Counter, wrappers=[Points])
    assert (Side.LEFT.value, maps[0], table[0].tolist()) == (1, [0, 0], [1, 0])


def test_a_save_holds_no_text_of_an_instance(tmp_path):
    dq.QLearning(game()(map_name="secret-site")).learn(5).save(tmp_path)
    assert b"secret-site" not in (tmp_path / "checkpoint.safetensors").read_bytes()


def test_an_instance_that_has_changed_in_training_is_still_the_task(tmp_path):
    agent = dq.QLearning(env := game()()).learn(5)
    env.size = 2
    agent.learn(5).save(tmp_path)
    assert dq.load(tmp_path, env=env).evaluate(1).mean == 10
    assert dq.load(tmp_path, env=game()).evaluate(1).mean == 10


def test_after_an_edit_the_old_policy_is_no_longer_the_best(tmp_path):
    config = {"env": {"id": "Edited-v0"}, "agent": {"kind": "tabular"}}
    config["train"] = {"steps": 20, "eval_every": 10, "report": False}
    try:
        gym.register("Edited-v0", game())
        assert dq.run(config, out=tmp_path).best == 5
        gym.spec("Edited-v0").entry_point = game("PRIZE = 5", "PRIZE = 2")
        assert dq.run(config, {"train.steps": 40}, out=tmp_path, resume=True).best == 2
    finally:
        del gym.registry["Edited-v0"]


class Archive(Counter):
    def __init__(self):
        super().__init__([1] * 9)
        self.prices = []

    def get_state(self):
        return {"prices": self.prices, "time": self.time, "obs": self.obs.copy()}

    def set_state(self, state):
        self.prices, self.time, self.obs = state["prices"], state["time"], state["obs"]


def test_a_state_of_millions_of_floats_is_saved(tmp_path, caplog):
    (env := Archive()).prices = [1 / 3] * 6_000_000  # over 100 MB as text
    dq.DQN(env).learn(3).save(tmp_path)
    dq.load(tmp_path, env=(second := Archive()))
    assert second.prices == env.prices
    assert "cut" not in caplog.text


class Hangs(Counter):
    def step(self, action):
        if self.resets == 20:
            for _ in range(2):
                os.kill(os.getppid(), signal.SIGINT)
                time.sleep(0.1)
            time.sleep(60)
        time.sleep(0.002)
        return super().step(action)


@pytest.mark.skipif(os.name == "nt", reason="a worker cannot press Ctrl+C there")
def test_a_hung_worker_costs_neither_the_save_nor_the_statistics(tmp_path):
    agent = dq.DQN(Hangs, wrappers=[gym.wrappers.NormalizeObservation], workers=1)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(100)
    began = time.monotonic()
    agent.save(tmp_path)
    agent.close()
    assert time.monotonic() - began < 4
    assert dq.load_policy(tmp_path).wrap(Counter()).obs_rms.count > 5
