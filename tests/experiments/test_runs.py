"""Runs and commands: the folder, stopping, resuming, signals and kills."""

import csv
import json
import re
import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from gymnasium import spaces
from toys import Fixed, assert_same, learned_state

import dqnkit as dq
from dqnkit.cli import app
from dqnkit.errors import EnvError, FileError, MissingExtra, SettingError
from dqnkit.experiments.config import Config
from dqnkit.experiments.run import Run
from dqnkit.experiments.shipped import shipped_configs
from dqnkit.settings import yaml_io
from dqnkit.settings.imports import _import_file

ROOT = Path(__file__).parents[2]
DQNKIT = [sys.executable, "-m", "dqnkit"]
TINY = {
    "env": "CartPole-v1",
    "agent": {
        "hidden": [8],
        "warmup": 50,
        "budget": None,
        "replay": {"kind": "prioritized", "capacity": 500},
    },
    "train": {
        "steps": 600,
        "eval_every": 200,
        "eval_episodes": 2,
        "log_every": 100,
        "report": False,
    },
}


def table(folder, name):
    with (folder / f"{name}.csv").open() as file:
        return [{k: v for k, v in row.items() if "second" not in k} for row in csv.DictReader(file)]


def assert_same_run(left, right):
    for name in ("episodes", "metrics", "evaluations"):
        assert table(left, name) == table(right, name)
    assert_same(learned_state(dq.load(left)), learned_state(dq.load(right)))
    assert_same(*(dq.load_policy(each).q_function.get_weights() for each in (left, right)))


def test_the_folder_is_complete_and_its_config_repeats_the_run(tmp_path):
    first = dq.run(TINY, out=tmp_path / "a")
    assert (first.reason, first.agent.steps) == ("steps", 600)
    episodes = table(first.folder, "episodes")
    assert [int(row["step"]) for row in episodes] == list(
        accumulate(int(row["length"]) for row in episodes)
    )
    assert [row["step"] for row in table(first.folder, "evaluations")] == ["200", "400", "600"]
    assert first.best == max(float(row["mean"]) for row in table(first.folder, "evaluations"))
    assert "torch" in json.loads((first.folder / "versions.json").read_text())
    assert yaml_io.read_file(first.folder / "config.yaml")["agent"]["gamma"] == 0.99
    assert_same_run(first.folder, dq.run(first.folder / "config.yaml", out=tmp_path / "b").folder)
    unwatched = dq.run(TINY, {"train.eval_every": None}, tmp_path / "c")
    assert_same(
        first.agent.get_weights(), dq.load_policy(unwatched.folder).q_function.get_weights()
    )


@pytest.mark.parametrize(
    ("overrides", "reason", "check"),
    [
        ({"episodes": 3}, "episodes", lambda agent: agent.episodes == 3),
        ({"seconds": 1e-3}, "seconds", lambda agent: agent.steps < 10**5),
        ({"stop_at": 5}, "stop_at", lambda agent: agent.steps == 200),
        ({"stop_at": 5, "stop_on": "training"}, "stop_at", lambda agent: agent.episodes == 100),
    ],
)
def test_a_run_stops_at_its_first_limit(tmp_path, overrides, reason, check):
    run = dq.run(
        TINY, {f"train.{k}": v for k, v in ({"steps": 10**6} | overrides).items()}, tmp_path
    )
    assert run.reason == reason
    assert check(run.agent)


def test_resuming_with_a_larger_budget_equals_one_run(tmp_path):
    dq.run(TINY, {"train.steps": 400}, tmp_path / "parts")
    with (tmp_path / "parts" / "episodes.csv").open("a") as file:
        file.write("999,rows that a kill left behi")
    for _ in range(2):  # the second finds nothing left to do
        dq.run(TINY, out=tmp_path / "parts", resume=True)
    assert_same_run(tmp_path / "parts", dq.run(TINY, out=tmp_path / "whole").folder)


def test_nothing_is_overwritten(tmp_path):
    running = iter(Run(Config.read(TINY), tmp_path))
    next(running)
    with pytest.raises(FileError, match="in use"):
        dq.run(TINY, out=tmp_path, resume=True)
    running.close()
    before = {file: file.read_bytes() for file in tmp_path.glob("[!.]*")}
    with pytest.raises(FileError, match="already holds a run"):
        dq.run(TINY, out=tmp_path)
    with pytest.raises(SettingError, match="hidden cannot change"):
        dq.run(TINY, {"agent.hidden": [9]}, tmp_path, resume=True)
    with pytest.raises(FileError, match="holds a run"):
        dq.DQN("CartPole-v1").save(tmp_path)
    assert before == {file: file.read_bytes() for file in tmp_path.glob("[!.]*")}


