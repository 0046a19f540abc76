"""Keeps an evaluation from touching what training uses: global generators, logs and windows."""

import copy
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
from dqnkit.envs.lifecycle import code
from dqnkit.envs.lifecycle.copying import (
    GENERATORS,
    NOT_RECORDING,
    is_recorder,
    open_logs,
    reseeded,
)
from dqnkit.kernels import derived_seed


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


@contextmanager
def own_generators(env: Any, seed: int) -> Iterator[None]:
    """The same for those that the env's code names, such as `rng` at the top of its file."""
    kinds = dict.fromkeys(type(layer) for layer in named_layers(env).values())
    named = (thing for kind in kinds for _, thing in code.walk(kind))
    found = {id(thing): thing for thing in named if _is_seeded(thing)}
    with ExitStack() as stack:
        for index, generator in enumerate(found.values()):
            stack.callback(_take_state, generator, copy.deepcopy(generator))
            _take_state(generator, reseeded(generator, derived_seed(seed, "generators", index)))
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


def _is_seeded(thing: object) -> bool:
    return isinstance(thing, GENERATORS) and not isinstance(thing, random.SystemRandom)


def _take_state(generator: Any, other: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(other.getstate())
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(other.get_state(legacy=False))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = other.bit_generator.state
    else:
        generator.state = other.state
