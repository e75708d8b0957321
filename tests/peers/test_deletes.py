"""Position deletes, equality deletes and deletion vectors, with the specification's rules of scope."""

import json
import math
import random
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal

import pyarrow as pa
import pytest

from harness.calve import cli
from harness.generator import File, column, struct_of
from places import plan_of, total
from values import PRIMITIVES

ID = column(1, "id", "long")
K = column(2, "k", "int")
FORMATS = ["parquet", "avro", "orc"]


def ids(db, scan, where="true"):
    found = sorted(value for (value,) in db.rows(f"SELECT id FROM {scan} WHERE {where}"))
    assert db.rows(f"SELECT count(*) FROM {scan} WHERE {where}") == [(len(found),)]
    return found


def numbered(*values, start=0):
    return list(enumerate(values, start))


def by_position(table, positions, **changes):
    """Deletes rows in the way of the table's version: with a delete file, or with vectors."""
    files = table.vectors(positions) if table.version == 3 else [table.position_deletes(positions)]
    return [replace(file, **changes) for file in files]


@pytest.fixture(params=[2, 3], ids=["positions", "vectors"])
def version(request):
    return request.param


def test_of_one_commit_position_deletes_apply_and_equality_deletes_do_not(db, new_table, version):
    table = new_table(ID, version=version)
    table.commit(table.data([(1,), (2,)]))
    data = table.data([(2,), (3,), (4,)])
    table.commit(data, *by_position(table, {data: [1]}), table.equality_deletes(["id"], [(2,), (4,)]))
    assert ids(db, table.scan) == [1, 2, 4]


def test_a_position_delete_older_than_the_data_does_not_apply(db, new_table):
    table = new_table(ID)
    old, new = table.data([(1,), (2,)]), table.data([(3,), (4,)])
    table.commit(old, table.position_deletes({old: [0], new: [0]}))
    table.commit(new, table.position_deletes({old: [], new: [1]}))
    assert ids(db, table.scan) == [2, 3]


def test_data_sequence_numbers_count_and_file_sequence_numbers_do_not(db, new_table):
    table = new_table(ID)
    first = table.data([(1,), (2,), (3,)])
    table.commit(first)
    table.commit(table.equality_deletes(["id"], [(1,)]))
    table.commit(table.data([(2,), (5,)]))
    # A compaction that began before the delete, and a delete file that was rewritten late.
    table.commit(table.data([(1,), (2,), (3,)], sequence=1), removed=[first])
    table.commit(table.equality_deletes(["id"], [(2,), (5,)], sequence=3))
    assert ids(db, table.scan) == [2, 3, 5]


def test_deletes_reach_files_of_version_1(db, new_table):
    table = new_table(ID, version=1)
    data = table.data([(1,), (2,), (3,)])
    table.commit(data)
    table.version = 2
    table.commit(table.equality_deletes(["id"], [(1,)]), table.position_deletes({data: [2]}))
    assert ids(db, table.scan) == [2]


def test_a_removed_delete_file_deletes_nothing(db, new_table, version):
    table = new_table(ID, version=version)
    data = table.data([(1,), (2,), (3,)])
    table.commit(data)
    deletes = [*by_position(table, {data: [0]}), table.equality_deletes(["id"], [(2,)])]
    table.commit(*deletes, table.equality_deletes(["id"], [(3,)]))
    table.commit(removed=deletes)
    assert ids(db, table.scan) == [1, 2]


@pytest.mark.parametrize("unpartitioned", [[], [("k", "void")]], ids=["no fields", "void"])
def test_an_unpartitioned_equality_delete_reaches_every_partition(db, new_table, unpartitioned):
    table = new_table(ID, K, partition_by=[("k", "identity")])
    table.commit(*(table.data([(1, k), (2, k)], partition=(k,)) for k in (7, 8, None)))
    table.repartition(*unpartitioned)
    table.commit(table.equality_deletes(["id"], [(1,)], partition=(None,) * len(unpartitioned)))
    assert ids(db, table.scan) == [2, 2, 2]
    assert ids(db, table.scan, "k = 8") == [2]


