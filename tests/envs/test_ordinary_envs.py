"""Envs as people write them, with records, counters and progress bars, are copied and resumed."""

import gc
import json
import os
import queue
import random
import shutil
import tempfile
import threading
import urllib.request
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import assert_same

import dqnkit as dq
from dqnkit.envs.lifecycle.code import reaches_outside

MAPS = [np.full(3, 1.0), np.full(3, 2.0)]
ORDERS, VERBOSE, MADE = queue.Queue(), False, []


class Task(gym.Env):
    """Episodes of five steps, each of which pays `pay()`."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, float(self.pay()), self.time == 5, False, {}

    def begin(self):
        pass

    def pay(self):
        return 1


class Ledger(Task):
    def __init__(self, entries=None):
        self.episode, self.entries = -1, [] if entries is None else entries

    def begin(self):
        self.episode += 1
        self.entries.append({"name": "new", "steps": 0})

    def pay(self):
        self.entries[self.episode]["steps"] += 1
        return sum(entry["steps"] for entry in self.entries[: self.episode])


class Levels(Task):
    def __init__(self):
        self.games, self.map = 0, MAPS[0]

    def begin(self):
        self.games += 1
        if self.games == 2:
            self.map = MAPS[1]

    def pay(self):
        return self.map[0]


class Visits(Task):
    def __init__(self):
        self.counts = np.zeros(6)
        self.later = self.counts[3:]

    def pay(self):
        self.counts[self.time] += 1
        return self.later.sum()


class Counted(Task):
    made = 0

    def __init__(self):
        Counted.made += 1
        MADE.append(Counted.made)


class Equipped(Task):
    def __init__(self):
        tqdm = pytest.importorskip("tqdm")
        self.bar = tqdm.tqdm(file=Path(os.devnull).open("w"))  # noqa: SIM115
        self.library, self.model = np, torch.nn.Identity()

    def pay(self):
        self.bar.update()
        self.output = self.model(torch.ones(1, requires_grad=True) * 2)
        return self.library.sqrt(self.output.item())

    def close(self):
        self.bar.close()
        self.bar.fp.close()


@pytest.mark.parametrize("kind", [Ledger, Levels, Visits, Counted, Equipped])
def test_it_is_scored_on_a_copy_and_resumes_exactly(tmp_path, caplog, kind):
    with dq.QLearning(kind(), seed=0) as agent:
        agent.learn(17).evaluate(1, warn=False)
        agent.save(tmp_path)
        with dq.load(tmp_path, env=kind()) as resumed:
            assert_same(resumed.learn(20).get_weights(), agent.learn(20).get_weights())
    assert not caplog.text
    assert [each[0] for each in MAPS] == [1, 2]


def test_a_list_that_the_user_reads_stays_theirs_and_loses_nothing(tmp_path):
    agent = dq.QLearning(Ledger(first := [])).learn(7)
    agent.save(tmp_path)
    dq.load(tmp_path, env=Ledger(second := [])).learn(1)
    assert [entry["steps"] for entry in second] == [5, 3]
    agent.learn(20)
    dq.load(tmp_path, env=Ledger(first))
    assert len(first) >= 6


def test_a_map_that_is_drawn_anew_is_another_task(tmp_path):
    class Maze(Task):
        def __init__(self):
            self.walls = np.random.default_rng(next(seeds)).random((4, 4))

    seeds = iter([0, 0, 1])
    dq.QLearning(Maze).learn(3).save(tmp_path)
    assert [dq.load(tmp_path, env=Maze).envs.edits for _ in range(2)] == [[], ["env.walls"]]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize("on_another", [False, True])
def test_scoring_leaves_a_generator_outside_the_env_as_it_was(make, on_another):
    generator = make(0)

    class Noisy(Task):
        def pay(self):
            return generator.random()

    agent, env = dq.QLearning(Noisy), Noisy if on_another else None
    scores = [agent.evaluate(1, env=env, seed=seed).mean for seed in (1, 1, 2)]
    assert scores[0] == scores[1] != scores[2]
    assert generator.random() == make(0).random()


class Searches(Task):
    def begin(self):
        queue.PriorityQueue().put(threading.get_ident)


class Reports(Task):
    def close(self):
        if VERBOSE:
            Path("report.json").write_text(json.dumps(self.time))


class Posts(Task):
    def begin(self):
        ORDERS.put("start")


class Kills(Task):
    def close(self):
        os.kill(self.process, 15)


def test_a_search_or_a_report_is_not_taken_for_a_simulator():
    found = [reaches_outside(kind()) for kind in (Searches, Reports, Posts, Kills)]
    assert found == [False, False, True, True]


def test_a_client_that_the_env_holds_gets_no_old_action(tmp_path):
    built = []

    class Client:
        def send(self):
            built.append(urllib.request.Request)

    class Remote(Task):
        def __init__(self):
            self.client = Client()

        def pay(self):
            self.client.send()
            return 0

    dq.QLearning(Remote).learn(7).save(tmp_path)
    dq.load(tmp_path, env=Remote)
    assert len(built) == 7


def test_scoring_does_not_play_the_simulator_of_a_client_that_the_env_holds():
    steps = {}

    class Client:
        def __init__(self):
            self.handle = len(steps)
            steps[self.handle] = 0

        def advance(self):
            steps[self.handle] += 1
            return 0

        def close(self):
            del steps[self.handle]

    class Simulated(Task):
        def __init__(self):
            self.client = Client()

        def pay(self):
            return self.client.advance()

    dq.QLearning(Simulated).learn(3).evaluate(1)
    assert steps == {0: 3, 1: 5}


def test_no_copy_clears_up_what_training_still_uses(tmp_path):
    class Scratch(Task):
        def __init__(self):
            self.folder = tempfile.mkdtemp(dir=tmp_path)

        def clear(self):
            shutil.rmtree(self.folder, ignore_errors=True)

        def __del__(self):
            self.clear()

    dq.QLearning(env := Scratch()).learn(3).evaluate(1)
    gc.collect()
    assert Path(env.folder).is_dir()


def test_a_value_that_cannot_be_saved_costs_no_other(tmp_path):
    class Rated(Task):
        rate, rival = 1, None

        def pay(self):
            return self.rate

    agent = dq.QLearning(Rated)
    agent.set_attr("rate", 2), agent.set_attr("rival", random.Random())
    agent.save(tmp_path)
    assert dq.load(tmp_path, env=Rated).evaluate(1).mean == 10


def test_a_stack_of_normalised_frames_resumes_exactly(tmp_path):
    def make():
        normalised = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
        return gym.wrappers.FrameStackObservation(normalised, 3)

    (agent := dq.DQN(make, seed=0, warmup=50).learn(120)).save(tmp_path)
    assert_same(dq.load(tmp_path, env=make).learn(40).get_weights(), agent.learn(40).get_weights())
