"""Tables as people save them give the dataset that a clean one does, or a message."""

import gzip
import re

import numpy as np
import pytest
from gymnasium import spaces

from dqnkit.errors import FileError, SettingError
from dqnkit.spaces.labels import Labels
from dqnkit.storage.datasets.dataset import Dataset

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

NAMES = {
    "observation": ["x", "fuel left"], "action": "a", "reward": "r", "episode": "trip",
    "terminated": "over",
}  # fmt: skip
HEADER = ["trip", "x", "fuel left", "a", "r", "over", "note"]
ROWS = [
    ["9", "0.5", "1200.25", "go", "-1.5", "false", "fine"],
    ["9", "-0.25", "1100", "wait", "0", "false", ""],
    ["9", "1e-3", "900", "go", "10", "true", "there"],
    ["10", "2", "1300.5", "wait", "0.5", "false", "é"],
    ["10", "3.5", "800", "go", "2", "false", "x"],
]


def text(rows=ROWS, header=HEADER, between=","):
    return "".join(between.join(row) + "\n" for row in [header, *rows])


def changed(change, rows=ROWS):
    return [[change(cell) for cell in row] for row in rows]


def with_cell(row, column, cell):
    rows = changed(str)
    rows[row][HEADER.index(column)] = cell
    return text(rows)


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Dataset.read(tmp_path / name, **NAMES | options)

    return read


def test_a_clean_table(read):
    data = read(text())
    first, second = data
    assert (len(data), data.episodes, data.returns.tolist()) == (5, 2, [8.5, 2.5])
    assert data.action_space == Labels(["go", "wait"])
    assert data.observation_space == spaces.Box(-np.inf, np.inf, (2,), np.float32)
    assert (first["terminated"], first["actions"].tolist()) == (True, ["go", "wait", "go"])
    assert not second["terminated"]  # it only stops, and what came next is unknown
    assert second["observations"].tolist() == [[2, 1300.5], [3.5, 800]]


COMMAS = changed(lambda cell: cell.replace(".", ","))
AS_SAVED = {
    "decimal commas": text(COMMAS, between=";"),
    "semicolons": text(between=";"),
    "quoted decimal commas": text(changed('"{}"'.format, COMMAS)),
    "thousands": text(COMMAS, between=";").replace("1200,", "1.200,").replace("1100", "1.100"),
    "quoted thousands": text().replace("1100", '"1,100"'),
    "tabs in UTF-16": text(between="\t").encode("utf-16"),
    "a mark and CRLF": text().replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": text().replace("\n", "\r"),
    "another encoding in a column that is not read": text().encode("cp1252"),
    "capitals": text().replace("false", "FALSE", 2).replace("true", "Wahr"),
    "ones": text().replace("false", "0").replace("true", "1.0"),
    "another header": text(header=["Trip", " X", "Fuel_Left", "A ", "R", "OVER", "note"]),
    "titles": 'sep=,\nTrips of a "van, x\n\n' + text(),
    "blank rows": text().replace("\n", "\n\n,,,,,,\n  \n"),
    "two files joined": text(ROWS[:3]) + "# the next day\n" + text(ROWS[3:]),
    "interleaved": text([ROWS[at] for at in (3, 0, 1, 4, 2)]),
    "padded": text(between=" , "),
    "a last delimiter": text([[*row, ""] for row in ROWS]),
    "a note on two lines": with_cell(0, "note", '"one,\ntwo"'),
    "accounts": text().replace("-1.5", "(1.5)").replace("-0.25", "0.25-"),
    "a real minus": text().replace(",-", ",−"),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_tables_as_people_save_them(read, content, monkeypatch):
    clean = read(text()).summary
    assert read(content).summary == clean
    monkeypatch.setattr("dqnkit.storage.datasets.table_files.BLOCK_CHARACTERS", 60)
    monkeypatch.setattr("dqnkit.storage.datasets.tables.BLOCK_ROWS", 3)
    assert read(content).summary == clean


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (with_cell(1, "x", ""), {}, "row 3, column 'x': the value is missing"),
        ("Log\n\n" + with_cell(3, "r", "NaN").replace("\n9", "\n \n9"), {}, "row 10, column 'r'"),
        (with_cell(4, "a", "N/A"), {}, "row 6, column 'a': the value is missing"),
        (with_cell(0, "trip", ""), {}, "row 2, column 'trip'"),
        (with_cell(2, "over", "maybe"), {}, "'maybe' is neither true nor false"),
        (with_cell(2, "x", "12 km"), {}, "row 4, column 'x': '12 km' is not a finite number"),
        (with_cell(2, "x", "1,5"), {}, "row 4: it has 8 cells, where the header has 7"),
        (with_cell(2, "a", "Go"), {}, "'Go' is like 'go'"),
        (with_cell(2, "a", "3"), {}, "is not a number, as other actions are"),
        (with_cell(2, "a", "arrêt").encode("cp1252"), {}, "encoding="),
        (text(), {"action_space": ["go", "waits"]}, "row 3, column 'a': .*did you mean waits"),
        (text(), {"reward": "trips"}, "no column 'trips'; did you mean trip?"),
        (text(), {"observation": "x", "observation_space": 4}, "'0.5' is not in Discrete"),
        (text(header=[*HEADER[:-1], "r"]), {}, "2 columns named 'r'"),
        (text([["1", "1,234", "2", "go", "0", "no", ""]], between=";"), {}, "decimal="),
        (text(), {"reward": "payment"}, "choose from trip, x, fuel left"),
        (text([["1", "1.234", "2", "go", "0", "no", ""]], between=";"), {}, "two numbers"),
        (text([]), {}, "no rows"),
        ("", {}, "empty"),
        (b"PK\3\4", {}, "workbook"),
        (b"PAR1 and no more", {}, "cannot be read"),
    ],
)
def test_faults_are_named(read, content, options, message):
    with pytest.raises(FileError, match=message):
        read(content, **options)


