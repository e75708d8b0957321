"""A CSV file of several megabytes is read in parts, and gives the rows and the errors that it would give whole."""

import csv
import io

import pytest

from harness.calve import cli

FILLER = "x" * 200
COUNT = 15_000


def text_of(rows, line_end="\n"):
    out = io.StringIO()
    csv.writer(out, lineterminator=line_end).writerows([("id", "note"), *rows])
    return out.getvalue()


@pytest.fixture(params=["serve", "cluster"])
def load(request, tmp_path):
    """Gives a session with the table `t`, and a function that loads text into it and returns what `calve` says."""
    is_cluster = request.param == "cluster"
    db = request.getfixturevalue("cluster_db" if is_cluster else "db")
    server = request.getfixturevalue("cluster").coordinator if is_cluster else request.getfixturevalue("server")
    db.query("CREATE TABLE t (id INT, note STRING)")

    def run(text, *flags):
        (tmp_path / "big.csv").write_bytes(text.encode())
        table = f"{db.database}.public.t"
        return cli("ingest", "--url", server.url, table, tmp_path / "big.csv", *flags, check=False).stderr

    return db, run


def test_parts_begin_at_rows_though_fields_have_line_ends(load):
    db, run = load
    rows = [(n, f'{n},"a"\r\n{FILLER}\r\n1,2' if n % 3 else FILLER) for n in range(COUNT)]
    assert "error" not in run("\ufeffA title\r\n" + text_of(rows, "\r\n"), "--skip-rows", "1")
    assert db.rows("SELECT * FROM t ORDER BY id") == rows
    assert db.rows("SELECT count(*) > 1 FROM t$files") == [(True,)]


def test_a_field_that_looks_like_rows_stays_one_field(load):
    db, run = load
    rows = [(1, "first"), (2, f"7,{FILLER}\n" * COUNT), (3, "last")]
    assert "error" not in run(text_of(rows))
    assert db.rows("SELECT * FROM t ORDER BY id") == rows


@pytest.mark.parametrize("load", ["serve"], indirect=True)
@pytest.mark.parametrize(
    ("bad", "clue"),
    [
        ("seven,a", "column 'id': 'seven' is not a valid int"),
        ("7,a,b", "the number of fields is 3, not 2. If this row is the header, pass --skip-rows 14001"),
        ('7,"open', "a quoted field that starts in this row is not closed"),
        ("id,note", "this row repeats the header"),
    ],
)
def test_an_error_in_a_late_part_names_its_line(load, bad, clue):
    db, run = load
    lines = text_of((n, FILLER) for n in range(COUNT)).splitlines()
    lines[14_001] = bad
    assert f"big.csv, line 14002: {clue}" in run("\n".join(lines))
    assert db.rows("SELECT count(*) FROM t") == [(0,)]