@pytest.mark.parametrize("target", [1.5, None, math.nan])
def test_a_partitioned_equality_delete_stays_in_its_partition(db, new_table, target):
    table = new_table(ID, K, column(3, "p", "double"), partition_by=[("p", "identity")])
    partitions = [1.5, 2.5, None, math.nan]
    table.commit(*(table.data([(n, 0, p)], partition=(p,)) for n, p in enumerate(partitions)))
    table.commit(table.equality_deletes(["k"], [(0,)], partition=(target,)))
    assert ids(db, table.scan) == [n for n, p in enumerate(partitions) if repr(p) != repr(target)]


def test_a_partitioned_equality_delete_stays_in_its_spec(db, new_table):
    table = new_table(ID, K)
    table.commit(table.data([(1, 0)]))
    table.repartition(("k", "truncate[10]"))
    table.commit(table.data([(2, 0)], partition=(0,)))
    table.repartition(("k", "identity"))
    table.commit(table.data([(3, 0)], partition=(0,)))
    table.commit(table.equality_deletes(["k"], [(0,)], partition=(0,)))
    assert ids(db, table.scan) == [1, 2]


@pytest.mark.parametrize(("key", "left"), [(1, [1, 2, 3]), (None, [0, 1, 3]), (0, [0, 1, 2])])
def test_null_is_a_key_like_any_other(db, new_table, key, left):
    table = new_table(ID, K)
    table.commit(table.data(numbered(1, 2, None, 0)))
    table.commit(table.equality_deletes(["k"], [(key,)]))
    assert ids(db, table.scan) == left


@pytest.mark.parametrize("kind", ["float", "double"])
def test_nan_is_a_key_like_any_other(db, new_table, kind):
    table = new_table(ID, column(2, "k", kind))
    table.commit(table.data(numbered(1.0, math.nan, None, -math.nan)))
    # The bounds of the two files do not overlap.
    table.commit(table.equality_deletes(["k"], [(math.nan,), (9.0,)]))
    assert ids(db, table.scan) == [0, 2]


def test_keys_of_every_type(db, new_table):
    for name, kind in PRIMITIVES.items():
        iceberg = {"fixed": "fixed[3]"}.get(name, kind.sql.lower() if "decimal" in name else name)
        table = new_table(ID, column(2, "k", iceberg))
        table.commit(table.data(numbered(*kind.values, None)))
        table.commit(table.equality_deletes(["k"], [(value,) for value in kind.values[1::2]]))
        assert ids(db, table.scan) == [*range(0, len(kind.values), 2), len(kind.values)], name


def test_a_key_of_several_columns_matches_as_a_whole(db, new_table):
    table = new_table(ID, column(2, "a", "string"), column(3, "b", "string"))
    keys = [("x", "yz"), ("xy", "z"), ("x", None), (None, "x"), ("x", ""), (None, None), ("x", "z")]
    table.commit(table.data([(n, *key) for n, key in enumerate(keys)]))
    table.commit(table.equality_deletes(["a", "b"], [("x", "yz"), ("x", None)]))
    # The order of the ids is not that of the file's columns.
    table.commit(table.equality_deletes(["b", "a"], [("xy", "z")]))
    assert ids(db, table.scan) == [3, 4, 5, 6]


def test_a_key_of_several_integers_matches_as_a_whole(db, new_table):
    table = new_table(ID, K, column(3, "b", "long"))
    keys = [(-1, 0), (0, -1), (-1, -1), (0, 0), (None, 0), (0, None), (1, 0), (0, 2**32)]
    table.commit(table.data([(n, *key) for n, key in enumerate(keys)]))
    table.commit(table.equality_deletes(["k", "b"], [(0, -1), (None, 0), (0, 2**32)]))
    assert ids(db, table.scan) == [0, 2, 3, 5, 6]


def test_columns_outside_the_key_play_no_part(db, new_table):
    table = new_table(ID, K)
    table.commit(table.data([(1, 10), (2, 20)]))
    table.commit(table.equality_deletes(["id"], [(1, 99)], others=["k"]))
    assert ids(db, table.scan) == [2]
    # Nor may their bounds prune the delete file.
    assert ids(db, table.scan, "k = 10") == []


def test_a_nested_key(db, new_table):
    table = new_table(ID, column(2, "s", struct_of(column(3, "a", "string"), column(4, "b", "int"))))
    table.commit(table.data(numbered(("x", 1), ("y", 2), ("z", None), None, ("w", 0))))
    table.commit(table.equality_deletes(["s.b"], [({"b": 1},)]))
    assert db.rows(f"SELECT t.s.a FROM {table.scan} t WHERE id < 2") == [("y",)]
    table.commit(table.equality_deletes(["s.b"], [({"b": None},)]))
    assert ids(db, table.scan) == [1, 4]


