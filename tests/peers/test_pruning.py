"""Pruning never changes an answer: random tables and filters, against a scan that skips nothing."""

import datetime as dt
import math
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pyiceberg.transforms import parse_transform

from harness.generator import column, struct_of
from harness.generator.schemas import as_stored, to_arrow
from places import FAILURES, plan_of
from values import BINARIES, MOMENTS, STRINGS, UUIDS

SEEDS = range(6)
FILTERS = 24

ANY = ("identity", "bucket[3]")
CUT = (*ANY, "truncate[2]", "truncate[10]")
DAILY = (*ANY, "year", "month", "day")
HOURLY = (*DAILY, "hour")
NUMBERS = ("INT", "BIGINT", "REAL", "DOUBLE", "DECIMAL(20, 1)", "STRING")
TIMES = ("DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_NTZ(9)", "STRING")


@dataclass(frozen=True)
class Kind:
    """A type, ascending values of it, the transforms that it takes and the types that it is cast to."""

    iceberg: str
    sql: str
    values: list
    transforms: tuple
    casts: tuple = ()

    def literal(self, value):
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        if self.iceberg.endswith("_ns"):
            seconds, nanos = divmod(value, 10**9)
            value = f"{dt.datetime(1970, 1, 1) + dt.timedelta(seconds=seconds)}.{nanos:09}"
        return f"'{value}'" if self.sql == "STRING" else f"CAST('{value}' AS {self.sql})"


INTEGERS = [-(2**31) + 8, -11, -10, -1, 0, 1, 9, 10, 2**24, 2**24 + 1, 2**31 - 1]
FLOATS = [-math.inf, -1.5, -1e-30, -0.0, 0.0, 0.1, 1.0, 2.5, 2.0**24, math.inf, math.nan]
DECIMALS = [Decimal(text) for text in ("-99.90", "-1.28", "-0.05", "-0.01", "0.00", "0.05", "1.28", "2.50", "99.99")]
NEAR = ["1968-12-31 23:00", "1969-12-01", "1969-12-31", "1970-01-01 00:59:59.999999", "1970-01-01 01:00", "2024-03-01"]
CLOCKS = sorted([*MOMENTS[1:-1], *map(dt.datetime.fromisoformat, NEAR)])
NANOS = [-(86400 * 10**9) - 1, -1001, -1000, -1, 0, 1, 999, 1000, 3600 * 10**9 - 1, 3600 * 10**9, 17 * 10**17 + 1]
TEXTS = sorted(
    [*STRINGS, "a", "a%", "a_c", "ab", "abc", "abd", "é", "a" * 16, "a" * 80 + "b", "a" * 80 + "c", "\ud7ff" * 17]
)
KINDS = [
    Kind("boolean", "BOOLEAN", [False, True], ("identity",), ("INT", "STRING")),
    Kind("int", "INT", INTEGERS, CUT, NUMBERS),
    Kind("long", "BIGINT", [-(2**62), *INTEGERS, 2**53, 2**53 + 1], CUT, NUMBERS),
    Kind("float", "FLOAT", FLOATS, ("identity",), NUMBERS),
    Kind("double", "DOUBLE", FLOATS, ("identity",), NUMBERS),
    Kind("decimal(9, 2)", "DECIMAL(9, 2)", DECIMALS, CUT, NUMBERS),
    Kind("decimal(38, 2)", "DECIMAL(38, 2)", [*DECIMALS, Decimal(f"{2**64}.00")], CUT, NUMBERS),
    Kind("date", "DATE", sorted({clock.date() for clock in CLOCKS}), DAILY, TIMES),
    Kind("time", "TIME", sorted({clock.time() for clock in CLOCKS}), ANY, ("STRING",)),
    Kind("timestamp", "TIMESTAMP", CLOCKS, HOURLY, TIMES),
    Kind("timestamptz", "TIMESTAMPTZ", [clock.replace(tzinfo=dt.UTC) for clock in CLOCKS], HOURLY, TIMES),
    Kind("timestamp_ns", "TIMESTAMP_NTZ(9)", NANOS, HOURLY, TIMES),
    Kind("timestamptz_ns", "TIMESTAMP_LTZ(9)", NANOS, HOURLY, TIMES),
    Kind("string", "STRING", TEXTS, CUT, ("BINARY",)),
    Kind("binary", "BINARY", BINARIES, CUT),
    Kind("fixed[2]", "FIXED(2)", [b"\x00\x00", b"\x00\x01", b"\x7f\xff", b"\x80\x00", b"\xff\xff"], ANY),
    Kind("uuid", "UUID", UUIDS, ANY, ("STRING",)),
]
# The last is a field of the struct `s`.
NAMES = ["a", "b", "c", "s.f"]
COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]


