"""Random histories on servers whose upkeep never pauses, and keeps no history that nothing holds."""

import pytest
from adbc_driver_flightsql import dbapi
from histories import SEEDS, History, keys_of
from upkeep import EAGER, done_by_upkeep, surplus

import harness.spark
import specification
from harness import calve
from harness.storage import Storage, folder_of
from harness.waiting import until
from people import new_name

TAGS = 4


class TidiedHistory(History):
    """Only tags and clones hold earlier states."""

    is_tidied = True

    def __init__(self, *args):
        super().__init__(*args)
        # The keys of the rows that each must have.
        self.tags, self.clones = {}, {}

    def chores(self):
        procedures = ["optimize", "rewrite_manifests", "expire_snapshots", "remove_orphan_files"]
        statements = [f"ALTER TABLE t EXECUTE {each}" for each in procedures]
        statements += ["ALTER TABLE t ADD SEARCH OPTIMIZATION", "ANALYZE t"]
        return [self.clone, self.clone, *(lambda sql=sql: self.run(sql) for sql in statements)]

    def heads(self):
        """Each branch's last snapshot that changed any row."""
        rows_id = "coalesce(summary['calve.rows-of']::BIGINT, snapshot_id)"
        return dict(
            self.db.rows(
                f"SELECT name, {rows_id} FROM t$refs JOIN t$snapshots USING (snapshot_id) WHERE type = 'BRANCH'"
            )
        )

    def check(self):
        super().check()
        main = self.branches["main"]
        if main and self.branch == "main" and not self.in_transaction and tag_of(main[-1]) not in self.tags:
            self.run(f"ALTER TABLE t CREATE TAG {tag_of(main[-1])}")
            self.tags[tag_of(main[-1])] = keys_of(main[-1].rows)
        while len(self.tags) > TAGS:
            oldest = next(iter(self.tags))
            assert self.db.rows(f"SELECT id FROM t FOR VERSION AS OF '{oldest}' ORDER BY id") == self.tags.pop(oldest)
            self.run(f"ALTER TABLE t DROP TAG {oldest}")

    def clone(self):
        name = f"clone{len(self.clones)}"
        self.run(f"CREATE TABLE {name} CLONE t")
        self.clones[name] = keys_of(self.table.rows)

    def transaction(self, end):
        before = super().transaction("SELECT 1")
        try:
            self.run(end)
        except dbapi.Error as error:
            # Its files were rewritten between its first read and its first write.
            if not calve.is_conflict(error):
                raise
            self.table = before
        return before

    def roll_back(self):
        main = self.branches["main"]
        last = self.chance.choice([at for at, snapshot in enumerate(main) if tag_of(snapshot) in self.tags])
        self.run(f"ALTER TABLE t EXECUTE set_current_snapshot(ref => '{tag_of(main[last])}')")
        self.reset_main(main[: last + 1])


def tag_of(snapshot):
    return f"s{snapshot.id}"


@pytest.fixture
def tidying(request, tmp_path):
    if request.param == "serve":
        with calve.server("serve", "--warehouse", tmp_path / "w", log=tmp_path / "serve.log", env=EAGER) as server:
            yield server, None
    else:
        with calve.cluster(tmp_path, env=EAGER) as cluster:
            yield cluster.coordinator, cluster.s3


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("tidying", "version", "mode"),
    [("serve", 2, "merge-on-read"), ("cluster", 3, "merge-on-read")],
    indirect=["tidying"],
)
def test_a_random_history_with_upkeep(tidying, duck, spark, version, mode, seed):
    (server, s3), name = tidying, new_name()
    with server.session(name) as db, server.session(name) as onlooker, duck.cursor() as reader:
        db.query(f"ALTER DATABASE {name} SET DATA_RETENTION_TIME_IN_DAYS = 0")
        history = TidiedHistory(db, onlooker, (seed, "upkeep"), version, mode)
        history.play(*history.chores())
        assert {"optimize", "expire_snapshots"} <= done_by_upkeep(db, "t")

        db.query("ALTER ACCOUNT SET ENABLE_FILE_DELETION = FALSE")
        storage, locations = Storage(s3), {table: db.metadata_location(table) for table in ["t", *history.clones]}
        refs = storage.metadata(locations["t"])["refs"]
        wanted = history.tags | {name: keys_of(each[-1].rows) for name, each in history.branches.items()}
        states = [("t", refs[name]["snapshot-id"], keys) for name, keys in wanted.items()]
        states += [
            (name, storage.metadata(locations[name])["current-snapshot-id"], keys)
            for name, keys in history.clones.items()
        ]
        retained = {it["snapshot-id"] for it in storage.metadata(locations["t"])["snapshots"]}
        for snapshot in retained - {it["snapshot-id"] for it in refs.values()}:
            states.append(("t", snapshot, db.rows(f"SELECT id FROM t AT(SNAPSHOT => {snapshot}) ORDER BY id")))
        if s3:
            reader.execute(s3.duckdb_secret)
            harness.spark.mirror(spark, s3, s3.bucket)
        for table, snapshot, keys in states:
            assert db.rows(f"SELECT id FROM {table} AT(SNAPSHOT => {snapshot}) ORDER BY id") == keys
            scan = "SELECT id FROM iceberg_scan(?, snapshot_from_id => ?) ORDER BY id"
            assert reader.execute(scan, [locations[table], snapshot]).fetchall() == keys
            frame = spark.read.format("iceberg").option("snapshot-id", snapshot).load(locations[table])
            assert sorted(map(tuple, frame.select("id").collect())) == keys
        specification.check(locations["t"], s3)

        db.query("ALTER ACCOUNT UNSET ENABLE_FILE_DELETION")
        for ref, head in refs.items():
            if ref != "main":
                db.query(f"ALTER TABLE t DROP {head['type']} {ref}")
        db.run("".join(f"DROP TABLE {each};\n" for each in history.clones) + "DROP TABLE IF EXISTS s")
        everything = folder_of(locations["t"]).rpartition("/")[0]
        until("all else to expire", lambda: db.rows("SELECT count(*) FROM t$snapshots") == [(1,)], pause=0.5)
        until("its files to go", lambda: surplus(db, "t", storage, everything) == set(), pause=0.5)
        history.assert_rows(db.query("SELECT * FROM t"), history.table)
