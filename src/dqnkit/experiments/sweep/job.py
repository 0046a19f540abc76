"""Sees one run through on a worker, and keeps the sweep's copy of its folder up to date."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from dqnkit.errors import FileInUse
from dqnkit.experiments.config import Config
from dqnkit.experiments.sweep import runner
from dqnkit.experiments.sweep.runner import Status
from dqnkit.experiments.sweep.workers import Lost, Stopped, Workers
from dqnkit.storage.atomic import replacing
from dqnkit.storage.run_folder import CHECKPOINT

log = logging.getLogger("dqnkit")
ATTEMPTS = 3
Result = TypeVar("Result")


class RunFailed(Exception):
    """The text's first line gives the cause, and the rest may hold a traceback."""


class Job:
    """`goes_on(step, score)` hears of each evaluation but the last, and may end the run."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        workers: Workers,
        stop: threading.Event,
        goes_on: Callable[[int, float], bool],
    ) -> None:
        self.config, self.folder = config, folder
        self.workers, self.stop, self.goes_on = workers, stop, goes_on

    def memory(self) -> int:
        """The bytes that the run will need. A worker finds out, since that means making the env."""

        def measure() -> int:
            with self._leased(runner.PROCESS_BYTES):
                return int(self._call("memory"))

        return self._despite_losses(measure)

    def train(self, memory: int) -> bool:
        """False if `goes_on` ended it. After a lost worker, it goes on from its last checkpoint."""

        def attempt() -> bool:
            with self._leased(memory):
                self._upload()
                self._call("start", self.folder.resolve())
                try:
                    finished = self._follow()
                except (RunFailed, Stopped):
                    self._collect()
                    raise
                self._collect()
                return finished

        return self._despite_losses(attempt)

    def _despite_losses(self, work: Callable[[], Result]) -> Result:
        left = ATTEMPTS
        while True:
            left -= 1
            try:
                return work()
            except Lost as error:
                if self.stop.is_set():
                    raise Stopped from None
                if not left:
                    raise RunFailed(f"{ATTEMPTS} times, its {error}") from None
                log.warning("%s: trying again, as its %s", self.folder, error)

    @contextmanager
    def _leased(self, memory: int) -> Iterator[None]:
        with self.workers.lease(memory, runner.code_folders(self.config)) as self._worker:
            folder = self.folder.absolute() if self.workers.share_disk else None
            self._call("accept", runner.pickled(self.config), folder)
            yield

    def _follow(self) -> bool:
        before = Status(False, False, 0, None, 0.0)
        while not self.stop.is_set():
            status: Status = self._call("advance")
            if status.ended:
                if not status.finished:
                    raise Lost("worker was told to stop")
                return True
            if status.saved != before.saved:
                with suppress(FileInUse):  # it is fetched again with the next checkpoint
                    self._download()
            is_news = status.evaluated != before.evaluated
            if (
                is_news
                and status.score is not None
                and not self.goes_on(status.evaluated, status.score)
            ):
                return False
            before = status
        raise Stopped

    def _collect(self) -> None:
        self._call("stop")
        self._download()

    def _upload(self) -> None:
        if self.workers.share_disk or not (self.folder / CHECKPOINT).exists():
            return
        for name in runner.run_files(self.folder):
            with (self.folder / name).open("rb") as file:
                while chunk := file.read(runner.CHUNK_BYTES):
                    self._call("append", name, chunk)

    def _download(self) -> None:
        if self.workers.share_disk:
            return
        # The checkpoint comes last: tables may be ahead of it, but never behind.
        for name in sorted(self._call("files"), key=lambda name: name == CHECKPOINT):
            with replacing(self.folder / name) as partial, partial.open("wb") as file:
                while file.write(self._call("read", name, file.tell())) == runner.CHUNK_BYTES:
                    pass

    def _call(self, method: str, *args: Any) -> Any:
        error, result = self._worker(method, *args)
        if error is not None:
            raise RunFailed(error)
        return result