def test_resume_does_not_take_over_other_peoples_files(tmp_path):
    (tmp_path / "episodes.csv").write_text("precious")
    with pytest.raises(FileError, match="already holds episodes"):
        dq.run(TINY, out=tmp_path, resume=True)
    assert (tmp_path / "episodes.csv").read_text() == "precious"


def test_a_users_own_config_yaml_is_never_taken_for_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(text := "# mine\n" + yaml_io.dump(TINY | {"seed": None}))
    first = dq.run("config.yaml", {"train.steps": 100})
    first.agent.save(".")
    with pytest.raises(EnvError):
        dq.run("config.yaml", {"env.id": "Typo-v0"})
    assert dq.run("config.yaml", {"train.steps": 150}, resume=True).folder == first.folder
    with pytest.raises(FileError, match=r"already holds config\.yaml"):
        dq.run("config.yaml", out=".", resume=True)
    assert Path("config.yaml").read_text() == text


def test_a_run_without_its_checkpoint_is_not_started_over(tmp_path):
    dq.run(TINY, out=tmp_path)
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(FileError, match="has lost its checkpoint"):
        dq.run(TINY, out=tmp_path, resume=True)
    assert len(table(tmp_path, "evaluations")) == 3


def test_default_folders_do_not_collide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [
        dq.run(TINY, {"train.steps": 60}, resume=resume).folder for resume in (False, False, True)
    ]
    assert [folder.name for folder in folders] == ["run", "run-2", "run-2"]


