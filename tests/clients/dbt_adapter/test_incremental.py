"""The incremental suite of dbt-tests-adapter."""

import pytest
from dbt.tests.adapter.incremental import (
    test_incremental_merge_exclude_columns,
    test_incremental_microbatch,
    test_incremental_on_schema_change,
    test_incremental_predicates,
    test_incremental_unique_id,
)


class TestIncrementalUniqueKey(test_incremental_unique_id.BaseIncrementalUniqueKey):
    pass


class TestIncrementalOnSchemaChange(test_incremental_on_schema_change.BaseIncrementalOnSchemaChange):
    pass


class TestIncrementalPredicates(test_incremental_predicates.BaseIncrementalPredicates):
    pass


class TestPredicatesDeleteInsert(test_incremental_predicates.TestPredicatesDeleteInsert):
    pass


class TestMergeExcludeColumns(test_incremental_merge_exclude_columns.BaseMergeExcludeColumns):
    pass


class TestMicrobatch(test_incremental_microbatch.BaseMicrobatch):
    """Its own SQL spells UTC as `-0`, and Calve wants two digits."""

    @pytest.fixture(scope="class")
    def input_model_sql(self):
        return test_incremental_microbatch._input_model_sql.replace("-0'", "-00'")

    @pytest.fixture(scope="class")
    def insert_two_rows_sql(self):
        return "insert into {schema}.input_model values (4, '2020-01-04'), (5, '2020-01-05')"
