"""Saved files: a tree of plain data and arrays, in safetensors. Reading one runs no code."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from dqnkit.errors import FileError
from dqnkit.kernels import Array

FORMAT = 1
_DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)
}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is whole and on disk."""
    scratch = path.with_name(
        f".{path.name}.partial"
    )  # a folder: writers may add files of their own
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        yield scratch / path.name
        with (scratch / path.name).open("r+b") as file:
            os.fsync(file.fileno())
        (scratch / path.name).replace(path)
    except (OSError, SafetensorError) as error:
        raise FileError(f"{path} could not be written, and is as it was: {error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write(path: Path, tree: dict[str, Any]) -> None:
    """Contiguous arrays go to disk straight from their own memory."""
    arrays: dict[str, Array] = {}
    metadata = {"dqnkit_format": str(FORMAT), "tree": json.dumps(_split(tree, "", arrays))}
    with replacing(path) as partial:
        safetensors.numpy.save_file(arrays, partial, metadata)
        partial.chmod(partial.parent.stat().st_mode & 0o666)  # the user's umask, not 0600


def require_savable(state: Any, name: str) -> None:
    _split(state, name, {})


class SavedFile:
    """An open file, whose branches are read on demand. It stays valid if the path is replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with safe_open(path, "numpy"):  # checks the header against the file's size
                self._file = path.open("rb")
        except (OSError, SafetensorError) as error:
            raise FileError(f"{path} is cut off, damaged or not a dqnkit file: {error}") from error
        size = int.from_bytes(self._file.read(8), "little")
        self._entries, self._start = json.loads(self._file.read(size)), 8 + size

    def __enter__(self) -> "SavedFile":
        metadata = self._entries.get("__metadata__", {})
        version = metadata.get("dqnkit_format")
        try:
            if version is None:
                raise FileError(f"{self.path} is a safetensors file, but not one of dqnkit's")
            if version != str(FORMAT):
                raise FileError(
                    f"{self.path} has format {version}, newer than {FORMAT}: upgrade dqnkit"
                )
            self.tree: dict[str, Any] = json.loads(metadata["tree"])
        except (ValueError, KeyError) as error:
            self.__exit__(type(error), error)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        self._file.close()
        if isinstance(error, KeyError | json.JSONDecodeError):
            raise FileError(f"{self.path} is damaged: {error!r}") from error

    def read(self, branch: str, into: Mapping[str, Array] | None = None) -> Any:
        """A branch with its arrays. Those named in `into` are read into its first rows."""
        return self._join(self.tree[branch], into or {})

    def _join(self, node: Any, into: Mapping[str, Array]) -> Any:
        match node:
            case {"$array": name}:
                return self._array(name, into.get(name))
            case {"$scalar": name}:
                return self._array(name, None)[()]
            case {"$tuple": items}:
                return tuple(self._join(items, into))
            case {"$pairs": pairs}:
                return dict(self._join(pairs, into))
            case dict():
                return {key: self._join(item, into) for key, item in node.items()}
            case list():
                return [self._join(item, into) for item in node]
        return node

    def _array(self, name: str, room: Array | None) -> Array:
        entry = self._entries[name]
        shape, dtype = tuple(entry["shape"]), np.dtype(_DTYPES[entry["dtype"]])
        array = np.empty(shape, dtype) if room is None else room[: shape[0]]
        if (array.shape, array.dtype) != (shape, dtype):
            raise FileError(
                f"{self.path}: {name} is {shape}, which does not fit this env and settings"
            )
        self._file.seek(self._start + entry["data_offsets"][0])
        if self._file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise FileError(f"{self.path} is cut off")
        return array


def _split(node: Any, name: str, arrays: dict[str, Array]) -> Any:
    """`node` as JSON data, with its arrays moved to `arrays`."""
    prefix = f"{name}/" if name else ""
    if isinstance(node, np.ndarray | np.generic) and node.dtype.kind in "biuf":
        arrays[name] = np.asarray(node, order="C")
        return {"$array" if isinstance(node, np.ndarray) else "$scalar": name}
    if isinstance(node, dict):
        if all(isinstance(key, str) and not {"$", "/"} & {*key} for key in node):
            return {key: _split(item, prefix + key, arrays) for key, item in node.items()}
        return {"$pairs": _split([list(pair) for pair in node.items()], name, arrays)}
    if isinstance(node, list | tuple):
        items = [_split(item, f"{prefix}{index}", arrays) for index, item in enumerate(node)]
        return {"$tuple": items} if isinstance(node, tuple) else items
    if node is None or isinstance(node, str | int | float):
        return node
    raise FileError(
        f"{name} is a {type(node).__name__}, which cannot be saved: state is made of dicts, lists, "
        "tuples, numbers, strings and numeric arrays"
    )
