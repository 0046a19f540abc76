"""A copy of an env is the same env, and playing it leaves the original alone."""

import copy
import csv
import pickle
import random
import socket
import threading

import gymnasium as gym
import numpy as np
import pytest
from toys import Counter

from dqnkit.envs.lifecycle import state
from dqnkit.envs.lifecycle.copying import NotCopyable, Portable, copy_env, is_self_contained
from dqnkit.envs.source import EnvSource
from dqnkit.errors import FileError, SettingError

SIMULATORS = {}


def holding(**attributes):
    env = Counter()
    vars(env).update(attributes)
    return env


def test_a_view_of_an_array_stays_a_view():
    board = np.arange(12.0).reshape(3, 4)
    twin = copy_env(holding(board=board, column=board[::-1, 1]))
    twin.column[0] = -1
    assert (twin.board[2, 1], board[2, 1]) == (-1, 9)


def test_a_lambda_that_names_the_env_names_the_copy():
    core = holding(bonus=10)
    env = gym.wrappers.TransformReward(core, lambda reward: reward + core.bonus)
    twin = copy_env(env)
    twin.unwrapped.bonus = 20
    assert (env.reward(0), twin.reward(0)) == (10, 20)


def test_so_does_one_that_names_it_by_a_global():
    script = {"__name__": "script", "core": holding(bonus=10), "gym": gym}
    env = eval("gym.wrappers.TransformReward(core, lambda reward: core.bonus)", script)
    twin = copy_env(env)
    twin.unwrapped.bonus = 20
    assert (env.reward(0), twin.reward(0), script["core"].bonus) == (10, 20, 10)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_seed_gives_a_copy_its_own_noise(make):
    env = holding(noise=make())
    first, again, other, plain = (copy_env(env, seed).noise.random() for seed in (1, 1, 2, None))
    assert first == again != other
    assert plain == env.noise.random()


def test_a_muted_copy_writes_no_log(tmp_path):
    with (tmp_path / "log").open("w") as file:
        env = holding(file=file, table=csv.DictWriter(file, ["x"]))
        twin = copy_env(env, muted=True)
        twin.table.writerow({"x": 1})
        print("evaluation", file=twin.file, flush=True)
        print("training", file=env.file)
        with pytest.raises(NotCopyable, match="pass a factory"):
            copy_env(env)
    assert (tmp_path / "log").read_text() == "training\n"


def test_an_envs_own_way_of_copying_is_used():
    class Locked(Counter):
        def __deepcopy__(self, memo):
            return Locked([7])

    env = Locked()
    env.lock = threading.Lock()
    assert copy_env(env).rewards == [7]


@pytest.mark.parametrize(
    "clone",
    [
        copy_env,
        lambda env: copy.deepcopy(Portable(env)),
        lambda env: pickle.loads(pickle.dumps(Portable(env))),
    ],
)
def test_a_started_lunar_lander_keeps_what_was_set_on_it(clone):
    pytest.importorskip("Box2D")
    env = gym.make("LunarLander-v3")
    env.reset(seed=0)
    env.unwrapped.gravity = -2.0
    twin = clone(env)
    assert twin.unwrapped.world is not env.unwrapped.world
    for each in (env, twin):
        each.reset(seed=1)
    assert np.array_equal(env.step(0)[0], twin.step(0)[0])
    assert twin.unwrapped.world.gravity.y == -2


def test_what_was_set_on_an_atari_emulator_is_copied():
    env = EnvSource("ALE/Pong-v5").make()
    env.unwrapped.ale.setFloat("repeat_action_probability", 0.5)
    assert copy_env(env).unwrapped.ale.getFloat("repeat_action_probability") == 0.5


class ByHandle(Counter):
    def close(self):
        SIMULATORS.pop(id(self), None)


class Dials(Counter):
    def step(self, action):
        return socket.create_connection


class Draws(Counter):
    def close(self):
        import pygame

        pygame.quit()
        super().close()


def test_only_an_env_that_reaches_nothing_is_self_contained():
    assert all(map(is_self_contained, [Counter(), Draws(), EnvSource("ALE/Pong-v5").make()]))
    assert not any(map(is_self_contained, [holding(lock=threading.Lock()), ByHandle(), Dials()]))


@pytest.mark.parametrize(
    "item", [0.5, 3, True, np.float32(2), [1.0, 2.0], (1, 2), np.ones(2), [1, 2.0], "a", 2**70]
)
def test_long_lists_come_back_as_they_were(item):
    tree = {"history": [item] * 300, "pair": (1, [2])}
    assert repr(state.unpacked(state.packed(tree))) == repr(tree)


def test_a_state_that_no_header_holds_is_refused():
    with pytest.raises(FileError, match="keep them in arrays"):
        state.packed(["word"] * 600_000)


@pytest.mark.parametrize("env", [Counter, "CartPole-v1"])
def test_a_misspelt_argument_is_named(env):
    with pytest.raises(SettingError, match=r"do not fit it.*colour"):
        EnvSource(env, {"colour": 1}).make()


def test_an_envs_own_type_error_is_left_as_it_is():
    with pytest.raises(TypeError, match="argument"):
        EnvSource(lambda: int([])).make()