@pytest.mark.parametrize(
    ("narrow", "wide", "value"),
    [("int", "long", int), ("float", "double", float), ("decimal(5, 2)", "decimal(20, 2)", Decimal)],
)
def test_a_promoted_key(db, new_table, narrow, wide, value):
    table = new_table(ID, column(2, "k", narrow))
    table.commit(table.data(numbered(value(-1), value(2), value(3))))
    table.commit(table.equality_deletes(["k"], [(value(-1),)]))
    table.evolve(ID, column(2, "renamed", wide))
    table.commit(table.equality_deletes(["renamed"], [(value(3),)]))
    assert ids(db, table.scan) == [1]


@pytest.mark.parametrize("nested", [False, True])
def test_a_key_that_was_dropped_later_still_deletes(db, new_table, nested):
    def wrapped(field):
        return column(5, "s", struct_of(field)) if nested else field

    table = new_table(ID, wrapped(K))
    values = [(k,) if nested else k for k in (1, 2)]
    table.commit(table.data(numbered(*values)))
    table.commit(table.equality_deletes(["s.k" if nested else "k"], [(values[0],)]))
    table.evolve(ID, wrapped(column(6, "k", "string")))
    assert ids(db, table.scan) == [1]
    assert db.rows(f"SELECT * FROM {table.scan}") == [(1, {"k": None} if nested else None)]


@pytest.mark.parametrize(("default", "key", "left"), [(7, 7, []), (7, None, [1]), (None, None, []), (None, 7, [1])])
def test_a_key_that_is_newer_than_the_file_has_its_default(db, new_table, default, key, left):
    table = new_table(ID, version=3)
    table.commit(table.data([(1,)]))
    table.evolve(ID, column(2, "k", "int", default=default))
    table.commit(table.equality_deletes(["k"], [(key,)]))
    assert ids(db, table.scan) == left


def test_a_key_that_only_the_partition_holds(db, new_table):
    table = new_table(ID, K, partition_by=[("k", "identity")])
    table.commit(table.data([(1,), (2,)], columns=[ID], partition=(7,)))
    table.commit(table.equality_deletes(["id", "k"], [(1, 7)], partition=(7,)))
    assert db.rows(f"SELECT * FROM {table.scan}") == [(2, 7)]


def test_one_position_delete_file_for_several_data_files(place, new_table):
    table = new_table(ID)
    files = [table.data([(n,) for n in range(start, start + 4)]) for start in (0, 10, 20)]
    table.commit(*files)
    # The same file under another spelling is another file.
    respelled = replace(files[2], path=f"file://{files[2].path}")
    table.commit(table.position_deletes({files[0]: [0, 0, 3], files[1]: [1], respelled: [0]}))
    table.commit(table.position_deletes({files[0]: [0, 1]}))
    assert ids(place.db, place.scan(table)) == [2, 10, 12, 13, 20, 21, 22, 23]


def test_a_vector_replaces_position_delete_files(db, new_table):
    table = new_table(ID)
    first, second = table.data([(0,), (1,), (2,)]), table.data([(10,), (11,)])
    table.commit(first, second)
    table.commit(table.position_deletes({first: [0], second: [0]}))
    table.version = 3
    table.commit(*table.vectors({first: [1]}))
    assert ids(db, table.scan) == [0, 2, 11]


def test_a_live_vector_beside_a_dead_one_in_one_puffin_file(db, new_table):
    table = new_table(ID, version=3)
    first, second = table.data([(0,), (1,), (2,)]), table.data([(10,), (11,)])
    table.commit(first, second)
    old, kept = table.vectors({first: [0], second: [1]})
    table.commit(old, kept)
    assert ids(db, table.scan) == [1, 2, 10]
    table.commit(*table.vectors({first: [0, 2]}), removed=[old])
    assert ids(db, table.scan) == [1, 10]


