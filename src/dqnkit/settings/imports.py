"""Imports the code that a setting names."""

import functools
import importlib
import importlib.util
import re
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

import cloudpickle

from dqnkit.errors import SettingError
from dqnkit.settings.variables import Secret

_IMPORT_PATH = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")


def is_import_path(value: object) -> TypeGuard[str]:
    """Whether `value` has the form `package.module:Name` or `file.py:Name`."""
    is_text = isinstance(value, str) and not isinstance(value, Secret)
    return is_text and _IMPORT_PATH.fullmatch(str(value)) is not None


def import_object(path: str, folder: Path = Path()) -> Any:
    """The object at `package.module:Name`, or at `file.py:Name` relative to `folder`."""
    source, _, name = path.rpartition(":")
    module = import_module(source, folder, path)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError as error:
        raise SettingError(f"cannot import {path}: {error}") from error


def import_module(source: str, folder: Path = Path(), shown: str = "") -> ModuleType:
    """A module or a file, which may lie in `folder` or in the current one."""
    try:
        if source.endswith(".py"):
            file = (folder / source).resolve()
            return _import_file(file, file.stat().st_mtime_ns)
        places = dict.fromkeys(str(place.resolve()) for place in (folder, Path()))
        sys.path.extend([place for place in places if place not in sys.path])
        return importlib.import_module(source)
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise SettingError(f"cannot import {shown or source}: {error}") from error


@functools.cache
def _import_file(file: Path, edited: int) -> ModuleType:
    name = f"{file.stem.replace('.', '_')}_{zlib.crc32(bytes(file)):08x}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))  # for the file's own imports
    code = compile(file.read_bytes(), file, "exec", dont_inherit=True)  # never a stale .pyc
    exec(code, vars(module))
    cloudpickle.register_pickle_by_value(module)  # workers cannot import it by this name
    return module
