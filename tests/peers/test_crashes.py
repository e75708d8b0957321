"""Crashes at the steps of a commit, power cuts and a full disk, which `harness/disk.c` brings upon real processes.

Each crash starts from the same tables. Every step of the store is tried, and of the steps on the tables' files those
that `STRIDES` picks. `CALVE_CRASH_STEPS=all` tries them all.
"""

import itertools
import json
import os
import re
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

import grpc
import job_client
import pytest
from adbc_driver_flightsql import dbapi

from harness import calve, disk, services
from harness.machine import Clustered, Embedded, Image
from harness.waiting import until
from people import new_name
from readers import PyIceberg

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the disk is a library for Linux's LD_PRELOAD")

# `b` is empty, so that a write to it must also make a new folder durable.
SETUP = """
    CREATE TABLE a (id INT, note STRING);
    CREATE TABLE b (id INT, note STRING);
    INSERT INTO a VALUES (1, 'old'), (2, 'old')
"""
OLD = {"a": [(1, "old"), (2, "old")], "b": []}
LATER_ROW = (9, "later")


class Change(NamedTuple):
    sql: str
    # The rows that it leaves in each table that it writes.
    new: dict


CHANGES = {
    "insert": Change("INSERT INTO b VALUES (3, 'new')", {"b": [(3, "new")]}),
    "update": Change("UPDATE a SET note = 'new' WHERE id = 1", {"a": [(1, "new"), (2, "old")]}),
    "transaction": Change(
        "BEGIN; DELETE FROM a WHERE id = 1; INSERT INTO b VALUES (1, 'new'); COMMIT",
        {"a": [(2, "old")], "b": [(1, "new")]},
    ),
}
# A file takes about six steps, so these strides fall on a different one in each file.
STRIDES = {
    "sqlite": {"insert": 1, "update": 5, "transaction": 13},
    "etcd": {"insert": 5, "update": 11, "transaction": 29},
}


class Damage(AssertionError):
    pass


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return disk.build(tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="module")
def sqlite(library, tmp_path_factory):
    return Subject(Embedded(disk.Disk(library, tmp_path_factory.mktemp("crashes-sqlite"))))


