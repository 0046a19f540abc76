"""Keeps an evaluation from touching what training uses: global generators, logs and windows."""

import os
import random
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from dqnkit.envs.layers import named_layers
from dqnkit.envs.lifecycle.copying import NOT_RECORDING, is_recorder, open_logs


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Seeds the global generators, which some envs draw from, and puts them back afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed % 2**32)
        yield


def log_paths(env: Any) -> list[str]:
    """The files that `env` is writing. They are flushed."""
    logs = [log for log in open_logs(env) if not log.closed and not isinstance(log.name, int)]
    for log in logs:
        log.flush()
    return [str(Path(log.name).resolve()) for log in logs if Path(log.name).is_file()]


def make_beside(make: Callable[[], Any], logs: Sequence[str]) -> Any:
    """`make()`, whose wrappers may open the `logs` anew. Those are kept, and it writes to none."""
    with ExitStack() as stack:
        for path in set(logs):
            backup = stack.enter_context(TemporaryFile())
            with Path(path).open("rb") as file:
                shutil.copyfileobj(file, backup)
            stack.callback(_put_back, backup, Path(path))
        env = make()
        with Path(os.devnull).open("wb") as nowhere:
            for log in open_logs(env):
                if not log.closed and str(Path(str(log.name)).resolve()) in logs:
                    os.dup2(nowhere.fileno(), log.fileno(), inheritable=False)
    return env


def stop_recording(env: Any) -> None:
    """A second `RecordVideo` would write over the first one's videos."""
    for recorder in filter(is_recorder, named_layers(env).values()):
        vars(recorder).update(NOT_RECORDING)


def has_window() -> bool:
    """Closing any pygame env ends pygame, and with it the window of every other."""
    return "pygame" in sys.modules and bool(sys.modules["pygame"].display.get_init())


def _put_back(backup: IO[bytes], path: Path) -> None:
    backup.seek(0)
    with path.open("r+b") as file:
        shutil.copyfileobj(backup, file)
        file.truncate()
