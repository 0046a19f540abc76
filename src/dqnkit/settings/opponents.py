"""How a game's opponents are written: by name, as a saved policy's path, or as the user's code."""

import os
from collections.abc import Callable
from typing import Any

from dqnkit.settings.imports import is_import_path

SETTINGS = ("opponents", "eval_opponents")
SELF, PAST, RANDOM, MINIMAX = NAMES = ("self", "past", "random", "connect-four-minimax")


def listed(opponents: Any) -> list[Any]:
    return list(opponents) if isinstance(opponents, list | tuple) else [opponents]


def with_paths(opponents: Any, change: Callable[[str], object]) -> list[Any]:
    """The opponents as a list, with `change` applied to each saved policy's path."""
    return [change(os.fspath(each)) if _is_path(each) else each for each in listed(opponents)]


def _is_path(entry: object) -> bool:
    is_text = isinstance(entry, str) and entry not in NAMES and not is_import_path(entry)
    return is_text or isinstance(entry, os.PathLike)
