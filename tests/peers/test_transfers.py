"""Sixteen clients move money between accounts in two tables. Every read sees the same total, and no update is lost.

`CALVE_TRANSFERS` is the number of transfers that each client makes.
"""

import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest
from adbc_driver_flightsql import dbapi

import specification
from harness import calve

CLIENTS = 16
TRANSFERS = int(os.environ.get("CALVE_TRANSFERS", "1"))
ACCOUNTS, OPENING = 16, 100
TABLES = {"checking": 2, "savings": 3}
TOTAL = len(TABLES) * ACCOUNTS * OPENING
BOTH = " UNION ALL ".join(f"SELECT '{table}' AS name, id, balance FROM {table}" for table in TABLES)


@pytest.fixture(params=["serve", "cluster"])
def servers(request, tmp_path):
    if request.param == "serve":
        yield [request.getfixturevalue("server")]
        return
    cluster = request.getfixturevalue("cluster")
    with cluster.second_coordinator(tmp_path / "coordinator.log") as second:
        yield [cluster.coordinator, second]


@contextmanager
def in_sql(db):
    db.query("BEGIN")
    yield
    db.query("COMMIT")


@contextmanager
def in_driver(db):
    db.connection.adbc_connection.set_autocommit(False)
    yield
    db.connection.adbc_connection.commit()


def balance(db, table, account):
    [(amount,)] = db.rows(f"SELECT balance FROM {table} WHERE id = {account}")
    return amount


def client(number, server, database, start):
    """Gives what its transfers added to each account, and the number of conflicts that it met."""
    chance, transaction = random.Random(number), [in_sql, in_driver][number // 2 % 2]
    moved, conflicts = Counter(), 0
    for turn in range(TRANSFERS):
        amount = chance.choice([-1, 1]) * chance.randint(1, 50)
        sides = {("checking", chance.randrange(ACCOUNTS)): amount, ("savings", chance.randrange(ACCOUNTS)): -amount}
        while True:
            try:
                # The driver cannot go on with a connection whose commit has failed.
                with server.session(database) as db, transaction(db):
                    if turn == conflicts == 0:
                        start.wait()
                    # The new balance is computed here, so that a stale read would lose an update.
                    for (table, account), change in sides.items():
                        new = balance(db, table, account) + change
                        assert db.rows(f"UPDATE {table} SET balance = {new} WHERE id = {account}") == [(1,)]
                break
            except dbapi.Error as error:
                if not calve.is_conflict(error):
                    raise
                conflicts += 1
                time.sleep(chance.random() * 0.1 * conflicts)
        moved.update(sides)
    return moved, conflicts


def audit(db):
    assert db.rows(f"SELECT count(*), sum(balance) FROM ({BOTH})") == [(len(TABLES) * ACCOUNTS, TOTAL)]
    with in_sql(db):
        assert sum(db.rows(f"SELECT sum(balance) FROM {table}")[0][0] for table in TABLES) == TOTAL


def test_transfers(request, servers):
    database = "transfers"
    with servers[0].session(database) as db, servers[-1].session(database) as auditor:
        for table, version in TABLES.items():
            # Accounts share files, so that transfers conflict both on rows and on deletes from one file.
            db.query(
                f"CREATE TABLE {table} PARTITION BY (TRUNCATE(2, id)) ICEBERG_VERSION = {version}"
                f" AS SELECT value AS id, {OPENING} AS balance FROM generate_series(0, {ACCOUNTS - 1})"
            )
        auditor.query("SET distribute = 'always'")
        start = threading.Barrier(CLIENTS, timeout=300)
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(client, n, servers[n % len(servers)], database, start) for n in range(CLIENTS)]
            while wait(clients, timeout=0.1).not_done:
                audit(auditor)
        audit(auditor)

        expected = Counter({(table, account): OPENING for table in TABLES for account in range(ACCOUNTS)})
        for each in clients:
            expected.update(each.result()[0])
        assert {(table, account): amount for table, account, amount in db.rows(BOTH)} == dict(expected)
        assert sum(each.result()[1] for each in clients) > 0, "no two transfers met, so nothing was shown"
        s3 = request.getfixturevalue("cluster").s3 if len(servers) > 1 else None
        for table in TABLES:
            assert len(specification.check(db.metadata_location(table), s3)) == 1 + CLIENTS * TRANSFERS
