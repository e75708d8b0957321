"""From dbt-tests-adapter's suites for grants and unit tests."""

import uuid

import pytest
from dbt.tests.adapter.grants import base_grants, test_invalid_grants, test_model_grants
from dbt.tests.adapter.unit_testing import test_types


@pytest.fixture(scope="module", autouse=True)
def grantees(server):
    """Roles, since a user would make the shared server ask for credentials."""
    with server.session() as session, pytest.MonkeyPatch.context() as patch:
        for variable in base_grants.TEST_USER_ENV_VARS:
            role = f"r{uuid.uuid4().hex[:12]}"
            session.query(f"CREATE ROLE {role}")
            patch.setenv(variable, role)
        yield


class TestModelGrants(test_model_grants.BaseModelGrants):
    pass


class TestInvalidGrants(test_invalid_grants.BaseInvalidGrants):
    def privilege_does_not_exist_error(self):
        return "FAKE_PRIVILEGE"


class TestUnitTestingTypes(test_types.BaseUnitTestingTypes):
    @pytest.fixture
    def data_types(self):
        """Each is SQL, and then YAML."""
        return [
            ["TIMESTAMPTZ '2013-11-03 00:00:00+02:00'", "2013-11-03 00:00:00+02:00"],
            ["[1, 2]", "[1, 2]"],
            ["{'a': 1.5}", "{a: 1.5}"],
        ]
