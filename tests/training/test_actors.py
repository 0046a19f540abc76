"""Actors. Most tests have a stand-in for Ray, which can lose any answer; one has the real one."""

import copy
import os
import signal
import sys
from collections import deque
from contextlib import nullcontext
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from tagged import LEVEL, PROCESS, STEP, TAG, Tagged, sound_transitions
from toys import Chain, Masked, stored

import dqnkit as dq
from dqnkit.errors import EnvError, FileError, SettingError, UntrustedCode
from dqnkit.experiments.config import Config
from dqnkit.processes.cluster import is_elsewhere, joined
from dqnkit.report.records import Record
from dqnkit.report.shown import shown_settings
from dqnkit.training.actors import fleet, remote
from dqnkit.training.actors.loop import actors_epsilon

SMALL = {"hidden": [8], "gamma": 1, "n_step": 3, "warmup": 50, "batch_size": 8, "seed": 0}


class RayError(Exception):
    pass


class RayTaskError(RayError):
    traceback_str = "a traceback"

    def __init__(self, cause):
        self.cause = cause


class StandIn:
    """Ray in this process. Actors play at once, so they always outrun the learner.

    Each of `faults` strikes one order: `restart` and `repeat` are what Ray does after a process has
    died or an answer was lost, and with `give up` it reports the actor as dead.
    """

    exceptions = SimpleNamespace(RayError=RayError, RayTaskError=RayTaskError)

    def __init__(self):
        self.faults, self.orders, self.hired = deque(), [], 0

    def remote(self, **options):
        return lambda kind: SimpleNamespace(remote=lambda *args: self.hire(kind, args))

    def hire(self, kind, args):
        actor = kind(*args)
        self.hired += 1

        def play(recipe, order, *shared):
            self.orders.append(order)
            fault = self.faults.popleft() if self.faults else None
            if fault == "restart":
                actor.__init__(*args)
            try:
                for _ in range(1 + (fault == "repeat")):
                    chunk = actor.play(recipe, order, *shared)
            except Exception as error:
                chunk = RayTaskError(error)
            return lambda: RayError("gone") if fault == "give up" else chunk

        calls = {"play": play, "close": actor.close}
        return SimpleNamespace(**{name: SimpleNamespace(remote=f) for name, f in calls.items()})

    def get(self, answer):
        if isinstance(value := answer(), RayError):
            raise value
        return value

    def wait(self, answers, num_returns=1, timeout=None):
        return answers[:num_returns], answers[num_returns:]

    def put(self, value):
        return copy.deepcopy(value)

    def is_initialized(self):
        return True

    def kill(self, handle):
        pass


@pytest.fixture
def ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", stand_in := StandIn())
    monkeypatch.setattr(fleet, "Shipment", lambda _: None)
    monkeypatch.setattr(remote, "CHUNK_STEPS", 7)
    monkeypatch.setattr("dqnkit.training.actors.loop.PUBLISHING_SHARE", np.inf)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    return stand_in


@pytest.mark.parametrize("more", [{}, {"n_envs": 2}, {"preprocess": [{"stack": 3}]}])
def test_the_learner_keeps_its_ratio_and_its_queues_are_bounded(ray, more):
    agent = dq.DQN(Tagged, actors=3, **SMALL, **more).learn(333).learn(267)
    assert (agent.steps, agent.updates) == (600, 600 // 4 - 50 // 4)
    assert len(sound_transitions(agent)) >= 600 - 3 * 2 * 2  # all but the open returns
    assert agent.progress().mean_return == sum(range(21))
    played = len(ray.orders) * 7 * agent.settings["n_envs"]
    assert played <= 600 + (3 * fleet.OPEN_ORDERS + 3) * 7 * agent.settings["n_envs"]


@pytest.mark.parametrize("fault", ["restart", "repeat", "give up"])
def test_nothing_is_joined_across_a_gap(ray, fault):
    ray.faults.extend(([None] * 12 + [fault]) * 5)
    agent = dq.DQN(Tagged, actors=2, **SMALL).learn(800)
    first = sound_transitions(agent)
    lengths = [first[first[:, TAG] == tag, STEP].max() + 1 for tag in np.unique(first[:, TAG])]
    assert sum(lengths) == len(first)  # each episode is stored from its start, with no hole
    assert sum(length < 20 for length in lengths) > 2  # and some were cut
    assert agent.progress().mean_return == sum(range(21))  # which gave no score
    assert ray.hired == (7 if fault == "give up" else 2)


def test_an_env_that_always_raises_ends_the_run_with_its_error(ray):
    agent = dq.DQN(lambda: Tagged(fails_at=12), actors=2, **SMALL)
    with pytest.raises(ZeroDivisionError, match="the simulator broke"):
        agent.learn(1000)
    assert sound_transitions(agent)[:, STEP].max() < 12


def test_an_actor_that_always_dies_ends_the_run(ray):
    ray.faults.extend(["restart"] * 100)
    with pytest.raises(EnvError, match="process died"):
        dq.DQN(Tagged, actors=2, **SMALL).learn(1000)


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"noisy": True},
        {"memory": 8, "sequence_length": 8},
        {"exploration": "novelty", "epsilon": 0},
        {"network": lambda shape, outputs: torch.nn.Linear(*shape, outputs), "hidden": None},
    ],
)
def test_the_actors_play_by_what_the_learner_has_learned(ray, more):
    settings = {"hidden": [16], "gamma": 0.9, "seed": 0, "lr": 0.01} | more
    agent = dq.DQN(Chain, actors=3, budget=800, **settings).learn(800)
    assert agent.evaluate(1).mean == 1
    assert agent.progress().mean_return > 0.7


