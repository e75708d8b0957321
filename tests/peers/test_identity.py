"""Who a caller is: passwords, tokens, OAuth, OIDC, TLS, and the workers' key."""

import json
import threading
import time
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import grpc
import jwt
import pytest
from adbc_driver_flightsql import dbapi
from cryptography.hazmat.primitives.asymmetric import rsa

from certificates import certify
from harness import calve, rest, services
from people import PASSWORD, is_denied, new_name, new_token, new_user, refusal


@pytest.fixture
def admin(guarded):
    with guarded.session(new_name()) as session:
        yield session


def user_of(server, token):
    """Who the token is at both doors, or None if both refuse it."""
    status = rest.Client(server, auth=token).send("GET /config").status_code
    done = calve.cli(
        "sql", "--url", server.url, "--format", "csv", "SELECT current_user()", env={"CALVE_TOKEN": token}, check=False
    )
    assert (status, done.returncode) in ((200, 0), (401, 1)), done.stderr
    return done.stdout.split()[-1] if status == 200 else None


def oauth(server, **form):
    client = rest.Client(server)
    client.http.auth = None
    return client.send("POST /oauth/tokens", data={"grant_type": "client_credentials"} | form)


def test_the_first_user_closes_an_open_server_and_no_secret_is_kept(tmp_path):
    with calve.server(
        "serve", "--warehouse", tmp_path / "w", log=tmp_path / "log", env={"CALVE_LOG": "calve=debug"}
    ) as server:
        with server.session() as admin:
            user = new_user(admin)
            token = new_token(admin, user)
            assert PASSWORD not in refusal(admin, f'CREATE USER other PASSWORD = "{PASSWORD}"')
            shown = [
                admin.rows(sql)
                for sql in ("SHOW USERS", f"SHOW USER PATS FOR USER {user}", "FROM information_schema.query_history")
            ]
        assert rest.Client(server).send("GET namespaces").status_code == 401
        with pytest.raises(dbapi.Error, match="Unauthenticated"), server.session():
            pass
        assert user_of(server, token) == user
    kept = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()) + str(shown).encode()
    assert b"$argon2id$" in kept
    assert [secret for secret in (PASSWORD, token) if secret.encode() in kept] == []


@pytest.mark.parametrize(
    "ending", ["ALTER USER {} SET PASSWORD = 'another one'", "ALTER USER {} SET DISABLED = TRUE", "DROP USER {}"]
)
def test_sessions_and_tokens_end_with_the_password(guarded, admin, ending):
    user = new_user(admin)
    token = oauth(guarded, client_id=user, client_secret=PASSWORD).json()["access_token"]
    with guarded.sign_in(user, PASSWORD) as session:
        assert session.rows("SELECT current_user()") == [(user_of(guarded, token),)] == [(user,)]
        admin.query(ending.format(user))
        assert "Unauthenticated" in refusal(session, "SELECT 1")
    assert user_of(guarded, token) is None


def test_an_access_token_works_on_every_coordinator_until_it_is_revoked(guarded_cluster, tmp_path):
    first = guarded_cluster.coordinator
    with first.session() as admin, guarded_cluster.second_coordinator(tmp_path / "log") as second:
        user = new_user(admin)
        [(name, token)] = admin.rows(f"ALTER USER {user} ADD PROGRAMMATIC ACCESS TOKEN job")
        derived = oauth(first, client_id=user, client_secret=token).json()["access_token"]
        assert (name, user_of(second, token), user_of(second, derived), user_of(second, f"{token}x")) == (
            "job",
            user,
            user,
            None,
        )
        with second.sign_in(user, token) as session:
            admin.query(f"ALTER USER {user} REMOVE PAT job")
            assert "Unauthenticated" in refusal(session, "SELECT 1")
        assert (user_of(second, token), user_of(second, derived)) == (None, None)


def test_an_access_token_expires(guarded, admin):
    token = new_token(admin, new_user(admin), "SECONDS_TO_EXPIRY = 1")
    time.sleep(1.1)
    assert user_of(guarded, token) is None


def test_a_restricted_token_has_one_role_and_makes_no_other_token(guarded, admin):
    role = new_name()
    admin.run(f"CREATE TABLE t (n INT);\nCREATE ROLE {role};")
    user = new_user(admin, "SELECT ON t", f"ROLE {role}")
    with guarded.sign_in(user, new_token(admin, user, f"ROLE_RESTRICTION = '{role}'")) as session:
        assert session.rows("SELECT current_role()") == [(role,)]
        session.query("USE SECONDARY ROLES ALL")
        assert is_denied(session, f"SELECT * FROM {admin.database}.public.t")
        refusal(session, "ALTER USER ADD PAT wider")
        refusal(session, "ALTER USER SET PASSWORD = 'taken over'")


def test_oauth(guarded, admin):
    user = new_user(admin)
    issued = oauth(guarded, client_id=user, client_secret=PASSWORD).json()
    assert (issued["token_type"], issued["expires_in"]) == ("bearer", 3600)
    exchange = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": issued["access_token"],
    }
    assert user_of(guarded, oauth(guarded, **exchange).json()["access_token"]) == user
    refused = [
        oauth(guarded, client_id=user, client_secret="wrong"),
        oauth(guarded),
        oauth(guarded, grant_type="password"),
    ]
    expected = [(401, "invalid_client"), (401, "invalid_client"), (400, "unsupported_grant_type")]
    assert [(it.status_code, it.json()["error"]) for it in refused] == expected


