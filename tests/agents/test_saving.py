"""Saves resume exactly, and files are safe to open."""

import collections
import copy
import json
import pickle
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn
from toys import Counter, Masked, assert_same, learned_state, stored

import dqnkit as dq
from dqnkit.errors import FileError, SettingError
from dqnkit.storage import files

SMALL = {"hidden": [8], "warmup": 20, "batch_size": 8, "target_every": 30, "seed": 0}
FIXTURE = Path(__file__).parents[1] / "data" / "run-format-1"


@pytest.fixture
def saved(tmp_path):
    dq.DQN("CartPole-v1", **SMALL).learn(100).save(tmp_path)
    return tmp_path / "checkpoint.safetensors"


def rewrite(path, change):
    with files.SavedFile(path) as file:
        tree = {branch: file.read(branch) for branch in file.tree}
    change(tree)
    files.write(path, tree)


def test_resume_in_a_new_process_is_exact(tmp_path):
    settings = SMALL | {"replay": dq.Prioritized(64), "n_step": 3, "epsilon": dq.Linear(1, 0, 150)}
    dq.DQN("CartPole-v1", **settings).learn(100).save(tmp_path)
    program = "import sys, dqnkit as dq; dq.load(sys.argv[1]).learn(100).save(sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    unbroken = dq.DQN("CartPole-v1", **settings)
    unbroken.learn(70).evaluate(2)  # evaluation has no effect on training
    assert_same(learned_state(dq.load(tmp_path)), learned_state(unbroken.learn(130)))


def dropout_network(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.Dropout(0.3), nn.Linear(8, outputs))


@pytest.mark.parametrize(
    ("kind", "env", "settings", "code"),
    [
        (dq.DQN, "CartPole-v1", SMALL | {"n_envs": 4, "preprocess": [{"stack": 3}]}, {}),
        (dq.DQN, "CartPole-v1", SMALL | {"lr": dq.Plateau(0.01, patience=1, window=2)}, {}),
        (dq.DQN, "CartPole-v1", SMALL | {"hidden": None}, {"network": dropout_network}),
        (dq.DQN, "CartPole-v1", SMALL | {"optimizer": "nadam", "replay": dq.Threshold(99)}, {}),
        (dq.DQN, "dqnkit/Banana-v0", SMALL | {"wrappers": [{"time_limit": 25}], "patience": 9}, {}),
        (dq.DQN, "dqnkit/Grid-v0", SMALL | {"n_envs": 4}, {}),
        (dq.DQN, "dqnkit/Grid-v0", SMALL, {"reward": lambda reward, obs: reward + obs[0]}),
        (dq.QLearning, "FrozenLake-v1", {"seed": 0, "n_envs": 2}, {}),
        (dq.QLearning, "dqnkit/Grid-v0", {"seed": 0, "n_envs": 8}, {}),
    ],
)
def test_five_cycles_change_nothing(tmp_path, caplog, kind, env, settings, code):
    agent = kind(env, **settings, **code)
    for _ in range(5):
        agent.learn(37).save(tmp_path)
        agent = dq.load(tmp_path, **code)
    assert_same(learned_state(agent), learned_state(kind(env, **settings, **code).learn(185)))
    assert "cut" not in caplog.text


def test_workers_resume_exactly_and_may_be_dropped(tmp_path):
    with dq.DQN(Masked, n_envs=3, **SMALL) as agent:
        agent.learn(50).save(tmp_path)
        with dq.load(tmp_path, env=Masked, workers=2) as resumed:
            assert_same(*(learned_state(each.learn(50))["core"] for each in (agent, resumed)))


class Unrepeatable(Counter):
    def step(self, action):
        return np.float32([random.SystemRandom().random()]), 1.0, False, False, {}


@pytest.mark.parametrize("env", [Unrepeatable, lambda: gym.vector.SyncVectorEnv([Unrepeatable])])
def test_an_env_that_cannot_be_restored_is_cut_and_the_learner_is_whole(tmp_path, caplog, env):
    agent = dq.DQN(env, n_step=1, **SMALL).learn(50)
    agent.save(tmp_path)
    resumed = dq.load(tmp_path, env=env)
    assert "1 open episode(s) could not be restored and were cut" in caplog.text
    assert_same(agent.get_weights(), resumed.get_weights())
    assert_same(stored(agent), stored(resumed))
    batch = stored(resumed.learn(10))
    assert (len(batch.obs), resumed.episodes) == (60, 0)
    assert 0 not in batch.next_obs  # nothing leads into the new episode's start


def test_a_change_applies_or_is_refused_by_name(saved):
    agent = dq.load(saved, lr=0.5, train_every=1)
    assert agent.core.lr.value(0, 0) == 0.5
    assert agent.learn(10).updates == 20 + 10
    for name, value in {
        "hidden": [9],
        "n_envs": 2,
        "target_every": None,
        "seed": 1,
        "env": "Acrobot-v1",
    }.items():
        with pytest.raises(SettingError, match=f"{name} cannot change"):
            dq.load(saved, **{name: value})
    with pytest.raises(SettingError, match="observation space"):
        dq.load(saved, env=Counter)


