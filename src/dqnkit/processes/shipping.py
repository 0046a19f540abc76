"""Has Ray send a user's code to its nodes, as the `py_modules` of a runtime env.

Ray's public API takes local files only in `ray.init`, which the program may have called already.
So the upload uses two private names.
"""

import hashlib
import io
import sys
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from dqnkit.errors import SettingError

MAX_DATA_BYTES = 10 * 2**20  # of one file in a package
KEEP_SECONDS = 24 * 3600  # for nodes that join later


class Shipment:
    """The modules and packages in some folders, as they are now, and any further files of each."""

    def __init__(self, folders: Mapping[Path, Iterable[Path]]) -> None:
        self._archives = [_zipped(folder, further) for folder, further in folders.items()]

    def upload(self) -> list[str]:
        """Gives the value for `py_modules`. A worker with it can import the code."""
        from ray._private.runtime_env.packaging import pin_runtime_env_uri, upload_package_to_gcs

        uris = []
        for archive in self._archives:
            uris.append(uri := f"gcs://dqnkit_{hashlib.sha256(archive).hexdigest()[:32]}.zip")
            pin_runtime_env_uri(uri, expiration_s=KEEP_SECONDS)
            upload_package_to_gcs(uri, archive)
        return uris


def shipped_copy(folder: Path) -> Path:
    """In a worker: where Ray has put the copy of `folder`."""
    for place in map(Path, sys.path):
        if (place / _label(folder)).exists():
            return place
    raise SettingError(f"the code in {folder} has not reached this node")


def _zipped(folder: Path, further: Iterable[Path]) -> bytes:
    files = {*folder.glob("*.py"), *further}
    for package in folder.glob("*/__init__.py"):
        files.update(file for file in package.parent.rglob("*") if _is_wanted(file, folder))
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:  # with no dates, equal code has one name
        archive.writestr(zipfile.ZipInfo(_label(folder)), b"")
        for file in sorted(filter(Path.is_file, files)):
            name = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            archive.writestr(name, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def _is_wanted(file: Path, folder: Path) -> bool:
    parts = file.relative_to(folder).parts
    if any(part.startswith(".") or part == "__pycache__" for part in parts) or not file.is_file():
        return False
    return file.suffix == ".py" or file.stat().st_size <= MAX_DATA_BYTES


def _label(folder: Path) -> str:
    """The name of an empty file, which tells the copies of several folders apart."""
    return f".dqnkit-{hashlib.sha256(bytes(folder)).hexdigest()[:16]}"
