"""Imports the code that a setting names."""

import functools
import importlib
import importlib.util
import sys
import zlib
from pathlib import Path
from typing import Any

import cloudpickle

from dqnkit.errors import SettingError


def import_object(path: str, folder: Path = Path()) -> Any:
    """The object at `package.module:Name`, or at `file.py:Name` relative to `folder`."""
    source, _, name = path.rpartition(":")
    try:
        if source.endswith(".py"):
            file = (folder / source).resolve()
            module = _import_file(file, file.stat().st_mtime_ns)
        else:
            places = dict.fromkeys(str(place.resolve()) for place in (folder, Path()))
            sys.path.extend([place for place in places if place not in sys.path])
            module = importlib.import_module(source)
        return functools.reduce(getattr, name.split("."), module)
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise SettingError(f"cannot import {path}: {error}") from error


@functools.cache
def _import_file(file: Path, edited: int) -> Any:
    name = f"{file.stem.replace('.', '_')}_{zlib.crc32(bytes(file)):08x}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))  # for the file's own imports
    exec(
        compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module)
    )  # never a stale .pyc
    cloudpickle.register_pickle_by_value(module)  # workers cannot import it by this name
    return module
