"""The REST catalog: how many loads it answers, and how fast it plans a scan for PyIceberg."""

import socket
import statistics
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from bench.planning import many_files
from bench.report import Figure, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve, rest
from harness.generator import crowd

SNAPSHOTS = 100
CONNECTIONS, SECONDS = 8, 3
PASSWORD = "for the benchmark"


def measure(setting: Setting) -> list[Figure]:
    options, env = setting.calve_options(setting.scratch / "catalog"), {"CALVE_ADMIN_PASSWORD": PASSWORD}
    with (
        calve.server("serve", *options, log=setting.scratch / "catalog.log", env=env) as server,
        server.session() as db,
    ):
        db.run("""
            CREATE USER reader;
            CREATE ROLE readers;
            GRANT ROLE readers TO USER reader;
            GRANT USAGE ON DATABASE main TO ROLE readers;
            GRANT USAGE ON SCHEMA public TO ROLE readers;
            GRANT SELECT ON FUTURE TABLES IN SCHEMA public TO ROLE readers;
        """)
        [(_, token)] = db.rows("ALTER USER reader ADD PAT bench")
        return [loads(setting, server, db, token), plans(setting, server, token)]


def rate(server: calve.Server, path: str, token: str) -> tuple[float, int]:
    """Answers in a second, and the bytes of one. The client parses nothing, so that it is not what is measured."""
    address = urlsplit(server.http)
    request = f"GET {path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
    size = len(rest.Client(server, auth=token).http.get(f"{server.http}{path}").content)
    connections = [socket.create_connection((address.hostname, address.port)) for _ in range(CONNECTIONS)]
    buffer = bytearray(size + 4096)
    view, answers, start = memoryview(buffer), 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        for connection in connections:
            connection.sendall(request)
        for connection in connections:
            received = connection.recv_into(view)
            if not buffer.startswith(b"HTTP/1.1 200"):
                raise WrongAnswerError(f"{path} gave {buffer[:300]!r}")
            while received < buffer.index(b"\r\n\r\n") + 4 + size:
                received += connection.recv_into(view[received:])
        answers += CONNECTIONS
    elapsed = time.perf_counter() - start
    for connection in connections:
        connection.close()
    return answers / elapsed, size


def loads(setting: Setting, server: calve.Server, db: calve.Session, token: str) -> Figure:
    db.query("CREATE TABLE loaded (n BIGINT, s STRING)")
    for n in range(SNAPSHOTS):
        db.query(f"INSERT INTO loaded VALUES ({n}, 'a')")
    table = "namespaces/public/tables/loaded"
    if len(rest.Client(server, auth=token).ok(f"GET {table}")["metadata"]["snapshots"]) != SNAPSHOTS:
        raise WrongAnswerError("the table lacks snapshots")
    paths = ["/healthz", f"/v1/main/{table}"]
    runs = [[rate(server, path, token) for path in paths] for _ in range(setting.runs)]
    rates = [statistics.median(run[at][0] for run in runs) for at in range(len(paths))]
    rows = [[path, str(size), f"{each:.0f}"] for path, (_, size), each in zip(paths, runs[0], rates, strict=True)]
    print_table(f"Requests on {CONNECTIONS} connections", ["Path", "Bytes", "In a second"], rows)
    return Figure(f"Load a table of {SNAPSHOTS} snapshots", "time / that of /healthz", rates[0] / rates[1], 10)


def plans(setting: Setting, server: calve.Server, token: str) -> Figure:
    table = many_files(setting.kept, setting.files)
    rest.register(server, {"many": table.location})

    def planner(mode: str) -> Callable[[int], float]:
        catalog = rest.pyiceberg(server, "main", token=token, **{"scan-planning-mode": mode})
        loaded = catalog.load_table("public.many")

        def seconds(n: int) -> float:
            start = time.perf_counter()
            found = [task.file.file_path for task in loaded.scan(f"id = {crowd.first_id(n)}").plan_files()]
            elapsed = time.perf_counter() - start
            if found != [str(crowd.path(table.location.parent.parent, n))]:
                raise WrongAnswerError(f"planning on the {mode} gave {found}")
            return elapsed

        return seconds

    times = {mode: list(map(planner(mode), table.real[: 1 + setting.runs])) for mode in ("server", "client")}
    warm = {mode: statistics.median(each[1:]) for mode, each in times.items()}
    rows = [[mode, f"{each[0]:.4f}", f"{warm[mode]:.4f}"] for mode, each in times.items()]
    print_table(
        f"PyIceberg finds one file of {setting.files:,}, in seconds", ["Planned on the", "First", "Later"], rows
    )
    return Figure(
        f"Plan a scan of {setting.files:,} files", "time / that on the client", warm["server"] / warm["client"], 0.05
    )
