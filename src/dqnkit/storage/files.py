"""Saved files: a tree of plain data and arrays, in safetensors. Reading one runs no code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from dqnkit.errors import FileError
from dqnkit.kernels import Array
from dqnkit.settings.variables import Secret
from dqnkit.storage import migrations
from dqnkit.storage.atomic import replacing

FORMAT = 2
_DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)
}


def write(path: Path, tree: dict[str, Any], spare: bool = False) -> None:
    """Contiguous arrays go to disk straight from their own memory. For `spare`, see `replacing`."""
    arrays: dict[str, Array] = {}
    text = json.dumps(_split(tree, "", arrays))
    checksums = {"tree": zlib.crc32(text.encode())}
    checksums |= {f"${name}": _checksum(array) for name, array in arrays.items()}
    metadata = {"dqnkit_format": str(FORMAT), "tree": text, "checksums": json.dumps(checksums)}
    with replacing(path, spare) as partial:
        safetensors.numpy.save_file(arrays, partial, metadata)
        partial.chmod(partial.parent.stat().st_mode & 0o666)  # the user's umask, not 0600


def require_savable(state: Any, name: str) -> None:
    _split(state, name, {})


class _Required(dict[str, Any]):
    """Part of a file's header. A key that it lacks means damage."""

    path: Path

    def __missing__(self, key: str) -> NoReturn:
        raise FileError(f"{self.path} is damaged: it lacks {key!r}")


class SavedFile:
    """An open file, whose branches are read on demand. It stays valid if the path is replaced.

    Whatever is read is checked against its checksum. Files of format 1 have none.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with safe_open(path, "numpy"):  # checks the header against the file's size
                self._file = path.open("rb")
        except (OSError, SafetensorError) as error:
            raise FileError(f"{path} is cut off, damaged or not a dqnkit file: {error}") from error
        size = int.from_bytes(self._file.read(8), "little")
        self._entries, self._start = self._required(json.loads(self._file.read(size))), 8 + size

    def __enter__(self) -> "SavedFile":
        try:
            self.tree = self._required(self._open_tree(self._entries.get("__metadata__", {})))
        except FileError:
            self._file.close()
            raise
        except (ValueError, KeyError, TypeError) as error:
            self._file.close()
            raise FileError(f"{self.path} is damaged: {error!r}") from error
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _open_tree(self, metadata: dict[str, str]) -> dict[str, Any]:
        if (version := metadata.get("dqnkit_format")) is None:
            raise FileError(f"{self.path} is a safetensors file, but not one of dqnkit's")
        if int(version) > FORMAT:
            raise FileError(
                f"{self.path} has format {version}, newer than {FORMAT}: upgrade dqnkit"
            )
        self._checksums = None
        if version != "1" or "checksums" in metadata:
            self._checksums = self._required(json.loads(metadata["checksums"]))
            if self._checksums["tree"] != zlib.crc32(metadata["tree"].encode()):
                raise FileError(f"{self.path} is damaged: its header has changed")
        tree: dict[str, Any] = json.loads(metadata["tree"])
        return migrations.from_format_1(tree) if version == "1" else tree

    def _required(self, entries: dict[str, Any]) -> _Required:
        required = _Required(entries)
        required.path = self.path
        return required

    def read(self, branch: str, into: Mapping[str, Any] | None = None) -> Any:
        """A branch with its arrays. Where `into` has an array at the same place, it is filled."""
        node = self.tree[branch]
        return node(self._join, into) if callable(node) else self._join(node, into)  # a migration

    def _join(self, node: Any, into: Any = None) -> Any:
        match node:
            case {"$array": name}:
                return self._array(name, into)
            case {"$scalar": name}:
                return self._array(name, None)[()]
            case {"$tuple": items}:
                return tuple(self._join(items))
            case {"$pairs": pairs}:
                return dict(self._join(pairs))
            case dict():
                return {key: self._join(item, (into or {}).get(key)) for key, item in node.items()}
            case list():
                return [self._join(item) for item in node]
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
        if self._checksums and self._checksums[f"${name}"] != _checksum(array):
            raise FileError(f"{self.path} is damaged: {name} has changed since it was written")
        return array


def _checksum(array: Array) -> int:
    layout = zlib.crc32(f"{array.dtype.name}{array.shape}".encode())
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, layout)


def _split(node: Any, name: str, arrays: dict[str, Array]) -> Any:
    """`node` as JSON data, with its arrays moved to `arrays`."""
    prefix = f"{name}/" if name else ""
    if isinstance(node, np.ndarray | np.generic) and node.dtype.kind in "biuf":
        arrays[name] = np.asarray(node, node.dtype.newbyteorder("<"), order="C")
        return {"$array" if isinstance(node, np.ndarray) else "$scalar": name}
    if isinstance(node, dict):
        if all(isinstance(key, str) and not {"$", "/"} & {*key} for key in node):
            return {key: _split(item, prefix + key, arrays) for key, item in node.items()}
        return {"$pairs": _split([list(pair) for pair in node.items()], name, arrays)}
    if isinstance(node, list | tuple):
        items = [_split(item, f"{prefix}{index}", arrays) for index, item in enumerate(node)]
        return {"$tuple": items} if isinstance(node, tuple) else items
    if isinstance(node, Secret):
        raise FileError(f"{name} came from an environment variable, so it is not saved")
    if node is None or isinstance(node, str | int | float):
        return node
    raise FileError(
        f"{name} is a {type(node).__name__}, which cannot be saved: state is made of dicts, lists, "
        "tuples, numbers, strings and numeric arrays"
    )
