"""Users for the tests of access. Users and roles belong to a whole server, so each has a name of its own."""

import uuid

import pytest

from places import FAILURES

PASSWORD = "correct horse"


def new_name():
    return f"test_{uuid.uuid4().hex[:12]}"


def new_user(admin, *grants):
    """A user who may use the session's database and its schema `public`, and has grants such as `SELECT ON t`."""
    name = new_name()
    admin.query(f"CREATE USER {name} PASSWORD = '{PASSWORD}'")
    for grant in (f"USAGE ON DATABASE {admin.database}", f"USAGE ON SCHEMA {admin.database}.public", *grants):
        admin.query(f"GRANT {grant} TO USER {name}")
    return name


def new_token(admin, user, options=""):
    [(_, secret)] = admin.rows(f"ALTER USER {user} ADD PAT {new_name()} {options}")
    return secret


def refusal(session, sql):
    """The message of a statement that must fail."""
    with pytest.raises(FAILURES) as raised:
        session.query(sql)
    return str(raised.value)


def is_denied(session, sql):
    return "PermissionDenied" in refusal(session, sql)
