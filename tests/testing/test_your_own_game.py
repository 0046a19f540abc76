"""Follows docs/self-play.md: saves its files, and runs its commands."""

import io
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "self-play.md").read_text("utf-8")
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(autouse=True)
def folder(scratch, monkeypatch):
    for name, text in FILES.items():
        (scratch / name).write_text(text)
    monkeypatch.syspath_prepend(scratch)
    yield
    for name in ("sticks", "train_sticks"):
        sys.modules.pop(name, None)


def test_the_scripts_run_and_the_agent_beats_perfect_play_from_the_winning_seat(capsys):
    runpy.run_path("train_sticks.py", run_name="__main__")
    assert capsys.readouterr().out.endswith("Record(wins=50, draws=0, losses=0)\n")
    runpy.run_path("spar.py")


def test_the_commands_work(command, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("1\n" * 3))
    lines = re.findall(r"^dqnkit (.*sticks.*)$", PAGE, re.MULTILINE)
    results = [command(*shlex.split(line)) for line in lines]
    assert [status for status, _ in results] == [0] * 4
    assert "first plays 2.\n\n||||||||||||\n" in results[-1][1]
    assert "You lose." in results[-1][1]
