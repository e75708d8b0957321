"""A random history of one table, against a model in memory: its rows, the reported counts, and row lineage.

It plays a shuffled deck, so each has every kind of step. `CALVE_MODEL_SEEDS=10-20` plays those seeds.
"""

import copy
import itertools
import os
import random
from collections import Counter
from dataclasses import dataclass, field, replace

from model import POOLS, WIDER, Field, compare, condition, containers, dotted, follow, leaves, put

FIRST_SEED, _, LAST_SEED = os.environ.get("CALVE_MODEL_SEEDS", "0").partition("-")
SEEDS = range(int(FIRST_SEED), int(LAST_SEED or FIRST_SEED) + 1)
MODES = ["merge-on-read", "copy-on-write"]
KEY = 1
TRANSFORMS = {
    "INT": ["{}", "BUCKET(2, {})", "TRUNCATE(3, {})"],
    "BIGINT": ["BUCKET(2, {})"],
    "STRING": ["{}", "TRUNCATE(1, {})"],
    "DATE": ["{}", "MONTH({})"],
    "FLOAT": ["{}"],
    "DOUBLE": ["{}"],
}
# Rows from before an upgrade get their lineage with their branch's next commit.
UNASSIGNED = "unassigned"


@dataclass(frozen=True)
class Row:
    """The lineage is as last read. None stands for a value that must be new."""

    values: dict
    row_id: object = None
    sequence: object = None


@dataclass(frozen=True)
class Snapshot:
    id: int
    rows: dict[int, Row]


@dataclass
class Table:
    """All that ROLLBACK takes back."""

    schema: Field
    version: int
    rows: dict[int, Row] = field(default_factory=dict)
    # The transform of each partitioned field, by its id.
    partitioning: dict[int, str] = field(default_factory=dict)
    # Fields that a partition spec or a sort order has used, which other engines need to stay.
    used: set[int] = field(default_factory=lambda: {KEY})


def keys_of(rows):
    return [(key,) for key in sorted(rows)]