def test_a_run_that_never_began_leaves_its_name_free(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(MissingExtra, match=r'pip install "dqnkit\[tensorboard\]"'):
        dq.run(TINY, {"train.tensorboard": True})
    with pytest.raises(EnvError):
        dq.run(TINY, {"env.id": "Typo-v0"})
    assert dq.run(TINY, {"train.steps": 60}).folder == Path("runs/run")


def test_resuming_names_the_settings_that_change(tmp_path, caplog):
    dq.run(TINY, {"train.steps": 60, "agent.gamma": 0.5}, tmp_path)
    dq.run(TINY, {"train.steps": 70, "agent.gamma": 0.9}, tmp_path, resume=True)
    assert [line for line in caplog.messages if "is now" in line] == [
        "gamma was 0.5, and is now 0.9"
    ]


def test_a_save_goes_on_as_a_run(tmp_path):
    dq.QLearning("FrozenLake-v1", seed=0).learn(200).save(tmp_path)
    dq.run(TINY | {"env": "FrozenLake-v1", "agent": {"kind": "tabular"}}, out=tmp_path, resume=True)
    assert [row["step"] for row in table(tmp_path, "metrics")] == ["300", "400", "500", "600"]


def test_a_large_config_can_be_read_back_or_is_refused_at_once(tmp_path):
    def run(side):
        env = {"id": lambda maze: Fixed(spaces.Discrete(2), 0), "kwargs": {"maze": maze(side)}}
        return dq.run(TINY | {"env": env}, {"train.steps": 60}, tmp_path / str(side))

    def maze(side):
        return [[0] * side] * side

    assert dq.report.read(run(90).folder)[0].settings["env.kwargs.maze"] == maze(90)
    with pytest.raises(SettingError, match=r"the config.* the limit of 10,000 values"):
        run(101)
    assert not (tmp_path / "101").exists()


def test_too_little_disk_is_refused_before_the_first_step(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(FileError, match="GiB of disk"):
        dq.run(TINY, out=tmp_path)


def test_a_failing_env_leaves_the_run_saved(tmp_path):
    def env():
        return Fixed(spaces.Discrete(2), 0, reward=float("nan"))

    with pytest.raises(EnvError, match="at step 7"):
        dq.run(TINY, {"env.id": env}, tmp_path)
    assert dq.load(tmp_path, env=env).steps == 6


def test_commands_train_and_evaluate(tmp_path, command):
    code, out = command(
        "train", "cartpole", "train.steps=1500", "train.report=false", "--out", tmp_path
    )
    assert code == 0
    assert "dense backend" in out
    assert "steps/s" in out
    assert "\x1b" not in out
    scores = json.loads(command("eval", tmp_path, "--episodes", 3, "--json", "--baselines")[1])
    assert scores["mean"] == pytest.approx(sum(scores["returns"]) / 3)
    assert scores["median"] == sorted(scores["returns"])[1]
    assert list(scores["baselines"]) == ["random", "always 0", "always 1"]
    assert "always 1" in command("eval", tmp_path, "--episodes", 1, "--baselines")[1]
    assert "lunarlander" in command("configs")[1]
    assert command("configs", "cartpole")[1] == (ROOT / "configs" / "cartpole.yaml").read_text()


@pytest.mark.parametrize("page", ["runs", "reports", "sweeps", "export"])
def test_the_manuals_commands_are_accepted(page):
    lines = re.findall("^dqnkit ([^>\n]*)", (ROOT / "docs" / f"{page}.md").read_text("utf-8"), re.M)
    assert lines
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        with typer.main.get_command(app).commands[name].make_context(name, arguments) as context:
            assert not context.args


def test_a_runs_code_is_imported_only_when_trusted(tmp_path, command):
    marker, run = tmp_path / "imported", tmp_path / "my run"
    source = f"open({str(marker)!r}, 'w').close()\nfrom toys import Counter as Mine\n"
    (tmp_path / "mine.py").write_text(source)
    (tmp_path / "c.yaml").write_text(yaml_io.dump(TINY | {"env": "mine.py:Mine"}))
    assert command("train", tmp_path / "c.yaml", "--out", run)[0] == 0
    marker.unlink()
    _import_file.cache_clear()
    for arguments in (["eval", run], ["train", run, "--resume"], ["train", run / "config.yaml"]):
        message, _ = command(*arguments)
        assert message.endswith(shlex.join(["dqnkit", *map(str, arguments), "--trust-code"]))
    assert not marker.exists()
    assert json.loads(command("eval", run, "--trust-code", "--json")[1])["mean"] == 2
    assert marker.exists()


def test_a_bad_config_exits_with_one_line(tmp_path):
    script = [sys.executable, ROOT / "scripts" / "train.py", "cartpole", "agent.gama=1"]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "error: agent.gama is not a setting; did you mean gamma?\n"


def test_help_and_tabular_learning_do_not_import_torch():
    program = """
import sys, dqnkit as dq, dqnkit.cli
dqnkit.cli.app(["--help"], standalone_mode=False)
assert not {"torch", "numba", "cv2"} & set(sys.modules)
dq.QLearning("FrozenLake-v1").learn(9).evaluate(1), dq.Replay, dq.Quantile, dq.run
assert not {"torch", "cv2"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_a_checkpoint_at_a_step_boundary(tmp_path, name):
    number = getattr(signal, name)
    (tmp_path / "c.yaml").write_text(yaml_io.dump(TINY))
    train = [*DQNKIT, "train", tmp_path / "c.yaml", "train.steps=1e9", "--out", tmp_path / "a"]
    as_a_background_job = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *train]
    with subprocess.Popen(
        as_a_background_job, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        next(line for line in child.stdout if "evaluation" in line)
        child.send_signal(number)
        out, errors = child.communicate(timeout=120)
    assert (child.returncode, errors) == (128 + number, "")
    assert "--resume" in out
    budget = {"train.steps": dq.load(tmp_path / "a").steps + 150}
    dq.run(TINY, budget, tmp_path / "a", resume=True)
    assert_same_run(tmp_path / "a", dq.run(TINY, budget, tmp_path / "b").folder)


def test_kills_at_random_moments(tmp_path):
    kills = [
        sys.executable,
        ROOT / "scripts/benchmarks/kill_test.py",
        "--kills",
        "3",
        "--folder",
        tmp_path,
    ]
    assert "3 kills" in subprocess.check_output(kills, text=True)
    assert_same_run(tmp_path / "killed", tmp_path / "unbroken")


NEEDS_A_USERS_FILE = {"sonic", "sonic-classic", "banana-unity"}  # started beside their stand-ins


@pytest.mark.parametrize("name", sorted(set(shipped_configs()) - NEEDS_A_USERS_FILE))
def test_every_shipped_config_starts(name):
    keywords = Config.read(name).keywords() | {"workers": 0}
    if "replay" in keywords:
        keywords |= {"replay": replace(keywords["replay"], capacity=500), "warmup": 8}
        keywords |= {"n_envs": min(keywords["n_envs"], 2), "batch_size": 4, "train_every": 8}
    if module := {"airstriker": "stable_retro", "lunarlander": "Box2D"}.get(name):
        pytest.importorskip(module)
    with Config.read(name).kind(**keywords) as agent:
        assert agent.learn(24).updates > 0
