"""Replaces files whole: neither a kill nor a full disk leaves half of one."""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from dqnkit.errors import FileError, FileInUse

log = logging.getLogger("dqnkit")
RETRY_SECONDS = (0.01, 0.05, 0.1, 0.2, 0.4, 0.8)  # a reader or a virus scanner soon lets go


@contextmanager
def replacing(path: Path, spare: bool = False) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is whole and on disk.

    Windows does not replace a file that another program has open. With `spare`, the new file is
    then kept beside the old one, where `newest` finds it.
    """
    scratch = path.with_name(f".{path.name}.partial")  # a folder: writers may add files to it
    partial = scratch / path.name
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        try:
            move(partial, path)
        except FileInUse:
            if not spare:
                raise
            move(partial, _spare(path))
            log.warning("%s is open in another program: the new one is %s", path, _spare(path))
        else:
            if spare:
                with suppress(PermissionError):
                    _spare(path).unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise FileError(f"{path} could not be written, and is as it was: {error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str, spare: bool = False) -> None:
    with replacing(path, spare) as partial:
        partial.write_text(text, "utf-8", errors="replace", newline="\n")


def newest(path: Path) -> Path:
    """`path`, or the spare that was written while it could not be replaced."""
    return _spare(path) if _spare(path).exists() else path


def _spare(path: Path) -> Path:
    return path.with_suffix(f".new{path.suffix}")


def move(source: Path, target: Path) -> None:
    for pause in (*RETRY_SECONDS, 0):
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    raise FileInUse(f"{target} is read-only, or open in another program, and is as it was")
