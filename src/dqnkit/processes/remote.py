"""An object that lives in a child process, and whose methods are called from the parent."""

import contextlib
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from dqnkit.errors import DqnkitError, EnvError
from dqnkit.processes.child import ChildProcess, describe_exit

START_SECONDS = 120.0  # the least time-out for building the object, which includes imports
CLOSE_SECONDS = 5.0
HUNG_SECONDS = 1.0  # how long a call that nobody waits for any more may still take

_HEADER = 8
_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as p; p.serve(int(sys.argv[1]))"
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


class WorkerLost(EnvError):
    """The child process died, or hung and was killed."""


class Remote:
    """Builds `factory()` in a child process, without waiting for it.

    One request is open at a time: `receive` answers the latest `send`. So an answer that Ctrl+C
    left unread is never taken for the next one. `timeout` limits each wait, in seconds.
    """

    def __init__(self, factory: Callable[[], Any], timeout: float | None = None) -> None:
        try:
            recipe = cloudpickle.dumps(factory)
        except Exception as error:
            raise EnvError(
                f"The env cannot be sent to a worker process ({error}). "
                "Pass its id, its class, or a function that builds it from scratch."
            ) from error
        self._timeout = timeout
        self._building = True
        self._unanswered = self._is_stuck = False
        self._failure: BaseException | None = None
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = _start(theirs)
        self._channel = _Channel(ours)
        self._finalizer = weakref.finalize(self, _stop, self._child, ours)
        ours.settimeout(timeout and max(timeout, START_SECONDS))
        self._write(recipe)

    @property
    def pid(self) -> int:
        return self._child.process.pid

    def send(self, method: str, *args: Any) -> None:
        """Start a call of the object's method."""
        if self._failure is not None:
            raise self._failure
        if self._unanswered:
            self._await_build()
            self._read()
        self._write(_dumps((method, args)))
        self._unanswered = True

    def receive(self) -> Any:
        """Wait for the result of the latest `send`, or raise what it raised."""
        if self._failure is not None:
            raise self._failure
        if not self._unanswered:
            raise EnvError("There is nothing to receive from the worker: call send first.")
        self._await_build()
        answer = self._read()
        self._unanswered = False
        error, result = pickle.loads(answer)
        if error is not None:
            raise error
        return result

    def call(self, method: str, *args: Any) -> Any:
        self.send(method, *args)
        return self.receive()

    def close(self) -> None:
        """Call the object's own `close`, and end the process."""
        self._failure = self._failure or EnvError("The env's worker is closed. Make a new env.")
        if (
            self._unanswered
            and self._finalizer.alive
            and self._child.owned
            and not self._has_answer()
        ):
            self._child.stop()  # it hangs, so it would never hear the request to close
        self._finalizer()

    def is_responsive(self) -> bool:
        """Whether a call would be heard: the process is not dead, or stuck in an earlier call."""
        return self._failure is None and (not self._unanswered or self._has_answer())

    def _has_answer(self) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._channel.socket, selectors.EVENT_READ)
            self._is_stuck = not selector.select(0 if self._is_stuck else HUNG_SECONDS)
        return not self._is_stuck

    def _await_build(self) -> None:
        if self._building:
            self._failure, _ = pickle.loads(self._read())
            if self._failure is not None:
                self.close()
                raise self._failure
            self._building = False
            self._channel.socket.settimeout(self._timeout)

    def _write(self, message: bytes) -> None:
        try:
            self._channel.write(message)
        except TimeoutError as error:
            raise self._lose(error) from None
        except OSError:
            pass  # The child is gone. The next read finds its last words, or reports its death.

    def _read(self) -> bytearray:
        try:
            return self._channel.read()
        except (OSError, EOFError) as error:
            raise self._lose(error) from None

    def _lose(self, cause: Exception) -> WorkerLost:
        if isinstance(cause, TimeoutError):
            self._child.stop()
            seconds = self._channel.socket.gettimeout()
            fate = f"gave no answer for {seconds:g} s and was killed. If it is only slow, raise "
            fate += "its time-out."
        else:
            fate = f"died ({describe_exit(self._child.stop(CLOSE_SECONDS))}). Look above for its "
            fate += "last output, and check that memory did not run out."
        self._failure = lost = WorkerLost(f"The env's worker process {fate}")
        self.close()
        return lost


class _Channel:
    """Whole messages over a private socket pair, which has time-outs on every platform."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._inbox = bytearray()

    def write(self, message: bytes) -> None:
        self.socket.sendall(len(message).to_bytes(_HEADER) + message)

    def read(self) -> bytearray:
        inbox = self._inbox
        while len(inbox) < (end := _HEADER + int.from_bytes(inbox[:_HEADER])):
            chunk = self.socket.recv(1 << 16)
            if not chunk:
                raise EOFError
            inbox += chunk
        message = inbox[_HEADER:end]
        del inbox[:end]
        return message


def _dumps(value: Any) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):  # a class or function from the user's script
        return bytes(cloudpickle.dumps(value))


def _start(end: socket.socket) -> ChildProcess:
    options: dict[str, Any]
    if sys.platform == "win32":
        end.set_inheritable(True)
        handles = {"handle_list": [end.fileno()]}
        options = {"startupinfo": subprocess.STARTUPINFO(lpAttributeList=handles)}
    else:
        options = {"pass_fds": [end.fileno()]}
    command = [sys.executable, "-u", "-c", _BOOT, str(end.fileno()), *map(str, sys.path)]
    return ChildProcess(command, env=os.environ | _ONE_THREAD, **options)


def _stop(child: ChildProcess, end: socket.socket) -> None:
    if child.owned:
        with end, contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        child.stop(CLOSE_SECONDS)


def serve(descriptor: int) -> None:
    """The child's main: build the object, then answer calls until the parent hangs up."""
    # A scheduler signals every process of a job, and the parent still needs us to save the run.
    # Unlike SIG_IGN, a handler is not inherited by the programs that the object starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    with socket.socket(fileno=descriptor) as end, contextlib.suppress(EOFError, ConnectionError):
        end.setblocking(True)
        # If another process held this end, the parent would not notice our death.
        end.set_inheritable(False)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=end.close)
        _answer_calls(_Channel(end))


def _answer_calls(channel: _Channel) -> None:
    recipe = channel.read()
    try:
        target = pickle.loads(recipe)()
    except Exception as error:
        channel.write(_report(error))
        return
    try:
        channel.write(_dumps((None, None)))
        while True:
            request = channel.read()
            try:
                method, args = pickle.loads(request)
                answer = _dumps((None, getattr(target, method)(*args)))
            except Exception as error:
                answer = _report(error)
            channel.write(answer)
    finally:
        if hasattr(target, "close"):
            target.close()


def _report(error: Exception) -> bytes:
    if not isinstance(error, DqnkitError):
        trace = "".join(traceback.format_exception(error)).rstrip()
        error = EnvError(f"The env raised {type(error).__name__} in its worker process:\n{trace}")
    return _dumps((error, None))
