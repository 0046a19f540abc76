import logging
import os
import signal
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

# Tests run in parallel processes, whose thread pools would fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A shell starts its background jobs with Ctrl+C ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def logger_is_left_as_found():
    """A command that kept its handler would print into whichever test came next."""
    yield
    log = logging.getLogger("dqnkit")
    assert (log.handlers, log.propagate) == ([], True)


@pytest.fixture
def held_open(monkeypatch):
    """The names of files that a reader has open. As on Windows, they cannot be replaced."""
    names, replace = set(), Path.replace

    def as_on_windows(source, target):
        if Path(target).name in names and Path(target).exists():
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("dqnkit.storage.atomic.RETRY_SECONDS", ())
    return names


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command in this process. Gives its exit status or message, and its output."""
    from dqnkit.cli import main

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["dqnkit", *map(str, arguments)])
        monkeypatch.setattr("dqnkit.cli.signal", Mock())
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().out

    return command


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The current folder is an empty one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
