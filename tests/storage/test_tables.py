"""Tables as spreadsheets save them read, and go on, as the clean ones do."""

import math
import re

import pytest

from dqnkit.errors import FileError
from dqnkit.storage import tables

COLUMNS = ("step", "mean", "action_shares")
CLEAN = "step,mean,action_shares\n500,1.5,0.250 0.750\n1000,-1234.5,0.500 0.500\n2000,nan,1.0 0.0\n"
HEADER, *ROWS = CLEAN.splitlines()
SAVED = {
    "byte-order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": re.sub(r"\.5;", ",5;", CLEAN.replace(",", ";")),
    "decimal commas in part": CLEAN.replace(",", ";").replace("1.5", "1,5"),
    "thousands": CLEAN.replace("1000,-1234.5", '"1,000","-1,234.5"'),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "a title and empty rows": "sep=,\nMy run,,\n\n" + CLEAN + ",,\n\n",
    "no last line end": CLEAN.rstrip(),
    "capitals and spaces": CLEAN.replace("step,mean,action_shares", "Step, Mean ,Action Shares"),
    "moved columns": re.sub(r"(.*?),(.*)", r"\2,\1", CLEAN),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_table_equals_the_clean_one(tmp_path, form):
    path, saved = tmp_path / "table.csv", SAVED[form]
    path.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    table = tables.read(path, COLUMNS)
    assert table["step"].tolist() == [500, 1000, 2000]
    assert table["mean"].tolist() == pytest.approx([1.5, -1234.5, math.nan], nan_ok=True)
    assert table["action_shares"][0].tolist() == [0.25, 0.75]
    writer = tables.TableWriter(path, COLUMNS, last_step=1999)
    writer.append([{"step": 2000, "mean": math.nan, "action_shares": "1.0 0.0"}])
    writer.close()
    assert path.read_bytes() == CLEAN.encode()


def test_sorted_rows_and_a_users_notes_are_kept(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes(
        f'{HEADER},note\n{ROWS[1]},"déjà, vu"\n{ROWS[2]}\n{ROWS[0]}\n'.encode("cp1252")
    )
    tables.TableWriter(path, COLUMNS, last_step=1000).close()
    assert tables.read(path, COLUMNS)["step"].tolist() == [500, 1000]
    assert '"déjà, vu"' in path.read_text("cp1252")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Total,3,\n", "line 5: step is 'Total'"),
        (CLEAN.replace("1.5", '"1,5"'), "line 2: mean is '1,5'"),
        (CLEAN.replace("1000", "1.000"), "line 3: step is '1.000'"),
        (CLEAN.replace("1.5", "1,5"), "line 2: it has more cells"),
        ("\n".join(ROWS), "lost its header"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_and_kept(tmp_path, text, message):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(FileError, match=message):
        tables.TableWriter(path, COLUMNS, last_step=0)
    assert path.read_text() == text


def test_a_new_name_gets_a_column_even_after_a_reader_was_in_the_way(tmp_path, held_open):
    writer = tables.TableWriter(path := tmp_path / "table.csv", ["step"], last_step=0)
    held_open.add(path.name)
    writer.append([{"step": 1, "info.won": 0}])
    held_open.clear()
    writer.flush(to_disk=True)
    writer.append([{"step": 2, "info.won": 1, "info.=a,b": 2}])
    writer.close()
    assert path.read_text() == 'step,info.won,"info.=a,b"\n1,,\n2,1,2\n'
