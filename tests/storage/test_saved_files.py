"""Saved files: damage is found, and a reader on Windows costs nothing."""

from pathlib import Path

import numpy as np
import pytest

from dqnkit.errors import FileError, FileInUse
from dqnkit.storage import atomic, files

TREE = {"steps": 1234, "weights": {"w": np.arange(6, dtype=np.float32), "on": np.ones(2, bool)}}


def read(path):
    with files.SavedFile(path) as file:
        return {branch: file.read(branch) for branch in TREE}


def test_no_changed_byte_gives_another_tree(tmp_path):
    files.write(path := tmp_path / "saved", TREE)
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        for flip in (1, 3, 0x80):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
            try:
                assert repr(read(path)) == repr(TREE)
            except FileError:
                refused += 1
    assert refused > 0.95 * 3 * len(whole)


def test_a_callers_key_error_is_not_taken_for_damage(tmp_path):
    files.write(path := tmp_path / "saved", TREE)
    with pytest.raises(KeyError, match="mine"), files.SavedFile(path):
        raise KeyError("mine")
    with pytest.raises(FileError, match="lacks 'spaces'"), files.SavedFile(path) as file:
        file.read("spaces")


def test_a_brief_reader_is_waited_for(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError()] * 2

    def reluctant(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", reluctant)
    atomic.write_text(tmp_path / "file", "new")
    assert (tmp_path / "file").read_text() == "new"


def test_a_lasting_reader_leaves_a_spare_or_an_error(tmp_path, held_open):
    atomic.write_text(path := tmp_path / "file.txt", "first")
    held_open.add(path.name)
    with pytest.raises(FileInUse, match="open in another program"):
        atomic.write_text(path, "second")
    atomic.write_text(path, "third", spare=True)
    assert (path.read_text(), atomic.newest(path).read_text()) == ("first", "third")
    held_open.clear()
    atomic.write_text(path, "fourth", spare=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["fourth"]
