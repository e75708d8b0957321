"""External tables and time travel, as a Flight SQL driver meets them."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi


@pytest.mark.parametrize("mode", ["append", "create_append", "replace"])
def test_bulk_ingest_is_refused(db, mode):
    db.query("CREATE TABLE t AS SELECT 1 AS a")
    db.query(f"CREATE EXTERNAL TABLE e USING ICEBERG LOCATION '{db.metadata_location('t')}'")
    with db.connection.cursor() as cursor, pytest.raises(dbapi.Error, match="read-only"):
        cursor.adbc_ingest("e", pa.table({"a": [2]}), mode=mode)
    assert db.rows("SELECT * FROM e") == [(1,)]


def test_a_lost_location_leaves_the_other_tables_listed(db, tmp_path):
    db.query("CREATE TABLE t (a INT, b INT)")
    source = Path(db.metadata_location("t").removeprefix("file://"))
    copy = Path(shutil.copy(source, tmp_path))
    db.query(f"CREATE EXTERNAL TABLE lost USING ICEBERG LOCATION '{copy}'")
    db.query(f"CREATE EXTERNAL TABLE part USING ICEBERG LOCATION '{source}' OPTIONS (projection = 'b')")
    copy.unlink()

    objects = db.connection.adbc_get_objects(catalog_filter=db.database, db_schema_filter="public")
    [database] = objects.read_all().to_pylist()
    [schema] = database["catalog_db_schemas"]
    columns = {
        table["table_name"]: [column["column_name"] for column in table["table_columns"]]
        for table in schema["db_schema_tables"]
    }
    assert columns == {"lost": [], "part": ["b"], "t": ["a", "b"]}


def test_parameters_go_beside_time_travel_but_not_in_it(db):
    db.query("CREATE TABLE t AS SELECT 1 AS a")
    assert db.rows("SELECT a FROM t AT(REF => 'main') WHERE a = ?", (1,)) == [(1,)]
    with pytest.raises(dbapi.Error, match="must be a constant, and not a parameter"):
        db.query("SELECT a FROM t AT(REF => ?)", ("main",))
