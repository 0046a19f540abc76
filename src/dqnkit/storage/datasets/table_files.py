"""Opens CSV and Parquet files, and gives the named columns a block of rows at a time."""

import csv
import gzip
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dqnkit.errors import FileError
from dqnkit.kernels import Array
from dqnkit.storage.datasets.columns import places, plain

DELIMITERS = ",;\t|"
HEAD_LINES = 200  # where the header is looked for
BLOCK_CHARACTERS, BLOCK_ROWS = 2**21, 2**15
QUOTED_LINES = 100  # the most that a cell in quotes is taken to span


class Block(NamedTuple):
    cells: dict[str, pa.Array]  # by the names that were asked for
    rows: Array  # the number of each, counted from 1; in a CSV file, as a spreadsheet shows it

    def only(self, is_kept: Array) -> "Block":
        kept = {name: cells.filter(is_kept) for name, cells in self.cells.items()}
        return Block(kept, self.rows[is_kept])


class TableFile(Protocol):
    about_rows: int  # known without reading it all
    delimiter: str

    def most_rows(self) -> int: ...

    def blocks(self) -> Iterator[Block]: ...


def open_table(path: Path, names: Sequence[str], encoding: str | None) -> TableFile:
    with path.open("rb") as file:
        start = file.read(4)
    if start in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
        raise FileError(f"{path} is a workbook or an archive: save the table as CSV or Parquet")
    is_parquet = start == b"PAR1" or path.suffix.lower() == ".parquet"
    return ParquetFile(path, names) if is_parquet else CsvFile(path, names, encoding)


class ParquetFile:
    delimiter = ""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path = path
        with pyarrow.parquet.ParquetFile(path) as file:
            header, self.about_rows = file.schema_arrow.names, int(file.metadata.num_rows)
        self.titles = {name: header[at] for name, at in places(names, header, path).items()}

    def most_rows(self) -> int:
        return self.about_rows

    def blocks(self) -> Iterator[Block]:
        first, titles = 1, list(self.titles.values())
        with pyarrow.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(BLOCK_ROWS, columns=titles, use_threads=False):
                cells = {name: batch[title] for name, title in self.titles.items()}
                yield Block(cells, first + np.arange(len(batch)))
                first += len(batch)


class CsvFile:
    """Its header is the first line that has the most of the names. Every cell stays text."""

    def __init__(self, path: Path, names: Sequence[str], encoding: str | None) -> None:
        self.path, self._opener = path, gzip.open if path.suffix.lower() == ".gz" else open
        with self._opener(path, "rb") as raw:
            self.encoding = encoding or json.detect_encoding(raw.read(4))
        with self._open() as file:
            head = [file.readline(BLOCK_CHARACTERS).lstrip("\ufeff") for _ in range(HEAD_LINES)]
        wanted = set(map(plain, names))

        def fit(candidate: tuple[int, str]) -> tuple[int, int]:
            titles = _cells(head[candidate[0]], candidate[1])
            found = len(wanted.intersection(map(plain, titles)))
            return found, 0 if found else sum(map(bool, titles))

        self.header_line, self.delimiter = max(
            itertools.product(range(HEAD_LINES), DELIMITERS), key=fit
        )
        if not any(header := _cells(head[self.header_line], self.delimiter)):
            raise FileError(f"{path} is empty")
        self.places = places(names, header, path)
        self.header = head[self.header_line].strip()
        body = [line for line in head[self.header_line + 1 :] if not self._is_filler(line)]
        self.width = _width(header, [_cells(line, self.delimiter) for line in body])
        line_bytes = len("".join(body).encode(self.encoding, "replace")) / max(len(body), 1)
        self.about_rows = int(path.stat().st_size / line_bytes) if body else 0

    def most_rows(self) -> int:
        with self._open() as file:
            return 1 + sum(text.count("\n") for text in iter(lambda: file.read(2**20), ""))

    def blocks(self) -> Iterator[Block]:
        with self._open() as file:
            for _ in range(self.header_line + 1):
                file.readline()
            first = self.header_line + 2
            while text := file.read(BLOCK_CHARACTERS) + file.readline():
                is_quoted = text.count('"') % 2
                for line in itertools.islice(iter(file.readline, ""), QUOTED_LINES * is_quoted):
                    text += line
                    if line.count('"') % 2:
                        break
                block, count = self._parsed(text, first)
                first += count
                yield block

    def _parsed(self, text: str, first: int) -> tuple[Block, int]:
        """The block that starts at the row `first`, and how many rows it spans."""
        uneven: list[pyarrow.csv.InvalidRow] = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            uneven.append(row)
            return "skip"

        data, titles = text.encode(), {name: str(at) for name, at in self.places.items()}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data), column_names=[*map(str, range(self.width))]
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(titles.values(), pa.string()),
                include_columns=list(titles.values()),
            ),
        )  # fmt: skip
        for row in uneven:
            if not self._is_filler(row.text):
                raise FileError(
                    f"{self.path}, row {first + row.number - 1}: it has {row.actual_columns} "
                    f"cells, where the header has {self.width}: {row.text!r:.80}"
                )
        count = len(table) + len(uneven)
        rows = np.delete(first + np.arange(count), [row.number - 1 for row in uneven])
        return Block({n: table[title].combine_chunks() for n, title in titles.items()}, rows), count

    def _is_filler(self, line: str) -> bool:
        bare = line.strip().strip(f'{self.delimiter}" \t\x1a')
        return not bare or bare.startswith("#") or line.strip() == self.header

    def _open(self) -> TextIO:
        return self._opener(self.path, "rt", encoding=self.encoding, errors="replace")


def _cells(line: str, delimiter: str) -> list[str]:
    text = line[: csv.field_size_limit()].rstrip("\n")
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _width(header: list[str], rows: list[list[str]]) -> int:
    """The header's cells; or the usual row's, if the two differ only by blanks at the end."""
    usual = Counter(map(len, rows or [header])).most_common(1)[0][0]
    shared = min(usual, len(header))
    return len(header) if any(any(cells[shared:]) for cells in [header, *rows]) else usual
