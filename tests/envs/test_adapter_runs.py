"""The shipped configs of the retro and Unity adapters, run for a few steps and through failures."""

import csv
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import cartridge
import numpy as np
import psutil
import pytest
import unity_stand_in
from children import all_end
from test_docs import DOCS, blocks
from test_unity import SAID, reciting, unity

import dqnkit as dq
from dqnkit.envs.unity import UnityEnv
from dqnkit.errors import EnvError, UntrustedCode
from dqnkit.experiments.config import Config
from dqnkit.experiments.run import Run

retro = pytest.mark.skipif(not find_spec("stable_retro"), reason="needs the retro extra")
BRIEF = {
    "agent.warmup": 30,
    "agent.batch_size": 4,
    "agent.replay.capacity": 500,
    "agent.n_envs": 1,
    "agent.workers": 0,
    "train.steps": 70,
    "train.eval_every": None,
    "train.report": False,
}


def descendants():
    return set(psutil.Process().children(recursive=True))


@pytest.fixture(autouse=True)
def no_process_outlives_its_run():
    before = descendants()
    yield
    assert all_end(descendants() - before)


@pytest.fixture(scope="module")
def on_cartridge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("integration")
    subprocess.run([sys.executable, cartridge.__file__, folder], check=True)
    return {"env.id": "dqnkit.envs.retro:custom_sonic", "env.kwargs.integration": str(folder)}


@retro
@pytest.mark.parametrize("name", ["sonic", "sonic-classic"])
def test_sonic_configs_ask_for_a_rom_and_train_on_the_cartridge(name, on_cartridge, tmp_path):
    with pytest.raises(EnvError, match=r"env\.kwargs\.rom=PATH"):
        dq.run(name, out=tmp_path / "no-rom")
    scored = {"env.kwargs.max_steps": 20, "train.eval_every": 70, "train.eval_episodes": 1}
    run = dq.run(name, BRIEF | on_cartridge | scored, out=tmp_path / "run")
    assert (run.agent.steps, run.best is None) == (70, False)
    assert run.agent.updates > 0


@retro
def test_the_sonic_example_in_the_docs(on_cartridge, tmp_path):
    (tmp_path / "sonic.yaml").write_text(*blocks(DOCS / "sonic.md", "yaml"))
    small = {"env.kwargs.rom": None, "env.preprocess": ["grey", {"resize": [32, 40]}]}
    small |= {"agent.network": "small"}
    run = dq.run(tmp_path / "sonic.yaml", BRIEF | on_cartridge | small, out=tmp_path / "run")
    assert run.agent.steps == 70


@retro
def test_a_sonic_run_resumes_exactly_in_mid_episode(on_cartridge, tmp_path):
    levels = {"env.kwargs.level": ["GreenHillZone.Act1", "GreenHillZone.Act2"]}
    settings = (
        BRIEF | on_cartridge | levels | {"env.kwargs.max_steps": 15, "agent.network": "small"}
    )
    whole = dq.run("sonic", settings, out=tmp_path / "whole").agent
    dq.run("sonic", settings | {"train.steps": 40}, out=tmp_path / "halves")
    halves = dq.run("sonic", settings, out=tmp_path / "halves", resume=True).agent
    for ours, theirs in zip(whole.network.parameters(), halves.network.parameters(), strict=True):
        assert np.array_equal(ours.detach().cpu(), theirs.detach().cpu())


@retro
@pytest.mark.parametrize(("blow", "message"), [("SIGKILL", "died"), ("SIGSTOP", "no answer")])
def test_a_run_is_saved_when_its_emulator_dies_or_hangs(blow, message, tmp_path):
    settings = BRIEF | {"env.kwargs.timeout": 2}
    run = Run(Config.read("airstriker", settings), tmp_path / "run")
    with pytest.raises(EnvError, match=f"emulator is lost.*{message}"):
        for _ in run:
            emulator = run.agent.envs.pool.runners[0].env.unwrapped._emulator
            os.kill(emulator.pid, getattr(signal, blow))
    with dq.load(tmp_path / "run") as saved:
        assert saved.steps == run.agent.steps > 0
    assert dq.run("airstriker", settings, out=tmp_path / "run", resume=True).agent.steps == 70


@unity
@pytest.mark.parametrize(("options", "message"), [([], "ended"), (["--then-hang"], "silent")])
def test_a_run_is_saved_when_its_player_dies_or_hangs(options, message, tmp_path):
    hello, ready, start, step, last_step = SAID["player"]
    episode = [start, *[step] * 19, last_step]
    player = reciting(tmp_path, [hello, ready, *episode * 2, start], *options)
    settings = BRIEF | {"env.kwargs.player": str(player), "env.kwargs.timeout": 4}
    with pytest.raises(EnvError, match=f"at step 41: The Unity player.*{message}"):
        dq.run("banana-unity", settings, out=tmp_path / "run")
    with pytest.raises(UntrustedCode):
        dq.run(tmp_path / "run", resume=True)
    dq.run("banana-unity", settings | {"train.steps": 60}, out=tmp_path / "run", resume=True)
    with (tmp_path / "run/episodes.csv").open() as file:
        episodes = [(int(row["step"]), float(row["return"])) for row in csv.DictReader(file)]
    assert episodes == [(20, -18), (40, -18), (60, -18)]


@unity
def test_the_unity_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Banana_Linux").mkdir()
    player = unity_stand_in.install("Banana_Linux/Banana.x86_64")
    dq.run("banana-unity", BRIEF | {"env.kwargs.player": str(player)})
    names = {}
    exec(*blocks(DOCS / "unity.md", "python"), names)
    assert names["obs"].shape == (37,)


@unity
def test_a_new_seed_relaunches_the_player(tmp_path):
    with UnityEnv(unity_stand_in.install(tmp_path / "player")) as env:
        first, unseeded, again = env.reset(seed=3)[0], env.reset()[0], env.reset(seed=3)[0]
    assert np.array_equal(first, again)
    assert not np.array_equal(first, unseeded)
