"""A run's CSV tables. They are read by their contents, since a spreadsheet may have saved them."""

import csv
import json
import logging
import math
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from dqnkit.errors import FileError, FileInUse
from dqnkit.kernels import Array
from dqnkit.storage.atomic import replacing

if TYPE_CHECKING:
    from _csv import Reader

log = logging.getLogger("dqnkit")
Row: TypeAlias = Mapping[str, float | str]
INFO = "info."  # starts the name of a column that comes from episodes' last `info`
SHARES = "action_shares"  # the one column whose cells hold several numbers
MAX_COLUMNS = 64

_HEADER = re.compile(r'^(?:.*?[,;\t|])??[" ]*step[" ]*(?:[,;\t|].*)?$', re.M | re.I)
_DECIMAL_POINT = re.compile(r"(?<![\d. ])\d+\.\d+(?![\d. ])")  # not among the shares
_DECIMAL_COMMA = re.compile(r"\b0,\d|\d,(\d\d?|\d{4,})\b")  # that cannot mark thousands
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


def read(path: Path, columns: Sequence[str]) -> dict[str, Array]:
    """`columns` and those from `info`, in the order of their steps. A blank cell is NaN."""
    sheet = _Sheet(path, columns)
    numbers, shares = array("d"), []
    for cells in sheet.rows():
        numbers.extend([float(cells[index] or "nan") for index in sheet.numeric])
        if SHARES in columns:
            shares.append(cells[columns.index(SHARES)].split() or ["nan"])
    matrix = np.reshape(numbers, (-1, len(sheet.numeric)))
    order = np.argsort(matrix[:, 0], kind="stable")
    table = {sheet.names[index]: matrix[order, at] for at, index in enumerate(sheet.numeric)}
    if SHARES in columns:
        width = max(map(len, shares), default=0)
        whole = [row if len(row) == width else [math.nan] * width for row in shares]
        table[SHARES] = np.array(whole, float)[order]
    return table


class TableWriter:
    """Appends rows to a table, once it has dropped those after `last_step`."""

    def __init__(self, path: Path, columns: Sequence[str], last_step: int) -> None:
        self.path, self._names, self._columns = path, list(columns), columns
        self._may_widen = True
        with self._writing():
            self._rewrite(last_step, [])

    def append(self, rows: Sequence[Row]) -> None:
        """A name that is new to the table gets a column, which is blank in the earlier rows."""
        with self._writing():
            names = dict.fromkeys(name for row in rows for name in row if name not in self._names)
            if self._may_widen and (new := [*names][: max(MAX_COLUMNS - len(self._names), 0)]):
                self._widen(new)
            self._csv.writerows([row.get(name, "") for name in self._names] for row in rows)

    def flush(self, to_disk: bool = False) -> None:
        with self._writing():
            self._file.flush()
            if to_disk:
                os.fsync(self._file.fileno())
                self._may_widen = True

    def close(self) -> None:
        with suppress(OSError):  # rows that a checkpoint counts on are on disk already
            self._file.close()

    def _widen(self, names: list[str]) -> None:
        self._file.close()
        try:
            self._rewrite(math.inf, names)
        except FileInUse as error:
            log.warning("%s is left out for now: %s", ", ".join(names), error)
            self._may_widen = False  # until the next checkpoint
            self._open()

    def _rewrite(self, last_step: float, new_names: list[str]) -> None:
        sheet, blanks = _Sheet(self.path, self._columns), [""] * len(new_names)
        rows = (cells + blanks for cells in sheet.rows() if float(cells[0]) <= last_step)
        with (
            replacing(self.path) as partial,
            partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(sheet.names + new_names)
            writer.writerows(rows)
        self._names = sheet.names + new_names
        self._open()

    def _open(self) -> None:
        self._file = self.path.open("a", newline="", encoding="utf-8")
        self._csv = csv.writer(self._file, lineterminator="\n")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(f"{self.path} could not be written: {error}") from error


class _Sheet:
    """A table as dqnkit would have written it: `columns`, of which the first is `step`, and then
    any others that the file has, such as a user's notes."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path = path
        try:
            data = path.read_bytes() if path.exists() else b""
            text = data.decode(json.detect_encoding(data), "surrogateescape")
        except (OSError, UnicodeError) as error:
            raise FileError(f"{path} cannot be read: {error}") from error
        text = text.rstrip("\0")  # what a power cut can leave of rows that were not on disk yet
        self._text = text = re.sub("\r+\n?", "\n", text if text.strip() else "step\n")
        if not (header := _HEADER.search(text)):
            raise FileError(f"{path} has lost its header, which names the columns")
        self._start, self._delimiter = header.end() + 1, max(",;\t|", key=header[0].count)
        is_sure = self._delimiter != "," and _DECIMAL_COMMA.search(text, self._start)
        self._has_decimal_commas = bool(is_sure) or not _DECIMAL_POINT.search(text, self._start)
        titles = [_name(title, columns) for title in next(self._split([header[0]]))]
        self._width = len(titles)
        self._places = [titles.index(name) if name in titles else None for name in columns]
        others = [place for place in range(self._width) if place not in self._places]
        self._places += others
        self.names = [*columns, *(titles[place] for place in others)]
        self.numeric = [
            index
            for index, name in enumerate(self.names)
            if name != SHARES and (index < len(columns) or name.startswith(INFO))
        ]

    def rows(self) -> Iterator[list[str]]:
        lines = re.compile(r".*\n|.+").finditer(self._text, self._start)
        reader = self._split(line[0] for line in lines)
        unended = 0 if self._text.endswith("\n") else self._text.count("\n", self._start) + 1
        for cells in reader:
            is_empty = not "".join(cells).strip()
            if is_empty or (reader.line_num == unended and len(cells) < self._width):
                continue  # a short last line is still being written, or was when a kill came
            cells += [""] * (self._width - len(cells))
            row = ["" if place is None else cells[place] for place in self._places]
            try:
                if "".join(cells[self._width :]).strip():
                    raise ValueError("it has more cells than the header")
                for index in self.numeric:
                    row[index] = self._number(row[index], self.names[index])
                if not row[0].removesuffix(".0").isdigit():
                    raise ValueError(f"step is {row[0]!r}, which is not a whole number")
            except ValueError as error:
                line = self._text.count("\n", 0, self._start) + reader.line_num
                raise FileError(
                    f"{self.path}, line {line}: {error}. Mend the line, or delete it"
                ) from None
            yield row

    def _split(self, lines: Iterable[str]) -> "Reader":
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)

    def _number(self, cell: str, name: str) -> str:
        plain = cell.strip().replace("\u2212", "-")
        if "," in plain:
            if self._has_decimal_commas and name != "step":
                plain = plain.replace(",", ".")
            elif _THOUSANDS.fullmatch(plain):
                plain = plain.replace(",", "")
        try:
            float(plain or 0)
        except ValueError:
            raise ValueError(f"{name} is {cell!r}, which is not a plain number") from None
        return plain


def _name(title: str, columns: Sequence[str]) -> str:
    """Our own name for a column whose title was tidied, as in `Mean Return`."""
    title = title.strip()
    name = title.lower().replace(" ", "_")
    return name if name in columns or (name.startswith(INFO) and title[0] != "i") else title
