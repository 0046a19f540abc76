"""Sweeps, on real worker processes. The agents are tables, which start quickly."""

import csv
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import filelock
import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from sweep_world import World, config, episodes
from test_docs import DOCS, blocks

import dqnkit as dq
from dqnkit.errors import FileError, SettingError
from dqnkit.experiments.config import Config
from dqnkit.experiments.sweep import Range, driver, parse_space, runner, workers
from dqnkit.experiments.sweep.space import Space


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """What seed 1 gives with no sweep around it."""
    return episodes(dq.run(config(), {"seed": 1}, tmp_path_factory.mktemp("alone")).folder)


class InProcess:
    """Workers with no start-up time."""

    slots, share_disk = 1, True

    @contextmanager
    def lease(self, memory, code):
        yield runner.Runner(1).call

    def close(self):
        pass


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(driver, "LocalWorkers", lambda *_: InProcess())


def test_the_command_lines_space():
    texts = ["a=true,false", "b=[64,64]", "c=[1],[2,3]", "d=log:1e-4..1e-2", "e=1..5", "f=x..y"]
    space = Space(parse_space(texts))
    assert space.fixed == {"b": [64, 64], "f": "x..y"}
    ranges = {"d": Range(1e-4, 1e-2, log=True), "e": Range(1, 5)}
    assert space.axes == {"a": [True, False], "c": [[1], [2, 3]], **ranges}


def test_a_range_is_whole_if_both_ends_are_written_so():
    texts = ["1..5", "log:1e4..1e6", "0..1_000", "1.0..5.0", "log:1e-4..1", "1..2.5e1"]
    axes = Space(dict(enumerate(texts))).axes
    assert [axis.is_whole for axis in axes.values()] == [True] * 3 + [False] * 3
    assert axes[1] == Range(10_000, 1_000_000, log=True)


