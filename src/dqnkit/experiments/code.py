"""Users' code in a config: `module:Name` or `file.py:Name`, alone or with arguments."""

import functools
import inspect
import re
from pathlib import Path
from typing import Any

from dqnkit.errors import SettingError
from dqnkit.settings.imports import import_object

_IMPORT_PATH = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")
_NEVER_CODE = ("env_kwargs", "buttons", "device")
_FACTORIES = ("env", "network", "optimizer", "wrappers")  # the agent calls these classes itself


def code_in(name: str, value: Any) -> list[str]:
    """The import paths in one setting."""
    if name == "env" and isinstance(value, str) and ":" in value:  # Gymnasium imports these too
        return [value]
    found: list[str] = []
    _map_paths(name, value, found.append)
    return found


def anchored(name: str, value: Any, folder: Path) -> Any:
    """The setting with its code files made absolute, so that it works from any folder."""

    def anchor(path: str) -> str:
        source, _, member = path.rpartition(":")
        file = source if source.endswith(".py") else source + ".py"
        for base in (folder, Path()):
            if (base / file).is_file():
                return f"{(base / file).resolve()}:{member}"
        return path

    return _map_paths(name, value, anchor)


def imported(name: str, value: Any, folder: Path) -> Any:
    """The setting with each import path replaced by what it names."""
    if name in _NEVER_CODE:
        return value
    if isinstance(value, list):
        return [imported(name, item, folder) for item in value]
    path, arguments = value, {}
    if isinstance(value, dict) and "kind" in value:
        path, arguments = value["kind"], {k: v for k, v in value.items() if k != "kind"}
    elif isinstance(value, dict) and len(value) == 1 and _is_path(*value):
        ((path, arguments),) = value.items()
    if not _is_path(path):
        if isinstance(value, dict):
            return {key: imported(name, item, folder) for key, item in value.items()}
        return value
    target = import_object(path, folder)
    if not isinstance(arguments, dict):
        raise SettingError(f"{name}: the arguments of {path} are a mapping, not {arguments!r}")
    arguments = {key: imported(name, item, folder) for key, item in arguments.items()}
    try:
        if inspect.isclass(target) and name not in _FACTORIES:
            return target(**arguments)
        if arguments:
            inspect.signature(target).bind_partial(**arguments)
        return functools.partial(target, **arguments) if arguments else target
    except TypeError as error:
        raise SettingError(f"{name}: the arguments of {path} do not fit it: {error}") from error


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and _IMPORT_PATH.fullmatch(value) is not None


def _map_paths(name: str, value: Any, change: Any) -> Any:
    if name in _NEVER_CODE:
        return value
    if isinstance(value, list):
        return [_map_paths(name, item, change) for item in value]
    if isinstance(value, dict):
        return {_map_paths(name, k, change): _map_paths(name, v, change) for k, v in value.items()}
    return change(value) if _is_path(value) else value
