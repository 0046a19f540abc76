"""Follows docs/your-own-env.md: saves its files, and runs its commands."""

import re
import runpy
import shlex
import sys
import textwrap
from pathlib import Path

import pytest
from typer.testing import CliRunner

import dqnkit as dq
from dqnkit.cli import app

PAGE = (Path(__file__).parents[2] / "docs" / "your-own-env.md").read_text("utf-8")
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL)
FILES = {match[1]: text for _, text in BLOCKS if (match := re.match(r"# (\S+)\n", text))}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("catch", None)


def test_the_tests_pass():
    tests = [test for name, test in runpy.run_path("test_catch.py").items() if "test_" in name]
    assert len(tests) == 4
    for test in tests:
        test()


def test_the_script_learns(capsys):
    runpy.run_path("train_catch.py")
    assert float(capsys.readouterr().out) >= 0.9
    assert dq.load_policy("catch.safetensors").act([3, 4, 1]) == 2
    runpy.run_path("score_catch.py")
    by_rule, learned = map(float, capsys.readouterr().out.split())
    assert by_rule == 1 >= learned >= 0.9


@pytest.mark.parametrize(("name", "lines"), [("normalized_catch.py", 1), ("curriculum.py", 3)])
def test_the_later_scripts_run(capsys, name, lines):
    runpy.run_path(name)
    assert len(capsys.readouterr().out.splitlines()) == lines


def test_the_commands_work():
    commands = re.findall(r"^dqnkit (.*)", PAGE, re.MULTILINE)
    results = [CliRunner().invoke(app, shlex.split(command)) for command in commands]
    assert [result.exit_code for result in results] == [0, 0, 0]
    assert "no faults found" in results[0].output
    assert float(re.search(r"agent +(\S+)", results[2].output)[1]) >= 0.7


def test_the_fault_is_the_one_shown():
    Path("broken.py").write_text(re.sub(r"min\(max\((.*?), 0.*", r"\1", FILES["catch.py"]))
    result = CliRunner().invoke(app, ["check-env", "broken.py:Catch"])
    assert (result.exit_code, result.output) == (1, dict(BLOCKS)["text"])


def test_the_state_methods_pass_the_kit():
    Path("saved.py").write_text(FILES["catch.py"] + textwrap.indent(BLOCKS[-1][1], "    "))
    env = runpy.run_path("saved.py")["Catch"]
    assert hasattr(env, "set_state")
    dq.testing.check_env(env)


def test_every_check_is_described():
    assert all(f"| `{name}` |" in PAGE for name in dq.testing.CHECKS)