class History:
    # Whether a commit that is not the history's own may give rows their lineage.
    is_tidied = False

    def __init__(self, db, onlooker, seed, version, mode):
        self.db, self.onlooker = db, onlooker
        self.chance = random.Random(f"{seed} {version} {mode}")
        self.field_ids, self.keys = itertools.count(KEY), itertools.count()
        new = self.new_field
        columns = [new("BIGINT", name="id"), *map(new, ["INT", "FLOAT", "STRING", "DATE", "DECIMAL(5, 2)"])]
        columns += [new(kind, new("INT"), new("STRING")) for kind in ("OBJECT", "ARRAY", "MAP")]
        self.table = Table(Field(0, "", "OBJECT", columns), version)
        self.branch, self.in_transaction, self.mode = "main", False, mode
        # The snapshots of each branch, oldest first.
        self.branches = {"main": []}
        self.row_ids, self.sequence = set(), 0
        others = ", ".join(f"{each.name} {each.type}" for each in columns[1:])
        self.run(
            f"CREATE TABLE t (id BIGINT NOT NULL, {others}) ICEBERG_VERSION = {version}"
            f" ENABLE_ICEBERG_MERGE_ON_READ = {mode == 'merge-on-read'}"
        )

    def play(self, *more):
        changes = [self.insert, self.delete, self.update, self.merge]
        rest = [self.overwrite, self.truncate, self.switch_mode, self.sort, self.side_branch, self.roll_back, *more]
        deck = [*changes * 2, *rest, *self.evolutions(), self.repartition, self.commit, self.abort]
        self.chance.shuffle(deck)
        for step in [self.repartition, self.insert, self.insert, *deck]:
            self.take(step)
        if self.table.version == 2:
            later = self.chance.sample([*changes, self.commit, self.side_branch, self.add], 3)
            for step in [self.delete, self.upgrade, *later, self.roll_back, self.update]:
                self.take(step)

    def check_the_past(self):
        for snapshot in self.chance.sample(self.branches["main"], 2):
            assert self.db.rows(f"SELECT id FROM t AT(SNAPSHOT => {snapshot.id}) ORDER BY id") == keys_of(snapshot.rows)

    def take(self, step):
        if len(self.table.rows) < 6 and step not in (self.insert, self.repartition):
            self.take(self.insert)
        step()
        self.check()

    def run(self, sql):
        # Pytest shows these with a failure, as a script that repeats it.
        print(f"{sql};")
        return self.db.query(sql)

    def count(self, sql):
        return self.run(sql).column(0)[0].as_py()

    # Checks

    def assert_rows(self, answer, table):
        schema = table.schema
        assert answer.column_names == [each.name for each in schema.members]
        found = Counter(map(schema.found, answer.to_pylist()))
        assert found == Counter(schema.expected(row.values) for row in table.rows.values())

    def check(self):
        with_lineage = self.table.version == 3 and not self.in_transaction
        lineage = ["_row_id", "_last_updated_sequence_number"] * with_lineage
        answer = self.db.query(f"SELECT {', '.join(['*', *lineage])} FROM t")
        self.assert_rows(answer.drop_columns(lineage), self.table)
        if self.in_transaction:
            return
        snapshots = self.branches[self.branch]
        heads = self.heads()
        moved = self.branch in heads and heads[self.branch] not in [each.id for each in snapshots[-1:]]
        if with_lineage:
            self.check_lineage([row.values() for row in answer.select(["id", *lineage]).to_pylist()], moved)
        else:
            self.table.rows = {key: Row(row.values, UNASSIGNED, UNASSIGNED) for key, row in self.table.rows.items()}
        if moved:
            snapshots.append(Snapshot(heads[self.branch], dict(self.table.rows)))
        assert heads == {name: each[-1].id for name, each in self.branches.items() if each}

    def heads(self):
        return dict(self.db.rows("SELECT name, snapshot_id FROM t$refs"))

    def check_lineage(self, found, committed):
        rows, newest = self.table.rows, self.sequence
        for key, row_id, sequence in found:
            row = rows[key]
            if row.row_id == UNASSIGNED and not committed:
                assert row_id is None or self.is_tidied, key
                continue
            assert None not in (row_id, sequence), key
            if row.row_id in (None, UNASSIGNED):
                may_be_known = self.is_tidied and row.row_id == UNASSIGNED
                assert row_id not in self.row_ids or may_be_known, f"row {key} got an id that was given before"
            else:
                assert row_id == row.row_id, f"row {key} lost its id"
            if row.sequence is None:
                assert sequence > newest, f"row {key} changed, and its sequence number did not"
            elif row.sequence != UNASSIGNED:
                assert sequence == row.sequence, f"row {key} did not change, and its sequence number did"
            rows[key] = Row(row.values, row_id, sequence)
            self.row_ids.add(row_id)
            self.sequence = max(self.sequence, sequence)

    # Rows

    @property
    def columns(self):
        return self.table.schema.members

    def some_columns(self, count):
        others = [each for each in self.columns if each.id != KEY]
        return self.chance.sample(others, min(count, len(others)))

    def new_row(self, values):
        return Row({each.id: each.write_default for each in self.columns} | values)

    def change(self, key, values):
        row = self.table.rows[key]
        self.table.rows[key] = replace(row, values=row.values | values, sequence=None)

    def values(self, columns):
        """A value for each column, by its id, and their SQL."""
        values, texts = {}, []
        for each in columns:
            if each.write_default is not None and self.chance.random() < 0.3:
                values[each.id] = each.write_default
                texts.append("DEFAULT")
            else:
                values[each.id] = each.draw(self.chance)
                texts.append(each.literal(values[each.id]))
        return values, texts

    def assignments(self, flags=None):
        """A SET list, and a function from a row to its new values. `flags` is the source of a MERGE, by key."""
        columns = self.some_columns(2)
        values, texts = self.values(columns)
        ways = list(leaves(self.table.schema))
        # One more column or field takes its value from the old row, or from the source.
        target = self.chance.choice([way for way in ways if way[0].id not in (KEY, *values)])
        origin = self.chance.choice([way for way in ways if way[-1].kind == target[-1].kind])
        from_source = flags and target[-1].kind in ("INT", "BIGINT")
        pairs = [f"{each.name} = {text}" for each, text in zip(columns, texts, strict=True)]
        pairs.append(f"{dotted(target)} = {'s.flag' if from_source else f't.{dotted(origin)}'}")

        def assign(row):
            return put(target, row, flags[row[KEY]] if from_source else follow(origin, row)) | values

        return ", ".join(pairs), assign

    def selection(self, joined_by):
        """The end of a DELETE or an UPDATE, and the keys of the rows that it selects."""
        rows, chance = self.table.rows, self.chance
        sql, test = condition(chance, self.table.schema)
        chosen = {key for key, row in rows.items() if test(row.values)}
        match chance.choice(["plain", "plain", "range", "subquery", "not exists", "join", "limit"]):
            case "range":
                limit = chance.choice(sorted(rows))
                return f"WHERE id <= {limit}", {key for key in rows if key <= limit}
            case "limit":
                return f"WHERE {sql} ORDER BY id DESC LIMIT 3", set(sorted(chosen)[-3:])
            case "subquery":
                return f"WHERE id IN (SELECT id + 1 FROM t WHERE {sql})", {key + 1 for key in chosen} & set(rows)
            case "not exists":
                alone = {key for key in rows if key - 1 not in rows}
                return "WHERE NOT EXISTS (SELECT 1 FROM t AS u WHERE u.id + 1 = t.id)", alone
            case "join":
                keys = chance.sample(sorted(rows), len(rows) // 2)
                source = ", ".join(f"({key})" for key in [-1, *keys])
                return f"{joined_by} (VALUES {source}) s (wanted) WHERE id = wanted AND {sql}", chosen & set(keys)
            case _:
                return f"WHERE {sql}", chosen

    def insert(self, verb="INSERT"):
        columns = self.some_columns(len(self.columns) - self.chance.randint(1, 3))
        tuples = []
        for key in itertools.islice(self.keys, self.chance.randint(6, 12)):
            values, texts = self.values(columns)
            self.table.rows[key] = self.new_row(values | {KEY: key})
            tuples.append(f"({', '.join([str(key), *texts])})")
        names = ", ".join(["id", *(each.name for each in columns)])
        assert self.count(f"{verb} INTO t ({names}) VALUES {', '.join(tuples)}") == len(tuples)

    def overwrite(self):
        old, self.table.rows = self.table.rows, {}
        if self.chance.random() < 0.5:
            self.insert("INSERT OVERWRITE")
            return
        sql, test = condition(self.chance, self.table.schema)
        self.table.rows = {key: Row(row.values) for key, row in old.items() if test(row.values)}
        assert self.count(f"INSERT OVERWRITE INTO t SELECT * FROM t WHERE {sql}") == len(self.table.rows)

    def truncate(self):
        self.run("TRUNCATE TABLE t")
        self.table.rows = {}

    def delete(self):
        where, keys = self.selection("USING")
        assert self.count(f"DELETE FROM t {where}") == len(keys)
        self.table.rows = {key: row for key, row in self.table.rows.items() if key not in keys}

    def update(self):
        (sql, assign), (where, keys) = self.assignments(), self.selection("FROM")
        assert self.count(f"UPDATE t SET {sql} {where}") == len(keys)
        for key in keys:
            self.change(key, assign(self.table.rows[key].values))

    def merge(self):
        rows, chance = self.table.rows, self.chance
        keys = [*chance.sample(sorted(rows), len(rows) // 2), *itertools.islice(self.keys, 4)]
        source = {key: chance.choice([None, 0, 1, 1]) for key in keys}
        counts, clauses = Counter(), []

        def target_clauses(when, keys, actions):
            """Each row takes the first clause whose condition it meets."""
            for number, action in enumerate(actions, start=1):
                sql, test = condition(chance, self.table.schema, depth=1)
                bare = number == len(actions) and action == "updated" and chance.random() < 0.5
                assignments, assign = self.assignments(source if when == "MATCHED" else None)
                then = "DELETE" if action == "deleted" else f"UPDATE SET {assignments}"
                clauses.append(f"WHEN {when}{'' if bare else f' AND {sql}'} THEN {then}")
                taken = {key for key in keys if bare or test(rows[key].values)}
                keys = keys - taken
                counts[action] += len(taken)
                for key in taken:
                    if action == "deleted":
                        del rows[key]
                    else:
                        self.change(key, assign(rows[key].values))

        def actions():
            return chance.sample(["deleted", "updated", "updated"], chance.randint(0, 3))

        matched, unmatched, missing = set(rows) & set(source), set(rows) - set(source), set(source) - set(rows)
        target_clauses("MATCHED", matched, actions())
        for flag in chance.sample([0, 1], chance.randint(0 if clauses else 1, 2)):
            columns = self.some_columns(4)
            values, texts = self.values(columns)
            names = ", ".join(each.name for each in columns)
            clauses.append(
                f"WHEN NOT MATCHED AND s.flag = {flag} THEN INSERT (id, {names}) VALUES (s.id, {', '.join(texts)})"
            )
            taken = [key for key in missing if compare("=", source[key], flag)]
            rows |= {key: self.new_row(values | {KEY: key}) for key in taken}
            counts["inserted"] += len(taken)
        target_clauses("NOT MATCHED BY SOURCE", unmatched, actions() if chance.random() < 0.6 else [])

        tuples = ", ".join(f"({key}, {'NULL::INT' if flag is None else flag})" for key, flag in source.items())
        using = f"(VALUES {tuples}) s (id, flag)"
        if not self.in_transaction and chance.random() < 0.5:
            self.run(f"CREATE OR REPLACE TABLE s AS SELECT * FROM {using}")
            using = "s"
        [reported] = self.run(f"MERGE INTO t USING {using} ON t.id = s.id {' '.join(clauses)}").to_pylist()
        expected = {f"rows_{action}": counts[action] for action in ("inserted", "updated", "deleted")}
        assert reported == {"rows_affected": counts.total(), **expected}

    # Evolution

    def new_field(self, kind, *members, name=None):
        number = next(self.field_ids)
        return Field(number, name or f"c{number}", kind, list(members))

    def evolutions(self):
        return [self.add, self.add, self.drop, self.rename, self.move, self.widen, self.set_default]

    def pick(self, fits):
        """The path of some field, at any depth, with the object that holds it, and the field."""
        return self.chance.choice(
            [
                (prefix + member.name, parent, member)
                for prefix, parent in containers(self.table.schema)
                for member in parent.members
                if member.id != KEY and fits(parent, member)
            ]
        )

    def add(self):
        prefix, parent = self.chance.choice([("", self.table.schema), *containers(self.table.schema)])
        kind = self.chance.choice([*WIDER, "STRING", "DATE", "OBJECT"])
        new = self.new_field(kind, *([self.new_field("INT")] if kind == "OBJECT" else []))
        default = ""
        if self.table.version == 3 and kind in POOLS:
            new.initial_default = new.write_default = self.chance.choice(POOLS[kind][:2])
            default = f" DEFAULT {new.literal(new.write_default)}"
        self.run(f"ALTER TABLE t ADD COLUMN {prefix}{new.name} {new.type}{default}")
        parent.members.append(new)

    def drop(self):
        def unused(member):
            return member.id not in self.table.used and all(map(unused, member.members))

        path, parent, member = self.pick(lambda parent, member: len(parent.members) > 1 and unused(member))
        self.run(f"ALTER TABLE t DROP COLUMN {path}")
        parent.members.remove(member)
        if self.chance.random() < 0.5:
            # The same name must not bring the old values back.
            parent.members.append(self.new_field("INT", name=member.name))
            self.run(f"ALTER TABLE t ADD COLUMN {path} INT")

    def rename(self):
        path, _, member = self.pick(lambda *_: True)
        member.name = f"r{next(self.field_ids)}"
        self.run(f"ALTER TABLE t RENAME COLUMN {path} TO {member.name}")

    def move(self):
        path, parent, member = self.pick(lambda *_: True)
        self.run(f"ALTER TABLE t ALTER COLUMN {path} FIRST")
        parent.members.sort(key=lambda each: each is not member)

    def widen(self):
        path, _, member = self.pick(lambda _, member: member.kind in WIDER)
        member.kind = WIDER[member.kind]
        self.run(f"ALTER TABLE t ALTER COLUMN {path} TYPE {member.kind}")

    def set_default(self):
        if self.table.version == 3:
            path, _, member = self.pick(lambda parent, member: parent is self.table.schema and member.kind in POOLS)
            member.write_default = self.chance.choice(POOLS[member.kind][:2])
            self.run(f"ALTER TABLE t ALTER COLUMN {path} SET DEFAULT {member.literal(member.write_default)}")

    def repartition(self):
        partitioning = self.table.partitioning
        ways = {way[-1].id: way for way in leaves(self.table.schema)}
        old = self.chance.choice([None, *partitioning])
        if old:
            self.run(f"ALTER TABLE t DROP PARTITION FIELD {partitioning.pop(old).format(dotted(ways[old]))}")
        new = self.chance.choice([n for n, way in ways.items() if way[-1].kind in TRANSFORMS and n not in partitioning])
        partitioning[new] = self.chance.choice(TRANSFORMS[ways[new][-1].kind])
        self.table.used.add(new)
        self.run(f"ALTER TABLE t ADD PARTITION FIELD {partitioning[new].format(dotted(ways[new]))}")

    def sort(self):
        way = self.chance.choice(list(leaves(self.table.schema)))
        self.table.used.add(way[-1].id)
        self.run(f"ALTER TABLE t CLUSTER BY ({dotted(way)} {self.chance.choice(['ASC', 'DESC'])})")

    def switch_mode(self):
        other = MODES[1 - MODES.index(self.mode)]
        statement = self.chance.choice(["delete", "update", "merge"])
        self.run(f"ALTER TABLE t SET TBLPROPERTIES ('write.{statement}.mode' = '{other}')")
        self.take(getattr(self, statement))

    def upgrade(self):
        self.run("ALTER TABLE t SET ICEBERG_VERSION = 3")
        self.table.version = 3

    # History

    def some_changes(self, *others):
        for step in self.chance.sample([self.insert, self.delete, self.update, self.update, self.merge, *others], 3):
            self.take(step)

    def transaction(self, end):
        before = copy.deepcopy(self.table)
        self.run("BEGIN")
        self.in_transaction = True
        self.some_changes(self.overwrite, self.add, self.repartition)
        self.assert_rows(self.onlooker.query("SELECT * FROM t"), before)
        self.run(end)
        self.in_transaction = False
        return before

    def commit(self):
        self.transaction("COMMIT")

    def abort(self):
        self.table = self.transaction("ROLLBACK")

    def side_branch(self):
        main = self.branches["main"]
        name = f"b{len(self.branches)}"
        self.run(f"ALTER TABLE t CREATE BRANCH {name}")
        self.run(f"ALTER SESSION SET BRANCH = '{name}'")
        self.branch, self.branches[name] = name, list(main)
        self.some_changes(self.rename)
        self.run("ALTER SESSION UNSET BRANCH")
        self.branch, self.table.rows = "main", dict(main[-1].rows)
        if self.chance.random() < 0.5:
            self.check()
            self.run(f"ALTER TABLE t FAST FORWARD main TO {name}")
            self.reset_main(self.branches[name])

    def roll_back(self):
        main = self.branches["main"]
        kept = main[: -self.chance.randint(1, 3)] or main[:1]
        self.run(f"ALTER TABLE t EXECUTE rollback_to_snapshot({kept[-1].id})")
        self.reset_main(kept)

    def reset_main(self, snapshots):
        self.branches["main"], self.table.rows = list(snapshots), dict(snapshots[-1].rows)