def test_failed_sign_ins_are_slowed_and_recorded(guarded, admin):
    user, start = new_user(admin), time.monotonic()
    assert [oauth(guarded, client_id=user, client_secret=f"guess {n}").status_code for n in range(6)] == [401] * 6
    # A lower bound, which a slow machine meets too.
    assert time.monotonic() - start >= 0.25 + 0.5 + 1
    history = f"SELECT interface, execution_status FROM information_schema.query_history WHERE user_name = '{user}'"
    assert admin.rows(history) == [("sign-in", "denied")] * 6


def test_oidc(tmp_path):
    keys = {name: rsa.generate_private_key(65537, 2048) for name in ("first", "second", "forged")}

    def publish(*names):
        public = [
            jwt.algorithms.RSAAlgorithm.to_jwk(keys[name].public_key(), as_dict=True) | {"kid": name} for name in names
        ]
        (tmp_path / "keys").write_text(json.dumps({"keys": public}))

    with ExitStack() as stack:
        issuer = stack.enter_context(
            ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
        )
        threading.Thread(target=issuer.serve_forever).start()
        stack.callback(issuer.shutdown)
        url = f"http://127.0.0.1:{issuer.server_port}"
        (tmp_path / ".well-known").mkdir()
        (tmp_path / ".well-known/openid-configuration").write_text(
            json.dumps({"issuer": url, "jwks_uri": f"{url}/keys"})
        )
        publish("first")
        calve.cli("sql", "--warehouse", tmp_path / "w", "CREATE USER 'ann@example.com'")
        flags = ("--oidc-issuer", url, "--oidc-audience", "calve", "--oidc-user-claim", "email")
        server = stack.enter_context(
            calve.server("serve", "--warehouse", tmp_path / "w", *flags, log=tmp_path / "log", env={"NO_PROXY": "*"})
        )
        claims = {"iss": url, "aud": "calve", "email": "Ann@example.com", "exp": int(time.time()) + 3600}

        def token(key="first", kid=None, **changed):
            return jwt.encode(claims | changed, keys[key], "RS256", {"kid": kid or key})

        assert user_of(server, token()) == "ann@example.com"
        for refused in (
            *(
                token(aud="other"),
                token(iss="other"),
                token(exp=1),
                token(nbf=claims["exp"]),
                token(email="bo@example.com"),
            ),
            *(token(email_verified=False), token("forged"), token("forged", "first"), jwt.encode(claims, None, "none")),
            jwt.encode(claims, "shared" * 8, "HS256", {"kid": "first"}),
        ):
            assert user_of(server, refused) is None
        publish("first", "second")
        time.sleep(2)
        assert user_of(server, token("second")) == "ann@example.com"


def test_tls_on_every_listener(tmp_path):
    ca, cert, key = certify(tmp_path)
    with ExitStack() as stack:
        shared = (
            "--etcd",
            stack.enter_context(services.etcd(tmp_path)),
            "--tls-cert",
            cert,
            "--tls-key",
            key,
            "--tls-ca",
            ca,
        )
        coordinator = stack.enter_context(
            calve.server("coordinator", *shared, "--warehouse", tmp_path / "w", log=tmp_path / "log")
        )
        workers = [stack.enter_context(calve.server("worker", *shared, log=tmp_path / f"log{n}")) for n in range(2)]
        script = "SET distribute = 'always'; CREATE TABLE t AS FROM range(1000); SELECT count(DISTINCT value) FROM t"
        assert (
            calve.cli("sql", "--url", coordinator.url, "--tls-ca", ca, "--format", "csv", script).stdout.split()[-1]
            == "1000"
        )
        with coordinator.connect(
            db_kwargs={"adbc.flight.sql.client_option.tls_root_certs": ca.read_text()}
        ) as connection:
            session = calve.Session(connection, "main")
            assert session.rows("SELECT count(*) FROM t") == [(1000,)]
            session.query("SET direct_fetch = true")
            assert session.rows("SELECT sum(value) FROM t") == [(499500,)]
        api = rest.Client(coordinator)
        assert api.ok("GET namespaces", verify=ca)["namespaces"] == [["public"]]
        assert api.http.get(f"{workers[0].http}/healthz", verify=ca).text == "ok\n"
        assert "UnknownIssuer" in calve.cli("sql", "--url", coordinator.url, "SELECT 1", check=False).stderr
        assert calve.cli("sql", "--url", coordinator.url.replace("+tls", ""), "SELECT 1", check=False).returncode == 1
    mixed_up = calve.cli("serve", "--warehouse", tmp_path / "x", "--tls-cert", ca, "--tls-key", key, check=False)
    assert "--tls-key" in mixed_up.stderr


def test_a_worker_refuses_callers_from_outside_its_cluster(guarded_cluster):
    with grpc.insecure_channel(guarded_cluster.workers[0].url.removeprefix("grpc://")) as channel:
        for metadata in ([], [("calve-cluster-key", "0" * 64)]):
            with pytest.raises(grpc.RpcError, match="only from processes that share its etcd"):
                channel.unary_unary("/worker.WorkerService/GetWorkerInfo")(b"", metadata=metadata)
