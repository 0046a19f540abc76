"""Runs' settings and folders as a report shows them. Reports get shared, so they hold no local
path, and no text that a user passed to an env or to code of their own."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from dqnkit.report.records import Record, flattened
from dqnkit.settings import opponents
from dqnkit.settings.imports import is_import_path
from dqnkit.settings.sharing import private_arguments, texts_in
from dqnkit.settings.sources import SOURCES, with_path

MAX_DEPTH = 3  # a sweep, a trial and a seed


def shown_settings(runs: Sequence[Record]) -> list[dict[str, Any]]:
    """Each run's, by dotted key. Values that differ stay different, as `hidden 1`, `hidden 2`."""
    hider = _Hider()
    return [dict(flattened(hider.config(run.config, run.folder))) for run in runs]


def short_names(folders: Sequence[Path]) -> list[str]:
    """From their common folder down, or for scattered ones the least that tells them apart."""
    paths = [folder.resolve() for folder in folders]
    above = [root for root in paths[0].parents if all(root in path.parents for path in paths)]
    if above and not Path.home().is_relative_to(above[0]):
        below = [path.relative_to(above[0]) for path in paths]
        if max(len(path.parts) for path in below) <= MAX_DEPTH:
            return [path.as_posix() for path in below]
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(path.parts[-depth:]) for path in paths]


class _Hider:
    def __init__(self) -> None:
        self._seen: dict[str, list[str]] = defaultdict(list)

    def config(self, node: Any, folder: Path, key: str = "") -> Any:
        if key == "start_from" and node:
            return self._hidden(key, (folder / str(node)).resolve())
        if key in SOURCES:
            return with_path(node, lambda at: self._hidden(key, (folder / at).resolve()))
        if key in opponents.SETTINGS:
            node = opponents.with_paths(node, lambda at: self._hidden(key, (folder / at).resolve()))
        if key == "ray" and isinstance(node, str):
            return self._hidden(key, node)
        if isinstance(node, list):
            return [self.config(item, folder) for item in node]
        if not isinstance(node, dict):
            return self._code(node, folder) if is_import_path(node) else node
        if key in ("env", "eval_env") and isinstance(kwargs := node.get("kwargs"), dict):
            private = private_arguments(node.get("id"), kwargs)
            rest = self.config(node | {"kwargs": None}, folder)
            return rest | {"kwargs": kwargs | {k: self._hidden(k, kwargs[k]) for k in private}}
        if is_import_path(node.get("kind")):
            return self._arguments(node) | {"kind": self._code(node["kind"], folder)}
        return {
            self.config(name, folder): (
                self._arguments(value) if is_import_path(name) else self.config(value, folder, name)
            )
            for name, value in node.items()
        }

    def _arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {k: self._hidden(k, v) if any(texts_in(v)) else v for k, v in arguments.items()}

    def _code(self, path: str, folder: Path) -> str:
        source, _, member = path.rpartition(":")
        if not source.endswith(".py"):
            return path
        name = f"{PureWindowsPath(source).name}:{member}"  # which splits at either kind of slash
        number = self._number(name, (folder / source).resolve())
        return name if number == 1 else f"{name} ({number})"

    def _hidden(self, key: str, value: object) -> str:
        return f"hidden {self._number(key, value)}"

    def _number(self, key: str, value: object) -> int:
        seen, text = self._seen[key], json.dumps(value, default=str)
        if text not in seen:
            seen.append(text)
        return seen.index(text) + 1