@pytest.mark.parametrize("data_format", FORMATS)
@pytest.mark.parametrize("delete_format", FORMATS)
def test_every_format_of_data_with_every_format_of_deletes(db, new_table, data_format, delete_format):
    table = new_table(ID, K)
    data = table.data([(n, n % 1000) for n in range(9000)], file_format=data_format)
    table.commit(data)
    table.commit(
        table.position_deletes({data: range(0, 9000, 7)}, file_format=delete_format),
        table.equality_deletes(["k"], [(k,) for k in range(150)], file_format=delete_format),
    )
    left = [n for n in range(9000) if n % 7 and n % 1000 >= 150]
    assert sorted(db.rows(f"SELECT id, _pos FROM {table.scan}")) == [(n, n) for n in left]


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        ("id BETWEEN 2450 AND 2550", range(2450, 2551)),
        ("id IN (3, 4, 1999, 2000, 4998, 4999)", [3, 4, 1999, 2000, 4998, 4999]),
        ("id > 3210 AND k = 2", range(3212, 5000, 10)),
    ],
)
def test_positions_count_from_the_start_of_the_file_whatever_is_skipped(
    db, new_table, tmp_path, version, where, wanted
):
    table = new_table(ID, K, version=version)
    table.commit(table.data([(-1, -1)] * 5))
    layout = {"row_group_size": 1000, "max_rows_per_page": 100, "write_page_index": True}
    data = table.data([(n, n % 10) for n in range(5000)], **layout)
    table.commit(data)
    table.commit(*by_position(table, {data: range(0, 5000, 3)}), table.equality_deletes(["k"], [(9,)]))
    left = [n for n in wanted if n % 3 and n % 10 != 9]
    query = f"SELECT id, _pos, _file, {'_row_id' if version == 3 else 'id + 5'} FROM {table.scan} WHERE {where}"
    expected = [(n, n, str(data.path), n + 5) for n in left]
    plan = plan_of(db, query, analyze=True)
    assert total(plan, r"row_groups_skipped=(\d+)") > 0
    assert total(plan, r"pages_skipped=(\d+)") > 0
    # The server now keeps the columns decoded. A new process skips as it did.
    assert sorted(db.rows(query)) == expected
    alone = json.loads(cli("sql", "--warehouse", tmp_path / "own", "--format", "json", query).stdout)
    assert sorted(tuple(row.values()) for row in alone) == expected


