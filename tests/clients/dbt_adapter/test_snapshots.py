"""The snapshot suite of dbt-tests-adapter."""

import pytest
from dbt.tests.adapter.simple_snapshot import (
    new_record_check_mode,
    new_record_dbt_valid_to_current,
    new_record_timestamp_mode,
    test_ephemeral_snapshot_hard_deletes,
    test_snapshot,
    test_various_configs,
)


class TestSimpleSnapshot(test_snapshot.BaseSimpleSnapshot):
    pass


class TestSnapshotCheck(test_snapshot.BaseSnapshotCheck):
    pass


class TestSnapshotColumnNames(test_various_configs.BaseSnapshotColumnNames):
    pass


class TestSnapshotColumnNamesFromDbtProject(test_various_configs.BaseSnapshotColumnNamesFromDbtProject):
    pass


class TestSnapshotInvalidColumnNames(test_various_configs.BaseSnapshotInvalidColumnNames):
    pass


class TestSnapshotDbtValidToCurrent(test_various_configs.BaseSnapshotDbtValidToCurrent):
    @pytest.fixture(autouse=True)
    def in_order(self, monkeypatch):
        """It picks rows by position from a query without ORDER BY, and expects the new versions last."""
        order = " order by row_number() over (partition by id order by test_valid_from), id"
        run = test_various_configs.run_sql_with_adapter
        monkeypatch.setattr(
            test_various_configs, "run_sql_with_adapter", lambda adapter, sql, fetch: run(adapter, sql + order, fetch)
        )


class TestSnapshotMultiUniqueKey(test_various_configs.BaseSnapshotMultiUniqueKey):
    pass


class InVersion3:
    """For tests that add a column with a default, which Iceberg has from that version on."""

    @pytest.fixture(autouse=True)
    def version(self, project):
        project.run_sql("ALTER SCHEMA {schema} SET ICEBERG_VERSION_DEFAULT = 3")


class TestSnapshotEphemeralHardDeletes(
    InVersion3, test_ephemeral_snapshot_hard_deletes.BaseSnapshotEphemeralHardDeletes
):
    pass


class TestSnapshotNewColumnTimestampStrategy(
    InVersion3, test_ephemeral_snapshot_hard_deletes.BaseSnapshotNewColumnTimestampStrategy
):
    pass


class TestSnapshotNewColumnSpecificCheckCols(
    InVersion3, test_ephemeral_snapshot_hard_deletes.BaseSnapshotNewColumnSpecificCheckCols
):
    pass


class TestSnapshotNewColumnWithDeletes(
    InVersion3, test_ephemeral_snapshot_hard_deletes.BaseSnapshotNewColumnWithDeletes
):
    pass


class TestSnapshotNewRecordTimestampMode(new_record_timestamp_mode.BaseSnapshotNewRecordTimestampMode):
    pass


class TestSnapshotNewRecordCheckMode(new_record_check_mode.BaseSnapshotNewRecordCheckMode):
    pass


class TestSnapshotNewRecordDbtValidToCurrent(new_record_dbt_valid_to_current.BaseSnapshotNewRecordDbtValidToCurrent):
    pass
