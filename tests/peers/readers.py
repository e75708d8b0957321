"""Other engines behind one interface. Each opens a table by its metadata file, with no help from Calve.

`rows(location, where)` gives tuples in the order of the table's columns. `planned_rows(location, where)` gives the
number of rows in the files that the engine keeps, where it tells. `where` is `(column, value)`, which stands for
`column = value`, or for `column IS NULL` if the value is None.
"""

import datetime as dt
import json
import uuid
from decimal import Decimal

from pyiceberg.expressions import AlwaysTrue, EqualTo, IsNull
from pyiceberg.table import StaticTable

from harness.calve import rows


def where_clause(where, quote='"', placeholder="?"):
    if where is None:
        return "", []
    column, value = where
    name = quote + column.replace(quote, quote * 2) + quote
    return (f" WHERE {name} IS NULL", []) if value is None else (f" WHERE {name} = {placeholder}", [value])


class PyIceberg:
    name = "pyiceberg"
    format_versions = (1, 2, 3)
    shows_plans = True

    def rows(self, location, where=None):
        return rows(self._scan(location, where).to_arrow())

    def planned_rows(self, location, where):
        return sum(task.file.record_count for task in self._scan(location, where).plan_files())

    def _scan(self, location, where):
        table = StaticTable.from_metadata(location)
        if where is None:
            return table.scan(AlwaysTrue())
        column, value = where
        return table.scan(IsNull(column) if value is None else EqualTo(column, value))


class DuckDB:
    name = "duckdb"
    format_versions = (1, 2, 3)
    shows_plans = False

    def __init__(self, connection):
        self.connection = connection

    def rows(self, location, where=None):
        clause, values = where_clause(where)
        return self.connection.execute(f"SELECT * FROM iceberg_scan(?){clause}", [location, *values]).fetchall()


class Spark:
    name = "spark"
    format_versions = (1, 2, 3)
    shows_plans = True

    def __init__(self, session):
        self.session = session

    def rows(self, location, where=None):
        self.session.read.format("iceberg").load(location).createOrReplaceTempView("t")
        clause, _ = where_clause(where, "`", where and spark_literal(where[1]))
        return [tuple(row) for row in self.session.sql(f"SELECT * FROM t{clause}").collect()]

    def planned_rows(self, location, where):
        iceberg = self.session._jvm.org.apache.iceberg
        table = iceberg.hadoop.HadoopTables().load(location)
        column, value = where
        if value is None:
            predicate = {"type": "is-null", "term": column}
        else:
            predicate = {"type": "eq", "term": column, "value": value}
        text = json.dumps(predicate, default=single_value_json)
        tasks = table.newScan().filter(iceberg.expressions.ExpressionParser.fromJson(text, table.schema())).planFiles()
        try:
            return sum(task.file().recordCount() for task in iter_java(tasks.iterator()))
        finally:
            tasks.close()


def iter_java(iterator):
    while iterator.hasNext():
        yield iterator.next()


def single_value_json(value):
    """The specification's JSON form of the values that JSON has no type for."""
    match value:
        case bytes():
            return value.hex()
        case dt.date() | dt.time():
            return value.isoformat()
        case Decimal():
            return f"{value:f}"
        case _:
            return str(value)


def spark_literal(value):
    match value:
        case bytes():
            return f"X'{value.hex()}'"
        case str() | uuid.UUID():
            return f"CAST(X'{str(value).encode().hex()}' AS STRING)"
        case float():
            return f"DOUBLE('{value}')"
        case Decimal():
            return f"{value:f}BD"
        case dt.datetime():
            return f"{'TIMESTAMP' if value.tzinfo else 'TIMESTAMP_NTZ'} '{value}'"
        case dt.date():
            return f"DATE '{value}'"
        case _:
            return str(value)


class Trino:
    name = "trino"
    format_versions = (1, 2)
    shows_plans = False

    def __init__(self, connection):
        self.connection = connection
        self.names = {}

    def rows(self, location, where=None):
        if location not in self.names:
            name = f"t{uuid.uuid4().hex}"
            # CALL takes no parameters.
            folder, file = location.replace("'", "''").rsplit("/metadata/", 1)
            self._run(f"CALL system.register_table('peers', '{name}', '{folder}', '{file}')", [])
            self.names[location] = name
        clause, values = where_clause(where)
        if where and isinstance(moment := where[1], dt.datetime):
            # The client spells years before 1000 in a way that the server refuses.
            clause, values = where_clause(where, placeholder=f"TIMESTAMP '{moment}'")[0], []
        return self._run(f"SELECT * FROM {self.names[location]}{clause}", values)

    def _run(self, sql, values):
        return [tuple(row) for row in self.connection.cursor().execute(sql, values).fetchall()]
