"""Users' code in a config: `module:Name` or `file.py:Name`, alone or with arguments."""

import functools
import inspect
import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dqnkit.errors import SettingError
from dqnkit.settings.imports import import_module, import_object, is_import_path
from dqnkit.settings.sources import SOURCES
from dqnkit.storage.run_folder import holds_run

_NEVER_CODE = ("env_kwargs", "buttons", "device", "ray", "start_from", *SOURCES)
_FACTORIES = ("env", "network", "optimizer", "wrappers")  # the agent calls these itself
_KWARGS = ("env.kwargs", "eval_env.kwargs")


def code_in(name: str, value: Any) -> list[str]:
    """The import paths in one setting."""
    if name == "eval_env" and isinstance(value, dict):
        return code_in("env", value.get("id"))
    if _is_id_with_module(name, value):
        return [value]
    found: list[str] = []
    map_paths(name, value, found.append)
    return found


def anchored(name: str, value: Any, folder: Path) -> Any:
    """The setting with its code files made absolute, so that it works from any folder."""

    def anchor(path: str) -> str:
        source, _, member = path.rpartition(":")
        file = located(source if source.endswith(".py") else source + ".py", folder)
        return f"{file}:{member}" if file and file.is_file() else path

    return map_paths(name, value, anchor)


def relative(name: str, value: Any, folder: Path) -> Any:
    """The reverse of `anchored`: the setting as a config in `folder` names it."""

    def shorten(path: str) -> str:
        source, _, member = path.rpartition(":")
        return f"{as_seen_from(folder, source)}:{member}"

    return map_paths(name, value, shorten)


def located(path: str, folder: Path) -> Path | None:
    """What `path` names, from `folder` or else from the current folder."""
    places = [folder / Path(path).expanduser(), Path(path)]
    if path.startswith(".."):  # a run that has left its project finds it in the current folder
        places.append(Path(*(part for part in Path(path).parts if part != "..")))
    elif Path(path).is_absolute() and path.endswith(".py") and holds_run(folder):
        parts = Path(path).parts  # older runs name their code so, and may have moved with it
        homes = folder.resolve().parents
        places += [home.joinpath(*parts[i:]) for i in range(1, len(parts)) for home in homes]
    return next((place.resolve() for place in places if place.exists()), None)


def as_seen_from(folder: Path, path: str) -> str:
    """An absolute `path` made relative, if the two are in one project and so move together."""
    folder = folder.resolve()
    shared = [each for each in (folder, *folder.parents) if Path(path).is_relative_to(each)]
    if len(shared) < 2 or Path.home().is_relative_to(shared[0]):
        return path
    return Path(os.path.relpath(path, folder)).as_posix()


def imported(name: str, value: Any, folder: Path) -> Any:
    """The setting with each import path replaced by what it names."""
    if name in _NEVER_CODE:
        return value
    if isinstance(value, list):
        return [imported(name, item, folder) for item in value]
    path, arguments = _call_in(value)
    if path is None:
        if isinstance(value, dict):
            return {key: imported(name, item, folder) for key, item in value.items()}
        if _is_id_with_module(name, value):
            import_module(module := value.partition(":")[0], _home_of(module, folder))
        return value
    target = import_object(path, _home_of(path.rpartition(":")[0], folder))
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


def map_paths(name: str, value: Any, change: Callable[[str], object]) -> Any:
    """One setting, with `change` applied to each import path in it."""
    if name in _NEVER_CODE:
        return value
    if name == "eval_env" and isinstance(value, dict):
        return {k: map_paths("env", v, change) if k == "id" else v for k, v in value.items()}
    if isinstance(value, list):
        return [map_paths(name, item, change) for item in value]
    if isinstance(value, dict):
        return {map_paths(name, k, change): map_paths(name, v, change) for k, v in value.items()}
    return change(value) if is_import_path(value) else value


def map_values(
    node: Any, change: Callable[[str, Any, bool], Any], path: str = "", is_argument: bool = False
) -> Any:
    """Part of a config, with each single value replaced by `change(path, value, is_argument)`.

    An argument is a value that goes to the env or to a user's code, unchecked. A list or a dict in
    which nothing changes stays the same object, which a user may share with the env.
    """
    is_argument = is_argument or path in _KWARGS
    if isinstance(node, list):
        items = [map_values(v, change, f"{path}[{i}]", is_argument) for i, v in enumerate(node)]
        return node if all(map(operator.is_, items, node)) else items
    if isinstance(node, dict):
        is_argument = is_argument or _call_in(node)[0] is not None
        prefix = f"{path}." if path else ""
        pairs = {k: map_values(v, change, f"{prefix}{k}", is_argument) for k, v in node.items()}
        return node if all(map(operator.is_, pairs.values(), node.values())) else pairs
    return change(path, node, is_argument)


def _call_in(value: Any) -> tuple[str | None, Any]:
    """The import path and the arguments in `path`, `{path: {...}}` or `{kind: path, ...}`."""
    path, arguments = value, {}
    if isinstance(value, dict) and "kind" in value:
        path, arguments = value["kind"], {k: v for k, v in value.items() if k != "kind"}
    elif isinstance(value, dict) and len(value) == 1:
        ((path, arguments),) = value.items()
    return (path, arguments) if is_import_path(path) else (None, None)


def _is_id_with_module(name: str, value: Any) -> bool:
    """Gymnasium imports the module in `package:Id-v0`."""
    return name == "env" and isinstance(value, str) and ":" in value


def _home_of(source: str, folder: Path) -> Path:
    """Where a user's module or package lies: a run's is in a folder above the run."""
    if source.endswith(".py"):
        return folder
    top, place = source.partition(".")[0], folder.resolve()
    names = (f"{top}.py", f"{top}/__init__.py", f"{source.replace('.', '/')}.py")
    homes = (home for home in (place, *place.parents) for name in names if (home / name).is_file())
    return next(homes, folder)
