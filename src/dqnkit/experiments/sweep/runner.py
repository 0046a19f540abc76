"""The worker's side of a sweep. The same class serves in a local process and on a Ray node."""

import dataclasses
import gc
import math
import pickle
import tempfile
import time
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from dqnkit.agents.logs import LogSettings
from dqnkit.envs.manager import EnvManager
from dqnkit.errors import DqnkitError
from dqnkit.experiments.code import code_in, map_paths
from dqnkit.experiments.config import Config
from dqnkit.experiments.run import Run
from dqnkit.learning.cells import make_axes
from dqnkit.processes.shipping import shipped_copy
from dqnkit.replay.memory import ROW_OVERHEAD
from dqnkit.settings import variables
from dqnkit.storage.run_folder import holds_run

MIB = 2**20
PROCESS_BYTES = 768 * MIB  # Python, torch, numba, and a network with its optimiser
ENV_WORKER_BYTES = 256 * MIB
CHUNK_BYTES = 32 * MIB
ANSWER_SECONDS = 1.0


class Status(NamedTuple):
    ended: bool
    finished: bool  # at one of its limits, and not by a signal
    evaluated: int  # the step of the last evaluation
    score: float | None
    saved: float  # the run's time at its last checkpoint


class Runner:
    """Trains one config at a time, a stretch for each call."""

    config: Config

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._variables: list[str] = []
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._steps: Generator[Run, None, None] | None = None

    def call(self, method: str, *args: Any) -> tuple[str | None, Any]:
        """An error's text, or else the result. Any error can cross a network as text."""
        try:
            return None, getattr(self, method)(*args)
        except DqnkitError as error:
            text = str(error)
        except Exception as error:
            text = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        return variables.censored(text, self._variables), None  # the sweep saves it

    def accept(self, config: bytes, folder: Path | None) -> None:
        """Take a `pickled` config. With no `folder` to share, the run gets a scratch one."""
        self.close()
        self.config, registered = pickle.loads(config)
        self._variables = variables.names_in(self.config.settings)
        gym.registry.update(registered)
        self._runnable = self.config
        if folder is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="dqnkit-run-")
            folder = Path(self._scratch.name, "run")
            self._runnable = _relocated(self.config)
        self.folder = folder

    def memory(self) -> int:
        """About how many bytes the run will come to hold."""
        settings = self._runnable.keywords()
        checked = self.config.kind.settings_type(**settings | {"workers": 0})
        datasets = checked.open_sources() if isinstance(checked, LogSettings) else {}
        # Each is held whole, in its split, and in a replay.
        logs = sum(3 * data.nbytes + ROW_OVERHEAD * len(data) for data in datasets.values())
        if "dataset" in datasets:
            return PROCESS_BYTES + logs
        envs = EnvManager(checked)
        envs.close()
        if "replay" in settings:
            row = envs.encoder.frame_bytes + envs.actions.count + ROW_OVERHEAD
            held = settings["replay"].capacity * row
        else:
            cells = math.prod(make_axes(envs.encoder, settings["bins"])[:, 2])
            held = int(4 * cells * envs.actions.count)
        return int(PROCESS_BYTES + 2 * settings["workers"] * ENV_WORKER_BYTES + held + logs)

    def start(self, home: Path) -> None:
        """`home` is where the sweep keeps the run's folder."""
        self._run = Run(self._runnable, self.folder, resume=holds_run(self.folder))
        self._run.config, self._run.home = (
            self.config,
            home,
        )  # the folder records the user's own paths
        if "device" in self._run.keywords:
            import torch

            torch.set_num_threads(self.threads)
        self._steps = iter(self._run)

    def advance(self) -> Status:
        """Train until the next evaluation, or for a second."""
        assert self._steps is not None
        run, until = self._run, time.monotonic() + ANSWER_SECONDS
        evaluated, ended = run.state.evaluated, True
        for _ in self._steps:
            if not run.reason and (run.state.evaluated != evaluated or time.monotonic() > until):
                ended = False
                break
        state = run.state
        finished = ended and run.reason is not None
        if finished and run.train.eval_every:
            finished = state.evaluated == run.agent.steps
        return Status(ended, finished, state.evaluated, state.score, state.seconds)

    def stop(self) -> None:
        """Save the run where it stands, and free its memory."""
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close()
            del self._run
            gc.collect()

    def close(self) -> None:
        self.stop()
        if self._scratch:
            self._scratch.cleanup()

    def files(self) -> list[str]:
        return run_files(self.folder)

    def read(self, name: str, offset: int) -> bytes:
        with (self.folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def append(self, name: str, chunk: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open("ab") as file:
            file.write(chunk)


def pickled(config: Config) -> bytes:
    """With its env's registration, which the user's script may have made. ALE makes its own."""
    spec = gym.registry.get(env) if isinstance(env := config.settings["env"], str) else None
    registered = {env: spec} if spec and "ale_py" not in str(spec.entry_point) else {}
    return bytes(cloudpickle.dumps((config, registered)))


def run_files(folder: Path) -> list[str]:
    names = (file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    return sorted(name for name in names if not name.startswith("."))


def code_folders(config: Config) -> list[Path]:
    """Where the code files that `config` names lie."""
    written = [*config.settings.items(), ("baselines", config.baselines)]
    sources = (path.rpartition(":")[0] for name, value in written for path in code_in(name, value))
    return sorted({Path(source).parent for source in sources if source.endswith(".py")})


def _relocated(config: Config) -> Config:
    """A config that names this node's copies of its code files."""

    def relocate(path: str) -> str:
        source, _, member = path.rpartition(":")
        file = Path(source)
        return f"{shipped_copy(file.parent) / file.name}:{member}" if file.suffix == ".py" else path

    settings = {name: map_paths(name, value, relocate) for name, value in config.settings.items()}
    baselines = map_paths("baselines", config.baselines, relocate)
    return dataclasses.replace(config, settings=settings, baselines=baselines)