class Case:
    """A random table named `t`, and random filters on it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        # Each type has its turn within a few seeds.
        turns = [KINDS[(3 * seed + n) % len(KINDS)] for n in range(3)]
        # PyArrow cannot build a UUID inside a struct.
        nested = self.random.choice([kind for kind in KINDS if kind.sql != "UUID"])
        self.kinds = dict(zip(NAMES, [*turns, nested], strict=True))
        self.next_id = 0

    def columns(self):
        *plain, field = (column(n, name[-1], self.kinds[name].iceberg) for n, name in enumerate(NAMES, start=2))
        return [column(1, "id", "long"), *plain, column(9, "s", struct_of(field))]

    def spec(self):
        names = self.random.sample(NAMES, self.random.choice([0, 1, 1, 2]))
        return [(name, self.random.choice(self.kinds[name].transforms)) for name in names]

    def rows(self):
        """Each column has a few neighbouring values, in order, so that files and their parts have narrow bounds."""
        count = 24
        columns = []
        for kind in self.kinds.values():
            start = self.random.randrange(len(kind.values))
            pool = kind.values[start : start + self.random.randint(1, 3)] + [None] * (self.random.random() < 0.3)
            columns.append([pool[n] for n in sorted(self.random.choices(range(len(pool)), k=count))])
        self.next_id += count
        return [
            (n, a, b, c, None if f is None and n % 2 else (f,))
            for n, (a, b, c, f) in enumerate(zip(*columns, strict=True), start=self.next_id)
        ]

    def filter(self, depth=2):
        match self.random.choice(["leaf", "leaf", "leaf", "AND", "OR", "NOT"]) if depth else "leaf":
            case "leaf":
                return self._condition()
            case "NOT":
                return f"NOT ({self.filter(depth - 1)})"
            case operator:
                return f"({self.filter(depth - 1)}) {operator} ({self.filter(depth - 1)})"

    def _condition(self):
        choice = self.random.choice
        name = choice(NAMES)
        kind, term, negation = self.kinds[name], f"t.{name}", choice(["", "NOT "])

        def value():
            return "NULL" if self.random.random() < 0.04 else kind.literal(choice(kind.values))

        forms = ["compare"] * 3 + ["in", "between", "null"] + ["cast"] * 2 * bool(kind.casts)
        forms += ["like"] * 4 * (kind.sql == "STRING") + ["other type"] * 2 * (kind.casts == NUMBERS)
        match choice(forms):
            case "compare":
                return f" {choice(COMPARISONS)} ".join(self.random.sample([term, value()], 2))
            case "in":
                return f"{term} {negation}IN ({', '.join(value() for _ in range(choice([1, 2, 5])))})"
            case "between":
                return f"{term} {negation}BETWEEN {value()} AND {value()}"
            case "null":
                return f"{term} IS {negation}NULL"
            case "cast":
                target, cast = choice(kind.casts), choice(["CAST", "TRY_CAST"])
                return f"{cast}({term} AS {target}) {choice(COMPARISONS)} TRY_CAST({value()} AS {target})"
            case "other type":
                return (
                    f"{term} {choice(COMPARISONS)} {choice(['0', '1', '0.1', '-1.275', '9.5', '1e-1', '4294967296'])}"
                )
            case _:
                prefix = choice(TEXTS)[: choice([1, 2, 3, 17, 81])]
                pattern = prefix + choice(["%", "%", "", "_", "%c"])
                return f"{term} {negation}{choice(['LIKE', 'LIKE', 'ILIKE'])} '{pattern}'"


def written_by_calve(db, new_table, case):
    def transform(name, spelling):
        function, _, width = spelling.rstrip("]").partition("[")
        return name if function == "identity" else f"{function}({width}{', ' * bool(width)}{name})"

    a, b, c, f = (kind.sql for kind in case.kinds.values())
    spec = ", ".join(transform(*field) for field in case.spec())
    clause = f"PARTITION BY ({spec})" if spec else ""
    db.query(f"CREATE TABLE t (id LONG, a {a}, b {b}, c {c}, s OBJECT(f {f})) {clause} ICEBERG_VERSION = 3")
    schema = new_table(*case.columns()).schema
    for _ in range(5):
        db.append("t", to_arrow(schema, case.rows()))


def written_by_another(db, new_table, case):
    """With several specs, small row groups and pages, and deletes of each kind."""
    table = new_table(*case.columns(), version=3)
    layout = {"row_group_size": 8, "max_rows_per_page": 2, "write_batch_size": 2, "write_page_index": True}
    for _ in range(3):
        spec = case.spec()
        table.repartition(*spec)
        for _ in range(2):
            groups = partitioned(table.schema, spec, case.rows())
            files = [table.data(rows, partition=partition, **layout) for partition, rows in groups]
            table.commit(*files, *table.vectors({files[0]: [files[0].records // 2]}))
        partition, rows = case.random.choice(groups)
        key = case.random.randrange(3)
        scope = case.random.choice([{"spec_id": 0}, {"partition": partition}])
        table.commit(table.equality_deletes([NAMES[key]], [(rows[-1][key + 1],)], **scope))
    db.query(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{table.location}'")


def partitioned(schema, spec, rows):
    """Pairs of a partition and its rows."""
    flat = to_arrow(schema, rows).flatten()
    values = [
        list(map(parse_transform(transform).transform(schema.find_type(name)), as_stored(flat[name]).to_pylist()))
        for name, transform in spec
    ]
    groups = defaultdict(list)
    for row, *partition in zip(rows, *values, strict=True):
        # As text, NaN equals itself and -0.0 is not 0.0.
        groups[repr(partition)].append((tuple(partition), row))
    return [(group[0][0], [row for _, row in group]) for group in groups.values()]


def check(server, database, new_table, write, seed):
    """Counts the filters by what they skipped."""
    case = Case(seed)
    tally = Counter()
    with server.session(database) as db, server.session(database) as oracle:
        db.query("DROP TABLE IF EXISTS t")
        write(db, new_table, case)
        oracle.query("SET pruning = false")
        zone = case.random.choice(["UTC", "America/St_Johns", "Asia/Kolkata"])
        for session in (db, oracle):
            session.query(f"SET TIMEZONE = '{zone}'")
        for _ in range(FILTERS):
            query = f"SELECT id FROM t WHERE {case.filter()}"
            try:
                expected = sorted(oracle.rows(query))
            except FAILURES:
                # A cast may fail on a row that pruning never reads.
                continue
            assert sorted(db.rows(query)) == expected, f"seed {seed}, {zone}: {query}"
            # Those columns are soon kept decoded, but a whole struct comes from the file's pages.
            query = query.replace("SELECT id", "SELECT id, s", 1)
            assert [(n,) for n in sorted(db.query(query)["id"].to_pylist())] == expected, f"seed {seed}: {query}"
            plan = plan_of(db, query, analyze=True)
            tally.update(["answered", *["found rows"] * bool(expected), *skipped(plan)])
        assert not skipped(plan_of(oracle, "SELECT id FROM t WHERE id < 0", analyze=True))
    return tally


def skipped(plan):
    patterns = {part: rf"{part}=\d+ kept/(\d+) skipped" for part in ("manifests", "files", "deletes")}
    patterns |= {part: rf"{part}_skipped=(\d+)" for part in ("row_groups", "pages")}
    return [part for part, pattern in patterns.items() if any(map(int, re.findall(pattern, plan)))]


@pytest.mark.parametrize(
    ("write", "parts"),
    [(written_by_calve, ["manifests"]), (written_by_another, ["manifests", "deletes", "row_groups", "pages"])],
    ids=["calve", "another writer"],
)
def test_pruning_never_changes_an_answer(server, db, new_table, write, parts):
    tally = sum((check(server, db.database, new_table, write, seed) for seed in SEEDS), Counter())
    count = len(SEEDS) * FILTERS
    assert tally["answered"] > 0.85 * count, tally
    assert tally["found rows"] > 0.5 * count, tally
    assert tally["files"] > 0.4 * count, tally
    for part in parts:
        assert tally[part] > 0.03 * count, tally
