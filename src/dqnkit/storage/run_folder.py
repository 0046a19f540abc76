"""The run folder: its files, its lock, and metric tables that roll back to a checkpoint."""

import importlib.metadata
import itertools
import json
import platform
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import filelock

from dqnkit.errors import FileError, require
from dqnkit.storage import tables
from dqnkit.storage.atomic import write_text
from dqnkit.storage.tables import Row, TableWriter

CONFIG = "config.yaml"
CHECKPOINT = "checkpoint.safetensors"
BEST = "best.safetensors"
VERSIONS = "versions.json"
BASELINES = "baselines.json"
REPORT = "report.html"
LOCK = ".lock"
TABLES = {
    "episodes": ("step", "return", "length", "seconds", "whole"),
    "metrics": (
        "step", "seconds", "episodes", "updates", "steps_per_second", "mean_return", "loss",
        "q", "epsilon", "lr", "action_shares",
    ),
    "evaluations": (
        "step", "seconds", "mean", "median", "cut", "predicted_q", "obtained_q", "stalled",
    ),
}  # fmt: skip
_LIBRARIES = ("dqnkit", "gymnasium", "numpy", "numba", "torch", "ale-py")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, which the system releases if the process dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / LOCK, timeout=0)
        held.acquire()
    except filelock.Timeout:
        raise FileError(f"{folder} is in use by a run in progress") from None
    except OSError as error:
        raise FileError(f"{folder} cannot be used as a folder: {error}") from error
    try:
        yield
    finally:
        held.release()


def holds_run(folder: Path) -> bool:
    """By the first file that a run writes. A `config.yaml` alone may be the user's own."""
    return (folder / VERSIONS).exists()


def default_folder(name: str, resume: bool, marker: str = VERSIONS) -> Path:
    """`runs/NAME`, `runs/NAME-2` and so on: the first free one, or the last that has `marker`."""
    previous = None
    for number in itertools.count(1):
        folder = Path("runs", name + (f"-{number}" if number > 1 else ""))
        if not folder.exists():
            break
        previous = folder if (folder / marker).exists() else previous
    return previous if resume and previous else folder


def require_disk(folder: Path, checkpoint_bytes: int) -> None:
    """Room for two full checkpoints is needed: the old one stays until the new one is whole."""
    existing = folder / CHECKPOINT
    free = shutil.disk_usage(folder).free + (existing.stat().st_size if existing.exists() else 0)
    if 2 * checkpoint_bytes > free:
        raise FileError(
            f"checkpoints in {folder} need {2 * checkpoint_bytes / 2**30:.1f} GiB of disk, but "
            f"{free / 2**30:.1f} GiB is free: free some, or lower agent.replay.capacity"
        )


class RunFolder:
    """Holds the lock and the open tables from `with` on."""

    def __init__(self, path: Path, resume: bool, tensorboard: bool = False) -> None:
        self._tensorboard = tensorboard and require("tensorboard", "tensorboard")
        is_a_save = (path / CHECKPOINT).exists() and not (path / CONFIG).exists()
        self.path, self.resume = path, resume and (holds_run(path) or is_a_save)

    def __enter__(self) -> "RunFolder":
        if not self.resume:
            self._require_empty()  # before the lock leaves its file in someone's folder
        self._is_new = not self.path.exists()
        with ExitStack() as self._stack:
            self._stack.enter_context(locked(self.path))
            if not self.resume:
                self._require_empty()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        if self._is_new and all(file.name == LOCK for file in self.path.glob("*")):
            shutil.rmtree(self.path, ignore_errors=True)  # a run that never began frees its name

    def open_tables(self, last_steps: Mapping[str, int]) -> None:
        """Open the tables, each cut back to the step of its last row at the checkpoint."""
        self._pending: dict[str, list[Row]] = {name: [] for name in TABLES}
        self._tables = {
            name: self._stack.enter_context(
                closing(TableWriter(self.path / f"{name}.csv", columns, last_steps[name]))
            )
            for name, columns in TABLES.items()
        }
        self._board = None
        if self._tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            lost_from = max(last_steps.values()) + 1 if self.resume else None
            board = SummaryWriter(str(self.path / "tensorboard"), purge_step=lost_from)
            self._board = self._stack.enter_context(board)

    def write_config(self, text: str) -> None:
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        versions |= {"python": platform.python_version(), "platform": platform.platform()}
        for name, content in [(VERSIONS, json.dumps(versions, indent=2) + "\n"), (CONFIG, text)]:
            file = self.path / name
            if not file.exists() or file.read_bytes() != content.encode():  # it may be open
                write_text(file, content)

    def has_results(self) -> bool:
        """Whether anything was recorded, which happens only after the first checkpoint."""
        steps = (tables.read(self.path / f"{name}.csv", ["step"])["step"] for name in TABLES)
        return (self.path / BEST).exists() or any(map(len, steps))

    def append(self, table: str, rows: Iterable[Row]) -> None:
        self._pending[table] += rows

    def record(self, table: str, row: Row) -> None:
        """Append a row that TensorBoard shows too."""
        self.append(table, [row])
        if self._board:
            for name, value in row.items():
                if name != "step" and not isinstance(value, str):
                    self._board.add_scalar(f"{table}/{name}", value, row["step"])

    def flush(self, to_disk: bool = False) -> None:
        for name, table in self._tables.items():
            rows, self._pending[name] = self._pending[name], []
            table.append(rows)
            table.flush(to_disk)
        if self._board and to_disk:
            self._board.flush()

    def _require_empty(self) -> None:
        if holds_run(self.path):
            raise FileError(
                f"{self.path} already holds a run: pass --resume, or choose another --out"
            )
        ours = [CONFIG, CHECKPOINT, BEST, BASELINES, REPORT, *(f"{name}.csv" for name in TABLES)]
        for name in ours:
            if (self.path / name).exists():
                raise FileError(f"{self.path} already holds {name}: choose another --out")
