import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from children import all_end

from dqnkit.errors import EnvError, SettingError
from dqnkit.processes import remote as process
from dqnkit.processes.remote import Remote

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def tool(farewell=None):
    """A local class travels by value, so the child need not import this module."""

    class Tool:
        def echo(self, value):
            return value

        def run(self, function):
            return function()

        def close(self):
            if farewell:
                farewell.write_text("closed")

    return Tool


@pytest.fixture(scope="module")
def remote():
    remote = Remote(tool(), timeout=60)
    yield remote
    remote.close()


def test_calls_run_in_another_process_with_our_path_and_one_thread(remote):
    assert remote.call("run", os.getpid) != os.getpid()
    assert remote.call("run", lambda: os.environ["OMP_NUM_THREADS"]) == "1"
    assert os.path.dirname(__file__) in remote.call("run", lambda: sys.path)  # noqa: PTH120


def test_large_messages_and_prints_do_not_corrupt_answers(remote):
    array = np.random.default_rng(0).random(500_000)
    assert remote.call("run", lambda: os.write(1, b"noise\n")) == 6
    assert np.array_equal(remote.call("echo", array), array)


def test_an_unread_answer_is_not_taken_for_the_next(remote):
    remote.send("echo", "stale")
    assert remote.call("echo", "fresh") == "fresh"
    with pytest.raises(EnvError, match="nothing to receive"):
        remote.receive()


def test_errors_cross_over_and_leave_the_worker_usable(remote):
    def refuse():
        raise SettingError("one line")

    with pytest.raises(EnvError, match=r"(?s)Traceback.*ZeroDivisionError"):
        remote.call("run", lambda: 1 / 0)
    with pytest.raises(SettingError, match=r"^one line$"):
        remote.call("run", refuse)
    with pytest.raises(EnvError, match="pickle"):
        remote.call("run", lambda: threading.Lock())
    assert remote.call("echo", 1) == 1


@posix
def test_the_child_ignores_stop_signals(remote):
    pid = remote.call("run", os.getpid)
    os.kill(pid, signal.SIGINT)
    os.kill(pid, signal.SIGTERM)
    assert remote.call("echo", 1) == 1


def test_a_failing_factory_is_reported_at_every_call():
    remote = Remote(lambda: {}["missing"])
    for _ in range(2):
        with pytest.raises(EnvError, match="KeyError: 'missing'"):
            remote.call("anything")


def test_a_factory_that_cannot_travel_is_refused():
    lock = threading.Lock()
    with pytest.raises(EnvError, match="cannot be sent"):
        Remote(lambda: lock)


def test_death_is_reported():
    with pytest.raises(EnvError, match=r"died \(exit code 7\)"):
        Remote(tool()).call("run", lambda: os._exit(7))


def test_a_hung_child_is_killed_at_the_timeout():
    remote = Remote(tool(), timeout=0.3)
    with pytest.raises(EnvError, match=r"no answer for 0\.3 s"):
        remote.call("run", lambda: time.sleep(600))
    assert not psutil.pid_exists(remote.pid)


def test_close_does_not_wait_for_a_hung_child(monkeypatch):
    monkeypatch.setattr(process, "CLOSE_SECONDS", 0.1)
    remote = Remote(lambda: time.sleep(600))
    remote.close()
    remote.close()
    assert not psutil.pid_exists(remote.pid)
    with pytest.raises(EnvError, match="closed"):
        remote.call("echo", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_close_does_not_wait_for_a_fork_of_the_parent():
    remote = Remote(tool())
    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[300])
    fork.start()
    remote.close()
    assert fork.is_alive() and not psutil.pid_exists(remote.pid)
    fork.kill()
    fork.join()


def test_collection_closes_the_object(tmp_path):
    remote = Remote(tool(tmp_path / "farewell"))
    pid = remote.call("run", os.getpid)
    del remote
    gc.collect()
    assert (tmp_path / "farewell").read_text() == "closed"
    assert not psutil.pid_exists(pid)


@posix
def test_a_child_that_hangs_with_the_gil_dies_with_its_killed_parent():
    script = """
import ctypes, time
from dqnkit.processes.remote import Remote

def hang():
    print("hanging", flush=True)
    ctypes.PyDLL(None).sleep(600)

remote = Remote(hang)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"hanging\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert children
    assert all_end(children)
