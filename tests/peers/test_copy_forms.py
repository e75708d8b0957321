"""Files as people save them. Each form gives the rows of the clean file, or an error that names the option for it."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from people import refusal
from places import FAILURES

TABLE = "CREATE TABLE t (order_id BIGINT, zip STRING, total DECIMAL(10, 2), day DATE, note STRING)"
ROWS = [
    (9007199254740993, "00123", Decimal("1234.50"), date(2024, 3, 4), "café"),
    (2, "98765", Decimal("0.25"), date(2024, 11, 5), "two\nlines"),
]
CLEAN = (
    "order_id,zip,total,day,note\n9007199254740993,00123,1234.50,2024-03-04,café\n"
    '2,98765,0.25,2024-11-05,"two\nlines"\n'
)
SEMICOLONS = CLEAN.replace(",", ";")
JSON = (
    '{"order_id": 9007199254740993, "zip": "00123", "total": 1234.50, "day": "2024-03-04", "note": "café"}\n'
    '{"order_id": 2, "zip": "98765", "total": 0.25, "day": "2024-11-05", "note": "two\\nlines"}\n'
)


def dates(first, second, text=CLEAN):
    return text.replace("2024-03-04", first).replace("2024-11-05", second)


def windows(text):
    return text.replace("\n", "\r\n").replace("two\r\n", "two\n")


# A file, and the option that it needs, if any.
FORMS = {
    "clean.csv": (CLEAN, ""),
    "semicolons.csv": (SEMICOLONS, ""),
    "tabs.csv": (CLEAN.replace(",", "\t"), ""),
    "decimal_commas.csv": (SEMICOLONS.replace(".", ","), ""),
    "grouped.csv": (
        SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
        "DECIMAL_SEPARATOR = ',' THOUSANDS_SEPARATOR = '.'",
    ),
    "mark.csv": ("\ufeff" + CLEAN, ""),
    "windows.csv": (windows(CLEAN), ""),
    "empty_rows.csv": ("\n" + CLEAN.replace("café\n", "café\n\n,,,,\n") + "\n\n", ""),
    "title.csv": ("Orders of 2024\n\n" + CLEAN, "SKIP_HEADER = 2 PARSE_HEADER = TRUE"),
    "spelled_headers.csv": (CLEAN.replace("order_id,zip,total", "Order ID, ZIP ,Total"), ""),
    "month_names.csv": (dates("4 Mar 2024", '"November 5, 2024"'), ""),
    "year_first.csv": (dates("2024/03/04", "2024/11/05"), ""),
    "day_first.csv": (dates("04/03/2024", "05/11/2024"), "DATE_FORMAT = 'DD/MM/YYYY'"),
    "month_first.csv": (dates("3/4/2024", "11/5/2024"), "DATE_FORMAT = 'MM/DD/YYYY'"),
    "latin.csv": (CLEAN.encode("cp1252"), "ENCODING = 'windows-1252'"),
    "wide.csv": (CLEAN.encode("utf-16"), "ENCODING = 'UTF-16'"),
    "clean.json": (JSON, ""),
    "mark.json": ("\ufeff" + windows(JSON) + "\r\n", ""),
    "array.json": ("[\n" + JSON.replace("}\n{", "},\n\n{") + "]", ""),
    "spelled_members.json": (JSON.replace("order_id", "Order ID").replace("zip", "ZIP"), ""),
    "quoted_numbers.json": (JSON.replace("1234.50", '"1234.50"').replace(": 2,", ': "2",'), ""),
    "day_first.json": (dates("04/03/2024", "05/11/2024", JSON), "DATE_FORMAT = 'DD/MM/YYYY'"),
    "latin.json": (JSON.encode("cp1252"), "ENCODING = 'ISO-8859-1'"),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_the_clean_rows_or_names_its_option(db, inbox, name):
    content, option = FORMS[name]
    inbox.put(name, content)
    db.query(TABLE)
    copy = "COPY INTO t FROM @inbox MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
    try:
        db.query(copy)
    except FAILURES:
        assert option
        assert option.split()[0] in refusal(db, copy)
        db.query(f"{copy} FILE_FORMAT = ({option})")
    assert db.rows("SELECT * FROM t ORDER BY order_id DESC") == ROWS


def test_a_header_is_not_taken_for_a_row(db, inbox):
    inbox.put("a.csv", "City,Country\nOslo,Norway\n")
    inbox.put("b.csv", "City,Land\nLima,Peru\n")
    db.run("CREATE TABLE t (city STRING, country STRING);\nCOPY INTO t FROM @inbox/a;")
    assert db.rows("SELECT * FROM t") == [("Oslo", "Norway")]
    assert "SKIP_HEADER" in refusal(db, "COPY INTO t FROM @inbox/b")


@pytest.mark.parametrize("number", ["1,234", "1.234"])
def test_a_number_with_two_readings_is_refused(db, inbox, number):
    inbox.put("a.csv", f"id;total\n1;2,5\n2;{number}\n")
    db.query("CREATE TABLE t (id INT, total DOUBLE)")
    assert "DECIMAL_SEPARATOR" in refusal(db, "COPY INTO t FROM @inbox")


def test_unsigned_integers_keep_their_values(db, inbox, tmp_path):
    highest = {"a": (pa.uint8(), 2**8), "b": (pa.uint32(), 2**32), "c": (pa.uint64(), 2**64)}
    pq.write_table(pa.table({name: pa.array([end - 1], kind) for name, (kind, end) in highest.items()}), tmp_path / "u")
    inbox.put("u.parquet", (tmp_path / "u").read_bytes())
    db.run("""
        CREATE TABLE t USING TEMPLATE (SELECT * FROM TABLE(INFER_SCHEMA(LOCATION => '@inbox')));
        COPY INTO t FROM @inbox;
        CREATE TABLE narrow (a INT, b BIGINT, c BIGINT);
    """)
    assert db.rows("SELECT * FROM t") == [(2**8 - 1, 2**32 - 1, 2**64 - 1)]
    assert str(2**64 - 1) in refusal(db, "COPY INTO narrow FROM @inbox")


@pytest.mark.parametrize(
    ("content", "source", "option"),
    [
        ("Report,\ncity,country\nOslo,Norway\n", "@inbox", "SKIP_HEADER = 2"),
        (
            "name\nSmith; John\nDoe; Jane\n",
            "(SELECT $1, $1 FROM @inbox) FILE_FORMAT = (SKIP_HEADER = 1)",
            "FIELD_DELIMITER",
        ),
        (
            "x,2024-02-03\n",
            "(SELECT $1, $2::DATE FROM @inbox) FILE_FORMAT = (DATE_FORMAT = 'YYYY-DD-MM')",
            "DATE_FORMAT",
        ),
    ],
)
def test_columns_of_text_hide_no_misreading(db, inbox, content, source, option):
    inbox.put("a.csv", content)
    db.query("CREATE TABLE t (city STRING, country STRING)")
    assert option in refusal(db, f"COPY INTO t FROM {source}")


def test_inference_sees_a_late_member_and_advises_in_sql(db, inbox):
    inbox.put("late.json", '{"id": 1}\n' * 25_000 + '{"id": 2, "coupon": "x"}\n')
    inbox.put("unclear.csv", "day,n\n01/02/2024,1\n")
    infer = "SELECT column_name FROM TABLE(INFER_SCHEMA(LOCATION => '@inbox/{}'))"
    assert db.rows(infer.format("late")) == [("id",), ("coupon",)]
    assert "DATE_FORMAT" in refusal(db, infer.format("unclear"))


def test_a_time_without_a_zone_is_the_sessions_in_every_format(db, inbox):
    db.run("CREATE TABLE t (at TIMESTAMPTZ);\nSET timezone = 'America/New_York';")
    for form in ("CSV", "JSON", "PARQUET"):
        db.query(
            f"COPY INTO @inbox/{form}/ FROM (SELECT TIMESTAMP '2024-01-01 10:00:00' AS at) FILE_FORMAT ="
            f" (TYPE = {form})"
        )
    db.query("COPY INTO t FROM @inbox")
    assert db.rows("SELECT count(*) FROM t WHERE at = '2024-01-01 15:00:00Z'::TIMESTAMPTZ") == [(3,)]