@pytest.mark.parametrize(
    ("space", "keywords", "message"),
    [
        ({"agent.gama": [0.5, 0.9]}, {}, "did you mean gamma"),
        ({"agent.kind": "dqn", "agent.warmup": [200, 300]}, {}, "nothing would be learned"),
        ({"env.id": "missing.py:World"}, {}, "cannot import"),
        ({"agent.lr": "0.1..0.5"}, {}, "--trials"),
        ({"agent.lr": "0.5..0.1"}, {"trials": 2}, "from low to high"),
        ({"agent.lr": "log:0..1"}, {"trials": 2}, "above 0"),
        ({"agent.lr": []}, {}, "has no values"),
        ({}, {"trials": 2}, "something to search"),
        ({}, {"seeds": 0}, "seeds"),
        ({}, {"seeds": 10**12}, "runs"),
        ({"seed": [1, 2]}, {"seeds": 3}, "either"),
        ({}, {"metric": "last"}, "metric"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, space, keywords, message):
    with pytest.raises(SettingError, match=message):
        dq.sweep(config(), space, out=tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()


def test_a_grid_is_ranked_and_outlives_failed_trials(tmp_path, in_process, alone):
    choices = [{"pay": 1}, {"fault": "raise"}, {"pay": 3}, {"no_such": 1}]
    result = dq.sweep(config(), {"env.kwargs": choices}, seeds=2, out=tmp_path)
    ranking = [(row["trial"][-1], row["state"], row["seeds"]) for row in result.rows]
    assert ranking == [("2", "done", 2), ("0", "done", 2), ("1", "failed", 0), ("3", "failed", 0)]
    assert [row["score"] for row in result.rows[:2]] == pytest.approx([15, 5], abs=0.1)
    assert episodes(tmp_path / "trial-000/seed-1") == alone
    assert "in misbehave" in (tmp_path / "trial-001/seed-0/error.txt").read_text()
    table = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert table[2]["error"] == "RuntimeError: the world broke"
    assert "trial-002" in str(result).splitlines()[1] and "trial-002" in result.report.read_text()
    assert dq.run(result.best_config, out=tmp_path / "best").best == pytest.approx(15, abs=0.1)


def test_a_sweep_in_which_nothing_works_is_an_error(tmp_path, in_process):
    with pytest.raises(SettingError, match=r"every run .* failed: RuntimeError: the world broke"):
        dq.sweep(config(fault="raise"), out=tmp_path)


def test_resuming_adds_seeds_and_repeats_nothing(tmp_path, in_process, caplog):
    dq.sweep(config(), out=tmp_path)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    first = tmp_path / "trial-000/seed-0/checkpoint.safetensors"
    written = first.stat().st_mtime_ns
    with pytest.raises(FileError, match="--resume"):
        dq.sweep(config(), out=tmp_path)
    with pytest.raises(FileError, match="not empty"):
        dq.sweep(config(), out=first.parent)
    with pytest.raises(SettingError, match="another space"):
        dq.sweep(config(), {"agent.lr": [0.1, 0.2]}, out=tmp_path, resume=True)
    assert dq.sweep(config(), seeds=3, out=tmp_path, resume=True).rows[0]["seeds"] == 3
    assert first.stat().st_mtime_ns == written


def test_resuming_finds_the_latest_default_folder(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    names = [dq.sweep(config(), resume=resume).folder.name for resume in (False, False, True)]
    assert names == ["run-sweep", "run-sweep-2", "run-sweep-2"]


def test_the_manuals_example(tmp_path, monkeypatch, in_process, capsys):
    monkeypatch.chdir(tmp_path)
    tiny = config() | {"agent": {"hidden": [8], "warmup": 100}}
    Path("cartpole").write_text(json.dumps(tiny))  # a file goes before a shipped name
    exec(*blocks(DOCS / "sweeps.md", "python"), {})
    assert capsys.readouterr().out.count("5/5") == 2
    assert dq.load("runs/best", env=World).steps == 120


def test_a_search_prunes_resumes_and_closes_in(tmp_path, in_process):
    pytest.importorskip("optuna")
    space = {"env.kwargs.pay": "1.0..9.0", "agent.gamma": [0.5, 0.9]}
    early = dq.sweep(config(), space, trials=6, out=tmp_path)
    result = dq.sweep(config(), space, trials=18, out=tmp_path, resume=True)
    assert result.trials[:6] == early.trials
    pay = [trial.values["env.kwargs.pay"] for trial in result.trials]
    assert len(set(pay)) == 18 and sum(pay[10:]) / 8 > sum(pay[:10]) / 10
    assert result.rows[0]["env.kwargs.pay"] == pytest.approx(max(pay), abs=0.05)
    pruned = [row for row in result.rows if row["state"] == "pruned"]
    assert pruned and all(row["steps"] == 40 for row in pruned)  # the first after a quarter


def test_a_worker_that_dies_is_replaced(tmp_path, alone, monkeypatch):
    monkeypatch.setitem(gym.registry, "World-v0", EnvSpec("World-v0", World))  # only known here
    dying = config(fault="die", folder=str(tmp_path))
    result = dq.sweep(dying, {"env.id": "World-v0"}, seeds=[1], out=tmp_path / "out")
    assert (tmp_path / "struck").exists() and result.rows[0]["state"] == "done"
    assert episodes(tmp_path / "out/trial-000/seed-1") == alone


def test_a_killed_sweep_resumes(tmp_path, in_process, alone):
    file, out = tmp_path / "world.yaml", tmp_path / "out"
    file.write_text(json.dumps(config(fault="hang", folder=str(tmp_path))))
    command = [sys.executable, "-m", "dqnkit", "sweep", file, "seed=1,2", "--jobs=1", "--out", out]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (tmp_path / "struck").exists():
            time.sleep(0.02)
        process.kill()
    run = out / "trial-000/seed-1"
    with filelock.FileLock(run / ".lock", timeout=60):  # the worker is gone
        assert 1 < len(episodes(run)) < len(alone)
    assert dq.sweep(file, seeds=[1, 2], out=out, resume=True).rows[0]["seeds"] == 2
    assert episodes(run) == alone


def test_a_runs_memory_counts_its_replay():
    worker = runner.Runner(1)
    pixels = {"env": {"id": "ALE/Pong-v5"}, "agent": {"replay": {"capacity": 1_000_000}}}
    worker.accept(runner.pickled(Config.read(pixels)), Path())
    assert worker.memory() - runner.PROCESS_BYTES == pytest.approx(84 * 84 * 1e6, rel=0.01)


def test_only_as_many_runs_as_fit_in_memory_go_at_once(monkeypatch):
    class Idle:
        call = close = __init__ = lambda *_: None

    monkeypatch.setattr(workers, "available_memory", lambda: 10)
    monkeypatch.setattr(workers, "Remote", Idle)
    pool, entered = workers.LocalWorkers(1, threading.Event()), threading.Event()

    def third():
        with pool.lease(4):
            entered.set()

    with pool.lease(4):
        with pool.lease(4):
            threading.Thread(target=third).start()
            assert not entered.wait(0.1)
        assert entered.wait(60)
    with pool.lease(11) as call:  # too large for the machine, but left to say so itself
        assert call() is None


def test_a_wrong_ray_address_is_refused(tmp_path):
    pytest.importorskip("ray")
    with socket.socket() as deaf, pytest.raises(SettingError, match="no Ray cluster answers"):
        deaf.bind(("127.0.0.1", 0))
        dq.sweep(config(), out=tmp_path, ray=f"127.0.0.1:{deaf.getsockname()[1]}")


def test_on_ray_code_and_results_travel_and_a_lost_worker_is_replaced(tmp_path, alone):
    ray = pytest.importorskip("ray")
    dying = config(fault="die", folder=str(tmp_path))
    result = dq.sweep(dying, seeds=[1], out=tmp_path / "out", ray=True)
    assert episodes(tmp_path / "out/trial-000/seed-1") == alone
    assert "py_modules" in (tmp_path / "struck").read_text()  # the worker ran a copy of the env
    assert Config.read(result.best_config).settings["env"] == dying["env"]["id"]
    assert not ray.is_initialized()


def test_swept_text_is_no_formula_and_numbers_stay_numbers(tmp_path, in_process):
    space = {"env.kwargs.fault": None, "env.kwargs.folder": ["=1+1", "@x"], "env.kwargs.pay": -2}
    dq.sweep(config(), space | {"agent.initial": [-1, -1.0]}, out=tmp_path)
    table = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert {row["env.kwargs.folder"] for row in table} == {"'=1+1", "'@x"}
    assert {row["agent.initial"] for row in table} == {"-1"}


def test_every_wait_of_the_main_thread_is_short(tmp_path, in_process, monkeypatch):
    """On Windows, Ctrl+C does not end a wait for a lock."""
    timeouts, wait = [], threading.Event.wait

    def noting(event, timeout=None):
        if "futures" in sys._getframe(1).f_code.co_filename:
            timeouts.append(timeout)
        return wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", noting)
    dq.sweep(config(), out=tmp_path)
    assert timeouts and all(timeout is not None and timeout <= 1 for timeout in timeouts)


def test_a_variable_is_kept_out_of_saved_errors(tmp_path, in_process, monkeypatch):
    monkeypatch.setenv("WORLD", "world broke")
    with pytest.raises(SettingError, match=r"the \$\{WORLD\}"):
        dq.sweep(config(fault="raise"), {"env.kwargs.folder": "${WORLD}"}, out=tmp_path)
    assert "world broke" not in (tmp_path / "results.csv").read_text()
