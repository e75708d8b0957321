"""A pipe, a channel, and rival consumers of a stream, among the faults. Each row must arrive exactly once."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import grpc

from faults import recovery
from faults.client import Client, Coordinator
from faults.history import Failure
from harness.channels import Channel, request
from harness.services import S3
from harness.waiting import until

_ROWS_IN_A_FILE = 3
_CONSUME = "INSERT INTO flow.taken SELECT id FROM flow.changes"
_TOTALS = "SELECT id % 5, count(*), sum(id) FROM flow.landed GROUP BY 1"
# The pipe's rows have ids below 0, and the channel's the others.
_SETUP = [
    "CREATE SCHEMA IF NOT EXISTS flow",
    "CREATE TABLE IF NOT EXISTS flow.landed (id BIGINT) ICEBERG_VERSION = 3",
    "CREATE TABLE IF NOT EXISTS flow.taken (id BIGINT)",
    "CREATE STREAM IF NOT EXISTS flow.changes ON TABLE flow.landed",
    f"CREATE STAGE IF NOT EXISTS flow.inbox URL = 's3://{S3.bucket}/inbox'",
    "CREATE PIPE IF NOT EXISTS flow.loader POLL_INTERVAL_SECONDS = 2 AS COPY INTO landed FROM @inbox",
    f"CREATE TASK IF NOT EXISTS flow.consumer SCHEDULE = '3 seconds' SUSPEND_TASK_AFTER_NUM_FAILURES = 0 AS {_CONSUME}",
    "ALTER TASK flow.consumer RESUME",
    f"CREATE DYNAMIC TABLE IF NOT EXISTS flow.totals (k, c, total) TARGET_LAG = '10 seconds' AS {_TOTALS}",
]


class Pipelines:
    """Each step is for one thread, which repeats it."""

    def __init__(self, s3: S3) -> None:
        self._bucket = s3.filesystem()
        self._channel: Channel | None = None
        self._problems: list[str] = []
        # `messages` are those that the channel is known to have committed.
        self.files = self.messages = self.openings = self.consumed = 0

    def create(self, client: Client) -> None:
        for sql in _SETUP:
            recovery.rows(client, sql)

    def put_file(self) -> None:
        with self._bucket.open_output_stream(f"{S3.bucket}/inbox/{self.files}.csv") as file:
            file.write("".join(f"{-1 - self.files * _ROWS_IN_A_FILE - n}\n" for n in range(_ROWS_IN_A_FILE)).encode())
        self.files += 1

    def stream(self, choose: Callable[[], Coordinator]) -> bool:
        """Sends a few messages after the last token. After any failure, it knows only what the server tells it."""
        try:
            if self._channel is None:
                self._channel, self.openings = Channel(choose().url, "flow.landed", seconds=20), self.openings + 1
            if (start := int(self._channel.token or 0)) < self.messages:
                self._problems.append(f"lost: the channel went back from {self.messages} to {start}")
            for key in range(start, start + 3):
                self._channel.send(request(key + 1, [{"id": key}], flush=True))
            self._channel.wait_for(start + 3)
            self.messages = start + 3
        except grpc.RpcError:
            self.close()
        return self._channel is not None

    def consume(self, client: Client) -> None:
        with suppress(Failure), client.session() as session:
            for sql in ["BEGIN", _CONSUME, "COMMIT"] if self.consumed % 2 else [_CONSUME]:
                session.update(sql)
            self.consumed += 1

    def close(self) -> None:
        if self._channel is not None:
            self._channel.abandon()
        self._channel = None

    def audit(self, client: Client, node: Coordinator) -> list[str]:
        """For a cluster whose faults have ended. It leaves nothing running."""
        until("the channel", lambda: self.stream(lambda: node))
        self.close()
        loaded = "SELECT count(DISTINCT file_name) FROM information_schema.copy_history WHERE status = 'LOADED'"
        until("the pipe", lambda: recovery.rows(client, loaded) == [(self.files,)], pause=0.5)
        for sql in (_CONSUME, "ALTER DYNAMIC TABLE flow.totals REFRESH"):
            recovery.rows(client, sql)
        expected = Counter(range(-self.files * _ROWS_IN_A_FILE, self.messages))
        for table in ("landed", "taken"):
            found = Counter(key for (key,) in recovery.rows(client, f"SELECT id FROM flow.{table}"))
            differences = {"lost": expected - found, "doubled": found - expected}
            self._problems += [f"{what}: {sorted(ids)} in flow.{table}" for what, ids in differences.items() if ids]
        if sorted(recovery.rows(client, "SELECT * FROM flow.totals")) != sorted(recovery.rows(client, _TOTALS)):
            self._problems.append("miscounted: the dynamic table differs from its query")
        for sql in ("DROP PIPE IF EXISTS flow.loader", "DROP TASK IF EXISTS flow.consumer"):
            recovery.rows(client, sql)
        return self._problems