def test_each_actor_has_its_own_epsilon():
    assert [actors_epsilon(0.04, index, 3) for index in range(3)] == pytest.approx(
        [0.2, 0.04, 0.0016]
    )
    assert (actors_epsilon(0.04, 0, 1), actors_epsilon(0, 0, 3)) == (0.04, 0)


def test_masks_travel(ray):
    batch = stored(dq.DQN(Masked, actors=2, **SMALL).learn(200))
    assert batch.mask[np.arange(len(batch.action)), batch.action].all()
    assert (batch.mask == batch.obs).all()


@pytest.mark.parametrize("by_instance", [False, True])
def test_what_is_set_on_the_env_reaches_every_actor_and_its_successor(ray, by_instance):
    agent = dq.DQN(env := Tagged(), actors=2, **SMALL).learn(20)
    if by_instance:
        env.level = 3
    else:
        agent.set_attr("level", 3)
    ray.faults.extend([None] * 9 + ["restart"])
    levels = sound_transitions(agent.learn(300))[:, LEVEL]
    assert levels[0] == 0 and (levels[-200:] == 3).all()


def test_the_learner_gets_the_statistics_of_the_actors_wrappers(ray):
    wrappers = [gym.wrappers.NormalizeObservation]
    agent = dq.DQN("CartPole-v1", actors=2, wrappers=wrappers, **SMALL).learn(400)
    wrapper = agent.envs.pool.envs[0].env
    assert wrapper.obs_rms.count > 150 and agent.policy.statistics


def test_a_run_resumes_with_any_number_of_actors(ray, tmp_path):
    config = {
        "env": "tagged:Tagged",
        "agent": {name: value for name, value in SMALL.items() if name != "seed"},
        "train": {"eval_every": 100, "eval_episodes": 1, "report": False},
    }
    for steps, actors in ((205, 3), (410, 0), (615, 2), (820, 0)):
        overrides = {"train.steps": steps, "agent.actors": actors}
        agent = dq.run(config, overrides, tmp_path, resume=True).agent
        assert len(sound_transitions(agent)) >= steps - 12
    record = Record.read(tmp_path)
    assert set(record.episodes["return"]) == {210} and len(record.evaluations["step"]) >= 8


def test_a_copy_has_actors_of_its_own(ray):
    twin = copy.deepcopy(dq.DQN(Tagged, actors=2, **SMALL).learn(105))
    assert len(sound_transitions(twin.learn(100))) > 195 and ray.hired == 4


@pytest.mark.parametrize(
    ("env", "more", "named"),
    [
        ("CartPole-v1", {"workers": 1}, "workers"),
        (lambda: gym.make_vec("CartPole-v1", 2), {}, "a VectorEnv"),
        (dq.Spaces(Tagged.observation_space, Tagged.action_space), {}, "needs an env"),
    ],
)
def test_what_does_not_combine_is_named(ray, env, more, named):
    with pytest.raises(SettingError, match=f"actors.*{named}"):
        dq.DQN(env, actors=2, **more)


def test_a_file_never_leads_to_another_machine_unasked(ray, tmp_path):
    address, run = "cluster.invalid:6379", tmp_path / "run"
    config = {"env": "CartPole-v1", "agent": {"actors": 1, "ray": address, "hidden": [8]}}
    agent = dq.run(config, {"train.steps": 20, "train.report": False}, run).agent
    with pytest.raises(FileError, match="pass ray="):
        dq.load(run)
    assert dq.load(run, ray=None).steps == 20
    with pytest.raises(UntrustedCode, match=address):
        Config.read(run).training_keywords()
    agent.export(policy := tmp_path / "policy.safetensors")
    assert address.encode() not in policy.read_bytes()
    assert address not in str(shown_settings([Record.read(run)]))
    assert not any(map(is_elsewhere, [None, True, "auto", "127.0.0.1:6379", "localhost:1"]))


def test_on_a_real_ray_code_travels_and_a_killed_actor_comes_back(caplog, monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or a busy machine starves the actor
    handler = signal.getsignal(signal.SIGTERM)
    with joined(None):
        assert signal.getsignal(signal.SIGTERM) == handler
        with pytest.raises(SettingError, match="only one Ray"), joined("127.0.0.1:1"):
            pass
        monkeypatch.setattr(fleet, "joined", lambda _: nullcontext(False))  # as on a cluster
        with dq.DQN(Tagged, actors=1, **SMALL) as agent:
            (process,) = set(sound_transitions(agent.learn(300))[:, PROCESS])
            os.kill(int(process), signal.SIGKILL)
            processes = set(sound_transitions(agent.learn(600))[:, PROCESS])
    assert len(processes) == 2 and os.getpid() not in processes
    assert "Ray restarted it" in caplog.text
    assert agent.progress().info["is_copy"] == 1
    assert not ray.is_initialized()
