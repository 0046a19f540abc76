"""Where a sweep's runs go: the interface, and processes on this machine."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import psutil

from dqnkit.errors import DqnkitError
from dqnkit.experiments.sweep.runner import Runner
from dqnkit.processes.memory import available_memory
from dqnkit.processes.remote import Remote, WorkerLost

Call: TypeAlias = Callable[..., tuple[str | None, Any]]  # a `Runner.call`, wherever it lives
POLL_SECONDS = 0.5


class Lost(Exception):
    """A worker died, or its machine did."""


class Stopped(Exception):
    """The sweep was told to stop."""


class NoRoom(DqnkitError):
    """No machine can take a run, so the whole sweep stops."""


class Workers(Protocol):
    slots: int  # how many runs the cores can take at once
    share_disk: bool

    def lease(self, memory: int, code: Iterable[Path] = ()) -> AbstractContextManager[Call]:
        """Wait for a worker that has that many bytes to spare, and the `code` in those folders.

        Its calls may raise `Lost`.
        """

    def close(self) -> None: ...


class LocalWorkers:
    """A process is kept for the next run, since its imports take longer than a short run."""

    share_disk = True

    def __init__(self, cpus: int, stop: threading.Event) -> None:
        self.cpus, self.stop = cpus, stop
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else None
        self.slots = max((cores or psutil.cpu_count() or 1) // cpus, 1)
        self._free = available_memory()
        self._idle: list[Remote] = []
        self._busy: list[Remote] = []
        self._changed = threading.Condition()

    @contextmanager
    def lease(self, memory: int, code: Iterable[Path] = ()) -> Iterator[Call]:
        with self._changed:
            while self._busy and memory > self._free:  # alone, a run is its own judge of what fits
                while self._idle:
                    self._idle.pop().close()
                self._changed.wait()
            if self.stop.is_set():
                raise Stopped
            worker = (
                self._idle.pop() if self._idle else Remote(functools.partial(Runner, self.cpus))
            )
            self._busy.append(worker)
            self._free -= memory
        is_sound = False
        try:
            yield functools.partial(worker.call, "call")
            is_sound = True
        except WorkerLost as error:
            raise Lost(str(error).removeprefix("The env's ")) from None
        finally:
            if not is_sound:
                worker.close()
            with self._changed:
                self._busy.remove(worker)
                self._idle += [worker] * is_sound
                self._free += memory
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            everyone, self._idle = self._idle + self._busy, []
        closing = [threading.Thread(target=worker.close) for worker in everyone]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()