def test_users_parts_are_named_and_never_imported(tmp_path):
    dq.DQN(Counter, network=dropout_network, reward=abs).save(tmp_path)
    with pytest.raises(FileError, match=r"env= \(it was 'Counter'\), reward=.*network="):
        dq.load(tmp_path)
    with pytest.raises(FileError, match=r"pass network= \(it was 'dropout_network'\)$"):
        dq.load_policy(tmp_path)
    assert dq.load_policy(tmp_path, network=dropout_network).act([0]) in (0, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "stranger:Env-v0"},
        {"env": "CartPole-v1", "env_kwargs": {"id": "stranger:Env-v0"}},
        {"network": "stranger:Net"},
        {"wrappers": ["stranger:Wrapper"]},
        {"optimizer": "stranger:Optimizer"},
        {"replay": {"kind": "stranger:Sampler"}},
        {"rule": {"kind": "loss", "fn": "stranger:loss"}},
    ],
    ids=str,
)
def test_a_strangers_file_imports_nothing(saved, monkeypatch, settings):
    (saved.parent / "stranger.py").write_text("")
    monkeypatch.syspath_prepend(saved.parent)
    rewrite(saved, lambda tree: tree["settings"].update(settings))
    with pytest.raises(dq.DqnkitError):
        dq.load(saved)
    assert "stranger" not in sys.modules


def test_built_in_steps_beside_a_users_cannot_be_dropped(tmp_path):
    steps = {"reward": [abs, {"scale": 0.1}], "preprocess": [abs, "difference"]}
    dq.DQN("CartPole-v1", **steps).save(tmp_path)
    with pytest.raises(
        SettingError, match=r"reward cannot change: it is \['abs', .*'factor': 0\.1"
    ):
        dq.load(tmp_path, **steps | {"reward": abs})
    with pytest.raises(SettingError, match="preprocess cannot change"):
        dq.load_policy(tmp_path, preprocess=[abs])
    assert dq.load(tmp_path, **steps).steps == 0


def test_a_users_sampler_keeps_its_capacity(tmp_path):
    class Mine(dq.Uniform):
        pass

    dq.DQN("CartPole-v1", replay=Mine(200)).learn(300).save(tmp_path)
    with pytest.raises(SettingError, match="capacity cannot change: it is 200"):
        dq.load(tmp_path, replay=Mine())


def test_env_kwargs_come_back_as_they_were(tmp_path):
    kwargs = {"rewards": {0: 1.5, 1: 2}, "ending": ("a", 1)}
    dq.DQN(Counter, env_kwargs=kwargs).save(tmp_path)
    assert dq.load(tmp_path, env=Counter).settings["env_kwargs"] == kwargs


class Deals(Masked):
    def deal(self):
        self.np_random = np.random.default_rng()
        return super().deal()


class Unsavable(Counter):
    def get_state(self):
        return {"queue": collections.deque()}

    def set_state(self, state):
        pass


class Legacy(Unrepeatable):
    def reset(self, **keywords):
        self.np_random = np.random.RandomState(0)
        return super().reset()

    def step(self, action):
        return *super().step(action)[:3], self.np_random.rand() < 0.6, {}


@pytest.mark.parametrize("env", [Deals, Unsavable, Legacy])
def test_no_env_can_cost_the_learner(tmp_path, caplog, env):
    dq.DQN(env, n_envs=8, **SMALL).learn(192).save(tmp_path)
    assert dq.load(tmp_path, env=env).learn(8).steps == 200
    assert ("were cut" in caplog.text) == (env is not Legacy)  # whose episodes have just begun


def test_loading_a_policy_leaves_a_live_module_alone(tmp_path):
    agent = dq.DQN("CartPole-v1", network=(module := dropout_network((4,), 2)), warmup=9)
    agent.export(tmp_path / "policy")
    before = agent.learn(50).q_values(np.ones(4))
    dq.load_policy(tmp_path / "policy", network=module)
    assert np.array_equal(agent.q_values(np.ones(4)), before)


def test_bad_files_are_named_with_the_cause(saved, tmp_path):
    whole = saved.read_bytes()
    for damaged in (whole[:-10], whole[:100], b"", b"\x80\x04pickle"):
        saved.write_bytes(damaged)
        for load in (dq.load, dq.load_policy):
            with pytest.raises(FileError, match=r"checkpoint\.safetensors is cut off, damaged"):
                load(tmp_path)
    for metadata, cause in [
        ({"dqnkit_format": "3"}, "has format 3.*upgrade"),
        (None, "not one of dqnkit's"),
        ({"dqnkit_format": "1", "tree": "{}"}, "is damaged"),
    ]:
        safetensors.numpy.save_file({}, saved, metadata)
        with pytest.raises(FileError, match=cause):
            dq.load(saved)
    with pytest.raises(FileError, match="nowhere does not exist"):
        dq.load(tmp_path / "nowhere")


