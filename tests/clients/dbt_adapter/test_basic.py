"""The basic suite of dbt-tests-adapter."""

from unittest.mock import ANY

import pytest
from dbt.tests.adapter.basic import (
    expected_catalog,
    test_adapter_methods,
    test_base,
    test_docs_generate,
    test_empty,
    test_ephemeral,
    test_generic_tests,
    test_get_catalog_for_single_relation,
    test_incremental,
    test_singular_tests,
    test_singular_tests_ephemeral,
    test_snapshot_check_cols,
    test_snapshot_timestamp,
    test_table_materialization,
    test_validate_connection,
)
from dbt_common.contracts.metadata import CatalogTable, ColumnMetadata, StatsItem, TableMetadata


class TestSimpleMaterializations(test_base.BaseSimpleMaterializations):
    pass


class TestAdapterMethod(test_adapter_methods.BaseAdapterMethod):
    pass


class TestEmpty(test_empty.BaseEmpty):
    pass


class TestEphemeral(test_ephemeral.BaseEphemeral):
    pass


class TestGenericTests(test_generic_tests.BaseGenericTests):
    pass


class TestIncremental(test_incremental.BaseIncremental):
    pass


class TestIncrementalNotSchemaChange(test_incremental.BaseIncrementalNotSchemaChange):
    pass


class TestIncrementalBadStrategy(test_incremental.BaseIncrementalBadStrategy):
    pass


class TestSingularTests(test_singular_tests.BaseSingularTests):
    pass


class TestSingularTestsEphemeral(test_singular_tests_ephemeral.BaseSingularTestsEphemeral):
    pass


class TestSnapshotCheckCols(test_snapshot_check_cols.BaseSnapshotCheckCols):
    pass


class TestSnapshotTimestamp(test_snapshot_timestamp.BaseSnapshotTimestamp):
    pass


class TestTableMaterialization(test_table_materialization.BaseTableMaterialization):
    pass


class TestValidateConnection(test_validate_connection.BaseValidateConnection):
    pass


# The rest leave it to each adapter to say what its catalog holds.

CATALOG = {
    "role": "admin",
    "id_type": "BIGINT",
    "text_type": "STRING",
    "time_type": "TIMESTAMP_NTZ(6)",
    "view_type": "VIEW",
    "table_type": "BASE TABLE",
}
ONE_ROW = {
    "has_stats": {**expected_catalog.no_stats()["has_stats"], "value": True},
    "rows": {"id": "rows", "label": "Rows", "value": 1, "description": ANY, "include": True},
    "bytes": {"id": "bytes", "label": "Size", "value": ANY, "description": ANY, "include": True},
}


class TestDocsGenerate(test_docs_generate.BaseDocsGenerate):
    @pytest.fixture(scope="class")
    def expected_catalog(self, project):
        no_stats = expected_catalog.no_stats()
        return expected_catalog.base_expected_catalog(project, **CATALOG, model_stats=no_stats, seed_stats=ONE_ROW)


class TestDocsGenReferences(test_docs_generate.BaseDocsGenReferences):
    @pytest.fixture(scope="class")
    def expected_catalog(self, project):
        return expected_catalog.expected_references_catalog(
            project,
            **CATALOG,
            bigint_type="BIGINT",
            model_stats=ONE_ROW,
            view_summary_stats=expected_catalog.no_stats(),
        )


class TestGetCatalogForSingleRelation(test_get_catalog_for_single_relation.BaseGetCatalogForSingleRelation):
    def expected(self, project, kind, name, stats):
        types = {"id": "BIGINT", **dict.fromkeys(("first_name", "email", "ip_address"), "STRING")}
        types["updated_at"] = "TIMESTAMP_NTZ(6)"
        columns = {name: ColumnMetadata(types[name], index, name) for index, name in enumerate(types, 1)}
        return CatalogTable(TableMetadata(kind, project.test_schema, name, "main", None, "admin"), columns, stats)

    @pytest.fixture(scope="class")
    def expected_catalog_my_seed(self, project):
        stats = {"rows": StatsItem("rows", "Rows", 1, True), "bytes": StatsItem("bytes", "Size", ANY, True)}
        return self.expected(project, "BASE TABLE", "my_seed", stats)

    @pytest.fixture(scope="class")
    def expected_catalog_my_view_model(self, project):
        return self.expected(project, "VIEW", "my_view_model", {})
