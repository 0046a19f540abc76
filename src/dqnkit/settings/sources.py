"""The settings that name a dataset, by its path or by the arguments that read it."""

import os
from collections.abc import Callable
from typing import Any

SOURCES = ("dataset", "demonstrations")


def path_of(source: object) -> str | None:
    path = source.get("path") if isinstance(source, dict) else source
    return str(os.fspath(path)) if isinstance(path, str | os.PathLike) else None


def with_path(source: Any, change: Callable[[str], str]) -> Any:
    """`source`, with `change` applied to its path if it has one."""
    if (path := path_of(source)) is None:
        return source
    return source | {"path": change(path)} if isinstance(source, dict) else change(path)