def test_a_policy_is_small_and_is_no_checkpoint(saved):
    dq.load(saved).export(policy := saved.with_name("policy.safetensors"))
    assert all(
        name.startswith(("weights/", "spaces/")) for name in safetensors.numpy.load_file(policy)
    )
    with pytest.raises(FileError, match="load_policy"):
        dq.load(policy)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_leaves_the_previous_checkpoint(saved):
    import resource

    agent, limits = dq.load(saved).learn(500), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (saved.stat().st_size, limits[1]))
    try:
        with pytest.raises(FileError, match="could not be written, and is as it was"):
            agent.save(saved.parent)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert dq.load(saved).steps == 100
    assert not list(saved.parent.glob("*partial"))


def test_only_filled_rows_are_saved_and_without_a_copy(saved):
    agent = dq.load(saved)
    frames = agent.get_state()["core"]["replay"]["ring"]["frames"]
    assert np.shares_memory(frames, agent.core.replay.ring.frames)
    assert len(frames) == 1 + agent.steps + agent.episodes


def test_numpy_settings_and_a_gpus_file_load(tmp_path):
    settings = {
        "lr": np.float32(0.5),
        "hidden": np.array([4, 4]),
        "double": np.True_,
        "seed": np.int64(1),
    }
    dq.DQN(
        "CartPole-v1", replay=dq.Uniform(np.int32(500)), device=torch.device("cpu"), **settings
    ).save(tmp_path)
    rewrite(
        tmp_path / "checkpoint.safetensors", lambda tree: tree["settings"].update(device="cuda:3")
    )
    assert dq.load(tmp_path).settings["hidden"] == [4, 4]
    assert dq.load_policy(tmp_path).q_values(np.zeros(4)).shape == (2,)


def test_state_trees_come_back_as_they_were(tmp_path):
    tree = {
        "a": (1, [2.5, None]),
        "b": {3: np.float32(1), "x/y": np.eye(2)[::-1]},
        "c": 2**100,
        "d": np.zeros((0, 2)),
    }
    files.write(tmp_path / "file", {"tree": tree})
    with files.SavedFile(tmp_path / "file") as file:
        assert repr(file.read("tree")) == repr(tree)


def test_ctrl_c_lands_between_steps():
    class Interrupts(gym.Wrapper):
        left = 77

        def step(self, action):
            self.left -= 1
            if not self.left:
                signal.raise_signal(signal.SIGINT)
            return self.env.step(action)

    agent = dq.DQN("CartPole-v1", wrappers=[Interrupts], **SMALL)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(500)
    assert agent.steps == 77
    unbroken = dq.DQN("CartPole-v1", **SMALL).learn(200)
    assert_same(learned_state(agent.learn(123))["core"], learned_state(unbroken)["core"])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_hosts_random_state_is_left_alone():
    def state():
        return [random.getstate(), np.random.get_state(), torch.get_rng_state()]

    before = state()
    for settings in (SMALL | {"noisy": True}, SMALL | {"hidden": None, "network": dropout_network}):
        dq.DQN("CartPole-v1", **settings).learn(50).evaluate(1)
    assert_same(before, state())


def test_a_run_of_format_1_opens_whole(tmp_path):
    expected = json.loads((FIXTURE / "expected.json").read_text())
    agent = dq.load(FIXTURE)
    assert [agent.steps, agent.updates, len(agent.core.replay)] == expected["steps_updates_stored"]
    assert float(stored(agent).obs.sum()) == pytest.approx(expected["stored_obs_sum"])
    np.testing.assert_allclose(agent.q_values(expected["obs"]), expected["last_q"], rtol=1e-5)
    np.testing.assert_allclose(
        dq.load_policy(FIXTURE).q_values(expected["obs"]), expected["best_q"], rtol=1e-5
    )
    np.testing.assert_allclose(
        agent.learn(40).q_values(expected["obs"]), expected["later_q"], rtol=1e-3
    )
    shutil.copytree(FIXTURE, tmp_path / "run")
    assert dq.run(tmp_path / "run", {"train.steps": 400}, resume=True).agent.steps == 400


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
@pytest.mark.parametrize(
    "make",
    [
        lambda: dq.DQN("CartPole-v1", noisy=True, **SMALL | {"replay": dq.Prioritized(64)}),
        lambda: dq.DQN("CartPole-v1", optimizer="nadam", noisy=True, preprocess="stack", **SMALL),
        lambda: dq.DQN(
            "CartPole-v1",
            network=nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2)),
            **SMALL | {"hidden": None},
        ),
        lambda: dq.QLearning("CartPole-v1", bins=[(-0.2, 0.2, 4)] * 4, seed=0),
    ],
    ids=["dense", "autograd", "own", "table"],
)
def test_a_copy_acts_and_learns_as_its_original(make, clone):
    agent, (first, second) = make().learn(100), np.float32([[0, 0, 0, 0], [0.1, -0.1, 0.1, 0.1]])
    agent.act(first)
    policy, twin = clone(agent.policy), clone(agent)
    np.testing.assert_array_equal(policy.q_values(second), agent.q_values(second))
    assert_same(learned_state(agent.learn(100)), learned_state(twin.learn(100)))