@pytest.mark.parametrize(("row_groups", "offsets"), [(1, False), (7, False), (7, True)])
def test_a_split_file_gives_each_row_once_at_its_position(place, new_table, version, row_groups, offsets):
    count = 210_000
    table = new_table(ID, column(2, "padding", "string"), version=version)
    rows = pa.table({"id": range(count), "padding": pa.repeat("x" * 160, count)})
    data = table.data(rows, row_group_size=count // row_groups, compression="none", use_dictionary=False)
    table.commit(data if offsets else replace(data, split_offsets=None))
    # Roaring bitmaps hold these as an array, as a run and as bits.
    deleted = {5, 29_999, 30_000, *range(70_000, 125_000), *range(140_000, count, 2)}
    table.commit(*by_position(table, {data: deleted}))
    left = set(range(count)) - deleted
    query = f"SELECT count(*), sum(id), count(*) FILTER (WHERE id <> _pos) FROM {place.scan(table)}"
    assert place.db.rows(query) == [(len(left), sum(left), 0)]
    assert total(plan_of(place.db, query), r"ScanExec.* tasks=(\d+)") > 1


@pytest.mark.parametrize("kind", ["positions", "vectors", "equality"])
def test_counts_limits_and_extremes_see_deletes(place, new_table, kind):
    table = new_table(ID, version=3 if kind == "vectors" else 2)
    files = [table.data([(n,) for n in range(start, start + 10)]) for start in (0, 10, 20)]
    table.commit(*files)
    if kind == "equality":
        table.commit(table.equality_deletes(["id"], [(n,) for n in range(30) if n not in (18, 19, 20, 21)]))
    else:
        table.commit(*by_position(table, {files[0]: range(10), files[1]: range(8), files[2]: range(2, 10)}))
    scan = place.scan(table)
    assert place.db.rows(f"SELECT count(*) FROM {scan}") == [(4,)]
    assert place.db.rows(f"SELECT min(id), max(id), count(id) FROM {scan}") == [(18, 21, 4)]
    assert sorted(place.db.rows(f"SELECT id FROM {scan} LIMIT 4")) == [(18,), (19,), (20,), (21,)]
    assert place.db.rows(f"SELECT 1 FROM {scan} LIMIT 3") == [(1,)] * 3
    assert place.db.rows(f"SELECT id FROM {scan} ORDER BY id DESC LIMIT 1") == [(21,)]


def test_each_delete_file_is_read_once_by_a_worker(place, new_table):
    table = new_table(ID, K)
    files = [table.data([(n + 12 * k, k) for k in range(30)]) for n in range(12)]
    table.commit(*files)
    table.commit(table.position_deletes({file: [29] for file in files}))
    for k in range(20):
        table.commit(table.equality_deletes(["k"], [(k,)]))
    scan = place.scan(table)
    plan = plan_of(place.db, f"SELECT sum(id) FROM {scan}", analyze=True)
    assert 21 <= total(plan, r"delete_files_read=(\d+)") <= 21 * (2 if place.s3 else 1)
    assert ids(place.db, scan) == list(range(12 * 20, 12 * 29))


def test_delete_files_are_pruned_with_their_partitions(db, new_table, version):
    table = new_table(ID, K, version=version, partition_by=[("k", "identity")])
    files = [table.data([(n, k) for n in range(3)], partition=(k,)) for k in range(4)]
    table.commit(*files)
    table.commit(
        *(delete for file in files for delete in by_position(table, {file: [0]})),
        *(table.equality_deletes(["id"], [(1,)], partition=file.partition) for file in files),
    )
    plan = plan_of(db, f"SELECT id FROM {table.scan} WHERE k = 2")
    assert "files=1 kept/3 skipped" in plan
    assert "deletes=2 kept/6 skipped" in plan
    assert ids(db, table.scan, "k = 2") == [2]


def test_equality_delete_files_are_pruned_by_their_keys(db, new_table):
    table = new_table(ID)
    table.commit(*(table.data([(n,), (n + 1,)]) for n in (0, 10, 20)))
    table.commit(*(table.equality_deletes(["id"], [(n,)]) for n in (0, 10, 20)))
    assert "deletes=1 kept/2 skipped" in plan_of(db, f"SELECT id FROM {table.scan} WHERE id BETWEEN 10 AND 11")
    assert ids(db, table.scan, "id BETWEEN 10 AND 11") == [11]


@dataclass
class Live:
    """A file in the model: its rows, or what it deletes."""

    file: File
    sequence: int
    content: object
    keys: tuple = ()


class History:
    """Random commits to a table, and the rows that the specification then gives it."""

    COLUMNS = (ID, K, column(3, "s", "string"), column(4, "p", "int"))
    SPECS = ([], [("p", "identity")], [("p", "truncate[2]")])

    def __init__(self, new_table, seed):
        self.random = random.Random(seed)
        self.table = new_table(*self.COLUMNS)
        for spec in self.SPECS[1:]:
            self.table.repartition(*spec)
        self.data, self.positions, self.vectors, self.equalities = [], [], [], []
        self.next_id = 0

    def rows(self):
        return Counter(row for data in self.data for row in self._left(data))

    def commit(self):
        self.added, self.removed = [], []
        steps = [self._append, self._delete_positions, self._delete_keys, self._compact]
        for step in self.random.choices(steps, [4, 3, 3, 1], k=3) if self.data else [self._append] * 3:
            step(self.table.sequence + 1)
        kept = [file for file in self.added if file not in self.removed]
        return self.table.commit(*kept, removed=self.removed)

    def _left(self, data):
        def same_scope(delete):
            return (delete.file.spec_id, delete.file.partition) == (data.file.spec_id, data.file.partition)

        gone = self._gone(data)
        equalities = [
            each
            for each in self.equalities
            if each.sequence > data.sequence and (same_scope(each) or not each.file.spec_id)
        ]
        return [
            row
            for position, row in enumerate(data.content)
            if position not in gone and not any(tuple(row[n] for n in each.keys) in each.content for each in equalities)
        ]

    def _gone(self, data):
        def naming(deletes):
            return [each.content[data.file] for each in deletes if data.file in each.content]

        return {position for each in naming(self.vectors) or naming(self.positions) for position in each}

    def _row(self, p):
        self.next_id += 1
        return (self.next_id, self.random.choice([None, *range(-3, 4)]), self.random.choice([None, "", "a", "é"]), p)

    def _scope(self):
        spec_id, p = self.random.randrange(3), self.random.choice([None, 0, 1])
        return p, {"spec_id": spec_id, "partition": [(), (p,), (p and p - p % 2,)][spec_id]}

    def _add(self, to, file, *rest):
        self.added.append(file)
        to.append(Live(file, *rest))

    def _remove(self, source, live):
        self.removed.append(live.file)
        source.remove(live)

    def _append(self, sequence):
        p, scope = self._scope()
        rows = [self._row(p) for _ in range(self.random.randint(1, 20))]
        self._add(self.data, self.table.data(rows, file_format=self.random.choice(FORMATS), **scope), sequence, rows)

    def _delete_keys(self, sequence):
        p, scope = self._scope()
        keys = self.random.choice([(0,), (1,), (1, 2), (1, 3)])
        rows = [row for data in self.data for row in data.content]
        values = [tuple(row[n] for n in keys) for row in [*self.random.choices(rows, k=2), self._row(p)]]
        file = self.table.equality_deletes([self.COLUMNS[n].name for n in keys], values, **scope)
        self._add(self.equalities, file, sequence, values, keys)

    def _delete_positions(self, sequence):
        first = self.random.choice(self.data).file
        targets = [d for d in self.data if (d.file.spec_id, d.file.partition) == (first.spec_id, first.partition)][-2:]
        chosen = {data.file: self.random.choices(range(data.file.records), k=2) for data in targets}
        if self.table.version == 2:
            self._add(self.positions, self.table.position_deletes(chosen), sequence, chosen)
            return
        merged = {data.file: self._gone(data) | set(chosen[data.file]) for data in targets}
        for old in [each for each in self.vectors if each.content.keys() & merged.keys()]:
            self._remove(self.vectors, old)
        for target, file in zip(merged, self.table.vectors(merged), strict=True):
            self._add(self.vectors, file, sequence, {target: merged[target]})

    def _compact(self, _):
        """Rewrites a file under its old sequence number, so that equality deletes go on applying to it."""
        old = self.random.choice(self.data)
        rows = [row for position, row in enumerate(old.content) if position not in self._gone(old)]
        if rows:
            scope = {"spec_id": old.file.spec_id, "partition": old.file.partition}
            self._add(self.data, self.table.data(rows, sequence=old.sequence, **scope), old.sequence, rows)
            self._remove(self.data, old)
            for vector in [each for each in self.vectors if old.file in each.content]:
                self._remove(self.vectors, vector)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_history_of_mixed_deletes(place, new_table, seed):
    history = History(new_table, seed)
    expected = {}
    for number in range(14):
        history.table.version = 2 if number < 7 else 3
        snapshot = history.commit()
        expected[snapshot] = history.rows()
    db = place.db
    location = place.publish(history.table.folder)
    db.query(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{location}' OPTIONS (allow_moved_paths = 'true')")
    for snapshot, rows in list(expected.items())[6::7] if place.s3 else expected.items():
        assert Counter(db.rows(f"SELECT * FROM t AT(SNAPSHOT => {snapshot})")) == rows, snapshot
    assert ids(db, "t", "k > 0 AND p = 1") == sorted(n for n, k, _, p in history.rows() if (k or 0) > 0 and p == 1)


def test_a_filter_never_fails_on_a_deleted_row(db, new_table):
    table = new_table(ID, column(2, "text", "string"))
    table.commit(table.data([(1, "1"), (7, "bad")]))
    table.commit(table.equality_deletes(["id"], [(7,)]))
    assert ids(db, table.scan, "text::INT > 0 AND id IN (1, 2)") == [1]


def test_null_counts_that_leave_out_null_parents(db, new_table):
    table = new_table(ID, column(2, "s", struct_of(column(3, "a", "int"))))
    data = table.data([(1, {"a": 5}), (2, None)], file_format="orc")
    # What Java records for an ORC file.
    data.metrics["null_value_counts"][3], data.metrics["value_counts"][3] = 0, 1
    table.commit(data)
    assert ids(db, table.scan, "s['a'] IS NULL") == [2]
    table.commit(table.equality_deletes(["s.a"], [({"a": None},)]))
    assert ids(db, table.scan) == [1]
