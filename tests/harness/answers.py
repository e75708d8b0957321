"""Compares an engine's answers with DuckDB's."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from harness.calve import rows

Row = tuple[Any, ...]
# DuckDB divides decimals as doubles. Others give a decimal, which may end after so many places.
PLACES = 6
# SQL leaves this open. DuckDB's own choice is last in both directions.
NULL_ORDER = "SET default_null_order = 'nulls_last_on_asc_first_on_desc'"


class Question:
    """A query, with DuckDB's answer."""

    def __init__(self, duck: duckdb.DuckDBPyConnection, text: str) -> None:
        self.text, self._duck = text, duck
        self.expected = duck.execute(text).to_arrow_table()

    def difference(self, actual: pa.Table, places: int = PLACES) -> str | None:
        """Rows that tie under the ORDER BY may come in any order, and a LIMIT may keep any of them."""
        found = difference(actual, self.expected, places)
        if found is None or actual.shape != self.expected.shape:
            return found
        ties = iter(self._ties)
        left: list[Row] = []
        for number, row in enumerate(rows(actual), start=1):
            left = left or list(next(ties))
            match = next((each for each in left if _same_row(row, each, places)), None)
            if match is None:
                return f"row {number} is {row}, not {left[0]}" + (" or one that ties with it" if left[1:] else "")
            left.remove(match)
        return None

    @cached_property
    def _ties(self) -> list[list[Row]]:
        """The rows in groups that tie, up to the one that the LIMIT cuts.

        The query runs with its ties broken by all columns, once each way. A group is where one order mirrors the other.
        """
        text = re.sub(r"\bLIMIT\s+\d+\s*$", "", self.text, flags=re.IGNORECASE)
        outer, nested = text, 1
        while nested:
            outer, nested = re.subn(r"\([^()]*\)", "", outer)
        text += "\n, " if re.search(r"\bORDER\s+BY\b", outer, re.IGNORECASE) else "\nORDER BY "
        columns = range(1, self.expected.num_columns + 1)
        up, down = (
            _each_row(self._duck.execute(text + ", ".join(f"{n} {way}" for n in columns)).to_arrow_table())
            for way in ("ASC NULLS LAST", "DESC NULLS FIRST")
        )
        groups: list[list[Row]] = []
        rising, falling = [], []
        while sum(map(len, groups)) < len(self.expected):
            rising.append(next(up))
            falling.append(next(down))
            if all(map(_same_row, rising, reversed(falling))):
                groups.append(rising)
                rising, falling = [], []
        return groups


def questions(
    duck: duckdb.DuckDBPyConnection, data: Path, tables: Iterable[str], texts: Mapping[int, str]
) -> dict[int, Question]:
    """Answers come from the generated files, which a fault in Calve's loading cannot have touched."""
    cursor = duck.cursor()
    cursor.execute(NULL_ORDER)
    for table in tables:
        cursor.execute(f"CREATE TEMP VIEW {table} AS FROM read_parquet('{data / table}/*.parquet')")
    return {number: Question(cursor, text) for number, text in texts.items()}


def difference(actual: pa.Table, expected: pa.Table, places: int = PLACES) -> str | None:
    """The first difference between two answers, row by row, or None if they agree."""
    if actual.shape != expected.shape:
        return f"(rows, columns) is {actual.shape}, not {expected.shape}"
    for number, (row, wanted) in enumerate(zip(rows(actual), rows(expected), strict=True), start=1):
        if not _same_row(row, wanted, places):
            return f"row {number} is {row}, not {wanted}"
    return None


def digest(duck: duckdb.DuckDBPyConnection, source: str) -> object:
    """The count and a checksum of the rows of a FROM clause, in whatever order."""
    return duck.execute(f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM {source}").fetchone()


def _each_row(table: pa.Table) -> Iterator[Row]:
    for batch in table.to_batches(max_chunksize=256):
        yield from rows(batch)


def _same_row(row: Row, wanted: Row, places: int = PLACES) -> bool:
    return all(_same(value, other, places) for value, other in zip(row, wanted, strict=True))


def _same(value: Any, wanted: Any, places: int) -> bool:
    if not isinstance(wanted, float) or not isinstance(value, int | float | Decimal):
        return bool(value == wanted)
    if math.isnan(wanted):
        return math.isnan(value)
    return math.isclose(value, wanted, rel_tol=1e-9, abs_tol=10**-places if isinstance(value, Decimal) else 0)