def test_misspelt_arguments_are_named(read):
    with pytest.raises(SettingError, match="did you mean truncated"):
        read(text(), trunkated="over")


def test_parquet_and_gzip_give_the_same(read, tmp_path):
    clean = read(text())
    assert read(gzip.compress(text().encode()), "log.csv.gz").summary == clean.summary
    columns = {
        "Trip": [9, 9, 9, 10, 10], "seen": clean.observations.tolist(), "r": clean.rewards,
        "a": pa.array(clean.actions.tolist()).dictionary_encode(), "over": np.arange(5) == 2,
    }  # fmt: skip
    file, names = tmp_path / "log.parquet", NAMES | {"observation": "seen"}
    parquet.write_table(pa.table(columns), file)
    assert Dataset.read(file, **names).summary == clean.summary
    parquet.write_table(pa.table(columns | {"r": [1, 2, 3, None, 5]}), file)
    with pytest.raises(FileError, match="row 4, column 'r': the value is missing"):
        Dataset.read(file, **names)


@pytest.mark.parametrize(
    ("cells", "space"),
    [
        ("0 2 2.0 0 2", spaces.Discrete(3)),
        ("-1 0 1 +1 0", spaces.Discrete(3, start=-1)),
        ("TRUE false true false true", spaces.Discrete(2)),
        ("0 50 100 0 0", Labels([0, 50, 100])),
        ("0.5 1 1 1 1", Labels([0.5, 1.0])),
        ("none yes no no no", Labels(["no", "none", "yes"])),
    ],
)
def test_the_action_space_is_inferred(read, cells, space):
    rows = [[*row[:3], cell, *row[4:]] for row, cell in zip(ROWS, cells.split(), strict=True)]
    assert read(text(rows)).action_space == space


def test_named_next_observations_may_leave_gaps(read):
    content = "trip,x,next,a,r,over\n1,0,1,0,1,no\n1,1,2,1,1,no\n1,5,,0,1,yes\n2,7,8,1,4,no\n"
    data = read(content, observation="x", next_observation="next")
    assert [part["observations"].ravel().tolist() for part in data] == [[0, 1, 2], [5, 5], [7, 8]]
    assert (data.returns.tolist(), data.terminated.tolist()) == ([3, 4], [True, False])
    assert data.select([0]).lengths.tolist() == [3]


def test_numbers_that_float32_would_blur_are_kept(read):
    rows = [[row[0], f"52.520000{at}", *row[2:]] for at, row in enumerate(ROWS)]
    assert read(text(rows)).observations[3, 0] == 52.5200003


def test_a_log_that_cannot_fit_is_refused_before_it_is_read(read, monkeypatch):
    monkeypatch.setattr("dqnkit.processes.memory.available_memory", lambda: 100)
    monkeypatch.delattr("dqnkit.storage.datasets.table_files.CsvFile.most_rows")
    with pytest.raises(FileError, match=re.escape("GiB of memory, but 0.0 GiB is available")):
        read(text())
