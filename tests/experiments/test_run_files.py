"""A run among the things that happen to it: spreadsheets, readers, moves and interruptions."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import coin
import pytest
from coin import Coin

import dqnkit as dq
from dqnkit.errors import FileError
from dqnkit.experiments.config import Config
from dqnkit.experiments.run import Run
from dqnkit.settings import yaml_io

pytestmark = pytest.mark.usefixtures("scratch")
QUIET = {"train.report": False}
LONGER = QUIET | {"train.steps": 200}


def columns(folder):
    (run,) = dq.report.read(folder)
    tables = (run.episodes, run.metrics, run.evaluations)
    return repr([{k: v.tolist() for k, v in t.items() if "second" not in k} for t in tables])


def project(folder, env="coin.py:Coin", **more):
    Path(folder, "games").mkdir(parents=True)
    for name in ("coin.py", "games/coin.py"):
        shutil.copy(coin.__file__, Path(folder, name))
    Path(folder, "games/__init__.py").touch()
    Path(folder, "c.yaml").write_text(yaml_io.dump(coin.config(env) | more))
    return Path(folder, "c.yaml")


def test_tables_that_a_spreadsheet_saved_go_on_as_untouched_ones():
    dq.run(coin.config(), QUIET, "run")
    for table in Path("run").glob("*.csv"):
        table.write_bytes(("\ufeff" + table.read_text().replace("\n", "\r\n")).encode())
    dq.run(coin.config(), LONGER, "run", resume=True)
    assert columns("run") == columns(dq.run(coin.config(), LONGER, "whole").folder)


def test_the_numbers_in_the_last_info_reach_the_tables_and_the_report(command):
    (run,) = dq.report.read(dq.run(coin.config(), out="run").folder)
    assert run.episodes["info.is_success"].tolist() == run.episodes["return"].tolist()
    assert run.metrics["info.is_success"] == pytest.approx(run.metrics["mean_return"])
    assert run.evaluations["info.is_success"].tolist() == [1, 1]
    assert "info.note" not in run.episodes
    assert dq.report.figures("run")["info.is_success"].data[-1].y == (1, 1)
    assert "<th>final is_success</th>" in Path("run/report.html").read_text("utf-8")
    scores = json.loads(command("eval", "run", "--trust-code", "--json")[1])
    assert scores["info"] == {"is_success": 1}
    _, titles, agent = command("eval", "run", "--trust-code")[1].splitlines()
    assert (titles.split()[-1], agent.split()[-1]) == ("is_success", "1.00")


def test_a_run_of_format_1_gains_columns_and_keeps_its_rows():
    old = Path(__file__).parents[1] / "data" / "run-format-1"
    dq.run(shutil.copytree(old, "run"), {"train.steps": 400}, resume=True)
    (before,), (after,) = dq.report.read(old), dq.report.read("run")
    assert after.episodes["step"][:14].tolist() == before.episodes["step"].tolist()
    assert after.evaluations["mean"][:3].tolist() == before.evaluations["mean"].tolist()
    assert str(after.evaluations["stalled"].tolist()) == "[nan, nan, nan, 0.0]"


def test_a_variable_is_saved_nowhere_and_may_change(monkeypatch, command):
    monkeypatch.setenv("COIN", "KEY-123")
    run = dq.run(coin.config(key="${COIN}"), {"train.checkpoint_seconds": 0}, "run")
    run.agent.save("saved")
    run.agent.export("policy")
    assert run.best == 2
    assert json.loads(command("eval", "run", "--trust-code", "--json")[1])["mean"] == 2
    assert not [f for f in Path().rglob("*") if f.is_file() and b"KEY-123" in f.read_bytes()]
    with pytest.raises(FileError, match=r"env_kwargs= .*\$\{COIN\}"):
        dq.load("saved", env=Coin)
    monkeypatch.setenv("COIN", "a new key")
    assert dq.run("run", LONGER, resume=True, trust_code=True).agent.steps == 200


def test_a_runs_shared_files_hold_no_text_argument(command):
    dq.run(coin.config(key="KEY-123"), out="run")
    command("export", "run/checkpoint.safetensors", "policy.safetensors")
    for name in ("run/best.safetensors", "run/report.html", "policy.safetensors"):
        data = Path(name).read_bytes()
        assert b"KEY-123" not in data and str(Path(coin.__file__).parent).encode() not in data


@pytest.mark.parametrize("relocate", [shutil.copytree, shutil.move])
def test_a_relocated_project_uses_its_own_files(relocate):
    dq.QLearning(Coin, initial=7).export("first.safetensors")
    config = project("old", agent={"kind": "tabular", "lr": 1e-9, "start_from": "first"})
    shutil.move("first.safetensors", "old/first")
    dq.run(config, QUIET, "old/runs/a")
    relocate("old", "new")
    Path("new/first").unlink()
    written = yaml_io.read_file(Path("new/runs/a/config.yaml"))
    assert (written["env"]["id"], written["agent"]["start_from"]) == (
        "../../coin.py:Coin",
        "../../first",
    )
    agent = dq.run("new/runs/a", LONGER, resume=True, trust_code=True).agent
    assert Path(sys.modules[agent.settings["env"].__module__].__file__).parent.name == "new"
    assert agent.steps == 200 and agent.q_values(0) == pytest.approx([7, 7])
    assert yaml_io.read_file(Path("new/runs/a/config.yaml"))["agent"] == written["agent"]


def test_a_run_finds_a_package_in_its_project_and_a_file_in_the_current_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    dq.run(project("old", "games.coin:Coin"), QUIET, "old/runs/a")
    dq.run("old/c.yaml", QUIET | {"env.id": "coin.py:Coin"}, "old/runs/b")
    shutil.move("old", "new")
    shutil.move("new/runs/b", "archived")
    del sys.modules["games"], sys.modules["games.coin"]
    assert dq.run("new/runs/a", LONGER, resume=True, trust_code=True).agent.steps == 200
    monkeypatch.chdir("new")
    assert dq.run("../archived", LONGER, resume=True, trust_code=True).agent.steps == 200


def test_an_older_run_finds_code_that_has_moved_with_it(scratch):
    dq.run(project("old"), QUIET, "old/runs/a")
    config = Path("old/runs/a/config.yaml")
    config.write_text(config.read_text().replace("../..", str(scratch / "old")))
    shutil.move("old", "new")
    assert Config.read("new/runs/a").settings["env"] == f"{scratch / 'new' / 'coin.py'}:Coin"


def test_a_reader_on_windows_costs_no_step(held_open):
    held_open |= {"checkpoint.safetensors", "best.safetensors", "report.html", "config.yaml"}
    for _ in range(2):
        dq.run(coin.config(), {"train.checkpoint_seconds": 0}, "run", resume=True)
    assert dq.load("run", env=Coin).steps == 100
    held_open.clear()
    dq.run(coin.config(), {"train.steps": 200}, "run", resume=True)
    assert columns("run") == columns(dq.run(coin.config(), LONGER, "whole").folder)
    assert not list(Path("run").glob("*.new.*"))


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_an_env_that_exits_leaves_the_run_saved(error):
    class Quits(Coin):
        left = 31

        def step(self, action):
            self.left -= 1
            if not self.left:
                raise error
            return super().step(action)

    with pytest.raises(error):
        dq.run(coin.config(Quits), out="run")
    assert dq.load("run", env=Quits).steps == 30


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("workers", [0, 1])
def test_two_ctrl_c_save_and_stop_a_hung_run(scratch, workers):
    import sweep_world

    config = sweep_world.config(fault="hang", folder=str(scratch))
    config["train"] |= {"checkpoint_seconds": 600, "eval_every": None}
    Path("c.yaml").write_text(yaml_io.dump(config))
    train = [sys.executable, "-m", "dqnkit", "train", "c.yaml", f"agent.workers={workers}"]
    with subprocess.Popen([*train, "--out", "run"]) as child:
        while child.poll() is None and not Path("struck").exists():
            time.sleep(0.02)
        for _ in range(2):
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
        assert child.wait(60) == 128 + signal.SIGINT
    assert dq.load("run", env=sweep_world.World, workers=0).steps == 69


def test_a_policy_trained_on_without_evaluations_gets_its_chance(command):
    dq.run(coin.config(), QUIET, "run")
    dq.run(coin.config(), LONGER | {"train.eval_every": None}, "run", resume=True)
    assert json.loads(command("eval", "run", "--trust-code", "--json")[1])["steps"] == 200


def test_a_full_disk_is_one_line_and_the_run_resumes(command, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    dq.run(coin.config(), QUIET, "run")
    train = ["train", "run", "train.steps=200", "--resume", "--trust-code"]
    with monkeypatch.context() as patch:
        patch.setattr("dqnkit.storage.run_folder.RunFolder.write_config", lambda *_: None)
        patch.setattr("os.fsync", full)
        message, _ = command(*train)
    assert "No space left" in message and "\n" not in message
    assert command(*train)[0] == 0


def test_tensorboard_shows_each_step_once_after_a_kill():
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    board = {"train.tensorboard": True}
    dq.run(coin.config(), QUIET | board, "run")
    checkpoint = Path("run/checkpoint.safetensors").read_bytes()
    for _ in Run(Config.read(coin.config(), LONGER | board), "run", resume=True):
        pass
    Path("run/checkpoint.safetensors").write_bytes(checkpoint)  # as if killed before the next
    dq.run(coin.config(), LONGER | board, "run", resume=True)
    points = events.EventAccumulator("run/tensorboard").Reload().Scalars("metrics/epsilon")
    assert [point.step for point in points] == list(range(25, 201, 25))