@pytest.fixture(scope="module")
def etcd(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashes-etcd")
    with services.etcd(folder) as url:
        yield Subject(Clustered(disk.Disk(library, folder), url, folder))


def shape(image):
    """An image without what is random in it, so that crashes that leave the same state cost one check."""

    def plain(name):
        return re.sub(r"[0-9a-f-]{12,}", "*", name)

    def size(path, contents):
        return len(contents or b"") if ".sqlite" in path.name else bool(contents)

    files = sorted((plain(str(path)), size(path, contents)) for path, contents in image.tree.items())
    keys = sorted(plain(key.decode()) for key in image.keys if b"journal/" not in key)
    return *(file for file in files if not file[0].endswith("-shm")), *keys


class Subject:
    """A machine whose tables were made on its disk, and have been through a power cut since."""

    def __init__(self, machine):
        self.machine = machine
        assert machine.run(SETUP).error == ""
        self.start = Image(machine.disk.after_power_cut(), machine.keys())

    def reset(self):
        self.machine.load(self.start)

    def attempt(self, change, crash_at, seen):
        """Runs the change, and checks each state that it may leave whose shape is not in `seen`.

        Gives the step of the crash, if it came to one, and which of "old" and "new" were found.
        """
        machine = self.machine
        run = machine.run(f"{change.sql}; SELECT true AS acknowledged", crash_at)
        acknowledged = run.results == [[{"acknowledged": True}]]
        assert run.crash or (acknowledged and not run.error), run.error

        keys, found = machine.keys(), set()
        trees = {
            "a power cut": machine.disk.after_power_cut(),
            "a power cut that keeps names": machine.disk.after_power_cut_with_names(),
            "a kill": machine.disk.as_left(),
        }
        for fate, tree in trees.items():
            image = Image(tree, keys)
            if (acknowledged, shape(image)) in seen:
                continue
            seen.add((acknowledged, shape(image)))
            try:
                found.add(self.check(image, change, acknowledged))
            except Damage as damage:
                moment = f"at step {crash_at}, {run.crash}" if run.crash else "after the end"
                raise Damage(f"{fate} {moment}: {damage}") from None
        return run.crash, found

    def check(self, image, change, acknowledged):
        """Starts Calve on the image, reads the tables, writes to them and reads them again."""
        tables = list(change.new)
        read = [f"SELECT id, note FROM {table} ORDER BY id" for table in tables]
        locate = [f"SELECT SYSTEM$GET_ICEBERG_TABLE_INFORMATION('{table}') AS it" for table in tables]
        write = [f"INSERT INTO {table} VALUES {LATER_ROW}" for table in tables]
        self.machine.load(image)
        run = self.machine.run("; ".join(read + locate + write + read))
        if run.error:
            raise Damage(f"Calve fails with {run.error}")

        results = (([tuple(row.values()) for row in result]) for result in run.results)
        rows, places, later = ({table: next(results) for table in tables} for _ in range(3))
        is_new = rows == change.new
        if not is_new and rows != {table: OLD[table] for table in tables}:
            raise Damage(f"the rows are neither the old nor the new: {rows}")
        if acknowledged and not is_new:
            raise Damage("an acknowledged write is lost")
        if later != {table: [*rows[table], LATER_ROW] for table in tables}:
            raise Damage(f"the next write turns {rows} into {later}")
        if is_new:
            for table, [(information,)] in places.items():
                theirs = sorted(PyIceberg().rows(json.loads(information)["metadataLocation"]))
                if theirs != rows[table]:
                    raise Damage(f"PyIceberg finds {theirs} in {table}")
        return "new" if is_new else "old"

    def sweep(self, change, part, stride, seen):
        """Crashes ever later, until the change runs to its end. Gives each crash, with what was found after it."""
        crashes = []
        for number in itertools.count(stride, stride):
            self.reset()
            crash, found = self.attempt(change, (part, number), seen)
            if crash is None:
                return crashes
            crashes.append((crash, found))


def outcomes(crashes):
    return {outcome for _, found in crashes for outcome in found}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("store", STRIDES)
def test_a_crash_leaves_the_old_tables_or_the_new(request, store, name):
    subject, change, seen = request.getfixturevalue(store), CHANGES[name], set()
    stride = 1 if os.environ.get("CALVE_CRASH_STEPS") == "all" else STRIDES[store][name]

    in_files = subject.sweep(change, "files", stride, seen)
    assert "old" in outcomes(in_files)

    in_store = subject.sweep(change, "store", 1, seen)
    if "new" not in outcomes(in_store):
        # Writes on timers shift SQLite's steps between runs, so on a stalling machine a sweep can leap the commit.
        in_store += subject.sweep(change, "store", 1, set())
    assert "new" in outcomes(in_store)
    assert {crash.action for crash, _ in in_store} == {"sqlite": {"write", "sync"}, "etcd": {"send", "sent"}}[store]
    print(f"{store}, {name}: {len(in_files)} crashes at steps on files, {len(in_store)} at the store's")


@pytest.mark.parametrize(
    ("store", "part", "action", "damage"),
    [
        ("sqlite", "files", "sync", "Calve fails .*metadata.json"),
        ("sqlite", "files", "sync-folder", "Calve fails .*metadata.json"),
        ("sqlite", "store", "sync", "an acknowledged write is lost"),
        ("etcd", "files", "sync", "Calve fails .*metadata.json"),
    ],
    ids=["contents", "names", "sqlite", "contents-on-etcd"],
)
def test_the_check_finds_the_damage_when_syncs_do_nothing(request, store, part, action, damage):
    subject = request.getfixturevalue(store)
    subject.reset()
    subject.machine.disk.ignore(part, action)
    with pytest.raises(Damage, match=f"(?s)^a power cut after the end: {damage}"):
        subject.attempt(CHANGES["insert"], None, set())


ROWS = [(1,), (2,)]


class Served(NamedTuple):
    disk: disk.Disk
    server: calve.Server

    def complaint(self, folder="warehouse"):
        """A pattern for a message that gives both the cause and the place."""
        return f"(?is)(?=.*(no space left|disk is full)).*{re.escape(str(self.disk.root / folder))}"

    def leftovers(self):
        """Spill files, and files of a table that were begun and not finished."""
        return [
            os.path.join(folder, name)
            for folder, _, names in os.walk(self.disk.root)
            for name in names
            if "#" in name or folder.startswith(str(self.disk.root / "spill"))
        ]


@pytest.fixture(scope="module")
def served(library, tmp_path_factory):
    """One process for all tests of a full disk, since it must recover without a restart."""
    folder = tmp_path_factory.mktemp("full")
    drive = disk.Disk(library, folder)
    (drive.root / "spill").mkdir()
    places = ("--warehouse", drive.root / "warehouse", "--spill-dir", drive.root / "spill")
    # With one thread a sort does not race itself for the little memory.
    limits = ("--memory-limit", "16MiB", "--threads", "1")
    with calve.server("serve", *places, *limits, log=folder / "serve.log", env=drive.env) as server:
        yield Served(drive, server)


@pytest.fixture
def jobs(modules, served):
    return job_client.Jobs(modules, served.server)


@pytest.fixture
def db(served):
    with served.server.session(new_name()) as session:
        session.query("CREATE TABLE t AS SELECT * FROM (VALUES (1), (2)) AS v (id)")
        yield session


def ids(db):
    return db.rows("SELECT id FROM t ORDER BY id")


@contextmanager
def full_disk(served, db, *parts, under=""):
    """Fills the disk for a block in which `t` must not change."""
    with served.disk.full(*parts, under=under):
        yield
        assert ids(db) == ROWS
    assert ids(db) == ROWS
    # A failed statement's tasks may still be cleaning up.
    until("half-written files to go", lambda: not served.leftovers(), seconds=60)


# With room for the files and none for the store, it is the commit itself that fails.
WHERE_FULL = pytest.mark.parametrize("parts", [("files",), ("store",), ("files", "store")], ids="+".join)


@WHERE_FULL
def test_an_insert_fails_on_a_full_disk_and_works_once_there_is_room(served, db, parts):
    with full_disk(served, db, *parts), pytest.raises(dbapi.Error, match=served.complaint()):
        db.query("INSERT INTO t VALUES (3)")
    db.query("INSERT INTO t VALUES (3)")
    assert ids(db) == [*ROWS, (3,)]


@pytest.fixture
def job(db, tmp_path):
    (tmp_path / "rows.csv").write_text("id\n3\n")
    return {"job_id": db.database, "table": f"{db.database}.public.t", "sources": [str(tmp_path / "rows.csv")]}


@WHERE_FULL
def test_a_job_is_refused_on_a_full_disk_and_works_once_there_is_room(served, db, jobs, job, parts):
    with full_disk(served, db, *parts), pytest.raises(grpc.RpcError, match=served.complaint()):
        jobs.submit(**job)
    assert jobs.load(**job).state == jobs.pb.JOB_STATE_SUCCEEDED
    assert ids(db) == [*ROWS, (3,)]


def test_a_job_fails_when_its_table_has_no_room_and_works_once_there_is(served, db, jobs, job):
    with full_disk(served, db, "files", under=f"warehouse/{db.database}"):
        failed = jobs.load(**job)
    assert failed.state == jobs.pb.JOB_STATE_FAILED
    assert re.search(served.complaint(), failed.error), failed.error
    assert jobs.load(**job).state == jobs.pb.JOB_STATE_SUCCEEDED
    assert ids(db) == [*ROWS, (3,)]


def test_a_sort_that_spills_fails_on_a_full_disk_and_works_once_there_is_room(served, db):
    count = 200_000
    sort = f"SELECT value, repeat('x', 150) || value AS padding FROM generate_series(1, {count}) ORDER BY value DESC"
    with (
        full_disk(served, db, "files", "store"),
        pytest.raises((dbapi.Error, OSError), match=served.complaint("spill")) as failure,
    ):
        db.query(sort)
    assert "InvalidArgument" not in str(failure.value)
    assert db.query(sort)["value"].to_pylist() == list(range(count, 0, -1))


def test_a_new_client_reads_from_a_full_disk(served, db):
    with full_disk(served, db, "files", "store"):
        read = f"SELECT id FROM {db.database}.public.t ORDER BY id"
        assert calve.cli("sql", "--url", served.server.url, "--format=csv", read).stdout.split() == ["id", "1", "2"]


def test_reads_go_on_when_a_lease_lapses_on_a_full_disk(served, db):
    """No lease can be renewed, so even the server's own will lapse. An idle transaction's does so sooner."""
    seconds = 3
    with served.server.session(db.database) as idle:
        idle.query(f"SET TRANSACTION_IDLE_TIMEOUT_IN_SECONDS = {seconds}")
        idle.query("BEGIN")
        with full_disk(served, db, "files", "store"):
            time.sleep(seconds + 0.5)
    db.query("INSERT INTO t VALUES (3)")
    assert ids(db) == [*ROWS, (3,)]
