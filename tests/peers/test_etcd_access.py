"""etcd with TLS, client certificates, users and key prefixes."""

import base64
import json
import time
import urllib.request
from contextlib import ExitStack

import pytest

from certificates import certify
from harness import calve
from harness.process import find, free_ports, service

SECRET = "etcd's own"


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    """The flags for an etcd that asks for a certificate, and whose user `app` may use the keys under `/teams/`."""
    folder = tmp_path_factory.mktemp("etcd")
    ca, cert, key = certify(folder)

    def command(ports):
        client, peer, plain = (
            f"https://127.0.0.1:{ports[0]}",
            f"http://127.0.0.1:{ports[1]}",
            f"http://127.0.0.1:{ports[2]}",
        )
        return [
            *(find("etcd"), "--data-dir", folder / f"data-{ports[0]}", "--auth-token-ttl", "1", "--bcrypt-cost", "4"),
            *("--listen-client-urls", f"{client},{plain}", "--advertise-client-urls", client),
            *(
                "--listen-peer-urls",
                peer,
                "--initial-advertise-peer-urls",
                peer,
                "--initial-cluster",
                f"default={peer}",
            ),
            *("--cert-file", cert, "--key-file", key, "--trusted-ca-file", ca, "--client-cert-auth"),
        ]

    with service(command, ports=3, ready="ready to serve client requests", log=folder / "log") as running:
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        keys = {"key": b"/teams/", "range_end": b"/teams0"}
        permission = {"permType": "READWRITE"} | {name: base64.b64encode(key).decode() for name, key in keys.items()}
        for path, body in [
            *(("user/add", {"name": name, "password": SECRET}) for name in ("root", "app")),
            *(("role/add", {"name": name}) for name in ("root", "app")),
            ("role/grant", {"name": "app", "perm": permission}),
            *(("user/grant", {"user": name, "role": name}) for name in ("root", "app")),
            ("enable", {}),
        ]:
            without_proxy.open(f"http://127.0.0.1:{running.ports[2]}/v3/auth/{path}", json.dumps(body).encode(), 60)
        yield {
            # The first member is down, and signing in must move on from it.
            "--etcd": f"https://127.0.0.1:{free_ports(1)[0]},https://127.0.0.1:{running.ports[0]}",
            "--etcd-ca": ca,
            "--etcd-cert": cert,
            "--etcd-key": key,
            "--etcd-user": "app",
            "--etcd-prefix": "/teams/a",
        }


def flags(options):
    return [part for name, value in options.items() if value is not None for part in (name, value)]


def test_two_catalogs_share_an_etcd_and_outlast_their_tokens(etcd, tmp_path):
    with ExitStack() as stack:

        def start(prefix, *args):
            command, log = (*args, *flags(etcd | {"--etcd-prefix": prefix})), tmp_path / f"{prefix[7:]}-{args[0]}.log"
            return stack.enter_context(calve.server(*command, log=log, env={"CALVE_ETCD_PASSWORD": SECRET}))

        a = stack.enter_context(start("/teams/a", "coordinator", "--warehouse", tmp_path / "a").session())
        b = stack.enter_context(start("/teams/a2", "coordinator", "--warehouse", tmp_path / "b").session())
        time.sleep(3)
        start("/teams/a", "worker")
        a.query("CREATE TABLE t AS SELECT 1 AS n")
        assert a.rows("SELECT n FROM t") == [(1,)]
        assert b.rows("SHOW TABLES") == b.rows("SHOW WORKERS") == []
        outer = flags(etcd | {"--etcd-prefix": "/teams"})
        done = calve.cli("check", *outer, env={"CALVE_ETCD_PASSWORD": SECRET}, check=False)
        assert "/teams/ overlaps the catalog at /teams/a/" in done.stderr


@pytest.mark.parametrize(
    ("change", "password", "cause"),
    [
        ({}, "wrong one", "invalid user ID or password"),
        ({"--etcd-prefix": "/others"}, SECRET, "needs readwrite on the --etcd-prefix"),
        ({"--etcd-user": None}, SECRET, "give both --etcd-user and"),
        ({"--etcd": "http://127.0.0.1:1"}, SECRET, "need https:// endpoints"),
        ({"--etcd-ca": "/no/such/file"}, SECRET, "cannot read --etcd-ca"),
    ],
)
def test_a_wrong_setting_is_named(etcd, change, password, cause):
    done = calve.cli("worker", *flags(etcd | change), env={"CALVE_ETCD_PASSWORD": password}, check=False)
    assert done.returncode != 0
    assert cause in done.stderr
    assert password not in done.stderr


@pytest.mark.parametrize("left_out", [["--etcd-ca"], ["--etcd-cert", "--etcd-key"]])
def test_tls_fails_without_a_certificate_on_either_side(etcd, left_out):
    options = etcd | {"--etcd": etcd["--etcd"].split(",")[1]} | dict.fromkeys(left_out)
    done = calve.cli("worker", *flags(options), env={"CALVE_ETCD_PASSWORD": SECRET}, check=False)
    assert done.returncode == 1
    assert "etcd at https://" in done.stderr
    assert "certificate" in done.stderr.lower()
